//! Scans of SlateDB with the range filter policy.

use std::ops::Bound::Included;
use std::ops::Range;
use std::sync::Arc;

use slatedb::{BloomFilterPolicy, FilterPolicy, FilterQuery, WriteBatch};
use tamis_slatedb::{RangeDesign, RangeFilterPolicy, RibbonFilterPolicy};

use crate::contract::encode_filter;
use crate::database::count_entries;
use crate::store::StoreFixture;
use crate::{FixedLengthExtractor, create_prefix_policy, format_key};

/// One fewer than start a compaction.
const TABLE_COUNT: u64 = 3;
const TABLE_KEY_COUNT: u64 = 5_000;
const SCAN_COUNT: u64 = 500;
const BITS_PER_KEY: u32 = 14;

/// Distinct integers that are spread over `0..2^63`.
fn scramble_index(index: u64) -> u64 {
    let mix = |value: u64| (value ^ value >> 31).wrapping_mul(0x9E37_79B9_7F4A_7C15);
    mix(mix(index + 1)) >> 1
}

/// Ranges of 1 to 16 integers, at random or directly after stored keys.
fn generate_empty_ranges(
    indices: Range<u64>,
    is_beside_key: bool,
) -> impl Iterator<Item = Range<[u8; 8]>> {
    indices.map(move |index| {
        let start = match is_beside_key {
            true => scramble_index(scramble_index(index) % (TABLE_COUNT * TABLE_KEY_COUNT)) + 1,
            false => scramble_index(index + (1 << 32)),
        };
        start.to_be_bytes()..(start + 1 + index % 16).to_be_bytes()
    })
}

/// The data blocks that empty scans read.
#[derive(Clone, Copy, Debug)]
struct BlockReads {
    random: u64,
    beside_keys: u64,
}

async fn count_block_reads(store: &StoreFixture, indices: Range<u64>) -> BlockReads {
    let count_reads = async |is_beside_key| {
        store.cache.take_block_miss_count();
        for range in generate_empty_ranges(indices.clone(), is_beside_key) {
            assert_eq!(count_entries(store.db.scan(range).await.unwrap()).await, 0);
        }
        store.cache.take_block_miss_count()
    };
    BlockReads { random: count_reads(false).await, beside_keys: count_reads(true).await }
}

async fn write_table(store: &StoreFixture, table_index: u64) {
    let mut batch = WriteBatch::new();
    for index in table_index * TABLE_KEY_COUNT..(table_index + 1) * TABLE_KEY_COUNT {
        batch.put(scramble_index(index).to_be_bytes(), "value");
    }
    store.write_table(batch).await;
}

/// Scans overlapping tables that were written before any scan, and then the result of their compaction.
async fn measure_policy(policy: Arc<dyn FilterPolicy>) -> [BlockReads; 2] {
    let store = StoreFixture::create(policy.clone()).await;
    for table_index in 0..TABLE_COUNT {
        write_table(&store, table_index).await;
    }
    let store = store.reopen(vec![policy.clone()]).await;
    let flushed = count_block_reads(&store, 0..SCAN_COUNT).await;
    write_table(&store, TABLE_COUNT).await;
    store.wait_for_compaction().await;
    let store = store.reopen(vec![policy.clone()]).await;
    assert!(store.db.manifest().l0().is_empty());
    let compacted = count_block_reads(&store, SCAN_COUNT..2 * SCAN_COUNT).await;

    for index in (0..TABLE_COUNT * TABLE_KEY_COUNT).step_by(97) {
        let key = scramble_index(index);
        let range = (key - index % 5).to_be_bytes()..(key + 1 + index % 7).to_be_bytes();
        assert_eq!(count_entries(store.db.scan(range).await.unwrap()).await, 1);
    }
    let (name, filter_bytes) = (policy.name(), store.list_filter_sizes());
    println!(
        "{name}: flushed {flushed:?}, compacted {compacted:?} with {filter_bytes:?} filter bytes"
    );
    [flushed, compacted]
}

