//! Concurrent access to one store: atomicity, isolation and consistent checkpoints.

use std::assert_matches;
use std::sync::Barrier;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::thread;

use rand::prelude::*;
use tamis::{Batch, Db, Durability, Error, KeyspaceOptions, Options, Transaction, Value};
use tamis_tests::disk::Disk;

use crate::support::option_sets::option_sets;
use crate::support::reading::{random_lookup_key, read_contents, to_owned_entry};
use crate::support::script::Step;
use crate::support::{
    STORE_PATH, StoreContents, buffered_options, create_store, key, select_size, with_disk,
};

fn small_buffer_options() -> Options {
    buffered_options().write_buffer_bytes(8 << 10).table_bytes(4 << 10)
}

fn decode_integer(value: &Value) -> i64 {
    i64::from_le_bytes((**value).try_into().unwrap())
}

/// Runs `main` while `threads` threads call `background(thread_index, iteration)` in a loop.
fn run_with_background_threads<T>(
    threads: u64,
    background: impl Fn(u64, u64) + Sync,
    main: impl FnOnce() -> T,
) -> T {
    struct StopOnDrop<'a>(&'a AtomicBool);
    impl Drop for StopOnDrop<'_> {
        fn drop(&mut self) {
            self.0.store(true, SeqCst);
        }
    }
    let (stopped, background) = (&AtomicBool::new(false), &background);
    thread::scope(|scope| {
        for thread in 0..threads {
            let counts = (0..).take_while(|_| !stopped.load(SeqCst));
            scope.spawn(move || counts.for_each(|count| background(thread, count)));
        }
        let _stop = StopOnDrop(stopped);
        main()
    })
}

#[test]
fn checkpoints_and_read_only_stores_see_atomic_batches() {
    let dir = tempfile::tempdir().unwrap();
    let store = dir.path().join("store");
    let db = Db::open(&store, small_buffer_options()).unwrap();
    let mirror = db.create_keyspace("mirror", KeyspaceOptions::default()).unwrap();
    // Each writer cycles through its own 50 keys, writing both keyspaces in one batch.
    let write = |writer, count: u64| {
        let mut batch = Batch::new();
        batch.put(key(50 * writer + count % 50), count.to_le_bytes());
        batch.put_in(&mirror, key(50 * writer + count % 50), count.to_le_bytes());
        db.write(batch).unwrap();
    };
    let check = |copy: Db, previous_value: Option<Value>| {
        let contents = read_contents(&copy, &[]);
        assert!(contents["default"] == contents["mirror"]);
        assert!(
            copy.get(key(0)).unwrap().as_ref().map(decode_integer)
                >= previous_value.as_ref().map(decode_integer)
        );
        for writer in 0..2 {
            let counts = copy.range(key(50 * writer)..key(50 * writer + 50));
            let mut counts: Vec<_> =
                counts.map(|entry| decode_integer(&entry.unwrap().1)).collect();
            counts.sort_unstable();
            assert!(
                counts.windows(2).all(|pair| pair[1] == pair[0] + 1),
                "not a prefix of the writes: {counts:?}"
            );
        }
    };
    run_with_background_threads(2, write, || {
        for round in 0..select_size(10, 200) {
            let (copy, previous_value) =
                (dir.path().join(round.to_string()), db.get(key(0)).unwrap());
            db.checkpoint(&copy).unwrap();
            for dir in [&copy, &store] {
                let report = tamis::verify(dir, Options::default()).unwrap();
                assert!(report.is_sound(), "{report:?}");
            }
            check(Db::open(&copy, small_buffer_options()).unwrap(), previous_value.clone());
            check(
                Db::open(&store, small_buffer_options().read_only(true)).unwrap(),
                previous_value,
            );
        }
    });
}

#[test]
fn snapshots_see_atomic_batches_across_memtable_rotation() {
    let db = create_store(&buffered_options().write_buffer_bytes(1));
    let mirror = db.create_keyspace("mirror", KeyspaceOptions::default()).unwrap();
    let read = |_, _| {
        let snapshot = db.snapshot();
        assert_eq!(snapshot.get("a").unwrap(), snapshot.of(&mirror).unwrap().get("a").unwrap());
        let values = db.multi_get(&["a", "z"]).unwrap();
        assert_eq!(values[0], values[1]);
        let scanned: Vec<_> = db.iter().map(|entry| entry.unwrap().1).collect();
        assert_eq!(scanned.first(), scanned.get(1));
    };
    run_with_background_threads(2, read, || {
        for count in 0..select_size(500u64, 5_000) {
            let mut batch = Batch::new();
            batch.put("a", count.to_le_bytes());
            batch.put_in(&mirror, "a", count.to_le_bytes());
            batch.put("z", count.to_le_bytes());
            db.write(batch).unwrap();
        }
    });
}

