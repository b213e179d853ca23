//! Queues and stacks that pop with a scan and a delete, which leaves a tombstone for each pop.

use std::time::Instant;

use serde::Serialize;
use tamis::{Db, Options};

use super::StoreFixture;
use super::range_deletes::find_median;
use crate::{Error, Result};

/// The number of pops that the longer runs are compared with.
pub const SHORT_POP_COUNT: u64 = 10_000;
/// A short run is repeated, because it takes only milliseconds.
const SHORT_REPEATS: usize = 9;
const VALUE: &[u8] = &[7; 100];

/// The order of pushes and pops. Each push has a key above all earlier ones.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Pattern {
    /// What it models.
    pub name: &'static str,
    #[serde(skip)]
    is_stack: bool,
    /// The pushes before the first pop, as a share of the pops. The others alternate with the pops.
    #[serde(skip)]
    prefilled_share: f64,
}

const PATTERNS: [Pattern; 6] = [
    Pattern { name: "queue, push and pop in turn", is_stack: false, prefilled_share: 0.0 },
    Pattern { name: "queue, half pre-filled", is_stack: false, prefilled_share: 0.5 },
    Pattern { name: "queue, pre-filled", is_stack: false, prefilled_share: 1.0 },
    Pattern { name: "stack, push and pop in turn", is_stack: true, prefilled_share: 0.0 },
    Pattern { name: "stack, half pre-filled", is_stack: true, prefilled_share: 0.5 },
    Pattern { name: "stack, pre-filled", is_stack: true, prefilled_share: 1.0 },
];

/// The mean time of a pop in nanoseconds, with the pushes that follow the first pop.
#[derive(Clone, Debug, Serialize)]
pub struct Row {
    /// The order of pushes and pops.
    #[serde(flatten)]
    pub pattern: Pattern,
    /// Over [`SHORT_POP_COUNT`] pops.
    pub short_nanoseconds: f64,
    /// Over the requested number of pops.
    pub long_nanoseconds: f64,
}

/// Runs each pattern in a new store with the default options and buffered writes.
pub fn run(pop_count: u64) -> Result<Vec<Row>> {
    if pop_count == 0 {
        return Err(Error::InvalidSettings("pops must be at least 1, got 0".into()));
    }
    let measure_row = |pattern| {
        let short_times = (0..SHORT_REPEATS).map(|_| measure_pops(pattern, SHORT_POP_COUNT));
        let short_nanoseconds = find_median(short_times.collect::<Result<_>>()?);
        Ok(Row { pattern, short_nanoseconds, long_nanoseconds: measure_pops(pattern, pop_count)? })
    };
    PATTERNS.into_iter().map(measure_row).collect()
}

fn measure_pops(pattern: Pattern, pop_count: u64) -> Result<f64> {
    let store = StoreFixture::empty(Options::default())?;
    let push = |number: u64| store.put(number.to_be_bytes(), VALUE);
    let prefilled_count = (pop_count as f64 * pattern.prefilled_share) as u64;
    // The first write creates the log, so it is never timed.
    let mut pushed_count = prefilled_count.max(1);
    (0..pushed_count).try_for_each(push)?;
    let start_time = Instant::now();
    for popped_count in 1..=pop_count {
        pop_entry(&store, pattern.is_stack)?;
        let due_count = prefilled_count
            + ((popped_count + 1) * (pop_count - prefilled_count)).div_ceil(pop_count);
        if pushed_count < due_count.min(pop_count) {
            push(pushed_count)?;
            pushed_count += 1;
        }
    }
    let nanoseconds = start_time.elapsed().as_nanos() as f64 / pop_count as f64;
    assert!(store.is_empty()?, "{} left keys after {pop_count} pops", pattern.name);
    Ok(nanoseconds)
}

fn pop_entry(db: &Db, is_stack: bool) -> tamis::Result<()> {
    let entry = if is_stack { db.iter().next_back() } else { db.iter().next() };
    entry.transpose()?.map_or(Ok(()), |(key, _)| db.delete(key))
}
