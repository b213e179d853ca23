//! CPU time and write stalls of flushes, by table count and by keyspace count.
//!
//! CPU time is measured in a pass without the concurrent writer, whose puts would add to it.

use std::time::{Duration, Instant};

use serde::Serialize;
use tamis::{Db, KeyspaceOptions, Options};

use super::monitor::{measure_cpu_time, poll_maximum};
use super::{check_range, generate_sorted_keys};
use crate::Result;
use crate::store::StoreFixture;
use crate::workload::KeyGenerator;

/// Upper limit on the table, flush and keyspace counts.
const MAX_COUNT: u64 = 1_000_000;
const TABLE_BYTES: u64 = 16 << 10;
/// Approximate number of entries with [`VALUE`] that fill [`TABLE_BYTES`].
const KEYS_PER_TABLE: u64 = 241;
const VALUE: &[u8] = &[7; 48];
const FLUSHES_PER_KEYSPACE: usize = 2;

/// The cost of a workload at one store size.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct CommitCost {
    /// The store's actual table count, or its number of created keyspaces.
    pub count: u64,
    /// Process CPU time per flush or per keyspace, including background compaction.
    pub cpu_seconds: f64,
    /// Maximum latency of a concurrent writer's puts, measured in a separate pass.
    pub max_put_seconds: f64,
}

/// When [`measure_keyspaces`] calls [`Db::flush`], which flushes all keyspaces.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KeyspaceFlushMode {
    /// After each put, so that every flush writes one table.
    Separate,
    /// After a put to every keyspace, so that every flush writes a table for each.
    Shared,
}

/// Flushes one random key `flush_count` times into a settled store of about `table_count` tables.
///
/// # Errors
/// If a count is not in `1..=1_000_000`, or the store fails.
pub fn measure_flushes(table_count: u64, flush_count: u64) -> Result<CommitCost> {
    check_range("table_count", table_count, MAX_COUNT)?;
    check_range("flush_count", flush_count, MAX_COUNT)?;
    let db = StoreFixture::empty(Options::default().table_bytes(TABLE_BYTES))?;
    db.ingest(generate_sorted_keys(table_count * KEYS_PER_TABLE).map(|key| (key, VALUE)))?;
    db.settle()?;
    let count = db.stats().runs.iter().map(|run| run.tables.len() as u64).sum();

    let mut generator = KeyGenerator::new(1);
    let mut run_flushes = || {
        for key in generator.generate_stored(flush_count as usize) {
            db.put(key, VALUE)?;
            db.flush()?;
        }
        Ok(db.settle()?)
    };
    let cpu_seconds = measure_cpu_time(&mut run_flushes)?.as_secs_f64() / flush_count as f64;
    let max_put_seconds = measure_max_put_latency(&db, run_flushes)?.as_secs_f64();
    Ok(CommitCost { count, cpu_seconds, max_put_seconds })
}

/// Creates `keyspace_count` keyspaces, and writes and flushes one key in each, twice.
///
/// # Errors
/// If `keyspace_count` is not in `1..=1_000_000`, or the store fails.
pub fn measure_keyspaces(keyspace_count: u64, mode: KeyspaceFlushMode) -> Result<CommitCost> {
    check_range("keyspace_count", keyspace_count, MAX_COUNT)?;
    let db = StoreFixture::empty(Options::default())?;
    let cpu_time = measure_cpu_time(|| populate_keyspaces(&db, keyspace_count, mode))?;
    drop(db);
    let db = StoreFixture::empty(Options::default())?;
    let max_put = measure_max_put_latency(&db, || populate_keyspaces(&db, keyspace_count, mode))?;
    Ok(CommitCost {
        count: keyspace_count,
        cpu_seconds: cpu_time.as_secs_f64() / keyspace_count as f64,
        max_put_seconds: max_put.as_secs_f64(),
    })
}

fn populate_keyspaces(db: &Db, keyspace_count: u64, mode: KeyspaceFlushMode) -> Result<()> {
    let keyspaces = (0..keyspace_count)
        .map(|index| db.create_keyspace(&format!("keyspace-{index}"), KeyspaceOptions::default()))
        .collect::<tamis::Result<Vec<_>>>()?;
    let keyspaces_per_flush = match mode {
        KeyspaceFlushMode::Separate => 1,
        KeyspaceFlushMode::Shared => keyspaces.len(),
    };
    for key in KeyGenerator::new(1).generate_stored(FLUSHES_PER_KEYSPACE) {
        for group in keyspaces.chunks(keyspaces_per_flush) {
            group.iter().try_for_each(|keyspace| keyspace.put(key, VALUE))?;
            db.flush()?;
        }
    }
    Ok(db.settle()?)
}

/// Returns the maximum latency of puts that another thread issues during `workload`.
///
/// They overwrite one key, so that the size of a flush does not depend on the workload's duration.
fn measure_max_put_latency(db: &Db, workload: impl FnOnce() -> Result<()>) -> Result<Duration> {
    let time_put = || {
        let started = Instant::now();
        db.put("concurrent writer", VALUE)?;
        Ok(started.elapsed())
    };
    poll_maximum(time_put, workload)
}
