//! RocksDB's two kinds of transaction: with locks, and optimistic.

use std::path::Path;

use anyhow::Result;
use rocksdb::{
    ErrorKind, OptimisticTransactionDB, Transaction, TransactionDB, TransactionDBOptions,
    WriteOptions,
};

use super::EngineConfig;
use super::transactional::{Modifier, TransactionalEngine};

struct TransactionalRocks<D> {
    db: D,
    write: WriteOptions,
}

pub fn open(dir: &Path, config: EngineConfig) -> Result<Box<dyn TransactionalEngine>> {
    let settings = config.get_rocksdb_settings()?;
    let (options, mut write) = (settings.create_options()?, WriteOptions::default());
    write.set_sync(config.synced);
    Ok(if settings.is_optimistic {
        let db: OptimisticTransactionDB = OptimisticTransactionDB::open(&options, dir)?;
        Box::new(TransactionalRocks { db, write })
    } else {
        let db: TransactionDB = TransactionDB::open(&options, &TransactionDBOptions::new(), dir)?;
        Box::new(TransactionalRocks { db, write })
    })
}

fn modify_with_retries<'db, D: 'db>(
    begin: impl Fn() -> Transaction<'db, D>,
    keys: &[&[u8]],
    modify: Modifier,
) -> Result<()> {
    let mut attempt = || {
        let transaction = begin();
        for key in keys {
            if let Some(value) = modify(transaction.get_pinned_for_update(key, true)?.as_deref()) {
                transaction.put(key, value)?;
            }
        }
        transaction.commit()
    };
    loop {
        match attempt().map_err(|error| (error.kind(), error)) {
            Ok(()) => return Ok(()),
            Err((ErrorKind::Busy | ErrorKind::TryAgain | ErrorKind::TimedOut, _)) => {
                std::thread::yield_now()
            }
            Err((_, error)) => return Err(error.into()),
        }
    }
}

impl TransactionalEngine for TransactionalRocks<TransactionDB> {
    fn put_entry(&self, key: &[u8], value: &[u8]) -> Result<()> {
        Ok(self.db.put_opt(key, value, &self.write)?)
    }

    fn modify_keys(&self, keys: &[&[u8]], modify: Modifier) -> Result<()> {
        let options = rocksdb::TransactionOptions::default();
        modify_with_retries(|| self.db.transaction_opt(&self.write, &options), keys, modify)
    }
}

impl TransactionalEngine for TransactionalRocks<OptimisticTransactionDB> {
    fn put_entry(&self, key: &[u8], value: &[u8]) -> Result<()> {
        Ok(self.db.put_opt(key, value, &self.write)?)
    }

    fn modify_keys(&self, keys: &[&[u8]], modify: Modifier) -> Result<()> {
        let options = rocksdb::OptimisticTransactionOptions::default();
        modify_with_retries(|| self.db.transaction_opt(&self.write, &options), keys, modify)
    }
}
