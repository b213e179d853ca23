//! Reads of many keys, which overlap their cache misses or, on cold tables, their disk reads.

use std::collections::VecDeque;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use smallvec::SmallVec;
use tamis_filters::KeyHasher;
use tamis_filters::budget::{PendingProbe, ProbeRecorder};

use super::lookup::Lookup;
use super::resolve::{ReadOutput, Resolver};
use super::view::KeyspaceState;
use crate::base::entry::LookupResult;
use crate::base::error::Result;
use crate::blob::get_cached_read_time;
use crate::filter::routes::{Candidates, OlderCandidates, Routes};
use crate::fs::immutable_file::PAGE_BYTES;
use crate::table::{Span, TableReader};

/// A block is prefetched this many searches ahead, so that its transfer overlaps them.
const BLOCK_PREFETCH_DISTANCE: usize = 2;
/// The keys that go through each step together.
const GROUP_KEYS: usize = 16;
/// The same on cold tables: enough to fill the queue of a fast disk.
const COLD_GROUP_KEYS: usize = 256;
/// A group whose searches take this long has waited for the disk.
const SLOW_GROUP_DURATION: Duration = Duration::from_micros(60);
/// Asking for a page takes longer than this only if the system must submit a read.
const MIN_SUBMISSION_DURATION: Duration = Duration::from_micros(2);
/// Asking for a value takes at most this much longer for each page of it that is cached.
const MAX_PAGE_LOOKUP_NANOS: u64 = 150;
/// Reading ahead costs a system call for each probe, so it pays while one in this many is cold.
const MAX_PROBES_PER_DISK_READ: usize = 32;

type Group<T> = SmallVec<T, GROUP_KEYS>;

/// A key whose filter has answered "maybe" for `table`.
struct PendingLookup<'a> {
    /// In the result.
    index: usize,
    lookup: Lookup<'a>,
    table: &'a TableReader,
    probe: PendingProbe<'a>,
    remaining: Candidates<'a>,
}

/// One call's view of a keyspace.
pub(super) struct MultiGet<'a> {
    pub hasher: &'a KeyHasher,
    pub recorder: ProbeRecorder<'a>,
    pub routes: &'a Routes,
    pub state: &'a KeyspaceState,
    pub sequence: u64,
    pub resolver: Resolver<'a>,
    /// Whether the store's last group of keys waited for the disk.
    pub is_cold: &'a AtomicBool,
}

