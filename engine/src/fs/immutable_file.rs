//! A finished file, read through memory maps or with `pread`.

use std::io::{self, ErrorKind};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::block_cache::{BlockCache, BlockKey};
use super::file_pool::FilePool;
use super::map_quota::MapPermit;
use super::os_file::{read_mapped_ahead, set_huge_page_reads};
use super::{Access, Bytes, ReadableFile, Release};
use crate::base::error::{Error, IoContext, Result};
use crate::base::options::ReadMode;

/// The minimum size of a disk read.
pub(crate) const PAGE_BYTES: usize = 4096;
/// A longer range is read with read-ahead. With a cold page cache, eight single-page reads take
/// about as long as one read-ahead.
pub(crate) const READ_AHEAD_THRESHOLD_BYTES: usize = 8 * PAGE_BYTES;

/// While it exists, the sequential map of a file reads from the disk in huge pages. They stay in the
/// page cache, where they shorten the page walk of every later read.
pub(crate) struct HugePageRequest(Bytes);

impl Drop for HugePageRequest {
    fn drop(&mut self) {
        set_huge_page_reads(&self.0, false);
    }
}

/// Two maps of one file, because read-ahead is a property of a map.
struct FileMaps {
    random: Bytes,
    sequential: Bytes,
    release: Release,
    _permit: MapPermit,
}

/// It holds no descriptor of its own. Unless it is mapped, it must not be deleted while in use.
pub(crate) struct ImmutableFile {
    maps: Option<FileMaps>,
    len: usize,
    id: u64,
    path: PathBuf,
    pool: Arc<FilePool>,
}

