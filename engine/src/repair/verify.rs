//! Reads every byte of a store and reports corruption.

use std::ops::Bound::Included;
use std::path::Path;
use std::sync::Arc;

use serde::Serialize;
use tamis_filters::{FilterSize, StoredFilter};

use super::Damage;
use super::blob_values::BlobChecker;
use super::inventory::StoreInventory;
use crate::base::error::{Error, Result, ignore_missing};
use crate::base::options::Options;
use crate::filter::file::{FilterFile, FilterFileStore};
use crate::filter::key_hashes::scan_keys;
use crate::filter::saved_weights::read_weights_file;
use crate::fs::file_name::FileName;
use crate::version::manifest_file::read_manifest;
use crate::version::recovery::recover_store;
use crate::version::table_file::TableFile;

/// What [`verify`] found.
#[derive(Debug, Clone, Default, Serialize)]
#[non_exhaustive]
pub struct Verification {
    /// The tables that are intact.
    pub tables: u64,
    /// The blob files that are intact.
    pub blob_files: u64,
    /// The filters that are intact and cover their tables.
    pub filters: u64,
    /// The logs that are intact.
    pub logs: u64,
    /// The values and tombstones in the intact tables.
    pub entries: u64,
    /// The length of a log's torn, unsynced end. That is what a crash leaves, and no corruption.
    pub torn_log_bytes: u64,
    /// Each corrupt or missing file, once.
    pub damage: Vec<Damage>,
}

impl Verification {
    /// Whether no file is corrupt or missing.
    pub fn is_sound(&self) -> bool {
        self.damage.is_empty()
    }
}

/// Checks every checksum of the store at `path`, the order of its keys, and that every filter covers
/// its table. It takes no lock and changes nothing, so it may run beside a writer.
///
/// Of the options only the file system, the read mode and the models matter.
///
/// # Errors
/// If there is no store at `path`, or one of a newer format. Corruption is in the report instead.
pub fn verify(path: impl AsRef<Path>, options: Options) -> Result<Verification> {
    let mut inventory = StoreInventory::scan_directory(path.as_ref(), &options)?;
    let (store, mut report) = (Arc::clone(&inventory.tables), Verification::default());
    let filter_files = inventory.manifest.as_ref().map(|manifest| FilterFileStore {
        tables: Arc::clone(&store),
        hasher: manifest.settings.create_hasher(&manifest.identity),
        models: options.models.clone(),
    });
    let mut blobs = BlobChecker::default();
    let keyspaces = std::mem::take(&mut inventory.keyspaces);
    for table in keyspaces.iter().flat_map(|keyspace| &keyspace.runs).flatten().flatten() {
        let result =
            table.file.verify().and_then(|()| blobs.verify_table(&mut inventory, &table.file));
        if inventory.record_result(FileName::Table(table.file.number), result).is_some() {
            report.tables += 1;
            report.entries += table.file.entry_count();
            if let Some(files) = &filter_files {
                report.filters += verify_filters(&mut inventory, files, &table.file);
            }
        }
    }
    report.blob_files = blobs.count_intact_files();
    for end in inventory.logs.iter().filter_map(|log| log.end) {
        report.logs += 1;
        report.torn_log_bytes += end.dropped_bytes;
    }
    inventory.record_result(FileName::Weights, read_weights_file(&store.directory));
    if inventory.damage.is_empty() {
        // Intact files may still not fit together as the manifest says.
        inventory.record_result(
            FileName::Manifest,
            recover_store(&store.directory, &options.read_only(true)),
        );
    }
    Ok(Verification { damage: inventory.damage, ..report })
}

/// Returns how many of the table's filters are intact.
fn verify_filters(
    inventory: &mut StoreInventory,
    files: &FilterFileStore,
    table: &TableFile,
) -> u64 {
    let is_retired = || {
        let current = read_manifest(&files.tables.directory);
        current.is_ok_and(|current| current.manifest.tables().all(|t| t.number != table.number))
    };
    let key_result =
        match files.open_file(table).and_then(|file| verify_hash_filter(&file, None, table, files))
        {
            // A running writer may have retired this table.
            Err(error) if error.is_missing_file() && is_retired() => None,
            result => Some(result),
        };
    // Not every table has a range filter, or a prefix filter of format 1.
    let prefix_result = files
        .open_prefix_file(table)
        .and_then(|(file, bytes)| verify_hash_filter(&file, Some(bytes), table, files));
    let range_result = ignore_missing(verify_range_filter(files, table)).transpose();
    let results = [
        (FileName::Filter(table.number), key_result),
        (FileName::RangeFilter(table.number), range_result),
        (FileName::PrefixFilter(table.number), ignore_missing(prefix_result).transpose()),
    ];
    results.into_iter().filter_map(|(name, result)| inventory.record_result(name, result?)).count()
        as u64
}

/// Checks a filter of whole keys, or of their prefixes of `prefix_bytes`.
fn verify_hash_filter(
    file: &FilterFile,
    prefix_bytes: Option<usize>,
    table: &TableFile,
    files: &FilterFileStore,
) -> Result<()> {
    let filter = StoredFilter::parse(&file.read_blob()?, &files.models).and_then(|stored| {
        stored.verify().and_then(|()| stored.load(&FilterSize::full(&stored.layout())))
    });
    let filter = filter.map_err(|cause| file.create_error(cause))?;
    verify_coverage(&file.path, table, |key| {
        key.get(..prefix_bytes.unwrap_or(key.len()))
            .is_none_or(|covered| filter.may_contain(covered))
    })
}

fn verify_range_filter(files: &FilterFileStore, table: &TableFile) -> Result<()> {
    let filter = files.load_whole_range_filter(table)?;
    let may_contain = |key: &[u8]| filter.may_overlap((Included(key), Included(key)));
    verify_coverage(&files.get_range_path(table.number), table, may_contain)
}

/// Fails with an error for the filter at `path` unless `may_contain` holds for every key of `table`.
fn verify_coverage(
    path: &Path,
    table: &TableFile,
    may_contain: impl Fn(&[u8]) -> bool,
) -> Result<()> {
    let mut missed_key = None;
    scan_keys(table, &mut |key| {
        if missed_key.is_none() && !may_contain(key) {
            missed_key = Some(key.escape_ascii().to_string());
        }
    })?;
    missed_key.map_or(Ok(()), |key| {
        let reason =
            format!("filter false negative: key \"{key}\" is present in table {}", table.number);
        Err(Error::corrupt(path, 0, reason))
    })
}
