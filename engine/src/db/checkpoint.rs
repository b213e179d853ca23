//! Copies a live store into a directory as of one sequence.

use std::path::Path;
use std::sync::Arc;

use tamis_filters::FilterKind;

use super::Store;
use crate::base::cursor::Cursor;
use crate::base::entry::Entry;
use crate::base::error::{Error, Result, ignore_missing};
use crate::filter::file::FilterFileStore;

use crate::fs::directory::Directory;
use crate::fs::file_name::FileName;
use crate::memtable::UncoveredCursor;
use crate::read::view::{KeyspaceState, SnapshotState};
use crate::version::blob_file::merge_blob_files;
use crate::version::manifest::{LogRecord, Manifest};
use crate::version::manifest_file::write_snapshot;
use crate::version::table_file::TableRef;
use crate::wal::LogWriter;
use crate::wal::batch::{Batch, IMPLICIT_KEYSPACE_ID};

/// The memtables go into a log in records of about this size.
const RECORD_BYTES: u64 = 1 << 20;

impl Store {
    /// The manifest comes last, so a copy that was interrupted never opens.
    pub fn create_checkpoint(&self, path: &Path) -> Result<()> {
        let target = self.tables.directory.create_link_target(path, &self.options)?;
        if !target.list_files()?.is_empty() {
            let message = format!("{} is not empty: name a new directory", target.root.display());
            return Err(Error::InvalidArgument(message));
        }
        let SnapshotState { keyspaces, sequence } = self.reader.take_snapshot();
        for (_, table) in keyspaces.iter().flat_map(|state| state.version.tables()) {
            self.check_open()?;
            copy_table(&self.filters.files, table, &target)?;
        }

        let runs = keyspaces.iter().flat_map(|state| &state.version.runs);
        for file in merge_blob_files(runs.map(|run| &*run.blob_files)) {
            self.check_open()?;
            let name = FileName::Blob(file.number);
            if target.link_from(&self.tables.directory, name).is_err() {
                target.copy_file(name, file.get_reader()?.file())?;
            }
        }

        for file in keyspaces.iter().filter_map(|state| state.version.range_tombstones.as_ref()) {
            file.write_file(&target)?;
        }

        let number = self.tables.allocate_file_number();
        let (path, identity) =
            (target.path(FileName::Log(number)), self.tables.identity.get_file_identity(number));
        let mut log = LogWriter::create(&*target.fs, &path, identity)?;
        keyspaces.iter().try_for_each(|state| log_memtables(state, sequence, &mut log))?;
        let logs = vec![LogRecord { number, sealed_bytes: Some(log.seal()?) }];
        target.sync()?;
        let keyspaces = keyspaces.iter().map(|state| state.version.to_record()).collect();
        let next_file = self.tables.next_file_number();
        let manifest = Manifest { logs, keyspaces, next_file, ..*self.versions.lock().manifest() };
        write_snapshot(&target, &manifest).map(drop)
    }
}

/// A hard link fails across file systems, and when a writer beside a read-only store has deleted the
/// file. The data is then copied.
fn copy_table(files: &FilterFileStore, table: &TableRef, target: &Directory) -> Result<()> {
    let (source, file, table_number) = (&files.tables.directory, &table.file, table.file.number);
    if target.link_from(source, FileName::Table(table_number)).is_err() {
        target.copy_file(FileName::Table(table_number), file.file())?;
    }
    if let Some(recency) = table.recency_override {
        target.create_marker(FileName::RecencyMarker { table_number, recency })?;
    }
    for name in [FileName::Filter(table_number), FileName::RangeFilter(table_number)] {
        if target.link_from(source, name).is_ok() {
            continue;
        }
        if let Some(bytes) = ignore_missing(source.read_file(name))? {
            target.replace_file(name, &[&bytes])?;
        } else if matches!(name, FileName::Filter(_)) {
            // Without it the copy would not pass verification until it had been opened.
            files.write_file(
                target,
                file,
                &files.build_plain_filter(file, FilterKind::Auto, 0, None)?,
            )?;
        }
    }
    Ok(())
}

/// Logs each memtable, oldest first, as its range tombstones followed by the entries that they leave.
fn log_memtables(state: &KeyspaceState, sequence: u64, log: &mut LogWriter) -> Result<()> {
    let mut batch = Batch::new();
    let mut add_entry = |entry: Entry| {
        if batch.size_bytes() >= RECORD_BYTES {
            log.append(state.version.id, batch.payload())?;
            batch.clear();
        }
        batch.push(IMPLICIT_KEYSPACE_ID, entry);
        batch.validate()
    };
    for memtable in state.memtables.iter().rev() {
        let mut cursor = UncoveredCursor::new(Arc::clone(memtable), sequence);
        for (span, _) in cursor.range_tombstones.spans() {
            add_entry(Entry::range_tombstone(&span.encode()))?;
        }
        while let Some(entry) = cursor.entry() {
            add_entry(entry)?;
            cursor.advance()?;
        }
    }
    if batch.is_empty() { Ok(()) } else { log.append(state.version.id, batch.payload()) }
}
