//! Verifies and salvages the values that tables keep in blob files.

use std::collections::HashSet;
use std::ops::Bound;

use super::inventory::StoreInventory;
use crate::base::cursor::{Cursor, Direction};
use crate::base::envelope::{BlobPointer, Payload};
use crate::base::error::{Error, Result};
use crate::fs::Bytes;
use crate::fs::file_name::FileName;
use crate::table::TableCursor;
use crate::version::blob_file::{BlobFile, find_blob_reader};
use crate::version::table_file::TableFile;

/// Records the damage of each blob file once, however many tables point into it.
#[derive(Default)]
pub(super) struct BlobChecker {
    verified: HashSet<u64>,
    damaged: HashSet<u64>,
}

impl BlobChecker {
    /// The verified files that are intact.
    pub fn count_intact_files(&self) -> u64 {
        self.verified.difference(&self.damaged).count() as u64
    }

    /// Checks every byte of the files that `table` points into, and each of its pointers.
    pub fn verify_table(
        &mut self,
        inventory: &mut StoreInventory,
        table: &TableFile,
    ) -> Result<()> {
        if table.blob_files.is_empty() {
            return Ok(());
        }
        for file in &table.blob_files {
            if self.verified.insert(file.number) {
                let result = verify_file(inventory, file);
                self.record_result(inventory, file.number, result);
            }
        }
        let mut cursor = TableCursor::new(table.reader(), Bound::Unbounded, Direction::Forward)?;
        while let Some(entry) = cursor.entry() {
            if let Payload::Blob(pointer) = entry.envelope().payload {
                self.read_value(inventory, table, pointer);
            }
            cursor.advance()?;
        }
        table.release_blob_pages();
        Ok(())
    }

    /// Returns `None`, and records the damage, if the value cannot be read.
    pub fn read_value(
        &mut self,
        inventory: &mut StoreInventory,
        table: &TableFile,
        pointer: BlobPointer,
    ) -> Option<Bytes> {
        let reader = find_blob_reader([&*table.blob_files], pointer);
        let result = reader.and_then(|reader| reader.read_value(pointer));
        self.record_result(inventory, pointer.file_number, result)
    }

    fn record_result<T>(
        &mut self,
        inventory: &mut StoreInventory,
        number: u64,
        result: Result<T>,
    ) -> Option<T> {
        if result.is_err() && !self.damaged.insert(number) {
            return None;
        }
        inventory.record_result(FileName::Blob(number), result)
    }
}

fn verify_file(inventory: &StoreInventory, file: &BlobFile) -> Result<()> {
    let reader = file.get_reader()?;
    let found = reader.read_identity()?;
    match inventory.manifest.as_ref().map(|m| m.identity.get_file_identity(file.number)) {
        Some(expected) if expected != found => {
            let reason =
                format!("blob identity mismatch: expected {expected:#x}, found {found:#x}");
            Err(Error::corrupt(reader.file().path(), reader.data_bytes(), reason))
        }
        _ => reader.verify(),
    }
}
