//! Remembers key ranges in which scans found only deleted entries, so that later scans seek past them.
//!
//! A span states that its keys had no value from its [`ReadPoint`] up to the cache's sequence. That
//! is independent of where the tombstones are, so it survives flushes and compactions. Writers do not
//! know the cache: a scan first cuts the keys that were put since that sequence out of the spans.

use std::collections::BTreeMap;
use std::ops::Bound::{Excluded, Included, Unbounded};
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;

use crate::base::cursor::Direction;
use crate::base::envelope::Timestamp;
use crate::base::range_map::Boundary;
use crate::memtable::Memtable;

/// Above this size, the less recently used half of the spans is evicted.
const MAX_CACHE_BYTES: usize = 1 << 20;
/// A span's share of a half-full tree node, and the headers of its two boundaries.
const SPAN_OVERHEAD_BYTES: usize = 2 * size_of::<(Boundary, Span)>() + 4 * size_of::<usize>();
/// Adjacent spans are merged down to this many. They are not merged into one, because a scan that
/// began just before the last of them was recorded can still use the others.
const MAX_CHAIN_SPANS: usize = 6;

/// A flush applies at most this many writes that no scan has applied. With more, the spans are lost,
/// which bounds the cost of spans that are no longer used.
const MAX_WRITES_PER_FLUSH: usize = 1 << 14;

/// What determines the keys that a scan finds.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct ReadPoint {
    pub sequence: u64,
    /// The keyspace's number of versions. A compaction filter drops keys without a sequence.
    pub generation: u64,
    pub time: Timestamp,
}

impl ReadPoint {
    fn precedes(self, other: Self) -> bool {
        self.sequence <= other.sequence
            && self.generation <= other.generation
            && self.time <= other.time
    }

    fn max(self, other: Self) -> Self {
        Self {
            sequence: self.sequence.max(other.sequence),
            generation: self.generation.max(other.generation),
            time: self.time.max(other.time),
        }
    }
}

/// A scan, as the cache sees it.
#[derive(Clone, Copy)]
pub(super) struct CacheClient<'a> {
    pub point: ReadPoint,
    /// They hold all writes to the keyspace above `flushed_sequence` and up to `point.sequence`.
    pub memtables: &'a [Arc<Memtable>],
    pub flushed_sequence: u64,
}

impl CacheClient<'_> {
    /// The keys that were put above `sequence`, each with the sequence of the put.
    fn list_puts_after(&self, sequence: u64) -> impl Iterator<Item = (u64, &[u8])> {
        let entries =
            self.memtables.iter().flat_map(move |memtable| memtable.entries_after(sequence));
        entries
            .filter(|(_, entry)| !entry.is_tombstone())
            .map(|(sequence, entry)| (sequence, entry.key))
    }
}

#[derive(Clone)]
struct Span {
    /// The first key after it.
    end: Boundary,
    since: ReadPoint,
    /// The cache's clock when its oldest and its newest part were recorded.
    first_tick: u64,
    last_tick: u64,
    used_tick: u64,
}

#[derive(Default)]
struct SpanSet {
    /// Disjoint, by first key.
    spans: BTreeMap<Boundary, Span>,
    /// No span contains a key that was put after its `since` and up to this sequence.
    sequence: u64,
    /// Counts lookups and insertions.
    tick: u64,
    bytes: usize,
}

#[derive(Default)]
pub(crate) struct EmptySpanCache {
    set: Mutex<SpanSet>,
    /// A copy of [`SpanSet::bytes`], so that a lookup in an empty cache takes no lock.
    bytes: AtomicUsize,
}

impl EmptySpanCache {
    #[inline]
    pub fn heap_bytes(&self) -> usize {
        self.bytes.load(Relaxed)
    }

