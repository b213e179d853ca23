//! Stores written by an earlier build must return the same results with the same filters.
//!
//! See `tests/fixtures/README.md`.

use std::path::{Path, PathBuf};

use tamis::{
    Allocation, Compression, Db, FilterBudget, FilterKind, KeyspaceOptions, Options, PrefixLength,
};
use tamis_tests::disk::Disk;

use crate::support::reading::read_contents;
use crate::support::{
    Entries, FailureContext, Files, STORE_PATH, StoreContents, close_with_log, read_files,
    with_disk, write_files,
};

const KEY_COUNT: u32 = 600;

fn get_fixtures_directory() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("fixtures")
}

pub fn read_fixture(name: &str) -> Files {
    read_files(&get_fixtures_directory().join(name))
}

/// Contains bytes above 127, to detect a hash that depends on the signedness of `char`.
fn stored_key(number: u32) -> Vec<u8> {
    format!("é{number:03}ü").into_bytes()
}

fn absent_keys() -> Vec<Vec<u8>> {
    (0..4_000).map(|number| format!("é{:03}-{number:X}", number % KEY_COUNT).into_bytes()).collect()
}

/// A store for each kind of filter, and one with every other part of the format.
pub fn list_fixtures() -> Vec<(String, Options, bool)> {
    let options = Options::default().allocation(Allocation::Uniform);
    // With so few keys, a model is resident only under a large budget.
    let bits = |kind: &FilterKind| if kind.has_model() { 80.0 } else { 16.0 };
    let build_fixture = |kind: &FilterKind| {
        let options = options.clone().filter_budget(FilterBudget::BitsPerKey(bits(kind)));
        (kind.to_string(), options.filter_kind(*kind), false)
    };
    let features = ("features".into(), Options::default().keyed_hash(true), true);
    FilterKind::ALL.iter().map(build_fixture).chain([features]).collect()
}

pub fn expected_contents(features: bool) -> StoreContents {
    let entries: Entries =
        (0..KEY_COUNT).map(|number| (stored_key(number), vec![number as u8])).collect();
    let mut contents = StoreContents::from([("default".into(), entries.clone())]);
    if features {
        let mut changed = entries;
        changed.retain(|key, _| *key != stored_key(1) && *key != stored_key(2));
        changed.insert(vec![], b"in the log".into());
        contents.insert("packed".into(), changed);
    }
    contents
}

fn write_fixture(dir: &Path, options: Options, features: bool) {
    let (disk, entries) = (Disk::default(), &expected_contents(false)["default"]);
    let db = Db::open(STORE_PATH, with_disk(&disk, &options)).unwrap();
    db.ingest(entries).unwrap();
    db.tune(&absent_keys()).unwrap();
    if features {
        let compressed = KeyspaceOptions::default().compression(Compression::Lz4);
        let compressed =
            db.create_keyspace("packed", compressed.prefix_length(PrefixLength::Fixed(4)));
        let compressed = compressed.unwrap();
        compressed.ingest(entries).unwrap();
        compressed.delete(stored_key(1)).unwrap();
        db.flush().unwrap();
        compressed.delete(stored_key(2)).unwrap();
        compressed.put("", "in the log").unwrap();
    }
    db.settle().unwrap();
    db.get(stored_key(0)).unwrap();
    std::fs::create_dir_all(dir).unwrap();
    for (name, bytes) in close_with_log(db, &disk) {
        std::fs::write(dir.join(name), bytes).unwrap();
    }
}

#[test]
fn fixture_stores_return_expected_contents() {
    for (name, options, features) in list_fixtures() {
        let (dir, _context) = (get_fixtures_directory().join(&name), FailureContext(name.clone()));
        if std::env::var_os("TAMIS_WRITE_FIXTURES").is_some() && !dir.exists() {
            write_fixture(&dir, options, features);
        }
        // `verify` reads every plane and queries each filter for every key of its table.
        let report = tamis::verify(&dir, Options::default()).unwrap();
        assert!(report.is_sound(), "{report:?}");
        assert_eq!((report.tables, report.filters), if features { (3, 5) } else { (1, 1) });

        let copy = write_files(&read_files(&dir));
        let (options, events) = crate::support::record_events(Options::default());
        let db = Db::open(&copy, options).unwrap();
        let table = db.stats().runs[0].tables[0].clone();
        if let Ok(kind) = name.parse::<FilterKind>() {
            assert_eq!(db.stats().filter_kind, kind);
            assert!(kind == FilterKind::Auto || table.kind == Some(kind), "{table:?}");
        }
        assert_eq!(table.model_bytes > 0, table.kind.unwrap().has_model(), "{table:?}");
        // Detects a filter that returns "maybe" for every key, which `verify` accepts.
        assert!(absent_keys().iter().all(|key| db.get(key).unwrap().is_none()));
        assert!(db.stats().probes_wasted < 200, "{:?}", db.stats());
        let keys: Vec<_> = (0..KEY_COUNT).map(stored_key).collect();
        assert!(read_contents(&db, &keys) == expected_contents(features));
        let is_filter_unusable =
            |event: &_| matches!(event, tamis::hooks::Event::FilterUnusable { .. });
        assert!(!events.lock().iter().any(is_filter_unusable));
    }
}
