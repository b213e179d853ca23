//! Bisects on the Lagrange multiplier until the cells' sizes sum to the budget.

use crate::cell_response::CellResponse;
use crate::{apportion, sum_wide};

/// Multipliers this close are a tie: far above a logarithm's rounding error, far below any real
/// gain.
const MULTIPLIER_TOLERANCE: f64 = 1e-9;

pub(crate) struct RelaxedSolution {
    pub bytes: Vec<u64>,
    /// The waste reduction that the unallocated bytes would give if `fractional_cell` could be
    /// partly active.
    pub slack_gain: f64,
    /// A cell that is active at the final multiplier but does not fit in the budget.
    pub fractional_cell: Option<usize>,
}

/// A cell whose bytes are known to lie in `min_bytes..=max_bytes`.
struct CellBounds {
    cell: usize,
    min_bytes: u64,
    max_bytes: u64,
    trial_bytes: u64,
}

/// Returns `None` if the cells that are forced active exceed `budget_bytes`.
pub(crate) fn search_multiplier(
    responses: &[CellResponse],
    budget_bytes: u64,
) -> Option<RelaxedSolution> {
    let (mut low, mut high) = (responses.iter().map(CellResponse::multiplier_range))
        .fold((f64::MAX, f64::MIN), |all, one| (all.0.min(one.0), all.1.max(one.1)));
    let mut bytes: Vec<u64> = responses.iter().map(|response| response.bytes_at(high)).collect();
    let mut remaining_bytes = u64::try_from(sum_wide(bytes.iter().copied()))
        .ok()
        .and_then(|min_bytes| budget_bytes.checked_sub(min_bytes))?;
    let mut unresolved: Vec<CellBounds> = (responses.iter().zip(&bytes).enumerate())
        .map(|(cell, (response, &min_bytes))| CellBounds {
            cell,
            min_bytes,
            max_bytes: response.bytes_at(low),
            trial_bytes: 0,
        })
        .collect();

    // A cell with the same size at both ends of the interval is resolved and leaves the search.
    let mut stride = 16.0;
    loop {
        unresolved.retain(|bounds| bounds.min_bytes < bounds.max_bytes);
        // A cell with no maximum puts `low` very far away, so start near `high`.
        let multiplier = low.midpoint(high).max(high - stride);
        stride *= 2.0;
        if unresolved.is_empty()
            || high - low < MULTIPLIER_TOLERANCE
            || multiplier <= low
            || multiplier >= high
        {
            break;
        }
        let extra_bytes = sum_wide(unresolved.iter_mut().map(|bounds| {
            bounds.trial_bytes = responses[bounds.cell].bytes_at(multiplier);
            bounds.trial_bytes - bounds.min_bytes
        }));
        if extra_bytes > u128::from(remaining_bytes) {
            low = multiplier;
            unresolved.iter_mut().for_each(|bounds| bounds.max_bytes = bounds.trial_bytes);
        } else {
            high = multiplier;
            remaining_bytes -= extra_bytes as u64;
            for bounds in &mut unresolved {
                (bounds.min_bytes, bytes[bounds.cell]) = (bounds.trial_bytes, bounds.trial_bytes);
            }
        }
    }

    // The unresolved cells tie. An inactive one with fixed bytes gets `max_bytes` or nothing.
    let (activating, divisible): (Vec<CellBounds>, Vec<CellBounds>) = unresolved
        .into_iter()
        .partition(|bounds| bounds.min_bytes == 0 && responses[bounds.cell].has_fixed_bytes());
    let mut fractional_cell = None;
    for bounds in activating {
        if bounds.max_bytes <= remaining_bytes {
            bytes[bounds.cell] = bounds.max_bytes;
            remaining_bytes -= bounds.max_bytes;
        } else {
            fractional_cell = Some(bounds.cell);
        }
    }
    let gaps = divisible.iter().map(|bounds| bounds.max_bytes - bounds.min_bytes);
    let tied_bytes = sum_wide(gaps.clone()).min(remaining_bytes.into()) as u64;
    for (bounds, part) in divisible.iter().zip(apportion(tied_bytes, gaps)) {
        bytes[bounds.cell] += part;
    }
    remaining_bytes -= tied_bytes;
    Some(RelaxedSolution {
        bytes,
        slack_gain: remaining_bytes as f64 * high.exp2(),
        fractional_cell: fractional_cell.filter(|_| remaining_bytes > 0),
    })
}
