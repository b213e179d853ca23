//! Exponential backoff for work that has run out of disk space or of file descriptors.

use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::Store;
use super::scheduler::Task;
use crate::base::error::{Error, Result};

const MIN_DELAY: Duration = Duration::from_millis(10);
const MAX_DELAY: Duration = Duration::from_secs(10);
/// A caller waits for this many attempts that lack a descriptor, which take about 1.3 seconds. It
/// waits for only one that lacks space, because that attempt has already freed what it could.
const MAX_DESCRIPTOR_ATTEMPTS: u32 = 8;

/// The delay after `failure_count` consecutive failures.
fn compute_delay(failure_count: u32) -> Duration {
    MIN_DELAY.saturating_mul(2u32.saturating_pow(failure_count - 1)).min(MAX_DELAY)
}

fn should_give_up(error: &Error, failure_count: u32) -> bool {
    error.is_out_of_space() || failure_count >= MAX_DESCRIPTOR_ATTEMPTS
}

/// Repeats `operation` on the caller's thread while it lacks a descriptor.
pub(super) fn retry_with_backoff<T>(mut operation: impl FnMut() -> Result<T>) -> Result<T> {
    let mut failure_count = 0;
    loop {
        failure_count += 1;
        match operation() {
            Err(error)
                if error.is_resource_exhaustion() && !should_give_up(&error, failure_count) => {}
            result => return result,
        }
        std::thread::sleep(compute_delay(failure_count));
    }
}

struct TaskFailure {
    error: Error,
    /// The value of [`TaskBackoff::attempt_count`] when the failed attempt started.
    attempt_number: u64,
    consecutive_count: u32,
    retry_time: Instant,
}

#[derive(Default)]
struct TaskBackoff {
    attempt_count: u64,
    /// Of the last attempt that ended.
    failure: Option<TaskFailure>,
}

/// No other lock is taken while one of these is held.
#[derive(Default)]
pub(super) struct TaskBackoffs([Mutex<TaskBackoff>; Task::ALL.len()]);

impl Store {
    /// Runs `operation` as an attempt of `task`, unless that is backing off. Resource exhaustion
    /// schedules another attempt, and any other failure halts the store.
    pub(super) fn run_attempt(&self, task: Task, operation: impl FnOnce() -> Result<()>) {
        let mut backoff = self.backoffs.0[task as usize].lock();
        let retry_time = backoff.failure.as_ref().map(|failure| failure.retry_time);
        if let Some(time) = retry_time.filter(|&time| time > Instant::now()) {
            drop(backoff);
            return self.scheduler.request_task_at(task, time);
        }
        backoff.attempt_count += 1;
        let attempt_number = backoff.attempt_count;
        drop(backoff);

        let result = self.halt_unless_exhausted(operation);
        let mut backoff = self.backoffs.0[task as usize].lock();
        let previous = backoff.failure.take();
        let Some(error) = result.err().filter(Error::is_resource_exhaustion) else { return };
        let consecutive_count = previous.as_ref().map_or(0, |old| old.consecutive_count) + 1;
        let retry_time = Instant::now() + compute_delay(consecutive_count);
        let cause = previous.is_none().then(|| error.clone());
        backoff.failure =
            Some(TaskFailure { error, attempt_number, consecutive_count, retry_time });
        drop(backoff);
        cause.inspect(|cause| tracing::warn!(?task, %cause, "the task will be retried"));
        self.scheduler.request_task_at(task, retry_time);
    }

    /// Ends the backoff of `task`, because it may succeed now. Returns the attempts so far.
    pub(super) fn reset_backoff(&self, task: Task) -> u64 {
        let mut backoff = self.backoffs.0[task as usize].lock();
        let attempt_count = backoff.attempt_count;
        if let Some(failure) = &mut backoff.failure {
            (failure.consecutive_count, failure.retry_time) = (0, Instant::now());
            drop(backoff);
            self.scheduler.request_task(task);
        }
        attempt_count
    }

    /// Waits until `task` has made `is_reached` true. It fails if later attempts of `task` do.
    pub(super) fn wait_for_task(&self, task: Task, is_reached: impl Fn() -> bool) -> Result<()> {
        if is_reached() {
            return Ok(());
        }
        let attempt_count = self.reset_backoff(task);
        let get_error = || {
            let backoff = self.backoffs.0[task as usize].lock();
            let failure = backoff.failure.as_ref().filter(|failure| {
                failure.attempt_number > attempt_count
                    && should_give_up(&failure.error, failure.consecutive_count)
            });
            failure.map(|failure| failure.error.clone())
        };
        self.scheduler.wait_for(|| match is_reached() {
            true => Some(Ok(())),
            false => {
                self.check_not_halted().and(self.check_open()).err().or_else(get_error).map(Err)
            }
        })
    }
}
