//! The limit on the size of a simulated disk.

use std::io::{ErrorKind, Result};

use tamis::fs::DiskSpace;

use super::{Disk, DiskState};

impl Disk {
    /// Limits the total length of all files. Writes beyond it are partial and then fail.
    pub fn set_capacity(&self, bytes: usize) {
        self.0.lock().capacity_bytes = Some(bytes);
    }

    /// Lets another program use all space but `available_bytes`, or give up what it uses.
    pub fn set_available_bytes(&self, available_bytes: usize) {
        let state = &mut *self.0.lock();
        let unused_bytes =
            state.capacity_bytes.unwrap_or(0).saturating_sub(state.image.sum_file_bytes());
        state.foreign_bytes = unused_bytes.saturating_sub(available_bytes);
    }
}

impl DiskState {
    pub(super) fn get_disk_space(&self) -> Option<DiskSpace> {
        let capacity_bytes = self.capacity_bytes?;
        let used_bytes = self.foreign_bytes + self.image.sum_file_bytes();
        let available_bytes = capacity_bytes.saturating_sub(used_bytes) as u64;
        Some(DiskSpace { capacity_bytes: capacity_bytes as u64, available_bytes })
    }

    fn get_max_file_bytes(&self, inode: usize) -> usize {
        let add_length =
            |space: DiskSpace| space.available_bytes as usize + self.image.files[inode].len();
        self.get_disk_space().map_or(usize::MAX, add_length)
    }

    /// Fails unless the file can have a length of `bytes`.
    pub(super) fn require_space(&self, inode: usize, bytes: usize) -> Result<()> {
        if bytes <= self.get_max_file_bytes(inode) {
            Ok(())
        } else {
            Err(ErrorKind::StorageFull.into())
        }
    }

    /// Returns how many of `bytes` can be appended to the file, and fails if none can.
    pub(super) fn limit_write(&self, inode: usize, bytes: usize) -> Result<usize> {
        let start = self.image.files[inode].bytes.len();
        self.require_space(inode, start + bytes.min(1))?;
        Ok(bytes.min(self.get_max_file_bytes(inode) - start))
    }
}
