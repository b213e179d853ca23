//! A disk that is full, or a process that is out of descriptors, loses nothing and can go on.

use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use rand::prelude::*;
use tamis::{Batch, Db, Durability, Error, Keyspace, KeyspaceOptions, Options};
use tamis_tests::disk::{Call, CrashOutcome, Disk, Image};

use crate::support::blocking::wait_until;
use crate::support::intercept::intercept_calls;
use crate::support::recovery::record_images;
use crate::support::{
    EMFILE, FailureContext, STORE_PATH, buffered_options, key, list_data_files, select_size,
    with_disk,
};

const CAPACITY_BYTES: usize = 8 << 20;
const RESERVE_BYTES: usize = CAPACITY_BYTES / 16;
const VALUE: &[u8] = &[7; 500];
const KEPT_KEY_STRIDE: u64 = 10;

#[derive(Debug, Clone, Copy, PartialEq)]
enum Remedy {
    DropKeyspace,
    DeleteRange,
    DeleteKeys,
}

fn create_disk(image: Image) -> Disk {
    let disk = Disk::from(image);
    disk.set_capacity(CAPACITY_BYTES);
    disk
}

fn open_store(disk: &Disk, options: &Options) -> (Db, Keyspace) {
    let db = Db::open(STORE_PATH, with_disk(disk, options)).unwrap();
    let bulk =
        db.keyspace("bulk").or_else(|_| db.create_keyspace("bulk", KeyspaceOptions::default()));
    (db, bulk.unwrap())
}

/// Writes keys from 0 until the disk is full, and returns their count. Every tenth goes to the
/// default keyspace and the others to `bulk`. Another program takes all space at `foreign_number`.
fn fill_disk(disk: &Disk, db: &Db, bulk: &Keyspace, foreign_number: Option<u64>) -> u64 {
    let put = |number: u64| {
        if Some(number) == foreign_number {
            disk.set_available_bytes(0);
        }
        let keyspace = if number.is_multiple_of(KEPT_KEY_STRIDE) { db } else { bulk };
        keyspace.put(key(number), VALUE).err().map(|error| (number, error))
    };
    let (key_count, error) = (0..).find_map(put).unwrap();
    assert!(matches!(error, Error::Io { .. }) && !db.stats().is_halted, "{error}");
    assert_eq!(error.io_kind(), Some(ErrorKind::StorageFull));
    key_count
}

fn apply_remedy(remedy: Remedy, db: &Db, bulk: &Keyspace, key_count: u64) {
    match remedy {
        Remedy::DropKeyspace => db.drop_keyspace("bulk"),
        Remedy::DeleteRange => bulk.delete_range(..key(key_count)),
        Remedy::DeleteKeys => (0..key_count).try_for_each(|number| bulk.delete(key(number))),
    }
    .unwrap();
}

fn assert_kept_keys(db: &Db, key_count: u64) {
    let found = db.range(..key(key_count + 1)).map(|entry| entry.unwrap());
    let expected =
        (0..key_count).step_by(KEPT_KEY_STRIDE as usize).map(|n| (key(n), VALUE.to_vec()));
    assert!(found.map(|(key, value)| (key.to_vec(), value.to_vec())).eq(expected));
}

fn check_recovery(options: &Options, remedy: Remedy, foreign_number: Option<u64>, restart: &str) {
    let _context =
        FailureContext(format!("{remedy:?}, {foreign_number:?}, {restart}, {options:?}"));
    let mut disk = create_disk(Image::default());
    let (mut db, mut bulk) = open_store(&disk, options);
    let key_count = fill_disk(&disk, &db, &bulk, foreign_number);
    assert!(foreign_number.is_some() || key_count as usize * VALUE.len() > CAPACITY_BYTES * 2 / 3);
    if restart != "none" {
        let image = disk.image();
        db.close().unwrap();
        if restart == "kill" {
            disk = create_disk(image);
        }
        // Another program takes all space, except what the reserve has released to a flush.
        let held_bytes = disk.image().read_files(STORE_PATH).get("RESERVE").map_or(0, Vec::len);
        disk.set_available_bytes(RESERVE_BYTES - held_bytes);
        (db, bulk) = open_store(&disk, options);
    }
    assert_eq!(bulk.iter().count() as u64, key_count - key_count.div_ceil(KEPT_KEY_STRIDE));

    apply_remedy(remedy, &db, &bulk, key_count);
    let new_numbers = 100_000..100_000 + key_count / 5;
    new_numbers.clone().for_each(|number| db.put(key(number), VALUE).unwrap());
    db.close().unwrap();
    assert!(tamis::verify(STORE_PATH, with_disk(&disk, options)).unwrap().is_sound());
    let (db, bulk) = open_store(&disk, options);
    assert_kept_keys(&db, key_count);
    assert_eq!((bulk.iter().count(), db.range(key(100_000)..).count()), (0, new_numbers.count()));
}