    /// If keys that follow `boundary` in `direction` are known to be absent, returns where they end.
    pub(super) fn find_span_end(
        &self,
        client: CacheClient,
        boundary: &[u8],
        direction: Direction,
    ) -> Option<Boundary> {
        self.update_set(|set| {
            set.find_span(boundary, direction)?;
            set.apply_puts(client);
            let (tick, mut end) = (set.tick, None::<&Boundary>);
            let use_span = |span: &mut Span| {
                span.used_tick = tick;
                span.since.precedes(client.point)
            };
            let first = Arc::clone(set.find_span(boundary, direction)?);
            match direction {
                Direction::Forward => {
                    for (start, span) in
                        set.spans.range_mut::<[u8], _>((Included(&*first), Unbounded))
                    {
                        if end.is_some_and(|end| end != start) || !use_span(span) {
                            break;
                        }
                        end = Some(&span.end);
                    }
                }
                Direction::Backward => {
                    for (start, span) in
                        set.spans.range_mut::<[u8], _>((Unbounded, Included(&*first))).rev()
                    {
                        if end.is_some_and(|end| *end != span.end) || !use_span(span) {
                            break;
                        }
                        end = Some(start);
                    }
                }
            }
            end.cloned()
        })
    }

    /// Records that `client` found no key in `start..end`. If it is behind the cache, it examines at
    /// most `max_puts` later puts.
    pub(super) fn insert_span(
        &self,
        client: CacheClient,
        start: &[u8],
        end: &[u8],
        max_puts: usize,
    ) {
        self.update_set(|set| {
            set.apply_puts(client);
            if client.point.sequence < set.sequence {
                let mut puts = client.list_puts_after(client.point.sequence);
                let is_empty = client.memtables.iter().any(|m| m.last_sequence() >= set.sequence)
                    && puts.by_ref().take(max_puts).all(|(_, key)| key < start || end <= key)
                    && puts.next().is_none();
                if !is_empty {
                    return;
                }
            }
            let chain_start = set.fill_gaps(start, end, client.point);
            set.merge_chain(chain_start);
            set.evict_if_full();
        });
    }

    /// Keeps the spans valid when `memtable`, which follows `flushed_sequence`, has been flushed.
    pub(super) fn apply_flush(&self, memtable: &Arc<Memtable>, flushed_sequence: u64) {
        let point = ReadPoint { sequence: memtable.last_sequence(), ..ReadPoint::default() };
        let client =
            CacheClient { point, memtables: std::slice::from_ref(memtable), flushed_sequence };
        self.update_set(|set| {
            if !set.spans.is_empty()
                && memtable.entries_after(set.sequence).nth(MAX_WRITES_PER_FLUSH).is_none()
            {
                set.apply_puts(client);
            }
        });
    }

    fn update_set<T>(&self, update: impl FnOnce(&mut SpanSet) -> T) -> T {
        let mut set = self.set.lock();
        set.tick += 1;
        let result = update(&mut set);
        self.bytes.store(set.bytes, Relaxed);
        result
    }
}

fn compute_span_bytes(start: &[u8], span: &Span) -> usize {
    SPAN_OVERHEAD_BYTES + start.len() + span.end.len()
}

impl SpanSet {
    /// Returns the first key of the span that contains the keys next to `boundary` in `direction`.
    fn find_span(&self, boundary: &[u8], direction: Direction) -> Option<&Boundary> {
        let is_forward = direction == Direction::Forward;
        let upper = if is_forward { Included(boundary) } else { Excluded(boundary) };
        let (start, span) = self.spans.range::<[u8], _>((Unbounded, upper)).next_back()?;
        (*boundary < *span.end || !is_forward && *boundary == *span.end).then_some(start)
    }

    /// Does nothing if the span is empty.
    fn add_span(&mut self, start: Boundary, span: Span) {
        if start < span.end {
            self.bytes += compute_span_bytes(&start, &span);
            self.spans.insert(start, span);
        }
    }

