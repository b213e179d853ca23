//! Repairs, resizes and trains the filters of tables that stay as they are.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Instant;

use tamis_filters::MIN_ABSENT_SAMPLE;

use super::build::{BuildTarget, FilterBuildSession, estimate_rebuild_bytes};
use super::filter_set::{FilterSet, PendingTableFilters};
use super::planner::TrainingMode;

use super::registry::TableFilterState;
use super::service::FilterService;
use super::trainer::{select_keys_in, sort_and_deduplicate};
use super::training_schedule::MIN_TRIAL_SAMPLE;
use crate::base::error::{Error, Result};
use crate::base::events::Event;
use crate::base::hooks::BuildCause;
use crate::base::memory_shares::{TRAINING_BYTES, estimate_build_bytes};

/// A filter that cannot be built this many times in a row is skipped until the next opening.
const MAX_REPAIR_ATTEMPTS: u32 = 3;
/// A rebuild is installed in this many batches, so that old and new filters are never all in memory.
const INSTALL_BATCH_COUNT: usize = 16;
/// After a background rebuild of Bloom filters, the next one waits this many times its duration.
const BLOOM_REBUILD_DELAY_FACTOR: u32 = 4;
/// A requested rebuild makes up to this many passes to cover tables that compactions replace meanwhile.
const MAX_REBUILD_PASSES: usize = 3;
/// A caller's sample counts as at most this many lookups, so that real ones soon outweigh it.
const MAX_EXPECTED_LOOKUPS: f64 = 262_144.0;

/// How maintenance reaches the rest of the store.
#[derive(Clone, Copy)]
pub(crate) struct MaintenanceContext<'a> {
    /// Called before each table. An error ends the rebuild.
    pub check_cancelled: &'a dyn Fn() -> Result<()>,
}

/// The outcome of [`FilterService::run_filter_maintenance`].
pub(crate) enum MaintenanceOutcome {
    /// Nothing is due.
    Idle,
    /// Nothing is due before this time.
    DeferredUntil(Instant),
    /// A job has run, and another may be due.
    Completed,
}

/// When Bloom filters whose share has changed are rebuilt.
#[derive(Clone, Copy)]
pub(crate) enum BloomRebuildTiming {
    Now,
    /// Within the background rate limit, and not before this time.
    NotBefore(Instant),
}

impl FilterService {
    /// Whether the filter kind or a policy can ask for a model, whatever it costs in time.
    pub(super) fn may_require_models(&self) -> bool {
        self.filter_kind.has_model() || self.hooks.policy.is_some()
    }

    /// Runs the most urgent job that is due.
    pub fn run_filter_maintenance(
        &self,
        timing: BloomRebuildTiming,
        context: MaintenanceContext,
    ) -> Result<MaintenanceOutcome> {
        self.finish_loading(true);
        (context.check_cancelled)()?;
        let mut next_bloom_rebuild_time = self.rebuild_lock.lock();
        let rebuild = |numbers: &[u64], mode| {
            let mut job = RebuildJob::new(self, mode, context);
            job.rebuild_tables(numbers).map(|_| MaintenanceOutcome::Completed)
        };
        let [key_repairs, range_repairs] = self.set.lock().start_repairs();
        self.delete_obsolete_filter_files();
        if !key_repairs.is_empty() || !range_repairs.is_empty() {
            rebuild(&key_repairs, TrainingMode::IfRequired)?;
            return self
                .repair_range_filters(&range_repairs, context)
                .map(|()| MaintenanceOutcome::Completed);
        }
        let (start_time, mut outcome) = (Instant::now(), MaintenanceOutcome::Idle);
        let numbers = self.set.lock().find_bloom_filters_to_rebuild();
        match timing {
            _ if numbers.is_empty() => {}
            BloomRebuildTiming::NotBefore(time)
                if start_time < time.max(*next_bloom_rebuild_time) =>
            {
                outcome = MaintenanceOutcome::DeferredUntil(time.max(*next_bloom_rebuild_time));
            }
            _ => {
                self.set.lock().start_bloom_rebuilds(&numbers);
                let result = rebuild(&numbers, TrainingMode::IfRequired);
                *next_bloom_rebuild_time =
                    Instant::now() + start_time.elapsed() * BLOOM_REBUILD_DELAY_FACTOR;
                return result;
            }
        }
        // A read-only store would have to keep the rebuilt filters in memory.
        let numbers =
            if self.is_read_only { Vec::new() } else { self.set.lock().start_model_drops() };
        if !numbers.is_empty() {
            return rebuild(&numbers, TrainingMode::IfRequired);
        }
        let numbers = self.set.lock().start_trial(self.may_require_models());
        if !numbers.is_empty() {
            return rebuild(&numbers, TrainingMode::Trial);
        }
        Ok(if self.adapt_range_filters(context)? { MaintenanceOutcome::Completed } else { outcome })
    }

