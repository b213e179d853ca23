//! The identity and the options that a store persists.

use serde::{Deserialize, Serialize};
use tamis_filters::{FilterKind, HashKind, KeyHasher};

use crate::base::clock::to_ttl_millis;
use crate::base::compression::Compression;
use crate::base::envelope::NEVER;
use crate::base::options::{
    Allocation, CompactionStyle, FilterBudget, KeyspaceOptions, Options, PrefixLength,
};

/// The name of the keyspace that every store has, and that the methods of [`Db`](crate::Db) use.
pub const DEFAULT_KEYSPACE: &str = "default";
pub(crate) const DEFAULT_KEYSPACE_ID: u32 = 0;
const DEFAULT_LARGE_VALUE_BYTES: usize = 4096;

/// The random values that are drawn when a store is created.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) struct StoreIdentity {
    pub store: u64,
    /// The low half, then the high one. Few JSON parsers accept 128-bit numbers.
    pub hash_seed: [u64; 2],
}

impl StoreIdentity {
    /// Returns the identity that is written into table or log `number`, so that a file from another
    /// store or with another number is never taken for it.
    pub fn get_file_identity(&self, number: u64) -> u64 {
        self.store.wrapping_add(number)
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct StoreSettings {
    pub filter_budget: FilterBudget,
    /// Whether `filter_budget` has been chosen, and so is a cap within a memory limit.
    #[serde(default = "is_budget_set_in_format_1")]
    pub is_filter_budget_set: bool,
    pub filter_kind: FilterKind,
    pub allocation: Allocation,
    pub keyed_hash: bool,
    pub compaction: CompactionStyle,
}

/// Format 1 does not tell a chosen budget from the default.
fn is_budget_set_in_format_1() -> bool {
    true
}

impl StoreSettings {
    pub fn with_overrides(self, options: &Options) -> Self {
        Self {
            filter_budget: options.filter_budget.unwrap_or(self.filter_budget),
            is_filter_budget_set: self.is_filter_budget_set || options.filter_budget.is_some(),
            filter_kind: options.filter_kind.unwrap_or(self.filter_kind),
            allocation: options.allocation.unwrap_or(self.allocation),
            keyed_hash: options.keyed_hash.unwrap_or(self.keyed_hash),
            compaction: options.compaction.unwrap_or(self.compaction),
        }
    }

    pub fn create_hasher(&self, identity: &StoreIdentity) -> KeyHasher {
        let kind = if self.keyed_hash { HashKind::SipHash } else { HashKind::Xxh3 };
        let [low, high] = identity.hash_seed.map(u128::from);
        KeyHasher::new(kind, high << 64 | low)
    }
}

/// The stored settings of a keyspace, which [`KeyspaceOptions`] change.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct KeyspaceSettings {
    /// How new tables are compressed.
    pub compression: Compression,
    /// As it was set.
    pub prefix_length: PrefixLength,

    /// The default time to live of writes, in milliseconds.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ttl_millis: Option<u64>,
    /// The length from which a value goes to a blob file, or `None` for the default.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub large_value_bytes: Option<u32>,
}

impl KeyspaceSettings {
    pub(crate) fn with_overrides(self, options: &KeyspaceOptions) -> Self {
        Self {
            compression: options.compression.unwrap_or(self.compression),
            prefix_length: options.prefix_length.unwrap_or(self.prefix_length),
            ttl_millis: (options.ttl.map(to_ttl_millis).or(self.ttl_millis))
                .filter(|&millis| millis < NEVER),
            large_value_bytes: (options.large_value_bytes)
                .map(|bytes| bytes.try_into().unwrap_or(u32::MAX))
                .or(self.large_value_bytes),
        }
    }

    /// The length from which a value goes to a blob file.
    pub(crate) fn min_blob_bytes(&self) -> usize {
        self.large_value_bytes.map_or(DEFAULT_LARGE_VALUE_BYTES, |bytes| bytes as usize)
    }
}
