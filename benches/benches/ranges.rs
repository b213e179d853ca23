//! False positives and query times of the range filter on integer keys, compared with Grafite.
//!
//! Usage: `ranges [KEY_COUNT [QUERY_COUNT [PATTERN]]]`. Only workloads whose name contains `PATTERN` run.
//!
//! The range filter gets exactly the stated bits per key, and a sample of the workload that is separate
//! from the measured ranges. Grafite gets a reduced universe of `2^(bits - 2)` values for each key, which
//! takes slightly more memory, and the bounds as integers.

use std::error::Error;
use std::hint::black_box;
use std::ops::Bound::Included;
use std::ops::RangeInclusive;
use std::time::Instant;

use grafite::PairwiseIndependentHasher;
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use tamis_filters::range::{KeyBounds, RangeDesign, RangeFilter, RangeFilterBuilder, RangeOutline};
use tamis_filters::{HashKind, KeyHasher};

const BITS_PER_KEY: [usize; 3] = [10, 14, 18];
const RANGE_LENGTHS: [RangeInclusive<u64>; 5] = [1..=1, 16..=16, 128..=128, 1024..=1024, 1..=1024];
const SAMPLE_RANGE_COUNT: usize = 1_000;
/// A range beside a key starts at most this far after it, or ends at most this far before it.
const MAX_DISTANCE: u64 = 16;
/// Leaves room for a range on both sides of every key.
const KEY_SPACE: RangeInclusive<u64> = 1 << 40..=u64::MAX - (1 << 40);
const KEYS_PER_CLUSTER: usize = 1_000;

type Result<T> = std::result::Result<T, Box<dyn Error>>;

/// The intervals from which keys are drawn, each with equal probability.
struct KeyDistribution(Vec<RangeInclusive<u64>>);

impl KeyDistribution {
    /// Clusters whose mean gaps between keys range from `2^6` to `2^26`.
    fn create_clustered(rng: &mut SmallRng, key_count: usize) -> Self {
        let create_cluster = |_| {
            let start = rng.random_range(KEY_SPACE);
            start..=start + ((KEYS_PER_CLUSTER as u64) << rng.random_range(6..=26))
        };
        Self((0..key_count.div_ceil(KEYS_PER_CLUSTER)).map(create_cluster).collect())
    }

    fn draw_key(&self, rng: &mut SmallRng) -> u64 {
        let interval = self.0[rng.random_range(0..self.0.len())].clone();
        rng.random_range(interval)
    }
}

#[derive(Clone, Copy, Debug)]
enum Placement {
    /// At another key of the same distribution.
    Random,
    Beside,
    /// Half at random and half beside a key.
    Both,
}

/// Returns the inclusive bounds of a range that contains no key.
fn draw_empty_range(
    rng: &mut SmallRng,
    (distribution, keys): (&KeyDistribution, &[u64]),
    placement: Placement,
    lengths: &RangeInclusive<u64>,
) -> [u64; 2] {
    loop {
        let length = rng.random_range(lengths.clone());
        let is_beside = match placement {
            Placement::Random => false,
            Placement::Beside => true,
            Placement::Both => rng.random(),
        };
        let (start, index) = if is_beside {
            let (index, distance) =
                (rng.random_range(0..keys.len()), rng.random_range(1..=MAX_DISTANCE));
            if rng.random() {
                (keys[index] + distance, index + 1)
            } else {
                (keys[index] - distance - (length - 1), index)
            }
        } else {
            let start = distribution.draw_key(rng);
            (start, keys.partition_point(|&key| key < start))
        };
        let end = start + (length - 1);
        if keys[..index].last().is_none_or(|&key| key < start)
            && keys.get(index).is_none_or(|&key| key > end)
        {
            return [start, end];
        }
    }
}

fn to_bounds([start, end]: &[[u8; 8]; 2]) -> KeyBounds<'_> {
    (Included(start), Included(end))
}

fn build_filter(keys: &[&[u8]], design: &RangeDesign, allowed_bytes: usize) -> Result<RangeFilter> {
    let mut builder = RangeFilterBuilder::new(KeyHasher::new(HashKind::Xxh3, 1), design);
    keys.iter().for_each(|key| builder.add_key(key));
    let blob = builder.finish()?;
    Ok(RangeOutline::read(&blob)?.load(&blob, allowed_bytes as u64)?)
}

