//! The sizes of a range filter and their pass rates, as plain data.

use tamis_allocator::{Cell, Curve};

use super::PassRates;
use crate::StageShape;
use crate::ribbon::PLANES;
use crate::stage::heap_bytes;

/// The sizes that a range filter can have in memory, and the share of empty ranges that its design
/// predicts to pass at each.
#[derive(Clone, Debug, PartialEq)]
pub struct RangeLayout {
    key_count: u64,
    /// The heap bytes of the trie, which is loaded whole or not at all.
    trie_bytes: u64,
    shape: StageShape,
    pass_rates: PassRates,
}

impl RangeLayout {
    pub(super) fn new(
        key_count: u64,
        stored_trie_bytes: u64,
        shape: StageShape,
        pass_rates: PassRates,
    ) -> Self {
        let trie_bytes = if stored_trie_bytes == 0 { 0 } else { heap_bytes(stored_trie_bytes) };
        Self { key_count, trie_bytes, shape, pass_rates }
    }

    /// How many keys were added to the filter.
    pub fn key_count(&self) -> u64 {
        self.key_count
    }

    /// The resident size with all planes.
    pub fn max_bytes(&self) -> u64 {
        self.trie_bytes + self.shape.max_bytes
    }

    /// The bytes of the ribbon after a load within `allowed_bytes`. `None` if nothing is loaded.
    pub(super) fn get_stage_bytes(&self, allowed_bytes: u64) -> Option<u64> {
        let stage_bytes = self.shape.resident_bytes(allowed_bytes.checked_sub(self.trie_bytes)?);
        (self.trie_bytes + stage_bytes > 0 || self.key_count == 0).then_some(stage_bytes)
    }

    /// What a load within `allowed_bytes` takes. Allowing just that loads the same filter.
    pub fn resident_bytes(&self, allowed_bytes: u64) -> u64 {
        self.get_stage_bytes(allowed_bytes).map_or(0, |stage_bytes| self.trie_bytes + stage_bytes)
    }

    /// The predicted share of empty ranges that pass after a load within `allowed_bytes`.
    pub fn pass_rate(&self, allowed_bytes: u64) -> f64 {
        let Some(stage_bytes) = self.get_stage_bytes(allowed_bytes) else { return 1.0 };
        if self.key_count == 0 {
            return 0.0;
        }
        interpolate_rate(count_planes(&self.shape, stage_bytes), |planes| {
            self.pass_rates[planes].into()
        })
    }

    /// The bytes and the pass rate with each whole number of planes, from none up. The rate is linear
    /// between two points, and 1 below the first.
    pub fn curve(&self) -> Vec<(u64, f64)> {
        let get_point = |planes| {
            let bytes = self.get_bytes_for_planes(planes);
            (bytes, self.pass_rate(bytes))
        };
        (0..=self.shape.max_planes as usize).map(get_point).collect()
    }

    fn get_bytes_for_planes(&self, planes: usize) -> u64 {
        let StageShape { fixed_bytes, plane_bytes, max_bytes, .. } = self.shape;
        self.trie_bytes
            + if planes == 0 { 0 } else { max_bytes.min(fixed_bytes + planes as u64 * plane_bytes) }
    }

    /// An exponential approximation of [`Self::curve`] for the allocator. `weight` is how often empty
    /// ranges arrive, times what a probe costs.
    pub fn cell(&self, weight: f64) -> Cell {
        let curve = self.curve();
        let floor = curve.last().map_or(1.0, |&(_, rate)| rate);
        // The fit runs from the last size that avoids almost no probes to the first that avoids
        // almost all that can be avoided.
        let get_excess = |rate: f64| (rate - floor) / (1.0 - floor).max(f64::MIN_POSITIVE);
        let is_ineffective = |&&(_, rate): &&(u64, f64)| get_excess(rate) > 0.9;
        let fixed_bytes =
            curve.iter().rfind(is_ineffective).map_or(self.trie_bytes, |point| point.0);
        let end = curve
            .iter()
            .find(|&&(bytes, rate)| bytes > fixed_bytes && get_excess(rate) < 1.0 / 64.0);
        let decay = end.map_or(1.0, |&(bytes, rate)| {
            let bits_per_key = 8.0 * (bytes - fixed_bytes) as f64 / self.key_count.max(1) as f64;
            -get_excess(rate).max(1.0 / 256.0).ln() / bits_per_key
        });
        Cell {
            keys: self.key_count,
            weight: weight * (1.0 - floor),
            curve: Curve::Continuous { decay },
            fixed_bytes,
            max_bytes: self.max_bytes(),
        }
    }
}

/// The planes of a ribbon after a load within `allowed_bytes`, with a partial plane as a fraction.
pub(super) fn count_planes(shape: &StageShape, allowed_bytes: u64) -> f64 {
    // With `k` whole planes and a share `s` of the next, a ribbon's rate is `2^-k * (1 - s / 2)`.
    let ribbon_rate = shape.false_positive_rate(allowed_bytes);
    let whole_planes = (-ribbon_rate.log2()).floor();
    whole_planes + 2.0 * (1.0 - ribbon_rate * whole_planes.exp2())
}

/// The pass rate with a fractional number of planes, given that with each whole number.
pub(super) fn interpolate_rate(planes: f64, get_rate: impl Fn(usize) -> f64) -> f64 {
    let [lower, upper] =
        [planes.floor(), planes.ceil()].map(|planes| get_rate(PLANES.min(planes as usize)));
    lower + (upper - lower) * planes.fract()
}
