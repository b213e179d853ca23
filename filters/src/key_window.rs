//! Keys as integers, for searches that would otherwise compare byte strings.

use crate::key::{common_prefix_bytes, word_at};

/// Maps keys to numbers, by the eight bytes after a common prefix. A greater key never has a
/// smaller number.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct KeyWindow {
    pub prefix: Box<[u8]>,
}

impl KeyWindow {
    /// The window just after the longest prefix of all `keys`.
    pub fn after_prefix_of(keys: &[&[u8]]) -> Self {
        let first = keys.first().copied().unwrap_or_default();
        let prefix =
            keys.iter().fold(first, |prefix, key| &prefix[..common_prefix_bytes(prefix, key)]);
        Self { prefix: prefix.into() }
    }

    #[inline]
    pub fn position(&self, key: &[u8]) -> u64 {
        if common_prefix_bytes(&self.prefix, key) < self.prefix.len() {
            return if *key < *self.prefix { 0 } else { u64::MAX };
        }
        word_at(key, self.prefix.len())
    }
}
