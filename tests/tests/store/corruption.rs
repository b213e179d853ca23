//! Flips bits in, truncates, extends, swaps and removes each file of a closed store.

use std::assert_matches;
use std::path::Path;

use tamis::fs::FileSystem;
use tamis::hooks::Event;
use tamis::{Compression, Db, Error, KeyspaceOptions, Options};
use tamis_tests::disk::{Disk, Image};

use crate::support::option_sets::option_sets;
use crate::support::reading::read_contents;
use crate::support::recovery::record_images;
use crate::support::script::Script;
use crate::support::test_store::TestStore;
use crate::support::{
    FailureContext, Files, STORE_PATH, buffered_options, close_with_log, key, read_files,
    record_events, select_size, with_disk, write_files,
};

fn get_file_type(name: &str) -> &str {
    name.trim_start_matches(|c: char| c.is_ascii_digit())
}

/// Samples offsets at `stride`, and more densely in the header and footer.
fn sample_offsets(length: usize, stride: usize) -> impl Iterator<Item = usize> {
    let is_near_boundary = move |offset: usize| {
        offset.min(length - 1 - offset) < 48 && offset.is_multiple_of(stride / 8 + 1)
    };
    (0..length).filter(move |offset| offset % stride == 0 || is_near_boundary(*offset))
}

#[test]
fn bit_flip_never_returns_wrong_data() {
    let (store, mut case_count) = (TestStore::new(), 0);
    let mut file_types: Vec<_> = store.files.keys().map(|name| get_file_type(name)).collect();
    file_types.sort_unstable();
    file_types.dedup();
    assert_eq!(
        file_types,
        [".blob", ".deletes", ".filter", ".log", ".range", ".table", "MANIFEST", "WEIGHTS"]
    );
    for (name, bytes) in &store.files {
        for offset in sample_offsets(bytes.len(), select_size(61, 1)) {
            let _context = FailureContext(format!("{name} flipped at {offset}"));
            let mut bytes = bytes.clone();
            bytes[offset] ^= 1 << (case_count % 8);
            store.check_simulated(name, Some(bytes), case_count % 7 == 0);
            case_count += 1;
        }
    }
    println!("{case_count} flipped bytes in {} files", store.files.len());
}

#[test]
fn truncation_never_returns_wrong_data() {
    let (store, mut case_count) = (TestStore::new(), 0);
    for (name, bytes) in &store.files {
        for length in sample_offsets(bytes.len(), select_size(211, 1)) {
            let _context = FailureContext(format!("{name} truncated to {length}"));
            let truncated = Some(bytes[..length].to_vec());
            // Reading past the end of a real map would raise a signal.
            if case_count % 50 == 0 {
                let dir = write_files(&store.replace_file(name, truncated.clone()));
                store.check(dir.path(), buffered_options(), name);
            }
            store.check_simulated(name, truncated, case_count % 7 == 0);
            case_count += 1;
        }
    }
    println!("{case_count} truncations of {} files", store.files.len());
}

#[test]
fn missing_extended_or_swapped_file_never_returns_wrong_data() {
    let (store, other_store) = (TestStore::new(), TestStore::new());
    for (name, bytes) in store.files.iter().filter(|(name, _)| *name != "WEIGHTS") {
        let _context = FailureContext(name.clone());
        // A table need not have a range filter.
        if get_file_type(name) != ".range" {
            store.check_simulated(name, None, true);
        }
        // Trailing zeros are preallocated space in a log, and a torn edit in the manifest.
        if !matches!(get_file_type(name), ".log" | "MANIFEST") {
            store.check_simulated(name, Some([bytes, &[0; 100][..]].concat()), true);
        }
        let siblings = store.files.iter().filter(|(other, _)| *other != name);
        for (other, bytes) in siblings.chain(&other_store.files) {
            if get_file_type(other) == get_file_type(name) && name != "MANIFEST" {
                store.check_simulated(name, Some(bytes.clone()), false);
            }
        }
    }
}

#[test]
fn unusable_filter_is_reported_and_rebuilt() {
    let (store, other_store) = (TestStore::new(), TestStore::new());
    for (name, bytes) in store.files.iter().filter(|(name, _)| name.ends_with(".filter")) {
        for replacement in
            [None, Some(bytes[..bytes.len() / 2].to_vec()), other_store.files.get(name).cloned()]
        {
            let disk =
                Disk::from(Image::from_files(STORE_PATH, &store.replace_file(name, replacement)));
            let (options, events) = record_events(with_disk(&disk, &buffered_options()));
            let db = Db::open(STORE_PATH, options.clone()).unwrap();
            db.settle().unwrap();
            assert!(db.stats().runs.iter().flat_map(|run| &run.tables).all(|t| t.kind.is_some()));
            db.close().unwrap();
            let is_reported =
                |e: &Event| matches!(e, Event::FilterUnusable { path, .. } if path.ends_with(name));
            assert!(events.lock().iter().any(is_reported), "{name}");
            assert!(tamis::verify(STORE_PATH, options).unwrap().is_sound());
        }
    }
}

#[test]
fn salvage_loses_only_corrupt_block_and_preserves_source() {
    let store = TestStore::new();
    let (name, bytes) = store.files.iter().find(|(name, _)| name.ends_with(".table")).unwrap();
    let mut bytes = bytes.clone();
    bytes[1_000] ^= 1;
    let files = store.replace_file(name, Some(bytes));
    let (from, to) = (write_files(&files), tempfile::tempdir().unwrap());
    let report = tamis::salvage(&from, &to, Options::default()).unwrap();
    let lost_count = store.contents.values().flatten().count() as u64 - report.entries;
    assert!((1..40).contains(&lost_count) && report.doubts.len() == 1, "{report:?}");
    assert!(read_files(from.path()) == files);
    assert!(tamis::verify(&to, Options::default()).unwrap().is_sound());
    let second_result = tamis::salvage(&from, &to, Options::default());
    assert_matches!(second_result, Err(Error::InvalidArgument(_)));
}

