//! Logs of arbitrary records.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::path::Path;

use super::format::{Framing, LogHeader, LogLink, Record};
use super::{LogPosition, replay_log, salvage_log};
use crate::base::entry::EntryKind;
use crate::base::fuzz::{Edit, apply};
use crate::wal::batch;

/// Frames `records` (keyspace or seal, unsynced bytes, payload), edits the file and reads it.
pub fn read_forged_log(records: &[(Option<u32>, u8, &[u8])], edits: &[Edit]) {
    // With a fixed salt the fuzzer learns the checksums, and its edits become true records.
    let salt = BuildHasherDefault::<DefaultHasher>::default().hash_one(edits);
    let (header, path) = (LogHeader { identity: 1, salt }, Path::new("log"));
    let mut file = header.encode().repeat(2);
    for &(keyspace_id, unsynced_bytes, payload) in records {
        let offset = file.len() as u64;
        let synced_offset = offset.saturating_sub(unsynced_bytes.into());
        let record = Record { keyspace_id, synced_offset, payload };
        Framing::new(header).put_record_header(&mut file, offset, record);
        file.extend(payload);
    }
    edits.iter().for_each(|edit| apply(&mut file, *edit));

    // Replay passes over a link, but never over a seal.
    let mut written = (records.iter().map(|&(keyspace, _, payload)| (keyspace, payload)))
        .filter(|&(keyspace, payload)| keyspace.is_some() || LogLink::decode(payload).is_none());
    let mut replayed = 0;
    let end = replay_log(&file, path, header.identity, |keyspace, payload| {
        assert_eq!(written.next(), Some((Some(keyspace), payload)));
        replayed += batch::decode_operations(payload).count();
        Ok(())
    });
    if let Ok(end) = end {
        assert!(
            file[(end.valid_bytes + end.dropped_bytes) as usize..].iter().all(|&byte| byte == 0)
        );
    }

    if let Ok(start) = LogPosition::at_start(&file, path, header.identity) {
        let read = |offset: u64, max_bytes: usize| {
            Ok(file.iter().skip(offset as usize).take(max_bytes).copied().collect())
        };
        let count_entries = |payload: &[u8]| batch::decode_operations(payload).count();
        let followed = start.read_tail(read).map(|tail| {
            tail.batches().map(|(_, payload, _)| count_entries(payload)).sum::<usize>()
        });
        assert!(followed.is_ok_and(|count| count >= replayed));
    }

    let mut salvaged = 0;
    let skipped = salvage_log(&file, path, |keyspace, payload| {
        assert!(records.iter().any(|record| (record.0, record.2) == (Some(keyspace), payload)));
        salvaged += batch::decode_operations(payload).count();
        Ok(())
    });
    assert!(skipped.is_err() || salvaged >= replayed);
}

/// Decodes `payload` as a batch. Each range tombstone in it must have a span that is not empty.
pub fn read_forged_batch(payload: &[u8]) {
    let entries = batch::decode_operations(payload).map(|(_, entry)| entry);
    for entry in entries.filter(|entry| entry.kind == EntryKind::RangeTombstone) {
        assert!(entry.deleted_span().is_some_and(|span| span.contains(span.start)));
    }
}
