//! Zero-initialized buffers, and an append-only arena with lock-free reads.
#![allow(unsafe_code)]

use std::ops::Deref;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};
use std::{ptr, slice};

use memmap2::{MmapMut, MmapRaw};
use parking_lot::{Mutex, MutexGuard};
use tamis_filters::prefetch;

use crate::base::memory_tracker::Reservation;

const WORD_BYTES: usize = 8;
const CACHE_LINE_BYTES: usize = 64;
/// The size of a huge page on x86-64, and on AArch64 with 4 KiB pages.
const HUGE_PAGE_BYTES: usize = 2 << 20;
/// Zeroing a huge page takes about a tenth of this. It takes milliseconds in a virtual machine whose host
/// must first supply the memory.
const SLOW_PAGE_FAULT: Duration = Duration::from_millis(1);
/// The first segment holds 2^9 items, which for the arena is one page.
const FIRST_SEGMENT_BITS: u32 = 9;
/// The number of segments, each twice the size of the previous one, that 32-bit indexes address.
pub(super) const SEGMENT_COUNT: usize = (u32::BITS - FIRST_SEGMENT_BITS) as usize;

/// Maps `index` to a segment index and an offset in a segmented array. Items never move, because
/// the array grows by adding a segment of twice the size.
#[inline]
pub(super) fn locate_item(index: u32) -> (usize, usize) {
    let biased_index = u64::from(index) + (1 << FIRST_SEGMENT_BITS);
    let bits = biased_index.ilog2();
    ((bits - FIRST_SEGMENT_BITS) as usize, (biased_index - (1 << bits)) as usize)
}

/// The capacity of a segment, in items.
pub(super) fn segment_len(segment_index: usize) -> usize {
    1 << (segment_index + FIRST_SEGMENT_BITS as usize)
}

/// A zero-initialized array of 64-bit words. Large buffers use huge pages, which avoid most page
/// faults and TLB misses.
pub(super) enum WordBuffer {
    Heap(Box<[AtomicU64]>),
    Mapped(MmapRaw),
}

impl WordBuffer {
    pub fn zeroed(word_count: usize) -> Self {
        let bytes = word_count.saturating_mul(WORD_BYTES);
        if bytes >= HUGE_PAGE_BYTES
            && let Ok(map) = MmapMut::map_anon(bytes)
        {
            let words = Self::Mapped(map.into());
            words.set_huge_pages(true);
            return words;
        }
        // SAFETY: zero bytes are a valid `AtomicU64`.
        Self::Heap(unsafe { Box::new_zeroed_slice(word_count).assume_init() })
    }

    /// Chooses the size of the pages that have not been touched yet.
    fn set_huge_pages(&self, _is_enabled: bool) {
        #[cfg(target_os = "linux")]
        if let Self::Mapped(map) = self {
            use memmap2::Advice::{HugePage, NoHugePage};
            // The call fails on a system without huge pages, which affects only performance.
            _ = map.advise(if _is_enabled { HugePage } else { NoHugePage });
        }
    }

    /// Zeroes the unused word at `index`. If that page fault is slow, the rest of the buffer gets small
    /// pages, whose faults take as long in all but are spread over many writes.
    #[cold]
    fn touch_huge_page(&self, index: usize) {
        let start_time = Instant::now();
        self[index].store(0, Relaxed);
        if start_time.elapsed() > SLOW_PAGE_FAULT {
            self.set_huge_pages(false);
        }
    }
}

impl Deref for WordBuffer {
    type Target = [AtomicU64];

    #[inline]
    fn deref(&self) -> &[AtomicU64] {
        match self {
            Self::Heap(words) => words,
            // SAFETY: the map is private, writable, zero-filled, page-aligned and owned by `self`.
            Self::Mapped(map) => unsafe {
                slice::from_raw_parts(map.as_mut_ptr().cast(), map.len() / WORD_BYTES)
            },
        }
    }
}

