//! A few large runs are merged only for readers.

use tamis::{Db, KeyspaceOptions};

use crate::support::{buffered_options, create_store, key};

/// A store of two overlapping runs of 18 MB each, which has not been read.
fn create_unread_store() -> Db {
    let db = create_store(&buffered_options());
    for parity in 0..2 {
        db.ingest((0..9_000).map(|number| (key(2 * number + parity), [7; 2000]))).unwrap();
    }
    db.settle().unwrap();
    assert_eq!(db.stats().runs.len(), 2);
    db
}

#[test]
fn reads_start_a_deferred_merge() {
    let db = create_unread_store();
    (0..2048).for_each(|number| assert!(db.contains_key(key(number)).unwrap()));
    db.settle().unwrap();
    assert_eq!((db.stats().runs.len(), db.iter().count()), (1, 18_000));
}

#[test]
fn settle_for_reads_runs_a_deferred_merge() {
    let db = create_unread_store();
    db.settle_for_reads().unwrap();
    assert_eq!((db.stats().runs.len(), db.iter().count()), (1, 18_000));
}

#[test]
fn small_merges_of_many_keyspaces_are_deferred_together() {
    let db = create_store(&buffered_options().write_buffer_bytes(32 << 20));
    let create = |index: u32| db.create_keyspace(&index.to_string(), KeyspaceOptions::default());
    let keyspaces: Vec<_> = (0..4).map(|index| create(index).unwrap()).collect();
    for parity in 0..2 {
        for (keyspace, number) in keyspaces.iter().flat_map(|k| (0..2_500).map(move |n| (k, n))) {
            keyspace.put(key(2 * number + parity), [7; 2000]).unwrap();
        }
        db.flush().unwrap();
    }
    db.settle().unwrap();
    assert_eq!(db.stats().runs.len(), 8);
    db.settle_for_reads().unwrap();
    assert_eq!(db.stats().runs.len(), 4);
}

#[test]
fn runs_with_a_small_share_are_merged_for_a_scan_but_not_for_lookups() {
    let db = create_store(&buffered_options());
    for (remainder, key_count) in [(0, 60_000), (1, 9_000), (2, 9_000)] {
        db.ingest((0..key_count).map(|number| (key(3 * number + remainder), [7; 2000]))).unwrap();
    }
    (0..2048).for_each(|number| assert!(db.contains_key(key(number)).unwrap()));
    db.settle().unwrap();
    assert_eq!(db.stats().runs.len(), 3);
    assert_eq!(db.iter().count(), 78_000);
    db.settle().unwrap();
    assert_eq!(db.stats().runs.len(), 2);
}
