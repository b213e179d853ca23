use std::collections::BTreeSet;

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use super::*;

/// Appends repetitions of four byte values, including 0 and 255, to `prefix`. This produces many
/// common prefixes and equal heads.
fn generate_key(rng: &mut StdRng, prefix: &[u8]) -> Vec<u8> {
    let mut key = prefix.to_vec();
    for _ in 0..rng.random_range(0..8) {
        let byte = [0, 1, 0x80, 0xff][rng.random_range(0..4)];
        key.resize(key.len() + [1, 1, 2, 5][rng.random_range(0..4)], byte);
    }
    key
}

fn generate_keys(rng: &mut StdRng, prefix: &[u8], count: usize) -> Vec<Vec<u8>> {
    let mut keys = BTreeSet::new();
    while keys.len() < count {
        keys.insert(generate_key(rng, prefix));
    }
    keys.into_iter().collect()
}

fn encode_fences(keys: &[Vec<u8>]) -> Vec<u8> {
    let mut bytes = Vec::new();
    Fences::new(&keys.iter().map(Vec::as_slice).collect::<Vec<_>>()).encode(&mut bytes);
    bytes
}

#[test]
fn rank_matches_binary_search() {
    let rng = &mut StdRng::seed_from_u64(1);
    for count in (0..50).chain([255, 256, 257, 4095, 4096, 4097, 9000]) {
        for prefix in [&b""[..], b"\0", b"https://example.org/"] {
            let keys = generate_keys(rng, prefix, count);
            let fences = Fences::decode(&encode_fences(&keys)).unwrap();
            let assert_rank = |key: &[u8]| {
                let expected = keys.partition_point(|fence| **fence <= *key);
                assert_eq!(fences.rank(key), expected, "{key:?} among {count}");
            };
            for key in &keys {
                assert_rank(key);
                assert_rank(&[key, &[0][..]].concat());
                assert_rank(&key[..rng.random_range(0..=key.len())]);
            }
            for _ in 0..200 {
                assert_rank(&generate_key(rng, prefix));
                assert_rank(&generate_key(rng, b""));
            }
        }
    }
}

#[test]
fn shared_prefix_may_exceed_max_skip_bytes() {
    let make_key = |last: u8| [vec![7; 70_000], vec![last]].concat();
    let keys: Vec<_> = (0..40).map(|i| make_key(2 * i + 1)).collect();
    let fences = Fences::decode(&encode_fences(&keys)).unwrap();
    for last in 0..=80 {
        assert_eq!(fences.rank(&make_key(last)), usize::from(last).div_ceil(2));
    }
}

#[test]
fn corrupt_encoding_keeps_rank_in_range() {
    let rng = &mut StdRng::seed_from_u64(2);
    let keys = generate_keys(rng, b"", 300);
    let original = encode_fences(&keys);
    for offset in 0..original.len() {
        let mut bytes = original.clone();
        bytes[offset] = rng.random();
        for fences in [&bytes[..], &original[..offset]].into_iter().filter_map(Fences::decode) {
            assert!(keys.iter().step_by(7).all(|key| fences.rank(key) <= fences.len()));
        }
    }
}
