//! One interface over all the stores. Reads take many keys at once, so that an engine can hold a
//! transaction across them and a virtual call is not part of each.

mod bf_tree;
mod coordinode;
mod fjall;
mod keyspaces;
mod lmdb;
mod redb;
mod rocksdb;
mod rocksdb_transactions;
mod surrealkv;
mod tamis;
mod tidesdb;
pub mod transactional;

use std::path::Path;

use anyhow::{Context, Result, bail};
use serde::{Deserialize, Serialize};

pub use self::fjall::FjallSettings;
pub use self::rocksdb::RocksdbSettings;

/// Larger than the data of every case.
const CACHE_BYTES: u64 = 4 << 30;
/// The default of Tamis, RocksDB and fjall alike.
const WRITE_BUFFER_BYTES: u64 = 64 << 20;
/// Slots for each key in a data block's hash index.
const HASH_RATIO: f32 = 1.33;

/// A put, or a delete if there is no value.
pub type WriteOp<'a> = (&'a [u8], Option<&'a [u8]>);
/// Receives a key and its lookup result.
pub type GetCallback<'a> = &'a mut dyn FnMut(&[u8], Option<&[u8]>);
/// Receives an entry's index in its scan, its key and its value.
pub type ScanCallback<'a> = &'a mut dyn FnMut(usize, &[u8], &[u8]);

/// A range of 16-byte keys, as big-endian integers.
pub type KeyRange = std::ops::Range<u128>;

/// Entries in key order.
pub type SortedEntries<'a, 'b> = &'a mut dyn Iterator<Item = (&'b [u8], &'b [u8])>;

/// An end of the key order.
#[derive(Clone, Copy)]
pub enum End {
    First,
    Last,
}

pub trait Engine: Sync {
    /// Commits one batch.
    fn write(&self, batch: &[WriteOp]) -> Result<()>;

    fn put(&self, key: &[u8], value: &[u8]) -> Result<()> {
        self.write(&[(key, Some(value))])
    }

    /// Whether the key was new. Only Tamis does this atomically.
    fn insert_if_absent(&self, key: &[u8], value: &[u8]) -> Result<bool> {
        let mut is_new = false;
        self.get_each(&[key], &mut |_, found| is_new = found.is_none())?;
        if is_new {
            self.put(key, value)?;
        }
        Ok(is_new)
    }

    /// Whether each key was new. The keys that are new must be distinct.
    fn insert_many_if_absent(&self, entries: &[(&[u8], &[u8])]) -> Result<Vec<bool>> {
        let are_new = self.find_absent(entries)?;
        self.write_selected(entries, &are_new)?;
        Ok(are_new)
    }

    /// Whether each entry's key is absent, from one batched get.
    fn find_absent(&self, entries: &[(&[u8], &[u8])]) -> Result<Vec<bool>> {
        let keys: Vec<_> = entries.iter().map(|entry| entry.0).collect();
        let mut are_absent = Vec::with_capacity(keys.len());
        self.multi_get(&keys, &mut |_, value| are_absent.push(value.is_none()))?;
        Ok(are_absent)
    }

    /// Commits the entries whose element of `are_selected` is true.
    fn write_selected(&self, entries: &[(&[u8], &[u8])], are_selected: &[bool]) -> Result<()> {
        let selected = entries.iter().zip(are_selected).filter(|(_, is_selected)| **is_selected);
        self.write(&selected.map(|(&(key, value), _)| (key, Some(value))).collect::<Vec<_>>())
    }

    /// Writes tables directly, into an empty store.
    fn ingest_sorted(&self, _entries: SortedEntries) -> Result<()> {
        bail!("ingest_sorted is not implemented for this engine")
    }

    /// Passes the entry that a fresh iterator finds at `end` to `on_result`, and deletes it.
    fn pop(&self, _end: End, _on_result: GetCallback) -> Result<()> {
        bail!("pop is not implemented for this engine")
    }

    /// Avoids reading the value, if the engine can.
    fn contains_key(&self, key: &[u8]) -> Result<bool> {
        let mut is_present = false;
        self.get_each(&[key], &mut |_, value| is_present = value.is_some())?;
        Ok(is_present)
    }

    /// Looks up `keys` sequentially.
    fn get_each(&self, keys: &[&[u8]], on_result: GetCallback) -> Result<()>;

    /// The engine's batched get, if it has one.
    fn multi_get(&self, keys: &[&[u8]], on_result: GetCallback) -> Result<()> {
        self.get_each(keys, on_result)
    }

    /// Scans up to `limit` entries from each of `starts`.
    fn scan_each(&self, _starts: &[&[u8]], _limit: usize, _visit: ScanCallback) -> Result<()> {
        bail!("scan_each is not implemented for this engine")
    }

    /// Scans each of `ranges`, and returns the total entry count.
    fn count_entries(&self, _ranges: &[KeyRange]) -> Result<usize> {
        bail!("count_entries is not implemented for this engine")
    }

    /// Empties the write buffer, and makes all writes durable.
    fn flush(&self) -> Result<()>;

    /// Compacts all runs into one, if the engine has runs.
    fn compact(&self) -> Result<()> {
        Ok(())
    }

