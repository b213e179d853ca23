//! Appends records to a log.

use std::io;
use std::path::{Path, PathBuf};

use super::format::{Framing, LogHeader, LogLink, Record};
use crate::base::error::IoContext;
use crate::base::error::{Error, Result};
use crate::base::process::generate_random_u64;
use crate::fs::{FileSystem, WritableFile};

/// Copying a payload of this size costs about as much as the write call that the copy saves.
const DIRECT_WRITE_BYTES: usize = 64 << 10;
/// Zeros cost a second write of each byte, which is faster only for syncs of less than this, and only
/// once the log has shown that there will be many.
const RESERVE_AFTER_BYTES: u64 = 8 << 10;
const RESERVED_BYTES: usize = 128 << 10;

/// An open log. Dropping it loses what was appended and not flushed.
///
/// Until [`Self::roll_back`], every call after a failure fails too: a record after a partial one would be
/// lost, and a second sync can succeed with the data gone.
pub(crate) struct LogWriter {
    file: Box<dyn WritableFile>,
    path: PathBuf,
    framing: Framing,
    buffer: Vec<u8>,
    written_bytes: u64,
    synced_bytes: u64,
    /// The part of `synced_bytes` that was synced in small steps.
    small_step_bytes: u64,
    /// The length at which more zeros are due.
    reserved_bytes: u64,
    failure: Option<Error>,
}

impl LogWriter {
    /// Creates a log with a durable header. The caller syncs the directory.
    pub(crate) fn create(fs: &dyn FileSystem, path: &Path, identity: u64) -> Result<Self> {
        let file = fs.create(path).with_io_context("create", path)?;
        Self::start(file, path, LogHeader { identity, salt: generate_random_u64(path)? })
    }

    pub(super) fn start(
        file: Box<dyn WritableFile>,
        path: &Path,
        header: LogHeader,
    ) -> Result<Self> {
        let mut log = Self {
            file,
            path: path.to_owned(),
            framing: Framing::new(header),
            buffer: header.encode().repeat(2),
            written_bytes: 0,
            synced_bytes: 0,
            small_step_bytes: 0,
            reserved_bytes: 0,
            failure: None,
        };
        log.sync()?;
        Ok(log)
    }

    /// Adds one batch, which recovery replays whole or not at all. It may only be buffered.
    #[inline]
    pub(crate) fn append(&mut self, keyspace_id: u32, payload: &[u8]) -> Result<()> {
        self.append_record(Some(keyspace_id), payload)
    }

    /// Adds the first record of a log that continues the one that `link` describes.
    pub(crate) fn append_link(&mut self, link: LogLink) -> Result<()> {
        self.append_record(None, &link.encode())
    }

    /// The link for the next log, if no more is appended to this one.
    pub(crate) fn to_link(&self) -> LogLink {
        LogLink { final_bytes: self.size_bytes(), synced_bytes: self.synced_bytes }
    }

    /// Hands what was appended to the system, after which it survives a crash of the process.
    pub(crate) fn flush(&mut self) -> Result<()> {
        self.check_not_failed()?;
        let result = self.file.write_all(&self.buffer);
        self.written_bytes += self.buffer.len() as u64;
        self.buffer.clear();
        self.record_failure("write", result)
    }

    /// Makes what was appended survive power loss.
    pub(crate) fn sync(&mut self) -> Result<()> {
        self.flush()?;
        if self.synced_bytes < self.written_bytes {
            self.reserve_zeros()?;
            let result = self.file.sync();
            self.record_failure("sync", result)?;
            self.synced_bytes = self.written_bytes;
        }
        Ok(())
    }

    /// Discards everything after the first `bytes`, which had been flushed before a write failed.
    /// The log then accepts records again.
    pub(crate) fn roll_back(&mut self, bytes: u64) -> Result<()> {
        self.file.truncate(bytes).with_io_context("truncate", &self.path)?;
        // Without it, a power loss could bring back records whose write was reported as failed.
        self.file.sync().with_io_context("sync", &self.path)?;
        self.buffer.clear();
        (self.written_bytes, self.failure) = (bytes, None);
        Ok(())
    }

    /// Ends the log durably and returns its final length.
    pub(crate) fn seal(mut self) -> Result<u64> {
        // The seal says that all before it is durable, so it must not reach the disk any sooner.
        self.sync()?;
        self.append_record(None, &[])?;
        self.reserved_bytes = u64::MAX;
        self.sync()?;
        Ok(self.size_bytes())
    }

    /// The log's length, counting what is still buffered.
    pub(crate) fn size_bytes(&self) -> u64 {
        self.written_bytes + self.buffer.len() as u64
    }

    /// Keeps zeros ahead of a log that is synced in small steps. A sync that lengthens the file
    /// takes 50% longer.
    fn reserve_zeros(&mut self) -> Result<()> {
        let step_bytes = self.written_bytes - self.synced_bytes;
        if step_bytes >= RESERVE_AFTER_BYTES {
            return Ok(());
        }
        self.small_step_bytes += step_bytes;
        if self.small_step_bytes < RESERVE_AFTER_BYTES || self.written_bytes < self.reserved_bytes {
            return Ok(());
        }
        self.reserved_bytes = self.written_bytes + RESERVED_BYTES as u64;
        // The zeros are only an optimization, and any number of them is valid.
        let result = self.file.reserve(RESERVED_BYTES).with_io_context("write", &self.path);
        result
            .or_else(Error::ignore_exhaustion)
            .inspect_err(|error| self.failure = Some(error.clone()))
    }

    fn append_record(&mut self, keyspace_id: Option<u32>, payload: &[u8]) -> Result<()> {
        self.check_not_failed()?;
        let offset = self.size_bytes();
        let record = Record { keyspace_id, synced_offset: self.synced_bytes, payload };
        self.framing.put_record_header(&mut self.buffer, offset, record);
        if payload.len() < DIRECT_WRITE_BYTES {
            self.buffer.extend_from_slice(payload);
            return Ok(());
        }
        self.flush()?;
        let result = self.file.write_all(payload);
        self.written_bytes += payload.len() as u64;
        self.record_failure("write", result)
    }

    fn check_not_failed(&self) -> Result<()> {
        self.failure.as_ref().map_or(Ok(()), |failure| Err(failure.clone()))
    }

    fn record_failure(&mut self, action: &'static str, result: io::Result<()>) -> Result<()> {
        result
            .with_io_context(action, &self.path)
            .inspect_err(|error| self.failure = Some(error.clone()))
    }
}
