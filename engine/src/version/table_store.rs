//! Numbers, opens and deletes the table files of one store.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use super::manifest::TableRecord;
use super::settings::StoreIdentity;
use super::table_file::{TableDeleter, TableFile};
use crate::base::error::{Error, Result};
use crate::fs::Access;
use crate::fs::directory::Directory;
use crate::fs::file_name::FileName;
use crate::fs::immutable_file::ImmutableFile;
use crate::fs::reserve::SpaceReserve;
use crate::table::Table;

/// The tables whose ends are read together. Their descriptors should fit in the cache of those.
const OVERLAPPED_TABLE_COUNT: usize = 32;

/// What every component that reads or writes a store's files shares.
pub(crate) struct TableStore {
    pub directory: Directory,
    pub identity: StoreIdentity,
    pub deleter: Arc<TableDeleter>,
    pub reserve: SpaceReserve,
    next_file_number: AtomicU64,
    written_bytes: AtomicU64,
    max_tombstone_recency: AtomicU64,
}

impl TableStore {
    pub fn new(directory: Directory, identity: StoreIdentity, next_file_number: u64) -> Self {
        Self {
            deleter: Arc::new(TableDeleter::new(directory.clone())),
            reserve: SpaceReserve::new(directory.clone()),
            directory,
            identity,
            next_file_number: AtomicU64::new(next_file_number),
            written_bytes: AtomicU64::new(0),
            max_tombstone_recency: AtomicU64::new(0),
        }
    }

    /// Returns an unused number. Tables and logs share one sequence.
    pub fn allocate_file_number(&self) -> u64 {
        self.next_file_number.fetch_add(1, Relaxed)
    }

    /// A number above all that have been allocated.
    pub fn next_file_number(&self) -> u64 {
        self.next_file_number.load(Relaxed)
    }

    pub fn skip_file_numbers_below(&self, number: u64) {
        self.next_file_number.fetch_max(number, Relaxed);
    }

    pub(super) fn record_tombstone_recency(&self, recency: u64) {
        self.max_tombstone_recency.fetch_max(recency, Relaxed);
    }

    /// The recency of the newest range tombstone that has been flushed since the store was opened.
    pub fn max_tombstone_recency(&self) -> u64 {
        self.max_tombstone_recency.load(Relaxed)
    }

    pub fn add_written_bytes(&self, bytes: u64) {
        self.written_bytes.fetch_add(bytes, Relaxed);
    }

    /// The bytes written to logs, tables, blob files and filter files since the store was opened.
    pub fn written_bytes(&self) -> u64 {
        self.written_bytes.load(Relaxed)
    }

    /// Opens table `number` with its blob files, and checks that its content has `checksum`.
    pub fn open_table(&self, number: u64, checksum: u32) -> Result<Arc<TableFile>> {
        self.open_table_for_repair(number, checksum).and_then(check_blob_files)
    }

    /// [`Self::open_table`] for each of `records`, with their disk reads overlapped.
    pub fn open_tables(&self, records: &[&TableRecord]) -> Result<HashMap<u64, Arc<TableFile>>> {
        let mut tables = HashMap::with_capacity(records.len());
        for records in records.chunks(OVERLAPPED_TABLE_COUNT) {
            let files = records.iter().map(|record| self.open_file(record.number));
            let files = files.collect::<Result<Vec<_>>>()?;
            files.iter().filter(|_| files.len() > 1).for_each(Table::read_tail_ahead);
            for (&&TableRecord { number, checksum, .. }, file) in records.iter().zip(files) {
                tables.insert(number, check_blob_files(self.read_table(file, number, checksum)?)?);
            }
        }
        Ok(tables)
    }

    /// [`Self::open_table`], except that a blob file that cannot be opened fails only reads of it.
    pub fn open_table_for_repair(&self, number: u64, checksum: u32) -> Result<Arc<TableFile>> {
        self.read_table(self.open_file(number)?, number, checksum)
    }

    fn open_file(&self, number: u64) -> Result<ImmutableFile> {
        self.directory.open_immutable(FileName::Table(number), Access::Random)
    }

    fn read_table(
        &self,
        file: ImmutableFile,
        number: u64,
        checksum: u32,
    ) -> Result<Arc<TableFile>> {
        let table = Table::from_file(file, Some(self.identity.get_file_identity(number)))?;
        let found = table.checksum();
        if found != checksum {
            let reason =
                format!("table checksum mismatch: expected {checksum:#x}, found {found:#x}");
            return Err(Error::corrupt(table.file().path(), 0, reason));
        }

        Ok(self.wrap_table(number, table))
    }

    /// Opens table `number` whatever store it belongs to.
    pub fn open_unlisted_table(&self, number: u64) -> Result<Arc<TableFile>> {
        let path = self.directory.path(FileName::Table(number));
        Ok(self.wrap_table(number, Table::open(&self.directory.pool, &path, None)?))
    }

    fn wrap_table(&self, number: u64, table: Table) -> Arc<TableFile> {
        let (blobs, numbers) = (&self.deleter.blobs, table.value_summary().blob_references.keys());
        blobs.add_references(number, numbers.clone().copied());
        let blob_files = numbers.map(|&number| blobs.open_file(&self.directory, number)).collect();
        Arc::new(TableFile { number, table, blob_files, deleter: Arc::clone(&self.deleter) })
    }
}

fn check_blob_files(table: Arc<TableFile>) -> Result<Arc<TableFile>> {
    table.blob_files.iter().try_for_each(|file| file.get_reader().map(drop))?;
    Ok(table)
}
