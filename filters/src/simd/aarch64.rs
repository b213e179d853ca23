//! Prefetching on AArch64. The lanes are the portable ones.
#![allow(unsafe_code)]

/// Uses inline assembly because `std::hint::prefetch_read` is not stable.
#[inline(always)]
pub(super) fn prefetch(address: *const u8) {
    // SAFETY: PRFM is in the base instruction set. It is a hint that never faults, whatever the
    // address, and changes no register, flag or memory.
    unsafe {
        std::arch::asm!(
            "prfm pldl1keep, [{address}]",
            address = in(reg) address,
            options(nostack, readonly, preserves_flags),
        );
    }
}
