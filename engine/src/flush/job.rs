//! Writes the tables of a flush or an ingestion, and returns the edit that commits them.

use std::sync::Arc;
use std::time::Instant;

use crate::base::cursor::Cursor;
use crate::base::entry::Entry;
use crate::base::envelope::Timestamp;
use crate::base::error::{Error, Result};
use crate::base::events::Event;
use crate::base::hooks::BuildCause;
use crate::base::limits::check_entry_size;
use crate::filter::filter_set::PendingTableFilters;
use crate::filter::run_writer::{RunSpec, RunWriter, WrittenTables};
use crate::filter::service::FilterService;
use crate::fs::file_name::FileName;
use crate::memtable::{ImmutableMemtables, MemtableStacks, UncoveredCursor};
use crate::version::edit::{EditOperation, VersionEdit};
use crate::version::range_tombstones::RangeTombstones;
use crate::version::{KeyspaceVersion, Version};

/// New runs that are on disk and not yet committed.
#[derive(Default)]
pub(crate) struct FlushOutput {
    pub edit: VersionEdit,
    pub filters: Vec<PendingTableFilters>,
    /// To be recorded after the commit.
    pub events: Vec<Event>,
    pub entry_count: u64,
}

impl FlushOutput {
    fn add_run(&mut self, keyspace: &KeyspaceVersion, written: WrittenTables, start_time: Instant) {
        self.entry_count += written.entry_count();
        self.events.push(Event::Flush {
            keyspace: keyspace.name.to_string(),
            entries: written.entry_count(),
            bytes_written: written.file_bytes(),
            duration: start_time.elapsed(),
        });
        self.edit.add_run(keyspace.id, written.tables);
        self.filters.extend(written.filters);
    }
}

fn create_run_spec(keyspace: &KeyspaceVersion, recency: u64, max_table_bytes: u64) -> RunSpec<'_> {
    RunSpec {
        keyspace,
        cause: BuildCause::Flush,
        level: 0,
        recency,
        max_table_bytes,
        expected_bytes: 0,
        expected_entry_count: 0,
    }
}

/// Writes one run for each memtable whose keyspace is in `version`. A single edit adds them all, so
/// that batches across keyspaces stay atomic. An entry that has expired at `now` becomes a tombstone.
/// One that a newer memtable of `durable_memtables` shadows is left out.
pub(crate) fn flush_memtables(
    filters: &FilterService,
    version: &Version,
    buffer: &ImmutableMemtables,
    durable_memtables: &MemtableStacks,
    max_table_bytes: u64,
    now: Timestamp,
) -> Result<FlushOutput> {
    let (mut output, mut deleted_ranges) = (FlushOutput::default(), Vec::new());
    for (keyspace_id, memtable) in &buffer.memtables {
        let Some(keyspace) = version.keyspaces.get(*keyspace_id) else { continue };
        let (start_time, expected_bytes) = (Instant::now(), memtable.size_bytes() as u64);
        let spec = create_run_spec(keyspace, buffer.log_number, max_table_bytes);
        let mut writer = RunWriter::new(
            filters,
            RunSpec { expected_bytes, expected_entry_count: memtable.key_count().into(), ..spec },
        );
        let mut cursor = UncoveredCursor::new(Arc::clone(memtable), u64::MAX);
        let newer = durable_memtables.get(keyspace_id).map(|stack| stack.select_newer(memtable));
        while let Some(entry) = cursor.entry() {
            if !newer.as_ref().is_some_and(|newer| newer.shadows_key(entry.key)) {
                let is_expired = entry.expiry() <= now;
                writer.add_entry(if is_expired { Entry::tombstone(entry.key) } else { entry })?;
            }
            cursor.advance()?;
        }
        output.add_run(keyspace, writer.finish()?, start_time);
        deleted_ranges.push((keyspace, cursor.range_tombstones));
    }
    // Written last, because unlike tables these files are not removed when they are dropped.
    for (keyspace, ranges) in deleted_ranges {
        let store = &filters.files.tables;
        match RangeTombstones::write_merged(store, keyspace, &ranges, buffer.log_number) {
            Ok(Some(file)) => output.edit.set_range_tombstones(file),
            Ok(None) => {}
            Err(error) => {
                for file in &output.edit.new_range_tombstones {
                    let name = FileName::RangeTombstones(file.number);
                    store.directory.discard_file(&store.directory.path(name));
                }
                return Err(error);
            }
        }
    }
    if buffer.completes_log {
        output.edit.operations.push(EditOperation::RetireLogs { number: buffer.log_number });
    }
    Ok(output)
}

/// Writes a caller's entries straight into tables. Dropping it deletes them.
pub(crate) struct Ingestion<'a> {
    writer: RunWriter<'a>,
    previous_key: Vec<u8>,
    entry_count: u64,
}

impl<'a> Ingestion<'a> {
    /// `recency` is a file number that a durable manifest has allocated.
    pub fn new(
        filters: &'a FilterService,
        keyspace: &'a KeyspaceVersion,
        recency: u64,
        max_table_bytes: u64,
    ) -> Self {
        let writer = RunWriter::new(filters, create_run_spec(keyspace, recency, max_table_bytes));
        Self { writer, previous_key: Vec::new(), entry_count: 0 }
    }

    #[inline]
    pub fn add_entry(&mut self, entry: Entry) -> Result<()> {
        check_entry_size(entry)?;
        if self.entry_count > 0 && *entry.key <= *self.previous_key {
            let index = self.entry_count;
            let message = format!(
                "ingested keys must ascend, but entry {index} is not above the one before it"
            );
            return Err(Error::InvalidArgument(message));
        }
        entry.key.clone_into(&mut self.previous_key);
        self.entry_count += 1;
        self.writer.add_entry(entry)
    }

    pub fn finish(self) -> Result<WrittenTables> {
        self.writer.finish()
    }
}

/// Returns the edit that makes `written` the newest run of `keyspace`.
///
/// After a newer run or range tombstone during the ingestion, the recency in the tables is too low.
/// Marker files then give them a new one, so that salvage without a manifest still orders them correctly.
pub(crate) fn finish_ingestion(
    filters: &FilterService,
    keyspace: &KeyspaceVersion,
    mut written: WrittenTables,
    start_time: Instant,
) -> Result<FlushOutput> {
    let store = &filters.files.tables;
    let max_recency = keyspace
        .runs
        .iter()
        .map(|run| run.max_recency)
        .fold(store.max_tombstone_recency(), u64::max);
    if written.tables.first().is_some_and(|table| table.recency() < max_recency) {
        let recency = store.allocate_file_number();
        for table in &mut written.tables {
            let table_number = table.file.number;
            table.recency_override = Some(recency);
            store.deleter.mark_obsolete(table_number, Some(recency));
            store.directory.create_marker(FileName::RecencyMarker { table_number, recency })?;
        }
    }
    let mut output = FlushOutput::default();
    output.add_run(keyspace, written, start_time);
    Ok(output)
}
