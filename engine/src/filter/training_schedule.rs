//! Decides when the store tries a model by itself.

use tamis_filters::budget::{Allocation, ModelUsage, WastedTime};

use super::filter_set::FilterSet;
use crate::version::table_file::TableFile;

/// The smallest sample that the store trains on by itself.
pub(super) const MIN_TRIAL_SAMPLE: usize = 2000;
/// A model is trained again when the sample has grown by this factor.
const RETRAINING_GROWTH_FACTOR: usize = 3;
/// The wasted probes after which the first attempt is made.
const MIN_WASTE_THRESHOLD: u64 = 64;
/// Each attempt multiplies the threshold by this.
const BACKOFF_FACTOR: u64 = 4;
/// The threshold stops at this many wasted probes, or one for each `KEYS_PER_WASTED_PROBE` stored
/// keys if that is more. By then they have cost more than an attempt does.
const MAX_WASTE_THRESHOLD: u64 = 1 << 16;
const KEYS_PER_WASTED_PROBE: u64 = 8;
/// At this progress towards a trial, a stale sample is cleared.
const FRESH_SAMPLE_PROGRESS: f64 = 0.5;
/// The expected time of a trial: to train a model, and then for each table to read it and build its
/// filter.
const TRAINING_NANOS: f64 = 100e6;
const BUILD_NANOS_PER_KEY: f64 = 300.0;
const READ_NANOS_PER_BYTE: f64 = 1.0;
/// Each trial doubles the wasted time that the next one needs, up to this many times.
const MAX_TIME_DOUBLINGS: u32 = 3;

/// Exponential backoff in wasted probes.
pub(super) struct WasteBackoff {
    /// Since the last attempt.
    pub wasted_probe_count: u64,
    threshold: u64,
}

impl Default for WasteBackoff {
    fn default() -> Self {
        Self { wasted_probe_count: 0, threshold: MIN_WASTE_THRESHOLD }
    }
}

impl WasteBackoff {
    pub fn record_attempt(&mut self, entry_count: u64) {
        let max_threshold = MAX_WASTE_THRESHOLD.max(entry_count / KEYS_PER_WASTED_PROBE);
        self.threshold = max_threshold.min(self.threshold * BACKOFF_FACTOR);
        self.wasted_probe_count = 0;
    }

    /// Reverts the backoff of the last attempt.
    pub fn record_success(&mut self) {
        self.threshold = (self.threshold / BACKOFF_FACTOR).max(MIN_WASTE_THRESHOLD);
    }
}

/// A keyspace's progress towards its next model trial .
#[derive(Default)]
pub(super) struct TrainingSchedule {
    pub model_backoff: WasteBackoff,

    /// Whether the sample of absent keys is from before the last trial or the current waste.
    is_sample_stale: bool,
    /// The trials that wasted time has paid for, up to [`MAX_TIME_DOUBLINGS`].
    time_doubling_count: u32,
    /// The wasted time of the candidate tables beyond their builds, as a share of a training.
    training_time_share: f64,
    /// Whether a model that the user asked for is to be trained again.
    has_required_candidate: bool,
}

impl TrainingSchedule {
    /// The share of a training that is left of `wasted_time` after a build for `table`. `None` if it
    /// does not cover the build.
    fn compute_training_share(&self, table: &TableFile, wasted_time: WastedTime) -> Option<f64> {
        let build_nanos = BUILD_NANOS_PER_KEY * table.entry_count() as f64
            + READ_NANOS_PER_BYTE * table.file_bytes() as f64;
        let available_nanos =
            wasted_time.get_excess_nanos() / f64::from(1 << self.time_doubling_count);
        (available_nanos > build_nanos).then_some((available_nanos - build_nanos) / TRAINING_NANOS)
    }

    /// At 1 a trial is due. See [`FilterSet::start_trial`] for `may_require_models`.
    fn get_trial_progress(&self, may_require_models: bool) -> f64 {
        let WasteBackoff { wasted_probe_count, threshold } = self.model_backoff;
        let probe_share = wasted_probe_count as f64 / threshold as f64;
        if may_require_models || self.has_required_candidate {
            return probe_share;
        }
        probe_share.min(self.training_time_share)
    }
}

/// What decides when one table's filter is trained.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct TrainingState {
    /// The size of the sample, if the model is from a trial.
    pub trial_sample_len: Option<usize>,
    pub has_drifted: bool,
    /// As of the last update of the schedules. `None` if the filter has no model.
    model_usage: Option<ModelUsage>,
    has_drop_started: bool,
    /// In a trial, the probe time for each arrival that a perfect model would save, or 0 if the waste
    /// has not paid for the trial. `None` if the table's model is required, so that time is ignored.
    pub max_saved_nanos: Option<f64>,
}

impl TrainingState {
    fn is_candidate(&self, has_model: bool, sample_len: usize) -> bool {
        let has_grown = |len| sample_len >= RETRAINING_GROWTH_FACTOR * len;
        !has_model || self.has_drifted || self.trial_sample_len.is_some_and(has_grown)
    }

    fn has_required_model(&self) -> bool {
        self.model_usage == Some(ModelUsage::Required)
    }
}

