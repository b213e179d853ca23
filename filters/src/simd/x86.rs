//! The lanes in AVX2 and AVX-512, and the choice among them and the portable ones at run time.
#![allow(unsafe_code)]

use std::arch::x86_64::*;

use bytemuck::cast;

use super::portable::Portable;
use super::{BLOCK_FACTORS, Kernel, Lanes, Query, QueryFn};

#[inline(always)]
pub(super) fn prefetch(address: *const u8) {
    // SAFETY: SSE is part of x86-64, and a prefetch never faults, whatever the address.
    unsafe { _mm_prefetch::<_MM_HINT_T0>(address.cast()) }
}

/// AVX2, and the scalar instructions that came with it.
#[inline(always)]
fn has_avx2() -> bool {
    is_x86_feature_detected!("avx2")
        && is_x86_feature_detected!("bmi1")
        && is_x86_feature_detected!("bmi2")
        && is_x86_feature_detected!("popcnt")
}

/// AVX-512 as it has been since Ice Lake and Zen 4, which do not slow down for it.
#[inline(always)]
fn has_avx512() -> bool {
    is_x86_feature_detected!("avx512bitalg") && is_x86_feature_detected!("avx512vl") && has_avx2()
}

#[target_feature(enable = "avx2,bmi1,bmi2,popcnt,avx512vl,avx512bitalg")]
fn run_avx512<K: Kernel>(kernel: K) -> K::Output {
    kernel.run::<Avx<true>>()
}

#[target_feature(enable = "avx2,bmi1,bmi2,popcnt")]
fn run_avx2<K: Kernel>(kernel: K) -> K::Output {
    kernel.run::<Avx<false>>()
}

#[inline(never)]
fn run_portable<K: Kernel>(kernel: K) -> K::Output {
    kernel.run::<Portable>()
}

#[inline(always)]
pub(crate) fn run<K: Kernel>(kernel: K) -> K::Output {
    if has_avx512() {
        // SAFETY: the features were just detected.
        unsafe { run_avx512(kernel) }
    } else if has_avx2() {
        // SAFETY: the features were just detected.
        unsafe { run_avx2(kernel) }
    } else {
        run_portable(kernel)
    }
}

/// The outputs under the portable lanes and under each instruction set that this processor has.
#[cfg(test)]
pub(crate) fn run_on_all<K: Kernel + Copy>(kernel: K) -> Vec<K::Output> {
    // SAFETY: the features were just detected.
    let avx2 = has_avx2().then(|| unsafe { run_avx2(kernel) });
    [run_portable(kernel), run(kernel)].into_iter().chain(avx2).collect()
}

pub(crate) fn select_query_fn<T, Q: Query<T>>() -> QueryFn<T> {
    #[target_feature(enable = "avx2,bmi1,bmi2,popcnt,avx512vl,avx512bitalg")]
    fn query_avx512<T, Q: Query<T>>(filter: &T, hash: u64) -> bool {
        Q::query::<Avx<true>>(filter, hash)
    }
    #[target_feature(enable = "avx2,bmi1,bmi2,popcnt")]
    fn query_avx2<T, Q: Query<T>>(filter: &T, hash: u64) -> bool {
        Q::query::<Avx<false>>(filter, hash)
    }
    let query_fn: unsafe fn(&T, u64) -> bool = if has_avx512() {
        query_avx512::<T, Q>
    } else if has_avx2() {
        query_avx2::<T, Q>
    } else {
        Q::query::<Portable>
    };
    // SAFETY: all that makes the function unsafe to call is its features, which were just detected.
    unsafe { std::mem::transmute::<unsafe fn(&T, u64) -> bool, QueryFn<T>>(query_fn) }
}

/// The shuffles that spread each quarter of a word. They are read as volatile: where the compiler
/// sees them, it splits each shuffle in two.
// SAFETY: any bits are a vector, and the sizes are equal.
static QUARTERS: [__m256i; 4] =
    unsafe { std::mem::transmute([[0x0100_u16; 16], [0x0302; 16], [0x0504; 16], [0x0706; 16]]) };

/// Private, and named only by functions that enable its features: its methods cannot run without
/// them. Under AVX-512 the compiler also merges pairs of bitwise operations by itself.
#[derive(Clone, Copy)]
struct Avx<const AVX512: bool>(__m256i);

