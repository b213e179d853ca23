//! The optimal size of one cell as a function of the Lagrange multiplier.
//!
//! The multiplier is the waste reduction that a byte must achieve. Multipliers and gains are base-2
//! logarithms, so that small weights and rates do not underflow.

use std::f64::consts::LN_2;

use crate::Cell;

#[derive(Clone, Copy)]
pub(crate) struct CellResponse {
    fixed_bytes: u64,
    max_bytes: u64,
    step_bytes: u64,
    steps_per_halving: f64,
    /// The gain per byte of the first step.
    first_step_gain: f64,
    /// Above this multiplier the cell is inactive: it gets no bytes.
    activation_gain: f64,
    /// The minimum size of the cell when it is active.
    activation_bytes: u64,
}

impl CellResponse {
    /// `cell` must have a positive weight and be able to use at least one byte.
    pub fn new(cell: &Cell) -> Self {
        let (step_bytes, halvings) = cell.step_parameters();
        let log_weight = cell.weight.log2();
        let log_gain = |halvings: f64| (-(-halvings * LN_2).exp_m1()).log2();
        let first_step_gain = log_weight + log_gain(halvings) - (step_bytes as f64).log2();
        let mut response = Self {
            fixed_bytes: cell.fixed_bytes,
            max_bytes: cell.max_bytes,
            step_bytes,
            steps_per_halving: halvings.recip(),
            first_step_gain,
            activation_gain: first_step_gain,
            activation_bytes: 0,
        };
        if cell.fixed_bytes > 0 {
            // The cell activates at the size with the highest gain per byte, fixed bytes included.
            let fixed_steps = cell.fixed_bytes as f64 / step_bytes as f64;
            let steps = find_break_even_steps(halvings * LN_2, fixed_steps);
            response.activation_bytes = response.steps_to_bytes(steps);
            let waste_reduction = 1.0 - cell.false_positive_rate(response.activation_bytes);
            let reduction_per_byte =
                (waste_reduction / response.activation_bytes as f64).max(f64::MIN_POSITIVE);
            response.activation_gain = log_weight + reduction_per_byte.log2();
        }
        response
    }

    /// The same cell, constrained to be active at any multiplier.
    pub fn force_active(self) -> Self {
        Self { activation_gain: f64::INFINITY, activation_bytes: self.fixed_bytes + 1, ..self }
    }

    /// The same cell, constrained to be inactive at any multiplier.
    pub fn force_inactive(self) -> Self {
        Self { activation_gain: f64::NEG_INFINITY, ..self }
    }

    pub fn has_fixed_bytes(&self) -> bool {
        self.fixed_bytes > 0
    }

    /// Non-increasing in `multiplier`.
    pub fn bytes_at(&self, multiplier: f64) -> u64 {
        if multiplier > self.activation_gain {
            return 0;
        }
        // The cast rounds down and saturates a negative count to zero.
        let steps = ((self.first_step_gain - multiplier) * self.steps_per_halving + 1.0) as u64;
        self.steps_to_bytes(steps).max(self.activation_bytes)
    }

    /// The multipliers at which the cell has its maximum size and its minimum size.
    pub fn multiplier_range(&self) -> (f64, f64) {
        let steps = self.max_bytes as f64 / self.step_bytes as f64;
        let saturation = self.first_step_gain - 2.0 * steps / self.steps_per_halving;
        let activation = if self.activation_gain.is_finite() {
            self.activation_gain
        } else {
            self.first_step_gain
        };
        (saturation.min(activation) - 1.0, self.first_step_gain.max(activation) + 1.0)
    }

    fn steps_to_bytes(&self, steps: u64) -> u64 {
        steps.saturating_mul(self.step_bytes).saturating_add(self.fixed_bytes).min(self.max_bytes)
    }
}

/// The number of steps at which `(1 - exp(-decay · steps)) / (fixed_steps + steps)` peaks.
fn find_break_even_steps(decay: f64, fixed_steps: f64) -> u64 {
    let step_gain = -(-decay).exp_m1();
    let next_step_improves =
        |steps: u64| (decay * steps as f64).exp_m1() < step_gain * (fixed_steps + steps as f64);
    let (mut lower, mut upper) = (0, 1);
    while upper < 1 << 63 && next_step_improves(upper) {
        (lower, upper) = (upper, upper * 2);
    }
    while upper - lower > 1 {
        let middle = lower.midpoint(upper);
        if next_step_improves(middle) { lower = middle } else { upper = middle }
    }
    upper
}
