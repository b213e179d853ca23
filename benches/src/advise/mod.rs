//! Answers "should I use a learned filter for my data?" by building every kind at one budget.

mod measure;
mod ranges;
mod recommendation;
mod report;
mod scores;

use std::time::Instant;

use nohash_hasher::IntMap;
pub use ranges::{RangeAdvice, RangeSizeReport, RangeVerdict, advise_ranges};
pub use report::{Advice, FilterReport, RegionReport};
pub use scores::{ScoreBin, ScoreChart};
use tamis_filters::{FilterKind, HashKind, KeyHasher, Tuning};

use crate::{Error, Result};
use measure::FilterEvaluator;

/// Builds every kind of filter over `keys`, within the bytes that `budget` gives for the number of
/// distinct ones. Half of the distinct `absent` keys are offered for training, and the other half
/// measure the result. `seed` decides the hash and the halves.
///
/// # Errors
/// If there is no key, or no absent key that is not stored.
pub fn advise(
    keys: &[impl AsRef<[u8]>],
    absent: &[impl AsRef<[u8]>],
    budget: impl FnOnce(u64) -> u64,
    seed: u64,
) -> Result<Advice> {
    let started = Instant::now();
    let keys = sort_keys(keys)?;
    let (distinct, stored_count) = deduplicate_absent_keys(&keys, absent, seed);
    if distinct.is_empty() {
        return Err(Error::InvalidSettings(format!(
            "no absent key to measure with: {} given, of which {stored_count} are stored keys",
            absent.len()
        )));
    }
    // Packed contiguously in query order, so that cache misses on keys do not dominate query time.
    let packed = distinct.concat();
    let mut rest = &packed[..];
    let distinct: Vec<_> = distinct.iter().filter_map(|key| rest.split_off(..key.len())).collect();
    let (training, held_out) = distinct.split_at(distinct.len() / 2);

    let hasher = KeyHasher::new(HashKind::Xxh3, u128::from(seed));
    let budget_bytes = budget(keys.len() as u64);
    let evaluator = FilterEvaluator { hasher, keys: &keys, training, held_out, budget_bytes };
    // If `auto` selects a model, its filter is identical to that of `partitioned`.
    let auto = evaluator.measure(FilterKind::Auto, None)?;
    let partitioned = match auto.tuning {
        Some(_) => auto.clone(),
        None => evaluator.measure(FilterKind::Partitioned, None)?,
    };
    let tuning = partitioned.tuning.as_ref();
    let report = |&kind: &FilterKind| match kind {
        FilterKind::Auto => Ok(auto.report.clone()),
        FilterKind::Partitioned => Ok(FilterReport { kind, ..partitioned.report.clone() }),
        _ => Ok(evaluator.measure(kind, tuning.map(Tuning::model))?.report),
    };
    let filters = FilterKind::ALL.iter().map(report).collect::<Result<Vec<_>>>()?;
    let ribbon = &filters[FilterKind::Ribbon as usize];

    let break_even_probe_nanos = recommendation::compute_break_even_nanos(&auto.report, ribbon);

    Ok(Advice {
        recommended: auto.report.built,
        break_even_probe_nanos,
        recommendation: recommendation::format_recommendation(
            &auto.report,
            &partitioned.report,
            ribbon,
        ),
        keys: keys.len() as u64,
        budget_bytes,
        absent_given: absent.len() as u64,
        absent_stored: stored_count,
        absent_repeated: (absent.len() - distinct.len()) as u64 - stored_count,
        absent_trained: training.len() as u64,
        filters,
        scores: tuning.map(|tuning| ScoreChart::new(tuning, &keys, held_out)),
        seconds: started.elapsed().as_secs_f64(),
    })
}

/// Returns the distinct `keys` in ascending order. Fails if there are none.
fn sort_keys(keys: &[impl AsRef<[u8]>]) -> Result<Vec<&[u8]>> {
    let mut keys: Vec<&[u8]> = keys.iter().map(AsRef::as_ref).collect();
    keys.sort_unstable();
    keys.dedup();
    if keys.is_empty() {
        return Err(Error::InvalidSettings("no keys to build a filter from: keys is empty".into()));
    }
    Ok(keys)
}

/// Returns the distinct keys of `absent` that are not in `keys`, in random order, and the number of
/// entries of `absent` that are in `keys`.
fn deduplicate_absent_keys<'a>(
    keys: &[&[u8]],
    absent: &'a [impl AsRef<[u8]>],
    seed: u64,
) -> (Vec<&'a [u8]>, u64) {
    // Differs from the filters' hash, so that the split is independent of filter results.
    let hasher = KeyHasher::new(HashKind::Xxh3, u128::from(!seed));
    let mut occurrences: IntMap<u64, (&[u8], u64)> = IntMap::default();
    occurrences.reserve(absent.len());
    for key in absent.iter().map(AsRef::as_ref) {
        occurrences.entry(hasher.hash(key)).or_insert((key, 0)).1 += 1;
    }
    let stored_count = keys
        .iter()
        .filter_map(|key| occurrences.remove(&hasher.hash(key)))
        .map(|entry| entry.1)
        .sum();
    let mut distinct: Vec<_> =
        occurrences.into_iter().map(|(hash, (key, _))| (hash, key)).collect();
    distinct.sort_unstable_by_key(|entry| entry.0);
    (distinct.into_iter().map(|(_, key)| key).collect(), stored_count)
}
