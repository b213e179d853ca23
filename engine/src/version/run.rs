//! A sorted run: tables with disjoint key ranges.

use std::ops::{Bound, Range};
use std::sync::Arc;

use tamis_filters::key::word_at;

use super::blob_file::{BlobFile, merge_blob_files};
use super::table_file::TableRef;
use crate::base::bounds::{get_bound_key, is_within_lower, is_within_upper};
use crate::base::envelope::{NEVER, Timestamp};

/// Immutable. Its sums are computed once, so that decisions about runs do not visit their tables.
pub(crate) struct Run {
    /// Unique in the store and stable across compaction steps. A newer run has a greater id.
    pub id: u64,
    pub level: u32,
    /// In key order.
    pub tables: Box<[TableRef]>,
    /// The first 8 bytes of each table's last key. Most searches are decided by them, without
    /// following the pointers to the keys.
    max_key_words: Box<[u64]>,
    /// Of whole files, slices included.
    pub entry_count: u64,
    pub tombstone_count: u64,
    pub stored_bytes: u64,
    pub live_bytes: u64,
    pub max_recency: u64,
    /// The earliest expiry of any entry.
    pub min_expiry: Timestamp,
    /// Sorted by file number.
    pub blob_files: Box<[Arc<BlobFile>]>,
}

impl Run {
    pub fn new(id: u64, level: u32, tables: Box<[TableRef]>) -> Self {
        Self {
            id,
            level,
            max_key_words: tables.iter().map(|table| word_at(table.max_key(), 0)).collect(),
            entry_count: tables.iter().map(|table| table.file.entry_count()).sum(),
            tombstone_count: tables.iter().map(|table| table.file.tombstone_count()).sum(),
            stored_bytes: tables.iter().map(|table| table.file.stored_bytes()).sum(),
            live_bytes: tables.iter().map(TableRef::live_bytes).sum(),
            max_recency: tables.iter().map(TableRef::recency).max().unwrap_or(0),
            min_expiry: tables
                .iter()
                .map(|table| table.file.value_summary().min_expiry)
                .fold(NEVER, u64::min),
            blob_files: merge_blob_files(tables.iter().map(|table| &*table.file.blob_files)),
            tables,
        }
    }

    /// Returns the indexes of the tables whose key ranges overlap the bounds.
    #[inline]
    pub fn find_overlapping(&self, lower: Bound<&[u8]>, upper: Bound<&[u8]>) -> Range<usize> {
        let start = get_bound_key(lower).map_or(0, |key| {
            partition_tables(&self.tables, &self.max_key_words, key, |table| {
                !is_within_lower(table.max_key(), lower)
            })
        });
        let end = get_bound_key(upper).map_or(self.tables.len(), |key| {
            partition_tables(&self.tables, &self.max_key_words, key, |table| {
                is_within_upper(table.min_key(), upper)
            })
        });
        start..end.max(start)
    }

    /// Returns the tables whose key ranges overlap `first_key..=last_key`.
    pub fn get_overlapping(&self, first_key: &[u8], last_key: &[u8]) -> &[TableRef] {
        &self.tables[self.find_overlapping(Bound::Included(first_key), Bound::Included(last_key))]
    }

    /// Returns the table whose key range covers `key`, unless a range tombstone deletes it there.
    pub fn find_table(&self, key: &[u8]) -> Option<&TableRef> {
        self.get_overlapping(key, key).first().filter(|table| !table.is_key_deleted(key))
    }
}

/// The partition point of `is_before`, which must hold for the tables that are wholly below `key`,
/// and not for those wholly above it.
#[inline(always)]
fn partition_tables<T>(
    tables: &[T],
    max_key_words: &[u64],
    key: &[u8],
    is_before: impl Fn(&T) -> bool,
) -> usize {
    let word = word_at(key, 0);
    let low = max_key_words.partition_point(|&other| other < word);
    let tie_count = match max_key_words.get(low) == Some(&word) {
        true => max_key_words[low..].partition_point(|&other| other == word),
        false => 0,
    };
    low + tables[low..tables.len().min(low + tie_count + 1)].partition_point(is_before)
}

#[cfg(test)]
mod tests {
    use proptest::collection::btree_set;
    use proptest::prelude::*;

    use super::*;
    use crate::base::testing::{edge_case_key, seeded_config};

    proptest! {
        #![proptest_config(seeded_config(200))]

        #[test]
        fn key_words_give_the_same_partition_points_as_whole_keys(
            bounds in btree_set(edge_case_key(), 0..20),
            absent_key in edge_case_key(),
        ) {
            let bounds = Vec::from_iter(bounds);
            let tables = bounds.as_chunks::<2>().0;
            let words: Vec<_> = tables.iter().map(|[_, max_key]| word_at(max_key, 0)).collect();
            for key in bounds.iter().chain([&absent_key]) {
                for (end, is_inclusive) in [(0, false), (0, true), (1, false), (1, true)] {
                    let is_before =
                        |table: &[Vec<u8>; 2]| table[end] < *key || is_inclusive && table[end] == *key;
                    let expected = tables.partition_point(is_before);
                    prop_assert_eq!(partition_tables(tables, &words, key, is_before), expected);
                }
            }
        }
    }
}
