//! Values in blob files: which reads touch them, what is written, and the return of their space.

use std::assert_matches;
use std::fs::File;
use std::io::Write;

use rand::prelude::*;
use tamis::hooks::Verdict;
use tamis::{CompactionStyle, Compression, Db, Error, FilterBudget, Options, ReadMode};
use tamis_tests::disk::{Disk, Image};

use crate::support::{Files, STORE_PATH, buffered_options, key, read_files, with_disk};

const VALUE_BYTES: usize = 20_000;

/// An incompressible value.
fn create_value(seed: u64) -> Vec<u8> {
    let mut value = vec![0; VALUE_BYTES];
    StdRng::seed_from_u64(seed).fill_bytes(&mut value);
    value
}

fn open_store(disk: &Disk, options: Options) -> Db {
    Db::open(STORE_PATH, with_disk(disk, &options)).unwrap()
}

fn small_file_options() -> Options {
    buffered_options().write_buffer_bytes(1 << 20).table_bytes(1 << 20)
}

fn read_blob_files(disk: &Disk) -> Files {
    let mut files = disk.image().read_files(STORE_PATH);
    files.retain(|name, _| name.contains(".blob"));
    files
}

fn count_blob_bytes(disk: &Disk) -> usize {
    read_blob_files(disk).values().map(Vec::len).sum()
}

#[test]
fn only_values_at_or_above_threshold_are_separated() {
    for (threshold, separated_bytes) in [(100, 201), (101, 101), (usize::MAX, 0)] {
        let disk = Disk::default();
        let db = open_store(&disk, buffered_options().large_value_bytes(threshold));
        db.ingest((99..=101).map(|len| (key(len), vec![1; len as usize]))).unwrap();
        assert_eq!(db.stats().blob_bytes, separated_bytes);
        assert!(db.iter().map(|entry| entry.unwrap().1.len()).eq(99..=101));
    }
    let result = Db::open(STORE_PATH, Options::default().large_value_bytes(0));
    assert_matches!(result, Err(Error::InvalidArgument(_)));
}

#[test]
fn reads_that_need_no_value_succeed_when_blob_files_are_unreadable() {
    let disk = Disk::default();
    let db = open_store(&disk, buffered_options().filter_budget(FilterBudget::Bytes(0)));
    db.ingest([0, 2].map(|number| (key(number), create_value(number)))).unwrap();
    db.close().unwrap();
    let mut files = disk.image().read_files(STORE_PATH);
    files.iter_mut().filter(|file| file.0.ends_with(".blob")).for_each(|file| file.1.fill(0));

    let db = open_store(&Image::from_files(STORE_PATH, &files).into(), buffered_options());
    assert_matches!(db.get(key(0)), Err(Error::Corrupt { path, .. }) if path.extension().unwrap() == "blob");
    let mut entries = db.iter();
    assert!(entries.next().unwrap().is_err() && entries.next().is_none());

    assert!(db.contains_key(key(0)).unwrap() && db.snapshot().contains_key(key(0)).unwrap());
    assert_eq!(db.get_value_len(key(2)).unwrap(), Some(VALUE_BYTES));
    assert!(db.iter().keys().rev().map(Result::unwrap).eq([key(2), key(0)]));
    assert_eq!(db.transaction().iter().keys().map(Result::unwrap).count(), 2);
    assert!(db.get(key(1)).unwrap().is_none() && db.stats().probes_wasted == 1);
    assert!(!db.insert_if_absent(key(0), "").unwrap());
    assert_eq!(db.insert_many_if_absent(&[(key(1), ""), (key(2), "")]).unwrap(), [true, false]);
    db.compact().unwrap();
}

#[test]
fn compaction_does_not_rewrite_values() {
    let disk = Disk::default();
    let db = open_store(&disk, small_file_options());
    let numbers = (0..1_000).map(|number| number * 389 % 1_000);
    numbers.for_each(|number| db.put(key(number), create_value(number)).unwrap());
    db.flush().and_then(|()| db.settle()).and_then(|()| db.compact()).unwrap();
    let amplification = db.stats().bytes_written as f64 / (1_000 * VALUE_BYTES) as f64;
    assert!((2.0..2.1).contains(&amplification), "{amplification}");
    assert!(db.iter().map(|entry| entry.unwrap().1).eq((0..1_000).map(create_value)));
}

