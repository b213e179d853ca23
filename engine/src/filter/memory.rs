//! Keeps filters, indexes, samples and the block cache within what the memory limit leaves them.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use super::filter_set::FilterSet;
use super::index_plan::{TableDemand, plan_index_details};
use super::registry::{RouteUpdates, TableFilterState};
use super::service::FilterService;
use crate::base::error::{Error, Result};
use crate::base::memory_tracker::{MemoryUse, Reservation};
use crate::base::options::FilterBudget;

use crate::base::process::trim_heap;

use crate::table::IndexDetail;

/// The records of one table and of one of its key ranges in the version, the manifest, the registry
/// and the filter manager, without keys. The tests check them against a counting allocator.
const TABLE_RECORD_BYTES: u64 = 3072;
const RANGE_RECORD_BYTES: u64 = 448;
const BLOB_RECORD_BYTES: u64 = 512;
const KEYSPACE_RECORD_BYTES: u64 = 2048;
/// Unless a budget has been set, filters stop here. Fewer than 1 probe in 60,000 is then wasted.
const DEFAULT_MAX_FILTER_BUDGET: FilterBudget = FilterBudget::BitsPerKey(16.0);
/// The half-life of the counts of useful probes, in lookups. The prior counts as a sixteenth of it.
const HALF_LIFE_LOOKUPS: f64 = 262_144.0;
/// Bounds the ratio of present to absent lookups, so that a change between them leaves neither
/// filters nor indexes without memory.
const MAX_LOOKUP_RATIO: f64 = 4.0;

/// Fewer present lookups save less time with block indexes than reading those takes.
const MIN_PRESENT_LOOKUPS: f64 = HALF_LIFE_LOOKUPS / 2.0;
/// Below this limit, filters would lose their 10 bits a key to the share of writing. Write buffers then
/// give way to them, once this many lookups have found no entry.
const SUFFICIENT_BYTES_PER_KEY: u64 = 4;
const MIN_ABSENT_LOOKUPS: f64 = 1024.0;
/// Routes keep replaced indexes in memory, so they are published after this many bytes.
const MAX_REPLACED_INDEX_BYTES: u64 = 256 << 10;

/// Trimming walks the whole program's heap, so it gets at most one part in this many of the time.
const TRIM_DUTY_CYCLE_DIVISOR: u32 = 100;

/// The state of the division of a memory limit.
#[derive(Default)]
pub(super) struct MemoryState {
    /// The sum of [`TableMemoryState::metadata_bytes`].
    pub table_metadata_bytes: u64,
    /// The entries of the largest table, as of the last division.
    max_entry_count: u64,
    /// The per-thread counters, as of the last rebalance.
    counter_bytes: u64,
    /// The memtables of a read-only store, which no flush frees.
    replayed_bytes: u64,
    /// What the limit leaves for filters.
    pub max_filter_bytes: u64,
    /// What the last division gave to indexes.
    index_bytes: u64,
    /// The lookups up to the last division, and their decayed count.
    collected_lookups: u64,
    recent_lookups: f64,
    next_trim_time: Option<Instant>,
}

/// The part of [`MemoryState`] for one table.
#[derive(Default)]
pub(super) struct TableMemoryState {
    pub metadata_bytes: u64,
    /// Its useful probes up to the last division, and their decayed count.
    collected_useful: u64,
    recent_useful: f64,
    /// A detail whose part of the file is corrupt, and is not read again.
    corrupt_detail: Option<IndexDetail>,
}

impl TableFilterState {
    /// The memory of the table that no division can reclaim.
    fn estimate_metadata_bytes(&self) -> u64 {
        let file = &self.file;
        let key_bytes: usize = file.range_starts().chain([file.last_key()]).map(<[u8]>::len).sum();
        let key_blob = self.key_filter.as_ref().map(|filter| &filter.storage);
        let blobs =
            key_blob.into_iter().chain(self.range_filter.as_ref().map(|filter| &filter.storage));
        file.metadata_bytes()
            + file.index_sizes().map_or_else(|| file.index_bytes(), |[top, ..]| top)
            + 2 * key_bytes as u64
            + BLOB_RECORD_BYTES * file.blob_files.len() as u64
            + RANGE_RECORD_BYTES * file.range_key_counts().len() as u64
            + blobs.map(|blob| blob.heap_bytes()).sum::<u64>()
            + TABLE_RECORD_BYTES * (2 + u64::from(self.range_filter.is_some())) / 2
    }
}