#[test]
fn concurrent_operations_on_separate_keyspaces_are_isolated() {
    let run = |db: &Db, options: &Options, seed: u64| {
        let (rng, name) = (&mut StdRng::seed_from_u64(seed), seed.to_string());
        let (mut slot, mut contents) = (Some(db.clone()), StoreContents::new());
        for _ in 0..select_size(100, 2_000) {
            let keyspace = db.create_keyspace(&name, KeyspaceOptions::default()).unwrap();
            contents.entry(name.clone()).or_default();
            let found = keyspace.iter().map(|entry| to_owned_entry(entry.unwrap()));
            assert!(found.eq(contents[&name].clone()));
            let keys: Vec<_> = (0..20).map(|_| random_lookup_key(rng, &contents[&name])).collect();
            let found = keyspace.multi_get(&keys).unwrap().into_iter().map(|v| v.map(Vec::from));
            assert!(found.eq(keys.iter().map(|key| contents[&name].get(key).cloned())));
            let step = match Step::random(rng, &contents, 40) {
                Step::CreateKeyspace(_, options) => Step::CreateKeyspace(name.clone(), options),
                step if step.is_reopen() => continue,
                step => step,
            };
            step.run(&mut slot, options, &contents).unwrap();
            step.apply(&mut contents);
            if let Step::Checkpoint(dir) = step {
                let copy = Db::open(dir, options.clone()).unwrap();
                assert!(read_contents(&copy, &keys)[&name] == contents[&name]);
            }
        }
    };
    for (round, options) in (0..).zip(option_sets()).take(select_size(2, 8)) {
        let options = &with_disk(&Disk::default(), &options);
        let db = &Db::open(STORE_PATH, options.clone()).unwrap();
        thread::scope(|scope| {
            for thread in 0..3 {
                scope.spawn(move || run(db, options, 3 * round + thread));
            }
        });
        db.clone().close().unwrap();
        assert!(tamis::verify(STORE_PATH, options.clone()).unwrap().is_sound());
    }
}

#[test]
fn manual_compaction_terminates_under_continuous_writes() {
    let db = create_store(&buffered_options().write_buffer_bytes(1).table_bytes(1 << 10));
    db.ingest((0..2_000).map(|number| (key(number), key(number)))).unwrap();
    // Each put flushes a run. The writer stops at the limit, so a livelock fails instead of hanging.
    const MAX_WRITE_COUNT: u64 = 2_000;
    let (is_done, write_count) = (AtomicBool::new(false), AtomicU64::new(0));
    thread::scope(|scope| {
        let writer = scope.spawn(|| {
            for count in (0..MAX_WRITE_COUNT).take_while(|_| !is_done.load(SeqCst)) {
                db.put(key(count * 7 % 50), count.to_le_bytes()).unwrap();
                write_count.fetch_add(1, SeqCst);
            }
        });
        while write_count.load(SeqCst) < 10 && !writer.is_finished() {
            thread::yield_now();
        }
        db.compact().and_then(|()| db.rebuild_filters()).unwrap();
        is_done.store(true, SeqCst);
    });
    let write_count = write_count.into_inner();
    assert!(write_count < MAX_WRITE_COUNT, "compaction ended only after all {write_count} writes");
    assert_eq!(db.iter().count(), 2_000);
}

#[test]
fn concurrent_transfers_preserve_total() {
    const ACCOUNT_COUNT: u64 = 8;
    let db = create_store(&small_buffer_options());
    (0..ACCOUNT_COUNT).for_each(|account| db.put(key(account), 100i64.to_le_bytes()).unwrap());
    let check_total = |_, _| {
        assert_eq!(db.iter().map(|entry| decode_integer(&entry.unwrap().1)).sum::<i64>(), 800)
    };
    let transfer = |from: u64, to: u64| {
        let mut transaction = db.transaction();
        for (account, change) in [(from, -1), (to, 1)] {
            let balance = decode_integer(&transaction.get(key(account)).unwrap().unwrap());
            transaction.put(key(account), (balance + change).to_le_bytes());
        }
        thread::yield_now();
        transaction.commit()
    };
    let run_transfers = |seed| {
        let (rng, mut deltas) = (&mut StdRng::seed_from_u64(seed), [0; ACCOUNT_COUNT as usize]);
        for _ in 0..select_size(300, 10_000) {
            let (from, to) =
                (rng.random_range(0..ACCOUNT_COUNT), rng.random_range(0..ACCOUNT_COUNT));
            while let Err(error) = transfer(from, to) {
                assert_matches!(error, Error::Conflict);
            }
            deltas[from as usize] -= 1;
            deltas[to as usize] += 1;
        }
        deltas
    };
    let deltas = run_with_background_threads(1, check_total, || {
        thread::scope(|scope| {
            [0, 1, 2, 3].map(|n| scope.spawn(move || run_transfers(n))).map(|t| t.join().unwrap())
        })
    });
    let balances =
        (0..ACCOUNT_COUNT as usize).map(|n| 100 + deltas.iter().map(|m| m[n]).sum::<i64>());
    assert!(db.iter().map(|entry| decode_integer(&entry.unwrap().1)).eq(balances));
}

