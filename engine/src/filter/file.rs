//! A filter's file: a header that binds it to one table, then the filter's blob.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::{Buf, BufMut};
use tamis_filters::{
    BlobReader, FilterBuilder, FilterKind, FilterOutline, KeyHasher, LoadError, Models,
};

use super::key_hashes::stream_hashes;
use crate::base::error::{Error, IoContext, Result};
use crate::fs::directory::Directory;
use crate::fs::file_name::FileName;
use crate::fs::immutable_file::ImmutableFile;
use crate::fs::{Access, Bytes};
use crate::version::table_file::TableFile;
use crate::version::table_store::TableStore;

const MAGIC: &[u8; 8] = b"TAMISFLT";
const FORMAT_VERSION: u32 = 1;
const HEADER_BYTES: usize = 40;
const PREFIX_BYTES_OFFSET: usize = 12;

/// Where the blob of a filter is.
#[derive(Clone)]
pub(super) enum BlobStorage {
    Memory(Bytes),
    /// With its header, which tells it from a later file of the same name.
    File(Arc<ImmutableFile>, [u8; HEADER_BYTES]),
}

impl BlobStorage {
    fn get_header(&self) -> Option<&[u8]> {
        match self {
            Self::Memory(_) => None,
            Self::File(_, header) => Some(header),
        }
    }

    /// The size of the blob if it is held in memory, and otherwise 0.
    pub fn heap_bytes(&self) -> u64 {
        match self {
            Self::Memory(blob) => blob.len() as u64,
            Self::File(..) => 0,
        }
    }
}

impl BlobReader for BlobStorage {
    fn blob_bytes(&self) -> u64 {
        match self {
            Self::Memory(blob) => blob.len() as u64,
            Self::File(file, _) => (file.len() - HEADER_BYTES) as u64,
        }
    }

    /// Fails with [`ErrorKind::Interrupted`] if a rebuild has replaced an unmapped file.
    fn read_exact_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        let (file, header) = match self {
            Self::Memory(blob) => return blob.read_exact_at(buffer, offset),
            Self::File(file, header) => (file, header),
        };
        let start = HEADER_BYTES + offset as usize;
        let result = file.copy_exact_at(buffer, start);
        if !file.is_mapped() && read_file_header(file)? != *header {
            return Err(io::Error::new(ErrorKind::Interrupted, "the file has been replaced"));
        }
        result
    }
}

fn read_file_header(file: &ImmutableFile) -> io::Result<[u8; HEADER_BYTES]> {
    let mut header = [0; HEADER_BYTES];
    file.copy_exact_at(&mut header, 0).map(|()| header)
}

/// A serialized filter of keys with all its planes. It is in a file, unless a read-only store has built it.
#[derive(Clone)]
pub(crate) struct FilterFile {
    pub(super) storage: BlobStorage,
    pub path: PathBuf,
    build_id: u64,
    pub kind: FilterKind,
    /// Whether it names a model that the options do not provide.
    pub has_unknown_model: bool,
}

impl FilterFile {
    pub fn read_outline(&self, models: &Models) -> Result<FilterOutline> {
        read_outline(&self.storage, &self.path, models)
    }

    /// Reads all planes.
    pub fn read_blob(&self) -> Result<Bytes> {
        match &self.storage {
            BlobStorage::Memory(blob) => Ok(blob.clone()),
            BlobStorage::File(file, _) => file.read_range(HEADER_BYTES..file.len()),
        }
    }

    pub fn create_error(&self, cause: impl ToString) -> Error {
        Error::corrupt(&self.path, HEADER_BYTES as u64, cause.to_string())
    }
}

fn read_outline(storage: &BlobStorage, path: &Path, models: &Models) -> Result<FilterOutline> {
    FilterOutline::read(storage, models).map_err(|error| convert_load_error(path, error))
}

pub(super) fn convert_load_error(path: &Path, error: LoadError) -> Error {
    match error {
        LoadError::Corrupt(cause) => Error::corrupt(path, HEADER_BYTES as u64, cause.to_string()),
        LoadError::Read(cause) => {
            Error::Io { action: "read", path: path.into(), cause: cause.into() }
        }
    }
}

/// Reads and writes the filter files of one store.
pub(crate) struct FilterFileStore {
    pub tables: Arc<TableStore>,
    pub hasher: KeyHasher,
    pub models: Models,
}

impl FilterFileStore {
    pub fn get_path(&self, table_number: u64) -> PathBuf {
        self.tables.directory.path(FileName::Filter(table_number))
    }

    pub fn open_file(&self, table: &TableFile) -> Result<FilterFile> {
        let path = self.get_path(table.number);
        let file = self.wrap_storage(path.clone(), self.open_storage(&path)?)?;
        self.check_header(&path, &file.storage, &self.encode_header(table, file.build_id, 0), table)
            .map(|()| file)
    }

    /// Opens the table's prefix filter of format 1, which only verification reads. Also returns the length of
    /// its prefixes.
    pub fn open_prefix_file(&self, table: &TableFile) -> Result<(FilterFile, usize)> {
        let path = self.tables.directory.path(FileName::PrefixFilter(table.number));
        let file = self.wrap_storage(path.clone(), self.open_storage(&path)?)?;
        let prefix_bytes = file
            .storage
            .get_header()
            .map_or(0, |header| (&header[PREFIX_BYTES_OFFSET..]).get_u32_le());
        self.check_header(
            &path,
            &file.storage,
            &self.encode_header(table, file.build_id, prefix_bytes),
            table,
        )?;
        Ok((file, prefix_bytes as usize))
    }

