//! Forward and backward iteration over a table.

use std::ops::Bound;
use std::sync::Arc;

use bytes::Bytes;

use super::block_file::Span;
use super::block_reader::BlockReader;

use super::reader::TableReader;
use super::seek::{TableSeek, get_range_past_span};
use super::span_cursor::SpanCursor;
use crate::base::bounds::get_bound_key;
use crate::base::cursor::{Cursor, Direction};
use crate::base::entry::Entry;
use crate::base::error::Result;

use crate::fs::immutable_file::{HugePageRequest, PAGE_BYTES, choose_access};

/// The prefetch distance grows with the bytes read up to this limit, which hides a TLB miss.
const MAX_PREFETCH_BYTES: usize = PAGE_BYTES;
/// A scan that has read this much reads the following tables in huge pages. The system then reads up
/// to 4 MiB more than the scan needs.
const MIN_LONG_SCAN_BYTES: usize = 8 << 20;

/// A cursor over one table. After an error it is past the end.
pub(crate) struct TableCursor {
    reader: Arc<TableReader>,
    direction: Direction,
    block: BlockReader,
    spans: SpanCursor,
    /// The index of the current entry in its block, or `None` past the end.
    entry_index: Option<usize>,
    read_bytes: usize,
    /// The number of bytes past the current span that have been prefetched.
    prefetched_bytes: usize,
    _huge_pages: Option<Box<HugePageRequest>>,
}

impl TableCursor {
    /// `from` is the lower bound for `Forward` and the upper bound for `Backward`.
    pub(crate) fn new(
        reader: Arc<TableReader>,
        from: Bound<&[u8]>,
        direction: Direction,
    ) -> Result<Self> {
        let mut cursor = Self::prepare(TableSeek::new(reader, from, direction))?;
        cursor.load_first_entry(from).map(|()| cursor)
    }

    /// Takes the remaining steps of `seek`, and stores the cursor in `slot`, which is empty after an
    /// error. Returning it would copy it several times.
    #[inline(never)]
    pub(crate) fn open_in(slot: &mut Option<Self>, seek: TableSeek) -> Result<()> {
        let from = seek.from;
        let result = Self::prepare(seek).and_then(|new| slot.insert(new).load_first_entry(from));
        result.inspect_err(|_| *slot = None)
    }

    #[inline(always)]
    fn prepare(seek: TableSeek) -> Result<Self> {
        let (key, direction) = (get_bound_key(seek.from), seek.direction);
        let spans = SpanCursor::new(&seek.reader, seek.find_span_index(), key, direction)?;
        if !seek.has_prefetched_entries() {
            seek.prefetch_from(spans.span);
        }
        let TableSeek { reader, read_bytes, prefetched_bytes, .. } = seek;
        let huge_pages = match direction == Direction::Forward && read_bytes >= MIN_LONG_SCAN_BYTES
        {
            true => reader.blocks.file.request_huge_pages(),
            false => None,
        };
        Ok(Self {
            reader,
            direction,
            block: BlockReader::new(),
            spans,
            entry_index: None,
            read_bytes,
            prefetched_bytes,
            _huge_pages: huge_pages,
        })
    }

    fn load_first_entry(&mut self, from: Bound<&[u8]>) -> Result<()> {
        let (block, reader, span) = (&mut self.block, &*self.reader, self.spans.span);
        let (access, is_forward) =
            (choose_access(self.read_bytes + span.len), self.direction == Direction::Forward);

        // A forward cursor starts at `split_index`, and a backward cursor at `split_index - 1`.
        let split_index = match from {
            Bound::Unbounded => {
                block.load(reader, access, span, get_first_offset(span, self.direction))?;
                if is_forward { 0 } else { block.layout.entry_count }
            }
            Bound::Included(key) | Bound::Excluded(key) => loop {
                block.load(reader, access, span, block.block.end().max(span.offset))?;
                match block.search(reader, key)? {
                    Err(index)
                        if index == block.layout.entry_count && block.block.end() < span.end() => {}
                    Ok(index) if matches!(from, Bound::Included(_)) != is_forward => {
                        break index + 1;
                    }
                    Ok(index) | Err(index) => break index,
                }
            },
        };
        self.move_to_entry(if is_forward { split_index } else { split_index.wrapping_sub(1) })
    }

    /// The bytes that its scan has read, in earlier tables too.
    pub(crate) fn read_bytes(&self) -> usize {
        self.read_bytes
    }

    #[inline(always)]
    pub(crate) fn has_ended(&self) -> bool {
        self.entry_index.is_none()
    }

    /// An out-of-range `index` moves to the next block in the cursor's direction.
    #[inline(always)]
    fn move_to_entry(&mut self, mut index: usize) -> Result<()> {
        self.entry_index = None;
        if index >= self.block.layout.entry_count {
            let Some(first_index) = self.enter_next_block()? else { return Ok(()) };
            index = first_index;
        }
        self.block.select_entry(&self.reader, index)?;
        self.entry_index = Some(index);
        Ok(())
    }

    /// Loads the next block and returns the index of its first entry in the cursor's direction, or
    /// `None` at the end of the table.
    fn enter_next_block(&mut self) -> Result<Option<usize>> {
        let (current, direction) = (self.block.block, self.direction);
        let mut offset = match direction {
            Direction::Forward => current.end(),
            Direction::Backward => current.offset.wrapping_sub(1),
        };
        if !self.spans.span.range().contains(&offset) {
            if !self.spans.advance(&self.reader, direction)? {
                return Ok(None);
            }
            offset = get_first_offset(self.spans.span, direction);
            self.prefetch_past_span();
        }
        self.block.load(&self.reader, choose_access(self.read_bytes), self.spans.span, offset)?;
        Ok(Some(direction.get_first_index(self.block.layout.entry_count)))
    }

    #[inline(always)]
    fn prefetch_past_span(&mut self) {
        let span = self.spans.span;
        self.read_bytes += span.len;
        let already_prefetched_bytes = self.prefetched_bytes.saturating_sub(span.len);
        self.prefetched_bytes =
            self.read_bytes.min(MAX_PREFETCH_BYTES).max(already_prefetched_bytes);
        let distances = already_prefetched_bytes..self.prefetched_bytes;
        let range = get_range_past_span(span, distances, self.direction);
        self.reader.prefetch(choose_access(self.read_bytes), range);
    }
}

impl Cursor for TableCursor {
    #[inline(always)]
    fn entry(&self) -> Option<Entry<'_>> {
        self.entry_index?;
        Some(self.block.entry(&self.reader))
    }

    fn value_owner(&self) -> Option<&Bytes> {
        Some(self.reader.get_map(self.block.source?))
    }

    #[inline(always)]
    fn advance(&mut self) -> Result<()> {
        match self.entry_index {
            Some(index) => self.move_to_entry(self.direction.get_next_index(index)),
            None => Ok(()),
        }
    }
}

/// Returns the offset of the first byte of `span` in `direction`.
#[inline]
fn get_first_offset(span: Span, direction: Direction) -> usize {
    span.offset + direction.get_first_index(span.len)
}
