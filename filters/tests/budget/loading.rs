//! Loading filters from a source: how much is read, and what happens when it fails.

use std::io;
use std::sync::Arc;

use tamis_filters::budget::{Allocation, FilterHandle, FilterSource};
use tamis_filters::{BlobReader, LoadError};
use tamis_filters::{Error, FilterKind};

use crate::fixtures::{DataFile, EngineFixture, MemorySource, generate_absent_keys};

#[test]
fn read_error_unloads_one_filter_until_the_next_rebalance() {
    for allocation in [Allocation::Adaptive, Allocation::Monkey, Allocation::Uniform] {
        let mut engine = EngineFixture::with_run(4, 8000);
        engine.manager.set_allocation(allocation);
        engine.manager.set_budget_bytes(12_000);
        engine.source.failing_ids.insert(2);
        let report = engine.rebalance_filters();
        assert!(matches!(report.failures[..], [(2, LoadError::Read(_))]), "{report:?}");
        assert_eq!(engine.get_resident_bytes(2), 0);
        assert!(engine.get_resident_bytes(1) > 2500);
        engine.assert_no_false_negatives();

        engine.source.failing_ids.clear();
        assert!(engine.rebalance_filters().failures.is_empty());
        assert!(engine.get_resident_bytes(2) > 2500, "{allocation}");
    }
}

#[test]
fn budget_holds_when_every_read_fails() {
    let mut engine = EngineFixture::with_run(4, 8000);
    engine.source.failing_ids.extend(0..4);
    engine.manager.set_budget_bytes(3000);
    assert_eq!(engine.load_new_filters().failures.len(), 4);
    engine.assert_no_false_negatives();
}

#[test]
fn corrupt_blob_disables_its_filter_until_it_is_replaced() {
    let intact = DataFile::new(FilterKind::Ribbon, 2000..4000);
    let mut flipped = intact.blob.to_vec();
    flipped[intact.blob.len() / 2] ^= 1;
    let other_build = DataFile::new(FilterKind::Ribbon, 0..2000).blob;
    type IsExpected = fn(&Error) -> bool;
    let cases: [(Arc<[u8]>, IsExpected); 3] = [
        (flipped.into(), |error| matches!(error, Error::CorruptPlane(_))),
        (intact.blob[..1000].into(), |error| matches!(error, Error::Corrupt(_))),
        (other_build, |error| matches!(error, Error::BuildMismatch { .. })),
    ];
    for (blob, is_expected) in cases {
        let mut engine = EngineFixture::with_run(2, 2000);
        engine.source.files.get_mut(&1).unwrap().blob = blob;
        engine.manager.set_budget_bytes(20_000);
        let report = engine.rebalance_filters();
        assert!(
            matches!(&report.failures[..], [(1, LoadError::Corrupt(error))] if is_expected(error)),
            "{report:?}"
        );
        assert_eq!(engine.manager.collect_stats()[&1].kind, None);
        engine.assert_no_false_negatives();

        engine.source.files.insert(1, intact.clone());
        engine.run_hot_windows(1, 1);
        assert_eq!(engine.get_resident_bytes(1), 0);
        engine.manager.replace_filter(1, &intact.parse_filter());
        assert!(engine.load_new_filters().failures.is_empty());
        assert!(engine.lookup_absent_keys(1, 1000) < 10);
    }
}

#[test]
fn flushes_and_compactions_among_thousands_of_filters_read_few_blobs() {
    let file = DataFile::new(FilterKind::Ribbon, 0..1000);
    let mut engine = EngineFixture::new(3000 * 1250);
    (0..3000).for_each(|id| engine.register_file(id, 0, &file, &[]));
    engine.rebalance_filters();

    engine.source.read_count = 0;
    for id in 3000..3100 {
        engine.register_file(id, 1, &file, &[]);
        engine.load_new_filters();
        assert!(engine.get_resident_bytes(id) >= 600, "file {id} has under half of its share");
    }
    let read_count = std::mem::take(&mut engine.source.read_count);
    assert!(read_count < 100 * 20, "100 flushes read {read_count} blobs");

    engine.register_file(4000, 0, &file, &[0, 1]);
    [0, 1].into_iter().for_each(|id| engine.retire_file(id));
    engine.load_new_filters();
    assert_eq!(engine.source.read_count, 1);
    engine.load_new_filters();
    assert_eq!(engine.source.read_count, 1);
}

