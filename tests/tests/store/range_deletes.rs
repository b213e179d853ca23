//! Range deletes: order within a batch, snapshots, transactions, compaction, space and salvage.

use std::assert_matches;
use std::ops::Range;
use std::path::Path;

use rand::prelude::*;
use tamis::fs::FileSystem;
use tamis::{Batch, Db, Error, KeyspaceOptions, Options};
use tamis_tests::disk::{Call, Disk, Image};

use crate::support::blocking::{Gate, TIMEOUT, wait_until};
use crate::support::intercept::intercept_calls;
use crate::support::reading::read_contents;
use crate::support::{
    STORE_PATH, buffered_options, create_store, key, list_data_files, put_all, with_disk,
};

fn to_key_range(numbers: Range<u64>) -> Range<Vec<u8>> {
    key(numbers.start)..key(numbers.end)
}

/// Asserts by scans in both directions and by gets that `db` has exactly the keys of `expected`.
#[track_caller]
fn assert_keys(db: &Db, expected: impl IntoIterator<Item = u64>) {
    let expected: Vec<_> = expected.into_iter().map(key).collect();
    let keys: Vec<_> = (0..2_000).step_by(7).map(key).collect();
    assert!(read_contents(db, &keys)[db.name()].keys().eq(&expected));
    assert!(db.iter().keys().rev().map(Result::unwrap).eq(expected.iter().rev()));
}

/// Ingests the keys `0..2_000` as about 25 tables.
fn create_store_with_tables(options: Options) -> Db {
    let db = Db::open(STORE_PATH, options.table_bytes(8 << 10)).unwrap();
    db.ingest((0..2_000).map(|number| (key(number), [7; 100]))).unwrap();
    db
}

fn list_files(disk: &Disk, suffix: &str) -> Vec<String> {
    list_data_files(disk).into_iter().filter(|name| name.ends_with(suffix)).collect()
}

fn salvage_without_manifest(image: Image) -> Db {
    let disk = Disk::from(image);
    disk.remove(&Path::new(STORE_PATH).join("MANIFEST")).unwrap();
    let options = with_disk(&disk, &buffered_options());
    tamis::salvage(STORE_PATH, "/salvaged", options.clone()).unwrap();
    Db::open("/salvaged", options).unwrap()
}

#[test]
fn range_delete_covers_earlier_writes_of_its_batch_only() {
    let db = create_store(&buffered_options());
    let other = db.create_keyspace("other", KeyspaceOptions::default()).unwrap();
    let mut batch = Batch::new();
    (0..6).for_each(|number| batch.put(key(number), ""));
    batch.put_in(&other, key(2), "");
    batch.delete_range(key(1)..=key(4));
    batch.put(key(3), "");
    db.write(batch).unwrap();
    assert_keys(&db, [0, 3, 5]);
    db.flush().unwrap();
    assert_keys(&db, [0, 3, 5]);
    db.clear().unwrap();
    assert!(db.is_empty().unwrap() && !other.is_empty().unwrap());
}

#[test]
fn snapshot_keeps_its_keys_through_range_deletes_and_table_removal() {
    let db = create_store_with_tables(with_disk(&Disk::default(), &buffered_options()));
    let mut snapshots = Vec::new();
    for end in (0..=2_000).step_by(100) {
        db.delete_range(..key(end)).unwrap();
        snapshots.push((end, db.snapshot()));
    }
    db.compact().unwrap();
    assert_eq!(db.stats().table_bytes, 0);
    for (start, snapshot) in snapshots {
        assert!(snapshot.iter().keys().map(Result::unwrap).eq((start..2_000).map(key)));
        for number in (0..2_000).step_by(33) {
            assert_eq!(snapshot.contains_key(key(number)).unwrap(), number >= start);
        }
    }
}

