//! Decides the sizes of filters: of new ones alone, or of all.

use std::sync::Arc;

use super::allocation::{
    MAX_EXACTLY_SOLVED_KEYS, WASTE_TOLERANCE, WeightedFilter, get_current_sizes, solve_optimal,
    solve_with_few_changes, sum_waste,
};
use super::false_positive_cache::{FalsePositiveCache, choose_cache_bytes};
use super::manager::FilterManager;
use super::prior_mix::{MIN_PRIOR_MIX, PriorMixEstimator};
use super::probe::ProbeContext;
use super::resize::{FilterSource, ResizeReport};
use crate::{FilterSize, Result};

/// The reads between two rebalances: at least this many, and this many for each cell.
const MIN_WINDOW_READS: u64 = 16_384;
const WINDOW_READS_PER_CELL: u64 = 64;
/// The window is this many times longer after a rebalance that changed nothing.
const STEADY_WINDOW_FACTOR: u64 = 4;
/// A rebalance is also due after twice the predicted waste, plus this many probes.
const MIN_WASTED_PROBES: u64 = 32;
/// To make room for new filters, the largest ones each give up this fraction of their bytes, until
/// a reserve of `1 / RESERVE_DIVISOR` of the budget is free too.
const SHRINK_DIVISOR: u64 = 8;
const RESERVE_DIVISOR: u64 = 256;
/// The reserve is at most this many times the new filters' share, so that the work follows their size.
const MAX_RESERVE_SHARES: u64 = 8;
/// A smaller share of the budget does not justify shrinking other filters.
const MIN_RECLAIMED_BYTES: u64 = 256;
/// All planes of a ribbon with its headers. A larger budget is not spent on the cache instead.
const MAX_BYTES_PER_KEY: u64 = 4;

impl FilterManager {
    /// Divides the budget among all filters by the latest counts, and resizes those that need it.
    /// The time is linear in the number of cells.
    ///
    /// # Errors
    /// If the allocator rejects a weight. Errors of `source` are in the report instead.
    pub fn rebalance_filters(&mut self, source: &mut impl FilterSource) -> Result<ResizeReport> {
        let previous_mix = self.prior_mix.mix();
        let (arrival_count, cell_count) = self.end_window();
        self.resize_cache();
        let has_changed =
            self.amortized_cell_count.take().is_some() | self.update_optional_models();
        self.scale = self.compute_scale();
        self.loaded_key_count = self.totals.key_count;

        let mut report = ResizeReport::default();
        let result = self.resize_all_filters(has_changed, source, &mut report);
        // Also after an error, or the trigger would stay due and never call its callback again.
        let is_steady = report.resized_count == 0 && self.prior_mix.mix() >= previous_mix;
        self.rearm_trigger(arrival_count, cell_count as u64, is_steady);
        result.map(|()| report)
    }

    /// Range filters shrink first and grow last, so that no step exceeds the budget.
    fn resize_all_filters(
        &mut self,
        has_changed: bool,
        source: &mut impl FilterSource,
        report: &mut ResizeReport,
    ) -> Result<()> {
        let mut range_sizes = self.plan_range_sizes()?;
        let has_changed = has_changed || !range_sizes.is_empty();
        let growth_bytes = self.shrink_range_filters(&mut range_sizes, source, report);
        let sizes = self.plan_rebalance(
            has_changed,
            self.get_filter_budget_bytes().saturating_sub(growth_bytes),
        )?;
        self.apply_sizes(sizes, source, report);
        self.resize_range_filters(range_sizes, source, report);
        Ok(())
    }

