//! Chooses filter sizes: pure functions of layouts and weights.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tamis_allocator::Policy;

use crate::sizing::{AllocationRequest, allocate_budget};
use crate::{FilterKind, FilterLayout, FilterSize, Result};

/// Filters keep their sizes while the expected waste is within this factor of the optimum. It is
/// above the noise of the counts, and it keeps one new file from resizing every filter.
pub(super) const WASTE_TOLERANCE: f64 = 1.03;
/// The filters of this many keys take about a millisecond to resize, so they always get the optimum.
pub(super) const MAX_EXACTLY_SOLVED_KEYS: u64 = 3 << 20;
/// A solution that leaves more than this fraction of the budget unused is tried with fewer filters.
const UNUSED_BUDGET_DIVISOR: u64 = 16;

/// How the filter budget is divided.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Allocation {
    /// By where absent keys are measured to arrive. With no traffic this is `Monkey`.
    #[default]
    Adaptive,
    /// As if every absent key reached every run: small runs get more bits per key.
    Monkey,
    /// The same bits per key everywhere, for comparison.
    Uniform,
}

impl Allocation {
    pub(super) fn policy(self) -> Policy {
        if self == Self::Uniform { Policy::Uniform } else { Policy::Optimal }
    }
}

/// One filter's input to an allocation.
#[derive(Clone)]
pub(super) struct WeightedFilter {
    pub id: u64,
    pub layout: Arc<FilterLayout>,
    /// For each cell, its arrivals times the cost of a probe.
    pub weights: Vec<f64>,
    /// `None` for a filter that is not loaded yet.
    pub size: Option<FilterSize>,
}

impl WeightedFilter {
    /// A filter of `kind` that is still to be built, and so can have any size.
    pub fn unbuilt(id: u64, kind: FilterKind, key_count: u64, weight: f64) -> Self {
        let layout = Arc::new(FilterLayout::unbuilt(kind, key_count));
        Self { id, layout, weights: vec![weight], size: None }
    }

    /// This filter if it is resizable, and otherwise an unbuilt one of its kind.
    pub fn to_resizable(&self) -> Self {
        if self.layout.resizable() {
            return self.clone();
        }
        Self::unbuilt(self.id, self.layout.kind(), self.layout.keys(), self.weights.iter().sum())
    }

    pub fn get_current_size(&self) -> FilterSize {
        self.size.clone().unwrap_or_else(|| FilterSize::none(&self.layout))
    }

    /// The mean absolute log ratio, over its keys, between its rates and those of `target`.
    fn measure_distance(&self, target: &FilterSize) -> f64 {
        let Some(size) = &self.size else { return f64::INFINITY };
        let get_rate = |size: &FilterSize, i| size.false_positive_rate(i).max(f64::MIN_POSITIVE);
        let distances = (self.layout.cell_keys().enumerate())
            .map(|(i, keys)| keys as f64 * (get_rate(size, i) / get_rate(target, i)).ln().abs());
        distances.sum::<f64>() / self.layout.keys().max(1) as f64
    }
}

/// Returns the best sizes, whatever the filters have now.
pub(super) fn solve_optimal<'a>(
    filters: impl IntoIterator<Item = &'a WeightedFilter>,
    budget_bytes: u64,
    policy: Policy,
) -> Result<Vec<FilterSize>> {
    let requests = (filters.into_iter())
        .map(|filter| AllocationRequest { layout: &filter.layout, weights: &filter.weights });
    let requests: Vec<AllocationRequest> = requests.collect();
    let sizes = allocate_budget(&requests, budget_bytes, policy)?;
    let is_starved = |(request, size): (&AllocationRequest, &FilterSize)| {
        size.bytes() == 0 && request.layout.resizable() && request.layout.cell_count() > 1
    };
    if policy == Policy::Optimal
        && leaves_budget_unused(&sizes, budget_bytes)
        && requests.iter().zip(&sizes).any(is_starved)
    {
        return solve_with_fewer_filters(&requests, sizes, budget_bytes);
    }
    Ok(sizes)
}

fn leaves_budget_unused(sizes: &[FilterSize], budget_bytes: u64) -> bool {
    let used_bytes: u64 = sizes.iter().map(FilterSize::bytes).sum();
    used_bytes < budget_bytes - budget_bytes / UNUSED_BUDGET_DIVISOR
}

