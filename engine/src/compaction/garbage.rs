//! Estimates the garbage of each table in bytes.
//!
//! A table is sampled once, when it first may have garbage. After that only its sampled keys are
//! looked up, and only in the tables that are new since the last estimate.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Weak};

use super::sample::{SampledEntry, TableSample};
use crate::base::envelope::{NEVER, Timestamp};
use crate::base::error::Result;
use crate::memtable::MemtableStack;
use crate::version::KeyspaceVersion;
use crate::version::run::Run;
use crate::version::table_file::TableRef;

/// Gives a keyspace's share of garbage a standard error of at most 1.6%.
const KEYSPACE_SAMPLE_COUNT: u64 = 1024;
/// Each table gets enough points to tell whether it is mostly garbage.
const MIN_TABLE_SAMPLE_COUNT: u64 = 16;
/// A table gets at most one point for this many bytes, which bounds the memory of small keyspaces.
const MIN_BYTES_PER_SAMPLE: u64 = 16 << 10;

/// Each deleted range of a table counts as this much garbage besides the entries that it covers. It
/// costs memory and routes, so many small ranges must lead to a rewrite too.
const DELETED_RANGE_BYTES: u64 = 4096;

/// A table with this share of garbage is purged even during writes, which costs less than any merge.
pub(super) const EAGER_PURGE_SHARE: f64 = 0.875;

/// The bytes that `table` keeps on disk.
pub(super) fn get_stored_bytes(table: &TableRef) -> u64 {
    table.file.stored_bytes() + table.file.count_blob_garbage()
}

/// The part of [`get_stored_bytes`] that belongs to no entry of `table`, and that rewriting it frees.
fn count_known_garbage(table: &TableRef) -> u64 {
    let range_count = table.deleted_ranges.as_ref().map_or(0, |ranges| ranges.spans().count());
    let range_bytes = (range_count as u64 * DELETED_RANGE_BYTES).min(table.file.file_bytes());
    table.file.count_blob_garbage() + range_bytes
}

/// Whether rewriting `table` at time `now` frees space whatever the other runs hold.
pub(super) fn has_own_garbage(table: &TableRef, now: Timestamp) -> bool {
    table.lower_bound.is_some()
        || table.file.value_summary().min_expiry <= now
        || count_known_garbage(table) > 0
}

#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct TableGarbage {
    /// Indexes into the keyspace's runs, and into that run's tables.
    pub run_index: usize,
    pub table_index: usize,
    pub stored_bytes: u64,
    /// The part of `stored_bytes` that is not in blob files.
    pub file_bytes: u64,
    /// What merging all runs would free.
    pub garbage_bytes: u64,
    /// What rewriting only this table would free.
    pub purgeable_bytes: u64,
}

#[derive(Debug, Default)]
pub(crate) struct KeyspaceGarbage {
    /// Oldest run first, and in key order within a run.
    pub tables: Vec<TableGarbage>,
    pub stored_bytes: u64,
    pub garbage_bytes: u64,
    /// The part of `garbage_bytes` that only entries in memtables make garbage.
    pub unflushed_bytes: u64,
    /// When the estimate will grow with no write.
    pub next_expiry: Option<Timestamp>,
}

impl KeyspaceGarbage {
    pub fn live_bytes(&self) -> u64 {
        self.stored_bytes - self.garbage_bytes
    }
}

/// The bytes of tables that memtables shadow.
#[derive(Default)]
pub(crate) struct Overwrites {
    pub total_bytes: u64,
    /// Those that only a merge would free. Keys that are rewritten in their original order turn one table
    /// after another into garbage, so this leaves out the tables that are due for a purge, and the next.
    pub scattered_bytes: u64,
    /// Those of that next table: the most of any one.
    max_table_bytes: u64,
}

/// What an estimate depends on besides the tables.
#[derive(Clone, Copy)]
pub(crate) struct EstimateContext<'a> {
    pub now: Timestamp,
    /// With `None`, memtables are ignored.
    pub memtables: Option<&'a MemtableStack>,
    pub check_cancelled: &'a dyn Fn() -> Result<()>,
}

