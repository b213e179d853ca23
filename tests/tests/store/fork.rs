//! A handle belongs to the process that opened it. Each test forks from a process of its own.
#![allow(unsafe_code, reason = "std has no fork")]

use std::assert_matches;
use std::io::{Read, Write};
use std::os::unix::process::{ExitStatusExt, parent_id};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::process::ExitStatus;
use std::thread;

use tamis::fs::OsFileSystem;
use tamis::{Batch, Db, Error, FilterBudget, KeyspaceOptions, Options};
use tamis_tests::disk::Call;
use tamis_tests::manifest::split_records;

use crate::support::blocking::{Gate, TIMEOUT, wait_until};
use crate::support::intercept::intercept_calls;
use crate::support::{FailureContext, buffered_options, child, key, read_files, write_files};

/// Runs `body` in a forked child, which exits with 1 on a panic and gets `SIGALRM` after `TIMEOUT`.
fn spawn_fork(body: impl FnOnce()) -> libc::pid_t {
    // SAFETY: the child uses only the allocator, which libc keeps valid across a fork, and the
    // store, whose behaviour after a fork is under test. It never returns to the test harness.
    let pid = unsafe { libc::fork() };
    assert!(pid >= 0, "fork failed: {}", std::io::Error::last_os_error());
    if pid == 0 {
        // SAFETY: `alarm` has no preconditions.
        unsafe { libc::alarm(TIMEOUT.as_secs() as _) };
        let has_panicked = catch_unwind(AssertUnwindSafe(body)).is_err();
        // SAFETY: `_exit` has no preconditions.
        unsafe { libc::_exit(has_panicked.into()) };
    }
    pid
}

/// Runs `body` in a forked child, and asserts that it returns.
fn run_in_fork(body: impl FnOnce()) {
    let (pid, mut status) = (spawn_fork(body), 0);
    // SAFETY: `status` is valid for writes.
    assert_eq!(unsafe { libc::waitpid(pid, &mut status, 0) }, pid);
    let status = ExitStatus::from_raw(status);
    assert!(status.success(), "the forked child ended with {status}");
}

/// Stores key 0 in a table and key 1 in the memtable.
fn write_initial_keys(db: &Db) {
    db.put(key(0), "flushed").and_then(|()| db.flush()).unwrap();
    db.put(key(1), "logged").and_then(|()| db.settle()).unwrap();
}

#[test]
fn mutating_calls_in_child_return_forked() {
    child::run_isolated("", |dir| {
        let (path, copy_path) = (dir.join("store"), dir.join("copy"));
        let db = Db::open(&path, Options::default()).unwrap();
        let keyspace = db.create_keyspace("second", KeyspaceOptions::default()).unwrap();
        write_initial_keys(&db);
        let files = read_files(&path);
        run_in_fork(|| {
            let (mut batch, mut transaction) = (Batch::new(), db.transaction());
            batch.put("key", "");
            transaction.put("key", "");
            assert_matches!(db.put("key", ""), Err(Error::Forked));
            assert_matches!(keyspace.put("key", ""), Err(Error::Forked));
            assert_matches!(db.delete("key"), Err(Error::Forked));
            assert_matches!(db.write(batch), Err(Error::Forked));
            assert_matches!(transaction.commit(), Err(Error::Forked));
            assert_matches!(db.insert_if_absent("key", ""), Err(Error::Forked));
            assert_matches!(db.ingest([("key", "")]), Err(Error::Forked));
            assert_matches!(db.try_ingest([Ok(("key", ""))]), Err(Error::Forked));
            let created = db.create_keyspace("third", KeyspaceOptions::default());
            assert_matches!(created.map(drop), Err(Error::Forked));
            assert_matches!(db.drop_keyspace("second"), Err(Error::Forked));
            assert_matches!(db.sync(), Err(Error::Forked));
            assert_matches!(db.flush(), Err(Error::Forked));
            assert_matches!(db.settle(), Err(Error::Forked));
            assert_matches!(db.compact(), Err(Error::Forked));
            assert_matches!(db.rebalance(), Err(Error::Forked));
            assert_matches!(db.rebuild_filters(), Err(Error::Forked));
            assert_matches!(db.tune(&["absent"]), Err(Error::Forked));
            assert_matches!(db.set_filter_budget(FilterBudget::Bytes(1)), Err(Error::Forked));
            assert_matches!(db.checkpoint(&copy_path), Err(Error::Forked));
            assert_matches!(db.clone().close(), Err(Error::Forked));
        });
        assert!(read_files(&path) == files && !copy_path.exists(), "the child modified files");
    });
}

