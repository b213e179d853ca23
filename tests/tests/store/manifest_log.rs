//! The manifest as a snapshot followed by a log of edits.

use std::assert_matches;

use rand::prelude::*;
use tamis::{CompactionStyle, Db, Error, KeyspaceOptions, Options};
use tamis_tests::disk::{CrashOutcome, Disk, Image};
use tamis_tests::manifest::{read_version, split_records};

use crate::support::reading::read_contents;
use crate::support::test_store::TestStore;
use crate::support::{
    FailureContext, Files, STORE_PATH, buffered_options, key, put_all, select_size, with_disk,
};

/// Commits one edit of each type. The last is an ingestion, whose data no log holds.
fn commit_edits(disk: &Disk) -> Db {
    let options = with_disk(disk, &buffered_options().compaction(CompactionStyle::Tiered));
    let db = Db::open(STORE_PATH, options).unwrap();
    let second = db.create_keyspace("second", KeyspaceOptions::default()).unwrap();
    db.create_keyspace("dropped", KeyspaceOptions::default()).unwrap();
    put_all(&db, &db, (0..20).map(key));
    put_all(&second, &db, (0..10).map(key));
    db.flush().unwrap();
    db.delete(key(1)).and_then(|()| db.compact()).unwrap();
    db.drop_keyspace("dropped").unwrap();
    db.ingest([(key(2), "ingested")]).and_then(|()| db.settle()).unwrap();
    db
}

/// Returns the files of a store that was not closed.
fn create_store_with_edits() -> TestStore {
    let disk = Disk::default();
    let db = commit_edits(&disk);
    let files = disk.image().read_files(STORE_PATH);
    assert!(parse_records(&files).len() > 1, "the manifest has no edits");
    TestStore { files, contents: read_contents(&db, &[]), keys: (0..21).map(key).collect() }
}

fn parse_records(files: &Files) -> Vec<serde_json::Value> {
    let records = split_records(&files["MANIFEST"]).unwrap();
    records.into_iter().map(|record| serde_json::from_slice(record).unwrap()).collect()
}

/// Returns the edit count in the name of each commit marker.
fn list_commit_markers(files: &Files) -> Vec<u64> {
    files.keys().filter_map(|name| name.strip_suffix(".commit")?.parse().ok()).collect()
}

#[test]
fn commit_marker_names_durable_edit_count() {
    let files = create_store_with_edits().files;
    let records = parse_records(&files);
    let edit_count = records[0]["edit_count"].as_u64().unwrap() + records.len() as u64 - 1;
    assert_eq!(list_commit_markers(&files), [edit_count]);
    assert_eq!(files[&format!("{edit_count:08}.commit")], b"");
}

#[test]
fn clean_close_leaves_single_snapshot_record() {
    let disk = Disk::default();
    commit_edits(&disk).close().unwrap();
    let files = disk.image().read_files(STORE_PATH);
    assert!(files["MANIFEST"].starts_with(b"TAMISDOC"));
    assert_eq!(read_version(&files["MANIFEST"]), 2);
    let [snapshot] = &parse_records(&files)[..] else { panic!("expected one record") };
    assert!(snapshot["edit_count"].is_u64() && snapshot["next_run"].is_u64(), "{snapshot}");
    assert!(snapshot["keyspaces"][0]["runs"][0]["id"].is_u64(), "{snapshot}");
    assert!(list_commit_markers(&files).is_empty());
}

#[test]
fn only_manifest_and_logs_have_version_2() {
    let disk = Disk::default();
    let db = commit_edits(&disk);
    db.put("logged", "").unwrap();
    db.get(key(1)).unwrap();
    let files = crate::support::close_with_log(db, &disk);
    for (suffix, version) in [("MANIFEST", 2), (".log", 2), (".filter", 1), ("WEIGHTS", 1)] {
        let (name, bytes) = files.iter().find(|(name, _)| name.ends_with(suffix)).unwrap();
        assert_eq!(read_version(bytes), version, "{name}");
    }
}

#[test]
fn bit_flip_in_manifest_with_edits_is_reported() {
    let store = create_store_with_edits();
    let manifest = &store.files["MANIFEST"];
    for offset in 0..manifest.len() {
        let _context = FailureContext(format!("flipped at {offset} of {}", manifest.len()));
        let mut bytes = manifest.clone();
        bytes[offset] ^= 1 << (offset % 8);
        store.check_simulated("MANIFEST", Some(bytes), offset % select_size(97, 7) == 0);
    }
}

#[test]
fn truncation_of_manifest_with_edits_is_reported() {
    let store = create_store_with_edits();
    let manifest = &store.files["MANIFEST"];
    for length in 0..manifest.len() {
        let _context = FailureContext(format!("truncated to {length} of {}", manifest.len()));
        let bytes = manifest[..length].to_vec();
        store.check_simulated("MANIFEST", Some(bytes), length % select_size(97, 7) == 0);
    }
}

#[test]
fn corrupt_last_edit_is_reported_after_power_loss() {
    let disk = Disk::default();
    let db = Db::open(STORE_PATH, with_disk(&disk, &Options::default())).unwrap();
    db.put("logged", "").unwrap();
    db.create_keyspace("second", KeyspaceOptions::default()).unwrap().put("key", "").unwrap();
    let outcome = CrashOutcome::Dropped;
    let image = disk.image().after_power_loss(outcome, outcome, &mut StdRng::seed_from_u64(1));
    let mut files = image.read_files(STORE_PATH);
    *files.get_mut("MANIFEST").unwrap().last_mut().unwrap() ^= 1;
    let options = with_disk(&Image::from_files(STORE_PATH, &files).into(), &Options::default());
    assert_matches!(Db::open(STORE_PATH, options).map(drop), Err(Error::Corrupt { .. }));
}

/// A power loss during an append leaves such bytes after the edits that the marker counts.
#[test]
fn torn_edit_after_committed_ones_is_dropped() {
    let store = create_store_with_edits();
    let manifest = &store.files["MANIFEST"];
    let edit = split_records(manifest).unwrap().pop().unwrap();
    for suffix in [&[0; 100][..], &edit[..edit.len() / 2], edit, &[edit, b"????"].concat()] {
        let files = store.replace_file("MANIFEST", Some([manifest, suffix].concat()));
        let options = with_disk(&Image::from_files(STORE_PATH, &files).into(), &Options::default());
        let db = Db::open(STORE_PATH, options.clone()).unwrap();
        assert!(read_contents(&db, &store.keys) == store.contents);
        db.put("new", "").and_then(|()| db.close()).unwrap();
        assert!(tamis::verify(STORE_PATH, options).unwrap().is_sound());
    }
}