#[derive(Default)]
struct KeyspaceSamples {
    /// The version that all samples have been tested against.
    version: Weak<KeyspaceVersion>,
    /// The numbers of its tables.
    tested_tables: HashSet<u64>,
    /// By table number.
    samples: HashMap<u64, TableSample>,
    /// The numbers of the tables whose samples have been tested against no table yet.
    untested_samples: HashSet<u64>,
}

/// It keeps no table alive.
#[derive(Default)]
pub(crate) struct GarbageEstimator {
    keyspaces: HashMap<u32, KeyspaceSamples>,
}

impl GarbageEstimator {
    /// Fails only if it is cancelled. A table that cannot be read counts as having no garbage.
    pub fn estimate_garbage(
        &mut self,
        keyspace: &Arc<KeyspaceVersion>,
        context: EstimateContext,
    ) -> Result<KeyspaceGarbage> {
        let state = self.keyspaces.entry(keyspace.id).or_default();
        state.update_samples(keyspace, context)?;
        let mut total = KeyspaceGarbage::default();
        for (run_index, run) in keyspace.runs.iter().enumerate().rev() {
            for (table_index, table) in run.tables.iter().enumerate() {
                let entries = state.samples.get(&table.file.number).map_or(&[][..], |s| &s.0);
                let older_runs = &keyspace.runs[run_index + 1..];
                let garbage = sum_table_garbage(table, entries, older_runs, context, &mut total);
                total.stored_bytes += garbage.stored_bytes;
                total.garbage_bytes += garbage.garbage_bytes;
                total.tables.push(TableGarbage { run_index, table_index, ..garbage });
            }
        }
        Ok(total)
    }

    /// Adds what `memtables` shadow in tables to `overwrites`. It looks up no key in a table, so it is cheap
    /// enough to call for every write buffer.
    pub fn add_overwrites(
        &mut self,
        keyspace: &KeyspaceVersion,
        memtables: &MemtableStack,
        overwrites: &mut Overwrites,
        check_cancelled: &dyn Fn() -> Result<()>,
    ) -> Result<()> {
        let (state, keyspace_bytes) =
            (self.keyspaces.entry(keyspace.id).or_default(), keyspace.stored_bytes());
        for (_, table) in keyspace.tables() {
            check_cancelled()?;
            let (mut sampled_bytes, mut shadowed_bytes, mut overwritten_bytes) = (0, 0, 0);
            for entry in &state.get_sample(table, keyspace_bytes).0 {
                sampled_bytes += entry.weight_bytes;
                if entry.is_shadowed {
                    shadowed_bytes += entry.weight_bytes;
                } else if memtables.shadows_key(&entry.key) {
                    overwritten_bytes += entry.weight_bytes;
                }
            }
            let Overwrites { total_bytes, scattered_bytes, max_table_bytes } = overwrites;
            *total_bytes += overwritten_bytes;
            if ((shadowed_bytes + overwritten_bytes) as f64)
                < sampled_bytes as f64 * EAGER_PURGE_SHARE
            {
                *scattered_bytes += overwritten_bytes.min(*max_table_bytes);
                *max_table_bytes = overwritten_bytes.max(*max_table_bytes);
            }
        }
        Ok(())
    }

    pub fn remove_keyspace(&mut self, id: u32) {
        self.keyspaces.remove(&id);
    }

    pub fn retain_keyspaces(&mut self, is_retained: impl Fn(u32) -> bool) {
        self.keyspaces.retain(|&id, _| is_retained(id));
    }

    pub fn heap_bytes(&self) -> usize {
        let samples = self.keyspaces.values().flat_map(|state| state.samples.values());
        samples.map(TableSample::heap_bytes).sum()
    }
}

fn find_overlapping<'a>(
    runs: &'a [Arc<Run>],
    table: &TableRef,
) -> impl Iterator<Item = &'a TableRef> {
    runs.iter().flat_map(|run| run.get_overlapping(table.min_key(), table.max_key()))
}

impl KeyspaceSamples {
    fn get_sample(&mut self, table: &TableRef, keyspace_bytes: u64) -> &mut TableSample {
        self.samples.entry(table.file.number).or_insert_with(|| {
            self.untested_samples.insert(table.file.number);
            collect_sample(table, keyspace_bytes)
        })
    }

