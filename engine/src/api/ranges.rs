//! Range deletes, the ends of a keyspace, and estimates for a range.

use std::sync::Arc;

use super::{Keyspace, Snapshot};
use crate::base::bounds::{Bounds, KeyRange};
use crate::base::error::Result;
use crate::base::estimate::RangeEstimate;
use crate::base::value::Value;
use crate::wal::batch::Batch;

/// A range of up to this many keys is counted exactly. Indexes cannot resolve much less.
const MAX_COUNTED_KEYS: u64 = 256;

impl Keyspace {
    /// Removes all keys in `range`, atomically. It costs one write, whatever the range holds.
    ///
    /// The disk space returns in the background. Tables that lie within the range are not read.
    ///
    /// ```
    /// # let dir = tempfile::tempdir()?;
    /// # let db = tamis::Db::open(&dir, Default::default())?;
    /// db.ingest([("barley", ""), ("oat", ""), ("rye", "")])?;
    /// db.delete_range(.."rye")?;
    /// assert_eq!(db.first()?.unwrap().0, "rye");
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn delete_range(&self, range: impl KeyRange) -> Result<()> {
        let mut batch = Batch::new();
        batch.delete_range(range);
        self.write(batch)
    }

    /// [`Self::delete_range`] for the keys that begin with `prefix`.
    pub fn delete_prefix(&self, prefix: impl AsRef<[u8]>) -> Result<()> {
        let bounds = Bounds::from_prefix(prefix.as_ref());
        self.delete_range((bounds.lower(), bounds.upper()))
    }

    /// [`Self::delete_range`] for all keys. Other keyspaces are not changed.
    pub fn clear(&self) -> Result<()> {
        self.delete_range(..)
    }

    /// The entry with the smallest key.
    pub fn first(&self) -> Result<Option<(Value, Value)>> {
        self.iter().next().transpose()
    }

    /// The entry with the largest key.
    pub fn last(&self) -> Result<Option<(Value, Value)>> {
        self.iter().next_back().transpose()
    }

    /// Whether no key is stored.
    pub fn is_empty(&self) -> Result<bool> {
        Ok(self.iter().keys().next().transpose()?.is_none())
    }

    /// Estimates the number of keys in `range`. Up to 256 keys are counted exactly.
    ///
    /// Above that it uses the indexes of the tables, and assumes that each tombstone deletes one key.
    /// Until compaction, an overwritten key counts once for each run that has it, and an expired one
    /// still counts.
    pub fn estimate_entry_count(&self, range: impl KeyRange) -> Result<u64> {
        let bounds = Bounds::from_range(range);
        let mut keys = self.scan(bounds.clone()).keys().take(MAX_COUNTED_KEYS as usize + 1);
        let count = keys.try_fold(0, |count, key| key.map(|_| count + 1))?;
        if count <= MAX_COUNTED_KEYS {
            return Ok(count);
        }
        let RangeEstimate { value_count, tombstone_count, .. } = self.estimate_range(bounds)?;
        Ok(count.max((value_count - tombstone_count).round() as u64))
    }

    /// Estimates the bytes that the entries in `range` take in tables, blob files and the log, to
    /// about a page for each run. Filters and what range deletes cover are not counted.
    pub fn estimate_disk_bytes(&self, range: impl KeyRange) -> Result<u64> {
        Ok(self.estimate_range(Bounds::from_range(range))?.bytes as u64)
    }

    fn estimate_range(&self, bounds: Bounds) -> Result<RangeEstimate> {
        let reader = &self.store.reader;
        let state = Arc::clone(&reader.load_view().get_keyspace(&self.key)?.state);
        Ok(reader.estimate_range(&state, reader.sequence(), bounds))
    }
}

impl Snapshot {
    /// As [`Keyspace::first`].
    pub fn first(&self) -> Result<Option<(Value, Value)>> {
        self.iter().next().transpose()
    }

    /// As [`Keyspace::last`].
    pub fn last(&self) -> Result<Option<(Value, Value)>> {
        self.iter().next_back().transpose()
    }

    /// As [`Keyspace::is_empty`].
    pub fn is_empty(&self) -> Result<bool> {
        Ok(self.iter().keys().next().transpose()?.is_none())
    }
}
