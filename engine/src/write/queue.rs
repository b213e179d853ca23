//! Orders all writes, and commits those that arrive during one sync as a group.
//!
//! A write is *admitted* under the queue's lock, which gives it its sequence. It is *pending* until
//! its group has been committed by the group's first writer, the leader. A conditional write is
//! validated once, at admission, against the published and the pending writes. So it shares a sync as
//! any other does.
//!
//! That validation assumes that the pending writes succeed, and that nothing else changes entries.
//! When either is false, the *epoch* advances, which rejects all conditional writes of earlier epochs.
//!
//! The committer's write lock is taken before the queue's lock. No sync runs under the queue's lock.

use std::collections::VecDeque;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use super::primitives::{AtomicBool, AtomicU64, Condvar, Mutex, OnceLock};
use crate::base::error::{Error, Result, catch_panic};

/// A leader waits for more writers for as long as the last commit took, up to this limit.
const MAX_GATHER_TIME: Duration = Duration::from_millis(1);
/// After a wait in which most of them did not come, this many leaders do not wait.
const GATHER_BACKOFF_GROUPS: u32 = 16;

/// What the queue needs to know of a write.
pub(crate) trait Write {
    /// What validation caches about the writes of one group.
    type GroupIndex: Default;

    fn size_bytes(&self) -> u64;
    /// Whether it needs a sync.
    fn is_durable(&self) -> bool;
}

/// Where writes go.
pub(crate) trait Committer<W> {
    type WriteLock;

    /// Takes the write lock, once there is room for writes.
    fn lock_writer(&self) -> Result<Self::WriteLock>;
    /// Logs `writes`, syncs if any is durable, and publishes them. After an error none is visible,
    /// unless no later call succeeds.
    fn commit_writes(&self, lock: &mut Self::WriteLock, writes: &[QueuedWrite<W>]) -> Result<()>;
    /// Follows [`Self::commit_writes`], outside the queue's lock.
    fn unlock_writer(&self, lock: Self::WriteLock);
    fn get_published_sequence(&self) -> u64;
    /// The limit of a group of several writes.
    fn get_max_group_bytes(&self) -> u64;
}

/// Is shown each write that is admitted, under the queue's lock.
pub(crate) trait Observer<W>: Send + Sync {
    fn observe_write(&self, sequence: u64, write: &W);
}

pub(crate) struct QueuedWrite<W> {
    pub sequence: u64,
    pub write: Arc<W>,
    /// The epoch of its reads, if it is conditional.
    epoch: Option<u64>,
}

impl<W> Clone for QueuedWrite<W> {
    fn clone(&self) -> Self {
        Self { write: Arc::clone(&self.write), ..*self }
    }
}

/// The reads of a conditional write saw all writes up to `sequence`.
#[derive(Debug, Clone, Copy)]
pub(crate) struct ReadPoint {
    pub sequence: u64,
    epoch: u64,
    /// Whether some of those writes were pending.
    pub is_speculative: bool,
}

/// The outcome of a write that did not fail.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Submission {
    Committed,
    /// Its reads may be outdated, so nothing was written. The cause can be a write that was pending.
    Rejected {
        pending_sequence: Option<u64>,
    },
}

impl Submission {
    pub const OUTDATED: Self = Self::Rejected { pending_sequence: None };
}

/// Writes that share one sync.
pub(crate) struct Group<W: Write> {
    pub writes: Vec<QueuedWrite<W>>,
    pub index: W::GroupIndex,
    pub size_bytes: u64,
    is_durable: bool,
    /// Whether the leader has taken the writes, so that no other can join.
    is_sealed: bool,
    /// The epoch at sealing and the result, which are set once the group has left the queue.
    outcome: Arc<OnceLock<(u64, Result<()>)>>,
}

/// Oldest first. Together they hold at most one write for each waiting thread.
pub(crate) type Groups<W> = VecDeque<Group<W>>;

struct QueueState<W: Write> {
    groups: Groups<W>,
    last_sequence: u64,
    observers: Vec<Weak<dyn Observer<W>>>,
    is_closed: bool,
    /// The writers that were pending when the last group ended, including its own, and the time until
    /// which the next leader waits for that many.
    expected_writers: Option<(usize, Instant)>,
    gather_backoff_count: u32,
}

pub(crate) struct WriteQueue<W: Write> {
    state: Mutex<QueueState<W>>,
    /// Changes only under the lock. It is odd during [`Self::run_unordered`].
    epoch: AtomicU64,
    /// A hint that no write is pending.
    is_idle: AtomicBool,
    writers_arrived: Condvar,
}

impl<W: Write> Default for WriteQueue<W> {
    fn default() -> Self {
        let (groups, last_sequence, observers, is_closed, expected_writers, gather_backoff_count) =
            Default::default();
        let state = Mutex::new(QueueState {
            groups,
            last_sequence,
            observers,
            is_closed,
            expected_writers,
            gather_backoff_count,
        });
        let (epoch, is_idle) = (AtomicU64::new(0), AtomicBool::new(true));
        Self { state, epoch, is_idle, writers_arrived: Condvar::new() }
    }
}

