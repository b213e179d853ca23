//! Looks for the best built-in model: its family and its size.

use std::sync::Arc;

use super::evaluator::{Candidate, ModelEvaluator, select_best};
use super::{BASE_EXAMPLE_COUNT, compute_example_limit, histogram, ngram, token};
use crate::model::TABLE_BITS;
use crate::{HistogramModel, Model};

/// Examples of each side for the pilot, which takes a few milliseconds.
const PILOT_EXAMPLES: usize = 4096;
const PILOT_TABLE_BITS: u32 = 10;
/// A pilot on keys without structure finds up to about half of this by chance.
const MIN_SIGNAL_BITS: f64 = 0.08;
/// With more examples the n-gram model gains more on words than the token model does, so the token
/// model's pilot must have a rate that is lower by this factor.
const TOKEN_MODEL_MARGIN: f64 = 1.1;
/// The n-gram model gains little from more steps than these.
const MAX_NGRAM_STEPS: usize = 100_000;
/// A larger model must be better by more than the validation noise, because every table that
/// inherits it stores a copy, also after the workload has changed.
const LARGER_MODEL_MARGIN: f64 = 1.25;
/// The maximum bucket count of a histogram, which is searched on each query.
const MAX_BUCKETS: usize = 1 << 13;

/// Examples in random order.
#[derive(Clone, Copy)]
pub(super) struct TrainingExamples<'a> {
    pub keys: &'a [&'a [u8]],
    pub absent: &'a [&'a [u8]],
    /// Absent keys for validation.
    pub validation: &'a [&'a [u8]],
}

impl TrainingExamples<'_> {
    fn truncate(self, count: usize) -> Self {
        let [keys, absent, validation] =
            [self.keys, self.absent, self.validation].map(|list| &list[..count.min(list.len())]);
        Self { keys, absent, validation }
    }
}

/// A model that is a table of hashed weights.
#[derive(Clone, Copy)]
enum LinearFamily {
    Ngram,
    Token,
}

impl LinearFamily {
    /// The first table size to try for `key_count` keys: up to a quarter or a third of a bit a key.
    fn choose_initial_bits(self, key_count: u64) -> u32 {
        let keys_per_byte = match self {
            Self::Ngram => 32,
            Self::Token => 24,
        };
        (key_count / keys_per_byte).max(1).ilog2().clamp(*TABLE_BITS.start(), *TABLE_BITS.end())
    }

    /// Fits a table of `1 << table_bits` bytes in a few passes over the shorter list of examples.
    fn train_candidate(
        self,
        evaluator: &ModelEvaluator,
        TrainingExamples { keys, absent, validation }: TrainingExamples,
        table_bits: u32,
    ) -> Option<Candidate> {
        let pass_steps = keys.len().min(absent.len());
        let model: Arc<dyn Model> = match self {
            Self::Ngram => {
                let steps = MAX_NGRAM_STEPS.min(3 * pass_steps);
                Arc::new(ngram::fit(keys, absent, table_bits, steps))
            }
            Self::Token => {
                let steps = compute_example_limit(evaluator.target.keys).min(4 * pass_steps);
                Arc::new(token::fit(keys, absent, table_bits, steps))
            }
        };
        evaluator.evaluate_on_sample(model, validation)
    }
}

/// A small pilot of each family comes first. Of the linear families only the better one is trained
/// in full. It and the histogram each need a signal, and at least half of the other's.
pub(super) fn search_models(
    evaluator: &ModelEvaluator,
    examples: TrainingExamples,
) -> Option<Candidate> {
    let pilot_examples = examples.truncate(PILOT_EXAMPLES);
    let pilot = ModelEvaluator {
        keys: &evaluator.keys[..PILOT_EXAMPLES.min(evaluator.keys.len())],
        ..*evaluator
    };
    let pilots = [
        LinearFamily::Ngram.train_candidate(&pilot, pilot_examples, PILOT_TABLE_BITS),
        LinearFamily::Token.train_candidate(&pilot, pilot_examples, PILOT_TABLE_BITS),
        search_histogram_sizes(&pilot, pilot_examples),
    ];
    let [ngram_signal, token_signal, histogram_signal] =
        pilots.each_ref().map(|p| p.as_ref().map_or(0.0, |p| p.signal_bits));
    let [ngram_rate, token_rate, _] =
        pilots.each_ref().map(|p| p.as_ref().map_or(f64::INFINITY, |p| p.rate));
    let (family, linear_signal) = if TOKEN_MODEL_MARGIN * token_rate < ngram_rate {
        (LinearFamily::Token, token_signal)
    } else {
        (LinearFamily::Ngram, ngram_signal)
    };
    let has_signal = |own: f64, other: f64| own >= MIN_SIGNAL_BITS.max(other / 2.0);

    let trained = [
        has_signal(linear_signal, histogram_signal)
            .then(|| search_table_sizes(family, evaluator, examples))
            .flatten(),
        has_signal(histogram_signal, linear_signal)
            .then(|| search_histogram_sizes(evaluator, examples))
            .flatten(),
    ];
    select_best(trained.into_iter().flatten()).or_else(|| select_best(pilots.into_iter().flatten()))
}

/// Starts from the initial table size, and scales it by factors of four while the rate improves.
fn search_table_sizes(
    family: LinearFamily,
    evaluator: &ModelEvaluator,
    examples: TrainingExamples,
) -> Option<Candidate> {
    let (min_bits, max_bits) = TABLE_BITS.into_inner();
    let initial_bits = family.choose_initial_bits(evaluator.target.keys);
    let mut kept = family.train_candidate(evaluator, examples, initial_bits)?;
    // A weak signal may justify a smaller model, and a strong one a larger model.
    let smaller = (min_bits..initial_bits)
        .rev()
        .skip(1)
        .step_by(2)
        .filter(|_| !evaluator.beats_ribbon(kept.rate));
    let mut sizes: Vec<u32> = smaller.collect();
    if sizes.is_empty() {
        sizes.extend((initial_bits..=max_bits).step_by(2).skip(1));
    }
    for bits in sizes {
        let margin = if bits > initial_bits { LARGER_MODEL_MARGIN } else { 1.0 };
        match family.train_candidate(evaluator, examples, bits) {
            Some(candidate) if margin * candidate.rate < kept.rate => kept = candidate,
            _ => break,
        }
    }
    Some(kept)
}

fn search_histogram_sizes(
    evaluator: &ModelEvaluator,
    examples: TrainingExamples,
) -> Option<Candidate> {
    let max_buckets = evaluator.target.bytes as usize / 2 / HistogramModel::BUCKET_BYTES;
    let TrainingExamples { keys, absent, .. } = examples.truncate(BASE_EXAMPLE_COUNT);
    let models = histogram::fit(keys, absent, max_buckets.clamp(2, MAX_BUCKETS));
    select_best(
        models
            .into_iter()
            .filter_map(|model| evaluator.evaluate_on_sample(Arc::new(model), examples.validation)),
    )
}
