//! The disk space and the memory of a store, by part.

use serde::Serialize;

/// The files of a store by kind. They add up to [`Stats::disk_bytes`](crate::Stats::disk_bytes).
#[derive(Debug, Clone, Copy, Default, Serialize)]
#[non_exhaustive]
pub struct DiskStats {
    /// The current tables.
    pub table_bytes: u64,
    /// Their blob files.
    pub blob_bytes: u64,
    /// Their filter files.
    pub filter_bytes: u64,
    /// The write-ahead logs.
    pub log_bytes: u64,
    /// Tables, blob files and filter files that are replaced but still in use, or not yet committed.
    pub unreferenced_bytes: u64,
    /// The space that is set aside for deletes on a full disk.
    pub reserve_bytes: u64,
    /// The manifest, range tombstones and all other files.
    pub other_bytes: u64,
}

impl DiskStats {
    /// The name and the size of each part.
    pub fn list_parts(&self) -> [(&'static str, u64); 7] {
        [
            ("table", self.table_bytes),
            ("blob", self.blob_bytes),
            ("filter", self.filter_bytes),
            ("log", self.log_bytes),
            ("unreferenced", self.unreferenced_bytes),
            ("reserve", self.reserve_bytes),
            ("other", self.other_bytes),
        ]
    }
}

/// The memory of a store by part. They add up to [`Stats::memory_bytes`](crate::Stats::memory_bytes).
#[derive(Debug, Clone, Copy, Default, Serialize)]
#[non_exhaustive]
pub struct MemoryStats {
    /// The filters and their models.
    pub filter_bytes: u64,
    /// The indexes of tables.
    pub index_bytes: u64,
    /// The write buffers.
    pub memtable_bytes: u64,
    /// The records of tables and keyspaces, as an estimate.
    pub metadata_bytes: u64,
    /// The samples of absent keys and empty scans.
    pub sample_bytes: u64,
    /// The cached blocks of files that are not mapped.
    pub block_cache_bytes: u64,
    /// Running jobs, and the caches of scans and of garbage estimates.
    pub working_bytes: u64,
}

impl MemoryStats {
    /// The name and the size of each part.
    pub fn list_parts(&self) -> [(&'static str, u64); 7] {
        [
            ("filter", self.filter_bytes),
            ("index", self.index_bytes),
            ("memtable", self.memtable_bytes),
            ("metadata", self.metadata_bytes),
            ("sample", self.sample_bytes),
            ("block_cache", self.block_cache_bytes),
            ("working", self.working_bytes),
        ]
    }
}
