//! All kinds of writes share syncs, and no answer rests on a write that then fails.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, mpsc};
use std::thread::{self, Scope};
use std::{assert_matches, io};

use tamis::{Batch, Db, Durability, Error, Options, Result, Transaction};
use tamis_tests::disk::{Call, Disk};

use crate::support::blocking::{Gate, GateGuard, TIMEOUT, run_with_timeout, wait_until};
use crate::support::intercept::intercept_calls;
use crate::support::{STORE_PATH, buffered_options, create_store, key, select_size};

const THREAD_COUNT: u64 = 32;

/// A store in which one kind of call on the log can be counted, blocked and failed.
struct GatedStore {
    db: Db,
    gate: Gate,
    call_count: Arc<AtomicUsize>,
    /// Fails the next call that passes the gate, for a lack of space.
    should_fail: Arc<AtomicBool>,
}

impl GatedStore {
    fn open(options: Options, call: Call) -> Self {
        let (gate, call_count, should_fail): (Gate, Arc<AtomicUsize>, Arc<AtomicBool>) =
            Default::default();
        let shared = (gate.clone(), call_count.clone(), should_fail.clone());
        let options = intercept_calls(options, Disk::default(), move |request| {
            let (gate, call_count, should_fail) = &shared;
            if request.matches_call(call, ".log") {
                call_count.fetch_add(1, SeqCst);
                gate.wait_until_open();
                if should_fail.swap(false, SeqCst) {
                    return Err(io::ErrorKind::StorageFull.into());
                }
            }
            Ok(())
        });
        let db = Db::open(STORE_PATH, options).unwrap();
        db.put("stored", "").unwrap();
        call_count.store(0, SeqCst);
        Self { db, gate, call_count, should_fail }
    }

    /// Starts `write`, and returns once it is blocked at the gate.
    fn block_write<'a>(
        &'a self,
        scope: &'a Scope<'a, '_>,
        write: impl FnOnce(&Db) + Send + 'a,
    ) -> GateGuard {
        let guard = self.gate.close();
        scope.spawn(|| write(&self.db));
        assert!(self.gate.wait_for_blocked_thread(TIMEOUT));
        guard
    }

    /// Returns once the pending writes give `key` the value `expected`. Each probe is an update that
    /// writes nothing, and its thread ends with those writes.
    fn wait_until_pending<'a>(&'a self, scope: &'a Scope<'a, '_>, key: &[u8], expected: &[u8]) {
        wait_until("a pending write", || {
            let ((sender, receiver), key) = (mpsc::channel(), key.to_vec());
            scope.spawn(move || {
                self.db.try_update(key, |old| {
                    _ = sender.send(old.map(<[u8]>::to_vec));
                    Err(Error::Conflict)
                })
            });
            receiver.recv_timeout(TIMEOUT).unwrap().as_deref() == Some(expected)
        });
    }
}

fn increment(old: Option<&[u8]>) -> Option<Vec<u8>> {
    let count = old.map_or(0, |bytes| u64::from_le_bytes(bytes.try_into().unwrap()));
    Some((count + 1).to_le_bytes().into())
}

fn increment_in(transaction: &mut Transaction, key: impl AsRef<[u8]>) -> Result<Vec<u8>> {
    let count = increment(transaction.get(&key)?.as_deref()).unwrap();
    transaction.put(key, &count);
    Ok(count)
}

#[test]
fn all_kinds_of_writes_share_one_sync() {
    let store = &GatedStore::open(Options::default(), Call::Sync);
    let write = |number| {
        let (db, key, value) = (&store.db, key(number), 1u64.to_le_bytes());
        match number % 7 {
            0 => db.put(key, value).unwrap(),
            1 => assert!(db.insert_if_absent(key, value).unwrap()),
            2 => assert_eq!(db.insert_many_if_absent(&[(key, value)]).unwrap(), [true]),
            3 => assert!(db.compare_and_swap(key, None, Some(&value)).unwrap()),
            4 => _ = db.update(key, increment).unwrap(),
            5 => _ = db.run_transaction(|transaction| increment_in(transaction, &key)).unwrap(),
            _ => {
                let mut transaction = db.transaction();
                assert_eq!(transaction.prefix(&key).count(), 0);
                transaction.put(key, value);
                transaction.commit().unwrap();
            }
        }
    };
    thread::scope(|scope| {
        let _guard = store.block_write(scope, |db| db.put("first", "").unwrap());
        for number in 0..THREAD_COUNT {
            scope.spawn(move || write(number));
            store.wait_until_pending(scope, &key(number), &1u64.to_le_bytes());
        }
        assert_eq!(store.db.iter().count(), 1, "a write is visible before its sync");
    });
    assert_eq!(store.call_count.load(SeqCst), 2);
    assert_eq!(store.db.prefix("key").count() as u64, THREAD_COUNT);
}

