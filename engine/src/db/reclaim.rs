//! Reclaims space with no call: decides when garbage is estimated, and starts the jobs that free it.

use std::sync::Arc;

use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::overwrites::OverwriteState;
use super::scheduler::Task;
use super::{Store, WriterState};

use crate::base::envelope::{NEVER, Timestamp};
use crate::base::error::Result;
use crate::base::options::Options;
use crate::compaction::garbage::{EstimateContext, GarbageEstimator, KeyspaceGarbage};
use crate::compaction::garbage_picker::GarbageThresholds;
use crate::compaction::job_stack::{Job, JobStack};

use crate::compaction::limits::SizeLimits;
use crate::compaction::mode::{CompactionMode, IDLE_TIMEOUT};
use crate::compaction::review_queue::ReviewQueue;
use crate::memtable::MemtableStack;
use crate::read::view::KeyspaceState;
use crate::version::KeyspaceVersion;

/// Less garbage than this in a keyspace or in the write buffer is not worth a commit.
const MIN_GARBAGE_BYTES: u64 = 1 << 20;
/// That minimum shrinks with the number of runs, so that all keyspaces together leave less than this.
const MAX_IGNORED_GARBAGE_BYTES: u64 = 8 << 20;
/// The write buffer is flushed once it holds or hides this fraction of its keyspaces' live bytes.
const UNFLUSHED_GARBAGE_DIVISOR: u64 = 8;
/// The timer for an expiry stays within these limits. The upper one covers a clock that jumps ahead.
const MIN_EXPIRY_DELAY: Duration = Duration::from_secs(1);
const MAX_EXPIRY_DELAY: Duration = Duration::from_secs(600);

/// A pending estimate of the write buffer's garbage.
#[derive(Clone, Copy)]
struct BufferReview {
    time: Instant,
    /// If this is still the sequence at `time`, writes have paused.
    sequence: u64,
}

pub(super) struct Reclaimer {
    /// Held while tables are sampled.
    pub estimator: Mutex<GarbageEstimator>,
    // No other lock is taken while one of these is held.
    pub queue: Mutex<ReviewQueue>,
    buffer_review: Mutex<Option<BufferReview>>,
    /// The background task estimates nothing earlier, so a short-lived process reads no samples.
    start_time: Instant,
    pub overwrites: OverwriteState,
}

impl Reclaimer {
    pub fn new(keyspace_ids: impl Iterator<Item = u32>, options: &Options) -> Self {
        let mut queue = ReviewQueue::default();
        keyspace_ids.for_each(|id| queue.record_change(id));
        Self {
            estimator: Mutex::default(),
            queue: Mutex::new(queue),
            buffer_review: Mutex::default(),
            start_time: Instant::now() + IDLE_TIMEOUT,
            overwrites: OverwriteState::new(options),
        }
    }

    /// When the background task starts to treat the store as idle, if that is in the future.
    pub fn get_start_time(&self) -> Option<Instant> {
        Some(self.start_time).filter(|&time| time > Instant::now())
    }
}

impl Store {
    /// When a timer for `expiry` fires.
    fn get_expiry_time(&self, expiry: Timestamp) -> Instant {
        let delay = Duration::from_millis(expiry.saturating_sub(self.reader.clock.now()));
        Instant::now() + delay.clamp(MIN_EXPIRY_DELAY, MAX_EXPIRY_DELAY)
    }

    fn get_min_garbage_bytes(&self) -> u64 {
        let run_count = self.compaction_queue.lock().version().run_count.max(1) as u64;
        let buffer_share = self.options.write_buffer_bytes as u64 / 8;
        MIN_GARBAGE_BYTES.min(buffer_share).min(MAX_IGNORED_GARBAGE_BYTES / run_count)
    }

    pub(super) fn estimate_garbage(
        &self,
        keyspace: &Arc<KeyspaceVersion>,
        memtables: Option<&MemtableStack>,
    ) -> Result<KeyspaceGarbage> {
        let (now, check_cancelled) = (self.reader.clock.now(), &|| self.check_open());
        let context = EstimateContext { now, memtables, check_cancelled };
        self.reclaimer.estimator.lock().estimate_garbage(keyspace, context)
    }

    /// `None` if `state` has no memtable.
    pub(super) fn get_memtables(
        &self,
        state: &KeyspaceState,
        max_sequence: u64,
    ) -> Option<MemtableStack> {
        let (memtables, hasher) = (state.memtables.clone(), self.reader.hasher);
        (!memtables.is_empty()).then_some(MemtableStack { memtables, max_sequence, hasher })
    }

    /// Also counts the entries of tables that the memtables of `state` shadow.
    fn estimate_garbage_with_memtables(&self, state: &KeyspaceState) -> Result<KeyspaceGarbage> {
        self.estimate_garbage(
            &state.version,
            self.get_memtables(state, self.reader.sequence()).as_ref(),
        )
    }