#[test]
fn garbage_is_collected_while_snapshot_keeps_its_files() {
    for style in [CompactionStyle::Leveled, CompactionStyle::Tiered] {
        for (deleted_per_ten, is_overwritten) in [(4, false), (9, true), (10, false)] {
            let disk = Disk::default();
            let db = open_store(&disk, small_file_options().compaction(style));
            (0..300).for_each(|number| db.put(key(number), create_value(number)).unwrap());
            db.flush().unwrap();
            let snapshot = db.snapshot();
            let (deleted, kept): (Vec<_>, Vec<_>) =
                (0..300).partition(|n| n % 10 < deleted_per_ten);
            for key in deleted.into_iter().map(key) {
                if is_overwritten { db.put(key, "short") } else { db.delete(key) }.unwrap();
            }
            db.settle().unwrap();
            assert!(snapshot.iter().map(|entry| entry.unwrap().1).eq((0..300).map(create_value)));
            drop(snapshot);
            let (found, live_bytes) = (count_blob_bytes(&disk), kept.len() * VALUE_BYTES);
            assert!(found <= live_bytes * 3 / 2, "{found} for {live_bytes} under {style}");
            assert!(kept.into_iter().all(|n| db.get(key(n)).unwrap().unwrap() == create_value(n)));
        }
    }
}

#[test]
fn compact_frees_garbage_that_background_work_tolerates() {
    let disk = Disk::default();
    let db = open_store(&disk, buffered_options());
    db.ingest((0..10).map(|number| (key(number), create_value(number)))).unwrap();
    (0..3).for_each(|number| db.delete(key(number)).unwrap());
    db.compact().unwrap();
    assert_eq!(count_blob_bytes(&disk) / VALUE_BYTES, 7);
}

#[test]
fn small_blob_files_are_merged() {
    let disk = Disk::default();
    let db = open_store(&disk, buffered_options());
    for number in 0..100 {
        db.put(key(number), create_value(number)).and_then(|()| db.flush()).unwrap();
        db.settle().unwrap();
    }
    assert!(read_blob_files(&disk).len() < 50, "{} files", read_blob_files(&disk).len());
    assert!(db.iter().map(|entry| entry.unwrap().1).eq((0..100).map(create_value)));
}

#[test]
fn compression_applies_to_blob_files() {
    let disk = Disk::default();
    let db = open_store(&disk, buffered_options().compression(Compression::Lz4));
    db.ingest([("key", vec![7; VALUE_BYTES])]).unwrap();
    assert!((1..VALUE_BYTES / 10).contains(&count_blob_bytes(&disk)));
    assert_eq!(db.get_value_len("key").unwrap(), Some(VALUE_BYTES));
    assert_eq!(db.get("key").unwrap().unwrap(), vec![7; VALUE_BYTES]);
}

#[test]
fn compaction_filter_sees_separated_values() {
    let filter = |_: &str, _: &[u8], value: &[u8]| {
        Ok(match (0..3).find(|&seed| create_value(seed) == value) {
            Some(0) => Verdict::Drop,
            Some(1) => Verdict::Replace(create_value(9)),
            _ => Verdict::Keep,
        })
    };
    let db = open_store(&Disk::default(), buffered_options().compaction_filter(filter));
    db.ingest((0..3).map(|number| (key(number), create_value(number)))).unwrap();
    db.compact().unwrap();
    assert!(db.iter().map(|entry| entry.unwrap().1).eq([9, 2].map(create_value)));
}

#[test]
fn aborted_ingestion_and_dropped_keyspace_leave_no_blob_file() {
    let disk = Disk::default();
    let db = open_store(&disk, buffered_options().table_bytes(50_000));
    let entries = || (0..10).map(|number| (key(number), create_value(number)));
    assert!(db.try_ingest(entries().map(Ok).chain([Err(Error::Closed)])).is_err());
    assert_eq!(count_blob_bytes(&disk), 0);

    db.create_keyspace("other", Default::default()).unwrap().ingest(entries()).unwrap();
    db.drop_keyspace("other").and_then(|()| db.settle()).unwrap();
    assert_eq!(count_blob_bytes(&disk), 0);
}

