//! Decayed counts of the absent keys that arrive at key ranges and score regions.

use super::prior_mix::{CellObservation, MIN_PRIOR_MIX, PriorMixEstimator, blend};
use crate::FilterLayout;

/// Counts of key ranges lose half their weight in at least this many arrivals.
pub(super) const MIN_HALF_LIFE: f64 = 131_072.0;
/// A learned filter's trained shares count as this many measured arrivals.
const TRAINED_ARRIVALS: f64 = 65_536.0;
/// Long enough to measure a region that gets one absent key in 10,000.
const REGION_HALF_LIFE: f64 = 262_144.0;
/// The weight of the trained shares. Only keys that pass the front are measured, so the counts of
/// rare regions are noisy.
const TRAINED_SHARE: f64 = 0.1;
/// A model has drifted when its gain is this many times lower than it was in training.
const DRIFT_FACTOR: f64 = 2.0;
/// At this prior mix a model has almost no gain.
const DRIFTED_PRIOR_MIX: f64 = 0.5;

/// The absent keys that have arrived in one cell.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Arrivals {
    /// Decayed, up to the end of the last window.
    pub past: f64,
    /// The part of `past` that the last window added.
    last_window: f64,
    /// In the current window.
    pub recent: f64,
}

impl Arrivals {
    pub fn new(past: f64) -> Self {
        Self { past, ..Self::default() }
    }

    pub fn end_window(&mut self, decay: f64) {
        self.last_window = std::mem::take(&mut self.recent);
        self.past = self.past * decay + self.last_window;
    }

    pub fn to_observation(self, key_count: f64, prior_weight: f64) -> CellObservation {
        let Self { past, last_window, recent } = self;
        CellObservation { key_count, prior_weight, past, lagged: past - last_window, recent }
    }
}

/// The distribution of a learned filter's absent keys over its score regions.
#[derive(Debug, Clone)]
pub(super) struct RegionArrivals {
    pub arrivals: Vec<Arrivals>,
    pub prior_mix: PriorMixEstimator,
}

impl RegionArrivals {
    /// Starts from the shares that training measured.
    pub fn new(layout: &FilterLayout) -> Self {
        let arrivals = layout.absent_shares().map(|share| Arrivals::new(share * TRAINED_ARRIVALS));
        Self { arrivals: arrivals.collect(), prior_mix: PriorMixEstimator::new(MIN_PRIOR_MIX) }
    }

    pub fn end_window(&mut self, layout: &FilterLayout) {
        let recent: f64 = self.arrivals.iter().map(|cell| cell.recent).sum();
        if recent == 0.0 {
            return;
        }
        let decay = (-recent / REGION_HALF_LIFE).exp2();
        let cells = self.arrivals.iter().zip(layout.cell_keys()).zip(self.estimate_shares(layout));
        let observations = cells.map(|((cell, key_count), lagged)| CellObservation {
            lagged,
            ..cell.to_observation(key_count as f64, key_count as f64)
        });
        self.prior_mix.observe_window(&observations.collect::<Vec<_>>(), decay);
        self.arrivals.iter_mut().for_each(|cell| cell.end_window(decay));
    }

    /// Returns each region's share of the absent keys.
    pub fn estimate_shares(&self, layout: &FilterLayout) -> Vec<f64> {
        let total = self.arrivals.iter().map(|cell| cell.past).sum::<f64>().max(1.0);
        (self.arrivals.iter().zip(layout.absent_shares()))
            .map(|(cell, trained)| blend(cell.past / total, trained, TRAINED_SHARE))
            .collect()
    }

    /// Returns each region's share of the filter's weight: its absent keys, mixed with its keys.
    pub fn compute_weight_shares(&self, layout: &FilterLayout) -> Vec<f64> {
        let shares = self.estimate_shares(layout).into_iter().zip(layout.key_shares());
        shares.map(|(absent, stored)| blend(absent, stored, self.prior_mix.mix())).collect()
    }

    /// Whether recent lookups have favoured the prior, whatever the decayed shares still say.
    pub fn has_lost_gain(&self) -> bool {
        self.prior_mix.mix() >= DRIFTED_PRIOR_MIX
    }

    /// A model with a high prior mix is unloaded and no longer measured, so that counts as drift
    /// whatever the shares are.
    pub fn has_drifted(&self, layout: &FilterLayout) -> bool {
        // The logarithm of what the best allocation gains over a filter without a model.
        let compute_log_gain = |shares: Vec<f64>| -> f64 {
            let regions = layout.key_shares().zip(shares).filter(|(keys, _)| *keys > 0.0);
            regions
                .map(|(keys, share)| keys * (keys / blend(share, keys, MIN_PRIOR_MIX)).ln())
                .sum()
        };
        let trained_gain = compute_log_gain(layout.absent_shares().collect());
        self.has_lost_gain()
            || compute_log_gain(self.estimate_shares(layout)) < trained_gain - DRIFT_FACTOR.ln()
    }
}
