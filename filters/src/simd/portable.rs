//! The lanes in plain Rust: the reference implementation.

use std::array::from_fn;

use super::{BLOCK_FACTORS, Lanes};

pub(super) type Portable = [u16; 16];

/// What a processor without a module of its own runs.
#[cfg(not(all(target_arch = "x86_64", not(feature = "portable"))))]
pub(super) mod native {
    use super::Portable;
    use crate::simd::{Kernel, Query, QueryFn};

    pub(crate) fn run<K: Kernel>(kernel: K) -> K::Output {
        kernel.run::<Portable>()
    }

    #[cfg(test)]
    pub(crate) fn run_on_all<K: Kernel>(kernel: K) -> Vec<K::Output> {
        vec![run(kernel)]
    }

    pub(crate) fn select_query_fn<T, Q: Query<T>>() -> QueryFn<T> {
        Q::query::<Portable>
    }
}

impl Lanes for Portable {
    #[inline(always)]
    fn load(lanes: &[u16; 16]) -> Self {
        *lanes
    }

    #[inline(always)]
    fn store(self) -> [u16; 16] {
        self
    }

    #[inline(always)]
    fn splat(value: u16) -> Self {
        [value; 16]
    }

    #[inline(always)]
    fn splat_quarters(value: u64) -> [Self; 4] {
        from_fn(|quarter| Self::splat((value >> (16 * quarter)) as u16))
    }

    #[inline(always)]
    fn and(self, other: Self) -> Self {
        from_fn(|lane| self[lane] & other[lane])
    }

    #[inline(always)]
    fn or(self, other: Self) -> Self {
        from_fn(|lane| self[lane] | other[lane])
    }

    #[inline(always)]
    fn xor(self, other: Self) -> Self {
        from_fn(|lane| self[lane] ^ other[lane])
    }

    #[inline(always)]
    fn shift_left(self, bits: u32) -> Self {
        from_fn(|lane| self[lane] << bits)
    }

    #[inline(always)]
    fn spread_top(self) -> Self {
        from_fn(|lane| (self[lane] as i16 >> 15) as u16)
    }

    #[inline(always)]
    fn parity_to_top(self) -> Self {
        [8, 4, 2, 1].into_iter().fold(self, |sum, bits| sum.xor(sum.shift_left(bits)))
    }

    #[inline(always)]
    fn contains_all(self, mask: Self) -> bool {
        self.and(mask).xor(mask).into_iter().fold(0, |missing, lane| missing | lane) == 0
    }

    #[inline(always)]
    fn block_mask(hash: u32) -> Self {
        let words =
            BLOCK_FACTORS.map(|factor| (1_u32 << (hash.wrapping_mul(factor) >> 27)).to_le());
        Self::from_le_bytes(&bytemuck::cast(words))
    }

    #[inline(always)]
    fn top_bits(self, next: Self) -> u32 {
        let gather = |lanes: Self| (0..16).fold(0, |bits, lane| bits | lanes[lane] >> 15 << lane);
        u32::from(gather(self)) | u32::from(gather(next)) << 16
    }
}
