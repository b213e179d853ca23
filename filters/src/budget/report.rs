//! Statistics and forecasts of the filters.

use std::collections::BTreeMap;

use super::allocation::{WeightedFilter, solve_optimal};
use super::manager::FilterManager;
use super::model_benefit::ModelUsage;
use super::probe::ProbeCounts;
use super::weights::WeightScale;
use crate::{FilterKind, FilterSize};

/// The state of one filter.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub struct FilterStats {
    /// The kind as built, or `None` if the file has no usable filter.
    pub kind: Option<FilterKind>,
    /// The memory that it takes.
    pub resident_bytes: u64,
    /// The part of `resident_bytes` that is its model.
    pub model_bytes: u64,
    /// Absent arrivals times probe cost. Under the prior alone, each run weighs 1.
    pub weight: f64,
    /// The cost of a probe, where a cached file costs 1.
    pub probe_cost: f64,
    /// The false-positive rate to expect under the current weights.
    pub predicted_rate: f64,
    /// The outcomes since it was registered.
    pub probe_counts: ProbeCounts,
    /// `None` if the file has no range filter.
    pub range_filter: Option<RangeFilterStats>,
}

/// The state of one range filter, as of the last rebalance.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub struct RangeFilterStats {
    /// The memory that it takes, beside [`FilterStats::resident_bytes`].
    pub resident_bytes: u64,
    /// The memory that it would take with all planes.
    pub max_bytes: u64,
    /// The length of its prefixes, if it holds only prefixes.
    pub prefix_bytes: Option<usize>,
    /// Empty scans times probe cost, in the unit of [`FilterStats::weight`].
    pub weight: f64,
    /// The share of empty scans that is expected to pass.
    pub predicted_rate: f64,
}

/// What has been measured of a learned filter.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct ModelStats {
    /// Each score region's share of the absent keys, for [`Tuning::reweighted`](crate::Tuning).
    pub absent_shares: Vec<f64>,
    /// The share of the prior in the weights of its regions.
    pub prior_mix: f64,
    /// Whether the model fits the lookups so poorly that it should be trained again.
    pub has_drifted: bool,
    /// Whether lookups use the model.
    pub usage: ModelUsage,
}

/// The state of a manager at one point in time. It keeps the filters of that time in memory.
#[derive(Debug)]
pub struct FilterSnapshot(FilterManager);

impl FilterSnapshot {
    /// As [`FilterManager::collect_stats`].
    pub fn collect_stats(&mut self) -> BTreeMap<u64, FilterStats> {
        self.0.collect_stats()
    }

    /// As [`FilterManager::forecast_rates`].
    pub fn forecast_rates(&self, budget_factor: f64) -> BTreeMap<u64, f64> {
        self.0.forecast_rates(budget_factor)
    }
}

impl FilterManager {
    /// Copies the state, so that statistics and forecasts can be computed without the manager's lock.
    pub fn take_snapshot(&self) -> FilterSnapshot {
        FilterSnapshot(self.copy_state())
    }

    /// Returns the state of every filter, by id.
    pub fn collect_stats(&mut self) -> BTreeMap<u64, FilterStats> {
        self.collect_counters();
        let scale = self.compute_scale();
        let stats = self.filters.iter().map(|(&id, state)| {
            let has_router = state.size.as_ref().is_some_and(|size| size.router_bytes() > 0);
            let stats = FilterStats {
                kind: state.layout().map(|layout| layout.kind()),
                resident_bytes: state.filter().resident_bytes(),
                model_bytes: state.layout().filter(|_| has_router).map_or(0, |l| l.model_bytes()),
                weight: self.weigh_ranges(state, scale).sum(),
                probe_cost: self.get_probe_cost(state),
                predicted_rate: self.predict_current_rate(id, scale),
                probe_counts: state.sum_probe_counts(),
                range_filter: state.range.build.as_ref().map(|build| RangeFilterStats {
                    max_bytes: build.outline.layout().max_bytes(),
                    prefix_bytes: build.outline.design().prefix_bytes(),
                    resident_bytes: state.range.resident_bytes(),
                    weight: self.weigh_range_filter(state),
                    predicted_rate: state.range.predict_rate(),
                }),
            };
            (id, stats)
        });
        stats.collect()
    }

    /// The outcomes of the probes of filter `id`, up to the last rebalance.
    pub fn get_filter_probe_counts(&self, id: u64) -> ProbeCounts {
        self.filters.get(&id).map(|state| state.sum_probe_counts()).unwrap_or_default()
    }

    /// The measurements of filter `id`, if it has a model.
    pub fn get_model_stats(&self, id: u64) -> Option<ModelStats> {
        let state = self.filters.get(&id)?;
        let (regions, layout) = state.model()?;
        Some(ModelStats {
            absent_shares: regions.estimate_shares(layout),
            prior_mix: regions.prior_mix.mix(),
            has_drifted: self.is_adaptive() && regions.has_drifted(layout),
            usage: state.optional_model().map_or(ModelUsage::Required, |model| model.usage),
        })
    }

    /// Returns the false-positive rate of each filter, by id, if the budget were `budget_factor`
    /// times what it is. Bloom filters count as rebuilt.
    pub fn forecast_rates(&self, budget_factor: f64) -> BTreeMap<u64, f64> {
        let filters = self.weigh_all_filters(self.compute_scale());
        let filters: Vec<_> = filters.iter().map(WeightedFilter::to_resizable).collect();
        let budget_bytes = (self.get_filter_budget_bytes() as f64 * budget_factor) as u64;
        let sizes = solve_optimal(&filters, budget_bytes, self.allocation.policy());
        (filters.iter().zip(sizes.unwrap_or_default()))
            .map(|(filter, size)| (filter.id, self.predict_rate(filter, &size)))
            .collect()
    }

    /// Returns the share of all arrivals that waste a probe.
    pub(super) fn predict_mean_rate(&self) -> f64 {
        let (mut arrivals, mut waste) = (0.0, 0.0);
        for (&id, state) in &self.filters {
            let weight: f64 = self.weigh_ranges(state, self.scale).sum();
            let filter_arrivals = weight / self.get_probe_cost(state);
            arrivals += filter_arrivals;
            waste += filter_arrivals * self.predict_current_rate(id, self.scale);
        }
        waste / arrivals.max(f64::MIN_POSITIVE)
    }

    fn predict_current_rate(&self, id: u64, scale: WeightScale) -> f64 {
        let filter = self.weigh_filter(id, scale);
        filter.map_or(1.0, |filter| self.predict_rate(&filter, &filter.get_current_size()))
    }

    fn predict_rate(&self, filter: &WeightedFilter, size: &FilterSize) -> f64 {
        let weight: f64 = filter.weights.iter().sum();
        match self.filters.get(&filter.id).and_then(|state| state.model()) {
            // A model's weights include the prior, which overstates the regions with many keys.
            Some((regions, layout)) if layout.resizable() => {
                size.expected_waste(&regions.estimate_shares(layout))
            }
            _ if weight > 0.0 => size.expected_waste(&filter.weights) / weight,
            _ => 1.0,
        }
    }
}
