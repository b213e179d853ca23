//! Picks the runs to compact: pure functions of their sizes.

use std::ops::Range;
use std::sync::Arc;

use super::mode::CompactionMode;
use crate::base::options::CompactionStyle;
use crate::version::KeyspaceVersion;
use crate::version::run::Run;

/// A leveled run is compacted once it is less than this many times all newer runs together. Two runs
/// then have an entropy under 0.87 bits, so Monkey wastes at most 1.8 times what one run would.
const LEVELED_RATIO: f64 = 2.5;
/// Tiered runs are compacted once that makes the largest of them this many times larger: eight runs
/// of about one size.
const TIERED_GROWTH: f64 = 7.5;

/// The same for a run that is merged lazily: three runs of about one size.
const LAZY_RATIO: f64 = 0.6;
/// A smaller merge takes too little time to be worth deferring.
pub(super) const MIN_DEFERRED_BYTES: u64 = 32 << 20;
/// Merging less than this fraction of a keyspace hardly changes its wasted probes.
const MAX_LAZY_SHARE: f64 = 0.25;

/// How a keyspace's runs are merged, whatever the mode.
#[derive(Clone, Copy)]
pub(super) struct MergePolicy {
    pub style: CompactionStyle,
    /// Merges of `MIN_DEFERRED_BYTES` up to this size wait for [`LAZY_RATIO`].
    pub max_lazy_bytes: f64,
}

impl MergePolicy {
    /// Each further run costs a scan a seek, but a lookup only a query of its filter. So unless the store
    /// `is_scanned`, the runs that hold a small part of `keyspace` are merged lazily.
    pub fn new(keyspace: &KeyspaceVersion, style: CompactionStyle, is_scanned: bool) -> Self {
        let bytes: u64 = keyspace.runs.iter().map(|run| run.live_bytes).sum();
        Self { style, max_lazy_bytes: if is_scanned { 0.0 } else { bytes as f64 * MAX_LAZY_SHARE } }
    }
}

fn get_min_run_count(mode: CompactionMode) -> usize {
    match mode {
        CompactionMode::Idle | CompactionMode::RunLimitExceeded => 2,
        CompactionMode::Mixed => 4,
        CompactionMode::Loading => 12,
    }
}

/// Returns how many of the newest runs to compact, if any. `sizes` is newest first.
fn count_runs_to_compact(
    sizes: &[f64],
    policy: MergePolicy,
    mode: CompactionMode,
) -> Option<usize> {
    let (mut newer_size, mut max_size, mut count) = (0.0, 0.0, None);
    for (index, &size) in sizes.iter().enumerate() {
        max_size = size.max(max_size);
        let is_lazy = mode != CompactionMode::RunLimitExceeded
            && (MIN_DEFERRED_BYTES as f64..policy.max_lazy_bytes).contains(&(newer_size + size));
        let ratio = if is_lazy { LAZY_RATIO } else { LEVELED_RATIO };
        let is_due = match policy.style {
            CompactionStyle::Tiered if mode != CompactionMode::RunLimitExceeded => {
                newer_size + size >= max_size * TIERED_GROWTH
            }
            _ => size < newer_size * ratio && index + 1 >= get_min_run_count(mode),
        };
        count = is_due.then_some(index + 1).or(count);
        newer_size += size;
    }
    count
}

/// Returns the indexes of the runs to compact next. A compaction of up to `small_bytes` that was due
/// before the latest flushes leaves those out, so that a small store's shape does not depend on how
/// late compaction runs. A larger one includes them, which writes less.
pub(super) fn pick_runs(
    sizes: &[f64],
    policy: MergePolicy,
    mode: CompactionMode,
    small_bytes: f64,
) -> Option<Range<usize>> {
    let pick_from =
        |start, mode| Some(start..start + count_runs_to_compact(&sizes[start..], policy, mode)?);
    let overdue =
        (0..sizes.len()).rev().find_map(|start| pick_from(start, CompactionMode::Loading));
    let is_small = |runs: &Range<usize>| sizes[runs.clone()].iter().sum::<f64>() <= small_bytes;
    overdue.filter(is_small).or_else(|| pick_from(0, mode))
}

/// Returns the size of each run, with a tombstone counted as the mean entry that it will free.
pub(super) fn estimate_sizes(runs: &[Arc<Run>]) -> Vec<f64> {
    let value_count: u64 = runs.iter().map(|run| run.entry_count - run.tombstone_count).sum();
    let entry_bytes =
        runs.iter().map(|run| run.live_bytes).sum::<u64>() as f64 / value_count.max(1) as f64;
    runs.iter()
        .map(|run| run.live_bytes as f64 + run.tombstone_count as f64 * entry_bytes)
        .collect()
}

