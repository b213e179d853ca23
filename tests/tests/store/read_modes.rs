//! Reading without maps, more tables than the system can map or keep open, and the cost of opening.

use std::assert_matches;
use std::io::ErrorKind;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use tamis::fs::OsFileSystem;
use tamis::{Db, Error, Options, PrefixLength, ReadMode};
use tamis_tests::disk::{Call, Disk, FAULT_ERROR_KIND, Fault};

use crate::support::child::run_isolated;
use crate::support::intercept::intercept_calls;
use crate::support::{FailureContext, STORE_PATH, buffered_options, key, select_size, with_disk};

fn pread_options() -> Options {
    buffered_options().read_mode(ReadMode::Pread)
}

/// Every 500th value is in a blob file.
fn create_value(number: u64) -> Vec<u8> {
    key(number).repeat(if number.is_multiple_of(500) { 600 } else { 6 })
}

/// Stores the even numbers below `2 * key_count` in two runs.
fn create_two_runs(db: &Db, key_count: u64) {
    for is_newer in [false, true] {
        let numbers = (0..key_count).filter(|index| index.is_multiple_of(7) == is_newer);
        db.ingest(numbers.map(|index| (key(2 * index), create_value(2 * index)))).unwrap();
    }
}

/// Runs every kind of read on the store of [`create_two_runs`]. Only an error ends it early.
fn check_reads(db: &Db, key_count: u64) -> tamis::Result<()> {
    let get_expected = |number: u64| number.is_multiple_of(2).then(|| create_value(number));
    let numbers: Vec<u64> = (0..2 * key_count).step_by(125).collect();
    for &number in &numbers {
        assert_eq!(db.get(key(number))?.map(Vec::from), get_expected(number));
    }
    let keys: Vec<_> = numbers.iter().map(|number| key(number + 1)).collect();
    for (number, value) in numbers.iter().zip(db.multi_get(&keys)?) {
        assert_eq!(value.map(Vec::from), get_expected(number + 1));
    }
    let expected = (0..key_count).map(|index| (key(2 * index), create_value(2 * index)));
    let to_owned = |entry: tamis::Result<(tamis::Value, tamis::Value)>| {
        entry.map(|(k, v)| (k.to_vec(), v.to_vec()))
    };
    assert!(
        db.iter().map(to_owned).collect::<Result<Vec<_>, _>>()?.into_iter().eq(expected.clone())
    );
    assert!(
        db.iter()
            .rev()
            .map(to_owned)
            .collect::<Result<Vec<_>, _>>()?
            .into_iter()
            .eq(expected.rev())
    );
    Ok(())
}

#[test]
fn each_read_call_fails_in_turn_with_no_wrong_answer() {
    const KEY_COUNT: u64 = 1_500;
    let original = Disk::default();
    let options = pread_options().prefix_length(PrefixLength::Fixed(10));
    let db = Db::open(STORE_PATH, with_disk(&original, &options)).unwrap();
    create_two_runs(&db, KEY_COUNT);
    db.close().unwrap();
    for is_persistent in [false, true] {
        let mut failed_read_count = 0;
        for successful_calls in 0.. {
            let disk = Disk::from(original.image());
            disk.set_observer(|call, _, _| assert_ne!(call, Call::Map));
            disk.set_fault(Some(Fault { successful_calls, is_persistent, takes_effect: false }));
            let _context =
                FailureContext(format!("call {successful_calls}, persistent: {is_persistent}"));
            let result = Db::open(STORE_PATH, with_disk(&disk, &options)).and_then(|db| {
                check_reads(&db, KEY_COUNT)?;
                db.compact()?;
                check_reads(&db, KEY_COUNT)
            });
            assert!(
                result.as_ref().err().is_none_or(|error| error.io_kind() == Some(FAULT_ERROR_KIND)),
                "{result:?}"
            );
            let Some((call, _)) = disk.failed_call() else { break };
            if matches!(call, Call::OpenForReading | Call::ReadAt) {
                failed_read_count += 1;
                let reopened = Db::open(STORE_PATH, with_disk(&disk.image().into(), &options));
                check_reads(&reopened.unwrap(), KEY_COUNT).unwrap();
            }
        }
        assert!(failed_read_count > 100, "{failed_read_count}");
    }
}

#[test]
fn truncated_files_are_errors_and_nothing_is_mapped() {
    let dir = tempfile::tempdir().unwrap();
    let db = Db::open(&dir, pread_options()).unwrap();
    create_two_runs(&db, 5_000);
    db.settle().unwrap();
    assert!(db.get(key(500)).unwrap().is_some());
    if let Ok(maps) = std::fs::read_to_string("/proc/self/maps") {
        assert!(!maps.contains(dir.path().to_str().unwrap()));
    }
    for path in dir.path().read_dir().unwrap().map(|entry| entry.unwrap().path()) {
        if path.extension().is_some_and(|extension| {
            ["table", "filter", "blob"].map(AsRef::as_ref).contains(&extension)
        }) {
            std::fs::File::options().write(true).open(path).unwrap().set_len(100).unwrap();
        }
    }
    for number in [500, 9_000] {
        assert_matches!(db.get(key(number)), Err(Error::Corrupt { .. }));
    }
    assert_matches!(db.iter().find_map(Result::err), Some(Error::Corrupt { .. }));
    db.set_filter_budget(tamis::FilterBudget::BitsPerKey(20.0)).unwrap();
    assert_matches!(db.multi_get(&[key(8_000)]), Err(Error::Corrupt { .. }));
}

