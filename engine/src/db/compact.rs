//! Runs compaction steps: for the background task, and for the calls that wait for a job.

use std::sync::LazyLock;

use super::Store;
use super::commit::Commit;
use super::retry::retry_with_backoff;
use super::scheduler::Task;
use crate::base::bounds::Bounds;
use crate::base::error::Result;
use crate::compaction::job::{CompactionStep, MovePolicy, StepContext};
use crate::compaction::job_stack::{Job, JobStack};
use crate::compaction::limits::SizeLimits;
use crate::compaction::mode::CompactionMode;
use crate::filter::service::RebalanceMode;
use crate::memtable::MemtableStack;
use crate::read::view::KeyspaceKey;
use crate::version::KeyspaceVersion;
use crate::version::edit::VersionEdit;

/// A pass collects at least an eighth of the blob files. The limit ends a manual compaction beside
/// writers that keep making garbage.
const MAX_BLOB_PASSES: usize = 16;
/// Each thread adds a table to the temporary disk space of a step.
const MAX_DEFAULT_THREAD_COUNT: usize = 8;

static DEFAULT_THREAD_COUNT: LazyLock<usize> = LazyLock::new(|| {
    std::thread::available_parallelism()
        .map_or(1, |cores| cores.get().min(MAX_DEFAULT_THREAD_COUNT))
});

impl Store {
    pub(super) fn run_compaction_task(&self) -> Result<()> {
        if self.options.read_only {
            return Ok(());
        }
        let ((mode, idle_time), start_time) =
            (self.get_compaction_mode(), self.reclaimer.get_start_time());
        // These fail only if the store is closing or has halted.
        _ = self.examine_overwrites().and_then(|()| self.review_write_buffer(mode));
        let garbage_mode = if start_time.is_some() { CompactionMode::Mixed } else { mode };
        if !self.run_compaction_step(mode, garbage_mode)? {
            let times = [idle_time, start_time, self.get_next_review_time()].into_iter().flatten();
            times.min().inspect(|&time| self.scheduler.request_task_at(Task::Compaction, time));
        } else if self.check_open().is_ok() {
            self.scheduler.request_task(Task::Compaction);
        }
        Ok(())
    }

    /// Runs and commits one step of the most urgent compaction. Returns whether there was one.
    /// `mode` decides how many runs may accumulate, and `garbage_mode` how much garbage.
    pub(super) fn run_compaction_step(
        &self,
        mode: CompactionMode,
        garbage_mode: CompactionMode,
    ) -> Result<bool> {
        if self.options.read_only {
            return Ok(false);
        }
        let mut jobs = self.compaction_jobs.lock();
        self.check_not_halted()?;
        let result = match self.run_next_step(&mut jobs, mode, garbage_mode) {
            Err(cause) if cause.is_resource_exhaustion() => {
                jobs.abandon_jobs(&cause, &mut self.compaction_queue.lock());
                let has_freed_space = cause.is_out_of_space()
                    && self.purge_for_space(&mut jobs, &Default::default(), &cause)?;
                has_freed_space.then_some(true).ok_or(cause)
            }
            result => result,
        };
        // A step raises the flush allowance.
        self.scheduler.notify_progress();
        result
    }

    fn run_next_step(
        &self,
        jobs: &mut JobStack,
        mode: CompactionMode,
        garbage_mode: CompactionMode,
    ) -> Result<bool> {
        if let Some(operations) = { self.compaction_queue.lock().take_table_removal() } {
            let edit = VersionEdit { operations, ..VersionEdit::default() };
            return self.commit(Commit { edit, ..Commit::default() }).map(|()| true);
        }
        // It fails only if the store is closing, which still runs a step that is due for size.
        _ = self.start_garbage_jobs(jobs, garbage_mode);
        let is_writing = mode != CompactionMode::Idle && !jobs.has_manual_job();
        let is_read = self.update_read_activity();
        let job = jobs.select_job(&mut self.compaction_queue.lock(), mode, is_read, &self.options);
        let mut limits = self.update_size_limits();
        let Some(job) = job else { return Ok(false) };
        if let Job::Merge(_) = job {
            // A merge frees its inputs only later, so it must leave the headroom to purges.
            let min_bytes = job.remaining_bytes().min(limits.table_bytes);
            limits = limits
                .with_thread_count(self.choose_thread_count(is_writing))
                .limit_step_bytes(self.require_spare_bytes(min_bytes)?);
        }
        let has_more_steps = self.commit_next_step(job, limits, None)?;
        jobs.finish_step(has_more_steps, &mut self.compaction_queue.lock());
        Ok(true)
    }

    /// Whether there has been a scan since the store was opened.
    pub(super) fn is_scanned(&self) -> bool {
        self.reader.load_view().probe_context.scan_count() > 0
    }

    /// Returns whether the store is read, after telling the queue if that includes scans.
    fn update_read_activity(&self) -> bool {
        if self.is_scanned() {
            self.compaction_queue.lock().expect_scans();
        }
        self.flush_activity.lock().is_read(self.filters.trigger.read_count())
    }

