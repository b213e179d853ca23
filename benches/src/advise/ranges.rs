//! Answers "does a range filter pay for my scans?" by designing one and querying it.

use std::hint::black_box;
use std::ops::Bound;
use std::time::Instant;

use rand::SeedableRng;
use rand::rngs::SmallRng;
use rand::seq::SliceRandom;
use serde::Serialize;
use tamis_filters::budget::CACHED_PROBE_NANOS;
use tamis_filters::range::{KeyBounds, RangeDesign, RangeFilter, RangeFilterBuilder, RangeOutline};
use tamis_filters::{HashKind, KeyHasher, StageCounts};

use super::measure::compute_wilson_interval;
use super::recommendation::COLD_PROBE_NANOS;
use super::sort_keys;
use crate::{Error, Result};

/// Typical query times in a store, cache misses included. A measured time would make the verdict depend
/// on the load of the machine.
const HASHED_QUERY_NANOS: f64 = 80.0;
const TRIE_QUERY_NANOS: f64 = 600.0;
/// A filter that avoids a smaller share of all searches is not worth its memory.
const MIN_AVOIDED_SHARE: f64 = 0.05;
/// With fewer empty ranges, the held-out half says too little.
const MIN_EMPTY_RANGE_COUNT: usize = 32;
/// The sizes that are measured, as multiples of the budget.
const BUDGET_FACTORS: [f64; 4] = [0.5, 0.75, 1.0, 1.5];

/// Where a range filter saves more time than it takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum RangeVerdict {
    /// Even when tables are in the page cache.
    Pays,
    /// Only when a search reads from storage.
    PaysOnColdTables,
    /// It avoids too few searches.
    DoesNotPay,
}

/// Whether a range filter pays at one budget.
#[derive(Clone, Debug, Serialize)]
pub struct RangeAdvice {
    /// The conclusion.
    pub verdict: RangeVerdict,
    /// The rationale, in a few sentences.
    pub recommendation: String,
    /// The time of a wasted search above which the filter makes a scan faster. `None` if it avoids none.
    pub break_even_probe_nanos: Option<f64>,
    /// Distinct stored keys.
    pub keys: u64,
    /// The budget that the filter is designed for.
    pub budget_bytes: u64,
    /// Ranges in the input.
    pub ranges_given: u64,
    /// Input ranges that contain no key. Half are the sample of the design, and half are held out.
    pub ranges_empty: u64,
    /// `prefix`, `hashed` or `trie`. `None` if there are too few empty ranges to design a filter.
    pub structure: Option<&'static str>,
    /// The one filter, resized to several shares of the budget.
    pub sizes: Vec<RangeSizeReport>,
}

/// A range filter at one size, measured on the held-out empty ranges.
#[derive(Clone, Debug, Serialize)]
pub struct RangeSizeReport {
    /// The memory that the filter was allowed.
    pub allowed_bytes: u64,
    /// The memory that it takes.
    pub bytes: u64,
    /// Held-out empty ranges.
    pub empty_queries: u64,
    /// Held-out empty ranges that the filter accepted.
    pub false_positives: u64,
    /// Input ranges with a key that the filter rejected.
    pub false_negatives: u64,
    /// `false_positives / empty_queries`.
    pub false_positive_rate: f64,
    /// 95% Wilson interval of `false_positive_rate`.
    pub confidence_interval: [f64; 2],
    /// The time of one query of an empty range.
    pub query_nanos: f64,
}

