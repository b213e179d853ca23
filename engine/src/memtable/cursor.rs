//! Iterates over a snapshot of a memtable in key order.

use std::ops::{Bound, Range};
use std::sync::Arc;

use smallvec::SmallVec;

use super::Memtable;
use super::arena::ArenaAddress;
use super::key_order::{KeyOrder, PREFETCH_DISTANCE, SortKey};
use super::range_tombstones::is_covered;
use super::record::Record;
use crate::base::cursor::{Cursor, Direction};
use crate::base::entry::Entry;
use crate::base::error::Result;
use crate::base::range_map::RangeMap;

/// Beyond this many bytes of a record, the hardware prefetcher takes over.
const MAX_PREFETCH_BYTES: usize = 512;

/// Yields the newest visible record of each key, including tombstones. It holds no lock.
pub(crate) struct MemtableCursor {
    memtable: Arc<Memtable>,
    key_order: Arc<KeyOrder>,
    /// The unread index range of each chunk.
    remaining: SmallVec<Range<u32>, 8>,
    max_sequence: u64,
    tombstone_stamp: u64,
    direction: Direction,
    current: Option<ArenaAddress>,
    /// The number of bytes to prefetch of each upcoming record.
    prefetch_bytes: usize,
}

/// What a [`MemtableCursor`] reads.
#[derive(Clone, Copy)]
pub(crate) struct MemtableScan<'a> {
    /// All inserts with a sequence of at most this must have completed.
    pub max_sequence: u64,
    /// The lower bound for `Forward` and the upper bound for `Backward`.
    pub from: Bound<&'a [u8]>,
    /// The other bound. The cursor may yield keys past it, but skips no records there.
    pub until: Bound<&'a [u8]>,
    pub direction: Direction,
    /// Records that precede the range tombstone with this stamp read as tombstones.
    pub tombstone_stamp: u64,
    /// If `false`, all keys are sorted into a private order, which takes no lock. In a forked child,
    /// a lock that another thread held at the fork is never released.
    pub may_block: bool,
}

impl MemtableScan<'_> {
    /// All keys in ascending order.
    pub(crate) fn all(max_sequence: u64) -> Self {
        let (from, until, direction) = (Bound::Unbounded, Bound::Unbounded, Direction::Forward);
        Self { max_sequence, from, until, direction, tombstone_stamp: 0, may_block: true }
    }
}

impl MemtableCursor {
    #[inline]
    pub(crate) fn new(memtable: Arc<Memtable>, scan: MemtableScan) -> Self {
        let MemtableScan { max_sequence, from, direction, tombstone_stamp, .. } = scan;
        let key_order = memtable.get_key_order(scan.may_block);
        // Only records above `max_sequence` are skipped, so without them the search is saved.
        let has_invisible_records = memtable.last_sequence() > max_sequence;
        let until = if has_invisible_records { scan.until } else { Bound::Unbounded };
        let remaining = match direction {
            Direction::Forward => key_order.find_indexes(from, until, &memtable.arena),
            Direction::Backward => key_order.find_indexes(until, from, &memtable.arena),
        };
        let mean_entry_bytes = memtable.size_bytes() / (memtable.entry_count() as usize).max(1);
        let prefetch_bytes = mean_entry_bytes.min(MAX_PREFETCH_BYTES);
        let mut cursor = Self {
            memtable,
            key_order,
            remaining,
            max_sequence,
            tombstone_stamp,
            direction,
            current: None,
            prefetch_bytes,
        };
        // A short scan mostly reads the largest chunk. Prefetching overlaps its cache misses.
        for sort_key in (0..PREFETCH_DISTANCE).map_while(|distance| cursor.peek(0, distance)) {
            cursor.prefetch_newest_address(sort_key);
            cursor.memtable.arena.prefetch(sort_key.address, prefetch_bytes);
        }
        cursor.current = cursor.next_visible_record();
        cursor
    }

    #[inline]
    fn peek(&self, chunk_index: usize, distance: usize) -> Option<SortKey> {
        let mut indexes = self.remaining.get(chunk_index)?.clone();
        let index = match self.direction {
            Direction::Forward => indexes.nth(distance),
            Direction::Backward => indexes.nth_back(distance),
        };
        Some(self.key_order.chunks[chunk_index][index? as usize])
    }

    #[inline]
    fn prefetch_newest_address(&self, sort_key: SortKey) {
        tamis_filters::prefetch(self.memtable.newest_records.get(sort_key.key_id));
    }

    #[inline]
    fn next_sort_key(&mut self) -> Option<SortKey> {
        let arena = &self.memtable.arena;
        let is_forward = self.direction == Direction::Forward;
        let fronts =
            (0..self.remaining.len()).filter_map(|index| Some((index, self.peek(index, 0)?)));
        let (chunk_index, sort_key) = fronts
            .reduce(|a, b| if a.1.compare(b.1, arena).is_lt() == is_forward { a } else { b })?;
        match self.direction {
            Direction::Forward => self.remaining[chunk_index].start += 1,
            Direction::Backward => self.remaining[chunk_index].end -= 1,
        }
        if let Some(upcoming) = self.peek(chunk_index, PREFETCH_DISTANCE - 1) {
            self.prefetch_newest_address(upcoming);
            arena.prefetch(upcoming.address, self.prefetch_bytes);
        }
        Some(sort_key)
    }

    fn next_visible_record(&mut self) -> Option<ArenaAddress> {
        loop {
            let sort_key = self.next_sort_key()?;
            if let Some(record) = self.memtable.find_visible_record(sort_key, self.max_sequence) {
                return Some(record.address);
            }
        }
    }
}

impl Cursor for MemtableCursor {
    #[inline]
    fn entry(&self) -> Option<Entry<'_>> {
        let address = self.current?;
        let entry = Record::read(&self.memtable.arena, address).entry();
        Some(if is_covered(address, self.tombstone_stamp) {
            Entry::tombstone(entry.key)
        } else {
            entry
        })
    }

    #[inline]
    fn advance(&mut self) -> Result<()> {
        self.current = self.next_visible_record();
        Ok(())
    }
}

/// Yields, in ascending order, the entries of a memtable that its own range tombstones do not cover.
/// Those tombstones followed by these entries are equivalent to the memtable.
pub(crate) struct UncoveredCursor {
    cursor: MemtableCursor,
    pub range_tombstones: RangeMap,
}

impl UncoveredCursor {
    pub(crate) fn new(memtable: Arc<Memtable>, max_sequence: u64) -> Self {
        let range_tombstones = memtable.collect_range_tombstones(max_sequence);
        let cursor = MemtableCursor::new(memtable, MemtableScan::all(max_sequence));
        let mut uncovered = Self { cursor, range_tombstones };
        uncovered.skip_covered_records();
        uncovered
    }

    #[inline]
    fn skip_covered_records(&mut self) {
        while !self.range_tombstones.is_empty()
            && let Some((address, entry)) = self.cursor.current.zip(self.cursor.entry())
            && is_covered(address, self.range_tombstones.get_stamp(entry.key))
        {
            self.cursor.current = self.cursor.next_visible_record();
        }
    }
}

impl Cursor for UncoveredCursor {
    #[inline]
    fn entry(&self) -> Option<Entry<'_>> {
        self.cursor.entry()
    }

    #[inline]
    fn advance(&mut self) -> Result<()> {
        self.cursor.advance().map(|()| self.skip_covered_records())
    }
}
