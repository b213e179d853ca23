//! Regression tests for bugs reported against other engines, where no other module covers them.

use std::assert_matches;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::thread;

use tamis::{Allocation, Batch, Db, Error, FilterBudget, FilterKind, PrefixLength};
use tamis_tests::disk::Disk;

use crate::support::recovery::record_images;
use crate::support::{
    STORE_PATH, buffered_options, child, create_store, key, put_all, select_size, with_disk,
};

fn sum_filter_file_bytes(disk: &Disk) -> usize {
    let files = disk.image().read_files(STORE_PATH);
    files.iter().filter(|(name, _)| name.ends_with(".filter")).map(|(_, bytes)| bytes.len()).sum()
}

fn assert_within_default_budget(db: &Db) {
    let stats = db.stats();
    assert!(stats.filter_bytes <= stats.entries * 10 / 8, "{stats:?}");
}

#[test]
fn keys_with_long_common_prefix_are_found_across_boundaries() {
    let long_key = |number: u64| [&[0xe9; 200][..], &number.to_be_bytes()].concat();
    for (kind, table_bytes) in [(FilterKind::Auto, 64 << 20), (FilterKind::Partitioned, 64 << 10)] {
        let options = buffered_options().filter_kind(kind).table_bytes(table_bytes);
        let db = create_store(&options.prefix_length(PrefixLength::Fixed(206)));
        db.ingest((0..70_000).map(|number| (long_key(2 * number), ""))).unwrap();
        db.tune(&(0..5_000).map(|number| long_key(14 * number + 1)).collect::<Vec<_>>()).unwrap();
        for number in 0..140_000 {
            assert_eq!(db.contains_key(long_key(number)).unwrap(), number % 2 == 0);
        }
        let count_with_prefix = |number: u64| db.prefix(&long_key(number << 16)[..206]).count();
        assert_eq!([0, 1, 2, 3].map(count_with_prefix), [32_768, 32_768, 4_464, 0]);
    }
}

/// With a hash of 32 bits, `keys / 2^32` of the absent keys would pass however large the filter:
/// 93 of a million in the quick run, and 4,656 in the full one.
#[test]
fn large_table_has_no_false_positive_floor() {
    let (keys, dir) = (select_size(400_000u64, 20_000_000), tempfile::tempdir().unwrap());
    let options = buffered_options().filter_kind(FilterKind::Ribbon).table_bytes(1 << 30);
    let db = Db::open(&dir, options.filter_budget(FilterBudget::BitsPerKey(20.0))).unwrap();
    db.ingest((0..keys).map(|number| ((4 * number).to_be_bytes(), ""))).unwrap();
    db.settle().unwrap();
    let absent = (1..4 * keys).filter(|number| number % 4 != 0).take(1_000_000);
    assert!(absent.into_iter().all(|number| !db.contains_key(number.to_be_bytes()).unwrap()));
    let stats = db.stats();
    assert!(stats.probes_avoided > 999_000 && stats.probes_wasted < 20, "{stats:?}");
}

#[test]
fn filters_are_sized_by_compaction_output_key_count() {
    for kind in [FilterKind::Auto, FilterKind::Bloom] {
        let disk = Disk::default();
        let db =
            Db::open(STORE_PATH, with_disk(&disk, &buffered_options().filter_kind(kind))).unwrap();
        for _ in 0..20 {
            put_all(&db, &db, (0..5_000).map(key));
            db.flush().unwrap();
            assert_within_default_budget(&db);
        }
        db.compact().unwrap();
        assert_within_default_budget(&db);
        assert_eq!(db.stats().entries, 5_000);
        assert!(sum_filter_file_bytes(&disk) < 5_000 * 4);
    }
}

#[test]
fn budget_is_enforced_across_trivial_moves() {
    for kind in [FilterKind::Auto, FilterKind::Bloom] {
        let options = buffered_options().filter_kind(kind).allocation(Allocation::Monkey);
        let (options, events) = crate::support::record_events(options.table_bytes(64 << 10));
        let db = create_store(&options);
        for start in (0..60_000).step_by(2_000) {
            put_all(&db, &db, (start..start + 2_000).map(key));
            db.flush().unwrap();
            db.settle().unwrap();
            assert_within_default_budget(&db);
        }
        let is_trivial_move =
            |event: &_| matches!(event, tamis::hooks::Event::Compaction { tables_moved: 1.., .. });
        assert!(events.lock().iter().any(is_trivial_move));
    }
}

