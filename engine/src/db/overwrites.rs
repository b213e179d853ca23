//! Detects steady overwrites, under which a leveled store trades write speed for a small peak size.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicUsize};

use super::Store;
use super::scheduler::Task;
use crate::base::error::Result;
use crate::base::options::{CompactionStyle, Options};
use crate::compaction::garbage::Overwrites;
use crate::compaction::limits::SizeLimits;

/// Each write buffer is examined when it reaches this fraction of its full size.
pub(super) const EXAMINED_SHARE_DIVISOR: usize = 16;
/// It overwrites the store if it shadows this fraction of its own size in tables.
const OVERWRITTEN_SHARE_DIVISOR: u64 = 4;
/// In a large store a buffer shadows few samples, so only this many misses in a row end the limits.
const MAX_SCORE: u8 = 4;

pub(super) struct OverwriteState {
    is_examination_due: AtomicBool,
    /// Set to [`MAX_SCORE`] by a buffer that overwrites, and decremented by any other.
    score: AtomicU8,
    /// The same for overwrites whose garbage only a merge frees.
    scattered_score: AtomicU8,
    max_buffer_bytes: AtomicUsize,
}

impl OverwriteState {
    pub fn new(options: &Options) -> Self {
        let max_buffer_bytes = options.write_buffer_bytes.into();
        Self {
            is_examination_due: false.into(),
            score: 0.into(),
            scattered_score: 0.into(),
            max_buffer_bytes,
        }
    }

    /// Called when writes have paused.
    pub fn reset(&self) {
        self.score.store(0, Relaxed);
        self.scattered_score.store(0, Relaxed);
    }
}

impl Store {
    /// The size at which the write buffer is flushed, unless the memory limit allows less.
    #[inline]
    pub(super) fn get_max_buffer_bytes(&self) -> usize {
        self.reclaimer.overwrites.max_buffer_bytes.load(Relaxed)
    }

    #[cold]
    pub(super) fn request_overwrite_examination(&self) {
        self.reclaimer.overwrites.is_examination_due.store(true, Relaxed);
        self.scheduler.request_task(Task::Compaction);
    }

    /// Updates the score from the memtables, if that was requested.
    pub(super) fn examine_overwrites(&self) -> Result<()> {
        let state = &self.reclaimer.overwrites;
        let style = self.compaction_queue.lock().version().settings.compaction;
        if !state.is_examination_due.swap(false, Relaxed) || style != CompactionStyle::Leveled {
            return Ok(());
        }
        let (snapshot, mut buffered_bytes) = (self.reader.take_snapshot(), 0);
        let mut overwrites = Overwrites::default();
        for keyspace in snapshot.keyspaces.iter() {
            let Some(stack) = self.get_memtables(keyspace, snapshot.sequence) else { continue };
            buffered_bytes +=
                stack.memtables.iter().map(|memtable| memtable.size_bytes() as u64).sum::<u64>();
            if state.score.load(Relaxed) > 0 {
                // Tables that the last flush has made garbage must not count as scattered overwrites.
                self.estimate_garbage(&keyspace.version, None)?;
            }
            let mut estimator = self.reclaimer.estimator.lock();
            estimator.add_overwrites(&keyspace.version, &stack, &mut overwrites, &|| {
                self.check_open()
            })?;
        }
        for (score, bytes) in [
            (&state.score, overwrites.total_bytes),
            (&state.scattered_score, overwrites.scattered_bytes),
        ] {
            let new_score = match bytes > buffered_bytes / OVERWRITTEN_SHARE_DIVISOR {
                true => MAX_SCORE,
                false => score.load(Relaxed).saturating_sub(u8::from(buffered_bytes > 0)),
            };
            score.store(new_score, Relaxed);
        }
        self.update_size_limits();
        Ok(())
    }

    /// Applies and returns the limits for the current score and size of the store.
    pub(super) fn update_size_limits(&self) -> SizeLimits {
        let (state, mut queue) = (&self.reclaimer.overwrites, self.compaction_queue.lock());
        queue.paces_writes = state.scattered_score.load(Relaxed) > 0;
        let limits = match queue.paces_writes {
            true => SizeLimits::for_overwrites(&self.options, queue.version().stored_bytes),
            false if state.score.load(Relaxed) > 0 => {
                SizeLimits::for_ordered_overwrites(&self.options, queue.version().stored_bytes)
            }
            false => SizeLimits::new(&self.options),
        };
        state.max_buffer_bytes.store(limits.write_buffer_bytes, Relaxed);
        limits
    }
}
