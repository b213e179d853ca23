//! The write-ahead logs that are open. Rotation does no I/O: the next log is prepared beforehand.

use std::sync::Arc;

use parking_lot::Mutex;

use super::request::WriteRequest;
use crate::base::error::{Error, Result};
use crate::wal::{LogLink, LogWriter};

/// A log whose header is durable and that the manifest names.
pub(crate) struct NumberedLog {
    pub number: u64,
    pub writer: LogWriter,
}

/// The rotated logs that have unsynced records. A flush makes syncing one unnecessary.
#[derive(Default)]
pub(crate) struct UnsyncedLogs(Mutex<Vec<NumberedLog>>);

impl UnsyncedLogs {
    /// Closes the logs up to and including `number`. It must be called before they are deleted.
    pub fn close_logs_through(&self, number: u64) {
        let closed: Vec<_> = self.0.lock().extract_if(.., |log| log.number <= number).collect();
        drop(closed);
    }
}

pub(crate) struct LogSet {
    active: Option<NumberedLog>,
    /// Becomes the active log at the first write after a rotation.
    spare: Option<NumberedLog>,
    /// Describes the log that was rotated last. It is the first record of the next one.
    link: Option<LogLink>,
    unsynced: Arc<UnsyncedLogs>,
}

impl LogSet {
    pub fn new(unsynced: Arc<UnsyncedLogs>) -> Self {
        Self { active: None, spare: None, link: None, unsynced }
    }

    pub fn is_active(&self) -> bool {
        self.active.is_some()
    }

    pub fn has_spare(&self) -> bool {
        self.spare.is_some()
    }

    pub fn get_spare_number(&self) -> Option<u64> {
        self.spare.as_ref().map(|log| log.number)
    }

    pub fn set_spare(&mut self, log: NumberedLog) {
        self.spare = Some(log);
    }

    /// Closes the spare log, and returns its number for the caller to retire.
    pub fn discard_spare(&mut self) -> Option<u64> {
        self.spare.take().map(|log| log.number)
    }

    /// Appends one record for each batch, and hands them to the operating system. Returns the bytes
    /// appended. There must be an active or a spare log.
    ///
    /// The inner error is a lack of space, after which the logs are as they were before the call.
    #[inline]
    pub fn append_batches<'a>(
        &mut self,
        mut requests: impl Iterator<Item = &'a WriteRequest>,
    ) -> Result<Result<u64>> {
        let is_first = self.active.is_none();
        let log = match &mut self.active {
            Some(log) => &mut log.writer,
            active => &mut active.insert(self.spare.take().ok_or(Error::Closed)?).writer,
        };
        let (start_bytes, link) = (log.size_bytes(), self.link.filter(|_| is_first));
        let mut append = || {
            link.map_or(Ok(()), |link| log.append_link(link))?;
            requests
                .try_for_each(|request| log.append(request.keyspace_id, request.batch.payload()))?;
            log.flush()
        };
        match append() {
            Ok(()) => Ok(Ok(log.size_bytes() - start_bytes)),
            Err(error) if error.is_resource_exhaustion() && log.roll_back(start_bytes).is_ok() => {
                if is_first {
                    self.spare = self.active.take();
                }
                Ok(Err(error))
            }
            Err(error) => Err(error),
        }
    }

    /// Makes all records durable, oldest log first.
    pub fn sync_all(&mut self) -> Result<()> {
        let mut unsynced = self.unsynced.0.lock();
        unsynced.drain(..).try_for_each(|mut log| log.writer.sync())?;
        drop(unsynced);
        if let Some(link) = &mut self.link {
            link.synced_bytes = link.final_bytes;
        }
        self.active.as_mut().map_or(Ok(()), |log| log.writer.sync())
    }

    /// Ends the active log, if there is one, and returns its number.
    pub fn rotate_log(&mut self) -> Option<u64> {
        let log = self.active.take()?;
        let (number, link) = (log.number, *self.link.insert(log.writer.to_link()));
        if link.synced_bytes < link.final_bytes {
            self.unsynced.0.lock().push(log);
        }
        Some(number)
    }
}
