//! Turns sorted entries into the tables of a run, each with its filters.

use std::sync::Arc;

use tamis_filters::FilterKind;

use super::build::{BuildTarget, FilterBuildSession};
use super::filter_set::PendingTableFilters;
use super::planner::TrainingMode;
use super::service::FilterService;
use crate::base::entry::Entry;
use crate::base::envelope::{Envelope, Payload};
use crate::base::error::Result;
use crate::base::hooks::BuildCause;
use crate::base::memory_shares::WriterLimits;
use crate::base::memory_tracker::{MemoryUse, Reservation};
use crate::fs::file_name::FileName;
use crate::table::{IndexDetail, RecoveryMetadata, TableWriter};
use crate::version::KeyspaceVersion;
use crate::version::table_file::TableRef;
use crate::version::table_store::TableStore;
use crate::version::value_separator::ValueSeparator;

/// A table may buffer this much of its keys for its index, even if it is smaller.
const MIN_KEY_BUFFER_BYTES: u64 = 16 << 20;
/// A run of this many entries has over 60 key ranges even at twice the size, which is enough to
/// follow skewed lookups.
const MIN_LARGE_RANGE_RUN_ENTRIES: u64 = 4_000_000;

/// What a [`RunWriter`] is to produce.
#[derive(Clone, Copy)]
pub(crate) struct RunSpec<'a> {
    pub keyspace: &'a KeyspaceVersion,
    pub cause: BuildCause,
    pub level: u32,
    pub recency: u64,
    pub max_table_bytes: u64,
    /// If not 0, the tables are evened out for this total, so that the last one is not tiny.
    pub expected_bytes: u64,
    /// The entries of the whole run, or 0 if that is not known.
    pub expected_entry_count: u64,
}

/// Synced tables that no manifest names yet. Their files are deleted if they are dropped uncommitted.
#[derive(Default)]
pub(crate) struct WrittenTables {
    pub tables: Vec<TableRef>,
    pub filters: Vec<PendingTableFilters>,
    /// What was written to new blob files.
    blob_bytes: u64,
}

impl WrittenTables {
    /// Adds tables whose keys are above all of these.
    pub fn append(&mut self, mut later: Self) {
        self.tables.append(&mut later.tables);
        self.filters.append(&mut later.filters);
        self.blob_bytes += later.blob_bytes;
    }

    pub fn entry_count(&self) -> u64 {
        self.tables.iter().map(|table| table.file.entry_count()).sum()
    }

    pub fn file_bytes(&self) -> u64 {
        self.tables.iter().map(|table| table.file.file_bytes()).sum::<u64>() + self.blob_bytes
    }
}

pub(crate) struct RunWriter<'a> {
    spec: RunSpec<'a>,
    store: &'a TableStore,
    service: &'a FilterService,
    session: FilterBuildSession<'a>,
    /// For the current table.
    limits: WriterLimits,
    max_key_buffer_bytes: u64,
    reservation: Option<Reservation>,
    table_bytes: u64,
    current: Option<TableWriter>,
    /// The number of the table that has been started and is not yet in `written`.
    unfinished_number: Option<u64>,
    separator: ValueSeparator<'a>,
    min_blob_bytes: usize,
    /// Holds the value bytes of an entry that points into a blob file.
    pointer_buffer: Vec<u8>,
    /// Of the keys of the current table. `None` once they have outgrown the memory for them.
    hashes: Option<Vec<u64>>,
    table_entry_count: u64,
    /// At this `table_entry_count` the table ends, or continues without `hashes`.
    next_check_entry_count: u64,
    written: WrittenTables,
    /// The entries in `written`.
    entry_count: u64,
}