#[test]
fn opening_removes_only_own_unreferenced_blob_files() {
    let disk = Disk::default();
    let db = open_store(&disk, buffered_options());
    db.ingest([("key", create_value(0))]).unwrap();
    let mut files = read_blob_files(&disk);
    db.delete("key").and_then(|()| db.compact()).and_then(|()| db.close()).unwrap();
    files.insert("00000999.blob".into(), files.values().next().unwrap().clone());
    files.extend(disk.image().read_files(STORE_PATH));

    let disk = Disk::from(Image::from_files(STORE_PATH, &files));
    open_store(&disk, buffered_options());
    assert!(read_blob_files(&disk).into_keys().eq(["00000999.blob"]));
}

#[test]
fn full_disk_is_relieved_by_scattered_deletes() {
    const CAPACITY_BYTES: usize = 16 << 20;
    let disk = Disk::default();
    disk.set_capacity(CAPACITY_BYTES);
    let db = open_store(&disk, buffered_options());
    let put = |number| db.put(key(number), create_value(number));
    let key_count = (0..).find(|&number| put(number).is_err()).unwrap();
    assert!(key_count as usize * VALUE_BYTES > CAPACITY_BYTES / 2, "{key_count}");

    (0..key_count).step_by(2).for_each(|number| db.delete(key(number)).unwrap());
    let added = key_count..key_count + key_count / 4;
    added.clone().for_each(|number| put(number).unwrap());
    let expected = (1..key_count).step_by(2).chain(added).map(create_value);
    assert!(db.iter().map(|entry| entry.unwrap().1).eq(expected));
}

#[test]
fn only_large_values_fill_write_buffer_early() {
    for (value_len, is_flushed) in [(4_096, true), (4_095, false)] {
        let db = open_store(&Disk::default(), buffered_options());
        (0..5_000).for_each(|number| db.put(key(number), vec![1; value_len]).unwrap());
        db.settle().unwrap();
        assert_eq!(db.stats().entries > 0, is_flushed);
    }
}

/// Overwriting the file stands for a disk that returns other bytes when a page is read again.
#[test]
fn value_that_is_corrupted_after_a_read_comes_only_from_the_cache() {
    for read_mode in [ReadMode::Mmap, ReadMode::Pread] {
        for has_cache in [false, true] {
            let (directory, options) = (tempfile::tempdir().unwrap(), buffered_options());
            let options = if has_cache { options.cache_bytes(64 << 20) } else { options };
            let db = Db::open(&directory, options.read_mode(read_mode)).unwrap();
            db.ingest((0..3).map(|number| (key(number), create_value(number)))).unwrap();
            let get_value = |number| db.get(key(number)).map(Option::unwrap);
            assert_eq!(db.first().unwrap().unwrap().1, create_value(0));
            assert_eq!(get_value(1).unwrap(), create_value(1));

            let mut names = read_files(directory.path()).into_keys();
            let path = directory.path().join(names.find(|name| name.ends_with(".blob")).unwrap());
            let mut file = File::options().write(true).open(path).unwrap();
            file.write_all(&[0; 3 * VALUE_BYTES]).unwrap();
            for number in [0, 1, 2, 2] {
                match has_cache && number < 2 {
                    true => assert_eq!(get_value(number).unwrap(), create_value(number)),
                    false => assert_matches!(get_value(number), Err(Error::Corrupt { .. })),
                }
            }
        }
    }
}

#[test]
fn cache_stays_within_its_size_and_the_memory_limit() {
    for (cache_bytes, limit_bytes) in [(4 << 20, u64::MAX), (4 << 20, 1 << 30), (1 << 30, 24 << 20)]
    {
        let options = buffered_options().cache_bytes(cache_bytes).memory_limit_bytes(limit_bytes);
        let db = open_store(&Disk::default(), options);
        db.ingest((0..1_500).map(|number| (key(number), create_value(number)))).unwrap();
        db.settle().unwrap();
        let initial_bytes = db.stats().memory_bytes;
        assert!(db.iter().map(|entry| entry.unwrap().1).eq((0..1_500).map(create_value)));
        let total_bytes = db.stats().memory_bytes;
        let added_bytes = total_bytes - initial_bytes;
        assert!((1 << 20..=cache_bytes).contains(&added_bytes), "{added_bytes} of {cache_bytes}");
        assert!(total_bytes <= limit_bytes, "{total_bytes} of {limit_bytes}");
    }
    for cache_bytes in [0, u64::MAX] {
        let options = with_disk(&Disk::default(), &buffered_options().cache_bytes(cache_bytes));
        assert_matches!(Db::open(STORE_PATH, options), Err(Error::InvalidArgument(_)));
    }
}
