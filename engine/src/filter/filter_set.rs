//! Keeps the filter manager in step with the store's versions.

use std::collections::HashMap;
use std::io::ErrorKind;
use std::ops::Bound::Included;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use tamis_filters::LoadError;
use tamis_filters::budget::{
    FilterManager, FilterRegistration, KeyRanges, ProbeContext, ResizeReport,
};

use super::file::{FilterFile, FilterFileStore};
use super::memory::MemoryState;
use super::range_file::RangeFilterFile;
pub(crate) use super::registry::RouteUpdates;
use super::registry::{FilterRegistry, KeyspaceFilterState, RegistrySource, TableFilterState};
use super::routes::{Routes, scan_counter};
use super::sample::KeyspaceSamples;
use super::training_schedule::{TrainingSchedule, TrainingState};
use crate::base::events::{Event, EventQueue};
use crate::base::memory_tracker::MemoryTracker;
use crate::base::process::trim_heap;
use crate::base::stats::Forecast;
use crate::fs::file_name::FileName;
use crate::version::run::Run;
use crate::version::table_file::{TableFile, TableRef};
use crate::version::version_set::{InsertedTable, VersionChange};
use crate::version::{KeyspaceVersion, Version};

/// The filters that have been built or opened for a table and are not yet in use.
pub(crate) struct PendingTableFilters {
    pub(super) file: Arc<TableFile>,
    pub(super) key_filter: Option<FilterFile>,
    pub(super) range_filter: Option<RangeFilterFile>,
    /// The initial prior mix of the model's regions.
    pub(super) model_prior_mix: Option<f64>,
    pub(super) training: TrainingState,
}

impl PendingTableFilters {
    pub(super) fn new(file: &Arc<TableFile>) -> Self {
        let (file, training) = (Arc::clone(file), TrainingState::default());
        Self { file, key_filter: None, range_filter: None, model_prior_mix: None, training }
    }
}

/// The filters of all tables of the latest version.
pub(crate) struct FilterSet {
    pub(super) manager: FilterManager,
    pub(super) registry: FilterRegistry,
    pub(super) files: Arc<FilterFileStore>,
    pub(super) events: Arc<EventQueue>,
    pub(super) tracker: Arc<MemoryTracker>,
    pub(super) memory: MemoryState,
    pub(super) is_closing: Arc<AtomicBool>,
    /// Cached until the weights or sizes change.
    pub(super) forecast: Option<Arc<OnceLock<Forecast>>>,
    /// The scan counters of dropped keyspaces.
    pub(super) dropped_scan_counts: [u64; scan_counter::COUNT],
    /// Whether the weights say more than the lookups of this opening do.
    pub(super) has_restored_weights: bool,
    /// Whether a table lacks a filter that it should have, or a file is to be deleted.
    pub(super) needs_repair: bool,
    /// The filter files of live tables that the next maintenance deletes.
    pub(super) obsolete_files: Vec<FileName>,
    /// Whether tables or traffic have changed since Bloom filters were last rebuilt.
    pub(super) may_rebuild_bloom_filters: bool,
    /// The mean of the probe cost hook's last results. New tables start with it, since its unit is arbitrary.
    mean_probe_cost: Option<f64>,
    samples_absent_keys: bool,
}

impl FilterSet {
    pub(super) fn new(
        files: Arc<FilterFileStore>,
        events: Arc<EventQueue>,
        tracker: Arc<MemoryTracker>,
        samples_absent_keys: bool,
    ) -> Self {
        Self {
            manager: FilterManager::with_models(0, files.models.clone()),
            registry: FilterRegistry::default(),
            files,
            events,
            tracker,
            memory: MemoryState::default(),
            is_closing: Arc::default(),
            forecast: None,
            dropped_scan_counts: Default::default(),
            has_restored_weights: false,
            needs_repair: false,
            obsolete_files: Vec::new(),
            may_rebuild_bloom_filters: false,
            mean_probe_cost: None,
            samples_absent_keys,
        }
    }