#[test]
fn covered_tables_are_removed_unread_when_the_store_goes_idle() {
    let disk = Disk::default();
    create_store_with_tables(with_disk(&disk, &buffered_options())).close().unwrap();
    // Reading a block of the tables in the middle would fail its checksum.
    let (mut files, covered) = (disk.image().read_files(STORE_PATH), list_files(&disk, ".table"));
    let covered = &covered[5..15];
    covered.iter().for_each(|name| files.get_mut(name).unwrap()[100] ^= 1);
    let disk = Disk::from(Image::from_files(STORE_PATH, &files));
    let options = with_disk(&disk, &buffered_options());
    let db = Db::open(STORE_PATH, options.clone()).unwrap();
    let before = db.stats();

    db.delete_range(to_key_range(100..1_900)).unwrap();
    assert_keys(&db, (0..100).chain(1_900..2_000));
    wait_until("the removal of the tables", || list_files(&disk, ".table").len() <= 6);
    assert_keys(&db, (0..100).chain(1_900..2_000));
    assert!(db.stats().filter_bytes < before.filter_bytes / 3, "{:?}", db.stats());

    db.compact().unwrap();
    assert_eq!(db.stats().entries, 200);
    wait_until("the removal of the tombstones", || list_files(&disk, ".deletes").is_empty());
    db.close().unwrap();
    assert!(tamis::verify(STORE_PATH, options).unwrap().is_sound());
}

#[test]
fn deletes_of_neighbouring_prefixes_remove_tables_without_a_rewrite() {
    let db = create_store_with_tables(with_disk(&Disk::default(), &buffered_options()));
    let written_bytes = db.stats().bytes_written;
    (0..2_000)
        .filter(|&number| number != 1_000)
        .for_each(|number| db.delete_prefix(key(number)).unwrap());
    let log_bytes = db.stats().bytes_written - written_bytes;
    db.flush().and_then(|()| db.settle()).unwrap();
    let stats = db.stats();
    assert!(
        stats.entries < 100 && stats.bytes_written - written_bytes - log_bytes < 4_096,
        "{stats:?}"
    );
    assert_keys(&db, [1_000]);
}

#[test]
fn partly_covered_table_is_rewritten_with_no_call() {
    let db = create_store(&buffered_options());
    db.ingest((0..50_000).map(|number| (key(number), [7; 100]))).unwrap();
    db.delete_range(to_key_range(10..49_990)).unwrap();
    wait_until("the rewrite of the table", || db.stats().entries == 20);
    assert_keys(&db, (0..10).chain(49_990..50_000));
}

#[test]
fn range_delete_applies_to_the_output_of_a_running_compaction() {
    let (disk, gate) = (Disk::default(), Gate::default());
    let compaction_gate = gate.clone();
    let options = intercept_calls(buffered_options(), disk.clone(), move |request| {
        if request.matches_call(Call::Create, ".table") {
            compaction_gate.wait_until_open();
        }
        Ok(())
    });
    let db = create_store_with_tables(options);
    // The first range is in the step that is blocked. The second removes tables of later steps.
    let expected = || (0..10).chain(300..900).chain(1_500..2_000);
    std::thread::scope(|scope| {
        let guard = gate.close();
        let compaction = scope.spawn(|| db.compact().unwrap());
        assert!(gate.wait_for_blocked_thread(TIMEOUT));
        db.delete_range(to_key_range(10..300)).unwrap();
        db.delete_range(to_key_range(900..1_500)).unwrap();
        db.flush().unwrap();
        drop(guard);
        compaction.join().unwrap();
    });
    assert_keys(&db, expected());
    db.close().unwrap();
    assert_keys(&salvage_without_manifest(disk.image()), expected());
}

#[test]
fn ingestion_is_newer_than_a_range_delete_made_while_it_runs() {
    let disk = Disk::default();
    let db = create_store_with_tables(with_disk(&disk, &buffered_options()));
    let entries = (500..600).map(|number| {
        if number == 550 {
            db.clear().and_then(|()| db.flush()).unwrap();
        }
        (key(number), "")
    });
    db.ingest(entries).unwrap();
    assert_keys(&db, 500..600);
    db.close().unwrap();
    assert_keys(&salvage_without_manifest(disk.image()), 500..600);
}

#[test]
fn salvage_without_manifest_applies_range_deletes_to_tables_that_a_snapshot_holds() {
    let disk = Disk::default();
    let db = create_store_with_tables(with_disk(&disk, &buffered_options()));
    let snapshot = db.snapshot();
    db.delete_range(to_key_range(5..1_995)).unwrap();
    put_all(&db, &db, [key(1_000)]);
    db.compact().and_then(|()| db.settle()).unwrap();
    assert_keys(&salvage_without_manifest(disk.image()), (0..5).chain([1_000]).chain(1_995..2_000));
    drop(snapshot);
    wait_until("the removal of the tombstones", || list_files(&disk, ".deletes").is_empty());
}

