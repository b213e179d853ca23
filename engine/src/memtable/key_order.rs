//! The sort order of a memtable's keys, stored as a few sorted chunks that cursors share.

use std::cmp::Ordering;
use std::ops::{Bound, Range};
use std::sync::Arc;
use std::sync::atomic::Ordering::Acquire;

use smallvec::SmallVec;
use tamis_filters::key::{common_prefix_bytes, word_at};

use super::arena::{Arena, ArenaAddress};
use super::record::{AddressTable, Record};

/// The minimum size ratio of consecutive chunks. A seek searches every chunk, and a new key is
/// copied about `MIN_CHUNK_SIZE_RATIO / 2` times per chunk.
const MIN_CHUNK_SIZE_RATIO: usize = 8;
/// Groups of up to this many keys with equal words are sorted by full key comparison.
const MAX_COMPARISON_SORT_KEYS: usize = 4;
/// The number of outstanding prefetches that hides memory latency.
pub(super) const PREFETCH_DISTANCE: usize = 12;
/// Covers a record's header and the start of its key.
const KEY_PREFETCH_BYTES: usize = 64;

/// A reference to a key. Most comparisons use only `word` and do not read the arena.
#[derive(Clone, Copy)]
pub(super) struct SortKey {
    /// The 8 bytes after the common prefix of all keys.
    word: u64,
    pub key_id: u32,
    /// The address of any record of the key.
    pub address: ArenaAddress,
}

impl SortKey {
    #[inline]
    fn key(self, arena: &Arena) -> &[u8] {
        Record::read(arena, self.address).key()
    }

    #[inline]
    pub fn compare(self, other: Self, arena: &Arena) -> Ordering {
        self.word.cmp(&other.word).then_with(|| self.key(arena).cmp(other.key(arena)))
    }
}

/// Disjoint sorted chunks, largest first.
#[derive(Clone, Default)]
pub(super) struct KeyOrder {
    pub chunks: Vec<Arc<Vec<SortKey>>>,
    /// The length of the common prefix of all keys.
    common_prefix_len: usize,
    key_count: u32,
}

impl KeyOrder {
    /// The order contains the key ids in `0..key_count`.
    pub fn key_count(&self) -> u32 {
        self.key_count
    }

    pub fn size_bytes(&self) -> usize {
        self.key_count as usize * size_of::<SortKey>()
    }

    /// Adds the key ids in `self.key_count()..key_count`. That range must not be empty.
    pub fn add_keys(&mut self, key_count: u32, arena: &Arena, newest_records: &AddressTable) {
        let create_sort_key =
            |key_id| SortKey { word: 0, key_id, address: newest_records.get(key_id).load(Acquire) };
        let mut sort_keys: Vec<_> = (self.key_count..key_count).map(create_sort_key).collect();
        let first_key = create_sort_key(0).key(arena);
        if self.key_count == 0 {
            self.common_prefix_len = first_key.len();
        }
        let common_prefix = &first_key[..self.common_prefix_len];
        self.shrink_common_prefix(
            common_prefix,
            measure_common_prefix(common_prefix, &sort_keys, 0, arena),
        );

        radix_sort(&mut sort_keys, self.common_prefix_len, arena);
        while let Some(last) =
            self.chunks.pop_if(|last| last.len() < sort_keys.len() * MIN_CHUNK_SIZE_RATIO)
        {
            sort_keys = merge_chunks(&last, &sort_keys, arena);
        }
        self.chunks.push(Arc::new(sort_keys));
        self.key_count = key_count;
    }

    /// For each chunk, returns the indexes of the keys within the bounds.
    #[inline]
    pub fn find_indexes(
        &self,
        lower: Bound<&[u8]>,
        upper: Bound<&[u8]>,
        arena: &Arena,
    ) -> SmallVec<Range<u32>, 8> {
        let mut indexes: SmallVec<_, 8> =
            self.chunks.iter().map(|chunk| 0..chunk.len() as u32).collect();
        if let Bound::Included(key) | Bound::Excluded(key) = lower {
            let ranks = self.find_ranks(key, matches!(lower, Bound::Excluded(_)), arena);
            indexes.iter_mut().zip(ranks).for_each(|(range, rank)| range.start = rank as u32);
        }
        if let Bound::Included(key) | Bound::Excluded(key) = upper {
            let ranks = self.find_ranks(key, matches!(upper, Bound::Included(_)), arena);
            for (range, rank) in indexes.iter_mut().zip(ranks) {
                range.end = range.start.max(rank as u32);
            }
        }
        indexes
    }

