//! The registry of filters under one budget.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use arc_swap::ArcSwap;

use super::allocation::Allocation;
use super::counters::CounterPool;
use super::filter_state::FilterState;
use super::handle::FilterHandle;
use super::key_ranges::KeyRanges;
use super::prior_mix::PriorMixEstimator;
use super::probe::{ProbeContext, ProbeCounts};
use super::range_inheritance::ScanInheritance;
use super::range_weights::{RangeScale, ScanHistory};
use super::trigger::RebalanceTrigger;
use super::weight_inheritance::WeightInheritance;
use super::weights::WeightScale;
use crate::{Filter, FilterOutline, Models};

/// Registering or retiring a filter amortizes the solving of this many cells, and one more for each
/// `KEYS_PER_SOLVED_CELL` keys. A rebalance is due when that covers all cells, so its amortized cost
/// follows the size of the change and not the number of filters.
const SOLVED_CELLS_PER_CHANGE: u64 = 32;
const KEYS_PER_SOLVED_CELL: u64 = 16;
/// Bounds a fixed probe cost and its reciprocal, which keeps every weight finite.
const MAX_PROBE_COST: f64 = 1e12;

/// Describes one file to [`FilterManager::register_filter`].
#[must_use]
pub struct FilterRegistration<'a> {
    id: u64,
    run_id: u64,
    stored: Option<&'a FilterOutline>,
    key_ranges: KeyRanges,
}

impl<'a> FilterRegistration<'a> {
    /// A file with the filter `stored`. `id` identifies it to the manager and to the
    /// [`FilterSource`](super::FilterSource). Files whose key ranges are disjoint, so that a lookup
    /// reaches at most one of them, share a `run_id`.
    pub fn new(id: u64, run_id: u64, stored: &'a FilterOutline) -> Self {
        Self::with_key_ranges(id, run_id, Some(stored), KeyRanges::of_filter(stored))
    }

    /// A file whose absent keys are counted by the engine's own `key_ranges`. It may have no filter.
    pub fn with_key_ranges(
        id: u64,
        run_id: u64,
        stored: Option<&'a FilterOutline>,
        key_ranges: KeyRanges,
    ) -> Self {
        Self { id, run_id, stored, key_ranges }
    }

    /// Sets the file's first and last key, by which weights pass to the files that replace it.
    pub fn key_bounds(mut self, first_key: &[u8], last_key: &[u8]) -> Self {
        self.key_ranges = self.key_ranges.with_outer_bounds(first_key, last_key);
        self
    }
}

/// Divides one byte budget among filters, by the absent keys that arrive at each.
///
/// Calls that name an `id` that is not registered do nothing.
pub struct FilterManager {
    pub(super) budget_bytes: u64,
    pub(super) allocation: Allocation,
    pub(super) models: Models,
    pub(super) filters: BTreeMap<u64, FilterState>,
    pub(super) totals: FilterTotals,
    pub(super) context: Arc<ArcSwap<ProbeContext>>,
    pub(super) trigger: Arc<RebalanceTrigger>,
    pub(super) prior_mix: PriorMixEstimator,
    /// As of the last rebalance.
    pub(super) scale: WeightScale,
    pub(super) range_scale: RangeScale,
    pub(super) scan_history: ScanHistory,
    pub(super) fixed_range_share: Option<f64>,
    /// The cells that changes have amortized since the last rebalance, or `None` after no change.
    pub(super) amortized_cell_count: Option<u64>,
    /// `totals.key_count` when filters were last loaded.
    pub(super) loaded_key_count: u64,
    /// The read count at the last rebalance.
    pub(super) window_start: u64,
    next_serial: u64,
}

/// Aggregates over all filters, maintained incrementally.
#[derive(Clone, Default)]
pub(super) struct FilterTotals {
    pub key_count: u64,
    pub range_count: u64,
    /// Of the filters of keys.
    pub resident_bytes: u64,
    pub run_key_counts: HashMap<u64, u64>,
    /// The ids of filters whose build is not loaded.
    pub unloaded: BTreeSet<u64>,
    /// The resident bytes and id of each loaded, resizable filter that holds any.
    pub shrinkable: BTreeSet<(u64, u64)>,
    pub range_filter_count: u64,
    /// Those range filters that hold only prefixes.
    pub prefix_filter_count: u64,
    pub range_filter_bytes: u64,
    /// The ids of files whose range filter is not loaded.
    pub unloaded_range_filters: BTreeSet<u64>,
}

