//! Pins the stored format. A released fixture is never regenerated.

use std::ops::Bound::Included;

use tamis_filters::range::{RangeDesign, RangeOutline};
use xxhash_rust::xxh3::xxh3_64;

use crate::datasets::*;

/// Independent of any random number generator. The keys give a trie every kind of node.
fn generate_keys(indices: std::ops::Range<u64>) -> Vec<Key> {
    sort_keys(indices.map(|index| {
        let hash = xxh3_64(&index.to_le_bytes());
        match index % 3 {
            0 => format!("sensor/{:05}", hash % 90_000).into_bytes(),
            1 => format!("user/{}/inbox/{}", hash % 40, hash % 997).into_bytes(),
            _ => hash.to_be_bytes()[..(hash % 9) as usize].to_vec(),
        }
    }))
}

#[test]
fn blobs_and_their_answers_are_pinned() {
    let (keys, other_keys) = (generate_keys(0..400), generate_keys(400..2_400));
    let cases = [
        ("trie", RangeDesign::default(), 846),
        ("trie-leaf-bits", create_trie_design(14, 24, 255, 5), 544),
        ("hashed", create_hashed_design(96, 12), 750),
    ];
    for (name, design, expected_pass_count) in cases {
        let path = format!("{}/tests/range/fixtures/{name}.bin", env!("CARGO_MANIFEST_DIR"));
        let blob = std::fs::read(path).unwrap();
        assert!(BuiltFilter::new(&keys, &design).blob == blob, "{name}");
        let outline = RangeOutline::read(&blob).unwrap();
        outline.verify(&blob).unwrap();
        assert_eq!((outline.design(), outline.hasher()), (&design, HASHER));
        let filter = outline.load(&blob, outline.layout().curve()[4].0).unwrap();
        let count_passing = |keys: &[Key]| {
            keys.iter().filter(|key| filter.may_overlap((Included(key), Included(key)))).count()
        };
        assert_eq!(count_passing(&keys), keys.len(), "{name}");
        assert_eq!(count_passing(&other_keys), expected_pass_count, "{name}");
    }
}
