//! Collecting a table's hashes and solving its ribbon.

use std::sync::Arc;

use slatedb::{Filter, FilterBuilder, RowEntry};
use tamis_filters::{StageKind, StoredStage, build_stage};

use crate::filter::RibbonFilter;
use crate::hash_scheme::HashScheme;

/// Below this size, header and checksum overhead makes a ribbon worse than a Bloom filter.
const MIN_FILTER_BYTES: usize = 512;

/// The maximum serialized size of a filter over `hash_count` hashes.
pub(crate) fn max_filter_bytes(hash_count: usize, bits_per_key: u32) -> usize {
    (hash_count.saturating_mul(bits_per_key as usize) / 8).max(MIN_FILTER_BYTES)
}

pub(crate) struct RibbonBuilder {
    hash_scheme: HashScheme,
    bits_per_key: u32,
    key_hashes: Vec<u64>,
    prefix_hashes: Vec<u64>,
}

impl RibbonBuilder {
    pub(crate) fn new(hash_scheme: HashScheme, bits_per_key: u32) -> Self {
        Self { hash_scheme, bits_per_key, key_hashes: Vec::new(), prefix_hashes: Vec::new() }
    }
}

/// Entries come in key order, so the versions of a key and the keys of a prefix are adjacent.
fn push_deduplicated(hashes: &mut Vec<u64>, hash: Option<u64>) {
    if hash != hashes.last().copied() {
        hashes.extend(hash);
    }
}

impl FilterBuilder for RibbonBuilder {
    /// Tombstones and merge operands count like values.
    fn add_entry(&mut self, entry: &RowEntry) {
        push_deduplicated(&mut self.key_hashes, self.hash_scheme.hash_key(&entry.key));
        push_deduplicated(&mut self.prefix_hashes, self.hash_scheme.hash_stored_prefix(&entry.key));
    }

    fn build(&mut self) -> Arc<dyn Filter> {
        let mut hashes = std::mem::take(&mut self.key_hashes);
        hashes.append(&mut self.prefix_hashes);
        let allowed_bytes = max_filter_bytes(hashes.len(), self.bits_per_key) as u64;
        let (mut all_planes, mut bytes) = (Vec::new(), Vec::new());
        build_stage(StageKind::Ribbon, &hashes, 0, 0, &mut all_planes);
        let written = StoredStage::parse(&all_planes)
            .and_then(|stage| stage.write_within(allowed_bytes, &mut bytes));
        // With no bytes the filter answers "maybe".
        let bytes = written.map_or(&[][..], |()| &bytes);
        Arc::new(RibbonFilter::decode(bytes, self.hash_scheme.clone()))
    }
}
