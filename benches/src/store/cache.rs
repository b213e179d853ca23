//! Probes and latency of each allocation, over the fraction of absent lookups and of cached runs.

use serde::Serialize;
use tamis::Allocation;

use super::{EvictableStore, LookupStats, Scale};
use crate::Result;
use crate::workload::{Key, KeyGenerator};

/// The allocations, in the order of [`Point::allocations`].
pub const ALLOCATIONS: [Allocation; 3] =
    [Allocation::Uniform, Allocation::Monkey, Allocation::Adaptive];
/// The fractions of lookups that are for absent keys.
pub const ABSENT_SHARES: [f64; 4] = [1.0, 0.99, 0.9, 0.5];
/// Lookups of stored keys per point. They dominate the time on cold runs.
const PRESENT_LOOKUPS: f64 = 5_000.0;
const MAX_LOOKUPS: f64 = 200_000.0;
/// Cold runs are evicted before each slice, so that few reads hit the page cache.
const SLICE_COUNT: usize = 20;
const VALUE: &[u8] = &[7; 100];

/// One workload on one state of the cache.
#[derive(Clone, Debug, Serialize)]
pub struct Point {
    /// Number of runs in the page cache, counted from the newest.
    pub cached_runs: usize,
    /// Total run count.
    pub runs: usize,
    /// The fraction of lookups that are for absent keys.
    pub absent_share: f64,
    /// One for each of [`ALLOCATIONS`].
    pub allocations: Vec<AllocationResult>,
}

/// One allocation at one point.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct AllocationResult {
    /// The allocation policy.
    pub allocation: Allocation,
    /// Probe counts and elapsed time.
    #[serde(flatten)]
    pub probes: LookupStats,
    /// Major page faults during the lookups.
    pub disk_reads: u64,
}

/// Builds one store per allocation, and interleaves their lookups at each point.
pub fn run(scale: Scale) -> Result<Vec<Point>> {
    let mut generator = KeyGenerator::new(1);
    let stored = generator.generate_stored(scale.key_count());
    let build_store = |allocation| {
        EvictableStore::with_entries(scale.options().allocation(allocation), &stored, VALUE)
    };
    let stores = ALLOCATIONS.into_iter().map(build_store).collect::<Result<Vec<_>>>()?;
    stores[0].check_eviction(&stored)?;
    let runs = stores[0].fixture.stats().runs.len();

    let mut points = Vec::new();
    for cached_runs in (0..=runs).rev() {
        stores.iter().for_each(|store| store.prefault_runs(..cached_runs));
        for absent_share in ABSENT_SHARES {
            let reference_count = (PRESENT_LOOKUPS / (1.0 - absent_share)).min(MAX_LOOKUPS);
            let count = scale.scale_lookup_count(reference_count as usize);
            let mut run_pass = || {
                let mut lookups = generator.generate_absent(count);
                generator.mix_in_stored_keys(&mut lookups, &stored, 1.0 - absent_share);
                replay_interleaved(&stores, cached_runs, &lookups)
            };
            // The first pass is a warm-up, in which the adaptive store observes probe costs.
            let allocations = run_pass().and_then(|_| run_pass())?;
            points.push(Point { cached_runs, runs, absent_share, allocations });
        }
    }
    Ok(points)
}

fn replay_interleaved(
    stores: &[EvictableStore],
    cached_runs: usize,
    lookups: &[Key],
) -> Result<Vec<AllocationResult>> {
    let empty_result =
        |allocation| AllocationResult { allocation, probes: LookupStats::default(), disk_reads: 0 };
    let mut results = ALLOCATIONS.map(empty_result).to_vec();
    for slice in lookups.chunks(lookups.len().div_ceil(SLICE_COUNT)) {
        for (store, result) in stores.iter().zip(&mut results) {
            let (probes, fault_count) =
                store.replay_after_eviction(&store.list_tables(cached_runs..), slice)?;
            result.probes = [result.probes, probes].into_iter().sum();
            result.disk_reads += fault_count;
        }
    }
    Ok(results)
}
