//! The same bits per key for every cell: what most engines do, kept for comparison.

use crate::{Cell, apportion, sum_wide};

/// Every cell can use the budget. If a share would not cover a cell's fixed bytes, the cells with
/// the most fixed bytes per key get no bytes.
pub(crate) fn solve(cells: &[Cell], budget_bytes: u64) -> Vec<u64> {
    let order = sort_by_bytes_per_key(cells, (0..cells.len()).collect(), |cell| cell.fixed_bytes);
    let mut best = allocate_by_key_count(cells, &order[..1], budget_bytes);
    let (mut feasible_count, mut infeasible_count) = (1, cells.len() + 1);
    let mut count = cells.len();
    while count > feasible_count {
        let bytes = allocate_by_key_count(cells, &order[..count], budget_bytes);
        let covers_fixed_bytes =
            |&i: &usize| cells[i].fixed_bytes == 0 || bytes[i] > cells[i].fixed_bytes;
        if order[..count].iter().all(covers_fixed_bytes) {
            (feasible_count, best) = (count, bytes);
        } else {
            infeasible_count = count;
        }
        count = feasible_count.midpoint(infeasible_count);
    }
    best
}

/// Divides the budget over `chosen` by key count; bytes above a cell's `max_bytes` go to the
/// others.
fn allocate_by_key_count(cells: &[Cell], chosen: &[usize], mut budget_bytes: u64) -> Vec<u64> {
    let order = sort_by_bytes_per_key(cells, chosen.to_vec(), |cell| cell.max_bytes);
    let mut key_count = sum_wide(order.iter().map(|&index| cells[index].keys));
    let mut bytes = vec![0; cells.len()];
    let mut unsaturated = order.as_slice();
    while let [index, rest @ ..] = unsaturated {
        let cell = &cells[*index];
        if u128::from(budget_bytes) * u128::from(cell.keys) / key_count < u128::from(cell.max_bytes)
        {
            break;
        }
        bytes[*index] = cell.max_bytes;
        budget_bytes -= cell.max_bytes;
        key_count -= u128::from(cell.keys);
        unsaturated = rest;
    }
    let shares = apportion(budget_bytes, unsaturated.iter().map(|&index| cells[index].keys));
    unsaturated.iter().zip(shares).for_each(|(&index, share)| bytes[index] = share);
    bytes
}

fn sort_by_bytes_per_key(
    cells: &[Cell],
    mut order: Vec<usize>,
    bytes: fn(&Cell) -> u64,
) -> Vec<usize> {
    let cross_multiply =
        |a: usize, b: usize| u128::from(bytes(&cells[a])) * u128::from(cells[b].keys);
    order.sort_by(|&a, &b| cross_multiply(a, b).cmp(&cross_multiply(b, a)));
    order
}
