//! The result of training.

use std::sync::Arc;

use crate::Model;

/// A model, the cuts between its score regions, and the share of absent keys in each region.
///
/// It is all that a later filter needs to be learned without a sample: see
/// [`FilterBuilder::inherit`](crate::FilterBuilder::inherit).
#[derive(Clone, Debug)]
pub struct Tuning {
    pub(crate) model: Arc<dyn Model>,
    pub(crate) cuts: Box<[i32]>,
    pub(crate) absent_shares: Box<[f64]>,
    pub(crate) is_optional: bool,
}

/// The outcome of [`FilterBuilder::train`](crate::FilterBuilder::train).
#[derive(Clone, Debug)]
pub struct Trained {
    /// The model with its cuts.
    pub tuning: Tuning,
    /// The false-positive rate to expect on lookups like the sample, with the model's bytes
    /// counted.
    pub rate: f64,
}

impl Tuning {
    /// The model.
    pub fn model(&self) -> &Arc<dyn Model> {
        &self.model
    }

    /// The lowest score of each region but the first.
    pub fn cuts(&self) -> &[i32] {
        &self.cuts
    }

    /// The share of absent keys in each region.
    pub fn absent_shares(&self) -> &[f64] {
        &self.absent_shares
    }

    /// Marks the model as optional. If an `auto` filter inherits it, a
    /// [`FilterManager`](crate::budget::FilterManager) runs the model only while it saves more time
    /// in probes than its queries take.
    #[must_use]
    pub fn into_optional(self) -> Self {
        Self { is_optional: true, ..self }
    }

    /// Whether the model is [optional](Self::into_optional).
    pub fn is_optional(&self) -> bool {
        self.is_optional
    }

    /// The same model and cuts, with shares in proportion to measured `weights`. `None` unless
    /// there is one finite, non-negative weight for each region, and one is above zero.
    pub fn reweighted(&self, weights: &[f64]) -> Option<Self> {
        let absent_shares =
            normalize_weights(weights).filter(|s| s.len() == self.absent_shares.len())?;
        Some(Self { absent_shares, ..self.clone() })
    }
}

/// `weights` scaled to add up to 1, if they can be.
pub(crate) fn normalize_weights(weights: &[f64]) -> Option<Box<[f64]>> {
    let total: f64 = weights.iter().sum();
    let valid = total.is_normal() && weights.iter().all(|&weight| weight >= 0.0);
    valid.then(|| weights.iter().map(|weight| weight / total).collect())
}
