//! Classifies the workload, which decides how many runs may accumulate and how many threads merge them.

use std::time::{Duration, Instant};

/// The store is idle when there has been no flush for this long.
pub(crate) const IDLE_TIMEOUT: Duration = Duration::from_secs(2);
/// A store is loading while it flushes this many entries for each read.
const LOADING_ENTRIES_PER_READ: u64 = 100;
/// A store without scans also counts as loading below this many lookups for each flushed entry. A further
/// run costs a lookup about a tenth of what merging an entry does.
const MAX_LOADING_LOOKUPS_PER_ENTRY: u64 = 2;
/// It must hold the entries of this many flushes. A dozen runs are then under a quarter of it, and add few
/// wasted probes.
const MIN_LOADING_STORE_FLUSHES: u64 = 48;
/// A writer and the flush.
const WRITE_THREAD_COUNT: u64 = 2;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum CompactionMode {
    /// Flushes have paused, so compaction competes with no writer.
    Idle,
    /// There are both flushes and reads.
    Mixed,
    /// There are flushes and few reads, so runs cost little.
    Loading,
    /// All keyspaces together have too many runs, so they are kept few whatever the style.
    RunLimitExceeded,
}

impl CompactionMode {
    pub(super) const ALL: [Self; 4] =
        [Self::Idle, Self::Mixed, Self::Loading, Self::RunLimitExceeded];
}

/// The time and the read count of the last flush.
#[derive(Default)]
pub(crate) struct FlushActivity {
    idle_time: Option<Instant>,
    read_count: u64,
    is_loading: bool,
    expects_reads: bool,
    /// The read count at the start of the last compaction step.
    step_read_count: u64,
}

impl FlushActivity {
    /// `read_count` is the store's total.
    pub fn record_flush(
        &mut self,
        entry_count: u64,
        read_count: u64,
        stored_entry_count: u64,
        is_scanned: bool,
    ) {
        let new_read_count =
            read_count.saturating_sub(std::mem::replace(&mut self.read_count, read_count));
        self.expects_reads = new_read_count * LOADING_ENTRIES_PER_READ >= entry_count;
        let are_runs_cheap = !is_scanned
            && new_read_count < MAX_LOADING_LOOKUPS_PER_ENTRY * entry_count
            && stored_entry_count >= MIN_LOADING_STORE_FLUSHES * entry_count;
        self.is_loading = !self.expects_reads || are_runs_cheap;
        self.idle_time = Some(Instant::now() + IDLE_TIMEOUT);
    }

    /// Whether there were reads before the last flush, or they have been announced since.
    pub fn expects_reads(&self) -> bool {
        self.expects_reads
    }

    /// Has the store count as read until the next flush.
    pub fn expect_reads(&mut self) {
        self.expects_reads = true;
    }

    /// Whether readers would gain from fewer runs.
    pub fn is_read(&self, read_count: u64) -> bool {
        self.expects_reads || read_count > self.read_count
    }

    /// Returns how many of `max_count` threads the next compaction step takes.
    pub fn choose_thread_count(
        &mut self,
        max_count: u64,
        read_count: u64,
        is_writing: bool,
    ) -> u64 {
        let has_readers = read_count > std::mem::replace(&mut self.step_read_count, read_count);
        let count = if has_readers { max_count / 2 } else { max_count };
        let write_thread_count = if is_writing { WRITE_THREAD_COUNT } else { 0 };
        count.min(max_count.saturating_sub(write_thread_count)).max(1)
    }

    /// When the store will become idle without another flush, if it is not yet.
    pub fn get_idle_time(&self) -> Option<Instant> {
        self.idle_time.filter(|&time| time > Instant::now())
    }

    pub fn get_mode(&self, has_queued_flush: bool) -> CompactionMode {
        let is_flushing =
            self.idle_time.is_some() && has_queued_flush || self.get_idle_time().is_some();
        match (is_flushing, self.is_loading) {
            (false, _) => CompactionMode::Idle,
            (true, false) => CompactionMode::Mixed,
            (true, true) => CompactionMode::Loading,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn compaction_leaves_threads_to_readers_and_writers() {
        let mut activity = FlushActivity::default();
        // The maximum, the total read count, whether there are writes, and the expected count.
        let steps = [
            (8, 0, false, 8),
            (8, 0, true, 6),
            (8, 9, false, 4),
            (8, 9, false, 8),
            (2, 9, true, 1),
        ];
        for (max_count, read_count, is_writing, expected) in steps {
            assert_eq!(activity.choose_thread_count(max_count, read_count, is_writing), expected);
        }
    }

    #[test]
    fn lookups_beside_writes_count_as_loading_only_in_a_large_store_without_scans() {
        let get_mode = |read_count, stored_entry_count, is_scanned| {
            let mut activity = FlushActivity::default();
            activity.record_flush(1000, read_count, stored_entry_count, is_scanned);
            activity.get_mode(true)
        };
        assert_eq!(get_mode(0, 0, true), CompactionMode::Loading);
        assert_eq!(get_mode(1000, 100_000, false), CompactionMode::Loading);
        assert_eq!(get_mode(1000, 100_000, true), CompactionMode::Mixed);
        assert_eq!(get_mode(1000, 10_000, false), CompactionMode::Mixed);
        assert_eq!(get_mode(5000, 100_000, false), CompactionMode::Mixed);
    }
}
