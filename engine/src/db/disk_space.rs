//! Keeps a full disk recoverable.
//!
//! The disk counts as full before it is, once it lacks the headroom to flush the write buffers and
//! to purge one table. If another program fills it, the reserve provides some space instead. While
//! it is full, only writes that delete are accepted, and the flush task tries to free space.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;

use super::Store;
use super::scheduler::Task;
use crate::base::bounds::Bounds;
use crate::base::error::{Error, IoContext, Result};
use crate::compaction::garbage_picker::rank_tables_for_space;
use crate::compaction::job_stack::{Job, JobStack};
use crate::compaction::limits::{SizeLimits, TABLES_PER_STEP};
use crate::compaction::purge::PurgeJob;
use crate::fs::directory::Directory;
use crate::fs::reserve::compute_reserve_bytes;
use crate::memtable::MemtableStacks;

/// A table takes at most this fraction of a small file system, which bounds the headroom.
const TABLE_CAPACITY_DIVISOR: u64 = 32;
const MIN_LIMITED_TABLE_BYTES: u64 = 64 << 10;
/// A byte that is written takes space twice, in the log and in the headroom. So the disk is checked
/// again after this fraction of its spare bytes, within these limits.
const CHECK_INTERVAL_DIVISOR: u64 = 4;
const MIN_CHECK_INTERVAL_BYTES: u64 = 16 << 10;
const MAX_CHECK_INTERVAL_BYTES: u64 = 1 << 20;
/// Tables are tried in the order of the space that they need, so later ones would fail too.
const MAX_FAILED_PURGES: usize = 3;
/// A round frees an estimated amount, which can fall short of the headroom.
const MAX_PURGE_ROUNDS: usize = 4;
/// An ingestion can hold the write lock while it waits for the flush task.
const WRITE_LOCK_TIMEOUT: Duration = Duration::from_millis(200);

#[derive(Default)]
pub(super) struct DiskState {
    is_full: AtomicBool,
    /// The size of the write buffer at the last check, and by how much it may grow until the next.
    pub buffer_bytes: AtomicU64,
    check_interval_bytes: AtomicU64,
    /// The size that the reserve should have.
    reserve_bytes: AtomicU64,
}

/// Returns `table_bytes`, reduced to suit the file system of `directory`.
pub(super) fn limit_table_bytes(directory: &Directory, table_bytes: u64) -> u64 {
    let capacity_bytes = directory.query_disk_space().map_or(u64::MAX, |s| s.capacity_bytes);
    table_bytes.min((capacity_bytes / TABLE_CAPACITY_DIVISOR).max(MIN_LIMITED_TABLE_BYTES))
}

impl Store {
    #[inline]
    pub(super) fn is_disk_full(&self) -> bool {
        self.disk.is_full.load(Relaxed)
    }

    pub(super) fn mark_disk_full(&self) {
        if !self.disk.is_full.swap(true, Relaxed) {
            self.scheduler.request_task(Task::Flush);
        }
    }

    /// Gives the reserve to logs and tables. Writes that add data are refused until it is back.
    pub(super) fn release_reserve(&self) {
        self.mark_disk_full();
        self.tables.reserve.release_for_data(self.disk.reserve_bytes.load(Relaxed));
    }

    fn sum_unflushed_bytes(&self) -> u64 {
        self.flush_queue.lock().sum_bytes() + self.disk.buffer_bytes.load(Relaxed)
    }

    /// Returns the available bytes beyond the headroom. Fails if they are fewer than `min_bytes`.
    pub(super) fn require_spare_bytes(&self, min_bytes: u64) -> Result<u64> {
        let directory = &self.tables.directory;
        let Some(space) = directory.query_disk_space() else { return Ok(u64::MAX) };
        let stored_bytes = self.compaction_queue.lock().version().stored_bytes;
        let unflushed_bytes = self.sum_unflushed_bytes();
        let reserve_bytes =
            compute_reserve_bytes(stored_bytes + unflushed_bytes, space.capacity_bytes);
        self.disk.reserve_bytes.store(reserve_bytes, Relaxed);

        let headroom_bytes = unflushed_bytes + stored_bytes.min(self.options.table_bytes);
        let (available_bytes, required_bytes) = (space.available_bytes, headroom_bytes + min_bytes);
        if available_bytes >= required_bytes {
            return Ok(available_bytes - headroom_bytes);
        }
        let message = format!(
            "no space left on the device: {available_bytes} bytes are available, and flushes and \
             compactions need {required_bytes}"
        );
        Err(io::Error::new(io::ErrorKind::StorageFull, message))
            .with_io_context("write to", &directory.root)
    }

    /// Allocates the reserve, and fails if it or the headroom does not fit.
    fn restore_headroom(&self) -> Result<()> {
        let spare_bytes = self.require_spare_bytes(0);
        let spare_bytes = match self.tables.reserve.maintain(self.disk.reserve_bytes.load(Relaxed))
        {
            Err(error) if error.is_out_of_space() => Err(error),
            Ok(true) => self.require_spare_bytes(0),
            // A file system that cannot allocate space has no reserve.
            _ => spare_bytes,
        }?;
        let interval_bytes = (spare_bytes / CHECK_INTERVAL_DIVISOR)
            .clamp(MIN_CHECK_INTERVAL_BYTES, MAX_CHECK_INTERVAL_BYTES);
        self.disk.check_interval_bytes.store(interval_bytes, Relaxed);
        Ok(())
    }

