//! Every processor-specific instruction and all `unsafe` code of the crate.
//!
//! Hot loops are written once, over [`Lanes`], and compiled for each instruction set: `portable`
//! everywhere, and AVX2 and AVX-512 on x86-64, where they are chosen at run time.

mod memory;
mod portable;
mod rows;

cfg_select! {
    all(target_arch = "x86_64", not(feature = "portable")) => {
        mod x86;
        use x86::{self as native, prefetch as prefetch_line};
    }
    all(target_arch = "aarch64", not(feature = "portable")) => {
        mod aarch64;
        use aarch64::prefetch as prefetch_line;
        use portable::native;
    }
    _ => {
        use portable::native;

        #[inline(always)]
        fn prefetch_line(_address: *const u8) {}
    }
}

pub(crate) use memory::{AlignedBlocks, SHARED_HEADER_BYTES, shared_bytes, zeroed_atomics};
#[cfg(test)]
pub(crate) use native::run_on_all;
pub(crate) use native::{run, select_query_fn};
pub(crate) use rows::{FourRows, RowLayout, Rows};

/// Asks the processor to start loading the cache line at `address`, which need not be valid.
///
/// It issues an instruction on x86-64 and AArch64, and does nothing on other architectures.
#[inline(always)]
pub fn prefetch<T: ?Sized>(address: *const T) {
    prefetch_line(address.cast());
}

/// The same for `bytes[offset]`. An index out of bounds is harmless.
#[inline(always)]
pub(crate) fn prefetch_at(bytes: &[u8], offset: usize) {
    prefetch_line(bytes.as_ptr().wrapping_add(offset));
}

pub(crate) const LANES: usize = 16;
pub(crate) const LANES_BYTES: usize = 2 * LANES;

/// One odd multiplier for each word of a block: those of Parquet's split-block Bloom filter.
const BLOCK_FACTORS: [u32; 8] = [
    0x47b6_137b,
    0x4497_4d91,
    0x8824_ad5b,
    0xa2b7_289d,
    0x7054_95c7,
    0x2df1_424b,
    0x9efc_4947,
    0x5c6b_fb31,
];

/// Sixteen 16-bit lanes.
pub(crate) trait Lanes: Copy {
    fn load(lanes: &[u16; LANES]) -> Self;
    fn store(self) -> [u16; LANES];
    fn splat(value: u16) -> Self;
    /// [`Self::splat`] of each quarter of `value`, the lowest first.
    fn splat_quarters(value: u64) -> [Self; 4];
    fn and(self, other: Self) -> Self;
    fn or(self, other: Self) -> Self;
    fn xor(self, other: Self) -> Self;
    fn shift_left(self, bits: u32) -> Self;
    /// All ones in the lanes whose top bit is set, zero in the others.
    fn spread_top(self) -> Self;
    /// The parity of each lane in its top bit. The other bits are unspecified.
    fn parity_to_top(self) -> Self;
    /// The top bits of the lanes of `self`, then those of `next`.
    fn top_bits(self, next: Self) -> u32;
    /// Whether every bit of `mask` is set.
    fn contains_all(self, mask: Self) -> bool;
    /// The one bit that `hash` sets in each 32-bit word of a split Bloom block.
    fn block_mask(hash: u32) -> Self;

    #[inline(always)]
    fn from_le_bytes(bytes: &[u8; LANES_BYTES]) -> Self {
        Self::load(&swap_if_big_endian(bytemuck::cast(*bytes)))
    }

    #[inline(always)]
    fn to_le_bytes(self) -> [u8; LANES_BYTES] {
        bytemuck::cast(swap_if_big_endian(self.store()))
    }
}

#[inline(always)]
fn swap_if_big_endian(lanes: [u16; LANES]) -> [u16; LANES] {
    if cfg!(target_endian = "big") { lanes.map(u16::swap_bytes) } else { lanes }
}

/// Work that [`run`] compiles for each instruction set. `run` must be `#[inline(always)]`.
pub(crate) trait Kernel {
    type Output;
    fn run<L: Lanes>(self) -> Self::Output;
}

/// A query so short that dispatching on the instruction set per call would be measurable.
/// [`select_query_fn`] chooses once. `query` must be `#[inline(always)]`.
pub(crate) trait Query<T> {
    fn query<L: Lanes>(filter: &T, hash: u64) -> bool;
}

/// A [`Query`] for this processor.
pub(crate) type QueryFn<T> = fn(&T, u64) -> bool;

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng, rngs::SmallRng};

    use super::*;

    /// The result of every operation on the same operands.
    #[derive(Clone, Copy)]
    struct Operations([u16; LANES], [u16; LANES], u64);

    impl Kernel for Operations {
        type Output = (Vec<[u16; LANES]>, u32, [bool; 2]);

        #[inline(always)]
        fn run<L: Lanes>(self) -> Self::Output {
            let (left, right, word) = (L::load(&self.0), L::load(&self.1), self.2);
            let mut lanes = L::splat_quarters(word).to_vec();
            lanes.extend([left.and(right), left.or(right), left.xor(right), L::splat(word as u16)]);
            lanes.extend([left.shift_left(word as u32 % 16), left.parity_to_top().spread_top()]);
            lanes.extend([L::block_mask(word as u32), L::from_le_bytes(&left.to_le_bytes())]);
            let tests = [left.contains_all(right), left.contains_all(left.and(right))];
            (lanes.into_iter().map(L::store).collect(), left.top_bits(right), tests)
        }
    }

    #[test]
    fn every_operation_matches_the_portable_implementation() {
        let mut rng = SmallRng::seed_from_u64(1);
        for _ in 0..2_000 {
            let operations = Operations(rng.random(), rng.random(), rng.random());
            let results = run_on_all(operations);
            assert!(results.iter().all(|result| *result == results[0]));
        }
    }
}