    pub fn version(&self) -> &Version {
        &self.registry.version
    }

    pub fn probe_context(&self) -> Arc<ProbeContext> {
        self.manager.probe_context()
    }

    /// Whether filter maintenance should run before the next rebalance.
    pub fn needs_repair(&self) -> bool {
        self.needs_repair
    }

    /// Registers the tables that `change` adds, with their `pending` filters, and retires those that
    /// it removes. New tables inherit weights from the keyspace's previous runs: from `source_run_ids`
    /// in that order, or if there are none from all runs, newest first.
    pub fn apply_change(
        &mut self,
        change: &VersionChange,
        pending: Vec<PendingTableFilters>,
        source_run_ids: &[u64],
    ) {
        let previous = std::mem::replace(&mut self.registry.version, change.version.clone());
        if previous.settings != change.version.settings {
            self.manager.set_allocation(change.version.settings.allocation);
        }

        change.keyspace_ids.iter().for_each(|&id| self.update_keyspace(id, &previous));

        let mut pending: HashMap<u64, _> =
            pending.into_iter().map(|p| (p.file.number, p)).collect();
        for inserted in &change.inserted_tables {
            match pending.remove(&inserted.number) {
                Some(filters) => {
                    let keyspace = previous.keyspaces.get(inserted.keyspace_id);
                    let sources = keyspace.map(|k| select_source_runs(k, source_run_ids));
                    self.register_table(inserted, filters, &sources.unwrap_or_default());
                }
                None => self.move_table(inserted),
            }
        }
        for number in &change.retired_tables {
            let retired = self.registry.tables.remove(number);
            self.memory.table_metadata_bytes -=
                retired.map_or(0, |table| table.memory.metadata_bytes);
            self.manager.retire_filter(*number);
        }
        self.update_filter_budget();
        (self.forecast, self.may_rebuild_bloom_filters) = (None, true);
    }

    fn update_keyspace(&mut self, id: u32, previous: &Version) {
        let Some(keyspace) = self.registry.version.keyspaces.get(id).cloned() else {
            let dropped = self.registry.keyspaces.remove(&id);
            self.registry.route_bytes -=
                dropped.as_ref().map_or(0, |state| state.routes.heap_bytes());
            let counts = dropped.iter().flat_map(|state| state.routes.scan_counters.sum_counters());
            self.dropped_scan_counts.iter_mut().zip(counts).for_each(|(sum, count)| *sum += count);
            return;
        };
        self.registry.stale_keyspaces.insert(id);
        let max_sample_bytes = self.get_max_sample_bytes();
        self.registry.keyspaces.entry(id).or_insert_with(|| {
            let counters = self.manager.probe_context().allocate_counters(scan_counter::COUNT);
            let routes = Routes::new(KeyspaceSamples::new(self.samples_absent_keys), counters);
            routes.samples.set_max_bytes(max_sample_bytes);
            let schedule = TrainingSchedule::default();
            KeyspaceFilterState {
                routes: Arc::new(routes),
                schedule,
                collected_seek_counts: [0; 2],
                has_had_model: false,
                has_had_range_filter: false,
            }
        });
        let prefix_length = keyspace.settings.prefix_length;
        if previous.keyspaces.get(id).is_some_and(|old| old.settings.prefix_length != prefix_length)
        {
            self.reinstall_range_filters(&keyspace);
        }
    }

