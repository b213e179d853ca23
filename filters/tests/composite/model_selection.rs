//! Whether to learn, what is learned, and what is inherited.

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use tamis_filters::{FilterKind, Models, StoredFilter};

use crate::fixtures::*;

/// 6 bits for each of 30,000 keys.
const BYTES: u64 = 22_500;
const RIBBON_RATE: f64 = 1.0 / 64.0;

fn build_auto(keys: &[Vec<u8>], sample: &[Vec<u8>]) -> Vec<u8> {
    create_builder(FilterKind::Auto).bytes(BYTES).absent(&to_slices(sample)).build(&to_slices(keys))
}

fn model_name(blob: &[u8]) -> Option<String> {
    let stored = StoredFilter::parse(blob, &Models::default()).unwrap();
    stored.tuning().map(|tuning| tuning.model().name().to_owned())
}

#[test]
fn text_is_learned_by_the_better_linear_model() {
    // The token model reads a key's first 64 and last 4 bytes, so padding hides the words from it.
    for (prefix, suffix, expected) in [("", "", "token"), (&*"x".repeat(64), ".txt", "ngram")] {
        let generate_keys = |count, foreign, seed| -> Vec<Vec<u8>> {
            let pad_word = |word: Vec<u8>| [prefix.as_bytes(), &word, suffix.as_bytes()].concat();
            generate_words(count, foreign, seed).into_iter().map(pad_word).collect()
        };
        let keys = generate_keys(30_000, false, 1);
        let blob = build_auto(&keys, &generate_keys(5000, true, 2));
        assert_eq!(model_name(&blob).as_deref(), Some(expected));
        let filter = load(&blob, BYTES);
        assert_no_false_negatives(&filter, &keys);
        assert!(measure_rate(&filter, &generate_keys(100_000, true, 3)) < RIBBON_RATE / 10.0);
    }
}

#[test]
fn clusters_are_learned_by_a_histogram() {
    let mut random = StdRng::seed_from_u64(1);
    let starts: Vec<u64> = (0..40).map(|_| random.random::<u64>() >> 1).collect();
    let mut generate_keys = |count, clustered: bool| -> Vec<Vec<u8>> {
        let mut point = || match random.random::<u64>() {
            point if clustered => starts[point as usize % 40] + (point >> 14),
            point => point >> 1,
        };
        (0..count).map(|_| [&b"id:"[..], &point().to_be_bytes()].concat()).collect()
    };
    let keys = generate_keys(30_000, true);
    let blob = build_auto(&keys, &generate_keys(5000, false));
    assert_eq!(model_name(&blob).as_deref(), Some("histogram"));
    let filter = load(&blob, BYTES);
    assert_no_false_negatives(&filter, &keys);
    assert!(measure_rate(&filter, &generate_keys(100_000, false)) < RIBBON_RATE / 20.0);
}

#[test]
fn identically_distributed_sample_selects_no_model() {
    let keys = generate_words(30_000, false, 0);
    for (seed, count) in (1..).zip([100, 150, 300, 1000, 5000, 20_000].repeat(3)) {
        assert_eq!(model_name(&build_auto(&keys, &generate_words(count, false, seed))), None);
    }
}

#[test]
fn duplicates_and_stored_keys_are_excluded_from_the_sample() {
    let keys = generate_words(30_000, false, 1);
    let few = generate_words(60, true, 2);
    let sample: Vec<_> = few.iter().cycle().take(6000).chain(&keys[..6000]).cloned().collect();
    let blob = create_builder(FilterKind::Partitioned)
        .absent(&to_slices(&sample))
        .build(&to_slices(&keys));
    assert_eq!(model_name(&blob), None);
}

#[test]
fn tuning_is_inherited_only_if_it_fits_and_lowers_the_rate() {
    let parent = build_auto(&generate_words(30_000, false, 1), &generate_words(5000, true, 2));
    let build_inheriting = |kind, keys: &[Vec<u8>]| {
        let builder = create_builder(kind).bytes(keys.len() as u64 * 6 / 8);
        builder.inherit(parse(&parent).tuning().unwrap()).build(&to_slices(keys))
    };
    let keys = generate_words(30_000, false, 3);
    let filter = load(&build_inheriting(FilterKind::Auto, &keys), BYTES);
    assert_no_false_negatives(&filter, &keys);
    assert!(measure_rate(&filter, &generate_words(100_000, true, 4)) < RIBBON_RATE / 10.0);

    assert_eq!(model_name(&build_inheriting(FilterKind::Auto, &keys[..200])), None);
    for kind in LEARNED_KINDS {
        assert_eq!(parse(&build_inheriting(kind, &keys[..15_000])).layout().kind(), kind);
        assert_eq!(
            model_name(&build_inheriting(kind, &keys[..200])),
            None,
            "the model does not fit"
        );
    }
}
