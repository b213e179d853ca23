//! Race conditions, with the interleaving forced by a hook or a disk observer.

use std::assert_matches;
use std::sync::mpsc::channel;
use std::sync::{Arc, OnceLock};
use std::thread;
use std::time::Duration;

use tamis::hooks::{BuildCause, Event, FilterRequest};
use tamis::{Db, Error, FilterKind};
use tamis_tests::disk::{Call, Disk};

use crate::support::blocking::{TIMEOUT, run_with_timeout};
use crate::support::{STORE_PATH, buffered_options, create_store, key, put_all, with_disk};

#[test]
fn listener_call_during_close_fails_without_blocking() {
    let (handle, (result_sender, result_receiver)) = (Arc::new(OnceLock::<Db>::new()), channel());
    let db = handle.clone();
    let listener = move |event: &Event| {
        if let Event::Flush { .. } = event {
            result_sender.send(db.wait().checkpoint("/backup")).unwrap();
        }
    };
    let db = handle.get_or_init(|| create_store(&buffered_options().listener(listener))).clone();
    db.put("flushed by close", "").unwrap();
    let close_thread = thread::spawn(|| db.close());
    assert_matches!(result_receiver.recv_timeout(TIMEOUT), Ok(Err(Error::Closed)));
    close_thread.join().unwrap().unwrap();
}

#[test]
fn listener_that_calls_close_during_close_returns() {
    let (handle, (result_sender, result_receiver)) = (Arc::new(OnceLock::<Db>::new()), channel());
    let db = handle.clone();
    let listener = move |event: &Event| {
        if let Event::Flush { .. } = event {
            // Lets the outer call proceed until it waits for this thread.
            thread::sleep(Duration::from_millis(50));
            result_sender.send(db.wait().clone().close()).unwrap();
        }
    };
    let options = with_disk(&Disk::default(), &buffered_options());
    let db = Db::open(STORE_PATH, options.clone().listener(listener)).unwrap();
    let db = handle.get_or_init(|| db).clone();
    db.put("flushed by close", "").unwrap();
    run_with_timeout("close", || db.close()).unwrap();
    assert_matches!(result_receiver.recv_timeout(TIMEOUT), Ok(Ok(()) | Err(Error::Closed)));
    assert!(Db::open(STORE_PATH, options).unwrap().contains_key("flushed by close").unwrap());
}

#[test]
fn filter_removed_right_after_rebuild_does_not_halt_store() {
    let disk = Disk::default();
    let db = Db::open(STORE_PATH, with_disk(&disk, &buffered_options())).unwrap();
    db.ingest((0..100).map(|number| (key(number), ""))).unwrap();
    // Simulates a concurrent drop of the table's keyspace.
    disk.set_observer(|call, path, image| {
        if call == Call::Rename && path.extension().is_some_and(|kind| kind == "filter") {
            image.remove(path).unwrap();
        }
    });
    db.rebuild_filters().unwrap();
    db.put("still writable", "").unwrap();
}

#[test]
fn filter_rebuild_does_not_block_flushes() {
    const TABLE_COUNT: u64 = 50;
    let ((request_sender, request_receiver), (flush_sender, flush_receiver)) =
        (channel(), channel());
    let flush_receiver = parking_lot::Mutex::new(Some(flush_receiver));
    // Each table's rebuild blocks until another thread has flushed one more run.
    let policy = move |request: &FilterRequest| {
        if request.cause == BuildCause::Rebuild {
            request_sender.send(())?;
            // A timeout drops the receiver, which makes the next `send` fail.
            flush_receiver.lock().take_if(|receiver| receiver.recv_timeout(TIMEOUT).is_err());
        }
        Ok(FilterKind::Ribbon.into())
    };
    let db = create_store(&buffered_options().table_bytes(1).filter_policy(policy));
    db.ingest((0..TABLE_COUNT).map(|number| (key(number), [0; 20_000]))).unwrap();
    thread::scope(|scope| {
        scope.spawn(|| db.rebuild_filters().unwrap());
        for _ in 0..TABLE_COUNT {
            request_receiver.recv().unwrap();
            put_all(&db, &db, [key(TABLE_COUNT)]);
            db.flush().unwrap();
            assert!(flush_sender.send(()).is_ok(), "a flush waited for the rebuild");
        }
    });
}