/// Returns the number of ranges that pass, and the nanoseconds for each range.
fn measure_queries<T>(ranges: &[T], may_overlap: impl Fn(&T) -> bool) -> (usize, f64) {
    let started = Instant::now();
    let pass_count = ranges.iter().filter(|range| may_overlap(black_box(range))).count();
    (pass_count, started.elapsed().as_nanos() as f64 / ranges.len() as f64)
}

fn run_workload(name: &str, keys: &[u64], ranges: &[[u64; 2]]) -> Result<()> {
    let encoded_keys: Vec<[u8; 8]> = keys.iter().map(|key| key.to_be_bytes()).collect();
    let key_slices: Vec<&[u8]> = encoded_keys.iter().map(|key| &key[..]).collect();
    let encoded_ranges: Vec<_> = ranges.iter().map(|range| range.map(u64::to_be_bytes)).collect();
    let sample: Vec<_> = encoded_ranges[..SAMPLE_RANGE_COUNT].iter().map(to_bounds).collect();
    for bits_per_key in BITS_PER_KEY {
        let design = RangeDesign::select(&key_slices, &sample, bits_per_key as f64);
        let filter = build_filter(&key_slices, &design, keys.len() * bits_per_key / 8)?;
        let (pass_count, nanos) = measure_queries(&encoded_ranges[SAMPLE_RANGE_COUNT..], |range| {
            filter.may_overlap(to_bounds(range))
        });
        let hasher =
            PairwiseIndependentHasher::new_with_reduced((keys.len() as u64) << (bits_per_key - 2));
        let grafite = grafite::RangeFilter::new(keys.iter().copied(), hasher);
        let (grafite_pass_count, grafite_nanos) =
            measure_queries(&ranges[SAMPLE_RANGE_COUNT..], |&[start, end]| {
                grafite.query(start..=end)
            });
        let grafite_bits = 8.0 * grafite.ef.heap_size() as f64 / keys.len() as f64;
        let structure = if design.is_hashed() { "hashed" } else { "trie" };
        println!(
            "{name:<28} {bits_per_key:>4} {structure:>9} {pass_count:>9} {nanos:>5.0} \
             {grafite_bits:>12.2} {grafite_pass_count:>9} {grafite_nanos:>5.0}"
        );
    }
    Ok(())
}

fn main() -> Result<()> {
    let mut arguments = std::env::args().skip(1).filter(|argument| argument != "--bench");
    let mut parse_count = || arguments.next().map_or(Ok(1_000_000), |text| text.parse::<usize>());
    let (key_count, query_count) = (parse_count()?.max(1), parse_count()?.max(1));
    let pattern = arguments.next().unwrap_or_default();
    println!("{key_count} keys, {query_count} empty ranges");
    println!(
        "workload                     bits structure    passed    ns Grafite bits    passed    ns"
    );
    let rng = &mut SmallRng::seed_from_u64(1);
    let distributions = [
        ("uniform", KeyDistribution(vec![KEY_SPACE])),
        ("clustered", KeyDistribution::create_clustered(rng, key_count)),
    ];
    for (distribution_name, distribution) in &distributions {
        let mut keys: Vec<u64> = (0..key_count).map(|_| distribution.draw_key(rng)).collect();
        keys.sort_unstable();
        keys.dedup();
        for placement in [Placement::Random, Placement::Beside, Placement::Both] {
            for lengths in &RANGE_LENGTHS {
                let name = format!("{distribution_name}/{placement:?}/{lengths:?}").to_lowercase();
                if name.contains(&pattern) {
                    let rng = &mut SmallRng::seed_from_u64(2);
                    let draw_range =
                        |_| draw_empty_range(rng, (distribution, &keys), placement, lengths);
                    let ranges: Vec<_> =
                        (0..SAMPLE_RANGE_COUNT + query_count).map(draw_range).collect();
                    run_workload(&name, &keys, &ranges)?;
                }
            }
        }
    }
    Ok(())
}
