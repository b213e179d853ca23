//! A file system wrapper that evicts a store's mapped tables from the page cache.
#![allow(unsafe_code)]

use std::any::Any;
use std::io;
use std::path::{Path, PathBuf};

use parking_lot::Mutex;
use tamis::fs::{Access, Bytes, FileSystem, OsFileSystem, WritableFile};

const PAGE_BYTES: usize = 4096;

/// Delegates to the OS file system and retains every mapping that it creates.
#[derive(Debug, Default)]
pub(super) struct EvictingFileSystem {
    mappings: Mutex<Vec<(PathBuf, Bytes)>>,
}

impl EvictingFileSystem {
    /// Faults every page of the table into the page cache.
    pub fn prefault_table(&self, table_number: u64) {
        for (_, map) in self.get_mappings(table_number) {
            std::hint::black_box(map.iter().step_by(PAGE_BYTES).fold(0, |sum, byte| sum ^ byte));
        }
    }

    /// Evicts every page of the table from the page cache.
    pub fn evict_table(&self, table_number: u64) -> io::Result<()> {
        self.get_mappings(table_number).iter().try_for_each(|(path, map)| drop_pages(path, map))
    }

    fn get_mappings(&self, table_number: u64) -> Vec<(PathBuf, Bytes)> {
        let name = format!("{table_number:08}.table");
        self.mappings.lock().iter().filter(|(path, _)| path.ends_with(&name)).cloned().collect()
    }
}

/// The kernel does not evict mapped pages, so they are unmapped first.
#[cfg(target_os = "linux")]
fn drop_pages(path: &Path, map: &[u8]) -> io::Result<()> {
    use rustix::mm;
    // SAFETY: `map` is a whole, live, read-only map of a file that never changes, so each page
    // comes back with the same bytes when it is next read.
    unsafe { mm::madvise(map.as_ptr().cast_mut().cast(), map.len(), mm::Advice::LinuxDontNeed)? };
    evict_file(path)
}

#[cfg(target_os = "linux")]
fn evict_file(path: &Path) -> io::Result<()> {
    use rustix::fs;
    Ok(fs::fadvise(std::fs::File::open(path)?, 0, None, fs::Advice::DontNeed)?)
}

#[cfg(not(target_os = "linux"))]
fn drop_pages(path: &Path, _: &[u8]) -> io::Result<()> {
    evict_file(path)
}

#[cfg(not(target_os = "linux"))]
fn evict_file(_: &Path) -> io::Result<()> {
    Err(io::Error::new(io::ErrorKind::Unsupported, "page cache eviction requires Linux"))
}

/// Evicts the pages of the files in `directory` that no process has mapped.
pub(super) fn evict_unmapped_pages(directory: &Path) -> io::Result<()> {
    directory.read_dir()?.try_for_each(|entry| evict_file(&entry?.path()))
}

/// Returns this process's major page fault count.
pub(super) fn read_major_fault_count() -> io::Result<u64> {
    let stat = std::fs::read_to_string("/proc/self/stat")?;
    // Field 12 is `majflt`. Field 2 is in parentheses and may contain spaces.
    let field = stat.rsplit(')').next().and_then(|fields| fields.split_whitespace().nth(9));
    field.unwrap_or_default().parse().map_err(io::Error::other)
}

impl FileSystem for EvictingFileSystem {
    fn map(&self, path: &Path, access: Access) -> io::Result<Bytes> {
        let map = OsFileSystem.map(path, access)?;
        self.mappings.lock().push((path.into(), map.clone()));
        Ok(map)
    }

    fn create_dir(&self, dir: &Path) -> io::Result<()> {
        OsFileSystem.create_dir(dir)
    }

    fn list(&self, dir: &Path) -> io::Result<Vec<String>> {
        OsFileSystem.list(dir)
    }

    fn sync_dir(&self, dir: &Path) -> io::Result<()> {
        OsFileSystem.sync_dir(dir)
    }

    fn create(&self, path: &Path) -> io::Result<Box<dyn WritableFile>> {
        OsFileSystem.create(path)
    }

    fn read(&self, path: &Path) -> io::Result<Vec<u8>> {
        OsFileSystem.read(path)
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        OsFileSystem.rename(from, to)
    }

    fn hard_link(&self, from: &Path, to: &Path) -> io::Result<()> {
        OsFileSystem.hard_link(from, to)
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        OsFileSystem.remove(path)
    }

    fn lock(&self, path: &Path) -> io::Result<Box<dyn Any + Send + Sync>> {
        OsFileSystem.lock(path)
    }
}
