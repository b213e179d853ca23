//! A queue and a stack, which find the entry to pop with a fresh iterator and then delete it.

use std::time::Instant;

use anyhow::{Result, ensure};

use crate::dataset::Dataset;
use crate::engines::{End, Engine};
use crate::report::Row;
use crate::runner::CaseRunner;
use crate::system;

/// Entries in the queue whose pushes and pops alternate.
const BACKLOG_ENTRY_COUNT: u64 = 1000;
/// A candidate stops here. Its figure is then the mean of the pops that it completed.
const TIMEOUT_SECONDS: f64 = 4.0;

pub fn measure_queue(runner: &mut CaseRunner) -> Result<Vec<Row>> {
    measure_pops(runner, "queue: push and pop", BACKLOG_ENTRY_COUNT, |data, store, pop_index| {
        let keys = data.generate_keys([pop_index + BACKLOG_ENTRY_COUNT, pop_index]);
        let keys = keys.to_slices();
        store.put(keys[0], data.value(keys[0], 0))?;
        pop_checked(data, store, End::First, keys[1])
    })
}

pub fn measure_stack(runner: &mut CaseRunner) -> Result<Vec<Row>> {
    measure_pops(runner, "stack: pop", runner.data.keys, |data, store, pop_index| {
        let keys = data.generate_keys([data.keys - 1 - pop_index]);
        pop_checked(data, store, End::Last, keys.to_slices()[0])
    })
}

fn pop_checked(data: &Dataset, store: &dyn Engine, end: End, expected_key: &[u8]) -> Result<()> {
    let mut is_correct = false;
    store.pop(end, &mut |key, value| {
        is_correct = key == expected_key && value == Some(data.value(key, 0));
    })?;
    ensure!(is_correct, "expected to pop key {expected_key:?} with its value");
    Ok(())
}

/// Writes `initial_entry_count` entries to a new store, then calls `step` for each key of the case.
fn measure_pops(
    runner: &CaseRunner,
    name: &str,
    initial_entry_count: u64,
    step: impl Fn(&Dataset, &dyn Engine, u64) -> Result<()>,
) -> Result<Vec<Row>> {
    let (mut times, mut pop_counts) = (Vec::new(), Vec::new());
    for &candidate in &runner.candidates {
        runner.remove_store(candidate)?;
        let store = candidate.open(&runner.store_path(candidate), runner.config)?;
        runner.write(&*store, 0..initial_entry_count, Some(0))?;
        store.settle()?;
        system::sync(&runner.dir)?;
        let (start, mut pop_count) = (Instant::now(), 0);
        while pop_count < runner.data.keys && start.elapsed().as_secs_f64() < TIMEOUT_SECONDS {
            step(&runner.data, &*store, pop_count)?;
            pop_count += 1;
        }
        times.push((candidate, start.elapsed().as_secs_f64() * 1e6 / pop_count as f64));
        pop_counts.push((candidate, pop_count as f64));
    }
    let times = Row::new(&format!("{name}, µs"), times);
    let pop_counts =
        times.annotate(&format!("{name}, done within {TIMEOUT_SECONDS} s"), pop_counts);
    Ok(vec![times, pop_counts])
}
