//! Filters with a model.

use std::convert::Infallible;

use super::FilterBuilder;
use crate::blob::{BlobWriter, ModelRecord, RouterRecord, TestVector, test_vector_stride};
use crate::model::{catch_panic, checked_model_bytes};
use crate::router::find_score_region;
use crate::train::TrainingTarget;
use crate::{FilterKind, FilterLayout, Model, Models, StageKind, Trained, Tuning};

impl FilterBuilder<'_> {
    /// Chooses the model and cuts for a filter of `keys` keys, and builds nothing. `examples` are
    /// those keys, or any number of keys like them, so that one training can serve many filters
    /// through [`Self::model`] or [`Self::inherit`].
    ///
    /// `None` means "do not learn": the kind has no model, there is nothing to learn from, or under
    /// `auto` no model beats a ribbon.
    pub fn train(&self, examples: &[&[u8]], keys: usize) -> Option<Trained> {
        let (target, must_beat_ribbon) = self.training_target(keys)?;
        let hashes = self.hash_keys(examples);
        self.training_inputs.select_tuning(
            target,
            must_beat_ribbon,
            &self.hasher,
            examples,
            &hashes,
            &hashes,
        )
    }

    /// Builds a filter with a model, without holding all keys in memory.
    ///
    /// `hashes` has the hash of every key. `examples` is a uniform sample of the keys, from which
    /// the model and its cuts are chosen and an inherited tuning is evaluated. `scan_keys` passes
    /// every key to its argument, in the order of `hashes`, and may be called more than once.
    /// Memory is a few words per key, whatever the key length. If `examples` is all keys, the blob
    /// equals that of [`Self::build`].
    ///
    /// Returns `None` if no model is to be used: see [`Self::train`]. It also does so if the model
    /// fails on a key, or if the scanned keys do not match `hashes`. Call
    /// [`Self::build_from_hashes`] then.
    ///
    /// # Errors
    /// The first error of `scan_keys`.
    pub fn build_with_model<E>(
        &self,
        examples: &[&[u8]],
        hashes: &[u64],
        mut scan_keys: impl FnMut(&mut dyn FnMut(&[u8])) -> Result<(), E>,
    ) -> Result<Option<Vec<u8>>, E> {
        if self.training_target(hashes.len()).is_none() {
            return Ok(None);
        }
        // A key that is scored at another key's index would become a false negative.
        let mut hashes_match = true;
        let blob = self.build_from_scan(examples, &self.hash_keys(examples), hashes, |visit| {
            let mut expected = hashes.iter();
            scan_keys(&mut |key| {
                hashes_match &= expected.next() == Some(&self.hasher.hash(key));
                visit(key);
            })
        })?;
        Ok(blob.filter(|_| hashes_match))
    }

    /// `None` if no model is to be used.
    pub(super) fn build_learned(&self, keys: &[&[u8]]) -> Option<Vec<u8>> {
        self.training_target(keys.len())?;
        let hashes = self.hash_keys(keys);
        let Ok(blob) = self.build_from_scan(keys, &hashes, &hashes, |visit| {
            keys.iter().for_each(|key| visit(key));
            Ok::<(), Infallible>(())
        });
        blob
    }

    fn build_from_scan<E>(
        &self,
        examples: &[&[u8]],
        example_hashes: &[u64],
        hashes: &[u64],
        scan_keys: impl FnMut(&mut dyn FnMut(&[u8])) -> Result<(), E>,
    ) -> Result<Option<Vec<u8>>, E> {
        let Some((target, must_beat_ribbon)) = self.training_target(hashes.len()) else {
            return Ok(None);
        };
        let trained = self.training_inputs.select_tuning(
            target,
            must_beat_ribbon,
            &self.hasher,
            examples,
            example_hashes,
            hashes,
        );
        let Some(Trained { tuning, .. }) = trained else { return Ok(None) };
        let scores = compute_stable_scores(&*tuning.model, hashes.len(), scan_keys)?;
        Ok(scores.and_then(|scores| self.write_learned(target, &tuning, hashes, scores)))
    }

    /// The target of training, if there is one, and whether its model must beat a ribbon.
    fn training_target(&self, keys: usize) -> Option<(TrainingTarget<'_>, bool)> {
        let must_beat_ribbon = self.kind == FilterKind::Auto;
        let target = TrainingTarget {
            kind: if must_beat_ribbon { FilterKind::Partitioned } else { self.kind },
            stages: if must_beat_ribbon { StageKind::Ribbon } else { self.stages },
            keys: keys as u64,
            bytes: self.budget_bytes(keys),
            cuts: self.cuts.as_deref(),
        };
        (self.kind.learns() && !self.training_inputs.is_empty())
            .then_some((target, must_beat_ribbon))
    }

    fn write_learned(
        &self,
        TrainingTarget { kind, stages, bytes, .. }: TrainingTarget,
        Tuning { model, cuts, absent_shares, .. }: &Tuning,
        hashes: &[u64],
        KeyScores { scores, test_vectors }: KeyScores,
    ) -> Option<Vec<u8>> {
        let mut regions = vec![Vec::new(); absent_shares.len()];
        for (&hash, score) in hashes.iter().zip(scores) {
            regions[find_score_region(cuts, score)].push(hash);
        }
        let counts = regions.iter().map(|hashes| hashes.len() as u64);
        let planned = counts.zip(absent_shares.iter().copied());
        let layout =
            FilterLayout::unbuilt_learned(kind, stages, checked_model_bytes(&**model)?, planned);
        let size = layout.sized_with_model(bytes);

        let router = RouterRecord::Scores {
            model: ModelRecord::new(&**model, test_vectors)?,
            cuts: cuts.to_vec(),
            absent_shares: absent_shares.to_vec(),
        };
        let is_optional = self.kind == FilterKind::Auto
            && self.training_inputs.inherited.as_ref().is_some_and(Tuning::is_optional);
        let stored_kind = if is_optional { FilterKind::Auto } else { kind };
        let mut writer = BlobWriter::new(stored_kind, stages, &self.hasher, self.salt, router);
        if kind.has_front() {
            writer.write_front(hashes, size.front_bytes());
        }
        for (cell, hashes) in regions.iter().enumerate() {
            match layout.regions[cell].stage {
                Some(_) => writer.write_region(hashes, size.cell_bytes(cell)),
                None => writer.write_unfiltered_region(hashes.len()),
            }
        }
        Some(writer.finish())
    }
}

