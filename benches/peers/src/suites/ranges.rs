//! Scans of short, empty ranges within stored time series, on tables that are not cached.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use rand::RngExt;
use rand::rngs::SmallRng;

use super::limited::{LimitedStore, SMALL_ALLOWANCE_BYTES};
use super::reads::create_rng;
use crate::dataset::{SERIES_COUNT, SERIES_INTERVAL, compute_series_key};
use crate::engines::{EngineKind, KeyRange};
use crate::report::Row;
use crate::runner::{CaseRunner, measure_elapsed, measure_interleaved};
use crate::system::{self, PAGE_BYTES};
use crate::tuning::Candidate;

const WINDOW_LENGTH: u128 = 1000;
const MAX_ADJACENT_LENGTH: u128 = 16;
/// Scans between two checks of the page cache's allowance.
const CHUNK_RANGE_COUNT: usize = 256;
/// Tamis adapts during passes of this many untimed scans, each of which stops at `PASS_TIMEOUT`.
const ADAPTATION_RANGE_COUNTS: &[usize] = &[300_000, 50_000];
const PASS_TIMEOUT: Duration = Duration::from_secs(15);
const SLICE_SECONDS: f64 = 0.15;

/// Returns an empty range between the point at `index` and the next point of its series.
type RangeSampler = fn(u64, &mut SmallRng) -> KeyRange;

fn sample_window(index: u64, rng: &mut SmallRng) -> KeyRange {
    const { assert!(WINDOW_LENGTH < SERIES_INTERVAL as u128 / 2) };
    let (key, next_key) = (compute_series_key(index), compute_series_key(index + SERIES_COUNT));
    let start = rng.random_range(key + 1..=next_key - WINDOW_LENGTH);
    start..start + WINDOW_LENGTH
}

fn sample_adjacent_range(index: u64, rng: &mut SmallRng) -> KeyRange {
    let start = compute_series_key(index) + 1;
    start..start + rng.random_range(1..=MAX_ADJACENT_LENGTH)
}

/// Scans a chunk of fresh ranges, and returns the seconds taken.
fn scan_chunk(
    runner: &CaseRunner,
    store: &mut LimitedStore,
    sample: RangeSampler,
    rng: &mut SmallRng,
) -> Result<f64> {
    let sample_range = |_| sample(rng.random_range(0..runner.data.keys), rng);
    let ranges: Vec<_> = (0..CHUNK_RANGE_COUNT).map(sample_range).collect();
    let (entry_count, seconds) = measure_elapsed(|| store.engine.count_entries(&ranges))?;
    ensure!(entry_count == 0, "expected empty ranges, got {entry_count} entries");
    store.limiter.enforce_allowance()?;
    Ok(seconds)
}

/// Opens a copy of each store, and lets it load its indexes and adapt to `sample`.
fn open_adapted_stores<'a>(
    runner: &'a CaseRunner,
    sample: RangeSampler,
) -> Result<Vec<LimitedStore<'a>>> {
    let mut stores = Vec::new();
    for &candidate in &runner.candidates {
        runner.copy_store(candidate)?;
        let mut store = LimitedStore::open(runner, candidate, SMALL_ALLOWANCE_BYTES)?;
        // The comparison is valid only if a scan finds what is stored.
        let key = compute_series_key(runner.data.keys / 2);
        let entry_count = store.engine.count_entries(&[key - 300..key + 1, key..key + 1])?;
        ensure!(entry_count == 2, "{candidate}: expected 2 entries, got {entry_count}");

        let range_counts = if candidate.kind.is_peer() { &[1] } else { ADAPTATION_RANGE_COUNTS };
        let rng = &mut create_rng(u64::MAX);
        for &range_count in range_counts {
            let (start, chunk_count) =
                (Instant::now(), runner.scale_count(range_count).div_ceil(CHUNK_RANGE_COUNT));
            for _ in (0..chunk_count).take_while(|_| start.elapsed() < PASS_TIMEOUT) {
                scan_chunk(runner, &mut store, sample, rng)?;
            }
            store.engine.settle()?;
        }
        store.limiter.evict()?;
        stores.push(store);
    }
    Ok(stores)
}

fn measure_ranges(runner: &CaseRunner, name: &str, sample: RangeSampler) -> Result<Vec<Row>> {
    let mut stores = open_adapted_stores(runner, sample)?;
    // Scans, pages read and wasted probes, for each candidate.
    let mut totals = BTreeMap::<String, [u64; 3]>::new();
    let measure = |candidate: Candidate, store: &mut LimitedStore, round| {
        let read_counters = |store: &LimitedStore| -> Result<_> {
            Ok([system::read_bytes()? / PAGE_BYTES, store.engine.wasted_scan_probes()])
        };
        let (before, rng) = (read_counters(store)?, &mut create_rng(round));
        let (mut seconds, mut scan_count) = (0.0, 0);
        while seconds < SLICE_SECONDS / runner.arguments.shrink as f64 {
            seconds += scan_chunk(runner, store, sample, rng)?;
            scan_count += CHUNK_RANGE_COUNT as u64;
        }
        let (after, totals) =
            (read_counters(store)?, totals.entry(candidate.to_string()).or_default());
        totals[0] += scan_count;
        totals[1] += after[0] - before[0];
        totals[2] += after[1] - before[1];
        Ok(seconds * 1e6 / scan_count as f64)
    };
    let times =
        measure_interleaved(&runner.candidates, &mut stores, runner.arguments.rounds, measure)?;
    drop(stores);
    runner.candidates.iter().try_for_each(|&candidate| runner.remove_copy(candidate))?;

    let list_rates = |index: usize| {
        let totals = &totals;
        runner.candidates.iter().map(move |&candidate| {
            let totals = totals[&candidate.to_string()];
            (candidate, 100.0 * totals[index] as f64 / totals[0] as f64)
        })
    };
    let one_seek_times = times.iter().copied().filter(|(candidate, _)| !candidate.splits_ranges());
    let one_seek = Row::new(&format!("{name}, µs"), one_seek_times);
    let pages = one_seek.annotate(&format!("{name}, pages read for 100"), list_rates(1));
    let probes = list_rates(2).filter(|(candidate, _)| candidate.kind == EngineKind::Tamis);
    let probes = Row::new(&format!("{name}, wasted probes for 100"), probes);
    let split = Row::new(&format!("{name}, RocksDB seeks each prefix, µs"), times);
    Ok(vec![one_seek, pages, probes, split])
}

pub fn measure_empty_ranges(runner: &mut CaseRunner) -> Result<Vec<Row>> {
    runner.close()?;
    let mut rows = measure_ranges(runner, "empty time window", sample_window)?;
    rows.extend(measure_ranges(runner, "range beside a key", sample_adjacent_range)?);
    Ok(rows)
}