    /// Starts a merge that was deferred for lack of reads, if there are some now.
    pub(super) fn request_deferred_compaction(&self) {
        let ((mode, _), is_read) = (self.get_compaction_mode(), self.update_read_activity());
        if is_read && self.compaction_queue.lock().find_smallest(mode, is_read).is_some() {
            self.scheduler.request_task(Task::Compaction);
        }
    }

    fn choose_thread_count(&self, is_writing: bool) -> u64 {
        let max_count = self.options.compaction_threads.unwrap_or_else(|| *DEFAULT_THREAD_COUNT);
        // Writers that wait for compaction leave it their cores.
        let is_writing = is_writing && !self.compaction_queue.lock().should_stall_writes();
        let read_count = self.filters.trigger.read_count();
        self.flush_activity.lock().choose_thread_count(max_count as u64, read_count, is_writing)
    }

    /// Returns whether `job` may have more steps. The caller holds `compaction_jobs`.
    pub(super) fn commit_next_step(
        &self,
        job: &mut Job,
        limits: SizeLimits,
        durable_memtables: Option<&MemtableStack>,
    ) -> Result<bool> {
        let context = StepContext {
            filters: &self.filters,
            options: &self.options,
            limits,
            durable_memtables,
            now: self.reader.clock.now(),
            check_cancelled: &|| self.check_open(),
        };
        let keyspace = self.compaction_queue.lock().get_keyspace(job.keyspace_id());
        let run_step = || keyspace.map_or(Ok(None), |keyspace| job.run_step(&keyspace, context));
        let Some(step) = self.halt_unless_exhausted(run_step)? else { return Ok(false) };
        let CompactionStep { edit, filters, source_run_ids, completion } = step;
        self.commit(Commit { edit, filters, source_run_ids: &source_run_ids, flushed: &[] })?;
        completion.into_iter().for_each(|event| self.events.record_event(event));
        Ok(!job.is_finished())
    }

    /// Flushes, then rewrites each keyspace as one run.
    pub fn compact(&self) -> Result<()> {
        let ids: Vec<u32> =
            self.reader.load_view().keyspaces.values().map(|k| k.state.version.id).collect();
        self.run_manual_jobs(&ids, &Bounds::ALL, |keyspace| {
            Job::for_keyspace(keyspace, MovePolicy::Never, &self.options)
        })
    }

    /// Flushes, then removes the garbage of `keyspace` within `bounds`.
    pub fn compact_range(&self, keyspace: &KeyspaceKey, bounds: &Bounds) -> Result<()> {
        self.reader.load_view().get_keyspace(keyspace)?;
        self.run_manual_jobs(&[keyspace.id], bounds, |keyspace| {
            Job::for_range(keyspace, bounds.clone(), &self.options)
        })
    }

    /// Flushes, then completes one job for each of `keyspace_ids` that has tables, and collects the
    /// garbage that it leaves in the blob files of `bounds`.
    fn run_manual_jobs(
        &self,
        keyspace_ids: &[u32],
        bounds: &Bounds,
        create_job: impl Fn(&KeyspaceVersion) -> Job,
    ) -> Result<()> {
        self.flush()?;
        let _guard = self.manual_compaction_lock.lock();
        let create_blob_job = |keyspace: &KeyspaceVersion| {
            let mut tables = keyspace
                .runs
                .iter()
                .flat_map(|run| &run.tables[run.find_overlapping(bounds.lower(), bounds.upper())]);
            let has_garbage = tables.any(|table| table.file.count_blob_garbage() > 0);
            has_garbage.then(|| Job::for_range(keyspace, bounds.clone(), &self.options))
        };
        for &id in keyspace_ids {
            let run_job = || {
                retry_with_backoff(|| {
                    self.run_manual_job(id, |keyspace| Some(create_job(keyspace)))
                })
            };
            // An attempt that lacks space ends with a purge, which may have freed enough.
            run_job()
                .or_else(|error| if error.is_out_of_space() { run_job() } else { Err(error) })?;
            for _ in 0..MAX_BLOB_PASSES {
                if !self.run_manual_job(id, create_blob_job)? {
                    break;
                }
            }
        }
        self.scheduler.wait_for_running_tasks(&[Task::Compaction]);
        let has_surplus = self.filters.tracker.get_release_time().is_some();
        self.rebalance_filters(if has_surplus {
            RebalanceMode::Always
        } else {
            RebalanceMode::IfDue
        });
        Ok(())
    }

    /// Returns whether there was a job to run.
    fn run_manual_job(
        &self,
        keyspace_id: u32,
        create_job: impl Fn(&KeyspaceVersion) -> Option<Job>,
    ) -> Result<bool> {
        let (mut jobs, mut queue) = (self.compaction_jobs.lock(), self.compaction_queue.lock());
        let keyspace = queue.get_keyspace(keyspace_id).filter(|keyspace| !keyspace.runs.is_empty());
        let Some(job) = keyspace.and_then(|keyspace| create_job(&keyspace)) else {
            return Ok(false);
        };
        jobs.manual_failure = None;
        jobs.push_manual_job(job, &mut queue);
        drop((queue, jobs));
        while self.compaction_jobs.lock().has_manual_job() {
            self.check_open()?;
            let (mode, _) = self.get_compaction_mode();
            self.run_compaction_step(mode, mode)?;
        }
        self.compaction_jobs.lock().manual_failure.take().map_or(Ok(true), Err)
    }
}
