//! Crashes, I/O errors and corruption while a store builds, inherits and deletes range filters.

use rand::prelude::*;
use tamis::hooks::Event;
use tamis::{DEFAULT_KEYSPACE, Db, KeyspaceOptions, Options, PrefixLength};
use tamis_tests::disk::{Call, Disk, Fault, Image};

use crate::support::reading::read_contents;
use crate::support::recovery::{RecoveryChecker, classify_operation, record_images};
use crate::support::scanning::{count_range_filters, scan_beside_keys, with_probe_cost};
use crate::support::{
    Entries, FailureContext, STORE_PATH, StoreContents, buffered_options, key, record_events,
    with_disk,
};

fn create_options() -> Options {
    with_probe_cost(buffered_options(), 1000.0)
}

/// A closed store of two runs without range filters.
fn create_image() -> (Image, StoreContents) {
    let (disk, mut entries) = (Disk::default(), Entries::new());
    let db = Db::open(STORE_PATH, with_disk(&disk, &create_options())).unwrap();
    for stride in [1, 7] {
        let run: Entries =
            (0..300).step_by(stride).map(|n| (key(n * n), vec![stride as u8])).collect();
        db.ingest(&run).unwrap();
        entries.extend(run);
    }
    db.close().unwrap();
    (disk.image(), [(DEFAULT_KEYSPACE.into(), entries)].into())
}

fn build_range_filters(db: &Db, contents: &StoreContents) -> tamis::Result<()> {
    scan_beside_keys(db, &contents[DEFAULT_KEYSPACE], 3000, false, &mut StdRng::seed_from_u64(1));
    db.settle()
}

/// Builds range filters, passes them on to a compaction's output, and deletes them.
fn run_life_cycle(db: &Db, contents: &StoreContents) -> tamis::Result<usize> {
    build_range_filters(db, contents)?;
    db.compact()?;
    let inherited_count = count_range_filters(db);
    db.create_keyspace(
        DEFAULT_KEYSPACE,
        KeyspaceOptions::default().prefix_length(PrefixLength::Off),
    )?;
    db.settle().map(|()| inherited_count)
}

fn create_checker(contents: &StoreContents) -> RecoveryChecker {
    RecoveryChecker::new(&create_options(), contents[DEFAULT_KEYSPACE].keys().cloned().collect(), 1)
}

#[test]
fn power_loss_at_every_file_operation_leaves_a_sound_store() {
    let (image, contents) = create_image();
    let (disk, mut checker) = (Disk::from(image), create_checker(&contents));
    let db = Db::open(STORE_PATH, with_disk(&disk, &checker.options)).unwrap();
    let images = record_images(&disk);
    assert_eq!(run_life_cycle(&db, &contents).unwrap(), 1);
    db.close().unwrap();
    for crash_point in &*images.lock() {
        let outcomes = checker.random_crash_outcomes();
        let image =
            checker.check_power_loss(crash_point, outcomes, std::slice::from_ref(&contents));
        let report = tamis::verify(STORE_PATH, with_disk(&image.into(), &checker.options)).unwrap();
        assert!(report.is_sound(), "after {:?}: {report:?}", crash_point.0);
    }
    for (call, file_type) in [(Call::Write, ".range.tmp"), (Call::Remove, ".range")] {
        assert!(
            checker.power_losses.contains_key(&(call, file_type.into())),
            "no {call:?} of {file_type}"
        );
    }
}

#[test]
fn error_at_every_file_operation_loses_no_key() {
    let (image, contents) = create_image();
    let (checker, mut has_failed_range_write) = (create_checker(&contents), false);
    for successful_calls in 0.. {
        let disk = Disk::from(image.clone());
        let db = Db::open(STORE_PATH, with_disk(&disk, &checker.options)).unwrap();
        disk.set_fault(Some(Fault { successful_calls, is_persistent: false, takes_effect: true }));
        let outcome = run_life_cycle(&db, &contents);
        let _context = FailureContext(format!("{:?}: {outcome:?}", disk.failed_call()));
        assert!(outcome.err().is_none_or(|error| error.io_kind().is_some()));
        assert!(read_contents(&db, &checker.keys) == contents);
        drop(db);
        let Some((call, path)) = disk.failed_call() else { break };
        has_failed_range_write |=
            classify_operation(call, &path) == (Call::Write, ".range.tmp".into());
        checker.open(&disk, std::slice::from_ref(&contents));
    }
    assert!(has_failed_range_write);
}

#[test]
fn corrupt_filter_is_reported_deleted_and_built_again() {
    let (image, contents) = create_image();
    let disk = Disk::from(image);
    let db = Db::open(STORE_PATH, with_disk(&disk, &create_options())).unwrap();
    build_range_filters(&db, &contents).unwrap();
    let filter_count = count_range_filters(&db);
    db.close().unwrap();
    let files = disk.image().read_files(STORE_PATH);
    let (name, bytes) = files.iter().find(|(name, _)| name.ends_with(".range")).unwrap();
    // The file's header, the blob's header, and every plane.
    for offsets in [20..21, 50..51, bytes.len() / 2..bytes.len()] {
        let mut files = files.clone();
        files.get_mut(name).unwrap()[offsets].iter_mut().for_each(|byte| *byte ^= 1);
        let (options, events) = record_events(with_disk(
            &Image::from_files(STORE_PATH, &files).into(),
            &create_options(),
        ));
        assert!(!tamis::verify(STORE_PATH, options.clone()).unwrap().is_sound());
        let db = Db::open(
            STORE_PATH,
            options.clone().filter_budget(tamis::FilterBudget::Bytes(1 << 20)),
        )
        .unwrap();
        db.settle().unwrap();
        assert!(events.lock().iter().any(
            |event| matches!(event, Event::FilterUnusable { path, .. } if path.ends_with(name))
        ));
        assert_eq!(count_range_filters(&db), filter_count - 1);
        assert!(tamis::verify(STORE_PATH, options).unwrap().is_sound());
        build_range_filters(&db, &contents).unwrap();
        assert_eq!(count_range_filters(&db), filter_count);
    }
}
