//! A file system wrapper that lets a test count, fail or block calls.

use std::any::Any;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fmt, io};

use parking_lot::Mutex;
use tamis::Options;
use tamis::fs::{Access, Bytes, FileSystem, ReadableFile, WritableFile};
use tamis_tests::disk::Call;

use super::recovery::classify_operation;

/// A call that is about to be forwarded.
pub struct Request<'a> {
    pub call: Call,
    /// For a call on an open file, the path with which it was created.
    pub path: &'a Path,
    /// The length of a write, and 0 for other calls.
    pub bytes: usize,
}

impl Request<'_> {
    /// Whether this is `call` on a file of `file_type`, such as `.log`, or on its temporary file.
    pub fn matches_call(&self, call: Call, file_type: &str) -> bool {
        self.call == call && classify_operation(call, self.path).1.starts_with(file_type)
    }
}

type Interceptor = Arc<dyn Fn(Request) -> io::Result<()> + Send + Sync>;

/// Sets the file system of `options` to `inner`. `interceptor` runs before each call, on the
/// calling thread and with no lock of the disk held. If it fails, the call is not forwarded.
pub fn intercept_calls(
    options: Options,
    inner: impl FileSystem + 'static,
    interceptor: impl Fn(Request) -> io::Result<()> + Send + Sync + 'static,
) -> Options {
    let (inner, interceptor) = (Arc::new(inner), Arc::new(interceptor));
    options.file_system(Arc::new(InterceptedFileSystem { inner, interceptor }))
}

/// Like [`intercept_calls`], and returns the running total of bytes written to `file_type` files.
pub fn count_written_bytes(
    options: Options,
    inner: impl FileSystem + 'static,
    file_type: &'static str,
) -> (Options, Arc<Mutex<usize>>) {
    let written_bytes = Arc::new(Mutex::new(0));
    let total = written_bytes.clone();
    let options = intercept_calls(options, inner, move |request| {
        if request.matches_call(Call::Write, file_type) {
            *total.lock() += request.bytes;
        }
        Ok(())
    });
    (options, written_bytes)
}

struct InterceptedFileSystem {
    inner: Arc<dyn FileSystem>,
    interceptor: Interceptor,
}

impl InterceptedFileSystem {
    fn intercept(&self, call: Call, path: &Path) -> io::Result<&dyn FileSystem> {
        (self.interceptor)(Request { call, path, bytes: 0 }).map(|()| &*self.inner)
    }
}

impl fmt::Debug for InterceptedFileSystem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.inner.fmt(f)
    }
}

impl FileSystem for InterceptedFileSystem {
    fn open_dir(&self, dir: &Path) -> io::Result<Option<Arc<dyn FileSystem>>> {
        let wrap = |inner| Arc::new(Self { inner, interceptor: self.interceptor.clone() }) as _;
        Ok(self.inner.open_dir(dir)?.map(wrap))
    }

    fn create_dir(&self, dir: &Path) -> io::Result<()> {
        self.intercept(Call::CreateDir, dir)?.create_dir(dir)
    }

    fn list(&self, dir: &Path) -> io::Result<Vec<String>> {
        self.intercept(Call::List, dir)?.list(dir)
    }

    fn sync_dir(&self, dir: &Path) -> io::Result<()> {
        self.intercept(Call::SyncDir, dir)?.sync_dir(dir)
    }

    fn create(&self, path: &Path) -> io::Result<Box<dyn WritableFile>> {
        let inner = self.intercept(Call::Create, path)?.create(path)?;
        let (path, interceptor) = (path.to_owned(), self.interceptor.clone());
        Ok(Box::new(InterceptedFile { inner, path, interceptor }))
    }

    fn read(&self, path: &Path) -> io::Result<Vec<u8>> {
        self.intercept(Call::Read, path)?.read(path)
    }

    fn read_part(&self, path: &Path, offset: u64, max_bytes: usize) -> io::Result<Vec<u8>> {
        self.intercept(Call::Read, path)?.read_part(path, offset, max_bytes)
    }

    fn map(&self, path: &Path, access: Access) -> io::Result<Bytes> {
        self.intercept(Call::Map, path)?.map(path, access)
    }

    fn open_for_reading(&self, path: &Path) -> io::Result<Box<dyn ReadableFile>> {
        let inner = self.intercept(Call::OpenForReading, path)?.open_for_reading(path)?;
        let (path, interceptor) = (path.to_owned(), self.interceptor.clone());
        Ok(Box::new(InterceptedFile { inner, path, interceptor }))
    }

    fn file_bytes(&self, path: &Path) -> io::Result<u64> {
        self.inner.file_bytes(path)
    }

    fn is_locked(&self, path: &Path) -> io::Result<bool> {
        self.inner.is_locked(path)
    }

    fn overwrite(&self, path: &Path, bytes: &[u8]) -> io::Result<()> {
        self.inner.overwrite(path, bytes)
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        self.intercept(Call::Rename, to)?.rename(from, to)
    }

    fn hard_link(&self, from: &Path, to: &Path) -> io::Result<()> {
        self.intercept(Call::HardLink, to)?.hard_link(from, to)
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        self.intercept(Call::Remove, path)?.remove(path)
    }

    fn lock(&self, path: &Path) -> io::Result<Box<dyn Any + Send + Sync>> {
        self.intercept(Call::Lock, path)?.lock(path)
    }
}

struct InterceptedFile<F: ?Sized = dyn WritableFile> {
    inner: Box<F>,
    path: PathBuf,
    interceptor: Interceptor,
}

impl InterceptedFile {
    fn intercept(&mut self, call: Call, bytes: usize) -> io::Result<&mut dyn WritableFile> {
        (self.interceptor)(Request { call, path: &self.path, bytes })?;
        Ok(&mut *self.inner)
    }
}

impl io::Write for InterceptedFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.intercept(Call::Write, bytes.len())?.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.inner.flush()
    }
}

impl WritableFile for InterceptedFile {
    fn sync(&mut self) -> io::Result<()> {
        self.intercept(Call::Sync, 0)?.sync()
    }

    fn truncate(&mut self, bytes: u64) -> io::Result<()> {
        self.intercept(Call::Truncate, 0)?.truncate(bytes)
    }

    fn reserve(&mut self, bytes: usize) -> io::Result<()> {
        self.intercept(Call::Reserve, 0)?.reserve(bytes)
    }
}

impl ReadableFile for InterceptedFile<dyn ReadableFile> {
    fn file_bytes(&self) -> io::Result<u64> {
        self.inner.file_bytes()
    }

    fn read_exact_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        (self.interceptor)(Request { call: Call::ReadAt, path: &self.path, bytes: 0 })?;
        self.inner.read_exact_at(buffer, offset)
    }
}
