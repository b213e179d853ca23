//! Bounded samples of absent keys and empty scans. They never leave memory.

use std::collections::VecDeque;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};

use parking_lot::Mutex;

/// Training gains little from more keys than this.
const MAX_ABSENT_KEYS: usize = 32_768;
const MAX_EMPTY_SCANS: usize = 1024;
const MAX_SAMPLE_BYTES: usize = 1 << 20;
/// A sample takes every key that is offered until it is full, and then one in this many.
const ABSENT_KEY_STRIDE: u64 = 512;
const EMPTY_SCAN_STRIDE: u64 = 4;
const GOLDEN_RATIO: u64 = 0x9e37_79b9_7f4a_7c15;

/// The samples of one keyspace.
pub(crate) struct KeyspaceSamples {
    pub absent_keys: KeySample,
    /// The encoded bounds of scans that found a run empty.
    pub empty_scans: KeySample,
    /// Whether most of the recent scans have ended at their first entry, and a table is cold.
    pub has_cold_seeks: AtomicBool,
}

impl KeyspaceSamples {
    pub fn new(keep_absent_keys: bool) -> Self {
        let absent_keys =
            KeySample::new(if keep_absent_keys { MAX_ABSENT_KEYS } else { 0 }, ABSENT_KEY_STRIDE);
        Self {
            absent_keys,
            empty_scans: KeySample::new(MAX_EMPTY_SCANS, EMPTY_SCAN_STRIDE),
            has_cold_seeks: false.into(),
        }
    }

    /// Keeps both samples together within `max_bytes`, and empties one that is beyond its half.
    pub fn set_max_bytes(&self, max_bytes: u64) {
        for sample in [&self.absent_keys, &self.empty_scans] {
            // A ring buffer's capacity is up to twice its length.
            sample.max_bytes.store((max_bytes / 4).min(MAX_SAMPLE_BYTES as u64) as usize, Relaxed);
            if sample.heap_bytes() as u64 > max_bytes / 2 {
                sample.clear();
            }
        }
    }
}

/// The most recently sampled keys.
pub(crate) struct KeySample {
    /// A key is sampled if its pseudo-random selector is below this.
    max_selector: AtomicU64,
    capacity: usize,
    full_stride: u64,
    max_bytes: AtomicUsize,
    ring: Mutex<RingBuffer>,
}

/// Aligned away from `max_selector`, which every absent lookup reads.
#[derive(Default)]
#[repr(align(128))]
struct RingBuffer {
    lengths: VecDeque<u16>,
    bytes: VecDeque<u8>,
}

impl KeySample {
    fn new(capacity: usize, full_stride: u64) -> Self {
        let sample = Self {
            max_selector: AtomicU64::new(0),
            capacity,
            full_stride,
            max_bytes: MAX_SAMPLE_BYTES.into(),
            ring: Mutex::default(),
        };
        sample.clear();
        sample
    }

    /// `read_count` is the calling thread's number of reads. Mixing it with `hash` keeps both a
    /// periodic workload and a repeated key from biasing the sample.
    #[inline(always)]
    pub fn offer_key(&self, read_count: u64, hash: u64, key: &[u8]) {
        if self.is_selected(read_count, hash) {
            self.insert_key(key);
        }
    }

    #[inline(always)]
    pub(super) fn is_selected(&self, read_count: u64, hash: u64) -> bool {
        read_count.wrapping_mul(GOLDEN_RATIO).wrapping_add(hash) < self.max_selector.load(Relaxed)
    }

    #[inline(never)]
    pub(super) fn insert_key(&self, key: &[u8]) {
        let (Ok(length), Some(mut ring)) = (key.len().try_into(), self.ring.try_lock()) else {
            return;
        };
        let Some(max_bytes) = self.max_bytes.load(Relaxed).checked_sub(key.len()) else { return };
        while (ring.lengths.len() >= self.capacity
            || ring.bytes.len() + size_of::<u16>() * ring.lengths.len() > max_bytes)
            && let Some(oldest) = ring.lengths.pop_front()
        {
            ring.bytes.drain(..usize::from(oldest));
            if !self.is_full() {
                self.max_selector.store(u64::MAX / self.full_stride, Relaxed);
            }
        }
        ring.lengths.push_back(length);
        ring.bytes.extend(key);
    }

    /// Empties the sample, which then takes every key until it is full.
    pub fn clear(&self) {
        let mut ring = self.ring.lock();
        *ring = RingBuffer::default();
        self.max_selector.store(if self.capacity == 0 { 0 } else { u64::MAX }, Relaxed);
    }

    /// Whether it takes only a few of the keys that are offered, and so changes slowly.
    pub fn is_full(&self) -> bool {
        self.max_selector.load(Relaxed) != u64::MAX
    }

    pub fn len(&self) -> usize {
        self.ring.lock().lengths.len()
    }

    /// The keys, oldest first.
    pub fn copy_keys(&self) -> Vec<Vec<u8>> {
        let ring = self.ring.lock();
        let mut bytes = ring.bytes.iter().copied();
        ring.lengths.iter().map(|&length| bytes.by_ref().take(length.into()).collect()).collect()
    }

    pub fn heap_bytes(&self) -> usize {
        let ring = self.ring.lock();
        ring.bytes.capacity() + ring.lengths.capacity() * size_of::<u16>()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_sample_keeps_the_latest_keys_at_a_low_rate() {
        let sample = KeySample::new(100, ABSENT_KEY_STRIDE);
        (1..=25_700u64).for_each(|number| sample.offer_key(number, 0, &number.to_be_bytes()));
        let keys = sample.copy_keys();
        let late_count = keys.iter().filter(|key| **key > 101u64.to_be_bytes().to_vec()).count();
        assert!(keys.len() == 100 && keys.is_sorted());
        assert!((40..=60).contains(&late_count), "{late_count} of about 25,600 / 512");
    }

    #[test]
    fn long_keys_stay_within_the_byte_limit() {
        let sample = KeySample::new(MAX_ABSENT_KEYS, ABSENT_KEY_STRIDE);
        (1..=100_000).for_each(|number| sample.offer_key(number, 0, &[7; 60_000]));
        assert_eq!(sample.len(), MAX_SAMPLE_BYTES / 60_000);
    }
}
