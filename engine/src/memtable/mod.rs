//! The in-memory write buffer, with one record for each write.
//!
//! An insert appends a record to an arena and updates a hash index, which is sufficient for point
//! lookups. Keys are sorted lazily when a cursor is created, and each key is sorted once.

mod arena;
mod cursor;
mod estimate;
mod hash_index;
mod key_order;
mod range_tombstones;
mod record;
mod stack;
#[cfg(test)]
mod tests;
mod writer;

use std::ops::Bound;
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, AtomicUsize};
use std::sync::{Arc, OnceLock};

use arc_swap::ArcSwap;
use parking_lot::Mutex;
use tamis_filters::LiveBloom;

use arena::Arena;
pub(crate) use arena::SegmentPool;
pub(crate) use cursor::{MemtableCursor, MemtableScan, UncoveredCursor};
use hash_index::{HashIndex, HashTag};
use key_order::{KeyOrder, SortKey};
use range_tombstones::{RangeTombstoneForest, is_covered};
use record::{AddressTable, Record};
pub(crate) use stack::{MemtableStack, MemtableStacks};
pub(crate) use writer::MemtableWriter;

use crate::base::cursor::Direction;
use crate::base::entry::Entry;
#[cfg(test)]
use crate::base::entry::LookupResult;
use crate::base::envelope::{NEVER, Timestamp};
use crate::base::range_map::{Boundary, RangeMap, select_nearer};

/// The memtables of all keyspaces that were filled together. They are flushed together too.
#[derive(Default)]
pub(crate) struct ImmutableMemtables {
    /// Each with the id of its keyspace, and sorted by it.
    pub memtables: Vec<(u32, Arc<Memtable>)>,
    /// The number of the newest log that they have entries from.
    pub log_number: u64,
    /// Whether that log and the earlier ones hold nothing else that is not in a table.
    pub completes_log: bool,
}

/// A multi-version sorted map for one writer at a time and any number of concurrent readers.
pub(crate) struct Memtable {
    arena: Arena,
    /// By key id, so that an overwrite does not modify the key order.
    newest_records: AddressTable,
    /// All records, in the order of insertion.
    records: AddressTable,
    range_tombstones: RangeTombstoneForest,
    has_range_tombstones: AtomicBool,
    index: ArcSwap<HashIndex>,
    /// One Bloom filter per index size, at index `log2(slot_count)`. Old filters are retained so
    /// that readers need no reclamation guard. Their total size is less than that of the newest.
    blooms: [OnceLock<LiveBloom>; u32::BITS as usize],
    /// Index into `blooms`. Element 0 is never initialized and represents an empty memtable.
    current_bloom_index: AtomicUsize,
    key_order: Mutex<Arc<KeyOrder>>,
    expected_bytes: usize,
    counters: Counters,
}

/// Updated by every insert. Aligned to avoid false sharing with the fields that lookups read.
#[derive(Default)]
#[repr(align(128))]
struct Counters {
    key_count: AtomicU32,
    entry_count: AtomicU64,
    /// Stored before the record or range tombstone that has it is visible.
    last_sequence: AtomicU64,
    /// Memory allocated by the writer: everything except the key order, which readers build.
    written_bytes: AtomicUsize,
    key_order_bytes: AtomicUsize,
    dead_bytes: AtomicUsize,
    /// [`NEVER`] minus the earliest expiry, so that the default means that nothing expires.
    inverted_min_expiry: AtomicU64,
}

impl Memtable {
    /// Creates an empty memtable. It allocates on demand and may grow beyond `expected_bytes`.
    pub(crate) fn new(expected_bytes: usize) -> Self {
        Self::with_pool(Arc::default(), expected_bytes)
    }

    /// Like [`Self::new`], but takes arena segments from `pool` and returns them when dropped.
    pub(crate) fn with_pool(pool: Arc<SegmentPool>, expected_bytes: usize) -> Self {
        Self {
            arena: Arena::new(pool),
            newest_records: AddressTable::default(),
            records: AddressTable::default(),
            range_tombstones: RangeTombstoneForest::default(),
            has_range_tombstones: AtomicBool::new(false),
            index: ArcSwap::from_pointee(HashIndex::new(1)),
            blooms: Default::default(),
            current_bloom_index: AtomicUsize::new(0),
            key_order: Mutex::default(),
            expected_bytes,
            counters: Counters::default(),
        }
    }

