//! Fuzzing of the table decoders with arbitrary blocks and sections.

use std::collections::BTreeMap;
use std::ops::Bound;
use std::path::Path;
use std::sync::Arc;

use super::block::{self, CHECKSUM_BYTES};
use super::sections::{self, SectionReader};
use super::{IndexDetail, RecoveryMetadata, Table, TableCursor, TableWriter};
use crate::base::compression::Compression;
use crate::base::cursor::{Cursor, Direction};
use crate::base::entry::{Entry, LookupResult};
use crate::base::error::Result;
use crate::base::fuzz::{Edit, apply};
use crate::base::options::{Options, ReadMode};
use crate::fs::FileSystem;
use crate::fs::chunked_writer::ChunkedWriter;
use crate::fs::file_pool::FilePool;

const IDENTITY: u64 = 1;
const CHUNK_BYTES: usize = 1 << 16;

/// Writes `entries` (key and value length) as a table on the empty file system `fs`, applies
/// `edits` to its parts (the blocks, the index blocks and the sections), recomputes the checksums
/// and runs every read operation at every index detail.
pub fn read_forged_table(
    fs: Arc<dyn FileSystem>,
    entries: &BTreeMap<&[u8], Option<u8>>,
    compression: Compression,
    read_mode: ReadMode,
    edits: &[(u8, Edit)],
) -> Result<()> {
    let (original, forged) = (Path::new("/original"), Path::new("/forged"));
    let (pool, metadata) = (
        Arc::new(FilePool::new(Arc::clone(&fs), &Options::default().read_mode(read_mode))),
        RecoveryMetadata::default(),
    );
    let mut writer =
        TableWriter::create(&*fs, original, IDENTITY, compression, &metadata, CHUNK_BYTES)?;
    for (key, value_len) in entries {
        match *value_len {
            Some(value_len) => {
                writer.add(Entry::put(key, &vec![value_len; 8 * usize::from(value_len)]))?
            }
            None => writer.add(Entry::tombstone(key))?,
        }
    }
    writer.finish()?;
    let table = Table::open(&pool, original, None)?;
    assert!(table.verify().is_ok());
    write_forged_table(&table, edits, ChunkedWriter::create(&*fs, forged, CHUNK_BYTES)?)?;

    let table = Table::open(&pool, forged, None)?;
    let is_verified = table.verify().is_ok();
    for detail in [IndexDetail::Top, IndexDetail::Pages, IndexDetail::Blocks] {
        assert!(table.set_index_detail(detail).is_ok() || !is_verified);
        table.salvage(&mut |entry| {
            assert!(!is_verified || table.get(entry.key)? == LookupResult::from_entry(entry, None));
            Ok(())
        })?;
        let directions = [Direction::Forward, Direction::Backward].repeat(2);
        for (key, direction) in entries.keys().zip(directions) {
            let Ok(mut cursor) = TableCursor::new(table.reader(), Bound::Excluded(key), direction)
            else {
                continue;
            };
            while cursor.entry().is_some() && cursor.advance().is_ok() {}
        }
        let failed_get_count = entries.keys().filter(|key| table.get(key).is_err()).count();
        assert!(!is_verified || failed_get_count == 0);
    }
    Ok(())
}

/// A block keeps its length, so that the offsets in the indexes still lead to it.
fn write_forged_table(table: &Table, edits: &[(u8, Edit)], mut out: ChunkedWriter) -> Result<()> {
    let (file, directory) = (table.file(), &table.directory);
    let readers = [IndexDetail::Blocks, IndexDetail::Top].map(|detail| table.load_reader(detail));
    let blocks = readers.iter().flatten().flat_map(|reader| {
        (0..reader.index.span_count()).map(|index| reader.index.get_span(index))
    });
    let (blocks, mut tags) = (blocks.collect::<Vec<_>>(), directory.tags().collect::<Vec<_>>());
    tags.reverse();
    let part_count = blocks.len() + tags.len();
    // Counted from the end, so that low numbers select the sections and the index blocks.
    let apply_edits = |part_index: usize, bytes: &[u8]| {
        let mut bytes = bytes.to_vec();
        let is_for_part =
            |edit: &&(u8, Edit)| part_count - 1 - usize::from(edit.0) % part_count == part_index;
        edits.iter().filter(is_for_part).for_each(|edit| apply(&mut bytes, edit.1));
        bytes
    };
    for (part_index, block) in blocks.iter().enumerate() {
        let mut covered =
            apply_edits(part_index, &file.read_range(block.range())?[CHECKSUM_BYTES..]);
        covered.resize(block.len - CHECKSUM_BYTES, 0);
        let mut hasher = block::create_hasher(IDENTITY, out.offset());
        hasher.update(&covered);
        out.append(&[&hasher.finalize().to_le_bytes(), &*covered].concat())?;
    }
    let reader = SectionReader { file, directory, tail: Default::default() };
    let parts = (blocks.len()..)
        .zip(tags)
        .map(|(index, tag)| Ok((tag, apply_edits(index, &reader.read(tag)?))));
    sections::write_sections(&mut out, IDENTITY, &parts.collect::<Result<Vec<_>>>()?)?;
    out.finish()
}
