//! TidesDB, through its own Rust binding, which copies each key and value that it returns.

use std::path::Path;

use anyhow::Result;
use tidesdb::{ColumnFamilyConfig, Config, IsolationLevel, LogLevel, SyncMode, TidesDB};

use super::transactional::{Modifier, TransactionalEngine};
use super::{CACHE_BYTES, Engine, EngineConfig, GetCallback, ScanCallback, WriteOp};
use crate::system;

const FAMILY: &str = "default";

pub struct Tidesdb {
    db: TidesDB,
}

impl Tidesdb {
    pub fn open(dir: &Path, config: EngineConfig) -> Result<Self> {
        // Unlike `None`, `Interval` keeps commits when the process crashes, as the other logs do.
        let sync_mode = if config.synced { SyncMode::Full } else { SyncMode::Interval };
        let db = TidesDB::open(Config {
            log_level: LogLevel::Error,
            block_cache_size: CACHE_BYTES as usize,
            memtable_sync_mode: sync_mode,
            ..Config::new(dir)
        })?;
        if !db.list_column_families()?.iter().any(|name| name == FAMILY) {
            db.create_column_family(FAMILY, ColumnFamilyConfig::new())?;
        }
        Ok(Self { db })
    }
}

/// Maps the error for an absent key to `None`.
fn convert_not_found(result: tidesdb::Result<Vec<u8>>) -> tidesdb::Result<Option<Vec<u8>>> {
    match result {
        Err(error) if error.is_not_found() => Ok(None),
        result => result.map(Some),
    }
}

impl Engine for Tidesdb {
    fn write(&self, writes: &[WriteOp]) -> Result<()> {
        let family = self.db.get_column_family(FAMILY)?;
        let mut transaction = self.db.begin_transaction()?;
        for &(key, value) in writes {
            match value {
                Some(value) => transaction.put(&family, key, value)?,
                None => transaction.delete(&family, key)?,
            }
        }
        Ok(transaction.commit()?)
    }

    fn get_each(&self, keys: &[&[u8]], on_result: GetCallback) -> Result<()> {
        let family = self.db.get_column_family(FAMILY)?;
        let transaction = self.db.begin_transaction()?;
        for key in keys {
            on_result(key, convert_not_found(transaction.get_notrack(&family, key))?.as_deref());
        }
        Ok(())
    }

    fn scan_each(&self, starts: &[&[u8]], limit: usize, visit: ScanCallback) -> Result<()> {
        let family = self.db.get_column_family(FAMILY)?;
        let transaction = self.db.begin_transaction()?;
        let mut entries = transaction.new_iterator(&family)?;
        for start in starts {
            for position in 0..limit {
                if position == 0 { entries.seek(start) } else { entries.next() }?;
                if !entries.is_valid() {
                    break;
                }
                let (key, value) = entries.key_value()?;
                visit(position, &key, &value);
            }
        }
        Ok(())
    }

    fn flush(&self) -> Result<()> {
        Ok(self.db.flush_memtable()?)
    }

    fn settle(&self) -> Result<()> {
        let family = self.db.get_column_family(FAMILY)?;
        system::wait_until_idle(|| {
            let stats = self.db.get_db_stats()?;
            let job_count = stats.immutable_memtable_count + stats.compaction_pending_count;
            Ok(job_count == 0 && !stats.is_flushing && !family.is_compacting())
        })
    }
}

impl TransactionalEngine for Tidesdb {
    fn put_entry(&self, key: &[u8], value: &[u8]) -> Result<()> {
        self.put(key, value)
    }

    fn modify_keys(&self, keys: &[&[u8]], modify: Modifier) -> Result<()> {
        let family = self.db.get_column_family(FAMILY)?;
        loop {
            let mut transaction =
                self.db.begin_transaction_with_isolation(IsolationLevel::Snapshot)?;
            for key in keys {
                let old_value = convert_not_found(transaction.get(&family, key))?;
                if let Some(value) = modify(old_value.as_deref()) {
                    transaction.put(&family, key, &value)?;
                }
            }
            match transaction.commit() {
                Err(error) if error.is_conflict() => std::thread::yield_now(),
                result => return Ok(result?),
            }
        }
    }
}