#[test]
fn increments_of_one_counter_share_one_sync() {
    let store = &GatedStore::open(Options::default(), Call::Sync);
    let add_one = |number: u64| match number % 2 {
        0 => store.db.update("counter", increment).unwrap().unwrap().to_vec(),
        _ => store.db.run_transaction(|transaction| increment_in(transaction, "counter")).unwrap(),
    };
    let mut counts: Vec<_> = thread::scope(|scope| {
        let guard = store.block_write(scope, |db| db.put("first", "").unwrap());
        let threads: Vec<_> = (0..THREAD_COUNT).map(|n| scope.spawn(move || add_one(n))).collect();
        store.wait_until_pending(scope, b"counter", &THREAD_COUNT.to_le_bytes());
        assert!(threads.iter().all(|thread| !thread.is_finished()));
        drop(guard);
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    });
    counts.sort();
    assert!(counts.into_iter().eq((1..=THREAD_COUNT).map(|count| count.to_le_bytes().to_vec())));
    assert_eq!(store.call_count.load(SeqCst), 2);
}

/// A failed write of the log is rolled back and the store continues. A failed sync halts it.
#[test]
fn no_answer_rests_on_a_pending_write_that_fails() {
    for call in [Call::Write, Call::Sync] {
        let store = &GatedStore::open(Options::default(), call);
        let (db, lost) = (&store.db, 100u64.to_le_bytes());
        let results = thread::scope(|scope| {
            let guard = store.block_write(scope, move |db| {
                let mut batch = Batch::new();
                (0..4).for_each(|number| batch.put(key(number), lost));
                assert_matches!(db.write(batch), Err(Error::Io { .. }));
            });
            let (sender, receiver) = mpsc::channel();
            // It writes only if the key is absent, so its repetition is an answer with no write.
            let insert_in_transaction = move |transaction: &mut Transaction| {
                if transaction.contains_key(key(3))? {
                    _ = sender.send(());
                    return Ok(false);
                }
                increment_in(transaction, key(3)).map(|_| true)
            };
            let threads = [
                scope.spawn(|| Ok(db.update(key(0), increment)?.unwrap()[0] == 1)),
                scope.spawn(|| Ok(db.run_transaction(|t| increment_in(t, key(1)))?[0] == 1)),
                scope.spawn(|| db.insert_if_absent(key(2), 1u64.to_le_bytes())),
                scope.spawn(|| db.run_transaction(insert_in_transaction)),
            ];
            receiver.recv_timeout(TIMEOUT).unwrap();
            for number in 0..2 {
                store.wait_until_pending(scope, &key(number), &101u64.to_le_bytes());
            }
            store.should_fail.store(true, SeqCst);
            drop(guard);
            threads.map(|thread| thread.join().unwrap())
        });
        for (number, result) in (0..).zip(results) {
            let value = db.get(key(number)).unwrap().map(|value| value[0]);
            match call {
                Call::Write => assert_matches!((result, value), (Ok(true), Some(1))),
                _ => assert_matches!((result, value), (Err(Error::Halted(_)), None)),
            }
        }
    }
}

#[test]
fn conditional_write_that_keeps_failing_returns_its_error() {
    let is_full = Arc::new(AtomicBool::new(false));
    let flag = is_full.clone();
    let options = Options::default().memory_limit_bytes(32 << 20);
    let options = intercept_calls(options, Disk::default(), move |request| {
        let should_fail = request.matches_call(Call::Write, ".log") && flag.load(SeqCst);
        if should_fail { Err(io::ErrorKind::StorageFull.into()) } else { Ok(()) }
    });
    let db = Db::open(STORE_PATH, options).unwrap();
    db.put("key", "").unwrap();
    run_with_timeout("writes that fail", move || {
        let large = vec![0; 32 << 20];
        assert_matches!(db.insert_if_absent("large", &large), Err(Error::TooLarge { .. }));
        is_full.store(true, SeqCst);
        let delete_key = |transaction: &mut Transaction| {
            transaction.get("key").map(|_| transaction.delete("key"))
        };
        let mut transaction = db.transaction();
        for result in [
            delete_key(&mut transaction).and_then(|()| transaction.commit()),
            db.run_transaction(delete_key),
            db.update("key", |_| None).map(drop),
        ] {
            assert_eq!(result.unwrap_err().io_kind(), Some(io::ErrorKind::StorageFull));
        }
    });
}