    fn remove_span(&mut self, start: &[u8]) -> Option<Span> {
        self.spans.remove(start).inspect(|span| self.bytes -= compute_span_bytes(start, span))
    }

    /// Advances the sequence to the client's, unless it is ahead.
    fn apply_puts(&mut self, client: CacheClient) {
        let previous_sequence = self.sequence;
        if client.point.sequence <= previous_sequence {
            return;
        }
        self.sequence = client.point.sequence;
        if previous_sequence < client.flushed_sequence {
            (self.spans, self.bytes) = Default::default();
        }
        let mut puts = client.list_puts_after(previous_sequence);
        while !self.spans.is_empty()
            && let Some((sequence, key)) = puts.next()
        {
            if let Some(start) = self.find_span(key, Direction::Forward).cloned()
                && self.spans[&start].since.sequence < sequence
                && let Some(span) = self.remove_span(&start)
            {
                self.add_span(start, Span { end: key.into(), ..span });
                self.add_span([key, &[0]].concat().into(), span);
                self.evict_if_full();
            }
        }
    }

    /// Adds spans for the parts of `start..end` that have none. Returns the start of the first span.
    fn fill_gaps(&mut self, start: &[u8], end: &[u8], since: ReadPoint) -> Boundary {
        let first =
            self.find_span(start, Direction::Forward).cloned().unwrap_or_else(|| start.into());
        let (mut gaps, mut gap_start) = (Vec::new(), &first);
        for (start, span) in self.spans.range::<[u8], _>((Included(&*first), Excluded(end))) {
            if gap_start < start {
                gaps.push((Arc::clone(gap_start), Arc::clone(start)));
            }
            gap_start = &span.end;
        }
        gaps.push((Arc::clone(gap_start), end.into()));
        let tick = self.tick;
        for (start, end) in gaps {
            self.add_span(
                start,
                Span { end, since, first_tick: tick, last_tick: tick, used_tick: tick },
            );
        }
        first
    }

    /// Merges the adjacent spans from `first` on down to [`MAX_CHAIN_SPANS`]. It prefers pairs that
    /// were recorded close together and long ago, so a scan loses in proportion to how far it lags.
    fn merge_chain(&mut self, first: Boundary) {
        let (mut chain, mut next) = (Vec::<(Boundary, Span)>::new(), first);
        while let Some(span) = self.remove_span(&next) {
            chain.push((std::mem::replace(&mut next, Arc::clone(&span.end)), span));
            if chain.len() <= MAX_CHAIN_SPANS {
                continue;
            }
            let get_cost = |index: usize| {
                let (a, b) = (&chain[index - 1].1, &chain[index].1);
                let (first_tick, last_tick) =
                    (a.first_tick.min(b.first_tick), a.last_tick.max(b.last_tick));
                (last_tick - first_tick + 1) as f64 / (self.tick - last_tick) as f64
            };
            let index =
                (1..chain.len()).min_by(|&a, &b| get_cost(a).total_cmp(&get_cost(b))).unwrap_or(1);
            let (b, a) = (chain.remove(index).1, &mut chain[index - 1].1);
            *a = Span {
                end: b.end,
                since: a.since.max(b.since),
                first_tick: a.first_tick.min(b.first_tick),
                last_tick: a.last_tick.max(b.last_tick),
                used_tick: a.used_tick.max(b.used_tick),
            };
        }
        chain.into_iter().for_each(|(start, span)| self.add_span(start, span));
    }

    fn evict_if_full(&mut self) {
        while self.bytes > MAX_CACHE_BYTES {
            let mut ticks: Vec<u64> = self.spans.values().map(|span| span.used_tick).collect();
            let middle = ticks.len() / 2;
            let median = *ticks.select_nth_unstable(middle).1;
            self.spans.retain(|_, span| span.used_tick > median);
            self.bytes =
                self.spans.iter().map(|(start, span)| compute_span_bytes(start, span)).sum();
        }
    }
}
