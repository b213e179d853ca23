//! The wasted probes right after the cache or the lookups change, against static Monkey.

use serde::Serialize;

use super::{EvictableStore, Scale};
use crate::Result;
use crate::workload::{Key, KeyGenerator};

/// The lookups before each change, and after it.
const PHASE_LOOKUPS: usize = 1_000_000;
const LOOKUPS_PER_EVICTION: usize = 50_000;
const VALUE: &[u8] = &[7; 100];

/// What a store does before the uniform absent lookups on cached tables that are measured.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum PriorWorkload {
    /// The same lookups, so that nothing changes.
    Uniform,
    /// The same, with the oldest run evicted.
    OldestRunCold,
    /// The same, with one table of the oldest run evicted.
    OneTableCold,
    /// The same, with all runs evicted.
    AllRunsCold,
    /// Lookups of stored keys.
    Present,
    /// Absent lookups, 90% of them in 5% of the key range.
    Skewed,
}

/// One change.
#[derive(Clone, Debug, Serialize)]
pub struct Row {
    /// The workload before it.
    pub prior_workload: PriorWorkload,
    /// Whether the store is closed and opened between the two workloads.
    pub has_restart: bool,
    /// The measured lookups of each trial.
    pub lookups: u64,
    /// For each trial, the wasted probes of ribbons under Monkey allocation.
    pub monkey_wasted: Vec<u64>,
    /// For each trial, those of a store with default options.
    pub adaptive_wasted: Vec<u64>,
}

/// Takes one default store through every change, `trial_count` times.
///
/// # Errors
/// If a store fails, or its tables cannot be evicted.
pub fn run(scale: Scale, trial_count: usize) -> Result<Vec<Row>> {
    use PriorWorkload::{AllRunsCold, OldestRunCold, OneTableCold, Present, Skewed, Uniform};
    let mut generator = KeyGenerator::new(1);
    let stored = generator.generate_stored(scale.key_count());
    let mut monkey = EvictableStore::with_entries(scale.static_monkey_options(), &stored, VALUE)?;
    let mut adaptive = EvictableStore::with_entries(scale.options(), &stored, VALUE)?;
    adaptive.check_eviction(&stored)?;
    adaptive.prefault_runs(..);

    let count = scale.scale_lookup_count(PHASE_LOOKUPS);
    let live = [Uniform, OldestRunCold, OneTableCold, AllRunsCold, Present, Skewed];
    let restarted = [Uniform, OldestRunCold, Present, Skewed];
    let changes = live.map(|w| (w, false)).into_iter().chain(restarted.map(|w| (w, true)));
    let mut rows = Vec::new();
    for (prior_workload, has_restart) in changes {
        let (mut monkey_wasted, mut adaptive_wasted) = (Vec::new(), Vec::new());
        for _ in 0..trial_count {
            let mut keys = match prior_workload {
                Skewed => generator.generate_absent_skewed(count, 0.6..0.65, 0.9),
                _ => generator.generate_absent(count),
            };
            if prior_workload == Present {
                generator.mix_in_stored_keys(&mut keys, &stored, 1.0);
            }
            replay_prior_workload(&adaptive, prior_workload, &keys)?;
            let keys = generator.generate_absent(count);
            if has_restart {
                (monkey, adaptive) = (monkey.reopen()?, adaptive.reopen()?);
            }
            adaptive_wasted.push(adaptive.fixture.replay_lookups(&keys)?.probes_wasted);
            monkey_wasted.push(monkey.fixture.replay_lookups(&keys)?.probes_wasted);
        }
        let lookups = count as u64;
        rows.push(Row { prior_workload, has_restart, lookups, monkey_wasted, adaptive_wasted });
    }
    Ok(rows)
}

/// Leaves all tables cached.
fn replay_prior_workload(
    store: &EvictableStore,
    workload: PriorWorkload,
    keys: &[Key],
) -> Result<()> {
    let oldest_run = store.fixture.stats().runs.len() - 1;
    let cold_tables = match workload {
        PriorWorkload::OldestRunCold => store.list_tables(oldest_run..),
        PriorWorkload::OneTableCold => store.list_tables(oldest_run..)[..1].to_vec(),
        PriorWorkload::AllRunsCold => store.list_tables(..),
        _ => Vec::new(),
    };
    store.replay_cold(&cold_tables, keys, LOOKUPS_PER_EVICTION)?;
    store.prefault_runs(..);
    Ok(())
}