    /// Rebuilds the filters of all keyspaces from the sampled absent keys or, with `tuning`, those of
    /// one keyspace from the caller's absent keys. A corrupt table keeps its filter, and is returned
    /// as the inner error once the others are done.
    pub fn rebuild_all_filters(
        &self,
        tuning: Option<(u32, Vec<Vec<u8>>)>,
        context: MaintenanceContext,
    ) -> Result<Result<()>> {
        self.finish_loading(false);
        let _guard = self.rebuild_lock.lock();
        if tuning.is_some()
            && let Err(error) = self.reserve_memory_for("training a model", TRAINING_BYTES)
        {
            return Ok(Err(error));
        }
        let (keyspace_id, sample) =
            tuning.map(|(id, keys)| (id, sort_and_deduplicate(keys))).unzip();
        let min_sample_len = if sample.is_some() { MIN_ABSENT_SAMPLE } else { MIN_TRIAL_SAMPLE };
        let mode = TrainingMode::Requested { min_sample_len };
        let mut job = RebuildJob::new(self, mode, context);
        if let Some((id, sample)) = keyspace_id.zip(sample) {
            self.set.lock().add_expected_lookups(id, &sample);
            job.session.caller_sample = Some(sample);
        }
        let mut visited = HashSet::new();
        for _ in 0..MAX_REBUILD_PASSES {
            let version = self.set.lock().version().clone();
            let keyspaces =
                version.keyspaces.values().filter(|k| keyspace_id.is_none_or(|id| id == k.id));
            let numbers =
                keyspaces.flat_map(|keyspace| keyspace.tables().map(|(_, t)| t.file.number));
            let numbers: Vec<u64> = numbers.filter(|&number| visited.insert(number)).collect();
            drop(version);
            job.rebuild_tables(&numbers)?;
            let set = self.set.lock();
            if numbers.iter().all(|number| set.registry.tables.contains_key(number)) {
                break;
            }
        }
        Ok(job.corruption.map_or(Ok(()), Err))
    }
}

pub(super) fn split_into_batches<T>(tables: &[T]) -> impl Iterator<Item = &[T]> {
    tables.chunks(tables.len().div_ceil(INSTALL_BATCH_COUNT).max(1))
}

struct RebuildJob<'a> {
    service: &'a FilterService,
    session: FilterBuildSession<'a>,

    mode: TrainingMode,
    context: MaintenanceContext<'a>,
    /// The error of the last table that is corrupt, or too large for the memory limit.
    corruption: Option<Error>,
    has_trial_succeeded: bool,
}

impl<'a> RebuildJob<'a> {
    fn new(
        service: &'a FilterService,

        mode: TrainingMode,
        context: MaintenanceContext<'a>,
    ) -> Self {
        let session = FilterBuildSession::new(service, BuildCause::Rebuild, mode);
        Self { service, session, mode, context, corruption: None, has_trial_succeeded: false }
    }

    fn rebuild_tables(&mut self, numbers: &[u64]) -> Result<()> {
        self.session.rebuilt_ids = numbers.iter().copied().collect();
        for batch in split_into_batches(numbers) {
            let mut built = Vec::new();
            for &number in batch {
                (self.context.check_cancelled)()?;
                match self.rebuild_table(number) {
                    Err(error @ (Error::Corrupt { .. } | Error::InvalidArgument(_))) => {
                        let path = self.service.files.get_path(number);
                        self.service
                            .events
                            .record_event(Event::FilterUnusable { path, cause: error.to_string() });
                        self.corruption = Some(error);
                    }
                    result => built.extend(result?),
                }
            }
            self.install_batch(built);
        }
        Ok(())
    }

    /// `None` if the table has been retired, or is on trial and keeps its filter.
    fn rebuild_table(&mut self, number: u64) -> Result<Option<PendingTableFilters>> {
        let (start_time, set) = (Instant::now(), self.service.set.lock());
        let Some(table) = set.registry.tables.get(&number) else { return Ok(None) };
        let Some(keyspace) = set.version().keyspaces.get(table.keyspace_id).cloned() else {
            return Ok(None);
        };
        let (level, run_entry_count) =
            keyspace.find_run(table.run_id).map_or((0, 0), |run| (run.level, run.entry_count));
        // A drifted model is replaced even if no new one wins.
        let is_optional = self.mode == TrainingMode::Trial && !table.training.has_drifted;
        let file = Arc::clone(&table.file);
        drop(set);

        let build_bytes = estimate_rebuild_bytes(self.service.filter_kind, &file);
        let _reservation = self.service.reserve_memory_for("rebuilding a filter", build_bytes)?;
        let mut pending = PendingTableFilters::new(&file);
        let target = BuildTarget { keyspace: &keyspace, level, run_entry_count, file: &file };
        let plan = self.session.plan_key_filter(target, &mut pending);
        if is_optional && !plan.has_model() {
            return Ok(None);
        }

        // A policy can choose a kind that takes more.
        let extra_bytes = estimate_rebuild_bytes(plan.kind, &file).saturating_sub(build_bytes);
        let _extra_reservation =
            self.service.reserve_memory_for("rebuilding a filter", extra_bytes)?;
        let filter = self.session.build_key_filter(target, plan, None)?;
        let kind = filter.kind;
        if is_optional && !kind.has_model() {
            return Ok(None);
        }
        // Replacing a drifted model is no success, or endless drift would train endlessly.
        if is_optional && !std::mem::replace(&mut self.has_trial_succeeded, true) {
            let mut set = self.service.set.lock();
            set.registry
                .keyspaces
                .entry(keyspace.id)
                .and_modify(|k| k.schedule.model_backoff.record_success());
        }
        self.session.persist_filter(&mut pending, filter)?;
        let (keyspace, keys, duration) =
            (keyspace.name.to_string(), file.entry_count(), start_time.elapsed());
        self.service.events.record_event(Event::Rebuild {
            keyspace,
            table: number,
            kind,
            keys,
            duration,
        });
        Ok(Some(pending))
    }