    /// Returns the new size of each filter of keys, or none if the current sizes are nearly optimal.
    fn plan_rebalance(
        &self,
        has_changed: bool,
        budget_bytes: u64,
    ) -> Result<Vec<(u64, FilterSize)>> {
        if !has_changed && !self.is_adaptive() {
            return Ok(Vec::new());
        }
        let filters = self.weigh_all_filters(self.scale);
        let policy = self.allocation.policy();
        let optimal = solve_optimal(&filters, budget_bytes, policy)?;
        let current_waste = sum_waste(&filters, &get_current_sizes(&filters));
        // Resizing reads a filter's file, so a large store does not chase small changes.
        let may_stay = !has_changed
            || self.totals.key_count > MAX_EXACTLY_SOLVED_KEYS
                && self.totals.unloaded.is_empty()
                && self.is_adaptive();
        if may_stay
            && self.totals.resident_bytes <= budget_bytes
            && current_waste <= WASTE_TOLERANCE * sum_waste(&filters, &optimal)
        {
            return Ok(Vec::new());
        }
        let sizes = solve_with_few_changes(&filters, optimal, budget_bytes, policy)?;
        // The filters that save the most are loaded first.
        let weights = filters.iter().map(|filter| filter.weights.iter().sum::<f64>());
        let mut targets: Vec<_> = weights.zip(pair_with_ids(&filters, sizes)).collect();
        targets.sort_by(|a, b| b.0.total_cmp(&a.0));
        Ok(targets.into_iter().map(|(_, target)| target).collect())
    }

    /// Loads the filters that were registered or replaced since the last call, and restores the
    /// budget. They get the free bytes, such as those of retired filters; if those are too few, the
    /// largest filters shrink first. The time follows the size of the change.
    ///
    /// # Errors
    /// As [`Self::rebalance_filters`].
    pub fn load_new_filters(&mut self, source: &mut impl FilterSource) -> Result<ResizeReport> {
        let mut report = ResizeReport::default();
        let added_key_count = self.totals.key_count.saturating_sub(self.loaded_key_count);
        self.loaded_key_count = self.totals.key_count;
        let share_bytes = self.get_share_bytes(added_key_count);
        let lacks_bytes = share_bytes >= MIN_RECLAIMED_BYTES
            && self.resident_bytes() + share_bytes / 2 > self.budget_bytes;
        if lacks_bytes || self.resident_bytes() > self.budget_bytes {
            let reserve_bytes =
                (self.budget_bytes / RESERVE_DIVISOR).min(MAX_RESERVE_SHARES * share_bytes);
            let targets = self.plan_shrinking(share_bytes + reserve_bytes)?;
            self.apply_sizes(targets, source, &mut report);
        }
        let Some(free_bytes) = self.budget_bytes.checked_sub(self.resident_bytes()) else {
            let mut rebalanced = self.rebalance_filters(source)?;
            rebalanced.resized_count += report.resized_count;
            rebalanced.failures.append(&mut report.failures);
            return Ok(rebalanced);
        };
        let ids = &self.totals.unloaded;
        let replaced = ids.iter().filter_map(|id| self.filters.get(id));
        let replaced_bytes: u64 = replaced.map(|state| state.filter().resident_bytes()).sum();
        let filters = ids.iter().filter_map(|&id| self.weigh_filter(id, self.scale));
        let filters: Vec<WeightedFilter> = filters.collect();
        let range_sizes = self.plan_new_range_sizes(&filters, free_bytes + replaced_bytes)?;
        self.resize_range_filters(range_sizes, source, &mut report);
        let free_bytes = self.budget_bytes.saturating_sub(self.resident_bytes());
        let sizes = solve_optimal(&filters, free_bytes + replaced_bytes, self.allocation.policy())?;
        self.apply_sizes(pair_with_ids(&filters, sizes), source, &mut report);
        Ok(report)
    }

    /// Takes the lookups so far to be like those to come: the next rebalance gives the prior its
    /// minimum share instead of lowering it in steps.
    pub fn trust_measurements(&mut self) {
        self.end_window();
        self.prior_mix = PriorMixEstimator::new(MIN_PRIOR_MIX);
        for (regions, _) in self.filters.values_mut().filter_map(|state| state.model_mut()) {
            regions.prior_mix = PriorMixEstimator::new(MIN_PRIOR_MIX);
        }
        self.amortized_cell_count.get_or_insert(0);
    }

