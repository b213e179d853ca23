//! Atomic, durable read-modify-writes. RocksDB and fjall need another type of handle for them.

use std::path::Path;

use anyhow::{Result, bail};

use super::{
    EngineConfig, EngineKind, fjall, lmdb, rocksdb_transactions, surrealkv, tamis, tidesdb,
};

/// Maps a key's value to its new one, or to `None` to leave it. A retry calls it again.
pub type Modifier<'a> = &'a mut dyn FnMut(Option<&[u8]>) -> Option<Vec<u8>>;

pub trait TransactionalEngine: Sync {
    /// Writes without reading, outside a transaction if the engine can.
    fn put_entry(&self, key: &[u8], value: &[u8]) -> Result<()>;

    /// Applies `modify` to each of `keys` in one transaction, and retries after a conflict. If the
    /// conflicting commit can still be pending, the thread yields first. `keys` must be sorted and
    /// distinct, so that engines with locks cannot deadlock.
    fn modify_keys(&self, keys: &[&[u8]], modify: Modifier) -> Result<()>;

    /// The engine's atomic update of one key, if it has one. `modify` must return a value.
    fn update_key(&self, key: &[u8], modify: Modifier) -> Result<()> {
        self.modify_keys(&[key], modify)
    }

    /// Returns whether the key was new.
    fn insert_entry_if_absent(&self, key: &[u8], value: &[u8]) -> Result<bool> {
        let mut is_new = false;
        self.modify_keys(&[key], &mut |old_value| {
            is_new = old_value.is_none();
            is_new.then(|| value.to_vec())
        })?;
        Ok(is_new)
    }
}

/// Opens a store that syncs every commit.
pub fn open(
    kind: EngineKind,
    dir: &Path,
    config: EngineConfig,
) -> Result<Box<dyn TransactionalEngine>> {
    std::fs::create_dir_all(dir)?;
    let config = EngineConfig { synced: true, ..config };
    Ok(match kind {
        EngineKind::Tamis => Box::new(tamis::open(dir, config)?),
        EngineKind::Rocksdb => rocksdb_transactions::open(dir, config)?,
        EngineKind::Fjall => Box::new(fjall::TransactionalFjall::open(dir)?),
        EngineKind::Surrealkv => Box::new(surrealkv::Surrealkv::open(dir, config)?),
        EngineKind::Tidesdb => Box::new(tidesdb::Tidesdb::open(dir, config)?),
        EngineKind::Lmdb => Box::new(lmdb::Lmdb::open(dir, config)?),
        _ => bail!("transactions are not implemented for {kind:?}"),
    })
}