    fn register_table(
        &mut self,
        table: &InsertedTable,
        pending: PendingTableFilters,
        sources: &[&Run],
    ) {
        let (InsertedTable { keyspace_id, run_id, number }, file) = (*table, &pending.file);
        let ranges = file.range_starts().zip(file.range_key_counts().iter().copied());

        let key_ranges = KeyRanges::new(ranges, file.last_key());
        let registration = FilterRegistration::with_key_ranges(number, run_id, None, key_ranges);
        let predecessors = sources.iter().flat_map(|run| get_covering_tables(run, file));
        let predecessors = predecessors.map(|table| table.file.number);
        let predecessor_states =
            predecessors.clone().filter_map(|number| self.registry.tables.get(&number));
        let range_backoff_count =
            predecessor_states.map(|state| state.range_backoff_count).min().unwrap_or(0);
        let state = TableFilterState {
            file: Arc::clone(file),
            keyspace_id,
            run_id,
            handle: self.manager.register_filter(registration, predecessors),
            key_filter: None,
            range_filter: None,
            range_backoff_count,
            training: TrainingState::default(),
            repair_count: 0,
            memory: Default::default(),
            probe_cost: self.mean_probe_cost,
            collected_waste: 0,
        };
        self.registry.tables.insert(number, state);
        self.install_filters(&pending);
    }

    fn move_table(&mut self, &InsertedTable { run_id, number, .. }: &InsertedTable) {
        if let Some(table) = self.registry.tables.get_mut(&number).filter(|t| t.run_id != run_id) {
            table.run_id = run_id;
            self.manager.move_filter(number, run_id);
        }
    }

    /// Gives a registered table new filter files, which the next load or rebalance puts to use.
    pub(super) fn install_filters(&mut self, pending: &PendingTableFilters) {
        let number = pending.file.number;
        if let Some(filter) = &pending.range_filter {
            self.install_range_filter(number, filter.clone());
        }
        let FilterRegistry { tables, keyspaces, version, .. } = &mut self.registry;
        let Some(table) = tables.get_mut(&number) else { return };
        if let Some(filter) = &pending.key_filter
            && let Ok(stored) = filter.read_outline(&self.files.models)
        {
            self.manager.replace_filter(number, &stored);
            pending.model_prior_mix.inspect(|&mix| self.manager.set_model_prior_mix(number, mix));
            (table.key_filter, table.training) = (Some(filter.clone()), pending.training);
            (keyspaces.entry(table.keyspace_id))
                .and_modify(|keyspace| keyspace.has_had_model |= filter.kind.has_model());
        }
        self.manager.set_probe_cost(number, table.probe_cost);
        let keyspace = version.keyspaces.get(table.keyspace_id);
        self.needs_repair |= table.key_filter.is_none()
            || keyspace
                .is_some_and(|keyspace| table.lacks_required_range_filter(&keyspace.settings));
        self.update_table_metadata(number);
        self.registry.mark_table_stale(number);
    }

    /// Applies the probe cost hook's result for each table, by number.
    pub(super) fn set_probe_costs(&mut self, costs: &HashMap<u64, Option<f64>>) {
        if costs.is_empty() {
            return;
        }
        self.mean_probe_cost =
            costs.values().copied().sum::<Option<f64>>().map(|sum| sum / costs.len() as f64);
        for (number, table) in &mut self.registry.tables {
            table.probe_cost = costs.get(number).copied().unwrap_or(self.mean_probe_cost);
            self.manager.set_probe_cost(*number, table.probe_cost);
        }
    }

    fn remove_key_filter(&mut self, number: u64) {
        self.registry.tables.entry(number).and_modify(|table| table.key_filter = None);
        self.registry.mark_table_stale(number);
        self.needs_repair = true;
    }

    /// Sizes the new filters from the free bytes, and returns the routes to publish with the version.
    pub fn load_new_filters(&mut self) -> RouteUpdates {
        let start_time = Instant::now();
        let mut source = RegistrySource {
            registry: &mut self.registry,
            publish: None,
            is_closing: &self.is_closing,
        };
        let result = self.manager.load_new_filters(&mut source);
        self.trim_heap_if_due();
        self.finish_resizing(result, start_time)
    }

    /// Returns the routes to publish after a change that adds no table.
    pub fn rebuild_stale_routes(&mut self) -> RouteUpdates {
        self.registry.rebuild_stale_routes()
    }

