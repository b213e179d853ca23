//! coordinode-lsm-tree. It has no log and no threads, so its writer flushes and compacts.

use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use lsm_tree::compaction::{CompactionAction, Leveled};
use lsm_tree::config::{HashRatioPolicy, PinningPolicy};
use lsm_tree::{AbstractTree, AnyTree, Cache, Config, Guard, SeqNo, SequenceNumberCounter};

use super::{
    CACHE_BYTES, Engine, GetCallback, HASH_RATIO, ScanCallback, WRITE_BUFFER_BYTES, WriteOp,
};

pub struct Coordinode {
    tree: AnyTree,
    sequence: SequenceNumberCounter,
}

impl Coordinode {
    pub fn open(dir: &Path) -> Result<Self> {
        let sequence = SequenceNumberCounter::default();
        let tree = Config::new(dir, sequence.clone(), SequenceNumberCounter::default())
            .use_cache(Arc::new(Cache::with_capacity_bytes(CACHE_BYTES)))
            .filter_block_pinning_policy(PinningPolicy::all(true))
            .index_block_pinning_policy(PinningPolicy::all(true))
            .filter_block_partitioning_policy(PinningPolicy::all(false))
            .index_block_partitioning_policy(PinningPolicy::all(false))
            .data_block_hash_ratio_policy(HashRatioPolicy::all(HASH_RATIO))
            .open()?;
        Ok(Self { tree, sequence })
    }
}

impl Engine for Coordinode {
    fn write(&self, writes: &[WriteOp]) -> Result<()> {
        let (sequence, mut buffered_bytes) = (self.sequence.next(), 0);
        for &(key, value) in writes {
            (_, buffered_bytes) = match value {
                Some(value) => self.tree.insert(key, value, sequence),
                None => self.tree.remove(key, sequence),
            };
        }
        if buffered_bytes > WRITE_BUFFER_BYTES { self.flush() } else { Ok(()) }
    }

    fn get_each(&self, keys: &[&[u8]], on_result: GetCallback) -> Result<()> {
        for key in keys {
            on_result(key, self.tree.get(key, SeqNo::MAX)?.as_deref());
        }
        Ok(())
    }

    fn multi_get(&self, keys: &[&[u8]], on_result: GetCallback) -> Result<()> {
        for (key, value) in keys.iter().zip(self.tree.multi_get(keys, SeqNo::MAX)?) {
            on_result(key, value.as_deref());
        }
        Ok(())
    }

    fn scan_each(&self, starts: &[&[u8]], limit: usize, visit: ScanCallback) -> Result<()> {
        for &start in starts {
            let entries = self.tree.range(start.., SeqNo::MAX, None);
            for (position, entry) in entries.take(limit).enumerate() {
                let (key, value) = entry.into_inner()?;
                visit(position, &key, &value);
            }
        }
        Ok(())
    }

    fn flush(&self) -> Result<()> {
        self.tree.flush_active_memtable(self.sequence.get())?;
        let leveled = Arc::new(Leveled::default());
        loop {
            let done = self.tree.compact(leveled.clone(), self.sequence.get())?;
            if done.action == CompactionAction::Nothing {
                return Ok(());
            }
        }
    }

    fn filter_bytes(&self) -> Option<u64> {
        Some(self.tree.filter_size())
    }
}
