//! Memtable insertion and hash index resizing.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, Release};

use arc_swap::Guard;
use tamis_filters::LiveBloom;

use super::Memtable;
use super::arena::ArenaAppender;
use super::hash_index::{HashIndex, HashTag};
use super::range_tombstones::compute_stamp;
use super::record::{Record, RecordHeader};
use crate::base::entry::Entry;
use crate::base::envelope::{EXPIRY_BYTES, NEVER};
use crate::base::key_span::KeySpan;
use crate::base::limits::{MAX_KEY_BYTES, MAX_VALUE_BYTES};

/// The size at which the Bloom filter is one cache line.
const MIN_SLOT_COUNT: usize = 64;
/// The index grows by a factor of 4, which rehashes each key less often, while its size stays
/// within `expected_bytes / FAST_GROWTH_DIVISOR`. Above that it grows by a factor of 2.
const FAST_GROWTH_DIVISOR: usize = 8;

/// Holds the memtable's writer lock. It does not block readers.
pub(crate) struct MemtableWriter<'a> {
    memtable: &'a Memtable,
    appender: ArenaAppender<'a>,
    index: Guard<Arc<HashIndex>>,
}

impl<'a> MemtableWriter<'a> {
    #[inline]
    pub(super) fn new(memtable: &'a Memtable) -> Self {
        let appender = memtable.arena.appender();
        Self { memtable, appender, index: memtable.index.load() }
    }

    /// Has its inserts fall back to small pages where the first touch of a huge one is slow.
    #[inline]
    pub(crate) fn avoid_slow_faults(&mut self) {
        self.appender.avoids_slow_faults = true;
    }

    /// Prefetches the index slot and the filter block that an insert of `hash` accesses.
    #[inline]
    pub(crate) fn prefetch(&self, hash: u64) {
        self.index.prefetch(HashTag::from_hash(hash));
        self.memtable.prefetch(hash);
    }

    /// Appends a record or a range tombstone for `entry`. `hash` is the hash of `entry.key`.
    ///
    /// `entry` must be within the size limits, and `sequence` must not decrease between calls. Of
    /// two records with the same key and sequence, the later one takes precedence.
    #[inline]
    pub(crate) fn insert(&mut self, entry: Entry, hash: u64, sequence: u64) {
        let Entry { key, value, .. } = entry;
        assert!(key.len() <= MAX_KEY_BYTES && value.len() <= MAX_VALUE_BYTES + EXPIRY_BYTES);
        let (memtable, counters) = (self.memtable, &self.memtable.counters);
        counters.last_sequence.store(sequence, Release);
        if let Some(span) = entry.deleted_span() {
            return self.insert_range_tombstone(span, sequence);
        }
        let key_count = counters.key_count.load(Relaxed);
        if self.index.is_full(key_count) {
            self.grow_index();
        }

        let tag = HashTag::from_hash(hash);
        let (slot_index, newest) = memtable.find_record(&self.index, key, tag);
        let header = RecordHeader::new(key_count, entry, sequence);
        let header = newest.map_or(header, |previous| header.with_previous(previous));
        let (address, mut added_bytes) =
            self.appender.append([bytemuck::bytes_of(&header), key, value]);
        memtable.newest_records.get(header.key_id).store(address, Release);
        if newest.is_some() || entry.is_tombstone() {
            let replaced = newest.map(Record::entry).filter(|old| !old.is_tombstone());
            let dead = replaced.into_iter().chain(entry.is_tombstone().then_some(entry));
            let bytes: usize =
                dead.map(|dead| size_of::<RecordHeader>() + key.len() + dead.value.len()).sum();
            counters.dead_bytes.store(counters.dead_bytes.load(Relaxed) + bytes, Relaxed);
        }
        if newest.is_none() {
            if let Some(bloom) = memtable.current_bloom() {
                bloom.insert(tag.bloom_hash());
            }
            added_bytes += size_of_val(&address);
            counters.key_count.store(key_count + 1, Release);
        }
        self.index.set(slot_index, tag, address);

        // Only the writer modifies these counters, so they need no atomic read-modify-write.
        if entry.kind.has_envelope() && entry.expiry() < memtable.min_expiry() {
            counters.inverted_min_expiry.store(NEVER - entry.expiry(), Relaxed);
        }
        let entry_count = counters.entry_count.load(Relaxed);
        memtable.records.get(entry_count as u32).store(address, Release);
        added_bytes += size_of_val(&address);
        counters.entry_count.store(entry_count + 1, Release);
        counters.written_bytes.store(counters.written_bytes.load(Relaxed) + added_bytes, Relaxed);
    }

    #[cold]
    fn insert_range_tombstone(&mut self, span: KeySpan, sequence: u64) {
        let memtable = self.memtable;
        let stamp = compute_stamp(memtable.get_last_address());
        let added_bytes = memtable.range_tombstones.insert(span, stamp, sequence);
        memtable.has_range_tombstones.store(true, Release);
        memtable.counters.written_bytes.fetch_add(added_bytes, Relaxed);
    }

    /// Replaces the hash index and the Bloom filter with larger ones. A reader that still uses the
    /// old ones misses only inserts made after its lookup started.
    #[cold]
    fn grow_index(&mut self) {
        let memtable = self.memtable;
        let old_slot_count = self.index.slot_count();
        let max_fast_slot_count = memtable.expected_bytes / FAST_GROWTH_DIVISOR / size_of::<u64>();
        let slot_count = MIN_SLOT_COUNT
            .max(old_slot_count * if old_slot_count * 4 <= max_fast_slot_count { 4 } else { 2 });

        let index = Arc::new(HashIndex::new(slot_count));
        // One byte per slot is over 10 bits per key at the maximum load factor.
        let bloom_bytes = slot_count;
        let bloom_index = slot_count.ilog2() as usize;
        let bloom = memtable.blooms[bloom_index].get_or_init(|| LiveBloom::new(bloom_bytes));
        self.index.copy_to(&index, |tag| bloom.insert(tag.bloom_hash()));

        memtable.current_bloom_index.store(bloom_index, Release);
        self.index = Guard::from_inner(Arc::clone(&index));
        memtable.index.store(index);
        let added_bytes = (slot_count - old_slot_count) * size_of::<u64>() + bloom_bytes;
        memtable.counters.written_bytes.fetch_add(added_bytes, Relaxed);
    }
}
