//! An open store directory, and the operations that make its files durable.

use std::any::Any;
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::file_name::FileName;
use super::file_pool::FilePool;
use super::immutable_file::ImmutableFile;
use super::{Access, DiskSpace, FileSystem, OsFileSystem, WritableFile};
use crate::base::error::{Error, IoContext, Result, ignore_missing};
use crate::base::held_locks::HeldLock;
use crate::base::options::Options;

/// The suffix of a file that is still being written.
const TEMP_SUFFIX: &str = ".tmp";
const COPY_CHUNK_BYTES: usize = 256 << 10;

/// Excludes other writers until it is dropped.
pub(crate) type DirectoryLock = Box<dyn Any + Send + Sync>;

/// The contents of a directory.
#[derive(Debug, Default)]
pub(crate) struct Listing {
    pub files: Vec<FileName>,
    pub temp_files: Vec<FileName>,
    /// Names that no store uses.
    pub foreign_names: Vec<String>,
}

impl Listing {
    pub fn is_empty(&self) -> bool {
        self.files.is_empty() && self.temp_files.is_empty() && self.foreign_names.is_empty()
    }
}

/// A handle to one directory. It stays bound to it if `root` later names another.
#[derive(Debug, Clone)]
pub(crate) struct Directory {
    pub fs: Arc<dyn FileSystem>,
    /// The absolute path at the time of opening.
    pub root: PathBuf,
    pub pool: Arc<FilePool>,
}

fn get_file_system(options: &Options) -> Arc<dyn FileSystem> {
    options.file_system.clone().unwrap_or_else(|| Arc::new(OsFileSystem))
}

impl Directory {
    /// Opens the directory at `path`. Returns [`Error::NoStore`] if it is known not to exist.
    pub fn open(path: &Path, options: &Options) -> Result<Self> {
        Self::open_in(get_file_system(options), path, options)
    }

    /// Creates the directory and its missing parents, durably, and opens it.
    pub fn create(path: &Path, options: &Options) -> Result<Self> {
        let fs = get_file_system(options);
        create_directories(&*fs, &resolve_absolute(path)?)?;
        Self::open_in(fs, path, options)
    }

    /// [`Self::create`] for a directory that can be the target of [`Self::link_from`] with `self`.
    pub fn create_link_target(&self, path: &Path, options: &Options) -> Result<Self> {
        create_directories(&*get_file_system(options), &resolve_absolute(path)?)?;
        Self::open_in(Arc::clone(&self.fs), path, options)
    }

    fn open_in(fs: Arc<dyn FileSystem>, path: &Path, options: &Options) -> Result<Self> {
        let root = resolve_absolute(path)?;
        match ignore_missing(fs.open_dir(&root).with_io_context("open", &root))? {
            Some(bound) => {
                let fs = bound.unwrap_or(fs);
                let pool = Arc::new(FilePool::new(Arc::clone(&fs), options));
                Ok(Self { fs, root, pool })
            }
            None => Err(Error::NoStore { path: root }),
        }
    }

    pub fn path(&self, name: FileName) -> PathBuf {
        self.root.join(name.to_string())
    }

    pub fn temp_path(&self, name: FileName) -> PathBuf {
        self.root.join(format!("{name}{TEMP_SUFFIX}"))
    }

    /// A directory that does not exist is listed as empty.
    pub fn list_files(&self) -> Result<Listing> {
        let mut listing = Listing::default();
        let names = ignore_missing(self.fs.list(&self.root).with_io_context("list", &self.root))?;
        for text in names.unwrap_or_default() {
            if let Some(name) = FileName::parse(&text) {
                listing.files.push(name);
            } else if let Some(name) = text.strip_suffix(TEMP_SUFFIX).and_then(FileName::parse) {
                listing.temp_files.push(name);
            } else if text != "lost+found" {
                // The root of every new ext4 volume has that one.
                listing.foreign_names.push(text);
            }
        }
        Ok(listing)
    }

    /// `None` if the file system does not report it.
    pub fn query_disk_space(&self) -> Option<DiskSpace> {
        self.fs.disk_space(&self.root).ok()
    }

    pub fn lock(&self) -> Result<DirectoryLock> {
        let path = self.path(FileName::Lock);
        match self.fs.lock(&path) {
            Ok(lock) => Ok(Box::new((HeldLock::register(&self.root), lock))),
            Err(error) if error.kind() == ErrorKind::WouldBlock => {
                Err(Error::Locked { path: self.root.clone() })
            }
            Err(error) => Err(error).with_io_context("lock", &path),
        }
    }

