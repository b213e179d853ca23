//! Histogram of a model's scores for stored and absent keys.

use serde::Serialize;
use tamis_filters::Tuning;

/// About as many bars as fit across a terminal.
const MAX_BINS: i64 = 60;
/// Maximum sample size per class, sufficient for `MAX_BINS` bins.
const MAX_SCORED_KEYS: usize = 20_000;
/// One in this many scores at each end is clamped to the outermost bin.
const OUTLIER_DIVISOR: usize = 500;

/// The scores of stored and of held-out absent keys, with the cuts between the regions.
#[derive(Clone, Debug, Serialize)]
pub struct ScoreChart {
    /// The name of the model.
    pub model: String,
    /// Equal-width bins in ascending score order. The outermost bins include the outliers.
    pub bins: Vec<ScoreBin>,
    /// The lowest score of each region but the first.
    pub cuts: Vec<i32>,
}

/// One bar of a [`ScoreChart`].
#[derive(Clone, Copy, Debug, Serialize)]
pub struct ScoreBin {
    /// Minimum score of the bin.
    pub from_score: i32,
    /// The fraction of the stored keys in the bin.
    pub key_share: f64,
    /// The fraction of the absent keys in the bin.
    pub absent_share: f64,
}

impl ScoreChart {
    pub(crate) fn new(tuning: &Tuning, keys: &[&[u8]], absent: &[&[u8]]) -> Self {
        let model = tuning.model();
        let class_scores = [keys, absent].map(|class| {
            let sample = class.iter().step_by(class.len() / MAX_SCORED_KEYS + 1);
            let mut scores: Vec<_> =
                sample.filter_map(|key| model.score(key)).map(i64::from).collect();
            scores.sort_unstable();
            scores
        });
        let lows = class_scores.iter().filter_map(|class| class.get(class.len() / OUTLIER_DIVISOR));
        let highs =
            class_scores.iter().filter_map(|s| s.iter().nth_back(s.len() / OUTLIER_DIVISOR));
        let (low, high) = (*lows.min().unwrap_or(&0), *highs.max().unwrap_or(&0));
        let width = (high - low) / MAX_BINS + 1;
        let last_bin = (high - low) / width;
        let [key_shares, absent_shares] = class_scores.map(|scores| {
            let mut shares = vec![0.0; last_bin as usize + 1];
            for score in &scores {
                shares[((score - low) / width).clamp(0, last_bin) as usize] +=
                    1.0 / scores.len() as f64;
            }
            shares
        });
        let bins = ((0..).zip(key_shares).zip(absent_shares))
            .map(|((bin, key_share), absent_share)| ScoreBin {
                from_score: (low + bin * width) as i32,
                key_share,
                absent_share,
            })
            .collect();
        Self { model: model.name().to_owned(), bins, cuts: tuning.cuts().to_vec() }
    }
}
