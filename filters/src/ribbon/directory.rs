//! The bump codes and layer sizes that lead a key to its equation.

use super::{Equation, GROUP_BYTES, GROUP_SLOTS, TAIL_GROUPS};
use crate::hash::{reduce, remix};

/// Slots that share a bump code.
pub(super) const BUCKET_SLOTS: usize = 128;
pub(super) const BUCKET_GROUPS: usize = BUCKET_SLOTS / GROUP_SLOTS;
pub(super) const CODE_BITS: usize = 2;
/// By code: keys that fall on this many first slots of a bucket are bumped. Tuned for space.
pub(super) const THRESHOLDS: [u8; 1 << CODE_BITS] = [0, 12, 32, 128];
/// Slots that no threshold separates. A key's hash chooses such a bin.
pub(super) const BIN_SLOTS: usize = 4;
pub(super) const GROUP_BINS: usize = GROUP_SLOTS / BIN_SLOTS;
const BYTE_BINS: usize = 8 / CODE_BITS * BUCKET_SLOTS / BIN_SLOTS;
const LAYER_BYTES: usize = size_of::<u32>();

/// The codes of all layers' buckets, then each layer's number of groups.
#[derive(Clone, Copy)]
pub(crate) struct Directory<'a> {
    codes: &'a [u8],
    layers: &'a [[u8; LAYER_BYTES]],
}

/// A bumped key's hash in the next layer. Each size of that layer gives an independent hash.
#[inline(always)]
pub(super) fn rehash(mixed: u64, groups: usize) -> u64 {
    remix(mixed, groups as u64)
}

/// The byte that holds the code for `bin`.
#[inline(always)]
pub(super) fn code_byte(bin: usize) -> usize {
    bin / BYTE_BINS
}

/// For each bin that a byte of codes covers: the bits of its code, and their highest value under
/// which it is kept. Two loads take fewer instructions than extracting the code.
const MAX_RETAINING_CODE: [[u8; 2]; BYTE_BINS] = {
    let (mut table, mut bin) = ([[0; 2]; BYTE_BINS], 0);
    while bin < BYTE_BINS {
        let (slot, mut code) = (bin * BIN_SLOTS, 0);
        while THRESHOLDS[code + 1] as usize <= slot % BUCKET_SLOTS {
            code += 1;
        }
        let shift = slot / BUCKET_SLOTS * CODE_BITS;
        table[bin] = [((1 << CODE_BITS) - 1) << shift, (code as u8) << shift];
        bin += 1;
    }
    table
};

/// Whether a key in `bin` is bumped, given the [`code_byte`] of that bin.
#[inline(always)]
pub(super) fn is_bumped(codes: u8, bin: usize) -> bool {
    let [bits, max_retaining_code] = MAX_RETAINING_CODE[bin % BYTE_BINS];
    codes & bits > max_retaining_code
}

impl<'a> Directory<'a> {
    pub(super) fn encoded_bytes(buckets: usize, layers: usize) -> usize {
        (buckets * CODE_BITS).div_ceil(8) + layers * LAYER_BYTES
    }

    pub(super) fn encode(codes: &[u8], layer_groups: &[u32]) -> Vec<u8> {
        let pack = |codes: &[u8]| codes.iter().rfold(0, |byte, code| byte << CODE_BITS | code);
        let sizes = layer_groups.iter().flat_map(|groups| groups.to_le_bytes());
        codes.chunks(8 / CODE_BITS).map(pack).chain(sizes).collect()
    }

    /// Accepts any bytes: corrupt ones give wrong results, but no panic.
    #[inline(always)]
    pub(crate) fn new(bytes: &'a [u8], layers: usize) -> Self {
        let (codes, layers) = bytes.split_at(bytes.len().saturating_sub(layers * LAYER_BYTES));
        Self { codes, layers: layers.as_chunks().0 }
    }

    #[inline(always)]
    pub(super) fn layer_groups(self) -> impl Iterator<Item = usize> {
        self.layers.iter().map(|groups| u32::from_le_bytes(*groups) as usize)
    }

    pub(super) fn plane_bytes(self) -> u64 {
        let groups: u64 = self.layer_groups().map(|groups| groups as u64).sum();
        (groups + TAIL_GROUPS as u64) * GROUP_BYTES as u64
    }

    /// Whether the layers are what a build would write for planes of `plane_bytes`.
    pub(crate) fn is_consistent_with(self, plane_bytes: usize) -> bool {
        let buckets = || self.layer_groups().map(|groups| groups.div_ceil(BUCKET_GROUPS)).sum();
        self.plane_bytes() == plane_bytes as u64
            && !self.layers.is_empty()
            && self.layer_groups().all(|groups| groups > 0)
            && self.codes.len() == Self::encoded_bytes(buckets(), 0)
    }

    /// The equation of a key in the first layer that does not bump it. The last bumps none.
    #[inline(always)]
    pub(crate) fn locate(self, mut mixed: u64) -> Equation {
        let (mut first_group, mut first_bucket) = (0, 0);
        for (layer, groups) in self.layer_groups().enumerate() {
            if layer > 0 {
                mixed = rehash(mixed, groups);
            }
            let bin = reduce(mixed, groups * GROUP_BINS);
            let coded = first_bucket * BUCKET_GROUPS * GROUP_BINS + bin;
            if self.codes.get(code_byte(coded)).is_none_or(|&codes| !is_bumped(codes, coded)) {
                return Equation { group: first_group + bin / GROUP_BINS, mixed };
            }
            first_group += groups;
            first_bucket += groups.div_ceil(BUCKET_GROUPS);
        }
        Equation { group: 0, mixed }
    }
}
