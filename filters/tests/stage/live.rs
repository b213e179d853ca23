//! The Bloom filter that is queried while it fills.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Acquire, Release};

use tamis_filters::{LiveBloom, StageKind, StageShape};

use crate::{assert_rate, generate_hashes};

#[test]
fn a_reader_sees_every_published_hash() {
    let (keys, bloom, published) =
        (generate_hashes(1, 100_000), LiveBloom::new(125_000), AtomicUsize::new(0));
    std::thread::scope(|scope| {
        scope.spawn(|| {
            for (index, &hash) in keys.iter().enumerate() {
                bloom.insert(hash);
                published.store(index + 1, Release);
            }
        });
        let mut seen = 0;
        while seen < keys.len() {
            let count = published.load(Acquire);
            assert!(keys[seen..count].iter().all(|&hash| bloom.may_contain(hash)));
            seen = count;
        }
    });
    let passed =
        generate_hashes(2, 200_000).into_iter().filter(|&hash| bloom.may_contain(hash)).count();
    let rate = StageShape::estimate(StageKind::BlockedBloom, 100_000).false_positive_rate(125_000);
    assert_rate(passed, 200_000, rate, 0.03, "live");
}

#[test]
fn zero_byte_live_bloom_has_one_block() {
    let bloom = LiveBloom::new(0);
    assert!(!bloom.may_contain(u64::MAX));
    bloom.insert(u64::MAX);
    assert!(bloom.may_contain(u64::MAX));
}
