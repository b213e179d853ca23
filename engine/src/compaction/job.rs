//! Compacts consecutive runs in bounded steps, each of which is one edit.
//!
//! A step moves the next tables that overlap no other input, or else rewrites the next key range.
//! Its output joins the oldest input run, and inputs that it has read in part become slices. So every
//! entry is in exactly one run after each step, and a job can be abandoned between any two.

use std::collections::HashSet;
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::blob_relocation::select_blob_files;
use super::garbage::has_own_garbage;
use super::inputs::StepInputs;
use super::limits::SizeLimits;
use super::other_runs::OtherRuns;
use super::partition::plan_partitions;
use super::picker::compute_level;
use super::rewrite::{RangeRewriter, RewriteOutput};
use crate::base::envelope::Timestamp;
use crate::base::error::Result;
use crate::base::events::Event;
use crate::base::hooks::BuildCause;
use crate::base::options::Options;
use crate::filter::filter_set::PendingTableFilters;
use crate::filter::run_writer::{RunSpec, WrittenTables};
use crate::filter::service::FilterService;
use crate::memtable::MemtableStack;
use crate::version::KeyspaceVersion;
use crate::version::edit::VersionEdit;
use crate::version::run::Run;
use crate::version::table_file::TableRef;

/// Bounds the size of a step's edit.
const MAX_MOVED_TABLES_PER_STEP: usize = 1024;
/// A table under this fraction of the full size is rewritten with its neighbours, not moved.
const SMALL_TABLE_DIVISOR: u64 = 4;

/// What a step needs besides its runs.
#[derive(Clone, Copy)]
pub(crate) struct StepContext<'a> {
    pub filters: &'a FilterService,
    pub options: &'a Options,
    pub limits: SizeLimits,
    /// A purge also drops what these shadow. Their logs must have been synced.
    pub durable_memtables: Option<&'a MemtableStack>,
    /// Entries that have expired at this time become tombstones.
    pub now: Timestamp,
    /// An error ends the step and deletes its output.
    pub check_cancelled: &'a (dyn Fn() -> Result<()> + Sync),
}

/// The result of a step. It must be committed before the next one runs.
pub(crate) struct CompactionStep {
    pub edit: VersionEdit,
    pub filters: Vec<PendingTableFilters>,
    /// The runs whose filters saw the absent keys that the output will see, oldest first.
    pub source_run_ids: Vec<u64>,
    /// The event of the whole job, if this was its last step.
    pub completion: Option<Event>,
}

/// Which tables may join the output unread, if they overlap no other input.
pub(crate) enum MovePolicy {
    /// All are rewritten.
    Never,
    /// The large ones, except those with these numbers.
    LargeExcept(HashSet<u64>),
    /// Those of any size that have no garbage.
    Clean,
}

impl Default for MovePolicy {
    fn default() -> Self {
        Self::LargeExcept(HashSet::new())
    }
}

pub(crate) struct CompactionJob {
    pub keyspace_id: u32,
    /// The inputs, oldest first. The oldest is the target, which receives the output.
    pub run_ids: Vec<u64>,
    /// The input bytes that no step has processed yet.
    pub remaining_bytes: u64,
    move_policy: MovePolicy,

    /// Whether no older run exists, so that tombstones can be dropped.
    pub(super) is_bottommost: bool,
    level: u32,
    recency: u64,
    /// The entries of the whole output run, at most.
    run_entry_count: u64,
    /// The tables of the target up to this key are output. Some may be removed between two steps.
    last_output_key: Option<Vec<u8>>,
    totals: JobTotals,
}

#[derive(Default)]
struct JobTotals {
    entries_read: u64,
    entries_written: u64,
    bytes_written: u64,
    tables_moved: usize,
    duration: Duration,
}

