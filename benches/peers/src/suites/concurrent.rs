//! Operations from many threads at once. A figure is the elapsed time divided by the operations of
//! all threads.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Barrier, OnceLock};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rand::RngExt;
use rand::rngs::SmallRng;

use super::reads::{create_rng, get_checked};
use crate::dataset::{Dataset, KeyDistribution};
use crate::engines::transactional::TransactionalEngine;
use crate::report::Row;
use crate::runner::{CaseRunner, measure_interleaved, run_on_threads};
use crate::system;

const SLICE: Duration = Duration::from_millis(100);
const THREAD_COUNTS: [u64; 3] = [1, 8, 64];
/// Keys that a thread generates at once for gets and unsynced puts.
const CHUNK_KEY_COUNT: usize = 32;
const COUNTER_COUNT: u32 = 10_000;

#[derive(Clone, Copy, PartialEq)]
enum DurableOperation {
    Put,
    /// Increments two random counters.
    Transaction,
    /// Increments one random counter.
    Update,
    /// Inserts a new key.
    InsertIfAbsent,
    /// Increments the same counter from every thread.
    HotCounter,
}
use DurableOperation::*;

const DURABLE_ROWS: [(&str, DurableOperation, &[u64]); 5] = [
    ("put", Put, &[1, 8, 32, 64]),
    ("transaction", Transaction, &[1, 8, 32, 64]),
    ("`update`", Update, &[32]),
    ("`insert_if_absent`", InsertIfAbsent, &[32]),
    ("`update` of one hot counter", HotCounter, &[32]),
];

fn format_row_name(operation: &str, thread_count: u64, unit: &str) -> String {
    let plural = if thread_count == 1 { "" } else { "s" };
    format!("{operation}, {thread_count} thread{plural}, {unit}")
}

/// Calls `operation` on each thread until the slice ends. Returns the seconds for each call.
fn time_calls(
    runner: &CaseRunner,
    thread_count: u64,
    round: u64,
    operation: impl Fn(&mut SmallRng) -> Result<()> + Sync,
) -> Result<f64> {
    let (barrier, start) = (Barrier::new(thread_count as usize), OnceLock::new());
    let duration = SLICE.div_f64(runner.arguments.shrink as f64);
    let results = run_on_threads(thread_count, |thread_index| {
        let rng = &mut create_rng(round << 32 | thread_count << 16 | thread_index);
        barrier.wait();
        let (start, mut call_count) = (start.get_or_init(Instant::now), 0);
        while call_count == 0 || start.elapsed() < duration {
            operation(rng)?;
            call_count += 1;
        }
        Ok((start.elapsed().as_secs_f64(), call_count))
    })?;
    let seconds = results.iter().map(|result| result.0).fold(0.0, f64::max);
    Ok(seconds / results.iter().map(|result| result.1).sum::<u64>() as f64)
}

/// Measures gets, and then unsynced puts of new keys.
pub fn measure_unsynced(runner: &mut CaseRunner) -> Result<Vec<Row>> {
    runner.warm_up()?;
    runner.candidates.iter().try_for_each(|&candidate| runner.mark_changed(candidate))?;
    let (data, next_index, mut rows) = (&runner.data, AtomicU64::new(runner.data.keys), Vec::new());
    for (name, is_put) in [("present get", false), ("put", true)] {
        for thread_count in THREAD_COUNTS {
            let times =
                runner.measure_interleaved(runner.arguments.rounds, |_, store, round| {
                    let seconds = time_calls(runner, thread_count, round, |rng| {
                        if is_put {
                            let first_index = next_index.fetch_add(CHUNK_KEY_COUNT as u64, Relaxed);
                            let keys = data.generate_keys((first_index..).take(CHUNK_KEY_COUNT));
                            let mut keys = keys.to_slices().into_iter();
                            return keys.try_for_each(|key| store.put(key, data.value(key, 0)));
                        }
                        let keys = data.generate_keys(
                            (0..CHUNK_KEY_COUNT).map(|_| rng.random_range(0..data.keys)),
                        );
                        get_checked(data, store, &keys.to_slices(), KeyDistribution::Present)
                    })?;
                    store.settle()?;
                    Ok(seconds * 1e9 / CHUNK_KEY_COUNT as f64)
                })?;
            rows.push(Row::new(&format_row_name(name, thread_count, "ns"), times));
        }
    }
    Ok(rows)
}

