//! The handle of one keyspace.

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use crate::base::bounds::{Bounds, KeyRange};
use crate::base::clock::to_system_time;
use crate::base::error::{Error, Result};
use crate::base::value::Value;
use crate::db::StoreOwner;
use crate::read::iter::Iter;
use crate::read::resolve::ValueMetadata;
use crate::read::view::KeyspaceKey;
use crate::version::settings::KeyspaceSettings;
use crate::wal::batch::Batch;

/// A sorted map from byte strings to byte strings within a store.
///
/// All keyspaces of a store share its log, its write buffer and its filter budget.
#[derive(Clone)]
pub struct Keyspace {
    pub(super) store: Arc<StoreOwner>,
    pub(super) key: KeyspaceKey,
}

impl Keyspace {
    /// Its name.
    pub fn name(&self) -> &str {
        &self.key.name
    }

    /// The value of a key.
    #[inline]
    pub fn get(&self, key: impl AsRef<[u8]>) -> Result<Option<Value>> {
        self.store.reader.get::<true, _>(&self.key, key.as_ref())
    }

    /// A get that counts and samples nothing, by which benchmarks measure what those cost.
    #[doc(hidden)]
    pub fn get_uncounted(&self, key: impl AsRef<[u8]>) -> Result<Option<Value>> {
        self.store.reader.get::<false, _>(&self.key, key.as_ref())
    }

    /// Whether a key is stored.
    #[inline]
    pub fn contains_key(&self, key: impl AsRef<[u8]>) -> Result<bool> {
        Ok(self.get_metadata(key.as_ref())?.is_some())
    }

    /// The length of a key's value. Like [`Self::contains_key`], it does not read a large value.
    pub fn get_value_len(&self, key: impl AsRef<[u8]>) -> Result<Option<usize>> {
        Ok(self.get_metadata(key.as_ref())?.map(|found| found.len))
    }

    /// The time at which a key expires, or `None` if it is absent or never expires.
    pub fn get_expiry(&self, key: impl AsRef<[u8]>) -> Result<Option<SystemTime>> {
        Ok(self.get_metadata(key.as_ref())?.and_then(|found| to_system_time(found.expiry)))
    }

    #[inline]
    fn get_metadata(&self, key: &[u8]) -> Result<Option<ValueMetadata>> {
        self.store.reader.get::<true, _>(&self.key, key)
    }

    /// The values of many keys as of one sequence, in their order. It is faster than one get for each.
    pub fn multi_get<K: AsRef<[u8]>>(&self, keys: &[K]) -> Result<Vec<Option<Value>>> {
        self.store.reader.multi_get(&self.key, keys)
    }

    /// [`Self::contains_key`] for many keys, as [`Self::multi_get`] looks them up. It reads no large value.
    pub fn multi_contains_key<K: AsRef<[u8]>>(&self, keys: &[K]) -> Result<Vec<bool>> {
        let found = self.store.reader.multi_get::<_, ValueMetadata>(&self.key, keys)?;
        Ok(found.iter().map(Option::is_some).collect())
    }

    /// The settings that are in force.
    pub fn settings(&self) -> Result<KeyspaceSettings> {
        Ok(self.store.reader.load_view().get_keyspace(&self.key)?.state.version.settings)
    }

    /// Stores a value under a key.
    pub fn put(&self, key: impl AsRef<[u8]>, value: impl AsRef<[u8]>) -> Result<()> {
        let mut batch = Batch::new();
        batch.put(key, value);
        self.write(batch)
    }