    /// For each chunk, counts the keys less than `key`, or at most `key` if `include_equal` is set.
    fn find_ranks<'a>(
        &'a self,
        key: &'a [u8],
        include_equal: bool,
        arena: &'a Arena,
    ) -> impl Iterator<Item = usize> + 'a {
        let common_prefix = self
            .chunks
            .first()
            .map_or(&[][..], |chunk| &chunk[0].key(arena)[..self.common_prefix_len]);
        let prefix_order = common_prefix.cmp(&key[..key.len().min(common_prefix.len())]);
        let word = word_at(key, common_prefix.len());
        self.chunks.iter().map(move |chunk| {
            chunk.partition_point(|sort_key| {
                let order = prefix_order.then(sort_key.word.cmp(&word));
                let order = order.then_with(|| sort_key.key(arena).cmp(key));
                order.is_lt() || include_equal && order.is_eq()
            })
        })
    }

    /// Truncates the common prefix to `common_prefix_len` bytes, and shifts the removed bytes into
    /// every word.
    fn shrink_common_prefix(&mut self, common_prefix: &[u8], common_prefix_len: usize) {
        let removed_bits = 8 * (common_prefix.len() - common_prefix_len) as u32;
        if removed_bits > 0 {
            let removed_word = word_at(common_prefix, common_prefix_len);
            for sort_key in self.chunks.iter_mut().flat_map(Arc::make_mut) {
                sort_key.word = removed_word | sort_key.word.unbounded_shr(removed_bits);
            }
            self.common_prefix_len = common_prefix_len;
        }
    }
}

/// Returns the length of the longest prefix of `prefix` that all keys have at offset `depth`.
fn measure_common_prefix(
    mut prefix: &[u8],
    sort_keys: &[SortKey],
    depth: usize,
    arena: &Arena,
) -> usize {
    for index in 0..sort_keys.len() {
        let suffix =
            read_key_and_prefetch(sort_keys, index, arena).get(depth..).unwrap_or_default();
        prefix = &prefix[..common_prefix_bytes(prefix, suffix)];
        if prefix.is_empty() {
            break;
        }
    }
    prefix.len()
}

/// Returns the key at `index` and prefetches the one at `index + PREFETCH_DISTANCE`.
#[inline]
fn read_key_and_prefetch<'a>(sort_keys: &[SortKey], index: usize, arena: &'a Arena) -> &'a [u8] {
    if let Some(upcoming) = sort_keys.get(index + PREFETCH_DISTANCE) {
        arena.prefetch(upcoming.address, KEY_PREFETCH_BYTES);
    }
    sort_keys[index].key(arena)
}

/// Sorts distinct keys whose first `depth` bytes are equal. Sets each `word` to the key's 8 bytes
/// at offset `depth`.
///
/// This is an MSD radix sort with 64-bit digits. Only keys with equal digits are read again, once
/// for each digit that distinguishes some of them.
fn radix_sort(sort_keys: &mut [SortKey], depth: usize, arena: &Arena) {
    sort_by_word(sort_keys, depth, arena);
    // An explicit stack instead of recursion, because keys can share thousands of digits.
    let mut pending = Vec::new();
    for ties in sort_keys.chunk_by_mut(|a, b| a.word == b.word).filter(|ties| ties.len() > 1) {
        let word = ties[0].word;
        pending.push((0..ties.len(), depth + size_of::<u64>()));
        while let Some((range, depth)) = pending.pop() {
            let mut start = range.start;
            let group = &mut ties[range];
            let suffix = group[0].key(arena).get(depth..);
            // If the first key is shorter than `depth`, the others differ from it only in trailing
            // zeros or shortly after them.
            let Some(suffix) = suffix.filter(|_| group.len() > MAX_COMPARISON_SORT_KEYS) else {
                group.sort_unstable_by_key(|sort_key| sort_key.key(arena));
                continue;
            };
            let depth = depth + measure_common_prefix(suffix, group, depth, arena);
            sort_by_word(group, depth, arena);
            for equal_words in group.chunk_by(|a, b| a.word == b.word) {
                if equal_words.len() > 1 {
                    pending.push((start..start + equal_words.len(), depth + size_of::<u64>()));
                }
                start += equal_words.len();
            }
        }
        ties.iter_mut().for_each(|sort_key| sort_key.word = word);
    }
}

fn sort_by_word(sort_keys: &mut [SortKey], depth: usize, arena: &Arena) {
    for index in 0..sort_keys.len() {
        sort_keys[index].word = word_at(read_key_and_prefetch(sort_keys, index, arena), depth);
    }
    sort_keys.sort_unstable_by_key(|sort_key| sort_key.word);
}

/// Merges two chunks by copying the slices of the longer one between the keys of the shorter one.
fn merge_chunks(a: &[SortKey], b: &[SortKey], arena: &Arena) -> Vec<SortKey> {
    let (mut long, short) = if a.len() < b.len() { (b, a) } else { (a, b) };
    let mut merged = Vec::with_capacity(a.len() + b.len());
    for &sort_key in short {
        let mut less_count = long.iter().take_while(|other| other.word < sort_key.word).count();
        // Comparing equal words requires reading the keys, so use an exponential search.
        let is_less = |other: &SortKey| other.compare(sort_key, arena).is_lt();
        let mut step = 1;
        while long.get(less_count + step - 1).is_some_and(is_less) {
            less_count += step;
            step *= 2;
        }
        less_count +=
            long[less_count..long.len().min(less_count + step - 1)].partition_point(is_less);
        merged.extend_from_slice(&long[..less_count]);
        merged.push(sort_key);
        long = &long[less_count..];
    }
    merged.extend_from_slice(long);
    merged
}