    /// Waits for background work.
    fn settle(&self) -> Result<()> {
        Ok(())
    }

    /// After `settle`, runs the compactions that the engine defers until it is read.
    fn settle_for_reads(&self) -> Result<()> {
        Ok(())
    }

    /// Cumulative wasted probe count, if the engine reports it.
    fn wasted_probes(&self) -> Option<u64> {
        None
    }

    /// Cumulative count of tables that scans searched in vain, or 0 if the engine has none.
    fn wasted_scan_probes(&self) -> u64 {
        0
    }

    /// The memory of all filters, if the engine reports it.
    fn filter_bytes(&self) -> Option<u64> {
        None
    }

    /// The entries in each sorted run, if the engine reports it.
    fn run_entries(&self) -> Option<Vec<u64>> {
        None
    }
}

#[derive(
    Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, clap::ValueEnum, Serialize, Deserialize,
)]
#[serde(rename_all = "kebab-case")]
pub enum EngineKind {
    Tamis,
    TamisPread,
    /// Tamis with a cache of large values, as large as the peers' caches.
    TamisCached,
    /// RocksDB with a tuning.
    Rocksdb,
    RocksdbBloom,
    RocksdbRibbon,
    Fjall,
    Surrealkv,
    Tidesdb,
    Coordinode,
    Lmdb,
    Redb,
    BfTree,
}

/// Options for opening a store.
#[derive(Clone, Copy, Default)]
pub struct EngineConfig {
    pub synced: bool,
    pub lz4: bool,
    /// Turns on statistics that would slow a timed run.
    pub collects_statistics: bool,
    /// Applies to Tamis. A peer's memory follows from its settings.
    pub memory_limit_bytes: Option<u64>,
    /// Applies to Tamis, whose default is 10.
    pub filter_bits_per_key: Option<f64>,
    /// Applies to LMDB, whose read-ahead slows gets from the disk.
    pub disables_read_ahead: bool,
    /// Spreads the keys over this many keyspaces. Such a store has no scans.
    pub keyspace_count: Option<usize>,
    pub rocksdb: Option<&'static RocksdbSettings>,
    pub fjall: Option<&'static FjallSettings>,
}

impl EngineConfig {
    fn get_rocksdb_settings(self) -> Result<&'static RocksdbSettings> {
        self.rocksdb.context("the case has no tuning for RocksDB")
    }
}

impl EngineKind {
    pub fn open(self, dir: &Path, config: EngineConfig) -> Result<Box<dyn Engine>> {
        std::fs::create_dir_all(dir)?;
        if let Some(keyspace_count) = config.keyspace_count {
            return keyspaces::open(self, dir, config, keyspace_count);
        }
        Ok(match self {
            Self::Tamis => Box::new(tamis::open(dir, config)?),
            Self::TamisPread => Box::new(tamis::open_with_pread(dir, config)?),
            Self::TamisCached => Box::new(tamis::open_with_cache(dir, config)?),
            Self::Rocksdb => {
                Box::new(rocksdb::Rocks::open_tuned(dir, config.get_rocksdb_settings()?)?)
            }
            Self::RocksdbBloom => Box::new(rocksdb::Rocks::open(dir, config, false)?),
            Self::RocksdbRibbon => Box::new(rocksdb::Rocks::open(dir, config, true)?),
            Self::Fjall => Box::new(fjall::Fjall::open(dir, config, &["default".into()])?),
            Self::Surrealkv => Box::new(surrealkv::Surrealkv::open(dir, config)?),
            Self::Tidesdb => Box::new(tidesdb::Tidesdb::open(dir, config)?),
            Self::Coordinode => Box::new(coordinode::Coordinode::open(dir)?),
            Self::Lmdb => Box::new(lmdb::Lmdb::open(dir, config)?),
            Self::Redb => Box::new(redb::open(dir)?),
            Self::BfTree => Box::new(bf_tree::SnapshottedBfTree::open(dir)?),
        })
    }

    pub fn is_peer(self) -> bool {
        !matches!(self, Self::Tamis | Self::TamisPread | Self::TamisCached)
    }

    pub fn is_b_tree(self) -> bool {
        matches!(self, Self::Lmdb | Self::Redb | Self::BfTree)
    }

    /// Whether a load that is not synced survives a crash of the process.
    pub fn has_crash_recovery(self) -> bool {
        !matches!(self, Self::Coordinode | Self::BfTree)
    }

    pub fn label(self) -> &'static str {
        match self {
            Self::Tamis => "Tamis",
            Self::TamisPread => "Tamis `Pread`",
            Self::TamisCached => "Tamis with a cache",
            Self::Rocksdb => "RocksDB",
            Self::RocksdbBloom => "RocksDB Bloom",
            Self::RocksdbRibbon => "RocksDB Ribbon",
            Self::Fjall => "fjall",
            Self::Surrealkv => "SurrealKV",
            Self::Tidesdb => "TidesDB",
            Self::Coordinode => "coordinode",
            Self::Lmdb => "LMDB",
            Self::Redb => "redb",
            Self::BfTree => "Bf-Tree",
        }
    }
}
