//! Reads as of one point in time.

use std::fmt;
use std::sync::Arc;

use super::Keyspace;
use crate::base::bounds::{Bounds, KeyRange};
use crate::base::envelope::Timestamp;
use crate::base::error::{Error, Result};
use crate::base::value::Value;
use crate::read::iter::Iter;
use crate::read::reader::{Reader, SnapshotToken};
use crate::read::resolve::{ReadOutput, ValueMetadata};
use crate::read::view::{KeyspaceState, SnapshotState};
use crate::version::settings::DEFAULT_KEYSPACE_ID;

/// All keyspaces as they were at one point in time, with the reads of one of them.
///
/// The time is fixed too: an entry that had not expired then stays visible in it.
///
/// It holds no lock and no filter. Until it is dropped it keeps the memtables and table files of
/// that time, even if the store is closed.
#[derive(Clone)]
pub struct Snapshot {
    pub(super) reader: Arc<Reader>,
    pub(super) state: Arc<SnapshotState>,
    /// The time at which expiry is evaluated.
    pub(super) now: Timestamp,
    /// `None` if the store was closed already.
    keyspace: Option<Arc<KeyspaceState>>,
    /// Shared with its clones, so that the statistics count them as one.
    token: Arc<SnapshotToken>,
}

impl Snapshot {
    pub(super) fn new(reader: Arc<Reader>) -> Self {
        let state = Arc::new(reader.take_snapshot());
        // Read after the state, so that it is not earlier than the time of any compaction in it.
        let now = reader.clock.now();
        let keyspace = state.get_keyspace(DEFAULT_KEYSPACE_ID).cloned();
        Self { token: Arc::new(reader.snapshot_token.clone()), keyspace, reader, state, now }
    }

    /// The same snapshot of another keyspace, which must have existed then.
    pub fn of(&self, keyspace: &Keyspace) -> Result<Self> {
        self.get_keyspace()?;
        let is_same_store = Arc::ptr_eq(&keyspace.store.reader, &self.reader);
        match self.state.get_keyspace(keyspace.key.id).filter(|_| is_same_store) {
            Some(state) => Ok(self.with_keyspace(Arc::clone(state))),
            None => Err(Error::NoKeyspace(keyspace.name().into())),
        }
    }

    pub(super) fn with_keyspace(&self, keyspace: Arc<KeyspaceState>) -> Self {
        let (reader, state) = (Arc::clone(&self.reader), Arc::clone(&self.state));
        let token = Arc::clone(&self.token);
        Self { reader, state, now: self.now, keyspace: Some(keyspace), token }
    }

    pub(super) fn get_keyspace(&self) -> Result<&Arc<KeyspaceState>> {
        self.keyspace.as_ref().ok_or(Error::Closed)
    }

    /// As [`Keyspace::get`].
    pub fn get(&self, key: impl AsRef<[u8]>) -> Result<Option<Value>> {
        self.read_key(key.as_ref())
    }

    pub(super) fn read_key<T: ReadOutput>(&self, key: &[u8]) -> Result<Option<T>> {
        self.reader.get_at(self.get_keyspace()?, self.state.sequence, self.now, key)
    }

    /// As [`Keyspace::get_value_len`].
    pub fn get_value_len(&self, key: impl AsRef<[u8]>) -> Result<Option<usize>> {
        Ok(self.read_key(key.as_ref())?.map(|found: ValueMetadata| found.len))
    }

    /// As [`Keyspace::contains_key`].
    pub fn contains_key(&self, key: impl AsRef<[u8]>) -> Result<bool> {
        self.get_value_len(key).map(|len| len.is_some())
    }

    /// As [`Keyspace::multi_get`].
    pub fn multi_get<K: AsRef<[u8]>>(&self, keys: &[K]) -> Result<Vec<Option<Value>>> {
        self.read_keys(keys)
    }

    pub(super) fn read_keys<T: ReadOutput>(
        &self,
        keys: &[impl AsRef<[u8]>],
    ) -> Result<Vec<Option<T>>> {
        self.reader.multi_get_at(self.get_keyspace()?, self.state.sequence, self.now, keys)
    }

    /// As [`Keyspace::iter`].
    pub fn iter(&self) -> Iter {
        self.scan(Bounds::ALL)
    }

    /// As [`Keyspace::range`].
    pub fn range(&self, range: impl KeyRange) -> Iter {
        self.scan(Bounds::from_range(range))
    }

    /// As [`Keyspace::prefix`].
    pub fn prefix(&self, prefix: impl AsRef<[u8]>) -> Iter {
        self.scan(Bounds::from_prefix(prefix.as_ref()))
    }

    pub(super) fn scan(&self, bounds: Bounds) -> Iter {
        self.get_keyspace().map_or_else(Iter::from_error, |keyspace| {
            Iter::new(self.reader.clone(), keyspace.clone(), self.state.sequence, self.now, bounds)
        })
    }
}

impl fmt::Debug for Snapshot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Snapshot").finish_non_exhaustive()
    }
}
