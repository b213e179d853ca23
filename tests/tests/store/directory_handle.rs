//! A store uses the directory that it opened, even after its path resolves to another one.

use std::assert_matches;
use std::fs::{self, File, TryLockError};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::sync::Once;

use tamis::fs::OsFileSystem;
use tamis::{Db, Error, Options};
use tamis_tests::disk::Call;
use tempfile::TempDir;

use crate::support::intercept::{Request, intercept_calls};
use crate::support::{Files, buffered_options, key, read_files};

const KEY_COUNT: u64 = 200;

/// Creates a closed store of several tables, in which every key has `value`.
fn create_closed_store(path: &Path, value: &str) {
    let db = Db::open(path, Options::default().table_bytes(1 << 10)).unwrap();
    db.ingest((0..KEY_COUNT).map(|number| (key(number), value))).unwrap();
    db.close().unwrap();
}

/// Asserts that the store at `path` is valid and holds `key_count` keys, all with `value`.
fn assert_store_holds(path: &Path, key_count: u64, value: &str) {
    let report = tamis::verify(path, Options::default()).unwrap();
    assert!(report.is_sound(), "{report:?}");
    let db = Db::open(path, Options::default().read_only(true)).unwrap();
    let values: Vec<_> = db.iter().map(|entry| entry.unwrap().1).collect();
    assert_eq!(values.len() as u64, key_count);
    assert_eq!(values.iter().find(|found| **found != value), None);
}

/// A temporary directory with a closed store at `other/store`, which no test may modify.
struct Sandbox {
    root: TempDir,
    other_files: Files,
}

impl Sandbox {
    fn new() -> Self {
        let root = tempfile::tempdir().unwrap();
        create_closed_store(&root.path().join("other/store"), "other");
        Self { other_files: read_files(&root.path().join("other/store")), root }
    }

    fn join(&self, path: &str) -> PathBuf {
        self.root.path().join(path)
    }

    fn assert_other_store_unmodified(&self, path: &str) {
        assert!(read_files(&self.join(path)) == self.other_files, "the other store was modified");
    }

    /// Returns options that call [`swap_directory`] before the first call matching `predicate`.
    fn swap_at_first_call(&self, predicate: fn(&Request) -> bool, path: &'static str) -> Options {
        let (root, once) = (self.root.path().to_owned(), Once::new());
        intercept_calls(Options::default(), OsFileSystem, move |request| {
            if predicate(&request) {
                once.call_once(|| swap_directory(&root, path));
            }
            Ok(())
        })
    }
}

/// Renames `path` to `moved`, and the other store to `path`.
fn swap_directory(root: &Path, path: &str) {
    fs::rename(root.join(path), root.join("moved")).unwrap();
    fs::rename(root.join("other/store"), root.join(path)).unwrap();
}

/// Opens a writer at `path`, calls `redirect_path`, and runs each operation that touches files.
/// `final_path` is where `redirect_path` leaves the writer's directory.
fn check_writer(sandbox: &Sandbox, path: &str, final_path: &str, redirect_path: impl FnOnce()) {
    create_closed_store(&sandbox.join(path), "own");
    let db = Db::open(sandbox.join(path), Options::default()).unwrap();
    db.put(key(0), "own").unwrap();
    redirect_path();
    db.put(key(KEY_COUNT), "own").unwrap();
    db.flush().unwrap();
    db.ingest([(key(1), "own"), (key(KEY_COUNT + 1), "own")]).unwrap();
    db.compact().unwrap();
    db.rebuild_filters().unwrap();
    db.put(key(KEY_COUNT + 2), "own").unwrap();
    db.checkpoint(sandbox.join("checkpoint")).unwrap();
    db.close().unwrap();
    sandbox.assert_other_store_unmodified(path);
    assert_store_holds(&sandbox.join(final_path), KEY_COUNT + 3, "own");
    assert_store_holds(&sandbox.join("checkpoint"), KEY_COUNT + 3, "own");
}

#[test]
fn writer_is_unaffected_by_directory_rename() {
    let sandbox = Sandbox::new();
    check_writer(&sandbox, "store", "moved", || swap_directory(sandbox.root.path(), "store"));
}

#[test]
fn writer_is_unaffected_by_parent_rename() {
    let sandbox = Sandbox::new();
    check_writer(&sandbox, "parent/store", "moved/store", || {
        fs::rename(sandbox.join("parent"), sandbox.join("moved")).unwrap();
        fs::rename(sandbox.join("other"), sandbox.join("parent")).unwrap();
    });
}

#[test]
fn writer_is_unaffected_by_symlink_retargeting() {
    let sandbox = Sandbox::new();
    fs::create_dir(sandbox.join("store")).unwrap();
    symlink("store", sandbox.join("current")).unwrap();
    check_writer(&sandbox, "current", "store", || {
        fs::remove_file(sandbox.join("current")).unwrap();
        symlink("other/store", sandbox.join("current")).unwrap();
    });
}

