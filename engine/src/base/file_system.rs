//! The traits behind which all I/O happens.

use std::any::Any;
use std::fmt::Debug;
use std::io;
use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;

/// Releases the pages of one map: see [`FileSystem::map_releasable`].
pub type Release = Box<dyn Fn() + Send + Sync>;

/// The file operations that a store uses.
pub trait FileSystem: Debug + Send + Sync {
    /// Creates one directory, whose parent exists.
    fn create_dir(&self, dir: &Path) -> io::Result<()>;
    /// Opens a handle to the directory that `dir` names now, and returns a file system bound to it.
    ///
    /// In the result, `dir` and the paths directly in it resolve through the handle, even after the
    /// directory is renamed. The source of a hard link resolves as it does in `self`. The default
    /// returns `None`, and the store then goes by path.
    fn open_dir(&self, _dir: &Path) -> io::Result<Option<Arc<dyn FileSystem>>> {
        Ok(None)
    }
    /// The names in a directory, in any order.
    fn list(&self, dir: &Path) -> io::Result<Vec<String>>;
    /// Makes a directory's entries durable.
    fn sync_dir(&self, dir: &Path) -> io::Result<()>;
    /// Creates a file that does not exist yet.
    fn create(&self, path: &Path) -> io::Result<Box<dyn WritableFile>>;
    /// Copies a whole file into memory. The file may be growing.
    fn read(&self, path: &Path) -> io::Result<Vec<u8>>;
    /// Copies up to `max_bytes` from `offset`, and fewer only at the end of the file, which may be
    /// growing. The default reads the whole file.
    fn read_part(&self, path: &Path, offset: u64, max_bytes: usize) -> io::Result<Vec<u8>> {
        let bytes = self.read(path)?;
        let rest = bytes.get(offset as usize..).unwrap_or_default();
        Ok(rest[..rest.len().min(max_bytes)].to_vec())
    }
    /// Maps a file that will never change. The bytes outlive its removal.
    fn map(&self, path: &Path, access: Access) -> io::Result<Bytes>;
    /// [`Self::map`] for sequential reads, with a way to take its pages out of the process's resident
    /// memory. They come back when they are read.
    fn map_releasable(&self, path: &Path) -> io::Result<(Bytes, Release)> {
        Ok((self.map(path, Access::Sequential)?, Box::new(|| ())))
    }
    /// Opens a file that will never change, for [`ReadMode::Pread`](crate::ReadMode::Pread) and for
    /// files beyond the system's limit on maps. The default reads through [`Self::map`].
    fn open_for_reading(&self, path: &Path) -> io::Result<Box<dyn ReadableFile>> {
        Ok(Box::new(self.map(path, Access::Random)?))
    }
    /// The length of a file, which may be growing. Without it, `Stats::disk_bytes` counts only tables
    /// and blob files.
    fn file_bytes(&self, _path: &Path) -> io::Result<u64> {
        Err(io::ErrorKind::Unsupported.into())
    }
    /// The size of the file system that holds `_dir`. Without it a store keeps no reserve, and notices
    /// a full disk only when a write fails.
    fn disk_space(&self, _dir: &Path) -> io::Result<DiskSpace> {
        Err(io::ErrorKind::Unsupported.into())
    }
    /// Gives a file, which is created if necessary, a length of `_bytes`, with disk space allocated
    /// for any that it gains. After a failure its length is unchanged.
    fn allocate(&self, _path: &Path, _bytes: u64) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }
    /// Makes an existing file durable. Without it and [`Self::allocate`], opening a store fails if
    /// there is no space to flush its logs.
    fn sync_file(&self, _path: &Path) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }
    /// Renames a file, replacing `to` atomically.
    fn rename(&self, from: &Path, to: &Path) -> io::Result<()>;
    /// Gives a file a second name.
    fn hard_link(&self, from: &Path, to: &Path) -> io::Result<()>;
    /// Unlinks a file.
    fn remove(&self, path: &Path) -> io::Result<()>;
    /// Creates the file if necessary and locks it until the result is dropped. Fails at once with
    /// [`io::ErrorKind::WouldBlock`] if it is locked.
    fn lock(&self, path: &Path) -> io::Result<Box<dyn Any + Send + Sync>>;
    /// Whether the file is locked through [`Self::lock`]. It must not make a concurrent call of that fail.
    fn is_locked(&self, _path: &Path) -> io::Result<bool> {
        Err(io::ErrorKind::Unsupported.into())
    }
    /// Replaces the contents of an existing file in place, neither atomically nor durably. Without
    /// it, other processes see no [`WriterStats`](crate::WriterStats).
    fn overwrite(&self, _path: &Path, _bytes: &[u8]) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }
}

/// The result of [`FileSystem::disk_space`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct DiskSpace {
    /// The size of the file system.
    pub capacity_bytes: u64,
    /// What this process can still write to it.
    pub available_bytes: u64,
}

/// An open file that is read at any offset.
pub trait ReadableFile: Send + Sync {
    /// The length of the file.
    fn file_bytes(&self) -> io::Result<u64>;

    /// Fills `buffer` from `offset`, or fails with [`io::ErrorKind::UnexpectedEof`].
    fn read_exact_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()>;

    /// May start reading `_bytes` from `_offset` in the background, because they are needed soon.
    fn read_ahead(&self, _offset: u64, _bytes: u64) {}
}

impl ReadableFile for Bytes {
    fn file_bytes(&self) -> io::Result<u64> {
        Ok(self.len() as u64)
    }

    fn read_exact_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        io::Read::read_exact(&mut self.get(offset as usize..).unwrap_or_default(), buffer)
    }
}

/// A file that is written from start to end.
pub trait WritableFile: io::Write + Send {
    /// Makes what was written durable. The file's name needs [`FileSystem::sync_dir`].
    fn sync(&mut self) -> io::Result<()>;

    /// Discards all but the first `_bytes`, after which writing continues. Without it, a store halts if
    /// its log runs out of space.
    fn truncate(&mut self, _bytes: u64) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }

    /// May start writing the data so far to the disk, so that a later sync is shorter. It can block.
    fn start_writeback(&mut self) {}

    /// May append `_bytes` zeros for later writes to overwrite. Syncing those writes is
    /// faster, because the file's length stays the same.
    fn reserve(&mut self, _bytes: usize) -> io::Result<()> {
        Ok(())
    }
}

/// How a mapped file will be read, which decides how much the system reads ahead.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Access {
    /// One page at a time.
    Random,
    /// Sequentially.
    Sequential,
}