/// Mapped segments of dropped arenas, at most one of each size. Reusing them avoids page faults,
/// each of which can stall a writer for milliseconds.
///
/// The pool never blocks, because in a forked child a lock that another thread held at the fork is
/// never released. Under contention a segment is freed or allocated instead.
#[derive(Default)]
pub(crate) struct SegmentPool {
    segments: Box<[Mutex<Option<WordBuffer>>]>,
    /// Under a memory limit, the memory of the pool's memtables. It is released with the last of them.
    pub reservations: Mutex<Vec<Reservation>>,
}

impl SegmentPool {
    /// Pools only the segment sizes whose sum is at most `capacity_bytes`, so that the segments of
    /// an oversized batch are freed.
    pub fn with_capacity_bytes(capacity_bytes: usize) -> Self {
        let pooled_segments = (0..SEGMENT_COUNT)
            .take_while(|&index| segment_len(index) <= capacity_bytes / 2 / WORD_BYTES);
        Self { segments: pooled_segments.map(|_| Mutex::default()).collect(), ..Self::default() }
    }

    fn take_segment(&self, segment_index: usize) -> Option<WordBuffer> {
        self.segments.get(segment_index)?.try_lock()?.take()
    }

    fn return_segment(&self, segment_index: usize, words: WordBuffer) {
        words.set_huge_pages(true);
        if let Some(mut pooled) = self.segments.get(segment_index).and_then(Mutex::try_lock) {
            pooled.get_or_insert(words);
        }
    }
}

/// The offset of an item in the arena, in words.
pub(super) type ArenaAddress = u32;

/// Append-only storage with one appender at a time. Appended bytes are immutable and never move.
///
/// The address space is 32 GiB. An item never spans segments, so with items of 1 GiB at least 24
/// GiB are usable.
#[repr(align(128))] // Avoids false sharing: every append writes to this struct.
pub(super) struct Arena {
    segments: [Segment; SEGMENT_COUNT],
    /// The index of the segment being filled. The lock serializes appends.
    tail_index: Mutex<usize>,
    pool: Arc<SegmentPool>,
}

#[derive(Default)]
struct Segment {
    /// Accessed only as plain bytes: read below `filled_bytes`, written at or above it.
    words: OnceLock<WordBuffer>,
    filled_bytes: AtomicUsize,
}

impl Drop for Arena {
    fn drop(&mut self) {
        for (segment_index, segment) in self.segments.iter_mut().enumerate() {
            if let Some(words @ WordBuffer::Mapped(_)) = segment.words.take() {
                self.pool.return_segment(segment_index, words);
            }
        }
    }
}

impl Arena {
    pub fn new(pool: Arc<SegmentPool>) -> Self {
        Self { segments: Default::default(), tail_index: Mutex::default(), pool }
    }

    pub fn appender(&self) -> ArenaAppender<'_> {
        ArenaAppender {
            segments: &self.segments,
            pool: &self.pool,
            tail_index: self.tail_index.lock(),
            avoids_slow_faults: false,
        }
    }

    /// Returns the bytes from `address` to the end of the filled part of its segment.
    #[inline]
    pub fn bytes_from(&self, address: ArenaAddress) -> &[u8] {
        let (segment_index, offset) = locate_item(address);
        let segment = &self.segments[segment_index];
        let filled_bytes = segment.filled_bytes.load(Acquire);
        let Some(words) = segment.words.get() else { return &[] };
        // SAFETY: `filled_bytes` is within the segment. The bytes below it were written before it
        // was released, and are never written again.
        let filled = unsafe { slice::from_raw_parts(words.as_ptr().cast(), filled_bytes) };
        &filled[offset * WORD_BYTES..]
    }

    /// Prefetches the first `bytes` bytes of the item at `address`.
    #[inline]
    pub fn prefetch(&self, address: ArenaAddress, bytes: usize) {
        let item = self.bytes_from(address).as_ptr();
        for offset in (0..bytes).step_by(CACHE_LINE_BYTES).chain([bytes]) {
            prefetch(item.wrapping_add(offset));
        }
    }
}