impl<W: Write> WriteQueue<W> {
    /// Commits `write`, and returns once it is published. If it depends on reads at `point`,
    /// `validate` is called under the lock and returns the rejection, if there is one.
    #[inline]
    pub fn submit_write(
        &self,
        committer: &impl Committer<W>,
        write: &Arc<W>,
        point: Option<ReadPoint>,
        validate: impl Fn(&mut Groups<W>) -> Option<Submission>,
    ) -> Result<Submission> {
        let epoch = point.map(|point| point.epoch);
        let admit = |state: &mut QueueState<W>| {
            if state.is_closed {
                return Err(Err(Error::Closed));
            }
            if self.is_outdated(epoch) {
                return Err(Ok(Submission::OUTDATED));
            }
            validate(&mut state.groups).map_or(Ok(()), |rejection| Err(Ok(rejection)))?;
            let sequence = state.last_sequence.max(committer.get_published_sequence()) + 1;
            state.last_sequence = sequence;
            state.observers.retain(|observer| {
                observer.upgrade().map(|observer| observer.observe_write(sequence, write)).is_some()
            });
            Ok(QueuedWrite { sequence, write: Arc::clone(write), epoch })
        };

        // A buffered write commits itself if it can, since a wakeup costs more than the write.
        let mut state = loop {
            let is_direct = !write.is_durable() && self.is_idle.load(Relaxed);
            let lock = is_direct.then(|| committer.lock_writer()).transpose()?;
            let mut state = self.state.lock();
            if write.is_durable() || state.groups.iter().any(|group| group.is_durable) {
                break state;
            }
            if let Some(outcome) = state.groups.back().map(|group| Arc::clone(&group.outcome)) {
                // Joining would keep a queue of buffered writers from ever draining.
                drop((state, lock));
                outcome.wait();
            } else if let Some(mut lock) = lock {
                let result = match admit(&mut state) {
                    Ok(queued) => committer
                        .commit_writes(&mut lock, &[queued])
                        .map(|()| Submission::Committed),
                    Err(refusal) => refusal,
                };
                drop(state);
                committer.unlock_writer(lock);
                return result;
            }
        };

        let queued = match admit(&mut state) {
            Ok(queued) => queued,
            Err(refusal) => return refusal,
        };
        let previous = state.groups.back().map(|group| Arc::clone(&group.outcome));
        let group = state.join_group(queued, committer.get_max_group_bytes());
        let (outcome, is_leader) = (Arc::clone(&group.outcome), group.writes.len() == 1);
        self.is_idle.store(false, Relaxed);
        let is_group_complete = state.count_missing_writers() == 0;
        drop(state);
        if is_group_complete {
            self.writers_arrived.notify_one();
        }
        if is_leader {
            previous.inspect(|previous| _ = previous.wait());
            self.gather_writers();
            _ = outcome.set(self.commit_first_group(committer));
        }
        match outcome.wait() {
            (commit_epoch, _) if epoch.is_some_and(|epoch| epoch != *commit_epoch) => {
                Ok(Submission::OUTDATED)
            }
            (_, result) => result.clone().map(|()| Submission::Committed),
        }
    }

    /// Waits for the writers of the last group to return. Without it, writers in a loop form two groups
    /// that take turns, and so need twice the syncs.
    fn gather_writers(&self) {
        let mut state = self.state.lock();
        let missing_count = state.count_missing_writers();
        if let (1.., Some((_, deadline))) = (missing_count, state.expected_writers) {
            self.writers_arrived.wait_until(&mut state, deadline);
            if 2 * state.count_missing_writers() > missing_count {
                state.gather_backoff_count = GATHER_BACKOFF_GROUPS;
            }
        }
        state.expected_writers = None;
    }

    /// Commits and removes the oldest group, and returns its outcome.
    fn commit_first_group(&self, committer: &impl Committer<W>) -> (u64, Result<()>) {
        let (mut commit_epoch, start_time) = (self.epoch.load(Acquire), Instant::now());
        // Even a panic must release the other writers.
        let result = catch_panic(|| {
            let mut lock = committer.lock_writer()?;
            let mut state = self.state.lock();
            commit_epoch = self.epoch.load(Relaxed);
            state.groups[0].is_sealed = true;
            let writes = state.groups[0].writes.iter();
            let writes: Vec<_> =
                (writes.filter(|queued| !self.is_outdated(queued.epoch))).cloned().collect();
            drop(state);
            let result = if writes.is_empty() {
                Ok(())
            } else {
                committer.commit_writes(&mut lock, &writes)
            };
            committer.unlock_writer(lock);
            result
        });
        let result = result.map_err(Error::Background).flatten();
        let (end_time, mut state) = (Instant::now(), self.state.lock());
        if state.gather_backoff_count == 0 {
            let writer_count = state.groups.iter().map(|group| group.writes.len()).sum();
            let deadline = end_time + (end_time - start_time).min(MAX_GATHER_TIME);
            state.expected_writers = Some((writer_count, deadline));
        }
        state.gather_backoff_count = state.gather_backoff_count.saturating_sub(1);
        let group = state.groups.pop_front();
        self.is_idle.store(state.groups.is_empty(), Relaxed);
        if result.is_err() {
            self.epoch.fetch_add(2, Release);
        }
        drop((state, group));
        (commit_epoch, result)
    }

