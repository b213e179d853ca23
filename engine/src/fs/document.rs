//! The framing of the manifest and of the weights file: a magic number, a version, then records.
//!
//! A record is one JSON object followed by the CRC-32 of the whole file before that checksum. The
//! first record is written atomically with the file, and later ones are appended.

use std::io::Write;
use std::path::{Path, PathBuf};

use serde::Serialize;
use serde::de::{DeserializeOwned, IgnoredAny};

use super::WritableFile;
use super::directory::Directory;
use super::file_name::FileName;
use crate::base::error::{Error, IoContext, Result};

const MAGIC: &[u8; 8] = b"TAMISDOC";
const HEADER_BYTES: usize = MAGIC.len() + size_of::<u32>();
const CHECKSUM_BYTES: usize = size_of::<u32>();

/// Whether `bytes` begin as a document of any version does.
pub(crate) fn has_magic(bytes: &[u8]) -> bool {
    bytes.starts_with(MAGIC)
}

/// The last bytes of a document. They are a checksum of all others, so they identify its contents.
pub(crate) type DocumentTail = Option<[u8; CHECKSUM_BYTES]>;

pub(crate) fn read_tail(directory: &Directory, name: FileName) -> Result<DocumentTail> {
    Ok(directory.read_file(name)?.last_chunk().copied())
}

/// An open document. After an error it must be dropped.
pub(crate) struct DocumentWriter {
    file: Box<dyn WritableFile>,
    path: PathBuf,
    hasher: crc32fast::Hasher,
    pub initial_bytes: usize,
    pub appended_bytes: usize,
    pub tail: DocumentTail,
}

impl DocumentWriter {
    /// Atomically replaces `name` with a synced document of one record.
    pub fn create(
        directory: &Directory,
        name: FileName,
        version: u32,
        record: &impl Serialize,
    ) -> Result<Self> {
        let (path, mut hasher) = (directory.path(name), crc32fast::Hasher::new());
        let header = [MAGIC.as_slice(), &version.to_le_bytes()].concat();
        let bytes = encode_record(header, record, &mut hasher, &path)?;
        let file = directory.replace_file(name, &[&bytes])?;
        let tail = bytes.last_chunk().copied();
        Ok(Self { file, path, hasher, initial_bytes: bytes.len(), appended_bytes: 0, tail })
    }

    /// Appends `record` durably.
    pub fn append_record(&mut self, record: &impl Serialize) -> Result<()> {
        let bytes = encode_record(Vec::new(), record, &mut self.hasher, &self.path)?;
        self.appended_bytes += bytes.len();
        self.tail = bytes.last_chunk().copied();
        self.file.write_all(&bytes).with_io_context("write", &self.path)?;
        self.file.sync().with_io_context("sync", &self.path)
    }
}

fn encode_record(
    mut bytes: Vec<u8>,
    record: &impl Serialize,
    hasher: &mut crc32fast::Hasher,
    path: &Path,
) -> Result<Vec<u8>> {
    serde_json::to_writer(&mut bytes, record)
        .map_err(Into::into)
        .with_io_context("encode", path)?;
    hasher.update(&bytes);
    let checksum = hasher.clone().finalize().to_le_bytes();
    hasher.update(&checksum);
    bytes.extend(checksum);
    Ok(bytes)
}

/// The end of a record, from which [`DocumentReader::resume`] continues.
#[derive(Clone)]
pub(crate) struct DocumentPosition {
    version: u32,
    /// The offset and the bytes of the record's checksum.
    checksum_offset: u64,
    checksum: DocumentTail,
    hasher: crc32fast::Hasher,
}

/// Reads the records of a document in order.
pub(crate) struct DocumentReader {
    bytes: Vec<u8>,
    /// The offset of `bytes` in the file.
    start_offset: u64,
    pub path: PathBuf,
    pub version: u32,
    /// The end of the last valid record in `bytes`.
    offset: usize,
    hasher: crc32fast::Hasher,
}

