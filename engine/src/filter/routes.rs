//! Maps a key to the filter cells that must be queried for it, with one search for many runs.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use smallvec::SmallVec;
use tamis_filters::budget::{CounterGroup, FilterCell, RangeCell};

use super::sample::KeyspaceSamples;
use crate::base::fences::Fences;
use crate::base::range_map::RangeMap;
use crate::table::TableReader;
use crate::version::run::Run;
use crate::version::table_file::TableRef;

/// A run with more tables is partitioned into segments, so that a commit rebuilds only those that it
/// changes. That costs each lookup two more searches, from 8 GiB on at the default table size.
const MAX_SHARED_RUN_TABLES: usize = 128;
/// The same under a memory limit, once there are more than two runs. Shared routes have a candidate for
/// each run in each interval, so their size is the number of key ranges times the number of runs.
const MAX_LIMITED_SHARED_RUN_TABLES: usize = 4;
/// A segment of such a run has `2^SEGMENT_TABLES_LOG2` tables on average.
const SEGMENT_TABLES_LOG2: u32 = 6;
const FIBONACCI_HASH_MULTIPLIER: u64 = 0x9e37_79b9_7f4a_7c15;

/// Indexes into [`Routes::scan_counters`].
pub(crate) mod scan_counter {
    use tamis_filters::budget::ScanOutcome;

    pub const AVOIDED: usize = ScanOutcome::Avoided as usize;
    pub const WASTED: usize = ScanOutcome::Wasted as usize;
    pub const USEFUL: usize = ScanOutcome::Useful as usize;
    /// The sampled scans that found a first entry, and those of them that went past it.
    pub const STARTED: usize = ScanOutcome::COUNT;
    pub const CONTINUED: usize = STARTED + 1;
    pub const COUNT: usize = CONTINUED + 1;
}

/// A key range of a table that may hold a key. Aligned, it takes two cache lines instead of three.
#[repr(align(64))]
pub(crate) struct Candidate {
    pub cell: FilterCell,
    pub table: Arc<TableReader>,
}

/// The candidates of one or more keys that follow their first slices. No slice is empty.
pub(crate) type OlderCandidates<'a> = SmallVec<&'a [Candidate], 4>;

/// The remaining candidates of one key, newest first.
#[derive(Clone, Copy)]
pub(crate) struct Candidates<'a> {
    pub current: &'a [Candidate],
    pub older: &'a [&'a [Candidate]],
}

impl<'a> Candidates<'a> {
    #[inline(always)]
    pub fn is_empty(self) -> bool {
        self.current.is_empty() && self.older.is_empty()
    }

    #[inline(always)]
    pub fn prefetch_filters(self, hash: u64) {
        for candidate in self.current {
            candidate.cell.prefetch(hash);
        }
        for candidate in self.older.iter().copied().flatten() {
            candidate.cell.prefetch(hash);
        }
    }

    #[inline(always)]
    pub fn get_oldest(self) -> Option<&'a Candidate> {
        self.older.last().unwrap_or(&self.current).last()
    }
}

impl<'a> Iterator for Candidates<'a> {
    type Item = &'a Candidate;

    #[inline(always)]
    fn next(&mut self) -> Option<&'a Candidate> {
        if self.current.is_empty() {
            self.current = self.older.split_off_first()?;
        }
        self.current.split_off_first()
    }
}

/// The key space of some tables, cut wherever a key range or a deleted range of one of them begins
/// or ends. It does not depend on the filters' sizes.
struct IntervalIndex {
    fences: Fences,
    /// For each interval the index of its first entry in `ranges`, then the length of `ranges`.
    starts: Box<[u32]>,
    /// For each interval, the key ranges that cover it, newest first: the table's index in `tables`,
    /// and the range's index in the table.
    ranges: Box<[(u32, u32)]>,
    tables: Box<[TableRef]>,
}