impl<'a> RunWriter<'a> {
    pub fn new(service: &'a FilterService, spec: RunSpec<'a>) -> Self {
        // New tables inherit the models of those that they replace.
        service.finish_loading(false);
        let (RunSpec { expected_bytes, max_table_bytes, .. }, limits) =
            (spec, service.tracker.get_writer_limits());
        let even_bytes = expected_bytes.checked_div(expected_bytes.div_ceil(max_table_bytes));
        Self {
            spec,
            store: &service.files.tables,
            service,
            limits,
            max_key_buffer_bytes: 0,
            reservation: None,
            session: FilterBuildSession::new(service, spec.cause, TrainingMode::IfRequired),
            // The margin keeps a slightly low estimate from spilling into one more table.
            table_bytes: even_bytes.map_or(max_table_bytes, |bytes| bytes + max_table_bytes / 8),
            current: None,
            unfinished_number: None,
            separator: ValueSeparator::new(
                &service.files.tables,
                &spec.keyspace.settings,
                max_table_bytes + max_table_bytes / 8,
                limits.chunk_bytes,
            ),
            min_blob_bytes: spec.keyspace.settings.min_blob_bytes(),
            pointer_buffer: Vec::new(),
            hashes: None,
            table_entry_count: 0,
            next_check_entry_count: 0,
            written: WrittenTables::default(),
            entry_count: 0,
        }
    }

    pub fn finished_table_count(&self) -> usize {
        self.written.tables.len()
    }

    /// Adds an entry whose key is above all before it. A large value goes to a blob file.
    #[inline]
    pub fn add_entry(&mut self, entry: Entry) -> Result<()> {
        match entry.value.len() - entry.kind.expiry_bytes() {
            len if len < self.min_blob_bytes || entry.kind.is_blob() => self.add_to_table(entry),
            _ => self.add_separated_entry(entry),
        }
    }

    /// Like [`Self::add_entry`], but writes the value to a new blob file even if it is in one.
    #[inline(never)]
    pub fn add_separated_entry(&mut self, entry: Entry) -> Result<()> {
        let Envelope { expiry, payload } = entry.envelope();
        self.get_current_table()?;
        let pointer = match payload {
            Payload::Inline(value) => self.separator.add_value(value)?,
            Payload::Blob(pointer) => {
                let source = self.spec.keyspace.get_blob_reader(pointer)?;
                self.separator.copy_value(source, pointer)?
            }
        };
        let mut buffer = std::mem::take(&mut self.pointer_buffer);
        let envelope = Envelope { expiry, payload: Payload::Blob(pointer) };
        let result = self.add_to_table(Entry::from_envelope(entry.key, envelope, &mut buffer));
        self.pointer_buffer = buffer;
        result
    }

    /// Returns the unfinished table, after starting one if there is none.
    #[inline(always)]
    fn get_current_table(&mut self) -> Result<&mut TableWriter> {
        match self.current {
            Some(ref mut table) => Ok(table),
            None => self.start_table().map(|table| self.current.insert(table)),
        }
    }

    #[inline]
    fn add_to_table(&mut self, entry: Entry) -> Result<()> {
        let table = self.get_current_table()?;
        table.add(entry)?;
        let (data_bytes, key_buffer_bytes) = (table.data_bytes(), table.buffered_key_bytes());
        if let Some(hashes) = &mut self.hashes {
            hashes.push(self.service.files.hasher.hash(entry.key));
        }
        self.table_entry_count += 1;
        let is_full = data_bytes >= self.table_bytes
            || key_buffer_bytes >= self.max_key_buffer_bytes
            || self.table_entry_count >= self.next_check_entry_count
                && !self.continue_without_hashes();
        if is_full { self.finish_table() } else { Ok(()) }
    }

    /// Under a memory limit, a table that ended with the memory for its hashes would be small, and small
    /// tables take more metadata and longer to open. Returns whether the current one can continue.
    #[cold]
    fn continue_without_hashes(&mut self) -> bool {
        self.next_check_entry_count = self.limits.max_streamed_entry_count;
        let can_continue = self.service.filter_kind == FilterKind::Auto
            && self.service.hooks.policy.is_none()
            && self.table_entry_count < self.next_check_entry_count;
        self.hashes.take_if(|_| can_continue);
        can_continue
    }

