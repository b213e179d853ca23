//! Estimates the position of a key's block by linear interpolation.
//!
//! An index search incurs a chain of dependent cache misses. With an estimate, those cache lines
//! can be prefetched in parallel. The estimate is used only for prefetching, so it does not affect
//! correctness.

use tamis_filters::key::{common_prefix_bytes, word_at};

/// The mean number of blocks per interval. The typical estimation error is then 3 blocks, and the
/// boundaries for a 1 GiB table fit in 64 KiB.
const BLOCKS_PER_INTERVAL: usize = 256;
/// An interval with at least this many blocks indicates skewed keys, and yields no estimate.
const MAX_INTERVAL_BLOCKS: u32 = 2 * BLOCKS_PER_INTERVAL as u32;

/// The index and the file offset of a block.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct BlockPosition {
    pub block_index: u32,
    pub offset: u32,
}

/// Block positions at the boundaries of equal-width intervals of the 8 key bytes after the table's
/// common prefix.
#[derive(Debug)]
pub(super) struct InterpolationIndex {
    prefix_bytes: usize,
    first_word: u64,
    intervals_per_word: f64,
    boundaries: Box<[BlockPosition]>,
}

impl InterpolationIndex {
    /// `find_block` returns the position of the block whose key range contains a key.
    pub fn new(
        first_key: &[u8],
        last_key: &[u8],
        block_count: usize,
        find_block: impl Fn(&[u8]) -> BlockPosition,
    ) -> Self {
        let prefix_bytes = common_prefix_bytes(first_key, last_key);
        let first_word = word_at(first_key, prefix_bytes);
        let span = word_at(last_key, prefix_bytes).saturating_sub(first_word);
        let interval_count = block_count.div_ceil(BLOCKS_PER_INTERVAL);
        let find_boundary = |boundary_index: usize| {
            let word = first_word
                + (u128::from(span) * boundary_index as u128 / interval_count as u128) as u64;
            find_block(&[&first_key[..prefix_bytes], &word.to_be_bytes()].concat())
        };
        let intervals_per_word = interval_count as f64 / (span as f64 + 1.0);
        let boundaries = (0..=interval_count).map(find_boundary).collect();
        Self { prefix_bytes, first_word, intervals_per_word, boundaries }
    }

    /// Returns `None` if `key` is out of range or in a skewed interval.
    #[inline]
    pub fn estimate(&self, key: &[u8]) -> Option<BlockPosition> {
        let word = word_at(key, self.prefix_bytes).checked_sub(self.first_word)?;
        let position = word as f64 * self.intervals_per_word;
        let interval_index = position as u32;
        let [low, high] = self.boundaries.get(interval_index as usize..)?.first_chunk()?;
        let fraction = position - f64::from(interval_index);
        let interpolate = |low: u32, high: u32| {
            low.wrapping_add((f64::from(high.wrapping_sub(low)) * fraction) as u32)
        };
        (high.block_index.wrapping_sub(low.block_index) < MAX_INTERVAL_BLOCKS).then(|| {
            BlockPosition {
                block_index: interpolate(low.block_index, high.block_index),
                offset: interpolate(low.offset, high.offset),
            }
        })
    }

    pub fn heap_bytes(&self) -> usize {
        size_of_val(&*self.boundaries)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Builds an index over blocks of one key and 100 bytes each.
    fn build_index(keys: &[Vec<u8>]) -> InterpolationIndex {
        InterpolationIndex::new(&keys[0], &keys[keys.len() - 1], keys.len(), |key| {
            let block_index = keys[1..].partition_point(|first_key| **first_key <= *key) as u32;
            BlockPosition { block_index, offset: 100 * block_index }
        })
    }

    fn make_keys(numbers: impl Iterator<Item = u64>) -> Vec<Vec<u8>> {
        numbers.map(|number| [&b"tenant/"[..], &number.to_be_bytes()].concat()).collect()
    }

    #[test]
    fn uniform_keys_are_estimated_within_two_blocks() {
        let keys = make_keys((0..5000).map(|number| 77 + 1000 * number));
        let index = build_index(&keys);
        for (block_index, key) in (0..).zip(&keys[..4999]) {
            let estimate = index.estimate(key).unwrap();
            assert!(
                estimate.block_index.abs_diff(block_index) <= 2
                    && estimate.offset.abs_diff(100 * block_index) <= 200
            );
        }
    }

    #[test]
    fn skewed_keys_have_no_estimate() {
        let keys = make_keys((0..5000).chain([u64::MAX]));
        assert_eq!(build_index(&keys).estimate(&keys[2500]), None);
    }
}
