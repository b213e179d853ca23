//! Iteration over the spans of a table, and the reading of their bytes.

use bytes::Bytes;

use super::block_file::Span;
use super::index::IndexDetail;
use super::index_block::IndexBlock;
use super::reader::TableReader;
use crate::base::cursor::Direction;
use crate::base::error::Result;

use crate::fs::immutable_file::{PAGE_BYTES, READ_AHEAD_THRESHOLD_BYTES};

/// Whenever a scan of an unmapped file passes a multiple of this, twice as much is read ahead.
const READ_AHEAD_STRIDE_BYTES: usize = 256 << 10;

/// A position among the spans of entries. Its methods must be passed the same reader.
pub(super) struct SpanCursor {
    /// In the reader's index.
    pub index: usize,
    /// With [`IndexDetail::Top`], the index block at `index` and a position in it.
    index_block: Option<Box<(IndexBlock, usize)>>,
    pub span: Span,
}

impl SpanCursor {
    /// Starts at span `index` of the reader's index. If that is an index block, it starts at the
    /// span in it that can contain `key`, or else at one end.
    #[inline]
    pub fn new(
        reader: &TableReader,
        index: usize,
        key: Option<&[u8]>,
        direction: Direction,
    ) -> Result<Self> {
        let mut cursor = Self { index, index_block: None, span: reader.index.get_span(index) };
        if reader.detail == IndexDetail::Top {
            cursor.enter_index_block(reader, key, direction)?;
        }
        Ok(cursor)
    }

    /// Returns `false` at the end. After an error it continues with the next index block.
    #[inline]
    pub fn advance(&mut self, reader: &TableReader, direction: Direction) -> Result<bool> {
        if let Some((block, index)) = self.index_block.as_deref_mut() {
            *index = direction.get_next_index(*index);
            if *index < block.span_count() {
                self.span = block.get_span(&reader.blocks, *index)?.0;
                return Ok(true);
            }
        }
        self.index = direction.get_next_index(self.index);
        if self.index >= reader.index.span_count() {
            return Ok(false);
        }
        self.span = reader.index.get_span(self.index);
        if reader.detail == IndexDetail::Top {
            self.enter_index_block(reader, None, direction)?;
        }
        Ok(true)
    }

    #[inline(never)]
    fn enter_index_block(
        &mut self,
        reader: &TableReader,
        key: Option<&[u8]>,
        direction: Direction,
    ) -> Result<()> {
        self.index_block = None;
        let block = IndexBlock::read(&reader.blocks, self.span)?;
        let index = match key {
            Some(key) => block.find_span_index(&reader.blocks, key)?,
            None => direction.get_first_index(block.span_count()),
        };
        self.span = block.get_span(&reader.blocks, index)?.0;
        self.index_block = Some(Box::new((block, index)));
        Ok(())
    }
}

impl Direction {
    #[inline]
    pub(super) fn get_first_index(self, len: usize) -> usize {
        if self == Self::Forward { 0 } else { len - 1 }
    }

    /// Past either end, the result is at least the length.
    #[inline(always)]
    pub(super) fn get_next_index(self, index: usize) -> usize {
        index.wrapping_add_signed(if self == Self::Forward { 1 } else { -1 })
    }
}

/// The part of an unmapped file that a scan has read last. Only a scan's first span goes through the
/// block cache, so that scans do not evict what gets use.
#[derive(Default)]
pub(super) struct ReadWindow {
    offset: usize,
    bytes: Bytes,
}

impl ReadWindow {
    /// Returns the unverified bytes of `span`.
    #[inline(never)]
    pub fn read_span(&mut self, reader: &TableReader, span: Span) -> Result<&[u8]> {
        if span.offset < self.offset || span.end() > self.offset + self.bytes.len() {
            *self = match self.bytes.is_empty() {
                true => {
                    Self { offset: span.offset, bytes: reader.blocks.read_verified_span(span)? }
                }
                false => self.read_next_window(reader, span)?,
            };
        }
        Ok(&self.bytes[span.offset - self.offset..][..span.len])
    }

    /// Reads twice as much as last time, from `span` on in the direction of the scan.
    fn read_next_window(&self, reader: &TableReader, span: Span) -> Result<Self> {
        let (file, data_bytes) = (&reader.blocks.file, reader.blocks.data_bytes);
        let len = (2 * self.bytes.len()).min(READ_AHEAD_THRESHOLD_BYTES).max(span.len);
        let (range, ahead) = if span.offset >= self.offset {
            let end = (span.offset + len).next_multiple_of(PAGE_BYTES).min(data_bytes);
            (span.offset..end, end..(end + 2 * READ_AHEAD_STRIDE_BYTES).min(data_bytes))
        } else {
            let start = span.end().saturating_sub(len) / PAGE_BYTES * PAGE_BYTES;
            (start..span.end(), start.saturating_sub(2 * READ_AHEAD_STRIDE_BYTES)..start)
        };
        if len >= READ_AHEAD_THRESHOLD_BYTES
            && range.start / READ_AHEAD_STRIDE_BYTES != self.offset / READ_AHEAD_STRIDE_BYTES
        {
            file.read_ahead(ahead);
        }
        Ok(Self { offset: range.start, bytes: file.read_range(range)? })
    }
}