#[test]
fn exactly_one_concurrent_insert_if_absent_succeeds() {
    for durability in [Durability::Sync, Durability::Buffered] {
        let (db, keys) = (
            &create_store(&small_buffer_options().durability(durability)),
            select_size(300, 10_000),
        );
        let start = &Barrier::new(4);
        let run_inserts = |thread: u8| {
            let insert = |number| {
                start.wait();
                match thread % 2 {
                    0 => db.insert_if_absent(key(number), [thread]),
                    _ => db.insert_many_if_absent(&[(key(number), [thread])]).map(|won| won[0]),
                }
            };
            (0..keys).map(insert).collect::<Vec<_>>()
        };
        let wins = thread::scope(|scope| {
            [0, 1, 2, 3].map(|n| scope.spawn(move || run_inserts(n))).map(|t| t.join().unwrap())
        });
        for number in 0..keys {
            let won = |thread: &u8| *wins[*thread as usize][number as usize].as_ref().unwrap();
            assert_eq!(
                db.get(key(number)).unwrap().unwrap().to_vec(),
                (0..4).filter(won).collect::<Vec<_>>()
            );
        }
    }
}

/// Whether a transaction that runs `read` can commit a write after `concurrent_write`. The result
/// must be the same whether that write is in the memtable, flushed or compacted.
fn commits_after_write(read: fn(&mut Transaction), concurrent_write: fn(&Db)) -> bool {
    let outcomes = [Db::sync, Db::flush, Db::compact].map(|maintenance| {
        let db = create_store(&buffered_options());
        db.ingest([("b", "old"), ("d", "old")]).unwrap();
        let mut transaction = db.transaction();
        read(&mut transaction);
        concurrent_write(&db);
        maintenance(&db).unwrap();
        assert_eq!(transaction.get("own").unwrap(), None);
        transaction.put("own", "");
        let outcome = transaction.commit();
        assert_matches!(outcome, Ok(()) | Err(Error::Conflict));
        assert_eq!(db.contains_key("own").unwrap(), outcome.is_ok());
        outcome.is_ok()
    });
    assert_eq!(outcomes, [outcomes[0]; 3]);
    outcomes[0]
}

#[test]
fn transactions_are_serializable() {
    let get_stored = |t: &mut Transaction| drop(t.get("b"));
    let get_absent = |t: &mut Transaction| drop(t.get("c"));
    let scan = |t: &mut Transaction| assert_eq!(t.range("a".."e").count(), 2);
    // Lost updates and write skew.
    assert!(!commits_after_write(get_stored, |db| db.put("b", "new").unwrap()));
    assert!(!commits_after_write(get_stored, |db| db.delete("b").unwrap()));
    assert!(!commits_after_write(get_absent, |db| db.put("c", "new").unwrap()));
    assert!(!commits_after_write(get_stored, |db| db.ingest([("b", "new")]).unwrap()));
    // Phantoms.
    assert!(!commits_after_write(scan, |db| db.put("c", "new").unwrap()));
    assert!(!commits_after_write(scan, |db| db.delete("d").unwrap()));
    assert!(!commits_after_write(scan, |db| db.ingest([("c", "new")]).unwrap()));
    // Writes outside the read set.
    assert!(commits_after_write(get_stored, |db| db.put("c", "new").unwrap()));
    assert!(commits_after_write(scan, |db| db.put("e", "new").unwrap()));
}

#[test]
fn transaction_reads_snapshot_and_hides_uncommitted_writes() {
    let db = create_store(&buffered_options());
    db.put("a", "old").unwrap();
    let mut transaction = db.transaction();
    transaction.put("b", "mine");
    db.put("a", "new").unwrap();
    assert_eq!(transaction.get("a").unwrap().unwrap(), "old");
    assert!(!db.contains_key("b").unwrap());
    drop(transaction);
    assert!(!db.contains_key("b").unwrap());
}