#[test]
fn checkpoint_is_unaffected_by_destination_rename() {
    let sandbox = Sandbox::new();
    create_closed_store(&sandbox.join("store"), "own");
    let options = sandbox.swap_at_first_call(|request| request.call == Call::HardLink, "copy");
    Db::open(sandbox.join("store"), options).unwrap().checkpoint(sandbox.join("copy")).unwrap();
    sandbox.assert_other_store_unmodified("copy");
    assert_store_holds(&sandbox.join("moved"), KEY_COUNT, "own");
}

#[test]
fn salvage_is_unaffected_by_destination_rename() {
    let sandbox = Sandbox::new();
    create_closed_store(&sandbox.join("store"), "own");
    let options =
        sandbox.swap_at_first_call(|request| request.matches_call(Call::Create, ".table"), "copy");
    let result = tamis::salvage(sandbox.join("store"), sandbox.join("copy"), options);
    sandbox.assert_other_store_unmodified("copy");
    result.unwrap();
    assert_store_holds(&sandbox.join("moved"), KEY_COUNT, "own");
}

#[test]
fn salvage_is_unaffected_by_source_rename() {
    let sandbox = Sandbox::new();
    create_closed_store(&sandbox.join("store"), "own");
    let options =
        sandbox.swap_at_first_call(|request| request.matches_call(Call::Map, ".table"), "store");
    let report = tamis::salvage(sandbox.join("store"), sandbox.join("copy"), options).unwrap();
    assert!(report.damage.is_empty(), "{report:?}");
    sandbox.assert_other_store_unmodified("store");
    assert_store_holds(&sandbox.join("copy"), KEY_COUNT, "own");
}

#[test]
fn read_only_store_is_unaffected_by_rename_during_open() {
    let sandbox = Sandbox::new();
    create_closed_store(&sandbox.join("store"), "own");
    let options =
        sandbox.swap_at_first_call(|request| request.matches_call(Call::Map, ".table"), "store");
    let db = Db::open(sandbox.join("store"), options.read_only(true)).unwrap();
    assert_eq!(db.get(key(0)).unwrap().unwrap(), "own");
    db.checkpoint(sandbox.join("copy")).unwrap();
    sandbox.assert_other_store_unmodified("store");
    assert_store_holds(&sandbox.join("copy"), KEY_COUNT, "own");
}

/// Opens a store, writes one key and removes the directory.
fn open_and_remove_directory(options: Options) -> Db {
    let dir = tempfile::tempdir().unwrap();
    let db = Db::open(&dir, options).unwrap();
    db.put("before", "").and_then(|()| db.settle()).unwrap();
    dir.close().unwrap();
    db
}

#[test]
fn synced_put_fails_after_directory_removal() {
    let db = open_and_remove_directory(Options::default());
    assert_matches!(db.put("after", ""), Err(Error::Io { .. } | Error::Halted(_)));
    assert!(db.contains_key("before").unwrap());
}

#[test]
fn sync_fails_after_directory_removal() {
    let db = open_and_remove_directory(buffered_options());
    assert_matches!(db.sync(), Err(Error::Io { .. } | Error::Halted(_)));
}

#[test]
fn second_writer_is_rejected_after_lock_file_removal() {
    let dir = tempfile::tempdir().unwrap();
    let first = Db::open(&dir, Options::default()).unwrap();
    fs::remove_file(dir.path().join("LOCK")).unwrap();
    assert_matches!(Db::open(&dir, Options::default()).map(drop), Err(Error::Locked { .. }));
    first.put("key", "value").unwrap();
    first.close().unwrap();
    assert!(Db::open(&dir, Options::default()).unwrap().contains_key("key").unwrap());
}

/// Version 0.1 takes only an `flock` on `LOCK`.
#[test]
fn writer_and_flock_on_lock_file_exclude_each_other() {
    let dir = tempfile::tempdir().unwrap();
    let db = Db::open(&dir, Options::default()).unwrap();
    let lock_file = File::open(dir.path().join("LOCK")).unwrap();
    assert_matches!(lock_file.try_lock(), Err(TryLockError::WouldBlock));
    db.close().unwrap();
    lock_file.try_lock().unwrap();
    assert_matches!(Db::open(&dir, Options::default()).map(drop), Err(Error::Locked { .. }));
    lock_file.unlock().unwrap();
    Db::open(&dir, Options::default()).unwrap().close().unwrap();
}

#[test]
fn writer_never_replaces_manifest_restored_into_its_directory() {
    for has_flushed in [false, true] {
        let sandbox = Sandbox::new();
        let path = sandbox.join("store");
        create_closed_store(&path, "own");
        let db = Db::open(&path, Options::default()).unwrap();
        if has_flushed {
            db.put(key(0), "own").and_then(|()| db.flush()).and_then(|()| db.settle()).unwrap();
        }
        read_files(&path).keys().for_each(|name| fs::remove_file(path.join(name)).unwrap());
        for (name, bytes) in &sandbox.other_files {
            fs::write(path.join(name), bytes).unwrap();
        }
        let result = if has_flushed { db.close() } else { { db }.put(key(0), "own") };
        let message = result.unwrap_err().to_string();
        assert!(message.contains("another program has replaced"), "{message}");
        assert_store_holds(&path, KEY_COUNT, "other");
    }
}
