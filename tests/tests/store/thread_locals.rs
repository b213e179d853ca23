//! Calls from thread-local destructors, where the store's own thread-locals may be destroyed.

use std::cell::Cell;
use std::path::Path;
use std::thread;

use tamis::{Db, Options};

use crate::support::{child, key};

/// Reads, writes and then drops the store's last handle when its thread exits.
struct UseOnDrop(Db);

impl Drop for UseOnDrop {
    fn drop(&mut self) {
        read_and_write(&self.0, "written by the destructor");
    }
}

thread_local! {
    static HANDLE: Cell<Option<UseOnDrop>> = const { Cell::new(None) };
}

fn read_and_write(db: &Db, new_key: &str) {
    assert!(db.contains_key(key(0)).unwrap() && !db.contains_key(key(1)).unwrap());
    assert_eq!(db.multi_get(&[key(1), key(2)]).unwrap(), [None, Some("".into())]);
    db.put(new_key, "value").unwrap();
    assert_eq!(db.snapshot().get(new_key).unwrap().unwrap(), "value");
    assert_eq!(db.prefix("key").count(), 100);
}

/// Runs `thread_body` on a new thread, which must leave the handle in `HANDLE`.
fn check_destructor(dir: &Path, thread_body: fn(Db)) {
    let db = Db::open(dir, Options::default()).unwrap();
    db.ingest((0..100).map(|number| (key(2 * number), ""))).unwrap();
    thread::spawn(move || thread_body(db)).join().unwrap();
    let db = Db::open(dir, Options::default()).unwrap();
    assert!(db.contains_key("written by the destructor").unwrap());
}

#[test]
fn calls_work_in_destructor_registered_before_first_call() {
    child::run_isolated("", |dir| {
        check_destructor(dir, |db| {
            HANDLE.set(Some(UseOnDrop(db.clone())));
            read_and_write(&db, "written by the thread");
        });
    });
}

#[test]
fn calls_work_in_destructor_registered_after_first_call() {
    child::run_isolated("", |dir| {
        check_destructor(dir, |db| {
            read_and_write(&db, "written by the thread");
            HANDLE.set(Some(UseOnDrop(db)));
        });
    });
}

#[test]
fn first_call_of_thread_works_in_destructor() {
    child::run_isolated("", |dir| check_destructor(dir, |db| HANDLE.set(Some(UseOnDrop(db)))));
}
