//! Divides one byte budget among filters so that the fewest probes are wasted.
//!
//! A [`Cell`] is a set of keys behind one filter. [`allocate`] minimises `Σ weight · rate` over
//! the cells, in whole bytes that add up to the budget. With equal weights that is Monkey (Dayan,
//! Athanassoulis and Idreos, 2017): small runs get more bits per key.
//!
//! ```
//! use tamis_allocator::{Cell, Curve, Policy, allocate};
//!
//! let runs = [2_000, 128_000].map(|keys| Cell::new(keys, Curve::BLOOM));
//! let bytes = allocate(&runs, 162_500, Policy::Optimal)?;
//! assert_eq!(bytes.iter().sum::<u64>(), 162_500);
//! assert!(runs[0].false_positive_rate(bytes[0]) < runs[1].false_positive_rate(bytes[1]));
//! # Ok::<(), tamis_allocator::Error>(())
//! ```

mod cell;
mod cell_response;
mod multiplier_search;
mod optimal;
mod uniform;

pub use cell::{Cell, Curve, expected_waste};

/// How a budget is divided.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Policy {
    /// Minimises `Σ weight · rate`.
    Optimal,
    /// The same bits per key for every cell, fixed bytes included, whatever its weight.
    Uniform,
}

/// An invalid cell.
#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A weight is negative, infinite or not a number.
    #[error("weight of cell {cell} must be finite and non-negative, got {weight}")]
    Weight {
        /// The index of the cell.
        cell: usize,
        /// Its weight.
        weight: f64,
    },
    /// A decay is not a positive finite number, or a plane of a cell with keys has no bytes.
    #[error("curve parameter of cell {cell} must be finite and positive, got {curve:?}")]
    Curve {
        /// The index of the cell.
        cell: usize,
        /// Its curve.
        curve: Curve,
    },
}

/// Returns the bytes of each cell, in the order given.
///
/// - A cell gets nothing, or more than its `fixed_bytes` and at most its `max_bytes`. A cell
///   without keys gets nothing.
/// - The bytes add up to the budget. They fall short only when every cell with bytes is at its
///   maximum and the rest would not cover the fixed bytes of any other.
/// - Cells that gain the same from a byte get the same fraction of what they could take.
/// - Cells of weight zero divide what the others cannot use, as if they all weighed the same.
///
/// Without fixed bytes, [`Policy::Optimal`] is the exact optimum. Choosing which cells with fixed
/// bytes get a filter is a knapsack problem: the search is exhaustive for up to seven cells, and
/// beyond that is bounded in time and is within the weight of one marginal cell of the optimum.
///
/// # Errors
/// If a cell has an invalid weight or curve.
pub fn allocate(cells: &[Cell], budget_bytes: u64, policy: Policy) -> Result<Vec<u64>, Error> {
    cells.iter().enumerate().try_for_each(|(index, cell)| cell.validate(index))?;
    let mut bytes = vec![0; cells.len()];
    let mut remaining_bytes = budget_bytes;
    // Bytes remain after a round only if its active cells are all at `max_bytes`. The next round
    // allocates them to other cells.
    loop {
        let mut pending: Vec<usize> = (0..cells.len())
            .filter(|&index| bytes[index] == 0 && cells[index].can_use(remaining_bytes))
            .collect();
        if pending.is_empty() {
            return Ok(bytes);
        }
        let is_weighted =
            policy == Policy::Optimal && pending.iter().any(|&i| cells[i].weight > 0.0);
        pending.retain(|&index| !is_weighted || cells[index].weight > 0.0);
        let round: Vec<Cell> = (pending.iter().map(|&index| cells[index]))
            .map(|cell| Cell {
                weight: if is_weighted { cell.weight } else { 1.0 },
                max_bytes: cell.max_bytes.min(remaining_bytes),
                ..cell
            })
            .collect();
        let shares = match policy {
            Policy::Optimal => optimal::solve(&round, remaining_bytes),
            Policy::Uniform => uniform::solve(&round, remaining_bytes),
        };
        for (index, share) in pending.into_iter().zip(shares) {
            bytes[index] = share;
            remaining_bytes -= share;
        }
    }
}

/// Splits `bytes` in proportion to `sizes`, so that the parts add up exactly.
fn apportion(bytes: u64, sizes: impl Iterator<Item = u64> + Clone) -> impl Iterator<Item = u64> {
    let total = sum_wide(sizes.clone()).max(1);
    let mut carry = 0;
    sizes.map(move |size| {
        let exact = u128::from(bytes) * u128::from(size);
        carry += exact % total;
        let part = exact / total + carry / total;
        carry %= total;
        part as u64
    })
}

fn sum_wide(values: impl Iterator<Item = u64>) -> u128 {
    values.map(u128::from).sum()
}
