//! Filters without a model: one stage, or one ribbon for each key range.

use std::borrow::Cow;
use std::ops::Range;

use super::FilterBuilder;
use crate::blob::{BlobWriter, RouterRecord};
use crate::key::common_prefix_bytes;
use crate::{Error, FilterKind, Result};

/// A ribbon of this many keys is within 1% of its minimum size, and is solved within the cache.
const KEYS_PER_RANGE: usize = 32_000;
/// Upper bounds on the size of a stored ribbon: 24 planes and a directory, then headers and checksums.
const RIBBON_BITS_PER_KEY: usize = 25;
const RANGE_OVERHEAD_BYTES: usize = 1024;
/// A count that has not been checked yet reserves memory for at most this many keys.
const MAX_RESERVED_KEYS: usize = 1 << 22;

impl FilterBuilder<'_> {
    /// Builds a filter without a model from the `hashes` of its keys, in key order.
    ///
    /// `range_key_counts` has the number of keys in each range of [`Self::ranges`], or one count
    /// if that was not called. Only `auto` filters have ranges: for other kinds just the sum is
    /// checked. The blob equals that of [`Self::build`] with the same ranges and no model.
    ///
    /// # Errors
    /// If `range_key_counts` does not have one count per range, or its sum is not `hashes.len()`.
    pub fn build_from_hashes(&self, hashes: &[u64], range_key_counts: &[u64]) -> Result<Vec<u8>> {
        let (cuts, ends) = self.plan_ranges(range_key_counts)?;
        check_key_count(hashes.len(), &ends)?;
        Ok(self.write_ranges(cuts, &ends, |range| &hashes[range]))
    }

    /// [`Self::build_from_hashes`] that holds the hashes of only one range at a time.
    ///
    /// # Errors
    /// As [`Self::build_from_hashes`].
    pub fn build_from_hash_stream(
        &self,
        hashes: impl IntoIterator<Item = u64>,
        range_key_counts: &[u64],
    ) -> Result<Vec<u8>> {
        if self.kind != FilterKind::Auto {
            return self.build_from_hashes(&Vec::from_iter(hashes), range_key_counts);
        }
        let (cuts, ends) = self.plan_ranges(range_key_counts)?;
        let (mut hashes, mut hash_count) = (hashes.into_iter().fuse(), 0);
        let blob = self.write_ranges(cuts, &ends, |range| {
            let mut range_hashes = Vec::with_capacity(range.len().min(MAX_RESERVED_KEYS));
            range_hashes.extend(hashes.by_ref().take(range.len()));
            hash_count += range_hashes.len();
            range_hashes
        });
        check_key_count(hash_count + hashes.count(), &ends).map(|()| blob)
    }

    /// Returns the sorted cuts, and the index after the last key of each range.
    fn plan_ranges(&self, range_key_counts: &[u64]) -> Result<(Vec<&[u8]>, Vec<usize>)> {
        let ends = range_key_counts.iter().scan(0usize, |end, &count| {
            *end = end.saturating_add(count as usize);
            Some(*end)
        });
        if self.kind != FilterKind::Auto {
            return Ok((Vec::new(), vec![ends.last().unwrap_or(0)]));
        }
        let mut cuts = self.ranges.unwrap_or_default().to_vec();
        let (expected, actual) = (cuts.len() + 1, range_key_counts.len());
        if actual != expected {
            return Err(Error::RangeCountMismatch { expected, actual });
        }
        cuts.sort_unstable();
        Ok((cuts, ends.collect()))
    }

    pub(super) fn build_plain(&self, keys: &[&[u8]]) -> Vec<u8> {
        let has_ranges = self.kind == FilterKind::Auto
            && self.ranges.map_or(range_count(keys) > 1, |cuts| !cuts.is_empty());
        let mut keys = Cow::Borrowed(keys);
        if has_ranges && !keys.is_sorted() {
            keys.to_mut().sort_unstable();
        }
        let mut cuts = match self.ranges {
            _ if !has_ranges => Vec::new(),
            Some(cuts) => cuts.to_vec(),
            None => compute_even_cuts(&keys),
        };
        cuts.sort_unstable();
        let ends = cuts.iter().map(|cut| keys.partition_point(|key| key < cut));
        let ends: Vec<usize> = ends.chain([keys.len()]).collect();
        self.write_ranges(cuts, &ends, |range| self.hash_keys(&keys[range]))
    }

    /// Writes one stage per key range. `ends` has the index after the last key of each range.
    fn write_ranges<H: AsRef<[u64]>>(
        &self,
        cuts: Vec<&[u8]>,
        ends: &[usize],
        mut get_hashes: impl FnMut(Range<usize>) -> H,
    ) -> Vec<u8> {
        let key_count = ends.last().copied().unwrap_or_default();
        let budget_bytes = self.budget_bytes(key_count);
        let kind = if self.kind.learns() { FilterKind::Ribbon } else { self.kind };
        let router = RouterRecord::Keys(cuts);
        let mut writer = BlobWriter::new(kind, kind.plain_stage(), &self.hasher, self.salt, router);
        if ends.len() > 1 {
            // Growing by doubling would take up to three times the blob's size.
            let planes_bytes = key_count.min(MAX_RESERVED_KEYS) * RIBBON_BITS_PER_KEY / 8;
            writer.reserve_bytes(planes_bytes + ends.len() * RANGE_OVERHEAD_BYTES);
        }
        let mut start = 0;
        for &end in ends {
            writer.write_region(get_hashes(start..end).as_ref(), budget_bytes);
            start = end;
        }
        writer.finish()
    }
}

fn check_key_count(hash_count: usize, ends: &[usize]) -> Result<()> {
    match (hash_count as u64, ends.last().map_or(0, |&end| end as u64)) {
        (expected, actual) if expected != actual => {
            Err(Error::KeyCountMismatch { expected, actual })
        }
        _ => Ok(()),
    }
}

fn range_count(keys: &[&[u8]]) -> usize {
    (keys.len() + KEYS_PER_RANGE / 2) / KEYS_PER_RANGE
}

/// Cuts between equal numbers of keys. Each is the shortest separator, because cuts are resident.
fn compute_even_cuts<'a>(keys: &[&'a [u8]]) -> Vec<&'a [u8]> {
    let count = range_count(keys);
    (1..count)
        .map(|range| {
            let index = range * keys.len() / count;
            let (last, first) = (keys[index - 1], keys[index]);
            &first[..first.len().min(common_prefix_bytes(last, first) + 1)]
        })
        .collect()
}
