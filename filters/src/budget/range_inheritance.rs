//! Initializes the measurements of a new file's scans from the files that covered its keys before.

use super::arrivals::Arrivals;
use super::filter_state::FilterState;
use super::key_ranges::KeyRanges;
use super::range_state::RangeState;
use super::weight_inheritance::WeightInheritance;

pub(super) struct ScanInheritance<'a> {
    arrivals: WeightInheritance<'a>,
    /// Sums over the predecessors.
    predecessor_arrivals: f64,
    avoidable_nanos: f64,
    /// The least of the predecessors that have a range filter.
    idle_read_count: Option<u64>,
}

impl<'a> ScanInheritance<'a> {
    pub fn new(key_ranges: &'a KeyRanges) -> Self {
        let arrivals = WeightInheritance::new(key_ranges);
        Self { arrivals, predecessor_arrivals: 0.0, avoidable_nanos: 0.0, idle_read_count: None }
    }

    pub fn add_predecessor(&mut self, state: &FilterState) {
        let (range, source) = (&state.range, state.key_ranges());
        let idle_read_count = range.build.as_ref().map(|_| range.idle_read_count);
        self.idle_read_count = self.idle_read_count.into_iter().chain(idle_read_count).min();
        if range.arrivals > 0.0 {
            let per_key = range.arrivals / source.sum_key_counts().max(1) as f64;
            let spread =
                source.key_counts().iter().map(|&keys| Arrivals::new(per_key * keys as f64));
            self.arrivals.add_predecessor(state.run_id, source, &spread.collect::<Vec<_>>());
            self.predecessor_arrivals += range.arrivals;
            self.avoidable_nanos += range.avoidable_nanos;
        }
    }

    /// Returns a function that initializes the new file's state. Its avoidable time follows its empty
    /// scans, so that compactions do not restart the progress towards a build.
    pub fn into_initializer(self) -> impl FnOnce(&mut RangeState) + use<> {
        let arrivals: f64 = self.arrivals.into_arrivals().iter().map(|range| range.past).sum();
        let share = (arrivals / self.predecessor_arrivals.max(f64::MIN_POSITIVE)).min(1.0);
        let (avoidable_nanos, idle_read_count) =
            (share * self.avoidable_nanos, self.idle_read_count);
        move |state| {
            (state.arrivals, state.avoidable_nanos) = (arrivals, avoidable_nanos);
            state.idle_read_count = idle_read_count.unwrap_or(0);
        }
    }
}
