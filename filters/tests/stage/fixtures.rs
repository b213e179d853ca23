//! Hashes and bytes that must be the same on every machine and in every release.

use std::path::Path;

use tamis_filters::{HashKind, KeyHasher, StageKind};

use crate::{build_bytes, parse_stage, query_all};

const SEED: u128 = 0x0F0E_0D0C_0B0A_0908_0706_0504_0302_0100;
/// Enough for a ribbon to bump keys into a second layer.
const KEYS: usize = 600;

/// Every length takes its own path through XXH3, and every byte is above 127. The values are
/// from other implementations of the two functions.
#[test]
fn hashes_are_pinned() {
    let key: Vec<u8> = (128..=255).cycle().take(300).collect();
    let hashes =
        |kind| [0, 3, 8, 16, 100, 200, 300].map(|len| KeyHasher::new(kind, SEED).hash(&key[..len]));
    assert_eq!(
        hashes(HashKind::Xxh3),
        [
            0xDF75_AC7E_1C6E_E36D,
            0xDF33_9234_3CD4_F7A7,
            0x29C3_D7A6_7484_67FB,
            0xEB2A_69B7_3C55_4AB9,
            0xBFAE_FD2C_F484_A69D,
            0xA404_844A_1F08_7984,
            0x8D2E_5DB7_93A6_1896
        ]
    );
    assert_eq!(
        hashes(HashKind::SipHash),
        [
            0xABAC_0158_050F_C4DC,
            0x3F30_0FB3_DF74_666C,
            0xB8BB_EC75_B527_7C14,
            0xD893_7DF0_0FF9_27E9,
            0x3234_A326_0CE5_A367,
            0x5E47_FEF1_C71D_28DB,
            0x834C_AFBC_AEC8_E1D5
        ]
    );
}

/// The fixtures are part of the stored format and must not be regenerated.
#[test]
fn stages_are_pinned() {
    let hasher = KeyHasher::new(HashKind::Xxh3, SEED);
    let hash =
        |number: usize| hasher.hash(&[format!("clé {number}").as_bytes(), b"\xFF\x80"].concat());
    let queries: Vec<u64> = (0..KEYS + 10_000).map(hash).collect();
    let mut false_positives = Vec::new();
    for (kind, name) in StageKind::ALL.into_iter().zip(["ribbon", "bloom", "blocked-bloom"]) {
        let path =
            Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/stage/fixtures/{name}.bin"));
        let fresh = build_bytes(kind, &queries[..KEYS], 5, 600);
        let pinned = std::fs::read(&path).unwrap();
        assert!(fresh == pinned, "{name} differs from its fixture");
        let answers = query_all(&parse_stage(&pinned).load(600).unwrap(), &queries);
        assert!(!answers[..KEYS].contains(&false), "{name} has a false negative");
        let passed = (KEYS..queries.len()).filter(|&number| answers[number]);
        false_positives.push((passed.clone().count(), passed.sum::<usize>()));
    }
    assert_eq!(false_positives, [(80, 373_286), (233, 1_305_129), (499, 2_788_382)]);
}
