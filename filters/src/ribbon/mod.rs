//! A bumped ribbon filter (Dillinger, Hübschle-Schneider, Sanders and Walzer, 2022) in bit-planes.
//!
//! A key is one linear equation over GF(2): the bits in its window of 64 slots, under its
//! coefficients, add up to its fingerprint. A plane is the solution for one fingerprint bit. A
//! layer has fewer slots than keys, so that almost no slot is empty, and bumps the surplus to the
//! next.
//!
//! Windows start on groups of 16 slots. A query then needs no shifts, and the solver can work on
//! whole groups in SIMD.

mod band;
mod build;
mod directory;
mod entry;
mod layer;
mod resident;
mod substitute;

pub(crate) use build::{estimate, solve};
pub(crate) use directory::Directory;
pub(crate) use entry::{Entry, Retrieved, ValueEntry};
pub(crate) use resident::{Residency, RetrievalQuery, Ribbon};

use crate::hash::fold;

/// Planes solved: a rate of one in 16 million, for three bytes a key on disk.
pub(crate) const PLANES: usize = 24;
/// Slots in a group, which is one 16-bit word of a plane.
const GROUP_SLOTS: usize = 16;
const GROUP_BYTES: usize = GROUP_SLOTS / 8;
/// Groups in a key's window.
const WINDOW_GROUPS: usize = 4;
/// Groups by which the last window reaches past the last starting point.
const TAIL_GROUPS: usize = WINDOW_GROUPS - 1;

/// A key's equation. Bit `p` of `mixed` is its fingerprint in plane `p`.
#[derive(Clone, Copy)]
pub(crate) struct Equation {
    group: usize,
    mixed: u64,
}

/// The coefficients of the equation for `mixed`. The factor is the fraction of the root of 3.
#[inline(always)]
fn coefficients(mixed: u64) -> u64 {
    fold(mixed, 0xBB67_AE85_84CA_A73B)
}

impl Equation {
    /// Whether the equation holds in plane `index`, given its window of that plane.
    #[inline(always)]
    fn is_satisfied(self, window: [u8; 8], index: usize) -> bool {
        let sum = (u64::from_le_bytes(window) & coefficients(self.mixed)).count_ones();
        (u64::from(sum) ^ self.mixed >> index) & 1 == 0
    }

    /// The same, given all of the plane as plain bits. It holds past their end.
    #[inline(always)]
    pub(crate) fn holds_in(self, plane: &[u8], index: usize) -> bool {
        let window = plane.get(self.group * GROUP_BYTES..).and_then(<[u8]>::first_chunk);
        window.is_none_or(|window| self.is_satisfied(*window, index))
    }
}
