//! Samples the training examples. Hashes replace random numbers, so that a build is reproducible
//! and a duplicate key cannot be in both the training set and the test set.

use nohash_hasher::IntMap;

use crate::KeyHasher;

/// The minimum number of distinct absent keys to learn from. With fewer, a held-out fifth could
/// prove no gain.
pub const MIN_ABSENT_SAMPLE: usize = 100;

/// Distinct absent keys in random order, split into training, validation and test sets. A key's set
/// follows from its hash alone, so a model that was fitted on one sample can be evaluated on any
/// subset of it.
pub(super) struct AbsentSample<'a> {
    keys: Vec<&'a [u8]>,
    /// The start indices of the validation set and the test set.
    starts: [usize; 2],
}

impl<'a> AbsentSample<'a> {
    /// Drops duplicates and stored keys, and keeps about `training_limit` or fewer keys for training.
    /// `None` if too few are left.
    pub fn new(
        hasher: &KeyHasher,
        sample: &[&'a [u8]],
        stored_hashes: &[u64],
        training_limit: usize,
    ) -> Option<Self> {
        if sample.len() < MIN_ABSENT_SAMPLE {
            return None;
        }
        // Keys are sampled before they are deduplicated, so that memory does not grow with `sample`.
        // If too few are distinct and absent, the sampling rate is doubled.
        let max_count = training_limit / 3 * 5;
        let mut max_rank = hash_threshold(max_count, sample.len());
        let mut ranked: Vec<_> = loop {
            let hashed = sample.iter().map(|&key| (hasher.hash(key), key));
            let mut distinct: IntMap<u64, &[u8]> =
                hashed.filter(|(hash, _)| hash.rotate_left(32) <= max_rank).collect();
            for hash in stored_hashes {
                distinct.remove(hash);
            }
            if max_rank == u64::MAX || distinct.len() >= max_count / 2 {
                break distinct.into_iter().collect();
            }
            max_rank = max_rank.saturating_mul(2);
        };
        ranked.sort_unstable_by_key(|entry| entry.0);
        let starts = [3, 4].map(|fifths| ranked.partition_point(|e| e.0 < u64::MAX / 5 * fifths));
        let keys: Vec<_> = ranked.into_iter().map(|(_, key)| key).collect();
        (keys.len() >= MIN_ABSENT_SAMPLE).then_some(Self { keys, starts })
    }

    /// Three fifths, to fit models on.
    pub fn training(&self) -> &[&'a [u8]] {
        &self.keys[..self.starts[0]]
    }

    /// One fifth, to choose the model and its cuts.
    pub fn validation(&self) -> &[&'a [u8]] {
        &self.keys[self.starts[0]..self.starts[1]]
    }

    /// One fifth that is held out from model selection.
    pub fn test_set(&self) -> &[&'a [u8]] {
        &self.keys[self.starts[1]..]
    }

    /// The keys that no model was fitted on.
    pub fn validation_and_test(&self) -> &[&'a [u8]] {
        &self.keys[self.starts[0]..]
    }
}

/// About `count` of `keys` in random order. Samples with different `rotation`s are independent.
pub(super) fn sample_keys<'a>(
    keys: &[&'a [u8]],
    hashes: &[u64],
    count: usize,
    rotation: u32,
) -> Vec<&'a [u8]> {
    let limit = hash_threshold(count, keys.len());
    let ranked = hashes.iter().map(|hash| hash.rotate_left(rotation)).zip(keys.iter().copied());
    let mut ranked: Vec<_> = ranked.filter(|&(rank, _)| rank <= limit).collect();
    ranked.sort_unstable_by_key(|entry| entry.0);
    ranked.into_iter().map(|(_, key)| key).collect()
}

/// About `part` of `whole` hashes are at most this.
fn hash_threshold(part: usize, whole: usize) -> u64 {
    (u64::MAX as f64 * (part as f64 / whole as f64)) as u64
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::{HASHER, generate_words, to_slices};

    #[test]
    fn sample_size_is_bounded_and_survives_duplicates() {
        let words = generate_words(5000, false, 1);
        for (distinct_count, expected) in [(5000, 450..550), (1000, 250..550), (200, 200..201)] {
            let keys = to_slices(&words[..distinct_count]).repeat(5000 / distinct_count);
            let sample_len = AbsentSample::new(&HASHER, &keys, &[], 300).unwrap().keys.len();
            assert!(expected.contains(&sample_len), "{sample_len} of {distinct_count} keys");
        }
    }
}
