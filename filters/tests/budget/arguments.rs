//! Extreme and invalid arguments cause no panic, no false negative and no excess over the budget.

use std::collections::BTreeSet;

use tamis_filters::FilterKind;
use tamis_filters::budget::{Allocation, FilterRegistration, FilterWeights, KeyRanges};

use crate::fixtures::{DataFile, EngineFixture, encode_key};

const EXTREME_FLOATS: [f64; 8] =
    [f64::NAN, f64::INFINITY, f64::NEG_INFINITY, f64::MAX, f64::MIN_POSITIVE, 5e-324, 0.0, -1.0];

/// Runs every calculation of the manager, and checks the results.
fn check_manager(engine: &mut EngineFixture) {
    assert!(engine.load_new_filters().failures.is_empty());
    let ids: BTreeSet<u64> = engine.handles.keys().copied().collect();
    for allocation in [Allocation::Uniform, Allocation::Monkey, Allocation::Adaptive] {
        engine.manager.set_allocation(allocation);
        ids.iter().for_each(|&id| _ = engine.lookup_absent_keys(id, 300));
        assert!(engine.rebalance_filters().failures.is_empty());
        for (kind, headroom_bytes) in [(FilterKind::Bloom, 0), (FilterKind::Ribbon, u64::MAX)] {
            engine.manager.plan_rebuild_bytes(&ids, kind, headroom_bytes).unwrap();
            engine.manager.plan_rebuild_bytes(&ids, kind, 0).unwrap();
            engine.manager.find_filters_to_rebuild(headroom_bytes).unwrap();
        }
    }
    engine.assert_no_false_negatives();
    for (id, stats) in engine.manager.collect_stats() {
        assert!(stats.weight.is_finite() && stats.predicted_rate.is_finite(), "{stats:?}");
        assert!(engine.manager.predict_range_filter_rate(id, u64::MAX).unwrap().is_finite());
    }
    assert!((0.01..=1.0).contains(&engine.manager.prior_mix()));
}

#[test]
fn extreme_budgets_hold() {
    let mut engine = EngineFixture::new(u64::MAX);
    let budgets = [u64::MAX, 0, 1, u64::MAX - 1, 100, 1 << 63, u64::MAX];
    for ((id, &kind), budget_bytes) in (0..).zip(FilterKind::ALL).zip(budgets) {
        engine.manager.set_budget_bytes(budget_bytes);
        engine.register_file(id, u64::MAX, &DataFile::new(kind, 0..2000), &[]);
        check_manager(&mut engine);
    }
    assert!(engine.manager.resident_bytes() < 100_000);
}

#[test]
fn empty_unsorted_and_oversized_key_ranges_are_accepted() {
    let [low, middle, high] = [0, 500, 999].map(|number| encode_key(number, 0));
    let long_key = vec![0xFF; 70_000];
    let cases = [
        KeyRanges::new([], &[]),
        KeyRanges::new([(&low[..], 0), (&middle, 0)], &high),
        KeyRanges::new([(&high[..], 10), (&middle, 10), (&low, 10)], &[]),
        KeyRanges::new([(&middle[..], 1); 5], &middle),
        KeyRanges::new([(&[][..], 1000)], &long_key),
        KeyRanges::new([(&low[..], u64::MAX), (&middle, u64::MAX)], &high),
    ];
    for kind in [FilterKind::Auto, FilterKind::Bloom, FilterKind::Partitioned] {
        let mut engine = EngineFixture::new(50_000);
        let file = DataFile::new(kind, 0..1000);
        let stored = file.parse_filter();
        let registrations =
            cases.iter().flat_map(|ranges| [(ranges, Some(&stored)), (ranges, None)]);
        for (id, (key_ranges, stored)) in (0..).zip(registrations) {
            let mut registration = FilterRegistration::with_key_ranges(
                id,
                id % 3,
                stored.map(|stored| &**stored),
                key_ranges.clone(),
            );
            if id % 3 == 2 {
                registration = registration.key_bounds(&high, &low);
            }
            engine.handles.insert(id, engine.manager.register_filter(registration, (0..id).rev()));
            engine.source.files.insert(id, file.clone());
            check_manager(&mut engine);
        }
    }
}

#[test]
fn extreme_floats_keep_the_weights_finite() {
    let file = DataFile::new(FilterKind::Partitioned, 0..2000);
    for value in EXTREME_FLOATS {
        let mut engine = EngineFixture::with_run(2, 6000);
        engine.register_file(2, 1, &file, &[]);
        let mut weights = engine.manager.export_weights().remove(&2).unwrap();
        let regions = weights.regions.as_mut().unwrap();
        weights.range_arrivals.fill(value);
        regions.arrivals.fill(value);
        regions.prior_mix = value;

        engine.manager.restore_weights(2, &weights);
        engine.manager.set_prior_mix(value);
        engine.manager.set_model_prior_mix(2, value);
        engine.manager.add_expected_lookups(0, &[b"", b"key"], value);
        (0..3).for_each(|id| engine.manager.set_probe_cost(id, Some(value)));
        engine.manager.set_budget_bytes(3000);
        engine.lookup_absent_keys(2, 5000);
        check_manager(&mut engine);
        let rates = engine.manager.forecast_rates(value);
        assert_eq!(rates.values().filter(|rate| rate.is_finite()).count(), 3, "{value}");
    }
}

#[test]
fn largest_probe_cost_does_not_stop_the_budget_from_shrinking() {
    let mut engine = EngineFixture::new(10_000);
    let file = DataFile::new(FilterKind::Ribbon, 0..2000);
    (0..4).for_each(|id| engine.register_file(id, id, &file, &[]));
    // With four runs, the hot file has a weight above 1.
    engine.run_hot_windows(0, 6);
    engine.manager.set_probe_cost(0, Some(f64::MAX));
    engine.manager.set_budget_bytes(3000);
    engine.rebalance_filters();
    assert!(engine.get_resident_bytes(0) > 2500);
}

#[test]
fn unknown_ids_and_mismatched_weights_change_nothing() {
    let mut engine = EngineFixture::with_run(1, 3000);
    engine.run_hot_windows(0, 1);
    let before = (engine.manager.export_weights(), engine.manager.resident_bytes());

    let manager = &mut engine.manager;
    manager.replace_filter(9, &engine.source.files[&0].parse_filter());
    manager.move_filter(9, 1);
    manager.retire_filter(9);
    manager.set_probe_cost(9, Some(2.0));
    manager.add_expected_lookups(9, &[b"key"], 1.0);
    manager.restore_weights(9, &before.0[&0]);
    manager.restore_weights(
        0,
        &FilterWeights { scan_arrivals: f64::NAN, range_arrivals: vec![1.0; 2], regions: None },
    );
    assert!(manager.get_model_stats(9).is_none());
    assert_eq!(manager.predict_range_filter_rate(9, 100), None);

    engine.rebalance_filters();
    assert_eq!((engine.manager.export_weights(), engine.manager.resident_bytes()), before);
}
