//! SurrealKV. Its commits are asynchronous, so each calling thread blocks on a Tokio runtime.

use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use surrealkv::{
    CompactRangeOptions, Durability, Error, LSMIterator, Mode, Options, RibbonFilter, Transaction,
    Tree, TreeBuilder,
};
use tokio::runtime::Runtime;

use super::transactional::{Modifier, TransactionalEngine};
use super::{CACHE_BYTES, Engine, EngineConfig, GetCallback, ScanCallback, WriteOp};
use crate::system;

/// Point reads are slower with the default of 64 KiB.
const BLOCK_BYTES: usize = 4 << 10;

pub struct Surrealkv {
    tree: Tree,
    runtime: Runtime,
    durability: Durability,
}

impl Surrealkv {
    pub fn open(dir: &Path, config: EngineConfig) -> Result<Self> {
        let runtime = Runtime::new()?;
        let options = Options::default()
            .with_path(dir.into())
            .without_compression()
            .with_block_size(BLOCK_BYTES)
            .with_block_cache_capacity(CACHE_BYTES)
            .with_filter_policy(Some(Arc::new(RibbonFilter::new(10))))
            .with_wal_preallocation(config.synced);
        let tree = runtime.block_on(TreeBuilder::with_options(options).build_async())?;
        let durability = if config.synced { Durability::Immediate } else { Durability::Eventual };
        Ok(Self { tree, runtime, durability })
    }

    fn begin_transaction(&self, mode: Mode) -> Result<Transaction> {
        Ok(self.tree.begin_with_mode(mode)?.with_durability(self.durability))
    }

    /// Commits what `prepare` writes, and repeats both after a conflict.
    fn commit_with_retries(
        &self,
        mode: Mode,
        mut prepare: impl FnMut(&mut Transaction) -> surrealkv::Result<()>,
    ) -> Result<()> {
        loop {
            let mut transaction = self.begin_transaction(mode)?;
            prepare(&mut transaction)?;
            match self.runtime.block_on(transaction.commit()) {
                Err(Error::TransactionWriteConflict | Error::TransactionRetry) => {
                    std::thread::yield_now()
                }
                result => return Ok(result?),
            }
        }
    }
}

impl Drop for Surrealkv {
    fn drop(&mut self) {
        if let Err(error) = self.runtime.block_on(self.tree.close()) {
            eprintln!("closing SurrealKV failed: {error}");
        }
    }
}

impl Engine for Surrealkv {
    fn write(&self, writes: &[WriteOp]) -> Result<()> {
        self.commit_with_retries(Mode::WriteOnly, |transaction| {
            writes.iter().try_for_each(|&(key, value)| match value {
                Some(value) => transaction.set(key, value),
                None => transaction.delete(key),
            })
        })
    }

    fn get_each(&self, keys: &[&[u8]], on_result: GetCallback) -> Result<()> {
        let transaction = self.begin_transaction(Mode::ReadOnly)?;
        for &key in keys {
            transaction.get_with(key, |value| on_result(key, value))?;
        }
        Ok(())
    }

    fn multi_get(&self, keys: &[&[u8]], on_result: GetCallback) -> Result<()> {
        let transaction = self.begin_transaction(Mode::ReadOnly)?;
        Ok(transaction.get_many_with(keys, |index, value| on_result(keys[index], value))?)
    }

    fn scan_each(&self, starts: &[&[u8]], limit: usize, visit: ScanCallback) -> Result<()> {
        let transaction = self.begin_transaction(Mode::ReadOnly)?;
        let mut entries = transaction.iter()?;
        for start in starts {
            for position in 0..limit {
                if !(if position == 0 { entries.seek(start) } else { entries.next() })? {
                    break;
                }
                visit(position, entries.key().user_key(), &entries.value_ref()?);
            }
        }
        Ok(())
    }

    /// Only a manual compaction flushes an open tree. This one covers no key.
    fn flush(&self) -> Result<()> {
        let _context = self.runtime.enter();
        Ok(self.tree.compact_range(Some(&[0]), Some(&[0, 0]), &CompactRangeOptions::default())?)
    }

    fn settle(&self) -> Result<()> {
        system::wait_until_idle(system::are_other_threads_sleeping)
    }
}

impl TransactionalEngine for Surrealkv {
    fn put_entry(&self, key: &[u8], value: &[u8]) -> Result<()> {
        self.put(key, value)
    }

    fn modify_keys(&self, keys: &[&[u8]], modify: Modifier) -> Result<()> {
        self.commit_with_retries(Mode::ReadWrite, |transaction| {
            for &key in keys {
                if let Some(value) = transaction.get_with(key, &mut *modify)? {
                    transaction.set(key, value)?;
                }
            }
            Ok(())
        })
    }
}