#[test]
fn each_remedy_makes_a_full_disk_writable_again() {
    let option_sets = [buffered_options(), buffered_options().write_buffer_bytes(256 << 10)];
    for remedy in [Remedy::DropKeyspace, Remedy::DeleteRange, Remedy::DeleteKeys] {
        for (index, restart) in ["none", "close", "kill"].into_iter().enumerate() {
            for foreign_number in [Some(4_000), None] {
                for options in option_sets.iter().cycle().skip(index).take(select_size(1, 2)) {
                    check_recovery(options, remedy, foreign_number, restart);
                }
            }
        }
    }
}

#[test]
fn writes_resume_when_another_program_frees_space() {
    for durability in [Durability::Buffered, Durability::Sync] {
        let (disk, options) =
            (create_disk(Image::default()), Options::default().durability(durability));
        let (db, bulk) = open_store(&disk, &options);
        let key_count = fill_disk(&disk, &db, &bulk, Some(3_000));
        assert_eq!(db.ingest([("a", "")]).unwrap_err().io_kind(), Some(ErrorKind::StorageFull));
        assert_eq!(
            db.insert_if_absent("a", "").unwrap_err().io_kind(),
            Some(ErrorKind::StorageFull)
        );
        disk.set_available_bytes(CAPACITY_BYTES);
        db.put("later", "").unwrap();
        let (db, _) = open_store(&disk.image().into(), &options);
        assert_kept_keys(&db, key_count);
        assert!(db.contains_key("later").unwrap() && !db.contains_key("a").unwrap());
    }
}

/// Tables and flushes drop what only the logs shadow, so those must be durable first.
#[test]
fn a_power_loss_while_space_is_freed_leaves_the_keys_before_or_after_the_delete() {
    let (disk, options) =
        (create_disk(Image::default()), buffered_options().write_buffer_bytes(1 << 20));
    let (db, bulk) = open_store(&disk, &options);
    let key_count = fill_disk(&disk, &db, &bulk, Some(4_000));
    db.sync().unwrap();
    let (bulk_count, images) = (bulk.iter().count(), record_images(&disk));
    apply_remedy(Remedy::DeleteRange, &db, &bulk, key_count);
    db.put("later", "").unwrap();

    let (images, rng) = (std::mem::take(&mut *images.lock()), &mut StdRng::seed_from_u64(0));
    for (operation, image) in images.iter().step_by(select_size(images.len().div_ceil(30), 1)) {
        let _context = FailureContext(format!("power lost after {operation:?}"));
        let names = *CrashOutcome::ALL.choose(rng).unwrap();
        let disk = create_disk(image.after_power_loss(CrashOutcome::Dropped, names, rng));
        let (db, bulk) = open_store(&disk, &options);
        assert_kept_keys(&db, key_count);
        assert!([0, bulk_count].contains(&bulk.iter().count()));
    }
}

#[test]
fn a_compaction_without_space_fails_without_halting_and_succeeds_later() {
    let disk = create_disk(Image::default());
    let (db, _) = open_store(&disk, &buffered_options());
    for parity in 0..2 {
        db.ingest((0..1_000).map(|number| (key(2 * number + parity), VALUE))).unwrap();
    }
    db.settle().unwrap();
    disk.set_available_bytes(300 << 10);
    assert_eq!(db.compact().unwrap_err().io_kind(), Some(ErrorKind::StorageFull));
    db.put("later", "").unwrap();
    disk.set_available_bytes(1 << 20);
    db.compact().unwrap();
    assert_eq!((db.stats().runs.len(), db.iter().count()), (1, 2_001));
}

