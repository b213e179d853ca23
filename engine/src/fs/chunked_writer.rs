//! Buffered file output in large aligned chunks.

use std::path::{Path, PathBuf};

use crate::base::error::{IoContext, Result};
use crate::base::limits::check_size;
use crate::base::memory_shares::MAX_CHUNK_BYTES;
use crate::fs::{FileSystem, WritableFile};

/// Tables and blob files are smaller than 4 GiB, so that offsets fit in a `u32`.
pub(crate) const MAX_FILE_BYTES: u64 = u32::MAX as u64;
/// Extra buffer capacity for a block that crosses a chunk boundary.
const HEADROOM_BYTES: usize = 32 << 10;

pub(crate) struct ChunkedWriter {
    /// Unwritten bytes. The next call to [`Self::append`] writes all complete chunks.
    pub buffer: Vec<u8>,
    /// A power of two.
    chunk_bytes: usize,
    written_bytes: u64,
    file: Box<dyn WritableFile>,
    path: PathBuf,
}

impl ChunkedWriter {
    pub fn create(fs: &dyn FileSystem, path: &Path, chunk_bytes: usize) -> Result<Self> {
        let file = fs.create(path).with_io_context("create", path)?;
        let buffer = Vec::with_capacity(chunk_bytes + HEADROOM_BYTES);
        Ok(Self { buffer, chunk_bytes, written_bytes: 0, file, path: path.to_owned() })
    }

    #[inline]
    pub fn offset(&self) -> u64 {
        self.written_bytes + self.buffer.len() as u64
    }

    #[inline]
    fn write_full_chunks(&mut self) -> Result<()> {
        match self.buffer.len() & !(self.chunk_bytes - 1) {
            0 => Ok(()),
            len => self.write_buffer_prefix(len),
        }
    }

    /// Appends `bytes` without growing the buffer. Fails if the file, including the buffered bytes,
    /// would exceed [`MAX_FILE_BYTES`].
    #[inline]
    pub fn append(&mut self, mut bytes: &[u8]) -> Result<()> {
        check_size("table", self.offset() + bytes.len() as u64, MAX_FILE_BYTES)?;
        loop {
            self.write_full_chunks()?;
            if bytes.is_empty() {
                return Ok(());
            }
            let (head, rest) =
                bytes.split_at(bytes.len().min(self.chunk_bytes - self.buffer.len()));
            self.buffer.extend_from_slice(head);
            bytes = rest;
        }
    }

    pub fn finish(mut self) -> Result<()> {
        self.write_buffer_prefix(self.buffer.len())?;
        self.file.flush().with_io_context("write", &self.path)?;
        self.file.sync().with_io_context("sync", &self.path)
    }

    fn write_buffer_prefix(&mut self, len: usize) -> Result<()> {
        self.file.write_all(&self.buffer[..len]).with_io_context("write", &self.path)?;
        let offset = self.written_bytes as usize;
        if offset / MAX_CHUNK_BYTES != (offset + len) / MAX_CHUNK_BYTES {
            self.file.start_writeback();
        }
        self.buffer.drain(..len);
        self.written_bytes += len as u64;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::assert_matches;

    use super::*;
    use crate::base::error::Error;
    use crate::fs::OsFileSystem;

    #[test]
    fn append_rejects_file_of_4_gib() {
        let directory = tempfile::tempdir().unwrap();
        let mut out =
            ChunkedWriter::create(&OsFileSystem, &directory.path().join("table"), MAX_CHUNK_BYTES)
                .unwrap();
        out.written_bytes = MAX_FILE_BYTES - 1;
        out.append(&[0]).unwrap();
        assert_matches!(
            out.append(&[0]),
            Err(Error::TooLarge { what: "table", bytes: 0x1_0000_0000, .. })
        );
    }
}
