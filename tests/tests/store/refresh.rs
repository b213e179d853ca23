//! A read-only store follows its writer through every kind of change, and through failures.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU64};
use std::thread;

use parking_lot::Mutex;
use rand::prelude::*;
use tamis::{Batch, Db, Error, FilterBudget, KeyspaceOptions, Options, Snapshot};
use tamis_tests::disk::{Call, Disk};

use crate::support::intercept::intercept_calls;
use crate::support::reading::{collect_keys, read_contents};
use crate::support::script::Script;
use crate::support::{
    FailureContext, STORE_PATH, buffered_options, key, put_all, read_files, select_size, with_disk,
};

fn reader_options() -> Options {
    Options::default().read_only(true)
}

/// Before any call of the reader, the writer may run more steps or the call may fail.
#[test]
fn refresh_gives_a_state_of_the_history_whatever_happens_between_its_reads() {
    let mut failure_count = 0;
    for seed in 0..select_size(6, 100) {
        let (script, disk) = (Arc::new(Script::new(seed)), Disk::default());
        let options = with_disk(&disk, &buffered_options().write_buffer_bytes(4 << 10));
        let slot = Some(Db::open(STORE_PATH, options.clone()).unwrap());
        let writer = Arc::new(Mutex::new((slot, 0)));
        let run_step = {
            let (script, writer) = (script.clone(), writer.clone());
            move || {
                let (slot, index) = &mut *writer.lock();
                if let Some(step) = script.steps.get(*index) {
                    step.run(slot, &options, &script.history[*index]).unwrap();
                    *index += 1;
                }
            }
        };
        let (is_refreshing, test_thread) =
            (Arc::new(AtomicBool::new(false)), thread::current().id());
        let (is_active, interleave) = (is_refreshing.clone(), run_step.clone());
        let rng = Mutex::new(StdRng::seed_from_u64(seed));
        let options = intercept_calls(reader_options(), disk, move |_| {
            if thread::current().id() == test_thread && is_active.load(SeqCst) {
                match rng.lock().random_range(0..60) {
                    0 => return Err(io::Error::other("injected")),
                    1..6 => interleave(),
                    _ => {}
                }
            }
            Ok(())
        });
        let reader = Db::open(STORE_PATH, options).unwrap();
        let (keys, mut seen_index) = (collect_keys(&script.history), 0);
        while seen_index < script.steps.len() {
            run_step();
            let min_index = writer.lock().1;
            let _context = FailureContext(format!("seed {seed}, steps {seen_index}..{min_index}"));
            is_refreshing.store(true, SeqCst);
            let result = reader.refresh();
            is_refreshing.store(false, SeqCst);
            let contents = read_contents(&reader, &keys);
            if let Err(error) = result {
                assert!(error.to_string().contains("injected"), "{error}");
                assert!(contents == script.history[seen_index]);
                failure_count += 1;
                continue;
            }
            let mut indexes = min_index..=writer.lock().1;
            seen_index = indexes.find(|&index| script.history[index] == contents).unwrap();
        }
    }
    assert!(failure_count > 0);
}

/// The writer's batch `n` sets `counter` to `n` in two keyspaces, and replaces key `n - 1` by key `n`.
fn check_counters(db: &Db, snapshot: &Snapshot) -> u64 {
    let counter = snapshot.get("counter").unwrap().unwrap();
    let other = snapshot.of(&db.keyspace("other").unwrap()).unwrap();
    assert_eq!(other.get("counter").unwrap().unwrap(), counter);
    let number = u64::from_be_bytes(counter[..8].try_into().unwrap());
    let keys: Vec<_> = snapshot.prefix("key").keys().map(|key| key.unwrap().to_vec()).collect();
    assert_eq!(keys, [key(number)]);
    number
}

