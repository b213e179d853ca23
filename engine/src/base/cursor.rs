//! The iteration interface of memtables, tables and merges of them.

use bytes::Bytes;

use crate::base::entry::Entry;
use crate::base::error::Result;

/// The key order of an iteration: ascending or descending.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Direction {
    Forward,
    Backward,
}

/// Iterates over distinct keys in one direction. A new cursor is positioned at its first entry.
pub(crate) trait Cursor {
    /// The current entry, or `None` past the end.
    fn entry(&self) -> Option<Entry<'_>>;

    /// The reference-counted buffer that contains the current value, if there is one.
    fn value_owner(&self) -> Option<&Bytes> {
        None
    }

    /// Moves to the next entry.
    fn advance(&mut self) -> Result<()>;
}
