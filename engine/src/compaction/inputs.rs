//! The unprocessed part of a compaction's input runs, and the edit that advances it.

use std::ops::{Bound, Range};
use std::sync::Arc;

use crate::base::cursor::{Cursor, Direction};
use crate::base::error::Result;
use crate::version::KeyspaceVersion;
use crate::version::edit::EditOperation;
use crate::version::run::Run;
use crate::version::run_cursor::RunCursor;
use crate::version::table_file::TableRef;

struct InputRun<'a> {
    run: &'a Arc<Run>,
    /// The index of the first table that was input at the start of the step.
    start: usize,
    /// The index of the first table that is still input.
    next: usize,
    /// The index above the last table that is input.
    end: usize,
    /// The first of those tables with a new lower bound, if the step has read it in part.
    slice: Option<TableRef>,
}

impl<'a> InputRun<'a> {
    fn remaining_tables(&self) -> &'a [TableRef] {
        &self.run.tables[self.next..self.end]
    }

    /// Returns the first key at or above `key`, which is above all output of the job.
    fn find_first_key(&self, key: &[u8]) -> Result<Option<Vec<u8>>> {
        let cursor = RunCursor::seek_forward(self.run, Bound::Included(key))?;
        Ok(cursor.entry().map(|entry| entry.key.to_vec()))
    }
}

/// The lower bound of every slice is a stored key, so [`TableRef::min_key`] is exact unless it is deleted.
pub(super) struct StepInputs<'a> {
    keyspace_id: u32,
    target_run_id: u64,
    /// The tables of the target that are output of earlier steps.
    output_table_count: usize,
    /// Newest first.
    runs: Vec<InputRun<'a>>,
}

impl<'a> StepInputs<'a> {
    /// `run_ids` are oldest first and not empty. Runs that earlier steps have emptied are gone.
    pub fn new(keyspace: &'a KeyspaceVersion, run_ids: &[u64], output_table_count: usize) -> Self {
        let target_run_id = run_ids[0];
        let runs = run_ids.iter().rev().filter_map(|&id| {
            let start = if id == target_run_id { output_table_count } else { 0 };
            let run = keyspace.find_run(id)?;
            Some(InputRun { run, start, next: start, end: run.tables.len(), slice: None })
        });
        Self { keyspace_id: keyspace.id, target_run_id, output_table_count, runs: runs.collect() }
    }

    /// The tables at `indexes` of `run`, whose output replaces them.
    pub fn for_tables(keyspace_id: u32, run: &'a Arc<Run>, indexes: Range<usize>) -> Self {
        let Range { start, end } = indexes;
        let runs = vec![InputRun { run, start, next: start, end, slice: None }];
        Self { keyspace_id, target_run_id: run.id, output_table_count: start, runs }
    }

    /// Takes the next tables while each is movable and ends before every other run's next key.
    pub fn take_isolated_tables(
        &mut self,
        is_movable: impl Fn(&TableRef) -> bool,
        max_count: usize,
    ) -> Vec<TableRef> {
        let mut tables = Vec::new();
        while tables.len() < max_count {
            let fronts = self
                .runs
                .iter()
                .enumerate()
                .filter_map(|(i, run)| Some((i, run.remaining_tables().first()?)));
            let Some((index, table)) = fronts.clone().min_by_key(|(_, table)| table.min_key())
            else {
                break;
            };
            let mut others = fronts.filter(|(other_index, _)| *other_index != index);
            if !is_movable(table) || others.any(|(_, other)| other.min_key() <= table.max_key()) {
                break;
            }
            tables.push(table.clone());
            self.runs[index].next += 1;
        }
        tables
    }

