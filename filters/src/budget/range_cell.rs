//! The read path of scans: queries a file's range filter and counts each outcome.

use std::sync::Arc;
use std::time::Instant;

use super::counters::CounterGroup;
use super::probe::{MAX_PROBE_DURATION, ProbeRecorder, TIMING_STRIDE};
use super::probe_cost::{ProbeCostEstimator, TimedProbe};
use crate::range::{KeyBounds, RangeFilter};

/// A file without a range filter is measured by one scan in this many.
const SCAN_SAMPLE_STRIDE: u64 = 16;
const GOLDEN_RATIO: u64 = 0x9e37_79b9_7f4a_7c15;

/// How one file's part in a scan has ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ScanOutcome {
    /// The range filter ruled the file out.
    Avoided,
    /// The file was searched and had no entry in the range.
    Wasted,
    /// The file was searched and had an entry in the range.
    Useful,
}

impl ScanOutcome {
    /// The number of outcomes. Each one's discriminant is below it.
    pub const COUNT: usize = 3;
}

/// Whether a scan is one of those that measure the files without a range filter. Other scans need
/// not find the [`RangeCell`] of such a file.
#[derive(Debug, Clone, Copy)]
pub struct ScanSampling {
    scan_count: u64,
}

impl ScanSampling {
    pub(super) fn new(scan_count: u64) -> Self {
        Self { scan_count }
    }

    /// The calling thread's number of scans, or 0 if its recorder is disabled.
    #[inline]
    pub fn scan_count(self) -> u64 {
        self.scan_count
    }

    /// True for one scan in 16. The choice has no period that a workload could share.
    #[inline]
    pub fn is_sampled(self) -> bool {
        self.scan_count.wrapping_mul(GOLDEN_RATIO) > u64::MAX - u64::MAX / SCAN_SAMPLE_STRIDE
    }
}

/// A file's range filter at its current size, with the counters of its scans. Every registered file
/// has one. Like a [`FilterCell`](super::FilterCell), it keeps that size in memory.
pub struct RangeCell {
    /// `None` if no bytes are resident.
    pub(super) filter: Option<RangeFilter>,
    /// By [`ScanOutcome`].
    pub(super) counters: Arc<CounterGroup>,
    /// Shared with the file's lookups.
    pub(super) cost_estimator: Arc<ProbeCostEstimator>,
}

impl RangeCell {
    /// Whether [`Self::may_overlap`] can rule anything out.
    #[inline]
    pub fn has_filter(&self) -> bool {
        self.filter.is_some()
    }

    /// `false` only if the file certainly has no key within `bounds`. Nothing is counted.
    #[inline]
    pub fn may_overlap(&self, bounds: KeyBounds) -> bool {
        self.filter.as_ref().is_none_or(|filter| filter.may_overlap(bounds))
    }
}

impl std::fmt::Debug for RangeCell {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("RangeCell").field("has_filter", &self.has_filter()).finish_non_exhaustive()
    }
}

impl ProbeRecorder<'_> {
    /// Marks the start of a search of the file of `cell`. Some are timed, to estimate its probe cost.
    #[inline]
    pub fn start_scan_probe(self, cell: &RangeCell, sampling: ScanSampling) -> Option<Instant> {
        self.is_scan_probe_timed(cell, sampling).then(Instant::now)
    }

    #[inline]
    fn is_scan_probe_timed(self, cell: &RangeCell, sampling: ScanSampling) -> bool {
        let Some(counters) = self.counters else { return false };
        let get_count = |outcome| counters.get_counter(cell.counters.slot(outcome as usize)).get();
        // A well filtered file gets few probes, so they are not left to the sample.
        match cell.has_filter() {
            true => {
                let count = get_count(ScanOutcome::Wasted) + get_count(ScanOutcome::Useful);
                count.is_multiple_of(TIMING_STRIDE) || cell.cost_estimator.has_history()
            }
            false => sampling.is_sampled(),
        }
    }

    /// Marks the end of the search for which [`Self::start_scan_probe`] returned `start_time`.
    #[inline]
    pub fn finish_scan_probe(
        self,
        cell: &RangeCell,
        start_time: Option<Instant>,
        outcome: ScanOutcome,
    ) {
        if let Some(start_time) = start_time {
            let duration = start_time.elapsed().min(MAX_PROBE_DURATION);
            let probe = TimedProbe { duration, is_wasted: outcome == ScanOutcome::Wasted };
            self.context.record_timed_probe(&cell.cost_estimator, probe);
        }
    }

    /// Adds `outcome` to the counts of `cell`, which must come from the same manager as the recorder.
    #[inline]
    pub fn record_scan_outcome(
        self,
        cell: &RangeCell,
        sampling: ScanSampling,
        outcome: ScanOutcome,
    ) {
        let amount = match cell.has_filter() {
            true => 1,
            false if sampling.is_sampled() => SCAN_SAMPLE_STRIDE,
            false => return,
        };
        if let Some(counters) = self.counters {
            counters.get_counter(cell.counters.slot(outcome as usize)).add(amount);
        }
    }
}
