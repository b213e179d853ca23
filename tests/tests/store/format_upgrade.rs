//! The upgrade of the format version 1 stores in `tests/fixtures/`.

use rand::prelude::*;
use tamis::hooks::Event;
use tamis::{CompactionStyle, Db, FilterKind, Options};
use tamis_tests::disk::{CrashOutcome, Disk, FAULT_ERROR_KIND, Fault, Image};
use tamis_tests::manifest::{read_version, split_records};

use crate::fixtures::{expected_contents, list_fixtures, read_fixture};
use crate::support::reading::{collect_keys, read_contents};
use crate::support::recovery::{RecoveryChecker, classify_operation, record_images};
use crate::support::{
    FailureContext, Files, STORE_PATH, StoreContents, read_files, record_events, select_size,
    with_disk, write_files,
};

/// Returns the name, files and contents of each fixture. `features`, which has a log, is first.
fn load_fixtures() -> impl Iterator<Item = (String, Files, StoreContents)> {
    list_fixtures().into_iter().rev().map(|(name, _, features)| {
        let files = read_fixture(&name);
        assert_eq!(read_version(&files["MANIFEST"]), 1);
        (name, files, expected_contents(features))
    })
}

/// Asserts what makes version 0.1 report `NewerFormat`: a valid whole-file checksum, and version 2.
fn assert_upgraded(files: &Files) {
    assert!(split_records(&files["MANIFEST"]).is_some(), "invalid manifest checksum");
    assert_eq!(read_version(&files["MANIFEST"]), 2, "manifest version");
}

fn list_filter_kinds(db: &Db) -> Vec<(u64, Option<FilterKind>)> {
    db.stats().runs.iter().flat_map(|run| &run.tables).map(|t| (t.number, t.kind)).collect()
}

#[test]
fn read_only_open_does_not_upgrade() {
    for (name, files, contents) in load_fixtures() {
        let dir = write_files(&files);
        let db = Db::open(&dir, Options::default().read_only(true)).unwrap();
        assert!(read_contents(&db, &[]) == contents, "{name}");
        db.close().unwrap();
        assert!(tamis::verify(&dir, Options::default()).unwrap().is_sound(), "{name}");
        assert!(read_files(dir.path()) == files, "{name} was modified");
    }
}

#[test]
fn failed_open_does_not_upgrade() {
    let mut files = read_fixture("features");
    let (_, log) = files.iter_mut().find(|(name, _)| name.ends_with(".log")).unwrap();
    let offset = log.len() / 2;
    log[offset] ^= 1;
    let dir = write_files(&files);
    assert!(Db::open(&dir, Options::default()).is_err());
    assert_eq!(read_files(dir.path())["MANIFEST"], files["MANIFEST"]);
}

#[test]
fn writable_open_upgrades_without_rewriting_tables_or_filters() {
    for (name, files, contents) in load_fixtures() {
        let (dir, _context) = (write_files(&files), FailureContext(name));
        let kinds = list_filter_kinds(&Db::open(&dir, Options::default().read_only(true)).unwrap());
        // Tiered compaction leaves the few runs of a fixture as they are.
        let options = Options::default().compaction(CompactionStyle::Tiered);
        let (options, events) = record_events(options);
        for _ in 0..2 {
            let db = Db::open(&dir, options.clone()).unwrap();
            db.settle().unwrap();
            let new_kinds = list_filter_kinds(&db);
            assert!(kinds.iter().all(|kind| new_kinds.contains(kind)), "{kinds:?}, {new_kinds:?}");
            let keys = collect_keys(std::slice::from_ref(&contents));
            assert!(read_contents(&db, &keys) == contents);
            db.close().unwrap();
        }
        for event in events.lock().iter() {
            let is_filter_loss =
                matches!(event, Event::FilterUnusable { .. } | Event::Rebuild { .. });
            assert!(!is_filter_loss, "{event:?}");
        }
        let new_files = read_files(dir.path());
        for (name, bytes) in &files {
            let is_immutable = [".table", ".filter"].iter().any(|end| name.ends_with(end));
            assert!(!is_immutable || new_files.get(name) == Some(bytes), "{name} was modified");
        }
        for stem in files.keys().filter_map(|name| name.strip_suffix(".prefix")) {
            let has_file = |extension| new_files.contains_key(&format!("{stem}.{extension}"));
            assert!(
                has_file("range") && !has_file("prefix"),
                "the prefix filter of table {stem} was not replaced"
            );
        }
        assert!(tamis::verify(&dir, Options::default()).unwrap().is_sound());
        assert_upgraded(&new_files);
    }
}

