//! Garbage is estimated in bytes and reclaimed with no call but the writes. Most tests use `settle`,
//! which does at once what the timers of an idle store do.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use rand::prelude::*;
use tamis::hooks::Verdict;
use tamis::{Batch, CompactionStyle, Db, KeyspaceOptions, Options};
use tamis_tests::disk::Disk;

use crate::support::{STORE_PATH, buffered_options, create_store, key, with_disk};

const STYLES: [CompactionStyle; 2] = [CompactionStyle::Leveled, CompactionStyle::Tiered];
const VALUE: &[u8] = &[7; 100];
const ENTRY_BYTES: u64 = 113;
/// Only a failing test waits this long.
const TIMEOUT: Duration = Duration::from_secs(300);

fn create_small_options() -> Options {
    buffered_options().write_buffer_bytes(256 << 10).table_bytes(64 << 10)
}

/// Puts `value`, or with `None` deletes, the keys with these numbers.
fn write_keys(db: &Db, numbers: impl IntoIterator<Item = u64>, value: Option<&[u8]>) {
    for chunk in Vec::from_iter(numbers).chunks(100) {
        let mut batch = Batch::new();
        for key in chunk.iter().copied().map(key) {
            match value {
                Some(value) => batch.put(key, value),
                None => batch.delete(key),
            }
        }
        db.write(batch).unwrap();
    }
}

fn ingest_keys(db: &Db, numbers: Range<u64>) {
    db.ingest(numbers.map(|number| (key(number), VALUE))).unwrap();
}

/// The size of the store without its manifest.
fn sum_data_bytes(disk: &Disk) -> u64 {
    let files = disk.image().read_files(STORE_PATH);
    files.iter().filter(|(name, _)| *name != "MANIFEST").map(|(_, bytes)| bytes.len() as u64).sum()
}

fn wait_until(is_reached: impl Fn() -> bool) {
    let start_time = Instant::now();
    while !is_reached() {
        assert!(start_time.elapsed() < TIMEOUT, "the space was not reclaimed");
        std::thread::sleep(Duration::from_millis(20));
    }
}

#[test]
fn a_few_large_values_among_many_small_writes_are_reclaimed() {
    for (style, replacement) in STYLES.into_iter().zip([None, Some(VALUE)]) {
        // Values of the first size stay in tables, and those of the second go to blob files.
        for (large_count, large_bytes) in [(4_000, 900), (30, 120_000)] {
            let db = create_store(&buffered_options().compaction(style));
            let large_numbers = (0..large_count).map(|index| index * (20_000 / large_count));
            write_keys(&db, 0..20_000, Some(b"small"));
            write_keys(&db, large_numbers.clone(), Some(&vec![1; large_bytes]));
            db.flush().unwrap();
            // These hide the large values from an estimate that counts entries.
            write_keys(&db, 20_000..25_000, Some(b"small"));
            write_keys(&db, large_numbers, replacement);
            let estimate = db.stats().reclaimable_bytes as f64 / 3.6e6;
            assert!((0.8..1.25).contains(&estimate), "{estimate} of the true garbage");

            db.settle().unwrap();
            let stats = db.stats();
            assert!(stats.disk_bytes < 1_200_000 && stats.reclaimable_bytes == 0, "{stats:?}");
        }
    }
}

#[test]
fn scattered_deletes_are_reclaimed_and_leave_the_other_keys() {
    for style in STYLES {
        let db = create_store(&create_small_options().compaction(style));
        ingest_keys(&db, 0..20_000);
        write_keys(&db, (0..20_000).step_by(2), None);
        db.settle().unwrap();
        assert!(db.stats().disk_bytes < 10_000 * ENTRY_BYTES * 3 / 2);
        assert!(
            db.iter().map(|entry| entry.unwrap().0.to_vec()).eq((1..20_000).step_by(2).map(key))
        );
    }
}

#[test]
fn concentrated_garbage_is_reclaimed_without_rewriting_other_tables() {
    let db = create_store(&create_small_options());
    ingest_keys(&db, 0..30_000);
    write_keys(&db, 10_000..13_000, None);
    db.flush().and_then(|()| db.settle()).unwrap();
    let stats = db.stats();
    assert!(stats.table_bytes < 28_500 * ENTRY_BYTES, "{}", stats.table_bytes);
    assert!(stats.bytes_written < 36_000 * ENTRY_BYTES, "{}", stats.bytes_written);
}