impl MultiGet<'_> {
    /// Takes a group of keys through each step before the next.
    pub fn get_values<K: AsRef<[u8]>, T: ReadOutput>(
        &self,
        mut keys: &[K],
    ) -> Result<Vec<Option<T>>> {
        let mut values = Vec::with_capacity(keys.len());
        let (mut older, mut routed) = (OlderCandidates::new(), Group::new());
        while !keys.is_empty() {
            let was_cold = self.is_cold.load(Relaxed);
            let group;
            (group, keys) =
                keys.split_at(keys.len().min(if was_cold { COLD_GROUP_KEYS } else { GROUP_KEYS }));
            let first_index = values.len();
            values.resize_with(first_index + group.len(), || None);
            older.clear();
            routed.clear();
            for key in group.iter().map(K::as_ref) {
                let (hash, start) = (self.hasher.hash(key), older.len());

                let current = self.routes.find_candidates(key, &mut older);
                routed.push((key, hash, current, start, older.len()));
            }
            // A prefetch that misses the TLB does not retire until its page walk ends. Only in short
            // loops like this one do the walks of several keys overlap.
            for &(_, hash, current, start, end) in &routed {
                self.state.prefetch_memtables(hash);
                Candidates { current, older: &older[start..end] }.prefetch_filters(hash);
            }
            let mut pending = Group::new();
            for (index, &(key, hash, current, start, end)) in (first_index..).zip(&routed) {
                let lookup = Lookup::start(self.recorder, key, hash);
                match self.state.search_memtables(key, hash, || self.sequence) {
                    None => {
                        let candidates = Candidates { current, older: &older[start..end] };
                        if let Some(next) = self.find_next_probe(index, lookup, candidates) {
                            pending.push(next);
                        }
                    }
                    Some(entry) => values[index] = self.resolver.resolve_memtable_entry(entry),
                }
            }
            if !pending.is_empty() {
                let is_cold = match was_cold {
                    true => self.search_cold_tables(pending, &mut values)?,
                    false => self.search_cached_tables(&pending, &mut values)?,
                };
                if is_cold != was_cold {
                    self.is_cold.store(is_cold, Relaxed);
                }
            }
        }
        Ok(values)
    }

    /// Returns the key's next probe, or ends its lookup if there is none.
    #[inline(always)]
    fn find_next_probe<'a>(
        &self,
        index: usize,
        lookup: Lookup<'a>,
        mut remaining: Candidates<'a>,
    ) -> Option<PendingLookup<'a>> {
        let Some((table, probe)) = lookup.find_next_probe(&mut remaining) else {
            lookup.finish(self.routes, LookupResult::NotFound);
            return None;
        };
        Some(PendingLookup { index, lookup, table, probe, remaining })
    }

    /// Returns whether the searches waited for the disk.
    fn search_cached_tables<T: ReadOutput>(
        &self,
        pending: &[PendingLookup],
        values: &mut [Option<T>],
    ) -> Result<bool> {
        let start_time = Instant::now();
        let spans = find_spans(pending);
        spans.iter().for_each(|(table, span)| table.prefetch_span_start(*span));
        let mut upcoming = spans.iter().map(|(table, span)| table.prefetch_span(*span));
        upcoming.by_ref().take(BLOCK_PREFETCH_DISTANCE).for_each(drop);
        for (&PendingLookup { index, lookup, table, probe, remaining }, &(_, span)) in
            pending.iter().zip(&spans)
        {
            upcoming.next();
            let result = match lookup.search_span(table, span, probe)? {
                // This saves two copies of the value, through a `Result`.
                LookupResult::Found(value) => {
                    values[index] = Some(T::from_value(value));
                    continue;
                }
                LookupResult::NotFound => {
                    lookup.finish(self.routes, lookup.search_candidates(remaining, None)?)
                }
                result => result,
            };
            values[index] = self.resolver.resolve(result)?;
        }
        Ok(start_time.elapsed()
            >= SLOW_GROUP_DURATION + get_cached_read_time(self.resolver.take_blob_bytes()))
    }

    /// Submits the reads of all pending probes before it waits for the first. A key that needs another
    /// read submits it at once, and goes to the end of the queue. Returns whether enough of the probes
    /// reached the disk.
    #[inline(never)]
    fn search_cold_tables<T: ReadOutput>(
        &self,
        pending: Group<PendingLookup>,
        values: &mut [Option<T>],
    ) -> Result<bool> {
        let (mut submitter, mut probe_count) = (ReadSubmitter::default(), pending.len());
        let mut results = Vec::with_capacity(pending.len());
        let spans = find_spans(&pending);
        let reads = pending
            .into_iter()
            .zip(spans)
            .map(|(pending, (_, span))| submitter.submit_span(pending, span));
        let mut reads: VecDeque<_> = reads.collect();
        while let Some(SubmittedRead { pending, span, is_disk_read }) = reads.pop_front() {
            // The next page is in no cache of the CPU, and its transfer overlaps this search.
            reads.front().inspect(|next| next.pending.table.load_span(next.span));
            if let Some(span) = pending.table.resolve_index_block(span, pending.lookup.key)? {
                let read = submitter.submit_span(pending, span);
                reads.push_back(SubmittedRead {
                    is_disk_read: is_disk_read || read.is_disk_read,
                    ..read
                });
                continue;
            }
            let PendingLookup { index, lookup, table, mut probe, remaining } = pending;
            if is_disk_read {
                probe.record_disk_read(MIN_SUBMISSION_DURATION);
            }
            match lookup.search_span(table, span, probe)? {
                LookupResult::NotFound => {
                    if let Some(next) = self.find_next_probe(index, lookup, remaining) {
                        let span = next.table.locate_span(lookup.key);
                        reads.push_back(submitter.submit_span(next, span));
                        probe_count += 1;
                    }
                }
                result => {
                    if let Some((reader, pointer)) = self.resolver.find_blob::<T>(&result) {
                        submitter.submit_read(pointer.stored_bytes as usize, || {
                            reader.read_ahead(pointer)
                        });
                    }
                    results.push((index, result));
                }
            }
        }
        for (index, result) in results {
            values[index] = self.resolver.resolve(result)?;
        }
        self.resolver.take_blob_bytes();
        Ok(submitter.disk_read_count * MAX_PROBES_PER_DISK_READ >= probe_count)
    }
}

/// Returns the span that each lookup reads first, with the cache misses of their indexes overlapped.
#[inline(always)]
fn find_spans<'a>(pending: &[PendingLookup<'a>]) -> Group<(&'a TableReader, Span)> {
    let (mut hints, mut spans) = (Group::new(), Group::new());
    for PendingLookup { table, lookup, .. } in pending {
        hints.push(table.prefetch_index(lookup.key));
    }
    for (&PendingLookup { table, lookup, .. }, &hint) in pending.iter().zip(&hints) {
        spans.push((table, table.find_span(lookup.key, hint)));
    }
    spans
}

/// Asks for reads, and tells from the time of each request whether it has reached the disk.
#[derive(Default)]
struct ReadSubmitter {
    disk_read_count: usize,
}

impl ReadSubmitter {
    fn submit_read(&mut self, value_bytes: usize, read_ahead: impl FnOnce()) -> bool {
        let start_time = Instant::now();
        read_ahead();
        let lookup_time =
            Duration::from_nanos((value_bytes / PAGE_BYTES) as u64 * MAX_PAGE_LOOKUP_NANOS);
        let is_disk_read = start_time.elapsed() >= MIN_SUBMISSION_DURATION + lookup_time;
        self.disk_read_count += usize::from(is_disk_read);
        is_disk_read
    }

    fn submit_span<'a>(&mut self, pending: PendingLookup<'a>, span: Span) -> SubmittedRead<'a> {
        let is_disk_read = self.submit_read(0, || pending.table.read_span_ahead(span));
        SubmittedRead { pending, span, is_disk_read }
    }
}

struct SubmittedRead<'a> {
    pending: PendingLookup<'a>,
    span: Span,
    is_disk_read: bool,
}
