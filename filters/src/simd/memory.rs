//! Zeroed allocations, whose pages the system supplies only when they are first touched, and
//! aligned blocks that are read with no bounds check.
#![allow(unsafe_code)]

use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use super::LANES_BYTES;
use crate::hash::reduce;

/// The two reference counts in front of an `Arc`'s contents, on a 64-bit machine.
pub(crate) const SHARED_HEADER_BYTES: u64 = 16;

/// One shared allocation of `len` bytes, which `fill` receives zeroed.
pub(crate) fn shared_bytes(len: usize, fill: impl FnOnce(&mut [u8])) -> Arc<[u8]> {
    // SAFETY: zero is a valid `u8`.
    let mut bytes = unsafe { Arc::<[u8]>::new_zeroed_slice(len).assume_init() };
    // The only reference, so nothing is copied.
    fill(Arc::make_mut(&mut bytes));
    bytes
}

pub(crate) fn zeroed_atomics(len: usize) -> Box<[AtomicU64]> {
    // SAFETY: zero is a valid `AtomicU64`.
    unsafe { Box::new_zeroed_slice(len).assume_init() }
}

/// At least one block of lanes in a shared allocation, aligned so that none straddles cache lines.
#[derive(Clone)]
pub(crate) struct AlignedBlocks {
    bytes: Arc<[u8]>,
    offset_bytes: usize,
    count: usize,
}

impl AlignedBlocks {
    /// What the allocation takes beyond the blocks. An `Arc`'s contents are aligned to 8 bytes.
    pub(crate) const PADDING_BYTES: usize = LANES_BYTES - 8;

    pub(crate) fn new(blocks: &[[u8; LANES_BYTES]]) -> Option<Self> {
        let (contents, count) = (blocks.as_flattened(), blocks.len());
        let mut offset_bytes = 0;
        let bytes = shared_bytes(contents.len() + Self::PADDING_BYTES, |bytes| {
            offset_bytes = bytes.as_ptr().align_offset(LANES_BYTES).min(Self::PADDING_BYTES);
            bytes[offset_bytes..][..contents.len()].copy_from_slice(contents);
        });
        (count > 0).then_some(Self { bytes, offset_bytes, count })
    }

    /// The block that the high bits of `hash` choose.
    #[inline(always)]
    pub(crate) fn select_block(&self, hash: u64) -> &[u8; LANES_BYTES] {
        let offset = self.offset_bytes + reduce(hash, self.count) * LANES_BYTES;
        // SAFETY: `count` blocks follow `offset_bytes`, and as there is at least one, `reduce`
        // gives less than `count`.
        unsafe { &*self.bytes.as_ptr().add(offset).cast() }
    }

    pub(crate) fn array_bytes(&self) -> u64 {
        (self.count * LANES_BYTES) as u64
    }
}