/// Improves on `best` by solving for the half of the filters with the most weight per key, then for
/// the quarter, and so on. When routers alone can fill the budget, [`allocate_budget`] may reserve
/// bytes for routers that it then leaves unloaded.
fn solve_with_fewer_filters(
    requests: &[AllocationRequest],
    mut best: Vec<FilterSize>,
    budget_bytes: u64,
) -> Result<Vec<FilterSize>> {
    let compute_waste = |sizes: &[FilterSize]| -> f64 {
        requests.iter().zip(sizes).map(|(request, size)| size.expected_waste(request.weights)).sum()
    };
    let densities = requests
        .iter()
        .map(|request| request.weights.iter().sum::<f64>() / request.layout.keys().max(1) as f64);
    let densities: Vec<f64> = densities.collect();
    let mut order: Vec<usize> = (0..requests.len()).collect();
    order.sort_by(|&a, &b| densities[b].total_cmp(&densities[a]));
    while order.len() > 1 && leaves_budget_unused(&best, budget_bytes) {
        order.truncate(order.len() / 2);
        let subset: Vec<AllocationRequest> = order.iter().map(|&index| requests[index]).collect();
        let solved = allocate_budget(&subset, budget_bytes, Policy::Optimal)?;
        let mut sizes: Vec<_> = requests.iter().map(|r| FilterSize::none(r.layout)).collect();
        order.iter().zip(solved).for_each(|(&index, size)| sizes[index] = size);
        if compute_waste(&sizes) < compute_waste(&best) {
            best = sizes;
        }
    }
    Ok(best)
}

pub(super) fn sum_waste(filters: &[WeightedFilter], sizes: &[FilterSize]) -> f64 {
    filters.iter().zip(sizes).map(|(filter, size)| size.expected_waste(&filter.weights)).sum()
}

pub(super) fn get_current_sizes(filters: &[WeightedFilter]) -> Vec<FilterSize> {
    filters.iter().map(WeightedFilter::get_current_size).collect()
}

/// Returns sizes within [`WASTE_TOLERANCE`] of `optimal` that differ from the current ones in few
/// filters. It reallocates the filters that are furthest from `optimal`, doubling their number.
pub(super) fn solve_with_few_changes(
    filters: &[WeightedFilter],
    optimal: Vec<FilterSize>,
    budget_bytes: u64,
    policy: Policy,
) -> Result<Vec<FilterSize>> {
    let key_count: u64 = filters.iter().map(|filter| filter.layout.keys()).sum();
    if policy == Policy::Uniform || key_count <= MAX_EXACTLY_SOLVED_KEYS {
        return Ok(optimal);
    }
    let distances = filters.iter().zip(&optimal).map(|(f, target)| f.measure_distance(target));
    let distances: Vec<f64> = distances.collect();
    let mut order: Vec<usize> = (0..filters.len()).collect();
    order.sort_by(|&a, &b| distances[b].total_cmp(&distances[a]));
    let max_waste = WASTE_TOLERANCE * sum_waste(filters, &optimal);

    let mut sizes = get_current_sizes(filters);
    let unloaded_count = filters.iter().filter(|filter| filter.size.is_none()).count();
    let mut changed_count = unloaded_count.max(1);
    while changed_count < filters.len() {
        let (changed, kept) = order.split_at(changed_count);
        let kept_bytes: u64 = kept.iter().map(|&index| sizes[index].bytes()).sum();
        if let Some(free_bytes) = budget_bytes.checked_sub(kept_bytes) {
            let solved = solve_optimal(changed.iter().map(|&i| &filters[i]), free_bytes, policy)?;
            changed.iter().zip(solved).for_each(|(&index, size)| sizes[index] = size);
            if sum_waste(filters, &sizes) <= max_waste {
                return Ok(sizes);
            }
        }
        changed_count *= 2;
    }
    Ok(optimal)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_new_file_among_a_thousand_resizes_few_filters() {
        let create_filter =
            |weight| WeightedFilter::unbuilt(0, FilterKind::Ribbon, 500_000, weight);
        let mut filters = vec![create_filter(1.0 / 1000.0); 1000];
        let before = solve_optimal(&filters, 1000 * 625_000, Policy::Optimal).unwrap();
        filters.iter_mut().zip(before).for_each(|(filter, size)| filter.size = Some(size));
        filters.push(create_filter(1.0));

        let budget_bytes = 1001 * 625_000;
        let optimal = solve_optimal(&filters, budget_bytes, Policy::Optimal).unwrap();
        let after =
            solve_with_few_changes(&filters, optimal.clone(), budget_bytes, Policy::Optimal)
                .unwrap();
        let resized = filters.iter().zip(&after).filter(|(f, size)| f.size.as_ref() != Some(size));
        assert!(resized.count() <= 32);
        assert!(sum_waste(&filters, &after) <= WASTE_TOLERANCE * sum_waste(&filters, &optimal));
        assert!(after.iter().map(FilterSize::bytes).sum::<u64>() <= budget_bytes);
    }
}
