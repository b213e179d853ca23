//! Blob files, which exist as long as a table file that points into them does.

use std::collections::HashMap;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use crate::base::envelope::BlobPointer;
use crate::base::error::{Error, Result};
use crate::blob::BlobReader;
use crate::fs::Access;
use crate::fs::directory::Directory;
use crate::fs::file_name::FileName;

/// A file's garbage is worth collecting from this fraction of its size on, so that collecting it
/// copies at most 4 bytes for each one that it frees.
const MIN_GARBAGE_DIVISOR: u64 = 5;

/// A blob file that a table points into.
pub(crate) struct BlobFile {
    pub number: u64,
    /// An error only during verification and salvage, which go on without the file.
    reader: Result<BlobReader>,
    /// Updated by each commit that adds or retires such a table.
    pub(super) live_bytes: AtomicU64,
}

impl BlobFile {
    #[inline]
    pub fn get_reader(&self) -> Result<&BlobReader> {
        self.reader.as_ref().map_err(Error::clone)
    }

    /// The stored bytes of all its values, live or not.
    pub fn data_bytes(&self) -> u64 {
        self.reader.as_ref().map_or(0, BlobReader::data_bytes)
    }

    /// The stored bytes that the tables of the current version point to.
    pub fn live_bytes(&self) -> u64 {
        self.live_bytes.load(Relaxed)
    }

    /// The bytes that no table points to, or 0 if they are too few to collect.
    pub fn get_collectable_bytes(&self) -> u64 {
        let garbage_bytes = self.data_bytes().saturating_sub(self.live_bytes());
        if garbage_bytes >= self.data_bytes() / MIN_GARBAGE_DIVISOR { garbage_bytes } else { 0 }
    }
}

/// Returns the union of `lists`, sorted by file number.
pub(crate) fn merge_blob_files<'a>(
    lists: impl Iterator<Item = &'a [Arc<BlobFile>]>,
) -> Box<[Arc<BlobFile>]> {
    let mut files: Vec<_> = lists.flatten().collect();
    files.sort_by_key(|file| file.number);
    files.dedup_by_key(|file| file.number);
    files.into_iter().cloned().collect()
}

/// Searches `lists`, each sorted by file number, for the file that `pointer` points into.
#[inline]
pub(crate) fn find_blob_reader<'a>(
    lists: impl IntoIterator<Item = &'a [Arc<BlobFile>]>,
    pointer: BlobPointer,
) -> Result<&'a BlobReader> {
    for files in lists {
        if let Ok(index) = files.binary_search_by_key(&pointer.file_number, |file| file.number) {
            return files[index].get_reader();
        }
    }
    let name = FileName::Blob(pointer.file_number).to_string();
    Err(Error::corrupt(name.as_ref(), pointer.offset.into(), "no table lists this blob file"))
}

/// Counts the table files that point into each blob file, and shares its open instance among them.
#[derive(Default)]
pub(crate) struct BlobRegistry {
    state: Mutex<RegistryState>,
}

#[derive(Default)]
struct RegistryState {
    /// By blob file number.
    files: HashMap<u64, RegisteredFile>,
    /// By table number, the blob files that the table keeps on disk.
    tables: HashMap<u64, Vec<u64>>,
}

#[derive(Default)]
struct RegisteredFile {
    table_count: usize,
    instance: Weak<BlobFile>,
}

impl BlobRegistry {
    /// Keeps the blob files `numbers` on disk until the table is released.
    pub fn add_references(&self, table_number: u64, numbers: impl Iterator<Item = u64>) {
        for number in numbers {
            let RegistryState { files, tables } = &mut *self.state.lock();
            files.entry(number).or_default().table_count += 1;
            tables.entry(table_number).or_default().push(number);
        }
    }

    /// Returns the blob files that only this table pointed into.
    pub fn release_table(&self, table_number: u64) -> Vec<u64> {
        let RegistryState { files, tables } = &mut *self.state.lock();
        let mut numbers = tables.remove(&table_number).unwrap_or_default();
        numbers.retain(|&number| {
            let file = files.entry(number).or_default();
            file.table_count -= 1;
            file.table_count == 0 && files.remove(&number).is_some()
        });
        numbers
    }

    pub fn is_referenced(&self, number: u64) -> bool {
        self.state.lock().files.contains_key(&number)
    }

    /// Opens a file that has a reference, unless it is open already.
    pub fn open_file(&self, directory: &Directory, number: u64) -> Arc<BlobFile> {
        let instance =
            self.state.lock().files.get(&number).and_then(|file| file.instance.upgrade());
        instance.unwrap_or_else(|| {
            let opened = directory.open_immutable(FileName::Blob(number), Access::Random);
            let file = Arc::new(BlobFile {
                number,
                reader: opened.map(BlobReader::new),
                live_bytes: AtomicU64::new(0),
            });
            if let Some(registered) = self.state.lock().files.get_mut(&number) {
                registered.instance = Arc::downgrade(&file);
            }
            file
        })
    }
}
