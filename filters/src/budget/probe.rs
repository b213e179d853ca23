//! The read path: queries filters and counts each outcome in the calling thread's counters.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::counters::{CounterGroup, CounterPool, Slot, ThreadCounters};
use super::false_positive_cache::FalsePositiveCache;
use super::probe_cost::{ProbeCostEstimator, SLOW_PROBE_THRESHOLD, TimedProbe};
use super::range_cell::ScanSampling;
use super::trigger::RebalanceTrigger;
use crate::{Filter, KeyHasher, Stage};

/// Reading the clock costs a tenth of a cached probe, so only one probe in this many is timed.
pub(super) const TIMING_STRIDE: u64 = 32;
/// Caps a measurement, so that a descheduled thread is not taken for a very slow disk.
pub(super) const MAX_PROBE_DURATION: Duration = Duration::from_millis(10);

/// Indexes into [`ThreadCounters::totals`].
mod total {
    pub const LOOKUPS: usize = 0;
    pub const AVOIDED: usize = 1;
    pub const WASTED: usize = 2;
    pub const USEFUL: usize = 3;
    pub const CACHED: usize = 4;
    pub const SCANS: usize = 5;
    pub const WASTED_SCAN_PROBES: usize = 6;
}

/// Indexes into a filter's [`CounterGroup`].
pub(super) mod counter {
    pub const USEFUL: usize = 0;
    pub const SEARCHES: usize = 1;
    /// The time of wasted probes that waited for the disk.
    pub const DISK_NANOS: usize = 2;
    /// Each key range has two counters from here on: avoided probes, then wasted ones.
    pub const FIRST_RANGE: usize = 3;
}

/// How probes have ended.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct ProbeCounts {
    /// The filter or the false-positive cache ruled the file out.
    pub avoided: u64,
    /// The file was searched and had no entry.
    pub wasted: u64,
    /// The file was searched and had an entry.
    pub useful: u64,
}

/// One filter at one size, with the counters of its outcomes.
pub(super) struct ResidentFilter {
    pub serial: u64,
    pub filter: Filter,
    pub hasher: KeyHasher,
    pub counters: Arc<CounterGroup>,
    pub cost_estimator: Arc<ProbeCostEstimator>,
    /// For a learned filter: the absent keys that passed the front, by score region.
    pub region_counters: Option<Arc<CounterGroup>>,
}

/// One key range of a filter at its current size. It keeps that size in memory, so an engine that
/// caches cells replaces them in [`FilterSource::on_resized`](super::FilterSource::on_resized).
#[derive(Clone)]
pub struct FilterCell {
    /// The range's own stage, which saves two indirections. `None` if only the whole filter can
    /// find a key's stage.
    pub(super) stage: Option<Stage>,
    /// The range's counters, located in advance because every probe adds to one.
    pub(super) avoided_slot: Slot,
    pub(super) wasted_slot: Slot,
    pub(super) resident: Arc<ResidentFilter>,
}

impl FilterCell {
    /// Prefetches what a query of `hash` reads first.
    #[inline(always)]
    pub fn prefetch(&self, hash: u64) {
        match &self.stage {
            Some(stage) => stage.prefetch(hash),
            None => self.resident.filter.prefetch(hash),
        }
    }

    /// `false` only if `key`, which must be in the cell's range, is certainly not stored. Nothing
    /// is counted.
    pub fn may_contain(&self, key: &[u8]) -> bool {
        self.resident.filter.may_contain(key)
    }

    #[inline(never)]
    fn query_whole_filter(&self, key: &[u8], hash: u64) -> (bool, Option<usize>) {
        let result = self.resident.filter.probe(key, hash);
        (result.maybe, result.cell)
    }
}

/// What all lookups share: counters, the trigger and the false-positive cache. A rebalance may
/// replace it.
#[derive(Clone)]
pub struct ProbeContext {
    pub(super) pool: Arc<CounterPool>,
    pub(super) trigger: Arc<RebalanceTrigger>,
    pub(super) cache: Option<Arc<FalsePositiveCache>>,
    /// Estimates the probes of all files that are cold.
    pub(super) all_cold_files: Arc<ProbeCostEstimator>,
}

