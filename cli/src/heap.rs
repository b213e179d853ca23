//! The global allocator, which counts the heap's size only for the experiments that ask for it.
#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicIsize};

static IS_COUNTING: AtomicBool = AtomicBool::new(false);
/// Negative if more has been freed than allocated since counting began.
static HEAP_BYTES: AtomicIsize = AtomicIsize::new(0);

struct CountingAllocator;

#[global_allocator]
static ALLOCATOR: CountingAllocator = CountingAllocator;

/// Returns a function that gives the growth of the heap since the first call of this one.
pub fn start_counting() -> fn() -> usize {
    IS_COUNTING.store(true, Relaxed);
    || HEAP_BYTES.load(Relaxed).max(0) as usize
}

/// Counts a block of `old_bytes` that has become `pointer` with `new_bytes`, unless that is null.
#[inline]
fn record_change(pointer: *mut u8, old_bytes: usize, new_bytes: usize) -> *mut u8 {
    if IS_COUNTING.load(Relaxed) && !pointer.is_null() {
        HEAP_BYTES.fetch_add(new_bytes as isize - old_bytes as isize, Relaxed);
    }
    pointer
}

// SAFETY: every call goes to the system's allocator unchanged, and returns its result.
unsafe impl GlobalAlloc for CountingAllocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's guarantees are those that `System` requires.
        record_change(unsafe { System.alloc(layout) }, 0, layout.size())
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: as in `alloc`.
        record_change(unsafe { System.alloc_zeroed(layout) }, 0, layout.size())
    }

    unsafe fn realloc(&self, pointer: *mut u8, layout: Layout, new_bytes: usize) -> *mut u8 {
        // SAFETY: as in `alloc`, and `pointer` came from `System`.
        record_change(
            unsafe { System.realloc(pointer, layout, new_bytes) },
            layout.size(),
            new_bytes,
        )
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: as in `realloc`.
        unsafe { System.dealloc(record_change(pointer, layout.size(), 0), layout) }
    }
}
