//! Asks the range filters which runs a scan must search, and counts how each search ends.

use std::ops::{Bound, RangeBounds};
use std::sync::atomic::Ordering::Relaxed;

use smallvec::SmallVec;
use tamis_filters::budget::{ProbeRecorder, RangeCell, ScanOutcome, ScanSampling};
use tamis_filters::range::KeyBounds;

use super::scan::SourceCursor;
use crate::base::bounds::Bounds;
use crate::base::cursor::{Cursor, Direction};
use crate::base::error::Result;
use crate::filter::routes::{Routes, scan_counter};
use crate::version::run_cursor::{RunCursor, RunSeek};
use crate::version::table_file::TableRef;

/// What a cursor must do before it moves past its first entry.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Continuation {
    /// Whether runs that have later entries may have been left out, so that it must be opened again.
    pub has_deferred_runs: bool,
    /// Whether it has been counted as [`scan_counter::STARTED`].
    pub is_counted: bool,
}

impl Continuation {
    pub const NONE: Self = Self { has_deferred_runs: false, is_counted: false };
}

#[inline]
fn is_bounded(range: KeyBounds) -> bool {
    !matches!(range, (Bound::Unbounded, _) | (_, Bound::Unbounded))
}

/// The probes of one opening of a scan.
pub(super) struct ScanProbes<'a> {
    /// `None` once the keyspace has been dropped.
    routes: Option<&'a Routes>,
    /// The same, but only if the tables' range cells must be found. A keyspace without range filters
    /// needs them only in sampled scans.
    cell_routes: Option<&'a Routes>,
    recorder: ProbeRecorder<'a>,
    sampling: ScanSampling,
    bounds: &'a Bounds,
    direction: Direction,
    has_offered_range: bool,
    has_deferred_runs: bool,
}

impl<'a> ScanProbes<'a> {
    #[inline]
    pub fn new(
        routes: Option<&'a Routes>,
        recorder: ProbeRecorder<'a>,
        bounds: &'a Bounds,
        direction: Direction,
    ) -> Self {
        let sampling = recorder.record_scan();
        let cell_routes = routes.filter(|routes| routes.has_range_filters || sampling.is_sampled());
        Self {
            routes,
            cell_routes,
            recorder,
            sampling,
            bounds,
            direction,
            has_offered_range: false,
            has_deferred_runs: false,
        }
    }

