//! Commits: an edit becomes durable, gets its filters, and is published to readers.

use std::sync::Arc;

use tamis_filters::budget::ProbeContext;

use super::Store;
use super::scheduler::Task;
use crate::base::error::Result;
use crate::base::options::FilterBudget;
use crate::filter::filter_set::{PendingTableFilters, RouteUpdates};
use crate::filter::service::RebalanceMode;
use crate::fs::file_name::FileName;
use crate::memtable::Memtable;
use crate::version::edit::{EditOperation, VersionEdit};
use crate::version::settings::StoreSettings;
use crate::version::version_set::VersionChange;

/// An edit with what the other components need to follow it.
#[derive(Default)]
pub(super) struct Commit<'a> {
    pub edit: VersionEdit,
    /// The filters of the edit's new tables.
    pub filters: Vec<PendingTableFilters>,
    /// The runs that the new tables inherit weights from. If empty, all runs of their keyspace.
    pub source_run_ids: &'a [u64],
    /// The memtables that the new tables replace.
    pub flushed: &'a [(u32, Arc<Memtable>)],
}

impl From<EditOperation> for Commit<'_> {
    fn from(operation: EditOperation) -> Self {
        Self { edit: operation.into(), ..Self::default() }
    }
}

impl Store {
    /// Its time follows the size of the edit, plus a copy of the table list of each run that changes.
    /// A read-only store changes in memory.
    pub(super) fn commit(
        &self,
        Commit { edit, filters, source_run_ids, flushed }: Commit,
    ) -> Result<()> {
        let new_tables: Vec<_> = (edit.new_files.iter().filter(|_| source_run_ids.is_empty()))
            .map(|file| {
                (file.recovery_metadata().keyspace_id, file.stored_bytes(), file.entry_count())
            })
            .collect();
        let commit_guard = self.commit_lock.lock();
        let change = self.log_and_apply(edit)?;
        let needs_repair = self.publish_change(&change, filters, source_run_ids, |routes| {
            self.reader.publish_version(&change.version, &change.keyspace_ids, routes, flushed)
        })?;
        let previous_version = self.compaction_queue.lock().apply_change(&change);
        let mut reviews = self.reclaimer.queue.lock();
        change.keyspace_ids.iter().for_each(|&id| reviews.record_change(id));
        for (id, bytes, entry_count) in new_tables {
            change
                .version
                .keyspaces
                .get(id)
                .inspect(|keyspace| reviews.record_flush(keyspace, bytes, entry_count));
        }
        drop((reviews, commit_guard));

        self.scheduler.notify_progress();
        if !change.keyspace_ids.is_empty() && self.check_open().is_ok() {
            self.scheduler.request_task(Task::Compaction);
        }
        if needs_repair {
            self.scheduler.request_task(Task::FilterMaintenance);
        }
        // Unless a reader still uses it, this deletes the retired tables.
        drop(previous_version);
        for number in change.retired_logs {
            self.unsynced_logs.close_logs_through(number);
            self.tables.directory.discard_file(&self.tables.directory.path(FileName::Log(number)));
        }
        if !change.retired_tables.is_empty() || !flushed.is_empty() {
            self.reset_backoff(Task::Flush);
            self.reset_backoff(Task::Compaction);
        }
        if flushed.is_empty() {
            self.check_disk_space();
        }
        Ok(())
    }

    /// Loads the filters of `change` and calls `publish` with their routes. Returns whether filter
    /// maintenance is due. The caller holds `commit_lock`.
    pub(super) fn publish_change(
        &self,
        change: &VersionChange,
        filters: Vec<PendingTableFilters>,
        source_run_ids: &[u64],
        publish: impl FnOnce((RouteUpdates, Arc<ProbeContext>)),
    ) -> Result<bool> {
        self.halt_on_failure(|| {
            let mut set = self.filters.set.lock();
            let has_new_settings = set.version().settings != change.version.settings;
            set.apply_change(change, filters, source_run_ids);
            let routes =
                if has_new_settings { set.rebuild_stale_routes() } else { set.load_new_filters() };
            publish((routes, set.probe_context()));
            if has_new_settings {
                set.rebalance_and_publish(&*self.filters.publish);
            }
            Ok(has_new_settings || set.needs_repair())
        })
    }

    /// Writes `edit` to the manifest. That is a whole commit if the edit changes no keyspace or setting
    /// and retires no log.
    pub(super) fn log_and_apply(&self, edit: VersionEdit) -> Result<VersionChange> {
        let mut versions = self.versions.lock();
        if !self.options.read_only {
            self.check_not_halted()?;
        }
        let result = self.halt_unless_exhausted(|| versions.log_and_apply(edit));
        result.inspect_err(|error| {
            if versions.has_failed() {
                self.halt(error)
            }
        })
    }

    pub fn set_filter_budget(&self, filter_budget: FilterBudget) -> Result<()> {
        filter_budget.validate()?;
        self.filters.finish_loading(false);
        let settings = StoreSettings {
            filter_budget,
            is_filter_budget_set: true,
            ..self.versions.lock().current().settings
        };
        self.commit(EditOperation::SetSettings(settings).into())
    }

    pub fn fix_range_filter_share(&self, share: Option<f64>) {
        self.filters.set.lock().fix_range_share(share);
    }

    pub fn disable_live_reallocation(&self) {
        self.filters.trigger.ignore_reads();
    }

    /// Divides the budget among all filters. It publishes routes only.
    pub fn rebalance_filters(&self, mode: RebalanceMode) {
        if self.filters.tracker.limit_bytes().is_some() {
            self.report_cache_bytes();
        }
        if self.filters.rebalance_filters(mode) {
            self.scheduler.request_task(Task::FilterMaintenance);
        }
    }
}
