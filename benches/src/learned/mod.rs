//! The learned filter experiment: clustered integer keys, and four filter kinds under one budget.

mod aggregate;
mod dataset;
mod report;
mod trial;

use aggregate::TrialAggregator;
use dataset::{Dataset, Key, MAX_SCORE};
pub use report::{Outcome, Point, Report, Sweep, SweepVariable};
use serde::Serialize;
use tamis_filters::{FilterKind, StageKind};
use trial::Trial;

use crate::advise::ScoreChart;
use crate::{Error, Result};

/// Size of the absent key sample used to allocate a filter's bits.
const SAMPLE_KEYS: usize = 4000;
/// A sweep builds thousands of filters, which takes minutes at these limits.
const MAX_KEYS: usize = 100_000;
const MAX_QUERIES: usize = 10_000_000;
const MAX_BITS_PER_KEY: f64 = 64.0;

/// Parameters of one case.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Settings {
    /// Stored keys.
    pub keys: usize,
    /// The bits of each filter for each key, model included.
    pub bits_per_key: f64,
    /// The bits that the model is charged, rounded up to whole bytes.
    pub model_bits: u64,
    /// The lowest score that the learned and sandwich filters accept. Scores are 0 to 1,000.
    pub threshold: i32,
    /// The fraction of absent keys that are drawn as the stored keys were.
    pub lookalikes: f64,
    /// The stage kind used by all filters.
    #[serde(skip)]
    pub stages: StageKind,
    /// Absent queries per dataset.
    pub queries: usize,
    /// Number of datasets to average over, one per seed.
    pub seeds: u64,
}

impl Default for Settings {
    /// With these settings the model rejects over half of the stored keys and uses a sixth of a
    /// budget at which a classic filter has a 4% false positive rate.
    fn default() -> Self {
        Self {
            keys: 1000,
            bits_per_key: 6.72,
            model_bits: 1100,
            threshold: 750,
            lookalikes: 0.05,
            stages: StageKind::Bloom,
            queries: 10_000,
            seeds: 10,
        }
    }
}

impl Settings {
    /// The bits of each filter, model included.
    pub fn budget_bits(&self) -> u64 {
        (self.bits_per_key * self.keys as f64).round() as u64
    }
}

/// Runs the case and all sweeps around it.
///
/// # Errors
/// If a setting is out of its range.
pub fn run(settings: &Settings) -> Result<Report> {
    let filters = compare_filters(settings, settings.lookalikes)?;
    let sweeps = SweepVariable::ALL.iter().map(|&variable| run_sweep(settings, variable));
    let sweeps = sweeps.collect::<Result<_>>()?;

    let mut dataset = Dataset::new(settings.keys, 0);
    let (keys, absent) =
        (dataset.keys(), dataset.generate_absent(SAMPLE_KEYS, settings.lookalikes));
    let (keys, absent) = (to_slices(&keys), to_slices(&absent));
    let tuning = Trial::new(FilterKind::Partitioned, settings, &keys, &absent, 0)?.tuning;
    let scores = tuning.map(|tuning| ScoreChart::new(&tuning, &keys, &absent));
    Ok(Report { settings: *settings, filters, scores, sweeps })
}

impl SweepVariable {
    /// Every variable.
    pub const ALL: [Self; 5] =
        [Self::Threshold, Self::Lookalikes, Self::ModelBits, Self::BitsPerKey, Self::Shift];

    fn values(self, settings: &Settings) -> [f64; 7] {
        let of_budget = |share: f64| (share * settings.budget_bits() as f64).round();
        match self {
            Self::Threshold => [100.0, 200.0, 400.0, 600.0, 750.0, 900.0, 980.0],
            Self::Lookalikes | Self::Shift => [0.0, 0.05, 0.1, 0.2, 0.4, 0.7, 1.0],
            Self::ModelBits => [0.0, 0.05, 0.1, 0.2, 0.3, 0.4, 0.6].map(of_budget),
            Self::BitsPerKey => [3.0, 4.0, 5.0, 6.0, 8.0, 10.0, 14.0],
        }
    }
}

/// Changes one setting of the case over its range.
///
/// # Errors
/// If a setting is out of its range.
pub fn run_sweep(settings: &Settings, variable: SweepVariable) -> Result<Sweep> {
    let point = |value: f64| {
        let mut case = *settings;
        match variable {
            SweepVariable::Threshold => case.threshold = value as i32,
            SweepVariable::Lookalikes => case.lookalikes = value,
            SweepVariable::ModelBits => case.model_bits = value as u64,
            SweepVariable::BitsPerKey => case.bits_per_key = value,
            SweepVariable::Shift => {}
        }
        let query_lookalikes =
            if variable == SweepVariable::Shift { value } else { case.lookalikes };
        Ok(Point { value, filters: compare_filters(&case, query_lookalikes)? })
    };
    let points = variable.values(settings).into_iter().map(point);
    Ok(Sweep { variable, points: points.collect::<Result<_>>()? })
}

/// Builds the four filters for the case, and queries them with absent keys of which the fraction
/// `query_lookalikes` are lookalikes.
///
/// # Errors
/// If a setting is out of its range.
pub fn compare_filters(settings: &Settings, query_lookalikes: f64) -> Result<Vec<Outcome>> {
    validate_settings(settings, query_lookalikes)?;
    let classic = match settings.stages {
        StageKind::Ribbon => FilterKind::Ribbon,
        StageKind::Bloom => FilterKind::Bloom,
        StageKind::BlockedBloom => FilterKind::BlockedBloom,
    };
    let kinds = [classic, FilterKind::Learned, FilterKind::Sandwich, FilterKind::Partitioned];
    let mut aggregators = kinds.map(TrialAggregator::new);
    for seed in 0..settings.seeds {
        let mut dataset = Dataset::new(settings.keys, seed);
        let (keys, sample) =
            (dataset.keys(), dataset.generate_absent(SAMPLE_KEYS, settings.lookalikes));
        let queries = dataset.generate_absent(settings.queries, query_lookalikes);
        for aggregator in &mut aggregators {
            let trial = Trial::new(
                aggregator.kind,
                settings,
                &to_slices(&keys),
                &to_slices(&sample),
                seed,
            )?;
            aggregator.record_trial(&trial, &queries);
        }
    }
    Ok(aggregators.iter().map(TrialAggregator::to_outcome).collect())
}

fn validate_settings(settings: &Settings, query_lookalikes: f64) -> Result<()> {
    let ranges = [
        ("keys", settings.keys as f64, 1.0, MAX_KEYS as f64),
        ("bits_per_key", settings.bits_per_key, 0.0, MAX_BITS_PER_KEY),
        ("model_bits", settings.model_bits as f64, 0.0, MAX_BITS_PER_KEY * MAX_KEYS as f64),
        ("threshold", f64::from(settings.threshold), 0.0, f64::from(MAX_SCORE)),
        ("lookalikes", settings.lookalikes, 0.0, 1.0),
        ("query_lookalikes", query_lookalikes, 0.0, 1.0),
        ("queries", settings.queries as f64, 1.0, MAX_QUERIES as f64),
        ("seeds", settings.seeds as f64, 1.0, 1000.0),
    ];
    match ranges.into_iter().find(|(_, value, low, high)| !(low..=high).contains(&value)) {
        Some((setting, value, low, high)) => Err(Error::InvalidSettings(format!(
            "{setting} must be from {low} to {high}, got {value}"
        ))),
        None => Ok(()),
    }
}

fn to_slices(keys: &[Key]) -> Vec<&[u8]> {
    keys.iter().map(|key| &key[..]).collect()
}
