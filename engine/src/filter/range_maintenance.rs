//! Builds and deletes the range filters of tables that stay as they are.

use std::sync::Arc;

use tamis_filters::range::RangeDesign;

use super::maintenance::{MaintenanceContext, split_into_batches};
use super::range_design::{MAX_DESIGN_BYTES, select_range_design};
use super::range_schedule::{RangeTrial, get_required_design};
use super::service::FilterService;
use crate::base::error::{Error, Result};
use crate::base::events::Event;
use crate::version::table_file::TableFile;

/// A design is built only if it is expected to pass at most this share of the empty scans.
const MAX_USEFUL_RATE: f64 = 0.75;
/// More than the header of any range filter takes in memory.
const HEADER_ALLOWANCE_BYTES: u64 = 1024;
/// Under a memory limit, selecting a design takes at most this fraction of it.
const DESIGN_MEMORY_DIVISOR: u64 = 4;

impl FilterService {
    /// Deletes the files of the range filters that have been removed. The caller holds the rebuild lock.
    pub(super) fn delete_obsolete_filter_files(&self) {
        let (names, directory) =
            (self.set.lock().take_obsolete_files(), &self.files.tables.directory);
        for name in names.into_iter().filter(|_| !self.is_read_only) {
            directory.discard_file(&directory.path(name));
        }
    }

    /// Builds the range filters that a fixed prefix length requires of the tables with these numbers.
    pub(super) fn repair_range_filters(
        &self,
        numbers: &[u64],
        context: MaintenanceContext,
    ) -> Result<()> {
        let set = self.set.lock();
        let builds = numbers.iter().filter_map(|number| {
            let table = set.registry.tables.get(number)?;
            let settings = &set.version().keyspaces.get(table.keyspace_id)?.settings;
            Some((*number, get_required_design(settings)?))
        });
        let builds: Vec<_> = builds.collect();
        drop(set);
        self.rebuild_range_filters(&builds, context)
    }

    /// Drops unused range filters, or else builds those that wasted scan probes have paid for. Returns
    /// whether either was due.
    pub(super) fn adapt_range_filters(&self, context: MaintenanceContext) -> Result<bool> {
        let mut set = self.set.lock();
        if set.remove_unused_range_filters() {
            set.rebalance_and_publish(&*self.publish);
            return Ok(true);
        }
        // A read-only store would have to keep all planes in memory.
        let may_build = !self.is_read_only || self.tracker.limit_bytes().is_none();
        let Some(trial) = may_build.then(|| set.start_range_trial()).flatten() else {
            return Ok(false);
        };
        drop(set);

        let (design, mut builds) = (self.select_trial_design(&trial), Vec::new());
        let mut set = self.set.lock();
        for table in &trial.tables {
            let state = set.registry.tables.get(&table.number);
            let has_filter = state.is_some_and(|state| state.range_filter.is_some());
            let useful =
                design.as_ref().filter(|design| is_useful(design, table, trial.bits_per_key));
            builds.extend(useful.map(|design| (table.number, design.clone())));
            if has_filter || useful.is_none() {
                set.increase_range_backoff(table.number);
            }
            if has_filter && useful.is_none() && design.is_some() {
                set.remove_range_filter(table.number);
                set.rebalance_and_publish(&*self.publish);
            }
        }
        drop((set, trial));
        self.rebuild_range_filters(&builds, context).map(|()| true)
    }

    fn select_trial_design(&self, trial: &RangeTrial) -> Option<RangeDesign> {
        let limit_bytes = self.tracker.limit_bytes().unwrap_or(u64::MAX);
        let max_bytes = MAX_DESIGN_BYTES.min(limit_bytes / DESIGN_MEMORY_DIVISOR);
        let _reservation = self.try_reserve_memory(max_bytes).ok()?;
        let sample = trial.routes.samples.empty_scans.copy_keys();
        select_range_design(&trial.run, &sample, trial.bits_per_key, max_bytes)
    }

    /// A table that is corrupt, or too large for the memory limit, is reported and keeps what it has.
    fn rebuild_range_filters(
        &self,
        builds: &[(u64, RangeDesign)],
        context: MaintenanceContext,
    ) -> Result<()> {
        for batch in split_into_batches(builds) {
            let mut built = Vec::new();
            for (number, design) in batch {
                (context.check_cancelled)()?;
                let table =
                    self.set.lock().registry.tables.get(number).map(|t| Arc::clone(&t.file));
                match table.map(|table| self.build_range_filter(&table, design, 0)) {
                    Some(Err(error @ (Error::Corrupt { .. } | Error::InvalidArgument(_)))) => {
                        let (path, cause) = (self.files.get_range_path(*number), error.to_string());
                        self.events.record_event(Event::FilterUnusable { path, cause });
                        self.set.lock().increase_range_backoff(*number);
                    }
                    result => built.extend(result.transpose()?.map(|filter| (*number, filter))),
                }
            }
            let mut set = self.set.lock();
            built
                .iter()
                .for_each(|(number, filter)| set.install_range_filter(*number, filter.clone()));
            set.rebalance_and_publish(&*self.publish);
            for (number, _) in built {
                set.reset_repair_count(number, |table| table.range_filter.is_some());
            }
        }
        Ok(())
    }
}

fn is_useful(design: &RangeDesign, table: &TableFile, bits_per_key: f64) -> bool {
    let layout = design.estimate_layout(table.entry_count());
    // A small table can get more than the mean, and its header must not decide the outcome.
    let bytes = (bits_per_key * table.entry_count() as f64 / 8.0) as u64 + HEADER_ALLOWANCE_BYTES;
    layout.pass_rate(bytes) <= MAX_USEFUL_RATE
}