    /// Opens a filter's file, and checks as much of its header as needs no blob.
    pub(super) fn open_storage(&self, path: &Path) -> Result<BlobStorage> {
        let source = ImmutableFile::open(&self.tables.directory.pool, path, Access::Sequential)?;
        let header = (source.len() >= HEADER_BYTES).then(|| read_file_header(&source)).transpose();
        let header =
            header.with_io_context("read", path)?.filter(|header| header.starts_with(MAGIC));
        let header = header.ok_or_else(|| Error::corrupt(path, 0, "invalid filter header"))?;
        match (&header[MAGIC.len()..]).get_u32_le() {
            ..=FORMAT_VERSION => Ok(BlobStorage::File(source.into(), header)),
            found => {
                Err(Error::NewerFormat { path: path.into(), found, supported: FORMAT_VERSION })
            }
        }
    }

    /// Fails unless the header in `storage` is the `expected` one for `table`.
    pub(super) fn check_header(
        &self,
        path: &Path,
        storage: &BlobStorage,
        expected: &[u8],
        table: &TableFile,
    ) -> Result<()> {
        if storage.get_header() != Some(expected) {
            let reason = format!("the header does not match table {}", table.number);
            return Err(Error::corrupt(path, 0, reason));
        }
        Ok(())
    }

    pub(super) fn check_hasher(&self, path: &Path, hasher: KeyHasher) -> Result<()> {
        if hasher != self.hasher {
            let reason = "it was built with another hash function or seed";
            return Err(Error::corrupt(path, HEADER_BYTES as u64, reason));
        }
        Ok(())
    }

    /// Takes `blob` as the table's filter without writing it.
    pub(super) fn wrap_blob(&self, table: &TableFile, blob: Bytes) -> Result<FilterFile> {
        self.wrap_storage(self.get_path(table.number), BlobStorage::Memory(blob))
    }

    fn wrap_storage(&self, path: PathBuf, storage: BlobStorage) -> Result<FilterFile> {
        let stored = read_outline(&storage, &path, &self.models)?;
        self.check_hasher(&path, stored.hasher())?;
        let (layout, build_id) = (stored.layout(), stored.build_id());
        let (kind, has_unknown_model) = (layout.kind(), layout.model_is_unusable());
        Ok(FilterFile { storage, path, build_id, kind, has_unknown_model })
    }

    /// Builds a filter without a model from the hashes of all the table's keys, in key order. Without
    /// `hashes` it reads the table. `bytes` is the size of a Bloom filter.
    pub fn build_plain_filter(
        &self,
        table: &TableFile,
        kind: FilterKind,
        bytes: u64,
        hashes: Option<&[u64]>,
    ) -> Result<FilterFile> {
        let cuts: Vec<&[u8]> = table.range_starts().skip(1).collect();
        let builder = self.create_builder(table, kind).ranges(&cuts).bytes(bytes);
        let key_counts = table.range_key_counts();
        let blob = match hashes {
            Some(hashes) => builder.build_from_hashes(hashes, key_counts),
            None => stream_hashes(table, self.hasher, |hashes| {
                builder.build_from_hash_stream(hashes, key_counts)
            })?,
        };
        self.wrap_blob(table, self.check_build(table, blob)?)
    }

    /// A build fails only if the table's keys disagree with its metadata, or are out of order.
    pub(super) fn check_build(
        &self,
        table: &TableFile,
        blob: tamis_filters::Result<Vec<u8>>,
    ) -> Result<Bytes> {
        let table_path = self.tables.directory.path(FileName::Table(table.number));
        blob.map(Bytes::from).map_err(|cause| Error::corrupt(&table_path, 0, cause.to_string()))
    }

    pub(super) fn create_builder<'a>(
        &self,
        table: &TableFile,
        kind: FilterKind,
    ) -> FilterBuilder<'a> {
        FilterBuilder::new(self.hasher, kind).salt(table.number)
    }

    /// Replaces the table's filter file in `directory`, and returns the bytes written. A crash may
    /// bring back the previous file, which is as valid.
    pub fn write_file(
        &self,
        directory: &Directory,
        table: &TableFile,
        file: &FilterFile,
    ) -> Result<u64> {
        let name = FileName::Filter(table.number);
        let blob = file.read_blob()?;
        directory.replace_file(name, &[&self.encode_header(table, file.build_id, 0), &blob])?;
        Ok((HEADER_BYTES + blob.len()) as u64)
    }

    /// `prefix_bytes` is 0 except in the prefix filters of format 1.
    pub(super) fn encode_header(
        &self,
        table: &TableFile,
        build_id: u64,
        prefix_bytes: u32,
    ) -> Vec<u8> {
        let mut header = MAGIC.to_vec();
        header.put_u32_le(FORMAT_VERSION);
        header.put_u32_le(prefix_bytes);
        header.put_u64_le(self.tables.identity.get_file_identity(table.number));
        header.put_u64_le(build_id);
        header.put_u32_le(table.checksum());
        header.put_u32_le(crc32fast::hash(&header));
        header
    }
}