#[test]
fn reads_beside_a_busy_writer_and_refreshes_are_consistent_and_never_go_back() {
    let directory = tempfile::tempdir().unwrap();
    let db = Db::open(&directory, buffered_options().write_buffer_bytes(64 << 10)).unwrap();
    let other = db.create_keyspace("other", KeyspaceOptions::default()).unwrap();
    let acknowledged = AtomicU64::new(0);
    let write_batch = |number: u64| {
        let (mut batch, value) = (Batch::new(), number.to_be_bytes().repeat(20));
        batch.delete(key(number - 1));
        batch.put("counter", &value);
        batch.put(key(number), "");
        batch.put_in(&other, "counter", &value);
        db.write(batch).unwrap();
        acknowledged.store(number, SeqCst);
    };
    write_batch(1);
    let reader = Db::open(&directory, reader_options()).unwrap();
    let (first_snapshot, batch_count) = (reader.snapshot(), select_size(6_000, 300_000));
    thread::scope(|scope| {
        let writer = scope.spawn(|| {
            for number in 2..=batch_count {
                write_batch(number);
                match number % 400 {
                    0 => drop(db.create_keyspace("temporary", KeyspaceOptions::default()).unwrap()),
                    200 if number > 400 => db.drop_keyspace("temporary").unwrap(),
                    _ => {}
                }
            }
        });
        let reader = &reader;
        let acknowledged = &acknowledged;
        let refresher = scope.spawn(move || {
            while !writer.is_finished() {
                let min_number = acknowledged.load(SeqCst);
                reader.refresh().unwrap();
                assert!(check_counters(reader, &reader.snapshot()) >= min_number);
            }
        });
        let mut last_number = 0;
        while !refresher.is_finished() {
            let value = reader.get("counter").unwrap().unwrap();
            let number = u64::from_be_bytes(value[..8].try_into().unwrap());
            assert!(last_number <= number, "{last_number} was followed by {number}");
            last_number = check_counters(reader, &reader.snapshot());
            assert!(number <= last_number, "{number} was followed by {last_number}");
        }
    });
    reader.refresh().unwrap();
    assert_eq!(check_counters(&reader, &reader.snapshot()), batch_count);
    assert_eq!(check_counters(&reader, &first_snapshot), 1);
}

#[test]
fn refresh_opens_only_new_files_and_changes_none() {
    let directory = tempfile::tempdir().unwrap();
    let db = Db::open(&directory, buffered_options().table_bytes(2_000)).unwrap();
    db.ingest((0..20_000).map(|number| (key(number), ""))).unwrap();
    put_all(&db, &db, (0..100).map(key));
    let (call_count, test_thread) = (Arc::new(AtomicI64::new(0)), thread::current().id());
    let counted = call_count.clone();
    let options = intercept_calls(reader_options(), tamis::fs::OsFileSystem, move |request| {
        assert!(matches!(request.call, Call::Read | Call::Map | Call::List | Call::OpenForReading));
        counted.fetch_add((thread::current().id() == test_thread).into(), SeqCst);
        Ok(())
    });
    let reader = Db::open(&directory, options).unwrap();
    assert!(call_count.load(SeqCst) > 50);
    let count_calls = || {
        call_count.store(0, SeqCst);
        reader.refresh().map(|()| call_count.load(SeqCst)).unwrap()
    };
    db.put("logged", "").unwrap();
    assert!(count_calls() <= 4 && reader.contains_key("logged").unwrap());
    db.flush().unwrap();
    assert!(count_calls() <= 6);
    let stats = reader.stats();
    assert_eq!((stats.memtable_bytes, stats.entries), (0, 20_101));
    assert!(stats.runs.iter().all(|run| run.bits_per_key > 5.0), "{:?}", stats.runs);

    db.compact().and_then(|()| db.close()).unwrap();
    let files = read_files(directory.path());
    reader.refresh().unwrap();
    assert_eq!(reader.stats().runs.len(), 1);
    reader.close().unwrap();
    assert!(read_files(directory.path()) == files);
}

