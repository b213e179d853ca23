//! The memory limit, checked by an allocator that aborts the process above it.

use std::assert_matches;
use std::path::Path;
use std::sync::Arc;

use parking_lot::Mutex;
use rand::prelude::*;
use tamis::hooks::Event;
use tamis::{Batch, Db, Error, FilterBudget, FilterKind, KeyspaceOptions, Options, ReadMode};
use tamis_bench::store::memory::{Settings, measure_phases};
use tamis_tests::disk::{CrashOutcome, Disk, Image};

use crate::support::child::run_isolated;
use crate::support::heap::HEAP;
use crate::support::{
    STORE_PATH, buffered_options, create_store, key, record_events, select_size, with_disk,
};

const LIMIT_BYTES: u64 = 6 << 20;
/// For the test's own batches, keys and statistics.
const CALLER_BYTES: usize = 256 << 10;

fn limit_heap_growth(base_bytes: usize, limit_bytes: u64) {
    HEAP.set_limit(base_bytes + limit_bytes as usize + CALLER_BYTES).unwrap();
}

/// A key whose order is unrelated to `number`.
fn scatter_key(number: u64) -> [u8; 8] {
    number.wrapping_mul(0x9e37_79b9_7f4a_7c15).to_be_bytes()
}

fn load_keys(db: &Db, numbers: std::ops::Range<u64>, value_bytes: usize) {
    let value = vec![7; value_bytes];
    numbers.for_each(|number| db.put(scatter_key(number), &value).unwrap());
}

fn assert_holds_keys(db: &Db, key_count: u64) {
    for number in (0..2 * key_count).step_by(97) {
        assert_eq!(db.contains_key(scatter_key(number)).unwrap(), number < key_count);
    }
    assert_eq!(db.iter().map(Result::unwrap).count() as u64, key_count);
}

fn parse_minimum(error: Error) -> u64 {
    let Error::InvalidArgument(message) = error else { panic!("{error}") };
    message
        .strip_prefix("memory_limit_bytes must be at least ")
        .unwrap()
        .split(' ')
        .next()
        .unwrap()
        .parse()
        .unwrap()
}

fn check_phases(read_mode: ReadMode) {
    run_isolated("", |_| {
        let (key_count, limit_bytes) =
            select_size((300_000, LIMIT_BYTES), (20_000_000, 30_000_000));
        limit_heap_growth(HEAP.allocated(), limit_bytes);
        let phases =
            measure_phases(Settings { key_count, limit_bytes, read_mode }, || HEAP.allocated())
                .unwrap();
        eprintln!("{phases:#?}");
        assert!(phases.iter().all(|phase| phase.reported_bytes <= limit_bytes));
        let [present, absent] = [2, 3].map(|index| phases[index].pages_per_get.unwrap());
        // A quick run has too few gets to amortize the first reads of the index pages.
        let (max_present, max_absent) = select_size((2.0, 0.1), (1.1, 0.02));
        assert!(present <= max_present && absent <= max_absent);
    });
}

#[test]
fn mapped_store_is_loaded_compacted_and_read_within_the_limit() {
    check_phases(ReadMode::Mmap);
}

#[test]
fn unmapped_store_is_loaded_compacted_and_read_within_the_limit() {
    check_phases(ReadMode::Pread);
}

#[test]
fn every_shape_of_data_stays_within_the_minimum_limit_and_a_margin_for_growth() {
    run_isolated("", |dir| {
        limit_heap_growth(HEAP.allocated(), LIMIT_BYTES);
        let options = buffered_options().memory_limit_bytes(LIMIT_BYTES).read_mode(ReadMode::Pread);
        for (key_count, value_bytes) in [(200_000, 0), (8_000, 3_000), (300, 100_000)] {
            let db = Db::open(dir.join(value_bytes.to_string()), options.clone()).unwrap();
            load_keys(&db, 0..key_count, value_bytes);
            assert_holds_keys(&db, key_count);
            db.compact().unwrap();
            assert_holds_keys(&db, key_count);
        }
        let db = Db::open(dir.join("keyspaces"), options).unwrap();
        for index in 0..100 {
            let keyspace =
                db.create_keyspace(&index.to_string(), KeyspaceOptions::default()).unwrap();
            keyspace.put(key(0), "").unwrap();
            (1..3_000).for_each(|number| assert!(keyspace.get(key(number)).unwrap().is_none()));
        }
        db.ingest((0..200_000).map(|number| (key(number), ""))).unwrap();
        db.settle().unwrap();
    });
}

