//! The policies by themselves, and in SlateDB on a local object store.
#![cfg(test)]

mod cache;
mod contract;
mod database;
mod ranges;
mod store;

use std::sync::Arc;

use slatedb::{PrefixExtractor, PrefixTarget};
use tamis_slatedb::RibbonFilterPolicy;

/// Even numbers are stored, so that absent keys fall within a table's range.
fn format_key(number: u32) -> String {
    format!("{number:08}")
}

/// Extracts a prefix of a fixed length. The fields are the name and the length.
struct FixedLengthExtractor(&'static str, usize);

impl PrefixExtractor for FixedLengthExtractor {
    fn name(&self) -> &str {
        self.0
    }

    fn prefix_len(&self, target: &PrefixTarget) -> Option<usize> {
        let (PrefixTarget::Point(bytes) | PrefixTarget::Prefix(bytes)) = target;
        (bytes.len() >= self.1).then_some(self.1)
    }
}

fn create_prefix_policy() -> RibbonFilterPolicy {
    RibbonFilterPolicy::new(10).with_prefix_extractor(Arc::new(FixedLengthExtractor("eight", 8)))
}
