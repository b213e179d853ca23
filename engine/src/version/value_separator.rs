//! Moves the large values of new tables into blob files.

use super::settings::KeyspaceSettings;
use super::table_store::TableStore;
use crate::base::compression::Compression;
use crate::base::envelope::BlobPointer;
use crate::base::error::Result;
use crate::blob::{BlobReader, BlobWriter};
use crate::fs::file_name::FileName;

/// Writes the blob files of one table after another. They are deleted with that table's files.
pub(crate) struct ValueSeparator<'a> {
    store: &'a TableStore,
    /// The table that is being written, which keeps new files on disk.
    pub table_number: u64,
    compression: Compression,
    /// A file is finished once it holds this much.
    file_bytes: u64,
    chunk_bytes: usize,
    current: Option<BlobWriter>,
    /// The number of the file that still has its temporary name.
    unfinished_number: Option<u64>,
    written_bytes: u64,
}

impl<'a> ValueSeparator<'a> {
    pub fn new(
        store: &'a TableStore,
        settings: &KeyspaceSettings,
        file_bytes: u64,
        chunk_bytes: usize,
    ) -> Self {
        Self {
            store,
            table_number: 0,
            compression: settings.compression,
            file_bytes,
            chunk_bytes,
            current: None,
            unfinished_number: None,
            written_bytes: 0,
        }
    }

    /// The stored bytes of all values so far.
    pub fn written_bytes(&self) -> u64 {
        self.written_bytes
    }

    pub fn add_value(&mut self, value: &[u8]) -> Result<BlobPointer> {
        let compression = self.compression;
        self.append(|writer| writer.add_value(value, compression))
    }

    /// Copies the value at `pointer` in `source` as it is stored.
    pub fn copy_value(&mut self, source: &BlobReader, pointer: BlobPointer) -> Result<BlobPointer> {
        let stored = source.read_stored(pointer)?;
        self.append(|writer| writer.add_stored(&stored, pointer.value_bytes, pointer.checksum))
    }

    fn append(
        &mut self,
        write: impl FnOnce(&mut BlobWriter) -> Result<BlobPointer>,
    ) -> Result<BlobPointer> {
        let writer = match &mut self.current {
            Some(writer) => writer,
            none => {
                let TableStore { directory, identity, deleter, .. } = self.store;
                let number = *self.unfinished_number.insert(self.store.allocate_file_number());
                deleter.blobs.add_references(self.table_number, [number].into_iter());
                let path = directory.temp_path(FileName::Blob(number));
                let identity = identity.get_file_identity(number);
                none.insert(BlobWriter::create(
                    &*directory.fs,
                    &path,
                    number,
                    identity,
                    self.chunk_bytes,
                )?)
            }
        };
        let pointer = write(writer)?;
        self.written_bytes += u64::from(pointer.stored_bytes);
        if writer.data_bytes() >= self.file_bytes {
            self.finish_file()?;
        }
        Ok(pointer)
    }

    /// Syncs and renames the current file. It must precede the end of each table.
    pub fn finish_file(&mut self) -> Result<()> {
        let Some(writer) = self.current.take() else { return Ok(()) };
        let (directory, name) = (&self.store.directory, FileName::Blob(writer.number()));
        self.store.add_written_bytes(writer.data_bytes());
        writer.finish()?;
        directory.rename_file(&directory.temp_path(name), name)?;
        self.unfinished_number = None;
        Ok(())
    }
}

impl Drop for ValueSeparator<'_> {
    fn drop(&mut self) {
        if let Some(number) = self.unfinished_number {
            let directory = &self.store.directory;
            directory.discard_file(&directory.temp_path(FileName::Blob(number)));
        }
    }
}