/// The score of every key in scan order, and the keys that are stored with their scores.
#[derive(PartialEq)]
struct KeyScores {
    scores: Vec<i32>,
    test_vectors: Vec<TestVector>,
}

/// The scores that the keys will have when the filter is loaded. A built-in model is serialized
/// and decoded first. A user's model is run twice, to detect nondeterminism.
fn compute_stable_scores<E>(
    model: &dyn Model,
    key_count: usize,
    mut scan_keys: impl FnMut(&mut dyn FnMut(&[u8])) -> Result<(), E>,
) -> Result<Option<KeyScores>, E> {
    let decode = || Models::default().decode(model.name(), model.version(), &model.to_bytes());
    if let Some(built_in) = catch_panic(decode) {
        return compute_scores(&*built_in, key_count, scan_keys);
    }
    let Some(first) = compute_scores(model, key_count, &mut scan_keys)? else { return Ok(None) };
    Ok(compute_scores(model, key_count, scan_keys)?.filter(|second| *second == first))
}

/// `None` if the model fails on a key, or the scan does not have `key_count` keys.
fn compute_scores<E>(
    model: &dyn Model,
    key_count: usize,
    mut scan_keys: impl FnMut(&mut dyn FnMut(&[u8])) -> Result<(), E>,
) -> Result<Option<KeyScores>, E> {
    let stride = test_vector_stride(key_count);
    let mut scores = Vec::with_capacity(key_count);
    let mut test_vectors = Vec::new();
    let mut has_failed = false;
    scan_keys(&mut |key| {
        if has_failed {
            return;
        }
        match catch_panic(|| model.score(key)) {
            Some(score) if scores.len() < key_count => {
                if scores.len() == test_vectors.len() * stride {
                    test_vectors.push((key.to_vec(), score));
                }
                scores.push(score);
            }
            _ => has_failed = true,
        }
    })?;
    Ok((!has_failed && scores.len() == key_count).then_some(KeyScores { scores, test_vectors }))
}
