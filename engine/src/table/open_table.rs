//! An open table: its properties, and the loading of its index.

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use arc_swap::ArcSwap;
use bytes::Buf;

use super::block::{CHECKSUM_BYTES, FRAME_BYTES};
use super::block_file::{BlockFile, Span};
use super::index::{IndexDetail, TableIndex, TableIndexBuilder};
use super::index_block::IndexBlock;
use super::properties::TableProperties;
use super::reader::TableReader;
use super::recovery_metadata::RecoveryMetadata;
use super::sections::{self, SectionDirectory, SectionReader};
use crate::base::entry::LookupResult;
use crate::base::error::Result;
use crate::fs::Access;
use crate::fs::file_pool::FilePool;
use crate::fs::immutable_file::ImmutableFile;

pub(crate) struct Table {
    reader: ArcSwap<TableReader>,
    pub(super) blocks: Arc<BlockFile>,
    pub(super) properties: TableProperties,
    recovery_metadata: RecoveryMetadata,
    pub(super) directory: SectionDirectory,
    /// The index's memory at each [`IndexDetail`]. `None` if the table has only a block index, as
    /// small ones and those of format 1 do.
    index_sizes: Option<[u32; 3]>,
}

impl Table {
    /// Reads the end of the file: the footer, the properties and the top of the index. The rest is
    /// verified when it is read. With no `identity`, that of the footer is accepted.
    pub(crate) fn open(pool: &Arc<FilePool>, path: &Path, identity: Option<u64>) -> Result<Self> {
        Self::from_file(ImmutableFile::open(pool, path, Access::Random)?, identity)
    }

    /// Starts reading what [`Self::from_file`] needs, so that the reads of many tables overlap.
    pub(crate) fn read_tail_ahead(file: &ImmutableFile) {
        file.read_ahead(sections::get_tail_range(file));
    }

    /// [`Self::open`] for a file that is open.
    pub(crate) fn from_file(file: ImmutableFile, identity: Option<u64>) -> Result<Self> {
        let (directory, tail) = SectionDirectory::read(&file, identity)?;
        let sections = SectionReader { file: &file, directory: &directory, tail };
        let properties = sections.decode(sections::PROPERTIES, TableProperties::decode)?;
        let recovery_metadata = match directory.get_len(sections::RECOVERY_METADATA) {
            Some(_) => sections.decode(sections::RECOVERY_METADATA, RecoveryMetadata::decode)?,
            None => RecoveryMetadata::default(),
        };
        let block_index_bytes: usize = [sections::FENCES, sections::OFFSETS]
            .into_iter()
            .flat_map(|tag| directory.get_len(tag))
            .sum();
        let has_page_index = directory.get_len(sections::TOP_INDEX).is_some();
        let (index, detail, data_bytes, index_sizes) = if !has_page_index {
            let index = read_block_index(&sections, &properties)?;
            let data_bytes = index.get_extent().end();
            (index, IndexDetail::Blocks, data_bytes, None)
        } else {
            let (index, page_index_bytes) = read_top_index(&sections)?;
            let sizes = [index.heap_bytes() as u32, page_index_bytes, block_index_bytes as u32];
            let data_bytes = index.get_extent().offset;
            (index, IndexDetail::Top, data_bytes, Some(sizes))
        };
        if !has_page_index {
            file.release_pages();
        }
        let frame_bytes = if directory.version == 1 { CHECKSUM_BYTES } else { FRAME_BYTES };
        let blocks =
            Arc::new(BlockFile { file, identity: directory.identity, data_bytes, frame_bytes });
        let reader = ArcSwap::from_pointee(TableReader::new(Arc::clone(&blocks), index, detail));
        Ok(Self { reader, blocks, properties, recovery_metadata, directory, index_sizes })
    }

    /// The reader at the current detail.
    #[inline]
    pub(crate) fn reader(&self) -> Arc<TableReader> {
        self.reader.load_full()
    }

    /// Whether `reader` is one of this table's, at any detail.
    pub(crate) fn has_reader(&self, reader: &TableReader) -> bool {
        Arc::ptr_eq(&self.blocks, &reader.blocks)
    }

    pub(crate) fn index_detail(&self) -> IndexDetail {
        self.reader.load().detail
    }

    /// The index's memory at each [`IndexDetail`], or `None` if the detail cannot change.
    pub(crate) fn index_sizes(&self) -> Option<[u64; 3]> {
        self.index_sizes.map(|sizes| sizes.map(u64::from))
    }

    /// Replaces the reader. After an error the previous one stays in use.
    pub(crate) fn set_index_detail(&self, detail: IndexDetail) -> Result<()> {
        if self.index_sizes.is_some() && detail != self.index_detail() {
            self.reader.store(Arc::new(self.load_reader(detail)?));
        }
        Ok(())
    }

    /// Reads the index at `detail` from the file.
    pub(super) fn load_reader(&self, detail: IndexDetail) -> Result<TableReader> {
        let (blocks, directory) = (&*self.blocks, &self.directory);
        let sections = SectionReader { file: &blocks.file, directory, tail: Default::default() };
        let index = match detail {
            IndexDetail::Top => read_top_index(&sections)?.0,
            IndexDetail::Pages => read_page_index(blocks, &read_top_index(&sections)?.0)?,
            IndexDetail::Blocks => read_block_index(&sections, &self.properties)?,
        };
        blocks.file.release_pages();
        let extent = index.get_extent();
        let found = if detail == IndexDetail::Top { extent.offset } else { extent.end() };
        if found != blocks.data_bytes {
            let reason =
                format!("data size mismatch: expected {}, found {found}", blocks.data_bytes);
            return Err(blocks.corruption_error(extent, reason));
        }
        Ok(TableReader::new(Arc::clone(&self.blocks), index, detail))
    }