/// Holds the arena's append lock.
pub(super) struct ArenaAppender<'a> {
    segments: &'a [Segment; SEGMENT_COUNT],
    pool: &'a SegmentPool,
    tail_index: MutexGuard<'a, usize>,
    /// Whether the latency of one append matters more than the speed of later reads.
    pub avoids_slow_faults: bool,
}

impl ArenaAppender<'_> {
    /// Appends the concatenation of `parts` as one item. Returns its address and padded size in
    /// bytes.
    #[inline(always)]
    pub fn append(&mut self, parts: [&[u8]; 3]) -> (ArenaAddress, usize) {
        let bytes = parts.iter().fold(0, |sum: usize, part| sum.strict_add(part.len()));
        let word_count = bytes.div_ceil(WORD_BYTES);
        let (segment, offset) = loop {
            assert!(
                *self.tail_index < SEGMENT_COUNT,
                "memtable arena overflow: all {SEGMENT_COUNT} segments are full"
            );
            let segment = &self.segments[*self.tail_index];
            let offset = segment.filled_bytes.load(Relaxed) / WORD_BYTES;
            if word_count <= segment_len(*self.tail_index) - offset {
                break (segment, offset);
            }
            *self.tail_index += 1;
        };
        let words = segment.words.get_or_init(|| {
            let pooled = self.pool.take_segment(*self.tail_index);
            pooled.unwrap_or_else(|| WordBuffer::zeroed(segment_len(*self.tail_index)))
        });
        const PAGE_WORDS: usize = HUGE_PAGE_BYTES / WORD_BYTES;
        if self.avoids_slow_faults && offset.next_multiple_of(PAGE_WORDS) < offset + word_count {
            words.touch_huge_page(offset + word_count - 1);
        }
        let mut target = words[offset..][..word_count].as_ptr().cast::<u8>().cast_mut();
        for part in parts {
            // SAFETY: the parts together fit in the words sliced above, which atomics make
            // writable. No reader sees them before `filled_bytes` grows, and the lock keeps other
            // writers out.
            unsafe {
                ptr::copy_nonoverlapping(part.as_ptr(), target, part.len());
                target = target.add(part.len());
            }
        }
        segment.filled_bytes.store((offset + word_count) * WORD_BYTES, Release);
        let address = segment_len(*self.tail_index) - segment_len(0) + offset;
        (address as ArenaAddress, word_count * WORD_BYTES)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reused_segment_hides_stale_data_and_oversized_segment_is_freed() {
        let pool = Arc::new(SegmentPool::with_capacity_bytes(8 * HUGE_PAGE_BYTES));
        let (old, new) = (Arena::new(pool.clone()), Arena::new(pool));
        let make_item = |byte, len| vec![byte; len];
        let (address, _) = old.appender().append([&make_item(1, 2 * HUGE_PAGE_BYTES), &[], &[]]);
        let segment_start = old.bytes_from(address).as_ptr();
        old.appender().append([&make_item(1, 8 * HUGE_PAGE_BYTES), &[], &[]]);
        drop(old);
        assert_eq!(new.pool.segments.iter().filter(|pooled| pooled.lock().is_some()).count(), 1);

        let shorter = make_item(2, HUGE_PAGE_BYTES + WORD_BYTES);
        let (address, _) = new.appender().append([&shorter, &[], &[]]);
        assert_eq!(new.bytes_from(address).as_ptr(), segment_start);
        assert!(new.bytes_from(address) == shorter);
    }

    #[test]
    fn locked_pool_blocks_neither_append_nor_drop() {
        let pool = Arc::new(SegmentPool::with_capacity_bytes(8 * HUGE_PAGE_BYTES));
        let guards: Vec<_> = pool.segments.iter().map(Mutex::lock).collect();
        let arena = Arena::new(Arc::clone(&pool));
        arena.appender().append([&vec![1; HUGE_PAGE_BYTES], &[], &[]]);
        drop(arena);
        assert!(guards.iter().all(|pooled| pooled.is_none()));
    }
}
