//! Compares the time that a model saves in probes with the time that its queries take.

use std::collections::BTreeSet;
use std::hint::black_box;
use std::sync::Arc;
use std::time::Instant;

use tamis_allocator::Policy;

use super::allocation::{WeightedFilter, solve_optimal};
use super::filter_state::FilterState;
use super::manager::FilterManager;
use super::probe_cost::CACHED_PROBE_NANOS;
use crate::model::catch_panic;
use crate::{FilterKind, FilterLayout, Model};

/// What any model adds to a query besides its score: the routing, and a cache miss in a stage that
/// cannot be prefetched.
pub const MIN_MODEL_QUERY_NANOS: f64 = 50.0;
const TIMED_KEY_COUNT: usize = 64;
/// The fastest pass counts, since interruptions only add time.
const TIMED_PASS_COUNT: usize = 3;
/// A model in use is suspended once it saves less than this share of its query time. That is
/// hysteresis, and allows for the queries that end at the front.
const MIN_ACTIVE_SAVING_RATIO: f64 = 0.75;
/// A model is unused after this many arrivals for each key while it is inactive, and at least
/// `MIN_UNUSED_ARRIVALS`. Those take about ten times as long as a rebuild without it.
const UNUSED_ARRIVALS_PER_KEY: u64 = 4;
const MIN_UNUSED_ARRIVALS: u64 = 1 << 16;

/// Measures the time that `model` adds to a query of one of `keys`, in nanoseconds.
pub fn measure_query_nanos(model: &dyn Model, keys: &[&[u8]]) -> f64 {
    let time_pass = |_| {
        let start_time = Instant::now();
        for key in keys.iter().cycle().take(TIMED_KEY_COUNT) {
            black_box(catch_panic(|| model.score(key)));
        }
        start_time.elapsed()
    };
    let duration = (0..TIMED_PASS_COUNT).map(time_pass).min().unwrap_or_default();
    MIN_MODEL_QUERY_NANOS + duration.as_nanos() as f64 / TIMED_KEY_COUNT as f64
}

/// The wasted probes of one file, since they last took less time than any model's queries would.
#[derive(Debug, Clone, Copy, Default)]
#[non_exhaustive]
pub struct WastedTime {
    /// The absent keys that have arrived.
    pub arrival_count: u64,
    /// Those that wasted a probe.
    pub wasted_count: u64,
    /// The time of those probes.
    pub nanos: f64,
}

impl WastedTime {
    /// The time that a perfect model would have saved, after its queries.
    pub fn get_excess_nanos(self) -> f64 {
        self.nanos - MIN_MODEL_QUERY_NANOS * self.arrival_count as f64
    }

    pub(super) fn add_arrivals(&mut self, arrival_count: u64, wasted_count: u64, nanos: f64) {
        self.arrival_count += arrival_count;
        self.wasted_count += wasted_count;
        self.nanos += nanos;
        if self.get_excess_nanos() < 0.0 {
            *self = Self::default();
        }
    }
}

/// Whether lookups use a filter's model.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum ModelUsage {
    /// It is not [optional](crate::Tuning::into_optional), so only its bytes decide.
    Required,
    /// It is optional, and has not yet saved time for this file.
    Unproven,
    /// It saves more time than it takes.
    Active,
    /// It has stopped saving time. The front filters alone until it does again.
    Suspended,
    /// It has saved no time for so long that the filter is worth rebuilding without it.
    Unused,
}

#[derive(Clone)]
pub(super) struct OptionalModel {
    pub usage: ModelUsage,
    /// The filter's layout without the model.
    pub front_layout: Arc<FilterLayout>,
    /// Since the model was last active.
    pub inactive_arrival_count: u64,
    query_nanos: f64,
}

impl OptionalModel {
    pub fn new(layout: &FilterLayout, query_nanos: f64) -> Self {
        let front_layout = Arc::new(FilterLayout { router_bytes: None, ..layout.clone() });
        Self { usage: ModelUsage::Unproven, front_layout, inactive_arrival_count: 0, query_nanos }
    }

    /// `saved_nanos` is the probe time that the model saves for each arrival. Returns whether the
    /// model has become active or inactive.
    fn update_usage(&mut self, saved_nanos: f64) -> bool {
        let was_active = self.usage == ModelUsage::Active;
        let min_ratio = if was_active { MIN_ACTIVE_SAVING_RATIO } else { 1.0 };
        let is_active = saved_nanos >= min_ratio * self.query_nanos;
        if was_active || is_active {
            self.inactive_arrival_count = 0;
        }
        let max_arrival_count =
            MIN_UNUSED_ARRIVALS.max(UNUSED_ARRIVALS_PER_KEY * self.front_layout.keys());
        self.usage = match self.usage {
            _ if is_active => ModelUsage::Active,
            ModelUsage::Active => ModelUsage::Suspended,
            _ if self.inactive_arrival_count >= max_arrival_count => ModelUsage::Unused,
            unchanged => unchanged,
        };
        is_active != was_active
    }
}