impl FilterService {
    /// Sets `bytes` aside, and shrinks filters and indexes to free them. `None` if there is no limit.
    pub fn reserve_memory(&self, usage: MemoryUse, bytes: u64) -> Option<Reservation> {
        self.tracker.limit_bytes().map(|_| self.make_room(self.tracker.reserve(usage, bytes)))
    }

    /// [`Self::reserve_memory`] for work that can be refused. Fails with the bytes that would fit.
    pub fn try_reserve_memory(&self, bytes: u64) -> Result<Option<Reservation>, u64> {
        let reservation = self.tracker.limit_bytes().map(|_| self.tracker.try_reserve(bytes));
        Ok(reservation.transpose()?.map(|reservation| self.make_room(reservation)))
    }

    /// [`Self::try_reserve_memory`] with an error that names `work`.
    pub fn reserve_memory_for(&self, work: &str, bytes: u64) -> Result<Option<Reservation>> {
        self.try_reserve_memory(bytes).map_err(|free_bytes| {
            let message =
                format!("{work} needs {bytes} bytes, but memory_limit_bytes leaves {free_bytes}");
            Error::InvalidArgument(message)
        })
    }

    fn make_room(&self, reservation: Reservation) -> Reservation {
        // The lock also waits for a division that another thread has begun.
        let mut set = self.set.lock();
        if self.tracker.needs_room() {
            set.rebalance_and_publish(&*self.publish);
        }
        reservation
    }
}

impl FilterSet {
    /// The memory of the tables and keyspaces without their filters, index detail and samples.
    /// Routes count twice, since readers keep the old ones while new ones are built.
    pub(super) fn sum_metadata_bytes(&self) -> u64 {
        self.memory.table_metadata_bytes
            + self.memory.counter_bytes
            + 2 * self.registry.route_bytes
            + KEYSPACE_RECORD_BYTES * self.registry.keyspaces.len() as u64
    }

    /// Counts the memtables of a read-only store against the limit.
    pub fn set_replayed_bytes(&mut self, bytes: u64) {
        self.memory.replayed_bytes = bytes;
        self.report_metadata_bytes();
    }

    /// Brings the sums up to date with the filter files of table `number`.
    pub(super) fn update_table_metadata(&mut self, number: u64) {
        let Some(table) = self.registry.tables.get_mut(&number) else { return };
        let bytes = table.estimate_metadata_bytes();
        self.memory.table_metadata_bytes += bytes;
        self.memory.table_metadata_bytes -=
            std::mem::replace(&mut table.memory.metadata_bytes, bytes);
    }

    /// Tells the memory tracker the current size of the metadata.
    pub fn report_metadata_bytes(&self) {
        self.tracker.set_metadata_bytes(self.sum_metadata_bytes() + self.memory.replayed_bytes);
    }

    fn get_max_filter_bytes(&self) -> u64 {
        let version = self.version();
        match self.tracker.limit_bytes().is_some() && !version.settings.is_filter_budget_set {
            true => version
                .filter_budget_bytes()
                .max(DEFAULT_MAX_FILTER_BUDGET.bytes(version.entry_count)),
            false => version.filter_budget_bytes(),
        }
    }

