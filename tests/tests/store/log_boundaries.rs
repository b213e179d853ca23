//! The end of a log that is no longer active: its seal, or the length that its successor records.

use std::assert_matches;

use rand::prelude::*;
use tamis::{Db, Error, Options};
use tamis_tests::disk::{Call, CrashOutcome, Disk, Image};

use crate::fixtures::read_fixture;
use crate::support::blocking::Gate;
use crate::support::intercept::intercept_calls;
use crate::support::{
    FailureContext, Files, STORE_PATH, buffered_options, close_with_log, key, with_disk,
};

fn list_logs(files: &Files) -> Vec<String> {
    files.keys().filter(|name| name.ends_with(".log")).cloned().collect()
}

/// Asserts that both opening and `verify` report `name` as corrupt.
fn assert_corrupt(files: &Files, name: &str) {
    let options = with_disk(&Image::from_files(STORE_PATH, files).into(), &Options::default());
    let report = tamis::verify(STORE_PATH, options.clone()).unwrap();
    assert!(report.damage.iter().any(|damage| damage.path.ends_with(name)), "{report:?}");
    let result = Db::open(STORE_PATH, options).map(drop);
    assert_matches!(result, Err(Error::Corrupt { path, .. }) if path.ends_with(name));
}

#[test]
fn non_zero_bytes_after_seal_are_corruption() {
    let disk = Disk::default();
    let db = Db::open(STORE_PATH, with_disk(&disk, &buffered_options())).unwrap();
    db.put("logged", "").unwrap();
    for files in [close_with_log(db, &disk), read_fixture("features")] {
        let log = &list_logs(&files)[0];
        for suffix in [&[1][..], &[0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 7], &files[log]] {
            let mut files = files.clone();
            files.get_mut(log).unwrap().extend(suffix);
            assert_corrupt(&files, log);
        }
    }
}

/// Returns the disk of a store whose first flush is blocked, so that two logs hold records, and the
/// number of keys written. With `syncs`, `Db::sync` follows the writes.
fn write_two_logs(options: Options, syncs: bool) -> (Image, u64) {
    const KEY_COUNT: u64 = 24;
    let (disk, gate) = (Disk::default(), Gate::default());
    let table_gate = gate.clone();
    let options = options.write_buffer_bytes(256 << 10);
    let options = intercept_calls(options, disk.clone(), move |request| {
        if request.matches_call(Call::Create, ".table") {
            table_gate.wait_until_open();
        }
        Ok(())
    });
    let db = Db::open(STORE_PATH, options).unwrap();
    let _guard = gate.close();
    (0..KEY_COUNT).for_each(|number| db.put(key(number), [1; 16 << 10]).unwrap());
    if syncs {
        db.sync().unwrap();
    }
    assert!(list_logs(&disk.image().read_files(STORE_PATH)).len() >= 2);
    (disk.image(), KEY_COUNT)
}

#[test]
fn truncation_of_synced_predecessor_log_is_corruption() {
    let files = write_two_logs(Options::default(), false).0.read_files(STORE_PATH);
    let log = &list_logs(&files)[0];
    let data_bytes = files[log].iter().rposition(|byte| *byte != 0).unwrap() + 1;
    for length in [data_bytes - 1, data_bytes - 100, data_bytes / 2, 64] {
        let _context = FailureContext(format!("{log} truncated to {length} of {data_bytes}"));
        let mut files = files.clone();
        files.get_mut(log).unwrap().truncate(length);
        assert_corrupt(&files, log);
    }
}

#[test]
fn power_loss_with_two_buffered_logs_recovers_prefix() {
    let (image, key_count) = write_two_logs(buffered_options(), false);
    let rng = &mut StdRng::seed_from_u64(0);
    for _ in 0..30 {
        let image = image.after_power_loss(CrashOutcome::Randomized, CrashOutcome::Kept, rng);
        let db = Db::open(STORE_PATH, with_disk(&image.into(), &buffered_options())).unwrap();
        let keys: Vec<_> = db.iter().map(|entry| entry.unwrap().0.to_vec()).collect();
        assert!((0..key_count).map(key).collect::<Vec<_>>().starts_with(&keys), "{keys:?}");
    }
}

#[test]
fn sync_covers_rotated_buffered_log() {
    let (image, key_count) = write_two_logs(buffered_options(), true);
    let outcome = CrashOutcome::Dropped;
    let image = image.after_power_loss(outcome, outcome, &mut StdRng::seed_from_u64(1));
    let db = Db::open(STORE_PATH, with_disk(&image.into(), &Options::default())).unwrap();
    assert_eq!(db.iter().count() as u64, key_count);
}
