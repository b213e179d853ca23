//! Optimistic transactions: a snapshot, a batch, and validation of the reads at commit.

mod commit;
mod comparison;
mod iter;
mod overlay;

use std::collections::BTreeSet;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use self::iter::ScanProgress;
pub use self::iter::TransactionIter;
use self::overlay::Overlay;
use super::atomic::ExpiringValue;
use super::{Db, Keyspace, Snapshot};
use crate::base::bounds::{Bounds, KeyRange};
use crate::base::envelope::{NEVER, Timestamp};
use crate::base::error::{Error, Result};
use crate::base::options::Durability;
use crate::base::value::Value;
use crate::read::iter::Iter;
use crate::read::resolve::{ReadOutput, ValueMetadata};
use crate::wal::batch::Batch;
use crate::write::queue::ReadPoint;

/// Reads from one snapshot, and writes that are applied together if those reads are still valid.
///
/// Transactions are serializable. [`commit`](Self::commit) fails with [`Error::Conflict`] if a key
/// that was read, or the part of a scan that was consumed, no longer has the entries that it had at
/// the start, which includes their expiring. It takes no lock until then, and dropping it writes
/// nothing. [`Db::run_transaction`] retries after a conflict.
#[must_use = "a transaction writes nothing until it is committed"]
pub struct Transaction {
    db: Db,
    start: Snapshot,
    /// Its reads see all writes up to here: those in `start`, and any pending ones in `overlay`.
    point: ReadPoint,
    batch: Batch,
    overlay: Mutex<Overlay>,
    reads: Mutex<ReadSet>,
}

/// All that must be unchanged at commit. Each key and scan has the id of its keyspace.
struct ReadSet {
    keys: BTreeSet<(u32, Value)>,
    scans: Vec<(u32, Arc<Mutex<ScanProgress>>)>,
    /// The earliest expiry of `keys`.
    min_expiry: Timestamp,
}

impl Transaction {
    pub(super) fn new(db: Db) -> Self {
        let (mut point, start) = (db.store.get_read_point(), db.snapshot());
        point.sequence = start.state.sequence;
        let reads = ReadSet { keys: BTreeSet::new(), scans: Vec::new(), min_expiry: NEVER }.into();
        Self { db, start, point, batch: Batch::new(), overlay: Mutex::default(), reads }
    }

    /// The value of a key in the default keyspace, with this transaction's writes.
    pub fn get(&self, key: impl AsRef<[u8]>) -> Result<Option<Value>> {
        self.get_in(&self.db, key)
    }

    /// As [`Self::get`], in any keyspace.
    pub fn get_in(&self, keyspace: &Keyspace, key: impl AsRef<[u8]>) -> Result<Option<Value>> {
        let found: Option<ExpiringValue> = self.read_key(keyspace, key.as_ref())?;
        self.record_reads(keyspace, &[key], found.as_ref().map(|found| found.expiry));
        Ok(found.map(|found| found.value))
    }

    /// As [`Keyspace::contains_key`], in the default keyspace with this transaction's writes.
    pub fn contains_key(&self, key: impl AsRef<[u8]>) -> Result<bool> {
        self.contains_key_in(&self.db, key)
    }

    /// As [`Self::contains_key`], in any keyspace.
    pub fn contains_key_in(&self, keyspace: &Keyspace, key: impl AsRef<[u8]>) -> Result<bool> {
        let found: Option<ValueMetadata> = self.read_key(keyspace, key.as_ref())?;
        self.record_reads(keyspace, &[key], found.map(|found| found.expiry));
        Ok(found.is_some())
    }

    /// As [`Keyspace::multi_get`], in the default keyspace with this transaction's writes.
    pub fn multi_get<K: AsRef<[u8]>>(&self, keys: &[K]) -> Result<Vec<Option<Value>>> {
        self.multi_get_in(&self.db, keys)
    }

    /// As [`Self::multi_get`], in any keyspace.
    pub fn multi_get_in<K: AsRef<[u8]>>(
        &self,
        keyspace: &Keyspace,
        keys: &[K],
    ) -> Result<Vec<Option<Value>>> {
        let found: Vec<Option<ExpiringValue>> = self.get_view(keyspace)?.read_keys(keys)?;
        self.record_reads(keyspace, keys, found.iter().flatten().map(|found| found.expiry).min());
        Ok(found.into_iter().map(|found| found.map(|found| found.value)).collect())
    }

    /// As [`Batch::set_durability`].
    pub fn set_durability(&mut self, durability: Durability) {
        self.batch.set_durability(durability);
    }

    /// Stores a value in the default keyspace. What a batch would refuse fails the commit.
    pub fn put(&mut self, key: impl AsRef<[u8]>, value: impl AsRef<[u8]>) {
        self.put_in(&self.db.clone(), key, value);
    }

