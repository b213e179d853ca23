//! One end of a scan. It steps over deleted keys, and seeks past them where it can.

use std::ops::Bound;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use smallvec::SmallVec;

use super::empty_spans::{CacheClient, ReadPoint};
use super::reader::Reader;
use super::scan::SourceCursor;
use super::scan_probes::Continuation;
use super::segment::ScanSegment;
use super::view::KeyspaceState;
use crate::base::bounds::Bounds;
use crate::base::cursor::{Cursor, Direction};
use crate::base::envelope::{NEVER, Timestamp};
use crate::base::error::Result;
use crate::base::merge::MergeCursor;
use crate::base::range_map::{Boundary, get_bound_after, is_past_limit};
use crate::memtable::{MemtableCursor, MemtableScan};

/// Stepping over this many keys costs about as much as one seek. From there on, consecutive deleted
/// keys are looked up in the cache of empty spans, and added to it.
const MIN_SKIP_COST: usize = 16;
/// The cost of opening the next segment, in skipped keys.
const SEGMENT_COST: usize = 4;

type BoundaryBuffer = SmallVec<u8, 64>;

/// What both ends of a scan read.
pub(super) struct ScanContext {
    pub reader: Arc<Reader>,
    pub keyspace: Arc<KeyspaceState>,
    pub sequence: u64,
    /// The time at which expiry is evaluated.
    pub now: Timestamp,
    pub bounds: Bounds,
    /// The deleted and expired keys that it has stepped over.
    pub skipped_key_count: u64,
}

impl Drop for ScanContext {
    #[inline]
    fn drop(&mut self) {
        if self.skipped_key_count > 0 {
            self.reader.skipped_key_count.fetch_add(self.skipped_key_count, Relaxed);
        }
    }
}

pub(super) struct ScanCursor {
    pub merge: MergeCursor<SourceCursor>,
    /// The end of the current segment. The entries of `merge` past it are not valid.
    limit: Option<Boundary>,
    /// Unless it is `NONE`, `limit` is not that of a segment, and is just past the first entry.
    continuation: Continuation,
}

/// The consecutive absent keys that one move of a cursor has passed.
#[derive(Default)]
struct SkippedSpan {
    /// The boundaries at which it begins and ends, in the direction of the scan.
    from: BoundaryBuffer,
    to: BoundaryBuffer,
    /// What a scan that found the whole span in the cache would save, in skipped keys.
    cost: usize,
    max_expiry: Timestamp,
}

impl ScanCursor {
    /// The cursor is at an entry only after [`Self::skip_absent_keys`].
    #[inline]
    pub fn open(scan: &ScanContext, direction: Direction) -> Result<Self> {
        // The head of a queue is behind a cached span. An empty first segment has that looked up
        // before any source is opened.
        if scan.starts_at_first_key(direction) && scan.keyspace.empty_spans.heap_bytes() > 0 {
            let (merge, limit) =
                (MergeCursor::new(Vec::new(), direction), Some(Boundary::default()));
            return Ok(Self { merge, limit, continuation: Continuation::NONE });
        }
        Self::open_segment(scan, &scan.bounds, direction, true)
    }

    #[inline]
    fn open_segment(
        scan: &ScanContext,
        bounds: &Bounds,
        direction: Direction,
        is_new: bool,
    ) -> Result<Self> {
        let ScanContext { reader, keyspace, sequence, .. } = scan;
        let segment = ScanSegment::find_first(keyspace, *sequence, bounds, direction);
        let (merge, continuation) =
            reader.open_scan(keyspace, *sequence, &segment, bounds, direction, is_new)?;
        let limit = match continuation {
            Continuation::NONE => segment.limit,
            _ => merge.entry().map(|entry| {
                let mut boundary = BoundaryBuffer::new();
                set_boundary(&mut boundary, entry.key, direction == Direction::Forward);
                boundary[..].into()
            }),
        };
        Ok(Self { merge, limit, continuation })
    }

    /// Opens the cursor again at `boundary`.
    fn reopen_at(
        &mut self,
        scan: &ScanContext,
        boundary: &[u8],
        direction: Direction,
    ) -> Result<()> {
        let bounds = scan.bounds.with_start(get_bound_after(boundary, direction), direction);
        Self::open_segment(scan, &bounds, direction, false).map(|cursor| *self = cursor)
    }

    /// Makes the entries after the first one valid.
    fn continue_scan(&mut self, scan: &ScanContext, direction: Direction) -> Result<()> {
        let continuation = std::mem::replace(&mut self.continuation, Continuation::NONE);
        if continuation.is_counted {
            scan.reader.record_continued_scan(scan.keyspace.version.id);
        }
        match self.limit.take().filter(|_| continuation.has_deferred_runs) {
            Some(limit) => self.reopen_at(scan, &limit, direction),
            None => Ok(()),
        }
    }

    /// Moves to the first key from the current one on that has a value or is out of range, or else
    /// past the end. `is_new` says that the cursor has just been opened.
    #[inline(always)]
    pub fn skip_absent_keys(
        &mut self,
        scan: &mut ScanContext,
        direction: Direction,
        is_new: bool,
    ) -> Result<()> {
        match self.limit.is_some() || self.merge.is_at_absent_key(scan.now) {
            true => self.skip_and_record_span(scan, direction, is_new),
            false => Ok(()),
        }
    }

