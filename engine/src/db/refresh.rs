//! A read-only store catches up with its writer: first at opening, then in each refresh.
//!
//! A state is the tables of one manifest plus a prefix of its logs. Readers switch to the next one
//! in one of two ways:
//!
//! - If the logs continue what the memtables hold, batches are inserted as a writer inserts them. The
//!   new version then replaces memtables with tables, which changes no entry.
//! - Otherwise the batches go to new memtables, which are published in one step with the version.

use std::cell::RefCell;
use std::collections::BTreeSet;

use super::Store;
use super::scheduler::Task;
use crate::base::error::{Error, Result};
use crate::filter::service::RebalanceMode;
use crate::fs::file_name::FileName;
use crate::version::manifest::{LogRecord, Manifest};
use crate::version::manifest_file::LoadedManifest;
use crate::version::recovery::{LogReplayer, READ_ONLY_ATTEMPTS, create_busy_error};
use crate::version::version_set::VersionChange;
use crate::wal::LogPosition;
use crate::write::buffer::WriteBuffer;
use crate::write::follower::{LogFollower, LogUpdate};

/// A log's records are in memory once as they were read, and twice as [`Store::count_replayed_bytes`]
/// counts their memtables.
const MEMORY_PER_LOG_BYTE: u64 = 3;
/// Filters and indexes are resized once the memtables have changed by this fraction of the limit.
const REBALANCE_LIMIT_DIVISOR: u64 = 64;

/// What a read-only store has read of the writer's files.
pub(super) struct Follower {
    /// As stored, without the reader's own settings.
    stored: LoadedManifest,
    logs: LogFollower,
    /// The memory of the memtables when it was last taken from filters and indexes.
    rebalanced_bytes: u64,
}

impl Store {
    /// Inserts the batches of `logs`, which `stored` names, into memtables.
    pub(super) fn start_following(
        &self,
        stored: LoadedManifest,
        logs: Vec<(LogRecord, Vec<u8>)>,
    ) -> Result<()> {
        let (directory, identity) = (&self.tables.directory, &self.tables.identity);
        let buffer = WriteBuffer::new(self.reader.hasher, self.options.write_buffer_bytes);
        let mut follower = LogFollower::new(buffer);
        let mut replayer = LogReplayer::new(directory, identity);
        for (record @ LogRecord { number, .. }, bytes) in logs {
            let path = directory.path(FileName::Log(number));
            let start = LogPosition::at_start(&bytes, &path, identity.get_file_identity(number))?;
            let end = replayer.replay_next(record, &bytes, |keyspace_id, payload| {
                let position = (number, start.after_batch(&bytes, 0, payload));
                self.insert_visibly(&mut follower, position, (keyspace_id, payload));
                Ok(())
            })?;
            self.report_dropped_end(number, end);
        }
        *self.follower.lock() = Some(Follower { stored, logs: follower, rebalanced_bytes: 0 });
        Ok(())
    }

    fn insert_visibly(
        &self,
        logs: &mut LogFollower,
        position: (u64, LogPosition),
        batch: (u32, &[u8]),
    ) {
        let sequence = self.reader.sequence() + 1;
        logs.insert_batch(position, batch, sequence, |id, new| {
            self.reader.publish_memtable(id, new)
        });
        self.reader.publish_sequence(sequence);
    }

    /// After an error the store has the state that it had before.
    pub fn refresh(&self) -> Result<()> {
        let mut guard = self.follower.lock();
        let Some(follower) = &mut *guard else { return Ok(()) };
        self.catch_up(follower)?;
        let Some(limit_bytes) = self.filters.tracker.limit_bytes() else { return Ok(()) };
        let bytes = self.count_replayed_bytes();
        if bytes.abs_diff(follower.rebalanced_bytes) > limit_bytes / REBALANCE_LIMIT_DIVISOR {
            follower.rebalanced_bytes = bytes;
            // A rebalance calls a hook.
            drop(guard);
            self.rebalance_filters(RebalanceMode::Always);
        }
        Ok(())
    }

    fn catch_up(&self, follower: &mut Follower) -> Result<()> {
        let directory = &self.tables.directory;
        let mut update = follower.stored.read_update(directory)?;
        for _ in 0..READ_ONLY_ATTEMPTS {
            let target = update.as_ref().unwrap_or(&follower.stored);
            self.check_same_history(&follower.stored.manifest, &target.manifest)?;
            let logs = follower.logs.read_update(&self.tables, &target.manifest.logs);
            let mut later = target.read_update(directory)?;
            // The last batches may follow the creation or the drop of a keyspace.
            if later
                .as_ref()
                .is_none_or(|later| later.manifest.has_same_keyspaces(&target.manifest))
            {
                let changed = update.as_ref().map(|update| &update.manifest);
                let Err(error) = logs.and_then(|logs| self.apply_update(follower, changed, logs))
                else {
                    update.into_iter().for_each(|update| follower.stored = update);
                    return Ok(());
                };
                // Unless the manifest has changed, the writer has not retired a file.
                let target = update.as_ref().unwrap_or(&follower.stored);
                later = target.read_update(directory)?.filter(|l| l.manifest != target.manifest);
                later.as_ref().ok_or(error)?;
            }
            update = later;
        }
        Err(create_busy_error("refresh", directory))
    }

