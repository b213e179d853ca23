//! A cache without eviction. SlateDB's own would double the build time of these tests.

use std::collections::HashMap;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};

use slatedb::Error;
use slatedb::db_cache::{CachedEntry, CachedKey, DbCache};

#[derive(Default)]
pub struct UnboundedCache {
    entries: Mutex<HashMap<CachedKey, CachedEntry>>,
    block_miss_count: AtomicU64,
}

impl UnboundedCache {
    /// The data blocks that were read from the object store since the last call.
    pub fn take_block_miss_count(&self) -> u64 {
        self.block_miss_count.swap(0, Ordering::Relaxed)
    }

    fn get_entry(&self, key: &CachedKey) -> Option<CachedEntry> {
        self.entries.lock().unwrap().get(key).cloned()
    }
}

#[async_trait::async_trait]
impl DbCache for UnboundedCache {
    async fn get_block(&self, key: &CachedKey) -> Result<Option<CachedEntry>, Error> {
        let entry = self.get_entry(key);
        self.block_miss_count.fetch_add(entry.is_none().into(), Ordering::Relaxed);
        Ok(entry)
    }

    async fn get_index(&self, key: &CachedKey) -> Result<Option<CachedEntry>, Error> {
        Ok(self.get_entry(key))
    }

    async fn get_filter(&self, key: &CachedKey) -> Result<Option<CachedEntry>, Error> {
        Ok(self.get_entry(key))
    }

    async fn get_stats(&self, key: &CachedKey) -> Result<Option<CachedEntry>, Error> {
        Ok(self.get_entry(key))
    }

    async fn insert(&self, key: CachedKey, value: CachedEntry) {
        self.entries.lock().unwrap().insert(key, value);
    }

    async fn remove(&self, key: &CachedKey) {
        self.entries.lock().unwrap().remove(key);
    }

    fn entry_count(&self) -> u64 {
        self.entries.lock().unwrap().len() as u64
    }
}
