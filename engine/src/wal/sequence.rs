//! Replays consecutive logs so that the result is a prefix of the writes.
//!
//! A log is not synced at rotation, so a power loss can keep records of a log and lose the end of
//! the one before it. Each log's link record reveals such a gap.

use std::path::{Path, PathBuf};

use super::format::FIRST_RECORD_OFFSET;
use super::reader::{LogEnd, count_torn_bytes, has_synced_record, read_link, replay_log};
use crate::base::error::{Error, Result};

#[derive(Default)]
pub(crate) struct LogSequence {
    /// The last log that was replayed, with its valid length.
    previous: Option<(PathBuf, u64)>,
    /// Whether `previous` has lost its end, so that all later logs are dropped.
    has_gap: bool,
}

impl LogSequence {
    /// [`replay_log`] for the next log. After a gap it visits nothing and reports all records as
    /// dropped. Fails, naming the earlier log, if the lost end had been synced.
    pub fn replay_next(
        &mut self,
        bytes: &[u8],
        path: &Path,
        identity: u64,
        visit: impl FnMut(u32, &[u8]) -> Result<()>,
    ) -> Result<LogEnd> {
        let first_offset = FIRST_RECORD_OFFSET as u64;
        if let Some((previous_path, valid_bytes)) = self.previous.take() {
            let link = read_link(bytes, path);
            // A sync of any later log implies a sync of all earlier ones.
            let max_synced_bytes = if self.has_gap { first_offset } else { valid_bytes };
            self.has_gap |= link.is_some_and(|link| link.final_bytes > valid_bytes);
            if self.has_gap {
                if link.is_some_and(|link| link.synced_bytes > max_synced_bytes)
                    || has_synced_record(bytes, path)
                {
                    self.has_gap = false;
                    let reason = format!("{} shows that more had been synced", path.display());
                    return Err(Error::corrupt(&previous_path, valid_bytes, reason));
                }
                self.previous = Some((previous_path, valid_bytes));
                replay_log(bytes, path, identity, |_, _| Ok(()))?;
                let dropped_bytes = count_torn_bytes(&bytes[FIRST_RECORD_OFFSET..]);
                return Ok(LogEnd { valid_bytes: first_offset, dropped_bytes, is_sealed: false });
            }
        }
        let end = replay_log(bytes, path, identity, visit)?;
        self.previous = Some((path.to_owned(), end.valid_bytes));
        Ok(end)
    }
}
