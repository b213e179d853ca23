//! fjall. Unless a tuning says otherwise, whole filters and indexes are pinned in memory.

use std::f32::consts::LN_2;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result};
use fjall::compaction::Leveled;
use fjall::config::{
    BlockSizePolicy, BloomConstructionPolicy, CompressionPolicy, FilterPolicy, FilterPolicyEntry,
    HashRatioPolicy, PartitioningPolicy, PinningPolicy,
};
use fjall::{
    CompressionType, Database, Keyspace, KeyspaceCreateOptions, KvSeparationOptions,
    OptimisticTxDatabase, OptimisticTxKeyspace, PersistMode, Readable,
};
use serde::Deserialize;

use super::keyspaces::select_keyspace;
use super::transactional::{Modifier, TransactionalEngine};
use super::{
    CACHE_BYTES, End, Engine, EngineConfig, GetCallback, HASH_RATIO, ScanCallback, SortedEntries,
    WRITE_BUFFER_BYTES, WriteOp,
};
use crate::system;

/// All but `cache_bytes` and `weak_delete` are fixed when the store is created.
#[derive(Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct FjallSettings {
    cache_bytes: u64,
    memtable_bytes: u64,
    table_bytes: u64,
    level_0_run_limit: u8,
    block_bytes: u32,
    hash_ratio: f32,
    /// Bits a key for each level, where 0 is no filter and the last applies to all deeper levels.
    /// Ingested tables take the value of level 1, although they move to level 6.
    filter_bits: Vec<f32>,
    /// Partitions filters and keeps them in the cache, instead of pinning them whole.
    partitions_filters: bool,
    /// The same for indexes.
    partitions_indexes: bool,
    /// Values of at least this size go to blob files.
    separation_threshold_bytes: Option<u32>,
    /// Pops with `remove_weak`, which disappears together with its put.
    weak_delete: bool,
}

impl Default for FjallSettings {
    fn default() -> Self {
        Self {
            cache_bytes: CACHE_BYTES,
            memtable_bytes: WRITE_BUFFER_BYTES,
            table_bytes: 64 << 20,
            level_0_run_limit: 4,
            block_bytes: 4 << 10,
            hash_ratio: HASH_RATIO,
            filter_bits: vec![10.0],
            partitions_filters: false,
            partitions_indexes: false,
            separation_threshold_bytes: None,
            weak_delete: false,
        }
    }
}

impl FjallSettings {
    fn create_keyspace_options(&self, compression: CompressionType) -> KeyspaceCreateOptions {
        let filters: Vec<_> = self.filter_bits.iter().copied().map(create_filter_policy).collect();
        let compaction = Leveled::default()
            .with_table_target_size(self.table_bytes)
            .with_l0_threshold(self.level_0_run_limit);
        let separation = self.separation_threshold_bytes.map(|bytes| {
            KvSeparationOptions::default().separation_threshold(bytes).compression(compression)
        });
        KeyspaceCreateOptions::default()
            .max_memtable_size(self.memtable_bytes)
            .compaction_strategy(Arc::new(compaction))
            .filter_policy(FilterPolicy::new(filters))
            .filter_block_pinning_policy(PinningPolicy::all(!self.partitions_filters))
            .index_block_pinning_policy(PinningPolicy::all(!self.partitions_indexes))
            .filter_block_partitioning_policy(PartitioningPolicy::all(self.partitions_filters))
            .index_block_partitioning_policy(PartitioningPolicy::all(self.partitions_indexes))
            .data_block_size_policy(BlockSizePolicy::all(self.block_bytes))
            .data_block_hash_ratio_policy(HashRatioPolicy::all(self.hash_ratio))
            .data_block_compression_policy(CompressionPolicy::all(compression))
            .with_kv_separation(separation)
    }
}

/// `BitsPerKey` rounds down, so a fractional size is given as its false positive rate.
fn create_filter_policy(bits: f32) -> FilterPolicyEntry {
    if bits == 0.0 {
        return FilterPolicyEntry::None;
    }
    FilterPolicyEntry::Bloom(match bits.fract() == 0.0 {
        true => BloomConstructionPolicy::BitsPerKey(bits),
        false => BloomConstructionPolicy::FalsePositiveRate((-bits * LN_2 * LN_2).exp()),
    })
}

pub struct Fjall {
    /// The first of `keyspaces`, for the operations that support only one.
    keyspace: Keyspace,
    keyspaces: Vec<Keyspace>,
    db: Database,
    weak_delete: bool,
}