impl CompactionJob {
    /// A job over `runs`, which are consecutive runs of `keyspace`, newest first.
    pub fn new(
        keyspace: &KeyspaceVersion,
        runs: &[Arc<Run>],
        move_policy: MovePolicy,
        options: &Options,
    ) -> Self {
        let remaining_bytes = runs.iter().map(|run| run.live_bytes).sum();
        let run_entry_count = runs.iter().map(|run| run.entry_count).sum();
        Self {
            keyspace_id: keyspace.id,
            run_ids: runs.iter().rev().map(|run| run.id).collect(),
            remaining_bytes,
            move_policy,

            run_entry_count,
            is_bottommost: runs.last().map(|run| run.id) == keyspace.runs.last().map(|run| run.id),
            level: compute_level(remaining_bytes, options.write_buffer_bytes),
            recency: runs.iter().map(|run| run.max_recency).max().unwrap_or(0),
            last_output_key: None,
            totals: JobTotals { entries_read: run_entry_count, ..Default::default() },
        }
    }

    /// Rewrites the tables at `indexes` of `run` without their garbage, as one step of a purge. Also
    /// returns the first key that is left, if the step ended early.
    pub(super) fn purge_tables(
        keyspace: &KeyspaceVersion,
        run: &Arc<Run>,
        indexes: Range<usize>,
        context: StepContext,
    ) -> Result<(CompactionStep, Option<Vec<u8>>)> {
        let tables = &run.tables[indexes.clone()];
        let (first_key, last_key) = (tables[0].min_key(), tables[tables.len() - 1].max_key());
        let entries_read = tables.iter().map(|table| table.file.entry_count()).sum();
        let mut job = Self {
            remaining_bytes: tables.iter().map(TableRef::live_bytes).sum(),

            level: run.level,
            recency: tables.iter().map(TableRef::recency).max().unwrap_or(0),
            totals: JobTotals { entries_read, ..Default::default() },
            ..Self::new(keyspace, std::slice::from_ref(run), MovePolicy::Never, context.options)
        };
        let inputs = StepInputs::for_tables(keyspace.id, run, indexes);
        let mut other_runs = OtherRuns::new(keyspace, run.id, first_key, last_key);
        let (step, next_key) =
            job.process_inputs(keyspace, inputs, Some(&mut other_runs), context)?;
        Ok((CompactionStep { completion: Some(job.create_event(keyspace)), ..step }, next_key))
    }

    /// Runs the next step on the current version of the keyspace.
    pub fn run_step(
        &mut self,
        keyspace: &KeyspaceVersion,
        context: StepContext,
    ) -> Result<CompactionStep> {
        let target = keyspace.find_run(self.run_ids[0]).zip(self.last_output_key.as_deref());
        let output_table_count = target
            .map_or(0, |(run, key)| run.tables.partition_point(|table| table.max_key() <= key));
        let inputs = StepInputs::new(keyspace, &self.run_ids, output_table_count);
        Ok(self.process_inputs(keyspace, inputs, None, context)?.0)
    }

    /// Returns the step with the key at which a rewrite has stopped, if it left any.
    fn process_inputs(
        &mut self,
        keyspace: &KeyspaceVersion,
        mut inputs: StepInputs,
        other_runs: Option<&mut OtherRuns>,
        context: StepContext,
    ) -> Result<(CompactionStep, Option<Vec<u8>>)> {
        let start_time = Instant::now();
        let may_move = context.options.hooks.get_compaction_filter(&keyspace.name).is_none();
        let is_movable = |table: &TableRef| may_move && self.is_movable(table, context);

        let mut output = inputs.take_isolated_tables(is_movable, MAX_MOVED_TABLES_PER_STEP);
        let moved_count = output.len();
        let (mut written, mut next_key) = (WrittenTables::default(), None);
        if output.is_empty() {
            (written, next_key) =
                self.rewrite_range(keyspace, &inputs, is_movable, other_runs, context)?;
            inputs.skip_to(next_key.as_deref())?;
            output.clone_from(&written.tables);
            let applied_deletes =
                keyspace.range_tombstones.as_ref().map(|file| file.ranges.max_stamp());
            let applied_deletes = applied_deletes.filter(|&recency| recency > self.recency);
            output.iter_mut().for_each(|table| table.applied_deletes = applied_deletes);
        }
        let operations = inputs.create_edit_operations(&output, self.level);
        output.last().inspect(|table| self.last_output_key = Some(table.max_key().into()));
        self.remaining_bytes = inputs.sum_remaining_bytes();

        let totals = &mut self.totals;
        totals.entries_written += written.entry_count();
        totals.bytes_written += written.file_bytes();
        totals.tables_moved += moved_count;
        totals.duration += start_time.elapsed();
        let new_files = written.tables.into_iter().map(|table| table.file).collect();
        let completion = (self.remaining_bytes == 0).then(|| self.create_event(keyspace));
        let (edit, source_run_ids) =
            (VersionEdit { operations, new_files, ..Default::default() }, self.run_ids.clone());
        Ok((
            CompactionStep { edit, filters: written.filters, source_run_ids, completion },
            next_key,
        ))
    }