#[test]
fn upgrade_is_durable_when_open_returns() {
    for (name, files, _) in load_fixtures() {
        let (disk, _context) = (Image::from_files(STORE_PATH, &files).into(), FailureContext(name));
        let _db = Db::open(STORE_PATH, with_disk(&disk, &Options::default())).unwrap();
        let (outcome, rng) = (CrashOutcome::Dropped, &mut StdRng::seed_from_u64(0));
        assert_upgraded(
            &disk.image().after_power_loss(outcome, outcome, rng).read_files(STORE_PATH),
        );
    }
}

/// Returns a checker that queries a sample of the keys, and an assertion that it lost no filter.
fn create_checker(contents: &StoreContents) -> (RecoveryChecker, impl Fn() + use<>) {
    let keys = collect_keys(std::slice::from_ref(contents)).into_iter().step_by(20).collect();
    let (options, events) = record_events(Options::default());
    let assert_no_filter_lost = move || {
        for event in events.lock().drain(..) {
            assert!(!matches!(event, Event::FilterUnusable { .. }), "{event:?}");
        }
    };
    (RecoveryChecker::new(&options, keys, 0), assert_no_filter_lost)
}

#[test]
fn power_loss_at_every_file_operation_of_upgrade_loses_nothing() {
    for (name, files, contents) in load_fixtures().take(select_size(2, usize::MAX)) {
        let (disk, _context) = (Image::from_files(STORE_PATH, &files).into(), FailureContext(name));
        let images = record_images(&disk);
        Db::open(STORE_PATH, with_disk(&disk, &Options::default())).unwrap().close().unwrap();
        let (mut checker, assert_no_filter_lost) = create_checker(&contents);
        let allowed = [contents];
        for crash_point in images.lock().iter() {
            for data in CrashOutcome::ALL {
                for names in CrashOutcome::ALL {
                    checker.check_power_loss(crash_point, (data, names), &allowed);
                }
            }
            assert_no_filter_lost();
        }
        assert_upgraded(&disk.image().read_files(STORE_PATH));
    }
}

#[test]
fn fault_at_every_call_of_upgrade_loses_nothing() {
    for (name, files, contents) in load_fixtures().take(select_size(2, usize::MAX)) {
        let mut checker = create_checker(&contents).0;
        let allowed = [contents];
        for (is_persistent, takes_effect) in [(false, false), (false, true), (true, false)] {
            for successful_calls in 0.. {
                let fault = Fault { successful_calls, is_persistent, takes_effect };
                let _context = FailureContext(format!("{name}, {fault:?}"));
                let disk = Disk::from(Image::from_files(STORE_PATH, &files));
                disk.set_fault(Some(fault));
                let result = Db::open(STORE_PATH, with_disk(&disk, &Options::default()));
                if let Err(error) = result.and_then(Db::close) {
                    assert_eq!(error.io_kind(), Some(FAULT_ERROR_KIND), "{error}");
                }
                disk.set_fault(None);
                let Some((call, path)) = disk.failed_call() else { break };
                let crash_point = (classify_operation(call, &path), disk.image());
                let outcomes = checker.random_crash_outcomes();
                checker.check_power_loss(&crash_point, outcomes, &allowed);
                checker.open(&disk, &allowed).0.close().unwrap();
                assert_upgraded(&disk.image().read_files(STORE_PATH));
            }
        }
    }
}
