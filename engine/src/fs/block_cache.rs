//! Verified copies of blocks from the files that are not mapped and, on request, of large values.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use arc_swap::ArcSwapOption;
use quick_cache::Weighter;
use quick_cache::sync::Cache;

use super::Bytes;

/// The capacity with neither a configured size nor a memory limit.
const DEFAULT_CACHE_BYTES: u64 = 32 << 20;
/// A value above this fraction of the capacity is not cached.
const MAX_VALUE_SHARE_DIVISOR: u64 = 32;
/// The cache's own memory for an entry, with its share of the history of evicted keys.
const ENTRY_OVERHEAD_BYTES: u64 = 320;
/// The entry size that the cache's tables are planned for: one page.
const TYPICAL_ENTRY_BYTES: u64 = 4096;

/// The id of a file, and the offset and length of a range of it.
pub(crate) type BlockKey = (u64, usize, usize);

#[derive(Clone)]
struct BlockWeighter;

impl Weighter<BlockKey, Bytes> for BlockWeighter {
    fn weight(&self, _key: &BlockKey, bytes: &Bytes) -> u64 {
        bytes.len() as u64 + ENTRY_OVERHEAD_BYTES
    }
}

/// It allocates nothing until the first insertion.
#[derive(Debug)]
pub(crate) struct BlockCache {
    blocks: ArcSwapOption<Cache<BlockKey, Bytes, BlockWeighter>>,
    capacity_bytes: AtomicU64,
    configured_bytes: Option<u64>,
}

impl BlockCache {
    pub(super) fn new(configured_bytes: Option<u64>) -> Self {
        let capacity_bytes = configured_bytes.unwrap_or(DEFAULT_CACHE_BYTES).into();
        Self { blocks: ArcSwapOption::empty(), capacity_bytes, configured_bytes }
    }

    /// Values are cached only if a size is configured, because each miss costs a copy.
    pub(super) fn accepts_value(&self, value_bytes: usize) -> bool {
        self.configured_bytes.is_some()
            && value_bytes as u64 <= self.capacity_bytes.load(Relaxed) / MAX_VALUE_SHARE_DIVISOR
    }

    pub fn get(&self, key: BlockKey) -> Option<Bytes> {
        self.blocks.load().as_ref()?.get(&key)
    }

    pub fn insert(&self, key: BlockKey, bytes: Bytes) {
        let capacity_bytes = self.capacity_bytes.load(Relaxed);
        match &*self.blocks.load() {
            // The cache rounds its capacity up. A larger one was created during a resize.
            Some(blocks) if blocks.capacity() < capacity_bytes + TYPICAL_ENTRY_BYTES => {
                blocks.insert(key, bytes)
            }
            _ if capacity_bytes < TYPICAL_ENTRY_BYTES => {}
            _ => {
                let entry_count = (capacity_bytes / TYPICAL_ENTRY_BYTES) as usize;
                let blocks = Cache::with_weighter(entry_count, capacity_bytes, BlockWeighter);
                blocks.insert(key, bytes);
                self.blocks.store(Some(Arc::new(blocks)));
            }
        }
    }

    /// Keeps the cache within its configured size and `share_bytes`. Resizing empties it, since its tables never
    /// shrink, so the capacity leaves a margin and grows only by doubling.
    pub(super) fn set_max_bytes(&self, share_bytes: Option<u64>) {
        let limits = share_bytes.into_iter().chain(self.configured_bytes);
        let max_bytes = limits.min().unwrap_or(DEFAULT_CACHE_BYTES);
        let capacity_bytes = self.capacity_bytes.load(Relaxed);
        if !(max_bytes / 2..=max_bytes).contains(&capacity_bytes) {
            self.capacity_bytes.store(max_bytes - max_bytes / 4, Relaxed);
            self.blocks.store(None);
        }
    }

    pub fn heap_bytes(&self) -> u64 {
        self.blocks.load().as_ref().map_or(0, |blocks| blocks.weight())
    }
}
