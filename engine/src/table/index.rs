//! An in-memory index that maps a key to the only span that can contain it.

use bytes::{Buf, BufMut};
use tamis_filters::prefetch;

use super::block_file::Span;
use super::interpolation_index::{BlockPosition, InterpolationIndex};
use super::properties::TableProperties;
use crate::base::fences::{FANOUT, Fences};
use crate::fs::immutable_file::PAGE_BYTES;

/// The minimum block count for an interpolation index. The table index then takes 35 KiB.
const MIN_INTERPOLATION_BLOCKS: usize = 4096;
/// The prefetch margin on each side of an estimated block: twice the typical estimation error.
const ESTIMATE_MARGIN_BLOCKS: usize = 6;

/// How much of a table's index is in memory.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum IndexDetail {
    /// A fence for each index block. A probe reads that block, and then a page.
    Top,
    /// A fence for each page. A probe searches the page's blocks in turn.
    Pages,
    /// A fence for each block.
    Blocks,
}

/// The state of a partial index search whose remaining cache lines are being prefetched.
#[derive(Debug, Clone, Copy)]
pub(crate) enum IndexHint {
    /// The position of the block has been estimated.
    Estimated,
    /// The index of the fence leaf that the search has reached.
    Leaf(usize),
}

#[derive(Debug)]
pub(super) struct TableIndex {
    /// One fence between each pair of adjacent spans, so the rank of a key is its span's index.
    fences: Fences,
    /// The file offset of each span, then `end_offset`. Empty if span `i` is page `i`.
    offsets: Box<[u32]>,
    end_offset: u32,
    /// `None` below [`MIN_INTERPOLATION_BLOCKS`], where the index stays in the CPU cache.
    interpolation_index: Option<InterpolationIndex>,
}

impl TableIndex {
    /// Returns `None` unless `offsets` ascend, and number one for each span plus the end offset.
    fn new(fences: Fences, mut offsets: Box<[u32]>) -> Option<Self> {
        let (&end_offset, starts) = offsets.split_last()?;
        if starts.len() != fences.len() + 1 || !offsets.is_sorted_by(|a, b| a < b) {
            return None;
        }
        if starts.iter().enumerate().all(|(index, &start)| start as usize == index * PAGE_BYTES) {
            offsets = Box::default();
        }
        Some(Self { fences, offsets, end_offset, interpolation_index: None })
    }

    pub fn decode(fences: &[u8], offsets: &[u8]) -> Option<Self> {
        let (offsets, []) = offsets.as_chunks() else { return None };
        let offsets = offsets.iter().map(|bytes| u32::from_le_bytes(*bytes)).collect();
        Self::new(Fences::decode(fences)?, offsets)
    }

    /// Decodes the result of [`TableIndexBuilder::encode_joined`].
    pub fn decode_joined(mut bytes: &[u8]) -> Option<Self> {
        let offset_count = bytes.try_get_u32_le().ok()? as usize;
        let (offsets, fences) = bytes.split_at_checked(offset_count * size_of::<u32>())?;
        Self::decode(fences, offsets)
    }

    /// Speeds up the searches of a large index, for 0.4% more memory.
    pub fn add_interpolation(
        &mut self,
        TableProperties { first_key, last_key, .. }: &TableProperties,
    ) {
        self.interpolation_index = (self.span_count() >= MIN_INTERPOLATION_BLOCKS).then(|| {
            InterpolationIndex::new(first_key, last_key, self.span_count(), |key| {
                let index = self.find_span_index(key);
                BlockPosition {
                    block_index: index as u32,
                    offset: self.get_span(index).offset as u32,
                }
            })
        });
    }

    #[inline]
    pub fn span_count(&self) -> usize {
        self.fences.len() + 1
    }

    /// All its spans together.
    pub fn get_extent(&self) -> Span {
        Span::from_offsets(self.get_span(0).offset as u32, self.end_offset)
    }

    #[inline]
    pub fn get_span(&self, index: usize) -> Span {
        if let Some(&[start, end]) = self.offsets.get(index..).and_then(<[u32]>::first_chunk) {
            return Span::from_offsets(start, end);
        }
        let start = (index * PAGE_BYTES) as u32;
        let is_last = index == self.fences.len();
        Span::from_offsets(start, if is_last { self.end_offset } else { start + PAGE_BYTES as u32 })
    }

    /// Returns the span that contains the byte at `offset`, or else the nearest one.
    pub fn find_span_at(&self, offset: usize) -> Span {
        let index = match &*self.offsets {
            [] => offset / PAGE_BYTES,
            [_, later @ ..] => later.partition_point(|&start| start as usize <= offset),
        };
        self.get_span(index.min(self.fences.len()))
    }

    /// Returns the index of the span whose key range contains `key`.
    #[inline]
    pub fn find_span_index(&self, key: &[u8]) -> usize {
        self.fences.rank(key)
    }

