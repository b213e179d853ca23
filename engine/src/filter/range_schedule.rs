//! Decides which tables get a range filter, get another one, or lose theirs.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use tamis_filters::budget::RangeFilterRole;
use tamis_filters::range::RangeDesign;

use super::filter_set::FilterSet;
use super::range_file::RangeFilterFile;
use super::registry::TableFilterState;
use super::routes::{Routes, scan_counter};
use crate::base::options::PrefixLength;
use crate::fs::file_name::FileName;
use crate::version::KeyspaceVersion;
use crate::version::run::Run;
use crate::version::settings::KeyspaceSettings;
use crate::version::table_file::TableFile;

/// The expected time to select the design of a run, and then for each table to read it, build its filter
/// and write the file.
const DESIGN_NANOS: f64 = 10e6;
const FILE_NANOS: f64 = 1e6;
const BUILD_NANOS_PER_KEY: f64 = 60.0;
const READ_NANOS_PER_BYTE: f64 = 0.1;
/// Each refusal or new design doubles the wasted time that the next attempt needs, up to this many times.
const MAX_BACKOFF_COUNT: u32 = 4;
/// A range filter stores no more planes than this.
const MAX_BITS_PER_KEY: f64 = 24.0;
/// Scans count as seeks while at most this fraction of a sample of at least `MIN_STARTED_SCANS` goes past
/// the first entry. Each of those pays for a second seek.
const CONTINUED_SCAN_DIVISOR: u64 = 4;
const MIN_STARTED_SCANS: u64 = 64;
/// Seeks leave runs out only if a probe can take this long. Cached runs are searched sooner together than
/// their filters are queried in turn.
const MIN_COLD_SEEK_NANOS: f64 = 4000.0;
/// Fewer sampled scans than this say too little about the next ones.
const MIN_SAMPLED_SCANS: usize = 128;

/// The design that every table of a keyspace with these settings must have.
pub(super) fn get_required_design(settings: &KeyspaceSettings) -> Option<RangeDesign> {
    match settings.prefix_length {
        PrefixLength::Fixed(bytes) => Some(RangeDesign::for_prefixes(bytes)),
        PrefixLength::Auto | PrefixLength::Off => None,
    }
}

/// The tables of one run whose wasted scan probes have paid for range filters.
pub(super) struct RangeTrial {
    pub run: Arc<Run>,
    pub routes: Arc<Routes>,
    pub tables: Vec<Arc<TableFile>>,
    /// The size that the design is chosen for.
    pub bits_per_key: f64,
}

impl TableFilterState {
    pub(super) fn lacks_required_range_filter(&self, settings: &KeyspaceSettings) -> bool {
        let design = self.range_filter.as_ref().map(RangeFilterFile::design);
        get_required_design(settings).is_some_and(|required| design != Some(&required))
    }

    /// What is left of `avoidable_nanos` after a build. Negative if it does not pay for one.
    fn compute_surplus_nanos(&self, avoidable_nanos: f64) -> f64 {
        let build_nanos = FILE_NANOS
            + BUILD_NANOS_PER_KEY * self.file.entry_count() as f64
            + READ_NANOS_PER_BYTE * self.file.file_bytes() as f64;
        avoidable_nanos / f64::from(1 << self.range_backoff_count) - build_nanos
    }
}

impl FilterSet {
    /// Gives a registered table a range filter, which the next load or rebalance sizes.
    pub(super) fn install_range_filter(&mut self, number: u64, filter: RangeFilterFile) {
        let Some(table) = self.registry.tables.get_mut(&number) else { return };
        let keyspace = self.registry.version.keyspaces.get(table.keyspace_id);
        let role = match keyspace.map(|keyspace| keyspace.settings.prefix_length) {
            Some(PrefixLength::Auto) => RangeFilterRole::Optional,
            Some(PrefixLength::Fixed(_)) => RangeFilterRole::Required,
            Some(PrefixLength::Off) | None => return self.remove_range_filter(number),
        };
        self.manager.set_range_filter(number, filter.outline.clone(), role);
        table.range_filter = Some(filter);
        let keyspace = self.registry.keyspaces.entry(table.keyspace_id);
        keyspace.and_modify(|keyspace| keyspace.has_had_range_filter = true);
        self.update_table_metadata(number);
    }

    /// Frees a table's range filter. The next maintenance deletes its file.
    pub(super) fn remove_range_filter(&mut self, number: u64) {
        self.registry.tables.entry(number).and_modify(|table| table.range_filter = None);
        self.manager.remove_range_filter(number);
        self.obsolete_files.push(FileName::RangeFilter(number));
        self.needs_repair = true;
        self.update_table_metadata(number);
        self.registry.mark_table_stale(number);
    }

