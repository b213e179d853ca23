//! Simulates a power loss or a process crash after each file operation of a script.

use std::assert_matches;
use std::collections::BTreeMap;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, mpsc};
use std::thread;

use rand::prelude::*;
use tamis::hooks::Event;
use tamis::{Db, Durability, Error, Options};
use tamis_tests::disk::{Call, CrashOutcome, Disk, Image};

use crate::support::option_sets::option_sets;
use crate::support::reading::{collect_keys, read_contents};
use crate::support::recovery::{FileOperation, RecoveryChecker, record_images};
use crate::support::script::{Script, Step};
use crate::support::{
    FailureContext, STORE_PATH, StoreContents, buffered_options, key, record_events, select_size,
    with_disk,
};

/// A disk image, with indexes into the script's history.
struct CrashPoint {
    disk: (FileOperation, Image),
    /// The oldest state that is valid after a power loss.
    durable: usize,
    /// The oldest state that is valid after a process crash.
    returned: usize,
    started: usize,
}

fn record_crash_points(
    script: &Script,
    options: &Options,
    durability: Durability,
) -> Vec<CrashPoint> {
    let disk = Disk::default();
    let (recorded, options) = (record_images(&disk), with_disk(&disk, options));
    let mut crash_points = Vec::new();
    let mut collect = |durable, returned, started| {
        let disks = std::mem::take(&mut *recorded.lock());
        crash_points.extend(disks.into_iter().map(|disk| CrashPoint {
            disk,
            durable,
            returned,
            started,
        }));
    };
    let mut slot = Some(Db::open(STORE_PATH, options.clone()).unwrap());
    collect(0, 0, 0);
    let mut durable = 0;
    for (number, step) in script.steps.iter().enumerate() {
        step.run(&mut slot, &options, &script.history[number]).unwrap();
        let returned = ((Call::Sync, "returned".into()), disk.image());
        collect(durable, number, number + 1);
        if durability == Durability::Sync || step.is_durability_barrier() {
            durable = number + 1;
        }
        recorded.lock().push(returned);
        collect(durable, number + 1, number + 1);
    }
    slot.unwrap().close().unwrap();
    collect(durable, script.steps.len(), script.steps.len());
    crash_points
}

/// A checkpoint must be complete once it has `returned`. Before that, opening it may also fail.
fn check_checkpoint(
    image: Image,
    dir: &str,
    options: &Options,
    expected: &StoreContents,
    returned: bool,
) {
    match Db::open(dir, with_disk(&image.into(), options).create_if_missing(false)) {
        Ok(db) => assert!(read_contents(&db, &[]) == *expected),
        Err(Error::NoStore { .. } | Error::MissingManifest { .. }) if !returned => {}
        Err(error) => panic!("{error}"),
    }
}

fn check_all_crash_points(durability: Durability) {
    let mut power_losses = BTreeMap::new();
    for (seed, options) in (0..).zip(option_sets()).take(select_size(2, usize::MAX)) {
        let seed = 2 * seed + durability as u64;
        let (script, options) = (Script::new(seed), options.durability(durability));
        let mut checker = RecoveryChecker::new(&options, collect_keys(&script.history), seed);
        for CrashPoint { disk, durable, returned, started } in
            record_crash_points(&script, &options, durability)
        {
            let _context =
                FailureContext(format!("seed {seed}, steps {durable}, {returned}, {started}"));
            let (durable, returned) = (&script.history[durable..=started], returned..=started);
            let mut outcomes = vec![checker.random_crash_outcomes()];
            if disk.0.1 == "returned" {
                outcomes.push((CrashOutcome::Dropped, CrashOutcome::Dropped));
            }
            for outcomes in outcomes {
                let recovered_image = checker.check_power_loss(&disk, outcomes, durable);
                if let Step::Checkpoint(dir) = &script.steps[started.saturating_sub(1)] {
                    let done = started > 0 && *returned.start() == started;
                    check_checkpoint(
                        recovered_image.clone(),
                        dir,
                        &options,
                        &script.history[started],
                        done,
                    );
                }
                if checker.rng.random_ratio(1, select_size(200, 40)) {
                    checker.check_interrupted_recovery(recovered_image, durable, durable, 2);
                }
            }
            // A process crash, followed by a power loss during recovery.
            if checker.rng.random_ratio(1, select_size(100, 20)) {
                checker.check_interrupted_recovery(disk.1, &script.history[returned], durable, 2);
            }
        }
        for (operation, count) in checker.power_losses {
            *power_losses.entry(operation).or_insert(0) += count;
        }
    }
    let total: usize = power_losses.values().sum();
    println!("{durability:?}: {total} power losses: {power_losses:?}");
    assert!(total >= select_size(300, 10_000));
    for file in [".log", ".table.tmp", ".blob.tmp", ".deletes.tmp", ".filter.tmp", "MANIFEST.tmp"] {
        for call in [Call::Create, Call::Write] {
            assert!(power_losses.contains_key(&(call, file.into())), "no {call:?} of {file}");
        }
    }
}

#[test]
fn synced_writes_survive_power_loss_at_every_file_operation() {
    check_all_crash_points(Durability::Sync);
}

#[test]
fn buffered_writes_recover_to_prefix_at_every_file_operation() {
    check_all_crash_points(Durability::Buffered);
}