impl FilterTotals {
    fn add_filter(&mut self, id: u64, state: &FilterState) {
        let (key_count, bytes) =
            (state.key_ranges().sum_key_counts(), state.filter().resident_bytes());
        self.key_count += key_count;
        self.range_count += state.ranges.len() as u64;
        self.resident_bytes += bytes;
        self.range_filter_count += u64::from(state.range.build.is_some());
        self.prefix_filter_count += u64::from(state.range.has_prefix_filter());
        self.range_filter_bytes += state.range.resident_bytes();
        if state.range.build.as_ref().is_some_and(|build| !build.is_loaded) {
            self.unloaded_range_filters.insert(id);
        }
        if key_count > 0 {
            *self.run_key_counts.entry(state.run_id).or_default() += key_count;
        }
        match state.layout() {
            Some(_) if state.size.is_none() => _ = self.unloaded.insert(id),
            Some(layout) if layout.resizable() && bytes > 0 => {
                self.shrinkable.insert((bytes, id));
            }
            _ => {}
        }
    }

    fn subtract_filter(&mut self, id: u64, state: &FilterState) {
        let (key_count, bytes) =
            (state.key_ranges().sum_key_counts(), state.filter().resident_bytes());
        self.key_count -= key_count;
        self.range_count -= state.ranges.len() as u64;
        self.resident_bytes -= bytes;
        self.range_filter_count -= u64::from(state.range.build.is_some());
        self.prefix_filter_count -= u64::from(state.range.has_prefix_filter());
        self.range_filter_bytes -= state.range.resident_bytes();
        self.unloaded_range_filters.remove(&id);
        if let Some(run_key_count) = self.run_key_counts.get_mut(&state.run_id) {
            *run_key_count -= key_count;
            if *run_key_count == 0 {
                self.run_key_counts.remove(&state.run_id);
            }
        }
        self.unloaded.remove(&id);
        self.shrinkable.remove(&(bytes, id));
    }
}

impl FilterManager {
    /// A manager with [`Allocation::Adaptive`] and the built-in models.
    pub fn new(budget_bytes: u64) -> Self {
        Self::with_models(budget_bytes, Models::default())
    }

    /// A manager for filters that may name any of `models`.
    pub fn with_models(budget_bytes: u64, models: Models) -> Self {
        let (pool, trigger) = (Arc::new(CounterPool::new()), Arc::<RebalanceTrigger>::default());
        let context = ProbeContext {
            pool,
            trigger: Arc::clone(&trigger),
            cache: None,
            all_cold_files: Arc::default(),
        };
        Self {
            budget_bytes,
            allocation: Allocation::default(),
            models,
            filters: BTreeMap::new(),
            totals: FilterTotals::default(),
            context: Arc::new(ArcSwap::from_pointee(context)),
            trigger,
            prior_mix: PriorMixEstimator::new(1.0),
            scale: WeightScale::PRIOR_ONLY,
            range_scale: RangeScale::default(),
            scan_history: ScanHistory::default(),
            fixed_range_share: None,
            amortized_cell_count: None,
            loaded_key_count: 0,
            window_start: 0,
            next_serial: 0,
        }
    }

    /// Changes the budget. It holds once [`Self::rebalance_filters`] or [`Self::load_new_filters`]
    /// has returned. It does not make a rebalance due.
    pub fn set_budget_bytes(&mut self, budget_bytes: u64) {
        self.budget_bytes = budget_bytes;
        self.amortized_cell_count.get_or_insert(0);
    }

    /// Changes how the next rebalance divides the budget.
    pub fn set_allocation(&mut self, allocation: Allocation) {
        self.allocation = allocation;
        self.amortized_cell_count.get_or_insert(0);
    }

    /// Adds a file, replacing any with the same id. Its filter answers "maybe" until it is loaded
    /// by [`Self::load_new_filters`] or [`Self::rebalance_filters`].
    ///
    /// It inherits the weights of `predecessors`: the ids of registered files that covered its
    /// keys, run by run, with the most representative run first.
    pub fn register_filter(
        &mut self,
        FilterRegistration { id, run_id, stored, key_ranges }: FilterRegistration,
        predecessors: impl IntoIterator<Item = u64>,
    ) -> FilterHandle {
        let mut inheritance = WeightInheritance::new(&key_ranges);
        let mut scan_inheritance = ScanInheritance::new(&key_ranges);
        for predecessor_id in predecessors {
            let Some(state) = self.filters.get_mut(&predecessor_id) else { continue };
            if inheritance.is_complete_before(state.run_id) {
                break;
            }
            state.collect_counters();
            inheritance.add_predecessor(state.run_id, state.key_ranges(), &state.ranges);
            scan_inheritance.add_predecessor(state);
        }
        let ranges = inheritance.into_arrivals();
        let initialize_scans = scan_inheritance.into_initializer();
        self.scan_history.written_key_count += key_ranges.sum_key_counts();
        self.retire_filter(id);

        self.next_serial += 1;
        let mut state = FilterState::new(self.next_serial, run_id, key_ranges, &self.context);
        state.ranges = ranges;
        initialize_scans(&mut state.range);
        stored.inspect(|stored| state.set_build(stored));
        let handle = state.handle.clone();
        self.totals.add_filter(id, &state);
        self.filters.insert(id, state);
        self.record_change(&handle);
        handle
    }

