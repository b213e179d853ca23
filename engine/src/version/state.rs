//! The immutable in-memory state of a store's tables.

use std::sync::Arc;

use bytes::Bytes;
use tamis_filters::FilterLayout;

use super::blob_file::find_blob_reader;
use super::keyspace_map::KeyspaceMap;
use super::manifest::{KeyspaceRecord, RunRecord};
use super::range_tombstones::RangeTombstones;
use super::run::Run;
use super::settings::{KeyspaceSettings, StoreSettings};
use super::table_file::{TableFile, TableRef};
use crate::base::envelope::BlobPointer;
use crate::base::error::Result;
use crate::base::hooks::TableInfo;
use crate::base::options::FilterBudget;
use crate::blob::BlobReader;

/// The headers and padding of filters take at most this fraction of a budget in bits per key.
const MAX_OVERHEAD_DIVISOR: u64 = 16;

/// The settings and runs of one keyspace.
pub(crate) struct KeyspaceVersion {
    pub id: u32,
    pub name: Arc<str>,
    pub settings: KeyspaceSettings,
    /// Newest first. None is empty.
    pub runs: Vec<Arc<Run>>,
    /// Readers need only the part of them that each table has as its `deleted_ranges`.
    pub range_tombstones: Option<Arc<RangeTombstones>>,
}

impl KeyspaceVersion {
    /// Newest run first.
    pub fn tables(&self) -> impl Iterator<Item = (&Run, &TableRef)> {
        self.runs.iter().flat_map(|run| run.tables.iter().map(move |table| (&**run, table)))
    }

    fn count_tables(&self) -> u64 {
        self.runs.iter().map(|run| run.tables.len() as u64).sum()
    }

    pub fn entry_count(&self) -> u64 {
        self.runs.iter().map(|run| run.entry_count).sum()
    }

    pub fn stored_bytes(&self) -> u64 {
        self.runs.iter().map(|run| run.stored_bytes).sum()
    }

    pub fn find_run(&self, run_id: u64) -> Option<&Arc<Run>> {
        self.runs.iter().find(|run| run.id == run_id)
    }

    /// The file that `pointer`, from an entry in one of the runs, points into.
    pub fn get_blob_reader(&self, pointer: BlobPointer) -> Result<&BlobReader> {
        find_blob_reader(self.runs.iter().map(|run| &*run.blob_files), pointer)
    }

    pub fn read_blob(&self, pointer: BlobPointer) -> Result<Bytes> {
        self.get_blob_reader(pointer)?.scan_value(pointer)
    }

    /// Describes a table of this keyspace at `level` to hooks.
    pub fn describe_table<'a>(&'a self, level: u32, file: &'a TableFile) -> TableInfo<'a> {
        TableInfo {
            keyspace: &self.name,
            number: file.number,
            level,
            keys: file.entry_count(),
            first_key: file.first_key(),
            last_key: file.last_key(),
        }
    }

    pub fn to_record(&self) -> KeyspaceRecord {
        let runs = self.runs.iter().map(|run| {
            let tables = run.tables.iter().map(TableRef::to_record).collect();
            RunRecord { id: run.id, level: run.level, tables }
        });
        let (name, runs) = (self.name.to_string(), runs.collect());
        let range_tombstones = self.range_tombstones.as_ref().map(|file| file.number);
        KeyspaceRecord { id: self.id, name, settings: self.settings, runs, range_tombstones }
    }
}

/// All keyspaces after one commit. A clone shares nearly all of its memory.
#[derive(Clone, Default)]
pub(crate) struct Version {
    pub settings: StoreSettings,
    pub keyspaces: KeyspaceMap<Arc<KeyspaceVersion>>,
    /// The entries in all tables.
    pub entry_count: u64,
    /// The size of all tables and of their values in blob files.
    pub stored_bytes: u64,
    pub run_count: usize,
    pub table_count: u64,
}

impl Version {
    /// Inserts or replaces keyspace `id`, or with `None` removes it.
    pub fn set_keyspace(&mut self, id: u32, keyspace: Option<KeyspaceVersion>) {
        if let Some(old) = self.keyspaces.get(id) {
            self.entry_count -= old.entry_count();
            self.stored_bytes -= old.stored_bytes();
            self.run_count -= old.runs.len();
            self.table_count -= old.count_tables();
        }
        if let Some(new) = &keyspace {
            self.entry_count += new.entry_count();
            self.stored_bytes += new.stored_bytes();
            self.run_count += new.runs.len();
            self.table_count += new.count_tables();
        }
        self.keyspaces.set(id, keyspace.map(Arc::new));
    }

    /// A budget in bits per key grows by what the filters' headers and padding would take of it beyond
    /// `1 / MAX_OVERHEAD_DIVISOR`, so that small tables get the rate of their bits.
    pub fn filter_budget_bytes(&self) -> u64 {
        let StoreSettings { filter_budget, filter_kind, .. } = self.settings;
        let nominal_bytes = filter_budget.bytes(self.entry_count);
        let FilterBudget::BitsPerKey(bits) = filter_budget else { return nominal_bytes };
        let mean_key_count = self.entry_count.checked_div(self.table_count).unwrap_or(0);
        let bytes_per_table =
            FilterLayout::estimate_resident_bytes(filter_kind, mean_key_count, bits);
        let required_bytes = bytes_per_table.saturating_mul(self.table_count);
        nominal_bytes.max(required_bytes.saturating_sub(nominal_bytes / MAX_OVERHEAD_DIVISOR))
    }
}
