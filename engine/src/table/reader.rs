//! Point lookups in a table, through one level of its index.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use tamis_filters::prefetch;

use super::block::{BlockLayout, EntryLayout};
use super::block_file::{BlockFile, Span};
use super::compression;
use super::index::{IndexDetail, IndexHint, TableIndex};
use super::index_block::IndexBlock;
use crate::base::entry::{Entry, EntryKind, LookupResult};
use crate::base::error::Result;
use crate::base::value::ValueRef;
use crate::fs::Access;
use crate::fs::immutable_file::PAGE_BYTES;

const CACHE_LINE_BYTES: usize = 64;

/// A table with its index at one detail. A change of detail replaces the reader, so lookups need no
/// synchronization.
pub(crate) struct TableReader {
    pub(super) index: TableIndex,
    pub(super) detail: IndexDetail,
    /// The file's maps, or empty if it is not mapped. They are here to save an indirection.
    random_map: Bytes,
    sequential_map: Bytes,
    pub(super) blocks: Arc<BlockFile>,
}

impl TableReader {
    pub(super) fn new(blocks: Arc<BlockFile>, index: TableIndex, detail: IndexDetail) -> Self {
        let [random_map, sequential_map] = [Access::Random, Access::Sequential]
            .map(|access| blocks.file.get_map(access).cloned().unwrap_or_default());
        Self { index, detail, random_map, sequential_map, blocks }
    }

    /// Looks up `key` in the index and then in its span.
    #[inline]
    pub(crate) fn get(&self, key: &[u8]) -> Result<LookupResult<'_>> {
        self.get_in_span(self.locate_span(key), key)
    }

    /// Finds and prefetches the span that a lookup of `key` reads first.
    #[inline]
    pub(crate) fn locate_span(&self, key: &[u8]) -> Span {
        self.locate_span_from(key, self.prefetch_index_and_page(key))
    }

    /// [`Self::locate_span`] after its first step.
    #[inline]
    pub(crate) fn locate_span_from(&self, key: &[u8], hint: IndexHint) -> Span {
        let span = self.find_span(key, hint);
        self.prefetch_span(span);
        span
    }

    /// Prefetches the index for `key` and, if the block offset can be estimated, loads its page's
    /// TLB entry. A page table walk takes as long as loading the block.
    #[inline(always)]
    pub(crate) fn prefetch_index_and_page(&self, key: &[u8]) -> IndexHint {
        self.index
            .begin_search(key, |offset| prefetch(self.random_map.as_ptr().wrapping_add(offset)))
    }

    #[inline(always)]
    pub(crate) fn prefetch_index(&self, key: &[u8]) -> IndexHint {
        self.index.begin_search(key, drop)
    }

    /// With [`IndexDetail::Top`] the result is an index block.
    #[inline(always)]
    pub(crate) fn find_span(&self, key: &[u8], hint: IndexHint) -> Span {
        self.index.get_span(self.index.finish_search(key, hint))
    }

    #[inline(always)]
    pub(crate) fn prefetch_span(&self, span: Span) {
        self.prefetch(span.access(), span.range());
    }

    /// Prefetches the first cache line of `span`, and with it the TLB entry of its page.
    #[inline(always)]
    pub(crate) fn prefetch_span_start(&self, span: Span) {
        prefetch(self.get_map(span.access()).as_ptr().wrapping_add(span.offset));
    }

    /// Starts reading `span` from the disk, at the cost of a system call.
    pub(crate) fn read_span_ahead(&self, span: Span) {
        if !self.blocks.file.has_cached_range(span.range()) {
            self.blocks.file.read_ahead(span.range());
        }
    }

    /// Waits for the first page of `span`, if the file is mapped, and prefetches it.
    pub(crate) fn load_span(&self, span: Span) {
        std::hint::black_box(self.get_map(span.access()).get(span.offset).copied());
        self.prefetch_span(span);
    }

    /// If `span` is the index block for `key`, returns the span of entries that it names.
    #[inline]
    pub(crate) fn resolve_index_block(&self, span: Span, key: &[u8]) -> Result<Option<Span>> {
        if span.offset < self.blocks.data_bytes {
            return Ok(None);
        }
        let block = IndexBlock::read(&self.blocks, span)?;
        Ok(Some(block.get_span(&self.blocks, block.find_span_index(&self.blocks, key)?)?.0))
    }

    /// Looks up `key` in `span`, which must be a span that the index returned for `key`.
    #[inline]
    pub(crate) fn get_in_span(&self, span: Span, key: &[u8]) -> Result<LookupResult<'_>> {
        let map = self.get_map(span.access());
        let Some(bytes) = map.get(span.range()).filter(|_| self.detail == IndexDetail::Blocks)
        else {
            return self.get_in_any_span(span, key);
        };
        let body = self.blocks.verify_block(span.offset, bytes)?;
        if compression::is_compressed(body) {
            return Ok(self.search_block(span, body, map, key)?.unwrap_or(LookupResult::NotFound));
        }
        // Unwrapping the result of `search_block` would copy it three times.
        match find_entry(body, usize::MAX, key) {
            BlockMatch::Entry(entry) if entry.kind == EntryKind::Value => {
                Ok(LookupResult::Found(ValueRef::borrow_or_share(entry.value, Some(map))))
            }
            BlockMatch::Entry(entry) => Ok(LookupResult::from_entry(entry, Some(map))),
            BlockMatch::Absent | BlockMatch::PastEnd => Ok(LookupResult::NotFound),
            BlockMatch::Malformed => Err(self.blocks.malformed_block_error(span)),
        }
    }

    /// Handles index blocks, spans of several blocks and files that are not mapped.
    #[inline(never)]
    fn get_in_any_span(&self, span: Span, key: &[u8]) -> Result<LookupResult<'_>> {
        let span = self.resolve_index_block(span, key)?.unwrap_or(span);
        if self.is_mapped() {
            let map = self.get_map(span.access());
            return self.search_blocks(span, &map[span.range()], map, key);
        }
        let cached = self.blocks.read_verified_span(span)?;
        self.search_blocks(span, &cached, &cached, key).map(LookupResult::into_owned)
    }

    /// Searches the blocks of `span` in turn. `bytes` are within `owner`, and are already verified
    /// unless the file is mapped.
    fn search_blocks<'a>(
        &self,
        span: Span,
        mut bytes: &'a [u8],
        owner: &Bytes,
        key: &[u8],
    ) -> Result<LookupResult<'a>> {
        while !bytes.is_empty() {
            let block = self.blocks.find_first_block(span.end() - bytes.len(), bytes)?;
            let body = match self.is_mapped() {
                true => self.blocks.verify_block(block.offset, &bytes[..block.len])?,
                false => &bytes[self.blocks.frame_bytes..block.len],
            };
            if let Some(result) = self.search_block(block, body, owner, key)? {
                return Ok(result);
            }
            bytes = &bytes[block.len..];
        }
        Ok(LookupResult::NotFound)
    }

    /// Searches the verified `body` of `block`, which is within `owner`. Returns `None` if `key` is
    /// greater than all its keys.
    #[inline(never)]
    fn search_block<'a>(
        &self,
        block: Span,
        body: &'a [u8],
        owner: &Bytes,
        key: &[u8],
    ) -> Result<Option<LookupResult<'a>>> {
        let result = match compression::is_compressed(body) {
            true => search_compressed_body(body, key),
            false => search_body(body, usize::MAX, Some(owner), key),
        };
        result.ok_or_else(|| self.blocks.malformed_block_error(block))
    }

    #[inline]
    pub(super) fn is_mapped(&self) -> bool {
        !self.random_map.is_empty()
    }

    #[inline]
    pub(super) fn get_map(&self, access: Access) -> &Bytes {
        match access {
            Access::Random => &self.random_map,
            Access::Sequential => &self.sequential_map,
        }
    }

    /// Prefetches up to one page of `range`. Beyond that, the hardware prefetcher takes over.
    #[inline]
    pub(super) fn prefetch(&self, access: Access, range: Range<usize>) {
        let (map, mut offset) =
            (self.get_map(access), range.start - range.start % CACHE_LINE_BYTES);
        let end = range.end.min(offset + PAGE_BYTES).min(map.len());
        while offset < end {
            prefetch(map.as_ptr().wrapping_add(offset));
            offset += CACHE_LINE_BYTES;
        }
    }
}

