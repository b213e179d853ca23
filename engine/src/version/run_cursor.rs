//! A cursor over the visible entries of consecutive tables of a run.

use std::ops::{Bound, Range};
use std::sync::Arc;

use super::run::Run;

use crate::base::cursor::{Cursor, Direction};
use crate::base::entry::Entry;
use crate::base::error::Result;
use crate::base::range_map::{Boundary, is_past_limit};
use crate::fs::Bytes;
use crate::table::{TableCursor, TableSeek};

pub(crate) struct RunCursor {
    current: Option<TableCursor>,
    /// Where the visible entries of `current` end, if that is before the end of its file.
    limit: Option<Boundary>,
    /// The run with the indexes of the tables that may have entries after those, if there are any.
    remaining: Option<(Arc<Run>, Range<usize>)>,
    direction: Direction,
}

/// A [`RunCursor`] that has chosen its first table, and has read nothing yet.
pub(crate) struct RunSeek<'a> {
    pub run: &'a Arc<Run>,
    /// `None` if no entry is visible.
    pub table_seek: Option<TableSeek<'a>>,
    limit: Option<&'a Boundary>,
    remaining: Range<usize>,
    direction: Direction,
}

impl<'a> RunSeek<'a> {
    /// The arguments are those of [`RunCursor::new`].
    #[inline(always)]
    pub fn new(
        run: &'a Arc<Run>,
        mut indexes: Range<usize>,
        from: Bound<&'a [u8]>,
        direction: Direction,
    ) -> Self {
        let (table_seek, limit) = find_next_part(run, &mut indexes, from, direction);
        Self { run, table_seek, limit, remaining: indexes, direction }
    }

    /// Positions `cursor`, which must be [empty](RunCursor::empty).
    #[inline(always)]
    pub fn open_in(self, cursor: &mut RunCursor) -> Result<()> {
        let Self { run, table_seek, limit, remaining, direction } = self;
        let Some(table_seek) = table_seek else { return Ok(()) };
        TableCursor::open_in(&mut cursor.current, table_seek)?;
        (cursor.limit, cursor.direction) = (limit.cloned(), direction);
        cursor.remaining = (!remaining.is_empty()).then(|| (Arc::clone(run), remaining));
        cursor.skip_exhausted_parts()
    }
}

impl RunCursor {
    /// A cursor with no entries.
    #[inline(always)]
    pub fn empty() -> Self {
        Self { current: None, limit: None, remaining: None, direction: Direction::Forward }
    }

    /// A cursor over the tables at `indexes`. `from` is the lower bound going forward, and the
    /// upper bound going backward.
    pub fn new(
        run: &Arc<Run>,
        indexes: Range<usize>,
        from: Bound<&[u8]>,
        direction: Direction,
    ) -> Result<Self> {
        let mut cursor = Self::empty();
        RunSeek::new(run, indexes, from, direction).open_in(&mut cursor).map(|()| cursor)
    }

    /// A forward cursor over all entries from `from` on.
    pub fn seek_forward(run: &Arc<Run>, from: Bound<&[u8]>) -> Result<Self> {
        Self::new(run, run.find_overlapping(from, Bound::Unbounded), from, Direction::Forward)
    }

    #[inline(always)]
    fn skip_exhausted_parts(&mut self) -> Result<()> {
        if self.is_part_exhausted() { self.enter_next_part() } else { Ok(()) }
    }

    #[inline(always)]
    fn is_part_exhausted(&self) -> bool {
        let Some(current) = &self.current else { return false };
        match &self.limit {
            None => current.has_ended(),
            Some(limit) => {
                current.entry().is_none_or(|entry| is_past_limit(entry.key, limit, self.direction))
            }
        }
    }

    #[cold]
    fn enter_next_part(&mut self) -> Result<()> {
        while self.is_part_exhausted() {
            let current = self.current.take();
            let Some((run, indexes)) = &mut self.remaining else { break };
            // The entry past the limit is the next in the file, so no part before it has any.
            let next_key = current.as_ref().and_then(|cursor| Some(cursor.entry()?.key));
            if self.limit.is_some() && next_key.is_none() {
                take_next_index(indexes, self.direction);
            }
            let from = next_key.map_or(Bound::Unbounded, Bound::Included);
            let (table_seek, limit) = find_next_part(run, indexes, from, self.direction);
            let Some(table_seek) = table_seek else { break };
            let read_bytes = current.as_ref().map_or(0, TableCursor::read_bytes);
            TableCursor::open_in(&mut self.current, table_seek.continue_scan(read_bytes))?;
            self.limit = limit.cloned();
        }
        Ok(())
    }
}

#[inline(always)]
fn take_next_index(indexes: &mut Range<usize>, direction: Direction) -> Option<usize> {
    if direction == Direction::Forward { indexes.next() } else { indexes.next_back() }
}

/// Returns a seek to the first visible part of the tables at `indexes` that follows `from`, and that
/// part's limit. It removes the indexes of the tables that have no later part.
#[inline(always)]
fn find_next_part<'a>(
    run: &'a Run,
    indexes: &mut Range<usize>,
    mut from: Bound<&'a [u8]>,
    direction: Direction,
) -> (Option<TableSeek<'a>>, Option<&'a Boundary>) {
    loop {
        let mut later = indexes.clone();
        let index = take_next_index(&mut later, direction);
        let Some(table) = index.map(|index| &run.tables[index]) else { return (None, None) };
        let part = table.find_visible_part(from, direction);
        if part.is_none_or(|(_, limit)| limit.is_none()) {
            *indexes = later;
        }
        if let Some((from, limit)) = part {
            return (Some(TableSeek::new(table.file.reader(), from, direction)), limit);
        }
        from = Bound::Unbounded;
    }
}

impl Cursor for RunCursor {
    #[inline(always)]
    fn entry(&self) -> Option<Entry<'_>> {
        self.current.as_ref()?.entry()
    }

    fn value_owner(&self) -> Option<&Bytes> {
        self.current.as_ref()?.value_owner()
    }

    #[inline(always)]
    fn advance(&mut self) -> Result<()> {
        if let Some(current) = &mut self.current {
            current.advance()?;
        }
        self.skip_exhausted_parts()
    }
}
