//! The bytes of a log's header and of its records.

use std::path::Path;

use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::base::error::{Error, Result};
use crate::base::varint;

const MAGIC: &[u8; 8] = b"TamisLog";
/// Version 1 differs only in having no link record.
const VERSION: u32 = 2;
/// Magic, version, identity, salt and checksum.
pub(super) const HEADER_BYTES: usize = 8 + 4 + 8 + 8 + 4;
/// The header is stored twice, because no record can be salvaged without its salt.
pub(crate) const FIRST_RECORD_OFFSET: usize = 2 * HEADER_BYTES;

/// The two checksums that end a record's header.
pub(super) const CHECKSUM_BYTES: usize = 8;
/// Three varints and the checksums.
pub(super) const MAX_RECORD_HEADER_BYTES: usize = 3 * 10 + CHECKSUM_BYTES;

// No kind is 0, so that a search skips zeros without hashing.
/// A seal if the payload is empty, and otherwise a [`LogLink`].
const CONTROL_KIND: u64 = 1;
const FIRST_BATCH_KIND: u64 = 2;

/// Binds records to one file.
#[derive(Debug, Clone, Copy)]
pub(super) struct LogHeader {
    pub identity: u64,
    /// Random, so that neither a user's value nor a stale disk block can be taken for a record.
    pub salt: u64,
}

/// The fields of a record.
#[derive(Debug, Clone, Copy)]
pub(super) struct Record<'a> {
    /// The keyspace that the batch was written through, or `None` in a seal or a link.
    pub keyspace_id: Option<u32>,
    /// The log was durable up to here before this record was made.
    pub synced_offset: u64,
    pub payload: &'a [u8],
}

/// The first record of a log that continues another. Recovery uses it to tell whether the end of
/// the previous log was lost, so that rotation needs no sync.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct LogLink {
    /// The final length of the previous log.
    pub final_bytes: u64,
    /// How much of it was synced at the rotation.
    pub synced_bytes: u64,
}

impl LogLink {
    pub(super) fn encode(self) -> Vec<u8> {
        [self.final_bytes.to_le_bytes(), self.synced_bytes.to_le_bytes()].concat()
    }

    pub(super) fn decode(payload: &[u8]) -> Option<Self> {
        let (&[final_bytes, synced_bytes], []) = payload.as_chunks() else { return None };
        let [final_bytes, synced_bytes] = [final_bytes, synced_bytes].map(u64::from_le_bytes);
        Some(Self { final_bytes, synced_bytes })
    }
}

/// The result of parsing at one offset of the log.
pub(super) enum ParsedRecord<'a> {
    /// A whole record, and the offset after it.
    Record(Record<'a>, usize),
    /// A valid record header whose payload is corrupt or truncated, and the offset after that.
    CorruptPayload(usize),
    Invalid,
}

impl LogHeader {
    pub fn encode(self) -> Vec<u8> {
        let (identity, salt) = (self.identity.to_le_bytes(), self.salt.to_le_bytes());
        let mut bytes = [&MAGIC[..], &VERSION.to_le_bytes(), &identity, &salt].concat();
        bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
        bytes
    }

    /// Reads the copy of the header that starts at `offset`.
    pub fn decode(log: &[u8], offset: usize, path: &Path) -> Result<Self> {
        let parse_fields = || {
            let (body, checksum) = log.get(offset..offset + HEADER_BYTES)?.split_last_chunk()?;
            let mut rest = body.strip_prefix(MAGIC)?;
            let version = u32::from_le_bytes(take_array(&mut rest)?);
            let identity = u64::from_le_bytes(take_array(&mut rest)?);
            let salt = u64::from_le_bytes(take_array(&mut rest)?);
            let is_valid = crc32fast::hash(body) == u32::from_le_bytes(*checksum);
            is_valid.then_some((version, Self { identity, salt }))
        };
        match parse_fields() {
            Some((1..=VERSION, header)) => Ok(header),
            Some((found, _)) if found > VERSION => {
                Err(Error::NewerFormat { path: path.to_owned(), found, supported: VERSION })
            }
            _ => Err(Error::corrupt(path, offset as u64, "invalid log header")),
        }
    }
}