impl ProbeContext {
    /// Returns a recorder for the calling thread.
    #[inline(always)]
    pub fn recorder(&self) -> ProbeRecorder<'_> {
        ProbeRecorder { counters: Some(self.pool.get_local()), ..self.disabled_recorder() }
    }

    /// Returns a recorder that counts nothing and takes no lock that can block.
    #[inline(always)]
    pub fn disabled_recorder(&self) -> ProbeRecorder<'_> {
        ProbeRecorder { context: self, counters: None, not_send: std::marker::PhantomData }
    }

    pub(super) fn record_timed_probe(&self, estimator: &ProbeCostEstimator, probe: TimedProbe) {
        if estimator.record_probe(probe, &self.all_cold_files) {
            self.trigger.report_change();
        }
    }

    /// Allocates `len` per-thread counters for the engine's own statistics.
    pub fn allocate_counters(&self, len: usize) -> CounterGroup {
        self.pool.allocate_group(len)
    }

    /// The outcomes of all probes, those of retired filters included.
    pub fn probe_counts(&self) -> ProbeCounts {
        let totals = self.pool.sum_totals();
        let [avoided, wasted, useful] =
            [total::AVOIDED, total::WASTED, total::USEFUL].map(|index| totals[index]);
        ProbeCounts { avoided, wasted, useful }
    }

    /// The number of calls of [`ProbeRecorder::record_lookup`].
    pub fn lookup_count(&self) -> u64 {
        self.pool.sum_totals()[total::LOOKUPS]
    }

    /// The number of calls of [`ProbeRecorder::record_scan`].
    pub fn scan_count(&self) -> u64 {
        self.pool.sum_totals()[total::SCANS]
    }

    /// The avoided probes that were hits in the false-positive cache.
    pub fn cache_hit_count(&self) -> u64 {
        self.pool.sum_totals()[total::CACHED]
    }
}

/// A filter has answered "maybe", and the outcome of the search is still to be recorded.
#[derive(Clone, Copy)]
#[must_use]
pub struct PendingProbe<'a> {
    cell: &'a FilterCell,
    region: Option<usize>,
    start_time: Option<Instant>,
}

impl PendingProbe<'_> {
    /// Whether the recent probes of its file have waited for the disk.
    #[inline]
    pub fn is_cold(&self) -> bool {
        self.cell.resident.cost_estimator.is_cold()
    }

    /// Marks a probe whose data has been read from the disk ahead of its search. Call it just before
    /// the search, with the probe's share of the time of the overlapped reads.
    pub fn record_disk_read(&mut self, read_duration: Duration) {
        self.start_time = Instant::now().checked_sub(read_duration.max(SLOW_PROBE_THRESHOLD));
    }
}

/// The steps of [`FilterHandle::lookup`](super::FilterHandle::lookup), for an engine that hashes a
/// key once and overlaps the cache misses of several filters.
#[derive(Clone, Copy)]
pub struct ProbeRecorder<'a> {
    pub(super) context: &'a ProbeContext,
    pub(super) counters: Option<&'a ThreadCounters>,
    /// The counters have a single writer.
    not_send: std::marker::PhantomData<*const ()>,
}

impl<'a> ProbeRecorder<'a> {
    /// Counts one key that is looked up. Returns the calling thread's number of lookups.
    #[inline(always)]
    pub fn record_lookup(self) -> u64 {
        self.record_read(total::LOOKUPS)
    }

    /// Counts one scan towards the next rebalance.
    #[inline]
    pub fn record_scan(self) -> ScanSampling {
        ScanSampling::new(self.record_read(total::SCANS))
    }

    #[inline(always)]
    fn record_read(self, index: usize) -> u64 {
        let Some(counters) = self.counters else { return 0 };
        let count = counters.totals[index].add(1);
        self.context.trigger.report_read(count);
        count
    }

    /// Counts a file that a scan searched without a result towards the next rebalance.
    #[inline]
    pub fn record_wasted_scan_probe(self) {
        if let Some(counters) = self.counters {
            let count = counters.totals[total::WASTED_SCAN_PROBES].add(1);
            self.context.trigger.report_wasted_probe(count);
        }
    }

    /// Increments counter `index` of `group`, which must come from the same context.
    #[inline]
    pub fn increment_counter(self, group: &CounterGroup, index: usize) {
        if let Some(counters) = self.counters.filter(|_| index < group.len()) {
            counters.get_counter(group.slot(index)).add(1);
        }
    }

