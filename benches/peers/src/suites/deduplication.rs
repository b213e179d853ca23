//! A batched deduplication loop on stores that are larger than memory.

use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use rand::RngExt;
use serde::{Deserialize, Serialize};

use super::limited::{LimitedStore, SMALL_ALLOWANCE_BYTES};
use super::reads::{create_rng, multi_get_checked};
use crate::dataset::KeyDistribution;
use crate::engines::Engine;
use crate::report::Row;
use crate::runner::{CaseRunner, measure_elapsed, run_on_threads};
use crate::system::{self, PAGE_BYTES};

/// The large allowance is the size of the keys and values divided by this.
const LARGE_ALLOWANCE_DIVISOR: u64 = 10;
const BATCH_COUNT: usize = 400;
const BATCH_KEY_COUNT: usize = 1000;
const DUPLICATE_FRACTION: f64 = 0.1;
/// Threads that overlap a peer's reads, in place of asynchronous I/O.
const READER_THREAD_COUNT: usize = 16;

/// The conditions of a row.
#[derive(Clone, Copy, PartialEq)]
pub enum DeduplicationMode {
    SmallAllowance,
    LargeAllowance,
    /// Like `SmallAllowance`, with each peer's lookups spread over `READER_THREAD_COUNT` threads.
    ThreadedPeers,
}

/// One candidate's loop. A child process runs it, because `malloc` keeps resident pages that an
/// earlier candidate freed, and reusing them would hide memory from the measurement.
#[derive(Serialize, Deserialize)]
pub struct DeduplicationJob {
    pub case: String,
    candidate: String,
    allowance_bytes: u64,
    is_threaded: bool,
}

#[derive(Debug, Serialize, Deserialize)]
struct Measurement {
    micros_per_key: f64,
    pages_per_key: f64,
    peak_memory_bytes: u64,
    peak_cached_bytes: u64,
    eviction_seconds: f64,
}

pub fn measure(runner: &mut CaseRunner, mode: DeduplicationMode) -> Result<Vec<Row>> {
    runner.close()?;
    let (condition, allowance_bytes) = match mode {
        DeduplicationMode::SmallAllowance => (String::new(), SMALL_ALLOWANCE_BYTES),
        DeduplicationMode::LargeAllowance => {
            let bytes = runner.data.count_stored_bytes() / LARGE_ALLOWANCE_DIVISOR;
            (format!(", {} MB of page cache", bytes / 1_000_000), bytes)
        }
        DeduplicationMode::ThreadedPeers => {
            (format!(", peers read on {READER_THREAD_COUNT} threads"), SMALL_ALLOWANCE_BYTES)
        }
    };
    let mut results = Vec::new();
    for &candidate in &runner.candidates {
        runner.copy_store(candidate)?;
        let job = DeduplicationJob {
            case: runner.case.name.into(),
            candidate: candidate.to_string(),
            allowance_bytes,
            is_threaded: mode == DeduplicationMode::ThreadedPeers && candidate.kind.is_peer(),
        };
        let measurement = job.run_in_child_process().context(candidate)?;
        eprintln!("  {candidate}: {measurement:.3?}");
        results.push((candidate, measurement));
        runner.remove_copy(candidate)?;
    }
    let select = |field: fn(&Measurement) -> f64| {
        results.iter().map(move |(candidate, measurement)| (*candidate, field(measurement)))
    };
    let name = format!("deduplication{condition}, µs a key");
    let times = Row::new(&name, select(|result| result.micros_per_key));
    if mode != DeduplicationMode::SmallAllowance {
        return Ok(vec![times]);
    }
    let annotate = |name, field| times.annotate(&format!("deduplication, {name}"), select(field));
    let pages = annotate("pages read for 1,000 keys", |result| result.pages_per_key * 1e3);
    let memory = annotate("peak memory, MB", |result| result.peak_memory_bytes as f64 / 1e6);
    let cache = annotate("peak page cache, MB", |result| result.peak_cached_bytes as f64 / 1e6);
    Ok(vec![times, pages, memory, cache])
}

