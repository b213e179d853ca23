//! One budget over many filters.

use std::assert_matches;

use tamis_allocator::Policy;

use super::{AllocationRequest, FilterSize, allocate_budget};
use crate::fixtures::*;
use crate::{Error, FilterKind, FilterLayout};

/// One filter of every kind, of different sizes.
fn build_layouts() -> Vec<FilterLayout> {
    let absent = generate_skewed_keys(4000, false, 0);
    let layout = |(seed, &kind): (u64, &FilterKind)| {
        let keys = generate_skewed_keys(3000 * seed as usize, true, seed);
        let sample = if kind == FilterKind::Auto { Vec::new() } else { to_slices(&absent) };
        let builder = create_builder(kind).ranges(&[b"\x80", b"\xC0"]).model(FIRST_BYTE.into_arc());
        parse(&builder.absent(&sample).build(&to_slices(&keys))).layout()
    };
    (1..).zip(FilterKind::ALL).map(layout).collect()
}

fn allocate_sizes(layouts: &[FilterLayout], budget: u64, policy: Policy) -> Vec<FilterSize> {
    let weights: Vec<_> = layouts.iter().map(FilterLayout::default_weights).collect();
    let requests =
        layouts.iter().zip(&weights).map(|(layout, weights)| AllocationRequest { layout, weights });
    allocate_budget(&requests.collect::<Vec<_>>(), budget, policy).unwrap()
}

fn compute_waste(layout: &FilterLayout, size: &FilterSize) -> f64 {
    size.expected_waste(&layout.default_weights())
}

#[test]
fn allocation_is_within_budget_and_nearly_exhausts_it() {
    let layouts = build_layouts();
    for budget in (0..2000).step_by(7).chain((2000..140_000).step_by(997)).chain([u64::MAX]) {
        for policy in [Policy::Optimal, Policy::Uniform] {
            let used: u64 =
                allocate_sizes(&layouts, budget, policy).iter().map(FilterSize::bytes).sum();
            assert!(used <= budget, "{used} of {budget}");
            if policy == Policy::Optimal && budget < u64::MAX {
                assert!(budget - used <= 500 + budget / 100, "{used} of {budget}");
            }
        }
    }
}

#[test]
fn allocation_is_locally_optimal_within_two_percent() {
    let mut layouts = build_layouts();
    layouts.retain(FilterLayout::resizable);
    for budget in [10_000, 40_000, 90_000] {
        let sizes = allocate_sizes(&layouts, budget, Policy::Optimal);
        let filters: Vec<_> = layouts.iter().zip(&sizes).collect();
        let total: f64 = filters.iter().map(|(layout, size)| compute_waste(layout, size)).sum();
        let change = |(layout, size): (&FilterLayout, &FilterSize), bytes| {
            compute_waste(layout, &layout.sized(bytes)) - compute_waste(layout, size)
        };
        for (&from, &to) in filters.iter().flat_map(|a| filters.iter().map(move |b| (a, b))) {
            for moved in [2, 4, 16].map(|part| from.1.bytes() / part) {
                let change =
                    change(from, from.1.bytes() - moved) + change(to, to.1.bytes() + moved);
                assert!(from.0 == to.0 || change > -0.02 * total, "{change} of {total}");
            }
        }
    }
}

#[test]
fn uniform_gives_every_ribbon_the_same_bits_per_key() {
    let layouts = [10_000, 40_000].map(|keys| FilterLayout::unbuilt(FilterKind::Ribbon, keys));
    let bytes: Vec<_> =
        allocate_sizes(&layouts, 50_000, Policy::Uniform).iter().map(FilterSize::bytes).collect();
    assert_eq!(bytes, [10_000, 40_000]);
}

#[test]
fn reweighting_after_query_drift_restores_the_ribbon_rate() {
    let (keys, similar_keys) =
        (generate_skewed_keys(40_000, true, 1), generate_skewed_keys(100_000, true, 3));
    let builder = create_builder(FilterKind::Auto).bytes(30_000);
    let blob =
        builder.absent(&to_slices(&generate_skewed_keys(8000, false, 2))).build(&to_slices(&keys));
    let (stored, layout) = (parse(&blob), parse(&blob).layout());
    let trained = layout.sized(30_000);
    let filter = stored.load(&trained).unwrap();
    assert!(measure_rate(&filter, &similar_keys) > 2.0 / 64.0);

    let mut weights = vec![0.0; layout.cell_count()];
    similar_keys.iter().for_each(|key| weights[filter.cell_of(key).unwrap()] += 1.0);
    let request = AllocationRequest { layout: &layout, weights: &weights };
    let drifted = &allocate_budget(&[request], 30_000, Policy::Optimal).unwrap()[0];
    let between = filter.resized(&stored, &trained.min(drifted)).unwrap();
    assert!(between.resident_bytes() <= trained.bytes().min(drifted.bytes()));
    let after = between.resized(&stored, drifted).unwrap();
    assert_no_false_negatives(&between, &keys);
    assert_no_false_negatives(&after, &keys);
    assert!(measure_rate(&after, &similar_keys) < 1.2 / 64.0);

    let back = after.resized(&stored, &trained).unwrap();
    assert_eq!(count_probes(&back, &similar_keys), count_probes(&filter, &similar_keys));
}

#[test]
fn planes_common_to_all_regions_move_to_the_front() {
    let (keys, absent) =
        (generate_skewed_keys(50_000, true, 1), generate_skewed_keys(20_000, false, 2));
    let builder = create_builder(FilterKind::Partitioned).model(FIRST_BYTE.into_arc());
    let layout = parse(&builder.absent(&to_slices(&absent)).build(&to_slices(&keys))).layout();
    let size = layout.sized(100_000);
    assert!(size.front_rate() < 0.01 && size.router_bytes() > 0);
    assert!(size.stage_rate(layout.cell_count() - 1) >= 0.5);
}

#[test]
fn invalid_weights_are_rejected() {
    let layout = &FilterLayout::unbuilt(FilterKind::Ribbon, 10);
    let error = |weights| {
        allocate_budget(&[AllocationRequest { layout, weights }], 100, Policy::Optimal).unwrap_err()
    };
    assert_eq!(error(&[]), Error::CellCountMismatch { expected: 1, actual: 0 });
    for weights in [&[-1.0], &[f64::NAN], &[f64::INFINITY]] {
        assert_matches!(error(weights), Error::Allocation(_));
    }
}
