//! Reads and verifies the values of a blob file.

use std::cell::Cell;
use std::ops::Range;
use std::time::{Duration, Instant};

use bytes::Bytes;

use super::footer::{BlobFooter, FOOTER_BYTES};
use crate::base::envelope::BlobPointer;
use crate::base::error::{Error, Result};
use crate::base::limits::MAX_VALUE_BYTES;
use crate::fs::Access;
use crate::fs::block_cache::{BlockCache, BlockKey};
use crate::fs::immutable_file::ImmutableFile;

/// Each additional byte of an LZ4 match length adds at most this many output bytes.
const MAX_LZ4_RATIO: usize = 255;
/// A checksum advances by this many bytes, with the bytes two steps ahead prefetched.
const CHECKSUM_STEP_BYTES: usize = 2048;
const CACHE_LINE_BYTES: usize = 64;
/// Bounds the memory of a pass over a whole file.
const CHUNK_BYTES: usize = 256 << 10;

/// A get from the page cache takes less than this plus [`get_cached_read_time`], and one from a disk
/// takes longer.
const MAX_CACHED_LATENCY: Duration = Duration::from_micros(15);
/// After a get that waited for the disk, this many announce their range first.
const COLD_GET_COUNT: u8 = 32;

thread_local! {
    /// How many more gets of this thread announce their range. That replaces a disk read for each
    /// page by one for the value, but costs a cached get a system call.
    static REMAINING_COLD_GETS: Cell<u8> = const { Cell::new(1) };
}

/// Opening reads nothing. Every value is checked against the checksum in its pointer.
pub(crate) struct BlobReader {
    file: ImmutableFile,
}

impl BlobReader {
    pub fn new(file: ImmutableFile) -> Self {
        Self { file }
    }

    pub fn file(&self) -> &ImmutableFile {
        &self.file
    }

    /// The stored bytes of all values, live or not.
    pub fn data_bytes(&self) -> u64 {
        self.file.len().saturating_sub(FOOTER_BYTES) as u64
    }

    /// Reads one value through the cache, and as little as possible beside it.
    pub fn get_value(&self, pointer: BlobPointer) -> Result<Bytes> {
        self.read_through_cache(pointer, |is_copied| {
            let remaining_count = REMAINING_COLD_GETS.get();
            let start_time = Instant::now();
            if remaining_count > 0 && self.file.is_mapped() {
                self.file.read_ahead(get_range(pointer));
            }
            let stored = self.read_verified(pointer, Access::Random, is_copied)?;
            let max_time = MAX_CACHED_LATENCY + get_cached_read_time(stored.len() as u64);
            REMAINING_COLD_GETS.set(match start_time.elapsed() > max_time {
                true => COLD_GET_COUNT,
                false => remaining_count.saturating_sub(1),
            });
            Ok(stored)
        })
    }

    /// [`Self::read_value`] through the cache.
    pub fn scan_value(&self, pointer: BlobPointer) -> Result<Bytes> {
        self.read_through_cache(pointer, |is_copied| {
            self.read_verified(pointer, Access::Sequential, is_copied)
        })
    }

    /// Starts the disk read of a value that is not in the cache, without waiting.
    pub fn read_ahead(&self, pointer: BlobPointer) {
        if self.get_cache(pointer).and_then(|(cache, key)| cache.get(key)).is_none() {
            self.file.read_ahead(get_range(pointer));
        }
    }

    /// Reads a value from the file, where its neighbours are likely to be read too.
    pub fn read_value(&self, pointer: BlobPointer) -> Result<Bytes> {
        self.decompress(pointer, self.read_stored(pointer)?)
    }

    /// [`Self::read_value`] without decompression.
    pub fn read_stored(&self, pointer: BlobPointer) -> Result<Bytes> {
        self.read_verified(pointer, Access::Sequential, false)
    }

    fn get_cache(&self, pointer: BlobPointer) -> Option<(&BlockCache, BlockKey)> {
        self.file.get_value_cache(get_range(pointer), pointer.value_bytes as usize)
    }

