//! Opens the sources of a scan, leaving out the runs that range filters rule out.

use std::sync::Arc;

use smallvec::SmallVec;

use super::reader::Reader;
use super::scan_probes::{Continuation, ScanProbes};
use super::segment::ScanSegment;
use super::view::KeyspaceState;
use crate::base::bounds::Bounds;
use crate::base::cursor::{Cursor, Direction};
use crate::base::entry::Entry;
use crate::base::error::Result;
use crate::base::merge::MergeCursor;
use crate::filter::routes::scan_counter;
use crate::fs::Bytes;
use crate::memtable::{MemtableCursor, MemtableScan};
use crate::table::TableSeek;
use crate::version::run_cursor::{RunCursor, RunSeek};

type PerRun<T> = SmallVec<T, 4>;

/// A cursor over a memtable or a run.
#[allow(
    clippy::large_enum_variant,
    reason = "a box would cost each scan an allocation for each run"
)]
pub(super) enum SourceCursor {
    Memtable(MemtableCursor),
    Run(RunCursor),
}

impl Cursor for SourceCursor {
    #[inline(always)]
    fn entry(&self) -> Option<Entry<'_>> {
        match self {
            Self::Memtable(cursor) => cursor.entry(),
            Self::Run(cursor) => cursor.entry(),
        }
    }

    fn value_owner(&self) -> Option<&Bytes> {
        match self {
            Self::Memtable(_) => None,
            Self::Run(cursor) => cursor.value_owner(),
        }
    }

    #[inline(always)]
    fn advance(&mut self) -> Result<()> {
        match self {
            Self::Memtable(cursor) => cursor.advance(),
            Self::Run(cursor) => cursor.advance(),
        }
    }
}

impl Reader {
    /// Returns a cursor at one end of `bounds`, where `segment` starts. It may run past the end of either.
    /// Only if `is_new` may it leave out runs that its first entry does not need.
    pub(super) fn open_scan(
        &self,
        state: &KeyspaceState,
        sequence: u64,
        segment: &ScanSegment,
        bounds: &Bounds,
        direction: Direction,
        is_new: bool,
    ) -> Result<(MergeCursor<SourceCursor>, Continuation)> {
        let (from, (lower, upper)) =
            (bounds.get_start(direction), segment.narrow_bounds(bounds, direction));
        let view = self.load_view();
        let routes = view.keyspaces.get(state.version.id).map(|keyspace| &*keyspace.routes);
        let mut probes =
            ScanProbes::new(routes, self.create_recorder(&view, true), bounds, direction);
        let (range, may_defer) = ((lower, upper), is_new && segment.limit.is_none());

        // All runs go through each step of a seek together, so that their cache misses overlap.
        let (mut seeks, mut total_entry_count) = (PerRun::new(), 0);
        for run in if segment.hides_runs() { &[][..] } else { &state.version.runs } {
            let indexes = run.find_overlapping(lower, upper);
            let cell = probes.find_cell(&run.tables[indexes.clone()], range);
            if !indexes.is_empty() && !probes.rules_out(cell, range) {
                seeks.push((RunSeek::new(run, indexes, from, direction), cell));
                total_entry_count += run.entry_count;
            }
        }
        for (seek, _) in seeks.iter_mut().rev() {
            seek.table_seek.iter_mut().for_each(TableSeek::prefetch_index);
        }
        let mut sources = Vec::with_capacity(state.memtables.len() + seeks.len());
        let (until, may_block) = (bounds.get_end(direction), !self.owner.is_inherited());
        for (memtable, tombstone_stamp) in segment.memtables() {
            let scan = MemtableScan {
                max_sequence: sequence,
                from,
                until,
                direction,
                tombstone_stamp,
                may_block,
            };
            sources.push(SourceCursor::Memtable(MemtableCursor::new(Arc::clone(memtable), scan)));
        }
        if may_defer && probes.is_seek() {
            probes.open_nearest_runs(seeks.drain(..), &mut sources)?;
        }
        for (seek, _) in seeks.iter_mut().rev() {
            let entry_share = seek.run.entry_count as f32 / total_entry_count as f32;
            seek.table_seek.iter_mut().for_each(|seek| seek.prefetch_blocks(entry_share));
        }
        for (seek, cell) in seeks.drain(..) {
            probes.open_run(seek, cell, range, &mut sources)?;
        }
        let merge = MergeCursor::new(sources, direction);
        let continuation = if may_defer { probes.start_scan(&merge) } else { Continuation::NONE };
        Ok((merge, continuation))
    }

    /// Counts a sampled scan of keyspace `id` that has gone past its first entry.
    pub(super) fn record_continued_scan(&self, id: u32) {
        let view = self.load_view();
        if let Some(keyspace) = view.keyspaces.get(id) {
            self.create_recorder(&view, true)
                .increment_counter(&keyspace.routes.scan_counters, scan_counter::CONTINUED);
        }
    }
}
