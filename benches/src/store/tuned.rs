//! Measures the gain from `tune`, its persistence, and the optimality of the resulting allocation.

use std::collections::HashMap;

use serde::Serialize;
use tamis::FilterBudget::Bytes;
use tamis::hooks::{FilterRequest, TableInfo};
use tamis::{Batch, Db, FilterBudget, FilterKind, Options, RunStats};

use super::fixture::static_monkey_options;
use super::{LookupStats, StoreFixture, WordLists};
use crate::Result;

/// One in this many keys is written after tuning.
const POST_TUNING_DIVISOR: usize = 10;
const BATCH_KEYS: usize = 1000;
/// Relative probe cost of the target run. A factor of 4 gives it two more bits per key than the
/// source.
const TARGET_PROBE_COST: f64 = 4.0;

/// Results of the experiment.
#[derive(Clone, Debug, Serialize)]
pub struct Outcome {
    /// Measurements over the lifecycle of one tuned store.
    pub stages: Vec<LifecycleStage>,
    /// Baseline allocation of a second store, in which only odd-indexed runs may have a model.
    pub divided: Measurement,
    /// The second store after a budget transfer between each ordered pair of runs.
    pub moves: Vec<BudgetTransfer>,
}

/// The store after one lifecycle operation.
#[derive(Clone, Debug, Serialize)]
pub struct LifecycleStage {
    /// Display name of the operation.
    pub name: &'static str,
    /// With the tuned filters.
    pub tuned: Measurement,
    /// The same runs with ribbons under Monkey allocation.
    pub plain: Measurement,
}

/// Lookups of the held-out absent keys. They run on a checkpoint, so that they do not affect later
/// measurements.
#[derive(Clone, Debug, Serialize)]
pub struct Measurement {
    /// Probe counts and elapsed time.
    pub probes: LookupStats,
    /// Statistics of each run, newest first.
    pub runs: Vec<RunStats>,
}

/// A transfer of filter bytes between two runs, indexed from the newest.
#[derive(Clone, Debug, Serialize)]
pub struct BudgetTransfer {
    /// Index of the source run.
    pub from: usize,
    /// Index of the target run.
    pub to: usize,
    /// Source and target under the store's own allocation.
    pub before: [RunAllocation; 2],
    /// Source and target after the transfer.
    pub after: [RunAllocation; 2],
}

/// Filter size and wasted probes of one run.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct RunAllocation {
    /// Resident filter bytes.
    pub filter_bytes: u64,
    /// Wasted probes on the held-out absent keys.
    pub probes_wasted: u64,
    /// Wasted probes predicted by the store, which have no sampling noise.
    pub predicted: f64,
}

/// Tunes with half of the absent words, and measures with the other half.
///
/// # Errors
/// If a store fails.
pub fn run(words: &WordLists, budget: FilterBudget, write_buffer_bytes: usize) -> Result<Outcome> {
    let (sample, held_out) = words.absent.split_at(words.absent.len() / 2);
    let (post_tuning_keys, initial_keys) =
        words.stored.split_at(words.stored.len() / POST_TUNING_DIVISOR);
    let options = Options::default().filter_budget(budget).write_buffer_bytes(write_buffer_bytes);
    let measure_stage = |name, fixture: &StoreFixture| -> Result<LifecycleStage> {
        let tuned = measure_checkpoint(fixture, Options::default(), held_out)?;
        Ok(LifecycleStage {
            name,
            tuned,
            plain: measure_checkpoint(fixture, static_monkey_options(), held_out)?,
        })
    };

    let fixture = StoreFixture::empty(options.clone())?;
    write_and_settle(&fixture, initial_keys)?;
    fixture.tune(sample)?;
    let mut stages = vec![measure_stage("tuned", &fixture)?];
    write_and_settle(&fixture, post_tuning_keys)?;
    stages.push(measure_stage("more writes", &fixture)?);
    let fixture = fixture.reopen(options.clone())?;
    stages.push(measure_stage("restart", &fixture)?);
    fixture.compact()?;
    stages.push(measure_stage("compaction", &fixture)?);

    let fixture = StoreFixture::with_entries(options.clone(), &words.stored, &[])?;
    let run_index_by_table = index_runs_by_table(&fixture.stats().runs);
    let fixture = fixture.reopen(options.filter_policy(move |request: &FilterRequest| {
        let allows_model =
            run_index_by_table.get(&request.table.number).is_some_and(|run| run % 2 == 1);
        Ok(if allows_model { FilterKind::Auto } else { FilterKind::Ribbon }.into())
    }))?;
    fixture.tune(sample)?;
    let divided = measure_checkpoint(&fixture, options_without_training(), held_out)?;
    let runs = 0..divided.runs.len();
    let pairs = runs.clone().flat_map(|from| runs.clone().map(move |to| [from, to]));
    let pairs = pairs.filter(|[from, to]| from != to);
    let moves = pairs.map(|pair| transfer_budget(&fixture, &divided.runs, pair, held_out));
    Ok(Outcome { stages, moves: moves.collect::<Result<_>>()?, divided })
}

