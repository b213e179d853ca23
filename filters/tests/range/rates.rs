//! The designs that samples select, and their false positives.

use std::ops::Bound::{Excluded, Included};

use rand::RngExt;
use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;
use tamis_filters::range::{RangeDesign, RangeFilterBuilder};
use tamis_filters::{Error, StageKind, StageShape};

use crate::datasets::*;

const KEY_COUNT: usize = 20_000;
const SAMPLE_COUNT: usize = 500;
const QUERY_COUNT: usize = 40_000;

struct Measurement {
    design: RangeDesign,
    pass_rate: f64,
    predicted_rate: f64,
}

/// Designs a filter from the first empty ranges of `draw_range`, and queries it with later ones.
fn measure_filter(
    keys: &[Key],
    bits_per_key: usize,
    mut draw_range: impl FnMut(&mut SmallRng) -> OwnedBounds,
) -> Measurement {
    let rng = &mut create_rng(2);
    let ranges =
        std::iter::repeat_with(|| draw_range(rng)).filter(|bounds| !contains_key(keys, bounds));
    let ranges: Vec<_> = ranges.take(SAMPLE_COUNT + QUERY_COUNT).collect();
    let (sample, queries) = ranges.split_at(SAMPLE_COUNT);
    let design = select_design(keys, sample, bits_per_key as f64);
    let allowed_bytes = (keys.len() * bits_per_key / 8) as u64;
    let built = BuiltFilter::new(keys, &design);
    let filter = built.load(allowed_bytes);
    assert!(filter.resident_bytes() <= allowed_bytes);
    let pass_count =
        queries.iter().filter(|bounds| filter.may_overlap(borrow_bounds(bounds))).count();
    let predicted_rate = built.outline.layout().pass_rate(allowed_bytes);
    Measurement { design, pass_rate: pass_count as f64 / QUERY_COUNT as f64, predicted_rate }
}

#[test]
fn short_integer_ranges_pass_under_half_of_grafites_rate() {
    let keys = generate_integers(&mut create_rng(1), KEY_COUNT);
    for (length, beside_share) in [(1, 0.0), (1024, 0.0), (16, 1.0), (1024, 1.0), (64, 0.5)] {
        let measurement = measure_filter(&keys, 10, |rng| {
            let beside = decode_integer(keys.choose(rng).unwrap()) + rng.random_range(1..=16);
            create_integer_range(
                if rng.random_bool(beside_share) { beside } else { rng.random::<u64>() >> 1 },
                length,
            )
        });
        let Measurement { design, pass_rate, predicted_rate } = measurement;
        let grafite_rate = 1.0 - (-(length as f64) / 256.0).exp();
        let case = format!("length {length}, beside {beside_share}: {pass_rate} in {design:?}");
        assert!(design.is_hashed() && pass_rate < grafite_rate / 2.0, "{case}");
        assert!((pass_rate - predicted_rate).abs() < 0.4 * predicted_rate + 3e-4, "{case}");
    }
}

#[test]
fn time_windows_within_stored_series_select_a_trie() {
    let create_key = |series: u64, time: u64| {
        [format!("cpu-{series:03}/").into_bytes(), encode_integer(time)].concat()
    };
    let draw_time = |rng: &mut SmallRng| 1_700_000_000_000_000 + rng.random_range(0..1_000_000_000);
    let rng = &mut create_rng(1);
    let keys = sort_keys((0..KEY_COUNT as u64).map(|index| create_key(index % 20, draw_time(rng))));
    let Measurement { design, pass_rate, predicted_rate } = measure_filter(&keys, 14, |rng| {
        let (series, start) = (rng.random_range(0..20), draw_time(rng));
        (Included(create_key(series, start)), Excluded(create_key(series, start + 100_000)))
    });
    assert!(!design.is_hashed() && pass_rate < 0.000_7, "{pass_rate} in {design:?}");
    assert!(predicted_rate < 0.003, "{predicted_rate}");
}

#[test]
fn memory_beyond_the_last_plane_lowers_the_rate_of_long_keys() {
    // Each key has a distinct head. Absent prefixes diverge from it up to 9 random bytes later.
    let rng = &mut create_rng(1);
    let keys = sort_keys(
        (0..2_000).map(|_| (0..rng.random_range(12..40)).map(|_| rng.random()).collect()),
    );
    let [small, large] = [28, 100].map(|bits_per_key| {
        let measurement = measure_filter(&keys, bits_per_key, |rng| {
            let start =
                [&keys.choose(rng).unwrap()[..rng.random_range(2..11)], &[rng.random()]].concat();
            (Included(start.clone()), Included([&start[..], &[0xff; 40]].concat()))
        });
        measurement.pass_rate
    });
    assert!(small > 0.3 && large < 0.05, "{small}, {large}");
}

