//! Damaged blobs are rejected, and those with valid checksums cause no panic.

use rand::RngExt;
use tamis_filters::range::{RangeDesign, RangeOutline};
use tamis_filters::{Error, LoadError};
use xxhash_rust::xxh3::xxh3_64;

use crate::datasets::*;

const PREAMBLE_BYTES: usize = 24;

fn create_blobs() -> [Vec<u8>; 2] {
    let keys = KeyShape::NestedPrefixes.generate_keys(&mut create_rng(1), 60);
    [RangeDesign::default(), create_hashed_design(40, 8)]
        .map(|design| BuiltFilter::new(&keys, &design).blob)
}

/// Whether `verify` and a load of every plane each fail.
fn is_rejected(blob: &[u8]) -> bool {
    RangeOutline::read(blob).ok().is_none_or(|outline| {
        outline.verify(blob).is_err() && outline.load(blob, u64::MAX).is_err()
    })
}

#[test]
fn every_bit_flip_and_truncation_is_detected() {
    for blob in create_blobs() {
        assert!(!is_rejected(&blob));
        for bit in 0..8 * blob.len() {
            let mut damaged = blob.clone();
            damaged[bit / 8] ^= 1 << (bit % 8);
            assert!(is_rejected(&damaged), "bit {bit}");
        }
        assert!((0..blob.len()).all(|length| is_rejected(&blob[..length])));
        let extended = [&blob[..], &[0]].concat();
        assert!(RangeOutline::read(&extended).unwrap().verify(&extended).is_err());
    }
}

#[test]
fn invalid_magic_and_version_have_distinct_errors() {
    for (offset, expected) in [(0, Error::NotARangeFilter), (4, Error::UnsupportedVersion(2))] {
        let [mut blob, _] = create_blobs();
        blob[offset] = 2;
        assert!(
            matches!(RangeOutline::read(&blob), Err(LoadError::Corrupt(error)) if error == expected)
        );
    }
}

#[test]
fn a_design_with_invalid_parameters_is_not_deserialized() {
    for (prefix_bits, offset_bits) in [(0_u32, 0_u32), (u32::MAX, 0), (64, 3), (64, 28)] {
        assert!(decode_design(&(0_u8, prefix_bits, offset_bits)).is_none());
    }
    assert!(decode_design(&[1_u8, 0, 8, 8, 0]).is_none());
}

#[test]
fn damage_under_valid_checksums_causes_no_panic() {
    let rng = &mut create_rng(1);
    let mut loaded_count = 0;
    for shape in KeyShape::ALL {
        let keys = shape.generate_keys(rng, 300);
        let ranges = generate_ranges(rng, &keys, 40);
        let original = BuiltFilter::new(&keys, &RangeDesign::default()).blob;
        let header_end = PREAMBLE_BYTES + usize::from(original[8]);
        let trie_end = original.array_windows().rposition(|bytes| bytes == b"TmS\x01").unwrap();
        for _ in 0..400 {
            let mut blob = original.clone();
            for _ in 0..rng.random_range(1..6) {
                blob[rng.random_range(PREAMBLE_BYTES..trie_end)] = rng.random();
            }
            let trie_checksum = xxh3_64(&blob[header_end..trie_end]).to_le_bytes();
            blob[header_end - 16..header_end - 8].copy_from_slice(&trie_checksum);
            let header_checksum = xxh3_64(&blob[PREAMBLE_BYTES..header_end]).to_le_bytes();
            blob[16..PREAMBLE_BYTES].copy_from_slice(&header_checksum);
            if let Ok(filter) =
                RangeOutline::read(&blob).and_then(|outline| outline.load(&blob, u64::MAX))
            {
                loaded_count += 1;
                ranges.iter().for_each(|bounds| _ = filter.may_overlap(borrow_bounds(bounds)));
            }
        }
    }
    assert!(loaded_count > 1_000, "{loaded_count}");
}
