//! The operating system's file system, addressed by path.

use std::any::Any;
use std::io;
use std::path::Path;
use std::sync::Arc;

use super::os_directory::OsDirectory;
use super::{Access, Bytes, DiskSpace, FileSystem, ReadableFile, Release, WritableFile};

/// The operating system's file system.
#[derive(Debug, Clone, Copy, Default)]
pub struct OsFileSystem;

/// Implements each method by calling it on an [`OsDirectory`] without a handle.
macro_rules! delegate {
    ($($method:ident($($name:ident: $type:ty),*) -> $output:ty;)*) => {$(
        fn $method(&self, $($name: $type),*) -> io::Result<$output> {
            OsDirectory::default().$method($($name),*)
        }
    )*};
}

impl FileSystem for OsFileSystem {
    delegate! {
        create_dir(dir: &Path) -> ();
        open_dir(dir: &Path) -> Option<Arc<dyn FileSystem>>;
        list(dir: &Path) -> Vec<String>;
        sync_dir(dir: &Path) -> ();
        create(path: &Path) -> Box<dyn WritableFile>;
        read(path: &Path) -> Vec<u8>;
        read_part(path: &Path, offset: u64, max_bytes: usize) -> Vec<u8>;
        map(path: &Path, access: Access) -> Bytes;
        map_releasable(path: &Path) -> (Bytes, Release);
        open_for_reading(path: &Path) -> Box<dyn ReadableFile>;
        file_bytes(path: &Path) -> u64;
        disk_space(dir: &Path) -> DiskSpace;
        allocate(path: &Path, bytes: u64) -> ();
        sync_file(path: &Path) -> ();
        rename(from: &Path, to: &Path) -> ();
        hard_link(from: &Path, to: &Path) -> ();
        remove(path: &Path) -> ();
        lock(path: &Path) -> Box<dyn Any + Send + Sync>;
        is_locked(path: &Path) -> bool;
        overwrite(path: &Path, bytes: &[u8]) -> ();
    }
}
