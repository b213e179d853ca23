//! Opens as much of a store as can be opened, and records the rest as corrupt.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::Path;
use std::sync::Arc;

use super::Damage;
use crate::base::error::{Error, Result};
use crate::base::options::Options;
use crate::base::range_map::RangeMap;
use crate::fs::directory::Directory;
use crate::fs::file_name::FileName;
use crate::version::manifest::{KeyspaceRecord, Manifest, TableRecord};
use crate::version::manifest_file::read_manifest;
use crate::version::obsolete_files::check_manifest_is_current;
use crate::version::range_tombstones::RangeTombstones;
use crate::version::recovery::{
    LogReplayer, READ_ONLY_ATTEMPTS, check_not_unfinished, contains_store, read_live_log,
};
use crate::version::settings::{
    DEFAULT_KEYSPACE, DEFAULT_KEYSPACE_ID, KeyspaceSettings, StoreIdentity,
};
use crate::version::table_file::TableRef;
use crate::version::table_store::TableStore;
use crate::wal::LogEnd;

pub(super) struct StoreInventory {
    pub tables: Arc<TableStore>,
    /// Without it the rest is put together from the tables' recovery metadata.
    pub manifest: Option<Manifest>,
    pub keyspaces: Vec<FoundKeyspace>,
    /// Oldest first.
    pub logs: Vec<FoundLog>,
    pub damage: Vec<Damage>,
}

pub(super) struct FoundKeyspace {
    pub id: u32,
    pub name: String,
    pub settings: KeyspaceSettings,
    /// Newest first, with `None` for each table that cannot be opened.
    pub runs: Vec<Vec<Option<TableRef>>>,
    /// Whether its range tombstones cannot be read, so that its tables may show deleted keys.
    pub has_lost_deletes: bool,
}

pub(super) struct FoundLog {
    pub number: u64,
    /// Empty if the file cannot be read.
    pub bytes: Vec<u8>,
    /// `None` if the log is corrupt, or there is no manifest to check it against.
    pub end: Option<LogEnd>,
}

/// Returns a name for a keyspace whose own is not known.
pub(super) fn name_lost_keyspace(id: u32) -> String {
    if id == DEFAULT_KEYSPACE_ID { DEFAULT_KEYSPACE.into() } else { format!("salvaged-{id}") }
}

impl StoreInventory {
    pub fn scan_directory(path: &Path, options: &Options) -> Result<Self> {
        let directory = Directory::open(path, options)?;
        check_not_unfinished(&directory, &directory.list_files()?)?;
        // A running writer retires files, which is no corruption.
        for _ in 1..READ_ONLY_ATTEMPTS {
            let before = directory.read_file(FileName::Manifest).ok();
            let inventory = Self::scan_once(&directory)?;
            if inventory.damage.is_empty() || directory.read_file(FileName::Manifest).ok() == before
            {
                return Ok(inventory);
            }
        }
        Self::scan_once(&directory)
    }

    /// Returns the value of `result`, or records its error against `file`.
    pub fn record_result<T>(&mut self, file: FileName, result: Result<T>) -> Option<T> {
        let path = self.tables.directory.path(file);
        result.map_err(|cause| self.damage.push(Damage { path, cause: cause.to_string() })).ok()
    }

    fn scan_once(directory: &Directory) -> Result<Self> {
        let manifest = directory
            .list_files()
            .and_then(|listing| contains_store(directory, &listing))
            .and_then(|has_store| {
                if !has_store {
                    return Err(Error::NoStore { path: directory.root.clone() });
                }
                let manifest = read_manifest(directory)?.manifest;
                check_manifest_is_current(directory, &manifest).map(|()| manifest)
            });
        let unknown_identity = StoreIdentity { store: 0, hash_seed: [0; 2] };
        let identity = manifest.as_ref().map_or(unknown_identity, |manifest| manifest.identity);
        let tables = Arc::new(TableStore::new(directory.clone(), identity, 0));
        let mut inventory =
            Self { tables, manifest: None, keyspaces: vec![], logs: vec![], damage: vec![] };
        match manifest {
            Ok(manifest) => inventory.open_listed_files(manifest),
            Err(error @ (Error::Corrupt { .. } | Error::MissingManifest { .. })) => {
                inventory.record_result::<()>(FileName::Manifest, Err(error));
                inventory.open_all_files()?;
            }
            Err(error) => return Err(error),
        }
        Ok(inventory)
    }

