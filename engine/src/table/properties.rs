//! Table-level metadata: entry counts, key bounds and key ranges.

use std::fmt::Debug;

use bytes::{Buf, BufMut};

use super::Table;
use crate::base::entry::Entry;
use crate::base::value_summary::ValueSummary;

/// The maximum number of keys in a range, to within one [`SAMPLE_INTERVAL`]. A ribbon filter of
/// this size is built in the CPU cache, and is large enough to amortize its fixed overhead.
pub(super) const TARGET_RANGE_KEYS: u64 = 32_000;
/// The same with [`TablePropertiesBuilder::has_large_ranges`]. A reader accepts up to twice
/// [`TARGET_RANGE_KEYS`].
const LARGE_RANGE_KEYS: u64 = 2 * TARGET_RANGE_KEYS - SAMPLE_INTERVAL;
/// One key in this many is a candidate for a range cut. The cuts are selected at the end, when the
/// entry count is known.
pub(super) const SAMPLE_INTERVAL: u64 = 256;
/// Set in the encoded `tombstone_count` if a [`ValueSummary`] follows the digest.
const HAS_VALUE_SUMMARY: u64 = 1 << 63;

#[derive(Debug, Default, PartialEq, Eq)]
pub(super) struct TableProperties {
    pub(super) entry_count: u64,
    pub(super) tombstone_count: u64,
    /// A hash of the checksums of all blocks.
    pub(super) digest: u64,
    pub(super) first_key: Box<[u8]>,
    pub(super) last_key: Box<[u8]>,
    /// The first key of each range except the first.
    pub(super) range_cuts: Vec<Box<[u8]>>,
    pub(super) range_key_counts: Vec<u64>,
    pub(super) values: ValueSummary,
}

impl Table {
    pub(crate) fn value_summary(&self) -> &ValueSummary {
        &self.properties.values
    }
}

impl TableProperties {
    pub(super) fn encode(&self) -> Vec<u8> {
        let mut out = Vec::new();
        let has_summary = self.values != ValueSummary::default();
        out.put_u64_le(self.tombstone_count | if has_summary { HAS_VALUE_SUMMARY } else { 0 });
        out.put_u64_le(self.digest);
        if has_summary {
            self.values.encode(&mut out);
        }
        put_key(&mut out, &self.last_key);
        let starts = [&self.first_key].into_iter().chain(&self.range_cuts);
        for (start, key_count) in starts.zip(&self.range_key_counts) {
            put_key(&mut out, start);
            out.put_u32_le(*key_count as u32);
        }
        out
    }

    /// Returns `None` for malformed `bytes`. The counts are bounded, because callers use them as
    /// allocation sizes.
    pub(super) fn decode(mut bytes: &[u8]) -> Option<Self> {
        let (flagged_count, digest) = (bytes.try_get_u64_le().ok()?, bytes.try_get_u64_le().ok()?);
        let tombstone_count = flagged_count & !HAS_VALUE_SUMMARY;
        let values = match flagged_count & HAS_VALUE_SUMMARY {
            0 => ValueSummary::default(),
            _ => ValueSummary::decode(&mut bytes)?,
        };
        let last_key = take_key(&mut bytes)?;
        let (mut range_cuts, mut range_key_counts) = (Vec::new(), Vec::new());
        while !bytes.is_empty() {
            range_cuts.push(take_key(&mut bytes)?);
            range_key_counts.push(u64::from(bytes.try_get_u32_le().ok()?));
        }
        let entry_count = range_key_counts.iter().sum();
        let is_valid = range_cuts.is_sorted_by(|a, b| a < b)
            && *range_cuts.last()? <= last_key
            && range_key_counts
                .iter()
                .all(|key_count| (1..=2 * TARGET_RANGE_KEYS).contains(key_count))
            && tombstone_count <= entry_count;
        let first_key = range_cuts.remove(0);
        is_valid.then_some(Self {
            entry_count,
            tombstone_count,
            digest,
            first_key,
            last_key,
            range_cuts,
            range_key_counts,
            values,
        })
    }

    /// Describes the first field of `found` that differs from `self`, if there is one.
    pub(super) fn describe_mismatch(&self, found: &Self) -> Option<String> {
        /// Truncates each value to 200 characters, because keys can be 64 KiB long.
        fn describe_field<T: PartialEq + Debug>(
            name: &str,
            expected: &T,
            found: &T,
        ) -> Option<String> {
            (expected != found).then(|| {
                let (expected, found) = (format!("{expected:?}"), format!("{found:?}"));
                format!(
                    "table property {name} mismatch: expected {expected:.200}, found {found:.200}"
                )
            })
        }
        let Self {
            entry_count,
            tombstone_count,
            digest,
            first_key,
            last_key,
            range_cuts,
            range_key_counts,
            values,
        } = self;
        describe_field("entry_count", entry_count, &found.entry_count)
            .or_else(|| describe_field("tombstone_count", tombstone_count, &found.tombstone_count))
            .or_else(|| describe_field("values", values, &found.values))
            .or_else(|| describe_field("digest", digest, &found.digest))
            .or_else(|| describe_field("first_key", first_key, &found.first_key))
            .or_else(|| describe_field("last_key", last_key, &found.last_key))
            .or_else(|| describe_field("range_cuts", range_cuts, &found.range_cuts))
            .or_else(|| {
                describe_field("range_key_counts", range_key_counts, &found.range_key_counts)
            })
    }

