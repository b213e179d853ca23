//! Corrupt bytes give an error or a filter that has no false negatives.

use std::assert_matches;

use tamis_filters::{Error, StageKind, StoredStage};
use xxhash_rust::xxh3::xxh3_64;

use crate::{build_bytes, bytes_for_planes, count_positives, generate_hashes, parse_stage};

const HEADER_BYTES: usize = 56;

/// The byte range of a ribbon's plane, with its checksum.
fn plane_range(bytes: &[u8], plane: usize) -> std::ops::Range<usize> {
    let section_bytes = parse_stage(bytes).shape().plane_bytes as usize + 8;
    let start = bytes.len() - (24 - plane) * section_bytes;
    start..start + section_bytes
}

#[test]
fn every_bit_flip_is_detected() {
    let keys = generate_hashes(1, 250);
    for kind in StageKind::ALL {
        let intact = build_bytes(kind, &keys, 0, 300);
        for bit in 0..8 * intact.len() {
            let mut bytes = intact.clone();
            bytes[bit / 8] ^= 1 << (bit % 8);
            let Ok(stored) = StoredStage::parse(&bytes) else { continue };
            assert!(stored.verify().is_err(), "{kind:?}, bit {bit}");
            if let Ok(stage) = stored.load(300) {
                assert_eq!(count_positives(&stage, &keys), keys.len(), "{kind:?}, bit {bit}");
            }
        }
    }
}

#[test]
fn every_truncation_is_detected() {
    for kind in StageKind::ALL {
        let bytes = build_bytes(kind, &generate_hashes(1, 250), 0, 300);
        for len in 0..bytes.len() {
            assert_matches!(StoredStage::parse(&bytes[..len]), Err(Error::Truncated { .. }));
            assert!(parse_stage(&bytes).header().attach(&bytes[..len]).is_err());
        }
    }
}

#[test]
fn invalid_magic_and_version_have_distinct_errors() {
    assert_eq!(StoredStage::parse(&[0; 100]).err(), Some(Error::NotAFilter));
    let mut bytes = build_bytes(StageKind::Ribbon, &[1], 0, 0);
    bytes[3] = 9;
    assert_eq!(StoredStage::parse(&bytes).err(), Some(Error::UnsupportedVersion(9)));
}

#[test]
fn misplaced_plane_is_rejected_and_earlier_planes_load() {
    let keys = generate_hashes(1, 2_000);
    let intact = build_bytes(StageKind::Ribbon, &keys, 0, 0);
    let mut others = (1..).map(|salt| build_bytes(StageKind::Ribbon, &keys, salt, 0));
    let other = others.find(|other| other.len() == intact.len()).unwrap();
    for source in [&other[plane_range(&other, 5)], &intact[plane_range(&intact, 6)]] {
        let mut bytes = intact.clone();
        bytes[plane_range(&intact, 5)].copy_from_slice(source);
        let stored = parse_stage(&bytes);
        let stage = stored.load(bytes_for_planes(&stored, 4.5)).unwrap();
        let grown = stage.resized(&stored, bytes_for_planes(&stored, 5.5));
        assert_eq!(grown.err(), Some(Error::CorruptPlane(5)));
        let within_plane = plane_range(&intact, 5).start as u64 + 100;
        assert_eq!(stored.write_within(within_plane, &mut Vec::new()), Err(Error::CorruptPlane(5)));
    }
}

#[test]
fn invalid_header_with_valid_checksum_does_not_panic() {
    let keys = generate_hashes(1, 250);
    for kind in StageKind::ALL {
        let intact = build_bytes(kind, &keys, 0, 300);
        let resident = parse_stage(&intact).load(300).unwrap();
        let mut rejected_count = 0;
        for (offset, value) in
            (4..HEADER_BYTES - 8).flat_map(|offset| [0, 1, 2, 8, 25, 255].map(|v| (offset, v)))
        {
            let mut bytes = intact.clone();
            bytes[offset] = value;
            let checksum = xxh3_64(&bytes[..HEADER_BYTES - 8]).to_le_bytes();
            bytes[HEADER_BYTES - 8..HEADER_BYTES].copy_from_slice(&checksum);
            let Ok(stored) = StoredStage::parse(&bytes) else {
                rejected_count += 1;
                continue;
            };
            keys.iter().for_each(|&hash| _ = stored.may_contain(hash));
            for stage in
                [stored.load(u64::MAX), resident.resized(&stored, 500)].into_iter().flatten()
            {
                let rate = stage.false_positive_rate();
                assert!((0.0..=1.0).contains(&rate), "{kind:?}, byte {offset} = {value}: {rate}");
                count_positives(&stage, &keys);
            }
        }
        assert!(rejected_count > 0);
    }
}
