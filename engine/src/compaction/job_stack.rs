//! The unfinished compactions. A smaller one preempts a larger one between two of its steps.

use std::ops::Bound;

use super::garbage::KeyspaceGarbage;
use super::garbage_picker::{GarbageAction, GarbageThresholds, needs_rewrite, pick_garbage_action};
use super::job::{CompactionJob, CompactionStep, MovePolicy, StepContext};
use super::limits::TABLES_PER_STEP;
use super::mode::CompactionMode;
use super::purge::PurgeJob;
use super::queue::CompactionQueue;
use crate::base::bounds::Bounds;
use crate::base::error::{Error, Result};
use crate::base::options::Options;
use crate::version::KeyspaceVersion;

/// While garbage is freed, a store that is being overwritten may flush the first fraction of the
/// job's input, plus the second fraction of what it has processed. So writers cannot outrun it.
const INITIAL_ALLOWANCE_DIVISOR: u64 = 32;
const PROGRESS_ALLOWANCE_DIVISOR: u64 = 8;

pub(crate) enum Job {
    Merge(CompactionJob),
    Purge(Box<PurgeJob>),
}

impl Job {
    /// Returns the job that reclaims `garbage`, which is the estimate of `keyspace`, if one is due.
    pub fn for_garbage(
        keyspace: &KeyspaceVersion,
        garbage: &KeyspaceGarbage,
        thresholds: GarbageThresholds,
        options: &Options,
    ) -> Option<Self> {
        let get_table = |index: usize| {
            let table = &garbage.tables[index];
            &keyspace.runs[table.run_index].tables[table.table_index]
        };
        Some(match pick_garbage_action(garbage, thresholds)? {
            GarbageAction::Purge(indexes) => {
                let (first, last) = (get_table(indexes.start), get_table(indexes.end - 1));
                let bounds = Bounds::from_range(first.min_key()..=last.max_key());
                let runs = &keyspace.runs[garbage.tables[indexes.start].run_index..][..1];
                Self::Purge(Box::new(PurgeJob::new(keyspace.id, runs, bounds, false)))
            }
            GarbageAction::MergeAllRuns => {
                let indexes =
                    (0..garbage.tables.len()).filter(|&i| needs_rewrite(&garbage.tables[i]));
                let numbers = indexes.map(|index| get_table(index).file.number).collect();
                let policy = MovePolicy::LargeExcept(numbers);
                Self::Merge(CompactionJob::new(keyspace, &keyspace.runs, policy, options))
            }
        })
    }

    /// Returns the job that merges all runs of `keyspace`.
    pub fn for_keyspace(keyspace: &KeyspaceVersion, policy: MovePolicy, options: &Options) -> Self {
        Self::Merge(CompactionJob::new(keyspace, &keyspace.runs, policy, options))
    }

    /// Returns the job that removes all garbage within `bounds`. Without bounds it also merges the runs.
    pub fn for_range(keyspace: &KeyspaceVersion, bounds: Bounds, options: &Options) -> Self {
        match (&bounds.lower, &bounds.upper) {
            (Bound::Unbounded, Bound::Unbounded) => {
                Self::for_keyspace(keyspace, MovePolicy::Clean, options)
            }
            _ => Self::Purge(Box::new(PurgeJob::new(keyspace.id, &keyspace.runs, bounds, true))),
        }
    }

    pub fn keyspace_id(&self) -> u32 {
        match self {
            Self::Merge(job) => job.keyspace_id,
            Self::Purge(job) => job.keyspace_id,
        }
    }

    pub fn remaining_bytes(&self) -> u64 {
        match self {
            Self::Merge(job) => job.remaining_bytes,
            Self::Purge(job) => job.remaining_bytes,
        }
    }

    fn run_ids(&self) -> &[u64] {
        match self {
            Self::Merge(job) => &job.run_ids,
            Self::Purge(job) => &job.run_ids,
        }
    }

    /// Runs the next step on the current version of the keyspace. Returns `None` if none is left.
    pub fn run_step(
        &mut self,
        keyspace: &KeyspaceVersion,
        context: StepContext,
    ) -> Result<Option<CompactionStep>> {
        match self {
            Self::Merge(job) => job.run_step(keyspace, context).map(Some),
            Self::Purge(job) => job.run_step(keyspace, context),
        }
    }

    /// Whether no step is left. A purge learns that only when it looks for one.
    pub fn is_finished(&self) -> bool {
        matches!(self, Self::Merge(job) if job.remaining_bytes == 0)
    }
}

struct SuspendableJob {
    job: Job,
    /// Whether a caller waits for it.
    is_manual: bool,
    input_bytes: u64,
    /// The newest run of its keyspace when it started.
    newest_run_id: u64,
    /// The input bytes of the jobs that have preempted it since its last step.
    preempted_bytes: u64,
}

/// The last job is the one that runs.
#[derive(Default)]
pub(crate) struct JobStack {
    jobs: Vec<SuspendableJob>,
    /// Why the manual job was abandoned, until its caller takes it.
    pub manual_failure: Option<Error>,
}