    /// Sets the filters' budget from the settings and the limit, in constant time.
    pub(super) fn update_filter_budget(&mut self) {
        self.registry.has_memory_limit = self.tracker.limit_bytes().is_some();
        self.report_metadata_bytes();
        let (max_bytes, current_bytes) = (self.get_max_filter_bytes(), self.manager.budget_bytes());
        let (Some(available_bytes), Some(shares)) =
            (self.tracker.take_available_bytes(), self.tracker.get_shares())
        else {
            self.files.tables.directory.pool.apply_memory_limit(None);
            self.memory.max_filter_bytes = u64::MAX;
            if max_bytes != current_bytes {
                self.manager.set_budget_bytes(max_bytes);
            }
            return;
        };
        let mut free_bytes = available_bytes.saturating_sub(self.memory.index_bytes);
        // A filter that is being resized exists twice. Half of the headroom is for that.
        let largest_share =
            self.memory.max_entry_count as f64 / self.version().entry_count.max(1) as f64;
        let max_total_bytes =
            (free_bytes + shares.headroom_bytes / 2) as f64 / (1.0 + largest_share.min(1.0));
        free_bytes = free_bytes.min(max_total_bytes as u64);
        self.memory.max_filter_bytes = free_bytes;
        // Small changes in the metadata must not resize filters again and again.
        let is_close = (free_bytes - free_bytes / 64..=free_bytes).contains(&current_bytes);
        let budget_bytes =
            if is_close { current_bytes } else { free_bytes - free_bytes / 256 }.min(max_bytes);
        if budget_bytes != current_bytes {
            self.manager.set_budget_bytes(budget_bytes);
        }
        let version = self.version();
        let bits_per_key = 8.0 * budget_bytes as f64 / version.entry_count.max(1) as f64;
        let is_limited = budget_bytes < version.filter_budget_bytes();
        self.tracker.set_limited_bits_per_key(is_limited.then_some(bits_per_key));
        let cache_bytes = shares.min_block_cache_bytes + free_bytes.saturating_sub(max_bytes);
        self.files.tables.directory.pool.apply_memory_limit(Some(cache_bytes));
    }

    /// Divides the memory between filters and indexes. Returns the tables whose index detail must
    /// change, by number.
    pub(super) fn divide_memory(&mut self) -> Vec<(u64, IndexDetail)> {
        self.memory.counter_bytes = self.manager.counter_bytes();
        self.report_metadata_bytes();
        let mut numbers: Vec<u64> = self.registry.tables.keys().copied().collect();
        numbers.sort_unstable();
        let entry_counts = self.registry.tables.values().map(|table| table.file.entry_count());
        self.memory.max_entry_count = entry_counts.max().unwrap_or(0);
        let demands = self.tracker.limit_bytes().map(|_| self.measure_demands(&numbers));
        let details = match demands.zip(self.tracker.take_available_bytes()) {
            Some((demands, available_bytes)) => {
                let details;
                (details, self.memory.index_bytes) =
                    plan_index_details(&demands, available_bytes, self.get_max_filter_bytes());
                details
            }
            None => vec![IndexDetail::Blocks; numbers.len()],
        };
        self.update_filter_budget();
        let sample_bytes = self.get_max_sample_bytes();
        for keyspace in self.registry.keyspaces.values() {
            keyspace.routes.samples.set_max_bytes(sample_bytes);
        }
        let is_change = |(number, detail): &(u64, IndexDetail)| {
            let table = &self.registry.tables[number];
            table.file.index_sizes().is_some()
                && table.file.index_detail() != *detail
                && table.memory.corrupt_detail != Some(*detail)
        };
        numbers.into_iter().zip(details).filter(is_change).collect()
    }

    /// Under a limit, returns freed memory to the system, so that resident memory follows the heap.
    pub(super) fn trim_heap_if_due(&mut self) {
        let start_time = Instant::now();
        if self.tracker.limit_bytes().is_some()
            && self.memory.next_trim_time.is_none_or(|time| time <= start_time)
        {
            trim_heap();
            self.memory.next_trim_time =
                Some(start_time + start_time.elapsed() * TRIM_DUTY_CYCLE_DIVISOR);
        }
    }

    /// The memory for the samples of one keyspace.
    pub(super) fn get_max_sample_bytes(&self) -> u64 {
        let keyspace_count = self.registry.keyspaces.len().max(1) as u64;
        self.tracker.get_shares().map_or(u64::MAX, |shares| shares.sample_bytes / keyspace_count)
    }