    fn install_batch(&self, built: Vec<PendingTableFilters>) {
        if built.is_empty() {
            return;
        }
        let mut set = self.service.set.lock();
        built.iter().for_each(|pending| set.install_filters(pending));
        set.rebalance_and_publish(&*self.service.publish);
        set.update_training_schedules(self.service.may_require_models());
        built.iter().for_each(|pending| {
            set.reset_repair_count(pending.file.number, |table| table.key_filter.is_some())
        });
    }
}

impl FilterSet {
    /// Returns the numbers of the tables that lack their filter of keys, and of the others that lack a
    /// required range filter. It counts an attempt for each.
    fn start_repairs(&mut self) -> [Vec<u64>; 2] {
        let (registry, mut repairs) = (&mut self.registry, [Vec::new(), Vec::new()]);
        for keyspace in registry.version.keyspaces.values().filter(|_| self.needs_repair) {
            for number in keyspace.tables().map(|(_, table)| table.file.number) {
                let Some(table) = registry.tables.get_mut(&number) else { continue };
                let lacks = [
                    table.key_filter.is_none(),
                    table.lacks_required_range_filter(&keyspace.settings),
                ];
                if let Some(index) = lacks.iter().position(|&lacks| lacks)
                    && table.repair_count < MAX_REPAIR_ATTEMPTS
                {
                    table.repair_count += 1;
                    repairs[index].push(number);
                }
            }
        }
        self.needs_repair = repairs.iter().any(|numbers| !numbers.is_empty());
        repairs
    }

    /// Forgets the attempts for table `number`, if the filter that `is_loaded` checks has been loaded.
    pub(super) fn reset_repair_count(
        &mut self,
        number: u64,
        is_loaded: impl FnOnce(&TableFilterState) -> bool,
    ) {
        if let Some(table) = self.registry.tables.get_mut(&number).filter(|table| is_loaded(table))
        {
            table.repair_count = 0;
        }
    }

    fn find_bloom_filters_to_rebuild(&self) -> Vec<u64> {
        let ids = self.may_rebuild_bloom_filters.then(|| {
            let (budget_bytes, rebuild_bytes) =
                (self.manager.budget_bytes(), self.estimate_budget_during_rebuild());
            let headroom_bytes =
                budget_bytes - rebuild_bytes + self.get_bloom_headroom_bytes(rebuild_bytes);
            self.manager.find_filters_to_rebuild(headroom_bytes)
        });
        let numbers = ids.into_iter().flatten().flatten();
        let tables = &self.registry.tables;
        numbers
            .filter(|number| {
                tables.get(number).is_some_and(|t| t.repair_count < MAX_REPAIR_ATTEMPTS)
            })
            .collect()
    }

    /// Under a memory limit a rebuild takes its scratch memory from the budget, and sizes its filters
    /// for the rest. Compared with the whole budget, they would be due again after every rebuild.
    fn estimate_budget_during_rebuild(&self) -> u64 {
        let entry_counts = self.registry.tables.values().map(|table| table.file.entry_count());
        let build_bytes = estimate_build_bytes(entry_counts.max().unwrap_or(0));
        // The budget may stay a 64th below what the limit leaves.
        let max_bytes = self.memory.max_filter_bytes.saturating_sub(build_bytes);
        self.manager.budget_bytes().min(max_bytes - max_bytes / 64)
    }

    /// Counts an attempt for each table, so that a corrupt one is not read again and again.
    fn start_bloom_rebuilds(&mut self, numbers: &[u64]) {
        self.may_rebuild_bloom_filters = false;
        for &number in numbers {
            self.registry.tables.entry(number).and_modify(|table| table.repair_count += 1);
        }
    }

    /// Counts a caller's sorted sample as past lookups, so that a sequential pass over those keys does
    /// not starve the tables that it has yet to reach.
    fn add_expected_lookups(&mut self, keyspace_id: u32, sample: &[Vec<u8>]) {
        let weight = MAX_EXPECTED_LOOKUPS / sample.len() as f64;
        for (_, table) in
            self.registry.version.keyspaces.get(keyspace_id).iter().flat_map(|k| k.tables())
        {
            let id = table.file.number;
            self.manager.add_expected_lookups(id, &select_keys_in(sample, &table.file), weight);
        }
        self.has_restored_weights = true;
    }
}
