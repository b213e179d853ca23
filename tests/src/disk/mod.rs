//! An in-memory file system with fault injection and power loss simulation.

mod capacity;
mod image;

use std::any::Any;
use std::collections::HashSet;
use std::fmt;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use image::Node;
pub use image::{CrashOutcome, Image};
use parking_lot::Mutex;
use tamis::fs::{Access, Bytes, DiskSpace, FileSystem, ReadableFile, WritableFile};

/// The kind of the errors that a [`Fault`] causes, unless [`Disk::set_fault_error`] changes them.
pub const FAULT_ERROR_KIND: ErrorKind = ErrorKind::Other;

/// A method of [`FileSystem`], [`ReadableFile`] or [`WritableFile`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
#[allow(missing_docs, reason = "each is named for its method")]
pub enum Call {
    CreateDir,
    List,
    SyncDir,
    Create,
    Read,
    Map,
    OpenForReading,
    ReadAt,
    Rename,
    HardLink,
    Remove,
    Lock,
    Write,
    Reserve,
    Sync,
    Allocate,
    Truncate,
}

impl Call {
    /// Whether the call can modify the disk.
    pub fn is_mutating(self) -> bool {
        !matches!(self, Self::List | Self::Read | Self::Map | Self::OpenForReading | Self::ReadAt)
    }
}

/// A fault injection plan.
#[derive(Debug, Clone, Copy)]
pub struct Fault {
    /// The number of calls that succeed before the first failure.
    pub successful_calls: u64,
    /// Whether every later call fails too.
    pub is_persistent: bool,
    /// Whether the first failing call still takes effect. A write then stores half of its bytes.
    pub takes_effect: bool,
}

type Observer = Box<dyn FnMut(Call, &Path, &mut Image) + Send>;

#[derive(Default)]
struct DiskState {
    image: Image,
    locked: HashSet<PathBuf>,
    fault: Option<Fault>,
    failed: Option<(Call, PathBuf)>,
    fault_error: Option<fn() -> io::Error>,
    capacity_bytes: Option<usize>,
    /// The space that other programs use.
    foreign_bytes: usize,
    short_writes: bool,
    observer: Option<Observer>,
}

/// A simulated disk. Clones share state.
#[derive(Clone, Default)]
pub struct Disk(Arc<Mutex<DiskState>>);

impl From<Image> for Disk {
    /// Simulates a process restart: no lock is held, and unsynced data remains unsynced.
    fn from(image: Image) -> Self {
        Self(Arc::new(Mutex::new(DiskState { image, ..DiskState::default() })))
    }
}

impl Disk {
    /// Returns a snapshot of the current state.
    pub fn image(&self) -> Image {
        self.0.lock().image.clone()
    }

    /// Calls `observer` after each successful call. It may modify the image to simulate another
    /// process, but must not call the disk, whose mutex is held.
    pub fn set_observer(&self, observer: impl FnMut(Call, &Path, &mut Image) + Send + 'static) {
        self.0.lock().observer = Some(Box::new(observer));
    }

    /// Sets the fault injection plan. `None` disables injection.
    pub fn set_fault(&self, fault: Option<Fault>) {
        self.0.lock().fault = fault;
    }

    /// Makes faults fail with the error that `create_error` returns.
    pub fn set_fault_error(&self, create_error: fn() -> io::Error) {
        self.0.lock().fault_error = Some(create_error);
    }

    /// The first call that failed by injection.
    pub fn failed_call(&self) -> Option<(Call, PathBuf)> {
        self.0.lock().failed.clone()
    }

    /// Makes every write a successful short write of half of its bytes.
    pub fn enable_short_writes(&self) {
        self.0.lock().short_writes = true;
    }

    fn execute_call<T>(
        &self,
        call: Call,
        path: &Path,
        effect: impl FnOnce(&mut DiskState, CallOutcome) -> io::Result<T>,
    ) -> io::Result<T> {
        let state = &mut *self.0.lock();
        let outcome = state.next_outcome();
        if outcome != CallOutcome::Succeeds {
            state.failed.get_or_insert((call, path.to_owned()));
            if outcome == CallOutcome::FailsAfterEffect || call == Call::Sync {
                let _ = effect(state, outcome);
            }
            return Err(state.fault_error.map_or(FAULT_ERROR_KIND.into(), |create| create()));
        }
        let result = effect(state, outcome)?;
        if let Some(observer) = &mut state.observer {
            observer(call, path, &mut state.image);
        }
        Ok(result)
    }

    fn read_file(&self, call: Call, path: &Path) -> io::Result<Vec<u8>> {
        self.execute_call(call, path, |DiskState { image, .. }, _| {
            image.get_inode(path).map(|inode| image.files[inode].read_contents())
        })
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum CallOutcome {
    Succeeds,
    Fails,
    FailsAfterEffect,
}

impl DiskState {
    fn next_outcome(&mut self) -> CallOutcome {
        let Some(fault) = &mut self.fault else { return CallOutcome::Succeeds };
        if fault.successful_calls > 0 {
            fault.successful_calls -= 1;
            return CallOutcome::Succeeds;
        }
        let takes_effect = std::mem::take(&mut fault.takes_effect);
        self.fault.take_if(|fault| !fault.is_persistent);
        if takes_effect { CallOutcome::FailsAfterEffect } else { CallOutcome::Fails }
    }
}

impl fmt::Debug for Disk {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Disk")
    }
}

impl FileSystem for Disk {
    fn create_dir(&self, dir: &Path) -> io::Result<()> {
        self.execute_call(Call::CreateDir, dir, |state, _| state.image.link(dir, Node::Directory))
    }