impl FilterSet {
    /// Adds the latest wasted probes to the schedules, and marks the models that have drifted. Those
    /// are trained again on a fresh sample, which is also gathered shortly before each trial.
    pub(super) fn update_training_schedules(&mut self, may_require_models: bool) {
        for keyspace in self.registry.keyspaces.values_mut() {
            keyspace.schedule.training_time_share = 0.0;
            keyspace.schedule.has_required_candidate = false;
        }
        for (&number, table) in &mut self.registry.tables {
            let Some(keyspace) = self.registry.keyspaces.get_mut(&table.keyspace_id) else {
                continue;
            };
            let (schedule, sample) = (&mut keyspace.schedule, &keyspace.routes.samples.absent_keys);
            let (id, training) = (number, &mut table.training);
            let wasted = self.manager.get_filter_probe_counts(id).wasted;
            schedule.model_backoff.wasted_probe_count +=
                wasted - std::mem::replace(&mut table.collected_waste, wasted);
            let model = self.manager.get_model_stats(id);
            training.model_usage = model.as_ref().map(|model| model.usage);
            if !training.has_drifted && model.is_some_and(|model| model.has_drifted) {
                (training.has_drifted, schedule.model_backoff.wasted_probe_count) = (true, 0);
                sample.clear();
            }
            if training.model_usage.is_none() || training.is_candidate(true, sample.len()) {
                let wasted_time = self.manager.get_wasted_time(id);
                let share = schedule.compute_training_share(&table.file, wasted_time);
                schedule.training_time_share += share.unwrap_or(0.0);
                schedule.has_required_candidate |= training.has_required_model();
            }
        }
        for keyspace in self.registry.keyspaces.values_mut() {
            let (schedule, sample) = (&mut keyspace.schedule, &keyspace.routes.samples.absent_keys);
            let progress = schedule.get_trial_progress(may_require_models);
            schedule.is_sample_stale |= progress == 0.0 && sample.is_full();
            if progress >= FRESH_SAMPLE_PROGRESS
                && std::mem::take(&mut schedule.is_sample_stale)
                && sample.is_full()
            {
                sample.clear();
            }
        }
    }

    /// Returns the numbers of the tables to try a model on, from a keyspace that is due. The trial
    /// counts as failed until [`WasteBackoff::record_success`] is called.
    ///
    /// With `may_require_models`, the filter kind or a policy can ask for a model, so a trial does not
    /// wait for wasted time to pay for it.
    pub(super) fn start_trial(&mut self, may_require_models: bool) -> Vec<u64> {
        let registry = &mut self.registry;
        let due = registry.keyspaces.iter_mut().find_map(|(&id, state)| {
            let is_due = state.schedule.get_trial_progress(may_require_models) >= 1.0;
            let sample_len = is_due.then(|| state.routes.samples.absent_keys.len())?;
            let keyspace = registry.version.keyspaces.get(id)?;
            (sample_len >= MIN_TRIAL_SAMPLE).then_some((keyspace, &mut state.schedule, sample_len))
        });
        let is_adaptive = registry.version.settings.allocation == Allocation::Adaptive;
        let Some((keyspace, schedule, sample_len)) = due.filter(|_| is_adaptive) else {
            return Vec::new();
        };
        let is_paid = schedule.training_time_share >= 1.0;
        let mut numbers = Vec::new();
        for number in keyspace.tables().map(|(_, table)| table.file.number) {
            let Some(table) = registry.tables.get_mut(&number) else { continue };
            let (id, training) = (number, &mut table.training);
            let has_model = table.key_filter.as_ref().map(|filter| filter.kind.has_model());
            if !has_model.is_some_and(|has_model| training.is_candidate(has_model, sample_len)) {
                continue;
            }
            let wasted_time = self.manager.get_wasted_time(id);
            let mut saved_nanos = 0.0;
            if is_paid && schedule.compute_training_share(&table.file, wasted_time).is_some() {
                saved_nanos = wasted_time.nanos / wasted_time.arrival_count.max(1) as f64;
                self.manager.reset_wasted_time(id);
            }
            training.max_saved_nanos = (!training.has_required_model()).then_some(saved_nanos);
            training.trial_sample_len = training.trial_sample_len.and(Some(sample_len));
            numbers.push(number);
        }
        schedule.model_backoff.record_attempt(keyspace.entry_count());
        schedule.is_sample_stale = true;
        if is_paid {
            schedule.training_time_share = 0.0;
            schedule.time_doubling_count = MAX_TIME_DOUBLINGS.min(schedule.time_doubling_count + 1);
        }
        numbers
    }

    /// Returns the numbers of the tables whose filters are to be rebuilt without their unused models.
    /// Each is returned once, so that a corrupt table is not read repeatedly.
    pub(super) fn start_model_drops(&mut self) -> Vec<u64> {
        let unused = self.registry.tables.iter_mut().filter_map(|(&number, table)| {
            let is_due = table.training.model_usage == Some(ModelUsage::Unused)
                && !std::mem::replace(&mut table.training.has_drop_started, true);
            is_due.then_some(number)
        });
        unused.collect()
    }
}
