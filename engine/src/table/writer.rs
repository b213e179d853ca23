//! Table writing and the choice of block boundaries.

use std::path::Path;

use tamis_filters::key::common_prefix_bytes;

use super::block::{self, CHECKSUM_BYTES, FRAME_BYTES};
use super::block_builder::{BlockBuilder, block_bytes, entry_bytes};
use super::compression;
use super::index::TableIndexBuilder;
use super::index_block::{INDEX_BLOCK_BYTES, encode_span};
use super::properties::TablePropertiesBuilder;
use super::recovery_metadata::RecoveryMetadata;
use super::sections;
use crate::base::compression::Compression;
use crate::base::entry::Entry;
use crate::base::error::{Error, Result};
use crate::base::limits::check_entry_size;
use crate::fs::FileSystem;
use crate::fs::chunked_writer::ChunkedWriter;
use crate::fs::immutable_file::PAGE_BYTES;

/// Eight cache lines, which the CPU loads in parallel in little more time than one.
const TARGET_BLOCK_BYTES: usize = 512;
/// The uncompressed size of an LZ4 block. A lookup decompresses the whole block, and smaller blocks
/// compress poorly.
const LZ4_BLOCK_BYTES: usize = 4096;
/// A larger value is written directly to the output, bypassing the block builder.
const MAX_BUFFERED_VALUE_BYTES: usize = 16 << 10;
/// A table with a block index up to this size gets no page index, which would save nothing.
const MAX_SOLE_INDEX_BYTES: usize = 1024;

/// Writes entries in ascending key order to a table file. It must be dropped after an error.
pub(crate) struct TableWriter {
    out: ChunkedWriter,
    identity: u64,
    compression: Compression,
    block: BlockBuilder,
    /// Scratch buffer for a block body before compression.
    uncompressed_body: Vec<u8>,
    index: TableIndexBuilder,
    properties: TablePropertiesBuilder,
    recovery_metadata: RecoveryMetadata,
}

impl TableWriter {
    /// The output is written in chunks of `chunk_bytes`, a power of two.
    pub(crate) fn create(
        fs: &dyn FileSystem,
        path: &Path,
        identity: u64,
        compression: Compression,
        recovery_metadata: &RecoveryMetadata,
        chunk_bytes: usize,
    ) -> Result<Self> {
        Ok(Self {
            out: ChunkedWriter::create(fs, path, chunk_bytes)?,
            identity,
            compression,
            block: BlockBuilder::default(),
            uncompressed_body: Vec::new(),
            index: TableIndexBuilder::default(),
            properties: TablePropertiesBuilder::default(),
            recovery_metadata: recovery_metadata.clone(),
        })
    }

    /// Appends `entry`, whose key must be greater than the previous key.
    pub(crate) fn add(&mut self, entry: Entry) -> Result<()> {
        check_entry_size(entry)?;
        let Entry { key, value, .. } = entry;
        let mut common_prefix_len = 0;
        if let Some(last_key) = self.properties.last_key() {
            common_prefix_len = common_prefix_bytes(last_key, key);
            if key.get(common_prefix_len) <= last_key.get(common_prefix_len) {
                return Err(key_order_error(last_key, key));
            }
            let entry_bytes = entry_bytes(entry);
            if !self.block.is_empty() && !self.fits_in_block(entry_bytes, common_prefix_len) {
                self.write_block(self.compute_padding(entry_bytes), &[])?;
            }
            if self.block.is_empty() {
                self.index.add_span(&key[..=common_prefix_len], self.out.offset());
            }
        } else {
            self.index.add_span(&[], 0);
        }
        self.properties.add_entry(entry);
        if value.len() > MAX_BUFFERED_VALUE_BYTES && self.compression == Compression::None {
            self.block.add(Entry { value: &[], ..entry }, common_prefix_len);
            return self.write_block(0, value);
        }
        self.block.add(entry, common_prefix_len);
        Ok(())
    }

    /// The approximate size of the blocks so far, excluding the index and the other sections.
    pub(crate) fn data_bytes(&self) -> u64 {
        self.out.offset() + self.block.size_bytes() as u64
    }

    /// The memory that index separators and sampled keys hold until [`Self::finish`].
    #[inline]
    pub(crate) fn buffered_key_bytes(&self) -> u64 {
        (self.index.buffered_bytes() + self.properties.buffered_key_bytes()) as u64
    }

    /// Doubles the size of the table's key ranges, and so the memory of the solver of its filter.
    pub(crate) fn enable_large_ranges(&mut self) {
        self.properties.has_large_ranges = true;
    }

    /// Writes the sections and syncs the file, but not its directory. Returns the footer checksum,
    /// which covers the whole content.
    pub(crate) fn finish(mut self) -> Result<u32> {
        if !self.block.is_empty() {
            self.write_block(0, &[])?;
        }
        let Some(properties) = std::mem::take(&mut self.properties).finish() else {
            return Err(Error::InvalidArgument(
                "table entry_count must be at least 1, got 0".into(),
            ));
        };
        let (index, data_bytes) = (std::mem::take(&mut self.index), self.out.offset());
        let (fences, offsets) = index.encode(data_bytes);
        let has_page_index = fences.len() + offsets.len() > MAX_SOLE_INDEX_BYTES;
        let top_index = has_page_index.then(|| self.write_page_index(&index)).transpose()?;
        let mut sections = vec![(sections::FENCES, fences), (sections::OFFSETS, offsets)];
        sections.extend(top_index.map(|bytes| (sections::TOP_INDEX, bytes)));
        sections.push((sections::PROPERTIES, properties.encode()));
        sections.push((sections::RECOVERY_METADATA, self.recovery_metadata.encode()));
        let checksum = sections::write_sections(&mut self.out, self.identity, &sections)?;
        self.out.finish()?;
        Ok(checksum)
    }

