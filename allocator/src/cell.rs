//! The solver's input for one filter.

use std::f64::consts::LN_2;

use crate::Error;

/// How a filter's false-positive rate falls as it gets bytes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Curve {
    /// The rate is `exp(-decay · bits_per_key)`.
    Continuous {
        /// How fast the rate falls with each bit per key.
        decay: f64,
    },
    /// The rate is `2^-k` with `k` whole planes, and falls linearly within a plane.
    Planes {
        /// The size of one plane.
        plane_bytes: u64,
    },
}

impl Curve {
    /// A Bloom filter with the best number of hashes: `decay = (ln 2)²`.
    pub const BLOOM: Self = Self::Continuous { decay: LN_2 * LN_2 };
    /// A filter at the information bound, as a ribbon nearly is: `decay = ln 2`.
    pub const RIBBON: Self = Self::Continuous { decay: LN_2 };
}

/// A set of keys behind one filter.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Cell {
    /// How many keys the filter covers.
    pub keys: u64,
    /// How often keys that it does not hold arrive, times what a probe costs. Only ratios matter.
    pub weight: f64,
    /// How the rate falls with the bytes beyond `fixed_bytes`.
    pub curve: Curve,
    /// The overhead that does not lower the rate: header, bump table, model.
    pub fixed_bytes: u64,
    /// The maximum size of the filter, `fixed_bytes` included.
    pub max_bytes: u64,
}

impl Cell {
    /// A cell of weight 1 with no fixed bytes and no maximum.
    pub fn new(keys: u64, curve: Curve) -> Self {
        Self { keys, weight: 1.0, curve, fixed_bytes: 0, max_bytes: u64::MAX }
    }

    /// The fraction of absent keys that pass a filter of `bytes`, fixed bytes included.
    ///
    /// It is 1 up to `fixed_bytes`, and 0 for a cell without keys, which is never probed.
    pub fn false_positive_rate(&self, bytes: u64) -> f64 {
        if self.keys == 0 {
            return 0.0;
        }
        let payload_bytes = bytes.min(self.max_bytes).saturating_sub(self.fixed_bytes);
        let (step_bytes, halvings) = self.step_parameters();
        let whole_step_rate = (-halvings * (payload_bytes / step_bytes) as f64).exp2();
        // Only a plane is longer than a byte, and a whole one halves the rate.
        whole_step_rate * (1.0 - 0.5 * (payload_bytes % step_bytes) as f64 / step_bytes as f64)
    }

    /// Both curves as a step function: the bytes in one step, and how often a step halves the rate.
    pub(crate) fn step_parameters(&self) -> (u64, f64) {
        match self.curve {
            Curve::Planes { plane_bytes } => (plane_bytes.max(1), 1.0),
            Curve::Continuous { decay } => {
                // The limits keep products and logarithms finite, far outside any real filter.
                (1, (decay * 8.0 / LN_2 / self.keys as f64).clamp(1e-100, 1e100))
            }
        }
    }

    pub(crate) fn can_use(&self, bytes: u64) -> bool {
        self.keys > 0 && self.max_bytes.min(bytes) > self.fixed_bytes
    }

    pub(crate) fn validate(&self, cell: usize) -> Result<(), Error> {
        if !(self.weight.is_finite() && self.weight >= 0.0) {
            return Err(Error::Weight { cell, weight: self.weight });
        }
        match self.curve {
            Curve::Continuous { decay } if decay.is_finite() && decay > 0.0 => Ok(()),
            Curve::Planes { plane_bytes } if plane_bytes > 0 || !self.can_use(u64::MAX) => Ok(()),
            curve => Err(Error::Curve { cell, curve }),
        }
    }
}

/// `Σ weight · rate` when each cell has the corresponding `bytes`.
pub fn expected_waste(cells: &[Cell], bytes: &[u64]) -> f64 {
    cells
        .iter()
        .zip(bytes)
        .map(|(cell, &bytes)| cell.weight * cell.false_positive_rate(bytes))
        .sum()
}