    /// Stores a value that expires after `ttl`, rounded up to a millisecond. That replaces the
    /// keyspace's default, and [`Duration::MAX`] means that it never expires.
    ///
    /// An expired key is absent for every read, and its space is freed in the background.
    ///
    /// ```
    /// # use std::time::{Duration, SystemTime};
    /// # let dir = tempfile::tempdir()?;
    /// # let db = tamis::Db::open(&dir, Default::default())?;
    /// db.put_with_ttl("session", "token", Duration::from_secs(3600))?;
    /// assert!(db.contains_key("session")?);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn put_with_ttl(
        &self,
        key: impl AsRef<[u8]>,
        value: impl AsRef<[u8]>,
        ttl: Duration,
    ) -> Result<()> {
        let mut batch = Batch::new();
        batch.put_with_ttl(key, value, ttl);
        self.write(batch)
    }

    /// Removes a key, if it is stored.
    pub fn delete(&self, key: impl AsRef<[u8]>) -> Result<()> {
        let mut batch = Batch::new();
        batch.delete(key);
        self.write(batch)
    }

    /// Applies a batch atomically. Its plain puts and deletes go to this keyspace.
    pub fn write(&self, batch: Batch) -> Result<()> {
        self.store.write_batch(&self.key, batch)
    }

    /// Writes entries with strictly ascending keys straight into tables, with no log or memtable.
    ///
    /// They appear all at once, durably, and replace what was written before the call returns.
    pub fn ingest<K: AsRef<[u8]>, V: AsRef<[u8]>>(
        &self,
        entries: impl IntoIterator<Item = (K, V)>,
    ) -> Result<()> {
        self.try_ingest(entries.into_iter().map(Ok::<_, Error>))
    }

    /// [`Self::ingest`] from a source that can fail. At the first `Err` it returns that error and
    /// ingests nothing.
    ///
    /// ```
    /// # let dir = tempfile::tempdir()?;
    /// # let db = tamis::Db::open(&dir, Default::default())?;
    /// type AnyError = Box<dyn std::error::Error>;
    /// let rows: [Result<_, AnyError>; 2] = [Ok(("a", "1")), Err("the source failed".into())];
    /// assert!(db.try_ingest(rows).is_err() && !db.contains_key("a")?);
    /// # Ok::<(), AnyError>(())
    /// ```
    pub fn try_ingest<K: AsRef<[u8]>, V: AsRef<[u8]>, E: From<Error>>(
        &self,
        entries: impl IntoIterator<Item = Result<(K, V), E>>,
    ) -> Result<(), E> {
        self.store.run_admin_operation(|| self.store.ingest(&self.key, entries))
    }

    /// All entries.
    pub fn iter(&self) -> Iter {
        self.scan(Bounds::ALL)
    }

    /// The entries whose keys are in a range.
    pub fn range(&self, range: impl KeyRange) -> Iter {
        self.scan(Bounds::from_range(range))
    }

    /// The entries whose keys begin with `prefix`.
    pub fn prefix(&self, prefix: impl AsRef<[u8]>) -> Iter {
        self.scan(Bounds::from_prefix(prefix.as_ref()))
    }

    pub(super) fn scan(&self, bounds: Bounds) -> Iter {
        let reader = &self.store.reader;
        match reader.load_view().get_keyspace(&self.key) {
            Ok(current) => {
                let (state, sequence) = (Arc::clone(&current.state), reader.sequence());
                let now = if state.has_expiring_entries() { reader.clock.now() } else { 0 };
                Iter::new(Arc::clone(reader), state, sequence, now, bounds)
            }
            Err(error) => Iter::from_error(error),
        }
    }

    /// Flushes, then frees the space of the deleted, overwritten and expired entries in a range, and
    /// passes its entries to the compaction filter. Tables with none of those are not rewritten.
    ///
    /// With `..` it also merges this keyspace into one run. The store reclaims space by itself, so
    /// this is needed only to have all of it back at once.
    pub fn compact_range(&self, range: impl KeyRange) -> Result<()> {
        let bounds = Bounds::from_range(range);
        self.store.run_admin_operation(|| self.store.compact_range(&self.key, &bounds))
    }

    /// Flushes, then builds this keyspace's filters again, trained on a sample of the absent keys
    /// that will be looked up. Under `auto` a table gets a model only if that wins. Later tables
    /// inherit the models; the sample itself is not kept.
    pub fn tune<K: AsRef<[u8]>>(&self, absent_keys: &[K]) -> Result<()> {
        let absent_keys = absent_keys.iter().map(|key| key.as_ref().to_vec()).collect();
        self.store.run_admin_operation(|| self.store.tune_keyspace(&self.key, absent_keys))
    }
}

impl fmt::Debug for Keyspace {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Keyspace").field("name", &self.key.name).finish_non_exhaustive()
    }
}
