//! Gets and scans together: the allocator's split of the budget against fixed ones.

use std::time::Duration;

use serde::Serialize;
use tamis::PrefixLength;

use super::Scale;
use super::range_workload::RangeWorkload;
use super::ranges::{CacheState, RangeStore, ReadStats};
use crate::Result;

/// The shares of the budget that range filters are fixed at.
pub const FIXED_SHARES: [f64; 8] = [0.0, 0.25, 0.375, 0.5, 0.625, 0.75, 0.875, 1.0];
const SCAN_SHARES: [f64; 3] = [0.5, 0.05, 0.95];
/// The splits take turns this many times, and the median time of each counts.
const ROUND_COUNT: usize = 5;
const COLD_ROUND_TIMEOUT: Duration = Duration::from_millis(40);

/// One mix of reads.
#[derive(Clone, Debug, Serialize)]
pub struct Row {
    /// The keys and scans.
    pub workload: RangeWorkload,

    /// The share of the reads that are scans. The others are absent gets.
    pub scan_share: f64,
    /// The share of the budget that the allocator gave to range filters.
    pub range_share: f64,
    /// The median round with that split.
    pub adaptive: ReadStats,
    /// The same for each of [`FIXED_SHARES`].
    pub fixed: Vec<ReadStats>,
}

impl Row {
    /// The fixed share with the least time, and its outcome.
    pub fn find_best_fixed(&self) -> (f64, ReadStats) {
        let splits = FIXED_SHARES.into_iter().zip(self.fixed.iter().copied());
        splits
            .min_by(|a, b| a.1.nanos_per_read().total_cmp(&b.1.nanos_per_read()))
            .unwrap_or_default()
    }
}

/// Measures each mix of two workloads . All splits of a row use one store and the
/// same reads.
///
/// # Errors
/// If a store fails, or its tables cannot be evicted.
pub fn run(scale: Scale, cache: CacheState) -> Result<Vec<Row>> {
    let mut rows = Vec::new();
    for workload in [RangeWorkload::TimeWindows, RangeWorkload::BesideIntegers] {
        let mut store = RangeStore::new(workload, scale, cache, PrefixLength::Auto)?;
        for scan_share in SCAN_SHARES {
            store.adapt_to_reads(scan_share)?;
            let stats = store.store.fixture.stats();
            let range_share = stats.keyspaces[0].prefix_filter_bytes as f64
                / stats.filter_budget_bytes.max(1) as f64;
            let mut fixed = measure_splits(&mut store, scan_share)?;
            let adaptive = fixed.pop().unwrap_or_default();
            rows.push(Row { workload, scan_share, range_share, adaptive, fixed });
        }
    }
    Ok(rows)
}

/// Returns the median round of each fixed split, and then of the allocator's.
fn measure_splits(store: &mut RangeStore, scan_share: f64) -> Result<Vec<ReadStats>> {
    let shares = FIXED_SHARES.map(Some).into_iter().chain([None]);
    let mut splits: Vec<_> = shares.map(|share| (share, Vec::new())).collect();
    let reads = store.generate_measured_reads(scan_share);
    for reads in reads.chunks(reads.len().div_ceil(ROUND_COUNT)) {
        for (share, rounds) in &mut splits {
            store.store.fixture.fix_range_filter_share(*share);
            store.store.fixture.settle()?;
            rounds.push(store.measure_reads(reads, COLD_ROUND_TIMEOUT)?);
        }
    }
    let medians = splits.into_iter().map(|(_, mut rounds)| {
        rounds.sort_by(|a, b| a.nanos_per_read().total_cmp(&b.nanos_per_read()));
        rounds[rounds.len() / 2]
    });
    Ok(medians.collect())
}
