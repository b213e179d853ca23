//! Counts what writes wait for: syncs, conflicts and stalls.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::writer_stats::{StallCause, StallStats, to_micros};

/// The time constant of [`StallStats::recent_share`].
const RECENT_MICROS: f64 = 300e6;

impl StallStats {
    /// Accounts for the time since a writer has ended, in which nothing has stalled.
    pub(crate) fn decay_after_end(&mut self, elapsed: Duration) {
        self.current_cause = None;
        self.recent_share *= (-(to_micros(elapsed) as f64) / RECENT_MICROS).exp();
    }

    /// Accounts for `elapsed` in the current state, after the first `uptime_micros` of the writer.
    pub(crate) fn advance_time(&mut self, uptime_micros: u64, elapsed: Duration) {
        let elapsed_micros = to_micros(elapsed);
        let compute_weight = |micros: u64| -(-(micros as f64) / RECENT_MICROS).exp_m1();
        let total_weight = compute_weight(uptime_micros.saturating_add(elapsed_micros));
        if total_weight > 0.0 {
            let share = f64::from(self.current_cause.is_some());
            self.recent_share +=
                (share - self.recent_share) * compute_weight(elapsed_micros) / total_weight;
        }
        let micros = match self.current_cause {
            Some(StallCause::Flush) => &mut self.flush_micros,
            Some(StallCause::Compaction) => &mut self.compaction_micros,
            None => return,
        };
        *micros = micros.saturating_add(elapsed_micros);
    }
}

struct StallState {
    stats: StallStats,
    /// The uptime up to which `stats` is current.
    uptime_micros: u64,
    /// The threads that are waiting, by [`StallCause`].
    thread_counts: [u32; 2],
}

pub(crate) struct ActivityCounters {
    sync_count: AtomicU64,
    conflict_count: AtomicU64,
    start_time: Instant,
    stalls: Mutex<StallState>,
}

impl Default for ActivityCounters {
    fn default() -> Self {
        let (sync_count, conflict_count, stats, uptime_micros, thread_counts) = Default::default();
        let stalls = Mutex::new(StallState { stats, uptime_micros, thread_counts });
        Self { sync_count, conflict_count, start_time: Instant::now(), stalls }
    }
}

impl ActivityCounters {
    pub fn record_sync(&self) {
        self.sync_count.fetch_add(1, Relaxed);
    }

    pub fn record_conflict(&self) {
        self.conflict_count.fetch_add(1, Relaxed);
    }

    pub fn sync_count(&self) -> u64 {
        self.sync_count.load(Relaxed)
    }

    pub fn conflict_count(&self) -> u64 {
        self.conflict_count.load(Relaxed)
    }

    /// Adds `thread_count`, which is 1 or -1, to the threads that wait for `cause`.
    pub fn add_stalled_threads(&self, cause: StallCause, thread_count: i32) {
        let StallState { stats, thread_counts, .. } = &mut *self.lock_current_stalls();
        let count = &mut thread_counts[cause as usize];
        *count = count.saturating_add_signed(thread_count);
        stats.count += u64::from(stats.current_cause.is_none());
        stats.current_cause = [StallCause::Compaction, StallCause::Flush]
            .into_iter()
            .find(|&cause| thread_counts[cause as usize] > 0);
    }

    /// Returns the stalls up to now, and the uptime in microseconds.
    pub fn get_stalls(&self) -> (StallStats, u64) {
        let state = self.lock_current_stalls();
        (state.stats, state.uptime_micros)
    }

    fn lock_current_stalls(&self) -> parking_lot::MutexGuard<'_, StallState> {
        let mut state = self.stalls.lock();
        let new_micros = to_micros(self.start_time.elapsed());
        let old_micros = std::mem::replace(&mut state.uptime_micros, new_micros);
        state.stats.advance_time(old_micros, Duration::from_micros(new_micros - old_micros));
        state
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn recent_share_is_the_plain_share_at_first_and_then_decays() {
        let mut stats = StallStats { current_cause: Some(StallCause::Flush), ..Default::default() };
        stats.advance_time(0, Duration::from_secs(1));
        stats.current_cause = None;
        stats.advance_time(1_000_000, Duration::from_secs(3));
        assert_eq!((stats.flush_micros, stats.compaction_micros), (1_000_000, 0));
        assert!((stats.recent_share - 0.25).abs() < 0.01, "{stats:?}");
        stats.advance_time(4_000_000, Duration::from_hours(1));
        assert!(stats.recent_share < 1e-6, "{stats:?}");
    }

    #[test]
    fn overlapping_waits_count_as_one_stall() {
        let counters = ActivityCounters::default();
        counters.add_stalled_threads(StallCause::Flush, 1);
        counters.add_stalled_threads(StallCause::Compaction, 1);
        counters.add_stalled_threads(StallCause::Flush, -1);
        assert_eq!(counters.get_stalls().0.current_cause, Some(StallCause::Compaction));
        counters.add_stalled_threads(StallCause::Compaction, -1);
        let (stats, _) = counters.get_stalls();
        assert_eq!((stats.count, stats.current_cause), (1, None));
    }
}
