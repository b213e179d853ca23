//! Advice for engines that rebuild filters: which ones, at what size, and what a model must beat.

use std::collections::{BTreeMap, BTreeSet};

use tamis_allocator::Policy;

use super::allocation::{WeightedFilter, get_current_sizes, solve_optimal, sum_waste};
use super::manager::FilterManager;
use super::prior_mix::{MIN_PRIOR_MIX, blend};
use crate::{FilterKind, FilterSize, Result};

/// Bloom filters are worth rebuilding when they waste this many times the optimum.
const REBUILD_WASTE_RATIO: f64 = 1.15;
/// A Bloom filter within this fraction of its optimal size is not rebuilt.
const SIZE_TOLERANCE_DIVISOR: u64 = 100;

impl FilterManager {
    /// Returns the bytes that each filter in `ids` would get if it were rebuilt as `kind`, with
    /// `headroom_bytes` of the budget left free.
    ///
    /// # Errors
    /// As [`Self::rebalance_filters`].
    pub fn plan_rebuild_bytes(
        &self,
        ids: &BTreeSet<u64>,
        kind: FilterKind,
        headroom_bytes: u64,
    ) -> Result<BTreeMap<u64, u64>> {
        let scale = self.compute_scale();
        let filters = self.filters.iter().filter_map(|(&id, state)| {
            if !ids.contains(&id) {
                return self.weigh_filter(id, scale).as_ref().map(WeightedFilter::to_resizable);
            }
            let weight = self.weigh_ranges(state, scale).sum();
            Some(WeightedFilter::unbuilt(id, kind, state.key_ranges().sum_key_counts(), weight))
        });
        let filters: Vec<WeightedFilter> = filters.collect();
        let sizes = self.solve_with_headroom(&filters, headroom_bytes)?;
        let planned = filters.iter().zip(sizes).filter(|(filter, _)| ids.contains(&filter.id));
        Ok(planned.map(|(filter, size)| (filter.id, size.bytes())).collect())
    }

    /// Returns the Bloom filters, which cannot be resized, that should be rebuilt at another size.
    /// Those that shrink come first.
    ///
    /// # Errors
    /// As [`Self::rebalance_filters`].
    pub fn find_filters_to_rebuild(&self, headroom_bytes: u64) -> Result<Vec<u64>> {
        if self.filters.values().filter_map(|state| state.layout()).all(|l| l.resizable()) {
            return Ok(Vec::new());
        }
        let filters = self.weigh_all_filters(self.compute_scale());
        let rebuilt: Vec<_> = filters.iter().map(WeightedFilter::to_resizable).collect();
        let optimal = self.solve_with_headroom(&rebuilt, headroom_bytes)?;
        let current_waste = sum_waste(&filters, &get_current_sizes(&filters));
        if current_waste <= REBUILD_WASTE_RATIO * sum_waste(&rebuilt, &optimal) {
            return Ok(Vec::new());
        }
        let mut missized = Vec::new();
        for (filter, target) in filters.iter().zip(optimal).filter(|(f, _)| !f.layout.resizable()) {
            let (built_bytes, target_bytes) =
                (FilterSize::full(&filter.layout).bytes(), target.bytes());
            if built_bytes.abs_diff(target_bytes) > target_bytes / SIZE_TOLERANCE_DIVISOR {
                missized.push((target_bytes > built_bytes, filter.id));
            }
        }
        missized.sort_unstable();
        Ok(missized.into_iter().map(|(_, id)| id).collect())
    }

    /// Returns the false-positive rate that one ribbon for each key range of file `id` would have
    /// within `bytes`, under the measured arrivals. It is the baseline for a learned filter.
    pub fn predict_range_filter_rate(&self, id: u64, bytes: u64) -> Option<f64> {
        let state = self.filters.get(&id)?;
        let total_arrivals: f64 = state.ranges.iter().map(|range| range.past).sum();
        let mix = match state.model() {
            _ if total_arrivals < 1.0 => 1.0,
            // A model in use is compared with the ranges as they would be weighted now.
            Some(_) => self.prior_mix.mix(),
            None => MIN_PRIOR_MIX,
        };
        let total_keys = state.key_ranges().sum_key_counts().max(1) as f64;
        let ranges =
            state.ranges.iter().zip(state.key_ranges().key_counts()).map(|(range, &keys)| {
                let weight =
                    blend(range.past / total_arrivals.max(1.0), keys as f64 / total_keys, mix);
                WeightedFilter::unbuilt(id, FilterKind::Ribbon, keys, weight)
            });
        let ranges: Vec<WeightedFilter> = ranges.collect();
        Some(sum_waste(&ranges, &solve_optimal(&ranges, bytes, Policy::Optimal).ok()?))
    }

    fn solve_with_headroom(
        &self,
        filters: &[WeightedFilter],
        headroom_bytes: u64,
    ) -> Result<Vec<FilterSize>> {
        let budget_bytes = self.get_filter_budget_bytes().saturating_sub(headroom_bytes);
        solve_optimal(filters, budget_bytes, self.allocation.policy())
    }
}