    /// Starts a search for `key`, and prefetches what [`Self::finish_search`] is likely to read.
    /// Before that it passes the block's file offset to `on_estimated_offset`, if it can estimate one.
    #[inline(always)]
    pub fn begin_search(&self, key: &[u8], on_estimated_offset: impl FnOnce(usize)) -> IndexHint {
        let prefetch_offset = |index: usize| prefetch(self.offsets.as_ptr().wrapping_add(index));
        if let Some(BlockPosition { block_index, offset }) =
            self.interpolation_index.as_ref().and_then(|index| index.estimate(key))
        {
            on_estimated_offset(offset as usize);
            let block_index = block_index as usize;
            self.fences.prefetch_parent(block_index / FANOUT);
            for nearby_index in [
                block_index.saturating_sub(ESTIMATE_MARGIN_BLOCKS),
                block_index + ESTIMATE_MARGIN_BLOCKS,
            ] {
                self.fences.prefetch_leaf(nearby_index / FANOUT);
                prefetch_offset(nearby_index);
            }
            return IndexHint::Estimated;
        }
        let leaf_index = self.fences.find_leaf(key);
        self.fences.prefetch_leaf(leaf_index);
        prefetch_offset(leaf_index * FANOUT);
        prefetch_offset((leaf_index + 1) * FANOUT);
        IndexHint::Leaf(leaf_index)
    }

    /// Returns the same result as [`Self::find_span_index`], continuing from `hint`.
    #[inline]
    pub fn finish_search(&self, key: &[u8], hint: IndexHint) -> usize {
        match hint {
            IndexHint::Estimated => self.find_span_index(key),
            IndexHint::Leaf(leaf_index) => self.fences.rank_in_leaf(leaf_index, key),
        }
    }

    pub fn heap_bytes(&self) -> usize {
        self.interpolation_index.as_ref().map_or(0, InterpolationIndex::heap_bytes)
            + self.fences.heap_bytes()
            + size_of_val(&*self.offsets)
    }
}

/// Consecutive spans with their separators. A separator is greater than all keys of the earlier
/// spans, and at most the first key of its own. That of the first span is empty.
#[derive(Debug, Default)]
pub(super) struct TableIndexBuilder {
    separators: Vec<u8>,
    /// For each span, the end of its separator in `separators`.
    separator_ends: Vec<u32>,
    /// For each span, its file offset.
    offsets: Vec<u32>,
}

impl TableIndexBuilder {
    #[inline]
    pub fn add_span(&mut self, separator: &[u8], offset: u64) {
        self.separators.extend_from_slice(separator);
        self.separator_ends.push(self.separators.len() as u32);
        self.offsets.push(offset as u32);
    }

    pub fn span_count(&self) -> usize {
        self.offsets.len()
    }

    pub fn get_separator(&self, index: usize) -> &[u8] {
        let start = index.checked_sub(1).map_or(0, |previous| self.separator_ends[previous]);
        &self.separators[start as usize..self.separator_ends[index] as usize]
    }

    pub fn offsets(&self) -> &[u32] {
        &self.offsets
    }

    /// The memory that the separators and offsets fill.
    #[inline]
    pub fn buffered_bytes(&self) -> usize {
        self.separators.len() + 2 * size_of_val(&*self.offsets)
    }

    /// `None` if there is no span, or the separators or offsets do not ascend.
    pub fn build(&self, end_offset: u64) -> Option<TableIndex> {
        let separators = (0..self.span_count()).map(|index| self.get_separator(index));
        let is_valid = self.span_count() > 0 && separators.is_sorted_by(|a, b| a < b);
        let fences = is_valid.then(|| self.build_fences())?;
        TableIndex::new(fences, [&self.offsets[..], &[end_offset as u32]].concat().into())
    }

    fn build_fences(&self) -> Fences {
        Fences::from_fn(self.span_count() - 1, |index| self.get_separator(index + 1))
    }

    /// Returns the encoded fences and offsets. There must be a span.
    pub fn encode(&self, end_offset: u64) -> (Vec<u8>, Vec<u8>) {
        let fences = self.build_fences();
        let mut encoded = Vec::with_capacity(fences.heap_bytes() + 16);
        fences.encode(&mut encoded);
        let offsets = self.offsets.iter().copied().chain([end_offset as u32]);
        (encoded, offsets.flat_map(u32::to_le_bytes).collect())
    }

    /// Appends the number of offsets, the offsets and the fences to `out`.
    pub fn encode_joined(&self, end_offset: u64, out: &mut Vec<u8>) {
        let (fences, offsets) = self.encode(end_offset);
        out.put_u32_le(self.span_count() as u32 + 1);
        out.extend(offsets.into_iter().chain(fences));
    }
}
