//! The input of the solver: a hash, and optionally a value to retrieve with it.

use super::PLANES;

/// One equation. Its right-hand side is the exclusive or of the fingerprint and the value.
pub(crate) trait Entry: Copy + Default + Ord {
    fn hash(self) -> u64;
    fn with_hash(self, hash: u64) -> Self;
    fn value(self) -> u32;
}

/// A member of a filter, which is an entry with the value 0.
impl Entry for u64 {
    #[inline(always)]
    fn hash(self) -> u64 {
        self
    }

    #[inline(always)]
    fn with_hash(self, hash: u64) -> Self {
        hash
    }

    #[inline(always)]
    fn value(self) -> u32 {
        0
    }
}

/// A hash with a value of [`PLANES`] bits. Plane `p` stores bit `p`.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
#[repr(C, packed(4))]
pub(crate) struct ValueEntry {
    pub hash: u64,
    pub value: u32,
}

impl Entry for ValueEntry {
    #[inline(always)]
    fn hash(self) -> u64 {
        self.hash
    }

    #[inline(always)]
    fn with_hash(self, hash: u64) -> Self {
        Self { hash, ..self }
    }

    #[inline(always)]
    fn value(self) -> u32 {
        self.value
    }
}

/// The low bits of an entry's value. They are random for a hash that was not in the build.
#[derive(Clone, Copy)]
pub(crate) struct Retrieved {
    pub value: u32,
    /// The number of resident planes, at most [`PLANES`]. Higher bits of `value` are zero.
    pub bit_count: u32,
}

impl Retrieved {
    #[inline(always)]
    pub(crate) fn new(value: u32, planes: usize) -> Self {
        let bit_count = planes.min(PLANES) as u32;
        Self { value: value & ((1 << bit_count) - 1), bit_count }
    }

    /// The mask of the known bits.
    #[inline(always)]
    pub(crate) fn mask(self) -> u32 {
        (1 << self.bit_count) - 1
    }
}
