use std::ops::Bound;
use std::sync::Arc;

use proptest::collection::{btree_set, vec};
use proptest::prelude::*;

use super::garbage::{GarbageEstimator, Overwrites};
use super::inputs::StepInputs;
use super::job::{CompactionJob, StepContext};
use super::limits::{SizeLimits, TABLES_PER_STEP};
use super::partition::plan_partitions;
use crate::base::entry::Entry;
use crate::base::events::Event;
use crate::base::options::Options;
use crate::base::testing::seeded_config;
use crate::filter::testing::ComponentFixture;
use crate::memtable::{Memtable, MemtableStack};

/// Compacts the newest `run_count` runs. Checks the bound of each step and the values after it.
fn compact_runs(fixture: &mut ComponentFixture, run_count: usize, thread_count: u64) -> Event {
    let (expected, keyspace) = (fixture.read_values(), fixture.get_keyspace());
    let mut job = CompactionJob::new(
        &keyspace,
        &keyspace.runs[..run_count],
        Default::default(),
        &fixture.options,
    );
    drop(keyspace);
    loop {
        let context = StepContext {
            filters: &fixture.filters,
            options: &fixture.options,
            limits: SizeLimits::new(&fixture.options).with_thread_count(thread_count),
            durable_memtables: None,
            now: 0,
            check_cancelled: &|| Ok(()),
        };
        let step = job.run_step(&fixture.get_keyspace(), context).unwrap();
        assert!(step.edit.new_files.len() as u64 <= TABLES_PER_STEP);
        fixture.commit(step.edit, step.filters);
        assert_eq!(fixture.read_values(), expected);
        assert_eq!(fixture.count_table_files(), fixture.get_keyspace().tables().count());
        if let Some(event) = step.completion {
            return event;
        }
    }
}

#[test]
fn tables_between_two_distant_keys_are_moved() {
    let mut fixture = ComponentFixture::new(Options::default().table_bytes(4096));
    fixture.add_run([0, u32::MAX], Some(b"old"));
    fixture.add_run(1..1000, Some(&[7; 100]));
    let table_count = fixture.get_keyspace().runs[0].tables.len();
    let Event::Compaction { tables_moved, entries_written, .. } = compact_runs(&mut fixture, 2, 2)
    else {
        panic!()
    };
    assert!(
        tables_moved >= table_count - 1 && entries_written < 40,
        "{tables_moved}, {entries_written}"
    );
    assert_eq!(fixture.get_keyspace().runs.len(), 1);
}

#[test]
fn a_step_is_divided_into_consecutive_partitions_of_similar_size() {
    let mut fixture = ComponentFixture::new(Options::default().table_bytes(8192));
    for offset in 0..3 {
        fixture.add_run((0..1000).map(|key| 3 * key + offset), Some(&[7; 100]));
    }
    let keyspace = fixture.get_keyspace();
    let run_ids: Vec<u64> = keyspace.runs.iter().rev().map(|run| run.id).collect();
    let inputs = StepInputs::new(&keyspace, &run_ids, 0);
    let limits = SizeLimits { table_bytes: 65_536, ..SizeLimits::new(&fixture.options) };
    for thread_count in [1, 2, 4] {
        let limits = limits.with_thread_count(thread_count);
        let partitions = plan_partitions(&inputs, None, inputs.sum_remaining_bytes(), limits);
        assert_eq!(partitions.len() > 1, thread_count > 1);
        assert!(partitions.len() as u64 <= thread_count);
        for [first, second] in partitions.array_windows() {
            assert_eq!(first.end.map(Bound::Included), Some(second.start));
            assert!(first.input_bytes.abs_diff(4 * 65_536 / thread_count) < 32_768);
        }
    }
}

#[test]
fn a_retired_table_is_deleted_when_its_last_version_is_dropped() {
    let mut fixture = ComponentFixture::new(Options::default());
    fixture.add_run(0..10, Some(b"old"));
    fixture.add_run(0..10, None);
    let pinned = fixture.get_keyspace();
    let mut job = CompactionJob::new(&pinned, &pinned.runs, Default::default(), &fixture.options);
    let context = StepContext {
        filters: &fixture.filters,
        options: &fixture.options,
        limits: SizeLimits::new(&fixture.options),
        durable_memtables: None,
        now: 0,
        check_cancelled: &|| Ok(()),
    };
    let step = job.run_step(&pinned, context).unwrap();
    fixture.commit(step.edit, step.filters);
    assert_eq!((fixture.get_keyspace().runs.len(), fixture.count_table_files()), (0, 2));
    drop(pinned);
    assert_eq!(fixture.count_table_files(), 0);
}

proptest! {
    #![proptest_config(seeded_config(40))]

    #[test]
    fn every_step_keeps_all_values_and_the_inputs_become_one_run(
        runs in vec((btree_set(0..120u32, 1..60), 0..3u32, any::<bool>()), 2..5),
        keeps_oldest: bool,
        thread_count in 1..=TABLES_PER_STEP,
    ) {
        let mut fixture = ComponentFixture::new(Options::default().table_bytes(300));
        for (index, (keys, offset, are_values)) in runs.iter().enumerate() {
            fixture.add_run(keys.iter().map(|key| key + 70 * offset), are_values.then_some(&[index as u8; 40]));
        }
        let kept_count = usize::from(keeps_oldest);
        compact_runs(&mut fixture, runs.len() - kept_count, thread_count);
        let keyspace = fixture.get_keyspace();
        prop_assert!(keyspace.runs.len() <= 1 + kept_count);
        prop_assert!(keyspace.tables().all(|(_, table)| table.lower_bound.is_none()));
        prop_assert!(keeps_oldest || keyspace.runs.iter().all(|run| run.tombstone_count == 0));
    }
}

#[test]
fn overwrites_are_scattered_unless_they_consume_one_table_after_another() {
    let mut fixture = ComponentFixture::new(Options::default());
    (0..4).for_each(|run| drop(fixture.add_run(run * 1000..(run + 1) * 1000, Some(&[7; 1000]))));
    let estimate = |keys: Vec<u32>| {
        let (memtable, hasher) = (Arc::new(Memtable::new(1 << 20)), fixture.filters.files.hasher);
        for key in keys.into_iter().map(u32::to_be_bytes) {
            memtable.writer().insert(Entry::put(&key, b""), hasher.hash(&key), 1);
        }
        let stack = MemtableStack { memtables: vec![memtable], max_sequence: 1, hasher };
        let (mut estimator, mut overwrites) = (GarbageEstimator::default(), Overwrites::default());
        estimator
            .add_overwrites(&fixture.get_keyspace(), &stack, &mut overwrites, &|| Ok(()))
            .unwrap();
        overwrites
    };
    let ordered = estimate((0..1500).collect());
    assert!(ordered.total_bytes > 1_200_000 && ordered.scattered_bytes == 0);
    let scattered = estimate((0..4000).filter(|key| key % 1000 < 375).collect());
    assert!(scattered.total_bytes > 1_200_000 && scattered.scattered_bytes > 800_000);
}
