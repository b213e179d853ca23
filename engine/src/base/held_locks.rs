//! The store directories that this process has locked, so that an error can name the holder.

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::LazyLock;

use arc_swap::ArcSwap;

use super::process::ProcessToken;

/// The device and inode of a directory, and the process that holds its lock.
type LockId = (u64, u64, ProcessToken);

/// It takes no mutex, which a forked child could inherit in the locked state.
static HELD_LOCKS: LazyLock<ArcSwap<Vec<LockId>>> = LazyLock::new(ArcSwap::default);

fn get_lock_id(directory: &Path) -> Option<LockId> {
    let metadata = directory.metadata().ok()?;
    Some((metadata.dev(), metadata.ino(), ProcessToken::current()))
}

/// Records a lock of this process until it is dropped.
pub(crate) struct HeldLock(LockId);

impl HeldLock {
    /// `None` if `directory` is not in the operating system's file system.
    pub fn register(directory: &Path) -> Option<Self> {
        let id = get_lock_id(directory)?;
        HELD_LOCKS.rcu(|ids| [&ids[..], &[id]].concat());
        Some(Self(id))
    }
}

impl Drop for HeldLock {
    fn drop(&mut self) {
        HELD_LOCKS.rcu(|ids| Vec::from_iter(ids.iter().copied().filter(|id| *id != self.0)));
    }
}

/// The part of the message of `Error::Locked` that follows the path.
pub(super) fn describe_holder(directory: &Path) -> &'static str {
    match get_lock_id(directory).is_some_and(|id| HELD_LOCKS.load().contains(&id)) {
        true => {
            "another writer in this process: clone that Db, close it, or open the store read-only"
        }
        false => "another writer: close it, or open the store read-only",
    }
}
