//! The encoding of trie nodes, which are stored in preorder.
//!
//! | bits | node |
//! |---|---|
//! | `0`, chain of `leaf_bits` | a leaf with one entry |
//! | `10` | a branch |
//! | `111` | a bucket |
//! | `110`, gamma-coded length, chain, then `0` or `1` | a branch or a bucket after a chain of code bits that all its keys share |

use super::bits::{BitReader, BitWriter, count_gamma_bits};
use super::code::{Code, split_into_fields};

/// A branch whose subtree is longer than this stores the length of its left child. A query skips a
/// shorter left child by parsing it.
const MAX_PARSED_BITS: u64 = 192;
/// The width of the field that has a bucket's `cell_bits`.
const CELL_BITS_WIDTH: u32 = 4;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum NodeKind {
    Leaf,
    Branch,
    Bucket,
}

/// The start of a node.
#[derive(Clone, Copy)]
pub(super) struct NodeHeader {
    pub kind: NodeKind,

    pub chain_bits: u32,
}

impl NodeHeader {
    pub fn count_bits(self) -> u64 {
        u64::from(match (self.kind, self.chain_bits) {
            (NodeKind::Leaf, chain_bits) => 1 + chain_bits,
            (NodeKind::Branch, 0) => 2,
            (NodeKind::Bucket, 0) => 3,
            (_, chain_bits) => 4 + count_gamma_bits(chain_bits) + chain_bits,
        })
    }

    /// The chain is read from `code` at `depth`.
    pub fn write(self, writer: &mut BitWriter, code: &Code, depth: u32) {
        let write_chain = |writer: &mut BitWriter| {
            for (offset, bit_count) in split_into_fields(depth, self.chain_bits) {
                writer.write(code.get_bits(offset, bit_count), bit_count);
            }
        };
        match (self.kind, self.chain_bits) {
            (NodeKind::Leaf, _) => {
                writer.write(0b0, 1);
                write_chain(writer);
            }
            (NodeKind::Branch, 0) => writer.write(0b10, 2),
            (NodeKind::Bucket, 0) => writer.write(0b111, 3),
            (kind, chain_bits) => {
                writer.write(0b110, 3);
                writer.write_gamma(chain_bits);
                write_chain(writer);
                writer.write((kind == NodeKind::Bucket).into(), 1);
            }
        }
    }

    /// Returns the header and a reader at its chain.
    #[inline(always)]
    pub fn read<'a>(reader: &mut BitReader<'a>, leaf_bits: u8) -> (Self, BitReader<'a>) {
        let (kind, tag_bits) = match reader.peek() >> (u64::BITS - 3) {
            0b000..=0b011 => {
                reader.skip(1_u32);
                let chain = *reader;
                reader.skip(leaf_bits);
                return (Self { kind: NodeKind::Leaf, chain_bits: leaf_bits.into() }, chain);
            }
            0b100..=0b101 => (NodeKind::Branch, 2_u32),
            0b111 => (NodeKind::Bucket, 3),
            _ => {
                reader.skip(3_u32);
                let chain_bits = reader.read_gamma();
                let chain = *reader;
                reader.skip(chain_bits);
                let kind = if reader.read(1) == 0 { NodeKind::Branch } else { NodeKind::Bucket };
                return (Self { kind, chain_bits }, chain);
            }
        };
        reader.skip(tag_bits);
        (Self { kind, chain_bits: 0 }, *reader)
    }
}

/// The width of the field with the left child's length, in a branch whose subtree has `subtree_bits`.
#[inline(always)]
pub(super) fn get_length_width(subtree_bits: u64) -> u32 {
    if subtree_bits > MAX_PARSED_BITS { subtree_bits.bit_width() } else { 0 }
}

/// The length of a branch's subtree, given its length without the field for the left child's length.
pub(super) fn add_length_field(bits: u64) -> u64 {
    bits + u64::from(get_length_width(bits + u64::from(get_length_width(bits))))
}

/// The dimensions of a bucket. It has `2^cell_bits` cells, each stored as a 1 for every entry and then a 0.
#[derive(Clone, Copy)]
pub(super) struct BucketHeader {
    pub cell_bits: u32,
    pub entry_count: u32,
}

impl BucketHeader {
    pub fn count_bits(self) -> u64 {
        u64::from(CELL_BITS_WIDTH + count_gamma_bits(self.entry_count))
    }

    #[inline(always)]
    pub fn count_body_bits(self) -> u64 {
        (1 << self.cell_bits) + u64::from(self.entry_count)
    }

    pub fn write(self, writer: &mut BitWriter) {
        writer.write(self.cell_bits.into(), CELL_BITS_WIDTH);
        writer.write_gamma(self.entry_count);
    }

    #[inline(always)]
    pub fn read(reader: &mut BitReader) -> Self {
        Self { cell_bits: reader.read(CELL_BITS_WIDTH) as u32, entry_count: reader.read_gamma() }
    }
}

/// Moves past a subtree that has no length fields.
#[inline(always)]
pub(super) fn skip_subtree(reader: &mut BitReader, leaf_bits: u8) {
    let mut open_count = 1_u64;
    while open_count > 0 {
        match NodeHeader::read(reader, leaf_bits).0.kind {
            NodeKind::Leaf => open_count -= 1,
            NodeKind::Branch => open_count += 1,
            NodeKind::Bucket => {
                let body_bits = BucketHeader::read(reader).count_body_bits();
                reader.skip(body_bits);
                open_count -= 1;
            }
        }
    }
}