    /// Estimates the keyspaces that are due, and offers `jobs` a job for each that needs one.
    pub(super) fn start_garbage_jobs(
        &self,
        jobs: &mut JobStack,
        mode: CompactionMode,
    ) -> Result<()> {
        let is_available = |id| !jobs.has_job_for(id);
        let due = self.reclaimer.queue.lock().take_due(mode, self.reader.clock.now(), is_available);
        let mut due = due.into_iter();
        for id in due.by_ref() {
            let queue = self.compaction_queue.lock();
            let (keyspace, style) = (queue.get_keyspace(id), queue.version().settings.compaction);
            let overwrite_table_bytes = queue.paces_writes.then(|| {
                SizeLimits::for_overwrites(&self.options, queue.version().stored_bytes).table_bytes
            });
            drop(queue);
            let Some(keyspace) = keyspace else {
                self.reclaimer.estimator.lock().remove_keyspace(id);
                self.reclaimer.queue.lock().set_next_expiry(id, None);
                continue;
            };
            let garbage = self.estimate_garbage(&keyspace, None)?;
            self.reclaimer.queue.lock().set_next_expiry(id, garbage.next_expiry);
            let min_bytes = self.get_min_garbage_bytes();
            let thresholds = GarbageThresholds { style, mode, overwrite_table_bytes, min_bytes };
            if let Some(job) = Job::for_garbage(&keyspace, &garbage, thresholds, &self.options) {
                jobs.offer_job(job, &mut self.compaction_queue.lock(), &self.options);
                self.reclaimer.queue.lock().request_review(id);
                break;
            }
        }
        due.for_each(|id| self.reclaimer.queue.lock().request_review(id));
        Ok(())
    }

    /// When the compaction task has garbage to estimate with no further write.
    pub(super) fn get_next_review_time(&self) -> Option<Instant> {
        let expiry = self.reclaimer.queue.lock().get_next_expiry();
        let buffer = self.reclaimer.buffer_review.lock().map(|review| review.time);
        expiry.map(|expiry| self.get_expiry_time(expiry)).into_iter().chain(buffer).min()
    }

    /// Has the write buffer's garbage estimated soon, and again for as long as writes continue.
    #[cold]
    pub(super) fn schedule_buffer_review(&self, writer: &mut WriterState) {
        writer.is_review_scheduled = true;
        self.scheduler.request_task_at(Task::Compaction, self.postpone_buffer_review());
    }

    fn postpone_buffer_review(&self) -> Instant {
        let (time, sequence) = (Instant::now() + IDLE_TIMEOUT, self.reader.sequence());
        *self.reclaimer.buffer_review.lock() = Some(BufferReview { time, sequence });
        time
    }

    /// Flushes a write buffer that is full, or holds or hides much garbage, if its review is due.
    pub(super) fn review_write_buffer(&self, mode: CompactionMode) -> Result<()> {
        let review = *self.reclaimer.buffer_review.lock();
        let Some(review) = review.filter(|review| review.time <= Instant::now()) else {
            return Ok(());
        };
        self.postpone_buffer_review();
        if mode != CompactionMode::Idle {
            return Ok(());
        }
        let has_paused = || self.reader.sequence() == review.sequence;
        // An ingestion can hold the write lock while it waits for this task.
        let lock_writer = || self.writer.try_lock_for(Duration::from_millis(10));
        let Some(buffer_bytes) = lock_writer().map(|writer| writer.buffer.size_bytes()) else {
            return Ok(());
        };
        let is_flush_due = self.is_flush_due(has_paused().then_some(buffer_bytes))?;
        let Some(mut writer) = lock_writer() else { return Ok(()) };
        self.check_open()?;
        // The write that filled the buffer may have found the flush queue full.
        if (is_flush_due || self.is_buffer_full(&writer)) && !self.try_rotate(&mut writer)? {
            return Ok(());
        }
        if has_paused() {
            writer.is_review_scheduled = false;
            self.reclaimer.overwrites.reset();
            self.update_size_limits();
            let (view, now) = (self.reader.load_view(), self.reader.clock.now());
            let memtables = view.keyspaces.values().flat_map(|keyspace| &keyspace.state.memtables);
            let expiries = memtables.map(|memtable| memtable.min_expiry());
            let expiry = expiries.filter(|expiry| (now + 1..NEVER).contains(expiry)).min();
            *self.reclaimer.buffer_review.lock() =
                expiry.map(|expiry| BufferReview { time: self.get_expiry_time(expiry), ..review });
        }
        Ok(())
    }

    /// With `paused_buffer_bytes`, the dead records of a write buffer of that size count too. While
    /// writes continue they do not, because the buffer will fill.
    pub(super) fn is_flush_due(&self, paused_buffer_bytes: Option<usize>) -> Result<bool> {
        let now = self.reader.clock.now();
        let (mut garbage_bytes, mut live_bytes, mut buffered_live_bytes) = (0, 0, 0);
        let keyspaces = self.reader.take_snapshot().keyspaces;
        for state in keyspaces.iter().filter(|state| !state.memtables.is_empty()) {
            if state.hides_whole_table() {
                return Ok(true);
            }
            let garbage = self.estimate_garbage_with_memtables(state)?;
            garbage_bytes += garbage.unflushed_bytes;
            live_bytes += garbage.live_bytes();
            // What has expired or lies in a deleted range is unknown until the flush.
            let memtables = state.memtables.iter().filter(|memtable| memtable.min_expiry() > now);
            for memtable in memtables.filter(|memtable| !memtable.has_range_tombstones()) {
                buffered_live_bytes += memtable.size_bytes().saturating_sub(memtable.dead_bytes());
            }
        }
        // This includes the memtables of dropped keyspaces.
        garbage_bytes +=
            paused_buffer_bytes.unwrap_or(0).saturating_sub(buffered_live_bytes) as u64;
        let threshold = (live_bytes + buffered_live_bytes as u64) / UNFLUSHED_GARBAGE_DIVISOR;
        Ok(garbage_bytes > threshold.max(self.get_min_garbage_bytes()))
    }
}
