//! Stress test of the budget under concurrent writes, reads and budget changes, checked against
//! heap usage.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::Duration;

use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use serde::Serialize;
use tamis::{Batch, Db, FilterBudget, Options};

use crate::Result;
use crate::error::join_thread;
use crate::store::StoreFixture;

const BATCH_KEYS: u64 = 1000;
/// The write buffer is one byte per key, at least this size, which causes dozens of flushes.
const MIN_WRITE_BUFFER_BYTES: usize = 16 << 10;
/// Budgets cycled while the writer runs, in bits per written key.
const BUDGETS: [f64; 8] = [10.0, 0.0, 0.001, 5.0, 0.1, 20.0, 1.0, 2.5];
const CHECKS_PER_BUDGET: u64 = 16;
const POLL_INTERVAL: Duration = Duration::from_micros(500);

/// The writer's key pattern.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum WritePattern {
    /// New keys in random order.
    Random,
    /// Each key about four times.
    Overwrites,
    /// As many deletes as puts.
    Deletes,
    /// New keys in key order, so that compaction only moves tables.
    Ascending,
}

impl WritePattern {
    /// All patterns.
    pub const ALL: [Self; 4] = [Self::Random, Self::Overwrites, Self::Deletes, Self::Ascending];

    fn append_write(self, batch: &mut Batch, sequence: u64, keys: u64, random: &mut SmallRng) {
        let key = match self {
            Self::Random => random.random(),
            Self::Overwrites | Self::Deletes => random.random_range(0..keys / 4),
            Self::Ascending => sequence,
        };
        if self == Self::Deletes && random.random() {
            batch.delete(key.to_be_bytes());
        } else {
            batch.put(key.to_be_bytes(), []);
        }
    }
}

/// Results for one store.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct StressResult {
    /// The writer's key pattern.
    pub writes: WritePattern,
    /// Number of comparisons of `filter_bytes` with the budget.
    #[serde(rename = "checks")]
    pub check_count: u64,
    /// Number of comparisons in which `filter_bytes` exceeded the budget.
    #[serde(rename = "breaches")]
    pub violation_count: u64,
    /// Final table count.
    pub tables: u64,
    /// `filter_bytes` at the end, at 10 bits per key.
    pub filter_bytes: u64,
    /// Heap bytes freed by setting the budget to 0.
    pub heap_bytes_freed: u64,
    /// Heap bytes in use at a budget of 0, excluding indexes and samples.
    pub heap_bytes_outside: u64,
}

/// Performs `keys` writes concurrently with a reader and a thread that changes and checks the
/// budget. `heap_bytes` returns the process's live heap size.
pub fn run_stress_test(
    options: Options,
    writes: WritePattern,
    keys: usize,
    heap_bytes: fn() -> usize,
) -> Result<StressResult> {
    let heap_before = heap_bytes();
    let fixture =
        StoreFixture::empty(options.write_buffer_bytes(keys.max(MIN_WRITE_BUFFER_BYTES)))?;
    let is_done = AtomicBool::new(false);
    let (check_count, violation_count) = thread::scope(|scope| {
        let reader = scope.spawn(|| run_reader(&fixture, keys as u64, &is_done));
        let checker = scope.spawn(|| cycle_and_check_budget(&fixture, keys as u64, &is_done));
        let written = run_writer(&fixture, writes, keys as u64);
        is_done.store(true, Relaxed);
        written.and(join_thread(reader)).and(join_thread(checker))
    })?;

    fixture.flush()?;
    let measure_at_budget = |budget| {
        fixture.set_filter_budget(budget)?;
        fixture.settle()?;
        // This comes first, because it frees the samples that it has kept of retired tables.
        let stats = fixture.stats();
        let heap = heap_bytes().saturating_sub(heap_before) as u64;
        Result::<_>::Ok((heap.saturating_sub(stats.index_bytes + stats.sample_bytes), stats))
    };
    let (with_filters, filter_bytes) = measure_at_budget(FilterBudget::default())
        .map(|(heap, stats)| (heap, stats.filter_bytes))?;
    let (without_filters, stats) = measure_at_budget(FilterBudget::Bytes(0))?;
    Ok(StressResult {
        writes,
        check_count,
        violation_count,
        tables: stats.runs.iter().map(|run| run.tables.len() as u64).sum(),
        filter_bytes,
        heap_bytes_freed: with_filters.saturating_sub(without_filters),
        heap_bytes_outside: without_filters,
    })
}

fn run_writer(db: &Db, writes: WritePattern, keys: u64) -> Result<()> {
    let mut random = SmallRng::seed_from_u64(1);
    for first in (0..keys).step_by(BATCH_KEYS as usize) {
        let mut batch = Batch::new();
        (first..first + BATCH_KEYS)
            .for_each(|sequence| writes.append_write(&mut batch, sequence, keys, &mut random));
        db.write(batch)?;
    }
    Ok(())
}

fn run_reader(db: &Db, keys: u64, is_done: &AtomicBool) -> Result<()> {
    let mut random = SmallRng::seed_from_u64(2);
    while !is_done.load(Relaxed) {
        let mut key = || random.random_range(0..keys).to_be_bytes();
        db.multi_get(&std::array::from_fn::<_, 256, _>(|_| key()))?;
        thread::sleep(POLL_INTERVAL);
    }
    Ok(())
}

/// Returns the check count and the violation count.
fn cycle_and_check_budget(db: &Db, keys: u64, is_done: &AtomicBool) -> Result<(u64, u64)> {
    let (mut check_count, mut violation_count) = (0, 0);
    for bits in BUDGETS.into_iter().cycle().take_while(|_| !is_done.load(Relaxed)) {
        let bytes = FilterBudget::BitsPerKey(bits).bytes(keys);
        db.set_filter_budget(FilterBudget::Bytes(bytes))?;
        for _ in 0..CHECKS_PER_BUDGET {
            violation_count += u64::from(db.stats().filter_bytes > bytes);
            check_count += 1;
            thread::sleep(POLL_INTERVAL);
        }
    }
    Ok((check_count, violation_count))
}
