//! The bounds of recent scans, from which new tables' filters are designed.

use std::collections::VecDeque;
use std::ops::Bound;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Mutex, PoisonError};

use tamis_filters::range::KeyBounds;

const MAX_RANGE_COUNT: usize = 2048;
/// After the first `MAX_RANGE_COUNT` queries, one in this many is recorded. It is prime, so that the
/// sample does not follow one of the tables that each scan queries in turn.
const SAMPLING_INTERVAL: usize = 31;
/// A range with a longer bound is not recorded, which limits the sample to 2 MiB.
const MAX_BOUND_BYTES: usize = 512;

#[derive(Clone)]
pub(super) struct SampledRange(Bound<Box<[u8]>>, Bound<Box<[u8]>>);

impl SampledRange {
    pub(super) fn bounds(&self) -> KeyBounds<'_> {
        (self.0.as_ref().map(AsRef::as_ref), self.1.as_ref().map(AsRef::as_ref))
    }
}

#[derive(Default)]
pub(super) struct RangeSample {
    query_count: AtomicUsize,
    ranges: Mutex<VecDeque<SampledRange>>,
}

impl RangeSample {
    /// Never blocks: a range that arrives while another thread holds the lock is skipped.
    pub(super) fn record_range(&self, (lower, upper): KeyBounds) {
        let index = self.query_count.fetch_add(1, Ordering::Relaxed);
        let is_short = |bound| !matches!(bound, Bound::<&[u8]>::Included(key) | Bound::Excluded(key) if key.len() > MAX_BOUND_BYTES);
        if (index < MAX_RANGE_COUNT || index.is_multiple_of(SAMPLING_INTERVAL))
            && is_short(lower)
            && is_short(upper)
            && let Ok(mut ranges) = self.ranges.try_lock()
        {
            if ranges.len() == MAX_RANGE_COUNT {
                ranges.pop_front();
            }
            ranges.push_back(SampledRange(lower.map(Box::from), upper.map(Box::from)));
        }
    }

    pub(super) fn copy_ranges(&self) -> Vec<SampledRange> {
        self.ranges.lock().unwrap_or_else(PoisonError::into_inner).iter().cloned().collect()
    }
}