    fn open_listed_files(&mut self, manifest: Manifest) {
        let store = Arc::clone(&self.tables);
        // Newest first, as in a read-only opening.
        let contents = manifest
            .logs
            .iter()
            .rev()
            .map(|&log| read_live_log(&store.directory, &store.identity, log));
        let mut replayer = LogReplayer::new(&store.directory, &store.identity);
        for (&record, bytes) in
            manifest.logs.iter().zip(contents.collect::<Vec<_>>().into_iter().rev())
        {
            let name = FileName::Log(record.number);
            let end = match &bytes {
                Ok(bytes) => replayer.replay_next(record, bytes, |_, _| Ok(())),
                Err(error) => Err(error.clone()),
            };
            // A log's link can show that an earlier log is corrupt.
            let corrupt_path =
                if let Err(Error::Corrupt { path, .. }) = &end { Some(path.clone()) } else { None };
            let earlier = self
                .logs
                .iter_mut()
                .find(|log| Some(store.directory.path(FileName::Log(log.number))) == corrupt_path);
            let name = earlier.map_or(name, |log| {
                log.end = None;
                FileName::Log(log.number)
            });
            let end = self.record_result(name, end);
            if end.is_none() {
                replayer = LogReplayer::new(&store.directory, &store.identity);
            }
            self.logs.push(FoundLog {
                number: record.number,
                bytes: bytes.unwrap_or_default(),
                end,
            });
        }
        for record in manifest.keyspaces.iter().cloned() {
            let KeyspaceRecord { id, name, settings, runs, range_tombstones } = record;
            let tombstones = range_tombstones.and_then(|number| {
                self.read_range_tombstones(number, Some(store.identity.get_file_identity(number)))
            });
            let has_lost_deletes = range_tombstones.is_some() && tombstones.is_none();
            let mut open_table = |record: &TableRecord| {
                let file = store.open_table_for_repair(record.number, record.checksum);
                let file = self.record_result(FileName::Table(record.number), file)?;
                Some(
                    TableRef::from_record(file, record)
                        .with_tombstones(tombstones.as_ref().map(|file| &file.ranges)),
                )
            };
            let runs =
                runs.iter().map(|run| run.tables.iter().map(&mut open_table).collect()).collect();
            self.keyspaces.push(FoundKeyspace { id, name, settings, runs, has_lost_deletes });
        }
        self.manifest = Some(manifest);
    }

    fn read_range_tombstones(
        &mut self,
        number: u64,
        identity: Option<u64>,
    ) -> Option<RangeTombstones> {
        let result = RangeTombstones::read_file(&self.tables.directory, number, identity);
        self.record_result(FileName::RangeTombstones(number), result)
    }

    /// Takes every data file in the directory, each table as a run of its own.
    fn open_all_files(&mut self) -> Result<()> {
        let mut files = self.tables.directory.list_files()?.files;
        files.sort_by_key(|name| name.number());
        let (mut tables, mut recency_overrides) = (Vec::new(), HashMap::new());
        let mut deleted_ranges = HashMap::<u32, RangeMap>::new();
        for name in files {
            match name {
                FileName::RangeTombstones(number) => {
                    if let Some(file) = self.read_range_tombstones(number, None) {
                        let ranges = deleted_ranges.entry(file.keyspace_id).or_default();
                        *ranges = ranges.merge(&file.ranges);
                    }
                }
                FileName::Log(number) => {
                    let bytes = self.record_result(name, self.tables.directory.read_file(name));
                    self.logs.push(FoundLog {
                        number,
                        bytes: bytes.unwrap_or_default(),
                        end: None,
                    });
                }
                FileName::Table(number) => {
                    tables.extend(
                        self.record_result(name, self.tables.open_unlisted_table(number))
                            .map(TableRef::new),
                    );
                }
                FileName::RecencyMarker { table_number, recency } => {
                    recency_overrides.insert(table_number, recency);
                }
                _ => {}
            }
        }
        for table in &mut tables {
            table.recency_override = recency_overrides.get(&table.file.number).copied();
        }
        tables.sort_by_key(TableRef::recency);
        let mut keyspaces = BTreeMap::new();
        for table in tables.into_iter().rev() {
            let metadata = table.file.recovery_metadata();
            let (id, name) = (metadata.keyspace_id, metadata.keyspace_name.to_string());
            let found = FoundKeyspace {
                id,
                name,
                settings: Default::default(),
                runs: Vec::new(),
                has_lost_deletes: false,
            };
            let table = table.with_tombstones(deleted_ranges.get(&id));
            keyspaces.entry(id).or_insert(found).runs.push(vec![Some(table)]);
        }
        // A keyspace that was dropped and created again has two ids, and the later one keeps the name.
        let mut names = HashSet::new();
        for found in keyspaces.values_mut().rev().filter(|found| !names.insert(found.name.clone()))
        {
            found.name = name_lost_keyspace(found.id);
        }
        self.keyspaces = keyspaces.into_values().collect();
        Ok(())
    }
}
