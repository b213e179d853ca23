//! Reads the records that another process has appended to a log since the last read.

use std::path::Path;

use super::format::{
    CHECKSUM_BYTES, FIRST_RECORD_OFFSET, Framing, LogHeader, LogLink, MAX_RECORD_HEADER_BYTES,
    ParsedRecord,
};
use super::reader::{decode_checked_header, is_well_formed};
use crate::base::error::Result;

/// Each further read doubles what has been read, so the zeros at a log's end cost little.
const MIN_READ_BYTES: usize = 4 << 10;

/// Reads up to a number of bytes from an offset of the log.
pub(crate) trait ReadPart: Fn(u64, usize) -> Result<Vec<u8>> {}

impl<F: Fn(u64, usize) -> Result<Vec<u8>>> ReadPart for F {}

/// The end of the last batch that has been taken from a log.
#[derive(Debug, Clone, Copy)]
pub(crate) struct LogPosition {
    header: LogHeader,
    offset: u64,
    /// The offset and the bytes of that batch's checksums.
    last_checksums: Option<(u64, [u8; CHECKSUM_BYTES])>,
}

/// The intact records that follow a position.
pub(crate) struct LogTail {
    start: LogPosition,
    bytes: Vec<u8>,
    pub link: Option<LogLink>,
    /// Whether something other than zeros or a truncated record follows. Only a replay of the whole
    /// log can tell if that is corruption.
    pub has_invalid_end: bool,
}

impl LogPosition {
    /// The position before the first record of the log that begins with `bytes`.
    pub fn at_start(bytes: &[u8], path: &Path, identity: u64) -> Result<Self> {
        let header = decode_checked_header(bytes, path, identity)?;
        Ok(Self { header, offset: FIRST_RECORD_OFFSET as u64, last_checksums: None })
    }

    /// The position after the batch `payload`. That is a slice of `part`, which is at `part_offset`.
    pub fn after_batch(self, part: &[u8], part_offset: u64, payload: &[u8]) -> Self {
        let start = payload.as_ptr().addr() - part.as_ptr().addr();
        let payload_offset = part_offset + start as u64;
        let checksums = part[..start].last_chunk();
        Self {
            offset: payload_offset + payload.len() as u64,
            last_checksums: checksums.map(|&bytes| (payload_offset - CHECKSUM_BYTES as u64, bytes)),
            ..self
        }
    }

    /// Whether the last batch is still in the log. A writer that lacks space takes an append back.
    pub fn is_valid(&self, read: impl ReadPart) -> Result<bool> {
        self.last_checksums
            .map_or(Ok(true), |(offset, bytes)| Ok(read(offset, CHECKSUM_BYTES)? == bytes))
    }

    pub fn read_tail(self, read: impl ReadPart) -> Result<LogTail> {
        let (framing, mut bytes) = (Framing::new(self.header), Vec::new());
        let (mut link, mut index, mut invalid_index) = (None, 0, None);
        let has_invalid_end = loop {
            let max_bytes = bytes.len().max(MIN_READ_BYTES);
            let part = read(self.offset + bytes.len() as u64, max_bytes)?;
            bytes.extend_from_slice(&part);
            let is_truncated = loop {
                match framing.read_in_part(&bytes, self.offset, index) {
                    ParsedRecord::Record(record, end) if is_well_formed(record) => {
                        if record.keyspace_id.is_none() {
                            link = link.or(LogLink::decode(record.payload));
                        }
                        index = end;
                    }
                    ParsedRecord::Record(..) => break false,
                    ParsedRecord::CorruptPayload(end) => break end > bytes.len(),
                    ParsedRecord::Invalid => break bytes.len() - index < MAX_RECORD_HEADER_BYTES,
                }
            };
            match is_truncated {
                true if part.len() == max_bytes => {}
                true => break false,
                false if bytes[index..].iter().all(|&byte| byte == 0) => break false,
                false if invalid_index.replace(index) == Some(index) => break true,
                // The read may have overlapped a write over the zeros.
                false => bytes.truncate(index),
            }
        };
        bytes.truncate(index);
        Ok(LogTail { start: self, bytes, link, has_invalid_end })
    }
}

impl LogTail {
    pub fn size_bytes(&self) -> u64 {
        self.bytes.len() as u64
    }

    /// The length of the log up to its last intact record.
    pub fn get_end_offset(&self) -> u64 {
        self.start.offset + self.size_bytes()
    }

    /// The implicit keyspace and the payload of each batch, and the position after it.
    pub fn batches(&self) -> impl Iterator<Item = (u32, &[u8], LogPosition)> {
        let (Self { start, bytes, .. }, mut index) = (self, 0);
        let framing = Framing::new(start.header);
        let records = std::iter::from_fn(move || {
            let ParsedRecord::Record(record, end) =
                framing.read_in_part(bytes, start.offset, index)
            else {
                return None;
            };
            index = end;
            Some(record)
        });
        records.filter_map(|record| {
            let id = record.keyspace_id?;
            Some((id, record.payload, start.after_batch(bytes, start.offset, record.payload)))
        })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::super::format::Record;
    use super::super::replay_log;
    use super::*;
    use crate::base::testing::seeded_config;
    use crate::wal::batch::Batch;

    fn encode_log(value_lengths: &[usize]) -> Vec<u8> {
        let header = LogHeader { identity: 1, salt: 2 };
        let mut log = header.encode().repeat(2);
        for (index, &length) in value_lengths.iter().enumerate() {
            let (mut batch, offset) = (Batch::new(), log.len() as u64);
            batch.put([index as u8], vec![7; length]);
            let record =
                Record { keyspace_id: Some(0), synced_offset: 0, payload: batch.payload() };
            Framing::new(header).put_record_header(&mut log, offset, record);
            log.extend(batch.payload());
        }
        log
    }

    proptest! {
        #![proptest_config(seeded_config(100))]

        #[test]
        fn tails_of_a_growing_log_hold_the_batches_that_a_replay_finds(
            value_lengths in prop::collection::vec(prop_oneof![0..30usize, 0..20_000usize], 0..12),
            mut lengths in prop::collection::vec(any::<prop::sample::Index>(), 1..6),
            zero_count in prop_oneof![Just(0), 0..10_000usize],
        ) {
            let (log, path) = (encode_log(&value_lengths), Path::new("log"));
            let (mut position, mut found) = (LogPosition::at_start(&log, path, 1)?, Vec::new());
            lengths.sort_by_key(|length| length.index(log.len() + 1));
            for length in lengths {
                let length = length.index(log.len() + 1).max(FIRST_RECORD_OFFSET);
                let file = [&log[..length], &vec![0; zero_count]].concat();
                let read = |offset: u64, max_bytes: usize| {
                    Ok(file.iter().skip(offset as usize).take(max_bytes).copied().collect())
                };
                prop_assert!(position.is_valid(read)?);
                for (_, payload, end) in position.read_tail(read)?.batches() {
                    found.push(payload.to_vec());
                    position = end;
                }
                let mut expected = Vec::new();
                replay_log(&file, path, 1, |_, payload| {
                    expected.push(payload.to_vec());
                    Ok(())
                })?;
                prop_assert_eq!(&found, &expected);
            }
        }
    }
}