    /// Returns the part of the budget that `key_count` keys get at the mean bits per key.
    fn get_share_bytes(&self, key_count: u64) -> u64 {
        let share = key_count as f64 / self.totals.key_count.max(1) as f64;
        ((self.budget_bytes as f64 * share) as u64).min(MAX_BYTES_PER_KEY * key_count)
    }

    /// Returns smaller sizes for the largest filters that leave up to `free_bytes` free.
    fn plan_shrinking(&self, free_bytes: u64) -> Result<Vec<(u64, FilterSize)>> {
        let mut excess_bytes =
            (self.resident_bytes() + free_bytes).saturating_sub(self.budget_bytes);
        let mut targets = Vec::new();
        for &(bytes, id) in self.totals.shrinkable.iter().rev() {
            let reclaimed_bytes = excess_bytes.min(bytes / SHRINK_DIVISOR);
            if reclaimed_bytes == 0 {
                break;
            }
            let filter = self.weigh_filter(id, self.scale);
            let sizes = solve_optimal(&filter, bytes - reclaimed_bytes, self.allocation.policy())?;
            targets.extend(sizes.into_iter().map(|size| (id, size)));
            excess_bytes -= reclaimed_bytes;
        }
        Ok(targets)
    }

    fn resize_cache(&mut self) {
        let bounds = self.filters.values().map(|state| state.key_ranges().get_outer_bounds());
        let bound_bytes: usize = bounds.map(|(first, last)| first.len().max(last.len())).sum();
        let key_bytes = bound_bytes.div_ceil(self.filters.len().max(1)) as u64;
        let usable_bytes = self.budget_bytes.min(MAX_BYTES_PER_KEY * self.totals.key_count);
        let target_bytes =
            if self.is_adaptive() { choose_cache_bytes(usable_bytes, key_bytes) } else { 0 };
        // A new cache starts empty, so one of nearly the right size is kept.
        if !(target_bytes - target_bytes / 8..=2 * target_bytes).contains(&self.cache_bytes()) {
            let cache = FalsePositiveCache::new(target_bytes, key_bytes).map(Arc::new);
            let context = ProbeContext { cache, ..ProbeContext::clone(&self.context.load()) };
            self.context.store(Arc::new(context));
        }
    }

    fn rearm_trigger(&mut self, arrival_count: f64, cell_count: u64, is_steady: bool) {
        let read_count = self.trigger.read_count();
        let last_window_reads = read_count - std::mem::replace(&mut self.window_start, read_count);
        let min_reads = MIN_WINDOW_READS.max(WINDOW_READS_PER_CELL * cell_count);
        let max_reads = if is_steady { STEADY_WINDOW_FACTOR * min_reads } else { min_reads };
        // Few reads in all are no evidence of a steady workload.
        let window_reads = (read_count / STEADY_WINDOW_FACTOR).clamp(min_reads, max_reads);
        let arrivals_per_read = arrival_count / last_window_reads.max(MIN_WINDOW_READS) as f64;
        let scan_waste_per_read = self.scan_history.last_wasted_count as f64
            / last_window_reads.max(MIN_WINDOW_READS) as f64;
        // Scans may have taken the bytes of the filters of keys, so lookups that resume must be noticed at once.
        let min_arrivals_per_read = if self.totals.range_filter_bytes > 0 { 0.0 } else { 1.0 };
        let waste_per_read = arrivals_per_read.max(min_arrivals_per_read)
            * self.predict_mean_rate()
            + scan_waste_per_read;
        let predicted_waste = window_reads as f64 * waste_per_read;
        self.trigger.rearm(window_reads, MIN_WASTED_PROBES + (2.0 * predicted_waste) as u64);
    }
}

fn pair_with_ids(filters: &[WeightedFilter], sizes: Vec<FilterSize>) -> Vec<(u64, FilterSize)> {
    filters.iter().map(|filter| filter.id).zip(sizes).collect()
}
