//! Open files of the operating system: appending, syncing, reading and mapping.
#![allow(unsafe_code)]

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use memmap2::{Advice, Mmap, UncheckedAdvice};
use rustix::mm::madvise;

use super::{Access, Bytes, ReadableFile, Release, WritableFile};

/// A modification time can precede the modification by a tick of the kernel's clock.
const TIMESTAMP_GRANULARITY: Duration = Duration::from_millis(20);

/// A file or directory whose removal can be detected.
#[derive(Debug)]
pub(super) struct LinkedFile {
    file: File,
    /// Some FUSE and network file systems always report 0 links.
    reports_links: bool,
}

impl LinkedFile {
    pub fn new(file: File) -> io::Result<Self> {
        Ok(Self { reports_links: count_links(&file)? > 0, file })
    }

    pub fn sync(&self) -> io::Result<()> {
        self.file.sync_all()
    }

    fn check_link_count(&self, link_count: u64, message: &str) -> io::Result<()> {
        if self.reports_links && link_count == 0 {
            return Err(io::Error::new(io::ErrorKind::NotFound, message));
        }
        Ok(())
    }
}

impl AsFd for LinkedFile {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }
}

fn count_links(file: &File) -> io::Result<u64> {
    // Querying the timestamps too would make Linux update them, in the journal, on the next write.
    #[cfg(target_os = "linux")]
    if let Ok(status) =
        rustix::fs::statx(file, c"", rustix::fs::AtFlags::EMPTY_PATH, rustix::fs::StatxFlags::NLINK)
    {
        return Ok(status.stx_nlink.into());
    }
    Ok(file.metadata()?.nlink())
}

pub(super) struct OsFile {
    linked: LinkedFile,
    directory: Option<Arc<LinkedFile>>,
    /// When the file was last known to have a name.
    checked_time: SystemTime,
    written_bytes: u64,
    /// The length up to which writeback has been started.
    writeback_bytes: u64,
}

impl OsFile {
    pub fn new(linked: LinkedFile, directory: Option<Arc<LinkedFile>>) -> Self {
        Self {
            linked,
            directory,
            checked_time: SystemTime::now(),
            written_bytes: 0,
            writeback_bytes: 0,
        }
    }
}

impl Write for OsFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.linked.file.write(bytes).inspect(|&written| self.written_bytes += written as u64)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl WritableFile for OsFile {
    /// Syncing a removed file succeeds, although its data is unreachable.
    fn sync(&mut self) -> io::Result<()> {
        self.linked.file.sync_data()?;
        if let Some(directory) = &self.directory {
            let status = directory.file.metadata()?;
            directory.check_link_count(status.nlink(), "its directory has been removed")?;
            // Removing the file modifies the directory. This saves a system call on most syncs.
            if status.modified()? < self.checked_time - TIMESTAMP_GRANULARITY {
                return Ok(());
            }
        }
        self.checked_time = SystemTime::now();
        let link_count = count_links(&self.linked.file)?;
        self.linked.check_link_count(link_count, "the file has been removed or replaced")
    }

    fn truncate(&mut self, bytes: u64) -> io::Result<()> {
        self.linked.file.set_len(bytes)?;
        self.written_bytes = io::Seek::seek(&mut self.linked.file, io::SeekFrom::Start(bytes))?;
        self.writeback_bytes = self.writeback_bytes.min(bytes);
        Ok(())
    }

    /// A failure is left for the next sync to report.
    fn start_writeback(&mut self) {
        let offset = std::mem::replace(&mut self.writeback_bytes, self.written_bytes);
        start_range_writeback(&self.linked.file, offset, self.written_bytes - offset);
    }

    fn reserve(&mut self, bytes: usize) -> io::Result<()> {
        self.linked.file.write_all_at(&vec![0; bytes], self.written_bytes)
    }
}

#[cfg(target_os = "linux")]
fn start_range_writeback(file: &File, offset: u64, bytes: u64) {
    let descriptor = std::os::fd::AsRawFd::as_raw_fd(file);
    // SAFETY: the descriptor is open, and the call accesses no memory.
    unsafe {
        libc::sync_file_range(descriptor, offset as _, bytes as _, libc::SYNC_FILE_RANGE_WRITE)
    };
}

