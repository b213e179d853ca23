//! redb.

use std::path::Path;

use anyhow::Result;
use redb::{Database, Durability, ReadableDatabase, ReadableTable, TableDefinition};

use super::{CACHE_BYTES, Engine, GetCallback, ScanCallback, WriteOp};

const TABLE: TableDefinition<&[u8], &[u8]> = TableDefinition::new("default");

pub fn open(dir: &Path) -> Result<Database> {
    Ok(Database::builder().set_cache_size(CACHE_BYTES as usize).create(dir.join("data"))?)
}

impl Engine for Database {
    fn write(&self, writes: &[WriteOp]) -> Result<()> {
        let mut transaction = self.begin_write()?;
        transaction.set_durability(Durability::None)?;
        let mut table = transaction.open_table(TABLE)?;
        for &(key, value) in writes {
            match value {
                Some(value) => table.insert(key, value)?,
                None => table.remove(key)?,
            };
        }
        drop(table);
        Ok(transaction.commit()?)
    }

    fn get_each(&self, keys: &[&[u8]], on_result: GetCallback) -> Result<()> {
        let table = self.begin_read()?.open_table(TABLE)?;
        for &key in keys {
            on_result(key, table.get(key)?.as_ref().map(|value| value.value()));
        }
        Ok(())
    }

    fn scan_each(&self, starts: &[&[u8]], limit: usize, visit: ScanCallback) -> Result<()> {
        let table = self.begin_read()?.open_table(TABLE)?;
        for &start in starts {
            for (position, entry) in table.range(start..)?.take(limit).enumerate() {
                let (key, value) = entry?;
                visit(position, key.value(), value.value());
            }
        }
        Ok(())
    }

    fn flush(&self) -> Result<()> {
        Ok(self.begin_write()?.commit()?)
    }
}