#[test]
fn transaction_conflicts_only_with_changes_in_a_deleted_range_that_it_scanned() {
    type Change = fn(&Db) -> tamis::Result<()>;
    let cases: [(Change, bool); 7] = [
        (|db| db.put(key(20), "outside"), false),
        (|db| db.delete_range(key(20)..), false),
        (|db| db.put([key(15), vec![0]].concat(), "phantom"), true),
        (|db| db.put(key(10), "overwritten"), true),
        (|db| db.delete(key(19)), true),
        (|db| db.delete_range(..=key(10)), true),
        (|db| db.ingest([(key(12), "ingested")]), true),
    ];
    for (index, (change, is_conflict)) in cases.into_iter().enumerate() {
        for (should_flush, should_scan) in
            [(false, false), (false, true), (true, false), (true, true)]
        {
            let db = create_store(&buffered_options());
            put_all(&db, &db, (0..30).map(key));
            let (mut transaction, is_conflict) = (db.transaction(), is_conflict && should_scan);
            if should_scan {
                assert_eq!(transaction.range(to_key_range(10..20)).count(), 10);
            }
            transaction.delete_range(to_key_range(10..20));
            change(&db).unwrap();
            if should_flush {
                db.flush().unwrap();
            }
            let result = transaction.commit();
            assert_eq!(matches!(result, Err(Error::Conflict)), is_conflict, "case {index}");
            assert_eq!(db.contains_key(key(15)).unwrap(), is_conflict, "case {index}");
        }
    }
}

#[test]
fn transaction_that_read_a_key_conflicts_with_its_range_delete() {
    let db = create_store(&buffered_options());
    put_all(&db, &db, (0..3).map(key));
    let mut transaction = db.transaction();
    transaction.put(key(9), transaction.get(key(1)).unwrap().unwrap());
    db.clear().unwrap();
    assert_matches!(transaction.commit(), Err(Error::Conflict));
}

#[test]
fn concurrent_scan_never_sees_part_of_a_replacement() {
    let db = create_store(&buffered_options().write_buffer_bytes(16 << 10));
    let replace_keys = |round: u64| {
        let mut batch = Batch::new();
        batch.delete_range(..);
        (0..40).for_each(|index| batch.put(key(index * 5 + round % 5), round.to_le_bytes()));
        db.write(batch).unwrap();
    };
    replace_keys(0);
    std::thread::scope(|scope| {
        let writer = scope.spawn(|| (1..500).for_each(replace_keys));
        while !writer.is_finished() {
            let values: Vec<_> = db.iter().map(|entry| entry.unwrap().1).collect();
            assert!(values.len() == 40 && values.iter().all(|value| *value == values[0]));
        }
    });
}

#[test]
fn estimates_follow_range_deletes_in_memtables_and_tables() {
    let db = create_store(&buffered_options().table_bytes(256 << 10));
    let rng = &mut StdRng::seed_from_u64(1);
    let mut create_entry = |number| (key(number), rng.random::<[u8; 32]>());
    db.ingest((0..20_000).map(|number| create_entry(2 * number))).unwrap();
    let buffered = (0..10_000).map(|number| create_entry(4 * number + 1));
    buffered.for_each(|(key, value)| db.put(key, value).unwrap());
    let assert_estimate = |numbers: Range<u64>| {
        let range = to_key_range(numbers);
        let count = db.range(range.clone()).count() as f64;
        let estimate = db.estimate_entry_count(range.clone()).unwrap() as f64;
        let tolerance = if count <= 256.0 { 0.0 } else { 0.05 * count + 200.0 };
        assert!((estimate - count).abs() <= tolerance, "{estimate} for {count}");
        let bytes = db.estimate_disk_bytes(range).unwrap() as f64;
        assert!((30.0 * count - 16e3..60.0 * count + 16e3).contains(&bytes), "{bytes} for {count}");
    };
    let ranges = [0..40_000, 5_000..15_000, 12_000..28_000, 29_000..50_000, 7..90];
    ranges.iter().cloned().for_each(assert_estimate);
    db.delete_range(to_key_range(10_000..30_000)).unwrap();
    ranges.iter().cloned().for_each(assert_estimate);
    db.flush().unwrap();
    ranges.iter().cloned().for_each(assert_estimate);
}
