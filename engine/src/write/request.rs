//! A batch on its way through the write queue.

use super::conflicts::PendingIndex;
use super::queue::Write;
use crate::base::entry::{Entry, EntryKind};
use crate::wal::batch::{Batch, IMPLICIT_KEYSPACE_ID, decode_operations};

/// A valid batch whose entries have their final expiries.
pub(crate) struct WriteRequest {
    /// The implicit keyspace of `batch`.
    pub keyspace_id: u32,
    pub batch: Batch,
    pub is_durable: bool,
}

impl WriteRequest {
    /// The entries in order, each with the id of its keyspace.
    pub fn operations(&self) -> impl Iterator<Item = (u32, Entry<'_>)> {
        decode_operations(self.batch.payload()).map(|(id, entry)| {
            (if id == IMPLICIT_KEYSPACE_ID { self.keyspace_id } else { id }, entry)
        })
    }

    /// Whether it can only free space, so that a full disk accepts it.
    pub fn is_delete_only(&self) -> bool {
        let mut kinds = self.operations().map(|(_, entry)| entry.kind);
        kinds.all(|kind| matches!(kind, EntryKind::Tombstone | EntryKind::RangeTombstone))
    }

    /// Returns the last entry that writes `key`. A range delete becomes a tombstone.
    pub fn find_entry<'a>(&'a self, keyspace_id: u32, key: &'a [u8]) -> Option<Entry<'a>> {
        let entries = self.operations().filter(|&(id, _)| id == keyspace_id);
        let matches = entries.filter_map(|(_, entry)| match entry.deleted_span() {
            Some(span) => span.contains(key).then(|| Entry::tombstone(key)),
            None => (entry.key == key).then_some(entry),
        });
        matches.last()
    }
}

impl Write for WriteRequest {
    type GroupIndex = PendingIndex;

    #[inline]
    fn size_bytes(&self) -> u64 {
        self.batch.size_bytes()
    }

    #[inline]
    fn is_durable(&self) -> bool {
        self.is_durable
    }
}
