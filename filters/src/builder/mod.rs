//! Builds the blob of a filter from its keys.

mod learned;
mod plain;

use std::sync::Arc;

use crate::train::TrainingInputs;
use crate::{FilterKind, KeyHasher, Model, StageKind, Tuning};

/// The size that most stores give a filter.
const DEFAULT_BITS_PER_KEY: u64 = 10;

/// Builds a filter of any kind.
///
/// ```
/// use tamis_filters::{FilterBuilder, FilterKind, HashKind, KeyHasher, Models, StoredFilter};
///
/// let keys: [&[u8]; 3] = [b"flour", b"sand", b"sugar"];
/// let hasher = KeyHasher::new(HashKind::Xxh3, 7);
/// let blob = FilterBuilder::new(hasher, FilterKind::Auto).build(&keys);
///
/// let stored = StoredFilter::parse(&blob, &Models::default())?;
/// let filter = stored.load(&stored.layout().sized(1024))?;
/// assert!(filter.may_contain(b"sand"));
/// assert!(!filter.may_contain(b"gravel"));
/// # Ok::<(), tamis_filters::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct FilterBuilder<'a> {
    hasher: KeyHasher,
    kind: FilterKind,
    salt: u64,
    bytes: Option<u64>,
    ranges: Option<&'a [&'a [u8]]>,
    training_inputs: TrainingInputs<'a>,
    stages: StageKind,
    cuts: Option<Vec<i32>>,
}

impl<'a> FilterBuilder<'a> {
    /// A builder with no sample, for a filter of 10 bits per key.
    pub fn new(hasher: KeyHasher, kind: FilterKind) -> Self {
        Self {
            hasher,
            kind,
            salt: 0,
            bytes: None,
            ranges: None,
            training_inputs: TrainingInputs::default(),
            stages: StageKind::Ribbon,
            cuts: None,
        }
    }

    /// Filters with different salts have independent false positives.
    pub fn salt(self, salt: u64) -> Self {
        Self { salt, ..self }
    }

    /// The expected resident size. It is the maximum size of a Bloom filter, and the budget for
    /// which a model and its cuts are chosen. Ribbons can be loaded at any size afterwards.
    pub fn bytes(self, bytes: u64) -> Self {
        Self { bytes: Some(bytes), ..self }
    }

    /// Where an `auto` filter without a model is cut into key ranges: cell `i` starts at cut
    /// `i - 1`, in ascending order. The default is a cut about every 32,000 keys.
    pub fn ranges(self, cuts: &'a [&'a [u8]]) -> Self {
        Self { ranges: Some(cuts), ..self }
    }

    /// A sample of the absent keys that will be looked up. Duplicates and stored keys are ignored,
    /// and so is a sample of fewer than 100 other keys. The sample is not written to the blob.
    pub fn absent(mut self, sample: &'a [&'a [u8]]) -> Self {
        self.training_inputs.absent = sample;
        self
    }

    /// A model to use instead of training one. Its cuts are still chosen from the sample.
    pub fn model(mut self, model: Arc<dyn Model>) -> Self {
        self.training_inputs.model = Some(model);
        self
    }

    /// An older filter's tuning, to use if there is no sample. `auto` keeps it only if it is
    /// predicted to beat a ribbon of the same size on the new keys, and the other kinds if it takes
    /// at most half of the bytes. With a sample, its model competes with newly trained ones.
    pub fn inherit(mut self, tuning: Tuning) -> Self {
        self.training_inputs.inherited = Some(tuning);
        self
    }

    /// The stages around the model of the three learned kinds. The default is ribbons; with Bloom
    /// stages the filter cannot resize.
    pub fn stages(self, stages: StageKind) -> Self {
        Self { stages, ..self }
    }

    /// Fixes the scores at which regions start, instead of choosing them from the sample. A
    /// `learned` or `sandwich` filter takes the highest as its threshold: the lowest score that
    /// it accepts.
    pub fn cuts(self, scores: &[i32]) -> Self {
        let mut cuts = scores.to_vec();
        cuts.sort_unstable();
        cuts.dedup();
        Self { cuts: Some(cuts), ..self }
    }

    /// The blob of a filter over `keys`, for [`StoredFilter::parse`](crate::StoredFilter::parse).
    ///
    /// Keys may come in any order, though sorted is fastest. Every key is checked to pass before
    /// the blob is returned. Where there is nothing to learn from, or the model fails on a key,
    /// the kinds that learn give ribbons.
    #[must_use]
    pub fn build(&self, keys: &[&[u8]]) -> Vec<u8> {
        self.build_learned(keys).unwrap_or_else(|| self.build_plain(keys))
    }

    fn budget_bytes(&self, keys: usize) -> u64 {
        self.bytes.unwrap_or((keys as u64).saturating_mul(DEFAULT_BITS_PER_KEY).div_ceil(8))
    }

    fn hash_keys(&self, keys: &[&[u8]]) -> Vec<u64> {
        keys.iter().map(|key| self.hasher.hash(key)).collect()
    }
}
