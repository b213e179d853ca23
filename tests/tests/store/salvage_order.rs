//! Salvage without a manifest orders an ingestion after the writes that were made while it ran.

use std::path::Path;

use tamis::fs::FileSystem;
use tamis::{CompactionStyle, Db};
use tamis_tests::disk::{Disk, Image};

use crate::support::reading::read_contents;
use crate::support::{FailureContext, STORE_PATH, buffered_options, key, with_disk};

const INGESTED_KEYS: std::ops::Range<u64> = 0..100;

/// Ingests `INGESTED_KEYS`. Halfway through, writes 20,000 keys that include them, so that their
/// run is too large to be compacted with the ingested one.
fn ingest_with_concurrent_writes(disk: &Disk, should_flush: bool) -> Db {
    let options = buffered_options().compaction(CompactionStyle::Leveled).table_bytes(1 << 10);
    let db = Db::open(STORE_PATH, with_disk(disk, &options)).unwrap();
    let entries = INGESTED_KEYS.map(|number| {
        if number == INGESTED_KEYS.end / 2 {
            (0..20_000).for_each(|number| db.put(key(number), "older").unwrap());
            if should_flush {
                db.flush().unwrap();
            }
        }
        (key(number), "ingested")
    });
    db.ingest(entries).unwrap();
    db.settle().unwrap();
    assert_eq!(db.get(key(0)).unwrap().unwrap(), "ingested");
    db
}

/// Asserts that salvaging `dir` without its manifest gives the contents of `db`.
fn check_salvage(db: &Db, image: Image, dir: &str) {
    let disk = Disk::from(image);
    disk.remove(&Path::new(dir).join("MANIFEST")).unwrap();
    let options = with_disk(&disk, &buffered_options());
    tamis::salvage(dir, "/salvaged", options.clone()).unwrap();
    let salvaged = Db::open("/salvaged", options).unwrap();
    assert_eq!(salvaged.get(key(0)).unwrap().unwrap(), "ingested");
    assert!(read_contents(&salvaged, &[]) == read_contents(db, &[]));
}

#[test]
fn ingested_value_shadows_concurrent_write() {
    for should_flush in [false, true] {
        let _context = FailureContext(format!("should_flush: {should_flush}"));
        let disk = Disk::default();
        let db = ingest_with_concurrent_writes(&disk, should_flush);
        check_salvage(&db, disk.image(), STORE_PATH);
        db.put(key(1), "newer").unwrap();
        check_salvage(&db, disk.image(), STORE_PATH);
    }
}

#[test]
fn ingestion_order_is_preserved_by_later_compactions() {
    // Disjoint keys let a compaction move the ingested table. Overlapping keys make it rewrite it.
    for first_key in [30_000, 1] {
        let _context = FailureContext(format!("later keys from {first_key}"));
        let disk = Disk::default();
        let db = ingest_with_concurrent_writes(&disk, false);
        (first_key..first_key + 200).for_each(|number| db.put(key(number), "newer").unwrap());
        db.flush().and_then(|()| db.settle()).unwrap();
        assert_eq!(db.stats().runs.len(), 2, "the compaction must exclude only the oldest run");
        check_salvage(&db, disk.image(), STORE_PATH);
        db.compact().and_then(|()| db.settle()).unwrap();
        check_salvage(&db, disk.image(), STORE_PATH);
    }
}

#[test]
fn ingestion_order_is_preserved_by_checkpoint_and_reopen() {
    let disk = Disk::default();
    let db = ingest_with_concurrent_writes(&disk, false);
    db.checkpoint("/copy").unwrap();
    check_salvage(&db, disk.image(), "/copy");
    db.close().unwrap();
    let db = Db::open(STORE_PATH, with_disk(&disk, &buffered_options())).unwrap();
    check_salvage(&db, disk.image(), STORE_PATH);
}