    /// Queries `cell` for a key in its range. `None` means that the file has no entry for `key`.
    ///
    /// `cell` must come from the same manager as the recorder, and `hash` from the hasher that the
    /// filter was built with. Otherwise a stored key can be ruled out.
    #[inline(always)]
    pub fn probe(self, cell: &'a FilterCell, key: &[u8], hash: u64) -> Option<PendingProbe<'a>> {
        let (maybe, region) = match &cell.stage {
            Some(stage) => (stage.may_contain(hash), None),
            None => cell.query_whole_filter(key, hash),
        };
        if maybe && !self.is_cached(cell, key, hash) {
            return Some(PendingProbe { cell, region, start_time: None });
        }
        if let Some(counters) = self.counters {
            counters.totals[total::AVOIDED].add(1);
            counters.get_counter(cell.avoided_slot).add(1);
            if !maybe {
                self.record_region(cell, region);
            }
        }
        None
    }

    #[inline]
    fn is_cached(self, cell: &FilterCell, key: &[u8], hash: u64) -> bool {
        let cache = self.context.cache.as_ref().zip(self.counters);
        let hit = cache.filter(|(cache, _)| cache.contains(cell.resident.serial, key, hash));
        hit.inspect(|(_, counters)| _ = counters.totals[total::CACHED].add(1)).is_some()
    }

    #[inline(always)]
    fn record_region(self, cell: &FilterCell, region: Option<usize>) {
        if let Some(region) = region
            && let Some(group) = &cell.resident.region_counters
        {
            self.increment_counter(group, region);
        }
    }

    /// Marks the start of the file's search, of which a sample is timed to estimate its cost.
    #[inline(always)]
    pub fn start_search(self, probe: &mut PendingProbe) {
        let Some(counters) = self.counters else { return };
        let slot = probe.cell.resident.counters.slot(counter::SEARCHES);
        let count = counters.get_counter(slot).add(1);
        // The first searches are all timed, since a well filtered file gets few.
        if count < TIMING_STRIDE
            || count.is_multiple_of(TIMING_STRIDE)
            || probe.cell.resident.cost_estimator.has_history()
        {
            probe.start_time.get_or_insert_with(Instant::now);
        }
    }

    /// Records the outcome of the search. `has_entry` must be `true` for any entry of `key`, a
    /// tombstone included: otherwise the key is cached as absent from this file.
    #[inline(always)]
    pub fn record_outcome(self, probe: PendingProbe, key: &[u8], hash: u64, has_entry: bool) {
        let Some(counters) = self.counters else { return };
        let group = &*probe.cell.resident.counters;
        if let Some(start_time) = probe.start_time {
            self.record_duration(counters, &probe.cell.resident, start_time, has_entry);
        }
        if has_entry {
            counters.totals[total::USEFUL].add(1);
            counters.get_counter(group.slot(counter::USEFUL)).add(1);
        } else {
            self.record_false_positive(counters, probe, key, hash);
        }
    }

    #[inline(never)]
    fn record_duration(
        self,
        counters: &ThreadCounters,
        resident: &ResidentFilter,
        start_time: Instant,
        has_entry: bool,
    ) {
        let duration = start_time.elapsed().min(MAX_PROBE_DURATION);
        let probe = TimedProbe { duration, is_wasted: !has_entry };
        self.context.record_timed_probe(&resident.cost_estimator, probe);
        if probe.is_wasted && probe.is_slow() && resident.cost_estimator.is_cold() {
            let slot = resident.counters.slot(counter::DISK_NANOS);
            counters.get_counter(slot).add(duration.as_nanos() as u64);
        }
    }

    #[inline(never)]
    fn record_false_positive(
        self,
        counters: &ThreadCounters,
        PendingProbe { cell, region, .. }: PendingProbe,
        key: &[u8],
        hash: u64,
    ) {
        counters.get_counter(cell.wasted_slot).add(1);
        self.record_region(cell, region);
        if let Some(cache) = &self.context.cache {
            cache.insert(cell.resident.serial, key, hash);
        }
        self.context.trigger.report_wasted_probe(counters.totals[total::WASTED].add(1));
    }
}