    /// Whether `table` may join the output as it is, provided that no other input has a key in it.
    fn is_movable(&self, table: &TableRef, context: StepContext) -> bool {
        let max_entry_count = context.filters.tracker.get_writer_limits().max_entry_count;
        let is_large = table.file.file_bytes() >= context.limits.table_bytes / SMALL_TABLE_DIVISOR
            || table.file.entry_count() >= max_entry_count / SMALL_TABLE_DIVISOR;
        let is_allowed = match &self.move_policy {
            MovePolicy::Never => false,
            MovePolicy::LargeExcept(numbers) => is_large && !numbers.contains(&table.file.number),
            MovePolicy::Clean => !has_own_garbage(table, context.now),
        };
        is_allowed
            && table.lower_bound.is_none()
            && !table.has_deleted_ranges()
            && !(self.is_bottommost && table.file.tombstone_count() > 0)
    }

    /// Rewrites entries up to the step's limits or to a table that can be moved.
    fn rewrite_range(
        &self,
        keyspace: &KeyspaceVersion,
        inputs: &StepInputs,
        is_movable: impl Fn(&TableRef) -> bool,
        other_runs: Option<&mut OtherRuns>,
        context: StepContext,
    ) -> Result<RewriteOutput> {
        let StepContext { mut limits, options, filters, .. } = context;
        let spec = RunSpec {
            keyspace,
            cause: BuildCause::Compaction,
            level: self.level,
            recency: self.recency,
            max_table_bytes: limits.table_bytes,
            expected_bytes: self.remaining_bytes,
            expected_entry_count: self.run_entry_count,
        };
        let collects_garbage =
            !matches!(&self.move_policy, MovePolicy::LargeExcept(numbers) if numbers.is_empty());
        let collected_blob_files = select_blob_files(
            inputs.remaining_tables().filter(|table| !is_movable(table)),
            collects_garbage,
            options,
            &filters.files.tables.directory,
        );
        // Hooks run on known threads and in key order, and a memory limit reserves one table writer.
        if other_runs.is_some()
            || options.hooks.policy.is_some()
            || options.hooks.get_compaction_filter(&keyspace.name).is_some()
            || filters.tracker.limit_bytes().is_some()
        {
            limits.thread_count = 1;
        }
        let max_read_bytes = limits.table_bytes.saturating_mul(2 * limits.tables_per_step);
        let end = inputs.find_step_end(max_read_bytes, is_movable)?;
        let partitions = plan_partitions(inputs, end, self.remaining_bytes, limits);
        let is_bottommost = self.is_bottommost;
        RangeRewriter { inputs, spec, context, collected_blob_files, is_bottommost }
            .rewrite_partitions(&partitions, other_runs)
    }

    fn create_event(&self, keyspace: &KeyspaceVersion) -> Event {
        let JobTotals { entries_read, entries_written, bytes_written, tables_moved, duration } =
            self.totals;
        Event::Compaction {
            keyspace: keyspace.name.to_string(),
            level: self.level,
            runs_merged: self.run_ids.len(),
            entries_read,
            entries_written,
            bytes_written,
            tables_moved,
            duration,
        }
    }
}
