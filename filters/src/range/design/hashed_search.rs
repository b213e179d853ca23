//! Selects the parameters of the hashed structure. Only the stored keys next to an empty range share
//! blocks with it, so its pass probability follows from them without a build.

use super::sample::{EmptyQuery, MIN_OBSERVED_COUNT, Sample, count_common_bits};
use super::{Candidate, DesignRecord, ENTRY_PENALTY, Structure};
use crate::range::hashed::{
    HashedParameters, MAX_LOOKUP_COUNT, MAX_PREFIX_BITS, SPLIT_BITS, SPLIT_VALUE, clamp_to_block,
    matches_offset,
};
use crate::range::layout::{count_planes, interpolate_rate};
use crate::range::{PassRates, VALUE_BITS};
use crate::ribbon::{PLANES, Retrieved};
use crate::{StageKind, StageShape};

/// The relative cost of an offset bit. It selects a plain prefix filter where that is as good.
const OFFSET_BIT_PENALTY: f64 = 0.002;
/// The relative cost of each block in a range, for the time of its lookup.
const LOOKUP_PENALTY: f64 = 0.05;
/// The most keys from which the entries of a design are counted, in runs of `RUN_KEY_COUNT`.
const MAX_COUNTED_KEYS: usize = 1 << 14;
const RUN_KEY_COUNT: usize = 1 << 11;

pub(super) fn find_best_hashed(sample: &Sample, bits_per_key: f64) -> Option<Candidate> {
    let (estimator, allowed_bytes) =
        (Estimator::new(sample), sample.compute_allowed_bytes(bits_per_key));
    let mut best: Option<(f64, HashedParameters)> = None;
    for prefix_bits in estimator.list_prefix_bits() {
        let queries = estimator.convert_queries(prefix_bits);
        let mut entries_per_key = estimator.count_prefixes_per_key(prefix_bits);
        for offset_bits in (0..=VALUE_BITS).step_by(SPLIT_BITS as usize) {
            let parameters = HashedParameters { prefix_bits, offset_bits };
            entries_per_key += estimator.count_split_blocks_per_key(parameters);
            let entry_count = (entries_per_key * sample.total_key_count as f64).ceil() as u64;
            let planes =
                count_planes(&StageShape::estimate(StageKind::Ribbon, entry_count), allowed_bytes);
            let rate = interpolate_rate(planes, |planes| {
                estimator.estimate_rate(&queries, parameters, planes)
            });
            let penalty = 1.0
                + OFFSET_BIT_PENALTY * f64::from(offset_bits)
                + LOOKUP_PENALTY * get_mean_later_blocks(&queries, offset_bits);
            let cost = penalty * (rate + ENTRY_PENALTY * entries_per_key);
            if best.is_none_or(|(best_cost, _)| cost <= best_cost) {
                best = Some((cost, parameters));
            }
        }
    }
    best.map(|(cost, parameters)| Candidate { record: estimator.create_record(parameters), cost })
}

/// An empty range and its neighbors, as the words of their prefixes.
struct WordQuery {
    /// `None` if the bounds have different heads.
    words: Option<(u64, u64)>,
    /// The distinct words of the neighbors that have the head of the range.
    neighbor_words: Vec<u64>,
}

struct Estimator<'a> {
    sample: &'a Sample<'a>,
    /// In ascending order.
    separating_bits: Vec<usize>,
    /// No longer prefix separates more ranges from their neighbors.
    max_prefix_bits: usize,
    /// For each counted key, the bits that it shares with its predecessor. 0 for the first key.
    common_bits: Vec<u32>,
}

impl<'a> Estimator<'a> {
    fn new(sample: &'a Sample) -> Self {
        let keys = &sample.keys;
        let max_bytes =
            sample.get_max_bound_bytes().min(sample.key_lengths.max_bytes.max(1) as usize);
        let runs =
            (0..keys.len()).step_by(RUN_KEY_COUNT).step_by(keys.len().div_ceil(MAX_COUNTED_KEYS));
        let indices = runs.flat_map(|start| start..keys.len().min(start + RUN_KEY_COUNT));
        let count_bits = |index: usize| {
            index
                .checked_sub(1)
                .map_or(0, |previous| count_common_bits(keys[previous], keys[index]) as u32)
        };
        Self {
            sample,
            separating_bits: sample.get_separating_bits(),
            max_prefix_bits: (8 * max_bytes).min(MAX_PREFIX_BITS as usize),
            common_bits: indices.map(count_bits).collect(),
        }
    }

    /// Lengths around those that separate half of the ranges and almost all, in ascending order.
    fn list_prefix_bits(&self) -> Vec<u32> {
        let get_percentile =
            |percent: usize| self.separating_bits[self.separating_bits.len() * percent / 100];
        let (median, high) = (get_percentile(50), get_percentile(95));
        let lengths =
            (median..median + 32).chain(high.saturating_sub(8)..high + 24).chain([usize::MAX]);
        let mut lengths: Vec<u32> =
            lengths.map(|bits| bits.clamp(1, self.max_prefix_bits) as u32).collect();
        lengths.sort_unstable();
        lengths.dedup();
        lengths
    }

    fn count_prefixes_per_key(&self, prefix_bits: u32) -> f64 {
        let prefix_count = self.common_bits.iter().filter(|&&bits| bits < prefix_bits).count();
        prefix_count as f64 / self.common_bits.len() as f64
    }

