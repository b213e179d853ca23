//! The contracts of SlateDB's filter traits.

use std::collections::HashSet;
use std::ops::Bound::Unbounded;
use std::sync::Arc;

use slatedb::{Filter, FilterPolicy, FilterQuery, RowEntry, ValueDeletable};
use tamis_slatedb::RibbonFilterPolicy;

use crate::{FixedLengthExtractor, create_prefix_policy, format_key};

pub fn encode_filter(policy: &dyn FilterPolicy, keys: impl Iterator<Item = String>) -> Vec<u8> {
    let mut builder = policy.builder();
    for key in keys {
        let (key, value) = (key.into(), ValueDeletable::Tombstone);
        builder.add_entry(&RowEntry { key, value, seq: 0, create_ts: None, expire_ts: None });
    }
    let (filter, mut bytes) = (builder.build().clamp_allocated_size(), Vec::new());
    filter.encode(&mut bytes);
    // A range filter also holds its loaded form.
    let max_size = if policy.supports_range_queries() { 2 * bytes.len() } else { bytes.len() };
    assert!((bytes.len()..=max_size).contains(&filter.size()));
    bytes
}

fn count_matches(filter: &dyn Filter, numbers: std::ops::Range<u32>) -> usize {
    numbers
        .filter(|&number| filter.might_match(&FilterQuery::point(format_key(number).into())))
        .count()
}

#[test]
fn filter_has_no_false_negatives_and_fits_the_size_estimate() {
    for bits_per_key in [0, 1, 10, 24, u32::MAX] {
        let policy = RibbonFilterPolicy::new(bits_per_key);
        for keys in [0, 1, 400, 5_000] {
            let bytes = encode_filter(&policy, (0..keys).map(format_key));
            assert!(bytes.len() <= policy.estimate_size(keys as usize));
            assert_eq!(count_matches(&*policy.decode(&bytes), 0..keys), keys as usize);
        }
    }
}

#[test]
fn duplicate_key_versions_do_not_grow_the_filter() {
    let policy = create_prefix_policy();
    let versions = (0..3_000).map(|number| format_key(number / 3));
    assert!(encode_filter(&policy, versions) == encode_filter(&policy, (0..1_000).map(format_key)));
}

#[test]
fn unsupported_queries_and_corrupt_filters_match() {
    let policy = RibbonFilterPolicy::new(10);
    let mut bytes = encode_filter(&policy, (0..1_000).map(format_key));
    let filter = policy.decode(&bytes);
    assert!(count_matches(&*filter, 1_000..2_000) < 15);
    assert!(filter.might_match(&FilterQuery::prefix("other".into())));
    assert!(filter.might_match(&FilterQuery::range(Unbounded, Unbounded)));
    assert!(!policy.supports_prefix_queries() && !policy.supports_range_queries());

    let empty_policy = policy.clone().with_whole_key_filtering(false);
    assert_eq!(
        count_matches(
            &*empty_policy.decode(&encode_filter(&empty_policy, (0..9).map(format_key))),
            0..100
        ),
        100
    );
    bytes[500] ^= 1;
    for corrupt in [&bytes[..], &bytes[..400], &[]] {
        assert_eq!(count_matches(&*policy.decode(corrupt), 0..2_000), 2_000);
    }
}

#[test]
fn without_whole_keys_a_get_is_filtered_by_its_prefix() {
    let policy = create_prefix_policy().with_whole_key_filtering(false);
    let keys = (0..1_000).map(|number| format_key(number) + "/a").chain(["short".into()]);
    let filter = policy.decode(&encode_filter(&policy, keys));
    assert_eq!(count_matches(&*filter, 0..1_000), 1_000);
    assert!(count_matches(&*filter, 1_000..2_000) < 15);
    assert!(filter.might_match(&FilterQuery::point("short".into())));
}

#[test]
fn policy_name_depends_on_hash_scheme_but_not_on_size() {
    let policies = [
        RibbonFilterPolicy::new(10),
        create_prefix_policy(),
        create_prefix_policy().with_whole_key_filtering(false),
        create_prefix_policy().with_prefix_extractor(Arc::new(FixedLengthExtractor("four", 4))),
    ];
    assert_eq!(policies.iter().map(FilterPolicy::name).collect::<HashSet<_>>().len(), 4);
    assert_eq!(RibbonFilterPolicy::new(5).name(), "tamis-ribbon-1:keys");
}