impl IntervalIndex {
    fn new(tables: &[TableRef]) -> Self {
        let ends: Vec<_> = tables.iter().map(|table| [table.max_key(), &[0]].concat()).collect();
        let get_bounds = |index: usize| {
            let starts = tables[index].file.range_starts();
            let min_key = tables[index].min_key();
            starts.map(move |start| start.max(min_key)).chain([&*ends[index]])
        };
        let deleted_ranges = tables.iter().filter_map(|table| table.deleted_ranges.as_deref());
        let mut cuts: Vec<&[u8]> = (0..tables.len()).flat_map(get_bounds).collect();
        cuts.extend(deleted_ranges.flat_map(RangeMap::boundaries));
        cuts.sort();
        cuts.dedup();
        let fences = Fences::new(&cuts);

        let mut covering = Vec::new();
        for (table_index, table) in tables.iter().enumerate() {
            let ranks: Vec<usize> = get_bounds(table_index).map(|key| fences.rank(key)).collect();
            for (range_index, &[start, end]) in ranks.array_windows().enumerate() {
                let range = (table_index as u32, range_index as u32);
                let intervals =
                    (start..end).filter(|&interval| !table.is_key_deleted(cuts[interval - 1]));
                covering.extend(intervals.map(|interval| (interval, range)));
            }
        }
        covering.sort_by_key(|(interval, _)| *interval);
        let find_start = |interval| covering.partition_point(|entry| entry.0 < interval) as u32;
        let starts = (0..cuts.len() + 2).map(find_start).collect();
        let ranges = covering.into_iter().map(|(_, range)| range).collect();
        Self { fences, starts, ranges, tables: tables.into() }
    }

    fn has_tables(&self, tables: &[TableRef]) -> bool {
        let get_identity = |table: &TableRef| {
            (table.file.number, table.lower_bound.clone(), table.deleted_ranges.clone())
        };
        self.tables.iter().map(get_identity).eq(tables.iter().map(get_identity))
    }
}

/// The filters of one table at their current sizes.
pub(super) type TableCells = (Arc<Vec<FilterCell>>, Arc<RangeCell>);

/// The filters that have changed since routes were last built.
#[derive(Default)]
pub(super) struct StaleFilters {
    pub run_ids: BTreeSet<u64>,
    pub table_numbers: BTreeSet<u64>,
}

/// The resident filters of consecutive small runs, or of a part of a large run.
#[derive(Clone)]
struct RouteSegment {
    index: Arc<IntervalIndex>,
    /// Parallel to [`IntervalIndex::ranges`].
    candidates: Arc<[Candidate]>,
    /// Sorted by table number.
    range_cells: Arc<[(u64, Arc<RangeCell>)]>,
    has_range_filters: bool,
}

impl RouteSegment {
    /// Returns the segment of `tables`, with as much of `old` as still applies.
    fn build(
        tables: &[TableRef],
        old: Option<&Self>,
        stale: &StaleFilters,
        get_cells: impl Fn(u64) -> TableCells,
    ) -> Self {
        let is_stale = |table: &TableRef| stale.table_numbers.contains(&table.file.number);
        let index = match old.filter(|old| old.index.has_tables(tables)) {
            Some(old) if !tables.iter().any(is_stale) => return old.clone(),
            Some(old) => Arc::clone(&old.index),
            None => Arc::new(IntervalIndex::new(tables)),
        };
        let (cells, range_cells): (Vec<_>, Vec<_>) =
            tables.iter().map(|table| get_cells(table.file.number)).unzip();
        let candidates = index.ranges.iter().map(|&(table, range)| Candidate {
            cell: cells[table as usize][range as usize].clone(),
            table: tables[table as usize].file.reader(),
        });
        let has_range_filters = range_cells.iter().any(|cell| cell.has_filter());
        let mut range_cells: Vec<_> =
            tables.iter().map(|table| table.file.number).zip(range_cells).collect();
        range_cells.sort_unstable_by_key(|(number, _)| *number);
        Self {
            candidates: candidates.collect(),
            range_cells: range_cells.into(),
            has_range_filters,
            index,
        }
    }

