//! Fits the token model by logistic regression.
//!
//! Training is quantization-aware: an example is scored with the 4-bit levels that the model will
//! have, and its gradient updates the real numbers that they are truncated from. Other weights
//! thereby compensate for each weight's rounding and clipping.

use super::logistic::{AdagradWeight, compute_error, for_each_example};
use crate::model::{
    FeatureVisitor, STRUCTURE_SCALE, TokenModel, ZERO_LEVEL, get_ngram_scale, visit_features,
};

/// The log-odds of one level of a structural feature.
const LOG_ODDS_PER_LEVEL: f32 = 0.14;
/// The initial step, in levels. It decays linearly to zero.
const LEARNING_RATE: f32 = 0.8;
const INITIAL_SQUARED_GRADIENTS: f32 = 2.0;
/// URLs and host names do as well from 4 to 16.
const ABSENT_WEIGHT: f32 = 8.0;
/// Examples with a smaller error are skipped.
const MIN_ERROR: f32 = 0.04;
/// The largest real number that truncates to a 4-bit level.
const MAX_REAL_LEVEL: f32 = 16f32.next_down();

/// The indices of one example's weights: twice the table index, plus 1 for the high half.
struct ActiveWeights {
    index_mask: usize,
    ngrams: Vec<[u32; 2]>,
    structure: Vec<u32>,
}

impl FeatureVisitor for ActiveWeights {
    #[inline(always)]
    fn visit_ngrams(&mut self, short_hash: usize, long_hash: usize) {
        let [low, high] = [short_hash, long_hash].map(|hash| (hash & self.index_mask) as u32);
        self.ngrams.push([2 * low, 2 * high + 1]);
    }

    #[inline(always)]
    fn visit_structure(&mut self, hash: usize) {
        self.structure.push(2 * (hash & self.index_mask) as u32);
    }
}

struct TokenTrainer {
    levels: Vec<u8>,
    weights: Vec<AdagradWeight>,
    active: ActiveWeights,
}

impl TokenTrainer {
    fn new(table_len: usize) -> Self {
        let weight = AdagradWeight {
            value: f32::from(ZERO_LEVEL) + 0.5,
            squared_gradients: INITIAL_SQUARED_GRADIENTS,
        };
        let index_mask = table_len - 1;
        Self {
            levels: vec![ZERO_LEVEL; 2 * table_len],
            weights: vec![weight; 2 * table_len],
            active: ActiveWeights { index_mask, ngrams: Vec::new(), structure: Vec::new() },
        }
    }

    /// One step of gradient descent on `key`.
    fn fit_example(&mut self, key: &[u8], is_stored: bool, learning_rate: f32) {
        let Self { levels, weights, active } = self;
        active.ngrams.clear();
        active.structure.clear();
        visit_features(key, active);
        let ngram_scale = get_ngram_scale(key) as f32 / STRUCTURE_SCALE as f32;
        let groups = [(active.ngrams.as_flattened(), ngram_scale), (&active.structure, 1.0)];

        let get_weight = |&index: &u32| i32::from(levels[index as usize]) - i32::from(ZERO_LEVEL);
        let [ngram_sum, structure_sum] = groups
            .map(|(indices, scale)| indices.iter().map(get_weight).sum::<i32>() as f32 * scale);
        let log_odds = (ngram_sum + structure_sum) * LOG_ODDS_PER_LEVEL;
        let error = compute_error(log_odds, is_stored, ABSENT_WEIGHT);
        if error.abs() < MIN_ERROR {
            return;
        }
        for (indices, scale) in groups {
            for &index in indices {
                let weight = &mut weights[index as usize];
                weight.apply_gradient(error * scale, learning_rate);
                weight.value = weight.value.clamp(0.0, MAX_REAL_LEVEL);
                levels[index as usize] = weight.value as u8;
            }
        }
    }
}

/// Fits a table of `1 << table_bits` bytes in `steps` steps of [`for_each_example`].
pub(super) fn fit(keys: &[&[u8]], absent: &[&[u8]], table_bits: u32, steps: usize) -> TokenModel {
    let mut trainer = TokenTrainer::new(1 << table_bits);
    for_each_example(keys, absent, steps, |step, example, is_stored| {
        trainer.fit_example(example, is_stored, LEARNING_RATE * (1.0 - step as f32 / steps as f32));
    });
    TokenModel::from_levels(trainer.levels.as_chunks().0)
}