    pub fn remaining_tables(&self) -> impl Iterator<Item = &'a TableRef> {
        self.runs.iter().flat_map(InputRun::remaining_tables)
    }

    /// Cursors at `from`, newest first.
    pub fn open_cursors(&self, from: Bound<&[u8]>) -> Result<Vec<RunCursor>> {
        let open = |input: &InputRun| {
            let start = input.run.find_overlapping(from, Bound::Unbounded).start;
            let indexes = start.clamp(input.next, input.end)..input.end;
            RunCursor::new(input.run, indexes, from, Direction::Forward)
        };
        self.runs.iter().map(open).collect()
    }

    /// Returns the key before which a rewrite must end: where a movable table overlaps no other
    /// input, or where more than `max_bytes` of some run have been read. It is above the first
    /// key of the input.
    pub fn find_step_end(
        &self,
        max_bytes: u64,
        is_movable: impl Fn(&TableRef) -> bool,
    ) -> Result<Option<&'a [u8]>> {
        let limit = self.find_read_limit(max_bytes);
        let Some(mut key) = self.remaining_tables().map(TableRef::min_key).min() else {
            return Ok(None);
        };
        while let Some(start) = self.find_movable_start(key, limit, &is_movable) {
            if self.is_isolated_at(start)? {
                return Ok(Some(start));
            }
            key = start;
        }
        Ok(limit)
    }

    /// Returns the first keys of the input's key ranges below `end`, in ascending order.
    pub fn list_split_keys(&self, end: Option<&[u8]>) -> Vec<&'a [u8]> {
        let is_below_end = |key: &&[u8]| end.is_none_or(|end| *key < end);
        let tables = self.runs.iter().flat_map(|run| {
            run.remaining_tables().iter().take_while(|table| is_below_end(&table.min_key()))
        });
        let starts = tables.flat_map(|table| table.file.range_starts());
        let mut keys: Vec<_> = starts.filter(is_below_end).collect();
        keys.sort_unstable();
        keys
    }

    /// The size of the input below `key`, to within a block of each run.
    pub fn sum_bytes_below(&self, key: &[u8]) -> u64 {
        let tables = self.runs.iter().flat_map(|run| {
            run.remaining_tables().iter().take_while(|table| table.min_key() < key)
        });
        let count_bytes = |table: &TableRef| match table.max_key() < key {
            true => table.live_bytes(),
            false => {
                let later_bytes = table.file.file_bytes() - table.file.block_offset(key);
                table.live_bytes().saturating_sub(later_bytes)
            }
        };
        tables.map(count_bytes).sum()
    }

    /// Returns the smallest key at which more than `max_bytes` of some run have been read.
    fn find_read_limit(&self, max_bytes: u64) -> Option<&'a [u8]> {
        let limits = self.runs.iter().filter_map(|run| {
            let mut read_bytes = 0;
            let limit = run.remaining_tables().iter().find(|table| {
                let is_beyond = read_bytes > max_bytes;
                read_bytes += table.live_bytes();
                is_beyond
            });
            limit.map(TableRef::min_key)
        });
        limits.min()
    }

    /// Returns the smallest first key above `key` and below `limit` of a movable table.
    fn find_movable_start(
        &self,
        key: &[u8],
        limit: Option<&[u8]>,
        is_movable: impl Fn(&TableRef) -> bool,
    ) -> Option<&'a [u8]> {
        let starts = self.runs.iter().filter_map(|run| {
            let tables = run.remaining_tables();
            let later = tables[tables.partition_point(|table| table.min_key() <= key)..].iter();
            let mut candidates =
                later.take_while(|table| limit.is_none_or(|limit| table.min_key() < limit));
            candidates.find(|table| is_movable(table)).map(TableRef::min_key)
        });
        starts.min()
    }

    /// Whether a table starts at `key` and no other run has a key within that table's range.
    fn is_isolated_at(&self, key: &[u8]) -> Result<bool> {
        let starting = self.runs.iter().find_map(|input| {
            input
                .run
                .find_table(key)
                .filter(|table| table.min_key() == key)
                .map(|table| (input.run.id, table))
        });
        let Some((run_id, table)) = starting else { return Ok(false) };
        for other in self.runs.iter().filter(|other| other.run.id != run_id) {
            if other.find_first_key(key)?.is_some_and(|first| *first <= *table.max_key()) {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Marks all entries below `key` as processed, or with `None` all entries.
    pub fn skip_to(&mut self, key: Option<&[u8]>) -> Result<()> {
        for input in &mut self.runs {
            input.next += input
                .remaining_tables()
                .partition_point(|table| key.is_none_or(|key| table.max_key() < key));
            if let Some((key, table)) = key.zip(input.remaining_tables().first())
                && table.min_key() < key
            {
                match input.find_first_key(key)?.filter(|first| **first <= *table.max_key()) {
                    Some(first) => {
                        input.slice =
                            Some(TableRef { lower_bound: Some(first.into()), ..table.clone() })
                    }
                    // Range tombstones cover the rest of the table.
                    None => input.next += 1,
                }
            }
        }
        Ok(())
    }

    /// Releases the resident pages of the tables that start within `upper`.
    pub fn release_pages(&self, upper: Bound<&[u8]>) {
        for input in &self.runs {
            let end = input
                .run
                .find_overlapping(Bound::Unbounded, upper)
                .end
                .clamp(input.next, input.end);
            input.run.tables[input.next..end].iter().for_each(|table| table.file.release_pages());
        }
    }

    /// 0 exactly if no input is left.
    pub fn sum_remaining_bytes(&self) -> u64 {
        let tables = self.runs.iter().flat_map(|input| {
            input
                .slice
                .iter()
                .chain(&input.remaining_tables()[usize::from(input.slice.is_some())..])
        });
        tables.map(TableRef::live_bytes).sum()
    }

    /// Returns the operations that replace the processed input with `output`, at `level`.
    pub fn create_edit_operations(&self, output: &[TableRef], level: u32) -> Vec<EditOperation> {
        let keyspace = self.keyspace_id;
        let splice_run = |run, level, start, input: Option<&InputRun>, output: &[TableRef]| {
            let slice = input.and_then(|input| input.slice.as_ref());
            let removed =
                input.map_or(0, |input| input.next - start) + usize::from(slice.is_some());
            let tables: Vec<_> = output.iter().chain(slice).map(TableRef::to_record).collect();
            let is_empty = removed == 0 && tables.is_empty();
            (!is_empty).then_some(EditOperation::SpliceRun {
                keyspace,
                run,
                level,
                start,
                removed,
                tables,
            })
        };
        let (target, newer): (Vec<_>, Vec<_>) =
            self.runs.iter().partition(|input| input.run.id == self.target_run_id);
        let newer = newer
            .into_iter()
            .map(|input| splice_run(input.run.id, input.run.level, input.start, Some(input), &[]));
        let target = splice_run(
            self.target_run_id,
            level,
            self.output_table_count,
            target.first().copied(),
            output,
        );
        newer.chain([target]).flatten().collect()
    }
}
