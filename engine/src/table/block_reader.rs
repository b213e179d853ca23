//! One verified block with a selected entry.

use std::ops::Range;

use super::block::{BlockLayout, EntryLayout};
use super::block_file::Span;
use super::compression;
use super::index::IndexDetail;
use super::reader::TableReader;
use super::span_cursor::ReadWindow;
use crate::base::entry::{Entry, EntryKind};
use crate::base::error::Result;
use crate::fs::Access;

/// Most keys then need one allocation.
const MIN_KEY_CAPACITY: usize = 128;

/// It stores offsets instead of references, so that one struct can own both it and the table. Every
/// seek moves one for each run, so what only some tables need is on the heap.
pub(super) struct BlockReader {
    pub block: Span,
    pub checksum: u32,
    /// The map that contains the body, or `None` if the body is in `buffer`.
    pub source: Option<Access>,
    /// In the map or in `buffer`, like the ranges of `entry_layout`.
    body: Range<usize>,
    buffer: Vec<u8>,
    window: Option<Box<ReadWindow>>,
    pub layout: BlockLayout,
    entry_layout: EntryLayout,
    /// The reassembled key, if the block uses prefix compression.
    key: Vec<u8>,
}

impl BlockReader {
    #[inline]
    pub fn new() -> Self {
        Self {
            block: Span::default(),
            checksum: 0,
            source: None,
            body: 0..0,
            buffer: Vec::new(),
            window: None,
            layout: BlockLayout::default(),
            entry_layout: EntryLayout { suffix: 0..0, kind: EntryKind::Value, value: 0..0 },
            key: Vec::new(),
        }
    }

    /// Loads the block of `span` that contains the byte at `offset`.
    #[inline(always)]
    pub fn load(
        &mut self,
        reader: &TableReader,
        access: Access,
        span: Span,
        offset: usize,
    ) -> Result<()> {
        let mut block = span;
        let mut bytes = match reader.get_map(access).get(span.range()) {
            Some(bytes) => bytes,
            None => self.window.get_or_insert_default().read_span(reader, span)?,
        };
        if reader.detail != IndexDetail::Blocks {
            // A scan continues from the block that it has verified, not from the span's start.
            let is_next = offset == self.block.end();
            block = Span { offset: if is_next { offset } else { span.offset }, len: 0 };
            while block.end() <= offset {
                let rest = &bytes[block.end() - span.offset..];
                block = reader.blocks.find_first_block(block.end(), rest)?;
            }
            bytes = &bytes[block.offset - span.offset..][..block.len];
        }
        let mut body = reader.blocks.verify_block(block.offset, bytes)?;
        let malformed_error = || reader.blocks.malformed_block_error(block);
        (self.block, self.source) = (block, Some(access));
        self.body = block.end() - body.len()..block.end();
        self.checksum = bytes.first_chunk().map_or(0, |field| u32::from_le_bytes(*field));
        if compression::is_compressed(body) {
            let len =
                compression::decompress(body, &mut self.buffer).ok_or_else(malformed_error)?;
            (body, self.source, self.body) = (&self.buffer[..len], None, 0..len);
        } else if !reader.is_mapped() {
            body.clone_into(&mut self.buffer);
            (self.source, self.body) = (None, 0..body.len());
        }
        self.layout = BlockLayout::parse(body).ok_or_else(malformed_error)?;
        if self.layout.has_prefix() {
            self.key.clear();
            self.key.reserve(MIN_KEY_CAPACITY);
            self.key.extend_from_slice(self.layout.prefix(body));
        }
        Ok(())
    }

    /// Searches the keys like [`slice::binary_search`].
    #[inline]
    pub fn search(&self, reader: &TableReader, key: &[u8]) -> Result<Result<usize, usize>> {
        let result = self.layout.search(&self.get_bytes(reader)[self.body.clone()], key);
        result.ok_or_else(|| reader.blocks.malformed_block_error(self.block))
    }

    #[inline(always)]
    pub fn select_entry(&mut self, reader: &TableReader, index: usize) -> Result<()> {
        let bytes = self.source.map_or(&self.buffer[..], |access| reader.get_map(access));
        let body = &bytes[self.body.clone()];
        let Some(EntryLayout { suffix, kind, value }) = self.layout.parse_entry(body, index) else {
            return Err(reader.blocks.malformed_block_error(self.block));
        };
        if self.layout.has_prefix() {
            self.key.truncate(self.layout.prefix_range().len());
            self.key.extend_from_slice(&body[suffix.clone()]);
        }
        let body_offset = self.body.start;
        let shift = |range: Range<usize>| body_offset + range.start..body_offset + range.end;
        self.entry_layout = EntryLayout { suffix: shift(suffix), kind, value: shift(value) };
        Ok(())
    }

    #[inline(always)]
    pub fn entry<'a>(&'a self, reader: &'a TableReader) -> Entry<'a> {
        let (bytes, EntryLayout { suffix, kind, value }) =
            (self.get_bytes(reader), self.entry_layout.clone());
        let key = if self.layout.has_prefix() { &self.key } else { &bytes[suffix] };
        Entry { key, kind, value: &bytes[value] }
    }

    /// The map or the buffer that contains the body.
    #[inline(always)]
    fn get_bytes<'a>(&'a self, reader: &'a TableReader) -> &'a [u8] {
        self.source.map_or(&self.buffer[..], |access| reader.get_map(access))
    }
}
