//! A blocked sync or hook delays only the work that depends on it.

use std::sync::OnceLock;
use std::thread;
use std::time::Duration;

use tamis::hooks::{BuildCause, Event, FilterRequest};
use tamis::{Db, FilterKind};
use tamis_tests::disk::{Call, Disk};

use crate::support::blocking::{Gate, TIMEOUT, run_with_timeout, wait_until};
use crate::support::intercept::{Request, intercept_calls};
use crate::support::{STORE_PATH, buffered_options, create_store, key, put_all, record_events};

const VALUE: &[u8] = &[1; 64 << 10];
const VALUES_PER_BUFFER: u64 = 64;

/// Opens a store with an active log. Calls that match `predicate` wait at the returned gate.
fn open_with_gate(predicate: impl Fn(&Request) -> bool + Send + Sync + 'static) -> (Db, Gate) {
    let gate = Gate::default();
    let call_gate = gate.clone();
    let options = buffered_options().write_buffer_bytes(VALUES_PER_BUFFER as usize * VALUE.len());
    let options = intercept_calls(options, Disk::default(), move |request| {
        if predicate(&request) {
            call_gate.wait_until_open();
        }
        Ok(())
    });
    let db = Db::open(STORE_PATH, options).unwrap();
    db.put("first", "").and_then(|()| db.settle()).unwrap();
    (db, gate)
}

#[test]
fn blocked_preparation_of_next_log_does_not_block_buffered_put() {
    let (db, gate) = open_with_gate(|request| matches!(request.call, Call::Sync | Call::SyncDir));
    thread::scope(|scope| {
        let _guard = gate.close();
        scope.spawn(|| {
            // From 2/3 of the buffer on, gives a background thread time to reach its first sync.
            for number in 0..2 * VALUES_PER_BUFFER {
                db.put(key(number), VALUE).unwrap();
                let pause_millis = if number < VALUES_PER_BUFFER * 2 / 3 { 0 } else { 200 };
                if gate.wait_for_blocked_thread(Duration::from_millis(pause_millis)) {
                    break;
                }
            }
        });
        assert!(gate.wait_for_blocked_thread(TIMEOUT));
        let db = db.clone();
        run_with_timeout("a put during a blocked sync", move || db.put("other", "")).unwrap();
    });
}

#[test]
fn log_rotation_waits_for_no_sync_of_previous_log_or_table() {
    let first_log = OnceLock::new();
    let (db, gate) = open_with_gate(move |request| {
        let is_first_log = request.matches_call(Call::Sync, ".log")
            && first_log.get_or_init(|| request.path.to_owned()) == request.path;
        is_first_log || request.matches_call(Call::Sync, ".table")
    });
    let _guard = gate.close();
    let writer = db.clone();
    run_with_timeout("puts across a log rotation", move || {
        (0..VALUES_PER_BUFFER * 5 / 4).for_each(|number| writer.put(key(number), VALUE).unwrap());
    });
    assert!(gate.wait_for_blocked_thread(TIMEOUT));
    let writer = db.clone();
    run_with_timeout("a put during a blocked flush", move || writer.put("other", "")).unwrap();
}

#[test]
fn blocked_filter_rebuild_does_not_block_compaction() {
    let gate = Gate::default();
    let policy_gate = gate.clone();
    let policy = move |request: &FilterRequest| {
        if request.cause == BuildCause::Rebuild {
            policy_gate.wait_until_open();
        }
        Ok(FilterKind::Ribbon.into())
    };
    let (options, events) = record_events(buffered_options().filter_policy(policy));
    let db = create_store(&options);
    db.ingest((0..20_000).map(|number| (key(number), ""))).unwrap();
    thread::scope(|scope| {
        let _guard = gate.close();
        scope.spawn(|| db.rebuild_filters().unwrap());
        assert!(gate.wait_for_blocked_thread(TIMEOUT));
        let writer = db.clone();
        run_with_timeout("flushes during a blocked rebuild", move || {
            for _ in 0..16 {
                put_all(&writer, &writer, (0..10).map(key));
                writer.flush().unwrap();
            }
        });
        wait_until("a compaction during a blocked rebuild", || {
            events.lock().iter().any(|event| matches!(event, Event::Compaction { .. }))
        });
    });
}

#[test]
fn writer_is_slowed_down_before_it_stalls() {
    let (db, gate) = open_with_gate(|request| request.matches_call(Call::Sync, ".table"));
    let _guard = gate.close();
    let put_values = |count: u64| {
        let db = db.clone();
        run_with_timeout("puts into a buffer that has room", move || {
            (0..count).for_each(|number| db.put(key(number), VALUE).unwrap());
            db.stats().write_stall_micros
        })
    };
    // Two buffers wait for the flush, and the third is less than half full.
    assert_eq!(put_values(VALUES_PER_BUFFER * 19 / 8), 0);
    let start_micros = put_values(VALUES_PER_BUFFER / 4);
    // The delay grows with the time since the buffer was half full.
    thread::sleep(Duration::from_millis(20));
    assert!(put_values(VALUES_PER_BUFFER / 8) > start_micros);
}
