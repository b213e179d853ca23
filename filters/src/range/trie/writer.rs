//! Writes a trie and the values of its entries.

use super::bits::BitWriter;
use super::code::Code;
use super::coder::Coder;
use super::coder_training::train_coder;
use super::key_buffer::KeyCursor;
use super::node::{BucketHeader, NodeHeader, NodeKind};
use super::plan::{PlannedNode, plan_trie};
use super::{KeyBuffer, TrieParameters, reverse_value};
use crate::range::VALUE_BITS;
use crate::ribbon::ValueEntry;

/// Keys with a coder that was fitted to them.
pub(in crate::range) struct CodedKeys {
    keys: KeyBuffer,
    coder: Vec<u8>,
    /// The common prefix of each two adjacent distinct codes.
    common_bits: Vec<u16>,
}

#[derive(Default)]
pub(in crate::range) struct BuiltTrie {
    /// The coder, then the nodes.
    pub bytes: Vec<u8>,
    pub coder_bytes: usize,
    pub node_bits: u64,
    /// In ascending order. Each `hash` is still the entry's bit position in the nodes.
    pub entries: Vec<ValueEntry>,
}

impl CodedKeys {
    pub fn new(keys: KeyBuffer) -> Self {
        let coder = train_coder(&keys, keys.longest_key_bytes());
        let mut cursor = CodeCursor::new(&keys, &coder);
        let mut common_bits = Vec::with_capacity(keys.key_count());
        common_bits.extend(std::iter::from_fn(|| cursor.advance().map(|bits| bits as u16)));
        Self { keys, coder, common_bits }
    }

    pub fn build_trie(&self, parameters: TrieParameters) -> BuiltTrie {
        if self.keys.key_count() == 0 {
            return BuiltTrie::default();
        }
        let mut writer = TrieWriter {
            cursor: CodeCursor::new(&self.keys, &self.coder),
            bits: BitWriter::default(),
            entries: Vec::with_capacity(self.keys.key_count()),
        };
        let mut open_depths = vec![0];
        for node in plan_trie(&self.common_bits, parameters) {
            let depth = open_depths.pop().unwrap_or(0);
            match node {
                PlannedNode::Leaf { key_count } => {
                    writer.write_leaf(depth, parameters.leaf_bits, key_count)
                }
                PlannedNode::Branch { chain_bits, length_width, left_bits } => {
                    let depth = writer.write_header(NodeKind::Branch, depth, chain_bits);
                    if length_width > 0 {
                        writer.bits.write(left_bits, length_width.into());
                    }
                    open_depths.extend([depth + 1; 2]);
                }
                PlannedNode::Bucket { chain_bits, key_count, header } => {
                    let depth = writer.write_header(NodeKind::Bucket, depth, chain_bits);
                    writer.write_bucket(depth, key_count, header);
                }
            }
        }
        BuiltTrie {
            coder_bytes: self.coder.len(),
            node_bits: writer.bits.position(),
            bytes: [&self.coder[..], &writer.bits.finish()].concat(),
            entries: writer.entries,
        }
    }
}

/// Iterates over the distinct codes of the keys. It starts at the first.
struct CodeCursor<'a> {
    keys: KeyCursor<'a>,
    coder: Coder<'a>,
    code: Code,
    /// The length of the code of the first `i` bytes of the key.
    prefix_code_bits: [u32; 1 << u8::BITS],
}

impl<'a> CodeCursor<'a> {
    fn new(keys: &'a KeyBuffer, coder: &'a [u8]) -> Self {
        let (keys, coder) = (keys.create_cursor(), Coder::new(coder));
        let mut cursor = Self { keys, coder, code: Code::default(), prefix_code_bits: [0; _] };
        cursor.encode_next_key();
        cursor
    }

    fn encode_next_key(&mut self) -> Option<()> {
        let shared_bytes = self.keys.advance()?;
        let key = self.keys.key();
        self.code.truncate(self.prefix_code_bits[shared_bytes]);
        for position in shared_bytes..key.len() {
            let appended = self.coder.append_byte(&mut self.code, key, position);
            debug_assert!(appended.is_ok(), "the coder was trained on this key");
            self.prefix_code_bits[position + 1] = self.code.bit_count();
        }
        self.coder.append_end(&mut self.code, key);
        Some(())
    }

    /// Moves to the next code, and returns how many bits it shares with the previous one.
    fn advance(&mut self) -> Option<u32> {
        let previous = self.code.clone();
        loop {
            self.encode_next_key()?;
            if let Some(bits) = self.code.count_common_bits(&previous) {
                return Some(bits);
            }
        }
    }
}

struct TrieWriter<'a> {
    /// At the first key of the next node.
    cursor: CodeCursor<'a>,
    bits: BitWriter,
    entries: Vec<ValueEntry>,
}

impl TrieWriter<'_> {
    /// Returns the depth after the chain.
    fn write_header(&mut self, kind: NodeKind, depth: u32, chain_bits: u16) -> u32 {
        let header = NodeHeader { kind, chain_bits: chain_bits.into() };
        header.write(&mut self.bits, &self.cursor.code, depth);
        depth + header.chain_bits
    }

    /// Adds an entry at the current position, with the code bits from `depth` as its value.
    fn add_entry(&mut self, depth: u32) {
        let value = reverse_value(self.cursor.code.get_bits(depth, VALUE_BITS) as u32);
        self.entries.push(ValueEntry { hash: self.bits.position(), value });
    }

    fn write_leaf(&mut self, depth: u32, leaf_bits: u8, key_count: usize) {
        self.add_entry(depth + u32::from(leaf_bits));
        self.write_header(NodeKind::Leaf, depth, leaf_bits.into());
        for _ in 0..key_count {
            self.cursor.advance();
        }
    }

    fn write_bucket(&mut self, depth: u32, key_count: u16, header: BucketHeader) {
        header.write(&mut self.bits);
        let cell_depth = depth + header.cell_bits;
        let (mut previous_cell, mut is_entry) = (0, true);
        for _ in 0..key_count {
            if is_entry {
                let cell = self.cursor.code.get_bits(depth, header.cell_bits);
                self.bits.write_zeros(cell - std::mem::replace(&mut previous_cell, cell));
                self.add_entry(cell_depth);
                self.bits.write(1, 1);
            }
            is_entry = self.cursor.advance().is_some_and(|bits| bits < cell_depth + VALUE_BITS);
        }
        self.bits.write_zeros((1 << header.cell_bits) - previous_cell);
    }
}
