//! The directories that `Db::open` rejects, and the files that it preserves.

use std::assert_matches;

use tamis::{CompactionStyle, Db, Error, Options};
use tamis_tests::disk::{Call, Disk, Image};

use crate::support::recovery::record_images;
use crate::support::{
    Files, STORE_PATH, buffered_options, close_with_log, key, put_all, read_files, with_disk,
    write_files,
};

/// A closed store with a table and a log.
fn create_small_store() -> Files {
    let disk = Disk::default();
    let db = Db::open(STORE_PATH, with_disk(&disk, &buffered_options())).unwrap();
    put_all(&db, &db, (0..100).map(key));
    db.flush().unwrap();
    db.put("logged", "").unwrap();
    assert!(db.contains_key(key(0)).unwrap());
    close_with_log(db, &disk)
}

/// Returns the error from opening a directory with `files`, and asserts that they are unmodified.
fn get_open_error(files: &Files) -> Error {
    let dir = write_files(files);
    let error = Db::open(&dir, Options::default()).map(drop).unwrap_err();
    assert!(read_files(dir.path()) == *files, "{error}");
    error
}

#[test]
fn second_writer_is_rejected_until_first_closes() {
    let dir = tempfile::tempdir().unwrap();
    let first = Db::open(&dir, Options::default()).unwrap();
    let error = Db::open(&dir, Options::default()).map(drop).unwrap_err();
    assert!(error.to_string().contains("locked by another writer"), "{error}");
    let handle = first.clone();
    first.close().unwrap();
    Db::open(&dir, Options::default()).unwrap().put("k", "v").unwrap();
    assert_matches!(handle.put("k", "stale"), Err(Error::Closed));
}

#[test]
fn foreign_directory_is_rejected_unmodified() {
    let other_engine = ["LOCK", "CURRENT", "MANIFEST-000004", "000003.log"];
    for names in [
        &["notes.txt"][..],
        &["MANIFEST", "setup.py"],
        &["LOCK", "MANIFEST", "1.vlog"],
        &other_engine,
    ] {
        let files = names.iter().map(|name| ((*name).into(), b"unrelated".into())).collect();
        assert_matches!(get_open_error(&files), Error::NotAStore { .. });
    }
}

#[test]
fn missing_manifest_is_an_error() {
    let mut files = create_small_store();
    files.remove("MANIFEST");
    assert_matches!(get_open_error(&files), Error::MissingManifest { .. });
}

#[test]
fn stale_manifest_is_rejected_without_deleting_files() {
    let later_writes: [fn(&Db); 3] = [
        |db| db.put("in a log", "").unwrap(),
        |db| db.put("flushed", "").and_then(|()| db.flush()).unwrap(),
        |db| db.ingest([("ingested", "")]).unwrap(),
    ];
    for write in later_writes {
        let disk = Disk::from(Image::from_files(STORE_PATH, &create_small_store()));
        let db = Db::open(
            STORE_PATH,
            with_disk(&disk, &buffered_options().compaction(CompactionStyle::Tiered)),
        )
        .unwrap();
        let older = disk.image().read_files(STORE_PATH).remove_entry("MANIFEST");
        write(&db);
        let mut files = disk.image().read_files(STORE_PATH);
        files.extend(older);
        let error = get_open_error(&files);
        assert_matches!(error, Error::Corrupt { path, .. } if path.ends_with("MANIFEST"));

        let (dir, salvaged) = (write_files(&files), tempfile::tempdir().unwrap());
        let error = Db::open(&dir, buffered_options().read_only(true)).map(drop).unwrap_err();
        assert_matches!(error, Error::Corrupt { path, .. } if path.ends_with("MANIFEST"));
        assert!(
            tamis::verify(&dir, buffered_options()).unwrap().damage[0].path.ends_with("MANIFEST")
        );
        let report = tamis::salvage(&dir, &salvaged, buffered_options()).unwrap();
        assert_eq!((report.entries, report.doubts.len()), (102, 1));
    }
}

