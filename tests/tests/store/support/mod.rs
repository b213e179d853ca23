//! Shared test helpers.

pub mod blocking;
pub mod child;
pub mod clock;
pub mod expiring;
pub mod heap;
pub mod intercept;
pub mod option_sets;
pub mod range_delete;
pub mod reading;
pub mod recovery;
pub mod scanning;
pub mod script;
pub mod test_store;

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use parking_lot::Mutex;
use tamis::hooks::Event;
use tamis::{Batch, Db, Durability, Keyspace, Options};
use tamis_tests::disk::Disk;

/// The store's directory on a simulated disk.
pub const STORE_PATH: &str = "/store";

/// The error code for "too many open files".
pub const EMFILE: i32 = 24;

pub type Entries = BTreeMap<Vec<u8>, Vec<u8>>;
/// The entries of each keyspace.
pub type StoreContents = BTreeMap<String, Entries>;
/// The bytes of each file.
pub type Files = BTreeMap<String, Vec<u8>>;

/// Whether `TAMIS_FULL` is set.
pub fn is_full_run() -> bool {
    std::env::var_os("TAMIS_FULL").is_some()
}

/// Returns `full` in a full run, and `quick` otherwise.
pub fn select_size<T>(quick: T, full: T) -> T {
    if is_full_run() { full } else { quick }
}

pub fn with_disk(disk: &Disk, options: &Options) -> Options {
    options.clone().file_system(Arc::new(disk.clone()))
}

pub fn buffered_options() -> Options {
    Options::default().durability(Durability::Buffered)
}

/// Creates a store on a new simulated disk.
pub fn create_store(options: &Options) -> Db {
    Db::open(STORE_PATH, with_disk(&Disk::default(), options)).unwrap()
}

/// Formats a key whose byte order is the numeric order of `number`.
pub fn key(number: u64) -> Vec<u8> {
    format!("key{number:010}").into_bytes()
}

/// Writes the keys as one batch, each with itself as its value.
pub fn put_all(keyspace: &Keyspace, db: &Db, keys: impl IntoIterator<Item = Vec<u8>>) {
    let mut batch = Batch::new();
    keys.into_iter().for_each(|key| batch.put_in(keyspace, &key, &key));
    db.write(batch).unwrap();
}

/// Adds a listener to `options`, and returns the list to which it appends events.
pub fn record_events(options: Options) -> (Options, Arc<Mutex<Vec<Event>>>) {
    let events = Arc::new(Mutex::new(Vec::new()));
    let recorded = events.clone();
    (options.listener(move |event: &Event| recorded.lock().push(event.clone())), events)
}

/// Closes the store on `disk` and returns a copy with every file type: a checkpoint, which keeps
/// the log that `close` would flush, plus the `WEIGHTS` file that only `close` writes.
pub fn close_with_log(db: Db, disk: &Disk) -> Files {
    db.checkpoint("/copy").unwrap();
    db.close().unwrap();
    let mut files = disk.image().read_files("/copy");
    files.extend(disk.image().read_files(STORE_PATH).remove_entry("WEIGHTS"));
    files
}

/// Returns the store's file names, except the commit marker, whose name changes with each edit.
pub fn list_data_files(disk: &Disk) -> Vec<String> {
    let names = disk.image().read_files(STORE_PATH).into_keys();
    names.filter(|name| !name.ends_with(".commit")).collect()
}

pub fn read_files(dir: &Path) -> Files {
    let read = |entry: std::fs::DirEntry| {
        (entry.file_name().into_string().unwrap(), std::fs::read(entry.path()).unwrap())
    };
    dir.read_dir().unwrap().map(|entry| read(entry.unwrap())).collect()
}

/// Writes `files` to a new temporary directory.
pub fn write_files(files: &Files) -> tempfile::TempDir {
    let dir = tempfile::tempdir().unwrap();
    files.iter().for_each(|(name, bytes)| std::fs::write(dir.path().join(name), bytes).unwrap());
    dir
}

/// Prints its description if it is dropped during a panic.
pub struct FailureContext(pub String);

impl Drop for FailureContext {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("failure context: {}", self.0);
        }
    }
}
