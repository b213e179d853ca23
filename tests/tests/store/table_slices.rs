//! A compaction that is interrupted between steps leaves input tables with a lower bound.

use std::assert_matches;
use std::ops::Bound::{Excluded, Included};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::thread;

use rand::prelude::*;
use tamis::{Batch, CompactionStyle, DEFAULT_KEYSPACE, Db, Error, Options};
use tamis_tests::disk::{Call, Disk, Image};

use crate::support::blocking::{Gate, TIMEOUT, wait_until};
use crate::support::intercept::intercept_calls;
use crate::support::reading::{check_scan, read_contents, select_range};
use crate::support::recovery::{RecoveryChecker, record_images};
use crate::support::{
    Entries, STORE_PATH, StoreContents, buffered_options, key, select_size, with_disk,
};

const KEY_COUNT: u64 = 1_200;

/// Tiered compaction does not resume the interrupted compaction by itself.
fn small_table_options() -> Options {
    buffered_options().compaction(CompactionStyle::Tiered).table_bytes(1 << 10)
}

/// Creates a closed store of three overlapping runs, with overwrites and tombstones.
fn create_overlapping_runs(disk: &Disk) -> StoreContents {
    let db = Db::open(STORE_PATH, with_disk(disk, &small_table_options())).unwrap();
    let mut entries = Entries::new();
    for (stride, value) in [(1, Some("oldest value")), (3, Some("newer value")), (7, None)] {
        for key in (0..KEY_COUNT).step_by(stride).map(key) {
            match value {
                Some(value) => db.put(&key, value).map(|()| entries.insert(key, value.into())),
                None => db.delete(&key).map(|()| entries.remove(&key)),
            }
            .unwrap();
        }
        db.flush().unwrap();
    }
    db.close().unwrap();
    [(DEFAULT_KEYSPACE.into(), entries)].into()
}

fn has_slices(image: &Image) -> bool {
    let manifest = String::from_utf8_lossy(&image.read_files(STORE_PATH)["MANIFEST"]).into_owned();
    manifest.split(r#""lower_bound":"#).skip(1).any(|value| !value.starts_with("null"))
}

/// Checks gets, scans, `verify`, a checkpoint, a salvage and a complete compaction of `image`.
fn check_store(image: Image, contents: &StoreContents) {
    let options = with_disk(&image.into(), &small_table_options());
    let (keys, entries) =
        ((0..KEY_COUNT).map(key).collect::<Vec<_>>(), &contents[DEFAULT_KEYSPACE]);
    let check = |path: &str, options: Options| {
        let report = tamis::verify(path, options.clone()).unwrap();
        assert!(report.is_sound(), "{path}: {report:?}");
        let db = Db::open(path, options).unwrap();
        assert!(read_contents(&db, &keys) == *contents, "{path}");
        let rng = &mut StdRng::seed_from_u64(0);
        for _ in 0..20 {
            let bounds = (
                Included(keys.choose(rng).unwrap().clone()),
                Excluded(keys.choose(rng).unwrap().clone()),
            );
            check_scan(db.range(bounds.clone()), select_range(entries, &bounds), rng);
        }
        db
    };
    check(STORE_PATH, options.clone().read_only(true));
    tamis::salvage(STORE_PATH, "/salvaged", options.clone()).unwrap();
    check("/salvaged", options.clone());
    let db = check(STORE_PATH, options.clone());
    db.checkpoint("/copy").unwrap();
    check("/copy", options.clone());
    db.compact().and_then(|()| db.close()).unwrap();
    assert_eq!(check(STORE_PATH, options).stats().entries, entries.len() as u64);
}

#[test]
fn close_during_compaction_persists_slices() {
    let (disk, gate) = (Disk::default(), Gate::default());
    let contents = create_overlapping_runs(&disk);
    let (table_gate, table_count) = (gate.clone(), AtomicUsize::new(0));
    let options = intercept_calls(small_table_options(), disk.clone(), move |request| {
        if request.matches_call(Call::Create, ".table") && table_count.fetch_add(1, SeqCst) == 2 {
            table_gate.wait_until_open();
        }
        Ok(())
    });
    let db = Db::open(STORE_PATH, options).unwrap();
    thread::scope(|scope| {
        let _guard = gate.close();
        scope.spawn(|| assert_matches!(db.compact(), Err(Error::Closed)));
        assert!(gate.wait_for_blocked_thread(TIMEOUT));
        scope.spawn(|| db.clone().close().unwrap());
        wait_until("the start of close", || db.write(Batch::new()).is_err());
    });
    check_store(disk.image(), &contents);
    assert!(has_slices(&disk.image()), "no table has a lower bound");
}

#[test]
fn power_loss_at_every_file_operation_of_compaction_loses_nothing() {
    let disk = Disk::default();
    let allowed = [create_overlapping_runs(&disk)];
    let db = Db::open(STORE_PATH, with_disk(&disk, &small_table_options())).unwrap();
    let images = record_images(&disk);
    db.compact().and_then(|()| db.close()).unwrap();
    let keys = (0..KEY_COUNT).step_by(5).map(key).collect();
    let (mut checker, mut sliced_count) =
        (RecoveryChecker::new(&small_table_options(), keys, 0), 0);
    for crash_point in images.lock().iter() {
        let outcomes = checker.random_crash_outcomes();
        let image = checker.check_power_loss(crash_point, outcomes, &allowed);
        if has_slices(&image) {
            if sliced_count % select_size(25, 1) == 0 {
                check_store(image, &allowed[0]);
            }
            sliced_count += 1;
        }
    }
    assert!(sliced_count > 0, "no crash image has a table with a lower bound");
}
