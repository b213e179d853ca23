//! What conflicts with a conditional write, and that its reads and its closure block no other writer.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::Duration;
use std::{assert_matches, thread};

use tamis::hooks::Verdict;
use tamis::{Db, Error, Options, ReadMode, Result, Transaction};
use tamis_tests::disk::{Call, Disk};

use crate::support::blocking::{Gate, TIMEOUT, run_with_timeout};
use crate::support::clock::SimulatedClock;
use crate::support::intercept::intercept_calls;
use crate::support::{STORE_PATH, buffered_options, create_store, key, put_all};

type Change = fn(&Db) -> Result<()>;
const TTL: Duration = Duration::from_secs(10);

/// Opens a store in which the test's own reads of `file_type` files are counted and wait at the gate.
fn open_with_gated_reads(file_type: &'static str) -> (Db, Gate, Arc<AtomicUsize>) {
    let (gate, read_count): (Gate, Arc<AtomicUsize>) = Default::default();
    let (read_gate, count) = (gate.clone(), read_count.clone());
    let options = buffered_options().read_mode(ReadMode::Pread);
    let options = intercept_calls(options, Disk::default(), move |request| {
        let is_worker = thread::current().name().is_some_and(|name| name.starts_with("tamis-"));
        if request.matches_call(Call::ReadAt, file_type) && !is_worker {
            count.fetch_add(1, SeqCst);
            read_gate.wait_until_open();
        }
        Ok(())
    });
    (Db::open(STORE_PATH, options).unwrap(), gate, read_count)
}

/// Runs `change` while `call` is blocked in a read of a table, and returns the result of `call`.
fn run_during_read<T: Send>(
    db: &Db,
    gate: &Gate,
    call: impl FnOnce() -> T + Send,
    change: Change,
) -> T {
    thread::scope(|scope| {
        let guard = gate.close();
        let caller = scope.spawn(call);
        assert!(gate.wait_for_blocked_thread(TIMEOUT));
        let db = db.clone();
        run_with_timeout("a write beside a blocked read", move || change(&db)).unwrap();
        drop(guard);
        caller.join().unwrap()
    })
}

#[test]
fn validation_of_a_scan_blocks_no_writer_and_misses_no_write() {
    let cases: [(Change, bool); 4] = [
        (|db| db.put("outside", ""), false),
        (|db| db.put(key(0), key(0)), false),
        (|db| db.put("key of a phantom", ""), true),
        (|db| db.delete_range(key(5)..key(6)), true),
    ];
    for (change, is_conflict) in cases {
        let (db, gate, _) = open_with_gated_reads(".table");
        put_all(&db, &db, (0..5_000).map(key));
        let mut transaction = db.transaction();
        assert_eq!(transaction.prefix("key").count(), 5_000);
        transaction.put("own", "");
        db.put("later", "").and_then(|()| db.flush()).unwrap();
        let result = run_during_read(&db, &gate, || transaction.commit(), change);
        assert_eq!(matches!(result, Err(Error::Conflict)), is_conflict, "{result:?}");
        assert_eq!(db.contains_key("own").unwrap(), !is_conflict);
    }
}

#[test]
fn cold_read_of_an_insert_blocks_no_writer_and_misses_no_write() {
    let cases: [(Change, [bool; 2]); 4] = [
        (|db| db.put(key(2_500), "overwritten"), [false, true]),
        (|db| db.delete(key(2_500)), [true, true]),
        (|db| db.put_with_ttl(key(2_500), "", Duration::ZERO), [true, true]),
        (|db| db.put("new", ""), [false, false]),
    ];
    for (change, expected) in cases {
        let (db, gate, _) = open_with_gated_reads(".table");
        db.ingest((0..5_000).map(|number| (key(number), ""))).and_then(|()| db.settle()).unwrap();
        let insert = || db.insert_many_if_absent(&[(key(2_500), ""), (b"new".to_vec(), "")]);
        assert_eq!(run_during_read(&db, &gate, insert, change).unwrap(), expected);
    }
}

#[test]
fn validation_reads_no_large_value() {
    for (new_len, is_conflict) in [(None, false), (Some(1 << 20), true), (Some(1 << 19), true)] {
        let (db, _, read_count) = open_with_gated_reads(".blob");
        db.put("large", vec![1; 1 << 20]).and_then(|()| db.flush()).unwrap();
        let mut transaction = db.transaction();
        assert!(transaction.contains_key("large").unwrap());
        assert_eq!(transaction.prefix("l").keys().count(), 1);
        transaction.put("own", "");
        db.put("other", "").and_then(|()| db.flush()).unwrap();
        new_len.inspect(|&len| db.put("large", vec![2; len]).unwrap());
        read_count.store(0, SeqCst);
        assert_eq!(matches!(transaction.commit(), Err(Error::Conflict)), is_conflict);
        assert_eq!(read_count.load(SeqCst), 0);
        assert!(is_conflict || db.get("large").is_ok() && read_count.load(SeqCst) > 0);
    }
}

#[test]
fn large_value_that_only_moved_is_no_conflict() {
    let db = create_store(&buffered_options());
    db.put("large", vec![1; 1 << 20]).unwrap();
    let mut transaction = db.transaction();
    transaction.put("own", [transaction.get("large").unwrap().unwrap()[0]]);
    db.put("other", "").and_then(|()| db.flush()).unwrap();
    transaction.commit().unwrap();
}

