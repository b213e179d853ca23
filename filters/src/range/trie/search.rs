//! Searches a serialized trie for a code between two bounds.

use super::bits::{BitReader, MAX_FIELD_BITS};
use super::code::{Code, MAX_CODE_BITS, split_into_fields};
use super::coder::Coder;
use super::node::{BucketHeader, NodeHeader, NodeKind, get_length_width, skip_subtree};
use super::reverse_value;
use crate::range::query::{KeyLengths, RangeQuery};
use crate::range::{MAX_VALUE, VALUE_BITS};
use crate::ribbon::Retrieved;

/// Accepts any bytes: corrupt ones give wrong results, but no panic.
#[derive(Clone, Copy)]
pub(in crate::range) struct Trie<'a> {
    pub coder: &'a [u8],
    pub nodes: &'a [u8],
    pub node_bits: u64,
    pub leaf_bits: u8,
}

impl Trie<'_> {
    /// `retrieve` returns the value of the entry at a bit position.
    pub fn may_overlap(
        &self,
        query: &RangeQuery,
        lengths: KeyLengths,
        retrieve: impl Fn(u64) -> Retrieved,
    ) -> bool {
        let (mut first, mut last) = (Code::default(), Code::default());
        let root = Subtree {
            reader: BitReader { bytes: self.nodes, position: 0 },
            end: self.node_bits,
            leaf_bits: self.leaf_bits,
            depth: 0,
        };
        Coder::new(self.coder).encode_range(query, lengths, &mut first, &mut last)
            && search_subtree(
                root,
                ActiveBounds { first: Some(&first), last: Some(&last) },
                &retrieve,
            )
    }
}

#[derive(Clone, Copy)]
struct Subtree<'a> {
    reader: BitReader<'a>,
    /// The position after the subtree, or after an ancestor that has no length field.
    end: u64,
    depth: u32,
    leaf_bits: u8,
}

/// The bounds whose codes start with the path to the current node. The others exclude none of its keys.
#[derive(Clone, Copy)]
struct ActiveBounds<'a> {
    first: Option<&'a Code>,
    last: Option<&'a Code>,
}

impl ActiveBounds<'_> {
    /// The inclusive range of the `bit_count` code bits from `depth`.
    #[inline(always)]
    fn get_bit_range(self, depth: u32, bit_count: u32) -> (u64, u64) {
        let get_bits = |code: &Code| code.get_bits(depth, bit_count);
        (self.first.map_or(0, get_bits), self.last.map_or((1 << bit_count) - 1, get_bits))
    }

    /// The bounds after `bits` are added to the path. `range` is from [`Self::get_bit_range`].
    #[inline(always)]
    fn descend(self, bits: u64, range: (u64, u64)) -> Self {
        Self {
            first: self.first.filter(|_| bits == range.0),
            last: self.last.filter(|_| bits == range.1),
        }
    }

    #[inline(always)]
    fn is_unbounded(self) -> bool {
        self.first.is_none() && self.last.is_none()
    }

    /// Whether the resident code bits of an entry, which start at `depth`, are within the bounds.
    #[inline(always)]
    fn matches_entry(self, depth: u32, retrieve: impl FnOnce() -> Retrieved) -> bool {
        let (first, last) = self.get_bit_range(depth, VALUE_BITS);
        (first, last) == (0, MAX_VALUE.into()) || {
            let Retrieved { value, bit_count } = retrieve();
            let lowest = reverse_value(value);
            u64::from(lowest) <= last && u64::from(lowest | MAX_VALUE >> bit_count) >= first
        }
    }
}

/// Recurses at most once, where the paths of the two bounds diverge.
fn search_subtree(
    subtree: Subtree,
    mut bounds: ActiveBounds,
    retrieve: &impl Fn(u64) -> Retrieved,
) -> bool {
    let Subtree { mut reader, mut end, mut depth, leaf_bits } = subtree;
    while !bounds.is_unbounded() && depth <= MAX_CODE_BITS {
        let start = reader.position;
        let (NodeHeader { kind, chain_bits }, mut chain) = NodeHeader::read(&mut reader, leaf_bits);
        if chain_bits > MAX_CODE_BITS {
            return true;
        }
        for (offset, bit_count) in split_into_fields(depth, chain_bits) {
            let (bits, range) = (chain.read(bit_count), bounds.get_bit_range(offset, bit_count));
            if bits < range.0 || bits > range.1 {
                return false;
            }
            bounds = bounds.descend(bits, range);
        }
        depth += chain_bits;
        match kind {
            NodeKind::Leaf => return bounds.matches_entry(depth, || retrieve(start)),
            NodeKind::Bucket => return search_bucket(reader, depth, bounds, retrieve),
            NodeKind::Branch => {}
        }
        let range = bounds.get_bit_range(depth, 1);
        depth += 1;
        let length_width = get_length_width(end.saturating_sub(start)).min(MAX_FIELD_BITS);
        let left_bits = reader.read(length_width);
        let mut right = reader;
        let left_end = if length_width > 0 {
            right.skip(left_bits);
            right.position
        } else {
            if range.1 == 1 {
                skip_subtree(&mut right, leaf_bits);
            }
            end
        };
        if range == (0, 1) {
            let (left_bounds, right_bounds) = (bounds.descend(0, range), bounds.descend(1, range));
            if right_bounds.is_unbounded()
                || search_subtree(
                    Subtree { reader, end: left_end, depth, leaf_bits },
                    left_bounds,
                    retrieve,
                )
            {
                return true;
            }
            bounds = right_bounds;
        }
        if range.1 == 0 {
            end = left_end;
        } else {
            reader = right;
        }
    }
    true
}

fn search_bucket(
    mut reader: BitReader,
    depth: u32,
    bounds: ActiveBounds,
    retrieve: &impl Fn(u64) -> Retrieved,
) -> bool {
    let cell_bits = BucketHeader::read(&mut reader).cell_bits;
    let range = bounds.get_bit_range(depth, cell_bits);
    let mut cell = range.0;
    reader.skip_zeros(cell as u32);
    loop {
        let zero_count = reader.peek().leading_zeros().min(MAX_FIELD_BITS);
        reader.skip(zero_count);
        cell += u64::from(zero_count);
        if cell > range.1 {
            return false;
        }
        if zero_count < MAX_FIELD_BITS {
            if bounds
                .descend(cell, range)
                .matches_entry(depth + cell_bits, || retrieve(reader.position))
            {
                return true;
            }
            reader.skip(1_u32);
        }
    }
}
