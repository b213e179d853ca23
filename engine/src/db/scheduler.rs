//! One worker thread for each of the store's background tasks.

use std::sync::{Arc, Condvar, LockResult, Mutex, MutexGuard, PoisonError};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use crate::base::error::{Error, Result};

/// Over time, rebalancing takes at most `1 / REBALANCE_DUTY_CYCLE_DIVISOR` of one core.
const REBALANCE_DUTY_CYCLE_DIVISOR: u32 = 16;
/// It may run this long before it is throttled.
const REBALANCE_BURST: Duration = Duration::from_millis(100);

/// Each has its own thread, so a long one never delays another, and its scratch memory stays in one
/// arena of the allocator.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Task {
    Flush,
    Rebalance,
    Compaction,
    FilterMaintenance,
}

impl Task {
    pub const ALL: [Self; 4] =
        [Self::Flush, Self::Rebalance, Self::Compaction, Self::FilterMaintenance];

    /// Whether a pending request still runs when the store closes. A compaction does, so that even
    /// processes that write one key and exit keep the runs few.
    fn runs_at_shutdown(self) -> bool {
        matches!(self, Self::Flush | Self::Compaction)
    }
}

#[derive(Clone, Copy, Default)]
struct TaskState {
    is_requested: bool,
    /// The time of a delayed request.
    timer: Option<Instant>,
    is_running: bool,
    completed_count: u64,
    /// For a rate-limited task, the time at which its work so far is within the duty cycle.
    throttle_deadline: Option<Instant>,
}

impl TaskState {
    /// The earliest time at which the task can start, if it is pending.
    fn get_start_time(&self, now: Instant) -> Option<Instant> {
        let requested_time = if self.is_requested { now } else { self.timer? };
        let rate_limit = self
            .throttle_deadline
            .and_then(|time| time.checked_sub(REBALANCE_BURST * REBALANCE_DUTY_CYCLE_DIVISOR));
        Some(requested_time.max(rate_limit.unwrap_or(now)))
    }
}

#[derive(Default)]
struct SchedulerState {
    tasks: [TaskState; Task::ALL.len()],
    is_stopping: bool,
    /// It exits after all others.
    first_worker: Option<JoinHandle<()>>,
}

/// It uses the standard library's locks. `parking_lot` links waiting threads into a global table, so
/// idle workers would corrupt that table for every forked child.
#[derive(Default)]
pub(super) struct Scheduler {
    state: Mutex<SchedulerState>,
    /// By task.
    task_available: [Condvar; Task::ALL.len()],
    progress_made: Condvar,
}

/// No code that runs under the lock leaves the state inconsistent if it panics.
fn ignore_poison<T>(result: LockResult<T>) -> T {
    result.unwrap_or_else(PoisonError::into_inner)
}