#[cfg(not(target_os = "linux"))]
fn start_range_writeback(_file: &File, _offset: u64, _bytes: u64) {}

/// A hint about how a file will be read.
enum FileAdvice {
    Random,
    NoReuse,
    WillNeed { offset: u64, bytes: u64 },
}

/// Refused advice affects only performance.
#[cfg(target_os = "linux")]
fn advise_file(file: &File, advice: FileAdvice) {
    use rustix::fs::Advice::{NoReuse, Random, WillNeed};
    let (offset, bytes, advice) = match advice {
        FileAdvice::Random => (0, 0, Random),
        FileAdvice::NoReuse => (0, 0, NoReuse),
        FileAdvice::WillNeed { offset, bytes } => (offset, bytes, WillNeed),
    };
    _ = rustix::fs::fadvise(file, offset, bytes.try_into().ok(), advice);
}

#[cfg(not(target_os = "linux"))]
fn advise_file(_file: &File, _advice: FileAdvice) {}

/// The system reads only the pages that are requested, or named to [`ReadableFile::read_ahead`].
pub(super) struct OsReadableFile(File);

impl OsReadableFile {
    pub fn new(file: File) -> Self {
        advise_file(&file, FileAdvice::Random);
        Self(file)
    }
}

impl ReadableFile for OsReadableFile {
    fn file_bytes(&self) -> io::Result<u64> {
        Ok(self.0.metadata()?.len())
    }

    fn read_exact_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        self.0.read_exact_at(buffer, offset)
    }

    fn read_ahead(&self, offset: u64, bytes: u64) {
        advise_file(&self.0, FileAdvice::WillNeed { offset, bytes });
    }
}

/// Starts reading the pages of `bytes`, if they are in a map of a file.
pub(super) fn read_mapped_ahead(bytes: &[u8]) {
    let misalignment = bytes.as_ptr().addr() % rustix::param::page_size();
    let (start, len) = (bytes.as_ptr().wrapping_sub(misalignment), misalignment + bytes.len());
    if !bytes.is_empty() {
        // SAFETY: the range covers only pages of `bytes`, and this advice changes no memory.
        _ = unsafe { madvise(start.cast_mut().cast(), len, rustix::mm::Advice::WillNeed) };
    }
}

/// Sets whether the page faults of `map`, a whole map of a file, read huge pages. Refused advice affects
/// only performance.
#[cfg(target_os = "linux")]
pub(super) fn set_huge_page_reads(map: &[u8], is_enabled: bool) {
    use rustix::mm::Advice::{LinuxHugepage, LinuxNoHugepage};
    let advice = if is_enabled { LinuxHugepage } else { LinuxNoHugepage };
    // SAFETY: the range covers only pages of `map`, and this advice changes no memory.
    _ = unsafe { madvise(map.as_ptr().cast_mut().cast(), map.len(), advice) };
}

#[cfg(not(target_os = "linux"))]
pub(super) fn set_huge_page_reads(_map: &[u8], _is_enabled: bool) {}

fn map_immutable(file: &File) -> io::Result<Mmap> {
    // SAFETY: the store maps only finished files, which it unlinks but never writes or truncates.
    // That nothing else changes them is a documented assumption of the store.
    unsafe { Mmap::map(file) }
}

pub(super) fn map_file(file: &File, access: Access) -> io::Result<Bytes> {
    let map = map_immutable(file)?;
    if access == Access::Random && !map.is_empty() {
        map.advise(Advice::Random)?;
    }
    Ok(Bytes::from_owner(map))
}

pub(super) fn map_file_releasable(file: &File) -> io::Result<(Bytes, Release)> {
    struct SharedMap(Arc<Mmap>);

    impl AsRef<[u8]> for SharedMap {
        fn as_ref(&self) -> &[u8] {
            &self.0
        }
    }

    // Pages that only this map has read are then evicted before those that gets have read.
    advise_file(file, FileAdvice::NoReuse);
    let map = Arc::new(map_immutable(file)?);
    let bytes = Bytes::from_owner(SharedMap(Arc::clone(&map)));
    // SAFETY: the map is shared and read-only, so its pages are faulted in again with the same
    // bytes. If the advice is refused they only stay resident.
    let release = move || _ = unsafe { map.unchecked_advise(UncheckedAdvice::DontNeed) };
    Ok((bytes, Box::new(release)))
}
