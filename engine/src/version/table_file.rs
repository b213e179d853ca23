//! Reference-counted table files, which are deleted when the last version that names them is gone.

use std::collections::BTreeMap;
use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use parking_lot::Mutex;

use super::blob_file::{BlobFile, BlobRegistry};
use super::manifest::TableRecord;
use crate::base::process::ProcessToken;
use crate::base::range_map::RangeMap;
use crate::fs::directory::Directory;
use crate::fs::file_name::FileName;
use crate::table::Table;

/// Tracks the tables that no manifest names. A blob file goes with the last table that points into it.
pub(crate) struct TableDeleter {
    directory: Directory,
    owner: ProcessToken,
    /// By table number, with the recency in the name of the table's marker file if it has one.
    obsolete: Mutex<BTreeMap<u64, Option<u64>>>,
    /// Those of them that a version has named, with their size and the time of their retirement.
    retired: Mutex<BTreeMap<u64, (u64, Instant)>>,
    /// The numbers of retired range tombstone files, each with a number above those of the tables
    /// that it can cover. Without it a salvage would find the deleted keys of such a table.
    obsolete_range_tombstones: Mutex<Vec<(u64, u64)>>,
    pub(super) blobs: BlobRegistry,
}

impl TableDeleter {
    pub fn new(directory: Directory) -> Self {
        Self {
            directory,
            owner: ProcessToken::current(),
            obsolete: Mutex::default(),
            retired: Mutex::default(),
            obsolete_range_tombstones: Mutex::default(),
            blobs: BlobRegistry::default(),
        }
    }

    /// Has the table's files deleted when its [`TableFile`] is dropped.
    pub fn mark_obsolete(&self, number: u64, recency: Option<u64>) {
        self.obsolete.lock().insert(number, recency);
    }

    /// Counts an obsolete table in [`Self::sum_retired_tables`] until it is deleted.
    pub fn record_retirement(&self, file: &TableFile) {
        self.retired.lock().insert(file.number, (file.stored_bytes(), Instant::now()));
    }

    /// The size of the retired tables that are still in use, and when the first of them was retired.
    pub fn sum_retired_tables(&self) -> (u64, Option<Instant>) {
        let retired = self.retired.lock();
        (
            retired.values().map(|(bytes, _)| bytes).sum(),
            retired.values().map(|&(_, time)| time).min(),
        )
    }

    pub fn mark_live(&self, number: u64) {
        self.obsolete.lock().remove(&number);
        self.delete_unneeded_range_tombstones();
    }

    /// Deletes range tombstone file `number` once no obsolete table below `next_file_number` is left.
    pub fn retire_range_tombstones(&self, number: u64, next_file_number: u64) {
        self.obsolete_range_tombstones.lock().push((number, next_file_number));
        self.delete_unneeded_range_tombstones();
    }

    fn delete_unneeded_range_tombstones(&self) {
        let mut files = self.obsolete_range_tombstones.lock();
        let min_table_number = self.obsolete.lock().keys().next().copied().unwrap_or(u64::MAX);
        for (number, _) in files.extract_if(.., |&mut (_, limit)| limit <= min_table_number) {
            self.directory.discard_file(&self.directory.path(FileName::RangeTombstones(number)));
        }
    }

    pub fn delete_if_obsolete(&self, number: u64) {
        if !self.owner.is_inherited()
            && let Some(recency) = { self.obsolete.lock().remove(&number) }
        {
            self.delete_files(number, recency);
            self.delete_unneeded_range_tombstones();
        }
    }

    /// Deletes all obsolete tables now, because the store is about to release its directory.
    pub fn delete_all_obsolete(&self) {
        let obsolete = std::mem::take(&mut *self.obsolete.lock());
        obsolete.into_iter().for_each(|(number, recency)| self.delete_files(number, recency));
        self.delete_unneeded_range_tombstones();
    }

    fn delete_files(&self, table_number: u64, recency: Option<u64>) {
        self.retired.lock().remove(&table_number);
        let names = [FileName::Filter, FileName::RangeFilter, FileName::Table];
        let marker = recency.map(|recency| FileName::RecencyMarker { table_number, recency });
        let blobs = self.blobs.release_table(table_number).into_iter().map(FileName::Blob);
        for name in names.map(|name| name(table_number)).into_iter().chain(marker).chain(blobs) {
            self.directory.discard_file(&self.directory.path(name));
        }
    }
}

