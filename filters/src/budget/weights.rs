//! Turns counted arrivals into the weights of cells.

use super::allocation::WeightedFilter;
use super::arrivals::MIN_HALF_LIFE;
use super::filter_state::{CellMapping, FilterState};
use super::handle::FilterHandle;
use super::manager::FilterManager;
use super::model_benefit::ModelUsage;
use super::prior_mix::{CellObservation, blend};
use super::probe::ProbeCounts;

/// The half-life in arrivals for each cell, if that exceeds [`MIN_HALF_LIFE`]. A cell with a tenth
/// of the mean traffic then has a count near 70, and so an error near 12%.
const HALF_LIFE_PER_CELL: f64 = 512.0;
/// Caps the sum of all counts, in half-lives. Steady traffic keeps it at 1.44, but inherited counts
/// grow without lookups that decay them.
const MAX_HALF_LIVES: f64 = 8.0;
/// The prior counts as at least this many arrivals in each cell.
const PRIOR_ARRIVALS_PER_CELL: f64 = 2.0;

/// Weights count this share of the measured time on the disk. The optimum is flat, so that adds about
/// 4% to the time wasted while a file is cold, and it halves the waste just after it is cached again.
const DISK_TIME_SHARE: f64 = 0.5;
/// Beside cold files, a file counts as cached after this many probes with no slow one.
const MIN_CACHED_PROBES: u64 = 4;
/// Within this factor of the cost of all cold files, a difference is taken for noise.
const MAX_POOLED_COST_RATIO: f64 = 3.0;

/// Converts arrivals to weights. The prior (Monkey) gives each run a weight of 1, and measured
/// weights are scaled to the same sum.
#[derive(Clone, Copy)]
pub(super) struct WeightScale {
    weight_per_arrival: f64,
    prior_mix: f64,
}

impl WeightScale {
    pub const PRIOR_ONLY: Self = Self { weight_per_arrival: 0.0, prior_mix: 1.0 };
}

impl FilterManager {
    /// Returns one observation for each key range of `state`.
    fn observe_ranges(&self, state: &FilterState) -> impl Iterator<Item = CellObservation> {
        let run_key_count = self.totals.run_key_counts.get(&state.run_id).copied().unwrap_or(1);
        state.ranges.iter().zip(state.key_ranges().key_counts()).map(move |(arrivals, &keys)| {
            let keys = keys as f64;
            arrivals.to_observation(keys, keys / run_key_count as f64)
        })
    }

    pub(super) fn compute_scale(&self) -> WeightScale {
        let cells = self.filters.values().flat_map(|state| self.observe_ranges(state));
        let cells: Vec<CellObservation> = cells.collect();
        let past: f64 = cells.iter().map(|cell| cell.past).sum();
        if !self.is_adaptive() || past < 1.0 {
            return WeightScale::PRIOR_ONLY;
        }
        let prior_arrivals = PRIOR_ARRIVALS_PER_CELL * cells.len() as f64;
        let weight_per_arrival = cells.iter().map(|cell| cell.prior_weight).sum::<f64>() / past;
        let mix = self.prior_mix.adjust_mix(&cells, weight_per_arrival);
        let prior_mix = mix.max(prior_arrivals / (prior_arrivals + past));
        WeightScale { weight_per_arrival, prior_mix }
    }

    /// Adds what readers have counted to the current window of every filter.
    pub(super) fn collect_counters(&mut self) {
        self.filters.values_mut().for_each(FilterState::collect_counters);
    }

    /// Scores the prior mix on the current window and moves its arrivals into the decayed counts.
    /// Returns the number of those arrivals and the number of independently sized cells.
    pub(super) fn end_window(&mut self) -> (f64, usize) {
        self.collect_counters();
        let mut cells = Vec::new();
        for state in self.filters.values() {
            let ranges = self.observe_ranges(state);
            match state.build.as_ref().map(|build| build.mapping) {
                Some(CellMapping::PerRange) => cells.extend(ranges),
                _ => cells.extend(ranges.reduce(CellObservation::merge)),
            }
        }
        let recent: f64 = cells.iter().map(|cell| cell.recent).sum();
        let past: f64 = cells.iter().map(|cell| cell.past).sum();
        let half_life = MIN_HALF_LIFE.max(HALF_LIFE_PER_CELL * cells.len() as f64);
        let max_past = MAX_HALF_LIVES * half_life;
        let decay = (-recent / half_life).exp2().min(max_past / past.max(max_past));
        self.prior_mix.observe_window(&cells, decay);
        for state in self.filters.values_mut() {
            state.ranges.iter_mut().for_each(|range| range.end_window(decay));
            if let Some((regions, layout)) = state.model_mut() {
                regions.end_window(layout);
            }
        }
        self.end_scan_window(recent);
        (recent, cells.len())
    }