    #[inline(always)]
    fn find_candidates(&self, key: &[u8]) -> &[Candidate] {
        let IntervalIndex { fences, starts, .. } = &*self.index;
        let interval = fences.rank(key);
        &self.candidates[starts[interval] as usize..starts[interval + 1] as usize]
    }

    fn heap_bytes(&self) -> usize {
        let IntervalIndex { fences, starts, ranges, tables, .. } = &*self.index;
        size_of::<Self>()
            + size_of::<IntervalIndex>()
            + fences.heap_bytes()
            + size_of_val(&**starts)
            + size_of_val(&**ranges)
            + size_of_val(&**tables)
            + size_of_val(&*self.candidates)
            + size_of_val(&*self.range_cells)
    }

    fn get_first_table_number(&self) -> u64 {
        self.index.tables[0].file.number
    }
}

/// The segments of one large run, in key order.
struct PartitionedRun {
    run: Arc<Run>,
    /// The first key of each segment but the first.
    fences: Fences,
    segments: Box<[RouteSegment]>,
}

impl PartitionedRun {
    /// A segment ends by the hash of a table's number, so a change moves no boundary elsewhere.
    fn build(
        run: &Arc<Run>,
        old: Option<&Self>,
        stale: &StaleFilters,
        get_cells: impl Fn(u64) -> TableCells,
    ) -> Self {
        let old_segments = old.iter().flat_map(|old| &old.segments);
        let old_segments: HashMap<u64, &RouteSegment> =
            old_segments.map(|segment| (segment.get_first_table_number(), segment)).collect();
        let is_boundary = |table: &TableRef| {
            let hash = table.file.number.wrapping_mul(FIBONACCI_HASH_MULTIPLIER);
            hash.leading_zeros() >= SEGMENT_TABLES_LOG2
        };
        let segments = run.tables.split_inclusive(is_boundary).map(|tables| {
            let old = old_segments.get(&tables[0].file.number).copied();
            RouteSegment::build(tables, old, stale, &get_cells)
        });
        let segments: Box<[RouteSegment]> = segments.collect();
        let get_fence = |index: usize| segments[index + 1].index.tables[0].min_key();
        let fences = Fences::from_fn(segments.len() - 1, get_fence);
        Self { run: Arc::clone(run), fences, segments }
    }

    #[inline(never)]
    fn find_segment(&self, key: &[u8]) -> &RouteSegment {
        &self.segments[self.fences.rank(key)]
    }
}

/// The routes of consecutive runs.
enum RouteGroup {
    Shared(RouteSegment),
    Partitioned(Arc<PartitionedRun>),
}

impl RouteGroup {
    fn segments(&self) -> &[RouteSegment] {
        match self {
            Self::Shared(segment) => std::slice::from_ref(segment),
            Self::Partitioned(run) => &run.segments,
        }
    }

    #[inline(always)]
    fn find_segment(&self, key: &[u8]) -> &RouteSegment {
        match self {
            Self::Shared(segment) => segment,
            Self::Partitioned(run) => run.find_segment(key),
        }
    }
}

/// A keyspace's resident filters, arranged for reading.
pub(crate) struct Routes {
    /// Newest first.
    groups: SmallVec<RouteGroup, 1>,
    /// Whether any table has a resident range filter.
    pub has_range_filters: bool,
    pub samples: Arc<KeyspaceSamples>,
    /// The outcomes of this keyspace's scans, by [`scan_counter`].
    pub scan_counters: Arc<CounterGroup>,
}

impl Routes {
    /// The routes of a keyspace with no runs.
    pub(super) fn new(samples: KeyspaceSamples, scan_counters: CounterGroup) -> Self {
        let (samples, scan_counters) = (Arc::new(samples), Arc::new(scan_counters));
        Self { groups: SmallVec::new(), has_range_filters: false, samples, scan_counters }
    }

