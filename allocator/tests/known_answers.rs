//! Allocations with known closed-form results.

use std::assert_matches;

use tamis_allocator::Policy::{Optimal, Uniform};
use tamis_allocator::{Cell, Curve, Error, allocate, expected_waste};

fn create_plane_cell(plane_bytes: u64, weight: f64) -> Cell {
    let curve = Curve::Planes { plane_bytes };
    Cell { weight, max_bytes: plane_bytes * 24, ..Cell::new(plane_bytes * 8, curve) }
}

#[test]
fn monkey_lowers_the_waste_of_four_bloom_runs() {
    let runs = [2_000, 8_000, 32_000, 128_000].map(|keys| Cell::new(keys, Curve::BLOOM));
    let per_thousand = |policy| {
        let bytes = allocate(&runs, 212_500, policy).unwrap();
        format!("{:.2}", 1000.0 * expected_waste(&runs, &bytes))
    };
    assert_eq!(per_thousand(Optimal), "16.90");
    assert_eq!(per_thousand(Uniform), "32.77");
}

#[test]
fn the_rate_is_linear_within_a_plane() {
    let cell = Cell { fixed_bytes: 10, max_bytes: 310, ..create_plane_cell(100, 1.0) };
    let rates = [0, 10, 60, 110, 160, 310, 999].map(|bytes| cell.false_positive_rate(bytes));
    assert_eq!(rates, [1.0, 1.0, 0.75, 0.5, 0.375, 0.125, 0.125]);
}

#[test]
fn a_tied_plane_is_split_evenly() {
    assert_eq!(allocate(&[create_plane_cell(100, 1.0); 3], 750, Optimal).unwrap(), [250; 3]);
    // The third plane of the small cell gains as much per byte as the first of the large one.
    let cells = [create_plane_cell(100, 0.3), create_plane_cell(400, 0.3)];
    assert_eq!(allocate(&cells, 450, Optimal).unwrap(), [250, 200]);
}

#[test]
fn zero_weight_cells_get_only_surplus_bytes() {
    let cells =
        [create_plane_cell(10, 1e-300), create_plane_cell(10, 0.0), create_plane_cell(10, 0.0)];
    assert_eq!(allocate(&cells, 200, Optimal).unwrap(), [200, 0, 0]);
    assert_eq!(allocate(&cells, 300, Optimal).unwrap(), [240, 30, 30]);
    assert_eq!(allocate(&cells, 999, Optimal).unwrap(), [240; 3]);
}

#[test]
fn fixed_bytes_are_allocated_only_if_they_reduce_waste() {
    let cells =
        [create_plane_cell(10, 1.0), Cell { fixed_bytes: 60, ..create_plane_cell(10, 0.01) }];
    assert_eq!(allocate(&cells, 80, Optimal).unwrap(), [80, 0]);
    assert_eq!(allocate(&cells, 215, Optimal).unwrap(), [110, 105]);
}

#[test]
fn empty_inputs_and_zero_budget_are_valid() {
    for policy in [Optimal, Uniform] {
        assert!(allocate(&[], 100, policy).unwrap().is_empty());
        assert_eq!(allocate(&[create_plane_cell(10, 1.0)], 0, policy).unwrap(), [0]);
        assert_eq!(
            allocate(&[create_plane_cell(0, 1.0), create_plane_cell(10, 1.0)], 7, policy).unwrap(),
            [0, 7]
        );
    }
}

#[test]
fn invalid_parameters_report_the_cell_index() {
    for invalid in [-1.0, f64::NAN, f64::INFINITY] {
        let error =
            allocate(&[create_plane_cell(1, 1.0), create_plane_cell(1, invalid)], 10, Uniform);
        assert_matches!(error, Err(Error::Weight { cell: 1, .. }));
        let error = allocate(&[Cell::new(1, Curve::Continuous { decay: invalid })], 10, Optimal);
        assert_matches!(error, Err(Error::Curve { cell: 0, .. }));
    }
    let error = allocate(&[Cell::new(1, Curve::Planes { plane_bytes: 0 })], 10, Optimal);
    assert_matches!(error, Err(Error::Curve { cell: 0, .. }));
}
