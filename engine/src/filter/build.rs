//! Builds the filters of tables, one table at a time.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use tamis_filters::budget::{Allocation, ModelUsage, measure_query_nanos};
use tamis_filters::{FilterKind, FilterLayout, FilterSize, Model, Trained, Tuning};

use super::file::FilterFile;
use super::filter_set::{FilterSet, PendingTableFilters};
use super::key_hashes::{read_hashes, scan_keys};
use super::planner::{ModelSource, PlanInput, TrainingMode, choose_model_source};
use super::service::FilterService;
use super::trainer::{ExampleKeys, MAX_EXAMPLES, MIN_TABLE_SAMPLE, ModelTrainer};
use crate::base::error::{Result, ignore_missing};
use crate::base::events::Event;
use crate::base::hooks::{BuildCause, FilterChoice, FilterRequest};
use crate::base::memory_shares::{
    TRAINING_BYTES, estimate_build_bytes, estimate_extra_model_bytes, estimate_streamed_build_bytes,
};
use crate::base::memory_tracker::Reservation;
use crate::base::options::FilterBudget;
use crate::version::KeyspaceVersion;
use crate::version::table_file::TableFile;

/// Bloom filters cannot shrink, so they leave this part of the budget free for the next flushes.
const BLOOM_HEADROOM_DIVISOR: u64 = 50;
/// Key ranges follow a skew at no cost in query time, so a model must beat them by this factor.
const MIN_GAIN_OVER_RANGES: f64 = 2.0;
/// The sample may come from a sequential pass, so a model from a trial starts with this prior mix.
const TRIAL_PRIOR_MIX: f64 = 0.3;

/// A table that needs filters.
#[derive(Clone, Copy)]
pub(super) struct BuildTarget<'a> {
    pub keyspace: &'a KeyspaceVersion,
    pub level: u32,
    /// The entries that its run has or is expected to have.
    pub run_entry_count: u64,
    pub file: &'a Arc<TableFile>,
}

/// How to build one table's filter of keys.
pub(super) struct BuildPlan {
    pub kind: FilterKind,
    /// The size of a Bloom filter, or the size that a model is chosen for.
    bytes: u64,
    tuning: Option<Tuning>,
}

impl BuildPlan {
    pub fn has_model(&self) -> bool {
        self.tuning.is_some()
    }
}

/// The memory for building a filter of `kind` from the keys of `table`, without that for a model.
pub(super) fn estimate_rebuild_bytes(kind: FilterKind, table: &TableFile) -> u64 {
    let key_count = table.entry_count();
    let solved_key_count = match kind {
        FilterKind::Auto => table.range_key_counts().iter().copied().max().unwrap_or(0),
        FilterKind::Bloom | FilterKind::BlockedBloom => return estimate_build_bytes(key_count),
        _ => key_count,
    };
    estimate_streamed_build_bytes(key_count, solved_key_count)
}

/// What the filters of one flush, compaction step or rebuild have in common.
pub(super) struct FilterBuildSession<'a> {
    service: &'a FilterService,
    cause: BuildCause,
    mode: TrainingMode,
    /// Replaces the sampled absent keys of the first keyspace that needs them.
    pub caller_sample: Option<Vec<Vec<u8>>>,
    /// In a rebuild, the ids of all filters that it covers.
    pub rebuilt_ids: BTreeSet<u64>,
    rebuild_bytes: HashMap<FilterKind, BTreeMap<u64, u64>>,
    /// The entries that a flush has written so far, which the version does not count yet.
    flushed_entry_count: u64,
    /// For the keyspace with this id.
    trainer: Option<(u32, ModelTrainer)>,
    /// Held from the first filter that needs a model.
    training_reservation: Option<Reservation>,
}

impl<'a> FilterBuildSession<'a> {
    pub fn new(service: &'a FilterService, cause: BuildCause, mode: TrainingMode) -> Self {
        Self {
            service,
            cause,
            mode,
            caller_sample: None,
            rebuilt_ids: BTreeSet::new(),
            rebuild_bytes: HashMap::new(),
            flushed_entry_count: 0,
            trainer: None,
            training_reservation: None,
        }
    }

    /// Builds and writes the filters of a new table. The caller has `reserved_bytes` of the memory limit
    /// free for that.
    pub fn build_filters(
        &mut self,
        target: BuildTarget,
        hashes: Option<&[u64]>,
        reserved_bytes: u64,
    ) -> Result<PendingTableFilters> {
        if self.cause == BuildCause::Flush {
            self.flushed_entry_count += target.file.entry_count();
        }
        let mut pending = PendingTableFilters::new(target.file);
        let plan = self.plan_key_filter(target, &mut pending);
        let filter = self.build_key_filter(target, plan, hashes)?;
        self.persist_filter(&mut pending, filter)?;
        pending.range_filter = self.service.build_inherited_range_filter(target, reserved_bytes)?;
        Ok(pending)
    }

