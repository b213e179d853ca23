//! The resident size and false-positive rate of a stage at each byte limit.

use super::StageKind;
use crate::blocked_bloom::{self, BLOCK_BYTES};
use crate::bloom;
use crate::ribbon::{self, Residency};
use crate::simd::{AlignedBlocks, SHARED_HEADER_BYTES};

/// An `Arc` rounds its allocation up to the alignment of its counts.
const ALLOCATION_UNIT_BYTES: u64 = 8;
/// Here a classic Bloom filter reaches the rate of a ribbon with all its planes.
const MAX_PLANNED_BLOOM_BITS_PER_KEY: u64 = 35;

/// The sizes and rates that a stage can have in memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct StageShape {
    /// The structure.
    pub kind: StageKind,
    /// The number of hashes that it is built from.
    pub keys: u64,
    /// The overhead beside the planes: `fixed_bytes + k * plane_bytes` always holds `k` planes.
    pub fixed_bytes: u64,
    /// One plane of a ribbon, or the whole array of a Bloom kind.
    pub plane_bytes: u64,
    /// The planes stored: up to 24 for a ribbon, 1 for a Bloom kind, 0 if there is nothing to load.
    pub max_planes: u32,
    /// The resident size with all planes. A larger byte limit has no effect.
    pub max_bytes: u64,
    /// `fixed_bytes` without the padding for rounding.
    overhead_bytes: u64,
    /// The last plane may be stored only in part.
    all_plane_bytes: u64,
    /// A Bloom kind that is still to be built can take any size.
    is_built: bool,
}

/// The heap bytes of an `Arc<[u8]>` of `len` bytes.
pub(crate) fn heap_bytes(len: u64) -> u64 {
    (SHARED_HEADER_BYTES + len).next_multiple_of(ALLOCATION_UNIT_BYTES)
}

/// What a Bloom kind allocates beyond its array, to start it on a block boundary.
fn alignment_bytes(kind: StageKind) -> u64 {
    if kind == StageKind::BlockedBloom { AlignedBlocks::PADDING_BYTES as u64 } else { 0 }
}

/// The largest array of a Bloom kind that takes at most `bytes` once loaded.
pub(super) fn bloom_array_bytes(kind: StageKind, bytes: u64) -> u64 {
    let unit = ALLOCATION_UNIT_BYTES + alignment_bytes(kind);
    bytes.saturating_sub(SHARED_HEADER_BYTES + alignment_bytes(kind)) / unit * unit
}

/// The rate of a Bloom kind.
fn bloom_rate(kind: StageKind, keys: u64, array_bytes: u64) -> f64 {
    match kind {
        StageKind::BlockedBloom => blocked_bloom::false_positive_rate(keys, array_bytes),
        _ => bloom::false_positive_rate(keys, array_bytes),
    }
}

impl StageShape {
    pub(super) fn new(
        kind: StageKind,
        keys: u64,
        directory_bytes: u64,
        plane_bytes: u64,
        all_plane_bytes: u64,
    ) -> Self {
        let max_planes = all_plane_bytes.div_ceil(plane_bytes.max(1)) as u32;
        let (overhead_bytes, rounding_bytes) = match kind {
            _ if max_planes == 0 => (0, 0),
            // Planes have an even length.
            StageKind::Ribbon => {
                (Residency::overhead_bytes(directory_bytes), ALLOCATION_UNIT_BYTES - 2)
            }
            _ => (SHARED_HEADER_BYTES + alignment_bytes(kind), 0),
        };
        let max_bytes = (overhead_bytes + all_plane_bytes).next_multiple_of(ALLOCATION_UNIT_BYTES);
        let fixed_bytes = overhead_bytes + rounding_bytes;
        Self {
            kind,
            keys,
            fixed_bytes,
            plane_bytes,
            max_planes,
            max_bytes,
            overhead_bytes,
            all_plane_bytes,
            is_built: true,
        }
    }

    /// The shape to expect from a build over `keys` distinct hashes.
    ///
    /// A Bloom kind has no size yet, so its methods answer for a build with the bytes allowed, up
    /// to 35 bits per key. Key counts above 2^48 are taken as that.
    pub fn estimate(kind: StageKind, keys: u64) -> Self {
        let keys = keys.min(1 << 48);
        let (directory_bytes, plane_bytes, planes) = match kind {
            _ if keys == 0 => (0, 0, 0),
            StageKind::Ribbon => {
                let (directory_bytes, plane_bytes) = ribbon::estimate(keys);
                (directory_bytes, plane_bytes, ribbon::PLANES as u64)
            }
            _ => {
                let bytes = (keys * MAX_PLANNED_BLOOM_BITS_PER_KEY).div_ceil(8);
                (0, bytes.next_multiple_of(BLOCK_BYTES as u64), 1)
            }
        };
        Self {
            is_built: false,
            ..Self::new(kind, keys, directory_bytes, plane_bytes, planes * plane_bytes)
        }
    }

    /// The bytes of planes that a load within `allowed_bytes` holds, if it holds any.
    pub(super) fn residency(&self, allowed_bytes: u64) -> Option<Residency> {
        let usable_bytes = allowed_bytes.min(self.max_bytes);
        let resident_plane_bytes = match self.kind {
            StageKind::Ribbon => (usable_bytes - usable_bytes % ALLOCATION_UNIT_BYTES)
                .saturating_sub(self.overhead_bytes)
                .min(self.all_plane_bytes),
            _ if self.is_built && usable_bytes < self.max_bytes => 0,
            kind => bloom_array_bytes(kind, usable_bytes),
        };
        Some(Residency { plane_bytes: self.plane_bytes, resident_plane_bytes })
            .filter(|residency| residency.covers_any_window())
    }

    /// What a load within `allowed_bytes` really takes. Allowing just that loads the same filter.
    pub fn resident_bytes(&self, allowed_bytes: u64) -> u64 {
        self.residency(allowed_bytes).map_or(0, |residency| {
            (self.overhead_bytes + residency.resident_plane_bytes)
                .next_multiple_of(ALLOCATION_UNIT_BYTES)
        })
    }

    /// The share of absent keys that pass after a load within `allowed_bytes`, by theory.
    pub fn false_positive_rate(&self, allowed_bytes: u64) -> f64 {
        match (self.residency(allowed_bytes), self.kind) {
            (None, _) => f64::from(self.keys > 0),
            (Some(residency), StageKind::Ribbon) => residency.false_positive_rate(),
            (Some(residency), kind) => bloom_rate(kind, self.keys, residency.resident_plane_bytes),
        }
    }
}
