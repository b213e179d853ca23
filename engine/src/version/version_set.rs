//! The current version and its manifest, and the only way to change them.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use super::edit::{EditOperation, VersionEdit};
use super::manifest::{KeyspaceRecord, Manifest, RunRecord};
use super::manifest_file::{ManifestWriter, is_edit_discarded};
use super::range_tombstones::RangeTombstones;
use super::run::Run;
use super::state::{KeyspaceVersion, Version};
use super::table_file::{TableFile, TableRef};
use super::table_store::TableStore;
use crate::base::error::{Error, Result};
use crate::fs::file_name::FileName;

/// The difference that an edit made. Its size follows the edit, not the store.
#[derive(Default)]
pub(crate) struct VersionChange {
    pub version: Version,
    /// The keyspaces that were created, changed or dropped.
    pub keyspace_ids: Vec<u32>,
    /// The tables that joined a run: new ones, moved ones and slices.
    pub inserted_tables: Vec<InsertedTable>,
    /// The numbers of the tables that left the store.
    pub retired_tables: Vec<u64>,
    /// The numbers of the logs that the caller is to delete.
    pub retired_logs: Vec<u64>,
}

#[derive(Clone, Copy)]
pub(crate) struct InsertedTable {
    pub keyspace_id: u32,
    pub run_id: u64,
    pub number: u64,
}

pub(crate) struct VersionSet {
    pub(super) tables: Arc<TableStore>,
    pub(super) manifest: Manifest,
    pub(super) current: Version,
    /// The tables of `current`, by number.
    pub(super) files: HashMap<u64, Arc<TableFile>>,
    /// `None` in a read-only store, whose edits stay in memory.
    writer: Option<ManifestWriter>,
    /// After a failed write it is unknown which edits are on disk, so none may follow.
    failure: Option<Error>,
}

impl VersionSet {
    /// Opens the tables of `manifest`.
    pub fn open(tables: Arc<TableStore>, manifest: Manifest) -> Result<Self> {
        let files = tables.open_tables(&manifest.tables().collect::<Vec<_>>())?;
        files.values().for_each(|file| file.set_blobs_live(true));
        let current = Version { settings: manifest.settings, ..Version::default() };
        let mut set = Self { tables, manifest, current, files, writer: None, failure: None };
        for id in set.manifest.keyspace_ids().collect::<Vec<_>>() {
            set.rebuild_keyspace(id, &HashSet::new(), &[])?;
        }
        Ok(set)
    }

    /// Makes later edits durable. With `rewrite`, the manifest is first replaced by a snapshot.
    pub fn enable_writes(&mut self, rewrite: bool) -> Result<()> {
        let writer = self.writer.insert(ManifestWriter::open(&self.tables.directory)?);
        let write = || writer.rewrite(&self.tables.directory, &self.manifest);
        if rewrite { self.tables.reserve.write_metadata(write) } else { Ok(()) }
    }

    pub fn current(&self) -> &Version {
        &self.current
    }

    pub fn manifest(&self) -> &Manifest {
        &self.manifest
    }

    /// Whether an error has left the manifest on disk in an unknown state.
    pub fn has_failed(&self) -> bool {
        self.failure.is_some()
    }

    /// Applies `edit` and makes it durable. After an error it has had no effect, unless
    /// [`Self::has_failed`].
    pub fn log_and_apply(&mut self, edit: VersionEdit) -> Result<VersionChange> {
        if let Some(failure) = &self.failure {
            return Err(Error::Halted(Box::new(failure.clone())));
        }
        // The keyspaces can be restored from `current`, so a commit need not copy them.
        let keyspaces = std::mem::take(&mut self.manifest.keyspaces);
        let previous = self.manifest.clone();
        self.manifest.keyspaces = keyspaces;
        let new_tombstone_numbers: Vec<_> =
            edit.new_range_tombstones.iter().map(|file| file.number).collect();
        self.apply_edit(edit).inspect_err(|error| {
            if !is_edit_discarded(error) {
                return self.failure = Some(error.clone());
            }
            let keyspaces = self.current.keyspaces.values().map(|keyspace| keyspace.to_record());
            self.manifest = Manifest { keyspaces: keyspaces.collect(), ..previous };
            let directory = &self.tables.directory;
            for number in new_tombstone_numbers {
                directory.discard_file(&directory.path(FileName::RangeTombstones(number)));
            }
        })
    }

    fn apply_edit(
        &mut self,
        VersionEdit { operations, new_files, new_range_tombstones }: VersionEdit,
    ) -> Result<VersionChange> {
        let mut change = VersionChange::default();
        let (mut changed_runs, mut removed_tables) = (HashSet::new(), BTreeMap::new());
        let mut removed_range_tombstones = Vec::new();
        for operation in &operations {
            let effect = self.manifest.apply_operation(operation);
            let effect = effect.map_err(|reason| self.create_error(reason))?;
            change.keyspace_ids.extend(effect.keyspace_id);
            change.retired_logs.extend(effect.removed_logs);
            removed_range_tombstones.extend(effect.removed_range_tombstones);
            removed_tables.extend(effect.removed_tables.iter().map(|t| (t.number, t.recency)));
            if let Some((keyspace_id, run_id)) = effect.keyspace_id.zip(effect.run_id) {
                changed_runs.insert(run_id);
                let numbers = operation.inserted_tables().iter().map(|table| table.number);
                let inserted = numbers.map(|number| InsertedTable { keyspace_id, run_id, number });
                change.inserted_tables.extend(inserted);
            }
        }
        let written =
            self.write_edit(&operations, !new_files.is_empty() || !new_range_tombstones.is_empty());
        // After other failures the manifest on disk may name the new files nevertheless.
        if !written.as_ref().is_err_and(is_edit_discarded) {
            new_files.iter().for_each(|file| self.tables.deleter.mark_live(file.number));
        }
        written?;

        new_files.iter().for_each(|file| file.set_blobs_live(true));
        self.files.extend(new_files.into_iter().map(|file| (file.number, file)));
        change.inserted_tables.iter().for_each(|table| _ = removed_tables.remove(&table.number));
        for (number, recency) in removed_tables {
            self.tables.deleter.mark_obsolete(number, recency);
            if let Some(file) = self.files.remove(&number) {
                file.set_blobs_live(false);
                self.tables.deleter.record_retirement(&file);
            }
            change.retired_tables.push(number);
        }
        for number in removed_range_tombstones {
            self.tables.deleter.retire_range_tombstones(number, self.tables.next_file_number());
        }
        change.keyspace_ids.dedup();
        for &id in &change.keyspace_ids {
            self.rebuild_keyspace(id, &changed_runs, &new_range_tombstones)?;
        }
        self.current.settings = self.manifest.settings;
        Ok(VersionChange { version: self.current.clone(), ..change })
    }

