//! Reads one log, and tells a torn end from corruption of synced records.

use std::ops::Range;
use std::path::Path;

use super::batch;
use super::format::{
    FIRST_RECORD_OFFSET, Framing, HEADER_BYTES, LogHeader, LogLink, ParsedRecord, Record,
};
use crate::base::error::{Error, Result};

/// How a replayed log ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct LogEnd {
    /// The length of the prefix that was replayed, with the header and any seal.
    pub valid_bytes: u64,
    /// The length of the torn end after it, up to its last nonzero byte.
    pub dropped_bytes: u64,
    /// Whether the prefix ends with the seal.
    pub is_sealed: bool,
}

/// Calls `visit` with the implicit keyspace and the payload of each batch, up to the first invalid
/// record. Fails if a later record shows that the invalid one had been synced.
pub(crate) fn replay_log(
    bytes: &[u8],
    path: &Path,
    identity: u64,
    mut visit: impl FnMut(u32, &[u8]) -> Result<()>,
) -> Result<LogEnd> {
    let header = decode_checked_header(bytes, path, identity)?;
    let (mut valid_bytes, mut is_sealed) = (FIRST_RECORD_OFFSET as u64, false);
    for (span, record) in find_records(bytes, header) {
        if span.start > valid_bytes {
            if record.synced_offset > valid_bytes {
                return Err(Error::corrupt(
                    path,
                    valid_bytes,
                    "a synced record fails its checksum",
                ));
            }
            continue;
        }
        if !is_well_formed(record) {
            return Err(Error::corrupt(path, valid_bytes, "a record's payload is malformed"));
        }
        valid_bytes = span.end;
        match record.keyspace_id {
            Some(keyspace_id) => visit(keyspace_id, record.payload)?,
            None => is_sealed = record.payload.is_empty(),
        }
        if is_sealed {
            break;
        }
    }
    let dropped_bytes = count_torn_bytes(&bytes[valid_bytes as usize..]);
    if is_sealed && dropped_bytes > 0 {
        let reason = format!("{dropped_bytes} bytes were written after the log was sealed");
        return Err(Error::corrupt(path, valid_bytes, reason));
    }
    Ok(LogEnd { valid_bytes, dropped_bytes, is_sealed })
}

/// Fails unless both copies of the header are intact and have `identity`.
pub(super) fn decode_checked_header(bytes: &[u8], path: &Path, identity: u64) -> Result<LogHeader> {
    let header = LogHeader::decode(bytes, 0, path)?;
    LogHeader::decode(bytes, HEADER_BYTES, path)?;
    if header.identity != identity {
        let reason =
            format!("log identity mismatch: expected {identity:#x}, found {:#x}", header.identity);
        return Err(Error::corrupt(path, 0, reason));
    }
    Ok(header)
}

pub(super) fn is_well_formed(Record { keyspace_id, payload, .. }: Record) -> bool {
    match keyspace_id {
        Some(_) => batch::is_well_formed(payload),
        None => payload.is_empty() || LogLink::decode(payload).is_some(),
    }
}

/// Returns the length of `end` without the zeros that the writer reserves.
pub(super) fn count_torn_bytes(end: &[u8]) -> u64 {
    end.iter().rposition(|&byte| byte != 0).map_or(0, |last| last as u64 + 1)
}

/// Returns the log's first record if that is an intact link.
pub(super) fn read_link(bytes: &[u8], path: &Path) -> Option<LogLink> {
    match Framing::new(decode_either_header(bytes, path).ok()?).read(bytes, FIRST_RECORD_OFFSET) {
        ParsedRecord::Record(Record { keyspace_id: None, payload, .. }, _) => {
            LogLink::decode(payload)
        }
        _ => None,
    }
}

/// Whether an intact record shows that an earlier record of the log had been synced.
pub(super) fn has_synced_record(bytes: &[u8], path: &Path) -> bool {
    decode_either_header(bytes, path).is_ok_and(|header| {
        find_records(bytes, header).any(|(_, r)| r.synced_offset > FIRST_RECORD_OFFSET as u64)
    })
}

/// Calls `visit` with every intact batch, and returns the byte ranges that it skipped.
///
/// It needs no identity, since the manifest may be lost. Only `visit` and a newer format fail it.
pub(crate) fn salvage_log(
    bytes: &[u8],
    path: &Path,
    mut visit: impl FnMut(u32, &[u8]) -> Result<()>,
) -> Result<Vec<Range<u64>>> {
    let mut skipped = Vec::new();
    let mut offset = FIRST_RECORD_OFFSET as u64;
    match decode_either_header(bytes, path) {
        Ok(header) => {
            for (span, record) in find_records(bytes, header).filter(|(_, r)| is_well_formed(*r)) {
                skipped.extend((offset < span.start).then_some(offset..span.start));
                offset = span.end;
                if let Some(keyspace_id) = record.keyspace_id {
                    visit(keyspace_id, record.payload)?;
                }
            }
        }
        Err(Error::Corrupt { .. }) => offset = 0,
        Err(newer_format) => return Err(newer_format),
    }
    let end = bytes.len() as u64;
    skipped.extend((offset < end).then_some(offset..end));
    Ok(skipped)
}

/// Returns the identity in the log's header, if a copy of that is intact.
pub(crate) fn read_identity(bytes: &[u8], path: &Path) -> Option<u64> {
    Some(decode_either_header(bytes, path).ok()?.identity)
}

fn decode_either_header(bytes: &[u8], path: &Path) -> Result<LogHeader> {
    LogHeader::decode(bytes, 0, path).or_else(|_| LogHeader::decode(bytes, HEADER_BYTES, path))
}

/// Returns every intact record with its byte range, searching byte by byte across corruption.
fn find_records(bytes: &[u8], header: LogHeader) -> impl Iterator<Item = (Range<u64>, Record<'_>)> {
    let framing = Framing::new(header);
    let mut offset = FIRST_RECORD_OFFSET;
    // The end of the last record. Only there is a header trusted without its payload: of the many
    // offsets of a search, one in 2^32 matches by chance.
    let mut boundary = offset;
    std::iter::from_fn(move || {
        while offset < bytes.len() {
            match framing.read(bytes, offset) {
                ParsedRecord::Record(record, end) => {
                    let span = offset as u64..end as u64;
                    (offset, boundary) = (end, end);
                    return Some((span, record));
                }
                ParsedRecord::CorruptPayload(end) if offset == boundary => {
                    (offset, boundary) = (end, end);
                }
                ParsedRecord::CorruptPayload(_) | ParsedRecord::Invalid => offset += 1,
            }
        }
        None
    })
}