    /// Called after each write, under the write lock. Returns whether [`Self::check_disk_space`] is due.
    #[inline]
    pub(super) fn record_buffer_size(&self, bytes: u64) -> bool {
        let DiskState { buffer_bytes, check_interval_bytes, .. } = &self.disk;
        let is_due = bytes >= buffer_bytes.load(Relaxed) + check_interval_bytes.load(Relaxed);
        if is_due {
            buffer_bytes.store(bytes, Relaxed);
        }
        is_due
    }

    /// Keeps the reserve at its size, and notices a lack of headroom.
    #[cold]
    pub(super) fn check_disk_space(&self) {
        if !self.options.read_only && !self.is_disk_full() && self.restore_headroom().is_err() {
            self.mark_disk_full();
        }
    }

    /// Waits for one attempt to free space, and fails if the disk is still full.
    #[cold]
    pub(super) fn wait_for_disk_space(&self) -> Result<()> {
        self.check_writable()?;
        if self.is_entered() {
            // The caller may be a hook of the flush task.
            return self.restore_headroom();
        }
        self.wait_for_task(Task::Flush, || !self.is_disk_full())
    }

    /// The flush task while the disk is full.
    pub(super) fn relieve_full_disk(&self) -> Result<()> {
        let attempt = || {
            let flushed = self.flush_all_buffers();
            flushed.and(self.restore_headroom())
        };
        let mut result = attempt();
        for _ in 0..MAX_PURGE_ROUNDS {
            let Some(cause) = result.as_ref().err().filter(|error| error.is_out_of_space()) else {
                break;
            };
            let memtables = self.sync_memtables()?;
            let has_purged =
                self.purge_for_space(&mut self.compaction_jobs.lock(), &memtables, cause)?;
            // Even without a purge, the compaction task may have freed space meanwhile.
            result = attempt();
            if !has_purged {
                break;
            }
        }
        result.inspect(|()| self.disk.is_full.store(false, Relaxed))
    }

    /// Flushes the queued buffers and then the active one, which frees their logs.
    fn flush_all_buffers(&self) -> Result<()> {
        for is_last_pass in [false, true] {
            while !self.flush_queue.lock().is_empty() {
                self.release_reserve();
                self.flush_oldest_buffer(&self.sync_memtables()?)?;
            }
            if !is_last_pass && let Some(mut writer) = self.writer.try_lock_for(WRITE_LOCK_TIMEOUT)
            {
                // It fails only if the store is closing or has halted.
                _ = self.try_rotate(&mut writer);
            }
        }
        Ok(())
    }

    /// Syncs the logs and returns the memtables. What those shadow may then be dropped from disk.
    fn sync_memtables(&self) -> Result<MemtableStacks> {
        let Some(mut writer) = self.writer.try_lock_for(WRITE_LOCK_TIMEOUT) else {
            return Ok(MemtableStacks::new());
        };
        self.halt_on_failure(|| writer.logs.sync_all())?;
        let snapshot = self.reader.take_snapshot();
        let states = snapshot.keyspaces.iter();
        Ok(states
            .filter_map(|state| {
                Some((state.version.id, self.get_memtables(state, snapshot.sequence)?))
            })
            .collect())
    }

    /// Purges tables until a merge has space again, and returns whether it purged any. Other jobs are
    /// abandoned with `cause`.
    pub(super) fn purge_for_space(
        &self,
        jobs: &mut JobStack,
        memtables: &MemtableStacks,
        cause: &Error,
    ) -> Result<bool> {
        let step_bytes = self.options.table_bytes.saturating_mul(TABLES_PER_STEP);
        let target_bytes = step_bytes
            .saturating_add(self.sum_unflushed_bytes() + self.disk.reserve_bytes.load(Relaxed));
        let (mut freed_bytes, mut failure_count) = (0, 0);
        // A purge turns tombstones and blob files into garbage, which the next pass finds.
        loop {
            let previous_freed_bytes = freed_bytes;
            for (job, garbage_bytes) in self.list_purges(memtables)? {
                if freed_bytes >= target_bytes || failure_count >= MAX_FAILED_PURGES {
                    return Ok(freed_bytes > 0);
                }
                self.release_reserve();
                jobs.abandon_jobs(cause, &mut self.compaction_queue.lock());
                match self.complete_job(Job::Purge(job.into()), memtables) {
                    Ok(()) => freed_bytes += garbage_bytes,
                    Err(error) if error.is_out_of_space() => failure_count += 1,
                    Err(error) => return Err(error),
                }
            }
            if freed_bytes == previous_freed_bytes {
                return Ok(freed_bytes > 0);
            }
        }
    }

    fn complete_job(&self, mut job: Job, memtables: &MemtableStacks) -> Result<()> {
        let (limits, memtables) =
            (SizeLimits::new(&self.options), memtables.get(&job.keyspace_id()));
        while self.commit_next_step(&mut job, limits, memtables)? {}
        Ok(())
    }

    /// Returns a job for each table that is worth purging, with the bytes that it frees.
    fn list_purges(&self, memtables: &MemtableStacks) -> Result<Vec<(PurgeJob, u64)>> {
        let version = self.compaction_queue.lock().version().clone();
        let mut tables = Vec::new();
        for keyspace in version.keyspaces.values() {
            let garbage = self.estimate_garbage(keyspace, memtables.get(&keyspace.id))?;
            tables.extend(garbage.tables.into_iter().map(|table| (Arc::clone(keyspace), table)));
        }
        rank_tables_for_space(&mut tables);
        let jobs = tables.iter().map(|(keyspace, garbage)| {
            let runs = &keyspace.runs[garbage.run_index..][..1];
            let table = &runs[0].tables[garbage.table_index];
            let bounds = Bounds::from_range(table.min_key()..=table.max_key());
            (PurgeJob::new(keyspace.id, runs, bounds, false), garbage.purgeable_bytes)
        });
        Ok(jobs.collect())
    }
}