    /// Writes the index blocks, and returns the section that indexes them.
    fn write_page_index(&mut self, blocks: &TableIndexBuilder) -> Result<Vec<u8>> {
        let (data_bytes, mut pages) = (self.out.offset(), TableIndexBuilder::default());
        let mut previous_page = None;
        for (index, &offset) in blocks.offsets().iter().enumerate() {
            // A compressed block is a span of its own, so that a lookup decompresses only one.
            let page = Some(offset as usize / PAGE_BYTES);
            if std::mem::replace(&mut previous_page, page) != page
                || self.compression == Compression::Lz4
            {
                pages.add_span(blocks.get_separator(index), offset.into());
            }
        }
        self.compression = Compression::None;
        let (mut top, mut previous_separator) = (TableIndexBuilder::default(), &[][..]);
        for (index, &start) in pages.offsets().iter().enumerate() {
            let separator = pages.get_separator(index);
            if self.block.is_empty() {
                top.add_span(separator, self.out.offset());
            }
            let span =
                encode_span(start, *pages.offsets().get(index + 1).unwrap_or(&(data_bytes as u32)));
            self.block.add(
                Entry::put(separator, &span),
                common_prefix_bytes(previous_separator, separator),
            );
            previous_separator = separator;
            if self.block.size_bytes() >= INDEX_BLOCK_BYTES || index + 1 == pages.span_count() {
                self.write_block(0, &[])?;
            }
        }
        let page_index_bytes = pages.build(data_bytes).map_or(0, |index| index.heap_bytes() as u32);
        let mut section = page_index_bytes.to_le_bytes().to_vec();
        top.encode_joined(self.out.offset(), &mut section);
        Ok(section)
    }

    #[inline]
    fn fits_in_block(&self, entry_bytes: usize, common_prefix_len: usize) -> bool {
        let new_block_bytes = self.block.size_bytes_with_entry(entry_bytes, common_prefix_len);
        if self.compression == Compression::Lz4 {
            return new_block_bytes <= LZ4_BLOCK_BYTES;
        }
        // The last block of a page fills the rest of it, unless it already crosses the boundary.
        let page_remaining_bytes = PAGE_BYTES - self.out.offset() as usize % PAGE_BYTES;
        let is_within_page = self.block.size_bytes() <= page_remaining_bytes;
        if is_within_page
            && (new_block_bytes > page_remaining_bytes
                || page_remaining_bytes <= TARGET_BLOCK_BYTES * 3 / 2)
        {
            return new_block_bytes <= page_remaining_bytes;
        }
        new_block_bytes <= TARGET_BLOCK_BYTES + entry_bytes / 2
    }

    /// Returns the padding up to the page boundary if the next entry would cross it and the padding
    /// is at most 255 bytes. Otherwise returns 0.
    #[inline]
    fn compute_padding(&self, entry_bytes: usize) -> u8 {
        let gap_bytes = self.data_bytes().wrapping_neg() as usize % PAGE_BYTES;
        let crosses_page =
            self.compression == Compression::None && block_bytes(1, entry_bytes, 0) > gap_bytes;
        if crosses_page { u8::try_from(gap_bytes).unwrap_or(0) } else { 0 }
    }

    /// Writes the current block. A non-empty `streamed_value` is the value of its last entry.
    fn write_block(&mut self, padding: u8, streamed_value: &[u8]) -> Result<()> {
        let mut hasher = block::create_hasher(self.identity, self.out.offset());
        let buffer = &mut self.out.buffer;
        let start = buffer.len();
        buffer.extend_from_slice(&[0; FRAME_BYTES]);
        match self.compression {
            Compression::None => self.block.finish(padding, buffer),
            Compression::Lz4 => {
                self.uncompressed_body.clear();
                self.block.finish(padding, &mut self.uncompressed_body);
                compression::compress(&mut self.uncompressed_body, buffer);
            }
        }
        let len = u16::try_from(buffer.len() - start + streamed_value.len()).unwrap_or(0);
        buffer[start + CHECKSUM_BYTES..start + FRAME_BYTES].copy_from_slice(&len.to_le_bytes());
        hasher.update(&buffer[start + CHECKSUM_BYTES..]);
        if !streamed_value.is_empty() {
            hasher.update(streamed_value);
        }
        let checksum = hasher.finalize();
        buffer[start..start + CHECKSUM_BYTES].copy_from_slice(&checksum.to_le_bytes());
        self.out.append(streamed_value)?;
        self.properties.add_block(checksum);

        Ok(())
    }
}

#[cold]
fn key_order_error(last_key: &[u8], key: &[u8]) -> Error {
    let (last_key, key) = (last_key.escape_ascii(), key.escape_ascii());
    Error::InvalidArgument(format!(
        "table key must be greater than the previous key \"{last_key}\", got \"{key}\""
    ))
}