impl Scheduler {
    fn lock_state(&self) -> MutexGuard<'_, SchedulerState> {
        ignore_poison(self.state.lock())
    }

    /// The first worker starts the others, so that opening waits for only one. If it cannot, it calls
    /// `on_failure`.
    pub fn start_workers(
        self: &Arc<Self>,
        run_task: impl Fn(Task) + Send + Sync + 'static,
        on_failure: impl Fn(&Error) + Send + 'static,
    ) -> Result<()> {
        let scheduler = Arc::clone(self);
        let create_builder = || std::thread::Builder::new().name("tamis-worker".into());
        let create_error = |error| Error::Background(format!("cannot start a worker: {error}"));
        let worker = create_builder().spawn(move || {
            let run_worker = &|task| {
                while scheduler.wait_for_request(task) {
                    let start_time = Instant::now();
                    run_task(task);
                    scheduler.complete_task(task, start_time);
                }
            };
            std::thread::scope(|scope| {
                let [first_task, other_tasks @ ..] = Task::ALL;
                for task in other_tasks {
                    if let Err(error) =
                        create_builder().spawn_scoped(scope, move || run_worker(task))
                    {
                        on_failure(&create_error(error));
                    }
                }
                run_worker(first_task);
            });
        });
        self.lock_state().first_worker = Some(worker.map_err(create_error)?);
        Ok(())
    }

    /// Returns `true` when the caller must run `task`, and `false` when the workers stop.
    fn wait_for_request(&self, task: Task) -> bool {
        let (mut state, condvar) = (self.lock_state(), &self.task_available[task as usize]);
        loop {
            let (now, is_stopping) = (Instant::now(), state.is_stopping);
            let task_state = &mut state.tasks[task as usize];
            if is_stopping && !(task.runs_at_shutdown() && task_state.is_requested) {
                return false;
            }
            state = match task_state.get_start_time(now) {
                Some(time) if time <= now => {
                    (task_state.is_requested, task_state.timer, task_state.is_running) =
                        (false, None, true);
                    return true;
                }
                Some(time) => ignore_poison(condvar.wait_timeout(state, time - now)).0,
                None => ignore_poison(condvar.wait(state)),
            };
        }
    }

    fn complete_task(&self, task: Task, start_time: Instant) {
        let task_state = &mut self.lock_state().tasks[task as usize];
        task_state.is_running = false;
        task_state.completed_count += 1;
        if task == Task::Rebalance {
            let throttle_deadline =
                task_state.throttle_deadline.map_or(start_time, |time| time.max(start_time));
            task_state.throttle_deadline =
                Some(throttle_deadline + start_time.elapsed() * REBALANCE_DUTY_CYCLE_DIVISOR);
        }
        self.progress_made.notify_all();
    }

    /// Has `task` run once more, as soon as possible.
    pub fn request_task(&self, task: Task) {
        let task_state = &mut self.lock_state().tasks[task as usize];
        if !std::mem::replace(&mut task_state.is_requested, true) && !task_state.is_running {
            self.task_available[task as usize].notify_one();
        }
    }

    /// Has `task` start no later than `time`. An earlier start cancels that request.
    pub fn request_task_at(&self, task: Task, time: Instant) {
        let task_state = &mut self.lock_state().tasks[task as usize];
        task_state.timer = Some(task_state.timer.map_or(time, |other| other.min(time)));
        if !task_state.is_running {
            self.task_available[task as usize].notify_one();
        }
    }

    /// Wakes the callers of [`Self::wait_for`].
    pub fn notify_progress(&self) {
        let _guard = self.lock_state();
        self.progress_made.notify_all();
    }

    /// Calls `poll` now and after each progress, until it returns a value.
    pub fn wait_for<T>(&self, mut poll: impl FnMut() -> Option<T>) -> T {
        let mut state = self.lock_state();
        loop {
            match poll() {
                Some(value) => return value,
                None => state = ignore_poison(self.progress_made.wait(state)),
            }
        }
    }

    /// Waits for those of `tasks` that are running now.
    pub fn wait_for_running_tasks(&self, tasks: &[Task]) {
        let state = self.lock_state();
        let targets = state.tasks.map(|task| task.completed_count + u64::from(task.is_running));
        drop(self.progress_made.wait_while(state, |state| {
            tasks
                .iter()
                .any(|&task| state.tasks[task as usize].completed_count < targets[task as usize])
        }));
    }

    /// Runs the pending tasks that must finish, and joins the workers.
    pub fn stop_workers(&self) {
        let mut state = self.lock_state();
        state.is_stopping = true;
        let worker = state.first_worker.take();
        drop(state);
        self.task_available.iter().for_each(Condvar::notify_one);
        // A task turns its own panic into a halt.
        _ = worker.map(JoinHandle::join);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn task_starts_at_its_request_or_timer_within_the_rate_limit() {
        let (mut state, now) = (TaskState::default(), Instant::now());
        let [soon, later] = [1, 2].map(|seconds| now + Duration::from_secs(seconds));
        assert_eq!(state.get_start_time(now), None);
        state.timer = Some(soon);
        assert_eq!(state.get_start_time(now), Some(soon));
        state.is_requested = true;
        assert_eq!(state.get_start_time(now), Some(now));
        state.throttle_deadline = Some(later + REBALANCE_BURST * REBALANCE_DUTY_CYCLE_DIVISOR);
        assert_eq!(state.get_start_time(now), Some(later));
    }
}