#[test]
fn pending_range_delete_is_seen_by_update() {
    let store = &GatedStore::open(Options::default(), Call::Sync);
    store.db.put("counter", 7u64.to_le_bytes()).unwrap();
    thread::scope(|scope| {
        let _guard = store.block_write(scope, |db| db.clear().unwrap());
        scope.spawn(|| store.db.update("counter", increment).unwrap());
        store.wait_until_pending(scope, b"counter", &1u64.to_le_bytes());
    });
    assert_eq!(store.db.get("counter").unwrap().unwrap()[0], 1);
}

#[test]
fn conditional_write_that_changes_nothing_takes_no_write_lock() {
    let store = &GatedStore::open(buffered_options(), Call::Write);
    thread::scope(|scope| {
        let _guard = store.block_write(scope, |db| db.put("blocked", "").unwrap());
        let db = store.db.clone();
        run_with_timeout("calls beside a blocked put", move || {
            assert!(!db.insert_if_absent("stored", "").unwrap());
            assert_eq!(db.insert_many_if_absent(&[("stored", "")]).unwrap(), [false]);
            assert!(!db.compare_and_swap("stored", None, None).unwrap());
        });
    });
}

#[test]
fn durability_of_one_write_overrides_the_option() {
    for (option, other) in
        [(Durability::Sync, Durability::Buffered), (Durability::Buffered, Durability::Sync)]
    {
        let store = GatedStore::open(Options::default().durability(option), Call::Sync);
        let (mut batch, mut transaction) = (Batch::new(), store.db.transaction());
        batch.set_durability(other);
        batch.clear();
        batch.put("batch", "");
        transaction.set_durability(other);
        transaction.put("transaction", "");
        store.db.write(batch).and_then(|()| transaction.commit()).unwrap();
        assert_eq!(store.call_count.swap(0, SeqCst), 2 * usize::from(other == Durability::Sync));
        store.db.put("plain", "").unwrap();
        assert_eq!(store.call_count.load(SeqCst), usize::from(option == Durability::Sync));
    }
}

#[test]
fn large_concurrent_puts_leave_no_overfull_write_buffer() {
    const BUFFER_BYTES: u64 = 4 << 20;
    let db = &create_store(&Options::default().write_buffer_bytes(BUFFER_BYTES as usize));
    let value = &vec![1; 1 << 20];
    thread::scope(|scope| {
        for number in 0..select_size(32, 128) {
            scope.spawn(move || {
                db.put(key(number), value).unwrap();
                // Two queued buffers and the active one, each with one group beyond its capacity.
                assert!(db.stats().memtable_bytes <= 3 * 2 * BUFFER_BYTES);
            });
        }
    });
    db.put("overfills", vec![1; 2 * BUFFER_BYTES as usize]).unwrap();
    wait_until("the flush of a full buffer", || db.stats().memtable_bytes == 0);
}

#[test]
fn mixed_increments_beside_flushes_and_ingestions_lose_none() {
    let round_count = select_size(150u64, 5_000);
    for durability in [Durability::Sync, Durability::Buffered] {
        let db =
            &create_store(&Options::default().durability(durability).write_buffer_bytes(4 << 10));
        let add_one = |kind| match kind {
            0 | 1 => _ = db.update("counter", increment).unwrap(),
            2 => loop {
                let old = db.get("counter").unwrap();
                let new = increment(old.as_deref());
                if db.compare_and_swap("counter", old.as_deref(), new.as_deref()).unwrap() {
                    break;
                }
            },
            _ => db
                .run_transaction(|transaction| {
                    transaction.set_durability([Durability::Sync, Durability::Buffered][kind % 2]);
                    // Even an attempt that will be repeated sees whole transactions.
                    let twins = transaction.multi_get(&["twin/a", "twin/b"])?;
                    assert_eq!(twins[0], twins[1]);
                    assert!(kind < 5 || transaction.prefix("twin/").count() != 1);
                    let count = increment_in(transaction, "counter")?;
                    transaction.put("twin/a", &count);
                    transaction.put("twin/b", &count);
                    Ok(())
                })
                .unwrap(),
        };
        thread::scope(|scope| {
            for kind in 0..7 {
                scope.spawn(move || (0..round_count).for_each(|_| add_one(kind)));
            }
            (0..5).for_each(|number| db.ingest([(key(number), "")]).unwrap());
        });
        assert_eq!(*db.get("counter").unwrap().unwrap(), (7 * round_count).to_le_bytes());
    }
}