    /// Writes a filter and opens its file, so that its planes take no memory until they are loaded.
    pub fn persist_filter(
        &self,
        pending: &mut PendingTableFilters,
        mut filter: FilterFile,
    ) -> Result<()> {
        let files = &self.service.files;
        if !self.service.is_read_only {
            let written_bytes =
                files.write_file(&files.tables.directory, &pending.file, &filter)?;
            files.tables.add_written_bytes(written_bytes);
            filter = ignore_missing(files.open_file(&pending.file))?.unwrap_or(filter);
        }
        pending.key_filter = Some(filter);
        Ok(())
    }

    /// Chooses the kind, size and model, and records in `pending` where the model came from.
    pub fn plan_key_filter(
        &mut self,
        target: BuildTarget,
        pending: &mut PendingTableFilters,
    ) -> BuildPlan {
        let FilterChoice { kind, model } = self.call_policy(target);
        // A flushed table is cached, and a rebuild that is not requested may be there to drop a model.
        let inherits_optional = self.cause == BuildCause::Compaction
            || matches!(self.mode, TrainingMode::Requested { .. });
        let find_tuning = || self.service.set.lock().find_tuning(target, inherits_optional);
        let inherited = kind.learns().then(find_tuning).flatten();
        let needs_sample = model.is_some() || matches!(self.mode, TrainingMode::Requested { .. });
        let trainer = needs_sample.then(|| self.get_trainer(target));
        let sample_lens =
            trainer.map(|t| (t.sample_len(), t.select_absent_keys(target.file).len()));
        let (keyspace_sample_len, table_sample_len) = sample_lens.unwrap_or_default();
        let source = choose_model_source(PlanInput {
            kind,
            mode: self.mode,
            has_policy_model: model.is_some(),
            has_inherited_model: inherited.is_some(),
            keyspace_sample_len,
            table_sample_len,
        });
        let source = if source == ModelSource::None || self.reserve_training_memory() {
            source
        } else {
            ModelSource::None
        };
        let is_sized =
            source != ModelSource::None || !(kind.learns() || kind == FilterKind::Ribbon);
        let bytes = if is_sized { self.estimate_filter_bytes(target, kind) } else { 0 };
        let mut plan = BuildPlan { kind, bytes, tuning: None };
        let is_timed = source == ModelSource::Training && self.requires_baseline(kind);
        let max_saved_nanos = is_timed.then(|| self.get_max_saved_nanos(target)).flatten();
        let trained = match source {
            ModelSource::None => None,
            ModelSource::Inherited => {
                (plan.tuning, pending.model_prior_mix) = inherited.unzip();
                return plan;
            }
            ModelSource::Policy => model.and_then(|model| self.fit_cuts(target, &plan, model)),
            ModelSource::Training if max_saved_nanos == Some(0.0) => None,
            ModelSource::Training => self.train_model(target, &plan),
        };
        let Some(Trained { mut tuning, rate }) = trained else { return plan };
        if self.requires_baseline(kind) {
            let id = target.file.number;
            let baseline = self.service.set.lock().manager.predict_range_filter_rate(id, bytes);
            let Some(baseline) =
                baseline.filter(|&baseline| rate * MIN_GAIN_OVER_RANGES < baseline)
            else {
                return plan;
            };
            if let Some(max_saved_nanos) = max_saved_nanos {
                let absent_keys = self.get_trainer(target).select_absent_keys(target.file);
                let query_nanos = measure_query_nanos(&**tuning.model(), &absent_keys);
                if max_saved_nanos * (1.0 - rate / baseline) < query_nanos {
                    return plan;
                }
                tuning = tuning.into_optional();
            }
            pending.training.trial_sample_len = Some(self.get_trainer(target).sample_len());
            pending.model_prior_mix = Some(TRIAL_PRIOR_MIX);
        }
        BuildPlan { tuning: Some(tuning), ..plan }
    }

    fn get_max_saved_nanos(&self, target: BuildTarget) -> Option<f64> {
        let set = self.service.set.lock();
        let table = set.registry.tables.get(&target.file.number);
        table.map_or(Some(0.0), |table| table.training.max_saved_nanos)
    }

    /// Returns `false` if the memory limit has no room for a model's build.
    fn reserve_training_memory(&mut self) -> bool {
        self.training_reservation.is_some()
            || self
                .service
                .try_reserve_memory(TRAINING_BYTES)
                .map(|reservation| self.training_reservation = reservation)
                .is_ok()
    }