#[test]
fn refresh_reports_corruption_of_each_new_file_and_succeeds_once_it_is_restored() {
    let directory = tempfile::tempdir().unwrap();
    let db = Db::open(&directory, Options::default()).unwrap();
    db.put("a", "old").and_then(|()| db.flush()).unwrap();
    let reader = Db::open(&directory, reader_options()).unwrap();
    let old_files = read_files(directory.path());
    db.put("large", [1; 10_000]).and_then(|()| db.delete_range("a".."b")).unwrap();
    db.flush().and_then(|()| (0..20).try_for_each(|n| db.put(key(n), "synced"))).unwrap();
    // The writer stays open, so its files are copied in while no background work can change them.
    let new_files = {
        db.settle().unwrap();
        read_files(directory.path())
    };
    drop(db);
    let write_file = |name: &str, bytes: &[u8]| {
        let path = directory.path().join(name);
        _ = std::fs::remove_file(&path);
        std::fs::write(path, bytes).unwrap();
    };
    read_files(directory.path()).keys().for_each(|name| {
        std::fs::remove_file(directory.path().join(name)).unwrap();
    });
    new_files.iter().for_each(|(name, bytes)| write_file(name, bytes));
    let mut checked_count = 0;
    for (name, bytes) in new_files.iter().filter(|(name, new)| old_files.get(*name) != Some(new)) {
        let index = match name.rsplit('.').next().unwrap() {
            "log" => bytes.len() / 2,
            "MANIFEST" | "table" | "deletes" => bytes.len() - 10,
            _ => continue,
        };
        let mut corrupt = bytes.clone();
        corrupt[index] ^= 1;
        write_file(name, &corrupt);
        let error = reader.refresh().unwrap_err();
        assert!(matches!(&error, Error::Corrupt { path, .. } if path.ends_with(name)), "{error}");
        assert_eq!(reader.iter().count(), 1);
        write_file(name, bytes);
        checked_count += 1;
    }
    assert!(checked_count >= 3, "{:?}", new_files.keys());
    reader.refresh().unwrap();
    assert_eq!((reader.iter().count(), reader.get("a").unwrap()), (21, None));

    new_files.keys().filter(|name| name.ends_with(".commit")).for_each(|name| {
        std::fs::remove_file(directory.path().join(name)).unwrap();
    });
    write_file("MANIFEST", &old_files["MANIFEST"]);
    assert!(reader.refresh().unwrap_err().to_string().contains("replaced by an older one"));
}

#[test]
fn a_batch_that_the_writer_has_taken_back_disappears() {
    let directory = tempfile::tempdir().unwrap();
    let db = Db::open(&directory, buffered_options()).unwrap();
    db.put("first", "").unwrap();
    let mut files = read_files(directory.path()).into_iter();
    let (name, bytes) = files.find(|(name, _)| name.ends_with(".log")).unwrap();
    db.put("second", "").unwrap();
    let reader = Db::open(&directory, reader_options()).unwrap();
    assert_eq!(reader.iter().count(), 2);
    std::fs::write(directory.path().join(name), bytes).unwrap();
    reader.refresh().unwrap();
    assert_eq!((reader.iter().count(), reader.contains_key("first").unwrap()), (1, true));
}

#[test]
fn a_reader_keeps_its_own_settings_and_follows_the_others() {
    let disk = Disk::default();
    let db = Db::open(STORE_PATH, with_disk(&disk, &buffered_options())).unwrap();
    let own_budget = FilterBudget::BitsPerKey(5.0);
    let readers = [reader_options(), reader_options().filter_budget(own_budget).keyed_hash(true)]
        .map(|options| Db::open(STORE_PATH, with_disk(&disk, &options)).unwrap());
    db.ingest((0..1000).map(|number| (key(number), ""))).unwrap();
    db.set_filter_budget(FilterBudget::BitsPerKey(20.0)).and_then(|()| db.refresh()).unwrap();
    for (reader, expected) in readers.iter().zip([FilterBudget::BitsPerKey(20.0), own_budget]) {
        reader.refresh().and_then(|()| reader.settle()).unwrap();
        assert!((0..1000).all(|number| reader.contains_key(key(number)).unwrap()));
        let stats = reader.stats();
        assert!(stats.filter_budget == expected && stats.filter_bytes > 0, "{stats:?}");
    }
}

#[test]
fn a_log_beyond_the_memory_limit_is_refused_until_it_is_flushed() {
    let disk = Disk::default();
    let db = Db::open(STORE_PATH, with_disk(&disk, &buffered_options())).unwrap();
    let options = with_disk(&disk, &reader_options().memory_limit_bytes(4 << 20));
    let reader = Db::open(STORE_PATH, options).unwrap();
    (0..2000).for_each(|number| db.put(key(number), [0; 1000]).unwrap());
    assert!(reader.refresh().unwrap_err().to_string().contains("memory_limit_bytes"));
    db.flush().and_then(|()| reader.refresh()).unwrap();
    assert_eq!(reader.iter().count(), 2000);
}