#[test]
fn lowered_limit_is_in_force_when_the_call_returns_and_a_raised_one_is_used() {
    run_isolated("", |dir| {
        let base_bytes = HEAP.allocated();
        let db = Db::open(dir, buffered_options()).unwrap();
        load_keys(&db, 0..1_500_000, 100);
        let unlimited = db.stats().index_bytes;
        db.set_memory_limit_bytes(LIMIT_BYTES).unwrap();
        limit_heap_growth(base_bytes, LIMIT_BYTES);
        assert!(db.stats().memory_bytes <= LIMIT_BYTES && db.stats().index_bytes < unlimited);
        load_keys(&db, 1_500_000..1_520_000, 100);
        assert_holds_keys(&db, 1_520_000);

        HEAP.set_limit(usize::MAX).unwrap();
        db.set_memory_limit_bytes(u64::MAX).unwrap();
        assert!(db.stats().memory_limit_bytes.is_none() && db.stats().index_bytes >= unlimited);
    });
}

fn create_many_tables(dir: &Path) {
    let db = Db::open(dir, buffered_options().table_bytes(1)).unwrap();
    db.ingest((0..1_500).map(|number| (key(number), ""))).unwrap();
}

#[test]
fn limit_below_the_minimum_is_refused_with_a_minimum_that_works() {
    run_isolated("", |dir| {
        create_many_tables(dir);
        let base_bytes = HEAP.allocated();
        let open =
            |bytes| Db::open(dir, buffered_options().table_bytes(1).memory_limit_bytes(bytes));
        let min_bytes = parse_minimum(open(1000).unwrap_err());
        assert_eq!(parse_minimum(open(min_bytes - 1).unwrap_err()), min_bytes);
        limit_heap_growth(base_bytes, min_bytes);
        let db = open(min_bytes).unwrap();
        assert!(parse_minimum(db.set_memory_limit_bytes(1000).unwrap_err()) >= min_bytes);
        db.put("new", "").unwrap();
        db.flush().unwrap();
        assert_eq!(db.iter().count(), 1_501);
    });
}

#[test]
fn filter_budget_is_a_cap_only_if_it_has_been_set() {
    let db = create_store(&buffered_options().memory_limit_bytes(64 << 20));
    db.ingest((0..100_000).map(|number| (key(number), ""))).unwrap();
    db.settle().unwrap();
    assert!(db.stats().filter_bytes > 150_000);
    db.set_filter_budget(FilterBudget::BitsPerKey(10.0)).unwrap();
    assert!((100_000..=125_000).contains(&db.stats().filter_bytes));
}

#[test]
fn work_that_cannot_fit_is_refused_and_the_store_goes_on() {
    let db = create_store(
        &buffered_options().memory_limit_bytes(LIMIT_BYTES).filter_kind(FilterKind::Learned),
    );
    let create_batch = |bytes: usize| {
        let mut batch = Batch::new();
        batch.put(bytes.to_string(), vec![1; bytes]);
        batch
    };
    assert_matches!(db.write(create_batch(LIMIT_BYTES as usize)), Err(Error::TooLarge { .. }));
    (0..5).for_each(|index| db.write(create_batch(700_000 + index)).unwrap());
    assert_matches!(db.tune(&Vec::from_iter((0..1000).map(key))), Err(Error::InvalidArgument(message)) if message.contains("memory_limit_bytes"));
    db.put("after", "").unwrap();
    assert_eq!(db.iter().count(), 6);
}

#[test]
fn logs_of_a_crash_are_replayed_under_a_limit_or_refused_with_the_minimum() {
    let disk = Disk::default();
    let db = Db::open(STORE_PATH, with_disk(&disk, &buffered_options())).unwrap();
    load_keys(&db, 0..60_000, 100);
    for is_read_only in [false, true] {
        let options = Options::default().read_only(is_read_only);
        let open = |bytes| {
            Db::open(
                STORE_PATH,
                with_disk(&disk.image().into(), &options).memory_limit_bytes(bytes),
            )
        };
        let min_bytes = parse_minimum(open(LIMIT_BYTES).unwrap_err());
        let recovered = open(min_bytes).unwrap();
        assert!(recovered.stats().memory_bytes <= min_bytes);
        assert_holds_keys(&recovered, 60_000);
    }
}