#[test]
fn steady_lookups_resize_nothing() {
    let mut engine = EngineFixture::with_run(4, 8000);
    engine.run_hot_windows(1, 20);
    engine.source.read_count = 0;
    engine.run_hot_windows(1, 5);
    assert_eq!(engine.source.read_count, 0);
}

/// Counts the filters that reject any key, at each read.
struct ObservingSource<'a> {
    inner: &'a mut MemorySource,
    handles: Vec<FilterHandle>,
    loaded_counts: Vec<usize>,
}

impl FilterSource for ObservingSource<'_> {
    type Blob = Arc<[u8]>;

    fn read_blob(&mut self, id: u64) -> io::Result<Arc<[u8]>> {
        let is_loaded = |handle: &&FilterHandle| {
            generate_absent_keys(0..2000, 100).any(|key| !handle.cells()[0].may_contain(&key))
        };
        self.loaded_counts.push(self.handles.iter().filter(is_loaded).count());
        self.inner.read_blob(id)
    }
}

#[test]
fn replaced_filter_frees_its_bytes_before_a_new_filter_takes_them() {
    // The budget holds one of these Bloom filters.
    let file = DataFile::new(FilterKind::Bloom, 0..2000);
    let mut engine = EngineFixture::new(3000);
    engine.register_file(1, 0, &file, &[]);
    engine.rebalance_filters();
    engine.manager.replace_filter(1, &file.parse_filter());
    engine.register_file(0, 1, &file, &[]);
    engine.manager.set_probe_cost(0, Some(100.0));

    let handles = engine.handles.values().cloned().collect();
    let mut source = ObservingSource { inner: &mut engine.source, handles, loaded_counts: vec![] };
    engine.manager.load_new_filters(&mut source).unwrap();
    assert_eq!(source.loaded_counts.iter().max(), Some(&1));
    assert!(engine.get_resident_bytes(0) > 0);
}

/// Counts the bytes that are read from it.
#[derive(Clone, Copy)]
struct CountingBlob<'a> {
    bytes: &'a [u8],
    read_bytes: &'a std::cell::Cell<usize>,
}

impl BlobReader for CountingBlob<'_> {
    fn blob_bytes(&self) -> u64 {
        self.bytes.blob_bytes()
    }

    fn read_exact_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        self.read_bytes.update(|count| count + buffer.len());
        self.bytes.read_exact_at(buffer, offset)
    }
}

#[test]
fn resizing_reads_only_the_planes_that_it_adds() {
    let file = DataFile::new(FilterKind::Auto, 0..80_000);
    let mut engine = EngineFixture::new(0);
    engine.register_file(1, 0, &file, &[]);
    let read_bytes = std::cell::Cell::new(0);
    let blob = CountingBlob { bytes: &file.blob, read_bytes: &read_bytes };
    // A plane is 10,000 bytes. A partial plane is read whole.
    for (budget_bytes, expected) in
        [(55_000, 50_000..70_000), (75_000, 20_000..40_000), (30_000, 0..1)]
    {
        engine.manager.set_budget_bytes(budget_bytes);
        assert!(engine.manager.rebalance_filters(&mut |_| Ok(blob)).unwrap().failures.is_empty());
        assert!(expected.contains(&read_bytes.take()), "{budget_bytes}");
        assert!(engine.get_resident_bytes(1) > budget_bytes / 10 * 9);
    }
}
