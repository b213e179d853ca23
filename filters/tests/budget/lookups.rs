//! The read path: the false-positive cache, threads, the trigger and the cell interface.

use std::cell::RefCell;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;

use tamis_filters::FilterKind;
use tamis_filters::budget::FilterHandle;

use crate::fixtures::{DataFile, EngineFixture, HASHER, encode_key, generate_absent_keys};

#[test]
fn reused_id_does_not_see_the_cached_false_positives_of_its_previous_file() {
    for retires_first in [false, true] {
        let mut engine = EngineFixture::with_run(40, 40_000);
        let key = (2000..4000).map(|n| encode_key(n, 0)).find(|&key| engine.lookup_key(0, key));
        let key = key.unwrap();
        assert!(!engine.lookup_key(0, key), "the false positive was not cached");

        if retires_first {
            engine.retire_file(0);
        }
        engine.register_file(0, 1, &DataFile::new(FilterKind::Ribbon, 2000..4000), &[0]);
        assert!(engine.lookup_key(0, key));
        engine.load_new_filters();
        assert!(engine.lookup_key(0, key));
    }
}

#[test]
fn failed_search_is_not_cached_as_absent() {
    let engine = EngineFixture::with_run(40, 40_000);
    assert!(engine.manager.cache_bytes() > 0);
    let key = encode_key(5, 0);
    assert_eq!(engine.handles[&0].lookup(&key, |_| Err::<Option<()>, _>("I/O")), Err("I/O"));
    assert!(engine.lookup_key(0, key));
    assert_eq!(engine.manager.probe_counts().wasted, 0);
}

#[test]
fn retired_handle_searches_its_file_and_holds_no_bytes() {
    let mut engine = EngineFixture::with_run(1, 3000);
    engine.manager.retire_filter(0);
    assert_eq!(engine.manager.resident_bytes(), engine.manager.cache_bytes());
    assert_eq!(engine.lookup_absent_keys(0, 100), 100);

    // Its counts do not go to a later filter.
    engine.register_file(1, 0, &DataFile::new(FilterKind::Ribbon, 0..2000), &[]);
    drop(engine.manager.collect_stats());
    engine.lookup_absent_keys(0, 100);
    assert_eq!(engine.manager.collect_stats()[&1].probe_counts.wasted, 0);
}

/// Looks up one stored and one absent key in a file that stores `encode_key(number, 0)`.
fn lookup_key_pair(handle: &FilterHandle, number: u32, suffix: u32) {
    let stored = handle.lookup(&encode_key(number, 0), |_| Ok::<_, ()>(Some(())));
    let absent = handle.lookup(&encode_key(number, suffix), |_| Ok::<Option<()>, ()>(None));
    assert_eq!((stored, absent), (Ok(Some(())), Ok(None)));
}

#[test]
fn concurrent_lookups_are_counted_exactly_while_filters_resize() {
    let mut engine = EngineFixture::with_run(20, 40_000);
    let handles: Vec<FilterHandle> = engine.handles.values().cloned().collect();
    let resize_count = AtomicUsize::new(0);
    let run_reader = || {
        let mut pair_count = 0;
        // The upper bound ends the test if the main thread panics.
        while pair_count < 20_000 || (resize_count.load(Relaxed) < 20 && pair_count < 5_000_000) {
            let number = pair_count % 40_000;
            lookup_key_pair(&handles[number as usize / 2000], number, 1);
            pair_count += 1;
        }
        u64::from(pair_count)
    };
    let pair_count: u64 = thread::scope(|scope| {
        let readers = [(); 3].map(|()| scope.spawn(run_reader));
        while !readers.iter().all(|reader| reader.is_finished()) {
            let budget_bytes = [0, 30_000, 90_000][resize_count.fetch_add(1, Relaxed) % 3];
            engine.manager.set_budget_bytes(budget_bytes);
            engine.rebalance_filters();
        }
        readers.into_iter().map(|reader| reader.join().unwrap()).sum()
    });
    let stats = engine.manager.collect_stats();
    let per_filter = stats.values().map(|stats| stats.probe_counts);
    assert_eq!(per_filter.map(|c| c.avoided + c.wasted + c.useful).sum::<u64>(), 2 * pair_count);
    let counts = engine.manager.probe_counts();
    assert_eq!((counts.useful, counts.avoided + counts.wasted), (pair_count, pair_count));
}

#[test]
fn lookups_work_in_thread_local_destructors() {
    struct LookupOnDrop(FilterHandle);
    impl Drop for LookupOnDrop {
        fn drop(&mut self) {
            lookup_key_pair(&self.0, 5, 1);
        }
    }
    thread_local!(static LOOKUP_ON_EXIT: RefCell<Option<LookupOnDrop>> = const { RefCell::new(None) });

    let engine = EngineFixture::with_run(1, 3000);
    // The destructor runs before or after those of the library, or does the first lookup.
    for (count_before, count_after) in [(1, 0), (0, 1), (0, 0)] {
        let handle = engine.handles[&0].clone();
        let reader = thread::spawn(move || {
            (0..count_before).for_each(|_| lookup_key_pair(&handle, 5, 1));
            LOOKUP_ON_EXIT.set(Some(LookupOnDrop(handle.clone())));
            (0..count_after).for_each(|_| lookup_key_pair(&handle, 5, 1));
        });
        reader.join().unwrap();
    }
    assert_eq!(engine.manager.probe_counts().useful, 5);
}

#[test]
fn trigger_calls_back_once_per_window() {
    let mut engine = EngineFixture::with_run(1, 6000);
    let call_count = Arc::new(AtomicUsize::new(0));
    let counter = Arc::clone(&call_count);
    engine.manager.trigger().set_callback(move || _ = counter.fetch_add(1, Relaxed));
    for window_count in 1..=2 {
        engine.lookup_absent_keys(0, 1000);
        assert!(!engine.manager.trigger().is_due());
        engine.lookup_absent_keys(0, 70_000);
        assert!(engine.manager.trigger().is_due());
        assert_eq!(call_count.load(Relaxed), window_count);
        engine.rebalance_filters();
    }
}

#[test]
fn cells_give_the_same_answers_and_counts_as_the_handle() {
    let [by_handle, by_cells] = [(); 2].map(|()| {
        let mut engine = EngineFixture::new(60_000);
        engine.register_file(0, 0, &DataFile::new(FilterKind::Auto, 0..80_000), &[]);
        engine.rebalance_filters();
        engine
    });
    let (context, cells) = (by_cells.manager.probe_context(), by_cells.handles[&0].cells());
    let (recorder, cell) = (context.recorder(), &cells[2]);
    for key in generate_absent_keys(40_000..60_000, 5000) {
        let hash = HASHER.hash(&key);
        let probe = recorder.probe(cell, &key, hash);
        assert_eq!(probe.is_some(), by_handle.lookup_key(0, key));
        probe.into_iter().for_each(|probe| recorder.record_outcome(probe, &key, hash, false));
        let _ = context.disabled_recorder().probe(cell, &key, hash);
    }
    assert!(by_cells.manager.probe_counts().wasted > 0);
    assert_eq!(by_cells.manager.probe_counts(), by_handle.manager.probe_counts());
}
