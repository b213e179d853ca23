//! The manifest as plain data, and the effect of each edit on it.

use serde::{Deserialize, Serialize};

use super::edit::EditOperation;
use super::settings::{
    DEFAULT_KEYSPACE, DEFAULT_KEYSPACE_ID, KeyspaceSettings, StoreIdentity, StoreSettings,
};
use crate::base::envelope::NEVER;
use crate::base::limits::MAX_KEY_BYTES;
use crate::base::options::PrefixLength;
use crate::fs::file_name::MAX_FILE_NUMBER;

/// The fields with defaults are missing in format version 1.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Manifest {
    pub identity: StoreIdentity,
    pub settings: StoreSettings,
    /// The edits that have been applied since the store was created.
    #[serde(default)]
    pub edit_count: u64,
    pub next_file: u64,
    pub next_keyspace: u32,
    #[serde(default)]
    pub next_run: u64,
    /// Oldest first.
    pub logs: Vec<LogRecord>,
    /// In the order of their ids.
    pub keyspaces: Vec<KeyspaceRecord>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct LogRecord {
    pub number: u64,
    /// The length of a sealed log. A log of another length has lost synced data.
    pub sealed_bytes: Option<u64>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct KeyspaceRecord {
    pub id: u32,
    pub name: String,
    pub settings: KeyspaceSettings,
    /// Newest first.
    pub runs: Vec<RunRecord>,
    /// The number of the file with its range tombstones.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub range_tombstones: Option<u64>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct RunRecord {
    #[serde(default)]
    pub id: u64,
    pub level: u32,
    /// In key order.
    pub tables: Vec<TableRecord>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct TableRecord {
    pub number: u64,
    pub checksum: u32,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub lower_bound: Option<Vec<u8>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub recency: Option<u64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub applied_deletes: Option<u64>,
}

/// What one [`EditOperation`] changed.
#[derive(Default)]
pub(crate) struct OperationEffect {
    pub keyspace_id: Option<u32>,
    pub run_id: Option<u64>,
    /// The tables that left a run, or that could not join one.
    pub removed_tables: Vec<TableRecord>,
    pub removed_logs: Vec<u64>,
    /// The number of a range tombstone file that left the store, or could not join it.
    pub removed_range_tombstones: Option<u64>,
}

impl Manifest {
    /// The manifest of an empty store.
    pub fn new(identity: StoreIdentity, settings: StoreSettings) -> Self {
        let (id, name) = (DEFAULT_KEYSPACE_ID, DEFAULT_KEYSPACE.into());
        Self {
            identity,
            settings,
            edit_count: 0,
            next_file: 1,
            next_keyspace: id + 1,
            next_run: 0,
            logs: Vec::new(),
            keyspaces: vec![KeyspaceRecord::new(id, name)],
        }
    }

    /// Gives the runs of a version 1 manifest their ids.
    pub fn assign_run_ids(&mut self) {
        self.next_run = 0;
        for run in self.keyspaces.iter_mut().flat_map(|keyspace| keyspace.runs.iter_mut().rev()) {
            run.id = self.next_run;
            self.next_run += 1;
        }
    }

    /// Applies `operation`, or returns why it does not fit this manifest.
    pub fn apply_operation(
        &mut self,
        operation: &EditOperation,
    ) -> Result<OperationEffect, String> {
        let mut effect = OperationEffect::default();
        match *operation {
            EditOperation::SetSettings(settings) => self.settings = settings,
            EditOperation::AddLog { number } => {
                self.logs.push(LogRecord { number, sealed_bytes: None });
            }
            EditOperation::RetireLogs { number } => {
                let retired = self.logs.extract_if(.., |log| log.number <= number);
                effect.removed_logs = retired.map(|log| log.number).collect();
            }
            EditOperation::CreateKeyspace { ref name } => {
                let id = self.next_keyspace;
                self.next_keyspace = id.checked_add(1).ok_or("next_keyspace overflows")?;
                self.keyspaces.push(KeyspaceRecord::new(id, name.clone()));
                effect.keyspace_id = Some(id);
            }
            EditOperation::ConfigureKeyspace {
                keyspace,
                compression,
                prefix_length,
                ttl_millis,
                large_value_bytes,
            } => {
                if let Some(KeyspaceRecord { settings, .. }) =
                    self.get_keyspace_mut(keyspace, &mut effect)
                {
                    *settings = KeyspaceSettings {
                        compression,
                        prefix_length,
                        ttl_millis,
                        large_value_bytes,
                    };
                }
            }
            EditOperation::DropKeyspace { keyspace } => {
                if let Some(index) = self.find_keyspace(keyspace) {
                    let KeyspaceRecord { runs, range_tombstones, .. } =
                        self.keyspaces.remove(index);
                    effect.removed_range_tombstones = range_tombstones;
                    effect.removed_tables = runs.into_iter().flat_map(|run| run.tables).collect();
                    effect.keyspace_id = Some(keyspace);
                }
            }
            EditOperation::SetRangeTombstones { keyspace, number } => {
                let record = self.get_keyspace_mut(keyspace, &mut effect);
                effect.removed_range_tombstones =
                    record.map_or(Some(number), |record| record.range_tombstones.replace(number));
            }
            EditOperation::RemoveRangeTombstones { keyspace, number } => {
                let record = self.get_keyspace_mut(keyspace, &mut effect);
                effect.removed_range_tombstones =
                    record.and_then(|record| record.range_tombstones.take_if(|n| *n == number));
            }
            EditOperation::AddRun { keyspace, ref tables } => {
                let run = self.next_run;
                self.next_run = run.checked_add(1).ok_or("next_run overflows")?;
                let (level, start, removed, tables) = (0, 0, 0, tables.clone());
                let splice =
                    EditOperation::SpliceRun { keyspace, run, level, start, removed, tables };
                return self.apply_operation(&splice);
            }
            EditOperation::SpliceRun { keyspace, run, level, start, removed, ref tables } => {
                effect.removed_tables = match self.get_keyspace_mut(keyspace, &mut effect) {
                    Some(record) => record.splice_run(run, level, start, removed, tables)?,
                    None => tables.clone(),
                };
                effect.run_id = Some(run);
            }
        }
        Ok(effect)
    }

    /// Returns keyspace `id` for an update, and records it in `effect`.
    fn get_keyspace_mut(
        &mut self,
        id: u32,
        effect: &mut OperationEffect,
    ) -> Option<&mut KeyspaceRecord> {
        let index = self.find_keyspace(id)?;
        effect.keyspace_id = Some(id);
        Some(&mut self.keyspaces[index])
    }

    pub fn find_keyspace(&self, id: u32) -> Option<usize> {
        self.keyspaces.binary_search_by_key(&id, |keyspace| keyspace.id).ok()
    }

    /// Rejects what no store would have written, although the checksums hold.
    pub fn validate_invariants(&self) -> Result<(), &'static str> {
        let check = |holds: bool, violation| if holds { Ok(()) } else { Err(violation) };
        let ids = self.keyspace_ids().chain([self.next_keyspace]);
        check(self.keyspace_ids().next() == Some(DEFAULT_KEYSPACE_ID), "no default keyspace")?;
        check(ids.is_sorted_by(|a, b| a < b), "keyspace ids do not ascend")?;
        let mut numbers: Vec<u64> = self.file_numbers().collect();
        numbers.sort_unstable();
        numbers.extend([self.next_file, 2 * MAX_FILE_NUMBER]);
        check(numbers.is_sorted_by(|a, b| a < b), "a file number is repeated or out of range")?;
        check(self.next_run.max(self.edit_count) < MAX_FILE_NUMBER, "a counter is out of range")?;
        check(self.logs.is_sorted_by_key(|log| log.number), "log numbers do not ascend")?;
        check(self.settings.filter_budget.validate().is_ok(), "filter_budget is out of range")?;
        for keyspace in &self.keyspaces {
            let run_ids = [self.next_run].into_iter().chain(keyspace.runs.iter().map(|run| run.id));
            check(run_ids.is_sorted_by(|a, b| a > b), "run ids do not descend")?;
            if let PrefixLength::Fixed(bytes) = keyspace.settings.prefix_length {
                check((1..=MAX_KEY_BYTES).contains(&bytes), "prefix_length is out of range")?;
            }
            check(keyspace.settings.ttl_millis < Some(NEVER), "ttl_millis is out of range")?;
        }
        Ok(())
    }

    /// The numbers of its tables, logs and range tombstone files.
    pub fn file_numbers(&self) -> impl Iterator<Item = u64> {
        let logs = self.logs.iter().map(|log| log.number);
        let tombstones = self.keyspaces.iter().filter_map(|keyspace| keyspace.range_tombstones);
        self.tables().map(|table| table.number).chain(logs).chain(tombstones)
    }

    pub fn tables(&self) -> impl Iterator<Item = &TableRecord> {
        self.keyspaces.iter().flat_map(|keyspace| &keyspace.runs).flat_map(|run| &run.tables)
    }

    pub fn keyspace_ids(&self) -> impl Iterator<Item = u32> {
        self.keyspaces.iter().map(|keyspace| keyspace.id)
    }
}

impl KeyspaceRecord {
    fn new(id: u32, name: String) -> Self {
        Self { id, name, settings: Default::default(), runs: Vec::new(), range_tombstones: None }
    }

    /// Applies [`EditOperation::SpliceRun`] and returns the removed tables.
    fn splice_run(
        &mut self,
        id: u64,
        level: u32,
        start: usize,
        removed_count: usize,
        inserted: &[TableRecord],
    ) -> Result<Vec<TableRecord>, String> {
        let index = self.runs.binary_search_by(|run| id.cmp(&run.id)).unwrap_or_else(|index| {
            self.runs.insert(index, RunRecord { id, level, tables: Vec::new() });
            index
        });
        let run = &mut self.runs[index];
        let (end, table_count) = (start.saturating_add(removed_count), run.tables.len());
        if end > table_count {
            return Err(format!(
                "cannot remove tables {start}..{end} of {table_count} in run {id}"
            ));
        }
        run.level = level;
        let removed = run.tables.splice(start..end, inserted.iter().cloned()).collect();
        if run.tables.is_empty() {
            self.runs.remove(index);
        }
        Ok(removed)
    }
}
