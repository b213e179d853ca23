//! The writes that a transaction sees on top of its snapshot.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::api::Snapshot;
use crate::base::entry::{Entry, EntryKind};
use crate::memtable::Memtable;
use crate::wal::batch::{Batch, decode_operations};

/// Sizes the index of each memtable, which grows if there are more writes.
const EXPECTED_WRITE_BYTES: usize = 64 << 10;
/// Up to this many writes are searched one by one.
const MAX_SEARCHED_WRITES: usize = 32;

#[derive(Default)]
pub(super) struct Overlay {
    /// Each keyspace that has writes, as it was at the start with those on top.
    views: BTreeMap<u32, (Arc<Memtable>, Snapshot)>,
    /// The part of the transaction's payload that is in `views`. The rest is added by the next read.
    inserted_bytes: usize,
}

impl Overlay {
    /// Returns `false` only if neither this nor `batch` writes `key`. A point read then needs no view,
    /// whose memtable costs more than the rest of a small transaction.
    pub fn may_affect_key(&self, batch: &Batch, key: &[u8]) -> bool {
        let affects_key =
            |(_, entry): (u32, Entry)| entry.key == key || entry.deleted_span().is_some();
        !self.views.is_empty()
            || batch.len() > MAX_SEARCHED_WRITES
            || decode_operations(batch.payload()).any(affects_key)
    }

    /// The keyspace with the writes so far, if it has any. `batch` holds the transaction's own.
    pub fn get_view(
        &mut self,
        start: &Snapshot,
        batch: &Batch,
        keyspace_id: u32,
    ) -> Option<Snapshot> {
        let offset = std::mem::replace(&mut self.inserted_bytes, batch.payload().len());
        for (id, entry) in decode_operations(&batch.payload()[offset..]) {
            // The time is fixed within the transaction, so only a time to live of zero runs out in it.
            let entry = match entry.kind {
                EntryKind::ExpiringValue if entry.expiry() == 0 => Entry::tombstone(entry.key),
                EntryKind::ExpiringValue => {
                    Entry::put(entry.key, &entry.value[entry.kind.expiry_bytes()..])
                }
                _ => entry,
            };
            self.insert_entry(start, id, entry);
        }
        self.views.get(&keyspace_id).map(|(_, view)| view.clone())
    }

    /// It does nothing if `start` lacks the keyspace.
    pub fn insert_entry(&mut self, start: &Snapshot, keyspace_id: u32, entry: Entry) {
        let Some(state) = start.state.get_keyspace(keyspace_id) else { return };
        let (memtable, _) = self.views.entry(keyspace_id).or_insert_with(|| {
            let memtable = Arc::new(Memtable::new(EXPECTED_WRITE_BYTES));
            let state = state.with_private_memtable(Arc::clone(&memtable));
            (memtable, start.with_keyspace(Arc::new(state)))
        });
        // Sequence 0 is visible in every snapshot.
        memtable.writer().insert(entry, start.reader.hasher.hash(entry.key), 0);
    }
}