#[tokio::test]
async fn empty_short_ranges_read_twenty_times_fewer_blocks_than_with_bloom_filters() {
    // Keys and prefixes each take half of the bits. SlateDB uses the prefixes only in `scan_prefix`.
    let extractor = Arc::new(FixedLengthExtractor("seven", 7));
    let bloom = BloomFilterPolicy::new(BITS_PER_KEY / 2).with_prefix_extractor(extractor);
    let [bloom_flushed, bloom_compacted] = measure_policy(Arc::new(bloom)).await;
    let [flushed, compacted] = measure_policy(Arc::new(RangeFilterPolicy::new(BITS_PER_KEY))).await;
    assert!(20 * flushed.random < bloom_flushed.random);
    assert!(20 * compacted.random < bloom_compacted.random);
    assert!(20 * compacted.beside_keys < bloom_compacted.beside_keys);
}

#[tokio::test]
async fn gets_and_prefix_scans_are_correct_after_deletes_and_compaction() {
    let range_policy: Arc<dyn FilterPolicy> = Arc::new(RangeFilterPolicy::new(BITS_PER_KEY));
    let generate_keys = |numbers: Range<u32>| numbers.map(|number| format_key(30 * number));
    let mut store = StoreFixture::create(range_policy.clone()).await;
    store.put_table(generate_keys(0..2_000)).await;
    let mut deletions = WriteBatch::new();
    generate_keys(0..1_000).for_each(|key| deletions.delete(key));
    store.write_table(deletions).await;
    assert_eq!(
        count_entries(store.db.scan(format_key(0)..format_key(30_001)).await.unwrap()).await,
        1
    );
    // Four tables start a compaction.
    for _ in 0..2 {
        store.put_table(generate_keys(1_500..2_000)).await;
    }
    store.wait_for_compaction().await;

    // A policy that supports prefixes makes SlateDB pass prefixes to the range filter too.
    let other_policies: [Arc<dyn FilterPolicy>; 2] =
        [Arc::new(RibbonFilterPolicy::new(10)), Arc::new(create_prefix_policy())];
    for other_policy in other_policies {
        store = store.reopen(vec![other_policy, range_policy.clone()]).await;
        for (number, expected) in
            (3_001..3_300).map(|number| (number, usize::from(number % 3 == 0)))
        {
            let scan = store.db.scan_prefix(format!("{number:07}"), ..).await.unwrap();
            assert_eq!(count_entries(scan).await, expected);
        }
        assert!(store.cache.take_block_miss_count() < 130);
        assert_eq!(store.count_found(generate_keys(0..2_000)).await, 1_000);
    }
}

#[test]
fn filters_fit_the_size_estimate_and_corrupt_ones_match() {
    let create_query = |number| {
        let bound = Included(format_key(number).into());
        FilterQuery::range(bound.clone(), bound)
    };
    let encode = |policy: &RangeFilterPolicy, key_count| {
        encode_filter(policy, (0..key_count).map(|number| format_key(7 * number)))
    };
    for (bits_per_key, key_count) in
        [(0, 5_000), (1, 1), (14, 0), (14, 400), (14, 5_000), (u32::MAX, 5_000)]
    {
        let default_policy = RangeFilterPolicy::new(bits_per_key);
        for policy in
            [default_policy.clone().with_design(RangeDesign::for_prefixes(8)), default_policy]
        {
            let bytes = encode(&policy, key_count);
            assert!(bytes.len() <= policy.estimate_size(key_count as usize));
            let filter = policy.decode(&bytes);
            assert!((0..key_count).all(|number| filter.might_match(&create_query(7 * number))));
        }
    }
    let policy = RangeFilterPolicy::new(BITS_PER_KEY);
    let mut bytes = encode(&policy, 1_000);
    assert!(!policy.decode(&bytes).might_match(&create_query(1)));
    bytes[500] ^= 1;
    for corrupt in [&bytes[..], &bytes[..400], &[]] {
        assert!(policy.decode(corrupt).might_match(&create_query(1)));
    }
}
