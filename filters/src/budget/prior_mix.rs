//! Chooses the prior's share of the weights by how well past arrivals predicted recent ones.
//!
//! A steady skew favours the measurements and a sequential pass over the keys favours the prior.
//! The estimator picks the candidate mix that would have wasted the fewest probes.

/// The prior's minimum share. It keeps every cell's rate within about 100 times the prior's.
pub(super) const MIN_PRIOR_MIX: f64 = 0.01;
const CANDIDATE_MIXES: [f64; 6] = [1.0, 0.5, 0.2, 0.08, 0.03, MIN_PRIOR_MIX];
/// The mix rises at once, but falls by at most this factor per window and per `ARRIVALS_PER_STEP`.
const MAX_STEP_FACTOR: f64 = 4.0;
const ARRIVALS_PER_STEP: f64 = 16_384.0;

/// The measurements of one cell. Each field may have any unit that all cells share.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct CellObservation {
    pub key_count: f64,
    pub prior_weight: f64,
    /// Decayed arrivals up to the last window.
    pub past: f64,
    /// `past` as it was one window earlier. Resizing can lag by a window, so mixes are scored on it.
    pub lagged: f64,
    /// The arrivals of the current window, which `lagged` had to predict.
    pub recent: f64,
}

impl CellObservation {
    pub fn merge(self, other: Self) -> Self {
        Self {
            key_count: self.key_count + other.key_count,
            prior_weight: self.prior_weight + other.prior_weight,
            past: self.past + other.past,
            lagged: self.lagged + other.lagged,
            recent: self.recent + other.recent,
        }
    }
}

#[derive(Debug, Clone, Copy)]
pub(super) struct PriorMixEstimator {
    mix: f64,
    /// The decayed waste that each of [`CANDIDATE_MIXES`] would have had.
    losses: [f64; CANDIDATE_MIXES.len()],
}

impl PriorMixEstimator {
    /// A `mix` that is not a number counts as 1.
    pub fn new(mix: f64) -> Self {
        let mix = if mix.is_nan() { 1.0 } else { mix.clamp(MIN_PRIOR_MIX, 1.0) };
        Self { mix, losses: Default::default() }
    }

    /// The prior's share of the weights.
    pub fn mix(&self) -> f64 {
        self.mix
    }

    /// Returns the prior's share for cells whose measured weight is `past * weight_per_arrival`.
    ///
    /// A strong skew lowers the factor common to all rates. At [`MIN_PRIOR_MIX`] the share falls by
    /// that factor too, which keeps the bound on the rates and frees the bytes of unused cells.
    pub fn adjust_mix(&self, cells: &[CellObservation], weight_per_arrival: f64) -> f64 {
        if self.mix > MIN_PRIOR_MIX {
            return self.mix;
        }
        let cells = cells.iter().filter(|cell| cell.prior_weight > 0.0);
        let key_count: f64 = cells.clone().map(|cell| cell.key_count).sum();
        let log_factors = cells.map(|cell| {
            let relative_weight = cell.past * weight_per_arrival / cell.prior_weight;
            cell.key_count / key_count.max(1.0) * blend(relative_weight, 1.0, MIN_PRIOR_MIX).ln()
        });
        (MIN_PRIOR_MIX * log_factors.sum::<f64>().exp()).min(MIN_PRIOR_MIX)
    }

