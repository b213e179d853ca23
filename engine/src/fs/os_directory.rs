//! File operations relative to a directory descriptor.

use std::any::Any;
use std::fs::{File, TryLockError};
use std::io::{self, ErrorKind, Read, Seek, SeekFrom, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use rustix::fs::{AtFlags, CWD, Dir, FallocateFlags, Mode, OFlags};

use super::os_file::{LinkedFile, OsFile, OsReadableFile, map_file, map_file_releasable};
use super::{Access, Bytes, DiskSpace, FileSystem, ReadableFile, Release, WritableFile};
use crate::base::process::ProcessToken;

/// A reader's test of the lock takes microseconds, unless its thread is preempted.
const LOCK_RETRY_COUNT: u32 = 100;
const LOCK_RETRY_INTERVAL: Duration = Duration::from_millis(10);
/// The most that a read allocates before the file has shown to be longer.
const MAX_INITIAL_READ_BYTES: usize = 64 << 10;

/// An open directory, with the path that named it when it was opened.
#[derive(Debug, Clone)]
struct DirectoryHandle {
    path: PathBuf,
    file: Arc<LinkedFile>,
}

/// Resolves the paths in one directory through its handle, and all others as they are.
#[derive(Debug, Default)]
pub(super) struct OsDirectory {
    handle: Option<DirectoryHandle>,
    /// Resolves the sources of hard links.
    link_source: Option<DirectoryHandle>,
}

/// Returns the descriptor and the relative path to pass to an `*at` system call.
fn resolve_path<'a>(
    handle: Option<&'a DirectoryHandle>,
    path: &'a Path,
) -> (BorrowedFd<'a>, &'a Path) {
    match (handle, path.file_name()) {
        (Some(handle), _) if path == handle.path => (handle.file.as_fd(), Path::new(".")),
        (Some(handle), Some(name)) if path.parent() == Some(&handle.path) => {
            (handle.file.as_fd(), Path::new(name))
        }
        _ => (CWD, path),
    }
}

impl OsDirectory {
    fn resolve<'a>(&'a self, path: &'a Path) -> (BorrowedFd<'a>, &'a Path) {
        resolve_path(self.handle.as_ref(), path)
    }

    fn get_handle(&self, dir: &Path) -> Option<&LinkedFile> {
        self.handle.as_ref().filter(|handle| handle.path == dir).map(|handle| &*handle.file)
    }

    fn open_file(&self, path: &Path, flags: OFlags) -> io::Result<File> {
        let (directory, name) = self.resolve(path);
        let mode = Mode::from_raw_mode(0o666);
        let open = || rustix::fs::openat(directory, name, flags | OFlags::CLOEXEC, mode);
        Ok(rustix::io::retry_on_intr(open)?.into())
    }
}

impl FileSystem for OsDirectory {
    fn create_dir(&self, dir: &Path) -> io::Result<()> {
        std::fs::create_dir(dir)
    }

    fn open_dir(&self, dir: &Path) -> io::Result<Option<Arc<dyn FileSystem>>> {
        let file = Arc::new(LinkedFile::new(Self::default().open_file(dir, OFlags::DIRECTORY)?)?);
        let handle = Some(DirectoryHandle { path: dir.to_owned(), file });
        let link_source = self.handle.clone().or(handle.clone());
        Ok(Some(Arc::new(Self { handle, link_source })))
    }

