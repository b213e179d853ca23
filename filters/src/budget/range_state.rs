//! The manager's record of one file's scans and of its range filter.

use std::sync::Arc;

use super::counters::CounterPool;
use super::filter_state::CollectedCounters;

use super::probe_cost::{CACHED_PROBE_NANOS, ProbeCostEstimator};
use super::range_cell::{RangeCell, ScanOutcome};
use super::range_curve::RangeCurve;
use crate::range::{RangeFilter, RangeOutline};

/// About the time that a range filter adds to each scan of its file. One that is yet to be designed
/// counts as hashed.
const HASHED_QUERY_NANOS: f64 = 60.0;
const TRIE_QUERY_NANOS: f64 = 400.0;
/// Up to this many times the predicted waste is no sign that the scans have changed.
const EXPECTED_WASTE_FACTOR: f64 = 2.0;

/// Whether a range filter has to pay for itself.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum RangeFilterRole {
    /// It gets bytes only once empty scans have been measured.
    Optional,
    /// It has the prior's weight until there are measurements.
    Required,
}

/// What is known of a serialized range filter.
#[derive(Clone)]
pub(super) struct RangeBuild {
    pub outline: RangeOutline,
    pub curve: RangeCurve,
    pub role: RangeFilterRole,
    /// Until it is loaded, readers keep the filter of the previous build.
    pub is_loaded: bool,
}

#[derive(Clone)]
pub(super) struct RangeState {
    /// Boxed, since most files have none.
    pub build: Option<Box<RangeBuild>>,
    pub cell: Arc<RangeCell>,
    /// The empty scans of the file, decayed, up to the end of the last window.
    pub arrivals: f64,
    /// The probe time that a new range filter could have saved, after its own queries.
    pub avoidable_nanos: f64,

    /// The time of a probe in the last window.
    pub probe_nanos: f64,
    /// The reads of all files since the last window in which the filter saved time.
    pub idle_read_count: u64,
    counters: CollectedCounters,
}

impl RangeState {
    pub fn new(pool: &Arc<CounterPool>, cost_estimator: &Arc<ProbeCostEstimator>) -> Self {
        let counters = CollectedCounters::new(pool, ScanOutcome::COUNT);
        let cell = RangeCell {
            filter: None,
            counters: Arc::clone(&counters.group),
            cost_estimator: Arc::clone(cost_estimator),
        };
        Self {
            build: None,
            cell: Arc::new(cell),
            arrivals: 0.0,
            avoidable_nanos: 0.0,
            probe_nanos: CACHED_PROBE_NANOS,

            idle_read_count: 0,
            counters,
        }
    }

    pub fn has_prefix_filter(&self) -> bool {
        self.build.as_ref().is_some_and(|build| build.outline.design().prefix_bytes().is_some())
    }

    pub fn resident_bytes(&self) -> u64 {
        self.cell.filter.as_ref().map_or(0, RangeFilter::resident_bytes)
    }

    pub fn set_filter(&mut self, filter: Option<RangeFilter>) {
        self.cell = Arc::new(RangeCell {
            filter: filter.filter(|filter| filter.resident_bytes() > 0),
            counters: Arc::clone(&self.cell.counters),
            cost_estimator: Arc::clone(&self.cell.cost_estimator),
        });
    }

    /// The share of empty scans that pass at the resident size.
    pub fn predict_rate(&self) -> f64 {
        self.build.as_ref().map_or(1.0, |build| build.curve.get_rate(self.resident_bytes()))
    }

    /// Adds the scans since the last call, which were among `read_count` reads of all files, and
    /// returns their wasted probes. `time_cost` is a probe's duration in units of a cached one.
    pub fn end_window(&mut self, read_count: u64, decay: f64, time_cost: f64) -> u64 {
        let deltas = self.counters.collect_deltas();
        let [avoided, wasted, useful] = std::array::from_fn(|outcome| deltas[outcome]);
        let (arrivals, probe_nanos) = ((avoided + wasted) as f64, time_cost * CACHED_PROBE_NANOS);
        let is_hashed = self.build.as_ref().is_none_or(|build| build.outline.design().is_hashed());
        let query_nanos = (arrivals + useful as f64)
            * if is_hashed { HASHED_QUERY_NANOS } else { TRIE_QUERY_NANOS };
        (self.arrivals, self.probe_nanos) = (self.arrivals * decay + arrivals, probe_nanos);

        let unavoidable_nanos = match self.build {
            Some(_) => {
                let rate = self.predict_rate();
                // Half of what a weak filter should avoid is within the error of its prediction.
                probe_nanos * arrivals * (EXPECTED_WASTE_FACTOR * rate).min(rate.midpoint(1.0))
            }
            None => query_nanos,
        };
        let avoidable_nanos = wasted as f64 * probe_nanos - unavoidable_nanos;
        self.avoidable_nanos = (self.avoidable_nanos + avoidable_nanos).max(0.0);

        let is_idle = self.build.is_some() && avoided as f64 * probe_nanos <= query_nanos;
        self.idle_read_count = if is_idle { self.idle_read_count + read_count } else { 0 };
        wasted
    }
}