/// Returns a store's files with `edit` applied to the file `name`, and its checksum recomputed.
fn edit_document(name: &str, edit: impl FnOnce(&mut Vec<u8>)) -> Files {
    let mut files = create_small_store();
    files.insert("LOCK".into(), Vec::new());
    let document = files.get_mut(name).unwrap();
    document.truncate(document.len() - 4);
    edit(document);
    document.extend(crc32fast::hash(document).to_le_bytes());
    files
}

fn replace_in_document(name: &str, valid: &str, invalid: &str) -> Files {
    edit_document(name, |document| {
        let text = str::from_utf8(document).unwrap();
        assert!(text.contains(valid), "{text}");
        *document = text.replace(valid, invalid).into();
    })
}

#[test]
fn newer_format_is_rejected_with_its_version() {
    let files = edit_document("MANIFEST", |manifest| manifest[8] = 200);
    let error = get_open_error(&files);
    assert!(error.to_string().contains("version 200"), "{error}");
    assert_matches!(error, Error::NewerFormat { found: 200, supported: 2, .. });
}

#[test]
fn manifest_with_invalid_fields_is_rejected() {
    for (valid, invalid) in [
        (r#""next_file":"#, r#""next_file":1000000000000000000"#),
        (r#""number":"#, r#""number":9"#),
        (r#""next_keyspace":1"#, r#""next_keyspace":0"#),
        (r#""bits_per_key":"#, r#""bits_per_key":-"#),
        (r#""prefix_length":"auto""#, r#""prefix_length":{"fixed":0}"#),
    ] {
        let error = get_open_error(&replace_in_document("MANIFEST", valid, invalid));
        assert!(
            matches!(&error, Error::Corrupt { path, .. } if path.ends_with("MANIFEST")),
            "{error}"
        );
    }
}

#[test]
fn invalid_weights_are_ignored() {
    for (valid, invalid) in [(r#""mix":"#, r#""mix":-"#), (r#""ranges":["#, r#""ranges":[1e300,"#)]
    {
        let db = Db::open(
            write_files(&replace_in_document("WEIGHTS", valid, invalid)).path(),
            buffered_options().read_only(true),
        )
        .unwrap();
        db.rebalance().unwrap();
        assert!(db.stats().runs[0].bits_per_key > 5.0);
    }
}

#[test]
fn open_removes_only_orphaned_and_temporary_files() {
    let mut files = create_small_store();
    let orphans = [
        "00000900.filter",
        "00000901.prefix",
        "00000902.table.tmp",
        "00000904.log",
        "MANIFEST.tmp",
    ];
    let unrelated_files = ["00000903.table", "notes.txt"];
    files.extend(orphans.iter().chain(&unrelated_files).map(|name| ((*name).into(), b"?".into())));
    let dir = write_files(&files);
    let db = Db::open(&dir, Options::default()).unwrap();
    assert_eq!(db.iter().count(), 101);
    db.close().unwrap();
    let remaining = read_files(dir.path());
    assert!(!orphans.iter().any(|name| remaining.contains_key(*name)));
    assert!(unrelated_files.iter().all(|name| remaining.contains_key(*name)));
}

#[test]
fn read_only_store_makes_no_mutating_call() {
    let mut files = create_small_store();
    files.retain(|name, _| !name.ends_with(".filter"));
    let disk = Disk::from(Image::from_files(STORE_PATH, &files));
    let calls = record_images(&disk);
    let options = with_disk(&disk, &Options::default().read_only(true).keyed_hash(true));
    let db = Db::open(STORE_PATH, options.clone()).unwrap();
    assert!(db.contains_key(key(7)).unwrap() && db.contains_key("logged").unwrap());
    assert_matches!(db.put("k", "v"), Err(Error::ReadOnly));
    assert_matches!(db.compact(), Err(Error::ReadOnly));
    db.rebalance().unwrap();
    db.close().unwrap();
    assert_matches!(Db::open("/absent", options), Err(Error::NoStore { .. }));
    assert_eq!(calls.lock().iter().map(|((call, _), _)| *call).collect::<Vec<Call>>(), []);
}
