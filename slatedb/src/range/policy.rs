//! The `FilterPolicy` implementation.

use std::sync::Arc;

use slatedb::{Filter, FilterBuilder, FilterPolicy};
use tamis_filters::range::RangeDesign;

use super::builder::TableRangeFilterBuilder;
use super::filter::TableRangeFilter;
use super::sample::RangeSample;
use crate::builder::max_filter_bytes;

/// A range filter for each table, so that range and prefix scans skip tables that have no key for them.
///
/// Each new filter is designed for the recent scans of this policy and its clones.
#[derive(Clone)]
pub struct RangeFilterPolicy {
    pub(super) bits_per_key: u32,
    pub(super) design: Option<RangeDesign>,
    pub(super) sample: Arc<RangeSample>,
}

impl RangeFilterPolicy {
    /// Filters of at most `bits_per_key` with every stored byte counted, or 512 bytes if that is more.
    pub fn new(bits_per_key: u32) -> Self {
        Self { bits_per_key, design: None, sample: Arc::default() }
    }

    /// Builds every filter with `design`, regardless of the scans. This suits a process that writes
    /// tables and runs no scans, such as a compactor.
    #[must_use]
    pub fn with_design(self, design: RangeDesign) -> Self {
        Self { design: Some(design), ..self }
    }
}

impl FilterPolicy for RangeFilterPolicy {
    /// A stored filter contains its design, so no setting is part of the name.
    fn name(&self) -> &str {
        "tamis-range-1"
    }

    fn builder(&self) -> Box<dyn FilterBuilder> {
        Box::new(TableRangeFilterBuilder::new(self.clone()))
    }

    fn decode(&self, data: &[u8]) -> Arc<dyn Filter> {
        Arc::new(TableRangeFilter::decode(data, Arc::clone(&self.sample)))
    }

    fn estimate_size(&self, num_keys: usize) -> usize {
        max_filter_bytes(num_keys, self.bits_per_key)
    }

    fn supports_range_queries(&self) -> bool {
        true
    }

    /// SlateDB then passes a prefix scan as its range, which includes the bounds within the prefix.
    fn supports_prefix_queries(&self) -> bool {
        false
    }
}

impl std::fmt::Debug for RangeFilterPolicy {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("RangeFilterPolicy")
            .field("bits_per_key", &self.bits_per_key)
            .field("design", &self.design)
            .finish_non_exhaustive()
    }
}
