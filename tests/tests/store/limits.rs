//! Keys and values at the size limits.

use std::assert_matches;

use tamis::{Batch, Compression, Db, Error, MAX_KEY_BYTES, MAX_VALUE_BYTES};
use tamis_tests::disk::Disk;

use crate::support::reading::read_contents;
use crate::support::{
    Entries, STORE_PATH, buffered_options, list_data_files, select_size, with_disk,
};

/// Reads `entries` back from the memtable, a flushed table and a compacted table.
fn check_round_trip(entries: &Entries, compression: Compression) {
    let (dir, options) =
        (tempfile::tempdir().unwrap(), buffered_options().compression(compression));
    let keys: Vec<_> = entries.keys().cloned().collect();
    let check = |db: &Db| assert!(read_contents(db, &keys).values().eq([entries]));
    let db = Db::open(&dir, options.clone()).unwrap();
    entries.iter().for_each(|(key, value)| db.put(key, value).unwrap());
    check(&db);
    db.close().unwrap();
    for action in [Db::flush, Db::compact] {
        let db = Db::open(&dir, options.clone()).unwrap();
        check(&db);
        action(&db).unwrap();
        check(&db);
    }
    assert!(tamis::verify(&dir, options).unwrap().is_sound());
}

/// One below, at and one above each power of two up to `max_size`.
fn generate_boundary_sizes(max_size: usize) -> impl Iterator<Item = usize> {
    let powers = (0..=max_size.next_power_of_two().ilog2()).map(|power| 1 << power);
    powers.flat_map(|size| size - 1..=size + 1).filter(move |size| *size <= max_size)
}

#[test]
fn keys_and_values_round_trip_at_every_size_boundary() {
    let keys =
        generate_boundary_sizes(MAX_KEY_BYTES).map(|bytes| (vec![0xc3; bytes], vec![1; bytes % 5]));
    let values = generate_boundary_sizes(1 << 21).map(|bytes| {
        (bytes.to_string().into_bytes(), (0..bytes).map(|offset| (offset % 251) as u8).collect())
    });
    let entries = keys.chain(values).collect();
    check_round_trip(&entries, Compression::None);
    check_round_trip(&entries, Compression::Lz4);
}

#[test]
fn largest_entry_round_trips() {
    let mut value = vec![7; select_size(16 << 20, MAX_VALUE_BYTES)];
    value
        .iter_mut()
        .step_by(4_099)
        .zip((0..=255).cycle())
        .for_each(|(byte, marker)| *byte = marker);
    let entries = [(vec![0xff; MAX_KEY_BYTES], value), (vec![], vec![])].into();
    check_round_trip(&entries, Compression::None);
    check_round_trip(&entries, Compression::Lz4);
}

#[test]
fn oversized_writes_are_rejected_before_any_io() {
    let disk = Disk::default();
    let db = Db::open(STORE_PATH, with_disk(&disk, &buffered_options())).unwrap();
    db.settle().unwrap();
    let (before, names_before) = (disk.image().read_files(STORE_PATH), list_data_files(&disk));
    let oversized_value = vec![0; MAX_VALUE_BYTES + 1];
    let oversized_key = &oversized_value[..=MAX_KEY_BYTES];
    for (key, value, parameter) in
        [(oversized_key, &b""[..], "key"), (b"", &oversized_value, "value")]
    {
        let (mut batch, mut transaction) = (Batch::new(), db.transaction());
        batch.put("fits", "");
        batch.put(key, value);
        transaction.put(key, value);
        for result in [
            db.put(key, value),
            db.write(batch),
            db.insert_if_absent(key, value).map(drop),
            transaction.commit(),
        ] {
            assert_matches!(result, Err(Error::TooLarge { what, .. }) if what == parameter);
        }
    }
    assert_matches!(db.delete(oversized_key), Err(Error::TooLarge { .. }));
    assert!(disk.image().read_files(STORE_PATH) == before);
    // An ingestion streams its input, so it must remove the files that it has already written.
    assert_matches!(
        db.ingest([(&b""[..], &b""[..]), (b"b", &oversized_value)]),
        Err(Error::TooLarge { .. })
    );
    assert_matches!(db.ingest([("b", ""), ("a", "")]), Err(Error::InvalidArgument(_)));
    assert_eq!(list_data_files(&disk), names_before);
    assert!(db.get(oversized_key).unwrap().is_none() && db.iter().next().is_none());
    db.put("still", "writable").unwrap();
}
