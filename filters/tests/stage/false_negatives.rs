//! Stages have no false negatives.

use tamis_filters::{StageKind, StoredStage};

use crate::{
    build_bytes, bytes_for_planes, count_positives, generate_hashes, parse_stage, query_all,
};

fn assert_no_false_negatives(hashes: &[u64], salt: u64) {
    for kind in StageKind::ALL {
        let bytes = build_bytes(kind, hashes, salt, 80 + 2 * hashes.len() as u64);
        let stored = parse_stage(&bytes);
        stored.verify().unwrap();
        assert!(hashes.iter().all(|&hash| stored.may_contain(hash)), "{kind:?} in place");
        for count in [0.0, 0.5, 1.0, 7.3, 16.0, 16.5, 24.0] {
            let stage = stored.load(bytes_for_planes(&stored, count)).unwrap();
            let keys = hashes.len();
            assert_eq!(
                count_positives(&stage, hashes),
                keys,
                "{kind:?}, {keys} keys, {count} planes"
            );
        }
    }
}

#[test]
fn no_false_negatives_at_any_key_count() {
    for keys in (1..300).chain([1_000, 4_097, 32_000, 70_001]) {
        assert_no_false_negatives(&generate_hashes(keys as u64, keys), keys as u64);
    }
}

#[test]
fn empty_stage_uses_no_memory_and_rejects_all_keys() {
    for kind in StageKind::ALL {
        let bytes = build_bytes(kind, &[], 0, 1_000);
        let stage = parse_stage(&bytes).load(1_000).unwrap();
        assert_eq!(
            (count_positives(&stage, &generate_hashes(1, 100)), stage.resident_bytes()),
            (0, 0)
        );
        assert!(!parse_stage(&bytes).may_contain(0));
    }
}

#[test]
fn zero_byte_stage_passes_all_keys() {
    for kind in StageKind::ALL {
        let bytes = build_bytes(kind, &generate_hashes(1, 100), 0, 0);
        let stage = parse_stage(&bytes).load(0).unwrap();
        assert_eq!(
            (count_positives(&stage, &generate_hashes(2, 100)), stage.resident_bytes()),
            (100, 0)
        );
    }
}

#[test]
fn no_false_negatives_with_duplicate_hashes() {
    for copies in [2, 65, 201, 5_000] {
        for hash in [0, 7, u64::MAX] {
            assert_no_false_negatives(&vec![hash; copies], 0);
        }
        assert_no_false_negatives(&[generate_hashes(1, 3_000), vec![7; copies]].concat(), 0);
    }
    assert_no_false_negatives(&generate_hashes(1, 3_000).repeat(3), 0);
}

#[test]
fn duplicates_take_no_space_in_a_ribbon() {
    let plane_bytes = |hashes: &[u64]| {
        parse_stage(&build_bytes(StageKind::Ribbon, hashes, 0, 0)).shape().plane_bytes
    };
    let distinct = generate_hashes(1, 10_000);
    assert!(plane_bytes(&distinct.repeat(4)) <= plane_bytes(&distinct) * 101 / 100);
    assert!(plane_bytes(&[7; 10_000]) <= 16);
}

#[test]
fn no_false_negatives_with_unmixed_hashes() {
    for shift in [0, 20, 48] {
        assert_no_false_negatives(
            &(0..20_000).map(|number| number << shift).collect::<Vec<_>>(),
            0,
        );
    }
}

#[test]
fn in_place_queries_match_loaded_queries_at_any_alignment() {
    let queries = [generate_hashes(1, 500), generate_hashes(2, 3_000)].concat();
    for kind in StageKind::ALL {
        let all = build_bytes(kind, &queries[..500], 0, 400);
        for offset in 0..33 {
            let mut buffer = vec![0xAA; offset];
            parse_stage(&all).write_planes(1 + offset as u32 % 24, &mut buffer);
            let end = buffer.len();
            buffer.extend(b"what follows is ignored");
            let stored = StoredStage::parse(&buffer[offset..]).unwrap();
            assert_eq!(stored.stored_bytes(), (end - offset) as u64);
            let in_place: Vec<_> = queries.iter().map(|&hash| stored.may_contain(hash)).collect();
            assert!(in_place == query_all(&stored.load(u64::MAX).unwrap(), &queries), "{kind:?}");
            assert!(in_place[..500].iter().all(|&passed| passed) && in_place.contains(&false));
        }
    }
}