    /// As [`Self::put`], in any keyspace.
    pub fn put_in(&mut self, keyspace: &Keyspace, key: impl AsRef<[u8]>, value: impl AsRef<[u8]>) {
        self.add_write(keyspace, |batch| batch.put_in(keyspace, key, value));
    }

    /// As [`Self::put`], for a value that expires `ttl` after the commit.
    pub fn put_with_ttl(&mut self, key: impl AsRef<[u8]>, value: impl AsRef<[u8]>, ttl: Duration) {
        self.put_with_ttl_in(&self.db.clone(), key, value, ttl);
    }

    /// As [`Self::put_with_ttl`], in any keyspace.
    pub fn put_with_ttl_in(
        &mut self,
        keyspace: &Keyspace,
        key: impl AsRef<[u8]>,
        value: impl AsRef<[u8]>,
        ttl: Duration,
    ) {
        self.add_write(keyspace, |batch| batch.put_with_ttl_in(keyspace, key, value, ttl));
    }

    /// Removes a key from the default keyspace.
    pub fn delete(&mut self, key: impl AsRef<[u8]>) {
        self.delete_in(&self.db.clone(), key);
    }

    /// As [`Self::delete`], in any keyspace.
    pub fn delete_in(&mut self, keyspace: &Keyspace, key: impl AsRef<[u8]>) {
        self.add_write(keyspace, |batch| batch.delete_in(keyspace, key));
    }

    /// Removes all keys in `range` from the default keyspace.
    pub fn delete_range(&mut self, range: impl KeyRange) {
        self.delete_range_in(&self.db.clone(), range);
    }

    /// As [`Self::delete_range`], in any keyspace.
    pub fn delete_range_in(&mut self, keyspace: &Keyspace, range: impl KeyRange) {
        self.add_write(keyspace, |batch| batch.delete_range_in(keyspace, range));
    }

    /// All entries of the default keyspace.
    pub fn iter(&self) -> TransactionIter {
        self.scan(&self.db, Bounds::ALL)
    }

    /// The entries of the default keyspace whose keys are in a range.
    pub fn range(&self, range: impl KeyRange) -> TransactionIter {
        self.range_in(&self.db, range)
    }

    /// As [`Self::range`], in any keyspace.
    pub fn range_in(&self, keyspace: &Keyspace, range: impl KeyRange) -> TransactionIter {
        self.scan(keyspace, Bounds::from_range(range))
    }

    /// The entries of the default keyspace whose keys begin with `prefix`.
    pub fn prefix(&self, prefix: impl AsRef<[u8]>) -> TransactionIter {
        self.prefix_in(&self.db, prefix)
    }

    /// As [`Self::prefix`], in any keyspace.
    pub fn prefix_in(&self, keyspace: &Keyspace, prefix: impl AsRef<[u8]>) -> TransactionIter {
        self.scan(keyspace, Bounds::from_prefix(prefix.as_ref()))
    }

    fn read_key<T: ReadOutput>(&self, keyspace: &Keyspace, key: &[u8]) -> Result<Option<T>> {
        let is_affected = self.overlay.lock().may_affect_key(&self.batch, key);
        if is_affected { self.get_view(keyspace) } else { self.start.of(keyspace) }?.read_key(key)
    }

    fn get_view(&self, keyspace: &Keyspace) -> Result<Snapshot> {
        let at_start = self.start.of(keyspace)?;
        let view = self.overlay.lock().get_view(&self.start, &self.batch, keyspace.key.id);
        Ok(view.unwrap_or(at_start))
    }

    fn record_reads(
        &self,
        keyspace: &Keyspace,
        keys: &[impl AsRef<[u8]>],
        min_expiry: Option<Timestamp>,
    ) {
        let reads = &mut *self.reads.lock();
        reads.keys.extend(keys.iter().map(|key| (keyspace.key.id, key.as_ref().into())));
        reads.min_expiry = reads.min_expiry.min(min_expiry.unwrap_or(NEVER));
    }

    fn add_write(&mut self, keyspace: &Keyspace, add: impl FnOnce(&mut Batch)) {
        if Arc::ptr_eq(&keyspace.store, &self.db.store) {
            add(&mut self.batch)
        } else {
            self.batch.set_error(Error::NoKeyspace(keyspace.name().into()))
        }
    }

    fn scan(&self, keyspace: &Keyspace, bounds: Bounds) -> TransactionIter {
        let entries =
            self.get_view(keyspace).map_or_else(Iter::from_error, |view| view.scan(bounds));
        let entries = TransactionIter::new(entries);
        self.reads.lock().scans.push((keyspace.key.id, Arc::clone(&entries.progress)));
        entries
    }
}

impl fmt::Debug for Transaction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Transaction").field("writes", &self.batch.len()).finish_non_exhaustive()
    }
}
