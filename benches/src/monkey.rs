//! The Monkey experiment: one budget over runs of unequal size, with real filters and no store.
//!
//! Each absent key is queried against every run's filter, and each stored key against its own.

use serde::Serialize;
use tamis_allocator::{Cell, Curve, Policy, allocate, expected_waste};
use tamis_filters::{HashKind, KeyHasher, Stage, StageKind, StageShape, StoredStage, build_stage};

use crate::workload::{Key, KeyGenerator};
use crate::{Error, Result};

/// The budgets of the sweep, in bits per key.
const SWEEP_BITS_PER_KEY: [u64; 8] = [1, 2, 4, 6, 8, 10, 12, 14];
/// The keys of one seed are held in memory; this many take about 2 GB.
const MAX_KEYS: u64 = 50_000_000;

const POLICIES: [(StageKind, Policy); 4] = [
    (StageKind::Bloom, Policy::Uniform),
    (StageKind::Bloom, Policy::Optimal),
    (StageKind::Ribbon, Policy::Uniform),
    (StageKind::Ribbon, Policy::Optimal),
];

/// Parameters of the experiment.
#[derive(Clone, Debug, Serialize)]
pub struct Settings {
    /// The number of keys in each run.
    pub runs: Vec<u64>,
    /// Total budget for the filters of all runs.
    pub budget_bytes: u64,
    /// Each seed selects different keys and a different hash function.
    pub seeds: Vec<u64>,
    /// The absent keys looked up for each seed.
    pub absent_keys: u64,
}

/// Results of the experiment.
#[derive(Clone, Debug, Serialize)]
pub struct Outcome {
    /// Results at `Settings::budget_bytes`.
    #[serde(flatten)]
    pub main: Point,
    /// Results at budgets from 1 to 14 bits per key.
    pub sweep: Vec<Point>,
}

/// Every policy at one budget.
#[derive(Clone, Debug, Serialize)]
pub struct Point {
    /// Total filter budget.
    pub budget_bytes: u64,
    /// The wasted probes per lookup of ideal filters, ideally allocated.
    pub bound: f64,
    /// Uniform Bloom, Monkey Bloom, uniform ribbon and Monkey ribbon.
    pub policies: Vec<PolicyResult>,
}

/// One kind of filter under one allocation, summed over the seeds.
#[derive(Clone, Debug, Default, Serialize)]
pub struct PolicyResult {
    /// `bloom` or `ribbon`.
    pub filter: &'static str,
    /// `uniform` or `monkey`.
    pub allocation: &'static str,
    /// Maximum total filter size over the seeds, headers included.
    pub filter_bytes: u64,
    /// The absent keys looked up.
    pub absent_queries: u64,
    /// The false positives of all filters.
    pub probes_wasted: u64,
    /// The wasted probes per lookup that the continuous model predicts.
    pub predicted: f64,
    /// Number of stored keys queried.
    pub stored_queries: u64,
    /// Stored keys that their filter rejected.
    pub false_negatives: u64,
    /// Each run's filter.
    pub runs: Vec<RunFilter>,
    /// The wasted probes under each seed.
    pub probes_wasted_by_seed: Vec<u64>,
    /// How many lookups wasted 0, 1, 2, … probes.
    pub histogram: Vec<u64>,
}

/// The filter of one run.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct RunFilter {
    /// Key count of the run.
    pub keys: u64,
    /// Resident size under the last seed.
    pub bytes: u64,
    /// Absent keys that the filter accepted.
    pub false_positives: u64,
}

/// Runs the experiment.
///
/// # Errors
/// If there are no keys, absent keys or seeds, or more than 50 million keys in total.
pub fn run(settings: &Settings) -> Result<Outcome> {
    let keys = settings.runs.iter().fold(0, |total: u64, &keys| total.saturating_add(keys));
    let (absent_keys, seed_count) = (settings.absent_keys, settings.seeds.len());
    if keys == 0 || absent_keys == 0 || seed_count == 0 {
        return Err(Error::InvalidSettings(format!(
            "the experiment needs keys in runs, absent_keys and seeds, \
             got {keys}, {absent_keys} and {seed_count}"
        )));
    }
    let total_key_count = keys.saturating_add(absent_keys);
    if total_key_count > MAX_KEYS {
        return Err(Error::InvalidSettings(format!(
            "runs and absent_keys must total at most 50 million keys, got {total_key_count}"
        )));
    }
    let point = |budget_bytes| Point::with_predictions(&settings.runs, budget_bytes);
    let sweep = SWEEP_BITS_PER_KEY.iter().map(|bits| point(keys * bits / 8));
    let mut outcome =
        Outcome { main: point(settings.budget_bytes)?, sweep: sweep.collect::<Result<_>>()? };
    for &seed in &settings.seeds {
        let trial = Trial::new(settings, seed);
        for point in outcome.sweep.iter_mut().chain([&mut outcome.main]) {
            for ((kind, policy), result) in POLICIES.into_iter().zip(&mut point.policies) {
                result
                    .record_trial(&trial, &trial.build_filters(kind, policy, point.budget_bytes)?);
            }
        }
    }
    Ok(outcome)
}