/// Designs a range filter over `keys` from half of the empty `ranges`, within the bytes that `budget`
/// gives for the number of distinct keys, and measures it on the other half. `seed` decides the hash
/// and the halves.
///
/// # Errors
/// If there is no key or no range.
pub fn advise_ranges(
    keys: &[impl AsRef<[u8]>],
    ranges: &[KeyBounds],
    budget: impl FnOnce(u64) -> u64,
    seed: u64,
) -> Result<RangeAdvice> {
    let keys = sort_keys(keys)?;
    if ranges.is_empty() {
        return Err(Error::InvalidSettings("no ranges to measure with: ranges is empty".into()));
    }
    let (occupied, mut empty): (Vec<KeyBounds>, Vec<KeyBounds>) =
        ranges.iter().partition(|&&bounds| contains_key(&keys, bounds));
    let budget_bytes = budget(keys.len() as u64);
    let mut advice = RangeAdvice {
        verdict: RangeVerdict::DoesNotPay,
        recommendation: String::new(),
        break_even_probe_nanos: None,
        keys: keys.len() as u64,
        budget_bytes,
        ranges_given: ranges.len() as u64,
        ranges_empty: empty.len() as u64,
        structure: None,
        sizes: Vec::new(),
    };
    if empty.len() < MIN_EMPTY_RANGE_COUNT {
        advice.recommendation = format!(
            "A range filter does not pay for these ranges: only {} of {} contain no key. A design needs at \
             least {MIN_EMPTY_RANGE_COUNT} empty ranges, preferably several thousand.",
            empty.len(),
            ranges.len()
        );
        return Ok(advice);
    }
    empty.shuffle(&mut SmallRng::seed_from_u64(seed));
    let (sample, held_out) = empty.split_at(empty.len() / 2);
    let design = RangeDesign::select(&keys, sample, 8.0 * budget_bytes as f64 / keys.len() as f64);
    let mut builder = RangeFilterBuilder::new(KeyHasher::new(HashKind::Xxh3, seed.into()), &design);
    keys.iter().for_each(|key| builder.add_key(key));
    let blob = builder.finish()?;
    let outline = RangeOutline::read(&blob)?;
    let measure_size = |allowed_bytes| {
        Ok::<_, Error>(measure_filter(
            &outline.load(&blob, allowed_bytes)?,
            allowed_bytes,
            held_out,
            &occupied,
        ))
    };
    let sizes = BUDGET_FACTORS.map(|factor| (budget_bytes as f64 * factor) as u64);
    advice.sizes = sizes.into_iter().map(measure_size).collect::<Result<_>>()?;
    advice.structure = Some(match design.prefix_bytes() {
        Some(_) => "prefix",
        None if design.is_hashed() => "hashed",
        None => "trie",
    });
    let query_nanos = if design.is_hashed() { HASHED_QUERY_NANOS } else { TRIE_QUERY_NANOS };
    advice.set_verdict(measure_size(budget_bytes)?.false_positive_rate, query_nanos);
    Ok(advice)
}

impl RangeAdvice {
    fn set_verdict(&mut self, false_positive_rate: f64, query_nanos: f64) {
        let empty_share = self.ranges_empty as f64 / self.ranges_given as f64;
        let avoided_share = empty_share * (1.0 - false_positive_rate);
        let break_even_nanos = query_nanos / avoided_share;
        self.break_even_probe_nanos = break_even_nanos.is_finite().then_some(break_even_nanos);
        let conclusion;
        (self.verdict, conclusion) = if avoided_share < MIN_AVOIDED_SHARE {
            (RangeVerdict::DoesNotPay, "does not pay")
        } else if break_even_nanos < CACHED_PROBE_NANOS {
            (RangeVerdict::Pays, "pays")
        } else {
            (RangeVerdict::PaysOnColdTables, "pays only for tables that are not cached")
        };
        self.recommendation = format!(
            "A range filter {conclusion}: {:.1}% of the ranges contain no key, and it rules out {:.2}% of those.",
            100.0 * empty_share,
            100.0 * (1.0 - false_positive_rate)
        );
        if self.verdict != RangeVerdict::DoesNotPay {
            self.recommendation += &format!(
                " It saves time once a wasted search costs over {:.2} µs; a cached one takes about {} µs, and one \
                 from an SSD about {} µs.",
                break_even_nanos / 1000.0,
                CACHED_PROBE_NANOS / 1000.0,
                COLD_PROBE_NANOS / 1000.0
            );
        }
    }
}

fn contains_key(keys: &[&[u8]], (lower, upper): KeyBounds) -> bool {
    let index = keys.partition_point(|&key| match lower {
        Bound::Included(bound) => key < bound,
        Bound::Excluded(bound) => key <= bound,
        Bound::Unbounded => false,
    });
    keys.get(index)
        .is_some_and(|key| std::ops::RangeBounds::<&[u8]>::contains(&(lower, upper), key))
}

fn measure_filter(
    filter: &RangeFilter,
    allowed_bytes: u64,
    empty: &[KeyBounds],
    occupied: &[KeyBounds],
) -> RangeSizeReport {
    let count_passing = |ranges: &[KeyBounds]| {
        ranges.iter().filter(|&&bounds| filter.may_overlap(black_box(bounds))).count() as u64
    };
    let started = Instant::now();
    let counts = StageCounts { reached: empty.len() as u64, passed: count_passing(empty) };
    let query_nanos = started.elapsed().as_nanos() as f64 / empty.len() as f64;
    RangeSizeReport {
        allowed_bytes,
        bytes: filter.resident_bytes(),
        empty_queries: counts.reached,
        false_positives: counts.passed,
        false_negatives: occupied.len() as u64 - count_passing(occupied),
        false_positive_rate: counts.passed as f64 / counts.reached as f64,
        confidence_interval: compute_wilson_interval(counts),
        query_nanos,
    }
}
