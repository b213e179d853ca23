//! The compactions that are due, indexed so that picking one does not visit every keyspace.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::ops::Range;
use std::sync::Arc;

use super::deleted_tables::remove_deleted_tables;
use super::mode::CompactionMode;
use super::picker::{MIN_DEFERRED_BYTES, MergePolicy, estimate_sizes, pick_runs};
use crate::version::edit::EditOperation;
use crate::version::version_set::VersionChange;
use crate::version::{KeyspaceVersion, Version};

/// Writers stall while a keyspace has this many runs and a compaction is due. A load alone reaches 17.
const MAX_KEYSPACE_RUNS: usize = 30;
/// From this many runs in all keyspaces together, writers stall while any compaction is due. A table
/// takes three or four of the 65,530 memory maps that Linux allows a process.
const MAX_STORE_RUNS: usize = 8192;
/// From this many on, compaction keeps the runs few whatever the style, so that stalls are rare.
const REDUCED_STORE_RUNS: usize = MAX_STORE_RUNS / 4 * 3;

/// Merging this many runs gains only readers anything, so it waits for them.
const MAX_UNREAD_RUNS: usize = 6;

/// Consecutive runs of one keyspace that should be compacted.
pub(crate) struct DueCompaction {
    pub keyspace: Arc<KeyspaceVersion>,
    pub run_indexes: Range<usize>,
    pub input_bytes: u64,
}

pub(crate) struct CompactionQueue {
    version: Version,
    table_bytes: u64,
    /// For each mode, the input bytes and keyspace id of each compaction that is due.
    due: [BTreeSet<(u64, u32)>; CompactionMode::ALL.len()],
    /// By keyspace id, its input bytes in each of `due`.
    due_bytes: HashMap<u32, [Option<u64>; CompactionMode::ALL.len()]>,
    /// By keyspace id, the newest run that an unfinished job reads. No new job takes it or older ones.
    busy_run_ids: HashMap<u32, u64>,
    /// The keyspaces that stall writers: always, and while the store has too many runs.
    over_keyspace_limit: HashSet<u32>,
    reducible: HashSet<u32>,
    /// By keyspace id, a run id and the bytes that newer runs may have while `paces_writes`.
    flush_allowances: HashMap<u32, (u64, u64)>,
    /// Whether the store is being overwritten, so that writers must not outrun a merge of all runs or a purge.
    pub paces_writes: bool,
    /// Whether there has been a scan since the store was opened, or one is expected.
    is_scanned: bool,
    /// The keyspaces with range tombstones that have changed since they were last examined.
    with_range_tombstones: BTreeSet<u32>,
}

impl CompactionQueue {
    pub fn new(version: Version, table_bytes: u64) -> Self {
        let (due, due_bytes, busy_run_ids, over_keyspace_limit, reducible) = Default::default();
        let mut queue = Self {
            version,
            table_bytes,
            due,
            due_bytes,
            busy_run_ids,
            over_keyspace_limit,
            reducible,
            flush_allowances: HashMap::new(),
            paces_writes: false,
            is_scanned: false,
            with_range_tombstones: BTreeSet::new(),
        };
        queue.update_all_keyspaces();
        queue
    }

    /// Returns the previous version, whose release can delete files.
    pub fn apply_change(&mut self, change: &VersionChange) -> Version {
        let previous = std::mem::replace(&mut self.version, change.version.clone());
        change.keyspace_ids.iter().for_each(|&id| self.update_keyspace(id));
        previous
    }

    /// Ends the lazy merging of [`MergePolicy::new`].
    pub fn expect_scans(&mut self) {
        if !std::mem::replace(&mut self.is_scanned, true) {
            self.update_all_keyspaces();
        }
    }

    fn update_all_keyspaces(&mut self) {
        let ids: Vec<u32> = self.version.keyspaces.values().map(|keyspace| keyspace.id).collect();
        ids.into_iter().for_each(|id| self.update_keyspace(id));
    }

    pub fn version(&self) -> &Version {
        &self.version
    }

    pub fn get_keyspace(&self, id: u32) -> Option<Arc<KeyspaceVersion>> {
        self.version.keyspaces.get(id).cloned()
    }

    /// Sets the id of the newest run of a keyspace that an unfinished job reads, and its flush allowance.
    pub fn set_busy_run(
        &mut self,
        keyspace_id: u32,
        run_id: Option<u64>,
        flush_allowance: Option<(u64, u64)>,
    ) {
        self.flush_allowances.remove(&keyspace_id);
        self.flush_allowances.extend(flush_allowance.map(|allowance| (keyspace_id, allowance)));
        self.busy_run_ids.remove(&keyspace_id);
        self.busy_run_ids.extend(run_id.map(|run_id| (keyspace_id, run_id)));
        self.update_keyspace(keyspace_id);
    }

