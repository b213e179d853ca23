//! The filter layer as the other components see it: opening, rebalancing, and what builds share.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Instant;

use parking_lot::{FairMutex, Mutex};
use tamis_filters::FilterKind;
use tamis_filters::budget::{ProbeContext, RebalanceTrigger};

use super::file::FilterFileStore;
use super::filter_set::{FilterSet, RouteUpdates};
use super::loading::LoadState;
use crate::base::events::EventQueue;
use crate::base::hooks::Hooks;
use crate::base::memory_tracker::MemoryTracker;
use crate::base::options::Options;
use crate::version::settings::StoreSettings;

use crate::version::table_store::TableStore;

/// Probe costs whose maximum is outside this range are rescaled, so that sums of weights stay finite.
const PROBE_COST_RANGE: std::ops::Range<f64> = 1e-6..1e12;

/// Receives routes for the current version. It is called with [`FilterService::set`] locked, so
/// updates arrive in order. A context is passed when it may have changed.
pub(crate) type RoutePublisher = dyn Fn(RouteUpdates, Option<Arc<ProbeContext>>) + Send + Sync;

/// Why the budget is being divided.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum RebalanceMode {
    /// Only if the trigger is due.
    IfDue,
    /// Always, and with the memory that finished work has released.
    Always,
    /// Always, and with the minimum share for the prior.
    TrustMeasurements,
}

pub(crate) struct FilterService {
    pub files: Arc<FilterFileStore>,
    pub events: Arc<EventQueue>,
    pub trigger: Arc<RebalanceTrigger>,
    pub tracker: Arc<MemoryTracker>,
    pub publish: Box<RoutePublisher>,
    pub(super) is_closing: Arc<AtomicBool>,
    /// Held through the first load, and taken before `set`.
    pub(super) load_state: Mutex<LoadState>,
    /// Never held during a hook, a build or a write. It is fair, or a thread that calls
    /// `stats` in a loop would starve commits.
    pub set: FairMutex<FilterSet>,
    /// Held through a rebuild, so that two never write the same file. It guards the earliest time
    /// for the next background rebuild of Bloom filters.
    pub(super) rebuild_lock: FairMutex<Instant>,
    pub(super) hooks: Hooks,
    pub(super) filter_kind: FilterKind,
    /// A read-only store keeps the filters that it builds in memory.
    pub(super) is_read_only: bool,
}

impl FilterService {
    /// A service that publishes nothing until [`Self::publish`] is replaced.
    pub fn new(
        tables: Arc<TableStore>,
        settings: &StoreSettings,
        options: &Options,
        events: Arc<EventQueue>,
    ) -> Self {
        let hasher = settings.create_hasher(&tables.identity);
        let files = Arc::new(FilterFileStore { tables, hasher, models: options.models.clone() });
        let samples_absent_keys = settings.filter_kind.learns() || options.hooks.policy.is_some();
        let tracker = Arc::new(MemoryTracker::new(options));
        let set =
            FilterSet::new(Arc::clone(&files), Arc::clone(&events), tracker, samples_absent_keys);
        Self {
            files,
            events,
            trigger: Arc::clone(set.manager.trigger()),
            tracker: Arc::clone(&set.tracker),
            publish: Box::new(|_, _| ()),
            is_closing: Arc::clone(&set.is_closing),
            load_state: Mutex::new(LoadState::Loaded),
            set: FairMutex::new(set),
            rebuild_lock: FairMutex::new(Instant::now()),
            filter_kind: settings.filter_kind,
            hooks: options.hooks.clone(),
            is_read_only: options.read_only,
        }
    }

    /// Divides the budget among all filters, and returns whether it did.
    pub fn rebalance_filters(&self, mode: RebalanceMode) -> bool {
        let is_skipped = || mode == RebalanceMode::IfDue && !self.trigger.is_due();
        if is_skipped() {
            return false;
        }
        self.check_cold_table();
        self.finish_loading(true);
        let costs = self.query_probe_costs();
        let mut set = self.set.lock();
        if is_skipped() {
            return false;
        }
        set.set_probe_costs(&costs);
        if mode == RebalanceMode::TrustMeasurements {
            set.manager.trust_measurements();
        }
        if mode != RebalanceMode::IfDue {
            self.tracker.release_surplus();
        }
        self.run_rebalance(&mut set);
        true
    }

    pub(super) fn run_rebalance(&self, set: &mut FilterSet) {
        set.rebalance_and_publish(&*self.publish);
        set.update_training_schedules(self.may_require_models());
        set.update_seek_modes();
        set.may_rebuild_bloom_filters = true;
    }

    /// Waits for the rebuild of filters that is under way.
    pub fn wait_for_rebuild(&self) {
        drop(self.rebuild_lock.lock());
    }

    /// Returns the probe cost hook's result for each table, by number. `None` if the hook failed.
    fn query_probe_costs(&self) -> HashMap<u64, Option<f64>> {
        let Some(hook) = &self.hooks.probe_cost else { return HashMap::new() };
        let version = self.set.lock().version().clone();
        let tables = version.keyspaces.values().flat_map(|keyspace| {
            keyspace.tables().map(|(run, table)| keyspace.describe_table(run.level, &table.file))
        });
        let tables: Vec<_> = tables.collect();
        let costs = self.events.call_hook("probe cost", || {
            let costs = tables.iter().map(|table| match hook.cost(table)? {
                cost if cost.is_finite() && cost > 0.0 => Ok(cost),
                cost => Err(format!("a probe cost must be finite and above 0, got {cost}").into()),
            });
            costs.collect::<Result<Vec<f64>, _>>()
        });
        let costs = costs.unwrap_or_default();
        let max_cost = costs.iter().copied().fold(0.0, f64::max);
        let unit = if PROBE_COST_RANGE.contains(&max_cost) { 1.0 } else { max_cost };
        let get_cost = |index: usize| Some((costs.get(index)? / unit).max(f64::MIN_POSITIVE));
        tables.iter().enumerate().map(|(index, table)| (table.number, get_cost(index))).collect()
    }
}

impl FilterSet {
    /// [`Self::rebalance_filters`] with all its routes published.
    pub fn rebalance_and_publish(&mut self, publish: &RoutePublisher) {
        let updates = self.rebalance_filters(&|updates| publish(updates, None));
        publish(updates, Some(self.probe_context()));
    }
}