impl DocumentReader {
    /// Returns the first record, and a reader positioned after it.
    pub fn open<T: DeserializeOwned>(
        directory: &Directory,
        name: FileName,
        max_version: u32,
    ) -> Result<(T, Self)> {
        let (bytes, path) = (directory.read_file(name)?, directory.path(name));
        let Some(version) = bytes.strip_prefix(MAGIC).and_then(<[u8]>::first_chunk) else {
            return Err(Error::corrupt(&path, 0, "the magic number is missing"));
        };
        let (version, mut hasher) = (u32::from_le_bytes(*version), crc32fast::Hasher::new());
        hasher.update(&bytes[..HEADER_BYTES]);
        let mut reader =
            Self { bytes, start_offset: 0, path, version, offset: HEADER_BYTES, hasher };
        if version > max_version && reader.has_valid_checksum() {
            let path = reader.path;
            return Err(Error::NewerFormat { path, found: version, supported: max_version });
        }
        match reader.read_record()? {
            Some(record) => Ok((record, reader)),
            None => Err(Error::corrupt(&reader.path, 0, "the first record fails its checksum")),
        }
    }

    /// Reads only what follows `position`. Returns `None` if the file has been replaced.
    pub fn resume(
        directory: &Directory,
        name: FileName,
        position: &DocumentPosition,
    ) -> Result<Option<Self>> {
        let DocumentPosition { version, checksum_offset, checksum, hasher } = position.clone();
        let bytes = directory.read_part(name, checksum_offset, usize::MAX)?;
        Ok((bytes.first_chunk() == checksum.as_ref()).then(|| {
            let (path, offset) = (directory.path(name), CHECKSUM_BYTES);
            Self { bytes, start_offset: checksum_offset, path, version, offset, hasher }
        }))
    }

    /// The end of the last valid record.
    pub fn get_position(&self) -> DocumentPosition {
        DocumentPosition {
            version: self.version,
            checksum_offset: self.start_offset + (self.offset - CHECKSUM_BYTES) as u64,
            checksum: self.bytes[..self.offset].last_chunk().copied(),
            hasher: self.hasher.clone(),
        }
    }

    /// Reports corruption at the end of the last valid record.
    pub fn create_error(&self, reason: impl Into<String>) -> Error {
        Error::corrupt(&self.path, self.start_offset + self.offset as u64, reason)
    }

    /// Whether the whole file or its first record is intact, which rules out a corrupt version.
    fn has_valid_checksum(&mut self) -> bool {
        let whole = self.bytes.split_last_chunk();
        whole.is_some_and(|(covered, checksum)| crc32fast::hash(covered).to_le_bytes() == *checksum)
            || matches!(self.read_record::<IgnoredAny>(), Ok(Some(_)))
    }

    /// Returns `None` at the end of the file, and at a record that is truncated or corrupt.
    pub fn read_record<T: DeserializeOwned>(&mut self) -> Result<Option<T>> {
        let rest = &self.bytes[self.offset..];
        let mut values = serde_json::Deserializer::from_slice(rest).into_iter::<IgnoredAny>();
        let Some(Ok(_)) = values.next() else { return Ok(None) };
        let (json, after) = rest.split_at(values.byte_offset());
        let mut hasher = self.hasher.clone();
        hasher.update(json);
        if !after.starts_with(&hasher.clone().finalize().to_le_bytes()) {
            return Ok(None);
        }
        let record =
            serde_json::from_slice(json).map_err(|error| self.create_error(error.to_string()))?;
        hasher.update(&after[..CHECKSUM_BYTES]);
        (self.hasher, self.offset) = (hasher, self.offset + json.len() + CHECKSUM_BYTES);
        Ok(Some(record))
    }

    pub fn is_at_end(&self) -> bool {
        self.offset == self.bytes.len()
    }
}