    /// Replaces the filter of file `id` with another over the same keys, and keeps its weights.
    /// Readers use the old one until the new one is loaded.
    pub fn replace_filter(&mut self, id: u64, stored: &FilterOutline) {
        self.update_filter(id, |state| state.set_build(stored));
        self.amortized_cell_count.get_or_insert(0);
    }

    /// Moves file `id` to another run.
    pub fn move_filter(&mut self, id: u64, run_id: u64) {
        if let Some(handle) = self.update_filter(id, |state| {
            state.run_id = run_id;
            state.handle.clone()
        }) {
            self.record_change(&handle);
        }
    }

    /// Removes file `id` and frees its filter, even if handles to it remain.
    pub fn retire_filter(&mut self, id: u64) {
        let Some(mut state) = self.filters.remove(&id) else { return };
        self.totals.subtract_filter(id, &state);
        state.publish_filter(Filter::maybe());
        state.publish_range_filter(None);
        self.record_change(&state.handle);
    }

    /// Sets the cost of a probe of file `id`, where a cached file costs 1. With `None`, or a cost
    /// that is not finite and positive, the cost is measured. It is clamped to `1e-12..=1e12`.
    pub fn set_probe_cost(&mut self, id: u64, cost: Option<f64>) {
        if let Some(state) = self.filters.get_mut(&id) {
            let cost = cost.filter(|cost| cost.is_finite() && *cost > 0.0);
            state.fixed_probe_cost =
                cost.map(|cost| cost.clamp(MAX_PROBE_COST.recip(), MAX_PROBE_COST));
        }
    }

    /// The memory that the filters and the false-positive cache may take.
    pub fn budget_bytes(&self) -> u64 {
        self.budget_bytes
    }

    /// The memory that they take.
    pub fn resident_bytes(&self) -> u64 {
        self.totals.resident_bytes + self.totals.range_filter_bytes + self.cache_bytes()
    }

    /// The part of [`Self::resident_bytes`] that caches false positives.
    pub fn cache_bytes(&self) -> u64 {
        self.context.load().cache.as_ref().map_or(0, |cache| cache.size_bytes())
    }

    /// The memory of the threads' counters, which is outside the budget.
    pub fn counter_bytes(&self) -> u64 {
        self.context.load().pool.heap_bytes() as u64
    }

    /// The outcomes of all probes, those of retired filters included.
    pub fn probe_counts(&self) -> ProbeCounts {
        self.context.load().probe_counts()
    }

    /// Tells when a rebalance is due.
    pub fn trigger(&self) -> &Arc<RebalanceTrigger> {
        &self.trigger
    }

    /// The context for querying [`FilterCell`](super::FilterCell)s directly. Get it again after
    /// each load or rebalance: an old one keeps a replaced false-positive cache in memory.
    pub fn probe_context(&self) -> Arc<ProbeContext> {
        self.context.load_full()
    }

    /// The budget of the filters of keys: without the false-positive cache and the range filters.
    pub(super) fn get_filter_budget_bytes(&self) -> u64 {
        self.budget_bytes.saturating_sub(self.cache_bytes() + self.totals.range_filter_bytes)
    }

    pub(super) fn is_adaptive(&self) -> bool {
        self.allocation == Allocation::Adaptive
    }

    /// A copy that shares its handles with `self`, so it must not load, resize or retire a filter.
    pub(super) fn copy_state(&self) -> Self {
        Self {
            models: self.models.clone(),
            filters: self.filters.clone(),
            totals: self.totals.clone(),
            context: Arc::new(ArcSwap::new(self.probe_context())),
            trigger: Arc::clone(&self.trigger),
            range_scale: self.range_scale.clone(),
            ..*self
        }
    }

    /// Applies `update` to filter `id` and keeps [`FilterTotals`] consistent with it.
    pub(super) fn update_filter<T>(
        &mut self,
        id: u64,
        update: impl FnOnce(&mut FilterState) -> T,
    ) -> Option<T> {
        let state = self.filters.get_mut(&id)?;
        self.totals.subtract_filter(id, state);
        let result = update(state);
        self.totals.add_filter(id, state);
        Some(result)
    }

    fn record_change(&mut self, handle: &FilterHandle) {
        let amortized_cell_count = self.amortized_cell_count.get_or_insert(0);
        *amortized_cell_count +=
            SOLVED_CELLS_PER_CHANGE + handle.0.key_ranges.sum_key_counts() / KEYS_PER_SOLVED_CELL;
        if *amortized_cell_count >= self.totals.range_count {
            self.trigger.fire();
        }
    }
}

impl std::fmt::Debug for FilterManager {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("FilterManager")
            .field("budget_bytes", &self.budget_bytes)
            .field("filter_count", &self.filters.len())
            .finish_non_exhaustive()
    }
}
