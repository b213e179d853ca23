//! Synthetic integer keys clustered around four centres, and a model that scores distance to them.

use std::collections::BTreeSet;

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use rand_distr::StandardNormal;
use tamis_filters::Model;

/// Cluster centres, in thousandths of the `u64` range.
const CENTRES: [u64; 4] = [140, 370, 610, 860];
const THOUSANDTH: u64 = u64::MAX / 1000;
/// The standard deviation of a cluster. With it the default threshold accepts 43.6% of the keys and
/// 2.4% of the key space.
const CLUSTER_STD_DEV: u64 = THOUSANDTH / 10 * 53;
/// The score at a centre.
pub(super) const MAX_SCORE: i32 = 1000;

pub(super) type Key = [u8; 8];

pub(super) struct Dataset {
    random: StdRng,
    keys: BTreeSet<Key>,
}

impl Dataset {
    pub fn new(keys: usize, seed: u64) -> Self {
        let mut dataset = Self { random: StdRng::seed_from_u64(seed), keys: BTreeSet::new() };
        while dataset.keys.len() < keys {
            let key = dataset.generate_clustered_key();
            dataset.keys.insert(key);
        }
        dataset
    }

    pub fn keys(&self) -> Vec<Key> {
        self.keys.iter().copied().collect()
    }

    /// Returns `count` absent keys: the fraction `lookalikes` from the stored keys' distribution,
    /// and the rest uniform.
    pub fn generate_absent(&mut self, count: usize, lookalikes: f64) -> Vec<Key> {
        let mut absent = Vec::with_capacity(count);
        while absent.len() < count {
            let lookalike = self.random.random_bool(lookalikes);
            let key = if lookalike { self.generate_clustered_key() } else { self.random.random() };
            if !self.keys.contains(&key) {
                absent.push(key);
            }
        }
        absent
    }

    fn generate_clustered_key(&mut self) -> Key {
        let centre = CENTRES[self.random.random_range(0..CENTRES.len())] * THOUSANDTH;
        let offset = self.random.sample::<f64, _>(StandardNormal) * CLUSTER_STD_DEV as f64;
        centre.saturating_add_signed(offset as i64).to_be_bytes()
    }
}

/// Scores a point by its distance `d` from the nearest centre, in standard deviations, as
/// `1000 / (1 + d²)`. It is not trained; it reports `charged_bytes` as its size.
pub(super) struct CentreDistanceModel {
    pub charged_bytes: u64,
}

impl CentreDistanceModel {
    pub const NAME: &str = "centres";
    pub const VERSION: u32 = 1;

    pub fn from_bytes(bytes: &[u8]) -> Option<Self> {
        Some(Self { charged_bytes: u64::from_le_bytes(bytes.try_into().ok()?) })
    }
}

impl Model for CentreDistanceModel {
    fn name(&self) -> &str {
        Self::NAME
    }

    fn version(&self) -> u32 {
        Self::VERSION
    }

    fn score(&self, key: &[u8]) -> Option<i32> {
        const STEPS: u64 = 1024;
        let point = u64::from_be_bytes(key.try_into().ok()?);
        let distance = CENTRES.iter().map(|centre| point.abs_diff(centre * THOUSANDTH)).min()?;
        let steps = distance / (CLUSTER_STD_DEV / STEPS);
        Some((MAX_SCORE as u64 * STEPS * STEPS / (STEPS * STEPS + steps * steps)) as i32)
    }

    fn to_bytes(&self) -> Vec<u8> {
        self.charged_bytes.to_le_bytes().to_vec()
    }

    fn resident_bytes(&self) -> u64 {
        self.charged_bytes
    }
}
