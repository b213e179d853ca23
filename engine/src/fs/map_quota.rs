//! Keeps the maps of all stores in the process below the system's limit.

use std::sync::LazyLock;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

/// Linux's default, which is also assumed on other systems.
const DEFAULT_SYSTEM_MAP_LIMIT: usize = 65_530;

/// A quarter of the system's limit is left for threads, the allocator and the rest of the program.
static AVAILABLE_MAP_COUNT: LazyLock<AtomicUsize> = LazyLock::new(|| {
    let text = std::fs::read_to_string("/proc/sys/vm/max_map_count").unwrap_or_default();
    AtomicUsize::new(text.trim().parse().unwrap_or(DEFAULT_SYSTEM_MAP_LIMIT) / 4 * 3)
});

/// The right to hold some maps, until it is dropped.
pub(super) struct MapPermit {
    map_count: usize,
}

impl MapPermit {
    /// `None` if the quota is used up.
    pub fn acquire(map_count: usize) -> Option<Self> {
        let subtract = |available: usize| available.checked_sub(map_count);
        AVAILABLE_MAP_COUNT.try_update(Relaxed, Relaxed, subtract).ok().map(|_| Self { map_count })
    }
}

impl Drop for MapPermit {
    fn drop(&mut self) {
        AVAILABLE_MAP_COUNT.fetch_add(self.map_count, Relaxed);
    }
}