#[inline(never)]
fn search_compressed_body(compressed: &[u8], key: &[u8]) -> Option<Option<LookupResult<'static>>> {
    let search = |body: &[u8], entry_count, owner: Option<&Bytes>| {
        Some(search_body(body, entry_count, owner, key)?.map(LookupResult::into_owned))
    };
    if compression::is_short(compressed) {
        let mut output = [0; _];
        let (body, entry_count) = compression::decompress_until_key(compressed, key, &mut output)?;
        return search(body, entry_count, None);
    }
    let mut buffer = Vec::new();
    let len = compression::decompress(compressed, &mut buffer)?;
    let buffer = Bytes::from(buffer);
    search(&buffer[..len], usize::MAX, Some(&buffer))
}

/// [`TableReader::search_block`] for up to `max_entry_count` entries at the start of an uncompressed
/// body, or `None` if it is malformed.
#[inline(always)]
fn search_body<'a>(
    body: &'a [u8],
    max_entry_count: usize,
    owner: Option<&Bytes>,
    key: &[u8],
) -> Option<Option<LookupResult<'a>>> {
    match find_entry(body, max_entry_count, key) {
        BlockMatch::Entry(entry) => Some(Some(LookupResult::from_entry(entry, owner))),
        BlockMatch::Absent => Some(Some(LookupResult::NotFound)),
        BlockMatch::PastEnd => Some(None),
        BlockMatch::Malformed => None,
    }
}

enum BlockMatch<'a> {
    /// Its key is left empty.
    Entry(Entry<'a>),
    Absent,
    /// The key is greater than all keys of the block.
    PastEnd,
    Malformed,
}

#[inline(always)]
fn find_entry<'a>(body: &'a [u8], max_entry_count: usize, key: &[u8]) -> BlockMatch<'a> {
    let Some(layout) = BlockLayout::parse(body) else { return BlockMatch::Malformed };
    match layout.search_first_entries(body, max_entry_count, key) {
        Some(Ok(index)) => match layout.parse_entry(body, index) {
            Some(EntryLayout { kind, value, .. }) => {
                BlockMatch::Entry(Entry { key: &[], kind, value: &body[value] })
            }
            None => BlockMatch::Malformed,
        },
        Some(Err(index)) if index < layout.entry_count => BlockMatch::Absent,
        Some(Err(_)) => BlockMatch::PastEnd,
        None => BlockMatch::Malformed,
    }
}