    /// `read_stored` is passed whether its result must be a copy. The cache never holds a part of a
    /// map, because the system can read those pages from the disk again.
    #[inline(always)]
    fn read_through_cache(
        &self,
        pointer: BlobPointer,
        read_stored: impl FnOnce(bool) -> Result<Bytes>,
    ) -> Result<Bytes> {
        let cache = self.get_cache(pointer);
        if let Some(value) = cache.and_then(|(cache, key)| cache.get(key)) {
            return Ok(value);
        }
        let is_copied = cache.is_some() && pointer.stored_bytes == pointer.value_bytes;
        let value = self.decompress(pointer, read_stored(is_copied)?)?;
        cache.inspect(|&(cache, key)| cache.insert(key, value.clone()));
        Ok(value)
    }

    fn decompress(&self, pointer: BlobPointer, stored: Bytes) -> Result<Bytes> {
        let value_bytes = pointer.value_bytes as usize;
        if stored.len() == value_bytes {
            return Ok(stored);
        }
        let max_bytes = stored.len().saturating_mul(MAX_LZ4_RATIO).min(MAX_VALUE_BYTES);
        let value = (value_bytes <= max_bytes)
            .then(|| lz4_flex::block::decompress(&stored, value_bytes).ok())
            .flatten();
        value.filter(|value| value.len() == value_bytes).map(Bytes::from).ok_or_else(|| {
            let reason = format!("value does not decompress to {value_bytes} bytes");
            self.create_error(pointer.offset.into(), reason)
        })
    }

    fn read_verified(
        &self,
        pointer: BlobPointer,
        access: Access,
        is_copied: bool,
    ) -> Result<Bytes> {
        let (range, start) = (get_range(pointer), pointer.offset);
        let stored = match self.file.get_map(access) {
            Some(map) if range.end <= map.len() && is_copied => Bytes::copy_from_slice(&map[range]),
            Some(map) if range.end <= map.len() => map.slice(range),
            _ => self.file.read_range(range)?,
        };
        self.check_checksum("value", start.into(), pointer.checksum, compute_checksum(&stored))?;
        Ok(stored)
    }

    pub fn read_identity(&self) -> Result<u64> {
        Ok(self.read_footer()?.identity)
    }

    /// Checks every byte, including values that no table points to any more.
    pub fn verify(&self) -> Result<()> {
        let (footer, data_bytes) = (self.read_footer()?, self.data_bytes() as usize);
        let mut hasher = crc32fast::Hasher::new();
        for start in (0..data_bytes).step_by(CHUNK_BYTES) {
            hasher.update(&self.file.read_range(start..data_bytes.min(start + CHUNK_BYTES))?);
        }
        self.file.release_pages();
        self.check_checksum("blob data", 0, footer.data_checksum, hasher.finalize())
    }

    fn read_footer(&self) -> Result<BlobFooter> {
        let bytes = self.file.read_range(self.data_bytes() as usize..self.file.len())?;
        BlobFooter::decode(&bytes, self.file.path(), self.data_bytes())
    }

    fn check_checksum(&self, what: &str, offset: u64, expected: u32, found: u32) -> Result<()> {
        if expected == found {
            return Ok(());
        }
        let reason = format!("{what} checksum mismatch: expected {expected:#x}, found {found:#x}");
        Err(self.create_error(offset, reason))
    }

    fn create_error(&self, offset: u64, reason: String) -> Error {
        Error::corrupt(self.file.path(), offset, reason)
    }
}

fn get_range(pointer: BlobPointer) -> Range<usize> {
    let start = pointer.offset as usize;
    start..start + pointer.stored_bytes as usize
}

/// The most time that verifying `value_bytes` from the page cache takes.
pub(crate) fn get_cached_read_time(value_bytes: u64) -> Duration {
    Duration::from_nanos(value_bytes / 2)
}

/// The CRC-32 of `bytes`. The hardware prefetcher alone stops at each page boundary.
fn compute_checksum(bytes: &[u8]) -> u32 {
    let prefetch = |step: &[u8]| {
        step.chunks(CACHE_LINE_BYTES).for_each(|line| tamis_filters::prefetch(line));
    };
    let (mut hasher, mut upcoming) = (crc32fast::Hasher::new(), bytes.chunks(CHECKSUM_STEP_BYTES));
    upcoming.by_ref().take(2).for_each(prefetch);
    for step in bytes.chunks(CHECKSUM_STEP_BYTES) {
        upcoming.next().into_iter().for_each(prefetch);
        hasher.update(step);
    }
    hasher.finalize()
}
