//! The handle through which readers query one filter.

use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwap;

use super::key_ranges::KeyRanges;
use super::probe::{FilterCell, ProbeContext};
use super::probe_cost::TimedProbe;
use super::range_cell::{RangeCell, ScanOutcome};
use crate::range::KeyBounds;

/// A registered filter at its current size. Clones share it, and lookups take no lock.
///
/// A filter that holds no bytes answers "maybe" and still counts its absent keys, so it gets bytes
/// back when it needs them. A retired one answers "maybe" from then on.
#[derive(Clone)]
pub struct FilterHandle(pub(super) Arc<SharedHandle>);

pub(super) struct SharedHandle {
    pub key_ranges: KeyRanges,
    /// One for each key range.
    pub cells: ArcSwap<Vec<FilterCell>>,
    pub range_cell: ArcSwap<RangeCell>,
    pub context: Arc<ArcSwap<ProbeContext>>,
}

impl FilterHandle {
    /// Calls `search` with `key` unless the filter rules the key out, and records the outcome.
    ///
    /// `search` must return `Some` for any entry of the key in this filter's file, a tombstone
    /// included.
    ///
    /// # Errors
    /// The error of `search`.
    pub fn lookup<T, E>(
        &self,
        key: &[u8],
        search: impl FnOnce(&[u8]) -> Result<Option<T>, E>,
    ) -> Result<Option<T>, E> {
        let (context, cells) = (self.0.context.load(), self.0.cells.load());
        let cell = &cells[self.0.key_ranges.find_range(key)];
        let (recorder, hash) = (context.recorder(), cell.resident.hasher.hash(key));
        recorder.record_lookup();
        let Some(mut probe) = recorder.probe(cell, key, hash) else { return Ok(None) };
        recorder.start_search(&mut probe);
        search(key).inspect(|entry| recorder.record_outcome(probe, key, hash, entry.is_some()))
    }

    /// Calls `search` unless the range filter rules `bounds` out, and records the outcome. `search`
    /// returns `None` if the file has no entry within `bounds`, and no tombstone either.
    ///
    /// # Errors
    /// The error of `search`.
    pub fn scan<T, E>(
        &self,
        bounds: KeyBounds,
        search: impl FnOnce() -> Result<Option<T>, E>,
    ) -> Result<Option<T>, E> {
        let (context, cell) = (self.0.context.load(), self.0.range_cell.load());
        let recorder = context.recorder();
        let sampling = recorder.record_scan();
        if !cell.may_overlap(bounds) {
            recorder.record_scan_outcome(&cell, sampling, ScanOutcome::Avoided);
            return Ok(None);
        }
        let start_time = recorder.start_scan_probe(&cell, sampling);
        search().inspect(|found| {
            let outcome = if found.is_some() { ScanOutcome::Useful } else { ScanOutcome::Wasted };
            recorder.finish_scan_probe(&cell, start_time, outcome);
            recorder.record_scan_outcome(&cell, sampling, outcome);
            if found.is_none() {
                recorder.record_wasted_scan_probe();
            }
        })
    }

    /// The range filter at its current size.
    pub fn range_cell(&self) -> Arc<RangeCell> {
        self.0.range_cell.load_full()
    }

    /// Adds a read of a random block of the file to the measurement of its probe cost. Returns whether
    /// the read was fast while the file still counts as cold, so that another would tell more.
    pub fn record_test_read(&self, duration: Duration) -> bool {
        let (cells, probe) = (self.0.cells.load(), TimedProbe { duration, is_wasted: true });
        let estimator = &cells[0].resident.cost_estimator;
        self.0.context.load().record_timed_probe(estimator, probe);
        estimator.is_cold() && !probe.is_slow()
    }

    /// The filter's key ranges at their current sizes, in key order.
    pub fn cells(&self) -> Arc<Vec<FilterCell>> {
        self.0.cells.load_full()
    }
}

impl std::fmt::Debug for FilterHandle {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("FilterHandle").finish_non_exhaustive()
    }
}
