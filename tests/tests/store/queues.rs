//! Scans that meet long sequences of deleted keys: queues, stacks and their variants.

use std::collections::{BTreeSet, VecDeque};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use rand::prelude::*;
use tamis::{Db, Error, Result, Snapshot, Value};
use tamis_tests::disk::Disk;

use crate::support::{
    FailureContext, STORE_PATH, buffered_options, create_store, key, put_all, select_size,
    with_disk,
};

type Keys = BTreeSet<Vec<u8>>;

fn take_key(
    mut entries: impl DoubleEndedIterator<Item = Result<(Value, Value)>>,
    is_forward: bool,
) -> Option<Vec<u8>> {
    let entry = if is_forward { entries.next() } else { entries.next_back() };
    entry.map(|entry| entry.unwrap().0.into())
}

fn assert_ends(snapshot: &Snapshot, keys: &Keys) {
    assert_eq!(take_key(snapshot.iter(), true).as_ref(), keys.first());
    assert_eq!(take_key(snapshot.iter(), false).as_ref(), keys.last());
}

/// Pops in a transaction that has written a key first, which may be among the deleted ones.
fn pop_in_transaction(db: &Db, keys: &mut Keys, rng: &mut StdRng) {
    let (mut transaction, mut own_keys) = (db.transaction(), keys.clone());
    let (put_key, is_forward) = (key(rng.random_range(0..3_000)), rng.random());
    transaction.put(&put_key, "");
    own_keys.insert(put_key);
    for _ in 0..rng.random_range(0..40) {
        let expected = if is_forward { own_keys.pop_first() } else { own_keys.pop_last() };
        assert_eq!(take_key(transaction.iter(), is_forward), expected);
        expected.inspect(|key| transaction.delete(key));
    }
    if rng.random() {
        transaction.commit().unwrap();
        *keys = own_keys;
    }
}

/// Scans remember where they found no key. Every way in which a key can appear there is exercised.
#[test]
fn pops_match_model_while_keys_appear_among_the_deleted_ones() {
    for seed in 0..select_size(4, 60) {
        let rng = &mut StdRng::seed_from_u64(seed);
        let db = create_store(&buffered_options().write_buffer_bytes(16 << (10 + 2 * (seed % 4))));
        let (mut keys, mut snapshots): (Keys, _) = ((0..3_000).map(key).collect(), VecDeque::new());
        put_all(&db, &db, keys.iter().cloned());
        for step in 0..6_000 {
            let _context = FailureContext(format!("seed {seed}, step {step}"));
            let (number, is_forward) = (rng.random_range(0..3_000), step / 200 % 2 == 0);
            match rng.random_range(0..1_000) {
                0..500 => {
                    let expected = if is_forward { keys.pop_first() } else { keys.pop_last() };
                    assert_eq!(take_key(db.iter(), is_forward), expected);
                    match expected {
                        Some(key) if step % 7 == 0 => db.delete_range(&key..=&key).unwrap(),
                        Some(key) => db.delete(key).unwrap(),
                        None => {}
                    }
                }
                500..750 => {
                    let (start, end) = (key(number), key(number + rng.random_range(0..1_000)));
                    let mut range = keys.range(start.clone()..end.clone());
                    let expected = if number % 2 == 0 { range.next() } else { range.next_back() };
                    assert_eq!(take_key(db.range(start..end), number % 2 == 0).as_ref(), expected);
                }
                750..950 => {
                    db.put(key(number), "").unwrap();
                    keys.insert(key(number));
                }
                950..954 => {
                    db.ingest([(key(number), "")]).unwrap();
                    keys.insert(key(number));
                }
                954..958 => db.flush().unwrap(),
                958..968 => pop_in_transaction(&db, &mut keys, rng),
                968..980 => snapshots.push_back((db.snapshot(), keys.clone())),
                _ => snapshots.iter().for_each(|(snapshot, keys)| assert_ends(snapshot, keys)),
            }
            snapshots.retain_back(4);
        }
        assert!(db.iter().keys().map(Result::unwrap).eq(&keys));
    }
}

#[test]
fn concurrent_consumers_pop_every_key_once() {
    const KEY_COUNT: u64 = 4_000;
    let db = create_store(&buffered_options().write_buffer_bytes(64 << 10));
    let popped_count = AtomicU64::new(0);
    let pop_key = || {
        let mut transaction = db.transaction();
        let Some(key) = take_key(transaction.iter(), true) else { return };
        transaction.delete(key);
        match transaction.commit() {
            Ok(()) => _ = popped_count.fetch_add(1, Relaxed),
            Err(error) => assert!(matches!(error, Error::Conflict), "{error}"),
        }
    };
    std::thread::scope(|scope| {
        // The multiplier permutes the numbers, so most keys land among the deleted ones.
        let put_key = |number| db.put(key(number * 37 % KEY_COUNT), "").unwrap();
        let producer = scope.spawn(move || (0..KEY_COUNT).for_each(put_key));
        let consumer = scope.spawn(|| (0..KEY_COUNT).for_each(|_| pop_key()));
        while !producer.is_finished() || !consumer.is_finished() || !db.is_empty().unwrap() {
            pop_key();
        }
    });
    assert_eq!(popped_count.into_inner(), KEY_COUNT);
}

