//! Picks the compaction that reclaims a keyspace's garbage: pure functions of its estimate.

use std::ops::Range;

use super::garbage::{EAGER_PURGE_SHARE, KeyspaceGarbage, TableGarbage};
use super::mode::CompactionMode;
use crate::base::options::CompactionStyle;

/// In an idle store, a table is purged once that frees as much as it writes.
const IDLE_PURGE_SHARE: f64 = 0.5;
/// On a full disk, a table is purged from this share on.
const FULL_DISK_PURGE_SHARE: f64 = 0.125;
/// A merge for garbage rewrites a table with this share, even if it could move it. It is below every
/// threshold of [`compute_merge_threshold`], so such a merge never leaves another one due.
const REWRITE_SHARE: f64 = 0.1;
/// Under overwrites, the input that a merge retains after rewriting it is at most this share of the live bytes.
const MAX_RETAINED_INPUT_SHARE: f64 = 0.5;
/// A table is split from this share of garbage on. With less, the overwrites may end before a merge.
const MIN_SPLIT_SHARE: f64 = 0.0625;
/// With this much garbage for each live byte, a merge does not wait for a split.
const OVERDUE_MERGE_SHARE: f64 = 0.5;

#[derive(Debug, PartialEq, Eq)]
pub(super) enum GarbageAction {
    /// Rewrite these consecutive elements of [`KeyspaceGarbage::tables`], which are in one run.
    Purge(Range<usize>),
    MergeAllRuns,
}

/// What decides how much garbage is tolerated.
#[derive(Debug, Clone, Copy)]
pub(crate) struct GarbageThresholds {
    pub style: CompactionStyle,
    pub mode: CompactionMode,
    /// The size of new tables while writes steadily overwrite the store, whose peak size is then bounded.
    pub overwrite_table_bytes: Option<u64>,
    /// Less garbage than this is left alone, unless an idle keyspace holds nothing else.
    pub min_bytes: u64,
}

/// The garbage at which all runs are merged. Its ratio to the live bytes bounds what such merges
/// write for each byte that they free.
fn compute_merge_threshold(garbage: &KeyspaceGarbage, thresholds: GarbageThresholds) -> u64 {
    let live_bytes = garbage.live_bytes();
    let max_bytes = match (thresholds.mode, thresholds.style) {
        (CompactionMode::Idle, _) => live_bytes / 5,
        (_, CompactionStyle::Tiered) => live_bytes * 2,
        _ => live_bytes / 5 * 2,
    };
    // A merge keeps an input table until it has rewritten all of it, which counts towards the peak.
    let table_sizes = garbage.tables.iter().map(|table| table.stored_bytes);
    let duplicate_bytes = thresholds.overwrite_table_bytes.and(table_sizes.max()).unwrap_or(0);
    max_bytes.saturating_sub(duplicate_bytes).max(live_bytes / 7)
}

fn has_share(bytes: u64, table: &TableGarbage, share: f64) -> bool {
    bytes as f64 >= table.stored_bytes as f64 * share
}

/// Whether a merge for garbage must not move `table`.
pub(super) fn needs_rewrite(table: &TableGarbage) -> bool {
    has_share(table.garbage_bytes, table, REWRITE_SHARE)
}

/// Keeps the tables that are worth purging on a full disk, in the order of the space that they need.
pub(crate) fn rank_tables_for_space<T>(tables: &mut Vec<(T, TableGarbage)>) {
    tables.retain(|(_, table)| has_share(table.purgeable_bytes, table, FULL_DISK_PURGE_SHARE));
    tables.sort_by_key(|(_, table)| table.stored_bytes - table.purgeable_bytes);
}

pub(super) fn pick_garbage_action(
    garbage: &KeyspaceGarbage,
    thresholds: GarbageThresholds,
) -> Option<GarbageAction> {
    let is_idle = thresholds.mode == CompactionMode::Idle;
    let min_bytes =
        if is_idle && garbage.live_bytes() == 0 { 1 } else { thresholds.min_bytes.max(1) };
    let is_merge_due =
        garbage.garbage_bytes >= compute_merge_threshold(garbage, thresholds).max(min_bytes);
    pick_purge(&garbage.tables, EAGER_PURGE_SHARE, min_bytes)
        .or_else(|| pick_split(garbage, thresholds))
        .or(is_merge_due.then_some(GarbageAction::MergeAllRuns))
        .or_else(|| pick_purge(&garbage.tables, IDLE_PURGE_SHARE, min_bytes).filter(|_| is_idle))
}

/// A merge retains one table of each run beside its output. If those are most of the store, this picks the
/// largest to be rewritten as smaller tables first. A table with one huge value stays large, so it must
/// have garbage of its own, and the split gives way to a merge that is overdue.
fn pick_split(garbage: &KeyspaceGarbage, thresholds: GarbageThresholds) -> Option<GarbageAction> {
    let min_bytes = thresholds.overwrite_table_bytes?.saturating_mul(2);
    let runs = garbage.tables.chunk_by(|a, b| a.run_index == b.run_index);
    let largest = runs.filter_map(|tables| tables.iter().map(|table| table.file_bytes).max());
    let retained_input_bytes: u64 = largest.filter(|&bytes| bytes > min_bytes).sum();
    let (index, table) =
        garbage.tables.iter().enumerate().max_by_key(|(_, table)| table.file_bytes)?;
    let get_share = |bytes: u64| bytes as f64 / garbage.live_bytes() as f64;
    let is_due = get_share(retained_input_bytes) > MAX_RETAINED_INPUT_SHARE
        && has_share(table.purgeable_bytes, table, MIN_SPLIT_SHARE)
        && get_share(garbage.garbage_bytes) < OVERDUE_MERGE_SHARE;
    is_due.then_some(GarbageAction::Purge(index..index + 1))
}