    fn list(&self, dir: &Path) -> io::Result<Vec<String>> {
        let entries = Dir::new(self.open_file(dir, OFlags::DIRECTORY)?)?;
        let names = entries.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned()));
        names.filter(|name| !matches!(name.as_deref(), Ok("." | ".."))).collect()
    }

    /// It uses the handle if it can, because a sync that fails for lack of a descriptor halts the store.
    fn sync_dir(&self, dir: &Path) -> io::Result<()> {
        match self.get_handle(dir) {
            Some(handle) => handle.sync(),
            None => self.open_file(dir, OFlags::DIRECTORY)?.sync_all(),
        }
    }

    fn create(&self, path: &Path) -> io::Result<Box<dyn WritableFile>> {
        let file = self.open_file(path, OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL)?;
        let directory = self.handle.as_ref().map(|handle| Arc::clone(&handle.file));
        Ok(Box::new(OsFile::new(LinkedFile::new(file)?, directory)))
    }

    fn read(&self, path: &Path) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.open_file(path, OFlags::RDONLY)?.read_to_end(&mut bytes)?;
        Ok(bytes)
    }

    fn read_part(&self, path: &Path, offset: u64, max_bytes: usize) -> io::Result<Vec<u8>> {
        let mut file = self.open_file(path, OFlags::RDONLY)?;
        file.seek(SeekFrom::Start(offset))?;
        let mut bytes = Vec::with_capacity(max_bytes.min(MAX_INITIAL_READ_BYTES));
        file.take(max_bytes as u64).read_to_end(&mut bytes)?;
        Ok(bytes)
    }

    fn map(&self, path: &Path, access: Access) -> io::Result<Bytes> {
        map_file(&self.open_file(path, OFlags::RDONLY)?, access)
    }

    fn map_releasable(&self, path: &Path) -> io::Result<(Bytes, Release)> {
        map_file_releasable(&self.open_file(path, OFlags::RDONLY)?)
    }

    fn open_for_reading(&self, path: &Path) -> io::Result<Box<dyn ReadableFile>> {
        Ok(Box::new(OsReadableFile::new(self.open_file(path, OFlags::RDONLY)?)))
    }

    fn file_bytes(&self, path: &Path) -> io::Result<u64> {
        let (directory, name) = self.resolve(path);
        let status = rustix::fs::statat(directory, name, AtFlags::empty())?;
        let is_file = rustix::fs::FileType::from_raw_mode(status.st_mode).is_file();
        if is_file { Ok(status.st_size as u64) } else { Err(ErrorKind::IsADirectory.into()) }
    }

    fn disk_space(&self, dir: &Path) -> io::Result<DiskSpace> {
        let status = match self.get_handle(dir) {
            Some(handle) => rustix::fs::fstatvfs(handle)?,
            None => rustix::fs::statvfs(dir)?,
        };
        // Some FUSE file systems report no sizes.
        if status.f_blocks == 0 {
            return Err(ErrorKind::Unsupported.into());
        }
        let [capacity_bytes, free_bytes, mut available_bytes] =
            [status.f_blocks, status.f_bfree, status.f_bavail]
                .map(|count| count.saturating_mul(status.f_frsize));
        if rustix::process::geteuid().is_root() {
            // Root may use the reserved blocks, except those that ext4 keeps for itself.
            let internal_bytes = (capacity_bytes / 40).min(16 << 20);
            available_bytes = available_bytes.max(free_bytes.saturating_sub(internal_bytes));
        }
        Ok(DiskSpace { capacity_bytes, available_bytes })
    }

    fn allocate(&self, path: &Path, bytes: u64) -> io::Result<()> {
        let file = self.open_file(path, OFlags::WRONLY | OFlags::CREATE)?;
        let old_bytes = file.metadata()?.len();
        if bytes <= old_bytes {
            return file.set_len(bytes);
        }
        let allocate = || rustix::fs::fallocate(&file, FallocateFlags::empty(), 0, bytes);
        // A failed call can keep the blocks that it got.
        Ok(rustix::io::retry_on_intr(allocate).inspect_err(|_| _ = file.set_len(old_bytes))?)
    }

    fn sync_file(&self, path: &Path) -> io::Result<()> {
        self.open_file(path, OFlags::RDONLY)?.sync_all()
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        let (from, to) = (self.resolve(from), self.resolve(to));
        Ok(rustix::fs::renameat(from.0, from.1, to.0, to.1)?)
    }

    fn hard_link(&self, from: &Path, to: &Path) -> io::Result<()> {
        let (from, to) = (resolve_path(self.link_source.as_ref(), from), self.resolve(to));
        Ok(rustix::fs::linkat(from.0, from.1, to.0, to.1, AtFlags::empty())?)
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        let (directory, name) = self.resolve(path);
        Ok(rustix::fs::unlinkat(directory, name, AtFlags::empty())?)
    }

    /// Locks the directory as well, which holds even if the file is deleted.
    fn lock(&self, path: &Path) -> io::Result<Box<dyn Any + Send + Sync>> {
        let mut directory_lock = None;
        if let Some(handle) = &self.handle {
            match FileLock::acquire(self.open_file(&handle.path, OFlags::DIRECTORY)?) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => return Err(error),
                // NFS locks only files that are open for writing.
                result => directory_lock = result.ok(),
            }
        }
        let file_lock = FileLock::acquire(self.open_file(path, OFlags::WRONLY | OFlags::CREATE)?)?;
        Ok(Box::new((file_lock, directory_lock)))
    }

    fn is_locked(&self, path: &Path) -> io::Result<bool> {
        let file = self.open_file(path, OFlags::RDONLY)?;
        match file.try_lock_shared() {
            Ok(()) => file.unlock().map(|()| false),
            Err(TryLockError::WouldBlock) => Ok(true),
            Err(TryLockError::Error(error)) => Err(error),
        }
    }

    fn overwrite(&self, path: &Path, bytes: &[u8]) -> io::Result<()> {
        let mut file = self.open_file(path, OFlags::WRONLY)?;
        file.write_all(bytes)?;
        file.set_len(bytes.len() as u64)
    }
}

struct FileLock {
    file: File,
    owner: ProcessToken,
}

impl FileLock {
    fn acquire(file: File) -> io::Result<Self> {
        let mut attempts = 0..LOCK_RETRY_COUNT;
        while let Err(error) = file.try_lock() {
            // A writer's lock is exclusive. A shared one is a reader's call of `is_locked`.
            let is_shared = file.try_lock_shared().is_ok() && file.unlock().is_ok();
            if !is_shared || attempts.next().is_none() {
                return Err(error.into());
            }
            std::thread::sleep(LOCK_RETRY_INTERVAL);
        }
        Ok(Self { file, owner: ProcessToken::current() })
    }
}

impl Drop for FileLock {
    /// Closing does not release a lock while a child process shares the descriptor, and unlocking
    /// in that child would release the parent's.
    fn drop(&mut self) {
        if !self.owner.is_inherited() {
            _ = self.file.unlock();
        }
    }
}