    /// Sizes the next table for the memory limit, which may have changed since the last one.
    fn reserve_table_memory(&mut self) {
        self.reservation = None;
        self.limits = self.service.tracker.get_writer_limits();
        self.max_key_buffer_bytes = self.table_bytes.max(MIN_KEY_BUFFER_BYTES);
        (self.table_entry_count, self.next_check_entry_count) = (0, self.limits.max_entry_count);
        let hashes = self.hashes.get_or_insert_default();
        hashes.clear();
        if self.service.tracker.limit_bytes().is_none() {
            return;
        }
        if self.spec.expected_entry_count > 0 {
            self.limits = self.limits.with_max_entry_count(self.spec.expected_entry_count);
        }
        self.next_check_entry_count =
            self.limits.get_hashed_entry_count(self.service.filter_kind == FilterKind::Auto);
        self.max_key_buffer_bytes = self.limits.max_key_buffer_bytes();
        *hashes = Vec::new();
        self.reservation =
            self.service.reserve_memory(MemoryUse::TableWriter, self.limits.memory_bytes());
        hashes.reserve_exact(self.next_check_entry_count as usize);
    }

    #[cold]
    fn start_table(&mut self) -> Result<TableWriter> {
        self.reserve_table_memory();
        let (TableStore { directory, identity, .. }, keyspace) = (self.store, self.spec.keyspace);
        let number = *self.unfinished_number.insert(self.store.allocate_file_number());
        self.store.deleter.mark_obsolete(number, None);
        self.separator.table_number = number;
        let metadata = RecoveryMetadata {
            keyspace_id: keyspace.id,
            keyspace_name: Arc::clone(&keyspace.name),
            recency: self.spec.recency,
        };
        let (path, identity) =
            (directory.temp_path(FileName::Table(number)), identity.get_file_identity(number));
        TableWriter::create(
            &*directory.fs,
            &path,
            identity,
            keyspace.settings.compression,
            &metadata,
            self.limits.chunk_bytes,
        )
    }

    #[cold]
    fn finish_table(&mut self) -> Result<()> {
        let Some((mut table, number)) = self.current.take().zip(self.unfinished_number) else {
            return Ok(());
        };
        self.separator.finish_file()?;
        self.written.blob_bytes = self.separator.written_bytes();
        self.entry_count += self.table_entry_count;
        let run_entry_count = self.spec.expected_entry_count.max(self.entry_count);
        let has_solver_memory = self.reservation.is_none()
            || self.hashes.is_none() && self.limits.fits_large_ranges(self.table_entry_count);
        if run_entry_count >= MIN_LARGE_RANGE_RUN_ENTRIES && has_solver_memory {
            table.enable_large_ranges();
        }
        let (checksum, directory) = (table.finish()?, &self.store.directory);
        directory
            .rename_file(&directory.temp_path(FileName::Table(number)), FileName::Table(number))?;
        let file = self.store.open_table(number, checksum)?;
        self.unfinished_number = None;
        if self.service.tracker.limit_bytes().is_none() {
            file.set_index_detail(IndexDetail::Blocks)?;
        }
        self.store.add_written_bytes(file.file_bytes());

        let RunSpec { keyspace, level, .. } = self.spec;
        let target = BuildTarget { keyspace, level, run_entry_count, file: &file };
        let hash_bytes =
            self.hashes.as_ref().map_or(0, |hashes| hashes.capacity() * size_of::<u64>());
        let free_bytes = self.limits.get_build_bytes().saturating_sub(hash_bytes as u64);
        self.written.filters.push(self.session.build_filters(
            target,
            self.hashes.as_deref(),
            free_bytes,
        )?);
        self.written.tables.push(TableRef::new(file));
        Ok(())
    }

    pub fn finish(mut self) -> Result<WrittenTables> {
        self.finish_table().map(|()| std::mem::take(&mut self.written))
    }
}

impl Drop for RunWriter<'_> {
    fn drop(&mut self) {
        if let Some(number) = self.unfinished_number {
            let directory = &self.store.directory;
            directory.discard_file(&directory.temp_path(FileName::Table(number)));
            self.store.deleter.delete_if_obsolete(number);
        }
    }
}