    /// Counts only the blocks of the largest size.
    fn count_split_blocks_per_key(
        &self,
        HashedParameters { prefix_bits, offset_bits }: HashedParameters,
    ) -> f64 {
        let block_bits = prefix_bits.saturating_sub(offset_bits);
        let (mut split_count, mut is_split) = (0_u32, false);
        for &bits in &self.common_bits {
            let was_split = is_split;
            is_split = (bits >= block_bits) & (is_split | (bits < prefix_bits));
            split_count += u32::from(is_split & !was_split);
        }
        f64::from(split_count) / self.common_bits.len() as f64
    }

    fn convert_queries(&self, prefix_bits: u32) -> Vec<WordQuery> {
        let parameters = HashedParameters { prefix_bits, offset_bits: 0 };
        let convert = |query: &EmptyQuery| {
            let range = parameters.get_prefix_range(&query.range, self.sample.key_lengths);
            let prefixes = query.neighbors.iter().map(|key| parameters.get_prefix(key));
            let mut neighbor_words: Vec<u64> = prefixes
                .filter(|prefix| range.is_some_and(|range| range.head == prefix.head))
                .map(|prefix| prefix.word)
                .collect();
            neighbor_words.dedup();
            WordQuery { words: range.map(|range| (range.first, range.last)), neighbor_words }
        };
        self.sample.queries.iter().map(convert).collect()
    }

    /// The share of ranges that have the prefix of a stored key, where that is too rare to be sampled.
    /// Each further prefix bit is assumed to halve it.
    fn extrapolate_collision_rate(&self, prefix_bits: u32) -> f64 {
        let query_count = self.separating_bits.len();
        let observed_count = MIN_OBSERVED_COUNT.min(query_count);
        let observed_bits = self.separating_bits[query_count - observed_count];
        match (prefix_bits as usize).checked_sub(observed_bits) {
            Some(halvings) if (prefix_bits as usize) < self.max_prefix_bits => {
                observed_count as f64 / query_count as f64 * 0.5_f64.powi(halvings as i32 + 1)
            }
            _ => 0.0,
        }
    }

    fn estimate_rate(
        &self,
        queries: &[WordQuery],
        parameters: HashedParameters,
        planes: usize,
    ) -> f64 {
        let get_probability = |query: &WordQuery| match query.words {
            None => 1.0,
            Some((first, last)) if first > last => 0.0,
            Some(words) => {
                get_pass_probability(words, parameters.offset_bits, &query.neighbor_words, planes)
            }
        };
        // One more range, of a single prefix far from any key, keeps the rate above zero.
        let pass_count =
            queries.iter().map(get_probability).sum::<f64>() + 0.5_f64.powi(planes as i32);
        (pass_count / (queries.len() + 1) as f64
            + self.extrapolate_collision_rate(parameters.prefix_bits))
        .min(1.0)
    }

    fn create_record(&self, parameters: HashedParameters) -> DesignRecord {
        let queries = self.convert_queries(parameters.prefix_bits);
        let split_blocks_per_key: f64 = (0..=parameters.offset_bits)
            .step_by(SPLIT_BITS as usize)
            .map(|offset_bits| {
                self.count_split_blocks_per_key(HashedParameters { offset_bits, ..parameters })
            })
            .sum();
        let mut pass_rates: PassRates = [1.0; _];
        for planes in 1..=PLANES {
            pass_rates[planes] =
                pass_rates[planes - 1].min(self.estimate_rate(&queries, parameters, planes) as f32);
        }
        DesignRecord {
            structure: Structure::Hashed(parameters),
            entries_per_key: (self.count_prefixes_per_key(parameters.prefix_bits)
                + split_blocks_per_key) as f32,
            coder_bytes: 0,
            node_bits_per_key: 0.0,
            pass_rates,
        }
    }
}

/// The mean number of lookups of a range after its first.
fn get_mean_later_blocks(queries: &[WordQuery], offset_bits: u32) -> f64 {
    let counts = queries
        .iter()
        .filter_map(|query| query.words)
        .map(|(first, last)| (last >> offset_bits).saturating_sub(first >> offset_bits));
    counts.filter(|&count| count < MAX_LOOKUP_COUNT).sum::<u64>() as f64 / queries.len() as f64
}

fn get_pass_probability(
    words: (u64, u64),
    offset_bits: u32,
    neighbor_words: &[u64],
    planes: usize,
) -> f64 {
    let (first_block, last_block) = (words.0 >> offset_bits, words.1 >> offset_bits);
    if last_block - first_block >= MAX_LOOKUP_COUNT {
        return 1.0;
    }
    let value_probability = 1.0 / f64::from(1_u32 << planes);
    let get_block_probability = |block: u64| {
        let words = clamp_to_block(words, block, offset_bits);
        let matches_value =
            |value| matches_offset(words, offset_bits, Retrieved::new(value, planes));
        let mut stored_words = neighbor_words.iter().filter(|&&word| word >> offset_bits == block);
        match (stored_words.next(), stored_words.next()) {
            (None, _) => ((words.1 - words.0 + 1) as f64 * value_probability).min(1.0),
            (Some(&word), None) => f64::from(matches_value(word as u32 & ((1 << offset_bits) - 1))),
            _ if matches_value(SPLIT_VALUE) => 1.0,
            _ => get_pass_probability(words, offset_bits - SPLIT_BITS, neighbor_words, planes),
        }
    };
    1.0 - (first_block..=last_block)
        .map(|block| 1.0 - get_block_probability(block))
        .product::<f64>()
}