    pub(super) fn heap_bytes(&self) -> usize {
        let keys = self.range_cuts.iter().chain([&self.first_key, &self.last_key]);
        keys.map(|key| key.len()).sum::<usize>()
            + self.range_cuts.capacity() * size_of::<Box<[u8]>>()
            + self.range_key_counts.capacity() * size_of::<u64>()
            + self.values.heap_bytes()
    }
}

fn put_key(out: &mut Vec<u8>, key: &[u8]) {
    out.put_u16_le(key.len() as u16);
    out.put_slice(key);
}

fn take_key(bytes: &mut &[u8]) -> Option<Box<[u8]>> {
    let len = bytes.try_get_u16_le().ok()?;
    bytes.split_off(..len.into()).map(Box::from)
}

/// Accumulates the properties of a table from its entries and blocks.
#[derive(Debug, Default)]
pub(super) struct TablePropertiesBuilder {
    /// Whether to cut half as many key ranges, which halves their fixed bytes in the filter.
    pub has_large_ranges: bool,
    entry_count: u64,
    tombstone_count: u64,
    digest: u64,
    samples: Vec<Box<[u8]>>,
    /// The memory that `samples` holds.
    sample_bytes: usize,
    last_key: Vec<u8>,
    values: ValueSummary,
}

impl TablePropertiesBuilder {
    #[inline]
    pub(super) fn last_key(&self) -> Option<&[u8]> {
        (self.entry_count > 0).then_some(&self.last_key)
    }

    #[inline]
    pub(super) fn add_entry(&mut self, entry: Entry) {
        if self.entry_count.is_multiple_of(SAMPLE_INTERVAL) {
            self.samples.push(entry.key.into());
            self.sample_bytes += size_of::<Box<[u8]>>() + entry.key.len();
        }
        self.entry_count += 1;
        self.tombstone_count += u64::from(entry.is_tombstone());
        self.values.add_entry(entry);
        entry.key.clone_into(&mut self.last_key);
    }

    #[inline]
    pub(super) fn add_block(&mut self, checksum: u32) {
        self.digest = super::block::update_digest(self.digest, checksum);
    }

    #[inline]
    pub(super) fn buffered_key_bytes(&self) -> usize {
        self.sample_bytes
    }

    /// Returns `None` if no entry was added.
    pub(super) fn finish(self) -> Option<TableProperties> {
        let range_keys = if self.has_large_ranges { LARGE_RANGE_KEYS } else { TARGET_RANGE_KEYS };
        let range_count = self.entry_count.div_ceil(range_keys);
        let get_start = |range_index: u64| match range_index < range_count {
            true => {
                range_index * self.entry_count / range_count / SAMPLE_INTERVAL * SAMPLE_INTERVAL
            }
            false => self.entry_count,
        };
        let get_cut_key =
            |range_index| self.samples[(get_start(range_index) / SAMPLE_INTERVAL) as usize].clone();
        Some(TableProperties {
            entry_count: self.entry_count,
            tombstone_count: self.tombstone_count,
            digest: self.digest,
            first_key: self.samples.first()?.clone(),
            range_cuts: (1..range_count).map(get_cut_key).collect(),
            range_key_counts: (0..range_count)
                .map(|range_index| get_start(range_index + 1) - get_start(range_index))
                .collect(),
            last_key: self.last_key.into(),
            values: self.values,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn large_ranges_stay_within_the_limit_of_the_decoder() {
        let cases =
            [(LARGE_RANGE_KEYS, 1), (LARGE_RANGE_KEYS + 1, 2), (3 * LARGE_RANGE_KEYS - 1, 3)];
        for (entry_count, range_count) in cases {
            let mut builder =
                TablePropertiesBuilder { has_large_ranges: true, ..Default::default() };
            for number in 0..entry_count {
                builder.add_entry(Entry::put(&number.to_be_bytes(), b""));
            }
            let decoded = TableProperties::decode(&builder.finish().unwrap().encode()).unwrap();
            assert_eq!(decoded.range_key_counts.len(), range_count);
        }
    }
}
