//! The file of a table's range filter, which has the same header as that of its filter of keys.

use std::path::{Path, PathBuf};

use tamis_filters::range::{RangeDesign, RangeFilter, RangeOutline};

use super::file::{BlobStorage, FilterFileStore, convert_load_error};
use crate::base::error::{Result, ignore_missing};
use crate::fs::Bytes;
use crate::fs::file_name::FileName;
use crate::version::table_file::TableFile;

/// A serialized range filter with all its planes.
#[derive(Clone)]
pub(crate) struct RangeFilterFile {
    pub(super) storage: BlobStorage,
    pub(super) outline: RangeOutline,
}

impl RangeFilterFile {
    pub(super) fn design(&self) -> &RangeDesign {
        self.outline.design()
    }
}

impl FilterFileStore {
    pub fn get_range_path(&self, table_number: u64) -> PathBuf {
        self.tables.directory.path(FileName::RangeFilter(table_number))
    }

    pub(super) fn open_range_file(&self, table: &TableFile) -> Result<RangeFilterFile> {
        let path = self.get_range_path(table.number);
        let file = self.wrap_range_storage(&path, self.open_storage(&path)?)?;
        self.check_header(
            &path,
            &file.storage,
            &self.encode_header(table, file.outline.build_id(), 0),
            table,
        )
        .map(|()| file)
    }

    fn wrap_range_storage(&self, path: &Path, storage: BlobStorage) -> Result<RangeFilterFile> {
        let outline = RangeOutline::read(&storage).map_err(|e| convert_load_error(path, e))?;
        self.check_hasher(path, outline.hasher())?;
        Ok(RangeFilterFile { storage, outline })
    }

    /// Takes `blob` as the table's range filter. With `is_written` it replaces the table's file, so
    /// that its planes take no memory until they are loaded.
    pub(super) fn store_range_blob(
        &self,
        table: &TableFile,
        blob: Bytes,
        is_written: bool,
    ) -> Result<RangeFilterFile> {
        let path = self.get_range_path(table.number);
        let file = self.wrap_range_storage(&path, BlobStorage::Memory(blob.clone()))?;
        if !is_written {
            return Ok(file);
        }
        let header = self.encode_header(table, file.outline.build_id(), 0);
        self.tables
            .directory
            .replace_file(FileName::RangeFilter(table.number), &[&header, &blob])?;
        self.tables.add_written_bytes((header.len() + blob.len()) as u64);
        Ok(ignore_missing(self.open_range_file(table))?.unwrap_or(file))
    }

    /// Checks every byte of the table's range filter, and loads all its planes.
    pub fn load_whole_range_filter(&self, table: &TableFile) -> Result<RangeFilter> {
        let RangeFilterFile { storage, outline } = &self.open_range_file(table)?;
        let filter = outline.verify(storage).and_then(|()| outline.load(storage, u64::MAX));
        filter.map_err(|error| convert_load_error(&self.get_range_path(table.number), error))
    }
}