impl Point {
    fn with_predictions(runs: &[u64], budget_bytes: u64) -> Result<Self> {
        let predict = |curve, policy| -> Result<f64> {
            let cells: Vec<Cell> = runs.iter().map(|&keys| Cell::new(keys, curve)).collect();
            Ok(expected_waste(&cells, &allocate(&cells, budget_bytes, policy)?))
        };
        let policies = POLICIES.iter().map(|&(kind, policy)| {
            let (filter, curve) = match kind {
                StageKind::Ribbon => ("ribbon", Curve::RIBBON),
                _ => ("bloom", Curve::BLOOM),
            };
            Ok(PolicyResult {
                filter,
                allocation: if policy == Policy::Uniform { "uniform" } else { "monkey" },
                predicted: predict(curve, policy)?,
                runs: runs.iter().map(|&keys| RunFilter { keys, ..RunFilter::default() }).collect(),
                histogram: vec![0; runs.len() + 1],
                ..PolicyResult::default()
            })
        });
        let bound = predict(Curve::RIBBON, Policy::Optimal)?;
        Ok(Self { budget_bytes, bound, policies: policies.collect::<Result<_>>()? })
    }
}

impl PolicyResult {
    /// The wasted probes per lookup.
    pub fn mean(&self) -> f64 {
        self.probes_wasted as f64 / self.absent_queries as f64
    }

    /// The standard error of [`Self::mean`].
    pub fn standard_error(&self) -> f64 {
        let deviations = (0..)
            .zip(&self.histogram)
            .map(|(probes, &lookups)| lookups as f64 * (f64::from(probes) - self.mean()).powi(2));
        deviations.sum::<f64>().sqrt() / self.absent_queries as f64
    }

    fn record_trial(&mut self, trial: &Trial, filters: &[Stage]) {
        let mut probes = vec![0; trial.absent.len()];
        for ((filter, stored), run) in filters.iter().zip(&trial.runs).zip(&mut self.runs) {
            run.bytes = filter.resident_bytes();
            for (&hash, probes) in trial.absent.iter().zip(&mut probes) {
                let is_positive = filter.may_contain(hash);
                *probes += usize::from(is_positive);
                run.false_positives += u64::from(is_positive);
            }
            let rejected = stored.hashes.iter().filter(|&&hash| !filter.may_contain(hash));
            self.false_negatives += rejected.count() as u64;
            self.stored_queries += run.keys;
        }
        probes.iter().for_each(|&probes| self.histogram[probes] += 1);
        let wasted = probes.iter().sum::<usize>() as u64;
        self.probes_wasted_by_seed.push(wasted);
        self.probes_wasted += wasted;
        self.absent_queries += trial.absent.len() as u64;
        self.filter_bytes = self.filter_bytes.max(self.runs.iter().map(|run| run.bytes).sum());
    }
}

/// The hashed keys of one seed.
struct Trial {
    runs: Vec<Run>,
    absent: Vec<u64>,
}

struct Run {
    hashes: Vec<u64>,
    salt: u64,
    /// Solved once, and loaded at the size that each budget gives it.
    ribbon: Vec<u8>,
}

impl Trial {
    fn new(settings: &Settings, seed: u64) -> Self {
        let (mut keys, hasher) =
            (KeyGenerator::new(seed), KeyHasher::new(HashKind::Xxh3, seed.into()));
        let hash_keys =
            |keys: Vec<Key>| keys.iter().map(|key| hasher.hash(key)).collect::<Vec<_>>();
        let runs = (0..).zip(&settings.runs).map(|(salt, &count)| {
            let (hashes, mut ribbon) =
                (hash_keys(keys.generate_stored(count as usize)), Vec::new());
            build_stage(StageKind::Ribbon, &hashes, salt, 0, &mut ribbon);
            Run { hashes, salt, ribbon }
        });
        Self {
            runs: runs.collect(),
            absent: hash_keys(keys.generate_absent(settings.absent_keys as usize)),
        }
    }

    fn build_filters(
        &self,
        kind: StageKind,
        policy: Policy,
        budget_bytes: u64,
    ) -> Result<Vec<Stage>> {
        let cells = self.runs.iter().map(|run| run.to_cell(kind)).collect::<Result<Vec<_>>>()?;
        let allocated_bytes = allocate(&cells, budget_bytes, policy)?;
        self.runs
            .iter()
            .zip(allocated_bytes)
            .map(|(run, bytes)| run.load_filter(kind, bytes))
            .collect()
    }
}

impl Run {
    fn to_cell(&self, kind: StageKind) -> Result<Cell> {
        let shape = match kind {
            StageKind::Ribbon => StoredStage::parse(&self.ribbon)?.shape(),
            _ => StageShape::estimate(kind, self.hashes.len() as u64),
        };
        Ok(shape.cell(1.0))
    }

    fn load_filter(&self, kind: StageKind, bytes: u64) -> Result<Stage> {
        if kind == StageKind::Ribbon {
            return Ok(StoredStage::parse(&self.ribbon)?.load(bytes)?);
        }
        let mut blob = Vec::new();
        build_stage(kind, &self.hashes, self.salt, bytes, &mut blob);
        Ok(StoredStage::parse(&blob)?.load(bytes)?)
    }
}
