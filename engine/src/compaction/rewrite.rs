//! Merges one key range of a step's inputs into new tables. Disjoint ranges can run in parallel.

use std::collections::HashSet;
use std::ops::Bound;

use super::inputs::StepInputs;
use super::job::StepContext;
use super::other_runs::OtherRuns;
use super::value_rewriter::ValueRewriter;
use crate::base::cursor::{Cursor, Direction};
use crate::base::entry::Entry;
use crate::base::error::Result;
use crate::base::merge::MergeCursor;
use crate::filter::run_writer::{RunSpec, RunWriter, WrittenTables};

/// The bytes between two checks for cancellation: some tens of milliseconds. Smaller compactions
/// finish, so that short-lived processes do not accumulate runs.
const CANCELLATION_CHECK_BYTES: usize = 8 << 20;

/// The key range that one thread rewrites.
#[derive(Clone, Copy)]
pub(super) struct Partition<'a> {
    pub start: Bound<&'a [u8]>,
    /// Exclusive.
    pub end: Option<&'a [u8]>,
    /// The input from `start` on, over which the tables are evened out.
    pub input_bytes: u64,
    /// It ends early after this many tables. Only the last partition of a step may.
    pub max_table_count: u64,
}

/// The new tables, with the first key that is left, if there is one.
pub(super) type RewriteOutput = (WrittenTables, Option<Vec<u8>>);

/// What all partitions of a step share.
pub(super) struct RangeRewriter<'a> {
    pub inputs: &'a StepInputs<'a>,
    pub spec: RunSpec<'a>,
    pub context: StepContext<'a>,
    /// The numbers of the blob files whose values are copied.
    pub collected_blob_files: HashSet<u64>,
    /// Whether no older run exists, so that tombstones can be dropped.
    pub is_bottommost: bool,
}

impl RangeRewriter<'_> {
    /// Rewrites consecutive `partitions`, each on its own thread and the last on the caller's.
    pub fn rewrite_partitions(
        &self,
        partitions: &[Partition],
        other_runs: Option<&mut OtherRuns>,
    ) -> Result<RewriteOutput> {
        let Some((last, earlier)) = partitions.split_last() else { return Ok(Default::default()) };
        std::thread::scope(|scope| {
            let rewrite = |partition| move || self.rewrite_partition(partition, None);
            let spawn = |&partition| {
                let builder = std::thread::Builder::new().name("tamis-compact".into());
                builder.spawn_scoped(scope, rewrite(partition))
            };
            let threads: Vec<_> = earlier.iter().map(spawn).collect();
            let (last_tables, next_key) = self.rewrite_partition(*last, other_runs)?;
            let mut written = WrittenTables::default();
            for (thread, &partition) in threads.into_iter().zip(earlier) {
                let (tables, _) = match thread {
                    Ok(thread) => thread.join().unwrap_or_else(|e| std::panic::resume_unwind(e))?,
                    // The system's limit on threads makes the step slower, not fail.
                    Err(_) => rewrite(partition)()?,
                };
                written.append(tables);
            }
            written.append(last_tables);
            Ok((written, next_key))
        })
    }

    /// In a purge, `other_runs` decide which entries of the single input run are garbage.
    fn rewrite_partition(
        &self,
        partition: Partition,
        mut other_runs: Option<&mut OtherRuns>,
    ) -> Result<RewriteOutput> {
        let (inputs, context, keyspace) = (self.inputs, self.context, self.spec.keyspace);
        let spec = RunSpec { expected_bytes: partition.input_bytes, ..self.spec };
        let mut writer = RunWriter::new(context.filters, spec);
        let mut values = ValueRewriter::new(
            keyspace,
            context.options.hooks.get_compaction_filter(&keyspace.name),
            &context.filters.events,
            &self.collected_blob_files,
        );
        let mut cursor =
            MergeCursor::new(inputs.open_cursors(partition.start)?, Direction::Forward);
        let mut unchecked_bytes = 0;
        while let Some(entry) = cursor.entry() {
            if writer.finished_table_count() as u64 >= partition.max_table_count
                || partition.end.is_some_and(|end| entry.key >= end)
            {
                break;
            }
            unchecked_bytes += entry.key.len() + entry.value.len() + 1;
            if unchecked_bytes + values.read_bytes > CANCELLATION_CHECK_BYTES {
                (context.check_cancelled)()?;
                inputs.release_pages(Bound::Included(entry.key));
                values.release_pages();
                unchecked_bytes = 0;
            }
            if let Some(others) = &mut other_runs
                && (context.durable_memtables.is_some_and(|stack| stack.shadows_key(entry.key))
                    || others.is_shadowed(entry.key)?)
            {
                cursor.advance()?;
                continue;
            }
            let is_absent = entry.is_tombstone() || entry.expiry() <= context.now;
            if is_absent || !values.write_value(&mut writer, entry)? {
                let needs_tombstone = match &mut other_runs {
                    Some(others) => others.has_older_entry(entry.key)?,
                    None => !self.is_bottommost,
                };
                if needs_tombstone {
                    writer.add_entry(Entry::tombstone(entry.key))?;
                }
            }
            cursor.advance()?;
        }
        let next_key = cursor.entry().map(|entry| entry.key);
        inputs.release_pages(next_key.map_or(Bound::Unbounded, Bound::Included));
        values.release_pages();
        Ok((writer.finish()?, next_key.map(Vec::from)))
    }
}