    /// Returns the range cell of `tables`, those of one run that overlap `range`. A range that reaches into
    /// two of them includes a key, and so does an unbounded one, whose cell is needed only for timing.
    #[inline]
    pub fn find_cell(&self, tables: &[TableRef], range: KeyBounds) -> Option<&'a RangeCell> {
        let routes = self.cell_routes?;
        let table = match (tables, self.direction) {
            ([table], _) if is_bounded(range) => table,
            _ if is_bounded(range) || !self.sampling.is_sampled() => return None,
            (_, Direction::Forward) => tables.first()?,
            (_, Direction::Backward) => tables.last()?,
        };
        routes.find_range_cell(table)
    }

    /// Whether the filter of `cell` rules `range` out. That is counted as an avoided probe.
    #[inline]
    pub fn rules_out(&mut self, cell: Option<&RangeCell>, range: KeyBounds) -> bool {
        let Some(cell) = cell.filter(|cell| is_bounded(range) && !cell.may_overlap(range)) else {
            return false;
        };
        self.recorder.record_scan_outcome(cell, self.sampling, ScanOutcome::Avoided);
        self.increment_counter(scan_counter::AVOIDED);
        self.offer_empty_range(range);
        true
    }

    /// Opens a run's cursor, and adds it to `sources` if it has an entry within the scan's bounds. For
    /// `cell` the probe is wasted unless that entry is within `range` too.
    #[inline(always)]
    pub fn open_run(
        &mut self,
        seek: RunSeek,
        cell: Option<&RangeCell>,
        range: KeyBounds,
        sources: &mut Vec<SourceCursor>,
    ) -> Result<()> {
        let start_time = cell.and_then(|cell| self.recorder.start_scan_probe(cell, self.sampling));
        let cursor = sources.push_mut(SourceCursor::Run(RunCursor::empty()));
        if let SourceCursor::Run(cursor) = cursor {
            seek.open_in(cursor)?;
        }
        let key = cursor.entry().map(|entry| entry.key);
        let key = key.filter(|key| self.bounds.includes_until(key, self.direction));
        if let Some(cell) = cell {
            let is_useful = key.is_some_and(|key| RangeBounds::<[u8]>::contains(&range, key));
            let outcome = if is_useful { ScanOutcome::Useful } else { ScanOutcome::Wasted };
            self.recorder.finish_scan_probe(cell, start_time, outcome);
            if is_bounded(range) {
                self.recorder.record_scan_outcome(cell, self.sampling, outcome);
                if !is_useful {
                    self.offer_empty_range(range);
                }
            }
        }
        if key.is_some() {
            self.increment_counter(scan_counter::USEFUL);
        } else {
            sources.pop();
            self.recorder.record_wasted_scan_probe();
            self.increment_counter(scan_counter::WASTED);
        }
        Ok(())
    }

    /// Whether the scan is expected to end at its first entry, and range filters can save time on that.
    #[inline]
    pub fn is_seek(&self) -> bool {
        self.cell_routes.is_some_and(|routes| routes.samples.has_cold_seeks.load(Relaxed))
    }

    /// Opens only the runs that can have the first entry of the scan. It starts with the oldest, which is
    /// the largest, and asks each other run for the range up to the nearest key so far.
    #[inline(never)]
    pub fn open_nearest_runs<'s>(
        &mut self,
        newest_first: impl DoubleEndedIterator<Item = (RunSeek<'s>, Option<&'a RangeCell>)>,
        sources: &mut Vec<SourceCursor>,
    ) -> Result<()> {
        let (memtable_count, bounds) = (sources.len(), self.bounds);
        for (seek, cell) in newest_first.rev() {
            let keys = sources.iter().filter_map(|source| Some(source.entry()?.key));
            let keys = keys.filter(|key| bounds.includes_until(key, self.direction));
            let is_forward = self.direction == Direction::Forward;
            let Some(nearest) = (if is_forward { keys.min() } else { keys.max() }) else {
                self.open_run(seek, cell, (bounds.lower(), bounds.upper()), sources)?;
                continue;
            };
            let nearest = SmallVec::<u8, 64>::from(nearest);
            let range = match self.direction {
                Direction::Forward => (bounds.lower(), Bound::Included(&*nearest)),
                Direction::Backward => (Bound::Included(&*nearest), bounds.upper()),
            };
            let tables = &seek.run.tables[seek.run.find_overlapping(range.0, range.1)];
            let cell = self.find_cell(tables, range);
            if tables.is_empty() || self.rules_out(cell, range) {
                self.has_deferred_runs = true;
            } else {
                self.open_run(seek, cell, range, sources)?;
            }
        }
        sources[memtable_count..].reverse();
        Ok(())
    }

    /// Returns what must precede the second entry of `merge`.
    #[inline]
    pub fn start_scan(self, merge: &impl Cursor) -> Continuation {
        let is_counted = self.sampling.is_sampled()
            && merge
                .entry()
                .is_some_and(|entry| self.bounds.includes_until(entry.key, self.direction));
        if is_counted {
            self.increment_counter(scan_counter::STARTED);
        }
        Continuation { has_deferred_runs: self.has_deferred_runs, is_counted }
    }

    #[inline]
    fn increment_counter(&self, index: usize) {
        self.routes.inspect(|routes| self.recorder.increment_counter(&routes.scan_counters, index));
    }

    /// Offers the first empty range of a sampled scan to the keyspace's sample.
    #[inline]
    fn offer_empty_range(&mut self, range: KeyBounds) {
        if self.sampling.is_sampled() && !std::mem::replace(&mut self.has_offered_range, true) {
            self.routes
                .inspect(|routes| routes.samples.empty_scans.offer_range(self.sampling, range));
        }
    }
}