    /// Divides the memory among all filters and indexes. It calls `publish` after each batch of resizes, and
    /// returns the routes that are still to be published.
    pub(super) fn rebalance_filters(&mut self, publish: &dyn Fn(RouteUpdates)) -> RouteUpdates {
        let start_time = Instant::now();
        // New copies may be in another arena than the old ones, so each batch returns those to the system.
        let has_limit = self.tracker.limit_bytes().is_some();
        let publish = &|updates| {
            publish(updates);
            if has_limit {
                trim_heap();
            }
        };
        let (coarser, finer): (Vec<_>, Vec<_>) =
            (self.divide_memory().into_iter()).partition(|(number, detail)| {
                *detail < self.registry.tables[number].file.index_detail()
            });
        self.set_index_details(&coarser, publish);
        let mut source = RegistrySource {
            registry: &mut self.registry,
            publish: Some(publish),
            is_closing: &self.is_closing,
        };
        let result = self.manager.rebalance_filters(&mut source);
        self.set_index_details(&finer, publish);
        self.finish_resizing(result, start_time)
    }

    /// A failure costs only speed, so it is reported and never halts the store.
    fn finish_resizing(
        &mut self,
        result: tamis_filters::Result<ResizeReport>,
        start_time: Instant,
    ) -> RouteUpdates {
        let report = result.inspect_err(|error| tracing::warn!(%error)).unwrap_or_default();
        let key_failures =
            report.failures.into_iter().map(|(n, cause)| (FileName::Filter(n), cause));
        let range_failures =
            report.range_failures.into_iter().map(|(n, cause)| (FileName::RangeFilter(n), cause));
        for (name, cause) in key_failures.chain(range_failures) {
            // The store is closing, or a rebuild is about to install the file that it has written.
            if matches!(&cause, LoadError::Read(error) if error.kind() == ErrorKind::Interrupted)
                && (self.is_closing.load(Relaxed) || !self.tracker.is_read_only)
            {
                continue;
            }

            let path = self.files.tables.directory.path(name);
            self.events.record_event(Event::FilterUnusable { path, cause: cause.to_string() });
            match name {
                FileName::RangeFilter(number) => self.remove_range_filter(number),
                _ => name.number().into_iter().for_each(|number| self.remove_key_filter(number)),
            }
        }
        if report.resized_count > 0 {
            self.events.record_event(Event::Reallocation {
                filters_resized: report.resized_count,
                filter_bytes: self.manager.resident_bytes(),
                filter_budget_bytes: self.manager.budget_bytes(),
                duration: start_time.elapsed(),
            });
        }
        self.forecast = None;
        self.registry.rebuild_stale_routes()
    }

    /// Frees all filters and releases all tables.
    pub fn close(&mut self) {
        let version = &self.registry.version;
        let change = VersionChange {
            keyspace_ids: version.keyspaces.values().map(|keyspace| keyspace.id).collect(),
            retired_tables: self.registry.tables.keys().copied().collect(),
            version: Version { settings: version.settings, ..Version::default() },
            ..VersionChange::default()
        };
        self.apply_change(&change, Vec::new(), &[]);
        self.rebalance_filters(&drop);
    }
}

fn select_source_runs<'a>(keyspace: &'a KeyspaceVersion, run_ids: &[u64]) -> Vec<&'a Run> {
    match run_ids {
        [] => keyspace.runs.iter().map(|run| &**run).collect(),
        ids => ids.iter().filter_map(|&id| Some(&**keyspace.find_run(id)?)).collect(),
    }
}

/// Returns the tables of `run` that overlap `file`, or else the nearest one.
pub(super) fn get_covering_tables<'a>(run: &'a Run, file: &TableFile) -> &'a [TableRef] {
    let indexes = run.find_overlapping(Included(file.first_key()), Included(file.last_key()));
    let start = indexes.start.min(run.tables.len() - 1);
    &run.tables[start..indexes.end.max(start + 1)]
}