impl ImmutableFile {
    /// Maps the file if the read mode and the system's limits allow it. With [`Access::Sequential`]
    /// every read of a map uses read-ahead, which saves one map.
    pub fn open(pool: &Arc<FilePool>, path: &Path, access: Access) -> Result<Self> {
        let maps = match create_maps(pool, path, access) {
            Err(error) if error.kind() == ErrorKind::OutOfMemory => None,
            result => result.with_io_context("map", path)?,
        };
        let id = pool.allocate_file_id();
        let mut file = Self { maps, len: 0, id, path: path.to_owned(), pool: Arc::clone(pool) };
        file.len = match &file.maps {
            Some(maps) => maps.random.len(),
            None => {
                let len = pool.get_descriptor(id, path).and_then(|opened| opened.file_bytes());
                len.with_io_context("open", path)? as usize
            }
        };
        Ok(file)
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_mapped(&self) -> bool {
        self.maps.is_some()
    }

    /// The whole file, or `None` if it is not mapped.
    #[inline]
    pub fn get_map(&self, access: Access) -> Option<&Bytes> {
        self.maps.as_ref().map(|maps| match access {
            Access::Random => &maps.random,
            Access::Sequential => &maps.sequential,
        })
    }

    /// Returns a part of a map, or else a copy. A range beyond the end is [`Error::Corrupt`].
    pub fn read_range(&self, range: Range<usize>) -> Result<Bytes> {
        let truncation_error = || {
            let reason = format!("unexpected end of file: expected at least {} bytes", range.end);
            Error::corrupt(&self.path, range.start as u64, reason)
        };
        if range.start > range.end || range.end > self.len {
            return Err(truncation_error());
        }
        if let Some(map) = self.get_map(choose_access(range.len())) {
            return Ok(map.slice(range));
        }
        let mut bytes = vec![0; range.len()];
        match self.copy_exact_at(&mut bytes, range.start) {
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => Err(truncation_error()),
            result => result.with_io_context("read", &self.path).map(|()| bytes.into()),
        }
    }

    /// Fills `buffer` from `offset`, and reads no other page from the disk.
    pub fn copy_exact_at(&self, buffer: &mut [u8], offset: usize) -> io::Result<()> {
        let Some(map) = self.get_map(Access::Random) else {
            return self
                .pool
                .get_descriptor(self.id, &self.path)?
                .read_exact_at(buffer, offset as u64);
        };
        self.read_ahead(offset..offset + buffer.len());
        map.read_exact_at(buffer, offset as u64)
    }

    /// [`Self::read_range`] through the block cache, unless the file is mapped. Only bytes that pass
    /// `verify` are returned.
    pub fn read_cached_range(
        &self,
        range: Range<usize>,
        verify: impl FnOnce(&[u8]) -> Result<()>,
    ) -> Result<Bytes> {
        let cache = self.get_cache();
        let key = (self.id, range.start, range.len());
        if let Some(bytes) = cache.and_then(|cache| cache.get(key)) {
            return Ok(bytes);
        }
        let bytes = self.read_range(range)?;
        verify(&bytes)?;
        cache.inspect(|cache| cache.insert(key, bytes.clone()));
        Ok(bytes)
    }

    /// Whether [`Self::read_cached_range`] would find `range` in the block cache.
    pub fn has_cached_range(&self, range: Range<usize>) -> bool {
        self.get_cache()
            .is_some_and(|cache| cache.get((self.id, range.start, range.len())).is_some())
    }

    /// The cache, with the key in it, for a value of `value_bytes` that is stored in `range`. `None` if
    /// such a value is not cached.
    pub fn get_value_cache(
        &self,
        range: Range<usize>,
        value_bytes: usize,
    ) -> Option<(&BlockCache, BlockKey)> {
        let cache = &self.pool.block_cache;
        (cache.accepts_value(value_bytes) && !self.pool.owner.is_inherited())
            .then_some((cache, (self.id, range.start, range.len())))
    }

    fn get_cache(&self) -> Option<&BlockCache> {
        (self.maps.is_none() && !self.pool.owner.is_inherited()).then_some(&self.pool.block_cache)
    }

    /// Starts reading `range` into the page cache, without waiting. A failure is left for the read
    /// to report.
    pub fn read_ahead(&self, range: Range<usize>) {
        match self.get_map(Access::Random) {
            Some(map) => read_mapped_ahead(map.get(range).unwrap_or_default()),
            None if range.is_empty() => {}
            None => {
                if let Ok(descriptor) = self.pool.get_descriptor(self.id, &self.path) {
                    descriptor.read_ahead(range.start as u64, range.len() as u64);
                }
            }
        }
    }

    /// For a reader that is about to read the file from its start. `None` if the file is not mapped, or
    /// if there is a memory limit, under which the page cache is likely to be small too.
    #[cold]
    pub fn request_huge_pages(&self) -> Option<Box<HugePageRequest>> {
        let map = self
            .get_map(Access::Sequential)
            .filter(|_| !self.pool.has_memory_limit.load(Relaxed))?;
        set_huge_page_reads(map, true);
        Some(Box::new(HugePageRequest(map.clone())))
    }

    /// Removes the pages of the sequential map from the process's resident set.
    pub fn release_pages(&self) {
        self.maps.as_ref().inspect(|maps| (maps.release)());
    }
}

impl Drop for ImmutableFile {
    fn drop(&mut self) {
        if self.maps.is_none() {
            self.pool.close_descriptor(self.id);
        }
    }
}

/// The access pattern for reading `len` consecutive bytes.
#[inline]
pub(crate) fn choose_access(len: usize) -> Access {
    if len > READ_AHEAD_THRESHOLD_BYTES { Access::Sequential } else { Access::Random }
}

fn create_maps(pool: &FilePool, path: &Path, access: Access) -> io::Result<Option<FileMaps>> {
    let map_count = if access == Access::Random { 2 } else { 1 };
    let permit = (pool.read_mode == ReadMode::Mmap).then(|| MapPermit::acquire(map_count));
    let Some(permit) = permit.flatten() else { return Ok(None) };
    let (sequential, release) = pool.fs.map_releasable(path)?;
    let random = match access {
        Access::Random => pool.fs.map(path, Access::Random)?,
        Access::Sequential => sequential.clone(),
    };
    Ok(Some(FileMaps { random, sequential, release, _permit: permit }))
}