#[test]
fn salvage_without_manifest_orders_flushes_compactions_and_ingestions() {
    for (seed, options) in (0..).zip(option_sets()).take(select_size(6, usize::MAX)) {
        let (disk, script) = (Disk::default(), Script::new(seed));
        let options = with_disk(&disk, &options);
        let mut slot = Some(Db::open(STORE_PATH, options.clone()).unwrap());
        for (step, before) in script.steps.iter().zip(&script.history) {
            step.run(&mut slot, &options, before).unwrap();
        }
        slot.unwrap().close().unwrap();
        disk.remove(&Path::new(STORE_PATH).join("MANIFEST")).unwrap();
        tamis::salvage(STORE_PATH, "/salvaged", options.clone()).unwrap();
        // A keyspace without tables cannot be restored without the manifest.
        let salvaged = read_contents(&Db::open("/salvaged", options).unwrap(), &[]);
        let [salvaged, expected] = [&salvaged, script.history.last().unwrap()]
            .map(|contents| contents.iter().filter(|(_, entries)| !entries.is_empty()));
        assert!(salvaged.eq(expected), "seed {seed}");
    }
}

#[test]
fn interrupted_salvage_never_opens_with_partial_data() {
    let store = TestStore::new();
    let disk = Disk::from(Image::from_files(STORE_PATH, &store.files));
    let images = record_images(&disk);
    tamis::salvage(STORE_PATH, "/salvaged", with_disk(&disk, &buffered_options())).unwrap();
    let mut rejection_count = 0;
    for (_, image) in images.lock().drain(..) {
        match Db::open(
            "/salvaged",
            with_disk(&Disk::from(image), &buffered_options().create_if_missing(false)),
        ) {
            Ok(salvaged) => assert!(read_contents(&salvaged, &store.keys) == store.contents),
            Err(Error::NoStore { .. }) => {}
            Err(error) => {
                rejection_count += usize::from(error.to_string().contains("salvage again"))
            }
        }
    }
    assert!(rejection_count > 10);
}

#[test]
fn salvage_ignores_log_of_another_store() {
    let (store, disk) = (TestStore::new(), Disk::default());
    let other = Db::open(STORE_PATH, with_disk(&disk, &buffered_options())).unwrap();
    other.put("foreign", "").unwrap();
    let log = |files: Files| files.into_iter().find(|(name, _)| name.ends_with(".log")).unwrap();
    let (name, foreign) = (log(store.files.clone()).0, log(close_with_log(other, &disk)).1);
    let options = with_disk(
        &Disk::from(Image::from_files(STORE_PATH, &store.replace_file(&name, Some(foreign)))),
        &buffered_options(),
    );
    assert_eq!(tamis::salvage(STORE_PATH, "/salvaged", options.clone()).unwrap().doubts.len(), 2);
    assert!(!Db::open("/salvaged", options).unwrap().contains_key("foreign").unwrap());
}

#[test]
fn salvage_preserves_keyspace_order_and_reports_torn_log() {
    let disk = Disk::default();
    let db = Db::open(STORE_PATH, with_disk(&disk, &buffered_options())).unwrap();
    for name in ["first", "second"] {
        db.create_keyspace(name, KeyspaceOptions::default()).unwrap().put(name, name).unwrap();
    }
    let mut files = disk.image().read_files(STORE_PATH);
    files.iter_mut().find(|(name, _)| name.ends_with(".log")).unwrap().1.pop();
    let options =
        with_disk(&Disk::from(Image::from_files(STORE_PATH, &files)), &buffered_options());
    let report =
        tamis::salvage(STORE_PATH, "/salvaged", options.clone().compression(Compression::Lz4))
            .unwrap();
    assert!(report.entries == 1 && report.torn_log_bytes > 0, "{report:?}");
    let salvaged = Db::open("/salvaged", options).unwrap();
    assert_eq!(salvaged.keyspaces(), db.keyspaces());
    assert_eq!(salvaged.stats().keyspaces[0].compression, Compression::Lz4);
}

#[test]
fn checkpoint_is_valid_after_source_files_are_unlinked() {
    let (store, options) = (TestStore::new(), buffered_options().read_only(true));
    let disk = Disk::from(Image::from_files(STORE_PATH, &store.files));
    let db = Db::open(STORE_PATH, with_disk(&disk, &options)).unwrap();
    store.files.keys().for_each(|name| disk.remove(&Path::new(STORE_PATH).join(name)).unwrap());
    db.checkpoint("/copy").unwrap();
    assert!(tamis::verify("/copy", with_disk(&disk, &options)).unwrap().is_sound());
    let copy = Db::open("/copy", with_disk(&disk, &options)).unwrap();
    assert!(read_contents(&copy, &store.keys) == store.contents);
}

#[test]
fn compaction_of_corrupt_table_fails_and_retains_it() {
    let store = TestStore::new();
    let (name, bytes) = store.files.iter().find(|(name, _)| name.ends_with(".table")).unwrap();
    let mut bytes = bytes.clone();
    bytes[1_000] ^= 1;
    let disk = Disk::from(Image::from_files(STORE_PATH, &store.replace_file(name, Some(bytes))));
    let db = Db::open(STORE_PATH, with_disk(&disk, &buffered_options())).unwrap();
    assert!(db.compact().unwrap_err().to_string().contains(name));
    assert_eq!(db.get(key(3)).unwrap().unwrap(), "only in the log");
    drop(db);
    store.check(Path::new(STORE_PATH), with_disk(&disk, &buffered_options()), name);
}
