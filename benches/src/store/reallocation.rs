//! Live reallocation against reallocating only when a flush or a compaction changes the tables.

use serde::Serialize;

use super::{EvictableStore, LookupStats, Scale};
use crate::Result;
use crate::workload::{FULL_KEY_RANGE, KeyGenerator};

/// The stores take turns after each slice, and cold tables are evicted before it.
const SLICE_LOOKUPS: usize = 50_000;
const SLICE_COUNT: usize = 80;
/// A hot range moves after this many slices.
const PHASE_SLICES: usize = 20;
const HOT_SHARE: f64 = 0.9;
const VALUE: &[u8] = &[7; 100];
/// A flush follows this many puts.
const FLUSH_PUTS: usize = 10_000;

/// The distribution of absent keys.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Skew {
    /// Uniform over the key range.
    None,
    /// 90% in 5% of the key range.
    Steady,
    /// The same, with a hot range that moves.
    Moving,
}

/// The conditions of one comparison.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Workload {
    /// Where the absent keys fall.
    pub skew: Skew,
    /// The puts of new keys for 1,000 lookups.
    pub puts_per_thousand: usize,
    /// Whether the tables are evicted from the page cache.
    pub is_cold: bool,
}

/// One workload on both stores.
#[derive(Clone, Debug, Serialize)]
pub struct Row {
    /// The conditions.
    #[serde(flatten)]
    pub workload: Workload,
    /// The flushes of each store.
    pub flush_count: usize,
    /// A default store that divides its budget only after a flush or a compaction.
    pub at_compaction: LookupStats,
    /// A store with default options.
    pub live: LookupStats,
}

/// Builds two stores for each workload, and makes the same puts and lookups in both.
///
/// # Errors
/// If a store fails, or its tables cannot be evicted.
pub fn run(scale: Scale) -> Result<Vec<Row>> {
    // At 25 puts, flushes and moves do not always coincide, which would be the worst case.
    let traffic = [
        (Skew::None, 25),
        (Skew::Steady, 25),
        (Skew::Moving, 0),
        (Skew::Moving, 25),
        (Skew::Moving, 100),
    ];
    let workloads = [false, true].into_iter().flat_map(|is_cold| {
        traffic.map(|(skew, puts_per_thousand)| Workload { skew, puts_per_thousand, is_cold })
    });
    workloads.map(|workload| run_workload(scale, workload)).collect()
}

fn run_workload(scale: Scale, workload: Workload) -> Result<Row> {
    let mut generator = KeyGenerator::new(1);
    let stored = generator.generate_stored(scale.key_count());
    let create_store = || EvictableStore::with_entries(scale.options(), &stored, VALUE);
    let stores = [create_store()?, create_store()?];
    stores[0].fixture.disable_live_reallocation();
    if workload.is_cold {
        stores[0].check_eviction(&stored)?;
    }
    let [slice_len, flush_puts] = [SLICE_LOOKUPS, FLUSH_PUTS].map(|n| scale.scale_lookup_count(n));
    let (mut totals, mut put_count, mut flush_count) = ([LookupStats::default(); 2], 0, 0);
    for slice in 0..SLICE_COUNT {
        let phase = if workload.skew == Skew::Moving { slice / PHASE_SLICES } else { 0 };
        let start = phase as f64 * 0.37 % 0.95;
        let hot = if workload.skew == Skew::None { FULL_KEY_RANGE } else { start..start + 0.05 };
        let absent = generator.generate_absent_skewed(slice_len, hot, HOT_SHARE);
        let new_keys = generator.generate_stored(slice_len * workload.puts_per_thousand / 1000);
        put_count += new_keys.len();
        let is_flush_due = put_count / flush_puts > flush_count;
        flush_count += usize::from(is_flush_due);
        for (store, total) in stores.iter().zip(&mut totals) {
            let tables = if workload.is_cold { store.list_tables(..) } else { Vec::new() };
            *total = [*total, store.replay_cold(&tables, &absent, slice_len)?].into_iter().sum();
            new_keys.iter().try_for_each(|key| store.fixture.put(key, VALUE))?;
            if is_flush_due {
                // Settling gives both stores the same runs, and a rebalance of all filters.
                store.fixture.flush()?;
                store.fixture.settle()?;
            }
        }
    }
    Ok(Row { workload, flush_count, at_compaction: totals[0], live: totals[1] })
}
