//! Predicts a filter's false-positive rate with a model, and tests whether it beats a ribbon.

use std::sync::Arc;

use super::bins::{Bin, Bins, compute_shares, create_bins, saved_bits};
use super::tuning::{Trained, Tuning, normalize_weights};
use crate::filter::routing_bytes;
use crate::model::{Model, checked_model_bytes, score_keys};
use crate::{FilterKind, FilterLayout, FilterSize, StageKind, StageShape};

/// A model costs time on every query, so it must lower the ribbon's rate by at least 10%.
const REQUIRED_RATIO: f64 = 0.9;
/// The width of the confidence bound on the test rate. Three is exceeded with probability 1/740.
const STANDARD_ERRORS: f64 = 3.0;

/// The filter that a model is trained for.
#[derive(Clone, Copy)]
pub(crate) struct TrainingTarget<'a> {
    /// A kind that has a model.
    pub kind: FilterKind,
    pub stages: StageKind,
    pub keys: u64,
    pub bytes: u64,
    /// Cuts that the user has fixed.
    pub cuts: Option<&'a [i32]>,
}

/// A model with its best cuts.
pub(super) struct Candidate {
    pub tuning: Tuning,
    size: FilterSize,
    /// The predicted false-positive rate, with the model's bytes counted.
    pub rate: f64,
    /// The bits per key that the regions would save if the model were free.
    pub signal_bits: f64,
}

pub(super) struct ModelEvaluator<'a> {
    pub target: TrainingTarget<'a>,
    /// A random sample of the stored keys.
    pub keys: &'a [&'a [u8]],
}

impl ModelEvaluator<'_> {
    /// Cuts the scores of `model` to suit `absent` keys that it was not fitted on. `None` if the
    /// model fails on a key.
    pub fn evaluate_on_sample(&self, model: Arc<dyn Model>, absent: &[&[u8]]) -> Option<Candidate> {
        let key_scores = compute_sorted_scores(&*model, self.keys)?;
        let absent_scores = compute_sorted_scores(&*model, absent)?;
        let Some(cuts) = self.target.cuts else {
            return self.choose_cuts(&model, &Bins::from_scores(&key_scores, &absent_scores));
        };
        let threshold = [cuts.last().copied().unwrap_or(i32::MAX)];
        let cuts = if self.target.kind.has_threshold() { &threshold } else { cuts };
        let regions = create_bins(cuts, &key_scores, &compute_shares(cuts, &absent_scores));
        self.create_candidate(&model, &regions, 1.0 / absent.len() as f64)
    }

    /// Chooses among the cuts of `tuning`, and trusts its shares.
    pub fn evaluate_tuning(&self, tuning: &Tuning) -> Option<Candidate> {
        let key_scores = compute_sorted_scores(&*tuning.model, self.keys)?;
        self.choose_cuts(
            &tuning.model,
            &Bins::new(&tuning.cuts, &key_scores, &tuning.absent_shares),
        )
    }

    fn choose_cuts(&self, model: &Arc<dyn Model>, bins: &Bins) -> Option<Candidate> {
        let TrainingTarget { kind, stages, keys, .. } = self.target;
        if !kind.has_threshold() {
            // A small ribbon also rounds each plane up, by about as much as its fixed bytes.
            let stage_bytes = 2 * StageShape::estimate(stages, 1).fixed_bytes;
            let region_bytes = stage_bytes + routing_bytes(1) - routing_bytes(0);
            return self.create_candidate(
                model,
                &bins.partition(keys, region_bytes),
                bins.resolution,
            );
        }
        select_best(bins.thresholds().filter_map(|threshold| {
            self.create_candidate(model, &bins.split_at(threshold), bins.resolution)
        }))
    }

    fn create_candidate(
        &self,
        model: &Arc<dyn Model>,
        regions: &[Bin],
        pseudocount: f64,
    ) -> Option<Candidate> {
        let TrainingTarget { kind, stages, keys, bytes, .. } = self.target;
        let absent_shares = smooth_shares(regions.iter().map(|region| region.absent), pseudocount)?;
        let key_shares = regions.iter().map(|region| region.keys);
        let counts = key_shares.clone().map(|share| (share * keys as f64).round() as u64);
        let model_bytes = checked_model_bytes(&**model)?;
        let planned = counts.zip(absent_shares.iter().copied());
        let size = FilterLayout::unbuilt_learned(kind, stages, model_bytes, planned)
            .sized_with_model(bytes);
        let savings =
            key_shares.zip(&absent_shares).map(|(keys, &absent)| saved_bits(keys, absent));
        Some(Candidate {
            rate: size.expected_waste(&absent_shares),
            signal_bits: savings.sum(),
            size,
            tuning: Tuning {
                is_optional: false,
                model: Arc::clone(model),
                cuts: regions.iter().skip(1).map(|region| region.start).collect(),
                absent_shares,
            },
        })
    }

    /// Whether a learned filter of this `rate` is to be preferred to a ribbon of the same bytes.
    pub fn beats_ribbon(&self, rate: f64) -> bool {
        let ribbon = StageShape::estimate(StageKind::Ribbon, self.target.keys);
        rate < REQUIRED_RATIO * ribbon.false_positive_rate(self.target.bytes)
    }
}

impl Candidate {
    /// An upper confidence limit on the rate, from keys that played no part in any choice.
    ///
    /// Each key contributes the rate of its region rather than the outcome of one probe, which has
    /// the same mean and far lower variance.
    pub fn rate_upper_bound(&self, absent: &[&[u8]]) -> Option<f64> {
        let shares = self.measure_shares(absent)?;
        let rates = (0..shares.len()).map(|cell| self.size.false_positive_rate(cell));
        let mean = self.size.expected_waste(&shares);
        let variance: f64 = rates.clone().zip(&shares).map(|(r, s)| s * (r - mean).powi(2)).sum();
        let count = absent.len() as f64;
        // The worst region may be one that none of these keys falls in.
        let unobserved_rate = rates.fold(0.0, f64::max) / count;
        Some(mean + STANDARD_ERRORS * (variance / count).sqrt() + unobserved_rate)
    }

    /// The tuning, with its shares measured on `absent`.
    pub fn recount_shares(self, absent: &[&[u8]]) -> Option<Trained> {
        let pseudocount = 1.0 / absent.len() as f64;
        let absent_shares = smooth_shares(self.measure_shares(absent)?.into_iter(), pseudocount)?;
        let rate = self.size.expected_waste(&absent_shares);
        Some(Trained { tuning: Tuning { absent_shares, ..self.tuning }, rate })
    }

    fn measure_shares(&self, absent: &[&[u8]]) -> Option<Vec<f64>> {
        Some(compute_shares(
            &self.tuning.cuts,
            &compute_sorted_scores(&*self.tuning.model, absent)?,
        ))
    }
}

/// The candidate with the lowest rate.
pub(super) fn select_best(candidates: impl IntoIterator<Item = Candidate>) -> Option<Candidate> {
    candidates.into_iter().min_by(|a, b| a.rate.total_cmp(&b.rate))
}

/// Additive smoothing, so that no region has a share of zero.
fn smooth_shares(shares: impl Iterator<Item = f64>, pseudocount: f64) -> Option<Box<[f64]>> {
    normalize_weights(&shares.map(|share| share + pseudocount).collect::<Vec<_>>())
}

fn compute_sorted_scores(model: &dyn Model, keys: &[&[u8]]) -> Option<Vec<i32>> {
    let mut scores = score_keys(model, keys).filter(|scores| !scores.is_empty())?;
    scores.sort_unstable();
    Some(scores)
}