    fn write_edit(&mut self, operations: &[EditOperation], has_new_files: bool) -> Result<()> {
        let Some(writer) = &mut self.writer else { return Ok(()) };
        let directory = &self.tables.directory;
        if has_new_files || operations.iter().any(|op| matches!(op, EditOperation::AddLog { .. })) {
            // The manifest must not become durable before the names of the files that it lists.
            directory.sync()?;
        }
        self.manifest.edit_count += 1;
        self.manifest.next_file = self.tables.next_file_number();

        let written = self.tables.reserve.write_metadata(|| {
            match writer.write_edit(directory, &self.manifest, operations) {
                Err(error) if is_edit_discarded(&error) => Err(error),
                // No other failure may be retried.
                result => Ok(result),
            }
        });
        written.flatten()
    }

    /// Brings keyspace `id` of the current version up to date with the manifest. It reuses the runs
    /// that are not among `changed_runs`, unless the range tombstones have changed.
    pub(super) fn rebuild_keyspace(
        &mut self,
        id: u32,
        changed_runs: &HashSet<u64>,
        new_range_tombstones: &[Arc<RangeTombstones>],
    ) -> Result<()> {
        let old = self.current.keyspaces.get(id);
        let build_keyspace = |index: usize| {
            let KeyspaceRecord { name, settings, runs, range_tombstones: number, .. } =
                &self.manifest.keyspaces[index];
            let old_tombstones = old.and_then(|old| old.range_tombstones.as_ref());
            let loaded = old_tombstones.into_iter().chain(new_range_tombstones);
            let range_tombstones =
                number.map(|n| self.load_range_tombstones(n, loaded)).transpose()?;
            let old = old.filter(|_| old_tombstones.map(|file| file.number) == *number);
            let runs =
                runs.iter().map(|record| match old.and_then(|old| old.find_run(record.id)) {
                    Some(run) if !changed_runs.contains(&record.id) => Ok(Arc::clone(run)),
                    _ => self.build_run(record, range_tombstones.as_deref()),
                });
            let runs = runs.collect::<Result<_>>()?;
            Ok(KeyspaceVersion {
                id,
                name: name.as_str().into(),
                settings: *settings,
                runs,
                range_tombstones,
            })
        };
        let keyspace = self.manifest.find_keyspace(id).map(build_keyspace).transpose()?;
        self.current.set_keyspace(id, keyspace);
        Ok(())
    }

    /// Reads file `number`, unless it is among `loaded`.
    fn load_range_tombstones<'a>(
        &self,
        number: u64,
        mut loaded: impl Iterator<Item = &'a Arc<RangeTombstones>>,
    ) -> Result<Arc<RangeTombstones>> {
        let identity = self.tables.identity.get_file_identity(number);
        let read = || RangeTombstones::read_file(&self.tables.directory, number, Some(identity));
        loaded.find(|file| file.number == number).cloned().map_or_else(|| read().map(Arc::new), Ok)
    }

    fn build_run(
        &self,
        RunRecord { id, level, tables }: &RunRecord,
        tombstones: Option<&RangeTombstones>,
    ) -> Result<Arc<Run>> {
        let tables = tables.iter().map(|record| {
            let table = TableRef::from_record(Arc::clone(self.files.get(&record.number)?), record);
            (table.file.first_key()..=table.max_key())
                .contains(&table.min_key())
                .then(|| table.with_tombstones(tombstones.map(|file| &file.ranges)))
        });
        match tables.collect::<Option<Box<[_]>>>() {
            Some(tables)
                if !tables.is_empty() && tables.is_sorted_by(|a, b| a.max_key() < b.min_key()) =>
            {
                Ok(Arc::new(Run::new(*id, *level, tables)))
            }
            _ => {
                Err(self.create_error(format!("run {id} is empty, or its tables are out of order")))
            }
        }
    }

    fn create_error(&self, reason: String) -> Error {
        Error::corrupt(&self.tables.directory.path(FileName::Manifest), 0, reason)
    }

    /// Releases all tables. Unless a write has failed or `is_clean` is false, it first folds the
    /// edits into a snapshot.
    pub fn close(&mut self, is_clean: bool) -> Result<()> {
        let writer = self.writer.take().filter(|_| is_clean && self.failure.is_none());
        self.failure = Some(Error::Closed);
        (self.files, self.current.keyspaces) = Default::default();
        let closed =
            writer.map_or(Ok(()), |writer| writer.close(&self.tables.directory, &self.manifest));
        closed.or_else(Error::ignore_exhaustion)
    }
}
