//! The methods of [`Batch`] that take a keyspace handle.

use std::time::{Duration, SystemTime};

use super::Keyspace;
use crate::base::bounds::KeyRange;
use crate::base::entry::Entry;
use crate::base::key_span::encode_bounds;
use crate::wal::batch::Batch;

impl Batch {
    /// Stores `value` under `key` in any keyspace of the store that the batch is written to.
    pub fn put_in(&mut self, keyspace: &Keyspace, key: impl AsRef<[u8]>, value: impl AsRef<[u8]>) {
        self.push_entry(keyspace, Entry::put(key.as_ref(), value.as_ref()));
    }

    /// [`Self::put_with_ttl`] in any keyspace of the store that the batch is written to.
    pub fn put_with_ttl_in(
        &mut self,
        keyspace: &Keyspace,
        key: impl AsRef<[u8]>,
        value: impl AsRef<[u8]>,
        ttl: Duration,
    ) {
        let keyspace_id = self.register_keyspace(keyspace);
        self.push_expiring(keyspace_id, key.as_ref(), value.as_ref(), ttl.into());
    }

    /// [`Self::put_with_expiry`] in any keyspace of the store that the batch is written to.
    pub fn put_with_expiry_in(
        &mut self,
        keyspace: &Keyspace,
        key: impl AsRef<[u8]>,
        value: impl AsRef<[u8]>,
        expiry: SystemTime,
    ) {
        let keyspace_id = self.register_keyspace(keyspace);
        self.push_expiring(keyspace_id, key.as_ref(), value.as_ref(), expiry.into());
    }

    /// Removes `key` from any keyspace of the store that the batch is written to.
    pub fn delete_in(&mut self, keyspace: &Keyspace, key: impl AsRef<[u8]>) {
        self.push_entry(keyspace, Entry::tombstone(key.as_ref()));
    }

    /// [`Self::delete_range`] in any keyspace of the store that the batch is written to.
    pub fn delete_range_in(&mut self, keyspace: &Keyspace, range: impl KeyRange) {
        if let Some(span) = encode_bounds(range.bounds()) {
            self.push_entry(keyspace, Entry::range_tombstone(&span));
        }
    }

    pub(super) fn push_entry(&mut self, keyspace: &Keyspace, entry: Entry) {
        let keyspace_id = self.register_keyspace(keyspace);
        self.push(keyspace_id, entry);
    }

    fn register_keyspace(&mut self, keyspace: &Keyspace) -> u32 {
        self.add_keyspace(keyspace.store.instance_id, keyspace.key.id, keyspace.name());
        keyspace.key.id
    }
}
