//! The hashes that a filter stores for each key, which determine the queries that it supports.

use std::sync::Arc;

use slatedb::bytes::Bytes;
use slatedb::{FilterTarget, PrefixExtractor, PrefixTarget};
use tamis_filters::{HashKind, KeyHasher};

/// Two seeds, so that a stored prefix does not let the equal whole key pass.
const KEY_HASHER: KeyHasher = KeyHasher::new(HashKind::Xxh3, 0);
const PREFIX_HASHER: KeyHasher = KeyHasher::new(HashKind::Xxh3, 1);

#[derive(Clone)]
pub(crate) struct HashScheme {
    pub(crate) whole_keys: bool,
    pub(crate) prefix_extractor: Option<Arc<dyn PrefixExtractor>>,
}

impl HashScheme {
    /// The policy name. SlateDB decodes a stored filter only with a policy of the same name, so it
    /// encodes every setting that affects the stored hashes. The number is the version of the
    /// hashers.
    pub(crate) fn name(&self) -> String {
        let keys = if self.whole_keys { "keys" } else { "no-keys" };
        match &self.prefix_extractor {
            Some(extractor) => format!("tamis-ribbon-1:{keys}:prefix={}", extractor.name()),
            None => format!("tamis-ribbon-1:{keys}"),
        }
    }

    pub(crate) fn hash_key(&self, key: &[u8]) -> Option<u64> {
        self.whole_keys.then(|| KEY_HASHER.hash(key))
    }

    pub(crate) fn hash_stored_prefix(&self, key: &Bytes) -> Option<u64> {
        self.hash_prefix(&PrefixTarget::Point(key.clone()))
    }

    /// The hash that is in the filter if any key matches `target`. `None` if the query is
    /// unsupported.
    pub(crate) fn hash_query_target(&self, target: &FilterTarget) -> Option<u64> {
        match target {
            FilterTarget::Point(key) if self.whole_keys => self.hash_key(key),
            _ => self.hash_prefix(&target.as_prefix_target()?),
        }
    }

    /// Panics, as the extractor's contract specifies, if the prefix length exceeds the target's.
    fn hash_prefix(&self, target: &PrefixTarget) -> Option<u64> {
        let (PrefixTarget::Point(bytes) | PrefixTarget::Prefix(bytes)) = target;
        Some(PREFIX_HASHER.hash(&bytes[..self.prefix_extractor.as_ref()?.prefix_len(target)?]))
    }
}
