//! A file of allocated space, which is given up when the disk is full so that deletes can proceed.

use parking_lot::Mutex;

use super::directory::Directory;
use super::file_name::FileName;
use crate::base::error::{IoContext, Result};

/// A smaller store has no reserve, since deleting all of it would free too little to matter.
const MIN_STORE_BYTES: u64 = 1 << 20;
/// Enough to log about 100,000 deletes.
const MIN_RESERVE_BYTES: u64 = 4 << 20;
const MAX_RESERVE_BYTES: u64 = 64 << 20;
const STORE_SHARE_DIVISOR: u64 = 32;
const CAPACITY_SHARE_DIVISOR: u64 = 16;
/// This fraction of the reserve is given up only for the manifest and for the header of a log.
const METADATA_SHARE_DIVISOR: u64 = 8;

/// The size of the reserve: a power of two, so that it seldom changes, or 0.
pub(crate) fn compute_reserve_bytes(store_bytes: u64, capacity_bytes: u64) -> u64 {
    let bytes = (store_bytes / STORE_SHARE_DIVISOR).clamp(MIN_RESERVE_BYTES, MAX_RESERVE_BYTES);
    let bytes = bytes.min(store_bytes).min(capacity_bytes / CAPACITY_SHARE_DIVISOR);
    bytes.checked_ilog2().filter(|_| store_bytes >= MIN_STORE_BYTES).map_or(0, |log| 1 << log)
}

/// The file needs no sync: if a crash loses it, it is allocated again.
pub(crate) struct SpaceReserve {
    directory: Directory,
    /// The length of the file, once it has been examined.
    bytes: Mutex<Option<u64>>,
}

impl SpaceReserve {
    pub fn new(directory: Directory) -> Self {
        Self { directory, bytes: Mutex::default() }
    }

    /// Gives the file the length that `choose_bytes` returns for its current one, and
    /// returns whether that differs.
    fn resize(&self, choose_bytes: impl FnOnce(u64) -> u64) -> Result<bool> {
        let (fs, path) = (&self.directory.fs, || self.directory.path(FileName::Reserve));
        let mut bytes = self.bytes.lock();
        let old_bytes = *bytes.get_or_insert_with(|| fs.file_bytes(&path()).unwrap_or(0));
        let new_bytes = choose_bytes(old_bytes);
        // Removing it needs no file descriptor and no space.
        match new_bytes {
            _ if new_bytes == old_bytes => return Ok(false),
            0 => fs.remove(&path()),
            _ => fs.allocate(&path(), new_bytes),
        }
        .inspect_err(|_| *bytes = None)
        .with_io_context("allocate", &path())?;
        *bytes = Some(new_bytes);
        Ok(true)
    }

    /// Grows the file to `target_bytes`, or shrinks it if it has more than twice that. Returns
    /// whether it changed.
    pub fn maintain(&self, target_bytes: u64) -> Result<bool> {
        self.resize(|old| if old > 2 * target_bytes { target_bytes } else { old.max(target_bytes) })
    }

    /// Frees all but the metadata's share of a reserve of `target_bytes`.
    pub fn release_for_data(&self, target_bytes: u64) {
        _ = self.resize(|old| old.min(target_bytes / METADATA_SHARE_DIVISOR));
    }

    /// Runs `write`, which writes metadata. If the disk is full it runs again without the reserve.
    pub fn write_metadata<T>(&self, mut write: impl FnMut() -> Result<T>) -> Result<T> {
        match write() {
            Err(error) if error.is_out_of_space() => {
                let mut old_bytes = 0;
                let released = self.resize(|old| {
                    old_bytes = old;
                    0
                });
                if released.is_err() || old_bytes == 0 {
                    return Err(error);
                }
                let result = write();
                // What is left goes back, or logs would take it.
                let mut sizes = (1..=8).rev().map(|eighths| old_bytes / 8 * eighths);
                sizes.find(|&bytes| self.resize(|_| bytes).is_ok());
                result
            }
            result => result,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_reserve_follows_the_store_and_the_capacity() {
        const MIB: u64 = 1 << 20;
        let cases = [
            (MIB - 1, u64::MAX, 0),
            (3 * MIB, u64::MAX, 2 * MIB),
            (100 * MIB, u64::MAX, 4 * MIB),
            (1000 * MIB, u64::MAX, 16 * MIB),
            (MIB << 20, u64::MAX, 64 * MIB),
            (6 * MIB, 8 * MIB, MIB / 2),
        ];
        for (store_bytes, capacity_bytes, expected) in cases {
            assert_eq!(compute_reserve_bytes(store_bytes, capacity_bytes), expected);
        }
    }
}
