//! The background tasks, and the calls that run the same work on the caller's thread.

use std::time::Instant;

use super::Store;
use super::commit::Commit;
use super::retry::retry_with_backoff;
use super::scheduler::Task;

use crate::base::error::{Result, catch_panic};

use crate::compaction::mode::CompactionMode;
use crate::filter::maintenance::{BloomRebuildTiming, MaintenanceContext, MaintenanceOutcome};
use crate::filter::service::RebalanceMode;
use crate::flush::job::{FlushOutput, flush_memtables};
use crate::memtable::{ImmutableMemtables, MemtableStacks};
use crate::read::view::KeyspaceKey;

impl Store {
    /// The entry point of the workers.
    pub(super) fn run_task(&self, task: Task) {
        let _entered = self.enter();
        match task {
            Task::Rebalance => {
                if let Err(cause) = catch_panic(|| {
                    self.rebalance_filters(RebalanceMode::IfDue);
                    self.release_idle_memory();
                    self.request_deferred_compaction();
                }) {
                    tracing::error!(cause, "a rebalance failed");
                }
            }
            _ if self.check_not_halted().is_err() => {}
            Task::Flush => self.run_attempt(task, || self.run_flush_task()),
            Task::Compaction => self.run_attempt(task, || self.run_compaction_task()),
            Task::FilterMaintenance => self.run_attempt(task, || self.run_filter_task()),
        }
        self.schedule_memory_release();
        self.events.deliver_events();
    }

    fn run_flush_task(&self) -> Result<()> {
        if self.is_disk_full() {
            return self.relieve_full_disk();
        }
        match self.flush_oldest_buffer(&MemtableStacks::new()) {
            Err(error) if error.is_out_of_space() => self.mark_disk_full(),
            result => result?,
        }
        self.check_disk_space();
        if !self.flush_queue.lock().is_empty() {
            self.scheduler.request_task(Task::Flush);
        }
        Ok(())
    }

    /// Leaves out the entries that newer ones in `durable_memtables` shadow.
    pub(super) fn flush_oldest_buffer(&self, durable_memtables: &MemtableStacks) -> Result<()> {
        let Some(buffer) = self.flush_queue.lock().front() else { return Ok(()) };
        let version = self.filters.set.lock().version().clone();
        let (table_bytes, now) = (self.options.table_bytes, self.reader.clock.now());
        let output =
            flush_memtables(&self.filters, &version, &buffer, durable_memtables, table_bytes, now)?;
        drop(version);
        self.commit_flush(output, &buffer)?;
        self.events.deliver_events();
        let flushed = self.flush_queue.lock().pop();
        drop(flushed);
        Ok(())
    }

    pub(super) fn commit_flush(
        &self,
        output: FlushOutput,
        buffer: &ImmutableMemtables,
    ) -> Result<()> {
        let FlushOutput { edit, filters, events, entry_count } = output;
        let (read_count, is_scanned) = (self.filters.trigger.read_count(), self.is_scanned());
        let stored_entry_count = self.compaction_queue.lock().version().entry_count;
        self.flush_activity.lock().record_flush(
            entry_count,
            read_count,
            stored_entry_count,
            is_scanned,
        );
        self.commit(Commit { edit, filters, source_run_ids: &[], flushed: &buffer.memtables })?;
        events.into_iter().for_each(|event| self.events.record_event(event));
        Ok(())
    }

    pub(super) fn get_compaction_mode(&self) -> (CompactionMode, Option<Instant>) {
        let has_queued_flush = !self.flush_queue.lock().is_empty();
        let activity = self.flush_activity.lock();
        // Read first, so that a mode other than `Idle` comes with a timer or with a flush to follow.
        let idle_time = activity.get_idle_time();
        (activity.get_mode(has_queued_flush), idle_time)
    }

    fn run_filter_task(&self) -> Result<()> {
        // Bloom filters cost only readers, so a load does not pause to resize them.
        let expects_reads = self.flush_activity.lock().expects_reads();
        let (_, idle_time) = self.get_compaction_mode();
        let start_time = idle_time.filter(|_| !expects_reads).unwrap_or_else(Instant::now);
        match self.run_filter_job(BloomRebuildTiming::NotBefore(start_time))? {
            MaintenanceOutcome::Idle => {}
            MaintenanceOutcome::DeferredUntil(time) => {
                self.scheduler.request_task_at(Task::FilterMaintenance, time)
            }
            _ => self.scheduler.request_task(Task::FilterMaintenance),
        }
        Ok(())
    }

    fn run_filter_job(&self, timing: BloomRebuildTiming) -> Result<MaintenanceOutcome> {
        self.with_maintenance_context(|context| {
            self.filters.run_filter_maintenance(timing, context)
        })
    }

    /// Runs filter jobs until none is due.
    pub(super) fn finish_filter_maintenance(&self) -> Result<()> {
        while let MaintenanceOutcome::Completed = self.run_filter_job(BloomRebuildTiming::Now)? {}
        Ok(())
    }

    fn with_maintenance_context<T>(
        &self,
        run: impl FnOnce(MaintenanceContext) -> Result<T>,
    ) -> Result<T> {
        self.halt_unless_exhausted(|| {
            run(MaintenanceContext {
                check_cancelled: &|| self.check_open().and(self.check_not_halted()),
            })
        })
    }

    /// Rebuilds the filters of all keyspaces, or with `tuning` those of one from these absent keys.
    pub fn rebuild_filters(&self, tuning: Option<(u32, Vec<Vec<u8>>)>) -> Result<()> {
        self.with_maintenance_context(|context| self.filters.rebuild_all_filters(tuning, context))?
    }

    pub fn tune_keyspace(&self, keyspace: &KeyspaceKey, absent_keys: Vec<Vec<u8>>) -> Result<()> {
        self.reader.load_view().get_keyspace(keyspace)?;
        if !self.options.read_only {
            self.flush()?;
            self.settle_for_reads()?;
        }
        self.rebuild_filters(Some((keyspace.id, absent_keys)))
    }

    /// [`Self::settle`], with the merges that otherwise wait for readers.
    pub fn settle_for_reads(&self) -> Result<()> {
        self.wait_for_flushes()?;
        self.flush_activity.lock().expect_reads();
        self.compaction_queue.lock().expect_scans();
        self.settle()
    }

    /// Waits for the flushes under way, then does all the work that a pause in the writes would cause.
    pub fn settle(&self) -> Result<()> {
        self.wait_for_flushes()?;
        self.wait_for_task(Task::Flush, || !self.is_disk_full())
            .or_else(|error| error.ignore_exhaustion())?;
        let writer = self.writer.lock();
        let (buffer_bytes, is_full) = (writer.buffer.size_bytes(), self.is_buffer_full(&writer));
        drop(writer);
        if !self.options.read_only && (is_full || self.is_flush_due(Some(buffer_bytes))?) {
            self.flush()?;
        }
        let run_step = || self.run_compaction_step(CompactionMode::Idle, CompactionMode::Idle);
        // A pause would leave a compaction that lacks space undone too.
        while retry_with_backoff(run_step)
            .or_else(|error| error.ignore_exhaustion().map(|()| false))?
        {
            self.check_open()?;
        }
        self.rebalance_filters(RebalanceMode::Always);
        self.finish_filter_maintenance()?;
        // Their events are delivered when they end.
        self.scheduler.wait_for_running_tasks(&Task::ALL);
        self.check_not_halted()
    }
}