    #[inline(never)]
    fn skip_and_record_span(
        &mut self,
        scan: &mut ScanContext,
        direction: Direction,
        is_new: bool,
    ) -> Result<()> {
        if self.continuation != Continuation::NONE {
            if is_new && !self.merge.is_at_absent_key(scan.now) {
                return Ok(());
            }
            self.continue_scan(scan, direction)?;
        }
        let is_forward = direction == Direction::Forward;
        // It starts at the first lookup, so that scattered tombstones cost no copies.
        let mut span = None::<SkippedSpan>;
        let (mut cost_until_lookup, mut seek_cost) = (if is_new { 0 } else { MIN_SKIP_COST }, 0);
        loop {
            let limit = self.limit.as_deref();
            let entry = (self.merge.entry()).filter(|entry| {
                limit.is_none_or(|limit| !is_past_limit(entry.key, limit, direction))
            });
            let (key, cost) = match (entry, limit) {
                (Some(entry), _)
                    if self.merge.is_at_absent_key(scan.now)
                        && scan.bounds.includes_until(entry.key, direction) =>
                {
                    (entry.key, 1)
                }
                (None, Some(limit)) => (limit, SEGMENT_COST),
                _ => break,
            };
            let mut target = if entry.is_some() { None } else { self.limit.clone() };
            scan.skipped_key_count += u64::from(entry.is_some());
            cost_until_lookup = cost_until_lookup.saturating_sub(cost);
            if cost_until_lookup == 0 {
                cost_until_lookup = MIN_SKIP_COST;
                let mut before_key = BoundaryBuffer::new();
                set_boundary(&mut before_key, key, entry.is_some() && !is_forward);
                let end = scan.find_span_end(&before_key, direction);
                let span = span.get_or_insert_with(|| {
                    let is_head = is_new && scan.starts_at_first_key(direction);
                    SkippedSpan {
                        from: if is_head { BoundaryBuffer::new() } else { before_key },
                        ..Default::default()
                    }
                });
                if end.is_some() {
                    // The first seek is needed in any case.
                    span.cost += std::mem::replace(&mut seek_cost, MIN_SKIP_COST);
                    // The cached span may hold expired keys, and be evicted before this is recorded.
                    span.max_expiry = span.max_expiry.max(scan.now);
                    target = end;
                }
            }
            if let Some(span) = &mut span {
                span.cost += cost;
                let expired = entry.filter(|entry| !entry.is_tombstone());
                span.max_expiry = span.max_expiry.max(expired.map_or(0, |entry| entry.expiry()));
                match &target {
                    Some(target) => set_boundary(&mut span.to, target, false),
                    None => set_boundary(&mut span.to, key, is_forward),
                }
            }
            match target {
                Some(target) => self.reopen_at(scan, &target, direction)?,
                None => self.merge.advance()?,
            }
        }
        if let Some(span) = span.filter(|span| span.cost >= MIN_SKIP_COST) {
            scan.record_span(&span, direction);
        }
        Ok(())
    }
}

/// Sets `boundary` to the position just below `key`, or just above it.
#[inline]
fn set_boundary(boundary: &mut BoundaryBuffer, key: &[u8], is_above_key: bool) {
    boundary.clear();
    boundary.extend_from_slice_copy(key);
    if is_above_key {
        boundary.push(0);
    }
}

impl ScanContext {
    #[inline]
    fn starts_at_first_key(&self, direction: Direction) -> bool {
        direction == Direction::Forward && matches!(self.bounds.lower, Bound::Unbounded)
    }

    /// `None` in a forked child, where the lock of the cache may never be released.
    fn create_cache_client(&self, time: Timestamp) -> Option<CacheClient<'_>> {
        let KeyspaceState { ref memtables, flushed_sequence, generation, .. } = *self.keyspace;
        // `self.sequence` may count writes to a memtable that is newer than the state.
        let sequence = self.sequence.min(self.keyspace.last_sequence());
        let point = ReadPoint { sequence, generation, time };
        (!self.reader.owner.is_inherited()).then_some(CacheClient {
            point,
            memtables,
            flushed_sequence,
        })
    }

    /// Returns the end of the keys that follow `from` and are known to be absent.
    fn find_span_end(&self, from: &[u8], direction: Direction) -> Option<Boundary> {
        let cache = Some(&self.keyspace.empty_spans).filter(|cache| cache.heap_bytes() > 0)?;
        // Without expiring entries the clock has not been read, and every time gives the same keys.
        let time = if self.keyspace.has_expiring_entries() { self.now } else { NEVER };
        let end = cache.find_span_end(self.create_cache_client(time)?, from, direction)?;
        let private_end = self.find_private_key(from, direction);
        match private_end.filter(|private_end| !is_past_limit(private_end, &end, direction)) {
            Some(private_end) => (*private_end != *from).then(|| private_end[..].into()),
            None => Some(end),
        }
    }

    fn record_span(&self, span: &SkippedSpan, direction: Direction) {
        let (start, end) = match direction {
            Direction::Forward => (&span.from, &span.to),
            Direction::Backward => (&span.to, &span.from),
        };
        let has_private_deletes = self.keyspace.get_private_memtable().is_some_and(|memtable| {
            let first_key = self.find_private_key(start, Direction::Forward);
            memtable.has_range_tombstones() || first_key.is_some_and(|key| key < *end)
        });
        if let Some(client) = self.create_cache_client(span.max_expiry)
            && !has_private_deletes
        {
            self.keyspace.empty_spans.insert_span(client, start, end, span.cost);
        }
    }

    /// In a transaction, returns the boundary in front of the first key after `from` that it has
    /// written. The cache knows nothing of those keys.
    fn find_private_key(&self, from: &[u8], direction: Direction) -> Option<BoundaryBuffer> {
        let memtable = Arc::clone(self.keyspace.get_private_memtable()?);
        let from = get_bound_after(from, direction);
        let cursor = MemtableCursor::new(
            memtable,
            MemtableScan { from, direction, ..MemtableScan::all(u64::MAX) },
        );
        let mut boundary = BoundaryBuffer::new();
        set_boundary(&mut boundary, cursor.entry()?.key, direction == Direction::Backward);
        Some(boundary)
    }
}
