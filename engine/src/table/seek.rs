//! The steps of a seek before its first block is read.

use std::ops::{Bound, Range};
use std::sync::Arc;

use super::block_file::Span;
use super::index::{IndexDetail, IndexHint};
use super::reader::TableReader;
use crate::base::bounds::get_bound_key;
use crate::base::cursor::Direction;
use crate::fs::Access;

/// The prefetch distance of a new cursor past its first block, sized for a short scan.
const INITIAL_PREFETCH_BYTES: f32 = 1280.0;

/// A seek that is under way. If the seeks of several tables take each step together, their cache
/// and TLB misses overlap. No step is required.
pub(crate) struct TableSeek<'a> {
    pub(super) reader: Arc<TableReader>,
    pub(super) from: Bound<&'a [u8]>,
    pub(super) direction: Direction,
    hint: Option<IndexHint>,
    span_index: Option<usize>,
    pub(super) read_bytes: usize,
    /// The number of bytes past the first span that have been prefetched.
    pub(super) prefetched_bytes: usize,
}

impl<'a> TableSeek<'a> {
    /// `from` is the lower bound for `Forward` and the upper bound for `Backward`.
    #[inline]
    pub fn new(reader: Arc<TableReader>, from: Bound<&'a [u8]>, direction: Direction) -> Self {
        Self {
            reader,
            from,
            direction,
            hint: None,
            span_index: None,
            read_bytes: 0,
            prefetched_bytes: 0,
        }
    }

    /// Continues a scan that has read `read_bytes` of earlier tables, so that it keeps reading ahead.
    /// It does nothing unless the seek is to the table's first entry in its direction.
    pub fn continue_scan(self, read_bytes: usize) -> Self {
        Self { read_bytes: if self.from == Bound::Unbounded { read_bytes } else { 0 }, ..self }
    }

    /// The first step.
    #[inline(always)]
    pub fn prefetch_index(&mut self) {
        self.hint = get_bound_key(self.from).map(|key| self.reader.prefetch_index_and_page(key));
    }

    /// The second step. `entry_share`, from 0 to 1, is the share of a scan's entries that are
    /// expected from this table.
    #[inline]
    pub fn prefetch_blocks(&mut self, entry_share: f32) {
        let span_index = self.find_span_index();
        self.span_index = Some(span_index);
        self.prefetched_bytes = (INITIAL_PREFETCH_BYTES * entry_share) as usize;
        self.prefetch_from(self.reader.index.get_span(span_index));
    }

    /// The index of the span that can contain the key of `from`, or else of the span at one end.
    #[inline]
    pub(super) fn find_span_index(&self) -> usize {
        let index = &self.reader.index;
        self.span_index.unwrap_or_else(|| match (get_bound_key(self.from), self.hint) {
            (Some(key), Some(hint)) => index.finish_search(key, hint),
            (Some(key), None) => index.find_span_index(key),
            (None, _) => self.direction.get_first_index(index.span_count()),
        })
    }

    /// With [`IndexDetail::Top`], the second step reaches only an index block.
    #[inline]
    pub(super) fn has_prefetched_entries(&self) -> bool {
        self.span_index.is_some() && self.reader.detail != IndexDetail::Top
    }

    #[inline]
    pub(super) fn prefetch_from(&self, span: Span) {
        self.reader.prefetch(Access::Random, span.range());
        let following = get_range_past_span(span, 0..self.prefetched_bytes, self.direction);
        self.reader.prefetch(Access::Random, following);
    }
}

/// Returns the file range at `distances` from the edge of `span` in `direction`.
#[inline]
pub(super) fn get_range_past_span(
    span: Span,
    distances: Range<usize>,
    direction: Direction,
) -> Range<usize> {
    let (Range { start, end }, Range { start: min_distance, end: max_distance }) =
        (span.range(), distances);
    match direction {
        Direction::Forward => end + min_distance..end + max_distance,
        Direction::Backward => {
            start.saturating_sub(max_distance)..start.saturating_sub(min_distance)
        }
    }
}