/// Replays the logs of `disk` under a limit, and returns the image after the first of its flushes.
fn interrupt_replay(disk: &Disk) -> Image {
    let replay_disk = Disk::from(disk.image());
    let first_flush_image = Arc::new(Mutex::new(None));
    let options = with_disk(&replay_disk, &buffered_options()).memory_limit_bytes(8 << 20);
    let recorded_image = Arc::clone(&first_flush_image);
    let options = options.listener(move |event: &Event| {
        if matches!(event, Event::Flush { .. }) {
            recorded_image.lock().get_or_insert_with(|| replay_disk.image());
        }
    });
    drop(Db::open(STORE_PATH, options).unwrap());
    first_flush_image.lock().take().unwrap()
}

#[test]
fn range_delete_covers_what_an_interrupted_replay_under_a_limit_has_flushed() {
    let disk = Disk::default();
    let db = Db::open(STORE_PATH, with_disk(&disk, &buffered_options())).unwrap();
    db.put("deleted", "").unwrap();
    load_keys(&db, 0..30_000, 100);
    db.delete_prefix("deleted").unwrap();

    let crashed_disk = Disk::from(interrupt_replay(&disk));
    let recovered = Db::open(STORE_PATH, with_disk(&crashed_disk, &buffered_options())).unwrap();
    assert!(!recovered.contains_key("deleted").unwrap());
    assert_holds_keys(&recovered, 30_000);
}

#[test]
fn power_loss_during_a_replay_under_a_limit_leaves_a_prefix_of_the_writes() {
    let disk = Disk::default();
    let db = Db::open(STORE_PATH, with_disk(&disk, &buffered_options())).unwrap();
    db.put("overwritten", "old").and_then(|()| db.sync()).unwrap();
    db.put("overwritten", "new").unwrap();
    load_keys(&db, 0..30_000, 100);

    let (image, rng) = (interrupt_replay(&disk), &mut StdRng::seed_from_u64(0));
    let crashed_disk =
        Disk::from(image.after_power_loss(CrashOutcome::Dropped, CrashOutcome::Kept, rng));
    let recovered = Db::open(STORE_PATH, with_disk(&crashed_disk, &buffered_options())).unwrap();
    assert!(recovered.contains_key(scatter_key(0)).unwrap());
    assert_eq!(recovered.get("overwritten").unwrap().unwrap(), "new");
}

#[test]
fn bloom_filters_that_the_limit_constrains_are_not_rebuilt_endlessly() {
    let options = buffered_options().memory_limit_bytes(LIMIT_BYTES).filter_kind(FilterKind::Bloom);
    let (options, events) = record_events(options);
    let db = create_store(&options);
    db.ingest((0..2_500_000u32).map(|number| (number.to_be_bytes(), ""))).unwrap();
    let is_stable = (0..5).any(|_| {
        events.lock().clear();
        db.settle().unwrap();
        !events.lock().iter().any(|event| matches!(event, Event::Rebuild { .. }))
    });
    assert!(is_stable && db.stats().filter_bytes > 0);
}

#[test]
fn refused_first_batch_leaves_no_buffer_sized_for_the_previous_limit() {
    let db = create_store(&buffered_options().memory_limit_bytes(64 << 20));
    assert_matches!(db.put("large", vec![0; 64 << 20]), Err(Error::TooLarge { .. }));
    db.set_memory_limit_bytes(LIMIT_BYTES).unwrap();
    load_keys(&db, 0..20_000, 100);
    assert!(db.stats().memtable_bytes <= LIMIT_BYTES / 3);
}

#[test]
fn keyspaces_and_their_memtables_are_refused_beyond_the_limit() {
    let db = create_store(&buffered_options().memory_limit_bytes(5 << 20));
    let mut batch = Batch::new();
    let result = (0..2_000).try_for_each(|index: u32| {
        let keyspace = db.create_keyspace(&index.to_string(), KeyspaceOptions::default());
        keyspace.map(|keyspace| batch.put_in(&keyspace, "key", ""))
    });
    db.set_memory_limit_bytes(parse_minimum(result.unwrap_err()) + (1 << 20)).unwrap();
    assert_matches!(db.write(batch), Err(Error::TooLarge { .. }));
    db.put("after", "").unwrap();
}

#[test]
fn salvage_of_short_entries_works_under_a_limit() {
    let options = with_disk(&Disk::default(), &buffered_options());
    let db = Db::open(STORE_PATH, options.clone()).unwrap();
    load_keys(&db, 0..100_000, 0);
    db.close().unwrap();
    let options = options.memory_limit_bytes(LIMIT_BYTES);
    tamis::salvage(STORE_PATH, "/salvaged", options.clone()).unwrap();
    assert_holds_keys(&Db::open("/salvaged", options).unwrap(), 100_000);
}