    /// Returns routes for `runs`, with the segments of `self` that have not changed.
    pub(super) fn rebuild(
        &self,
        runs: &[Arc<Run>],
        has_memory_limit: bool,
        stale: &StaleFilters,
        get_cells: impl Fn(u64) -> TableCells,
    ) -> Self {
        let saves_memory = has_memory_limit && runs.len() > 2;
        let max_tables =
            if saves_memory { MAX_LIMITED_SHARED_RUN_TABLES } else { MAX_SHARED_RUN_TABLES };
        let is_shared = |run: &Run| run.tables.len() <= max_tables;
        let groups = runs.chunk_by(|a, b| is_shared(a) && is_shared(b)).map(|runs| match runs {
            [run] if !is_shared(run) => {
                let old = self.groups.iter().find_map(|group| match group {
                    RouteGroup::Partitioned(old) if old.run.id == run.id => Some(old),
                    _ => None,
                });
                RouteGroup::Partitioned(match old {
                    Some(old) if Arc::ptr_eq(&old.run, run) && !stale.run_ids.contains(&run.id) => {
                        Arc::clone(old)
                    }
                    _ => Arc::new(PartitionedRun::build(
                        run,
                        old.map(|old| &**old),
                        stale,
                        &get_cells,
                    )),
                })
            }
            _ => {
                let tables: Vec<TableRef> =
                    runs.iter().flat_map(|run| run.tables.iter().cloned()).collect();
                let old = self.groups.iter().find_map(|group| match group {
                    RouteGroup::Shared(old) if old.index.has_tables(&tables) => Some(old),
                    _ => None,
                });
                RouteGroup::Shared(RouteSegment::build(&tables, old, stale, &get_cells))
            }
        });
        let (samples, scan_counters) = (Arc::clone(&self.samples), Arc::clone(&self.scan_counters));
        let groups: SmallVec<RouteGroup, 1> = groups.collect();
        let has_range_filters =
            groups.iter().flat_map(RouteGroup::segments).any(|segment| segment.has_range_filters);
        Self { groups, has_range_filters, samples, scan_counters }
    }

    /// Finds the key ranges that cover `key`, newest first. It returns the first slice of them, and
    /// appends the others to `older`.
    #[inline(always)]
    pub fn find_candidates<'a>(
        &'a self,
        key: &[u8],
        older: &mut OlderCandidates<'a>,
    ) -> &'a [Candidate] {
        self.find_contiguous_candidates(key)
            .unwrap_or_else(|| self.find_candidates_in_groups(key, older))
    }

    /// [`Self::find_candidates`] if one segment holds all routes, and otherwise `None`.
    #[inline(always)]
    pub fn find_contiguous_candidates(&self, key: &[u8]) -> Option<&[Candidate]> {
        match &*self.groups {
            [] => Some(&[]),
            [RouteGroup::Shared(segment)] => Some(segment.find_candidates(key)),
            _ => None,
        }
    }

    #[inline(never)]
    fn find_candidates_in_groups<'a>(
        &'a self,
        key: &[u8],
        older: &mut OlderCandidates<'a>,
    ) -> &'a [Candidate] {
        let slices = self.groups.iter().map(|group| group.find_segment(key).find_candidates(key));
        let mut slices = slices.filter(|slice| !slice.is_empty());
        let newest = slices.next().unwrap_or_default();
        older.extend(slices);
        newest
    }

    pub(super) fn heap_bytes(&self) -> u64 {
        let segments = self.groups.iter().flat_map(RouteGroup::segments);
        segments.map(RouteSegment::heap_bytes).sum::<usize>() as u64
    }

    /// `None` if the table has been retired.
    #[inline]
    pub fn find_range_cell(&self, table: &TableRef) -> Option<&RangeCell> {
        self.groups.iter().find_map(|group| {
            let cells = &group.find_segment(table.max_key()).range_cells;
            let index = cells.binary_search_by_key(&table.file.number, |(number, _)| *number);
            Some(&*cells[index.ok()?].1)
        })
    }
}
