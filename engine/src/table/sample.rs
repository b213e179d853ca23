//! Key sampling that reads only a fraction of a table's blocks.

use std::ops::Bound;

use super::block_reader::BlockReader;
use super::cursor::TableCursor;
use super::index::IndexDetail;
use super::index_block::IndexBlock;
use super::open_table::Table;
use crate::base::cursor::{Cursor, Direction};
use crate::base::entry::Entry;
use crate::base::error::Result;

/// Adjacent keys are similar, so more keys per block would add little to a training set.
const KEYS_PER_BLOCK: usize = 8;
/// The reads that are in flight, since the tables that are trained for are usually cold.
const READ_AHEAD_SPANS: usize = 64;

impl Table {
    /// Calls `visit` with about `count` evenly spaced keys in ascending order, or fewer if the
    /// blocks have few entries.
    pub(crate) fn sample_keys(&self, count: usize, mut visit: impl FnMut(&[u8])) -> Result<()> {
        let mut reader = self.reader();
        if count as u64 >= self.entry_count() {
            let mut cursor = TableCursor::new(reader, Bound::Unbounded, Direction::Forward)?;
            while let Some(entry) = cursor.entry() {
                visit(entry.key);
                cursor.advance()?;
            }
            return Ok(());
        }
        if reader.detail == IndexDetail::Top {
            reader = self.load_reader(IndexDetail::Pages)?.into();
        }
        let span_count = reader.index.span_count();
        let sampled_block_count = count.div_ceil(KEYS_PER_BLOCK).min(span_count);
        let span_indexes = || evenly_spaced_indexes(sampled_block_count, span_count);
        let mut upcoming_indexes = span_indexes();
        for (position, span_index) in span_indexes().enumerate() {
            for index in
                upcoming_indexes.by_ref().take(if position == 0 { READ_AHEAD_SPANS } else { 1 })
            {
                reader.read_span_ahead(reader.index.get_span(index));
            }
            let (span, mut block) = (reader.index.get_span(span_index), BlockReader::new());
            block.load(&reader, span.access(), span, span.offset)?;
            let keys_per_block = count.div_ceil(sampled_block_count);
            for entry_index in evenly_spaced_indexes(keys_per_block, block.layout.entry_count) {
                block.select_entry(&reader, entry_index)?;
                visit(block.entry(&reader).key);
            }
        }
        Ok(())
    }

    /// Visits the entries of the block that contains the byte at `offset`, which is less than
    /// [`Self::data_bytes`]. With [`IndexDetail::Top`] it may be a nearby block instead.
    pub(crate) fn visit_entries_at(&self, offset: u64, mut visit: impl FnMut(Entry)) -> Result<()> {
        let (reader, offset) = (self.reader(), offset as usize);
        let (index, blocks) = (&reader.index, &*reader.blocks);
        let span = if reader.detail == IndexDetail::Top {
            let position = (offset * index.span_count()) as f64 / blocks.data_bytes as f64;
            let block = IndexBlock::read(blocks, index.get_span(position as usize))?;
            block.get_span(blocks, (position.fract() * block.span_count() as f64) as usize)?.0
        } else {
            index.find_span_at(offset)
        };
        let mut block = BlockReader::new();
        block.load(&reader, span.access(), span, offset.clamp(span.offset, span.end() - 1))?;
        for entry_index in 0..block.layout.entry_count {
            block.select_entry(&reader, entry_index)?;
            visit(block.entry(&reader));
        }
        Ok(())
    }
}

/// Returns up to `count` distinct, evenly spaced indexes in `0..end`.
fn evenly_spaced_indexes(count: usize, end: usize) -> impl Iterator<Item = usize> {
    let count = count.min(end) as u64;
    (0..count).map(move |step| ((2 * step + 1) * end as u64 / (2 * count)) as usize)
}