#[test]
fn scans_of_absent_prefixes_select_a_prefix_filter_of_the_size_of_a_ribbon() {
    let tenants = generate_integers(&mut create_rng(1), 2_000);
    let keys = sort_keys(
        tenants
            .iter()
            .flat_map(|tenant| (0..10).map(|row| [&tenant[..], &encode_integer(row)].concat())),
    );
    let Measurement { design, pass_rate, .. } =
        measure_filter(&keys, 1, |rng| create_integer_range(rng.random::<u64>() >> 1, 1));
    assert_eq!(design.prefix_bytes(), Some(8));
    assert!(pass_rate < 0.003, "{pass_rate}");
    let ribbon_bytes = StageShape::estimate(StageKind::Ribbon, tenants.len() as u64).max_bytes;
    for design in [design, RangeDesign::for_prefixes(8)] {
        let max_bytes = BuiltFilter::new(&keys, &design).outline.layout().max_bytes();
        assert!(
            max_bytes.abs_diff(ribbon_bytes) < ribbon_bytes / 25,
            "{max_bytes}, {ribbon_bytes}"
        );
    }
}

/// A ribbon this small holds fewer planes than bits per key, and too few for these keys' offsets.
#[test]
fn the_design_of_a_small_filter_accounts_for_its_fixed_bytes() {
    let format_key = |number: u32| format!("k{number:08}").into_bytes();
    let keys = sort_keys((0..300).map(|index| format_key(1_000 * index)));
    let Measurement { design, pass_rate, .. } = measure_filter(&keys, 14, |rng| {
        let start = 1_000 * rng.random_range(0..300) + 300;
        (Included(format_key(start)), Excluded(format_key(start + 20)))
    });
    assert!(pass_rate < 0.02, "{pass_rate} in {design:?}");
}

#[test]
fn exclusive_bounds_at_stored_keys_are_ruled_out() {
    let keys = generate_integers(&mut create_rng(1), 1_000);
    let filter = BuiltFilter::new(&keys, &create_hashed_design(64, 24)).load(u64::MAX);
    for key in &keys {
        let [before, after] =
            [decode_integer(key) - 5, decode_integer(key) + 5].map(encode_integer);
        assert!(!filter.may_overlap((Included(&before), Excluded(key))));
        assert!(!filter.may_overlap((Excluded(key), Included(&after))));
    }
}

#[test]
fn a_design_from_more_keys_than_are_sampled_predicts_its_size() {
    let keys = KeyShape::RandomBytes.generate_keys(&mut create_rng(1), 200_000);
    let rng = &mut create_rng(2);
    let sample = (0..1_500)
        .map(|_| create_integer_range(rng.random::<u64>() >> 1, 1 << rng.random_range(0..46)));
    let design = select_design(&keys, &sample.collect::<Vec<_>>(), 14.0);
    let expected = design.estimate_layout(keys.len() as u64).max_bytes();
    let actual = BuiltFilter::new(&keys, &design).outline.layout().max_bytes();
    assert!(expected.abs_diff(actual) < actual / 20, "expected {expected}, got {actual}");
}

#[test]
fn a_sample_without_empty_ranges_or_sorted_keys_selects_the_default() {
    let keys = generate_integers(&mut create_rng(1), 100);
    let (empty, full) = (create_integer_range(1, 1), create_integer_range(0, u64::MAX));
    let reversed: Vec<Key> = keys.iter().rev().cloned().collect();
    assert_ne!(
        select_design(&keys, std::slice::from_ref(&empty), f64::NAN),
        RangeDesign::default()
    );
    for (keys, sample) in [
        (&keys[..], vec![]),
        (&keys, vec![full]),
        (&[], vec![empty.clone()]),
        (&reversed, vec![empty]),
    ] {
        assert_eq!(select_design(keys, &sample, 14.0), RangeDesign::default());
    }
}

#[test]
fn unsorted_keys_are_an_error() {
    for design in [RangeDesign::default(), RangeDesign::for_prefixes(1)] {
        let mut builder = RangeFilterBuilder::new(HASHER, &design);
        [b"a", b"c", b"c", b"b", b"a"].iter().for_each(|key| builder.add_key(*key));
        assert_eq!(builder.finish(), Err(Error::UnsortedKeys { index: 3 }));
    }
}
