//! Shared setup for the store experiments: builds a store and measures lookups against it.

use std::iter::Sum;
use std::ops::{Deref, RangeInclusive};
use std::path::Path;
use std::time::Instant;

use serde::Serialize;
use tamis::{Allocation, Db, Durability, FilterBudget, FilterKind, Keyspace, Options};
use tempfile::TempDir;

use crate::{Error, Result};

const REFERENCE_KEY_COUNT: usize = 2_000_000;
const RUN_COUNT: u32 = 4;
/// Ratio of a run's key count to that of all newer runs. It triggers no compaction.
const RUN_RATIO: usize = 4;
/// Below this range headers dominate the smallest run's filter; above it the keys take gigabytes.
const KEY_COUNT_RANGE: RangeInclusive<usize> = 10_000..=100_000_000;

/// The size of an experiment.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Scale {
    keys: usize,
    budget: FilterBudget,
}

impl Scale {
    /// Creates a scale of `keys` stored keys under the filter budget `budget`.
    ///
    /// # Errors
    /// If `keys` is not from 10,000 to 100 million.
    pub fn new(keys: usize, budget: FilterBudget) -> Result<Self> {
        if !KEY_COUNT_RANGE.contains(&keys) {
            return Err(Error::InvalidSettings(format!(
                "keys must be from 10,000 to 100 million, got {keys}"
            )));
        }
        Ok(Self { keys, budget })
    }

    /// Number of keys to store.
    pub fn key_count(self) -> usize {
        self.keys
    }

    /// The filter budget.
    pub fn budget(self) -> FilterBudget {
        self.budget
    }

    /// Scales `reference_count`, a lookup count for 2 million keys, down for a smaller store.
    pub fn scale_lookup_count(self, reference_count: usize) -> usize {
        (reference_count * self.keys.min(REFERENCE_KEY_COUNT)).div_ceil(REFERENCE_KEY_COUNT)
    }

    /// The options of a store with this budget and otherwise the defaults.
    pub fn options(self) -> Options {
        Options::default().filter_budget(self.budget)
    }

    /// Options with this budget, ribbon filters and static Monkey allocation.
    pub fn static_monkey_options(self) -> Options {
        static_monkey_options().filter_budget(self.budget)
    }
}

pub(super) fn static_monkey_options() -> Options {
    Options::default().filter_kind(FilterKind::Ribbon).allocation(Allocation::Monkey)
}

/// A store in a temporary directory. It dereferences to its [`Db`].
pub struct StoreFixture {
    db: Db,
    directory: TempDir,
}

impl StoreFixture {
    /// An empty store with buffered writes.
    pub fn empty(options: Options) -> Result<Self> {
        Self::open(tempfile::tempdir()?, options)
    }

    /// Closes the store and opens it again.
    pub fn reopen(self, options: Options) -> Result<Self> {
        self.db.close()?;
        Self::open(self.directory, options)
    }

    /// Opens a checkpoint of the store.
    pub fn open_checkpoint(&self, options: Options) -> Result<Self> {
        let directory = tempfile::tempdir()?;
        self.checkpoint(&directory)?;
        Self::open(directory, options)
    }

    fn open(directory: TempDir, options: Options) -> Result<Self> {
        let db = Db::open(&directory, options.durability(Durability::Buffered))?;
        Ok(Self { db, directory })
    }

    /// A settled store populated with `keys` by [`ingest_runs`].
    pub fn with_entries<K: AsRef<[u8]>>(
        options: Options,
        keys: &[K],
        value: &[u8],
    ) -> Result<Self> {
        let fixture = Self::empty(options)?;
        ingest_runs(&fixture, keys, value)?;
        fixture.settle()?;
        Ok(fixture)
    }

    /// The store's directory.
    pub fn path(&self) -> &Path {
        self.directory.path()
    }

    /// Looks up each key in the default keyspace.
    pub fn replay_lookups<K: AsRef<[u8]>>(
        &self,
        keys: impl IntoIterator<Item = K>,
    ) -> Result<LookupStats> {
        self.replay_lookups_in(self, keys)
    }

    /// Looks up each key in one of the store's keyspaces.
    pub fn replay_lookups_in<K: AsRef<[u8]>>(
        &self,
        keyspace: &Keyspace,
        keys: impl IntoIterator<Item = K>,
    ) -> Result<LookupStats> {
        let (before, started, mut found) = (self.stats(), Instant::now(), 0);
        for key in keys {
            found += u64::from(keyspace.get(key)?.is_some());
        }
        let (elapsed, after) = (started.elapsed(), self.stats());
        Ok(LookupStats {
            lookups: after.lookups - before.lookups,
            found,
            probes_avoided: after.probes_avoided - before.probes_avoided,
            probes_wasted: after.probes_wasted - before.probes_wasted,
            seconds: elapsed.as_secs_f64(),
        })
    }
}

impl Deref for StoreFixture {
    type Target = Db;

    fn deref(&self) -> &Db {
        &self.db
    }
}

/// Ingests distinct, randomly ordered `keys` as four runs: about 80%, 16%, 3.2% and 0.8% of them,
/// oldest first. No compaction follows if their sizes on disk have the same ratios.
pub fn ingest_runs<K: AsRef<[u8]>>(keyspace: &Keyspace, keys: &[K], value: &[u8]) -> Result<()> {
    let mut keys: Vec<&[u8]> = keys.iter().map(K::as_ref).collect();
    for run in 1..=RUN_COUNT {
        let newer_key_count = if run == RUN_COUNT { 0 } else { keys.len() / (RUN_RATIO + 1) };
        let oldest = &mut keys[newer_key_count..];
        oldest.sort_unstable();
        keyspace.ingest(oldest.iter().map(|key| (key, value)))?;
        keys.truncate(newer_key_count);
    }
    Ok(())
}

/// Probe counts and elapsed time of a sequence of lookups.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct LookupStats {
    /// Number of lookups.
    pub lookups: u64,
    /// Lookups that found their key.
    pub found: u64,
    /// Probes avoided by a negative filter result.
    pub probes_avoided: u64,
    /// Probes that did not find the key.
    pub probes_wasted: u64,
    /// Total elapsed time.
    pub seconds: f64,
}

impl LookupStats {
    /// Wasted probes per lookup.
    pub fn wasted_probe_rate(&self) -> f64 {
        self.probes_wasted as f64 / self.lookups.max(1) as f64
    }

    /// The mean time of a lookup.
    pub fn nanos_per_lookup(&self) -> f64 {
        1e9 * self.seconds / self.lookups.max(1) as f64
    }
}

impl Sum for LookupStats {
    fn sum<I: Iterator<Item = Self>>(parts: I) -> Self {
        parts.fold(Self::default(), |sum, part| Self {
            lookups: sum.lookups + part.lookups,
            found: sum.found + part.found,
            probes_avoided: sum.probes_avoided + part.probes_avoided,
            probes_wasted: sum.probes_wasted + part.probes_wasted,
            seconds: sum.seconds + part.seconds,
        })
    }
}

pub(super) fn compute_median(samples: impl IntoIterator<Item = f64>) -> f64 {
    let mut samples: Vec<f64> = samples.into_iter().collect();
    samples.sort_by(f64::total_cmp);
    samples.get(samples.len() / 2).copied().unwrap_or(f64::NAN)
}
