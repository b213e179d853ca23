//! Empty ranges and seeks with and without range filters, on cached and on cold tables.

use std::time::{Duration, Instant};

use serde::Serialize;
use tamis::PrefixLength;

use super::range_workload::{RangeDataset, RangeWorkload, Read};
use super::{EvictableStore, Scale};
use crate::Result;

const VALUE: &[u8] = &[7; 32];
/// The reads of each of two rounds in which a store adapts, and those that are then measured.
const ADAPTING_READ_COUNT: usize = 300_000;
const MEASURED_READ_COUNT: usize = 400_000;
/// Cold tables are evicted again after this many reads or searched tables, so that few find a cached page.
const MAX_READS_PER_EVICTION: usize = 20_000;
const PROBES_PER_EVICTION: u64 = 1000;
const MIN_READS_PER_EVICTION: usize = 250;

/// Where the tables are during the reads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CacheState {
    /// In the page cache.
    Cached,
    /// Evicted from it.
    Cold,
}

impl CacheState {
    /// Its display name.
    pub fn name(self) -> &'static str {
        if self == Self::Cold { "cold" } else { "cached" }
    }
}

/// The outcome of consecutive reads.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct ReadStats {
    /// Number of gets and scans.
    pub reads: u64,
    /// Number of entries found.
    pub entries_found: u64,
    /// Tables that they searched.
    pub tables_searched: u64,
    /// Total elapsed time.
    pub seconds: f64,
}

impl ReadStats {
    /// The tables that 100 reads searched, beyond one for each entry found.
    pub fn wasted_per_hundred(&self) -> f64 {
        100.0 * self.tables_searched.saturating_sub(self.entries_found) as f64
            / self.reads.max(1) as f64
    }

    /// The mean time of a read.
    pub fn nanos_per_read(&self) -> f64 {
        1e9 * self.seconds / self.reads.max(1) as f64
    }
}

/// One workload .
#[derive(Clone, Debug, Serialize)]
pub struct Row {
    /// The keys and scans.
    pub workload: RangeWorkload,

    /// With `PrefixLength::Off`.
    pub without_filters: ReadStats,
    /// With default options, once adapted.
    pub adapted: ReadStats,
    /// The memory of the range filters, in bits for each stored key.
    pub range_bits_per_key: f64,
}

/// A store with the keys of a workload.
pub(super) struct RangeStore {
    pub store: EvictableStore,
    dataset: RangeDataset,
    cache: CacheState,
    scale: Scale,
}

impl RangeStore {
    pub fn new(
        workload: RangeWorkload,
        scale: Scale,
        cache: CacheState,
        prefix_length: PrefixLength,
    ) -> Result<Self> {
        let dataset = RangeDataset::new(workload, scale.key_count());
        let (keys, options) = (dataset.encode_keys(), scale.options().prefix_length(prefix_length));
        let store = EvictableStore::with_entries(options, &keys, VALUE)?;
        match cache {
            CacheState::Cached => store.prefault_runs(..),
            CacheState::Cold => store.check_eviction(&keys)?,
        }
        Ok(Self { store, dataset, cache, scale })
    }

    /// Replays reads of which `scan_share` are scans, and lets the store act on them.
    pub fn adapt_to_reads(&mut self, scan_share: f64) -> Result<()> {
        for _ in 0..2 {
            let count =
                ADAPTING_READ_COUNT.max(self.scale.key_count() / 8).min(self.scale.key_count());
            let reads = self.dataset.generate_reads(count, scan_share);
            self.measure_reads(&reads, Duration::from_secs(1))?;
            self.store.fixture.settle()?;
        }
        Ok(())
    }

    pub fn generate_measured_reads(&mut self, scan_share: f64) -> Vec<Read> {
        self.dataset.generate_reads(self.scale.scale_lookup_count(MEASURED_READ_COUNT), scan_share)
    }

    /// Replays `reads`. On cold tables it stops after `cold_timeout`.
    pub fn measure_reads(&self, reads: &[Read], cold_timeout: Duration) -> Result<ReadStats> {
        let (db, is_cold) = (&self.store.fixture, self.cache == CacheState::Cold);
        let count_probes = || {
            let stats = db.stats();
            stats.probes_wasted
                + stats.probes_useful
                + stats.scan_probes_wasted
                + stats.scan_probes_useful
        };
        let (tables, initial_count) = (self.store.list_tables(..), count_probes());
        let (mut total, mut remaining) = (ReadStats::default(), reads);
        let mut batch_len = if is_cold { MIN_READS_PER_EVICTION } else { reads.len() };
        while !remaining.is_empty() && !(is_cold && total.seconds > cold_timeout.as_secs_f64()) {
            if is_cold {
                self.store.evict_tables(&tables)?;
            }
            let batch;
            (batch, remaining) = remaining.split_at(batch_len.min(remaining.len()));
            let start_time = Instant::now();
            total.entries_found += self.dataset.replay_reads(db, batch)?;
            total.seconds += start_time.elapsed().as_secs_f64();
            total.reads += batch.len() as u64;
            total.tables_searched = count_probes() - initial_count;
            let expected_len = PROBES_PER_EVICTION * total.reads / total.tables_searched.max(1);
            batch_len =
                (expected_len as usize).clamp(MIN_READS_PER_EVICTION, MAX_READS_PER_EVICTION);
        }
        Ok(total)
    }

    pub fn get_range_bits_per_key(&self) -> f64 {
        let keyspace = &self.store.fixture.stats().keyspaces[0];
        8.0 * keyspace.prefix_filter_bytes as f64 / keyspace.entries as f64
    }
}

/// Measures every workload.
///
/// # Errors
/// If a store fails, or its tables cannot be evicted.
pub fn run(scale: Scale, cache: CacheState) -> Result<Vec<Row>> {
    let measure_row = |workload| {
        let plain = RangeStore::new(workload, scale, cache, PrefixLength::Off)?;
        let mut adaptive = RangeStore::new(workload, scale, cache, PrefixLength::Auto)?;
        adaptive.adapt_to_reads(1.0)?;
        let (reads, timeout) = (adaptive.generate_measured_reads(1.0), Duration::from_millis(500));
        Ok(Row {
            workload,
            without_filters: plain.measure_reads(&reads, timeout)?,
            adapted: adaptive.measure_reads(&reads, timeout)?,
            range_bits_per_key: adaptive.get_range_bits_per_key(),
        })
    };
    RangeWorkload::ALL.into_iter().map(measure_row).collect()
}
