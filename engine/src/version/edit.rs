//! An atomic change to the manifest.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::manifest::TableRecord;
use super::range_tombstones::RangeTombstones;
use super::settings::StoreSettings;
use super::table_file::{TableFile, TableRef};
use crate::base::compression::Compression;
use crate::base::options::PrefixLength;

/// One step of an edit. A step that names a dropped keyspace has no effect.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum EditOperation {
    SetSettings(StoreSettings),
    AddLog {
        number: u64,
    },
    /// Removes the logs up to and including `number`.
    RetireLogs {
        number: u64,
    },
    /// Gives the keyspace the next unused id.
    CreateKeyspace {
        name: String,
    },
    ConfigureKeyspace {
        keyspace: u32,
        compression: Compression,
        prefix_length: PrefixLength,
        ttl_millis: Option<u64>,
        large_value_bytes: Option<u32>,
    },
    DropKeyspace {
        keyspace: u32,
    },
    /// Replaces the keyspace's range tombstones with those in file `number`.
    SetRangeTombstones {
        keyspace: u32,
        number: u64,
    },
    /// Removes the keyspace's range tombstones, unless another file has replaced `number`.
    RemoveRangeTombstones {
        keyspace: u32,
        number: u64,
    },
    /// Adds the newest run, at level 0 and with the next unused id.
    AddRun {
        keyspace: u32,
        tables: Vec<TableRecord>,
    },
    /// Replaces `removed` tables of a run, from index `start`, with `tables`. A run that becomes
    /// empty is removed, and a missing one is created at the position that its id implies.
    SpliceRun {
        keyspace: u32,
        run: u64,
        level: u32,
        start: usize,
        removed: usize,
        tables: Vec<TableRecord>,
    },
}

impl EditOperation {
    /// The tables that it inserts into a run: new ones, moved ones and slices.
    pub fn inserted_tables(&self) -> &[TableRecord] {
        match self {
            Self::AddRun { tables, .. } | Self::SpliceRun { tables, .. } => tables,
            _ => &[],
        }
    }
}

/// The output of a flush, a compaction step or an administrative call.
#[derive(Default)]
pub(crate) struct VersionEdit {
    pub operations: Vec<EditOperation>,
    /// The tables that no earlier version names.
    pub new_files: Vec<Arc<TableFile>>,
    /// The contents of the files that [`EditOperation::SetRangeTombstones`] names.
    pub new_range_tombstones: Vec<Arc<RangeTombstones>>,
}

impl From<EditOperation> for VersionEdit {
    fn from(operation: EditOperation) -> Self {
        Self { operations: vec![operation], ..Self::default() }
    }
}

impl VersionEdit {
    pub fn set_range_tombstones(&mut self, tombstones: Arc<RangeTombstones>) {
        let (keyspace, number) = (tombstones.keyspace_id, tombstones.number);
        self.operations.push(EditOperation::SetRangeTombstones { keyspace, number });
        self.new_range_tombstones.push(tombstones);
    }

    /// Adds `tables` as the newest run of a keyspace, unless there are none.
    pub fn add_run(&mut self, keyspace: u32, tables: Vec<TableRef>) {
        if !tables.is_empty() {
            let records = tables.iter().map(TableRef::to_record).collect();
            self.operations.push(EditOperation::AddRun { keyspace, tables: records });
            self.new_files.extend(tables.into_iter().map(|table| table.file));
        }
    }
}
