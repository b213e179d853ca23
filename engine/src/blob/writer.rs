//! Appends values to a blob file.

use std::path::Path;

use crc32fast::Hasher;

use super::footer::BlobFooter;
use crate::base::compression::Compression;
use crate::base::envelope::BlobPointer;
use crate::base::error::Result;
use crate::fs::FileSystem;
use crate::fs::chunked_writer::ChunkedWriter;

/// It must be dropped after an error.
pub(crate) struct BlobWriter {
    out: ChunkedWriter,
    number: u64,
    identity: u64,
    data_hasher: Hasher,
}

impl BlobWriter {
    /// `chunk_bytes` is the size of each write, a power of two.
    pub fn create(
        fs: &dyn FileSystem,
        path: &Path,
        number: u64,
        identity: u64,
        chunk_bytes: usize,
    ) -> Result<Self> {
        let out = ChunkedWriter::create(fs, path, chunk_bytes)?;
        Ok(Self { out, number, identity, data_hasher: Hasher::new() })
    }

    pub fn number(&self) -> u64 {
        self.number
    }

    pub fn data_bytes(&self) -> u64 {
        self.out.offset()
    }

    /// Appends `value`. It is compressed only if that saves more than 1/8 of its size.
    pub fn add_value(&mut self, value: &[u8], compression: Compression) -> Result<BlobPointer> {
        let compressed = (compression == Compression::Lz4)
            .then(|| lz4_flex::block::compress(value))
            .filter(|compressed| compressed.len() < value.len() - value.len() / 8);
        let stored = compressed.as_deref().unwrap_or(value);
        self.add_stored(stored, value.len() as u32, crc32fast::hash(stored))
    }

    /// Appends a value in its stored form, whose CRC-32 is `checksum`.
    pub fn add_stored(
        &mut self,
        stored: &[u8],
        value_bytes: u32,
        checksum: u32,
    ) -> Result<BlobPointer> {
        let (offset, stored_bytes) = (self.data_bytes() as u32, stored.len() as u32);
        self.out.append(stored)?;
        self.data_hasher.combine(&Hasher::new_with_initial_len(checksum, stored_bytes.into()));
        Ok(BlobPointer { file_number: self.number, offset, stored_bytes, value_bytes, checksum })
    }

    /// Writes the footer and syncs the file, but not its directory.
    pub fn finish(mut self) -> Result<()> {
        let footer =
            BlobFooter { identity: self.identity, data_checksum: self.data_hasher.finalize() };
        self.out.append(&footer.encode())?;
        self.out.finish()
    }
}