impl<const AVX512: bool> Lanes for Avx<AVX512> {
    #[inline(always)]
    fn load(lanes: &[u16; 16]) -> Self {
        Self(cast(*lanes))
    }

    #[inline(always)]
    fn store(self) -> [u16; 16] {
        cast(self.0)
    }

    #[inline(always)]
    fn splat(value: u16) -> Self {
        // SAFETY: the features are enabled wherever this type is named.
        Self(unsafe { _mm256_set1_epi16(value as i16) })
    }

    #[inline(always)]
    fn splat_quarters(value: u64) -> [Self; 4] {
        // SAFETY: the features are enabled wherever this type is named.
        unsafe {
            let all = _mm256_set1_epi64x(value as i64);
            let [first, second, third, fourth] = &QUARTERS;
            [
                Self(_mm256_shuffle_epi8(all, std::ptr::read_volatile(first))),
                Self(_mm256_shuffle_epi8(all, std::ptr::read_volatile(second))),
                Self(_mm256_shuffle_epi8(all, std::ptr::read_volatile(third))),
                Self(_mm256_shuffle_epi8(all, std::ptr::read_volatile(fourth))),
            ]
        }
    }

    #[inline(always)]
    fn and(self, other: Self) -> Self {
        // SAFETY: the features are enabled wherever this type is named.
        Self(unsafe { _mm256_and_si256(self.0, other.0) })
    }

    #[inline(always)]
    fn or(self, other: Self) -> Self {
        // SAFETY: the features are enabled wherever this type is named.
        Self(unsafe { _mm256_or_si256(self.0, other.0) })
    }

    #[inline(always)]
    fn xor(self, other: Self) -> Self {
        // SAFETY: the features are enabled wherever this type is named.
        Self(unsafe { _mm256_xor_si256(self.0, other.0) })
    }

    #[inline(always)]
    fn shift_left(self, bits: u32) -> Self {
        // SAFETY: the features are enabled wherever this type is named.
        Self(unsafe { _mm256_sll_epi16(self.0, _mm_cvtsi32_si128(bits as i32)) })
    }

    #[inline(always)]
    fn spread_top(self) -> Self {
        // SAFETY: the features are enabled wherever this type is named.
        Self(unsafe { _mm256_srai_epi16::<15>(self.0) })
    }

    #[inline(always)]
    fn parity_to_top(self) -> Self {
        if AVX512 {
            // SAFETY: the features are enabled wherever this type is named.
            return Self(unsafe { _mm256_popcnt_epi16(self.0) }).shift_left(15);
        }
        // The parity of each nibble goes to its top bit, and one product adds up the four.
        let pairs = self.xor(self.shift_left(1));
        let nibbles = pairs.xor(pairs.shift_left(2)).and(Self::splat(0x8888));
        // SAFETY: the features are enabled wherever this type is named.
        Self(unsafe { _mm256_mullo_epi16(nibbles.0, Self::splat(0x1111).0) })
    }

    #[inline(always)]
    fn contains_all(self, mask: Self) -> bool {
        // SAFETY: the features are enabled wherever this type is named.
        unsafe { _mm256_testc_si256(self.0, mask.0) != 0 }
    }

    #[inline(always)]
    fn block_mask(hash: u32) -> Self {
        // SAFETY: the features are enabled wherever this type is named.
        unsafe {
            let products = _mm256_mullo_epi32(_mm256_set1_epi32(hash as i32), cast(BLOCK_FACTORS));
            Self(_mm256_sllv_epi32(_mm256_set1_epi32(1), _mm256_srli_epi32::<27>(products)))
        }
    }

    #[inline(always)]
    fn top_bits(self, next: Self) -> u32 {
        // SAFETY: the features are enabled wherever this type is named.
        unsafe {
            if AVX512 {
                let (low, high) = (_mm256_movepi16_mask(self.0), _mm256_movepi16_mask(next.0));
                return u32::from(low) | u32::from(high) << 16;
            }
            // Packing interleaves the 128-bit halves; the permutation restores their order.
            let bytes = _mm256_packs_epi16(self.0, next.0);
            _mm256_movemask_epi8(_mm256_permute4x64_epi64::<0b11_01_10_00>(bytes)) as u32
        }
    }
}