/// The stores wait for their timers together.
#[test]
fn an_idle_store_empties_with_no_call() {
    let mut stores = Vec::new();
    for style in STYLES {
        for garbage in ["unflushed", "reopened", "only in the log", "cleared", "dropped"] {
            let disk = Disk::default();
            let options = with_disk(&disk, &buffered_options().compaction(style));
            let mut db = Db::open(STORE_PATH, options.clone()).unwrap();
            if garbage == "dropped" {
                let keyspace = db.create_keyspace("other", KeyspaceOptions::default()).unwrap();
                (0..20_000).for_each(|number| keyspace.put(key(number), VALUE).unwrap());
                db.drop_keyspace("other").unwrap();
            } else if garbage == "cleared" {
                write_keys(&db, 0..20_000, Some(VALUE));
                db.clear().unwrap();
            } else {
                write_keys(&db, 0..20_000, Some(VALUE));
                if garbage != "only in the log" {
                    db.flush().unwrap();
                }
                write_keys(&db, 0..20_000, None);
            }
            if garbage == "reopened" {
                db.close().unwrap();
                db = Db::open(STORE_PATH, options).unwrap();
            }
            stores.push((disk, db));
        }
    }
    for (disk, db) in stores {
        wait_until(|| sum_data_bytes(&disk) < 1_000);
        assert_eq!((db.stats().entries, db.stats().tombstone_count), (0, 0));
    }
}

#[test]
fn a_store_without_garbage_has_nothing_more_to_write() {
    let db = create_store(&create_small_options());
    let mut numbers = Vec::from_iter(0..20_000);
    numbers.shuffle(&mut StdRng::seed_from_u64(0));
    write_keys(&db, numbers, Some(VALUE));
    db.settle().unwrap();
    let stats = db.stats();
    assert!(stats.reclaimable_bytes == 0 && stats.memtable_bytes > 0, "{stats:?}");
    db.settle().unwrap();
    assert_eq!(db.stats().bytes_written, stats.bytes_written);
}

#[test]
fn steady_overwrites_keep_the_peak_size_bounded() {
    const KEY_COUNT: u64 = 20_000;
    let (disk, peak_bytes) = (Disk::default(), Arc::new(AtomicUsize::new(0)));
    let options = buffered_options().write_buffer_bytes(256 << 10).table_bytes(256 << 10);
    let db = Db::open(STORE_PATH, with_disk(&disk, &options)).unwrap();
    ingest_keys(&db, 0..KEY_COUNT);
    let peak = Arc::clone(&peak_bytes);
    disk.set_observer(move |_, _, image| _ = peak.fetch_max(image.sum_file_bytes(), SeqCst));
    let rng = &mut StdRng::seed_from_u64(0);
    write_keys(&db, (0..5 * KEY_COUNT).map(|_| rng.random_range(0..KEY_COUNT)), Some(VALUE));
    let ratio = peak_bytes.load(SeqCst) as f64 / (KEY_COUNT * ENTRY_BYTES) as f64;
    assert!(ratio <= 2.5, "the peak is {ratio} times the live data");
}

#[test]
fn compact_range_rewrites_only_the_tables_with_garbage_in_its_range() {
    let db = create_store(&buffered_options().table_bytes(16 << 10));
    ingest_keys(&db, 0..10_000);
    write_keys(&db, [1_000, 5_000, 9_000], None);
    db.flush().unwrap();
    let before = db.stats();
    assert_eq!((before.entries, before.tombstone_count), (10_003, 3));

    db.compact_range(key(2_000)..key(8_000)).unwrap();
    let after = db.stats();
    assert_eq!((after.entries, after.tombstone_count), (10_001, 2));
    assert!(after.bytes_written - before.bytes_written < 2 * (16 << 10));
    db.compact_range(key(2_000)..key(8_000)).and(db.compact_range(key(9)..key(1))).unwrap();
    assert_eq!(db.stats().bytes_written, after.bytes_written);

    db.compact_range(..).unwrap();
    let merged = db.stats();
    assert_eq!((merged.entries, merged.tombstone_count, merged.runs.len()), (9_997, 0, 1));
    assert!(merged.bytes_written - after.bytes_written < merged.table_bytes / 4);
    db.compact_range(..).unwrap();
    assert_eq!(db.stats().bytes_written, merged.bytes_written);
}

#[test]
fn compact_range_applies_the_compaction_filter_and_leaves_other_keyspaces() {
    let drop_entry = |_: &str, _: &[u8], _: &[u8]| Ok(Verdict::Drop);
    let db = create_store(&buffered_options().table_bytes(16 << 10).compaction_filter(drop_entry));
    let other = db.create_keyspace("other", KeyspaceOptions::default()).unwrap();
    other.put(key(500), VALUE).unwrap();
    ingest_keys(&db, 0..1_000);
    db.compact_range(key(400)..key(600)).unwrap();
    assert_eq!(db.range(key(400)..key(600)).count(), 0);
    assert!(db.contains_key(key(0)).unwrap() && other.contains_key(key(500)).unwrap());
}