#[test]
fn a_transient_lack_of_descriptors_fails_no_call() {
    for file_type in [".log", ".table.tmp", ".filter.tmp", "MANIFEST.tmp"] {
        let _context = FailureContext(file_type.into());
        let create_count = Arc::new(AtomicUsize::new(0));
        let counter = Arc::clone(&create_count);
        let (disk, options) = (Disk::default(), buffered_options().write_buffer_bytes(32 << 10));
        Db::open(STORE_PATH, with_disk(&disk, &options)).and_then(Db::close).unwrap();
        let options = intercept_calls(options, disk, move |request| {
            let is_failing = request.matches_call(Call::Create, file_type)
                && [0, 1, 5, 17].contains(&counter.fetch_add(1, SeqCst));
            if is_failing { Err(io::Error::from_raw_os_error(EMFILE)) } else { Ok(()) }
        });
        let db = Db::open(STORE_PATH, options).unwrap();
        (0..1_500).for_each(|number| db.put(key(number * 7 % 1_500), VALUE).unwrap());
        db.flush().and_then(|()| db.settle()).unwrap();
        assert!(create_count.load(SeqCst) > 2 && db.iter().count() == 1_500);
    }
}

#[test]
fn a_sync_that_lacks_space_halts() {
    let options = intercept_calls(buffered_options(), Disk::default(), |request| {
        let is_failing = request.matches_call(Call::Sync, ".table.tmp");
        if is_failing { Err(ErrorKind::StorageFull.into()) } else { Ok(()) }
    });
    let db = Db::open(STORE_PATH, options).unwrap();
    db.put("key", "").unwrap();
    assert!(matches!(db.flush(), Err(Error::Halted(_))) && db.stats().is_halted);
    assert!(matches!(db.delete("key"), Err(Error::Halted(_))));
}

#[test]
fn writes_after_an_ingestion_that_lacked_space_for_the_manifest_survive_a_kill() {
    let (disk, options) = (Disk::default(), buffered_options().write_buffer_bytes(1 << 20));
    let (log_count, is_full) = (Arc::new(AtomicUsize::new(0)), Arc::new(AtomicBool::new(false)));
    let (counter, is_failing) = (Arc::clone(&log_count), Arc::clone(&is_full));
    let intercepted = intercept_calls(options.clone(), disk.clone(), move |request| {
        counter.fetch_add(request.matches_call(Call::Create, ".log").into(), SeqCst);
        match is_failing.load(SeqCst) && request.matches_call(Call::Write, "MANIFEST") {
            true => Err(ErrorKind::StorageFull.into()),
            false => Ok(()),
        }
    });
    let db = Db::open(STORE_PATH, intercepted).unwrap();
    // The second log is the spare that a nearly full buffer prepares.
    for number in (0..).take_while(|_| log_count.load(SeqCst) < 2) {
        db.put(key(number), VALUE).unwrap();
    }
    db.flush().and_then(|()| db.settle()).unwrap();
    let entries = [("ingested", "")].into_iter().inspect(|_| is_full.store(true, SeqCst));
    assert_eq!(db.ingest(entries).unwrap_err().io_kind(), Some(ErrorKind::StorageFull));
    is_full.store(false, SeqCst);
    db.put("later", "").unwrap();

    let recovered = Db::open(STORE_PATH, with_disk(&disk.image().into(), &options)).unwrap();
    assert!(recovered.contains_key("later").unwrap());
    assert!(!recovered.contains_key("ingested").unwrap());
}

#[test]
fn a_retried_flush_leaves_no_range_tombstone_file_behind() {
    let (disk, create_count) = (Disk::default(), AtomicUsize::new(0));
    let options = intercept_calls(buffered_options(), disk.clone(), move |request| {
        let is_failing = request.matches_call(Call::Create, ".deletes")
            && create_count.fetch_add(1, SeqCst) == 1;
        if is_failing { Err(io::Error::from_raw_os_error(EMFILE)) } else { Ok(()) }
    });
    let db = Db::open(STORE_PATH, options).unwrap();
    let other = db.create_keyspace("other", KeyspaceOptions::default()).unwrap();
    db.ingest([("key", "")]).and_then(|()| other.ingest([("key", "")])).unwrap();
    let mut batch = Batch::new();
    batch.delete_range(..);
    batch.delete_range_in(&other, ..);
    db.write(batch).and_then(|()| db.flush()).and_then(|()| db.settle()).unwrap();
    wait_until("the removal of the tombstones", || {
        !list_data_files(&disk).iter().any(|name| name.ends_with(".deletes"))
    });
}