    fn check_same_history(&self, old: &Manifest, new: &Manifest) -> Result<()> {
        if old.identity == new.identity && old.edit_count <= new.edit_count {
            return Ok(());
        }
        let reason =
            "it has been replaced by an older one, or by that of another store: open it again";
        Err(Error::corrupt(&self.tables.directory.path(FileName::Manifest), 0, reason))
    }

    /// Switches to `logs`, and to `manifest` if that has changed. Nothing fails after the first change.
    fn apply_update(
        &self,
        follower: &mut Follower,
        manifest: Option<&Manifest>,
        LogUpdate { tails, is_restart }: LogUpdate,
    ) -> Result<()> {
        let Follower { stored: LoadedManifest { manifest: previous, .. }, logs, .. } = follower;
        let (tracker, log_bytes) =
            (&self.filters.tracker, tails.iter().map(|(_, t)| t.size_bytes()));
        if let Some(limit_bytes) = tracker.limit_bytes() {
            tracker.check_limit(limit_bytes, MEMORY_PER_LOG_BYTE * log_bytes.sum::<u64>())?;
        }
        let batches = tails.iter().flat_map(|(number, tail)| {
            tail.batches().map(|(id, payload, position)| ((*number, position), (id, payload)))
        });
        if manifest.is_none() && !is_restart {
            batches.for_each(|(position, batch)| self.insert_visibly(logs, position, batch));
            return Ok(());
        }

        let manifest = manifest.unwrap_or(previous);
        let commit_guard = self.commit_lock.lock();
        let mut versions = self.versions.lock();
        let merged = versions.merge_settings(manifest, previous, &self.options);
        let change = versions.catch_up(merged)?;
        drop(versions);
        let has_usable_filters = manifest.settings.keyed_hash == change.version.settings.keyed_hash;
        let filters = self.filters.open_new_filters(&change, has_usable_filters);

        let mut changed_ids = logs.retain_logs(if is_restart { &[] } else { &manifest.logs });
        changed_ids.extend(&change.keyspace_ids);
        let mut sequence = None;
        if logs.is_within(&manifest.logs) && manifest.has_same_keyspaces(previous) {
            batches.for_each(|(position, batch)| self.insert_visibly(logs, position, batch));
        } else {
            if tails.iter().any(|(_, tail)| tail.size_bytes() > 0) {
                logs.start_layer();
            }
            let (written_ids, last) =
                (RefCell::new(&mut changed_ids), sequence.insert(self.reader.sequence()));
            for (position, batch) in batches {
                *last += 1;
                logs.insert_batch(position, batch, *last, |id, _| {
                    written_ids.borrow_mut().insert(id);
                    change.version.keyspaces.get(id).is_some()
                });
            }
        }
        // No memtable of the current view has entries up to it that were not visible already.
        sequence.inspect(|&sequence| self.reader.publish_sequence(sequence));
        let needs_repair = self.publish_change(&change, filters, &[], |routes| {
            let memtables = changed_ids.iter().map(|&id| (id, logs.get_memtables(id)));
            self.reader.publish_refresh(&change.version, &change.keyspace_ids, routes, memtables);
        })?;
        self.update_keyspace_names(previous, &change);
        let previous_version = self.compaction_queue.lock().apply_change(&change);
        drop((commit_guard, previous_version));
        if needs_repair {
            self.scheduler.request_task(Task::FilterMaintenance);
        }
        Ok(())
    }

    fn update_keyspace_names(&self, previous: &Manifest, change: &VersionChange) {
        let (mut ids, changed_ids) =
            (self.keyspace_ids.write(), BTreeSet::from_iter(&change.keyspace_ids));
        for keyspace in
            previous.keyspaces.iter().filter(|keyspace| changed_ids.contains(&keyspace.id))
        {
            ids.remove(&*keyspace.name);
        }
        let keyspaces = changed_ids.into_iter().filter_map(|&id| change.version.keyspaces.get(id));
        ids.extend(keyspaces.map(|keyspace| (keyspace.name.clone(), keyspace.id)));
    }
}