    /// Whether a model must beat ribbons over the key ranges to be used.
    fn requires_baseline(&self, kind: FilterKind) -> bool {
        self.mode == TrainingMode::Trial && !kind.has_model()
    }

    /// It reads the table again if `hashes` is `None`, and for the scores of a model.
    pub fn build_key_filter(
        &self,
        target: BuildTarget,
        plan: BuildPlan,
        hashes: Option<&[u64]>,
    ) -> Result<FilterFile> {
        let (files, table) = (&self.service.files, target.file);
        let unreserved_bytes = match hashes {
            Some(_) => 0,
            None => estimate_build_bytes(table.entry_count())
                .saturating_sub(estimate_rebuild_bytes(plan.kind, table)),
        };
        let extra_bytes = estimate_extra_model_bytes(table.entry_count()) + unreserved_bytes;
        if let Some(tuning) = plan.tuning
            && let Ok(_reservation) = self.service.try_reserve_memory(extra_bytes)
        {
            let hashes = match hashes {
                Some(hashes) => Cow::Borrowed(hashes),
                None => read_hashes(table, files.hasher)?.into(),
            };
            let examples = ExampleKeys::sample(std::slice::from_ref(table), MAX_EXAMPLES);
            let builder = files.create_builder(table, plan.kind).bytes(plan.bytes).inherit(tuning);
            let scan = |visit: &mut dyn FnMut(&[u8])| scan_keys(table, visit);
            if let Some(blob) = builder.build_with_model(&examples.to_slices(), &hashes, scan)? {
                let filter = files.wrap_blob(table, blob.into())?;
                if !filter.has_unknown_model {
                    return Ok(filter);
                }
                let cause = "its model is not among the models of the options".to_owned();
                self.service
                    .events
                    .record_event(Event::HookFailed { hook: "filter policy", cause });
            }
        }
        files.build_plain_filter(table, plan.kind, plan.bytes, hashes)
    }

    fn train_model(&mut self, target: BuildTarget, plan: &BuildPlan) -> Option<Trained> {
        if self.get_trainer(target).sample_len() == 0 {
            return None;
        }
        let tables = target.keyspace.tables().map(|(_, table)| Arc::clone(&table.file));
        let new_table = (self.cause == BuildCause::Flush).then(|| Arc::clone(target.file));
        let tables: Vec<Arc<TableFile>> = tables.chain(new_table).collect();
        let screen = self.requires_baseline(plan.kind);
        let trainer = self.get_trainer(target);
        let trained = trainer.train_model(&tables, target.file, plan.kind, plan.bytes, screen)?;
        if trainer.select_absent_keys(target.file).len() < MIN_TABLE_SAMPLE {
            return Some(trained);
        }
        self.fit_cuts(target, plan, Arc::clone(trained.tuning.model()))
    }

    /// Chooses cuts for `model` from the table's own part of the sample.
    fn fit_cuts(
        &mut self,
        target: BuildTarget,
        plan: &BuildPlan,
        model: Arc<dyn Model>,
    ) -> Option<Trained> {
        let builder = self.service.files.create_builder(target.file, plan.kind).bytes(plan.bytes);
        let examples = ExampleKeys::sample(std::slice::from_ref(target.file), MAX_EXAMPLES);
        let absent = self.get_trainer(target).select_absent_keys(target.file);
        let key_count = target.file.entry_count() as usize;
        builder.model(model).absent(&absent).train(&examples.to_slices(), key_count)
    }

    /// Falls back to the store's filter kind if there is no policy or it fails.
    fn call_policy(&mut self, target: BuildTarget) -> FilterChoice {
        let (service, cause) = (self.service, self.cause);
        let choice = service.hooks.policy.as_ref().and_then(|policy| {
            let absent_sample = &self.get_trainer(target).select_absent_keys(target.file);
            let table = target.keyspace.describe_table(target.level, target.file);
            let request = FilterRequest { table, cause, absent_sample };
            service.events.call_hook("filter policy", || policy.choose(&request))
        });
        choice.unwrap_or(service.filter_kind.into())
    }

