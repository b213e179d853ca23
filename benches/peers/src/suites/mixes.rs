//! Mixed read and write workloads.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use anyhow::{Result, ensure};
use rand::RngExt;

use super::reads::{CHUNK_KEY_COUNT, create_rng, get_checked, scan_checked, warm_up};
use crate::dataset::{Dataset, KeyDistribution};
use crate::engines::Engine;
use crate::report::Row;
use crate::runner::{CaseRunner, compute_quantile, measure_elapsed, run_on_threads};
use crate::system;

const ROUND_COUNT: u64 = 3;
const BUSY_BATCH_KEYS: usize = 100;

#[derive(Clone, Copy)]
enum Operation {
    Read,
    ReadRecent,
    /// Scans up to 100 entries.
    Scan,
    Insert,
    Update,
    ReadAndUpdate,
    InsertNewIfAbsent,
    InsertOldIfAbsent,
}
use Operation::*;

/// Name, operations per round, fraction of the first operation, and the two operations. Scans
/// precede all updates, because they are verified against version 0.
const MIXES: [(&str, usize, f64, Operation, Operation); 7] = [
    ("YCSB C: reads", 100_000, 1.0, Read, Read),
    ("YCSB D: 95% recent reads, 5% inserts", 100_000, 0.95, ReadRecent, Insert),
    ("YCSB E: 95% scans, 5% inserts", 15_000, 0.95, Scan, Insert),
    ("YCSB B: 95% reads, 5% updates", 100_000, 0.95, Read, Update),
    ("YCSB A: 50% reads, 50% updates", 100_000, 0.5, Read, Update),
    ("YCSB F: 50% reads, 50% read-modify-writes", 100_000, 0.5, Read, ReadAndUpdate),
    ("insert if absent, 50% new", 100_000, 0.5, InsertNewIfAbsent, InsertOldIfAbsent),
];

/// An operation on the key at `index`, whose current value has `version`.
struct Step {
    operation: Operation,
    index: u64,
    version: u8,
    scan_entries: usize,
}

pub fn run(runner: &mut CaseRunner) -> Result<Vec<Row>> {
    runner.warm_up()?;
    runner.candidates.iter().try_for_each(|&candidate| runner.mark_changed(candidate))?;
    let (data, rng) = (&runner.data, &mut create_rng(0));
    let (mut versions, zipf) = (vec![0u8; data.keys as usize], data.create_zipf());
    let mut rows = Vec::new();
    for (name, count, share, first, second) in MIXES {
        let count = runner.scale_count(count);
        let mut step = |_| {
            let operation = if rng.random_bool(share) { first } else { second };
            let stored = versions.len() as u64;
            let index = match operation {
                Insert | InsertNewIfAbsent => {
                    versions.push(0);
                    stored
                }
                ReadRecent => stored - rng.sample(zipf) as u64,
                InsertOldIfAbsent => rng.random_range(0..stored),
                _ => data.rank_to_key_index(rng.sample(zipf)),
            };
            let version = versions[index as usize];
            let is_update = matches!(operation, Update | ReadAndUpdate);
            versions[index as usize] = version.wrapping_add(is_update.into());
            Step { operation, index, version, scan_entries: rng.random_range(1..=100) }
        };
        let steps: Vec<_> = (0..count * ROUND_COUNT as usize).map(&mut step).collect();
        let values = runner.measure_interleaved(ROUND_COUNT, |_, store, round| {
            let steps = &steps[round as usize * count..][..count];
            let keys = data.generate_keys(steps.iter().map(|step| step.index));
            let mut work = steps.iter().zip(keys.to_slices());
            let ((), seconds) =
                measure_elapsed(|| work.try_for_each(|(s, key)| apply_step(data, store, s, key)))?;
            store.settle()?;
            Ok(seconds * 1e9 / count as f64)
        })?;
        rows.push(Row::new(&format!("{name}, ns"), values));
    }
    rows.sort_by(|a, b| a.name.cmp(&b.name));
    Ok(rows)
}

fn apply_step(data: &Dataset, store: &dyn Engine, step: &Step, key: &[u8]) -> Result<()> {
    let (value, mut is_correct) = (data.value(key, step.version), true);
    if matches!(step.operation, Read | ReadRecent | ReadAndUpdate) {
        store.get_each(&[key], &mut |_, found| is_correct = found == Some(value))?;
    }
    match step.operation {
        Read | ReadRecent => {}
        Scan => is_correct = scan_checked(data, store, &[key], step.scan_entries)? > 0,
        Insert => store.put(key, value)?,
        Update | ReadAndUpdate => store.put(key, data.value(key, step.version.wrapping_add(1)))?,
        InsertNewIfAbsent => is_correct = store.insert_if_absent(key, value)?,
        InsertOldIfAbsent => is_correct = !store.insert_if_absent(key, value)?,
    }
    ensure!(is_correct, "incorrect result for key index {}", step.index);
    Ok(())
}

/// One thread writes as fast as it can while another reads, and each call is timed.
pub fn measure_latency(runner: &mut CaseRunner) -> Result<Vec<Row>> {
    runner.close()?;
    let names = ["get", "write of 100 entries"]
        .map(|call| ["mean", "p99", "p99.9"].map(|statistic| format!("{call}, {statistic}, µs")));
    let write_tail_index = 5;
    let rows = runner.measure_long_rounds::<6>(&[write_tail_index], |candidate| {
        let (data, dir) = (&runner.data, runner.copy_path(candidate));
        runner.copy_store(candidate)?;
        system::evict(&dir)?;
        let store = candidate.open(&dir, runner.config)?;
        warm_up(runner, &*store)?;
        store.settle()?;
        system::sync(&dir)?;
        let is_done = AtomicBool::new(false);
        let times = run_on_threads(2, |thread| match thread {
            0 => time_gets(data, &*store, &is_done),
            _ => {
                let times = time_batches(data, &*store);
                is_done.store(true, Relaxed);
                times
            }
        })?;
        drop(store);
        runner.remove_copy(candidate)?;
        let statistics = times.into_iter().flat_map(|mut times| {
            let mean = times.iter().sum::<f64>() / times.len() as f64;
            let [p99, p999] = [0.99, 0.999].map(|share| compute_quantile(&mut times, share));
            [mean, p99, p999].map(|seconds| seconds * 1e6)
        });
        Ok(statistics.collect::<Vec<_>>()[..].try_into()?)
    })?;
    Ok(names.as_flattened().iter().zip(rows).map(|(name, values)| Row::new(name, values)).collect())
}

fn time_gets(data: &Dataset, store: &dyn Engine, is_done: &AtomicBool) -> Result<Vec<f64>> {
    let (rng, mut times) = (&mut create_rng(0), Vec::new());
    while times.is_empty() || !is_done.load(Relaxed) {
        for key in data.sample_keys(KeyDistribution::Present, CHUNK_KEY_COUNT, rng).to_slices() {
            times.push(
                measure_elapsed(|| get_checked(data, store, &[key], KeyDistribution::Present))?.1,
            );
        }
    }
    Ok(times)
}

fn time_batches(data: &Dataset, store: &dyn Engine) -> Result<Vec<f64>> {
    let write = |first: u64| {
        let keys = data.generate_keys((first..).take(BUSY_BATCH_KEYS));
        let batch: Vec<_> =
            keys.to_slices().into_iter().map(|k| (k, Some(data.value(k, 0)))).collect();
        Ok(measure_elapsed(|| store.write(&batch))?.1)
    };
    (data.keys..3 * data.keys).step_by(BUSY_BATCH_KEYS).map(write).collect()
}
