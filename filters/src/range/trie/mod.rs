//! The trie structure, for ranges of any length.
//!
//! An order-preserving code turns each key into a bit string. A binary trie of those strings is pruned
//! where the keys are separated, or are spread evenly enough for an Elias-Fano bucket. The ribbon maps
//! the position of each key in the trie to the next bits of its code, highest bit first.

mod bits;
mod code;
mod coder;
mod coder_training;
mod key_buffer;
mod node;
mod plan;
mod search;
mod writer;

use serde::{Deserialize, Serialize};

pub(super) use key_buffer::KeyBuffer;
pub(super) use search::Trie;
pub(super) use writer::{BuiltTrie, CodedKeys};

use super::VALUE_BITS;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct TrieParameters {
    /// Keys are truncated to this length.
    pub key_bytes: u8,
    /// The number of resident planes that the pruning is optimized for.
    pub planes: u8,
    /// The trie bits that it is worth to separate two keys that `planes` planes do not.
    pub separation_bits: u8,
    /// Code bits that each leaf stores in the trie, before those of the planes. They use memory beyond
    /// the last plane, so a trie that has them has no buckets.
    pub leaf_bits: u8,
}

impl TrieParameters {
    pub fn is_valid(self) -> bool {
        self.key_bytes > 0 && u32::from(self.planes) <= VALUE_BITS
    }
}

/// Converts between the code bits after a leaf and a ribbon value, whose lowest bit is resident first.
#[inline(always)]
fn reverse_value(bits: u32) -> u32 {
    bits.reverse_bits() >> (u32::BITS - VALUE_BITS)
}
