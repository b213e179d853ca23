use std::assert_matches;
use std::io;
use std::path::Path;
use std::sync::Arc;

use parking_lot::Mutex;
use proptest::collection::vec;
use proptest::prelude::*;

use super::format::{FIRST_RECORD_OFFSET, HEADER_BYTES, LogHeader};
use super::reader::count_torn_bytes;
use super::{LogEnd, LogSequence, LogWriter, replay_log, salvage_log};
use crate::base::error::{Error, Result};
use crate::base::testing::seeded_config;
use crate::fs::{OsFileSystem, WritableFile};
use crate::wal::batch::Batch;

const IDENTITY: u64 = 7;

#[derive(Default)]
struct Disk {
    bytes: Vec<u8>,
    /// The file's length at each sync.
    syncs: Vec<usize>,
    writes: usize,
    failing: bool,
}

impl io::Write for SharedDisk {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let mut disk = self.lock_unless_failing()?;
        disk.writes += 1;
        disk.bytes.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl WritableFile for SharedDisk {
    fn sync(&mut self) -> io::Result<()> {
        let disk = &mut *self.lock_unless_failing()?;
        disk.syncs.push(disk.bytes.len());
        Ok(())
    }
}

#[derive(Clone, Default)]
struct SharedDisk(Arc<Mutex<Disk>>);

impl SharedDisk {
    fn lock_unless_failing(&self) -> io::Result<parking_lot::MutexGuard<'_, Disk>> {
        Some(self.0.lock()).filter(|disk| !disk.failing).ok_or(io::ErrorKind::StorageFull.into())
    }

    fn bytes(&self) -> Vec<u8> {
        self.0.lock().bytes.clone()
    }
}

fn start_log(salt: u64) -> (LogWriter, SharedDisk) {
    let disk = SharedDisk::default();
    let header = LogHeader { identity: IDENTITY, salt };
    (LogWriter::start(Box::new(disk.clone()), Path::new("log"), header).unwrap(), disk)
}

fn encode_put(value: impl AsRef<[u8]>) -> Vec<u8> {
    let mut batch = Batch::new();
    batch.put("key", value);
    batch.payload().to_vec()
}

/// Batches numbered by their keyspace, synced where `syncs` says. Also gives each record's end.
fn write_batches(syncs: &[bool]) -> (LogWriter, SharedDisk, Vec<usize>) {
    let (mut log, disk) = start_log(1);
    let mut ends = Vec::new();
    for (number, &sync) in (0..).zip(syncs) {
        log.append(number, &encode_put(vec![9; number as usize * 5])).unwrap();
        if sync { log.sync() } else { log.flush() }.unwrap();
        ends.push(log.size_bytes() as usize);
    }
    (log, disk, ends)
}

fn replay_bytes(bytes: &[u8]) -> Result<(Vec<u32>, LogEnd)> {
    let mut numbers = Vec::new();
    let end = replay_log(bytes, Path::new("log"), IDENTITY, |number, _| {
        numbers.push(number);
        Ok(())
    })?;
    Ok((numbers, end))
}

fn salvage_bytes(bytes: &[u8]) -> (Vec<u32>, Vec<(usize, usize)>) {
    let mut numbers = Vec::new();
    let skipped = salvage_log(bytes, Path::new("log"), |number, _| {
        numbers.push(number);
        Ok(())
    });
    (numbers, skipped.unwrap().iter().map(|r| (r.start as usize, r.end as usize)).collect())
}

fn find_corruption(bytes: &[u8]) -> Option<usize> {
    match replay_bytes(bytes) {
        Err(Error::Corrupt { offset, .. }) => Some(offset as usize),
        _ => None,
    }
}

#[test]
fn zeros_kept_ahead_of_small_syncs_are_no_torn_end() {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("log");
    let mut log = LogWriter::create(&OsFileSystem, &path, IDENTITY).unwrap();
    for number in 0..40 {
        log.append(number, &encode_put([0; 4000])).unwrap();
        log.sync().unwrap();
    }
    let (bytes, valid_bytes) = (std::fs::read(&path).unwrap(), log.size_bytes());
    assert!(bytes.len() as u64 > valid_bytes);
    let end = LogEnd { valid_bytes, dropped_bytes: 0, is_sealed: false };
    assert_eq!(replay_bytes(&bytes).unwrap(), ((0..40).collect(), end));

    let end = LogEnd { valid_bytes: log.seal().unwrap(), dropped_bytes: 0, is_sealed: true };
    assert_eq!(replay_bytes(&std::fs::read(&path).unwrap()).unwrap().1, end);
}