    pub(super) fn get_probe_cost(&self, state: &FilterState) -> f64 {
        if !self.is_adaptive() {
            return 1.0;
        }
        state
            .fixed_probe_cost
            .unwrap_or_else(|| 1.0 + DISK_TIME_SHARE * (self.pool_probe_cost(state) - 1.0))
    }

    /// The measured cost of all cold files together, unless the file's own probes show another one.
    /// Files are found to be cold one by one, and bytes would otherwise move at each of them.
    fn pool_probe_cost(&self, state: &FilterState) -> f64 {
        let all_cold_files = &self.context.load().all_cold_files;
        let (pooled_cost, estimator) =
            (all_cold_files.estimate_cost(all_cold_files), state.cost_estimator());
        let own_cost = estimator.estimate_cost(all_cold_files);
        let ProbeCounts { wasted, useful, .. } = state.sum_probe_counts();
        let is_undecided = !estimator.is_cold()
            && (estimator.has_history() || wasted + useful < MIN_CACHED_PROBES);
        let is_similar = (own_cost / pooled_cost).ln().abs() < MAX_POOLED_COST_RATIO.ln();
        if is_undecided || is_similar { pooled_cost } else { own_cost }
    }

    pub(super) fn measure_probe_cost(&self, state: &FilterState) -> f64 {
        state.cost_estimator().estimate_cost(&self.context.load().all_cold_files)
    }

    /// Selects one of the files whose measured cost is that of a disk, with a probability in
    /// proportion to its keys, for [`FilterHandle::record_test_read`]. `random` is any random number.
    pub fn select_cold_filter(&self, random: u64) -> Option<(u64, FilterHandle)> {
        let cold = self.filters.iter().filter(|(_, state)| {
            state.cost_estimator().is_cold()
                && self.get_probe_cost(state) > 1.0
                && state.fixed_probe_cost.is_none()
        });
        let mut key_count = 0;
        let add_keys = |(&id, state): (&u64, &FilterState)| {
            key_count += state.key_ranges().sum_key_counts();
            (key_count, id)
        };
        let cumulative_counts: Vec<(u64, u64)> = cold.map(add_keys).collect();
        let key_index = random.checked_rem(key_count)?;
        let &(_, id) = cumulative_counts.iter().find(|(count, _)| key_index < *count)?;
        Some((id, self.filters.get(&id)?.handle.clone()))
    }

    /// Returns the weight of each key range of `state`.
    pub(super) fn weigh_ranges(
        &self,
        state: &FilterState,
        scale: WeightScale,
    ) -> impl Iterator<Item = f64> {
        let cost = self.get_probe_cost(state);
        self.observe_ranges(state).map(move |cell| {
            cost * blend(cell.past * scale.weight_per_arrival, cell.prior_weight, scale.prior_mix)
        })
    }

    /// Returns filter `id` with the weight of each of its cells, or `None` if it has no build.
    pub(super) fn weigh_filter(&self, id: u64, scale: WeightScale) -> Option<WeightedFilter> {
        let state = self.filters.get(&id)?;
        let (build, range_weights) = (state.build.as_ref()?, self.weigh_ranges(state, scale));
        let weights = if build.mapping == CellMapping::PerRange {
            range_weights.collect()
        } else {
            let shares = match state.model().filter(|_| self.is_adaptive()) {
                Some((regions, layout)) => regions.compute_weight_shares(layout),
                None => build.layout.default_weights(),
            };
            let total: f64 = range_weights.sum();
            shares.into_iter().map(|share| share * total).collect()
        };
        let inactive = state.optional_model().filter(|model| model.usage != ModelUsage::Active);
        let layout = inactive.map_or(&build.layout, |model| &model.front_layout).clone();
        // A size that holds an inactive model must not be kept, however little it wastes.
        let size = state.size.clone().filter(|size| inactive.is_none() || size.router_bytes() == 0);
        Some(WeightedFilter { id, layout, weights, size })
    }

    pub(super) fn weigh_all_filters(&self, scale: WeightScale) -> Vec<WeightedFilter> {
        self.filters.keys().filter_map(|&id| self.weigh_filter(id, scale)).collect()
    }
}