#[test]
fn files_that_the_system_refuses_to_map_are_read_without_a_map() {
    let map_count = AtomicUsize::new(0);
    let options =
        intercept_calls(buffered_options().table_bytes(30_000), Disk::default(), move |request| {
            let is_refused = request.call == Call::Map && map_count.fetch_add(1, Relaxed) >= 10;
            if is_refused { Err(ErrorKind::OutOfMemory.into()) } else { Ok(()) }
        });
    let db = Db::open(STORE_PATH, options).unwrap();
    create_two_runs(&db, 3_000);
    check_reads(&db, 3_000).unwrap();
    db.compact().unwrap();
    check_reads(&db, 3_000).unwrap();
}

#[test]
fn more_tables_than_descriptors_or_maps_open_read_and_compact() {
    run_isolated("ulimit -n 256", |dir| {
        let table_count = select_size(400, 100_000);
        let original = Db::open(dir.join("original"), buffered_options().table_bytes(1)).unwrap();
        original
            .ingest((0..table_count).map(|index| (key(2 * index), create_value(2 * index))))
            .unwrap();
        for mode in [ReadMode::Mmap, ReadMode::Pread] {
            original.checkpoint(dir.join(format!("{mode:?}"))).unwrap();
        }
        original.close().unwrap();
        for mode in [ReadMode::Mmap, ReadMode::Pread] {
            let start_time = Instant::now();
            let db = Db::open(dir.join(format!("{mode:?}")), buffered_options().read_mode(mode))
                .unwrap();
            let (open_duration, stats) = (start_time.elapsed(), db.stats());
            assert_eq!(stats.runs[0].tables.len() as u64, table_count);
            eprintln!(
                "{mode:?}: open {open_duration:?}, loaded {:?}, {} bytes",
                start_time.elapsed(),
                stats.memory_bytes
            );
            check_reads(&db, table_count).unwrap();
            db.compact().unwrap();
            assert_eq!(db.stats().runs[0].tables.len(), 1);
            check_reads(&db, table_count).unwrap();
        }
    });
}

#[test]
fn opening_a_large_store_reads_no_filter_and_statistics_wait_for_them() {
    let dir = tempfile::tempdir().unwrap();
    let db = Db::open(&dir, buffered_options()).unwrap();
    db.ingest((0..1_100_000).map(|number| (key(2 * number), ""))).unwrap();
    db.settle().unwrap();
    let before = db.stats();
    db.close().unwrap();

    let (opener, filter_count) = (std::thread::current().id(), Arc::new(AtomicUsize::new(0)));
    let counter = Arc::clone(&filter_count);
    let options = intercept_calls(buffered_options(), OsFileSystem, move |request| {
        let is_opener = std::thread::current().id() == opener;
        counter
            .fetch_add((is_opener && request.matches_call(Call::Map, ".filter")).into(), Relaxed);
        Ok(())
    });
    // Closing may cut the load short.
    drop(Db::open(&dir, options.clone()).unwrap());
    let db = Db::open(&dir, options).unwrap();
    assert!(db.contains_key(key(2_000)).unwrap() && !db.contains_key(key(2_001)).unwrap());
    assert_eq!(filter_count.load(Relaxed), 0);
    let after = db.stats();
    assert_eq!(after.index_bytes, before.index_bytes);
    assert!(after.filter_bytes > before.filter_bytes / 10 * 9);
}

/// The number of maps of files in `directory` whose page faults read huge pages.
fn count_huge_page_maps(directory: &Path) -> usize {
    let (maps, directory) =
        (std::fs::read_to_string("/proc/self/smaps").unwrap(), directory.to_str());
    let flags = maps
        .split(directory.unwrap())
        .skip(1)
        .map(|map| map.lines().find(|line| line.starts_with("VmFlags:")).unwrap());
    flags.filter(|flags| flags.contains(" hg")).count()
}

#[test]
#[cfg_attr(not(target_os = "linux"), ignore = "reads /proc")]
fn only_a_long_scan_without_a_memory_limit_requests_huge_pages() {
    let directory = tempfile::tempdir().unwrap();
    let db = Db::open(&directory, buffered_options().table_bytes(2 << 20)).unwrap();
    db.ingest((0..12_000).map(|number| (key(number), [0; 1000]))).unwrap();
    let count_maps_after_scan = |entry_count: usize| {
        let mut entries = db.iter();
        entries.nth(entry_count).unwrap().unwrap();
        count_huge_page_maps(directory.path())
    };
    let is_supported = Path::new("/sys/kernel/mm/transparent_hugepage").exists();
    assert_eq!([7_000, 11_000, 0].map(count_maps_after_scan), [0, is_supported.into(), 0]);
    db.set_memory_limit_bytes(1 << 30).unwrap();
    assert_eq!(count_maps_after_scan(11_000), 0);
}
