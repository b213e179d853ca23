//! The demo: the same keys and lookups in real stores that differ only in their filters.

use std::ops::Range;

use serde::Serialize;
use tamis::{Allocation, FilterKind};

use crate::Result;
use crate::store::{EvictableStore, LookupStats, Scale, StoreFixture};
use crate::workload::{FULL_KEY_RANGE, Key, KeyGenerator};

/// Fraction of lookups that are for a stored key.
const STORED_SHARE: f64 = 0.1;
const VALUE: &[u8] = &[7; 32];
/// Lookups per interleaved slice. Interleaving spreads machine noise over all stores.
const LOOKUPS_PER_SLICE: usize = 250_000;

/// The absent lookups of each workload on cold tables, and those between two evictions.
const COLD_LOOKUPS: usize = 400_000;
const LOOKUPS_PER_EVICTION: usize = 25_000;

const STORES: [(&str, FilterKind, Allocation); 4] = [
    ("uniform Bloom", FilterKind::Bloom, Allocation::Uniform),
    ("Monkey Bloom", FilterKind::Bloom, Allocation::Monkey),
    ("Monkey ribbon", FilterKind::Ribbon, Allocation::Monkey),
    ("Tamis default", FilterKind::Auto, Allocation::Adaptive),
];
/// Name, hot key range, and fraction of absent keys drawn from that range.
const WORKLOADS: [(&str, Range<f64>, f64); 3] = [
    ("spread evenly", FULL_KEY_RANGE, 1.0),
    ("90% in 5% of the key range", 0.60..0.65, 0.9),
    ("then in another 5%", 0.20..0.25, 0.9),
];

/// Results of the demo.
#[derive(Clone, Debug, Serialize)]
pub struct Outcome {
    /// Key count of each store, and lookup count of each workload.
    pub keys: u64,
    /// Uniform Bloom, Monkey Bloom, Monkey ribbon and the default.
    pub stores: Vec<StoreResult>,
}

/// Results for one store.
#[derive(Clone, Debug, Serialize)]
pub struct StoreResult {
    /// Display name of the filter kind and allocation.
    pub name: &'static str,
    /// The store's filter budget.
    pub filter_budget_bytes: u64,
    /// Runs before the first lookup, newest first.
    pub runs: Vec<RunSummary>,
    /// One result per workload, in execution order.
    pub replays: Vec<WorkloadResult>,
}

/// One run of a store.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct RunSummary {
    /// Entry count of the run.
    pub entries: u64,
    /// Filter bits per key allocated to the run.
    pub bits_per_key: f64,
}

/// One workload on one store. The counts include the lookups made while the store adapts.
#[derive(Clone, Debug, Serialize)]
pub struct WorkloadResult {
    /// Display name of the absent key distribution.
    pub workload: &'static str,
    /// Number of lookups that were for stored keys.
    pub stored: u64,
    /// Resident filter bytes after the workload.
    pub filter_bytes: u64,
    /// Probe counts and elapsed time.
    #[serde(flatten)]
    pub probes: LookupStats,
    /// The workload's absent keys alone, with the tables evicted from the page cache. `None` if the
    /// system cannot evict them.
    pub cold: Option<LookupStats>,
}

/// Builds each store in a temporary directory, and replays the workloads against it in order.
///
/// # Errors
/// If a store fails.
pub fn run(scale: Scale) -> Result<Outcome> {
    let mut generator = KeyGenerator::new(1);
    let keys = generator.generate_stored(scale.key_count());
    let fixtures = STORES.iter().map(|&(_, kind, allocation)| {
        EvictableStore::with_entries(
            scale.options().filter_kind(kind).allocation(allocation),
            &keys,
            VALUE,
        )
    });
    let fixtures = fixtures.collect::<Result<Vec<_>>>()?;
    let mut stores: Vec<_> = STORES
        .iter()
        .zip(&fixtures)
        .map(|((name, ..), fixture)| StoreResult::new(name, &fixture.fixture))
        .collect();
    for (workload, hot, hot_share) in WORKLOADS {
        let mut lookups = generator.generate_absent_skewed(keys.len(), hot, hot_share);
        let stored = generator.mix_in_stored_keys(&mut lookups, &keys, STORED_SHARE);
        for ((store, fixture), probes) in stores.iter_mut().zip(&fixtures).zip(replay_interleaved(
            &fixtures,
            lookups.chunks(LOOKUPS_PER_SLICE),
            false,
        )?) {
            let filter_bytes = fixture.fixture.stats().filter_bytes;
            store.replays.push(WorkloadResult {
                workload,
                stored,
                filter_bytes,
                probes,
                cold: None,
            });
        }
    }
    if fixtures[0].check_eviction(&keys).is_ok() {
        for (index, (_, hot, hot_share)) in WORKLOADS.into_iter().enumerate() {
            let lookups = generator.generate_absent_skewed(
                scale.scale_lookup_count(COLD_LOOKUPS),
                hot,
                hot_share,
            );
            let slice_len = scale.scale_lookup_count(LOOKUPS_PER_EVICTION);
            let totals = replay_interleaved(&fixtures, lookups.chunks(slice_len), true)?;
            stores
                .iter_mut()
                .zip(totals)
                .for_each(|(store, total)| store.replays[index].cold = Some(total));
        }
    }
    Ok(Outcome { keys: keys.len() as u64, stores })
}

impl StoreResult {
    fn new(name: &'static str, fixture: &StoreFixture) -> Self {
        let stats = fixture.stats();
        let runs = stats.runs.iter();
        let runs =
            runs.map(|run| RunSummary { entries: run.entries, bits_per_key: run.bits_per_key });
        let filter_budget_bytes = stats.filter_budget_bytes;
        Self { name, filter_budget_bytes, runs: runs.collect(), replays: Vec::new() }
    }
}

/// Replays each of `slices` against all stores in turn, and returns each store's totals.
fn replay_interleaved<'a>(
    stores: &[EvictableStore],
    slices: impl Iterator<Item = &'a [Key]>,
    is_cold: bool,
) -> Result<Vec<LookupStats>> {
    let mut totals = vec![LookupStats::default(); stores.len()];
    for slice in slices {
        for (store, total) in stores.iter().zip(&mut totals) {
            let stats = match is_cold {
                true => store.replay_after_eviction(&store.list_tables(..), slice)?.0,
                false => store.fixture.replay_lookups(slice)?,
            };
            *total = [*total, stats].into_iter().sum();
        }
    }
    Ok(totals)
}
