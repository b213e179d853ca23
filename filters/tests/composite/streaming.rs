//! Builds that do not hold all keys in memory.

use std::convert::Infallible;

use tamis_filters::{CellKind, Error, FilterBuilder, FilterKind};

use crate::fixtures::*;

fn hash_keys(keys: &[&[u8]]) -> Vec<u64> {
    keys.iter().map(|key| HASHER.hash(key)).collect()
}

fn build_by_scanning(
    builder: &FilterBuilder,
    examples: &[&[u8]],
    hashes: &[u64],
    keys: &[&[u8]],
) -> Option<Vec<u8>> {
    let Ok(blob) = builder.build_with_model(examples, hashes, |visit| {
        keys.iter().for_each(|key| visit(key));
        Ok::<(), Infallible>(())
    });
    blob
}

#[test]
fn build_from_hashes_equals_build() {
    let mut keys = generate_skewed_keys(3000, true, 1);
    keys.sort();
    let keys = to_slices(&keys);
    let (hashes, cuts) = (hash_keys(&keys), [keys[0], keys[700], keys[2000]]);
    for &kind in FilterKind::ALL {
        let single = create_builder(kind).salt(5);
        assert_eq!(single.build_from_hashes(&hashes, &[3000]), Ok(single.build(&keys)));
        assert!(parse(&single.build(&keys)).key_range_cuts().is_empty());

        let ranged = single.ranges(&cuts);
        let blob = ranged.build_from_hashes(&hashes, &[0, 700, 1300, 1000]).unwrap();
        assert_eq!(blob, ranged.build(&keys));
        let streamed = ranged.build_from_hash_stream(hashes.iter().copied(), &[0, 700, 1300, 1000]);
        assert_eq!(streamed.as_ref(), Ok(&blob));
        let expected = if kind == FilterKind::Auto { &cuts[..] } else { &[] };
        assert_eq!(parse(&blob).key_range_cuts(), expected);
    }
}

#[test]
fn build_from_hashes_rejects_mismatched_counts() {
    for &kind in FilterKind::ALL {
        let result = create_builder(kind).build_from_hash_stream([1, 2, 3], &[u64::MAX]);
        assert_eq!(result, Err(Error::KeyCountMismatch { expected: 3, actual: u64::MAX }));
    }
    let ranged = create_builder(FilterKind::Auto).ranges(&[b"m"]);
    let get_error = |counts| {
        let result = ranged.build_from_hashes(&[1, 2, 3], counts);
        assert_eq!(ranged.build_from_hash_stream([1, 2, 3], counts), result);
        result.unwrap_err()
    };
    assert_eq!(get_error(&[3]), Error::RangeCountMismatch { expected: 2, actual: 1 });
    assert_eq!(get_error(&[1, 1]), Error::KeyCountMismatch { expected: 3, actual: 2 });
    assert_eq!(
        get_error(&[u64::MAX, 4]),
        Error::KeyCountMismatch { expected: 3, actual: u64::MAX }
    );
}

#[test]
fn build_with_model_equals_build_and_accepts_a_sample_of_the_keys() {
    let (stored, absent) =
        (generate_skewed_keys(8000, true, 1), generate_skewed_keys(4000, false, 2));
    let (keys, absent) = (to_slices(&stored), to_slices(&absent));
    let hashes = hash_keys(&keys);
    let trained = create_builder(FilterKind::Partitioned).absent(&absent);
    let tuning = parse(&trained.build(&keys)).tuning().unwrap();
    let custom = create_builder(FilterKind::Sandwich).absent(&absent).model(FIRST_BYTE.into_arc());
    for builder in [trained, custom, create_builder(FilterKind::Auto).inherit(tuning)] {
        assert_eq!(build_by_scanning(&builder, &keys, &hashes, &keys), Some(builder.build(&keys)));

        let blob = build_by_scanning(&builder, &keys[..1000], &hashes, &keys).unwrap();
        let layout = parse(&blob).layout();
        assert_eq!((layout.cells(), layout.keys()), (CellKind::ScoreRegions, 8000));
        assert!(parse(&blob).key_range_cuts().is_empty());
        assert_no_false_negatives(&load(&blob, 10_000), &stored);
    }
}

#[test]
fn build_with_model_rejects_a_failed_or_mismatched_scan() {
    let (keys, absent) =
        (generate_skewed_keys(2000, true, 1), generate_skewed_keys(1000, false, 2));
    let (keys, absent) = (to_slices(&keys), to_slices(&absent));
    let hashes = hash_keys(&keys);
    let builder =
        create_builder(FilterKind::Partitioned).absent(&absent).model(FIRST_BYTE.into_arc());
    assert_eq!(builder.build_with_model(&keys, &hashes, |_| Err("EIO")), Err("EIO"));

    let reversed: Vec<_> = keys.iter().rev().copied().collect();
    let extended = [&keys[..], &absent[..1]].concat();
    for scanned in [&keys[..1999], &reversed, &extended] {
        assert_eq!(build_by_scanning(&builder, &keys, &hashes, scanned), None);
    }
}
