//! The `FilterPolicy` implementation.

use std::sync::Arc;

use slatedb::{Filter, FilterBuilder, FilterPolicy, PrefixExtractor};

use crate::builder::{RibbonBuilder, max_filter_bytes};
use crate::filter::RibbonFilter;
use crate::hash_scheme::HashScheme;

/// A ribbon filter for each table, in place of SlateDB's `BloomFilterPolicy`.
#[derive(Clone)]
pub struct RibbonFilterPolicy {
    bits_per_key: u32,
    hash_scheme: HashScheme,
    name: String,
}

impl RibbonFilterPolicy {
    /// Filters of whole keys, in at most `bits_per_key` with every byte counted, or 512 bytes if
    /// that is more. Each bit halves the false positives, up to 24.
    pub fn new(bits_per_key: u32) -> Self {
        Self::with_hash_scheme(
            HashScheme { whole_keys: true, prefix_extractor: None },
            bits_per_key,
        )
    }

    /// Also stores each key's prefix, so that prefix scans skip tables. A prefix counts as a key.
    #[must_use]
    pub fn with_prefix_extractor(self, extractor: Arc<dyn PrefixExtractor>) -> Self {
        Self::with_hash_scheme(
            HashScheme { prefix_extractor: Some(extractor), ..self.hash_scheme },
            self.bits_per_key,
        )
    }

    /// With `false`, only prefixes are stored, and a get is filtered by its key's prefix.
    #[must_use]
    pub fn with_whole_key_filtering(self, enabled: bool) -> Self {
        Self::with_hash_scheme(
            HashScheme { whole_keys: enabled, ..self.hash_scheme },
            self.bits_per_key,
        )
    }

    fn with_hash_scheme(hash_scheme: HashScheme, bits_per_key: u32) -> Self {
        Self { bits_per_key, name: hash_scheme.name(), hash_scheme }
    }
}

impl FilterPolicy for RibbonFilterPolicy {
    fn name(&self) -> &str {
        &self.name
    }

    fn builder(&self) -> Box<dyn FilterBuilder> {
        Box::new(RibbonBuilder::new(self.hash_scheme.clone(), self.bits_per_key))
    }

    fn decode(&self, data: &[u8]) -> Arc<dyn Filter> {
        Arc::new(RibbonFilter::decode(data, self.hash_scheme.clone()))
    }

    fn estimate_size(&self, num_keys: usize) -> usize {
        max_filter_bytes(num_keys, self.bits_per_key)
    }

    fn supports_prefix_queries(&self) -> bool {
        self.hash_scheme.prefix_extractor.is_some()
    }
}

impl std::fmt::Debug for RibbonFilterPolicy {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("RibbonFilterPolicy").field(&self.name).field(&self.bits_per_key).finish()
    }
}