fn write_and_settle(db: &Db, keys: &[&[u8]]) -> Result<()> {
    for keys in keys.chunks(BATCH_KEYS) {
        let mut batch = Batch::new();
        for key in keys {
            batch.put(key, []);
        }
        db.write(batch)?;
    }
    db.flush()?;
    Ok(db.settle()?)
}

fn measure_checkpoint(
    fixture: &StoreFixture,
    options: Options,
    absent: &[&[u8]],
) -> Result<Measurement> {
    let checkpoint = fixture.open_checkpoint(options.read_only(true))?;
    checkpoint.settle()?;
    Ok(Measurement { probes: checkpoint.replay_lookups(absent)?, runs: checkpoint.stats().runs })
}

/// Restricts the budget to the bytes of runs `from` and `to`, and shifts bytes to `to` by raising
/// its probe cost.
fn transfer_budget(
    fixture: &StoreFixture,
    before: &[RunStats],
    [from, to]: [usize; 2],
    absent: &[&[u8]],
) -> Result<BudgetTransfer> {
    let run_index_by_table = index_runs_by_table(before);
    let cost = move |table: &TableInfo| match run_index_by_table.get(&table.number) {
        Some(&run) if run == from => Ok(1.0),
        Some(&run) if run == to => Ok(TARGET_PROBE_COST),
        _ => Ok(f64::EPSILON),
    };
    let pair_bytes = before[from].filter_bytes + before[to].filter_bytes;
    let checkpoint = fixture.open_checkpoint(
        options_without_training().probe_cost(cost).filter_budget(Bytes(pair_bytes)),
    )?;
    checkpoint.set_filter_budget(Bytes(pair_bytes + checkpoint.stats().remembered_bytes))?;
    checkpoint.replay_lookups(absent)?;
    let after = checkpoint.stats().runs;
    let to_allocation = |run: &RunStats| RunAllocation {
        filter_bytes: run.filter_bytes,
        probes_wasted: run.probes_wasted,
        predicted: run.predicted_rate * (run.probes_wasted + run.probes_avoided) as f64,
    };
    let pair = |runs: &[RunStats]| [to_allocation(&runs[from]), to_allocation(&runs[to])];
    Ok(BudgetTransfer { from, to, before: pair(before), after: pair(&after) })
}

/// Options with ribbon filters for new builds and a constant probe cost.
fn options_without_training() -> Options {
    Options::default().filter_policy(FilterKind::Ribbon).probe_cost(|_: &TableInfo| Ok(1.0))
}

fn index_runs_by_table(runs: &[RunStats]) -> HashMap<u64, usize> {
    let runs = runs.iter().enumerate();
    runs.flat_map(|(index, run)| run.tables.iter().map(move |table| (table.number, index)))
        .collect()
}