impl DeduplicationJob {
    fn run_in_child_process(&self) -> Result<Measurement> {
        let output = Command::new(std::env::current_exe()?)
            .args(std::env::args_os().skip(1))
            .args(["--deduplication-job", &serde_json::to_string(self)?])
            .stderr(Stdio::inherit())
            .output()?;
        ensure!(output.status.success(), "the child process failed: {}", output.status);
        Ok(serde_json::from_slice(&output.stdout)?)
    }

    /// The child process's side: runs the loop, and prints its measurement as JSON.
    pub fn run(&self, runner: &CaseRunner) -> Result<()> {
        let mut candidates = runner.list_candidates().into_iter();
        let candidate = candidates.find(|candidate| candidate.to_string() == self.candidate);
        let candidate = candidate.with_context(|| format!("no candidate {:?}", self.candidate))?;
        let anonymous_bytes_before = system::anonymous_bytes()?;
        let mut store = LimitedStore::open(runner, candidate, self.allowance_bytes)?;
        store.warm_up(KeyDistribution::Absent)?;

        let batch_count = runner.scale_count(BATCH_COUNT);
        let read_bytes_before = system::read_bytes()?;
        let (seconds, end_index) = self.insert_batches(runner, &mut store, batch_count)?;
        let page_count = (system::read_bytes()? - read_bytes_before) / PAGE_BYTES;
        store.limiter.evict()?;

        let data = &runner.data;
        let new_keys = data.generate_keys((data.keys..end_index).step_by(BATCH_KEY_COUNT));
        multi_get_checked(data, &*store.engine, &new_keys.to_slices(), KeyDistribution::Present)?;
        let key_count = (batch_count * BATCH_KEY_COUNT) as f64;
        let measurement = Measurement {
            micros_per_key: seconds * 1e6 / key_count,
            pages_per_key: page_count as f64 / key_count,
            peak_memory_bytes: store.limiter.peak_anonymous_bytes - anonymous_bytes_before,
            peak_cached_bytes: store.limiter.peak_cached_bytes,
            eviction_seconds: store.limiter.eviction_seconds,
        };
        println!("{}", serde_json::to_string(&measurement)?);
        Ok(())
    }

    /// Inserts the keys that are not stored, and waits for the compactions that follow. Returns the
    /// seconds taken, and the index after the last new key.
    fn insert_batches(
        &self,
        runner: &CaseRunner,
        store: &mut LimitedStore,
        batch_count: usize,
    ) -> Result<(f64, u64)> {
        let (data, rng) = (&runner.data, &mut create_rng(0));
        let (mut new_indexes, mut seconds) = (data.keys.., 0.0);
        for _ in 0..batch_count {
            let sample_index = |_| match rng.random_bool(DUPLICATE_FRACTION) {
                true => Some(rng.random_range(0..data.keys)),
                false => new_indexes.next(),
            };
            let indexes: Vec<u64> = (0..BATCH_KEY_COUNT).filter_map(sample_index).collect();
            let keys = data.generate_keys(indexes.iter().copied());
            let entries: Vec<_> =
                keys.to_slices().into_iter().map(|key| (key, data.value(key, 0))).collect();
            let (are_new, batch_seconds) = measure_elapsed(|| match self.is_threaded {
                true => insert_with_reader_threads(&*store.engine, &entries),
                false => store.engine.insert_many_if_absent(&entries),
            })?;
            let expected = indexes.iter().map(|&index| index >= data.keys);
            ensure!(expected.eq(are_new), "{}: incorrect set of new keys", self.candidate);
            seconds += batch_seconds;
            // Eviction is not timed, but it must not give background threads free time.
            let background_seconds_before = system::other_threads_cpu_seconds();
            store.limiter.enforce_allowance()?;
            seconds += system::other_threads_cpu_seconds() - background_seconds_before;
        }
        seconds += store.limiter.enforce_during(|| store.engine.settle())?;
        Ok((seconds, new_indexes.start))
    }
}

fn insert_with_reader_threads(store: &dyn Engine, entries: &[(&[u8], &[u8])]) -> Result<Vec<bool>> {
    let chunks: Vec<_> = entries.chunks(entries.len().div_ceil(READER_THREAD_COUNT)).collect();
    let find_absent = |thread_index| store.find_absent(chunks[thread_index as usize]);
    let are_new = run_on_threads(chunks.len() as u64, find_absent)?.concat();
    store.write_selected(entries, &are_new)?;
    Ok(are_new)
}
