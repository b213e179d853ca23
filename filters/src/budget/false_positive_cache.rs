//! An exact cache of false positives, so that a repeated one wastes only one probe.
//!
//! An entry is a filter's serial number and a whole key that its file does not hold. Files are
//! immutable and serial numbers are never reused, so an entry never becomes stale.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::RwLock;

use crate::hash::GOLDEN_RATIO;

/// A slot is a nonzero 8-bit tag above an offset of this many bits.
const OFFSET_BITS: u32 = 24;
/// An entry starts with its serial number (low 32 bits) and its key length (16 bits).
const ENTRY_HEADER_BYTES: usize = 6;
/// The header and two slots.
const ENTRY_OVERHEAD_BYTES: u64 = ENTRY_HEADER_BYTES as u64 + 8;
/// The structure itself and its reference counts.
const FIXED_BYTES: u64 = size_of::<FalsePositiveCache>() as u64 + 16;
/// A full cache is cleared after this many rejected insertions for each entry. The delay lets a
/// cycle of keys that exceeds the capacity still get hits.
const REJECTIONS_PER_ENTRY: usize = 4;

/// The cache's share of the budget. At 10 bits per key it adds 1.4% to the other waste.
const BUDGET_DIVISOR: u64 = 512;
/// A small budget gives the cache room for this many keys, up to `1 / MIN_BUDGET_DIVISOR` of it.
const MIN_KEY_COUNT: u64 = 128;
const MIN_BUDGET_DIVISOR: u64 = 64;

pub(super) struct FalsePositiveCache {
    /// Read without the lock to rule a key out. Written only under the write lock.
    slots: Box<[AtomicU32]>,
    entries: RwLock<Entries>,
    size_bytes: u64,
}

struct Entries {
    encoded: Vec<u8>,
    count: usize,
    rejection_count: usize,
}

/// Returns the size of the cache under `budget_bytes`, for keys of about `key_bytes`.
pub(super) fn choose_cache_bytes(budget_bytes: u64, key_bytes: u64) -> u64 {
    let min_bytes = FIXED_BYTES + MIN_KEY_COUNT * (key_bytes + ENTRY_OVERHEAD_BYTES);
    let bytes = min_bytes.clamp(budget_bytes / BUDGET_DIVISOR, budget_bytes / MIN_BUDGET_DIVISOR);
    bytes.min(1 << OFFSET_BITS)
}

/// `None` if `serial` or the key's length does not fit. Such keys are not cached.
fn encode_header(serial: u64, key: &[u8]) -> Option<[u8; ENTRY_HEADER_BYTES]> {
    let [a, b, c, d] = u32::try_from(serial).ok()?.to_le_bytes();
    let [e, f] = u16::try_from(key.len()).ok()?.to_le_bytes();
    Some([a, b, c, d, e, f])
}

impl FalsePositiveCache {
    /// A cache of `size_bytes`, or `None` if that would hold fewer than four keys.
    pub fn new(size_bytes: u64, key_bytes: u64) -> Option<Self> {
        let capacity = size_bytes.checked_sub(FIXED_BYTES)? / (key_bytes + ENTRY_OVERHEAD_BYTES);
        let slots: Box<[AtomicU32]> = (0..2 * capacity).map(|_| AtomicU32::new(0)).collect();
        let encoded =
            Vec::with_capacity((size_bytes - FIXED_BYTES) as usize - size_of_val(&*slots));
        let entries = RwLock::new(Entries { encoded, count: 0, rejection_count: 0 });
        (capacity >= 4).then_some(Self { slots, entries, size_bytes })
    }

    pub fn size_bytes(&self) -> u64 {
        self.size_bytes
    }

    /// Whether the file of filter `serial` is known not to hold `key`.
    #[inline]
    pub fn contains(&self, serial: u64, key: &[u8], hash: u64) -> bool {
        let (tag, slots) = self.get_probe_sequence(serial, hash);
        let mut tags = slots.map(|slot| slot.load(Relaxed) >> OFFSET_BITS).take_while(|&t| t != 0);
        tags.any(|other| other == tag) && self.compare_entries(serial, key, hash)
    }

