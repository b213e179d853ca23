//! Per-thread counters, so that concurrent readers share no cache line and need no atomic addition.

use std::collections::HashMap;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;

use super::thread_index::get_thread_index;

/// The counters that each thread has outside any [`CounterGroup`].
pub(super) const TOTAL_COUNTER_COUNT: usize = 8;

/// A monotonic count with a single writer.
#[derive(Default)]
pub(super) struct Counter(AtomicU64);

impl Counter {
    /// Returns the new count.
    #[inline(always)]
    pub fn add(&self, amount: u64) -> u64 {
        let count = self.get() + amount;
        self.0.store(count, Relaxed);
        count
    }

    #[inline(always)]
    pub fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }
}

/// The position of an element of a [`SegmentedArray`].
#[derive(Clone, Copy)]
pub(super) struct Slot {
    segment: u32,
    offset: u32,
}

/// A growable array whose elements never move. Segment `i` has `FIRST_LEN << i` elements and is
/// allocated on first use.
struct SegmentedArray<T, const FIRST_LEN: usize>([OnceLock<Box<[T]>>; 32]);

impl<T: Default, const FIRST_LEN: usize> SegmentedArray<T, FIRST_LEN> {
    fn new() -> Self {
        Self(Default::default())
    }

    #[inline(always)]
    fn locate_slot(index: usize) -> Slot {
        let segment = if index < FIRST_LEN { 0 } else { (index / FIRST_LEN + 1).ilog2() };
        Slot { segment, offset: (index + FIRST_LEN - (FIRST_LEN << segment)) as u32 }
    }

    #[inline(always)]
    fn get_or_allocate(&self, Slot { segment, offset }: Slot) -> &T {
        let allocate = || std::iter::repeat_with(T::default).take(FIRST_LEN << segment).collect();
        &self.0[segment as usize % 32].get_or_init(allocate)[offset as usize]
    }

    fn get(&self, index: usize) -> Option<&T> {
        let Slot { segment, offset } = Self::locate_slot(index);
        self.0[segment as usize % 32].get()?.get(offset as usize)
    }
}

type CounterArray = SegmentedArray<Counter, 512>;
type ThreadArray = SegmentedArray<OnceLock<Box<ThreadCounters>>, 16>;

/// The counters of one thread.
#[repr(align(128))]
pub(super) struct ThreadCounters {
    pub totals: [Counter; TOTAL_COUNTER_COUNT],
    grouped: CounterArray,
}

impl ThreadCounters {
    /// Returns the counter at `slot`, which comes from [`CounterGroup::slot`].
    #[inline(always)]
    pub fn get_counter(&self, slot: Slot) -> &Counter {
        self.grouped.get_or_allocate(slot)
    }
}

/// The counters of all threads, and the allocator of their slots.
pub(super) struct CounterPool {
    threads: ThreadArray,
    slots: Mutex<SlotAllocator>,
}

#[derive(Default)]
struct SlotAllocator {
    next_slot: usize,
    /// The first slots of released groups, by group length.
    free_slots: HashMap<usize, Vec<usize>>,
}

impl CounterPool {
    pub fn new() -> Self {
        Self { threads: SegmentedArray::new(), slots: Mutex::default() }
    }

    /// Returns the calling thread's counters.
    #[inline(always)]
    pub fn get_local(&self) -> &ThreadCounters {
        self.threads.get_or_allocate(ThreadArray::locate_slot(get_thread_index())).get_or_init(
            || {
                Box::new(ThreadCounters {
                    totals: Default::default(),
                    grouped: SegmentedArray::new(),
                })
            },
        )
    }

    fn threads(&self) -> impl Iterator<Item = &ThreadCounters> {
        let segments = self.threads.0.iter().filter_map(OnceLock::get);
        segments.flatten().filter_map(|counters| Some(&**counters.get()?))
    }

    /// Sums each of [`ThreadCounters::totals`] over all threads.
    pub fn sum_totals(&self) -> [u64; TOTAL_COUNTER_COUNT] {
        std::array::from_fn(|index| self.threads().map(|thread| thread.totals[index].get()).sum())
    }

    /// The memory of all threads' counters.
    pub fn heap_bytes(&self) -> usize {
        let segments =
            self.threads().flat_map(|thread| &thread.grouped.0).filter_map(OnceLock::get);
        self.threads().count() * size_of::<ThreadCounters>()
            + segments.map(|segment| size_of_val(&**segment)).sum::<usize>()
    }

    fn sum_slots(&self, first_slot: usize, len: usize) -> Vec<u64> {
        let mut sums = vec![0; len];
        for thread in self.threads() {
            for (sum, slot) in sums.iter_mut().zip(first_slot..) {
                *sum += thread.grouped.get(slot).map_or(0, Counter::get);
            }
        }
        sums
    }

    pub fn allocate_group(self: &Arc<Self>, len: usize) -> CounterGroup {
        let mut slots = self.slots.lock();
        let first_slot = slots.free_slots.get_mut(&len).and_then(Vec::pop).unwrap_or_else(|| {
            slots.next_slot += len;
            slots.next_slot - len
        });
        let initial_sums = self.sum_slots(first_slot, len).into();
        CounterGroup { pool: Arc::clone(self), first_slot, initial_sums }
    }
}

/// Per-thread counters that start at 0. Dropping the group frees them for reuse.
pub struct CounterGroup {
    pool: Arc<CounterPool>,
    first_slot: usize,
    /// What earlier groups left in the same slots.
    initial_sums: Box<[u64]>,
}

impl CounterGroup {
    #[inline(always)]
    pub(super) fn slot(&self, index: usize) -> Slot {
        CounterArray::locate_slot(self.first_slot + index)
    }

    pub(super) fn len(&self) -> usize {
        self.initial_sums.len()
    }

    /// Returns each counter's sum over all threads.
    pub fn sum_counters(&self) -> Vec<u64> {
        let mut sums = self.pool.sum_slots(self.first_slot, self.len());
        for (sum, initial) in sums.iter_mut().zip(&self.initial_sums) {
            // Exiting threads share counters, and a lost update can lower one.
            *sum = sum.saturating_sub(*initial);
        }
        sums
    }
}

impl Drop for CounterGroup {
    fn drop(&mut self) {
        self.pool.slots.lock().free_slots.entry(self.len()).or_default().push(self.first_slot);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn groups_sum_over_threads_and_restart_at_zero_in_reused_slots() {
        let pool = Arc::new(CounterPool::new());
        // Longer than the first segment.
        let group = pool.allocate_group(600);
        std::thread::scope(|scope| {
            for _ in 0..20 {
                scope
                    .spawn(|| [0, 599].map(|i| pool.get_local().get_counter(group.slot(i)).add(2)));
            }
        });
        let sums = group.sum_counters();
        assert_eq!((sums[0], sums[1], sums[599]), (40, 0, 40));

        drop(group);
        let reused = pool.allocate_group(600);
        assert_eq!((reused.first_slot, reused.sum_counters()), (0, vec![0; 600]));
    }
}
