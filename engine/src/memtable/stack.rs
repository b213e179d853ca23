//! The memtables of one keyspace, as a test of which older entries they make garbage.

use std::collections::HashMap;
use std::sync::Arc;

use tamis_filters::KeyHasher;

use super::Memtable;

/// By keyspace id.
pub(crate) type MemtableStacks = HashMap<u32, MemtableStack>;

/// Unlike a snapshot, it keeps no table on disk.
pub(crate) struct MemtableStack {
    /// Newest first.
    pub memtables: Vec<Arc<Memtable>>,
    pub max_sequence: u64,
    pub hasher: KeyHasher,
}

impl MemtableStack {
    /// Whether a memtable has a value or a tombstone for `key`.
    pub fn shadows_key(&self, key: &[u8]) -> bool {
        let hash = self.hasher.hash(key);
        self.memtables.iter().any(|memtable| {
            memtable.may_contain(hash) && memtable.get_entry(key, hash, self.max_sequence).is_some()
        })
    }

    /// The part of the stack that is newer than `memtable`.
    pub fn select_newer(&self, memtable: &Arc<Memtable>) -> Self {
        let count = self.memtables.iter().position(|other| Arc::ptr_eq(other, memtable));
        Self { memtables: self.memtables[..count.unwrap_or(0)].to_vec(), ..*self }
    }
}
