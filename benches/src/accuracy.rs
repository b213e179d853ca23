//! Measures each stage kind's false positive rate against theory, and the ribbon's size against the
//! information bound.

use std::ops::Range;

use serde::Serialize;
use tamis_filters::{FilterKind, HashKind, KeyHasher, Stage, StageKind, StoredStage, build_stage};

use crate::{Error, Result};

/// The budgets at which rates are measured.
pub const BITS_PER_KEY: [u64; 10] = [1, 2, 4, 6, 8, 10, 12, 16, 20, 24];
/// Plane counts at which the space overhead is measured.
pub const PLANES: [u64; 4] = [8, 10, 16, 24];
/// Builds per ribbon size, each with a different seed.
pub const BUILD_COUNT: u64 = 10;
const RIBBON_KEY_COUNTS: [u64; 4] = [2_000, 32_000, 100_000, 1_000_000];
/// A build takes about 35 bytes a key.
const MAX_KEYS: u64 = 100_000_000;
/// This false positive count gives a relative standard error of 1%.
const TARGET_FALSE_POSITIVE_COUNT: f64 = 10_000.0;
const BATCH_KEY_COUNT: usize = 4_096;
const KINDS: [(FilterKind, StageKind); 3] = [
    (FilterKind::Ribbon, StageKind::Ribbon),
    (FilterKind::Bloom, StageKind::Bloom),
    (FilterKind::BlockedBloom, StageKind::BlockedBloom),
];

/// Parameters of the experiment.
pub struct Settings {
    /// Key count of each filter whose rate is measured, and the maximum for the space measurements.
    pub keys: u64,
    /// Maximum number of absent queries per filter. Filters with a high rate need fewer.
    pub absent_keys: u64,
}

/// Results of the experiment.
#[derive(Serialize)]
pub struct Outcome {
    /// One entry for each size of ribbon.
    pub space: Vec<SpaceOverhead>,
    /// Each kind at each of [`BITS_PER_KEY`].
    pub rates: Vec<RateMeasurement>,
}

/// Space overhead of one ribbon size over the bound of one bit per key per plane.
#[derive(Serialize)]
pub struct SpaceOverhead {
    /// Key count of each ribbon.
    pub keys: u64,
    /// One entry for each of [`PLANES`].
    pub overheads: Vec<Overhead>,
}

/// Excess bytes as a fraction of the bound, counting the heap and the `Stage` value itself.
#[derive(Serialize)]
pub struct Overhead {
    /// Number of planes loaded.
    pub planes: u64,
    /// The mean over the builds.
    pub mean: f64,
    /// The maximum over the builds.
    pub worst: f64,
}

/// Measured error counts of one filter.
#[derive(Serialize)]
pub struct RateMeasurement {
    /// Name of the filter kind.
    pub filter: String,
    /// Budget in bits per key.
    pub bits_per_key: u64,
    /// Resident heap bytes of the filter.
    pub filter_bytes: u64,
    /// Theoretical false positive rate.
    pub predicted: f64,
    /// Number of absent keys queried.
    pub absent_queries: u64,
    /// Absent keys that the filter accepted.
    pub false_positives: u64,
    /// Stored keys that the filter rejected. All stored keys are queried.
    pub false_negatives: u64,
}

impl RateMeasurement {
    /// Measured false positive rate.
    pub fn measured_rate(&self) -> f64 {
        self.false_positives as f64 / self.absent_queries as f64
    }

    /// Expected false positive count among `absent_queries`.
    pub fn expected_false_positives(&self) -> f64 {
        self.predicted * self.absent_queries as f64
    }
}

/// Runs the experiment. Keys are integers, so stored and absent keys are disjoint.
pub fn run(settings: &Settings) -> Result<Outcome> {
    let Settings { keys, absent_keys } = *settings;
    if !(1..=MAX_KEYS).contains(&keys) {
        let message = format!("keys must be from 1 to 100 million, got {keys}");
        return Err(Error::InvalidSettings(message));
    }
    if absent_keys == 0 {
        return Err(Error::InvalidSettings("absent_keys must be at least 1, got 0".into()));
    }
    let sizes = RIBBON_KEY_COUNTS.into_iter().filter(|&key_count| key_count <= keys);
    Ok(Outcome {
        space: sizes.map(measure_space).collect::<Result<_>>()?,
        rates: measure_rates(settings)?,
    })
}

fn hash_key_range(seed: u64, keys: Range<u64>) -> Vec<u64> {
    let hasher = KeyHasher::new(HashKind::Xxh3, seed.into());
    keys.map(|key| hasher.hash(&u128::from(key).to_be_bytes())).collect()
}

fn build_serialized_stage(kind: StageKind, hashes: &[u64], bytes: u64) -> Vec<u8> {
    let mut stage = Vec::new();
    build_stage(kind, hashes, 0, bytes, &mut stage);
    stage
}

fn count_positives(stage: &Stage, hashes: &[u64]) -> u64 {
    let mut results = vec![false; hashes.len()];
    stage.may_contain_many(hashes, &mut results);
    results.into_iter().map(u64::from).sum()
}

fn measure_space(keys: u64) -> Result<SpaceOverhead> {
    let mut overheads = PLANES.map(|planes| Overhead { planes, mean: 0.0, worst: 0.0 });
    for seed in 0..BUILD_COUNT {
        let bytes = build_serialized_stage(StageKind::Ribbon, &hash_key_range(seed, 0..keys), 0);
        let stored = StoredStage::parse(&bytes)?;
        let shape = stored.shape();
        for Overhead { planes, mean, worst } in &mut overheads {
            let stage = stored.load(shape.fixed_bytes + *planes * shape.plane_bytes)?;
            let bits = 8 * (stage.resident_bytes() + size_of::<Stage>() as u64);
            let overhead = bits as f64 / (*planes * keys) as f64 - 1.0;
            *mean += overhead / BUILD_COUNT as f64;
            *worst = worst.max(overhead);
        }
    }
    Ok(SpaceOverhead { keys, overheads: overheads.into() })
}

fn measure_rates(&Settings { keys, absent_keys }: &Settings) -> Result<Vec<RateMeasurement>> {
    let stored_hashes = hash_key_range(0, 0..keys);
    let mut rates = Vec::new();
    for (name, kind) in KINDS {
        let mut bytes = Vec::new();
        for bits_per_key in BITS_PER_KEY {
            let budget_bytes = keys * bits_per_key / 8;
            // One ribbon serves every budget.
            if kind != StageKind::Ribbon || bytes.is_empty() {
                bytes = build_serialized_stage(kind, &stored_hashes, budget_bytes);
            }
            let stage = StoredStage::parse(&bytes)?.load(budget_bytes)?;
            let predicted = stage.false_positive_rate();
            let absent_queries = absent_keys.min((TARGET_FALSE_POSITIVE_COUNT / predicted) as u64);
            let end = keys + absent_queries;
            let batch = |start| {
                count_positives(
                    &stage,
                    &hash_key_range(0, start..end.min(start + BATCH_KEY_COUNT as u64)),
                )
            };
            rates.push(RateMeasurement {
                filter: name.to_string(),
                bits_per_key,
                filter_bytes: stage.resident_bytes(),
                predicted,
                absent_queries,
                false_positives: (keys..end).step_by(BATCH_KEY_COUNT).map(batch).sum(),
                false_negatives: keys - count_positives(&stage, &stored_hashes),
            });
        }
    }
    Ok(rates)
}
