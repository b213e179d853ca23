//! Full-table verification and salvage.

use super::block_reader::BlockReader;
use super::index::IndexDetail;
use super::open_table::Table;
use super::properties::TablePropertiesBuilder;
use super::reader::TableReader;
use super::sections::SectionReader;
use super::span_cursor::SpanCursor;
use crate::base::cursor::Direction;
use crate::base::entry::Entry;
use crate::base::error::Result;
use crate::fs::Access;

impl Table {
    /// Verifies all checksums, the key order, and the consistency of the properties and of every
    /// level of the index with the blocks.
    pub(crate) fn verify(&self) -> Result<()> {
        let (file, directory) = (self.file(), &self.directory);
        let sections = SectionReader { file, directory, tail: Default::default() };
        directory.tags().try_for_each(|tag| sections.read(tag).map(drop))?;
        let details = [IndexDetail::Top, IndexDetail::Pages, IndexDetail::Blocks];
        let details = &details[if self.index_sizes().is_some() { 0 } else { 2 }..];
        let readers = details.iter().map(|&detail| self.load_reader(detail));
        let readers = readers.collect::<Result<Vec<_>>>()?;

        let mut verifier = BlockVerifier::new(&readers);
        verifier.visit_blocks(|result| result.map(drop))?;
        file.release_pages();
        // The index has at least one block and a block has at least one entry.
        let found = verifier.properties.finish().unwrap_or_default();
        let mismatch = self.properties.describe_mismatch(&found);
        mismatch
            .map_or(Ok(()), |reason| Err(self.blocks.corruption_error(Default::default(), reason)))
    }

    /// Calls `visit` with the entries of every intact block, in key order. Returns inclusive bounds
    /// for each range of lost keys: the adjacent readable keys, or the table's first or last key.
    pub(crate) fn salvage(
        &self,
        visit: &mut dyn FnMut(Entry) -> Result<()>,
    ) -> Result<Vec<(Vec<u8>, Vec<u8>)>> {
        let reader = self.load_reader(IndexDetail::Blocks);
        let Ok(reader) = reader.or_else(|_| self.load_reader(IndexDetail::Top)) else {
            return Ok(vec![(self.first_key().into(), self.last_key().into())]);
        };
        let (mut lost_ranges, mut lost_range_start) = (Vec::new(), None);
        let mut last_salvaged_key = self.first_key().to_vec();
        BlockVerifier::new(std::slice::from_ref(&reader)).visit_blocks(|result| {
            let Ok(block) = result else {
                lost_range_start.get_or_insert_with(|| last_salvaged_key.clone());
                return Ok(());
            };
            for entry_index in 0..block.layout.entry_count {
                block.select_entry(&reader, entry_index)?;
                let entry = block.entry(&reader);
                lost_ranges
                    .extend(lost_range_start.take().map(|start| (start, entry.key.to_vec())));
                visit(entry)?;
            }
            block.entry(&reader).key.clone_into(&mut last_salvaged_key);
            Ok(())
        })?;
        lost_ranges.extend(lost_range_start.map(|start| (start, self.last_key().to_vec())));
        Ok(lost_ranges)
    }
}

struct BlockVerifier<'a> {
    /// The first one finds the blocks. All must lead each key to its block.
    readers: &'a [TableReader],
    block: BlockReader,
    properties: TablePropertiesBuilder,
}

impl<'a> BlockVerifier<'a> {
    fn new(readers: &'a [TableReader]) -> Self {
        Self { readers, block: BlockReader::new(), properties: TablePropertiesBuilder::default() }
    }

    /// Calls `visit` with each block, or with an error in place of the rest of its span.
    fn visit_blocks(
        &mut self,
        mut visit: impl FnMut(Result<&mut BlockReader>) -> Result<()>,
    ) -> Result<()> {
        let reader = &self.readers[0];
        let mut spans = match SpanCursor::new(reader, 0, None, Direction::Forward) {
            Ok(spans) => spans,
            Err(error) => return visit(Err(error)),
        };
        loop {
            let mut offset = spans.span.offset;
            while offset < spans.span.end() {
                let result = self.verify_block(&spans, offset);
                offset = if result.is_ok() { self.block.block.end() } else { spans.span.end() };
                visit(result.map(|()| &mut self.block))?;
            }
            loop {
                match spans.advance(reader, Direction::Forward) {
                    Ok(true) => break,
                    Ok(false) => return Ok(()),
                    Err(error) => visit(Err(error))?,
                }
            }
        }
    }

    fn verify_block(&mut self, spans: &SpanCursor, offset: usize) -> Result<()> {
        let (reader, block) = (&self.readers[0], &mut self.block);
        block.load(reader, Access::Sequential, spans.span, offset)?;
        let (location, entry_count) = (block.block, block.layout.entry_count);
        for entry_index in 0..entry_count {
            block.select_entry(reader, entry_index)?;
            let entry = block.entry(reader);
            let leads_to_block = |reader: &TableReader| {
                let index = reader.index.find_span_index(entry.key);
                match reader.detail {
                    IndexDetail::Top => index == spans.index,
                    IndexDetail::Pages => reader.index.get_span(index) == spans.span,
                    IndexDetail::Blocks => reader.index.get_span(index) == location,
                }
            };
            let is_at_edge = entry_index == 0 || entry_index + 1 == entry_count;
            let problem = if self.properties.last_key().is_some_and(|last| last >= entry.key) {
                "is not greater than the previous key"
            } else if is_at_edge && !self.readers.iter().all(leads_to_block) {
                "is in another block than the index says"
            } else {
                self.properties.add_entry(entry);
                continue;
            };
            let reason = format!("key of entry {entry_index} {problem}");
            return Err(reader.blocks.corruption_error(location, reason));
        }
        self.properties.add_block(block.checksum);
        Ok(())
    }
}
