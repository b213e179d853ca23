//! The keys and empty ranges on which designs are compared.

use crate::key::word_at;
use crate::range::query::{KeyBounds, KeyLengths, RangeQuery};

/// Limits on the work of a selection.
const MAX_KEY_COUNT: usize = 1 << 17;
const MAX_QUERY_COUNT: usize = 4096;
/// The consecutive keys that are kept together when there are too many.
const WINDOW_KEY_COUNT: usize = 256;
/// A rate that fewer sampled ranges than this support is extrapolated from a higher one.
pub(super) const MIN_OBSERVED_COUNT: usize = 8;

pub(super) struct Sample<'a> {
    pub keys: Vec<&'a [u8]>,
    /// The number of keys of which `keys` is a subset.
    pub total_key_count: usize,
    pub key_lengths: KeyLengths,
    pub queries: Vec<EmptyQuery<'a>>,
    /// `keys` has the adjacent keys of every query whose index is a multiple of this.
    pub covered_query_stride: usize,
}

pub(super) struct EmptyQuery<'a> {
    pub range: RangeQuery<'a>,
    /// Up to two stored keys on each side of the range, in ascending order.
    pub neighbors: &'a [&'a [u8]],
    /// The index of the first stored key after the range.
    successor_index: usize,
    /// The leading bits that distinguish the bounds from the adjacent stored keys.
    pub separating_bits: usize,
}

impl<'a> Sample<'a> {
    /// `None` if there is no key or no empty range, or if `keys` is not sorted.
    pub fn new(keys: &'a [&'a [u8]], ranges: &[KeyBounds<'a>]) -> Option<Self> {
        let key_lengths =
            keys.iter().fold(KeyLengths::NO_KEYS, |lengths, key| lengths.including(key));
        let ranges = ranges.iter().map(|&bounds| RangeQuery::from_bounds(bounds));
        let queries: Vec<_> = ranges.filter_map(|range| EmptyQuery::new(keys, range)).collect();
        if keys.is_empty() || queries.is_empty() || !keys.is_sorted() {
            return None;
        }
        let stride = queries.len().div_ceil(MAX_QUERY_COUNT);
        let queries: Vec<_> = queries.into_iter().step_by(stride).collect();
        let total_key_count = keys.len();
        let (keys, covered_query_stride) = if keys.len() <= MAX_KEY_COUNT {
            (keys.to_vec(), 1)
        } else {
            let stride = queries.len().div_ceil(MAX_KEY_COUNT / WINDOW_KEY_COUNT);
            (select_windows(keys, queries.iter().step_by(stride)), stride)
        };
        Some(Self { keys, total_key_count, key_lengths, queries, covered_query_stride })
    }

    /// The size of a filter over all keys at `bits_per_key`.
    pub fn compute_allowed_bytes(&self, bits_per_key: f64) -> u64 {
        (bits_per_key * self.total_key_count as f64 / 8.0) as u64
    }

    /// The longest bound, in bytes. No design gains from more of a key.
    pub fn get_max_bound_bytes(&self) -> usize {
        let lengths =
            self.queries.iter().map(|query| query.range.lower.len().max(query.range.upper.len()));
        lengths.max().unwrap_or(0).max(1)
    }

    /// The `separating_bits` of the queries, in ascending order.
    pub fn get_separating_bits(&self) -> Vec<usize> {
        let mut bits: Vec<_> = self.queries.iter().map(|query| query.separating_bits).collect();
        bits.sort_unstable();
        bits
    }
}

/// Returns the keys in the windows around `queries`.
fn select_windows<'a, 'b>(
    keys: &[&'a [u8]],
    queries: impl Iterator<Item = &'b EmptyQuery<'b>>,
) -> Vec<&'a [u8]> {
    let mut starts: Vec<usize> =
        queries.map(|query| query.successor_index.saturating_sub(WINDOW_KEY_COUNT / 2)).collect();
    starts.sort_unstable();
    let (mut selected, mut previous_end) = (Vec::new(), 0);
    for start in starts {
        let end = keys.len().min(start + WINDOW_KEY_COUNT);
        selected.extend(&keys[start.max(previous_end)..end]);
        previous_end = end;
    }
    selected
}

impl<'a> EmptyQuery<'a> {
    /// `None` if `range` contains a key, or cannot contain any.
    fn new(keys: &'a [&'a [u8]], range: RangeQuery<'a>) -> Option<Self> {
        let successor_index = keys.partition_point(|key| range.starts_after(key));
        let (predecessor, successor) = (keys[..successor_index].last(), keys.get(successor_index));
        if range.is_empty() || successor.is_some_and(|key| !range.ends_before(key)) {
            return None;
        }
        let count_bits = |bound: &[u8], key: Option<&&[u8]>| {
            key.map_or(1, |key| (count_common_bits(bound, key) + 1).min(8 * bound.len()).max(1))
        };
        Some(Self {
            range,
            neighbors: &keys
                [successor_index.saturating_sub(2)..keys.len().min(successor_index + 2)],
            successor_index,
            separating_bits: count_bits(range.lower, predecessor)
                .max(count_bits(range.upper, successor)),
        })
    }
}

/// The length of the common prefix of two zero-padded keys, up to the end of the longer.
pub(super) fn count_common_bits(left: &[u8], right: &[u8]) -> usize {
    let max_bytes = left.len().max(right.len());
    let find_difference = |offset| {
        let difference = word_at(left, offset) ^ word_at(right, offset);
        (difference != 0).then(|| 8 * offset + difference.leading_zeros() as usize)
    };
    (0..max_bytes).step_by(size_of::<u64>()).find_map(find_difference).unwrap_or(8 * max_bytes)
}