    /// Returns the smallest compaction that is due. Unless the store `is_read`, a few runs are left as
    /// they are.
    pub fn find_smallest(&self, mode: CompactionMode, is_read: bool) -> Option<DueCompaction> {
        let has_many_runs = self.version.run_count >= REDUCED_STORE_RUNS;
        let mode = if has_many_runs { CompactionMode::RunLimitExceeded } else { mode };
        let due = &self.due[mode as usize];
        let mut sums = due.iter().rev().scan(0, |sum, (input_bytes, _)| {
            *sum += input_bytes;
            Some(*sum)
        });
        let may_defer = !is_read && !has_many_runs && sums.any(|sum| sum >= MIN_DEFERRED_BYTES);
        let is_deferred = |&(_, id): &(u64, u32)| {
            let run_count = self.version.keyspaces.get(id).map_or(0, |k| k.runs.len());
            may_defer && run_count <= MAX_UNREAD_RUNS
        };
        let &(_, id) = due.iter().find(|due| !is_deferred(due))?;
        self.pick_compaction(id, mode, self.busy_run_ids.get(&id).copied())
    }

    /// Returns the next edit that removes tables which range tombstones cover, if one is due.
    pub fn take_table_removal(&mut self) -> Option<Vec<EditOperation>> {
        // A keyspace stays listed until nothing is left to remove, so a failed edit is retried.
        while let Some(&id) = self.with_range_tombstones.first() {
            let operations = self.version.keyspaces.get(id).map(|k| remove_deleted_tables(k));
            if operations.as_ref().is_some_and(|operations| !operations.is_empty()) {
                return operations;
            }
            self.with_range_tombstones.remove(&id);
        }
        None
    }

    /// Whether writers must wait for compaction before they add a run.
    pub fn should_stall_writes(&self) -> bool {
        let is_over_allowance = |(&id, &(run_id, max_bytes)): (&u32, &(u64, u64))| {
            let runs =
                self.version.keyspaces.get(id).into_iter().flat_map(|keyspace| &keyspace.runs);
            runs.filter(|run| run.id > run_id).map(|run| run.live_bytes).sum::<u64>() > max_bytes
        };
        !self.over_keyspace_limit.is_empty()
            || self.paces_writes && self.flush_allowances.iter().any(is_over_allowance)
            || self.version.run_count >= MAX_STORE_RUNS && !self.reducible.is_empty()
    }

    fn pick_compaction(
        &self,
        id: u32,
        mode: CompactionMode,
        busy_run_id: Option<u64>,
    ) -> Option<DueCompaction> {
        let keyspace = self.version.keyspaces.get(id)?;
        let free_count = keyspace.runs.partition_point(|run| Some(run.id) > busy_run_id);
        let sizes = estimate_sizes(&keyspace.runs[..free_count]);
        let policy = MergePolicy::new(keyspace, self.version.settings.compaction, self.is_scanned);
        let run_indexes = pick_runs(&sizes, policy, mode, self.table_bytes as f64)?;
        let input_bytes = keyspace.runs[run_indexes.clone()].iter().map(|run| run.live_bytes).sum();
        Some(DueCompaction { keyspace: Arc::clone(keyspace), run_indexes, input_bytes })
    }

    fn update_keyspace(&mut self, id: u32) {
        if self
            .version
            .keyspaces
            .get(id)
            .is_some_and(|keyspace| keyspace.range_tombstones.is_some())
        {
            self.with_range_tombstones.insert(id);
        }
        let busy_run_id = self.busy_run_ids.get(&id).copied();
        let new_bytes = CompactionMode::ALL
            .map(|mode| Some(self.pick_compaction(id, mode, busy_run_id)?.input_bytes));
        let old_bytes = self.due_bytes.remove(&id).unwrap_or_default();
        for ((due, old), new) in self.due.iter_mut().zip(old_bytes).zip(new_bytes) {
            old.inspect(|&bytes| _ = due.remove(&(bytes, id)));
            due.extend(new.map(|bytes| (bytes, id)));
        }
        if new_bytes.iter().any(Option::is_some) {
            self.due_bytes.insert(id, new_bytes);
        }
        let run_count = self.version.keyspaces.get(id).map_or(0, |keyspace| keyspace.runs.len());
        let is_due = |mode| self.pick_compaction(id, mode, None).is_some();
        let is_over_limit = run_count >= MAX_KEYSPACE_RUNS && is_due(CompactionMode::Loading);
        let is_reducible = is_due(CompactionMode::RunLimitExceeded);
        for (set, is_member) in
            [(&mut self.over_keyspace_limit, is_over_limit), (&mut self.reducible, is_reducible)]
        {
            _ = if is_member { set.insert(id) } else { set.remove(&id) };
        }
    }
}
