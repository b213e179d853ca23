//! Fuzzing of the decoders of blob files, pointers, envelopes and value summaries.

use std::path::Path;
use std::sync::Arc;

use super::{BlobReader, BlobWriter};
use crate::base::compression::Compression;
use crate::base::entry::{Entry, EntryKind};
use crate::base::envelope::{BlobPointer, Payload};
use crate::base::error::Result;
use crate::base::fuzz::{Edit, apply};
use crate::base::options::Options;
use crate::base::value_summary::ValueSummary;
use crate::fs::directory::Directory;
use crate::fs::file_name::FileName;
use crate::fs::{Access, FileSystem};

/// Writes `values` (a pattern and its repetitions) as a blob file on the empty file system `fs`,
/// applies `edits`, and reads it through the original pointers and through forged ones.
pub fn read_forged_blob_file(
    fs: Arc<dyn FileSystem>,
    values: &[(&[u8], u8)],
    edits: &[Edit],
    forged_bytes: &[u8],
) -> Result<()> {
    let directory = Directory::create(Path::new("/store"), &Options::default().file_system(fs))?;
    let values: Vec<_> =
        values.iter().map(|(bytes, count)| bytes.repeat((*count).into())).collect();
    let mut writer =
        BlobWriter::create(&*directory.fs, &directory.path(FileName::Blob(1)), 1, 1, 4096)?;
    let pointers = values.iter().map(|value| writer.add_value(value, Compression::Lz4));
    let pointers = pointers.collect::<Result<Vec<_>>>()?;
    writer.finish()?;
    let original = directory.read_file(FileName::Blob(1))?;
    let mut bytes = original.clone();
    edits.iter().for_each(|&edit| apply(&mut bytes, edit));
    directory.replace_file(FileName::Blob(2), &[&bytes])?;

    let reader = BlobReader::new(directory.open_immutable(FileName::Blob(2), Access::Random)?);
    assert!(reader.verify().is_ok() || bytes != original);
    let read_with_valid_checksum = |pointer: BlobPointer| {
        let stored = bytes.get(pointer.offset as usize..)?.get(..pointer.stored_bytes as usize);
        let checksum = crc32fast::hash(stored.unwrap_or_default());
        let value = reader.read_value(BlobPointer { checksum, ..pointer }).ok()?;
        assert_eq!(value.len(), pointer.value_bytes as usize);
        Some(value)
    };
    for (&pointer, expected) in pointers.iter().zip(&values) {
        assert!(reader.read_value(pointer).map_or(bytes != original, |found| found == *expected));
        read_with_valid_checksum(pointer);
    }

    if let Some((&code, value)) = forged_bytes.split_first()
        && let Some(kind) = EntryKind::decode_enveloped(code, value.len())
        && let Payload::Blob(pointer) = (Entry { key: b"", kind, value }).envelope().payload
    {
        read_with_valid_checksum(pointer);
    }
    if let Some(summary) = ValueSummary::decode(&mut { forged_bytes }) {
        let mut encoded = Vec::new();
        summary.encode(&mut encoded);
        assert_eq!(ValueSummary::decode(&mut &*encoded), Some(summary));
    }
    Ok(())
}
