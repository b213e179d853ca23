//! The memory limit: reservations for writes, and changes of the limit.

use std::time::Instant;

use super::scheduler::Task;
use super::{Store, WriterState};
use crate::base::error::{Error, Result};
use crate::base::memory_shares::MemoryShares;
use crate::base::memory_tracker::{MemoryUse, Reservation};
use crate::filter::service::RebalanceMode;
use crate::wal::batch::Batch;
use crate::write::buffer::WriteBuffer;

/// A memtable's record, hash slot and sort key for one entry, with their growth.
const MEMTABLE_BYTES_PER_ENTRY: u64 = 96;
/// The most that a memtable's last segment keeps resident without filling it: one huge page.
const MAX_UNFILLED_BYTES: u64 = 2 << 20;
/// A batch of this fraction of the limit fits, even if its entries are as short as they can be.
const BATCH_LIMIT_DIVISOR: u64 = 256;
const BATCH_IN_MEMORY: &str = "batch, in what memory_limit_bytes leaves for it,";

impl Store {
    /// The size up to which the store may combine writes without the memory limit refusing them.
    pub fn get_max_batch_bytes(&self) -> u64 {
        self.filters.tracker.limit_bytes().map_or(u64::MAX, |bytes| bytes / BATCH_LIMIT_DIVISOR)
    }

    /// Reserves a write buffer if `batches` are its first, and more if they overfill it.
    #[inline(never)]
    pub(super) fn reserve_write_memory<'a>(
        &self,
        writer: &mut WriterState,
        batches: impl Iterator<Item = &'a Batch> + Clone,
    ) -> Result<()> {
        let (tracker, buffer) = (&self.filters.tracker, &mut writer.buffer);
        let Some(limit_bytes) = tracker.limit_bytes() else { return Ok(()) };
        if !buffer.has_reservation() {
            tracker.check_growth(limit_bytes)?;
            self.reserve_buffer(buffer);
        }
        let payload_bytes: u64 = batches.clone().map(Batch::size_bytes).sum();
        let entry_count: u64 = batches.clone().map(|batch| batch.len() as u64).sum();
        let named_keyspaces = batches.flat_map(Batch::keyspaces);
        let bytes = payload_bytes
            + MEMTABLE_BYTES_PER_ENTRY * entry_count
            + buffer.estimate_new_memtable_bytes(named_keyspaces.map(|keyspace| keyspace.id));
        if (buffer.size_bytes() as u64 + bytes) / 8 * 7 <= buffer.capacity_bytes() as u64 {
            return Ok(());
        }
        let bytes = bytes + payload_bytes.min(MAX_UNFILLED_BYTES);
        let reservation = (self.filters.try_reserve_memory(bytes))
            .map_err(|limit| Error::TooLarge { what: BATCH_IN_MEMORY, bytes, limit })?;
        buffer.add_reservation(reservation);
        Ok(())
    }

    /// Sizes an empty buffer for the current limit.
    pub(super) fn reserve_buffer(&self, buffer: &mut WriteBuffer) {
        if let Some(MemoryShares { buffer_capacity_bytes, buffer_bytes, .. }) =
            self.filters.tracker.get_shares()
        {
            let reservation = self.filters.reserve_memory(MemoryUse::WriteBuffer, buffer_bytes);
            buffer.limit_capacity(buffer_capacity_bytes as usize, reservation);
        }
    }

    /// Fails with the minimum if the limit is too small for the store and its logs of `log_bytes`.
    /// Returns the reservation for the logs that are still to be replayed.
    pub(super) fn check_memory_at_opening(&self, log_bytes: u64) -> Result<Option<Reservation>> {
        self.count_replayed_bytes();
        let Some(limit_bytes) = self.filters.tracker.limit_bytes() else { return Ok(None) };
        self.filters.tracker.check_limit(limit_bytes, log_bytes)?;
        let has_logs = log_bytes > 0 && !self.options.read_only;
        Ok(has_logs.then(|| self.filters.reserve_memory(MemoryUse::Optional, log_bytes)).flatten())
    }

    /// Counts the memtables of a read-only store against the limit, and returns their memory.
    pub(super) fn count_replayed_bytes(&self) -> u64 {
        let view = self.reader.load_view();
        let memtables = view.keyspaces.values().flat_map(|keyspace| &keyspace.state.memtables);
        // A memtable also takes unfilled segments, and its sorted keys once it is scanned.
        let bytes = 2 * memtables.map(|memtable| memtable.size_bytes() as u64).sum::<u64>();
        self.filters.set.lock().set_replayed_bytes(bytes);
        bytes
    }

    /// Returns once the store is within `limit_bytes`.
    pub fn set_memory_limit(&self, limit_bytes: u64) -> Result<()> {
        let tracker = &self.filters.tracker;
        self.filters.finish_loading(false);
        self.options.read_only.then(|| self.count_replayed_bytes());
        tracker.check_limit(limit_bytes, 0)?;
        let is_lower = limit_bytes < tracker.limit_bytes().unwrap_or(u64::MAX);
        tracker.set_limit(limit_bytes);
        // What was started under the previous limit must end first.
        if is_lower {
            if !self.options.read_only {
                self.flush()?;
            }
            drop(self.compaction_jobs.lock());
            self.filters.wait_for_rebuild();
        }
        self.rebalance_filters(RebalanceMode::Always);
        Ok(())
    }

    /// Tells the memory tracker the size of the caches and samples that are kept outside the filter layer.
    pub(super) fn report_cache_bytes(&self) {
        // An estimate that is under way can take long. Its result is counted next time.
        let estimators = [&self.reclaimer.estimator, &self.stats_estimator];
        let sample_bytes =
            estimators.iter().map(|estimator| Some(estimator.try_lock()?.heap_bytes()));
        if let Some(sample_bytes) = sample_bytes.sum::<Option<usize>>() {
            let view = self.reader.load_view();
            let scan_bytes: usize = view.keyspaces.values().map(|k| k.state.heap_bytes()).sum();
            self.filters.tracker.set_cache_bytes((scan_bytes + sample_bytes) as u64);
        }
    }

    /// Gives the memory of finished work back to filters and indexes, if it has been idle long enough.
    pub(super) fn release_idle_memory(&self) {
        if self.filters.tracker.get_release_time().is_some_and(|time| time <= Instant::now()) {
            self.rebalance_filters(RebalanceMode::Always);
        }
    }

    /// Has [`Self::release_idle_memory`] run when it is due.
    pub(super) fn schedule_memory_release(&self) {
        let time = self.filters.tracker.get_release_time();
        time.inspect(|&time| self.scheduler.request_task_at(Task::Rebalance, time));
    }
}
