//! Turns counted scans into weights that are comparable with those of the filters of keys.

use std::collections::HashMap;

use super::filter_state::FilterState;
use super::manager::FilterManager;
use super::prior_mix::blend;
use super::range_state::RangeFilterRole;

/// The counts of empty scans lose half their weight in this many reads, or this many for each file
/// if that is more. Reads of any kind count, so that lookups which replace the scans free the bytes.
const MIN_HALF_LIFE_READS: f64 = 32_768.0;
const HALF_LIFE_READS_PER_FILE: f64 = 512.0;
/// Writing this many keys counts as one read, so that a store which is only written to stops
/// building range filters too.
const WRITTEN_KEYS_PER_READ: u64 = 16;
/// This share of a run's empty scans is spread over its keys, for scans that move on.
const SPREAD_SHARE: f64 = 1.0 / 16.0;
/// Absent keys count as at least this share of the empty scans, which keeps the weights finite.
const MIN_LOOKUP_SHARE: f64 = 1.0 / 16_384.0;
/// Fewer arrivals than this, of absent keys and empty scans together, say nothing about their ratio.
const MIN_MEASURED_ARRIVALS: f64 = 1024.0;

/// What is measured of the scans of all files.
#[derive(Clone, Copy, Default)]
pub(super) struct ScanHistory {
    /// The absent keys at all files, with the same decay as the empty scans.
    pub lookup_arrivals: f64,
    /// The keys of the files that were registered in the current window.
    pub written_key_count: u64,
    /// The wasted probes of scans in the last window.
    pub last_wasted_count: u64,
    /// The read count at the end of the last window.
    read_count: u64,
}

impl FilterManager {
    /// Ends the window of every file's scans. `lookup_arrivals` absent keys arrived in it.
    pub(super) fn end_scan_window(&mut self, lookup_arrivals: f64) {
        let (history, total_read_count) = (&mut self.scan_history, self.trigger.read_count());
        let read_count = total_read_count
            - std::mem::replace(&mut history.read_count, total_read_count)
            + std::mem::take(&mut history.written_key_count) / WRITTEN_KEYS_PER_READ;
        let half_life =
            MIN_HALF_LIFE_READS.max(HALF_LIFE_READS_PER_FILE * self.filters.len() as f64);
        let decay = (-(read_count as f64) / half_life).exp2();
        history.lookup_arrivals = history.lookup_arrivals * decay + lookup_arrivals;
        history.last_wasted_count = 0;
        let context = self.context.load();
        for state in self.filters.values_mut() {
            let measure_cost = || state.cost_estimator().estimate_cost(&context.all_cold_files);
            // A fixed cost below 1 can only be meant as a ratio between files.
            let time_cost = state.fixed_probe_cost.map_or_else(measure_cost, |cost| cost.max(1.0));
            history.last_wasted_count += state.range.end_window(read_count, decay, time_cost);
        }
    }

    /// It takes time in proportion to all files.
    pub(super) fn measure_range_scale(&self) -> RangeScale {
        let mut run_arrivals = HashMap::new();
        for state in self.filters.values().filter(|state| state.range.arrivals > 0.0) {
            *run_arrivals.entry(state.run_id).or_default() += state.range.arrivals;
        }
        let scan_arrivals: f64 = self.filters.values().map(|state| state.range.arrivals).sum();
        let lookup_arrivals = self.scan_history.lookup_arrivals;
        // The filters of keys weigh 1 for each run, however few absent keys arrive.
        let unit_arrivals = lookup_arrivals.max(MIN_LOOKUP_SHARE * scan_arrivals).max(1.0);
        RangeScale {
            run_arrivals,
            weight_per_arrival: self.totals.run_key_counts.len() as f64 / unit_arrivals,
            is_measured: scan_arrivals + lookup_arrivals >= MIN_MEASURED_ARRIVALS,
        }
    }

    /// Returns the empty scans of `state` times its probe cost, or 0 if it has no range filter.
    pub(super) fn weigh_range_filter(&self, state: &FilterState) -> f64 {
        let (Some(build), scale) = (&state.range.build, &self.range_scale) else { return 0.0 };
        let run_key_count = self.totals.run_key_counts.get(&state.run_id).copied().unwrap_or(1);
        let key_share = state.key_ranges().sum_key_counts() as f64 / run_key_count as f64;
        let run_arrivals = scale.run_arrivals.get(&state.run_id).copied().unwrap_or(0.0);
        let arrivals = blend(state.range.arrivals, key_share * run_arrivals, SPREAD_SHARE);
        let has_prior_weight =
            !self.is_adaptive() || build.role == RangeFilterRole::Required && !scale.is_measured;
        let weight = match arrivals {
            _ if has_prior_weight => key_share,
            ..1.0 => 0.0,
            _ => arrivals * scale.weight_per_arrival,
        };
        weight * self.get_probe_cost(state)
    }
}

/// Converts empty scans to weights, as of the last rebalance.
#[derive(Clone, Default)]
pub(super) struct RangeScale {
    /// By run id.
    run_arrivals: HashMap<u64, f64>,
    weight_per_arrival: f64,
    is_measured: bool,
}
