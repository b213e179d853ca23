//! The manifest bytes that a commit writes depend on the change, not on the size of the store.

use tamis::{CompactionStyle, Db, KeyspaceOptions};
use tamis_tests::disk::Disk;

use crate::support::intercept::count_written_bytes;
use crate::support::{STORE_PATH, buffered_options, key};

/// Returns the manifest bytes written by a one-key flush after `populate`. It is a median, which
/// excludes the occasional flush that writes a snapshot.
fn measure_flush_bytes(populate: impl FnOnce(&Db)) -> usize {
    let options = buffered_options().compaction(CompactionStyle::Tiered).table_bytes(1);
    let (options, written_bytes) = count_written_bytes(options, Disk::default(), "MANIFEST");
    let db = Db::open(STORE_PATH, options).unwrap();
    populate(&db);
    db.settle().unwrap();
    let mut samples = [0, 1, 2, 3, 4].map(|number| {
        *written_bytes.lock() = 0;
        db.put(key(number), "").and_then(|()| db.flush()).and_then(|()| db.settle()).unwrap();
        *written_bytes.lock()
    });
    samples.sort_unstable();
    samples[samples.len() / 2]
}

#[test]
fn manifest_bytes_per_flush_do_not_grow_with_table_count() {
    let [small, large] = [10, 500].map(|table_count| {
        measure_flush_bytes(|db| {
            db.ingest((0..table_count).map(|number| (key(number), ""))).unwrap();
            assert_eq!(db.stats().runs[0].tables.len() as u64, table_count);
        })
    });
    assert!(large < small * 3 / 2, "{small} bytes with 10 tables, {large} with 500");
}

#[test]
fn manifest_bytes_per_flush_do_not_grow_with_keyspace_count() {
    let [small, large] = [2, 200].map(|keyspace_count| {
        measure_flush_bytes(|db| {
            for number in 0..keyspace_count {
                db.create_keyspace(&number.to_string(), KeyspaceOptions::default()).unwrap();
            }
        })
    });
    assert!(large < small * 3 / 2, "{small} bytes with 2 keyspaces, {large} with 200");
}
