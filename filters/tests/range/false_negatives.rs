//! No range that contains a key is ruled out, for any design, size or bounds.

use std::ops::Bound::{Excluded, Included, Unbounded};

use rand::RngExt;
use tamis_filters::range::{RangeDesign, RangeFilter};

use crate::datasets::*;

/// Resizes down and up through every number of planes, and a size within each plane.
fn assert_no_false_negative(
    keys: &[Key],
    design: &RangeDesign,
    ranges: &[OwnedBounds],
    case: &str,
) {
    let built = BuiltFilter::new(keys, design);
    let ranges: Vec<_> = ranges.iter().filter(|bounds| contains_key(keys, bounds)).collect();
    let sizes: Vec<u64> = built.outline.layout().curve().iter().map(|&(bytes, _)| bytes).collect();
    let within_planes = sizes.array_windows().map(|[smaller, larger]| smaller.midpoint(*larger));
    let mut filter = RangeFilter::maybe();
    for (step, bytes) in sizes.iter().copied().rev().chain([0]).chain(within_planes).enumerate() {
        filter = built.outline.resize(&filter, &built.blob, bytes).unwrap();
        // The largest size is the most selective, so it gets every query.
        let (skipped, stride) = if step == 0 { (0, 1) } else { (step % 16, 16) };
        for bounds in ranges.iter().skip(skipped).step_by(stride) {
            assert!(
                filter.may_overlap(borrow_bounds(bounds)),
                "{case}, {bytes} bytes: {bounds:x?} in {design:?}"
            );
        }
        for (index, key) in keys.iter().enumerate().skip(skipped).step_by(stride) {
            let prefix = &key[..key.len().saturating_sub(index % 3).min(index % 301)];
            let passes = filter.may_overlap((Included(key), Included(key)))
                && filter.may_contain_prefix(prefix);
            assert!(
                passes,
                "{case}, {bytes} bytes: key {key:x?} or prefix {prefix:x?} in {design:?}"
            );
        }
    }
}

fn check_designs(
    create_design: impl Fn(&mut rand::rngs::SmallRng, &[Key], &[OwnedBounds]) -> RangeDesign,
    seed_count: u64,
) {
    for shape in KeyShape::ALL {
        for seed in 0..seed_count {
            let rng = &mut create_rng(seed);
            let keys = shape.generate_keys(rng, [1, 2, 9, 150, 700, 2_000][seed as usize % 6]);
            let ranges = generate_ranges(rng, &keys, 1_500);
            let design = create_design(rng, &keys, &ranges);
            assert_no_false_negative(&keys, &design, &ranges, &format!("{shape:?}, seed {seed}"));
        }
    }
}

#[test]
fn hashed_designs_have_no_false_negative() {
    check_designs(
        |rng, keys, _| {
            let key_bits = 8 * keys[rng.random_range(0..keys.len())].len() as u32;
            let prefix_bits = if rng.random() {
                key_bits
            } else {
                (key_bits + 12).saturating_sub(rng.random_range(0..40))
            };
            create_hashed_design(prefix_bits.max(1), 4 * rng.random_range(0..=6))
        },
        48,
    );
}

#[test]
fn trie_designs_have_no_false_negative() {
    check_designs(
        |rng, _, _| {
            let key_bytes = if rng.random() { u8::MAX } else { rng.random_range(1..14) };
            let leaf_bits =
                if rng.random_ratio(1, 4) { u8::MAX >> rng.random_range(0..8) } else { 0 };
            create_trie_design(
                key_bytes,
                rng.random_range(0..=24),
                u8::MAX >> rng.random_range(0..8),
                leaf_bits,
            )
        },
        48,
    );
}

#[test]
fn selected_designs_have_no_false_negative() {
    check_designs(
        |rng, keys, ranges| select_design(keys, &ranges[..100], rng.random_range(0.0..30.0)),
        12,
    );
}

/// Every set of these keys against every range whose bounds are among them.
#[test]
fn keys_that_are_prefixes_of_one_another_are_found_exhaustively() {
    let universe: [&[u8]; 8] =
        [b"", b"\0", b"\0\0", b"\0\xff", b"\x01", b"\x01\0", b"\xff", b"\xff\xff"];
    let bounds = universe.iter().flat_map(|key| [Included(key.to_vec()), Excluded(key.to_vec())]);
    let bounds: Vec<_> = bounds.chain([Unbounded]).collect();
    let designs = [
        RangeDesign::default(),
        create_trie_design(1, 8, 8, 3),
        RangeDesign::for_prefixes(1),
        create_hashed_design(16, 8),
        create_hashed_design(80, 24),
    ];
    for (design, members) in
        designs.iter().flat_map(|design| (0..=u8::MAX).map(move |members| (design, members)))
    {
        let keys: Vec<Key> = (0..8)
            .filter(|index| members >> index & 1 == 1)
            .map(|index| universe[index].to_vec())
            .collect();
        let filter = BuiltFilter::new(&keys, design).load(u64::MAX);
        for range in bounds
            .iter()
            .flat_map(|lower| bounds.iter().map(|upper| (lower.clone(), upper.clone())))
        {
            let (expected, actual) =
                (contains_key(&keys, &range), filter.may_overlap(borrow_bounds(&range)));
            // With all planes, the default trie holds these keys exactly.
            let is_exact = *design == designs[0];
            assert!(
                actual == expected || actual && !is_exact,
                "{range:x?} of {keys:x?} in {design:?}"
            );
        }
    }
}

#[test]
fn reversed_and_empty_bounds_are_ruled_out_at_every_size() {
    let keys = sort_keys([b"a".to_vec(), b"m".to_vec(), b"z".to_vec()]);
    let (a, m): (&[u8], &[u8]) = (b"a", b"m");
    for design in [RangeDesign::default(), RangeDesign::for_prefixes(1)] {
        for filter in [0, u64::MAX].map(|bytes| BuiltFilter::new(&keys, &design).load(bytes)) {
            assert!(!filter.may_overlap((Included(m), Included(a))));
            assert!(!filter.may_overlap((Included(m), Excluded(m))));
            assert!(!filter.may_overlap((Excluded(m), Included(m))));
            assert!(!filter.may_overlap((Unbounded, Excluded(b""))));
            assert!(filter.may_overlap((Unbounded, Unbounded)));
        }
    }
}
