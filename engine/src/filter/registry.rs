//! The filter files of all live tables, and the routes that are derived from them.

use std::collections::{BTreeSet, HashMap};
use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use tamis_filters::budget::{FilterHandle, FilterSource};

use super::file::{BlobStorage, FilterFile};
use super::memory::TableMemoryState;
use super::range_file::RangeFilterFile;
use super::routes::{Routes, StaleFilters, TableCells};
use super::training_schedule::{TrainingSchedule, TrainingState};

use crate::version::Version;
use crate::version::table_file::TableFile;

/// The new routes of the keyspaces with these ids.
pub(crate) type RouteUpdates = Vec<(u32, Arc<Routes>)>;

pub(super) struct TableFilterState {
    pub file: Arc<TableFile>,
    pub keyspace_id: u32,
    pub run_id: u64,
    pub handle: FilterHandle,
    /// `None` if there is no usable file.
    pub key_filter: Option<FilterFile>,
    pub range_filter: Option<RangeFilterFile>,
    /// How often the wasted time that its next range filter needs has been doubled.
    pub range_backoff_count: u32,
    pub training: TrainingState,
    /// The failed or pending attempts to build a filter since one was last loaded.
    pub repair_count: u32,
    pub memory: TableMemoryState,
    /// The probe cost hook's last result for it, or else the mean of those for other tables.
    pub probe_cost: Option<f64>,
    /// Its wasted probes when they were last added to the keyspace's schedule.
    pub collected_waste: u64,
}

impl TableFilterState {
    fn get_cells(&self) -> TableCells {
        (self.handle.cells(), self.handle.range_cell())
    }
}

pub(super) struct KeyspaceFilterState {
    pub routes: Arc<Routes>,
    pub schedule: TrainingSchedule,
    /// Its counts of started and of continued scans when their ratio was last evaluated.
    pub collected_seek_counts: [u64; 2],
    /// Whether any of its tables has had a model since the store was opened.
    pub has_had_model: bool,
    /// The same for range filters.
    pub has_had_range_filter: bool,
}

#[derive(Default)]
pub(super) struct FilterRegistry {
    /// The version that the routes are built for.
    pub version: Version,
    /// By table number.
    pub tables: HashMap<u64, TableFilterState>,
    pub keyspaces: HashMap<u32, KeyspaceFilterState>,
    /// The keyspaces whose routes are out of date.
    pub stale_keyspaces: BTreeSet<u32>,
    stale_filters: StaleFilters,
    /// The memory of all routes.
    pub route_bytes: u64,
    pub has_memory_limit: bool,
}

impl FilterRegistry {
    pub fn mark_table_stale(&mut self, number: u64) {
        if let Some(table) = self.tables.get(&number) {
            self.stale_keyspaces.insert(table.keyspace_id);
            self.stale_filters.run_ids.insert(table.run_id);
            self.stale_filters.table_numbers.insert(number);
        }
    }

    pub fn rebuild_stale_routes(&mut self) -> RouteUpdates {
        let stale = std::mem::take(&mut self.stale_filters);
        let updates = std::mem::take(&mut self.stale_keyspaces).into_iter().filter_map(|id| {
            let (state, version) =
                self.keyspaces.get_mut(&id).zip(self.version.keyspaces.get(id))?;
            let get_cells = |number| self.tables[&number].get_cells();
            let routes =
                state.routes.rebuild(&version.runs, self.has_memory_limit, &stale, get_cells);
            self.route_bytes = self.route_bytes + routes.heap_bytes() - state.routes.heap_bytes();
            state.routes = Arc::new(routes);
            Some((id, Arc::clone(&state.routes)))
        });
        updates.collect()
    }
}

/// Supplies the manager with the registry's files.
pub(super) struct RegistrySource<'a> {
    pub registry: &'a mut FilterRegistry,
    /// Called after each batch of resizes, so that readers release the old copies.
    pub publish: Option<&'a dyn Fn(RouteUpdates)>,
    pub is_closing: &'a AtomicBool,
}

impl RegistrySource<'_> {
    fn get_storage(
        &self,
        number: u64,
        select: impl FnOnce(&TableFilterState) -> Option<&BlobStorage>,
    ) -> io::Result<BlobStorage> {
        if self.is_closing.load(Relaxed) {
            return Err(io::ErrorKind::Interrupted.into());
        }
        self.registry
            .tables
            .get(&number)
            .and_then(select)
            .cloned()
            .ok_or(io::ErrorKind::NotFound.into())
    }
}

impl FilterSource for RegistrySource<'_> {
    type Blob = BlobStorage;

    fn read_blob(&mut self, number: u64) -> io::Result<BlobStorage> {
        self.get_storage(number, |table| Some(&table.key_filter.as_ref()?.storage))
    }

    fn read_range_blob(&mut self, number: u64) -> io::Result<BlobStorage> {
        self.get_storage(number, |table| Some(&table.range_filter.as_ref()?.storage))
    }

    fn on_resized(&mut self, numbers: &[u64]) {
        numbers.iter().for_each(|&number| self.registry.mark_table_stale(number));
        self.publish.inspect(|publish| publish(self.registry.rebuild_stale_routes()));
    }
}