    fn is_outdated(&self, epoch: Option<u64>) -> bool {
        epoch.is_some_and(|epoch| epoch != self.epoch.load(Acquire))
    }

    /// The point of reads that follow this call and see only published writes.
    #[inline]
    pub fn get_read_point(&self, committer: &impl Committer<W>) -> ReadPoint {
        let epoch = self.epoch.load(Acquire);
        ReadPoint { sequence: committer.get_published_sequence(), epoch, is_speculative: false }
    }

    /// Calls `read` with the pending writes, and returns the point after them. Returns `None` if there
    /// are none, or if some may be rejected.
    pub fn read_pending<T>(
        &self,
        read: impl FnOnce(&mut Groups<W>) -> T,
    ) -> Option<(ReadPoint, T)> {
        if self.is_idle.load(Relaxed) {
            return None;
        }
        let mut state = self.state.lock();
        let (epoch, sequence) = (self.epoch.load(Relaxed), state.last_sequence);
        let mut writes = state.groups.iter().flat_map(|group| &group.writes);
        let is_usable = !state.groups.is_empty()
            && epoch.is_multiple_of(2)
            && !writes.any(|queued| self.is_outdated(queued.epoch));
        let point = ReadPoint { sequence, epoch, is_speculative: true };
        is_usable.then(|| (point, read(&mut state.groups)))
    }

    /// Whether no write has failed or bypassed the queue since `point`.
    pub fn is_current(&self, point: ReadPoint) -> bool {
        !self.is_outdated(Some(point.epoch))
    }

    /// Waits for the writes that reads at `point` saw, and returns whether all were committed.
    pub fn confirm_reads(&self, point: ReadPoint) -> bool {
        !point.is_speculative || {
            self.wait_for_write(point.sequence);
            self.is_current(point)
        }
    }

    /// Waits until no write up to `sequence` is pending.
    pub fn wait_for_write(&self, sequence: u64) {
        let state = self.state.lock();
        let group = state.groups.iter().rfind(|group| group.writes[0].sequence <= sequence);
        let outcome = group.map(|group| Arc::clone(&group.outcome));
        drop(state);
        outcome.inspect(|outcome| _ = outcome.wait());
    }

    /// Shows `observer` the pending writes, and all later ones until it is dropped.
    pub fn add_observer(&self, observer: &Arc<impl Observer<W> + 'static>) {
        let mut state = self.state.lock();
        state.observers.retain(|other| other.strong_count() > 0);
        state.observers.push(Arc::downgrade(observer) as _);
        let writes = state.groups.iter().flat_map(|group| &group.writes);
        let pending: Vec<_> = writes.cloned().collect();
        drop(state);
        pending.iter().for_each(|queued| observer.observe_write(queued.sequence, &queued.write));
    }

    /// Runs `change`, which changes entries with no write. The caller holds the write lock.
    pub fn run_unordered<T>(&self, change: impl FnOnce() -> T) -> T {
        let advance_epoch = || {
            let _state = self.state.lock();
            self.epoch.fetch_add(1, Release);
        };
        advance_epoch();
        let result = change();
        advance_epoch();
        result
    }

    /// Refuses all later writes, and waits for the pending ones.
    pub fn close(&self) {
        self.state.lock().is_closed = true;
        self.wait_for_write(u64::MAX);
    }
}

impl<W: Write> QueueState<W> {
    /// Returns 0 if the first group cannot grow.
    fn count_missing_writers(&self) -> usize {
        match self.expected_writers {
            Some((count, _)) if self.groups.len() == 1 => {
                count.saturating_sub(self.groups[0].writes.len())
            }
            _ => 0,
        }
    }

    /// Adds a write to the last group if it fits, and to a new one otherwise.
    fn join_group(&mut self, queued: QueuedWrite<W>, max_group_bytes: u64) -> &Group<W> {
        let size_bytes = queued.write.size_bytes();
        let has_room =
            |group: &Group<W>| !group.is_sealed && group.size_bytes + size_bytes <= max_group_bytes;
        if !self.groups.back().is_some_and(has_room) {
            let (writes, index, size_bytes, is_durable, is_sealed) = Default::default();
            let outcome = Arc::new(OnceLock::new());
            self.groups.push_back(Group {
                writes,
                index,
                size_bytes,
                is_durable,
                is_sealed,
                outcome,
            });
        }
        let last_index = self.groups.len() - 1;
        let group = &mut self.groups[last_index];
        group.size_bytes += size_bytes;
        group.is_durable |= queued.write.is_durable();
        group.writes.push(queued);
        group
    }
}
