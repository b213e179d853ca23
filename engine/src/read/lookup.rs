//! The search for one key in the tables of a keyspace.

use std::cell::Cell;

use tamis_filters::budget::{PendingProbe, ProbeRecorder};

use crate::base::entry::LookupResult;
use crate::base::error::Result;
use crate::filter::routes::{Candidates, Routes};
use crate::table::{Span, TableReader};

const MAX_OLDEST_RUN_HIT_SCORE: u8 = 6;
/// Locating a block that is not read costs about what locating it late does, so hits must be at least half.
const PREFETCH_THRESHOLD: u8 = 4;

thread_local! {
    /// Saturating counter: -1 per get, +2 per hit in the oldest run. At [`PREFETCH_THRESHOLD`], `get`
    /// prefetches that run's block.
    static OLDEST_RUN_HIT_SCORE: Cell<u8> = const { Cell::new(0) };
}

/// One key with its hash and the counters of the calling thread.
#[derive(Clone, Copy)]
pub(super) struct Lookup<'a> {
    recorder: ProbeRecorder<'a>,
    pub key: &'a [u8],
    hash: u64,
    /// The calling thread's number of lookups, or 0 if this one is not counted.
    lookup_count: u64,
}

impl<'a> Lookup<'a> {
    #[inline(always)]
    pub fn start(recorder: ProbeRecorder<'a>, key: &'a [u8], hash: u64) -> Self {
        Self { recorder, key, hash, lookup_count: recorder.record_lookup() }
    }

    /// Searches `candidates` in order, up to the first that has an entry. `oldest_block` is the key's
    /// block in the last of them, if it is known.
    #[inline(always)]
    pub fn search_candidates(
        self,
        mut candidates: Candidates<'a>,
        oldest_block: Option<Span>,
    ) -> Result<LookupResult<'a>> {
        while let Some((table, probe)) = self.find_next_probe(&mut candidates) {
            let is_oldest = candidates.is_empty();
            let block =
                oldest_block.filter(|_| is_oldest).unwrap_or_else(|| table.locate_span(self.key));
            let result = self.search_span(table, block, probe);
            if !matches!(result, Ok(LookupResult::NotFound)) {
                let score = OLDEST_RUN_HIT_SCORE.get() + 2 * u8::from(is_oldest);
                OLDEST_RUN_HIT_SCORE.set(score.min(MAX_OLDEST_RUN_HIT_SCORE));
                return result;
            }
        }
        Ok(LookupResult::NotFound)
    }

    /// Takes candidates up to the first whose filter answers "maybe".
    #[inline(always)]
    pub fn find_next_probe(
        self,
        candidates: &mut Candidates<'a>,
    ) -> Option<(&'a TableReader, PendingProbe<'a>)> {
        loop {
            let candidate = candidates.next()?;
            if let Some(probe) = self.recorder.probe(&candidate.cell, self.key, self.hash) {
                return Some((&candidate.table, probe));
            }
        }
    }

    #[inline(always)]
    pub fn search_span(
        self,
        table: &'a TableReader,
        block: Span,
        mut probe: PendingProbe,
    ) -> Result<LookupResult<'a>> {
        self.recorder.start_search(&mut probe);
        let result = table.get_in_span(block, self.key);
        if let Ok(entry) = &result {
            self.recorder.record_outcome(
                probe,
                self.key,
                self.hash,
                !matches!(entry, LookupResult::NotFound),
            );
        }
        result
    }

    /// Samples the key if no table had an entry for it.
    #[inline(always)]
    pub fn finish(self, routes: &Routes, result: LookupResult<'a>) -> LookupResult<'a> {
        if matches!(result, LookupResult::NotFound) && self.lookup_count > 0 {
            routes.samples.absent_keys.offer_key(self.lookup_count, self.hash, self.key);
        }
        result
    }
}

/// Prefetches the filters of `candidates`. While gets end in the oldest run, it also prefetches and
/// returns the key's block there, which is still searched only if the filter answers "maybe".
#[inline(always)]
pub(super) fn prefetch_candidates(candidates: Candidates, key: &[u8], hash: u64) -> Option<Span> {
    let score = OLDEST_RUN_HIT_SCORE.get();
    OLDEST_RUN_HIT_SCORE.set(score.saturating_sub(1));
    if score >= PREFETCH_THRESHOLD {
        return prefetch_oldest_block(candidates, key, hash);
    }
    candidates.prefetch_filters(hash);
    None
}

/// The block depends on the index, so that is requested before the filters.
#[inline(never)]
fn prefetch_oldest_block(candidates: Candidates, key: &[u8], hash: u64) -> Option<Span> {
    let table = &candidates.get_oldest()?.table;
    let hint = table.prefetch_index_and_page(key);
    candidates.prefetch_filters(hash);
    Some(table.locate_span_from(key, hint))
}