    pub(crate) fn get(&self, key: &[u8]) -> Result<LookupResult<'static>> {
        self.reader.load().get(key).map(LookupResult::into_owned)
    }

    /// The file offset of the span whose key range contains `key`, or 0 if the index is unreadable.
    pub(crate) fn block_offset(&self, key: &[u8]) -> u64 {
        let reader = self.reader.load();
        let span = reader.index.get_span(reader.index.find_span_index(key));
        reader.resolve_index_block(span, key).map_or(0, |found| found.unwrap_or(span).offset as u64)
    }

    pub(crate) fn recovery_metadata(&self) -> &RecoveryMetadata {
        &self.recovery_metadata
    }

    /// The footer checksum, as returned by `TableWriter::finish`.
    pub(crate) fn checksum(&self) -> u32 {
        self.directory.checksum
    }

    /// The number of entries, including tombstones.
    pub(crate) fn entry_count(&self) -> u64 {
        self.properties.entry_count
    }

    pub(crate) fn tombstone_count(&self) -> u64 {
        self.properties.tombstone_count
    }

    pub(crate) fn file(&self) -> &ImmutableFile {
        &self.blocks.file
    }

    /// The size of the blocks of entries, which start at offset 0.
    pub(crate) fn data_bytes(&self) -> u64 {
        self.blocks.data_bytes as u64
    }

    pub(crate) fn file_bytes(&self) -> u64 {
        self.file().len() as u64
    }

    /// Removes the pages that scans have read from the process's resident set.
    pub(crate) fn release_pages(&self) {
        self.file().release_pages();
    }

    pub(crate) fn index_bytes(&self) -> u64 {
        self.reader.load().index.heap_bytes() as u64
    }

    /// The memory of everything but the index.
    pub(crate) fn metadata_bytes(&self) -> u64 {
        let struct_bytes = size_of::<Self>() + size_of::<TableReader>() + size_of::<BlockFile>();
        let path_bytes = self.file().path().as_os_str().len();
        (struct_bytes + path_bytes + self.directory.heap_bytes() + self.properties.heap_bytes())
            as u64
    }

    #[inline]
    pub(crate) fn first_key(&self) -> &[u8] {
        &self.properties.first_key
    }

    #[inline]
    pub(crate) fn last_key(&self) -> &[u8] {
        &self.properties.last_key
    }

    /// The first key of each key range except the first. The ranges have nearly equal entry counts.
    pub(crate) fn range_cuts(&self) -> &[Box<[u8]>] {
        &self.properties.range_cuts
    }

    /// The number of entries in each range.
    pub(crate) fn range_key_counts(&self) -> &[u64] {
        &self.properties.range_key_counts
    }
}

impl fmt::Debug for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Table").field("path", &self.file().path()).finish_non_exhaustive()
    }
}

fn read_block_index(sections: &SectionReader, properties: &TableProperties) -> Result<TableIndex> {
    let fences = sections.read(sections::FENCES)?;
    let mut index = sections.decode(sections::OFFSETS, |offsets| {
        let index = TableIndex::decode(&fences, offsets)?;
        let extent = index.get_extent();
        (extent.offset == 0 && extent.end() <= sections.directory.blocks_end).then_some(index)
    })?;
    index.add_interpolation(properties);
    Ok(index)
}

/// Also returns the memory that the page index takes.
fn read_top_index(sections: &SectionReader) -> Result<(TableIndex, u32)> {
    sections.decode(sections::TOP_INDEX, |mut bytes| {
        let page_index_bytes = bytes.try_get_u32_le().ok()?;
        let index = TableIndex::decode_joined(bytes)?;
        (index.get_extent().end() == sections.directory.blocks_end)
            .then_some((index, page_index_bytes))
    })
}

fn read_page_index(blocks: &BlockFile, top: &TableIndex) -> Result<TableIndex> {
    let extent = top.get_extent();
    blocks.file.read_ahead(extent.range());
    let bytes = blocks.file.read_range(extent.range())?;
    let (mut builder, mut end_offset, mut separator) =
        (TableIndexBuilder::default(), 0, Vec::new());
    for location in (0..top.span_count()).map(|index| top.get_span(index)) {
        let stored = &bytes[location.offset - extent.offset..][..location.len];
        let body = bytes.slice_ref(blocks.verify_block(location.offset, stored)?);
        let block = IndexBlock::parse(blocks, location, body)?;
        for index in 0..block.span_count() {
            let (span @ Span { offset, .. }, parts) = block.get_span(blocks, index)?;
            if offset != std::mem::replace(&mut end_offset, span.end()) {
                return Err(blocks.malformed_block_error(location));
            }
            separator.clear();
            parts.iter().for_each(|part| separator.extend_from_slice(part));
            builder.add_span(&separator, offset as u64);
        }
    }
    builder.build(end_offset as u64).ok_or_else(|| blocks.malformed_block_error(extent))
}
