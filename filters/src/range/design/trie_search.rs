//! Selects the parameters of a trie by building candidates and querying them with the sample.

use super::sample::{MIN_OBSERVED_COUNT, Sample};
use super::{Candidate, DesignRecord, ENTRY_PENALTY, Structure, TRIE_PENALTY};
use crate::range::trie::{BuiltTrie, CodedKeys, KeyBuffer, Trie, TrieParameters};
use crate::range::{PassRates, VALUE_BITS};
use crate::ribbon::{PLANES, Retrieved};

/// In ascending order of the size of the trie.
const SEPARATION_BITS: [u8; 4] = [5, 12, 32, 128];
/// Bytes of a key that are kept beyond those that the sample needs.
const KEY_MARGIN_BYTES: usize = 8;
/// The size of the trie of random keys.
const MIN_NODE_BITS_PER_KEY: f64 = 2.5;

pub(super) fn find_best_trie(sample: &Sample, bits_per_key: f64) -> Option<Candidate> {
    let separating_bytes = sample.get_separating_bits().last()?.div_ceil(8);
    let key_bytes = (separating_bytes + KEY_MARGIN_BYTES).min(sample.get_max_bound_bytes());
    let key_bytes = u8::try_from(key_bytes).unwrap_or(u8::MAX);
    let mut buffer = KeyBuffer::new(key_bytes);
    sample.keys.iter().for_each(|key| buffer.add_key(key));
    let keys = CodedKeys::new(buffer);

    let allowed_bytes = sample.compute_allowed_bytes(bits_per_key);
    let get_per_key = |count: u64| (count as f64 / sample.keys.len() as f64) as f32;
    let to_planes = |planes: f64| planes.clamp(1.0, VALUE_BITS.into()) as u8;
    let evaluate = |parameters: TrieParameters| {
        let trie = keys.build_trie(parameters);
        let record = DesignRecord {
            structure: Structure::Trie(parameters),
            entries_per_key: get_per_key(trie.entries.len() as u64),
            coder_bytes: trie.coder_bytes as u32,
            node_bits_per_key: get_per_key(trie.node_bits),
            pass_rates: measure_pass_rates(sample, &trie, parameters.leaf_bits),
        };
        let layout = record.estimate_layout(sample.total_key_count as u64);
        let cost =
            layout.pass_rate(allowed_bytes) + ENTRY_PENALTY * f64::from(record.entries_per_key);
        let surplus_bits =
            get_surplus_bits(allowed_bytes, layout.max_bytes(), sample.total_key_count);
        (Candidate { record, cost: TRIE_PENALTY * cost }, surplus_bits)
    };

    let mut planes = to_planes(bits_per_key - MIN_NODE_BITS_PER_KEY);
    let mut candidates = Vec::new();
    for separation_bits in SEPARATION_BITS {
        let (candidate, _) =
            evaluate(TrieParameters { key_bytes, planes, separation_bits, leaf_bits: 0 });
        // The next candidate is optimized for the planes that this one leaves room for.
        let DesignRecord { node_bits_per_key, entries_per_key, .. } = candidate.record;
        planes =
            to_planes((bits_per_key - f64::from(node_bits_per_key)) / f64::from(entries_per_key));

        candidates.push(candidate);
    }
    // A trie that separates all keys by itself has the deepest leaves, so its planes reach furthest.
    let unpruned = TrieParameters { key_bytes, planes: 0, separation_bits: u8::MAX, leaf_bits: 0 };
    let (candidate, surplus_bits) = evaluate(unpruned);
    candidates.push(candidate);
    if surplus_bits > 0 {
        let parameters = TrieParameters { leaf_bits: 1, ..unpruned };
        let (candidate, surplus_bits) = evaluate(parameters);
        let leaf_bits = surplus_bits.saturating_add(1);
        candidates.extend([candidate, evaluate(TrieParameters { leaf_bits, ..parameters }).0]);
    }
    candidates.into_iter().min_by(|left, right| left.cost.total_cmp(&right.cost))
}

/// The whole bits for each key that remain of `allowed_bytes` after `used_bytes`.
fn get_surplus_bits(allowed_bytes: u64, used_bytes: u64, key_count: usize) -> u8 {
    u8::try_from(8 * allowed_bytes.saturating_sub(used_bytes) / key_count as u64).unwrap_or(u8::MAX)
}

fn measure_pass_rates(sample: &Sample, built: &BuiltTrie, leaf_bits: u8) -> PassRates {
    let (coder, nodes) = built.bytes.split_at(built.coder_bytes);
    let trie = Trie { coder, nodes, node_bits: built.node_bits, leaf_bits };
    let plane_counts: [usize; PLANES + 1] = std::array::from_fn(|planes| planes);
    let mut pass_counts = [0; PLANES + 1];
    let queries = sample.queries.iter().step_by(sample.covered_query_stride);
    let query_count = queries.len();
    for query in queries {
        let passing_count = plane_counts.partition_point(|&planes| {
            trie.may_overlap(&query.range, sample.key_lengths, |position| {
                let index = built.entries.partition_point(|entry| { entry.hash } < position);
                Retrieved::new(built.entries.get(index).map_or(0, |entry| entry.value), planes)
            })
        });
        pass_counts[..passing_count].iter_mut().for_each(|count| *count += 1);
    }
    // Below the resolution of the sample, each plane is assumed to halve the rate at best.
    let last_observed =
        pass_counts.iter().rposition(|&count| count >= MIN_OBSERVED_COUNT).unwrap_or(0);
    std::array::from_fn(|planes| {
        let halvings = planes.saturating_sub(last_observed) as i32;
        let extrapolated = pass_counts[last_observed].max(1) as f32 * 0.5_f32.powi(halvings);
        extrapolated.max(pass_counts[planes] as f32) / query_count as f32
    })
}
