//! The hashed structure, for short ranges and for prefixes of one length.
//!
//! Keys are padded with zeros and truncated to a *prefix* of `prefix_bits`. A *block* is the set of
//! prefixes that differ only in their last `offset_bits`. The ribbon maps the hash of a block to the
//! offset of its only prefix, lowest bit first, so `k` planes give the offset modulo `2^k`. A block
//! with several prefixes has the value [`SPLIT_VALUE`], and is divided into 16 smaller blocks.

use serde::{Deserialize, Serialize};

use super::query::{KeyLengths, RangeQuery, UpperKind};
use super::{MAX_VALUE, VALUE_BITS, hash_entry};
use crate::KeyHasher;
use crate::key::word_at;
use crate::ribbon::{Retrieved, ValueEntry};

/// The offset bits that a block loses when it is split.
pub(super) const SPLIT_BITS: u32 = 4;
/// The value of a split block. It may also be an offset, so a query tests both meanings.
pub(super) const SPLIT_VALUE: u32 = MAX_VALUE;
/// A range that needs more ribbon lookups than this passes.
pub(super) const MAX_LOOKUP_COUNT: u64 = 40;
pub(super) const MAX_PREFIX_BITS: u32 = 8 << 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct HashedParameters {
    pub prefix_bits: u32,
    pub offset_bits: u32,
}

/// A key's prefix. `word` has its last eight bytes, or all if there are fewer. `head` has the bytes
/// before those, without trailing zeros, so that equal padded prefixes are equal.
#[derive(Clone, Copy)]
pub(super) struct Prefix<'a> {
    pub head: &'a [u8],
    pub word: u64,
}

/// The prefixes with `head` and a word in `first..=last`.
#[derive(Clone, Copy)]
pub(super) struct PrefixRange<'a> {
    pub head: &'a [u8],
    pub first: u64,
    pub last: u64,
}

impl HashedParameters {
    pub fn is_valid(self) -> bool {
        (1..=MAX_PREFIX_BITS).contains(&self.prefix_bits)
            && self.offset_bits <= VALUE_BITS
            && self.offset_bits.is_multiple_of(SPLIT_BITS)
    }

    /// The leading bytes of a key that determine its prefix.
    #[inline(always)]
    pub fn key_bytes(self) -> usize {
        self.prefix_bits.div_ceil(8) as usize
    }

    #[inline(always)]
    fn head_bytes(self) -> usize {
        self.key_bytes().saturating_sub(size_of::<u64>())
    }

    /// The low bits of the eight bytes after the head that are not part of a prefix.
    #[inline(always)]
    fn unused_bits(self) -> u32 {
        u64::BITS + 8 * self.head_bytes() as u32 - self.prefix_bits
    }

    #[inline(always)]
    pub fn get_prefix(self, key: &[u8]) -> Prefix<'_> {
        let mut head = &key[..self.head_bytes().min(key.len())];
        while let [rest @ .., 0] = head {
            head = rest;
        }
        Prefix { head, word: word_at(key, self.head_bytes()) >> self.unused_bits() }
    }

    /// The prefixes that stored keys in `query` can have. `None` if their heads differ.
    #[inline(always)]
    pub fn get_prefix_range<'a>(
        self,
        query: &RangeQuery<'a>,
        lengths: KeyLengths,
    ) -> Option<PrefixRange<'a>> {
        let (lower, upper) = (self.get_prefix(query.lower), self.get_prefix(query.upper));
        if self.head_bytes() > 0 && lower.head != upper.head {
            return None;
        }
        // If prefixes are whole keys, the only key with the lower bound's prefix may precede it.
        let skips_lower = u64::from(self.prefix_bits / 8) >= lengths.max_bytes
            && query.lower.len() as u64 + u64::from(query.is_lower_excluded) > lengths.max_bytes;
        let last = match query.upper_kind {
            UpperKind::Included => upper.word,
            UpperKind::Excluded => {
                upper.word.saturating_sub(self.is_first_of_prefix(query.upper, lengths).into())
            }
            UpperKind::Prefix => {
                let word_bytes = query.upper.len().checked_sub(self.head_bytes())?.min(8);
                upper.word | u64::MAX.unbounded_shr(8 * word_bytes as u32) >> self.unused_bits()
            }
        };
        Some(PrefixRange {
            head: lower.head,
            first: lower.word.saturating_add(skips_lower.into()),
            last,
        })
    }

    /// Whether no stored key before `key` can have its prefix. Padding makes the prefixes of `a` and
    /// `a\0` equal.
    #[inline(always)]
    fn is_first_of_prefix(self, key: &[u8], lengths: KeyLengths) -> bool {
        let after_word = key.get(self.head_bytes() + size_of::<u64>()..).unwrap_or_default();
        word_at(key, self.head_bytes()).trailing_zeros() >= self.unused_bits()
            && after_word.iter().all(|&byte| byte == 0)
            && (key.len() as u64 <= lengths.min_bytes || key.last() != Some(&0))
    }

    /// `retrieve` returns the value for a hash.
    #[inline]
    pub fn may_overlap(
        self,
        query: &RangeQuery,
        lengths: KeyLengths,
        hasher: &KeyHasher,
        retrieve: impl Fn(u64) -> Retrieved,
    ) -> bool {
        self.get_prefix_range(query, lengths).is_none_or(|PrefixRange { head, first, last }| {
            let head_hash = hash_head(hasher, head);
            let get_value =
                |offset_bits, block| retrieve(hash_block(hasher, head_hash, offset_bits, block));
            let mut remaining_lookups = MAX_LOOKUP_COUNT;
            first <= last
                && search_blocks(
                    (first, last),
                    self.offset_bits,
                    &mut remaining_lookups,
                    &get_value,
                )
        })
    }
}

