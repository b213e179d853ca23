//! Measured rates and sizes against theory.

use std::f64::consts::LN_2;

use tamis_filters::{StageKind, StageShape};

use crate::{
    assert_rate, build_bytes, bytes_for_planes, count_positives, generate_hashes, parse_stage,
    query_all,
};

const KEYS: usize = 100_000;

#[test]
fn measured_rates_match_theory_from_1_to_16_bits_per_key() {
    let (stored, absent) = (generate_hashes(1, KEYS), generate_hashes(2, 1 << 20));
    for kind in StageKind::ALL {
        for bits in 1..=16 {
            let budget = (bits * KEYS / 8) as u64;
            let bytes = build_bytes(kind, &stored, bits as u64, budget);
            let stage = parse_stage(&bytes).load(budget).unwrap();
            assert!((budget - 40..=budget).contains(&stage.resident_bytes()));
            let rate = stage.false_positive_rate();
            assert_eq!(rate, parse_stage(&bytes).shape().false_positive_rate(budget));
            let planned = StageShape::estimate(kind, KEYS as u64).false_positive_rate(budget);
            assert!((planned / rate - 1.0).abs() < 0.03, "{kind:?} {bits}: {planned}, {rate}");
            let absent = &absent[..absent.len().min(20_000 << (bits / 2))];
            assert_rate(count_positives(&stage, absent), absent.len(), rate, 0.02, (kind, bits));
        }
    }
}

#[test]
fn theoretical_rates_match_published_values() {
    let rate = |kind, bits: f64| {
        StageShape::estimate(kind, 8_000_000).false_positive_rate((bits * 1e6) as u64)
    };
    let assert_near =
        |rate: f64, expected: f64, tolerance| assert!((rate / expected - 1.0).abs() < tolerance);
    assert_near(rate(StageKind::Bloom, 10.0), (-10.0 * LN_2 * LN_2).exp(), 0.001);
    assert_near(rate(StageKind::Ribbon, 10.0), 0.5_f64.powi(10), 0.08);
    // The Parquet specification's table for split-block filters.
    assert_near(rate(StageKind::BlockedBloom, 10.5), 0.01, 0.03);
    assert_near(rate(StageKind::BlockedBloom, 16.9), 0.001, 0.03);
}

#[test]
fn a_partial_plane_gives_a_rate_between_its_neighbours() {
    let (bytes, absent) = (
        build_bytes(StageKind::Ribbon, &generate_hashes(1, KEYS), 0, 0),
        generate_hashes(2, 200_000),
    );
    let stored = parse_stage(&bytes);
    for (count, rate) in [(0.5, 0.75), (1.25, 0.4375), (3.9, 0.06875)] {
        let stage = stored.load(bytes_for_planes(&stored, count)).unwrap();
        assert_rate(count_positives(&stage, &absent), absent.len(), rate, 0.002, count);
    }
}

#[test]
fn sequential_hashes_have_near_theoretical_rates() {
    for shift in [0, 16, 32, 44] {
        let numbers: Vec<u64> = (0..300_000).map(|number| number << shift).collect();
        let (stored, absent) = numbers.split_at(KEYS);
        for kind in StageKind::ALL {
            let stage = parse_stage(&build_bytes(kind, stored, 0, 100_000)).load(100_000).unwrap();
            let rate = stage.false_positive_rate();
            let measured = count_positives(&stage, absent) as f64 / absent.len() as f64;
            // One multiplication leaves a pattern between a block and its mask.
            let limit = if kind == StageKind::BlockedBloom { 2.0 } else { 1.2 };
            assert!(measured < limit * rate && rate < 0.04, "{kind:?} {shift}: {measured}, {rate}");
        }
    }
}

#[test]
fn different_salts_give_independent_false_positives() {
    let (stored, absent) = (generate_hashes(1, 20_000), generate_hashes(2, 200_000));
    for kind in StageKind::ALL {
        let [first, second] = [0, 1].map(|salt| build_bytes(kind, &stored, salt, 10_000));
        let [first, second] =
            [first, second].map(|bytes| parse_stage(&bytes).load(10_000).unwrap());
        let pairs = query_all(&first, &absent).into_iter().zip(query_all(&second, &absent));
        let rate = first.false_positive_rate() * second.false_positive_rate();
        assert_rate(pairs.filter(|&(a, b)| a && b).count(), absent.len(), rate, 0.05, kind);
    }
}

#[test]
fn a_ribbon_is_near_the_information_bound_with_all_bytes_counted() {
    for (keys, limit) in [(2_000, 1.10), (KEYS, 1.01), (300_000, 1.01)] {
        for seed in 0..3 {
            let bytes = build_bytes(StageKind::Ribbon, &generate_hashes(seed, keys), seed, 0);
            let stored = parse_stage(&bytes);
            for count in [8.0, 10.0, 16.0, 24.0] {
                let stage = stored.load(bytes_for_planes(&stored, count)).unwrap();
                let bits = 8 * (stage.resident_bytes() as usize + size_of_val(&stage));
                assert!(stage.false_positive_rate() <= 0.5_f64.powf(count));
                let space_ratio = bits as f64 / (count * keys as f64);
                assert!(space_ratio <= limit, "{keys} keys, {count} planes: {space_ratio}");
            }
        }
    }
}