    /// Multiplies earlier losses by `decay` and scores each mix on the recent arrivals.
    pub fn observe_window(&mut self, cells: &[CellObservation], decay: f64) {
        let total = cells.iter().copied().fold(CellObservation::default(), CellObservation::merge);
        if total.lagged == 0.0 || total.recent == 0.0 || total.key_count == 0.0 {
            return;
        }
        // A cell with no keys counts as having one. Otherwise the arrivals that it stops would not
        // favour the measurements, and a perfect model would be dropped.
        let prior_weight = total.prior_weight / total.key_count;
        let cells = cells.iter().map(|&cell| match cell.key_count {
            0.0 => CellObservation { key_count: 1.0, prior_weight, ..cell },
            _ => cell,
        });
        for (loss, mix) in self.losses.iter_mut().zip(CANDIDATE_MIXES) {
            // Each rate is key_count / weight times one factor, which a fixed budget sets so that
            // the mean logarithm of the rate over all keys is constant.
            let (mut waste, mut mean_log_rate) = (0.0, 0.0);
            for cell in cells.clone().filter(|cell| cell.prior_weight > 0.0) {
                let prior_share = cell.prior_weight / total.prior_weight;
                let rate = cell.key_count / blend(cell.lagged / total.lagged, prior_share, mix);
                waste += cell.recent * rate;
                mean_log_rate += cell.key_count / total.key_count * rate.ln();
            }
            *loss = *loss * decay + waste / mean_log_rate.exp();
        }
        let scored = self.losses.iter().zip(CANDIDATE_MIXES);
        let best = scored.min_by(|a, b| a.0.total_cmp(b.0)).map_or(1.0, |(_, mix)| mix);
        let max_step = MAX_STEP_FACTOR.powf((total.recent / ARRIVALS_PER_STEP).min(1.0));
        self.mix = best.max(self.mix / max_step);
    }
}

pub(super) fn blend(measured: f64, prior: f64, mix: f64) -> f64 {
    (1.0 - mix) * measured + mix * prior
}

#[cfg(test)]
mod tests {
    use super::*;

    fn create_cell(key_count: f64, past: f64, recent: f64) -> CellObservation {
        CellObservation { key_count, prior_weight: key_count, past, lagged: past, recent }
    }

    /// Returns the mix after each of 20 windows over 40 equal cells, of which one is hot.
    fn simulate_mixes(get_hot_cell: fn(usize) -> usize) -> Vec<f64> {
        let mut cells = [create_cell(1.0, 0.0, 0.0); 40];
        let mut estimator = PriorMixEstimator::new(1.0);
        let run_window = |window| {
            cells[get_hot_cell(window)].recent = 20_000.0;
            estimator.observe_window(&cells, 0.9);
            for cell in &mut cells {
                cell.lagged = cell.past * 0.9;
                cell.past = cell.lagged + std::mem::take(&mut cell.recent);
            }
            estimator.mix()
        };
        (0..20).map(run_window).collect()
    }

    #[test]
    fn steady_skew_lowers_the_mix_in_steps() {
        assert_eq!(simulate_mixes(|_| 7)[..6], [1.0, 1.0, 0.25, 0.0625, 0.015625, MIN_PRIOR_MIX]);
    }

    #[test]
    fn sequential_lookups_keep_full_prior_weight() {
        assert_eq!(simulate_mixes(|window| window), [1.0; 20]);
        assert_eq!(simulate_mixes(|window| window / 2), [1.0; 20]);
    }

    #[test]
    fn skew_lowers_only_the_minimum_mix_further() {
        let adjust = |mix, arrivals: [f64; 2]| {
            PriorMixEstimator::new(mix).adjust_mix(&arrivals.map(|a| create_cell(1.0, a, 0.0)), 1.0)
        };
        assert_eq!(adjust(0.25, [2.0, 0.0]), 0.25);
        assert!((adjust(MIN_PRIOR_MIX, [1.0, 1.0]) - MIN_PRIOR_MIX).abs() < 1e-9);
        let expected = MIN_PRIOR_MIX * 0.0199f64.sqrt();
        assert!((adjust(MIN_PRIOR_MIX, [2.0, 0.0]) - expected).abs() < 1e-9);
    }

    #[test]
    fn empty_cell_that_stops_the_arrivals_lowers_the_mix() {
        let observe = |stopped, passed| {
            let mut estimator = PriorMixEstimator::new(0.25);
            let cells = [create_cell(0.0, 65_000.0, stopped), create_cell(40_000.0, 40.0, passed)];
            estimator.observe_window(&cells, 0.9);
            estimator.mix()
        };
        assert_eq!(observe(20_000.0, 0.0), 0.0625);
        assert_eq!(observe(20_000.0, 10.0), 0.0625);
        assert_eq!(observe(0.0, 20_000.0), 1.0);
    }
}
