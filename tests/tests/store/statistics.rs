//! The statistics add up, and name the cause of a problem both in the writer and in a reader.

use std::io;
use std::path::Path;
use std::thread;

use tamis::fs::OsFileSystem;
use tamis::{Db, Error, FilterBudget, FindingKind, KeyspaceOptions, Options, StallCause};
use tamis_tests::disk::{Call, Disk};

use crate::support::blocking::{Gate, TIMEOUT, run_with_timeout, wait_until};
use crate::support::intercept::intercept_calls;
use crate::support::{STORE_PATH, buffered_options, create_store, key, put_all, read_files};

fn list_findings(db: &Db) -> Vec<FindingKind> {
    db.stats().diagnose().iter().map(|finding| finding.kind).collect()
}

fn open_reader(directory: impl AsRef<Path>) -> Db {
    Db::open(directory, Options::default().read_only(true)).unwrap()
}

#[test]
fn disk_parts_equal_the_files_of_each_kind() {
    let directory = tempfile::tempdir().unwrap();
    let db = Db::open(&directory, buffered_options()).unwrap();
    let other = db.create_keyspace("other", KeyspaceOptions::default()).unwrap();
    other.put("large", [1; 100_000]).unwrap();
    put_all(&db, &db, (0..1000).map(key));
    db.flush().and_then(|()| db.put("logged", "")).and_then(|()| db.settle()).unwrap();
    let (stats, files) = (db.stats(), read_files(directory.path()));
    let sum_files = |suffix: &str| -> u64 {
        files.iter().filter(|(name, _)| name.ends_with(suffix)).map(|(_, b)| b.len() as u64).sum()
    };
    let disk = stats.disk;
    assert_eq!(
        [disk.table_bytes, disk.blob_bytes, disk.filter_bytes, disk.log_bytes, stats.disk_bytes],
        [".table", ".blob", ".filter", ".log", ""].map(sum_files)
    );
    let [default_bytes, other_bytes] = [0, 1].map(|index| stats.keyspaces[index].disk_bytes);
    assert_eq!(default_bytes + other_bytes, disk.table_bytes + disk.blob_bytes + disk.filter_bytes);
    assert!(default_bytes < disk.blob_bytes && disk.blob_bytes < other_bytes);
    assert_eq!(stats.diagnose(), []);
}

#[test]
fn syncs_conflicts_and_snapshots_are_counted() {
    let db = create_store(&Options::default());
    let (snapshot, mut transaction) = (db.snapshot(), db.transaction());
    transaction.get("key").unwrap();
    transaction.put("key", "from the transaction");
    (0..3).for_each(|_| db.put("key", "").unwrap());
    assert_eq!(db.stats().snapshot_count, 2);
    assert!(matches!(transaction.commit(), Err(Error::Conflict)));
    drop(snapshot);
    let stats = db.stats();
    assert_eq!((stats.sync_count, stats.conflict_count, stats.snapshot_count), (3, 1, 0));
}

#[test]
fn a_reader_learns_of_an_old_snapshot_until_it_is_dropped() {
    let directory = tempfile::tempdir().unwrap();
    let db = Db::open(&directory, buffered_options()).unwrap();
    db.ingest((0..10_000).map(|number| (key(number), [0; 50]))).unwrap();
    let (table_bytes, snapshot) = (db.stats().table_bytes, db.snapshot());
    db.clear().and_then(|()| db.compact()).and_then(|()| db.settle()).unwrap();
    let reader = open_reader(&directory);
    for db in [&db, &reader] {
        assert_eq!(list_findings(db), [FindingKind::OldSnapshot]);
        assert_eq!(db.stats().writer.unwrap().retained_bytes, table_bytes);
    }
    drop(snapshot);
    wait_until("the release of the tables", || list_findings(&reader).is_empty());
    db.close().unwrap();
    assert_eq!(reader.stats().writer, None);
}