#[test]
fn a_real_file_gives_back_small_and_large_batches() {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("log");
    let batches = [(0, encode_put("a")), (u32::MAX, encode_put(vec![1; 1 << 20])), (3, vec![])];
    let mut log = LogWriter::create(&OsFileSystem, &path, IDENTITY).unwrap();
    for (keyspace, payload) in &batches {
        log.append(*keyspace, payload).unwrap();
    }
    let valid_bytes = log.seal().unwrap();

    let mut read = Vec::new();
    let end = replay_log(&std::fs::read(&path).unwrap(), &path, IDENTITY, |keyspace, payload| {
        read.push((keyspace, payload.to_vec()));
        Ok(())
    });
    assert_eq!(end.unwrap(), LogEnd { valid_bytes, dropped_bytes: 0, is_sealed: true });
    assert!(read == batches);
}

#[test]
fn the_bytes_are_fixed() {
    let (mut log, disk) = start_log(0x0123_4567_89ab_cdef);
    log.append(0, &encode_put("a")).unwrap();
    log.append(300, &encode_put("")).unwrap();
    log.seal().unwrap();
    let hex: String = disk.bytes()[HEADER_BYTES..].iter().map(|b| format!("{b:02x}")).collect();
    let header = "54616d69734c6f67020000000700000000000000efcdab8967452301b53296a9";
    let batches = ["02060049f3e8600c94d5c80d016b657961", "ae020511bd8babefdeb7626c0d006b6579"];
    let seal = "010000674523019d4d849f";
    assert_eq!(hex, [header, batches[0], batches[1], seal].concat());
}

#[test]
fn a_group_takes_one_write_and_the_seal_follows_a_sync() {
    let (mut log, disk) = start_log(1);
    for number in 0..10 {
        log.append(number, &encode_put("value")).unwrap();
    }
    log.sync().unwrap();
    log.sync().unwrap();
    log.append(0, &encode_put("unsynced")).unwrap();
    let before_seal = log.size_bytes() as usize;
    let end = log.seal().unwrap() as usize;
    let disk = disk.0.lock();
    assert_eq!((disk.writes, &disk.syncs[2..]), (4, &[before_seal, end][..]));
}

#[test]
fn a_failed_write_or_sync_is_never_retried() {
    for flushed in [false, true] {
        let (mut log, disk, _) = write_batches(&[false]);
        if !flushed {
            log.append(1, &encode_put("")).unwrap();
        }
        disk.0.lock().failing = true;
        assert!(log.sync().is_err());
        disk.0.lock().failing = false;
        for outcome in [log.append(2, &[]), log.flush(), log.sync(), log.seal().map(drop)] {
            assert_eq!(outcome.unwrap_err().io_kind(), Some(io::ErrorKind::StorageFull));
        }
        assert_eq!(replay_bytes(&disk.bytes()).unwrap().0, [0]);
    }
}

#[test]
fn every_flipped_bit_of_a_sealed_log_is_found_and_salvaged_around() {
    let (log, disk, ends) = write_batches(&[false, true, false, false]);
    let end = log.seal().unwrap() as usize;
    let starts = [&[0, HEADER_BYTES, FIRST_RECORD_OFFSET][..], &ends, &[end]].concat();
    for bit in 0..end * 8 {
        let mut bytes = disk.bytes();
        bytes[bit / 8] ^= 1 << (bit % 8);
        let part = starts.partition_point(|&start| start <= bit / 8) - 1;
        if starts[part + 1] == end {
            let (numbers, log_end) = replay_bytes(&bytes).unwrap();
            assert!(numbers.len() == 4 && !log_end.is_sealed && log_end.dropped_bytes > 0);
        } else {
            assert_eq!(find_corruption(&bytes), Some(starts[part]));
        }
        let kept = (0..4).filter(|&number| number as usize + 2 != part).collect();
        let skipped = Vec::from_iter((part >= 2).then_some((starts[part], starts[part + 1])));
        assert_eq!(salvage_bytes(&bytes), (kept, skipped));
    }
}

#[test]
fn every_truncation_gives_the_whole_records_before_it() {
    let (_, disk, ends) = write_batches(&[true, false, true]);
    for cut in 0..=ends[2] {
        let bytes = &disk.bytes()[..cut];
        let expected = (cut >= FIRST_RECORD_OFFSET).then(|| ends.partition_point(|&e| e <= cut));
        assert_eq!(replay_bytes(bytes).ok().map(|(numbers, _)| numbers.len()), expected);
        assert_eq!(salvage_bytes(bytes).0.len(), expected.unwrap_or(0));
    }
}

#[test]
fn records_inside_a_value_are_not_replayed() {
    // Copies from this very log at other offsets, and a stale log's records at the right ones.
    for salt in [1, 2] {
        let (mut other, other_disk) = start_log(salt);
        for number in 0..20 {
            other.append(number, &encode_put("value")).unwrap();
            other.sync().unwrap();
        }
        let value_offset = if salt == 1 { 0 } else { FIRST_RECORD_OFFSET + 12 + 6 };
        let value = &other_disk.bytes()[value_offset..];
        let (mut log, disk) = start_log(1);
        log.append(0, &encode_put(value)).unwrap();
        log.flush().unwrap();
        let mut bytes = disk.bytes();
        assert!(salt == 1 || bytes[value_offset..] == *value);
        bytes[FIRST_RECORD_OFFSET] = 0;
        assert_eq!(replay_bytes(&bytes).unwrap().1.valid_bytes, FIRST_RECORD_OFFSET as u64);
        assert!(salvage_bytes(&bytes).0.is_empty());
    }
}