    /// Applies a new [`PrefixLength`]. Filters of another design stay in use until they are replaced.
    pub(super) fn reinstall_range_filters(&mut self, keyspace: &KeyspaceVersion) {
        self.needs_repair = true;
        for number in keyspace.tables().map(|(_, table)| table.file.number) {
            if let Some(filter) =
                self.registry.tables.get(&number).and_then(|t| t.range_filter.clone())
            {
                self.install_range_filter(number, filter);
            }
        }
    }

    /// Removes the optional range filters that have stopped saving time. Returns whether there were any.
    pub(super) fn remove_unused_range_filters(&mut self) -> bool {
        let (keyspaces, manager) = (&self.registry.version.keyspaces, &self.manager);
        let unused = self.registry.tables.iter_mut().filter_map(|(&number, table)| {
            let is_unused = table.range_filter.is_some()
                && manager.get_range_filter_benefit(number).is_unused
                && keyspaces.get(table.keyspace_id)?.settings.prefix_length == PrefixLength::Auto;
            is_unused.then(|| table.range_backoff_count = 0).and(Some(number))
        });
        let numbers: Vec<u64> = unused.collect();
        numbers.iter().for_each(|&number| self.remove_range_filter(number));
        !numbers.is_empty()
    }

    /// Returns a run whose scans have wasted more time than its range filters take to build. Its tables
    /// start to count that time anew.
    pub(super) fn start_range_trial(&mut self) -> Option<RangeTrial> {
        let trial = self.version().keyspaces.values().find_map(|k| self.find_range_trial(k))?;
        trial.tables.iter().for_each(|table| self.manager.reset_avoidable_time(table.number));
        Some(trial)
    }

    fn find_range_trial(&self, keyspace: &KeyspaceVersion) -> Option<RangeTrial> {
        let routes = &self.registry.keyspaces.get(&keyspace.id)?.routes;
        let max_bytes = self.manager.get_max_range_bytes();
        if keyspace.settings.prefix_length != PrefixLength::Auto
            || max_bytes == 0
            || routes.samples.empty_scans.len() < MIN_SAMPLED_SCANS
        {
            return None;
        }
        keyspace.runs.iter().find_map(|run| {
            let (mut tables, mut surplus_nanos) = (Vec::new(), 0.0);
            for table in run.tables.iter().filter_map(|t| self.registry.tables.get(&t.file.number))
            {
                let benefit = self.manager.get_range_filter_benefit(table.file.number);
                let nanos = table.compute_surplus_nanos(benefit.avoidable_nanos);
                if nanos > 0.0 {
                    tables.push(Arc::clone(&table.file));
                    surplus_nanos += nanos;
                }
            }
            (surplus_nanos >= DESIGN_NANOS).then(|| RangeTrial {
                run: Arc::clone(run),
                routes: Arc::clone(routes),
                tables,
                bits_per_key: (8.0 * max_bytes as f64 / self.version().entry_count as f64)
                    .min(MAX_BITS_PER_KEY),
            })
        })
    }

    /// Tells the scans of each keyspace whether to expect that they end at their first entry.
    pub(super) fn update_seek_modes(&mut self) {
        for (&id, keyspace) in &mut self.registry.keyspaces {
            let counts = keyspace.routes.scan_counters.sum_counters();
            let counts =
                [scan_counter::STARTED, scan_counter::CONTINUED].map(|index| counts[index]);
            let [started, continued] =
                [0, 1].map(|i| counts[i].saturating_sub(keyspace.collected_seek_counts[i]));
            if started >= MIN_STARTED_SCANS {
                keyspace.collected_seek_counts = counts;
                let mut tables =
                    self.registry.version.keyspaces.get(id).into_iter().flat_map(|k| k.tables());
                let has_cold_seeks = continued <= started / CONTINUED_SCAN_DIVISOR
                    && tables.any(|(_, table)| {
                        self.manager.get_range_filter_benefit(table.file.number).probe_nanos
                            >= MIN_COLD_SEEK_NANOS
                    });
                keyspace.routes.samples.has_cold_seeks.store(has_cold_seeks, Relaxed);
            }
        }
    }

    pub fn fix_range_share(&mut self, share: Option<f64>) {
        self.manager.fix_range_share(share);
    }

    /// Makes the next attempt for table `number` wait for twice the wasted time.
    pub(super) fn increase_range_backoff(&mut self, number: u64) {
        self.registry.tables.entry(number).and_modify(|table| {
            table.range_backoff_count = MAX_BACKOFF_COUNT.min(table.range_backoff_count + 1);
        });
    }

    /// Returns the obsolete files, except those that a rebuild has replaced since.
    pub(super) fn take_obsolete_files(&mut self) -> Vec<FileName> {
        let mut names = std::mem::take(&mut self.obsolete_files);
        names.retain(|name| match name {
            FileName::RangeFilter(number) => {
                self.registry.tables.get(number).is_none_or(|table| table.range_filter.is_none())
            }
            _ => true,
        });
        names
    }
}