    fn get_trainer(&mut self, target: BuildTarget) -> &mut ModelTrainer {
        let id = target.keyspace.id;
        self.trainer.take_if(|(keyspace_id, _)| *keyspace_id != id);
        let (_, trainer) = self.trainer.get_or_insert_with(|| {
            let set = self.service.set.lock();
            let routes = set.registry.keyspaces.get(&id).map(|state| Arc::clone(&state.routes));
            drop(set);
            let copy_sample =
                || routes.as_ref().map(|routes| routes.samples.absent_keys.copy_keys());
            let sample = self.caller_sample.take().or_else(copy_sample).unwrap_or_default();
            let new_table = (self.cause == BuildCause::Flush).then_some(&**target.file);
            (id, ModelTrainer::new(self.service.files.hasher, sample, routes.as_deref(), new_table))
        });
        trainer
    }

    /// A rebuild solves for its filters' sizes. A new table gets an estimate, since solving would take
    /// time in proportion to the store.
    fn estimate_filter_bytes(&mut self, target: BuildTarget, kind: FilterKind) -> u64 {
        let set = self.service.set.lock();
        let (settings, key_count) = (set.version().settings, target.file.entry_count());
        let entry_count = (set.version().entry_count + self.flushed_entry_count).max(key_count);
        let budget_bytes =
            settings.filter_budget.bytes(entry_count).min(set.memory.max_filter_bytes);
        let headroom_bytes = set.get_bloom_headroom_bytes(budget_bytes);
        let max_bytes = FilterSize::full(&FilterLayout::unbuilt(kind, key_count)).bytes();
        let share = key_count as f64 / entry_count as f64;
        let mean_bytes = (((budget_bytes - headroom_bytes) as f64 * share) as u64).min(max_bytes);
        let bytes = if set.has_constant_shares() {
            mean_bytes
        } else if self.cause == BuildCause::Rebuild {
            let planned = self.rebuild_bytes.entry(kind).or_insert_with(|| {
                let planned =
                    set.manager.plan_rebuild_bytes(&self.rebuilt_ids, kind, headroom_bytes);
                planned.unwrap_or_default()
            });
            planned.get(&target.file.number).map_or(mean_bytes, |b| *b)
        } else if kind.learns() && settings.allocation != Allocation::Uniform {
            // Under Monkey, each halving of a run's size gives it one more bit per key.
            let keyspace_entry_count = target.keyspace.entry_count() + self.flushed_entry_count;
            let extra_bits = (keyspace_entry_count as f64 / target.run_entry_count as f64).log2();
            (mean_bytes + (extra_bits * key_count as f64 / 8.0) as u64).min(max_bytes)
        } else {
            // A Bloom filter must fit beside the others until all are rebuilt.
            mean_bytes
        };
        // A model that is chosen now must still suit when the table's share has grown.
        if kind.learns() { bytes.max(mean_bytes) } else { bytes }
    }
}

impl FilterSet {
    /// Whether a table's share of the budget never changes.
    fn has_constant_shares(&self) -> bool {
        let settings = self.version().settings;
        settings.allocation == Allocation::Uniform
            && self.tracker.limit_bytes().is_none()
            && matches!(settings.filter_budget, FilterBudget::BitsPerKey(_))
    }

    pub(super) fn get_bloom_headroom_bytes(&self, budget_bytes: u64) -> u64 {
        if self.has_constant_shares() { 0 } else { budget_bytes / BLOOM_HEADROOM_DIVISOR }
    }

    /// Returns the model of the overlapping table that is nearest in size, since that decides how
    /// large a model is optimal. It comes with its measured shares and its prior mix. An optional model
    /// counts only with `inherits_optional`, and only if it has saved time.
    fn find_tuning(
        &self,
        BuildTarget { keyspace, file, .. }: BuildTarget,
        inherits_optional: bool,
    ) -> Option<(Tuning, f64)> {
        self.registry.keyspaces.get(&keyspace.id).filter(|state| state.has_had_model)?;
        let runs = &self.version().keyspaces.get(keyspace.id)?.runs;
        let overlapping =
            runs.iter().flat_map(|run| run.get_overlapping(file.first_key(), file.last_key()));
        let learned = overlapping.filter_map(|table| {
            let filter = self.registry.tables.get(&table.file.number)?.key_filter.as_ref()?;
            let distance = (table.file.entry_count() as f64 / file.entry_count() as f64).ln().abs();
            let stats = self.manager.get_model_stats(table.file.number)?;
            let has_saved_time = matches!(stats.usage, ModelUsage::Active | ModelUsage::Suspended);
            let is_inheritable =
                stats.usage == ModelUsage::Required || inherits_optional && has_saved_time;
            is_inheritable.then_some((distance, stats, filter))
        });
        let (_, stats, filter) = learned.min_by(|a, b| a.0.total_cmp(&b.0))?;

        let tuning = filter.read_outline(&self.files.models).ok()?.tuning()?;
        Some((tuning.reweighted(&stats.absent_shares)?, stats.prior_mix))
    }
}
