//! Adds and removes the range filters of registered files, and tells when either pays.

use super::filter_state::FilterState;
use super::manager::FilterManager;
use super::range_curve::RangeCurve;
use super::range_state::{RangeBuild, RangeFilterRole};
use super::saved_weights::is_valid_count;
use crate::range::RangeOutline;

/// A range filter is unused once it has saved no time during this many reads, or one for each key of
/// all files if that is more.
const MIN_UNUSED_READS: u64 = 1 << 20;

/// What a range filter is worth to one file, up to the last rebalance.
#[derive(Debug, Clone, Copy, Default)]
#[non_exhaustive]
pub struct RangeFilterBenefit {
    /// The time of wasted scan probes that a new filter could have saved: without a filter all of it
    /// less the time of the queries, and with one what exceeds its prediction. A build pays once this
    /// exceeds its own time.
    pub avoidable_nanos: f64,
    /// The time of one probe of the file.
    pub probe_nanos: f64,
    /// Whether the file's filter has saved no time for so long that it is not worth keeping.
    pub is_unused: bool,
}

impl FilterManager {
    /// Gives file `id` a range filter over its keys, in place of any that it has. It is loaded from
    /// [`FilterSource::read_range_blob`](super::FilterSource::read_range_blob) by the next load or
    /// rebalance that gives it bytes.
    pub fn set_range_filter(&mut self, id: u64, outline: RangeOutline, role: RangeFilterRole) {
        let curve = RangeCurve::new(outline.layout().curve());
        self.update_filter(id, |FilterState { range, .. }| {
            range.build = Some(Box::new(RangeBuild { outline, curve, role, is_loaded: false }));
            range.avoidable_nanos = 0.0;
        });
    }

    /// Frees the range filter of file `id`. Its scans are still counted.
    pub fn remove_range_filter(&mut self, id: u64) {
        self.update_filter(id, |state| {
            (state.range.build, state.range.idle_read_count) = (None, 0);
            state.publish_range_filter(None);
        });
        self.amortized_cell_count.get_or_insert(0);
    }

    /// Tells whether the range filter of file `id` is worth building, rebuilding or keeping.
    pub fn get_range_filter_benefit(&self, id: u64) -> RangeFilterBenefit {
        self.filters.get(&id).map_or_else(
            RangeFilterBenefit::default,
            |FilterState { range, .. }| RangeFilterBenefit {
                avoidable_nanos: range.avoidable_nanos,
                probe_nanos: range.probe_nanos,

                is_unused: range.idle_read_count >= MIN_UNUSED_READS.max(self.totals.key_count),
            },
        )
    }

    /// The absent keys that empty scans are compared with: a decayed count over all files, to be
    /// stored with [`Self::export_weights`].
    pub fn lookup_arrivals(&self) -> f64 {
        self.scan_history.lookup_arrivals
    }

    /// Restores [`Self::lookup_arrivals`]. An invalid count is ignored.
    pub fn set_lookup_arrivals(&mut self, count: f64) {
        if is_valid_count(count) {
            self.scan_history.lookup_arrivals = count;
        }
    }

    /// Restarts [`RangeFilterBenefit::avoidable_nanos`] of file `id`, as after an attempt to build.
    pub fn reset_avoidable_time(&mut self, id: u64) {
        self.filters.entry(id).and_modify(|state| state.range.avoidable_nanos = 0.0);
    }

    /// Gives range filters this share of the budget, from 0 to 1, whatever is measured. It is the
    /// baseline of an experiment.
    #[doc(hidden)]
    pub fn fix_range_share(&mut self, share: Option<f64>) {
        self.fixed_range_share = share.map(|share| share.clamp(0.0, 1.0));
    }
}
