//! Training, and the choice whether to learn at all.

mod bins;
mod evaluator;
mod histogram;
mod logistic;
mod ngram;
mod sample;
mod search;
mod token;
mod tuning;

use std::sync::Arc;

pub(crate) use evaluator::TrainingTarget;
use evaluator::{Candidate, ModelEvaluator, select_best};
pub use sample::MIN_ABSENT_SAMPLE;
use sample::{AbsentSample, sample_keys};
use search::{TrainingExamples, search_models};
pub(crate) use tuning::normalize_weights;
pub use tuning::{Trained, Tuning};

use crate::model::checked_model_bytes;
use crate::{KeyHasher, Model};

/// The examples of each class to fit models on: one for every [`KEYS_PER_EXAMPLE`] keys within
/// these bounds, so that training stays in proportion to the build of the filter.
const BASE_EXAMPLE_COUNT: usize = 120_000;
const MAX_EXAMPLE_COUNT: usize = 1_000_000;
const KEYS_PER_EXAMPLE: u64 = 4;
/// Stored keys to evaluate models on. They give each region's share to within 0.4%.
const EVALUATION_KEY_COUNT: usize = 16_384;

/// The maximum number of examples of each class, and of training steps, for `key_count` keys.
fn compute_example_limit(key_count: u64) -> usize {
    (key_count / KEYS_PER_EXAMPLE).clamp(BASE_EXAMPLE_COUNT as u64, MAX_EXAMPLE_COUNT as u64)
        as usize
}

/// The inputs of training.
#[derive(Clone, Debug, Default)]
pub(crate) struct TrainingInputs<'a> {
    pub absent: &'a [&'a [u8]],
    /// A user's model, which replaces the built-in ones.
    pub model: Option<Arc<dyn Model>>,
    pub inherited: Option<Tuning>,
}

impl TrainingInputs<'_> {
    pub fn is_empty(&self) -> bool {
        self.absent.is_empty() && self.inherited.is_none()
    }

    /// The best tuning for the filter of `target`, or `None` for "do not learn". With
    /// `must_beat_ribbon`, it is returned only if it beats a ribbon of the same bytes. `keys` are
    /// the filter's own, or another number of keys like them, and `hashes` are their hashes. Keys
    /// with one of the `stored_hashes` are dropped from the absent sample.
    pub fn select_tuning(
        &self,
        target: TrainingTarget,
        must_beat_ribbon: bool,
        hasher: &KeyHasher,
        keys: &[&[u8]],
        hashes: &[u64],
        stored_hashes: &[u64],
    ) -> Option<Trained> {
        let example_limit = compute_example_limit(keys.len() as u64);
        let absent = AbsentSample::new(hasher, self.absent, stored_hashes, example_limit);
        // A model is trained on `keys` but may serve others: evaluate it on held-out keys then.
        let holds_out_keys = absent.is_some() && keys.len() as u64 != target.keys;
        let evaluation_keys = if holds_out_keys {
            sample_keys(keys, hashes, EVALUATION_KEY_COUNT.min(keys.len() / 4), 0)
        } else {
            sample_keys(keys, hashes, EVALUATION_KEY_COUNT, 32)
        };
        let evaluator = ModelEvaluator { target, keys: &evaluation_keys };
        let Some(absent) = absent else {
            let Candidate { tuning, rate, .. } =
                evaluator.evaluate_tuning(self.inherited.as_ref()?)?;
            let fits = checked_model_bytes(&*tuning.model)? <= target.bytes / 2;
            let is_kept = if must_beat_ribbon { evaluator.beats_ribbon(rate) } else { fits };
            return is_kept.then_some(Trained { tuning, rate });
        };

        let evaluate_on_sample =
            |model| evaluator.evaluate_on_sample(Arc::clone(model), absent.validation());
        let candidate = match &self.model {
            Some(model) => evaluate_on_sample(model)?,
            None => {
                let keys = sample_keys(keys, hashes, example_limit, 0);
                let keys = &keys[if holds_out_keys { evaluation_keys.len() } else { 0 }..];
                let examples = TrainingExamples {
                    keys,
                    absent: absent.training(),
                    validation: absent.validation(),
                };
                let inherited =
                    self.inherited.as_ref().and_then(|old| evaluate_on_sample(&old.model));
                select_best(inherited.into_iter().chain(search_models(&evaluator, examples)))?
            }
        };
        if must_beat_ribbon
            && !evaluator.beats_ribbon(candidate.rate_upper_bound(absent.test_set())?)
        {
            return None;
        }
        candidate.recount_shares(absent.validation_and_test())
    }
}