    /// Acquires the writer lock, blocking while another writer holds it.
    #[inline]
    pub(crate) fn writer(&self) -> MemtableWriter<'_> {
        MemtableWriter::new(self)
    }

    /// Looks up the newest record or range tombstone of `key` that is visible at `max_sequence`. Call
    /// [`Self::may_contain`] first if the key is likely absent.
    #[inline]
    pub(crate) fn get_entry(&self, key: &[u8], hash: u64, max_sequence: u64) -> Option<Entry<'_>> {
        if self.has_range_tombstones() {
            return self.get_entry_with_range_tombstones(key, hash, max_sequence);
        }
        self.get_record(key, hash, max_sequence).map(Record::entry)
    }

    #[inline(never)]
    fn get_entry_with_range_tombstones(
        &self,
        key: &[u8],
        hash: u64,
        max_sequence: u64,
    ) -> Option<Entry<'_>> {
        let mut stamp = 0;
        self.range_tombstones.visit_maps(max_sequence, |map| stamp = stamp.max(map.get_stamp(key)));
        let record =
            self.may_contain_record(hash).then(|| self.get_record(key, hash, max_sequence));
        match record.flatten() {
            Some(record) if !is_covered(record.address, stamp) => Some(record.entry()),
            _ => (stamp > 0).then(|| Entry::tombstone(&[])),
        }
    }

    #[inline]
    fn get_record(&self, key: &[u8], hash: u64, max_sequence: u64) -> Option<Record<'_>> {
        let (_, newest) = self.find_record(&self.index.load(), key, HashTag::from_hash(hash));
        newest?.find_visible(&self.arena, max_sequence)
    }

    /// Returns `false` only if [`Self::get`] finds nothing for any key with this `hash`.
    #[inline]
    pub(crate) fn may_contain(&self, hash: u64) -> bool {
        self.may_contain_record(hash) || self.has_range_tombstones()
    }

    #[inline]
    pub(crate) fn has_range_tombstones(&self) -> bool {
        self.has_range_tombstones.load(Acquire)
    }

    /// The sequence of its newest range tombstone, or 0.
    pub(crate) fn last_range_sequence(&self) -> u64 {
        self.range_tombstones.last_sequence()
    }

    /// The range tombstones that are visible at `max_sequence`.
    pub(crate) fn collect_range_tombstones(&self, max_sequence: u64) -> RangeMap {
        let mut collected = RangeMap::default();
        self.range_tombstones.visit_maps(max_sequence, |map| collected = collected.merge(map));
        collected
    }

    /// Returns the stamp of the newest range tombstone that covers the keys that follow `from`, or 0.
    /// It moves `limit` to where that may change, if that is nearer.
    pub(crate) fn find_tombstone_stamp(
        &self,
        from: Bound<&[u8]>,
        direction: Direction,
        max_sequence: u64,
        limit: &mut Option<Boundary>,
    ) -> u64 {
        let mut stamp = 0;
        self.range_tombstones.visit_maps(max_sequence, |map| {
            let segment = map.find_segment(from, direction);
            stamp = stamp.max(segment.stamp);
            *limit = select_nearer(limit.as_ref(), segment.limit, direction).cloned();
        });
        stamp
    }

    /// Whether a range tombstone with `stamp` covers all records in its range.
    pub(crate) fn is_older_than(&self, stamp: u64) -> bool {
        self.get_last_address().is_none_or(|address| is_covered(address, stamp))
    }

    fn get_last_address(&self) -> Option<u32> {
        Some(self.records.get((self.entry_count() as u32).checked_sub(1)?).load(Acquire))
    }

    #[inline]
    fn may_contain_record(&self, hash: u64) -> bool {
        self.current_bloom()
            .is_some_and(|bloom| bloom.may_contain(HashTag::from_hash(hash).bloom_hash()))
    }

    /// Prefetches the filter block that [`Self::may_contain`] reads for `hash`.
    #[inline]
    pub(crate) fn prefetch(&self, hash: u64) {
        if let Some(bloom) = self.current_bloom() {
            bloom.prefetch(HashTag::from_hash(hash).bloom_hash());
        }
    }

    /// The memory in use: records, hash index, Bloom filters and key order.
    #[inline]
    pub(crate) fn size_bytes(&self) -> usize {
        self.counters.written_bytes.load(Relaxed) + self.counters.key_order_bytes.load(Relaxed)
    }

    /// The size of the records that are tombstones or have been overwritten.
    pub(crate) fn dead_bytes(&self) -> usize {
        self.counters.dead_bytes.load(Relaxed)
    }

    /// The greatest sequence of its records and range tombstones, or 0.
    #[inline]
    pub(crate) fn last_sequence(&self) -> u64 {
        self.counters.last_sequence.load(Acquire)
    }

    /// The records with a sequence above `sequence`, newest first, each with its own.
    pub(crate) fn entries_after(&self, sequence: u64) -> impl Iterator<Item = (u64, Entry<'_>)> {
        let addresses =
            (0..self.entry_count() as u32).rev().map(|i| self.records.get(i).load(Acquire));
        let records = addresses.map(|address| Record::read(&self.arena, address));
        let entries = records.map(|record| (record.header.sequence, record.entry()));
        entries.take_while(move |&(record_sequence, _)| record_sequence > sequence)
    }

    /// The number of records, including overwrites.
    pub(crate) fn entry_count(&self) -> u64 {
        self.counters.entry_count.load(Acquire)
    }

    /// The earliest expiry of any insert, or [`NEVER`].
    #[inline]
    pub(crate) fn min_expiry(&self) -> Timestamp {
        NEVER - self.counters.inverted_min_expiry.load(Relaxed)
    }

    /// The number of distinct keys, which equals the number of entries that a flush writes.
    pub(crate) fn key_count(&self) -> u32 {
        self.counters.key_count.load(Acquire)
    }

    #[inline]
    fn current_bloom(&self) -> Option<&LiveBloom> {
        self.blooms.get(self.current_bloom_index.load(Acquire))?.get()
    }

    /// Returns the slot index for `key` in `index`, and the key's newest record if there is one.
    #[inline]
    fn find_record(
        &self,
        index: &HashIndex,
        key: &[u8],
        tag: HashTag,
    ) -> (usize, Option<Record<'_>>) {
        index.find(tag, |address| {
            Some(Record::read(&self.arena, address)).filter(|record| record.key() == key)
        })
    }

    #[inline]
    fn find_visible_record(&self, sort_key: SortKey, max_sequence: u64) -> Option<Record<'_>> {
        let newest = self.newest_records.get(sort_key.key_id).load(Acquire);
        Record::read(&self.arena, newest).find_visible(&self.arena, max_sequence)
    }

    #[inline]
    fn get_key_order(&self, may_block: bool) -> Arc<KeyOrder> {
        if may_block { self.update_key_order() } else { Arc::new(self.build_private_key_order()) }
    }

    /// Returns the shared key order, after adding at least the keys inserted before this call.
    fn update_key_order(&self) -> Arc<KeyOrder> {
        let key_count = self.key_count();
        let mut order = self.key_order.lock();
        if order.key_count() < key_count {
            Arc::make_mut(&mut order).add_keys(key_count, &self.arena, &self.newest_records);
            self.counters.key_order_bytes.store(order.size_bytes(), Relaxed);
        }
        Arc::clone(&order)
    }

    /// Sorts the keys inserted before this call without locking or updating the shared order.
    fn build_private_key_order(&self) -> KeyOrder {
        let (mut order, key_count) = (KeyOrder::default(), self.key_count());
        if key_count > 0 {
            order.add_keys(key_count, &self.arena, &self.newest_records);
        }
        order
    }
}

#[cfg(test)]
impl Memtable {
    fn get(&self, key: &[u8], hash: u64, max_sequence: u64) -> LookupResult<'_> {
        let entry = self.get_entry(key, hash, max_sequence);
        entry.map_or(LookupResult::NotFound, |entry| LookupResult::from_entry(entry, None))
    }
}
