//! The flushed range tombstones of one keyspace, and the file that stores them.
//!
//! A tombstone is stamped with the recency of its flush, and deletes its range from all tables of a
//! lower recency. It belongs to no run, so compaction never moves or splits it. It is in a file of
//! its own so that salvage finds it without a manifest.

use std::sync::Arc;

use bytes::{Buf, BufMut};

use super::run::Run;
use super::run_cursor::RunCursor;
use super::state::KeyspaceVersion;
use super::table_store::TableStore;
use crate::base::cursor::{Cursor, Direction};
use crate::base::error::{Error, Result};
use crate::base::key_span::KeySpan;
use crate::base::range_map::RangeMap;
use crate::fs::directory::Directory;
use crate::fs::file_name::FileName;

const MAGIC: &[u8; 8] = b"TAMISDEL";
const FORMAT_VERSION: u32 = 2;

#[derive(Debug, PartialEq)]
pub(crate) struct RangeTombstones {
    /// The number in the file's name.
    pub number: u64,
    pub identity: u64,
    pub keyspace_id: u32,
    /// The stamps are recencies.
    pub ranges: RangeMap,
}

impl RangeTombstones {
    /// Writes the file that replaces the one of `keyspace`: its tombstones and `deleted` at
    /// `recency`, without those that cover no table. Returns `None` if `deleted` covers no table.
    pub fn write_merged(
        store: &TableStore,
        keyspace: &KeyspaceVersion,
        deleted: &RangeMap,
        recency: u64,
    ) -> Result<Option<Arc<Self>>> {
        let retain_effective = |ranges: &RangeMap| {
            ranges.map_stamps(|span, stamp| {
                let mut tables = (keyspace.runs.iter())
                    .flat_map(|run| &run.tables[run.find_overlapping(span.lower(), span.upper())]);
                if tables.any(|table| table.applied_recency() < stamp) { stamp } else { 0 }
            })
        };
        let mut ranges = retain_effective(&deleted.map_stamps(|_, _| recency));
        if ranges.is_empty() {
            return Ok(None);
        }
        if let Some(old) = &keyspace.range_tombstones {
            ranges = ranges.merge(&retain_effective(&old.ranges));
        }
        // Deletes of neighbouring keys or prefixes then become one range, which can cover whole tables.
        let ranges = ranges
            .fill_gaps(recency, |gap| !keyspace.runs.iter().any(|run| may_have_entry(run, gap)));
        let number = store.allocate_file_number();
        let identity = store.identity.get_file_identity(number);
        let tombstones = Self { number, identity, keyspace_id: keyspace.id, ranges };
        store.record_tombstone_recency(recency);
        store.add_written_bytes(tombstones.write_file(&store.directory)?);
        Ok(Some(Arc::new(tombstones)))
    }

    /// Writes and syncs the file, and returns its size. Its name needs [`Directory::sync`].
    pub fn write_file(&self, directory: &Directory) -> Result<u64> {
        let (name, bytes) = (FileName::RangeTombstones(self.number), self.encode());
        let result = directory.replace_file(name, &[&bytes]).map(|_| bytes.len() as u64);
        result.inspect_err(|_| directory.discard_file(&directory.temp_path(name)))
    }

    /// Reads file `number`. It must have `identity`, if that is given.
    pub fn read_file(directory: &Directory, number: u64, identity: Option<u64>) -> Result<Self> {
        let name = FileName::RangeTombstones(number);
        let create_error = |reason| Error::corrupt(&directory.path(name), 0, reason);
        let file = Self::decode(number, &directory.read_file(name)?).map_err(create_error)?;
        match identity {
            Some(expected) if expected != file.identity => Err(create_error(format!(
                "file identity mismatch: expected {expected:#x}, found {:#x}",
                file.identity
            ))),
            _ => Ok(file),
        }
    }

    fn encode(&self) -> Vec<u8> {
        let mut bytes = MAGIC.to_vec();
        bytes.put_u32_le(FORMAT_VERSION);
        bytes.put_u64_le(self.identity);
        bytes.put_u32_le(self.keyspace_id);
        self.ranges.encode(&mut bytes);
        bytes.put_u32_le(crc32fast::hash(&bytes));
        bytes
    }

    fn decode(number: u64, bytes: &[u8]) -> Result<Self, String> {
        let (body, checksum) = bytes.split_last_chunk().ok_or("the checksum is missing")?;
        let (expected, found) = (u32::from_le_bytes(*checksum), crc32fast::hash(body));
        if expected != found {
            return Err(format!("checksum mismatch: expected {expected:#x}, found {found:#x}"));
        }
        let decode_body = || {
            let mut body = body.strip_prefix(MAGIC)?.strip_prefix(&FORMAT_VERSION.to_le_bytes())?;
            let (identity, keyspace_id) =
                (body.try_get_u64_le().ok()?, body.try_get_u32_le().ok()?);
            Some(Self { number, identity, keyspace_id, ranges: RangeMap::decode(body)? })
        };
        decode_body().ok_or_else(|| format!("malformed range tombstones of {} bytes", bytes.len()))
    }
}

/// A table that cannot be read counts as having one.
fn may_have_entry(run: &Arc<Run>, span: KeySpan) -> bool {
    let indexes = run.find_overlapping(span.lower(), span.upper());
    let cursor = RunCursor::new(run, indexes, span.lower(), Direction::Forward);
    cursor.ok().is_none_or(|cursor| cursor.entry().is_some_and(|entry| span.contains(entry.key)))
}

/// Decodes a range tombstone file with valid framing around `body`, and queries what it accepts.
#[cfg(fuzzing)]
pub fn read_forged_range_tombstones(body: &[u8]) {
    let mut bytes = [MAGIC.as_slice(), &FORMAT_VERSION.to_le_bytes(), body].concat();
    bytes.put_u32_le(crc32fast::hash(&bytes));
    let Ok(file) = RangeTombstones::decode(0, &bytes) else { return };
    assert_eq!(file.ranges.merge(&file.ranges), file.ranges);
    for (span, stamp) in file.ranges.spans() {
        assert_eq!(file.ranges.get_stamp(span.start), stamp);
        assert!(!file.ranges.select_newer(stamp - 1, span.start, span.start).is_empty());
    }
    assert_eq!(RangeTombstones::decode(0, &file.encode()), Ok(file));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn encoding_matches_test_vector_and_every_byte_is_checked() {
        let ranges = RangeMap::from_span(KeySpan { start: b"a", end: Some(b"bc") }, 300);
        let file = RangeTombstones { number: 9, identity: 0x0102, keyspace_id: 3, ranges };
        let bytes = file.encode();
        let expected = b"TAMISDEL\x02\0\0\0\x02\x01\0\0\0\0\0\0\x03\0\0\0\xac\x02\x01a\0\x02bc";
        assert_eq!(bytes[..bytes.len() - 4], *expected);
        assert_eq!(RangeTombstones::decode(9, &bytes), Ok(file));
        for index in 0..bytes.len() {
            let mut corrupt = bytes.clone();
            corrupt[index] ^= 1;
            assert!(RangeTombstones::decode(9, &corrupt).is_err());
            assert!(RangeTombstones::decode(9, &bytes[..index]).is_err());
        }
    }
}
