//! Replays the logs of a store that was not closed, and flushes their entries.

use std::io::ErrorKind;

use super::Store;
use crate::base::error::{IoContext, Result};
use crate::base::events::Event;
use crate::base::limits::MAX_WRITE_BUFFER_BYTES;
use crate::fs::file_name::FileName;
use crate::memtable::ImmutableMemtables;
use crate::version::edit::VersionEdit;
use crate::version::manifest::LogRecord;
use crate::version::recovery::LogReplayer;
use crate::wal::LogEnd;
use crate::write::buffer::WriteBuffer;

impl Store {
    /// Inserts the logs' batches into memtables and queues those for flushing. Returns the number and
    /// the valid length of each log.
    pub(super) fn replay_logs(&self, logs: Vec<(LogRecord, Vec<u8>)>) -> Result<Vec<(u64, u64)>> {
        let (directory, writer) = (&self.tables.directory, &mut *self.writer.lock());
        let mut replayer = LogReplayer::new(directory, &self.tables.identity);
        let (mut log_lengths, mut is_split) = (Vec::new(), false);
        let log_numbers: Vec<u64> = logs.iter().map(|(record, _)| record.number).collect();
        for (record, bytes) in logs {
            let end = replayer.replay_next(record, &bytes, |keyspace_id, payload| {
                // All logs together can exceed the memory limit, or what one memtable holds.
                let buffer = &mut writer.buffer;
                if buffer.has_reservation() && buffer.is_full()
                    || buffer.size_bytes() as u64 >= MAX_WRITE_BUFFER_BYTES
                {
                    if !std::mem::replace(&mut is_split, true) {
                        self.sync_replayed_logs(&log_numbers)?;
                    }
                    self.queue_replayed_buffer(buffer, None, false)?;
                    // After a lack of space, the buffers stay queued.
                    if self.flush_queue.lock().len() == 1 {
                        self.flush_oldest_buffer(&Default::default()).or_else(|error| {
                            if error.is_out_of_space() { Ok(()) } else { Err(error) }
                        })?;
                    }
                }
                if !buffer.has_reservation() {
                    self.reserve_buffer(buffer);
                }
                self.apply_batch(writer, self.reader.sequence() + 1, keyspace_id, payload);
                Ok(())
            })?;
            log_lengths.push((record.number, end.valid_bytes));
            self.report_dropped_end(record.number, end);
        }
        if let Some(&(number, _)) = log_lengths.last() {
            // An interrupted replay may have flushed parts of these logs under new recencies.
            let is_newest = !is_split && number > self.compute_max_recency();
            self.queue_replayed_buffer(&mut writer.buffer, is_newest.then_some(number), true)?;
        }
        Ok(log_lengths)
    }

    pub(super) fn report_dropped_end(&self, log_number: u64, end: LogEnd) {
        if end.dropped_bytes > 0 {
            let path = self.tables.directory.path(FileName::Log(log_number));
            let (offset, bytes) = (end.valid_bytes, end.dropped_bytes);
            self.events.record_event(Event::LogEndDropped { path, offset, bytes });
        }
    }

    /// A power loss must not leave a log shorter than its flushed part, or the next replay would put
    /// older values over newer ones. It does nothing if the file system cannot sync a closed file.
    fn sync_replayed_logs(&self, log_numbers: &[u64]) -> Result<()> {
        let directory = &self.tables.directory;
        log_numbers.iter().try_for_each(|&number| {
            let path = directory.path(FileName::Log(number));
            match directory.fs.sync_file(&path) {
                Err(error) if error.kind() == ErrorKind::Unsupported => Ok(()),
                result => result.with_io_context("sync", &path),
            }
        })
    }

    /// The greatest recency of the tables and range tombstones of all keyspaces.
    fn compute_max_recency(&self) -> u64 {
        let versions = self.versions.lock();
        let recencies = versions.current().keyspaces.values().flat_map(|keyspace| {
            let stamp = keyspace.range_tombstones.as_ref().map(|file| file.ranges.max_stamp());
            keyspace.tables().map(|(_, table)| table.applied_recency()).chain(stamp)
        });
        recencies.max().unwrap_or(0)
    }

    /// Without a `log_number` the buffer gets a new recency. Two parts of one log need different ones,
    /// or a range tombstone of the second would not cover the first.
    fn queue_replayed_buffer(
        &self,
        buffer: &mut WriteBuffer,
        log_number: Option<u64>,
        completes_log: bool,
    ) -> Result<()> {
        let memtables = buffer.take_memtables();
        let recency = log_number.unwrap_or_else(|| self.tables.allocate_file_number());
        if log_number.is_none() {
            // The manifest must know the number before it is used.
            self.log_and_apply(VersionEdit::default())?;
        }
        self.flush_queue.lock().push(ImmutableMemtables {
            memtables,
            log_number: recency,
            completes_log,
        });
        Ok(())
    }

    /// Buffers that do not fit on the disk are left to the flush task, and their logs stay.
    pub(super) fn flush_replayed_buffers(&self, log_lengths: &[(u64, u64)]) -> Result<()> {
        while !self.flush_queue.lock().is_empty() {
            match self.flush_oldest_buffer(&Default::default()) {
                Err(error) if error.is_out_of_space() => {
                    self.finalize_logs(log_lengths).map_err(|cause| match cause.io_kind() {
                        Some(ErrorKind::Unsupported) => error,
                        _ => cause,
                    })?;
                    self.mark_disk_full();
                    return Ok(());
                }
                result => result?,
            }
        }
        self.check_disk_space();
        Ok(())
    }

    /// Makes the replayed part of each log durable and removes the rest, so that a new log can follow.
    /// It starts with the newest, because a log's torn end is what invalidates those after it.
    fn finalize_logs(&self, log_lengths: &[(u64, u64)]) -> Result<()> {
        let directory = &self.tables.directory;
        log_lengths.iter().rev().try_for_each(|&(number, valid_bytes)| {
            let path = directory.path(FileName::Log(number));
            directory.fs.allocate(&path, valid_bytes).with_io_context("truncate", &path)?;
            directory.fs.sync_file(&path).with_io_context("sync", &path)
        })
    }
}