    fn update_samples(
        &mut self,
        keyspace: &Arc<KeyspaceVersion>,
        context: EstimateContext,
    ) -> Result<()> {
        let samples_all_tables = context.memtables.is_some();
        let is_current =
            self.version.as_ptr() == Arc::as_ptr(keyspace) && self.untested_samples.is_empty();
        if is_current && (!samples_all_tables || self.samples.len() == self.tested_tables.len()) {
            return Ok(());
        }
        let keyspace_bytes = keyspace.stored_bytes();
        for (run_index, run) in keyspace.runs.iter().enumerate() {
            for table in &run.tables {
                (context.check_cancelled)()?;
                let mut newer_tables =
                    find_overlapping(&keyspace.runs[..run_index], table).peekable();

                let may_have_garbage = newer_tables.peek().is_some()
                    || has_own_garbage(table, NEVER - 1)
                    || table.file.tombstone_count() > 0;
                if may_have_garbage || samples_all_tables {
                    self.get_sample(table, keyspace_bytes);
                }
                let Some(sample) = self.samples.get_mut(&table.file.number) else { continue };
                let is_new_sample = self.untested_samples.remove(&table.file.number);
                for newer in newer_tables {
                    if is_new_sample || !self.tested_tables.contains(&newer.file.number) {
                        sample.mark_shadowed(&newer.file, newer.min_key());
                    }
                }
            }
        }
        self.tested_tables = keyspace.tables().map(|(_, table)| table.file.number).collect();
        self.samples.retain(|number, _| self.tested_tables.contains(number));
        self.untested_samples.clear();
        self.version = Arc::downgrade(keyspace);
        Ok(())
    }
}

fn collect_sample(table: &TableRef, keyspace_bytes: u64) -> TableSample {
    let bytes_per_sample = (keyspace_bytes / KEYSPACE_SAMPLE_COUNT).max(MIN_BYTES_PER_SAMPLE);
    let count = (get_stored_bytes(table) / bytes_per_sample).max(MIN_TABLE_SAMPLE_COUNT);
    TableSample::collect(&table.file, count)
        .inspect_err(|error| tracing::warn!(%error, "cannot sample a table for garbage"))
        .unwrap_or_default()
}

/// Also updates `unflushed_bytes` and `next_expiry` in `total`.
fn sum_table_garbage(
    table: &TableRef,
    entries: &[SampledEntry],
    older_runs: &[Arc<Run>],
    context: EstimateContext,
    total: &mut KeyspaceGarbage,
) -> TableGarbage {
    let (mut sampled, mut dead, mut unflushed, mut tombstones) = (0, 0, 0, 0);
    for entry in entries {
        sampled += entry.weight_bytes;
        let is_hidden = *entry.key < *table.min_key() || table.is_key_deleted(&entry.key);
        if entry.is_shadowed || entry.expiry <= context.now || is_hidden {
            dead += entry.weight_bytes;
        } else if entry.is_tombstone {
            tombstones += entry.weight_bytes;
        } else if context.memtables.is_some_and(|stack| stack.shadows_key(&entry.key)) {
            unflushed += entry.weight_bytes;
        } else if entry.expiry < total.next_expiry.unwrap_or(NEVER) {
            total.next_expiry = Some(entry.expiry);
        }
    }
    let stored_bytes = get_stored_bytes(table);
    // A concurrent commit can change the garbage of a blob file between these two calls.
    let known_bytes = count_known_garbage(table).min(stored_bytes);
    let scale = |weight: u64| {
        (u128::from(stored_bytes - known_bytes) * u128::from(weight) / u128::from(sampled).max(1))
            as u64
    };
    total.unflushed_bytes += scale(unflushed);
    let needs_tombstones = tombstones > 0 && find_overlapping(older_runs, table).next().is_some();
    let garbage_bytes = known_bytes + scale(dead + unflushed + tombstones);
    TableGarbage {
        stored_bytes,
        file_bytes: table.file.file_bytes(),
        garbage_bytes,
        purgeable_bytes: garbage_bytes - if needs_tombstones { scale(tombstones) } else { 0 },
        ..TableGarbage::default()
    }
}
