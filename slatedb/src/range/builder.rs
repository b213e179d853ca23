//! Collecting a table's keys, and designing and building its range filter.

use std::sync::Arc;

use slatedb::{Filter, FilterBuilder, RowEntry};
use tamis_filters::range::{RangeDesign, RangeFilterBuilder, RangeOutline};
use tamis_filters::{HashKind, KeyHasher, LoadError};

use super::filter::TableRangeFilter;
use super::policy::RangeFilterPolicy;
use super::sample::SampledRange;
use crate::builder::max_filter_bytes;

const HASHER: KeyHasher = KeyHasher::new(HashKind::Xxh3, 0);

pub(super) struct TableRangeFilterBuilder {
    policy: RangeFilterPolicy,
    /// The distinct keys, concatenated. Cloning an entry's key would keep its whole block in memory.
    key_bytes: Vec<u8>,
    /// Where each key starts in `key_bytes`.
    key_offsets: Vec<usize>,
}

impl TableRangeFilterBuilder {
    pub(super) fn new(policy: RangeFilterPolicy) -> Self {
        Self { policy, key_bytes: Vec::new(), key_offsets: Vec::new() }
    }

    /// `None` if the filter does not fit.
    fn build_blob(&self) -> Result<Option<Vec<u8>>, LoadError> {
        let ends = self.key_offsets.iter().copied().skip(1).chain([self.key_bytes.len()]);
        let keys: Vec<&[u8]> = self
            .key_offsets
            .iter()
            .zip(ends)
            .map(|(&start, end)| &self.key_bytes[start..end])
            .collect();
        let RangeFilterPolicy { bits_per_key, design, sample } = &self.policy;
        let design = design.clone().unwrap_or_else(|| {
            let ranges = sample.copy_ranges();
            let bounds: Vec<_> = ranges.iter().map(SampledRange::bounds).collect();
            RangeDesign::select(&keys, &bounds, (*bits_per_key).into())
        });
        let mut builder = RangeFilterBuilder::new(HASHER, &design);
        keys.iter().for_each(|key| builder.add_key(key));
        let blob = builder.finish()?;
        let allowed_bytes = max_filter_bytes(keys.len(), *bits_per_key) as u64;
        Ok(RangeOutline::read(&blob)?.truncate_blob(&blob, allowed_bytes)?)
    }
}

impl FilterBuilder for TableRangeFilterBuilder {
    /// Tombstones and merge operands count like values. The versions of a key are adjacent.
    fn add_entry(&mut self, entry: &RowEntry) {
        if self.key_offsets.last().is_none_or(|&start| self.key_bytes[start..] != entry.key) {
            self.key_offsets.push(self.key_bytes.len());
            self.key_bytes.extend_from_slice(&entry.key);
        }
    }

    fn build(&mut self) -> Arc<dyn Filter> {
        let blob = self.build_blob().unwrap_or_else(|error| {
            log::warn!("cannot build a range filter, writing the table unfiltered: {error}");
            None
        });
        (self.key_bytes, self.key_offsets) = Default::default();
        Arc::new(TableRangeFilter::decode(
            &blob.unwrap_or_default(),
            Arc::clone(&self.policy.sample),
        ))
    }
}