#[test]
fn update_runs_again_if_its_key_changes_during_the_closure() {
    let cases: [(Change, &[Option<&str>]); 6] = [
        (|db| db.put("other", ""), &[Some("old")]),
        (|db| db.put("key", "new"), &[Some("old"), Some("new")]),
        (|db| db.put("key", "new").and_then(|()| db.flush()), &[Some("old"), Some("new")]),
        (|db| db.ingest([("key", "new")]), &[Some("old"), Some("new")]),
        (|db| db.delete("key"), &[Some("old"), None]),
        (|db| db.clear(), &[Some("old"), None]),
    ];
    for (change, expected) in cases {
        let (db, mut seen) = (create_store(&Options::default()), Vec::new());
        db.put("key", "old").unwrap();
        let record_value = |old: Option<&[u8]>| {
            if seen.is_empty() {
                let db = db.clone();
                run_with_timeout("a write during the closure", move || change(&db)).unwrap();
            }
            seen.push(old.map(|old| String::from_utf8(old.into()).unwrap()));
            Some("updated".into())
        };
        assert_eq!(db.update("key", record_value).unwrap().unwrap(), "updated");
        assert!(seen.iter().map(Option::as_deref).eq(expected.iter().copied()), "{seen:?}");
    }
}

#[test]
fn update_that_is_slower_than_every_flush_ends() {
    let db = create_store(&buffered_options());
    let mut attempt_count = 0;
    let flush_other_key = |_: Option<&[u8]>| {
        attempt_count += 1;
        assert!(attempt_count < 10);
        db.put("other", "").and_then(|()| db.flush()).unwrap();
        Some(Vec::new())
    };
    db.update("key", flush_other_key).unwrap();
}

#[test]
fn value_that_expires_after_it_was_read_is_a_conflict() {
    let clock = SimulatedClock::new();
    let db = create_store(&buffered_options().clock(clock.clone()));
    let reads: [fn(&Transaction) -> bool; 4] = [
        |t| t.get("lease").unwrap().is_some(),
        |t| t.contains_key("lease").unwrap(),
        |t| t.multi_get(&["lease"]).unwrap()[0].is_some(),
        |t| t.prefix("lease").next().is_some(),
    ];
    for read in reads {
        db.put_with_ttl("lease", "", TTL).unwrap();
        let mut transaction = db.transaction();
        assert!(read(&transaction));
        transaction.put("own", "");
        clock.advance(TTL);
        assert_matches!(transaction.commit(), Err(Error::Conflict));
    }
    db.put_with_ttl("lease", "", TTL).unwrap();
    let renew = |old: Option<&[u8]>| {
        clock.advance(TTL);
        old.map(Vec::from)
    };
    assert_eq!(db.update("lease", renew).unwrap(), None);
}

#[test]
fn entry_that_a_compaction_filter_dropped_is_a_conflict() {
    for is_for_one_keyspace in [false, true] {
        let is_dropping = Arc::new(AtomicBool::new(false));
        let flag = is_dropping.clone();
        let filter = move |_: &str, _: &[u8], _: &[u8]| {
            Ok(if flag.load(SeqCst) { Verdict::Drop } else { Verdict::Keep })
        };
        let db = create_store(&match is_for_one_keyspace {
            true => buffered_options().keyspace_compaction_filter(tamis::DEFAULT_KEYSPACE, filter),
            false => buffered_options().compaction_filter(filter),
        });
        db.put("key", "").and_then(|()| db.flush()).unwrap();
        let mut transaction = db.transaction();
        transaction.put("own", transaction.get("key").unwrap().unwrap());
        is_dropping.store(true, SeqCst);
        db.compact().unwrap();
        assert_matches!(transaction.commit(), Err(Error::Conflict));
    }
}

#[test]
fn transactions_that_only_write_do_not_conflict() {
    let db = create_store(&Options::default());
    let mut transactions = [db.transaction(), db.transaction()];
    for (transaction, value) in transactions.iter_mut().zip(["first", "second"]) {
        transaction.delete_range(..);
        transaction.put("key", value);
    }
    db.ingest([("key", "ingested")]).unwrap();
    transactions.into_iter().try_for_each(Transaction::commit).unwrap();
    assert_eq!(db.get("key").unwrap().unwrap(), "second");
}

#[test]
fn value_that_was_changed_and_restored_is_no_conflict() {
    let db = create_store(&buffered_options());
    db.put("key", "old").unwrap();
    let mut transaction = db.transaction();
    transaction.put("own", transaction.get("key").unwrap().unwrap());
    db.put("key", "new").and_then(|()| db.put("key", "old")).unwrap();
    transaction.commit().unwrap();
}

#[test]
fn scan_with_seeks_conflicts_only_where_it_has_read() {
    for changed in 0..10 {
        let db = create_store(&buffered_options());
        put_all(&db, &db, (0..10).map(key));
        let mut transaction = db.transaction();
        let mut entries = transaction.iter();
        assert_eq!(*entries.next().unwrap().unwrap().0, key(0));
        entries.seek(key(3));
        assert_eq!(*entries.nth(1).unwrap().unwrap().0, key(4));
        entries.seek_back(key(7));
        assert_eq!(*entries.next_back().unwrap().unwrap().0, key(7));
        transaction.put("own", "");
        db.delete(key(changed)).unwrap();
        assert_eq!(transaction.commit().is_err(), [0, 3, 4, 7].contains(&changed), "key {changed}");
    }
}

#[test]
fn failed_closure_or_oversized_value_writes_nothing() {
    let db = create_store(&buffered_options());
    let result = db.run_transaction(|transaction| {
        transaction.put("key", "");
        Err::<(), _>(Error::Conflict)
    });
    assert_matches!(result, Err(Error::Conflict));
    let long_key = vec![0; tamis::MAX_KEY_BYTES + 1];
    assert_matches!(db.update(&long_key, |_| None), Err(Error::TooLarge { .. }));
    assert_matches!(db.compare_and_swap(&long_key, None, None), Err(Error::TooLarge { .. }));
    assert!(db.is_empty().unwrap());
}
