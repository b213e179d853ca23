//! LMDB through `heed`.

use std::ops::Bound;
use std::path::Path;

use anyhow::Result;
use heed::types::Bytes;
use heed::{CommitOrAbort, Database, Env, EnvFlags, EnvOpenOptions};

use super::transactional::{Modifier, TransactionalEngine};
use super::{Engine, EngineConfig, GetCallback, ScanCallback, WriteOp};

pub struct Lmdb {
    env: Env,
    db: Database<'static, Bytes, Bytes>,
}

impl Lmdb {
    pub fn open(dir: &Path, config: EngineConfig) -> Result<Self> {
        let mut flags = EnvFlags::empty();
        flags.set(EnvFlags::NO_SYNC | EnvFlags::WRITE_MAP, !config.synced);
        flags.set(EnvFlags::NO_READ_AHEAD, config.disables_read_ahead);
        // SAFETY: nothing else touches the files, and a store lost in a crash is loaded again.
        let env = unsafe { EnvOpenOptions::new().map_size(16 << 30).flags(flags).open(dir)? };
        let created = env.create_databases_and_commit(env.write_txn()?, |opener, transaction| {
            opener.create_database(transaction, None).map(CommitOrAbort::<_, ()>::Commit)
        });
        let db = created?.unwrap_commit();
        Ok(Self { env, db })
    }
}

impl Engine for Lmdb {
    fn write(&self, writes: &[WriteOp]) -> Result<()> {
        let mut transaction = self.env.write_txn()?;
        for &(key, value) in writes {
            match value {
                Some(value) => self.db.put(&mut transaction, key, value)?,
                None => drop(self.db.delete(&mut transaction, key)?),
            }
        }
        Ok(transaction.commit()?)
    }

    fn get_each(&self, keys: &[&[u8]], on_result: GetCallback) -> Result<()> {
        let transaction = self.env.read_txn()?;
        for key in keys {
            on_result(key, self.db.get(&transaction, key)?);
        }
        Ok(())
    }

    fn scan_each(&self, starts: &[&[u8]], limit: usize, visit: ScanCallback) -> Result<()> {
        let transaction = self.env.read_txn()?;
        for &start in starts {
            let entries =
                self.db.range(&transaction, &(Bound::Included(start), Bound::Unbounded))?;
            for (position, entry) in entries.take(limit).enumerate() {
                let (key, value) = entry?;
                visit(position, key, value);
            }
        }
        Ok(())
    }

    fn flush(&self) -> Result<()> {
        Ok(self.env.force_sync()?)
    }
}

impl TransactionalEngine for Lmdb {
    fn put_entry(&self, key: &[u8], value: &[u8]) -> Result<()> {
        self.put(key, value)
    }

    fn modify_keys(&self, keys: &[&[u8]], modify: Modifier) -> Result<()> {
        let mut transaction = self.env.write_txn()?;
        for key in keys {
            if let Some(value) = modify(self.db.get(&transaction, key)?) {
                self.db.put(&mut transaction, key, &value)?;
            }
        }
        Ok(transaction.commit()?)
    }
}
