//! Index blocks: the page index as it is stored, in parts that are read and verified one at a time.
//!
//! An entry's key is the separator of a span, and its value is the span's start and end offsets.

use super::block::BlockLayout;
use super::block_file::{BlockFile, Span};
use crate::base::error::Result;
use crate::fs::Bytes;

/// About 140 pages. An index block is not aligned, so half of them lie within one page.
pub(super) const INDEX_BLOCK_BYTES: usize = 2048;

pub(super) fn encode_span(start: u32, end: u32) -> [u8; 8] {
    bytemuck::cast([start.to_le(), end.to_le()])
}

/// A verified index block.
pub(super) struct IndexBlock {
    location: Span,
    body: Bytes,
    layout: BlockLayout,
}

impl IndexBlock {
    /// Reads it through the block cache, unless the file is mapped.
    pub fn read(blocks: &BlockFile, location: Span) -> Result<Self> {
        let bytes = blocks.read_verified_span(location)?;
        Self::parse(blocks, location, bytes.slice(blocks.frame_bytes.min(bytes.len())..))
    }

    /// `body` has been verified.
    pub fn parse(blocks: &BlockFile, location: Span, body: Bytes) -> Result<Self> {
        let layout = BlockLayout::parse(&body);
        Ok(Self {
            location,
            layout: layout.ok_or_else(|| blocks.malformed_block_error(location))?,
            body,
        })
    }

    pub fn span_count(&self) -> usize {
        self.layout.entry_count
    }

    /// Returns the index of the span whose key range contains `key`.
    pub fn find_span_index(&self, blocks: &BlockFile, key: &[u8]) -> Result<usize> {
        match self.layout.search(&self.body, key) {
            Some(Ok(index)) => Ok(index),
            Some(Err(index)) => Ok(index.saturating_sub(1)),
            None => Err(blocks.malformed_block_error(self.location)),
        }
    }

    /// Returns span `index`, which lies within the data, and the two parts of its separator.
    pub fn get_span(&self, blocks: &BlockFile, index: usize) -> Result<(Span, [&[u8]; 2])> {
        let parse = || {
            let entry = self.layout.parse_entry(&self.body, index)?;
            let (&[start, end], []) = self.body[entry.value].as_chunks() else { return None };
            let [start, end] = [start, end].map(u32::from_le_bytes);
            let separator = [self.layout.prefix(&self.body), &self.body[entry.suffix]];
            (start < end && end as usize <= blocks.data_bytes)
                .then_some((Span::from_offsets(start, end), separator))
        };
        parse().ok_or_else(|| blocks.malformed_block_error(self.location))
    }
}