impl Fjall {
    pub fn open(dir: &Path, config: EngineConfig, keyspace_names: &[String]) -> Result<Self> {
        let default_settings = FjallSettings::default();
        let settings = config.fjall.unwrap_or(&default_settings);
        let compression = if config.lz4 { CompressionType::Lz4 } else { CompressionType::None };
        let db = Database::builder(dir)
            .cache_size(settings.cache_bytes)
            .journal_compression(compression)
            .open()?;
        let open_keyspace =
            |name: &String| db.keyspace(name, || settings.create_keyspace_options(compression));
        let keyspaces = keyspace_names.iter().map(open_keyspace).collect::<Result<Vec<_>, _>>()?;
        let keyspace = keyspaces[0].clone();
        Ok(Self { keyspace, keyspaces, db, weak_delete: settings.weak_delete })
    }
}

impl Engine for Fjall {
    fn write(&self, writes: &[WriteOp]) -> Result<()> {
        let mut batch = self.db.batch().durability(Some(PersistMode::Buffer));
        for &(key, value) in writes {
            let keyspace = select_keyspace(&self.keyspaces, key);
            match value {
                Some(value) => batch.insert(keyspace, key, value),
                None => batch.remove(keyspace, key),
            }
        }
        Ok(batch.commit()?)
    }

    fn put(&self, key: &[u8], value: &[u8]) -> Result<()> {
        Ok(self.keyspace.insert(key, value)?)
    }

    fn ingest_sorted(&self, entries: SortedEntries) -> Result<()> {
        let mut ingestion = self.keyspace.start_ingestion()?;
        for (key, value) in entries {
            ingestion.write(key, value)?;
        }
        ingestion.finish()?;
        // Moves the tables to the last level before any flush can join them in level 0.
        Ok(self.keyspace.compact()?)
    }

    fn pop(&self, end: End, on_result: GetCallback) -> Result<()> {
        let entry = match end {
            End::First => self.keyspace.first_key_value(),
            End::Last => self.keyspace.last_key_value(),
        };
        let (key, value) = entry.context("the store is empty")?.into_inner()?;
        on_result(&key, Some(&value));
        match self.weak_delete {
            true => Ok(self.keyspace.remove_weak(key)?),
            false => Ok(self.keyspace.remove(key)?),
        }
    }

    fn contains_key(&self, key: &[u8]) -> Result<bool> {
        Ok(self.keyspace.contains_key(key)?)
    }

    fn get_each(&self, keys: &[&[u8]], on_result: GetCallback) -> Result<()> {
        for key in keys {
            on_result(key, select_keyspace(&self.keyspaces, key).get(key)?.as_deref());
        }
        Ok(())
    }

    fn scan_each(&self, starts: &[&[u8]], limit: usize, visit: ScanCallback) -> Result<()> {
        for &start in starts {
            for (position, entry) in self.keyspace.range(start..).take(limit).enumerate() {
                let (key, value) = entry.into_inner()?;
                visit(position, &key, &value);
            }
        }
        Ok(())
    }

    fn flush(&self) -> Result<()> {
        for keyspace in &self.keyspaces[1..] {
            keyspace.rotate_memtable()?;
        }
        Ok(self.keyspace.rotate_memtable_and_wait()?)
    }

    fn compact(&self) -> Result<()> {
        Ok(self.keyspace.major_compact()?)
    }

    fn settle(&self) -> Result<()> {
        system::wait_until_idle(|| {
            let sealed_counts = self.keyspaces.iter().map(Keyspace::sealed_memtable_count);
            Ok(sealed_counts.sum::<usize>() + self.db.active_compactions() == 0)
        })
    }
}

pub struct TransactionalFjall {
    keyspace: OptimisticTxKeyspace,
    db: OptimisticTxDatabase,
}

impl TransactionalFjall {
    pub fn open(dir: &Path) -> Result<Self> {
        let db = OptimisticTxDatabase::builder(dir).cache_size(CACHE_BYTES).open()?;
        let create_options =
            || FjallSettings::default().create_keyspace_options(CompressionType::None);
        Ok(Self { keyspace: db.keyspace("default", create_options)?, db })
    }
}

impl TransactionalEngine for TransactionalFjall {
    fn put_entry(&self, key: &[u8], value: &[u8]) -> Result<()> {
        let mut batch = self.db.inner().batch().durability(Some(PersistMode::SyncData));
        batch.insert(self.keyspace.inner(), key, value);
        Ok(batch.commit()?)
    }

    fn modify_keys(&self, keys: &[&[u8]], modify: Modifier) -> Result<()> {
        loop {
            let mut transaction = self.db.write_tx()?.durability(Some(PersistMode::SyncData));
            for &key in keys {
                if let Some(value) = modify(transaction.get(&self.keyspace, key)?.as_deref()) {
                    transaction.insert(&self.keyspace, key, value);
                }
            }
            if transaction.commit()?.is_ok() {
                return Ok(());
            }
        }
    }
}
