//! The parts of logistic regression that the linear models share.

use crate::simd::prefetch;

/// Examples are scattered in memory, so each is prefetched this many steps ahead.
const PREFETCH_DISTANCE: usize = 4;

/// One parameter under AdaGrad (Duchi, Hazan and Singer, 2011).
#[derive(Clone, Copy)]
pub(super) struct AdagradWeight {
    pub value: f32,
    /// A positive initial value keeps a feature that was seen once from getting a large weight.
    pub squared_gradients: f32,
}

impl AdagradWeight {
    #[inline(always)]
    pub fn apply_gradient(&mut self, gradient: f32, learning_rate: f32) {
        self.squared_gradients += gradient * gradient;
        self.value += learning_rate * gradient / self.squared_gradients.sqrt();
    }
}

/// The derivative of an example's log-likelihood by its `log_odds`. An absent key weighs as much as
/// `absent_weight` stored ones, because the waste comes from the few absent keys that score high.
pub(super) fn compute_error(log_odds: f32, is_stored: bool, absent_weight: f32) -> f32 {
    let absent_probability = absent_weight / (absent_weight + log_odds.exp());
    if is_stored { absent_probability } else { absent_weight * (absent_probability - 1.0) }
}

/// Calls `visit(step, example, is_stored)` with `steps` keys and as many absent keys in turn,
/// repeating a list that runs out. Both lists must be in random order.
#[inline(always)]
pub(super) fn for_each_example(
    keys: &[&[u8]],
    absent: &[&[u8]],
    steps: usize,
    mut visit: impl FnMut(usize, &[u8], bool),
) {
    for step in 0..steps {
        for (examples, is_stored) in [(keys, true), (absent, false)] {
            let Some(index) = step.checked_rem(examples.len()) else { return };
            if let Some(upcoming) = examples.get(index + PREFETCH_DISTANCE) {
                prefetch(upcoming.as_ptr());
            }
            visit(step, examples[index], is_stored);
        }
    }
}
