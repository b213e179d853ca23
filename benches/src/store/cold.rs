//! A store learns by itself on cold tables, and gives its models up once they are cached.

use serde::Serialize;
use tamis::{FilterBudget, Options};

use super::fixture::static_monkey_options;
use super::{EvictableStore, LookupStats, WordLists};
use crate::Result;

const VALUE: &[u8] = &[7; 100];
/// The passes over the first half of the absent words, during which a store can learn.
const LEARNING_PASS_COUNT: usize = 3;
/// Few enough that most wasted probes miss the page cache.
const LOOKUPS_PER_EVICTION: usize = 10_000;
/// The passes over all absent words on cached tables. The stores take turns after each.
const CACHED_PASS_COUNT: usize = 16;

/// Results of the experiment.
#[derive(Clone, Debug, Serialize)]
pub struct Outcome {
    /// Ribbons under Monkey allocation.
    pub plain: Vec<Phase>,
    /// A store with default options.
    pub adaptive: Vec<Phase>,
}

/// Consecutive lookups on one store.
#[derive(Clone, Debug, Serialize)]
pub struct Phase {
    /// Display name of the lookups and the state of the cache.
    pub name: &'static str,
    /// Probe counts and elapsed time.
    #[serde(flatten)]
    pub probes: LookupStats,
    /// The resident bytes of models at the end.
    pub model_bytes: u64,
    /// The tables whose filter files have a model at the end.
    pub learned_table_count: usize,
}

/// Replays half of the absent words repeatedly on cold tables, then the other half once, and then
/// all of them on cached tables.
///
/// # Errors
/// If a store fails, or its tables cannot be evicted.
pub fn run(words: &WordLists, budget: FilterBudget) -> Result<Outcome> {
    let (repeated, unseen) = words.absent.split_at(words.absent.len() / 2);
    // The stores do not take turns here, or the default one would train during the other's turn.
    let run_cold_phases = |options: Options| -> Result<_> {
        let options = options.filter_budget(budget);
        let store = EvictableStore::with_entries(options, &words.stored, VALUE)?;
        store.check_eviction(&words.stored)?;
        let tables = store.list_tables(..);
        let passes = std::iter::repeat_n(("cold, first half", repeated), LEARNING_PASS_COUNT);
        let phases = passes.chain([("cold, second half", unseen)]).map(|(name, keys)| {
            Ok(Phase::new(name, store.replay_cold(&tables, keys, LOOKUPS_PER_EVICTION)?, &store))
        });
        let phases = phases.collect::<Result<Vec<_>>>()?;
        Ok((store, phases))
    };
    let mut stores =
        [run_cold_phases(static_monkey_options())?, run_cold_phases(Options::default())?];
    stores.iter().for_each(|(store, _)| store.prefault_runs(..));
    let mut totals = [LookupStats::default(); 2];
    for _ in 0..CACHED_PASS_COUNT {
        for ((store, _), total) in stores.iter().zip(&mut totals) {
            *total = [*total, store.fixture.replay_lookups(&words.absent)?].into_iter().sum();
        }
    }
    for ((store, phases), total) in stores.iter_mut().zip(totals) {
        phases.push(Phase::new("cached, all", total, store));
    }
    let [plain, adaptive] = stores.map(|(_, phases)| phases);
    Ok(Outcome { plain, adaptive })
}

impl Phase {
    fn new(name: &'static str, probes: LookupStats, store: &EvictableStore) -> Self {
        let runs = store.fixture.stats().runs;
        let kinds = runs.iter().flat_map(|run| &run.tables).filter_map(|table| table.kind);
        let learned_table_count = kinds.filter(|kind| kind.has_model()).count();
        let model_bytes = runs.iter().map(|run| run.model_bytes).sum();
        Self { name, probes, model_bytes, learned_table_count }
    }
}
