//! Bulk ingestion: failing sources, write amplification and memory use.

use std::assert_matches;

use tamis::{Compression, Db, Error};
use tamis_tests::disk::Disk;

use crate::support::heap::HEAP;
use crate::support::intercept::count_written_bytes;
use crate::support::{
    STORE_PATH, buffered_options, child, create_store, key, list_data_files, with_disk,
};

#[derive(Debug)]
enum LoadError {
    Source { index: u64 },
    Store(Error),
}

impl From<Error> for LoadError {
    fn from(error: Error) -> Self {
        Self::Store(error)
    }
}

#[test]
fn try_ingest_with_source_error_stores_nothing() {
    let disk = Disk::default();
    let options = with_disk(&disk, &buffered_options().table_bytes(1 << 10));
    let db = Db::open(STORE_PATH, options.clone()).unwrap();
    db.ingest([(key(0), "old")]).and_then(|()| db.settle()).unwrap();
    let files = list_data_files(&disk);
    for error_index in [0, 1, 500, 999] {
        let entries = (0..1_000).map(|index| {
            assert!(index <= error_index, "the source was polled after its error");
            (index < error_index).then(|| (key(index), "new")).ok_or(LoadError::Source { index })
        });
        let result = db.try_ingest(entries);
        assert_matches!(result, Err(LoadError::Source { index }) if index == error_index);
        assert_eq!(db.get(key(0)).unwrap().unwrap(), "old");
        assert_eq!(list_data_files(&disk), files);
    }
    db.try_ingest([Ok::<_, LoadError>((key(1), "new"))]).unwrap();
    db.close().unwrap();
    let db = Db::open(STORE_PATH, options).unwrap();
    assert!(db.iter().map(|entry| entry.unwrap().1).eq(["old", "new"]));
}

#[test]
fn try_ingest_converts_store_errors() {
    let db = create_store(&buffered_options());
    let result = db.try_ingest([Ok(("b", "")), Ok(("a", ""))]);
    assert_matches!(result, Err(LoadError::Store(Error::InvalidArgument(_))));
    assert_eq!(db.iter().count(), 0);
}

#[test]
fn data_ingested_between_distant_keys_is_written_once() {
    const KEY_COUNT: u64 = 30_000;
    let options = buffered_options().table_bytes(128 << 10);
    let (options, written_bytes) = count_written_bytes(options, Disk::default(), ".table");
    let db = Db::open(STORE_PATH, options).unwrap();
    for number in [0, KEY_COUNT - 1] {
        db.put(key(number), "").unwrap();
    }
    db.flush().unwrap();
    db.ingest((1..KEY_COUNT - 1).map(|number| (key(number), [1; 100]))).unwrap();
    db.settle().unwrap();
    let stats = db.stats();
    assert_eq!((stats.runs.len(), db.iter().count() as u64), (1, KEY_COUNT));
    let amplification = *written_bytes.lock() as f64 / stats.table_bytes as f64;
    assert!(amplification <= 1.3, "write amplification {amplification:.2}, expected at most 1.3");
}

#[test]
fn ingesting_long_compressible_keys_uses_bounded_heap() {
    const KEY_COUNT: u64 = 100_000;
    child::run_isolated("", |dir| {
        let long_key = |number| [key(number), vec![b'x'; 1 << 10]].concat();
        let db = Db::open(dir, buffered_options().compression(Compression::Lz4)).unwrap();
        db.ingest((0..KEY_COUNT).map(|number| (long_key(number), ""))).unwrap();
        db.settle().unwrap();
        let peak_mib = HEAP.max_allocated() >> 20;
        assert!(
            peak_mib < 32,
            "peak heap of {peak_mib} MiB for 100 MiB of keys, expected under 32"
        );
        assert!(db.stats().runs[0].bits_per_key > 9.0);
        assert!((0..KEY_COUNT).step_by(97).all(|n| db.contains_key(long_key(n)).unwrap()));
    });
}
