//! Back-substitution, a group at a time with one slot in each lane.

use super::band::Pivots;
use super::{GROUP_BYTES, PLANES, TAIL_GROUPS, WINDOW_GROUPS};
use crate::simd::{LANES, Lanes};

/// The planes as plain bits, one after the other.
#[inline(always)]
pub(super) fn substitute<L: Lanes>(pivots: &[Pivots]) -> Vec<u8> {
    let mut planes = vec![0; PLANES * pivots.len() * GROUP_BYTES];
    let words = planes.as_chunks_mut::<GROUP_BYTES>().0;
    // The words of every plane in the last groups solved, each at its number modulo the length.
    let mut recent = [[0; PLANES]; WINDOW_GROUPS];
    for (group, limbs) in pivots.iter().enumerate().rev() {
        for plane in (0..PLANES).step_by(2) {
            let next = [1, 2, 3].map(|distance| &recent[(group + distance) % WINDOW_GROUPS]);
            let bits = solve::<L>(limbs, next, plane).top_bits(solve(limbs, next, plane + 1));
            for (plane, word) in [(plane, bits as u16), (plane + 1, (bits >> 16) as u16)] {
                recent[group % WINDOW_GROUPS][plane] = word;
                words[plane * pivots.len() + group] = word.to_le_bytes();
            }
        }
    }
    planes
}

/// The value of each slot in `plane`, as the top bit of its lane.
#[inline(always)]
fn solve<L: Lanes>(limbs: &Pivots, next: [&[u16; PLANES]; TAIL_GROUPS], plane: usize) -> L {
    let mut sum = L::splat(0);
    for (limb, words) in limbs.iter().zip(next) {
        sum = sum.xor(L::load(limb).and(L::splat(words[plane])));
    }
    let fingerprints = L::load(&limbs[TAIL_GROUPS + plane / LANES]);
    sum.parity_to_top().xor(fingerprints.shift_left((15 - plane % LANES) as u32))
}
