//! A range filter in memory.

use std::sync::Arc;

use super::hash_entry;
use super::hashed::HashedParameters;
use super::query::{KeyBounds, KeyLengths, RangeQuery};
use super::trie::Trie;
use crate::stage::heap_bytes;
use crate::{KeyHasher, Stage};

/// A resident range filter. It never changes, and a clone shares its memory.
#[derive(Clone)]
pub struct RangeFilter {
    pub(super) loaded: Option<LoadedFilter>,
}

#[derive(Clone)]
pub(super) struct LoadedFilter {
    pub structure: LoadedStructure,
    pub stage: Stage,
    pub hasher: KeyHasher,
    pub key_lengths: KeyLengths,
    pub build_id: u64,
}

#[derive(Clone)]
pub(super) enum LoadedStructure {
    /// There are no keys.
    Empty,
    Hashed(HashedParameters),
    Trie {
        /// The coder, then the nodes.
        bytes: Arc<[u8]>,
        coder_bytes: u32,
        node_bits: u64,
        leaf_bits: u8,
    },
}

impl RangeFilter {
    /// The filter of no bytes, which answers "maybe" for every range that can contain a key.
    pub const fn maybe() -> Self {
        Self { loaded: None }
    }

    /// `false` only if no stored key is within `bounds`. Reversed bounds contain no key.
    #[inline]
    pub fn may_overlap(&self, bounds: KeyBounds) -> bool {
        self.evaluate_query(&RangeQuery::from_bounds(bounds))
    }

    /// `false` only if no stored key starts with `prefix`.
    pub fn may_contain_prefix(&self, prefix: &[u8]) -> bool {
        self.evaluate_query(&RangeQuery::from_prefix(prefix))
    }

    fn evaluate_query(&self, query: &RangeQuery) -> bool {
        self.loaded.as_ref().is_none_or(|loaded| loaded.may_overlap(query)) && !query.is_empty()
    }

    /// Every heap byte that the filter holds.
    pub fn resident_bytes(&self) -> u64 {
        self.loaded.as_ref().map_or(0, |loaded| {
            let trie_bytes = match &loaded.structure {
                LoadedStructure::Trie { bytes, .. } => heap_bytes(bytes.len() as u64),
                _ => 0,
            };
            trie_bytes + loaded.stage.resident_bytes()
        })
    }
}

impl LoadedFilter {
    #[inline(always)]
    fn may_overlap(&self, query: &RangeQuery) -> bool {
        let Self { structure, stage, hasher, key_lengths, .. } = self;
        match *structure {
            LoadedStructure::Empty => false,
            LoadedStructure::Hashed(parameters) => {
                parameters.may_overlap(query, *key_lengths, hasher, |hash| stage.retrieve(hash))
            }
            LoadedStructure::Trie { ref bytes, coder_bytes, node_bits, leaf_bits } => {
                let (coder, nodes) = bytes.split_at(coder_bytes as usize);
                let retrieve = |position| stage.retrieve(hash_entry(hasher, 0, position));
                Trie { coder, nodes, node_bits, leaf_bits }.may_overlap(
                    query,
                    *key_lengths,
                    retrieve,
                )
            }
        }
    }
}

impl std::fmt::Debug for RangeFilter {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("RangeFilter").field("resident_bytes", &self.resident_bytes()).finish()
    }
}
