//! Bounds the page cache that a store uses, without privileges and alike for every engine.

use std::fs::{self, File};
use std::io;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use rustix::fs::{Advice, fadvise};

use crate::runner::measure_elapsed;
use crate::system::{self, PAGE_BYTES};

const POLL_INTERVAL: Duration = Duration::from_millis(1);
/// The number of `cachestat` (Linux 6.5) on every architecture that has a common table.
const SYS_CACHESTAT: libc::c_long = 451;

/// Evicts a store's files whenever the process has read or written `allowance_bytes`.
pub struct PageCacheLimiter {
    dir: PathBuf,
    allowance_bytes: u64,
    io_bytes_at_eviction: u64,
    /// The store's largest share of the page cache, sampled before each eviction.
    pub peak_cached_bytes: u64,
    /// The process's largest anonymous memory, sampled before each eviction.
    pub peak_anonymous_bytes: u64,
    /// Time in [`Self::evict`], which measurements exclude.
    pub eviction_seconds: f64,
}

impl PageCacheLimiter {
    /// Starts with none of `dir` in the page cache.
    pub fn new(dir: &Path, allowance_bytes: u64) -> Result<Self> {
        let mut limiter = Self {
            dir: dir.canonicalize()?,
            allowance_bytes,
            io_bytes_at_eviction: 0,
            peak_cached_bytes: 0,
            peak_anonymous_bytes: 0,
            eviction_seconds: 0.0,
        };
        system::evict(dir)?;
        limiter.evict()?;
        Ok(Self { peak_cached_bytes: 0, eviction_seconds: 0.0, ..limiter })
    }

    /// Evicts if the allowance is used up. Call it between operations.
    pub fn enforce_allowance(&mut self) -> Result<()> {
        let used_bytes = count_io_bytes()? - self.io_bytes_at_eviction;
        if used_bytes >= self.allowance_bytes { self.evict() } else { Ok(()) }
    }

    /// Enforces the allowance while another thread runs `work`. Returns the seconds of `work`.
    pub fn enforce_during(&mut self, work: impl FnOnce() -> Result<()> + Send) -> Result<f64> {
        std::thread::scope(|scope| {
            let worker = scope.spawn(|| measure_elapsed(work));
            while !worker.is_finished() {
                self.enforce_allowance()?;
                std::thread::sleep(POLL_INTERVAL);
            }
            Ok(worker.join().expect("worker thread panicked")?.1)
        })
    }

    /// Drops the clean pages. Dirty ones start their writeback, and the next call drops them.
    pub fn evict(&mut self) -> Result<()> {
        let ((), seconds) = measure_elapsed(|| {
            self.io_bytes_at_eviction = count_io_bytes()?;
            self.peak_anonymous_bytes = self.peak_anonymous_bytes.max(system::anonymous_bytes()?);
            let (mut cached_files, mut cached_bytes) = (Vec::new(), 0);
            for path in system::list_files(&self.dir)? {
                if let Some(file) = system::open_if_exists(&path)?
                    && let bytes @ 1.. = count_cached_bytes(&file)?
                {
                    cached_bytes += bytes;
                    cached_files.push(file);
                }
            }
            self.peak_cached_bytes = self.peak_cached_bytes.max(cached_bytes);
            page_out_mappings(&self.dir)?;
            cached_files.iter().try_for_each(|file| Ok(fadvise(file, 0, None, Advice::DontNeed)?))
        })?;
        self.eviction_seconds += seconds;
        Ok(())
    }
}

fn count_io_bytes() -> Result<u64> {
    Ok(system::read_bytes()? + system::written_bytes()?)
}

fn count_cached_bytes(file: &File) -> Result<u64> {
    let (whole_file, mut page_counts) = ([0u64; 2], [0u64; 5]);
    // SAFETY: the arrays have the layouts of `struct cachestat_range` and `struct cachestat`.
    let status =
        unsafe { libc::syscall(SYS_CACHESTAT, file.as_raw_fd(), &whole_file, &mut page_counts, 0) };
    if status != 0 {
        return Err(io::Error::last_os_error()).context("cachestat (requires Linux 6.5)");
    }
    Ok(page_counts[0] * PAGE_BYTES)
}

/// Evicts the mapped pages of files under `dir`, which `posix_fadvise` skips.
fn page_out_mappings(dir: &Path) -> Result<()> {
    for line in fs::read_to_string("/proc/self/maps")?.lines() {
        if !line.find('/').is_some_and(|index| Path::new(&line[index..]).starts_with(dir)) {
            continue;
        }
        let mut fields = line.split(['-', ' ']).map(|field| usize::from_str_radix(field, 16));
        let (start, end) = fields.next().zip(fields.next()).context("no address range in maps")?;
        let (start, end) = (start?, end?);
        // SAFETY: unlike `MADV_DONTNEED`, `MADV_PAGEOUT` never changes contents, so it is harmless
        // if another thread has since reused the range. It fails only if the range is unmapped.
        unsafe { libc::madvise(start as *mut _, end - start, libc::MADV_PAGEOUT) };
    }
    Ok(())
}