#[test]
fn another_log_a_newer_format_and_a_malformed_batch_are_refused() {
    let (mut log, disk, ends) = write_batches(&[true]);
    let other = replay_log(&disk.bytes(), Path::new("log"), IDENTITY + 1, |_, _| Ok(()));
    assert_matches!(other, Err(Error::Corrupt { offset: 0, .. }));

    let mut newer = disk.bytes()[..HEADER_BYTES - 4].to_vec();
    newer[8] = 3;
    newer.extend(crc32fast::hash(&newer).to_le_bytes());
    assert_matches!(replay_bytes(&newer), Err(Error::NewerFormat { found: 3, .. }));

    log.append(1, &[0xff]).unwrap();
    log.flush().unwrap();
    assert_eq!(find_corruption(&disk.bytes()), Some(ends[0]));
    assert_eq!(salvage_bytes(&disk.bytes()), (vec![0], vec![(ends[0], log.size_bytes() as usize)]));
}

#[test]
fn bytes_after_a_seal_are_corruption() {
    let (log, disk, _) = write_batches(&[true]);
    let end = log.seal().unwrap() as usize;
    assert_eq!(find_corruption(&[disk.bytes(), vec![0; 9]].concat()), None);
    assert_eq!(find_corruption(&[disk.bytes(), vec![0, 7]].concat()), Some(end));
}

#[test]
fn a_lost_end_drops_the_next_log_unless_it_had_been_synced() {
    for (first_is_synced, second_is_synced) in [(false, false), (true, false), (false, true)] {
        let (first, first_disk, ends) = write_batches(&[false, first_is_synced]);
        let (mut second, second_disk) = start_log(2);
        second.append_link(first.to_link()).unwrap();
        if second_is_synced {
            second.sync().unwrap();
        }
        second.append(9, &encode_put("")).unwrap();
        second.flush().unwrap();
        let replay_both = |first_bytes: usize| {
            let (mut sequence, mut numbers) = (LogSequence::default(), Vec::new());
            for bytes in [&first_disk.bytes()[..first_bytes], &second_disk.bytes()] {
                let visit = |number, _: &[u8]| {
                    numbers.push(number);
                    Ok(())
                };
                sequence.replay_next(bytes, Path::new("log"), IDENTITY, visit).ok()?;
            }
            Some(numbers)
        };
        assert_eq!(replay_both(ends[1]), Some(vec![0, 1, 9]));
        let expected = (!first_is_synced && !second_is_synced).then(|| vec![0]);
        assert_eq!(replay_both(ends[0]), expected);
    }
}

proptest! {
    #![proptest_config(seeded_config(1000))]

    #[test]
    fn corruption_is_an_error_exactly_if_a_surviving_record_says_it_was_synced(
        syncs in vec(proptest::bool::weighted(0.2), 1..16),
        holes in vec((any::<prop::sample::Index>(), 1..60_usize, prop_oneof![Just(0), any::<u8>()]), 0..4),
    ) {
        let (_, disk, ends) = write_batches(&syncs);
        let (original, mut bytes) = (disk.bytes(), disk.bytes());
        let records = &mut bytes[FIRST_RECORD_OFFSET..];
        for (start, len, fill) in holes {
            let start = start.index(records.len());
            records[start..].iter_mut().take(len).for_each(|byte| *byte = fill);
        }
        let starts = [&[FIRST_RECORD_OFFSET][..], &ends].concat();
        let intact: Vec<_> = starts.windows(2).map(|w| bytes[w[0]..w[1]] == original[w[0]..w[1]]).collect();
        let prefix = intact.iter().take_while(|&&intact| intact).count();

        if (prefix..syncs.len()).any(|n| intact[n] && syncs[prefix..n].contains(&true)) {
            prop_assert_eq!(find_corruption(&bytes), Some(starts[prefix]));
        } else {
            let valid_bytes = starts[prefix] as u64;
            let end = LogEnd { valid_bytes, dropped_bytes: count_torn_bytes(&bytes[starts[prefix]..]), is_sealed: false };
            prop_assert_eq!(replay_bytes(&bytes).unwrap(), ((0..prefix as u32).collect(), end));
        }
        let survivors: Vec<_> = (0..).zip(intact).filter_map(|(n, intact)| intact.then_some(n)).collect();
        prop_assert_eq!(salvage_bytes(&bytes).0, survivors);
    }
}
