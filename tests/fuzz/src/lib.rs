//! Shared helpers of the fuzz targets.

use tamis_filters::{FilterBuilder, FilterKind, HashKind, KeyHasher, Models, StoredFilter};

/// Creates a builder with a fixed hash seed, so that failures are reproducible.
pub fn create_builder<'a>(kind: FilterKind) -> FilterBuilder<'a> {
    FilterBuilder::new(KeyHasher::new(HashKind::Xxh3, 1), kind)
}

/// Builds a filter, loads it within `bytes`, and panics on a false negative for `keys`.
pub fn assert_no_false_negatives(builder: FilterBuilder, keys: &[&[u8]], bytes: u64) {
    let blob = builder.bytes(bytes).build(keys);
    let stored = StoredFilter::parse(&blob, &Models::default()).unwrap();
    let filter = stored.load(&stored.layout().sized_with_model(bytes)).unwrap();
    assert!(filter.resident_bytes() <= bytes);
    assert!(keys.iter().all(|key| filter.may_contain(key)));
}
