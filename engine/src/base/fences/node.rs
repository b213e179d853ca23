//! A tree node: 15 fences in one cache line.
//!
//! A node skips the prefix common to all keys that reach it, and stores the next 4 bytes of each
//! fence as an integer, the head. A slot is ambiguous if a key with the same head can be less than
//! its fence. The length and the remaining bytes (the tail) of such a fence are in the node's tail
//! record, which is stored separately.

use bytes::BufMut;
use tamis_filters::key::word_at;

use super::FANOUT;

const HEAD_BYTES: usize = 4;
/// The bit offset of the mask of ambiguous slots in word 0.
const MASK_SHIFT: usize = 16;
/// The fence length that marks an empty slot in a tail record.
const EMPTY_SLOT_LEN: u32 = u32::MAX;

/// Word 0 holds `skip_bytes` in its low 16 bits and the mask of ambiguous slots in its high 16
/// bits. Words 1 to 15 are the heads.
#[derive(Debug, Clone, Copy)]
#[repr(align(64))]
pub(super) struct Node([u32; FANOUT]);

impl Node {
    /// Builds a node and appends its tail record to `tails`.
    pub(super) fn new<'a>(
        skip_bytes: usize,
        mut fences: impl Iterator<Item = &'a [u8]>,
        tails: &mut Vec<u8>,
    ) -> Self {
        let mut words = [u32::MAX; FANOUT];
        words[0] = skip_bytes as u32;
        for slot in 1..FANOUT {
            if let Some(fence) = fences.next() {
                words[slot] = read_head(fence, skip_bytes);
                let suffix = &fence[skip_bytes..];
                // Heads are zero-padded, so "a" and "a\0" have the same head.
                if suffix.len() <= HEAD_BYTES && suffix.last() != Some(&0) {
                    continue;
                }
                tails.put_u32_le(suffix.len() as u32);
                tails.put_slice(get_tail(suffix));
            } else {
                tails.put_u32_le(EMPTY_SLOT_LEN);
            }
            words[0] |= 1 << (MASK_SHIFT + slot);
        }
        Self(words)
    }

    #[inline]
    fn skip_bytes(&self) -> usize {
        usize::from(self.0[0] as u16)
    }

    #[inline]
    fn is_ambiguous(&self, slot: usize) -> bool {
        self.0[0] >> (MASK_SHIFT + slot) & 1 != 0
    }

    /// The number of fences in the node that are at most `key`, or `None` if the head of `key`
    /// equals that of an ambiguous slot.
    #[inline(always)]
    pub(super) fn rank_by_heads(&self, key: &[u8]) -> Option<usize> {
        let head = read_head(key, self.skip_bytes());
        let is_at_most_key = |slot: usize| usize::from(self.0[slot] <= head);
        // Two rounds of three independent comparisons: branch-free, without SIMD.
        let quarter = 4 * (is_at_most_key(4) + is_at_most_key(8) + is_at_most_key(12));
        let rank = quarter
            + is_at_most_key(quarter + 1)
            + is_at_most_key(quarter + 2)
            + is_at_most_key(quarter + 3);
        let is_tie = (self.0[rank] == head) & self.is_ambiguous(rank);
        (!is_tie).then_some(rank)
    }

    /// Like [`Self::rank_by_heads`], but breaks ties with `tail_record`. Returns `None` if
    /// `tail_record` is truncated.
    pub(super) fn rank_by_tails(&self, key: &[u8], mut tail_record: &[u8]) -> Option<usize> {
        let head = read_head(key, self.skip_bytes());
        let suffix = key.get(self.skip_bytes()..).unwrap_or_default();
        for slot in 1..FANOUT {
            if self.0[slot] > head {
                return Some(slot - 1);
            }
            if self.is_ambiguous(slot) {
                let (len, remaining) = tail_record.split_first_chunk()?;
                let len = u32::from_le_bytes(*len);
                if len == EMPTY_SLOT_LEN {
                    return Some(slot - 1);
                }
                let (len, fence_tail) = (len as usize, len.saturating_sub(HEAD_BYTES as u32));
                let (fence_tail, remaining) = remaining.split_at_checked(fence_tail as usize)?;
                if self.0[slot] == head && (get_tail(suffix), suffix.len()) < (fence_tail, len) {
                    return Some(slot - 1);
                }
                tail_record = remaining;
            }
        }
        Some(FANOUT - 1)
    }

    pub(super) fn to_le_bytes(self) -> [u8; size_of::<Self>()] {
        bytemuck::cast(self.0.map(u32::to_le))
    }

    pub(super) fn from_le_bytes(bytes: &[u8; size_of::<Self>()]) -> Self {
        Self(bytemuck::cast::<_, [u32; FANOUT]>(*bytes).map(u32::from_le))
    }
}

/// Reads 4 bytes of `key` at offset `skip_bytes` as a big-endian integer, zero-padded.
#[inline(always)]
fn read_head(key: &[u8], skip_bytes: usize) -> u32 {
    match key.get(skip_bytes..skip_bytes + HEAD_BYTES).and_then(<[u8]>::first_chunk) {
        Some(word) => u32::from_be_bytes(*word),
        None => (word_at(key, skip_bytes) >> u32::BITS) as u32,
    }
}

fn get_tail(suffix: &[u8]) -> &[u8] {
    suffix.get(HEAD_BYTES..).unwrap_or_default()
}
