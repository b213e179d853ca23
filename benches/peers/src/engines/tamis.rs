//! Tamis with its defaults.

use std::path::Path;

use anyhow::{Context, Result};
use tamis::{Batch, Compression, Db, Durability, FilterBudget, Options, ReadMode};

use super::transactional::{Modifier, TransactionalEngine};
use super::{
    CACHE_BYTES, End, Engine, EngineConfig, GetCallback, KeyRange, ScanCallback, SortedEntries,
    WriteOp,
};

pub fn open(dir: &Path, config: EngineConfig) -> Result<Db> {
    Ok(Db::open(dir, create_options(config))?)
}

pub fn open_with_pread(dir: &Path, config: EngineConfig) -> Result<Db> {
    Ok(Db::open(dir, create_options(config).read_mode(ReadMode::Pread))?)
}

pub fn open_with_cache(dir: &Path, config: EngineConfig) -> Result<Db> {
    Ok(Db::open(dir, create_options(config).cache_bytes(CACHE_BYTES))?)
}

fn create_options(config: EngineConfig) -> Options {
    let options = Options::default()
        .durability(if config.synced { Durability::Sync } else { Durability::Buffered })
        .compression(if config.lz4 { Compression::Lz4 } else { Compression::None });
    // Even the default budget would be a cap within the memory limit, if it were set.
    let options = match config.filter_bits_per_key {
        Some(bits) => options.filter_budget(FilterBudget::BitsPerKey(bits)),
        None => options,
    };
    match config.memory_limit_bytes {
        Some(bytes) => options.memory_limit_bytes(bytes),
        None => options,
    }
}

impl Engine for Db {
    fn write(&self, writes: &[WriteOp]) -> Result<()> {
        let mut batch = Batch::new();
        for &(key, value) in writes {
            match value {
                Some(value) => batch.put(key, value),
                None => batch.delete(key),
            }
        }
        Ok((**self).write(batch)?)
    }

    fn put(&self, key: &[u8], value: &[u8]) -> Result<()> {
        Ok((**self).put(key, value)?)
    }

    fn insert_if_absent(&self, key: &[u8], value: &[u8]) -> Result<bool> {
        Ok((**self).insert_if_absent(key, value)?)
    }

    fn insert_many_if_absent(&self, entries: &[(&[u8], &[u8])]) -> Result<Vec<bool>> {
        Ok((**self).insert_many_if_absent(entries)?)
    }

    fn ingest_sorted(&self, entries: SortedEntries) -> Result<()> {
        Ok((**self).ingest(entries)?)
    }

    fn pop(&self, end: End, on_result: GetCallback) -> Result<()> {
        let entry = match end {
            End::First => self.iter().next(),
            End::Last => self.iter().next_back(),
        };
        let (key, value) = entry.context("the store is empty")??;
        on_result(&key, Some(&value));
        Ok(self.delete(&key)?)
    }

    fn contains_key(&self, key: &[u8]) -> Result<bool> {
        Ok((**self).contains_key(key)?)
    }

    fn get_each(&self, keys: &[&[u8]], on_result: GetCallback) -> Result<()> {
        for key in keys {
            on_result(key, self.get(key)?.as_deref());
        }
        Ok(())
    }

    fn multi_get(&self, keys: &[&[u8]], on_result: GetCallback) -> Result<()> {
        for (key, value) in keys.iter().zip(&(**self).multi_get(keys)?) {
            on_result(key, value.as_deref());
        }
        Ok(())
    }

    fn scan_each(&self, starts: &[&[u8]], limit: usize, visit: ScanCallback) -> Result<()> {
        for &start in starts {
            let mut entries = self.range(start..);
            for position in 0..limit {
                let Some((key, value)) = entries.next_borrowed().transpose()? else { break };
                visit(position, key, value);
            }
        }
        Ok(())
    }

    fn count_entries(&self, ranges: &[KeyRange]) -> Result<usize> {
        let mut entry_count = 0;
        for range in ranges {
            let mut entries = self.range(range.start.to_be_bytes()..range.end.to_be_bytes());
            while entries.next_borrowed().transpose()?.is_some() {
                entry_count += 1;
            }
        }
        Ok(entry_count)
    }

    fn flush(&self) -> Result<()> {
        Ok(Db::flush(self)?)
    }

    fn compact(&self) -> Result<()> {
        Ok(Db::compact(self)?)
    }

    fn settle(&self) -> Result<()> {
        Ok(Db::settle(self)?)
    }

    fn settle_for_reads(&self) -> Result<()> {
        Ok(Db::settle_for_reads(self)?)
    }

    fn wasted_probes(&self) -> Option<u64> {
        Some(self.stats().probes_wasted)
    }

    fn wasted_scan_probes(&self) -> u64 {
        self.stats().scan_probes_wasted
    }

    fn filter_bytes(&self) -> Option<u64> {
        Some(self.stats().filter_bytes)
    }

    fn run_entries(&self) -> Option<Vec<u64>> {
        Some(self.stats().runs.iter().map(|run| run.entries).collect())
    }
}

impl TransactionalEngine for Db {
    fn put_entry(&self, key: &[u8], value: &[u8]) -> Result<()> {
        Engine::put(self, key, value)
    }

    fn modify_keys(&self, keys: &[&[u8]], modify: Modifier) -> Result<()> {
        Ok(self.run_transaction(|transaction| -> tamis::Result<()> {
            for key in keys {
                if let Some(value) = modify(transaction.get(key)?.as_deref()) {
                    transaction.put(key, value);
                }
            }
            Ok(())
        })?)
    }

    fn update_key(&self, key: &[u8], modify: Modifier) -> Result<()> {
        self.update(key, modify)?;
        Ok(())
    }

    fn insert_entry_if_absent(&self, key: &[u8], value: &[u8]) -> Result<bool> {
        Engine::insert_if_absent(self, key, value)
    }
}