    #[cold]
    fn compare_entries(&self, serial: u64, key: &[u8], hash: u64) -> bool {
        let Some((entries, header)) = self.entries.try_read().zip(encode_header(serial, key))
        else {
            return false;
        };
        let slots = self.get_probe_sequence(serial, hash).1.map(|slot| slot.load(Relaxed));
        slots.take_while(|&slot| slot != 0).any(|slot| {
            let entry = &entries.encoded[slot as usize % (1 << OFFSET_BITS)..];
            entry.strip_prefix(&header).is_some_and(|rest| rest.starts_with(key))
        })
    }

    /// Records that the file of filter `serial` has no entry for `key`. Never blocks.
    pub fn insert(&self, serial: u64, key: &[u8], hash: u64) {
        let Some((mut entries, header)) = self.entries.try_write().zip(encode_header(serial, key))
        else {
            return;
        };
        let offset = entries.encoded.len();
        let fits = offset + header.len() + key.len() <= entries.encoded.capacity();
        if !fits || entries.count == self.slots.len() / 2 {
            entries.rejection_count += 1;
            let max_rejections = REJECTIONS_PER_ENTRY * entries.count.max(self.slots.len() / 8);
            if entries.rejection_count > max_rejections {
                self.slots.iter().for_each(|slot| slot.store(0, Relaxed));
                entries.encoded.clear();
                (entries.count, entries.rejection_count) = (0, 0);
            }
            return;
        }
        let (tag, mut slots) = self.get_probe_sequence(serial, hash);
        let Some(slot) = slots.find(|slot| slot.load(Relaxed) == 0) else { return };
        entries.encoded.extend_from_slice(&header);
        entries.encoded.extend_from_slice(key);
        entries.count += 1;
        slot.store(tag << OFFSET_BITS | offset as u32, Relaxed);
    }

    /// Returns a key's tag and its slots in linear probing order.
    #[inline]
    fn get_probe_sequence(
        &self,
        serial: u64,
        hash: u64,
    ) -> (u32, impl Iterator<Item = &AtomicU32>) {
        let mixed = hash.wrapping_add(serial).wrapping_mul(GOLDEN_RATIO);
        let start = ((mixed >> 32) * self.slots.len() as u64) >> 32;
        let (before, after) = self.slots.split_at(start as usize);
        (u32::from((mixed >> 24) as u8).max(1), after.iter().chain(before))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn create_cache(capacity: u64) -> FalsePositiveCache {
        FalsePositiveCache::new(FIXED_BYTES + capacity * (8 + ENTRY_OVERHEAD_BYTES), 8).unwrap()
    }

    #[test]
    fn hash_collisions_never_match_another_key_or_filter() {
        let cache = create_cache(16);
        cache.insert(3, b"sieve", 99);
        assert!(cache.contains(3, b"sieve", 99));
        let others = [(3, "sieves", 99), (3, "siev", 99), (3, "", 99), (4, "sieve", 98)];
        for (serial, key, hash) in others {
            assert!(!cache.contains(serial, key.as_bytes(), hash));
        }
    }

    #[test]
    fn repeated_keys_evict_keys_that_were_seen_once() {
        let cache = create_cache(128);
        let count_misses = |keys: &mut dyn Iterator<Item = u64>| {
            let missing = keys.filter(|key| !cache.contains(1, &key.to_le_bytes(), *key));
            missing.map(|key| cache.insert(1, &key.to_le_bytes(), key)).count()
        };
        assert_eq!(count_misses(&mut (1000..1128)), 128);
        assert!(count_misses(&mut (0..100).cycle().take(100_000)) < 700);
        assert!(cache.entries.read().encoded.capacity() as u64 <= cache.size_bytes());
    }
}