impl FilterManager {
    /// The time that file `id` has wasted, up to the last rebalance. Training a model for it can
    /// pay only if this exceeds the training time. While the file is cached, its earlier probes
    /// count as cached too.
    pub fn get_wasted_time(&self, id: u64) -> WastedTime {
        let Some(state) = self.filters.get(&id) else { return WastedTime::default() };
        let mut time = state.wasted_time;
        if self.get_time_cost(state) == 1.0 {
            time.nanos = time.wasted_count as f64 * CACHED_PROBE_NANOS;
        }
        time
    }

    /// The time of a probe in units of [`CACHED_PROBE_NANOS`]. A fixed cost can only raise it, since
    /// it may be meant only as a ratio between files.
    fn get_time_cost(&self, state: &FilterState) -> f64 {
        self.measure_probe_cost(state).max(state.fixed_probe_cost.unwrap_or(1.0))
    }

    /// Restarts [`Self::get_wasted_time`] of file `id`, as after a training.
    pub fn reset_wasted_time(&mut self, id: u64) {
        self.filters.entry(id).and_modify(|state| state.wasted_time = WastedTime::default());
    }

    /// Activates or suspends each optional model, and returns whether any has changed.
    pub(super) fn update_optional_models(&mut self) -> bool {
        let optional = self.filters.iter().filter(|(_, state)| state.optional_model().is_some());
        let ids: BTreeSet<u64> = optional.map(|(&id, _)| id).collect();
        if ids.is_empty() {
            return false;
        }
        let mut has_changed = false;
        // A good model gives its bytes to other filters, so it is compared at a ribbon's size.
        for (id, bytes) in self.plan_rebuild_bytes(&ids, FilterKind::Ribbon, 0).unwrap_or_default()
        {
            let saved_nanos = self.predict_saved_nanos(id, bytes).unwrap_or(0.0);
            let build = self.filters.get_mut(&id).and_then(|state| state.build.as_mut());
            if let Some(model) = build.and_then(|build| build.optional_model.as_mut()) {
                has_changed |= model.update_usage(saved_nanos);
            }
        }
        has_changed
    }

    /// The probe time for each arrival that the model of file `id` saves over ribbons of `bytes`.
    fn predict_saved_nanos(&self, id: u64, bytes: u64) -> Option<f64> {
        let state = self.filters.get(&id)?;
        let ((regions, _), layout) = (state.model()?, Arc::clone(&state.build.as_ref()?.layout));
        if regions.has_lost_gain() {
            return Some(0.0);
        }
        let (weights, shares) =
            (regions.compute_weight_shares(&layout), regions.estimate_shares(&layout));
        let filter = WeightedFilter { id, layout, weights, size: None };
        let size = solve_optimal([&filter], bytes, Policy::Optimal).ok()?.pop()?;
        let saved_rate = self.predict_range_filter_rate(id, bytes)? - size.expected_waste(&shares);
        Some(saved_rate * self.get_time_cost(state) * CACHED_PROBE_NANOS)
    }
}

#[cfg(test)]
mod tests {
    use ModelUsage::{Active, Suspended, Unproven, Unused};

    use super::*;

    #[test]
    fn usage_follows_the_saved_time_with_hysteresis() {
        let mut model = OptionalModel::new(&FilterLayout::unbuilt(FilterKind::Ribbon, 10), 100.0);
        // Saved nanoseconds, arrivals, expected usage.
        let steps = [
            (90.0, 60_000, Unproven),
            (100.0, 60_000, Active),
            (75.0, 100_000, Active),
            (74.0, 100_000, Suspended),
            (90.0, 60_000, Suspended),
            (90.0, 60_000, Unused),
            (100.0, 0, Active),
        ];
        for (saved_nanos, arrival_count, expected) in steps {
            model.inactive_arrival_count += arrival_count;
            model.update_usage(saved_nanos);
            assert_eq!(model.usage, expected, "after saving {saved_nanos} ns");
        }
    }

    #[test]
    fn cheap_periods_neither_add_wasted_time_nor_leave_a_deficit() {
        let mut time = WastedTime::default();
        time.add_arrivals(1_000_000, 1000, 1e6);
        time.add_arrivals(1000, 25, 1e6);
        assert_eq!((time.arrival_count, time.get_excess_nanos()), (1000, 950_000.0));
    }
}