    fn measure_demands(&mut self, numbers: &[u64]) -> Vec<TableDemand> {
        let (stats, lookup_count) =
            (self.manager.collect_stats(), self.probe_context().lookup_count());
        let new_lookups = lookup_count
            .saturating_sub(std::mem::replace(&mut self.memory.collected_lookups, lookup_count))
            as f64;
        let decay = (-new_lookups / HALF_LIFE_LOOKUPS).exp2();
        self.memory.recent_lookups = self.memory.recent_lookups * decay + new_lookups;
        let get_stats = |number: u64| stats.get(&number);
        let mut present = 0.0;
        for (&number, table) in &mut self.registry.tables {
            let useful = get_stats(number).map_or(0, |stats| stats.probe_counts.useful);
            let new_probes = useful
                .saturating_sub(std::mem::replace(&mut table.memory.collected_useful, useful));
            table.memory.recent_useful = table.memory.recent_useful * decay + new_probes as f64;
            present += table.memory.recent_useful;
        }
        let (prior, absent) =
            (HALF_LIFE_LOOKUPS / 16.0, (self.memory.recent_lookups - present).max(0.0));
        let ratio = (((present - MIN_PRESENT_LOOKUPS).max(0.0) + prior) / (absent + prior))
            .clamp(MAX_LOOKUP_RATIO.recip(), MAX_LOOKUP_RATIO);
        let version = self.version();
        let is_tight =
            self.tracker.limit_bytes() < Some(SUFFICIENT_BYTES_PER_KEY * version.entry_count);
        self.tracker.set_favors_filters(is_tight && absent >= MIN_ABSENT_LOOKUPS);
        // An absent lookup in each keyspace weighs 1 in each of its runs.
        let keyspace_count = version.keyspaces.values().filter(|k| !k.runs.is_empty()).count();
        let demands = numbers.iter().map(|&number| {
            let (table, stats) = (&self.registry.tables[&number], get_stats(number));
            let key_share = table.file.entry_count() as f64 / version.entry_count as f64;
            // Scans are not counted by table, so a quarter of the weight follows the keys.
            let share = 0.25 * key_share
                + 0.75 * (table.memory.recent_useful + prior * key_share) / (present + prior);
            TableDemand {
                key_count: table.file.entry_count(),
                absent_weight: stats.map_or(0.0, |stats| stats.weight),
                present_weight: keyspace_count as f64
                    * ratio
                    * share
                    * stats.map_or(1.0, |s| s.probe_cost),
                index_sizes: table.file.index_sizes(),
                detail: table.file.index_detail(),
            }
        });
        demands.collect()
    }

    /// Replaces the indexes of tables. A failure leaves the previous index in use, and is reported to
    /// whichever read reaches the same bytes.
    pub(super) fn set_index_details(
        &mut self,
        changes: &[(u64, IndexDetail)],
        publish: &dyn Fn(RouteUpdates),
    ) {
        let mut replaced_bytes = 0;
        for &(number, detail) in changes.iter().take_while(|_| !self.is_closing.load(Relaxed)) {
            let Some(table) = self.registry.tables.get_mut(&number) else { continue };
            replaced_bytes += table.file.index_bytes();
            if let Err(error) = table.file.set_index_detail(detail) {
                tracing::warn!(%error, "cannot load an index");
                table.memory.corrupt_detail = error.io_kind().is_none().then_some(detail);
                // A failed page index must not leave a larger one than the plan allows.
                _ = table.file.set_index_detail(IndexDetail::Top);
            }
            self.registry.mark_table_stale(number);
            if replaced_bytes >= MAX_REPLACED_INDEX_BYTES {
                publish(self.registry.rebuild_stale_routes());
                replaced_bytes = 0;
            }
        }
        if !changes.is_empty() {
            publish(self.registry.rebuild_stale_routes());
        }
    }
}