#[test]
fn a_reader_learns_of_a_stall_while_it_lasts() {
    let (directory, gate) = (tempfile::tempdir().unwrap(), Gate::default());
    let (call_gate, options) = (gate.clone(), buffered_options().write_buffer_bytes(64 << 10));
    let options = intercept_calls(options, OsFileSystem, move |request| {
        request.matches_call(Call::Sync, ".table").then(|| call_gate.wait_until_open());
        Ok(())
    });
    let (db, reader) = (Db::open(&directory, options).unwrap(), open_reader(&directory));
    let get_cause = |db: &Db| db.stats().writer?.stalls.current_cause;
    thread::scope(|scope| {
        let _guard = gate.close();
        scope.spawn(|| (0..300).for_each(|number| db.put(key(number), [0; 1000]).unwrap()));
        wait_until("the stall", || get_cause(&reader) == Some(StallCause::Flush));
        for db in [&db, &reader] {
            assert_eq!(list_findings(db), [FindingKind::WriteStalls]);
        }
    });
    assert_eq!([&db, &reader].map(get_cause), [None, None]);
    assert!(db.stats().write_stall_micros > 0 && reader.stats().write_stall_micros > 0);
}

#[test]
fn a_reader_learns_of_a_halt_until_the_store_is_reopened() {
    let directory = tempfile::tempdir().unwrap();
    let options = intercept_calls(buffered_options(), OsFileSystem, |request| {
        let is_failing = request.matches_call(Call::Sync, ".table");
        if is_failing { Err(io::Error::other("injected")) } else { Ok(()) }
    });
    let (db, reader) = (Db::open(&directory, options).unwrap(), open_reader(&directory));
    db.put("key", "").and_then(|()| db.flush()).unwrap_err();
    assert!(reader.stats().is_halted);
    drop(db);
    assert!(!reader.stats().is_halted && reader.stats().diagnose()[0].message.contains("injected"));
    let db = Db::open(&directory, buffered_options()).unwrap();
    db.settle().unwrap();
    assert_eq!(list_findings(&reader), []);
}

#[test]
fn the_recommended_budget_resolves_a_shortage_of_filter_memory() {
    let db = create_store(&buffered_options().filter_budget(FilterBudget::BitsPerKey(2.0)));
    db.ingest((0..10_000).map(|number| (key(number), ""))).unwrap();
    assert_eq!(list_findings(&db), [FindingKind::FilterMemory]);
    db.set_filter_budget(FilterBudget::BitsPerKey(10.0)).unwrap();
    assert_eq!(list_findings(&db), []);
}

#[test]
fn a_writer_that_only_reads_changes_no_file() {
    let directory = tempfile::tempdir().unwrap();
    let db = Db::open(&directory, buffered_options()).unwrap();
    db.ingest((0..1000).map(|number| (key(2 * number), ""))).and_then(|()| db.settle()).unwrap();
    let (files, _snapshot) = (read_files(directory.path()), db.snapshot());
    (0..20_000).for_each(|number| drop(db.get(key(number % 2000)).unwrap()));
    db.stats();
    db.rebalance().unwrap();
    assert!(read_files(directory.path()) == files);
}

#[test]
fn a_blocked_call_of_stats_blocks_no_write_flush_or_compaction() {
    let gate = Gate::default();
    let call_gate = gate.clone();
    let options = intercept_calls(buffered_options(), Disk::default(), move |_| {
        (thread::current().name() == Some("stats")).then(|| call_gate.wait_until_open());
        Ok(())
    });
    let db = Db::open(STORE_PATH, options).unwrap();
    db.ingest((0..1000).map(|number| (key(number), ""))).unwrap();
    thread::scope(|scope| {
        let _guard = gate.close();
        thread::Builder::new().name("stats".into()).spawn_scoped(scope, || db.stats()).unwrap();
        assert!(gate.wait_for_blocked_thread(TIMEOUT));
        let db = db.clone();
        let write = move || db.put(key(1), "new").and_then(|()| db.compact());
        run_with_timeout("a compaction during stats", write).unwrap();
    });
}

#[test]
fn the_error_says_when_this_process_holds_the_lock() {
    let directory = tempfile::tempdir().unwrap();
    let get_message = || Db::open(&directory, Options::default()).unwrap_err().to_string();
    let db = Db::open(&directory, Options::default()).unwrap();
    assert!(get_message().contains("in this process"));
    drop(db);
    let lock_file = std::fs::File::open(directory.path().join("LOCK")).unwrap();
    lock_file.lock().unwrap();
    assert!(get_message().contains("by another writer: close it"));
}