#[inline(always)]
fn hash_head(hasher: &KeyHasher, head: &[u8]) -> u64 {
    if head.is_empty() { 0 } else { hasher.hash(head) }
}

#[inline(always)]
fn hash_block(hasher: &KeyHasher, head_hash: u64, offset_bits: u32, block: u64) -> u64 {
    hash_entry(hasher, head_hash ^ u64::from(offset_bits), block)
}

/// The part of `first..=last` that is in `block`.
#[inline(always)]
pub(super) fn clamp_to_block(
    (first, last): (u64, u64),
    block: u64,
    offset_bits: u32,
) -> (u64, u64) {
    let start = block << offset_bits;
    (first.max(start), last.min(start | ((1 << offset_bits) - 1)))
}

/// Whether a word in `first..=last`, which is within one block, has an offset that matches `retrieved`.
#[inline(always)]
pub(super) fn matches_offset(
    (first, last): (u64, u64),
    offset_bits: u32,
    retrieved: Retrieved,
) -> bool {
    let first_offset = first as u32 & ((1 << offset_bits) - 1);
    u64::from(retrieved.value.wrapping_sub(first_offset) & retrieved.mask()) <= last - first
}

fn search_blocks(
    words: (u64, u64),
    offset_bits: u32,
    remaining_lookups: &mut u64,
    get_value: &impl Fn(u32, u64) -> Retrieved,
) -> bool {
    let first_block = words.0 >> offset_bits;
    let later_block_count = (words.1 >> offset_bits) - first_block;
    if later_block_count >= *remaining_lookups {
        return true;
    }
    *remaining_lookups -= later_block_count + 1;
    (0..later_block_count + 1).any(|index| {
        let words = clamp_to_block(words, first_block + index, offset_bits);
        let retrieved = get_value(offset_bits, first_block + index);
        matches_offset(words, offset_bits, retrieved)
            || offset_bits > 0
                && retrieved.value == SPLIT_VALUE & retrieved.mask()
                && search_blocks(words, offset_bits - SPLIT_BITS, remaining_lookups, get_value)
    })
}

/// Turns ascending keys into ribbon entries.
pub(super) struct HashedBuilder {
    parameters: HashedParameters,
    hasher: KeyHasher,
    head: Vec<u8>,
    pending: Option<PendingPrefix>,
    entries: Vec<ValueEntry>,
}

/// The last prefix, whose block size depends on the next one.
struct PendingPrefix {
    head_hash: u64,
    word: u64,
    /// The smallest `offset_bits` at which it shares a block with the previous prefix.
    shared_offset_bits: u32,
}

impl HashedBuilder {
    pub fn new(parameters: HashedParameters, hasher: KeyHasher) -> Self {
        Self { parameters, hasher, head: Vec::new(), pending: None, entries: Vec::new() }
    }

    pub fn add_key(&mut self, key: &[u8]) {
        let Prefix { head, word } = self.parameters.get_prefix(key);
        let (head_hash, shared_offset_bits) = match &self.pending {
            Some(pending) if self.head == head => {
                (pending.head_hash, (pending.word ^ word).bit_width())
            }
            _ => {
                head.clone_into(&mut self.head);
                (hash_head(&self.hasher, head), u32::MAX)
            }
        };
        if shared_offset_bits > 0 {
            self.write_pending(shared_offset_bits);
            self.pending = Some(PendingPrefix { head_hash, word, shared_offset_bits });
        }
    }

    fn write_pending(&mut self, next_shared_offset_bits: u32) {
        let Some(PendingPrefix { head_hash, word, shared_offset_bits }) = self.pending.take()
        else {
            return;
        };
        for offset_bits in (0..=self.parameters.offset_bits).rev().step_by(SPLIT_BITS as usize) {
            // The first prefix of a block writes its entry.
            if offset_bits >= shared_offset_bits {
                continue;
            }
            let hash = hash_block(&self.hasher, head_hash, offset_bits, word >> offset_bits);
            if offset_bits < next_shared_offset_bits {
                self.entries
                    .push(ValueEntry { hash, value: word as u32 & ((1 << offset_bits) - 1) });
                return;
            }
            self.entries.push(ValueEntry { hash, value: SPLIT_VALUE });
        }
    }

    pub fn entry_count(&self) -> usize {
        self.entries.len()
    }

    pub fn finish(mut self) -> Vec<ValueEntry> {
        self.write_pending(u32::MAX);
        self.entries
    }
}
