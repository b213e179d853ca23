//! The classic Bloom filter: each key sets bits anywhere in one array.

use crate::hash::{GOLDEN_RATIO, reduce};
use crate::simd;

/// The best count at 46 bits per key. More would slow queries for an immeasurable gain.
const MAX_PROBES: u8 = 32;
/// Probes made before the first branch. Half of the bits are set, so a branch after each would be
/// unpredictable, while these reject seven absent keys in eight.
const BRANCHLESS_PROBES: usize = 3;

/// The whole number of bits for each key to set that gives the lowest rate.
pub(crate) fn optimal_probe_count(keys: u64, array_bytes: u64) -> u8 {
    let ideal = 8.0 * array_bytes as f64 / keys.max(1) as f64 * std::f64::consts::LN_2;
    let below = (ideal as u8).clamp(1, MAX_PROBES - 1);
    let rate = |probes| rate_with_probes(keys, array_bytes, probes);
    if rate(below) <= rate(below + 1) { below } else { below + 1 }
}

pub(crate) fn false_positive_rate(keys: u64, array_bytes: u64) -> f64 {
    rate_with_probes(keys, array_bytes, optimal_probe_count(keys, array_bytes))
}

fn rate_with_probes(keys: u64, array_bytes: u64, probes: u8) -> f64 {
    let sets_per_bit = f64::from(probes) * keys as f64 / (8.0 * array_bytes as f64);
    (-(-sets_per_bit).exp_m1()).powi(probes.into())
}

/// The byte and bit of the next probe. Repeated multiplication, unlike double hashing, has no step
/// sizes that land on the same few bits.
#[inline(always)]
fn next_probe(array: &[u8], state: &mut u64) -> (usize, u32) {
    let bit = reduce(*state, array.len() * 8);
    *state = state.wrapping_mul(GOLDEN_RATIO);
    (bit / 8, bit as u32 % 8)
}

pub(crate) fn insert(array: &mut [u8], probes: u8, mut mixed: u64) {
    for _ in 0..probes {
        let (byte, bit) = next_probe(array, &mut mixed);
        array[byte] |= 1 << bit;
    }
}

#[inline(always)]
pub(crate) fn contains(array: &[u8], probes: u8, mut mixed: u64) -> bool {
    // On integers, as the compiler would turn a conjunction of `bool`s back into branches.
    let mut all_set = |count: usize| {
        let mut all = 1;
        for _ in 0..count {
            let (byte, bit) = next_probe(array, &mut mixed);
            all &= u32::from(array[byte]) >> bit;
        }
        all != 0
    };
    match usize::from(probes).checked_sub(BRANCHLESS_PROBES) {
        Some(rest) => all_set(BRANCHLESS_PROBES) && all_set(rest),
        None => all_set(probes.into()),
    }
}

#[inline(always)]
pub(crate) fn prefetch(array: &[u8], mut mixed: u64) {
    for _ in 0..BRANCHLESS_PROBES {
        simd::prefetch_at(array, next_probe(array, &mut mixed).0);
    }
}
