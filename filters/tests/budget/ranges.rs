//! Range filters beside the filters of keys.

use std::convert::Infallible;
use std::ops::Bound::Included;
use std::sync::Arc;

use tamis_filters::budget::RangeFilterRole;
use tamis_filters::range::{RangeDesign, RangeFilterBuilder, RangeOutline};
use tamis_filters::{FilterKind, LoadError};

use crate::fixtures::{DataFile, EngineFixture, HASHER, encode_key, generate_absent_keys};

/// 14 bits for each key of two files.
const BUDGET_BYTES: u64 = 7000;

impl EngineFixture {
    /// The filter holds whole keys, so a plane takes what one of the file's ribbon does.
    fn add_range_filter(&mut self, id: u64, role: RangeFilterRole) {
        let mut builder = RangeFilterBuilder::new(HASHER, &RangeDesign::for_prefixes(8));
        self.source.files[&id]
            .numbers
            .clone()
            .for_each(|number| builder.add_key(&encode_key(number, 0)));
        let blob: Arc<[u8]> = builder.finish().unwrap().into();
        self.manager.set_range_filter(id, RangeOutline::read(&blob).unwrap(), role);
        self.source.range_blobs.insert(id, blob);
    }

    /// Scans `count` empty ranges all over file `id`, and returns the number of wasted probes.
    fn scan_empty_ranges(&self, id: u64, count: u32) -> usize {
        let mut wasted_count = 0;
        for key in generate_absent_keys(self.source.files[&id].numbers.clone(), count) {
            let Ok(_) = self.handles[&id].scan((Included(&key), Included(&key)), || {
                wasted_count += 1;
                Ok::<Option<()>, Infallible>(None)
            });
        }
        wasted_count
    }

    fn get_range_bytes(&mut self, id: u64) -> u64 {
        self.manager.collect_stats()[&id].range_filter.map_or(0, |filter| filter.resident_bytes)
    }

    /// Runs 20 windows of these reads of each file.
    fn run_mixed_windows(&mut self, lookup_count: u32, scan_count: u32) {
        for _ in 0..20 {
            for &id in self.handles.keys() {
                self.lookup_absent_keys(id, lookup_count);
                self.scan_empty_ranges(id, scan_count);
            }
            self.rebalance_filters();
        }
    }
}

fn create_engine() -> EngineFixture {
    let mut engine = EngineFixture::with_run(2, BUDGET_BYTES);
    (0..2).for_each(|id| engine.add_range_filter(id, RangeFilterRole::Optional));
    engine
}

#[test]
fn sixteen_times_the_scans_get_four_more_planes_than_the_lookups() {
    for (lookup_count, scan_count, expected_planes) in
        [(8000, 8000, 0.0), (1000, 16_000, 4.0), (16_000, 1000, -4.0)]
    {
        let mut engine = create_engine();
        engine.run_mixed_windows(lookup_count, scan_count);
        let extra_bytes = engine.get_range_bytes(0) as f64 - engine.get_resident_bytes(0) as f64;
        assert!((extra_bytes / 250.0 - expected_planes).abs() < 1.3, "{scan_count}: {extra_bytes}");
    }
}

#[test]
fn prefix_filters_take_at_most_three_quarters_and_return_them() {
    let mut engine = create_engine();
    engine.manager.set_budget_bytes(3000);
    engine.run_mixed_windows(0, 20_000);
    assert!((2000..=2250).contains(&(engine.get_range_bytes(0) + engine.get_range_bytes(1))));
    engine.run_mixed_windows(20_000, 0);
    assert_eq!(engine.get_range_bytes(0), 0);
    assert!(!engine.manager.get_range_filter_benefit(0).is_unused);
    engine.run_mixed_windows(20_000, 0);
    assert!(engine.manager.get_range_filter_benefit(0).is_unused);
}

#[test]
fn only_a_required_filter_is_loaded_before_any_scan() {
    let mut engine = create_engine();
    engine.add_range_filter(1, RangeFilterRole::Required);
    engine.rebalance_filters();
    assert!(engine.get_range_bytes(0) == 0 && engine.get_range_bytes(1) > 1000);
}

#[test]
fn avoidable_time_is_estimated_from_a_sample_and_priced_by_the_probe_cost() {
    let mut engine = EngineFixture::with_run(2, BUDGET_BYTES);
    engine.manager.set_probe_cost(1, Some(100.0));
    (0..2).for_each(|id| _ = engine.scan_empty_ranges(id, 10_000));
    engine.rebalance_filters();
    for (id, expected_nanos) in [(0, 9.4e6), (1, 1e9)] {
        let nanos = engine.manager.get_range_filter_benefit(id).avoidable_nanos;
        assert!((nanos / expected_nanos - 1.0).abs() < 0.02, "file {id}: {nanos}");
    }
}

#[test]
fn output_of_a_compaction_inherits_the_bytes_of_its_inputs() {
    let mut engine = create_engine();
    engine.run_mixed_windows(8000, 8000);
    let input_bytes = engine.get_range_bytes(0) + engine.get_range_bytes(1);
    engine.register_file(2, 1, &DataFile::new(FilterKind::Ribbon, 0..4000), &[0, 1]);
    engine.add_range_filter(2, RangeFilterRole::Optional);
    (0..2).for_each(|id| engine.retire_file(id));
    engine.load_new_filters();
    assert!(engine.get_range_bytes(2).abs_diff(input_bytes) < 600);
}

#[test]
fn corrupt_range_filter_is_reported_and_passes_every_range() {
    let mut engine = create_engine();
    let blob = engine.source.range_blobs.get_mut(&0).unwrap();
    *blob = blob.iter().map(|byte| !byte).collect();
    engine.scan_empty_ranges(0, 10_000);
    let report = engine.rebalance_filters();
    assert!(matches!(report.range_failures[..], [(0, LoadError::Corrupt(_))]));
    assert_eq!(engine.scan_empty_ranges(0, 100), 100);
    assert!(engine.rebalance_filters().range_failures.is_empty());
}