/// Whether a compaction of `input_bytes` starts before the next step of a job with `remaining_bytes`.
/// After `step_bytes` of preemption that job gets a step, so it is never starved.
fn should_preempt(
    input_bytes: u64,
    remaining_bytes: u64,
    preempted_bytes: u64,
    step_bytes: u64,
) -> bool {
    input_bytes < remaining_bytes && preempted_bytes < step_bytes
}

impl JobStack {
    /// Returns the job whose step runs next, which may be a new one from `queue`.
    pub fn select_job(
        &mut self,
        queue: &mut CompactionQueue,
        mode: CompactionMode,
        is_read: bool,
        options: &Options,
    ) -> Option<&mut Job> {
        if let Some(due) = queue.find_smallest(mode, is_read) {
            let (runs, policy) = (&due.keyspace.runs[due.run_indexes], MovePolicy::default());
            let job = CompactionJob::new(&due.keyspace, runs, policy, options);
            self.offer_job(Job::Merge(job), queue, options);
        }
        let top = self.jobs.last_mut()?;
        top.preempted_bytes = 0;
        Some(&mut top.job)
    }

    /// Starts `job`, unless the running job has precedence.
    pub fn offer_job(&mut self, job: Job, queue: &mut CompactionQueue, options: &Options) {
        if let Some(top) = self.jobs.last_mut() {
            let (input_bytes, step_bytes) =
                (job.remaining_bytes(), TABLES_PER_STEP * options.table_bytes);
            if !should_preempt(
                input_bytes,
                top.job.remaining_bytes(),
                top.preempted_bytes,
                step_bytes,
            ) {
                return;
            }
            top.preempted_bytes += input_bytes;
        }
        self.push_job(job, false, queue);
    }

    /// Starts a job that a caller waits for, and abandons the other jobs of its keyspace.
    pub fn push_manual_job(&mut self, job: Job, queue: &mut CompactionQueue) {
        self.jobs.retain(|other| other.job.keyspace_id() != job.keyspace_id());
        self.push_job(job, true, queue);
    }

    pub fn has_manual_job(&self) -> bool {
        self.jobs.iter().any(|other| other.is_manual)
    }

    pub fn has_job_for(&self, keyspace_id: u32) -> bool {
        self.jobs.iter().any(|other| other.job.keyspace_id() == keyspace_id)
    }

    /// Follows a step of the job that [`Self::select_job`] returned last.
    pub fn finish_step(&mut self, has_more_steps: bool, queue: &mut CompactionQueue) {
        if let Some(keyspace_id) = self.jobs.last().map(|top| top.job.keyspace_id()) {
            self.jobs.pop_if(|_| !has_more_steps);
            self.update_busy_run(keyspace_id, queue);
        }
    }

    /// Removes all jobs because of `cause`. The steps that they have committed remain.
    pub fn abandon_jobs(&mut self, cause: &Error, queue: &mut CompactionQueue) {
        if self.has_manual_job() {
            self.manual_failure = Some(cause.clone());
        }
        while !self.jobs.is_empty() {
            self.finish_step(false, queue);
        }
    }

    fn push_job(&mut self, job: Job, is_manual: bool, queue: &mut CompactionQueue) {
        let keyspace_id = job.keyspace_id();
        let input_bytes = job.remaining_bytes();
        let newest_run_id =
            queue.get_keyspace(keyspace_id).and_then(|k| Some(k.runs.first()?.id)).unwrap_or(0);
        self.jobs.push(SuspendableJob {
            job,
            is_manual,
            input_bytes,
            newest_run_id,
            preempted_bytes: 0,
        });
        self.update_busy_run(keyspace_id, queue);
    }

    fn update_busy_run(&self, keyspace_id: u32, queue: &mut CompactionQueue) {
        let jobs = self.jobs.iter().filter(|other| other.job.keyspace_id() == keyspace_id);
        let frees_garbage =
            |other: &&SuspendableJob| !matches!(&other.job, Job::Merge(job) if !job.is_bottommost);
        let flush_allowance = jobs.clone().find(frees_garbage).map(|other| {
            let processed_bytes = other.input_bytes.saturating_sub(other.job.remaining_bytes());
            let bytes = other.input_bytes / INITIAL_ALLOWANCE_DIVISOR
                + processed_bytes / PROGRESS_ALLOWANCE_DIVISOR;
            (other.newest_run_id, bytes)
        });
        let run_id = jobs.flat_map(|other| other.job.run_ids()).copied().max();
        queue.set_busy_run(keyspace_id, run_id, flush_allowance);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_smaller_compactions_preempt_and_only_for_one_step_of_bytes() {
        assert!(should_preempt(10, 1000, 0, 100));
        assert!(!should_preempt(2000, 1000, 0, 100));
        assert!(should_preempt(10, 1000, 90, 100));
        assert!(!should_preempt(10, 1000, 100, 100));
    }
}
