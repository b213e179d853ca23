//! A small index for each running thread, reused after the thread exits.

use std::cell::Cell;

use parking_lot::Mutex;

/// The index of every thread whose thread-local storage is being destroyed.
const EXITING_THREAD_INDEX: usize = 0;
const UNASSIGNED: usize = usize::MAX;

static ALLOCATOR: Mutex<IndexAllocator> =
    Mutex::new(IndexAllocator { next_index: EXITING_THREAD_INDEX + 1, free_indexes: Vec::new() });

struct IndexAllocator {
    next_index: usize,
    free_indexes: Vec<usize>,
}

/// Releases the thread's index when the thread exits.
struct IndexGuard;

impl Drop for IndexGuard {
    fn drop(&mut self) {
        ALLOCATOR.lock().free_indexes.push(INDEX.replace(EXITING_THREAD_INDEX));
    }
}

thread_local! {
    /// Has no destructor, so it stays accessible from the destructors of other thread-locals.
    static INDEX: Cell<usize> = const { Cell::new(UNASSIGNED) };
    static GUARD: IndexGuard = const { IndexGuard };
}

/// Returns the calling thread's index. Only exiting threads ever share one.
#[inline(always)]
pub(super) fn get_thread_index() -> usize {
    match INDEX.get() {
        UNASSIGNED => assign_index(),
        index => index,
    }
}

#[cold]
fn assign_index() -> usize {
    let allocate_index = |_: &IndexGuard| {
        let allocator = &mut *ALLOCATOR.lock();
        allocator.free_indexes.pop().unwrap_or_else(|| {
            allocator.next_index += 1;
            allocator.next_index - 1
        })
    };
    INDEX.set(GUARD.try_with(allocate_index).unwrap_or(EXITING_THREAD_INDEX));
    INDEX.get()
}