/// Picks the first consecutive tables with `share` of garbage, if all such tables have `min_bytes`.
fn pick_purge(tables: &[TableGarbage], share: f64, min_bytes: u64) -> Option<GarbageAction> {
    let is_due = |table: &TableGarbage| has_share(table.purgeable_bytes, table, share);
    let due_bytes: u64 = tables.iter().filter(|t| is_due(t)).map(|t| t.purgeable_bytes).sum();
    let start = tables.iter().position(is_due).filter(|_| due_bytes >= min_bytes)?;
    let is_same_run = |table: &TableGarbage| table.run_index == tables[start].run_index;
    let count = tables[start..].iter().take_while(|t| is_due(t) && is_same_run(t)).count();
    Some(GarbageAction::Purge(start..start + count))
}

#[cfg(test)]
mod tests {
    use CompactionMode::{Idle, Loading};
    use CompactionStyle::{Leveled, Tiered};
    use GarbageAction::{MergeAllRuns, Purge};

    use super::*;

    /// Each table has 100 bytes, and is given as its run index and its garbage.
    fn create_estimate(tables: &[(usize, u64)]) -> KeyspaceGarbage {
        let tables = tables.iter().map(|&(run_index, bytes)| TableGarbage {
            run_index,
            stored_bytes: 100,
            file_bytes: 100,
            garbage_bytes: bytes,
            purgeable_bytes: bytes,
            ..Default::default()
        });
        KeyspaceGarbage {
            stored_bytes: 100 * tables.len() as u64,
            garbage_bytes: tables.clone().map(|table| table.garbage_bytes).sum(),
            tables: tables.collect(),
            ..Default::default()
        }
    }

    #[test]
    fn the_action_follows_the_share_and_distribution_of_garbage() {
        let mostly_clean = [(1, 0), (1, 60), (1, 0), (1, 0), (0, 0)];
        let cases: [(&[_], _, _, _, _); 10] = [
            (&[(1, 0), (0, 0)], Leveled, Idle, 0, None),
            (&[(1, 30), (0, 0)], Leveled, Idle, 0, None),
            (&[(1, 40), (0, 0)], Tiered, Idle, 0, Some(MergeAllRuns)),
            (&[(1, 40), (0, 0)], Leveled, Idle, 50, None),
            (&[(1, 70), (0, 0)], Leveled, Loading, 0, Some(MergeAllRuns)),
            (&[(1, 70), (0, 0)], Tiered, Loading, 0, None),
            (&[(1, 0), (1, 90), (1, 100), (0, 90)], Tiered, Loading, 0, Some(Purge(1..3))),
            (&mostly_clean, Leveled, Idle, 0, Some(Purge(1..2))),
            (&mostly_clean, Leveled, Loading, 0, None),
            (&[(0, 100)], Leveled, Idle, 1000, Some(Purge(0..1))),
        ];
        for (tables, style, mode, min_bytes, expected) in cases {
            let thresholds =
                GarbageThresholds { style, mode, overwrite_table_bytes: None, min_bytes };
            let action = pick_garbage_action(&create_estimate(tables), thresholds);
            assert_eq!(action, expected, "{tables:?}, {style:?}, {mode:?}, {min_bytes}");
        }
    }

    #[test]
    fn overwrites_start_a_merge_earlier_if_the_tables_are_large() {
        let pick = |table_count, overwrite_table_bytes| {
            let thresholds = GarbageThresholds {
                style: Leveled,
                mode: Loading,
                overwrite_table_bytes,
                min_bytes: 0,
            };
            pick_garbage_action(&create_estimate(&vec![(0, 20); table_count]), thresholds)
        };
        assert_eq!(
            [pick(2, None), pick(2, Some(100)), pick(50, Some(10))],
            [None, Some(MergeAllRuns), None]
        );
    }

    #[test]
    fn overwrites_split_large_tables_that_a_merge_would_keep_until_its_end() {
        let pick = |garbage_bytes, table_bytes| {
            let overwrite_table_bytes = Some(table_bytes);
            let thresholds = GarbageThresholds {
                style: Leveled,
                mode: Loading,
                overwrite_table_bytes,
                min_bytes: 0,
            };
            pick_garbage_action(
                &create_estimate(&[2, 1, 0].map(|run| (run, garbage_bytes))),
                thresholds,
            )
        };
        assert_eq!([pick(10, 10), pick(1, 10), pick(10, 50)], [Some(Purge(2..3)), None, None]);
        assert_eq!(pick(40, 10), Some(MergeAllRuns));
    }
}