/// An open table with the number in its file name.
pub(crate) struct TableFile {
    pub number: u64,
    pub(super) table: Table,
    /// The files that its entries point into, sorted by number.
    pub blob_files: Box<[Arc<BlobFile>]>,
    pub(super) deleter: Arc<TableDeleter>,
}

impl Deref for TableFile {
    type Target = Table;

    #[inline]
    fn deref(&self) -> &Table {
        &self.table
    }
}

impl Drop for TableFile {
    fn drop(&mut self) {
        self.deleter.delete_if_obsolete(self.number);
    }
}

impl TableFile {
    /// Each of `blob_files`, with the stored bytes in it that this table points to.
    fn blob_references(&self) -> impl Iterator<Item = (&BlobFile, u64)> {
        let referenced_bytes = self.value_summary().blob_references.values().copied();
        self.blob_files.iter().map(|file| &**file).zip(referenced_bytes)
    }

    /// Counts its values as live in their blob files, or no longer so.
    pub(super) fn set_blobs_live(&self, is_live: bool) {
        for (file, bytes) in self.blob_references() {
            _ = match is_live {
                true => file.live_bytes.fetch_add(bytes, Relaxed),
                false => file.live_bytes.fetch_sub(bytes, Relaxed),
            };
        }
    }

    /// This table's share of the collectable garbage in its blob files, by its share of their live
    /// bytes.
    pub fn count_blob_garbage(&self) -> u64 {
        let compute_share = |(file, bytes): (&BlobFile, u64)| {
            (file.get_collectable_bytes() * bytes).div_ceil(file.live_bytes().max(bytes).max(1))
        };
        self.blob_references().map(compute_share).sum()
    }

    /// Removes the pages of its blob files' sequential maps from the process's resident set.
    pub fn release_blob_pages(&self) {
        let readers = self.blob_files.iter().flat_map(|file| file.get_reader());
        readers.for_each(|reader| reader.file().release_pages());
    }

    /// The size of the file and of its values in blob files.
    pub fn stored_bytes(&self) -> u64 {
        self.file_bytes() + self.value_summary().blob_bytes()
    }

    /// The first key of each key range.
    pub fn range_starts(&self) -> impl Iterator<Item = &[u8]> + Clone {
        std::iter::once(self.first_key()).chain(self.range_cuts().iter().map(|cut| &**cut))
    }
}

/// A table in a run: the whole file, or the slice of it from a lower bound on.
#[derive(Clone)]
pub(crate) struct TableRef {
    pub file: Arc<TableFile>,
    /// Entries below it have been compacted into other tables, and must not be read.
    pub lower_bound: Option<Arc<[u8]>>,
    /// Replaces the recency that is stored in the file.
    pub recency_override: Option<u64>,
    /// The compaction that wrote it left out what range tombstones of up to this recency cover.
    pub applied_deletes: Option<u64>,
    /// The keys that newer range tombstones delete from it, if there are any. They must not be read.
    pub deleted_ranges: Option<Arc<RangeMap>>,
}

impl TableRef {
    pub fn new(file: Arc<TableFile>) -> Self {
        Self {
            file,
            lower_bound: None,
            recency_override: None,
            applied_deletes: None,
            deleted_ranges: None,
        }
    }

    pub fn from_record(file: Arc<TableFile>, record: &TableRecord) -> Self {
        let lower_bound = record.lower_bound.as_deref().map(Arc::from);
        let (recency_override, applied_deletes) = (record.recency, record.applied_deletes);
        Self { file, lower_bound, recency_override, applied_deletes, deleted_ranges: None }
    }

    pub fn to_record(&self) -> TableRecord {
        TableRecord {
            number: self.file.number,
            checksum: self.file.checksum(),
            lower_bound: self.lower_bound.as_deref().map(Vec::from),
            recency: self.recency_override,
            applied_deletes: self.applied_deletes,
        }
    }

    /// No visible key is below it. In a slice it need not be a stored key.
    #[inline]
    pub fn min_key(&self) -> &[u8] {
        self.lower_bound.as_deref().unwrap_or_else(|| self.file.first_key())
    }

    #[inline]
    pub fn max_key(&self) -> &[u8] {
        self.file.last_key()
    }

    /// Of two tables with the same key, the one with the greater recency has the newer entry.
    pub fn recency(&self) -> u64 {
        self.recency_override.unwrap_or(self.file.recovery_metadata().recency)
    }

    /// The size of the file without the blocks below the lower bound.
    pub fn live_bytes(&self) -> u64 {
        let dead_bytes = self.lower_bound.as_ref().map_or(0, |bound| self.file.block_offset(bound));
        self.file.file_bytes() - dead_bytes
    }
}