impl KeyspaceVersion {
    /// The size of the runs that an idle store would merge.
    pub fn sum_pending_compaction_bytes(&self, style: CompactionStyle, is_scanned: bool) -> u64 {
        let policy = MergePolicy::new(self, style, is_scanned);
        let indexes = pick_runs(&estimate_sizes(&self.runs), policy, CompactionMode::Idle, 0.0);
        self.runs[indexes.unwrap_or_default()].iter().map(|run| run.live_bytes).sum()
    }
}

/// Returns the level of a compacted run: 1 up to four write buffers, and one more for each fourfold.
pub(super) fn compute_level(run_bytes: u64, write_buffer_bytes: usize) -> u32 {
    (run_bytes.saturating_sub(1) / write_buffer_bytes as u64).max(1).ilog(4) + 1
}

#[cfg(test)]
mod tests {
    use CompactionMode::{Idle, Loading, Mixed, RunLimitExceeded};

    use super::*;

    const LEVELED: MergePolicy =
        MergePolicy { style: CompactionStyle::Leveled, max_lazy_bytes: 0.0 };
    const TIERED: MergePolicy = MergePolicy { style: CompactionStyle::Tiered, max_lazy_bytes: 0.0 };

    /// Returns the bytes written for each byte flushed, and the maximum number of runs.
    fn simulate_flushes(count: usize, policy: MergePolicy, mode: CompactionMode) -> (f64, usize) {
        let (mut runs, mut written, mut max_run_count) = (Vec::new(), 0.0, 0);
        for _ in 0..count {
            runs.insert(0, 1.0);
            max_run_count = max_run_count.max(runs.len());
            while let Some(count) = count_runs_to_compact(&runs, policy, mode) {
                let compacted: f64 = runs.drain(..count).sum();
                runs.insert(0, compacted);
                written += compacted;
            }
        }
        (1.0 + written / count as f64, max_run_count)
    }

    #[test]
    fn runs_that_grow_fourfold_are_not_compacted() {
        assert_eq!(count_runs_to_compact(&[1.0, 4.0, 16.0, 64.0], LEVELED, Idle), None);
        assert_eq!(count_runs_to_compact(&[1.0, 1.0, 16.0, 64.0], LEVELED, Idle), Some(2));
        assert_eq!(count_runs_to_compact(&[1.0, 1.0, 16.0, 64.0], LEVELED, Mixed), None);
        assert_eq!(count_runs_to_compact(&[1.0, 4.0, 25.0, 64.0], LEVELED, Mixed), Some(4));
    }

    #[test]
    fn only_large_merges_of_a_small_share_are_lazy() {
        let lazy = MergePolicy { max_lazy_bytes: 1e9, ..LEVELED };
        let count = |sizes: &[f64]| count_runs_to_compact(sizes, lazy, Idle);
        assert_eq!(count(&[1e6, 1e6, 4e9]), Some(2));
        assert_eq!(count(&[1e8, 1e8, 4e9]), None);
        assert_eq!(count(&[1e8, 1e8, 9e7, 4e9]), Some(3));
        assert_eq!(count(&[1e9, 1e9, 9e9]), Some(2));
        assert_eq!(count_runs_to_compact(&[1e8, 1e8, 4e9], lazy, RunLimitExceeded), Some(2));
    }

    #[test]
    fn run_count_and_write_amplification_stay_bounded() {
        let (idle, idle_runs) = simulate_flushes(2_000, LEVELED, Idle);
        let (loading, loading_runs) = simulate_flushes(2_000, LEVELED, Loading);
        let (tiered, tiered_runs) = simulate_flushes(2_000, TIERED, Idle);
        assert!(tiered <= 4.0 && tiered < loading && loading < idle && idle < 20.0);
        assert_eq!(simulate_flushes(2_000, TIERED, RunLimitExceeded).1, idle_runs);
        assert!(idle_runs <= 8 && loading_runs <= 17 && tiered_runs <= 28);
    }

    #[test]
    fn only_a_large_overdue_compaction_includes_later_flushes() {
        let run_count = get_min_run_count(Loading) + 2;
        let sizes = vec![1.0; run_count];
        assert_eq!(pick_runs(&sizes, LEVELED, Idle, 100.0), Some(2..run_count));
        assert_eq!(pick_runs(&sizes, LEVELED, Idle, 1.0), Some(0..run_count));
    }

    #[test]
    fn levels_grow_fourfold() {
        let levels = [0, 400, 401, 1_600, 1_601].map(|bytes| compute_level(bytes, 100));
        assert_eq!(levels, [1, 1, 2, 2, 3]);
    }
}
