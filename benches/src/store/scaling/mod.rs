//! Measures whether the cost of an operation grows with the size of the store or of the input.

mod commit;
mod ingest;
mod monitor;

pub use commit::{CommitCost, KeyspaceFlushMode, measure_flushes, measure_keyspaces};
pub use ingest::{IngestHeap, IngestWrites, measure_ingest_heap, measure_ingest_writes};

pub(super) use monitor::{measure_cpu_time, poll_maximum};

use crate::workload::Key;
use crate::{Error, Result};

/// Returns `count` ascending keys, evenly spaced and strictly between the minimum and maximum key.
fn generate_sorted_keys(count: u64) -> impl Iterator<Item = Key> {
    let stride = u128::MAX / (u128::from(count) + 2);
    (1..=count).map(move |index| (u128::from(index) * stride).to_be_bytes())
}

fn check_range(parameter: &str, value: u64, max: u64) -> Result<()> {
    if (1..=max).contains(&value) {
        return Ok(());
    }
    Err(Error::InvalidSettings(format!("{parameter} must be in 1..={max}, got {value}")))
}