/// The locks that the parent's threads hold at the fork are never released in the child.
#[test]
fn child_does_not_block_on_locks_held_at_fork() {
    child::run_isolated("", |dir| {
        for file_type in [".log", ".table", "MANIFEST"] {
            let _context = FailureContext(format!("forked during a sync of {file_type}"));
            let gate = Gate::default();
            let sync_gate = gate.clone();
            let options = intercept_calls(Options::default(), OsFileSystem, move |request| {
                if request.matches_call(Call::Sync, file_type) {
                    sync_gate.wait_until_open();
                }
                Ok(())
            });
            let db = Db::open(dir.join(file_type), options).unwrap();
            write_initial_keys(&db);
            thread::scope(|scope| {
                let _guard = gate.close();
                scope.spawn(|| db.put(key(2), "").and_then(|()| db.flush()).unwrap());
                assert!(gate.wait_for_blocked_thread(TIMEOUT));
                run_in_fork(|| {
                    assert_eq!(db.get(key(0)).unwrap().unwrap(), "flushed");
                    assert_eq!(db.snapshot().get(key(1)).unwrap().unwrap(), "logged");
                    assert_eq!(db.range(..key(2)).count(), 2);
                    std::hint::black_box(db.stats());
                    assert_matches!(db.put("key", ""), Err(Error::Forked));
                    assert_matches!(db.clone().close(), Err(Error::Forked));
                });
            });
        }
    });
}

#[test]
fn dropping_handle_in_child_preserves_parent_files_and_lock() {
    child::run_isolated("", |dir| {
        let mut slot = Some(Db::open(dir, Options::default()).unwrap());
        write_initial_keys(slot.as_ref().unwrap());
        let files = read_files(dir);
        run_in_fork(|| drop(slot.take()));
        assert!(read_files(dir) == files, "the child modified files");
        assert_matches!(Db::open(dir, Options::default()).map(drop), Err(Error::Locked { .. }));

        let db = slot.unwrap();
        db.put(key(2), "after the fork").unwrap();
        let crash_copy = write_files(&read_files(dir));
        assert_eq!(Db::open(&crash_copy, Options::default()).unwrap().iter().count(), 3);
    });
}

#[test]
fn daemonized_child_can_reopen_store_after_parent_exits() {
    child::run_isolated("", |dir| {
        let (mut reader, mut writer) = std::io::pipe().unwrap();
        run_in_fork(|| {
            let options = buffered_options().write_buffer_bytes(4 << 10);
            let mut slot = Some(Db::open(dir, options.clone()).unwrap());
            write_initial_keys(slot.as_ref().unwrap());
            let parent_pid = std::process::id();
            spawn_fork(|| {
                wait_until("the parent's exit", || parent_id() != parent_pid);
                let inherited = slot.take().unwrap();
                let write_buffers = |db: &Db| (2..100).try_for_each(|n| db.put(key(n), [0; 1024]));
                assert_matches!(write_buffers(&inherited), Err(Error::Forked));
                drop(inherited);
                let db = Db::open(dir, options).unwrap();
                write_buffers(&db).and_then(|()| db.close()).unwrap();
                writer.write_all(b"closed").unwrap();
            });
            // A daemonizing parent exits without running destructors.
            std::mem::forget(slot);
        });
        drop(writer);
        let mut message = String::new();
        reader.read_to_string(&mut message).unwrap();
        assert_eq!(message, "closed", "the daemon panicked or timed out");
        assert_eq!(Db::open(dir, Options::default()).unwrap().iter().count(), 100);
    });
}

#[test]
fn sibling_children_create_stores_with_distinct_identities_and_seeds() {
    child::run_isolated("", |dir| {
        let create = |name| Db::open(dir.join(name), Options::default()).unwrap().close().unwrap();
        // Initializes any user-space random generator, whose state both children then inherit.
        create("parent");
        let [first, second] = ["first", "second"].map(|name| {
            run_in_fork(|| create(name));
            let manifest = &read_files(&dir.join(name))["MANIFEST"];
            let snapshot = split_records(manifest).unwrap()[0];
            serde_json::from_slice::<serde_json::Value>(snapshot).unwrap()["identity"].take()
        });
        assert_ne!(first["store"], second["store"]);
        assert_ne!(first["hash_seed"], second["hash_seed"]);
    });
}
