//! A hash table from key to newest record, with a single writer and lock-free readers.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::arena::{ArenaAddress, WordBuffer};

/// The high 32 bits of a key's hash, with the low bit set because zero marks an empty slot.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct HashTag(u32);

impl HashTag {
    #[inline]
    pub fn from_hash(hash: u64) -> Self {
        Self((hash >> 32) as u32 | 1)
    }

    /// The hash for the Bloom filter. It depends only on the tag, so the filter can be rebuilt from
    /// the slots without reading keys.
    #[inline]
    pub fn bloom_hash(self) -> u64 {
        // 2^64 divided by the golden ratio, as in Fibonacci hashing.
        u64::from(self.0).wrapping_mul(0x9e37_79b9_7f4a_7c15)
    }
}

/// Open addressing with linear probing. A slot packs a tag and an arena address. The high bits of
/// the tag select the home slot, so a resize is one sequential pass over both tables.
pub(super) struct HashIndex {
    slots: WordBuffer,
}

impl HashIndex {
    /// `slot_count` must be a power of two.
    pub fn new(slot_count: usize) -> Self {
        Self { slots: WordBuffer::zeroed(slot_count) }
    }

    pub fn slot_count(&self) -> usize {
        self.slots.len()
    }

    /// Whether inserting another key would raise the load factor above 3/4.
    #[inline]
    pub fn is_full(&self, key_count: u32) -> bool {
        key_count as usize >= self.slot_count() / 4 * 3
    }

    #[inline]
    pub fn prefetch(&self, tag: HashTag) {
        tamis_filters::prefetch(self.slots.as_ptr().wrapping_add(self.home_slot(tag)));
    }

    /// Returns the index of the first slot with `tag` for which `matches` returns `Some`, and that
    /// result. If there is none, returns the index of an empty slot and `None`.
    #[inline]
    pub fn find<T>(
        &self,
        tag: HashTag,
        matches: impl Fn(ArenaAddress) -> Option<T>,
    ) -> (usize, Option<T>) {
        let slots = &*self.slots;
        let mut slot_index = self.home_slot(tag);
        loop {
            let slot = slots[slot_index].load(Acquire);
            if slot == 0 {
                return (slot_index, None);
            }
            if unpack_tag(slot) == tag
                && let Some(found) = matches(slot as ArenaAddress)
            {
                return (slot_index, Some(found));
            }
            slot_index = (slot_index + 1) & (slots.len() - 1);
        }
    }

    #[inline]
    pub fn set(&self, slot_index: usize, tag: HashTag, address: ArenaAddress) {
        self.slots[slot_index].store(u64::from(tag.0) << 32 | u64::from(address), Release);
    }

    /// Inserts every occupied slot into `target`, and calls `visit` with its tag.
    pub fn copy_to(&self, target: &Self, mut visit: impl FnMut(HashTag)) {
        // Collecting the occupied slots branch-free avoids a misprediction on one slot in four.
        let mut occupied = [0; 64];
        for group in self.slots.chunks(occupied.len()) {
            let mut occupied_count = 0;
            for slot in group {
                occupied[occupied_count] = slot.load(Relaxed);
                occupied_count += usize::from(occupied[occupied_count] != 0);
            }
            for &slot in &occupied[..occupied_count] {
                let (slot_index, _) = target.find(unpack_tag(slot), |_| None::<()>);
                target.set(slot_index, unpack_tag(slot), slot as ArenaAddress);
                visit(unpack_tag(slot));
            }
        }
    }

    #[inline]
    fn home_slot(&self, tag: HashTag) -> usize {
        ((u64::from(tag.0) * self.slot_count() as u64) >> 32) as usize
    }
}

#[inline]
fn unpack_tag(slot: u64) -> HashTag {
    HashTag((slot >> 32) as u32)
}