    fn list(&self, dir: &Path) -> io::Result<Vec<String>> {
        self.execute_call(Call::List, dir, |state, _| state.image.list(dir))
    }

    fn sync_dir(&self, dir: &Path) -> io::Result<()> {
        self.execute_call(Call::SyncDir, dir, |state, _| state.image.sync_dir(dir))
    }

    fn create(&self, path: &Path) -> io::Result<Box<dyn WritableFile>> {
        let inode = self.execute_call(Call::Create, path, |state, _| state.image.create(path))?;
        Ok(Box::new(OpenFile { disk: self.clone(), path: path.to_owned(), inode }))
    }

    fn read(&self, path: &Path) -> io::Result<Vec<u8>> {
        self.read_file(Call::Read, path)
    }

    fn map(&self, path: &Path, _: Access) -> io::Result<Bytes> {
        Ok(self.read_file(Call::Map, path)?.into())
    }

    fn open_for_reading(&self, path: &Path) -> io::Result<Box<dyn ReadableFile>> {
        let contents = self.read_file(Call::OpenForReading, path)?.into();
        Ok(Box::new(FileReader { disk: self.clone(), path: path.to_owned(), contents }))
    }

    /// Not a fault injection point, and not shown to the observer.
    fn file_bytes(&self, path: &Path) -> io::Result<u64> {
        let image = &mut self.0.lock().image;
        let inode = image.get_inode(path)?;
        Ok(image.files[inode].len() as u64)
    }

    /// Not a fault injection point, and not shown to the observer.
    fn disk_space(&self, _dir: &Path) -> io::Result<DiskSpace> {
        self.0.lock().get_disk_space().ok_or(ErrorKind::Unsupported.into())
    }

    fn allocate(&self, path: &Path, bytes: u64) -> io::Result<()> {
        self.execute_call(Call::Allocate, path, |state, _| {
            let inode = state.image.get_inode(path).or_else(|_| state.image.create(path))?;
            state.require_space(inode, bytes as usize)?;
            let file = &mut state.image.files[inode];
            file.truncate(bytes as usize);
            file.reserved_bytes = bytes as usize;
            Ok(())
        })
    }

    fn sync_file(&self, path: &Path) -> io::Result<()> {
        let inode = self.0.lock().image.get_inode(path)?;
        OpenFile { disk: self.clone(), path: path.to_owned(), inode }.sync()
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        self.execute_call(Call::Rename, to, |state, _| state.image.rename(from, to))
    }

    fn hard_link(&self, from: &Path, to: &Path) -> io::Result<()> {
        self.execute_call(Call::HardLink, to, |DiskState { image, .. }, _| {
            image.get_inode(from).and_then(|inode| image.link(to, Node::File(inode)))
        })
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        self.execute_call(Call::Remove, path, |state, _| state.image.remove(path))
    }

    fn lock(&self, path: &Path) -> io::Result<Box<dyn Any + Send + Sync>> {
        self.execute_call(Call::Lock, path, |state, outcome| {
            state.image.get_inode(path).or_else(|_| state.image.create(path))?;
            let taken = outcome == CallOutcome::Succeeds && state.locked.insert(path.to_owned());
            taken.ok_or(ErrorKind::WouldBlock.into())
        })?;
        Ok(Box::new(Lock { disk: self.clone(), path: path.to_owned() }))
    }
}

struct Lock {
    disk: Disk,
    path: PathBuf,
}

impl Drop for Lock {
    fn drop(&mut self) {
        self.disk.0.lock().locked.remove(&self.path);
    }
}

struct FileReader {
    disk: Disk,
    path: PathBuf,
    contents: Bytes,
}

impl ReadableFile for FileReader {
    fn file_bytes(&self) -> io::Result<u64> {
        self.contents.file_bytes()
    }

    fn read_exact_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        let read = |_: &mut DiskState, _| self.contents.read_exact_at(buffer, offset);
        self.disk.execute_call(Call::ReadAt, &self.path, read)
    }
}

struct OpenFile {
    disk: Disk,
    path: PathBuf,
    inode: usize,
}

impl io::Write for OpenFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.disk.execute_call(Call::Write, &self.path, |state, outcome| {
            let short = state.short_writes || outcome == CallOutcome::FailsAfterEffect;
            let taken = if short { &bytes[..bytes.len().div_ceil(2)] } else { bytes };
            let taken = &taken[..state.limit_write(self.inode, taken.len())?];
            Arc::make_mut(&mut state.image.files[self.inode].bytes).extend_from_slice(taken);
            Ok(taken.len())
        })
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl WritableFile for OpenFile {
    fn sync(&mut self) -> io::Result<()> {
        self.disk.execute_call(Call::Sync, &self.path, |state, outcome| {
            let file = &mut state.image.files[self.inode];
            if outcome == CallOutcome::Fails {
                file.failed_sync_ranges.push(file.synced_bytes..file.bytes.len());
            }
            (file.synced_bytes, file.synced_reserved_bytes) =
                (file.bytes.len(), file.reserved_bytes);
            Ok(())
        })
    }

    fn truncate(&mut self, bytes: u64) -> io::Result<()> {
        self.disk.execute_call(Call::Truncate, &self.path, |state, _| {
            state.image.files[self.inode].truncate(bytes as usize);
            Ok(())
        })
    }

    fn reserve(&mut self, bytes: usize) -> io::Result<()> {
        self.disk.execute_call(Call::Reserve, &self.path, |state, _| {
            let end = state.image.files[self.inode].bytes.len() + bytes;
            state.require_space(self.inode, end)?;
            state.image.files[self.inode].reserved_bytes = end;
            Ok(())
        })
    }
}
