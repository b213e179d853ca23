//! Stores whose keys are spread over many keyspaces, which RocksDB calls column families.

use std::path::Path;

use anyhow::{Context, Result, bail};
use rocksdb::{ColumnFamily, DB, WaitForCompactOptions, WriteBatch};
use tamis::{Batch, Db, KeyspaceOptions};

use super::fjall::Fjall;
use super::{Engine, EngineConfig, EngineKind, GetCallback, WriteOp};

pub fn open(
    kind: EngineKind,
    dir: &Path,
    config: EngineConfig,
    keyspace_count: usize,
) -> Result<Box<dyn Engine>> {
    let names: Vec<_> = (0..keyspace_count).map(|index| format!("keyspace-{index}")).collect();
    Ok(match kind {
        EngineKind::Tamis => {
            let db = super::tamis::open(dir, config)?;
            let existing_names = db.keyspaces();
            let open_keyspace = |name: &String| match existing_names.contains(name) {
                true => db.keyspace(name),
                false => db.create_keyspace(name, KeyspaceOptions::default()),
            };
            let keyspaces = names.iter().map(open_keyspace).collect::<Result<_, _>>()?;
            Box::new(TamisKeyspaces { keyspaces, db })
        }
        EngineKind::RocksdbBloom => {
            let mut options = super::rocksdb::create_general_options(config, false)?;
            options.create_missing_column_families(true);
            let families = names.iter().map(|name| (name, options.clone()));
            let db = DB::open_cf_with_opts(&options, dir, families)?;
            Box::new(RocksKeyspaces { db, names })
        }
        EngineKind::Fjall => Box::new(Fjall::open(dir, config, &names)?),
        _ => bail!("keyspaces are not implemented for {kind:?}"),
    })
}

/// Selects a key's keyspace by its first byte.
#[inline]
pub fn select_keyspace<'a, T>(keyspaces: &'a [T], key: &[u8]) -> &'a T {
    &keyspaces[usize::from(key[0]) * keyspaces.len() / 256]
}

struct TamisKeyspaces {
    keyspaces: Vec<tamis::Keyspace>,
    db: Db,
}

impl Engine for TamisKeyspaces {
    fn write(&self, writes: &[WriteOp]) -> Result<()> {
        let mut batch = Batch::new();
        for &(key, value) in writes {
            let keyspace = select_keyspace(&self.keyspaces, key);
            match value {
                Some(value) => batch.put_in(keyspace, key, value),
                None => batch.delete_in(keyspace, key),
            }
        }
        Ok((*self.db).write(batch)?)
    }

    fn get_each(&self, keys: &[&[u8]], on_result: GetCallback) -> Result<()> {
        for key in keys {
            on_result(key, select_keyspace(&self.keyspaces, key).get(key)?.as_deref());
        }
        Ok(())
    }

    fn flush(&self) -> Result<()> {
        Ok(self.db.flush()?)
    }

    fn settle(&self) -> Result<()> {
        Ok(self.db.settle()?)
    }

    fn settle_for_reads(&self) -> Result<()> {
        Ok(self.db.settle_for_reads()?)
    }
}

struct RocksKeyspaces {
    db: DB,
    names: Vec<String>,
}

impl RocksKeyspaces {
    fn list_families(&self) -> Result<Vec<&ColumnFamily>> {
        let get_family = |name: &String| self.db.cf_handle(name).context("no such column family");
        self.names.iter().map(get_family).collect()
    }
}

impl Engine for RocksKeyspaces {
    fn write(&self, writes: &[WriteOp]) -> Result<()> {
        let (families, mut batch) = (self.list_families()?, WriteBatch::default());
        for &(key, value) in writes {
            let family = select_keyspace(&families, key);
            match value {
                Some(value) => batch.put_cf(family, key, value),
                None => batch.delete_cf(family, key),
            }
        }
        Ok(self.db.write(batch)?)
    }

    fn get_each(&self, keys: &[&[u8]], on_result: GetCallback) -> Result<()> {
        let (families, options) = (self.list_families()?, rocksdb::ReadOptions::default());
        for key in keys {
            let family = select_keyspace(&families, key);
            on_result(key, self.db.get_pinned_cf_opt(family, key, &options)?.as_deref());
        }
        Ok(())
    }

    fn flush(&self) -> Result<()> {
        let families = self.list_families()?;
        Ok(self.db.flush_cfs_opt(&families.iter().collect::<Vec<_>>(), &Default::default())?)
    }

    fn settle(&self) -> Result<()> {
        Ok(self.db.wait_for_compact(&WaitForCompactOptions::default())?)
    }
}
