//! The size of commit groups, and panics on the write path.

use std::assert_matches;
use std::collections::HashMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::PathBuf;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Barrier};
use std::thread;
use std::time::Duration;

use parking_lot::Mutex;
use tamis::{Db, Durability, Error, Options};
use tamis_tests::disk::{Call, Disk};

use crate::support::blocking::run_with_timeout;
use crate::support::intercept::intercept_calls;
use crate::support::{STORE_PATH, key, with_disk};

const WRITER_COUNT: u64 = 16;
/// An upper bound on the log header and the record headers in one group.
const FRAMING_BYTES: usize = 1 << 10;

/// Puts one value from each of many threads. Returns the most bytes written between two syncs of
/// one log.
fn measure_largest_group(write_buffer_bytes: usize, value_bytes: usize) -> usize {
    let max_group_bytes = Arc::new(AtomicUsize::new(0));
    let (maximum, unsynced) =
        (max_group_bytes.clone(), Mutex::<HashMap<PathBuf, usize>>::default());
    let options = Options::default().write_buffer_bytes(write_buffer_bytes);
    let options = intercept_calls(options, Disk::default(), move |request| {
        if request.matches_call(Call::Write, ".log") {
            *unsynced.lock().entry(request.path.to_owned()).or_default() += request.bytes;
        } else if request.matches_call(Call::Sync, ".log") {
            let group_bytes = unsynced.lock().remove(request.path).unwrap_or(0);
            maximum.fetch_max(group_bytes, SeqCst);
            // A slow sync lets the other writers queue up.
            thread::sleep(Duration::from_millis(20));
        }
        Ok(())
    });
    let (db, value) = (&Db::open(STORE_PATH, options).unwrap(), &vec![1; value_bytes]);
    let barrier = &Barrier::new(WRITER_COUNT as usize);
    thread::scope(|scope| {
        for number in 0..WRITER_COUNT {
            scope.spawn(move || {
                barrier.wait();
                db.put(key(number), value).unwrap();
            });
        }
    });
    assert_eq!(db.iter().count() as u64, WRITER_COUNT);
    max_group_bytes.load(SeqCst)
}

#[test]
fn commit_group_is_bounded_by_clamped_write_buffer_size() {
    for (write_buffer_bytes, limit) in [(256 << 10, 256 << 10), (1, 64 << 10), (1 << 30, 16 << 20)]
    {
        let value_bytes = limit * 3 / 10;
        let group_bytes = measure_largest_group(write_buffer_bytes, value_bytes);
        let expected = 2 * value_bytes..=limit + FRAMING_BYTES;
        assert!(expected.contains(&group_bytes), "group of {group_bytes}, expected {expected:?}");
    }
}

#[test]
fn batch_above_group_limit_is_committed_alone() {
    let (value_bytes, group_bytes) = (100 << 10, measure_largest_group(64 << 10, 100 << 10));
    let expected = value_bytes..=value_bytes + FRAMING_BYTES;
    assert!(expected.contains(&group_bytes), "group of {group_bytes}, expected {expected:?}");
}

fn check_panic_halts_store(durability: Durability, call: Call) {
    let (disk, should_panic) = (Disk::default(), Arc::new(AtomicBool::new(false)));
    let is_armed = should_panic.clone();
    let options = Options::default().durability(durability);
    let options = intercept_calls(options, disk.clone(), move |request| {
        assert!(
            !(request.matches_call(call, ".log") && is_armed.swap(false, SeqCst)),
            "injected panic"
        );
        Ok(())
    });
    let db = Db::open(STORE_PATH, options).unwrap();
    db.put("before", "").unwrap();
    should_panic.store(true, SeqCst);
    let result = catch_unwind(AssertUnwindSafe(|| db.put("during", "")));
    assert!(!matches!(result, Ok(Ok(()))), "the write that panicked was acknowledged");
    run_with_timeout("calls after the panic", move || {
        assert_matches!(db.put("after", ""), Err(Error::Halted(_)));
        assert_matches!(db.flush(), Err(Error::Halted(_)));
        assert!(db.contains_key("before").unwrap());
    });
    let db = Db::open(STORE_PATH, with_disk(&disk, &Options::default())).unwrap();
    assert!(db.contains_key("before").unwrap() && !db.contains_key("after").unwrap());
}

#[test]
fn panic_in_synced_write_halts_store() {
    check_panic_halts_store(Durability::Sync, Call::Write);
    check_panic_halts_store(Durability::Sync, Call::Sync);
}

#[test]
fn panic_in_buffered_write_halts_store() {
    check_panic_halts_store(Durability::Buffered, Call::Write);
}