/// A store of counters, and the sum that they are expected to have.
struct CounterStore {
    engine: Box<dyn TransactionalEngine>,
    increment_count: AtomicU64,
    next_key_index: AtomicU64,
}

fn parse_counter(value: Option<&[u8]>) -> u64 {
    value.and_then(<[u8]>::first_chunk).map_or(0, |bytes| u64::from_le_bytes(*bytes))
}

impl CounterStore {
    fn apply(&self, operation: DurableOperation, data: &Dataset, rng: &mut SmallRng) -> Result<()> {
        let increment =
            &mut |old: Option<&[u8]>| Some((parse_counter(old) + 1).to_le_bytes().into());
        let increment_count = match operation {
            Put | InsertIfAbsent => {
                let keys = data.generate_keys([self.next_key_index.fetch_add(1, Relaxed)]);
                let key = keys.to_slices()[0];
                if operation == Put {
                    return self.engine.put_entry(key, data.value(key, 0));
                }
                let is_new = self.engine.insert_entry_if_absent(key, data.value(key, 0))?;
                ensure!(is_new, "new key {key:?} was reported present");
                0
            }
            Transaction => {
                let middle = COUNTER_COUNT / 2;
                let [low, high] = [0..middle, middle..COUNTER_COUNT]
                    .map(|counters| rng.random_range(counters).to_be_bytes());
                self.engine.modify_keys(&[&low, &high], increment)?;
                2
            }
            Update | HotCounter => {
                let counter =
                    if operation == Update { rng.random_range(0..COUNTER_COUNT) } else { 0 };
                self.engine.update_key(&counter.to_be_bytes(), increment)?;
                1
            }
        };
        self.increment_count.fetch_add(increment_count, Relaxed);
        Ok(())
    }

    /// Fails if an increment was lost or repeated.
    fn verify_sum(&self) -> Result<()> {
        let mut sum = 0;
        for counter in 0..COUNTER_COUNT {
            let mut value = 0;
            self.engine.modify_keys(&[&counter.to_be_bytes()], &mut |found| {
                value = parse_counter(found);
                None
            })?;
            sum += value;
        }
        let expected = self.increment_count.load(Relaxed);
        ensure!(sum == expected, "expected the counters to sum to {expected}, got {sum}");
        Ok(())
    }
}

/// Measures writes that are durable when they return.
pub fn measure_durable(runner: &mut CaseRunner) -> Result<Vec<Row>> {
    let (data, mut stores) = (&runner.data, Vec::new());
    for &candidate in &runner.candidates {
        runner.remove_store(candidate)?;
        let engine = candidate.open_transactional(&runner.store_path(candidate), runner.config)?;
        // The case's keys come first, so that engines which reuse log files have some to reuse.
        for first_index in (0..data.keys).step_by(1000) {
            let keys = data.generate_keys((first_index..data.keys).take(1000));
            let mut keys = keys.to_slices();
            keys.sort_unstable();
            engine.modify_keys(&keys, &mut |_| Some(data.value(keys[0], 0).into()))?;
        }
        let (increment_count, next_key_index) = (0.into(), data.keys.into());
        stores.push(CounterStore { engine, increment_count, next_key_index });
    }
    system::wait_until_idle(system::are_other_threads_sleeping)?;
    system::sync(&runner.dir)?;
    let mut rows = Vec::new();
    for (name, operation, thread_counts) in DURABLE_ROWS {
        for &thread_count in thread_counts {
            let measure = |_, store: &mut CounterStore, round| {
                let apply = |rng: &mut SmallRng| store.apply(operation, data, rng);
                Ok(time_calls(runner, thread_count, round, apply)? * 1e6)
            };
            let rounds = runner.arguments.rounds;
            let times = measure_interleaved(&runner.candidates, &mut stores, rounds, measure)?;
            rows.push(Row::new(&format_row_name(name, thread_count, "µs"), times));
        }
    }
    for (store, &candidate) in stores.iter().zip(&runner.candidates) {
        store.verify_sum().context(candidate)?;
    }
    Ok(rows)
}