#[test]
fn partial_compaction_retains_tombstones() {
    let db = create_store(&buffered_options());
    put_all(&db, &db, (0..20_000).map(key));
    db.flush().unwrap();
    for number in 0..12 {
        db.delete(key(number)).unwrap();
        db.flush().unwrap();
        db.settle().unwrap();
        assert!((0..=number).all(|number| db.get(key(number)).unwrap().is_none()));
    }
    assert!((2..6).contains(&db.stats().runs.len()) && db.stats().entries == 20_012);
    db.compact().unwrap();
    assert_eq!((db.stats().entries, db.iter().count()), (19_988, 19_988));
}

/// A file size limit simulates a full disk: both fail a real `write` after a partial write.
#[test]
fn os_write_failure_returns_error_without_signal() {
    child::run_isolated("trap '' XFSZ; ulimit -f 256", |dir| {
        let db = Db::open(dir, buffered_options()).unwrap();
        let written = (0..).find(|number| db.put(key(*number), [1; 1_000]).is_err()).unwrap();
        let error = db.put("more", "").unwrap_err();
        assert_matches!(error, Error::Halted(_));
        assert_eq!(error.io_kind(), Some(std::io::ErrorKind::FileTooLarge));
        assert_eq!(db.iter().count() as u64, written);
        drop(db);
        let db = Db::open(dir, buffered_options().table_bytes(16 << 10)).unwrap();
        assert_eq!(db.iter().count() as u64, written);
    });
}

#[test]
fn table_count_can_exceed_file_descriptor_limit() {
    child::run_isolated("ulimit -n 256", |dir| {
        let options = buffered_options().table_bytes(1);
        Db::open(dir, options).unwrap().ingest((0..1_000).map(|n| (key(n), key(n)))).unwrap();
        let db = Db::open(dir, buffered_options()).unwrap();
        assert_eq!(db.stats().runs[0].tables.len(), 1_000);
        assert!((0..1_000).all(|number| db.get(key(number)).unwrap().unwrap() == *key(number)));
        db.compact().unwrap();
        assert_eq!(db.iter().count(), 1_000);
    });
}

#[test]
fn close_wakes_stalled_writers_and_preserves_their_writes() {
    let disk = Disk::default();
    let options = with_disk(&disk, &buffered_options().write_buffer_bytes(1));
    let db = Db::open(STORE_PATH, options.clone()).unwrap();
    // A slow disk keeps the queue of flushes full.
    disk.set_observer(|_, _, _| thread::sleep(std::time::Duration::from_micros(50)));
    let written = AtomicU64::new(0);
    thread::scope(|scope| {
        let writers = [0, 1, 2, 3].map(|writer| {
            let (db, written) = (db.clone(), &written);
            scope.spawn(move || {
                let mut puts = (writer..).step_by(4).map(|number| db.put(key(number), ""));
                let error = puts.find_map(|put| put.map(|()| written.fetch_add(1, SeqCst)).err());
                assert_matches!(error, Some(Error::Closed));
            })
        });
        while written.load(SeqCst) < 60 && !writers[0].is_finished() {
            thread::yield_now();
        }
        db.clone().close().unwrap();
    });
    let calls = record_images(&disk);
    drop(db);
    assert!(calls.lock().is_empty(), "a closed store wrote");
    let db = Db::open(STORE_PATH, options).unwrap();
    db.put("more", "").unwrap();
    db.settle().unwrap();
    assert_eq!(db.iter().count() as u64, written.into_inner() + 1);
}

#[test]
fn queue_workload_does_not_overflow_inherited_weights() {
    let db = create_store(&buffered_options());
    put_all(&db, &db, [key(0), key(2)]);
    db.flush().unwrap();
    assert!(!db.contains_key(key(1)).unwrap());
    db.rebalance().unwrap();
    for round in 1..=150 {
        let numbers = round * 3_000..(round + 1) * 3_000;
        db.ingest(numbers.clone().map(|number| (key(number), ""))).unwrap();
        db.compact().unwrap();
        let mut consumed = Batch::new();
        (numbers.start - 1..numbers.end - 1).for_each(|number| consumed.delete(key(number)));
        db.write(consumed).unwrap();
        db.compact().unwrap();
    }
    db.rebalance().unwrap();
    assert_eq!(db.iter().count(), 3);
}
