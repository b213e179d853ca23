//! Rows of 16-bit words in two widths, read four at a time behind one bounds check.
#![allow(unsafe_code)]

use std::ops::Range;
use std::sync::Arc;

use super::{LANES, LANES_BYTES};

pub(crate) type FourRows<'a> = [&'a [u8; LANES_BYTES]; 4];

/// The offsets of the rows: the first `wide_rows` are one word wider than the others.
#[derive(Clone, Copy)]
pub(crate) struct RowLayout {
    wide_rows: u32,
    narrow_width: u32,
    /// The words of all wide rows.
    wide_words: usize,
}

impl RowLayout {
    pub(crate) fn new(narrow_width: u8, wide_rows: u32) -> Self {
        let wide_words = wide_rows as usize * (usize::from(narrow_width) + 1);
        Self { wide_rows, narrow_width: narrow_width.into(), wide_words }
    }

    pub(crate) fn narrow_width(self) -> usize {
        self.narrow_width as usize
    }

    #[inline(always)]
    pub(crate) fn wide_rows(self) -> usize {
        self.wide_rows as usize
    }

    /// The first word of `row` and its width, counted from where the widths change.
    #[inline(always)]
    pub(crate) fn locate_row(self, row: usize) -> (usize, usize) {
        let (distance, is_wide) = row.overflowing_sub(self.wide_rows());
        let width = self.narrow_width as usize + usize::from(is_wide);
        (self.wide_words.wrapping_add(distance.wrapping_mul(width)), width)
    }

    #[inline(always)]
    pub(crate) fn words(self, row: usize) -> Range<usize> {
        let (start, width) = self.locate_row(row);
        start..start + width
    }
}

/// A shared allocation that starts with rows.
#[derive(Clone)]
pub(crate) struct Rows {
    bytes: Arc<[u8]>,
    layout: RowLayout,
    /// Four runs of lanes from any word before this one lie within `bytes`, at either width.
    start_limit: usize,
}

impl Rows {
    pub(crate) fn new(bytes: Arc<[u8]>, layout: RowLayout) -> Self {
        let span_words = 3 * (layout.narrow_width() + 1) + LANES;
        Self { start_limit: (bytes.len() / 2 + 1).saturating_sub(span_words), bytes, layout }
    }

    #[inline(always)]
    pub(crate) fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    #[inline(always)]
    pub(crate) fn layout(&self) -> RowLayout {
        self.layout
    }

    /// The lanes of four rows, starting at `word_offset`, and the rows' width. The lanes may extend
    /// past a row. `None` if the widths differ, or near the end of the allocation.
    #[inline(always)]
    pub(crate) fn get_four_rows(
        &self,
        first_row: usize,
        word_offset: usize,
    ) -> Option<(FourRows<'_>, usize)> {
        let (start, width) = self.layout.locate_row(first_row);
        let start = start.wrapping_add(word_offset);
        let is_uneven = first_row.wrapping_sub(self.layout.wide_rows()) >= 3_usize.wrapping_neg();
        if is_uneven || start >= self.start_limit {
            return None;
        }
        let words = self.bytes.as_ptr().cast::<[u8; 2]>();
        // SAFETY: `width` is at most the wide one, so by `start_limit` the last run ends within
        // the allocation. An array of bytes needs no alignment.
        let run = |row: usize| unsafe { &*words.add(start).add(row * width).cast() };
        Some(([run(0), run(1), run(2), run(3)], width))
    }
}
