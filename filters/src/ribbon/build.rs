//! Building a ribbon: layer after layer until no key is bumped, then the planes.

use super::band::{Band, Pivots};
use super::directory::{BUCKET_GROUPS, Directory, rehash};
use super::layer::Layer;
use super::substitute::substitute;
use super::{Entry, GROUP_BYTES, GROUP_SLOTS, TAIL_GROUPS};
use crate::hash::remix;
use crate::simd::{self, Kernel, Lanes};

/// Slots for 1,000 keys in a layer. Fewer leave fewer slots empty, but send more queries down the
/// slower path of bumped keys.
const SLOTS_PER_1000_KEYS: usize = 965;
/// At most this many keys go in a last layer, which grows until it bumps none.
const LAST_LAYER_KEYS: usize = 200;

/// A solved ribbon.
#[derive(PartialEq)]
pub(crate) struct Solution {
    pub(crate) layers: usize,
    pub(crate) directory: Vec<u8>,
    /// All planes, one after the other.
    pub(crate) planes: Vec<u8>,
    /// Hashes that took no slot, because they are duplicates.
    duplicate_count: usize,
}

/// Solves for at least one entry. Of entries with equal hashes, only one keeps its value.
pub(crate) fn solve<E: Entry>(hashes: &[E], salt: u64) -> Solution {
    let solution = simd::run(Solver { hashes, salt });
    // Deduplicating first would cost as much as solving, and a few duplicates waste negligible
    // space.
    if solution.duplicate_count <= hashes.len() / 1024 {
        return solution;
    }
    simd::run(Solver { hashes: &deduplicate(hashes.to_vec()), salt })
}

/// About the bytes of the directory and of a plane for `keys`.
pub(crate) fn estimate(keys: u64) -> (u64, u64) {
    // Measured: one slot in 370 stays empty, a group more at the ends, and a layer bumps 1 in 26.
    let groups = (keys + keys / 370).div_ceil(GROUP_SLOTS as u64) + 1;
    let groups = groups.max(TAIL_GROUPS as u64 + 1);
    let layers = 2 + (keys / LAST_LAYER_KEYS as u64).max(1).ilog(26) as usize;
    let buckets = (groups / BUCKET_GROUPS as u64) as usize + layers;
    (Directory::encoded_bytes(buckets, layers) as u64, groups * GROUP_BYTES as u64)
}

fn deduplicate<E: Entry>(mut hashes: Vec<E>) -> Vec<E> {
    hashes.sort_unstable();
    hashes.dedup_by_key(|entry| entry.hash());
    hashes
}

#[derive(Clone, Copy)]
struct Solver<'a, E> {
    hashes: &'a [E],
    salt: u64,
}

impl<E: Entry> Kernel for Solver<'_, E> {
    type Output = Solution;

    #[inline(always)]
    fn run<L: Lanes>(self) -> Solution {
        let mut pivots: Vec<Pivots> =
            Vec::with_capacity(estimate(self.hashes.len() as u64).1 as usize * 9 / 16);
        let (mut codes, mut layer_groups) = (Vec::new(), Vec::new());
        let (mut band, mut first_group, mut duplicate_count) = (Band::EMPTY, 0, 0);
        let mut bumped = Vec::new();
        let mut keys = self.hashes;
        while !keys.is_empty() {
            let is_last = keys.len() <= LAST_LAYER_KEYS;
            let mut groups = if is_last {
                (keys.len() + band.pending()).div_ceil(GROUP_SLOTS).saturating_sub(TAIL_GROUPS)
            } else {
                (keys.len() as u64 * SLOTS_PER_1000_KEYS as u64 / 1000) as usize / GROUP_SLOTS
            }
            .max(1);
            let (next_band, layer_codes, bumped_keys) = loop {
                let is_first = layer_groups.is_empty();
                let mix = |key: &E| {
                    let hash = key.hash();
                    key.with_hash(if is_first {
                        remix(hash, self.salt)
                    } else {
                        rehash(hash, groups)
                    })
                };
                let layer = Layer::new(keys.iter().map(mix), groups);
                pivots.resize(first_group + groups + TAIL_GROUPS, Pivots::default());
                let mut band = band.clone();
                let codes = layer.eliminate::<L>(&mut band, &mut pivots[first_group..]);
                let bumped_keys = layer.bumped(&codes);
                // A first layer may bump however small it is: its keys may be duplicates of one.
                if !is_last || is_first || codes.iter().all(|&code| code == 0) {
                    break (band, codes, bumped_keys);
                }
                groups += 1;
            };
            band = next_band;
            codes.extend(layer_codes);
            layer_groups.push(groups as u32);
            first_group += groups;
            duplicate_count += bumped_keys.len();
            bumped.clear();
            bumped.append(&mut deduplicate(bumped_keys));
            duplicate_count -= bumped.len();
            keys = &bumped;
        }
        // Rows still in the band are only known to be duplicates once the tail is done.
        for tail in &mut pivots[first_group..] {
            band.eliminate::<L>(tail);
        }
        Solution {
            layers: layer_groups.len(),
            directory: Directory::encode(&codes, &layer_groups),
            planes: substitute::<L>(&pivots),
            duplicate_count: duplicate_count + band.redundant,
        }
    }
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng, rngs::SmallRng};

    use super::*;

    #[test]
    fn every_instruction_set_gives_the_same_bytes() {
        for keys in [1, 70, 900, 20_000] {
            let hashes: Vec<u64> = SmallRng::seed_from_u64(3).random_iter().take(keys).collect();
            let solutions = simd::run_on_all(Solver { hashes: &hashes, salt: 7 });
            assert!(solutions.iter().all(|solution| *solution == solutions[0]), "{keys} keys");
        }
    }
}
