//! I/O, heap and disk usage of this process, from Linux and glibc.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use rustix::fs::{Advice, fadvise};

pub const PAGE_BYTES: u64 = 4096;

/// Bytes fetched from the disk so far.
pub fn read_bytes() -> Result<u64> {
    read_io_counter("/proc/self/io", "read_bytes: ")
}

/// The part of [`read_bytes`] that the calling thread requested.
pub fn thread_read_bytes() -> Result<u64> {
    read_io_counter("/proc/thread-self/io", "read_bytes: ")
}

/// Bytes made dirty so far, whether or not they reached the disk.
pub fn written_bytes() -> Result<u64> {
    read_io_counter("/proc/self/io", "write_bytes: ")
}

fn read_io_counter(path: &str, name: &str) -> Result<u64> {
    let counters = fs::read_to_string(path)?;
    Ok(counters
        .lines()
        .find_map(|line| line.strip_prefix(name))
        .with_context(|| format!("{name:?} not found in {path}"))?
        .parse()?)
}

/// Bytes in use from `malloc`, by Rust and C++ alike.
pub fn heap_bytes() -> f64 {
    // SAFETY: the call takes no argument and only reads the allocator's totals.
    let totals = unsafe { libc::mallinfo2() };
    (totals.uordblks + totals.hblkhd) as f64
}

/// Resident anonymous memory, after `malloc` has returned its free pages. It includes the heaps of
/// Rust and C++, anonymous maps and stacks.
pub fn anonymous_bytes() -> Result<u64> {
    // SAFETY: the call only releases free memory.
    unsafe { libc::malloc_trim(0) };
    let status = fs::read_to_string("/proc/self/status")?;
    let field = status.lines().find_map(|line| line.strip_prefix("RssAnon:")?.strip_suffix("kB"));
    Ok(field.context("RssAnon not found in /proc/self/status")?.trim().parse::<u64>()? << 10)
}

/// CPU time of all threads but the caller.
pub fn other_threads_cpu_seconds() -> f64 {
    let [process, thread] =
        [libc::CLOCK_PROCESS_CPUTIME_ID, libc::CLOCK_THREAD_CPUTIME_ID].map(|clock| {
            let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
            // SAFETY: `time` is valid for writes.
            unsafe { libc::clock_gettime(clock, &mut time) };
            time.tv_sec as f64 + time.tv_nsec as f64 / 1e9
        });
    process - thread
}

/// Polls until `is_idle` holds three consecutive times, for engines that have no call to wait.
pub fn wait_until_idle(is_idle: impl Fn() -> Result<bool>) -> Result<()> {
    let mut idle_poll_count = 0;
    while idle_poll_count < 3 {
        std::thread::sleep(Duration::from_millis(1));
        idle_poll_count = if is_idle()? { idle_poll_count + 1 } else { 0 };
    }
    Ok(())
}

/// Whether no thread but the caller is running or waiting for the disk.
pub fn are_other_threads_sleeping() -> Result<bool> {
    let mut active_count = 0;
    for entry in fs::read_dir("/proc/self/task")? {
        // The read fails if the thread has exited since it was listed.
        let stat = fs::read_to_string(entry?.path().join("stat")).unwrap_or_default();
        let state = stat.rsplit_once(") ").and_then(|(_, fields)| fields.chars().next());
        active_count += usize::from(matches!(state, Some('R' | 'D')));
    }
    Ok(active_count <= 1)
}

/// Copies a closed store. Files that the engines never modify are hard-linked.
pub fn copy_store(source: &Path, target: &Path) -> Result<()> {
    fs::create_dir_all(target)?;
    for entry in fs::read_dir(source)? {
        let entry = entry?;
        let (path, target_path) = (entry.path(), target.join(entry.file_name()));
        let is_immutable = source.ends_with("tables")
            || matches!(path.extension().and_then(OsStr::to_str), Some("sst" | "table" | "filter"));
        if path.is_dir() {
            copy_store(&path, &target_path)?;
        } else if is_immutable {
            fs::hard_link(path, target_path)?;
        } else {
            fs::copy(path, target_path)?;
        }
    }
    Ok(())
}

/// Allocated size of the files under `dir`, excluding holes.
pub fn disk_bytes(dir: &Path) -> Result<u64> {
    list_files(dir)?.iter().map(|file| Ok(file.metadata()?.blocks() * 512)).sum()
}

/// Evicts the files under `dir` from the page cache, except mapped pages.
pub fn evict(dir: &Path) -> Result<()> {
    for path in list_files(dir)? {
        let Some(file) = open_if_exists(&path)? else { continue };
        file.sync_all()?;
        fadvise(&file, 0, None, Advice::DontNeed)?;
    }
    Ok(())
}

/// Returns `None` if an open store has deleted the file since it was listed.
pub fn open_if_exists(path: &Path) -> Result<Option<File>> {
    match File::open(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        file => Ok(Some(file?)),
    }
}

/// Writes back dirty pages, so that their I/O is not charged to the next engine.
pub fn sync(dir: &Path) -> Result<()> {
    Ok(rustix::fs::syncfs(File::open(dir)?)?)
}

pub fn list_files(dir: &Path) -> Result<Vec<PathBuf>> {
    let mut paths = Vec::new();
    for entry in fs::read_dir(dir)? {
        let entry = entry?;
        let path = entry.path();
        paths.extend(if entry.file_type()?.is_dir() { list_files(&path)? } else { vec![path] });
    }
    Ok(paths)
}