#[test]
fn group_commit_loses_no_acknowledged_write() {
    let (disk, options) = (Disk::default(), Options::default().write_buffer_bytes(24 << 10));
    let db = Db::open(STORE_PATH, with_disk(&disk, &options)).unwrap();
    let acknowledged: Arc<[AtomicUsize; 4]> = Arc::default();
    let ((sender, crash_points), counts) = (mpsc::channel(), acknowledged.clone());
    // The disk's mutex is held here, so the previous image is consistent with these counts.
    let mut last = disk.image();
    disk.set_observer(move |call, _, image| {
        let counts = counts.each_ref().map(|count| count.load(SeqCst));
        let _ = sender.send((std::mem::replace(&mut last, image.clone()), counts, call));
        thread::yield_now();
    });
    thread::scope(|scope| {
        for (writer, count) in (0..).zip(acknowledged.iter()) {
            let db = &db;
            scope.spawn(move || {
                for number in 0..select_size(50u8, 250) {
                    db.put([writer, number], [1; 200]).unwrap();
                    count.fetch_add(1, SeqCst);
                }
            });
        }
    });
    db.close().unwrap();
    let rng = &mut StdRng::seed_from_u64(0);
    let crash_points: Vec<_> = crash_points.try_iter().collect();
    assert!(crash_points.iter().any(|(.., call)| *call == Call::Reserve));
    for (image, counts, _) in crash_points {
        let disk = image
            .after_power_loss(
                *CrashOutcome::ALL.choose(rng).unwrap(),
                CrashOutcome::Randomized,
                rng,
            )
            .into();
        let db = Db::open(STORE_PATH, with_disk(&disk, &options)).unwrap();
        for (writer, count) in (0..).zip(counts) {
            assert!((count..=count + 1).contains(&db.prefix([writer]).count()));
        }
    }
}

/// Between the reader's calls, its disk advances through the writer's recorded images.
#[test]
fn read_only_open_is_consistent_with_concurrent_writer() {
    for (seed, options) in (0..).zip(option_sets()).take(select_size(1, usize::MAX)) {
        let (script, mut rng) = (Script::new(seed), StdRng::seed_from_u64(seed));
        let crash_points = Arc::new(record_crash_points(&script, &options, Durability::Sync));
        let created = crash_points.iter().position(|crash_point| crash_point.started > 0).unwrap();
        for start in created..crash_points.len() {
            let disk = Disk::from(crash_points[start].disk.1.clone());
            let (current_index, observer_points) =
                (Arc::new(AtomicUsize::new(start)), crash_points.clone());
            let (observer_index, mut rng) = (current_index.clone(), StdRng::from_rng(&mut rng));
            disk.set_observer(move |_, _, image| {
                let calls = if rng.random_ratio(1, 4) { rng.random_range(0..40) } else { 0 };
                let index = (observer_index.load(SeqCst) + calls).min(observer_points.len() - 1);
                observer_index.store(index, SeqCst);
                *image = observer_points[index].disk.1.clone();
            });
            let db = Db::open(STORE_PATH, with_disk(&disk, &options).read_only(true)).unwrap();
            let allowed = &script.history
                [crash_points[start].returned..=crash_points[current_index.load(SeqCst)].started];
            assert!(
                allowed.contains(&read_contents(&db, &collect_keys(allowed))),
                "{seed}, {start}"
            );
        }
    }
}

#[test]
fn torn_read_of_preallocated_log_is_not_corruption() {
    let disk = Disk::default();
    let db = Db::open(STORE_PATH, with_disk(&disk, &Options::default())).unwrap();
    (0..10).for_each(|number| db.put(key(number), "").unwrap());
    let options_with_torn_read = || {
        let (intact, mut files) = (disk.image(), disk.image().read_files(STORE_PATH));
        files.iter_mut().find(|(name, _)| name.ends_with(".log")).unwrap().1[100..150].fill(0);
        let reader_disk = Disk::from(Image::from_files(STORE_PATH, &files));
        reader_disk.set_observer(move |_, path, image| {
            if path.extension() == Some("log".as_ref()) {
                *image = intact.clone();
            }
        });
        with_disk(&reader_disk, &Options::default().read_only(true))
    };
    assert_eq!(Db::open(STORE_PATH, options_with_torn_read()).unwrap().iter().count(), 10);
    assert!(tamis::verify(STORE_PATH, options_with_torn_read()).unwrap().is_sound());
}

#[test]
fn corrupt_unsynced_log_byte_recovers_prefix_and_is_reported() {
    let disk = Disk::default();
    let db = Db::open(STORE_PATH, with_disk(&disk, &buffered_options())).unwrap();
    db.put(key(0), key(0)).unwrap();
    db.sync().unwrap();
    let find_log = |files: &crate::support::Files| {
        files.iter().find(|(name, _)| name.ends_with(".log")).map(|(n, b)| (n.clone(), b.len()))
    };
    let mut ends = vec![find_log(&disk.image().read_files(STORE_PATH)).unwrap().1];
    for number in 1..4 {
        db.put(key(number), key(number)).unwrap();
        ends.push(find_log(&disk.image().read_files(STORE_PATH)).unwrap().1);
    }
    let files = disk.image().read_files(STORE_PATH);
    let (log, length) = find_log(&files).unwrap();
    for offset in 0..length {
        let mut files = files.clone();
        files.get_mut(&log).unwrap()[offset] ^= 0x10;
        let (options, events) = record_events(with_disk(
            &Image::from_files(STORE_PATH, &files).into(),
            &buffered_options(),
        ));
        let opened = Db::open(STORE_PATH, options);
        if offset < ends[0] {
            assert_matches!(opened, Err(Error::Corrupt { path, .. }) if path.ends_with(&log));
            continue;
        }
        let intact_records = ends.iter().filter(|end| **end <= offset).count() as u64;
        let found = read_contents(&opened.unwrap(), &[]).into_values().flatten();
        assert!(found.eq((0..intact_records).map(|number| (key(number), key(number)))));
        assert!(events.lock().iter().any(|event| matches!(event, Event::LogEndDropped { .. })));
    }
}
