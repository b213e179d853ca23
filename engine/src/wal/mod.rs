//! The write-ahead log: one record for each batch. `docs/format-log.md` gives the layout.

pub(crate) mod batch;
pub(crate) mod batch_expiry;
mod format;
#[cfg(fuzzing)]
pub(crate) mod fuzz;
mod reader;
mod sequence;
mod tail;
#[cfg(test)]
mod tests;
mod writer;

pub(crate) use format::{FIRST_RECORD_OFFSET, LogLink};
pub(crate) use reader::{LogEnd, read_identity, replay_log, salvage_log};
pub(crate) use sequence::LogSequence;
pub(crate) use tail::{LogPosition, LogTail};
pub(crate) use writer::LogWriter;
