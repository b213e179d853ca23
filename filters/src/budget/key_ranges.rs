//! The key ranges of a file, by which its absent keys are counted.

use crate::key::{common_prefix_bytes, word_at};
use crate::{CellKind, FilterOutline};

/// Stands for the upper bound of a file whose last key is not known.
const UNKNOWN_LAST_KEY: &[u8] = &[u8::MAX; 8];
/// Far above the key count of any file, and far below where sums of counts overflow.
const MAX_RANGE_KEY_COUNT: u64 = 1 << 40;

/// Consecutive key ranges that cover one file. There is at least one.
#[derive(Debug, Clone)]
pub struct KeyRanges {
    /// The first key of each range, then the last key of the file.
    bounds: Box<[Box<[u8]>]>,
    key_counts: Box<[u64]>,
}

impl KeyRanges {
    /// Takes the first key and the key count of each range, in ascending order, and the last key of
    /// the file. With no range, there is a single empty one. A count is capped at 2^40.
    pub fn new<'a>(ranges: impl IntoIterator<Item = (&'a [u8], u64)>, last_key: &'a [u8]) -> Self {
        let ranges = ranges.into_iter().map(|(key, count)| (key, count.min(MAX_RANGE_KEY_COUNT)));
        let (mut bounds, mut key_counts): (Vec<_>, Vec<_>) = ranges.unzip();
        if bounds.is_empty() {
            (bounds, key_counts) = (vec![last_key], vec![0]);
        }
        bounds.push(last_key);
        Self { bounds: bounds.into_iter().map(Box::from).collect(), key_counts: key_counts.into() }
    }

    /// The ranges of `stored`'s own cells over all keys, or a single range if it has a model.
    pub(super) fn of_filter(stored: &FilterOutline) -> Self {
        let (first_key, last_key): (&[u8], &[u8]) = (&[], UNKNOWN_LAST_KEY);
        let layout = stored.layout();
        if layout.cells() == CellKind::ScoreRegions {
            return Self::new([(first_key, layout.keys())], last_key);
        }
        let first_keys = [first_key].into_iter().chain(stored.key_range_cuts());
        Self::new(first_keys.zip(layout.cell_keys()), last_key)
    }

    pub(super) fn with_outer_bounds(mut self, first_key: &[u8], last_key: &[u8]) -> Self {
        self.bounds[0] = first_key.into();
        self.bounds[self.key_counts.len()] = last_key.into();
        self
    }

    pub(super) fn key_counts(&self) -> &[u64] {
        &self.key_counts
    }

    pub(super) fn sum_key_counts(&self) -> u64 {
        self.key_counts.iter().sum()
    }

    /// The keys at which the second and later ranges start.
    pub(super) fn cuts(&self) -> &[Box<[u8]>] {
        &self.bounds[1..self.key_counts.len()]
    }

    /// The lower and upper bound of range `index`.
    pub(super) fn get_bounds(&self, index: usize) -> (&[u8], &[u8]) {
        (&self.bounds[index], &self.bounds[index + 1])
    }

    /// The first and the last key of the file.
    pub(super) fn get_outer_bounds(&self) -> (&[u8], &[u8]) {
        (&self.bounds[0], &self.bounds[self.key_counts.len()])
    }

    /// Returns the index of the range of `key`. Keys outside the file go to the nearest range.
    #[inline]
    pub(super) fn find_range(&self, key: &[u8]) -> usize {
        self.cuts().partition_point(|cut| **cut <= *key)
    }

    /// Returns the fraction of range `index` that lies within `lower..=upper`.
    pub(super) fn measure_overlap(&self, index: usize, lower: &[u8], upper: &[u8]) -> f64 {
        let (first_key, last_key) = self.get_bounds(index);
        if first_key == last_key {
            return f64::from((lower..=upper).contains(&first_key));
        }
        (self.interpolate_fraction(index, upper) - self.interpolate_fraction(index, lower)).max(0.0)
    }

    /// Returns the fraction of range `index` that lies below `key`, by linear interpolation.
    fn interpolate_fraction(&self, index: usize, key: &[u8]) -> f64 {
        let (lower, upper) = self.get_bounds(index);
        if key >= upper || key <= lower {
            return f64::from(key >= upper);
        }
        let prefix_bytes = common_prefix_bytes(lower, upper);
        let [lower, position, upper] = [lower, key, upper].map(|key| word_at(key, prefix_bytes));
        (position - lower) as f64 / (upper - lower).max(1) as f64
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn interpolation_skips_the_common_prefix_and_clamps() {
        let ranges =
            KeyRanges::new([(&b"tenant/\x00"[..], 5), (b"tenant/\x40", 5)], b"tenant/\x80");
        let keys: [&[u8]; 4] = [b"a", b"tenant/\x10", b"tenant/\x40", b"z"];
        assert_eq!(keys.map(|key| ranges.interpolate_fraction(0, key)), [0.0, 0.25, 1.0, 1.0]);
        assert_eq!(keys.map(|key| ranges.find_range(key)), [0, 0, 1, 1]);
    }
}
