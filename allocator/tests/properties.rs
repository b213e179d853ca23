//! The solver against brute force, and its invariants on extreme input.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use tamis_allocator::Policy::{Optimal, Uniform};
use tamis_allocator::{Cell, Curve, allocate, expected_waste};

fn small_cell() -> impl Strategy<Value = Cell> {
    let curve = prop_oneof![
        Just(Curve::BLOOM),
        Just(Curve::RIBBON),
        (1..25u64).prop_map(|plane_bytes| Curve::Planes { plane_bytes }),
    ];
    let weight = prop_oneof![Just(0.0), Just(1.0), (-8.0..3.0).prop_map(f64::exp2)];
    let fixed_bytes = prop_oneof![Just(0), 1..30u64];
    let max_bytes = prop_oneof![Just(u64::MAX), 0..80u64];
    cell(0..200u64, weight, curve, fixed_bytes, max_bytes)
}

fn any_magnitude() -> impl Strategy<Value = u64> {
    (any::<u64>(), 0..64u32).prop_map(|(bits, shift)| bits >> shift)
}

fn extreme_cell() -> impl Strategy<Value = Cell> {
    let positive = || (-1070.0..1023.0).prop_map(f64::exp2);
    let curve = prop_oneof![
        Just(Curve::BLOOM),
        positive().prop_map(|decay| Curve::Continuous { decay }),
        any_magnitude().prop_map(|bytes| Curve::Planes { plane_bytes: bytes.max(1) }),
    ];
    let fixed_bytes = prop_oneof![Just(0), any_magnitude()];
    let max_bytes = prop_oneof![Just(u64::MAX), any_magnitude()];
    cell(any_magnitude(), prop_oneof![Just(0.0), positive()], curve, fixed_bytes, max_bytes)
}

fn cell(
    keys: impl Strategy<Value = u64>,
    weight: impl Strategy<Value = f64>,
    curve: impl Strategy<Value = Curve>,
    fixed_bytes: impl Strategy<Value = u64>,
    max_bytes: impl Strategy<Value = u64>,
) -> impl Strategy<Value = Cell> {
    (keys, weight, curve, fixed_bytes, max_bytes).prop_map(
        |(keys, weight, curve, fixed_bytes, max_bytes)| Cell {
            keys,
            weight,
            curve,
            fixed_bytes,
            max_bytes,
        },
    )
}

/// Tries every way to give each cell a whole number of bytes.
fn brute_force_min_waste(cells: &[Cell], budget_bytes: usize) -> f64 {
    let mut min_waste = vec![0.0; budget_bytes + 1];
    for cell in cells {
        let waste: Vec<f64> =
            (0..=budget_bytes).map(|bytes| expected_waste(&[*cell], &[bytes as u64])).collect();
        min_waste = (0..=budget_bytes)
            .map(|total_bytes| {
                (0..=total_bytes)
                    .map(|cell_bytes| min_waste[total_bytes - cell_bytes] + waste[cell_bytes])
                    .fold(f64::MAX, f64::min)
            })
            .collect();
    }
    min_waste[budget_bytes]
}

fn assert_budget_is_allocated(cells: &[Cell], budget_bytes: u64) -> Result<(), TestCaseError> {
    for policy in [Optimal, Uniform] {
        let shares = allocate(cells, budget_bytes, policy)?;
        let allocated_bytes: u128 = shares.iter().map(|&bytes| u128::from(bytes)).sum();
        prop_assert!(allocated_bytes <= budget_bytes.into());
        let remaining_bytes = budget_bytes - allocated_bytes as u64;
        for (cell, bytes) in cells.iter().zip(shares) {
            if bytes == 0 {
                prop_assert!(
                    cell.keys == 0 || remaining_bytes.min(cell.max_bytes) <= cell.fixed_bytes
                );
            } else {
                prop_assert!(cell.keys > 0 && cell.fixed_bytes < bytes && bytes <= cell.max_bytes);
                prop_assert!(
                    remaining_bytes == 0 || bytes == cell.max_bytes,
                    "{policy:?}: {remaining_bytes} bytes unallocated"
                );
            }
        }
    }
    Ok(())
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 3000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn few_cells_match_brute_force(cells in vec(small_cell(), 0..=7), budget in 0..160usize) {
        let waste = expected_waste(&cells, &allocate(&cells, budget as u64, Optimal)?);
        let min_waste = brute_force_min_waste(&cells, budget);
        prop_assert!(waste <= min_waste * (1.0 + 1e-8), "expected waste {min_waste}, got {waste}");
    }

    #[test]
    fn optimality_gap_is_at_most_one_cell_weight(
        cells in vec(small_cell(), 8..60),
        budget in 0..100usize,
    ) {
        let waste = expected_waste(&cells, &allocate(&cells, budget as u64, Optimal)?);
        let max_weight = cells.iter().map(|cell| cell.weight).fold(0.0, f64::max);
        prop_assert!(waste <= brute_force_min_waste(&cells, budget) + max_weight);
    }

    #[test]
    fn small_budgets_are_fully_allocated(cells in vec(small_cell(), 0..12), budget in 0..600u64) {
        assert_budget_is_allocated(&cells, budget)?;
    }

    #[test]
    fn extreme_budgets_are_fully_allocated(
        cells in vec(extreme_cell(), 0..8),
        budget in any_magnitude(),
    ) {
        assert_budget_is_allocated(&cells, budget)?;
    }

    #[test]
    fn equal_cells_get_equal_shares(cell in small_cell(), count in 1..9usize, budget in 0..500u64) {
        for policy in [Optimal, Uniform] {
            let shares = allocate(&vec![Cell { fixed_bytes: 0, ..cell }; count], budget, policy)?;
            prop_assert!(shares.iter().all(|bytes| bytes.abs_diff(shares[0]) <= 1), "{shares:?}");
        }
    }

    #[test]
    fn uniform_follows_key_counts(keys in vec(1..100_000u64, 1..9), budget in 0..1_000_000u64) {
        let cells: Vec<Cell> = keys.iter().map(|&keys| Cell::new(keys, Curve::BLOOM)).collect();
        let per_key = budget as f64 / keys.iter().sum::<u64>() as f64;
        for (keys, bytes) in keys.iter().zip(allocate(&cells, budget, Uniform)?) {
            prop_assert!((bytes as f64 - per_key * *keys as f64).abs() <= 1.0);
        }
    }
}
