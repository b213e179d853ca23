//! Ribbons shrink and grow without their keys.

use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use tamis_filters::{Error, Stage, StageKind};

use crate::{
    build_bytes, bytes_for_planes, count_positives, generate_hashes, parse_stage, query_all,
};

#[test]
fn resized_ribbon_matches_a_fresh_load() {
    let mut random = SmallRng::seed_from_u64(1);
    for keys in [1, 90, 3_000] {
        let queries = generate_hashes(1, keys + 5_000);
        let bytes = build_bytes(StageKind::Ribbon, &queries[..keys], 0, 0);
        let (stored, mut stage) = (parse_stage(&bytes), Stage::maybe());
        for step in 0..200 {
            // Mostly few planes, where a wrong word changes many results.
            let max_planes = if step % 4 == 0 { 25.0 } else { 4.0 };
            let allowed_bytes = random.random_range(0..=bytes_for_planes(&stored, max_planes));
            stage = stage.resized(&stored, allowed_bytes).unwrap();
            let fresh = stored.load(allowed_bytes).unwrap();
            assert!(
                query_all(&stage, &queries) == query_all(&fresh, &queries),
                "{keys}: {allowed_bytes}"
            );
            assert_eq!(count_positives(&stage, &queries[..keys]), keys);
            assert_eq!(stage.resident_bytes(), stored.shape().resident_bytes(allowed_bytes));
            assert!(stage.resident_bytes() <= allowed_bytes);
        }
    }
}

#[test]
fn growing_adds_no_false_positive() {
    let (bytes, absent) = (
        build_bytes(StageKind::Ribbon, &generate_hashes(1, 1_000), 0, 0),
        generate_hashes(2, 5_000),
    );
    let mut before = vec![true; absent.len()];
    for allowed_bytes in (0..1_000).step_by(8) {
        let after = query_all(&parse_stage(&bytes).load(allowed_bytes).unwrap(), &absent);
        assert!(
            before.iter().zip(&after).all(|(before, after)| before >= after),
            "{allowed_bytes}"
        );
        before = after;
    }
}

#[test]
fn planes_past_the_sixteenth_are_tested() {
    let (bytes, absent) = (
        build_bytes(StageKind::Ribbon, &generate_hashes(1, 5_000), 0, 0),
        generate_hashes(2, 4 << 20),
    );
    let stored = parse_stage(&bytes);
    let sixteen = stored.load(bytes_for_planes(&stored, 16.0)).unwrap();
    let passed: Vec<u64> = absent.into_iter().filter(|&hash| sixteen.may_contain(hash)).collect();
    assert!((35..100).contains(&passed.len()));
    let counts = [17.0, 19.0, 24.0].map(|count| {
        count_positives(
            &sixteen.resized(&stored, bytes_for_planes(&stored, count)).unwrap(),
            &passed,
        )
    });
    assert!(passed.len() > counts[0] && counts[0] > counts[1] && counts[2] <= 2, "{counts:?}");
}

#[test]
fn truncated_stage_grows_from_the_full_serialization() {
    let queries = generate_hashes(1, 9_000);
    let all = build_bytes(StageKind::Ribbon, &queries[..2_000], 0, 0);
    let mut few = Vec::new();
    parse_stage(&all).write_planes(3, &mut few);
    assert!(few.len() < all.len() / 6);
    let small = parse_stage(&few).load(u64::MAX).unwrap();
    assert_eq!(small.false_positive_rate(), 0.125);
    let allowed_bytes = bytes_for_planes(&parse_stage(&all), 5.5);
    let grown = small.resized(&parse_stage(&all), allowed_bytes).unwrap();
    assert!(
        query_all(&grown, &queries)
            == query_all(&parse_stage(&all).load(allowed_bytes).unwrap(), &queries)
    );
}

#[test]
fn a_serialization_fills_the_bytes_allowed_and_is_the_same_build() {
    let queries = generate_hashes(1, 6_000);
    let (keys, all) = (&queries[..1_000], build_bytes(StageKind::Ribbon, &queries[..1_000], 0, 0));
    let mut last_rate = 1.0;
    for allowed_bytes in (0..700).chain((700..3_400).step_by(37)) {
        let (mut bytes, mut again) = (Vec::new(), Vec::new());
        parse_stage(&all).write_within(allowed_bytes, &mut bytes).unwrap();
        let stored = parse_stage(&bytes);
        stored.verify().unwrap();
        let len = bytes.len() as u64;
        assert!(len <= allowed_bytes || stored.shape().max_planes == 0, "{allowed_bytes}: {len}");
        assert!(len + 10 >= allowed_bytes || bytes == all, "{allowed_bytes}: {len}");

        let stage = stored.load(u64::MAX).unwrap();
        let in_place: Vec<_> = queries.iter().map(|&hash| stored.may_contain(hash)).collect();
        assert!(in_place == query_all(&stage, &queries), "{allowed_bytes}");
        assert_eq!(count_positives(&stage, keys), keys.len());
        assert!(stage.false_positive_rate() <= last_rate);
        last_rate = stage.false_positive_rate();
        let grown = stage.resized(&parse_stage(&all), u64::MAX).unwrap();
        assert_eq!(count_positives(&grown, &queries), keys.len());

        // Truncating twice equals truncating once.
        stored.write_within(allowed_bytes / 2, &mut again).unwrap();
        bytes.clear();
        parse_stage(&all).write_within(allowed_bytes / 2, &mut bytes).unwrap();
        assert!(again == bytes, "{allowed_bytes}");
    }
}

#[test]
fn a_bloom_kind_is_serialized_whole_or_not_at_all() {
    for kind in [StageKind::Bloom, StageKind::BlockedBloom] {
        let (all, mut bytes) = (build_bytes(kind, &generate_hashes(1, 100), 0, 200), Vec::new());
        parse_stage(&all).write_within(all.len() as u64 - 1, &mut bytes).unwrap();
        assert!(
            generate_hashes(2, 100).into_iter().all(|hash| parse_stage(&bytes).may_contain(hash))
        );
    }
}

#[test]
fn resizing_from_another_build_is_rejected() {
    let keys = generate_hashes(1, 2_000);
    let mut one_changed = keys.clone();
    one_changed[0] += 1;
    for kind in StageKind::ALL {
        let stage = parse_stage(&build_bytes(kind, &keys, 0, 2_000)).load(2_000).unwrap();
        let other_kinds = StageKind::ALL.into_iter().filter(|&other| other != kind);
        let others = other_kinds.map(|other| build_bytes(other, &keys, 0, 2_000));
        for other in others
            .chain([build_bytes(kind, &keys, 1, 2_000), build_bytes(kind, &one_changed, 0, 2_000)])
        {
            let result = stage.resized(&parse_stage(&other), 4_000);
            std::assert_matches!(result, Err(Error::BuildMismatch { .. }));
        }
    }
}
