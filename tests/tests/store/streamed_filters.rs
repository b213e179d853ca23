//! Under a memory limit, a table that outgrows its hashes is read again for its filter.

use std::io;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use tamis::{Db, Options, PrefixLength, ReadMode};
use tamis_tests::disk::{Call, Disk};

use crate::support::child::run_isolated;
use crate::support::heap::HEAP;
use crate::support::intercept::intercept_calls;
use crate::support::scanning::{count_range_filters, list_tables};
use crate::support::{STORE_PATH, buffered_options, create_store, key, with_disk};

/// A table writer keeps the hashes of about 50,000 keys under this limit.
const LIMIT_BYTES: u64 = 22 << 20;
const KEY_COUNT: u64 = 150_000;

fn create_options() -> Options {
    buffered_options().memory_limit_bytes(LIMIT_BYTES)
}

fn ingest_even_keys(db: &Db) -> tamis::Result<()> {
    db.ingest((0..KEY_COUNT).map(|number| (key(2 * number), "")))
}

fn assert_filters_keys(db: &Db) {
    db.settle().unwrap();
    for number in 0..2 * KEY_COUNT {
        assert_eq!(db.contains_key(key(number)).unwrap(), number % 2 == 0, "key {number}");
    }
    let stats = db.stats();
    assert_eq!(list_tables(db).len(), 1);
    assert!(stats.probes_wasted < KEY_COUNT / 100, "{} wasted probes", stats.probes_wasted);
}

#[test]
fn large_table_is_written_within_the_writers_share_and_its_filter_can_be_rebuilt() {
    run_isolated("", |dir| {
        let db = Db::open(dir, create_options()).unwrap();
        HEAP.set_limit(HEAP.allocated() + LIMIT_BYTES as usize / 8).unwrap();
        ingest_even_keys(&db).unwrap();
        HEAP.set_limit(usize::MAX).unwrap();
        assert_filters_keys(&db);
        db.close().unwrap();

        let paths = dir.read_dir().unwrap().map(|entry| entry.unwrap().path());
        let filter_paths: Vec<_> =
            paths.filter(|path| path.to_str().unwrap().ends_with(".filter")).collect();
        assert_eq!(filter_paths.len(), 1);
        std::fs::remove_file(&filter_paths[0]).unwrap();
        assert_filters_keys(&Db::open(dir, create_options()).unwrap());
        assert!(tamis::verify(dir, Options::default()).unwrap().damage.is_empty());
    });
}

#[test]
fn largest_table_still_gets_a_range_filter() {
    let prefix_length = PrefixLength::Fixed(key(0).len());
    let db = create_store(&create_options().prefix_length(prefix_length));
    db.ingest((0..3 * KEY_COUNT).map(|number| (key(number), ""))).unwrap();
    db.settle().unwrap();
    assert!((2..=3).contains(&list_tables(&db).len()));
    assert_eq!(count_range_filters(&db), list_tables(&db).len());
}

#[test]
fn failed_read_of_the_new_table_fails_the_ingestion_and_leaves_no_entry() {
    // The first reads are those of the table's footer and index.
    for failing_index in [0, 4, 12] {
        let (disk, read_count) = (Disk::default(), AtomicUsize::new(0));
        let options = create_options().read_mode(ReadMode::Pread);
        let failing_options = intercept_calls(options.clone(), disk.clone(), move |request| {
            let is_failing = request.matches_call(Call::ReadAt, ".table")
                && read_count.fetch_add(1, SeqCst) == failing_index;
            if is_failing { Err(io::ErrorKind::TimedOut.into()) } else { Ok(()) }
        });
        let db = Db::open(STORE_PATH, failing_options).unwrap();
        assert_eq!(ingest_even_keys(&db).unwrap_err().io_kind(), Some(io::ErrorKind::TimedOut));
        drop(db);
        assert!(Db::open(STORE_PATH, with_disk(&disk, &options)).unwrap().is_empty().unwrap());
    }
}
