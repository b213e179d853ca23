//! One table's range filter.

use std::ops::Bound::Included;
use std::sync::Arc;

use slatedb::bytes::BufMut;
use slatedb::{Filter, FilterQuery, FilterTarget};
use tamis_filters::range::{RangeFilter, RangeOutline};

use super::sample::RangeSample;

#[derive(Clone)]
pub(super) struct TableRangeFilter {
    /// Kept for `encode`, which SlateDB also calls to move a filter to its disk cache.
    bytes: Arc<[u8]>,
    filter: RangeFilter,
    sample: Arc<RangeSample>,
}

impl TableRangeFilter {
    /// `FilterPolicy::decode` is infallible, so an invalid filter matches every query. No bytes stand
    /// for a filter that did not fit.
    pub(super) fn decode(bytes: &[u8], sample: Arc<RangeSample>) -> Self {
        let filter = RangeOutline::read(bytes).and_then(|outline| outline.load(bytes, u64::MAX));
        let filter = filter.unwrap_or_else(|error| {
            if !bytes.is_empty() {
                log::warn!("invalid range filter, reading the table unfiltered: {error}");
            }
            RangeFilter::maybe()
        });
        Self { bytes: bytes.into(), filter, sample }
    }
}

impl Filter for TableRangeFilter {
    fn might_match(&self, query: &FilterQuery) -> bool {
        match &query.target {
            FilterTarget::Point(key) => self.filter.may_overlap((Included(key), Included(key))),
            FilterTarget::Prefix(prefix) => self.filter.may_contain_prefix(prefix),
            FilterTarget::Range { lower, upper } => {
                let bounds = (lower.as_ref().map(AsRef::as_ref), upper.as_ref().map(AsRef::as_ref));
                self.sample.record_range(bounds);
                self.filter.may_overlap(bounds)
            }
        }
    }

    fn encode(&self, writer: &mut dyn BufMut) {
        writer.put_slice(&self.bytes);
    }

    /// SlateDB charges this to its cache, so it counts both forms.
    fn size(&self) -> usize {
        self.bytes.len() + self.filter.resident_bytes() as usize
    }

    /// The allocations are exact already.
    fn clamp_allocated_size(&self) -> Arc<dyn Filter> {
        Arc::new(self.clone())
    }
}
