//! Rewrites the tables of a key range without their garbage, each within its own run.
//!
//! A purge drops the entries that a newer run shadows and the tombstones that no older run needs.
//! It goes from the oldest run to the newest, so a value is dropped before its tombstone is tested.
//! Unlike a merge it writes only what is live in those tables, and needs space for only one of them.

use std::ops::{Bound, Range};
use std::sync::Arc;

use super::garbage::has_own_garbage;
use super::job::{CompactionJob, CompactionStep, StepContext};
use super::other_runs::OtherRuns;
use crate::base::bounds::{Bounds, is_within_upper};
use crate::base::cursor::{Cursor, Direction};
use crate::base::error::Result;
use crate::base::value::Value;
use crate::version::KeyspaceVersion;
use crate::version::run::Run;
use crate::version::run_cursor::RunCursor;

pub(crate) struct PurgeJob {
    pub keyspace_id: u32,
    /// The runs that are left, newest first.
    pub run_ids: Vec<u64>,
    pub remaining_bytes: u64,
    bounds: Bounds,
    /// The lower bound of what is left in the last of `run_ids`.
    resume_bound: Bound<Value>,
    /// Whether a table is tested for garbage before it is rewritten.
    skips_clean_tables: bool,
}

impl PurgeJob {
    /// A job over the tables of `runs` that overlap `bounds`. `runs` are newest first.
    pub fn new(
        keyspace_id: u32,
        runs: &[Arc<Run>],
        bounds: Bounds,
        skips_clean_tables: bool,
    ) -> Self {
        let tables = runs
            .iter()
            .flat_map(|run| &run.tables[run.find_overlapping(bounds.lower(), bounds.upper())]);
        Self {
            keyspace_id,
            run_ids: runs.iter().map(|run| run.id).collect(),
            remaining_bytes: tables.map(|table| table.live_bytes()).sum(),
            resume_bound: bounds.lower.clone(),
            bounds,
            skips_clean_tables,
        }
    }

    /// Rewrites the next tables that have garbage. Returns `None` if none is left.
    pub fn run_step(
        &mut self,
        keyspace: &KeyspaceVersion,
        context: StepContext,
    ) -> Result<Option<CompactionStep>> {
        while let Some(&run_id) = self.run_ids.last() {
            if let Some(run) = keyspace.find_run(run_id)
                && let Some(indexes) = self.find_next_tables(keyspace, run, context)?
            {
                let tables = &run.tables[indexes.clone()];
                let input_bytes = tables.iter().map(|table| table.live_bytes()).sum();
                self.remaining_bytes = self.remaining_bytes.saturating_sub(input_bytes);
                let last_key = run.tables[indexes.end - 1].max_key();
                let (step, next_key) =
                    CompactionJob::purge_tables(keyspace, run, indexes, context)?;
                self.resume_bound = match next_key {
                    Some(key) => Bound::Included(Value::from(&*key)),
                    None => Bound::Excluded(last_key.into()),
                };
                return Ok(Some(step));
            }
            self.run_ids.pop();
            self.resume_bound = self.bounds.lower.clone();
        }
        Ok(None)
    }

    /// Returns the indexes of consecutive tables with garbage, which together fill at most one table.
    fn find_next_tables(
        &self,
        keyspace: &KeyspaceVersion,
        run: &Arc<Run>,
        context: StepContext,
    ) -> Result<Option<Range<usize>>> {
        let lower = self.resume_bound.as_ref().map(|key| &**key);
        let (mut selected, mut input_bytes) = (None::<Range<usize>>, 0);
        for index in run.find_overlapping(lower, self.bounds.upper()) {
            let table_bytes = run.tables[index].live_bytes();
            if selected.is_some() && input_bytes + table_bytes > context.limits.table_bytes {
                break;
            }
            if !self.skips_clean_tables || self.has_garbage(keyspace, run, index, context)? {
                selected.get_or_insert(index..index).end += 1;
                input_bytes += table_bytes;
            } else if selected.is_some() {
                break;
            }
        }
        Ok(selected)
    }

    /// Whether a rewrite could change the table at `index` within the bounds.
    fn has_garbage(
        &self,
        keyspace: &KeyspaceVersion,
        run: &Arc<Run>,
        index: usize,
        context: StepContext,
    ) -> Result<bool> {
        let table = &run.tables[index];
        if has_own_garbage(table, context.now)
            || context.options.hooks.get_compaction_filter(&keyspace.name).is_some()
        {
            return Ok(true);
        }
        let mut others = OtherRuns::new(keyspace, run.id, table.min_key(), table.max_key());
        if !others.has_newer_entries() && table.file.tombstone_count() == 0 {
            return Ok(false);
        }
        (context.check_cancelled)()?;
        let mut cursor =
            RunCursor::new(run, index..index + 1, self.bounds.lower(), Direction::Forward)?;
        while let Some(entry) = cursor.entry()
            && is_within_upper(entry.key, self.bounds.upper())
        {
            if others.is_shadowed(entry.key)?
                || entry.is_tombstone() && !others.has_older_entry(entry.key)?
            {
                return Ok(true);
            }
            cursor.advance()?;
        }
        table.file.release_pages();
        Ok(false)
    }
}