#[test]
fn seek_restarts_within_the_range_on_the_same_snapshot() {
    let db = create_store(&buffered_options());
    put_all(&db, &db, (0..100).step_by(10).map(key));
    let mut entries = db.range(key(20)..key(80));
    db.clear().unwrap();
    for (target, at_or_above, at_or_below) in [
        (45, Some(50), Some(40)),
        (0, Some(20), None),
        (99, None, Some(70)),
        (30, Some(30), Some(30)),
    ] {
        entries.seek(key(target));
        assert_eq!(take_key(&mut entries, true), at_or_above.map(key));
        entries.seek_back(key(target));
        assert_eq!(take_key(&mut entries, false), at_or_below.map(key));
    }
    entries.seek(key(55));
    assert!(entries.keys().map(Result::unwrap).eq([60, 70].map(key)));
}

/// Returns the deleted keys that scans step over while `operation` runs.
fn count_skipped_keys(db: &Db, operation: impl FnOnce()) -> u64 {
    let before = db.stats().scan_keys_skipped;
    operation();
    db.stats().scan_keys_skipped - before
}

#[test]
fn pop_skips_a_constant_number_of_tombstones() {
    const POP_COUNT: u64 = 20_000;
    // A prefix for each queue, the pops between two pushes, and the end that is popped.
    let cases = [
        (1, 1, true),
        (1, 2, true),
        (1, POP_COUNT, true),
        (50, 2, true),
        (1, 2, false),
        (1, POP_COUNT, false),
    ];
    for (queue_count, push_interval, is_forward) in cases {
        let db = create_store(&buffered_options().write_buffer_bytes(256 << 10));
        let get_prefix = |number: u64| vec![(number % queue_count) as u8];
        let create_key = |number| [get_prefix(number), key(number)].concat();
        let mut numbers = 0..;
        let prefilled =
            numbers.by_ref().take((POP_COUNT + queue_count - POP_COUNT / push_interval) as usize);
        put_all(&db, &db, prefilled.map(create_key));
        let skipped_count = count_skipped_keys(&db, || {
            for index in 0..POP_COUNT {
                if index % push_interval == 0 {
                    db.put(create_key(numbers.next().unwrap()), "").unwrap();
                }
                db.delete(take_key(db.prefix(get_prefix(index)), is_forward).unwrap()).unwrap();
            }
        });
        assert!(
            skipped_count < 40 * POP_COUNT,
            "{skipped_count} for {queue_count}, {push_interval}, {is_forward}"
        );
    }
}

#[test]
fn emptied_and_reopened_store_steps_over_its_tombstones_once() {
    let disk = Disk::default();
    let options = with_disk(&disk, &buffered_options());
    let db = Db::open(STORE_PATH, options.clone()).unwrap();
    put_all(&db, &db, (0..5_000).map(key));
    db.flush().unwrap();
    (0..5_000).for_each(|number| db.delete(key(number)).unwrap());
    // With no background work, the tombstones stay.
    let db = Db::open(STORE_PATH, options.read_only(true)).unwrap();
    let read_ends = || assert!(db.first().unwrap().is_none() && db.last().unwrap().is_none());
    assert_eq!(count_skipped_keys(&db, read_ends), 5_001);
    assert_eq!(count_skipped_keys(&db, read_ends), 1);
}

#[test]
fn flush_between_pops_keeps_the_empty_spans() {
    let db = create_store(&buffered_options());
    put_all(&db, &db, (0..20_000).map(key));
    db.flush().unwrap();
    (0..1_000).for_each(|number| db.delete(key(number)).unwrap());
    let pop_key = || db.delete(take_key(db.iter(), true).unwrap()).unwrap();
    assert_eq!(count_skipped_keys(&db, pop_key), 1_000);
    db.flush().unwrap();
    assert!(count_skipped_keys(&db, pop_key) <= 2);
}

#[test]
fn last_and_bounded_scans_skip_no_tombstone_outside_their_result() {
    let db = create_store(&buffered_options());
    put_all(&db, &db, [0, 1_000].map(key));
    (1..1_000).for_each(|number| db.delete(key(number)).unwrap());
    let skipped_count = count_skipped_keys(&db, || {
        assert_eq!(db.iter().last().unwrap().unwrap().0, key(1_000));
        assert_eq!(db.iter().keys().last().unwrap().unwrap(), key(1_000));
        assert_eq!(db.prefix(key(0)).count() + db.range(key(1_000)..).rev().count(), 2);
    });
    assert_eq!(skipped_count, 0);
}
