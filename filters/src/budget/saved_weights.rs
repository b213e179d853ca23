//! Exports and restores weights, so that an engine can keep them across a restart.

use std::collections::BTreeMap;

use super::arrivals::Arrivals;
use super::manager::FilterManager;
use super::prior_mix::PriorMixEstimator;

/// Far above any decayed count, and far below where sums of them overflow.
const MAX_ARRIVALS: f64 = 1e30;

/// The decayed counts of one file's absent keys and empty scans. They contain no keys.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct FilterWeights {
    /// By key range.
    pub range_arrivals: Vec<f64>,
    /// Present if the filter has a model.
    pub regions: Option<RegionWeights>,
    /// The scans that found the file empty.
    pub scan_arrivals: f64,
}

/// The decayed counts of a learned filter's absent keys.
#[derive(Debug, Clone, PartialEq)]
pub struct RegionWeights {
    /// The build that they were measured on.
    pub build_id: u64,
    /// By score region.
    pub arrivals: Vec<f64>,
    /// The share of the prior in the weights of the regions.
    pub prior_mix: f64,
}

pub(super) fn is_valid_count(count: f64) -> bool {
    (0.0..MAX_ARRIVALS).contains(&count)
}

fn export_arrivals(cells: &[Arrivals]) -> Vec<f64> {
    cells.iter().map(|cell| cell.past).collect()
}

/// Returns whether `saved` was valid for `cells`. If not, they are unchanged.
fn restore_arrivals(cells: &mut [Arrivals], saved: &[f64]) -> bool {
    let is_valid = saved.len() == cells.len() && saved.iter().copied().all(is_valid_count);
    if is_valid {
        cells.iter_mut().zip(saved).for_each(|(cell, &count)| *cell = Arrivals::new(count));
    }
    is_valid
}

impl FilterManager {
    /// The share of the prior in the weights of key ranges, from 0.01 to 1.
    pub fn prior_mix(&self) -> f64 {
        self.prior_mix.mix()
    }

    /// Restores [`Self::prior_mix`].
    pub fn set_prior_mix(&mut self, mix: f64) {
        self.prior_mix = PriorMixEstimator::new(mix);
    }

    /// Sets the share of the prior in the weights of the score regions of filter `id`.
    pub fn set_model_prior_mix(&mut self, id: u64, mix: f64) {
        if let Some((regions, _)) = self.filters.get_mut(&id).and_then(|state| state.model_mut()) {
            regions.prior_mix = PriorMixEstimator::new(mix);
        }
    }

    /// Returns the weights of every filter by id, with all lookups so far.
    pub fn export_weights(&mut self) -> BTreeMap<u64, FilterWeights> {
        self.end_window();
        let weights = self.filters.iter().map(|(&id, state)| {
            let model = state.model().zip(state.build.as_ref());
            let regions = model.map(|((regions, _), build)| RegionWeights {
                build_id: build.build_id,
                arrivals: export_arrivals(&regions.arrivals),
                prior_mix: regions.prior_mix.mix(),
            });
            (
                id,
                FilterWeights {
                    range_arrivals: export_arrivals(&state.ranges),
                    regions,
                    scan_arrivals: state.range.arrivals,
                },
            )
        });
        weights.collect()
    }

    /// Restores the weights of filter `id`. Parts that do not fit the filter are ignored.
    pub fn restore_weights(&mut self, id: u64, weights: &FilterWeights) {
        let Some(state) = self.filters.get_mut(&id) else { return };
        restore_arrivals(&mut state.ranges, &weights.range_arrivals);
        if is_valid_count(weights.scan_arrivals) {
            state.range.arrivals = weights.scan_arrivals;
        }
        let build_id = state.build.as_ref().map(|build| build.build_id);
        if let Some((saved, (regions, _))) = weights.regions.as_ref().zip(state.model_mut())
            && Some(saved.build_id) == build_id
            && restore_arrivals(&mut regions.arrivals, &saved.arrivals)
        {
            regions.prior_mix = PriorMixEstimator::new(saved.prior_mix);
        }
    }

    /// Counts each of `absent_keys` as `weight` past lookups of file `id`. `weight` is clamped to
    /// `0..=1`.
    pub fn add_expected_lookups(&mut self, id: u64, absent_keys: &[&[u8]], weight: f64) {
        let Some(state) = self.filters.get_mut(&id).filter(|_| weight > 0.0) else { return };
        for key in absent_keys {
            let index = state.key_ranges().find_range(key);
            state.ranges[index].past += weight.min(1.0);
        }
    }
}
