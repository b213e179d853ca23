//! The first load of filters and indexes after a store is opened.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::filter_set::PendingTableFilters;
use super::service::FilterService;
use crate::base::error::ignore_missing;
use crate::base::events::Event;
use crate::fs::file_name::FileName;
use crate::version::Version;
use crate::version::table_file::TableFile;
use crate::version::version_set::{InsertedTable, VersionChange};

/// Whether the filter files of the opened version have been put to use.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum LoadState {
    /// With `opens_files` false the files are outdated, and are rebuilt instead.
    Pending {
        opens_files: bool,
    },
    Loaded,
}

impl FilterService {
    /// Registers all tables of `version` without reading a file. Until [`Self::finish_loading`] their
    /// filters answer "maybe".
    pub fn register_version(&self, version: Version, opens_files: bool) {
        let (mut change, mut pending) = (VersionChange::default(), Vec::new());
        for keyspace in version.keyspaces.values() {
            change.keyspace_ids.push(keyspace.id);
            for (run, table) in keyspace.tables() {
                let (keyspace_id, number) = (keyspace.id, table.file.number);
                change.inserted_tables.push(InsertedTable { keyspace_id, run_id: run.id, number });
                pending.push(PendingTableFilters::new(&table.file));
            }
        }
        self.set.lock().apply_change(&VersionChange { version, ..change }, pending, &[]);
        *self.load_state.lock() = LoadState::Pending { opens_files };
    }

    /// Cuts short the loading and resizing of filters and indexes, now and from now on.
    pub fn cancel_loading(&self) {
        self.is_closing.store(true, Relaxed);
    }

    pub fn is_loaded(&self) -> bool {
        *self.load_state.lock() == LoadState::Loaded
    }

    /// Opens the filter files, restores their weights and divides the memory, or waits for the thread
    /// that is doing so. With `is_cancellable`, it returns early if the store is closing.
    pub fn finish_loading(&self, is_cancellable: bool) {
        let mut state = self.load_state.lock();
        let LoadState::Pending { opens_files } = *state else { return };
        let version = self.set.lock().version().clone();
        let mut range_numbers = self.list_range_files();
        for keyspace in version.keyspaces.values().filter(|_| opens_files) {
            for (_, table) in keyspace.tables() {
                if is_cancellable && self.is_closing.load(Relaxed) {
                    return;
                }
                let pending = self.open_filters(&table.file, &mut range_numbers);
                self.set.lock().install_filters(&pending);
            }
        }
        let saved_weights = self.read_weights();
        let mut set = self.set.lock();
        range_numbers.retain(|number| set.registry.tables.contains_key(number));
        range_numbers.into_iter().for_each(|number| set.remove_range_filter(number));
        saved_weights.into_iter().for_each(|saved| set.restore_weights(saved));
        self.run_rebalance(&mut set);
        *state = LoadState::Loaded;
    }

    /// Returns the numbers of the tables that have the file of a range filter. The prefix filters of
    /// format 1, which no scan uses, are marked as obsolete.
    fn list_range_files(&self) -> HashSet<u64> {
        let listing = self.files.tables.directory.list_files();
        let names = listing.inspect_err(|error| tracing::warn!(%error)).unwrap_or_default().files;
        let prefix_files = names.iter().filter(|name| matches!(name, FileName::PrefixFilter(_)));
        self.set.lock().obsolete_files.extend(prefix_files);
        let range_files = names.iter().filter(|name| matches!(name, FileName::RangeFilter(_)));
        range_files.filter_map(|name| name.number()).collect()
    }

    /// Opens the filters of the tables that `change` adds, which another process has written. With
    /// `opens_files` false they are left to be rebuilt.
    pub fn open_new_filters(
        &self,
        change: &VersionChange,
        opens_files: bool,
    ) -> Vec<PendingTableFilters> {
        let set = self.set.lock();
        let numbers = change.inserted_tables.iter().map(|table| table.number);
        let numbers: HashSet<u64> =
            numbers.filter(|n| !set.registry.tables.contains_key(n)).collect();
        drop(set);
        let keyspaces =
            change.keyspace_ids.iter().filter_map(|&id| change.version.keyspaces.get(id));
        let tables = keyspaces.flat_map(|keyspace| keyspace.tables()).map(|(_, table)| &table.file);
        // Trying each range filter costs less than listing the directory.
        let mut range_numbers = numbers.clone();
        let filters =
            tables.filter(|file| numbers.contains(&file.number)).map(|file| match opens_files {
                true => self.open_filters(file, &mut range_numbers),
                false => PendingTableFilters::new(file),
            });
        filters.collect()
    }

    /// A file that is unusable is reported and left out. The table's number is removed from
    /// `range_numbers` if its range filter is usable.
    fn open_filters(
        &self,
        table: &Arc<TableFile>,
        range_numbers: &mut HashSet<u64>,
    ) -> PendingTableFilters {
        let (mut pending, number) = (PendingTableFilters::new(table), table.number);
        let report = |name, cause| {
            let path = self.files.tables.directory.path(name);
            self.events.record_event(Event::FilterUnusable { path, cause });
        };
        match self.files.open_file(table) {
            Ok(file) if file.has_unknown_model => {
                report(FileName::Filter(number), "its model is unknown".into())
            }
            Ok(file) => pending.key_filter = Some(file),
            Err(error) => report(FileName::Filter(number), error.to_string()),
        }
        if range_numbers.contains(&number) {
            // A writer beside a read-only store may have dropped the filter since the listing.
            match ignore_missing(self.files.open_range_file(table)) {
                Ok(file) => {
                    pending.range_filter = file;
                    range_numbers.remove(&number);
                }
                Err(error) => report(FileName::RangeFilter(number), error.to_string()),
            }
        }
        pending
    }
}