    pub fn read_file(&self, name: FileName) -> Result<Vec<u8>> {
        let path = self.path(name);
        self.fs.read(&path).with_io_context("read", &path)
    }

    /// Reads up to `max_bytes` from `offset` of a file that may be growing.
    pub fn read_part(&self, name: FileName, offset: u64, max_bytes: usize) -> Result<Vec<u8>> {
        let path = self.path(name);
        self.fs.read_part(&path, offset, max_bytes).with_io_context("read", &path)
    }

    /// Opens a finished file. See [`ImmutableFile::open`] for `access`.
    pub fn open_immutable(&self, name: FileName, access: Access) -> Result<ImmutableFile> {
        ImmutableFile::open(&self.pool, &self.path(name), access)
    }

    /// Creates an empty file. Its name needs [`Self::sync`].
    pub fn create_marker(&self, name: FileName) -> Result<()> {
        let path = self.path(name);
        self.fs.create(&path).with_io_context("create", &path).map(drop)
    }

    /// Atomically replaces `name` with a synced file of `parts`, which is returned still open. The
    /// name needs [`Self::sync`].
    pub fn replace_file(&self, name: FileName, parts: &[&[u8]]) -> Result<Box<dyn WritableFile>> {
        self.replace_file_from(name, parts.iter().map(Ok))
    }

    /// [`Self::replace_file`] with the contents of `source`.
    pub fn copy_file(&self, name: FileName, source: &ImmutableFile) -> Result<()> {
        let starts = (0..source.len()).step_by(COPY_CHUNK_BYTES);
        let chunks = starts
            .map(|start| source.read_range(start..source.len().min(start + COPY_CHUNK_BYTES)));
        self.replace_file_from(name, chunks).map(|_| source.release_pages())
    }

    fn replace_file_from(
        &self,
        name: FileName,
        parts: impl Iterator<Item = Result<impl AsRef<[u8]>>>,
    ) -> Result<Box<dyn WritableFile>> {
        let path = self.temp_path(name);
        let write = || {
            let mut file = self.fs.create(&path).with_io_context("create", &path)?;
            for part in parts {
                file.write_all(part?.as_ref()).with_io_context("write", &path)?;
            }
            file.sync().with_io_context("sync", &path)?;
            self.rename_file(&path, name).map(|()| file)
        };
        // The temporary file would take space, and make the next attempt fail.
        write().inspect_err(|_| self.discard_file(&path))
    }

    pub fn rename_file(&self, from: &Path, to: FileName) -> Result<()> {
        self.fs.rename(from, &self.path(to)).with_io_context("rename", from)
    }

    /// Hard-links the file `name` of `source` into this directory.
    pub fn link_from(&self, source: &Self, name: FileName) -> Result<()> {
        let path = self.path(name);
        self.fs.hard_link(&source.path(name), &path).with_io_context("link", &path)
    }

    pub fn sync(&self) -> Result<()> {
        self.fs.sync_dir(&self.root).with_io_context("sync", &self.root)
    }

    /// Removes a file that nothing needs. If that fails, the next opening tries again.
    pub fn discard_file(&self, path: &Path) {
        if let Err(error) = ignore_missing(self.fs.remove(path).with_io_context("remove", path)) {
            tracing::warn!(%error);
        }
    }
}

fn resolve_absolute(path: &Path) -> Result<PathBuf> {
    std::path::absolute(path).with_io_context("resolve", path)
}

fn create_directories(fs: &dyn FileSystem, path: &Path) -> Result<()> {
    let Some(parent) = path.parent() else { return Ok(()) };
    let mut created = fs.create_dir(path);
    if created.as_ref().is_err_and(|error| error.kind() == ErrorKind::NotFound) {
        create_directories(fs, parent)?;
        created = fs.create_dir(path);
    }
    let existed = created.as_ref().is_err_and(|error| error.kind() == ErrorKind::AlreadyExists);
    if !existed {
        created.with_io_context("create", path)?;
    }
    // An existing directory can be in a parent that this user may not open, or be a mount point in
    // a file system that has no sync, such as squashfs.
    use ErrorKind::{InvalidInput, PermissionDenied, ReadOnlyFilesystem, Unsupported};
    let unsyncable_kinds = [PermissionDenied, InvalidInput, ReadOnlyFilesystem, Unsupported];
    match fs.sync_dir(parent) {
        Err(error) if existed && unsyncable_kinds.contains(&error.kind()) => Ok(()),
        result => result.with_io_context("sync", parent),
    }
}