/// Writes and reads the records of one log.
pub(super) struct Framing {
    secret: u64,
    /// Cloned for each payload, which avoids detecting the processor's features again.
    payload_hasher: crc32fast::Hasher,
}

impl Framing {
    pub fn new(header: LogHeader) -> Self {
        let secret = header.identity ^ header.salt;
        Self { secret, payload_hasher: crc32fast::Hasher::new_with_initial((secret >> 32) as u32) }
    }

    /// Appends all of a record but its payload. The record will start at `offset`.
    #[inline]
    pub fn put_record_header(&self, out: &mut Vec<u8>, offset: u64, record: Record) {
        let start = out.len();
        let kind = record.keyspace_id.map_or(CONTROL_KIND, |id| FIRST_BATCH_KIND + u64::from(id));
        varint::put(out, kind);
        varint::put(out, record.payload.len() as u64);
        varint::put(out, offset - record.synced_offset);
        out.extend_from_slice(&self.payload_checksum(record.payload).to_le_bytes());
        let checksum = self.header_checksum(offset, &out[start..]);
        out.extend_from_slice(&checksum.to_le_bytes());
    }

    /// Takes constant time unless a record's header starts at `offset`.
    #[inline]
    pub fn read<'a>(&self, log: &'a [u8], offset: usize) -> ParsedRecord<'a> {
        self.read_in_part(log, 0, offset)
    }

    /// [`Self::read`] at `index` of `part`, which is at `part_offset` in the log. It returns indexes.
    #[inline]
    pub fn read_in_part<'a>(
        &self,
        part: &'a [u8],
        part_offset: u64,
        index: usize,
    ) -> ParsedRecord<'a> {
        self.parse(part, index, part_offset + index as u64).unwrap_or(ParsedRecord::Invalid)
    }

    #[inline]
    fn parse<'a>(&self, log: &'a [u8], index: usize, offset: u64) -> Option<ParsedRecord<'a>> {
        let mut rest = log.get(index..)?;
        let keyspace_id = match varint::take(&mut rest)? {
            CONTROL_KIND => None,
            kind => Some(kind.checked_sub(FIRST_BATCH_KIND)?.try_into().ok()?),
        };
        let payload_bytes = usize::try_from(varint::take(&mut rest)?).ok()?;
        let synced_offset = offset.checked_sub(varint::take(&mut rest)?)?;
        let payload_checksum = u32::from_le_bytes(take_array(&mut rest)?);
        let fields = &log[index..log.len() - rest.len()];
        let checksum = u32::from_le_bytes(take_array(&mut rest)?);
        if checksum != self.header_checksum(offset, fields) {
            return None;
        }
        let end = (log.len() - rest.len()).saturating_add(payload_bytes);
        Some(match rest.get(..payload_bytes) {
            Some(payload) if self.payload_checksum(payload) == payload_checksum => {
                ParsedRecord::Record(Record { keyspace_id, synced_offset, payload }, end)
            }
            _ => ParsedRecord::CorruptPayload(end),
        })
    }

    #[inline]
    fn header_checksum(&self, offset: u64, fields: &[u8]) -> u32 {
        // XXH3 mixes a seed into a short input by addition and xor alone, so a small change of
        // seed could be undone by a change of input. Hashing the offset first prevents that.
        let seed = xxh3_64_with_seed(&offset.to_le_bytes(), self.secret);
        xxh3_64_with_seed(fields, seed) as u32
    }

    #[inline]
    fn payload_checksum(&self, payload: &[u8]) -> u32 {
        let mut hasher = self.payload_hasher.clone();
        hasher.update(payload);
        hasher.finalize()
    }
}

#[inline]
fn take_array<const N: usize>(bytes: &mut &[u8]) -> Option<[u8; N]> {
    bytes.split_off(..N)?.try_into().ok()
}
