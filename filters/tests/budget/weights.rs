//! How weights are measured, inherited, saved and restored.

use tamis_filters::FilterKind;

use crate::fixtures::{DataFile, EngineFixture, generate_absent_keys};

#[test]
fn filter_with_no_bytes_is_counted_and_gets_bytes_back() {
    // `Learned` has no stage above its threshold, so no size rejects keys between the stored ones.
    for &kind in FilterKind::ALL.iter().filter(|&&kind| kind != FilterKind::Learned) {
        let mut engine = EngineFixture::new(3000);
        for id in 0..8 {
            let file = DataFile::new(kind, id * 2000..(id + 1) * 2000);
            engine.register_file(id.into(), 0, &file, &[]);
        }
        engine.run_hot_windows(0, 10);
        assert_eq!(engine.get_resident_bytes(5), 0, "{kind}");

        assert_eq!(engine.lookup_absent_keys(5, 10_000), 10_000, "{kind}");
        assert_eq!(engine.manager.collect_stats()[&5].probe_counts.wasted, 10_000, "{kind}");
        assert!(engine.manager.trigger().is_due(), "{kind}");

        engine.run_hot_windows(5, 20);
        let wasted_count = engine.lookup_absent_keys(5, 10_000);
        assert!(wasted_count < 1000, "{kind}: {wasted_count} of 10000 probes wasted");
        engine.assert_no_false_negatives();
    }
}

#[test]
fn hot_filter_gets_the_budget_when_routers_alone_could_fill_it() {
    let file = DataFile::new(FilterKind::Auto, 0..2000);
    for budget_bytes in (2000..6000).step_by(250) {
        let mut engine = EngineFixture::new(budget_bytes);
        (0..20).for_each(|id| engine.register_file(id, id, &file, &[]));
        engine.lookup_absent_keys(7, 50_000);
        engine.manager.trust_measurements();
        engine.rebalance_filters();
        let bytes = engine.get_resident_bytes(7);
        assert!(bytes > budget_bytes * 3 / 4, "the hot filter has {bytes} of {budget_bytes} bytes");
    }
}

#[test]
fn hot_key_range_of_one_filter_gets_the_lower_rate() {
    let mut engine = EngineFixture::new(4000);
    engine.register_file(0, 0, &DataFile::new(FilterKind::Auto, 0..8000), &[]);
    let count_wasted = |engine: &EngineFixture, numbers| {
        generate_absent_keys(numbers, 20_000).filter(|&key| engine.lookup_key(0, key)).count()
    };
    for _ in 0..8 {
        count_wasted(&engine, 2000..4000);
        engine.rebalance_filters();
    }
    let (hot, cold) = (count_wasted(&engine, 2000..4000), count_wasted(&engine, 4000..6000));
    assert!(50 * hot < cold, "wasted probes: {hot} hot, {cold} cold");
}

#[test]
fn file_with_costlier_probes_gets_more_bytes() {
    let mut engine = EngineFixture::with_run(2, 5000);
    engine.manager.set_probe_cost(1, Some(256.0));
    engine.rebalance_filters();
    // A factor of 256 is worth 8 planes of 250 bytes.
    let difference = engine.get_resident_bytes(1) - engine.get_resident_bytes(0);
    assert!((1700..2400).contains(&difference), "difference: {difference} bytes");
}

#[test]
fn measured_cost_follows_the_cache_in_both_directions() {
    let mut engine = EngineFixture::with_run(2, 2000);
    (0..2).for_each(|id| engine.manager.set_probe_cost(id, None));
    // Without fast probes of its own, file 0 would share the cost of the cold file.
    let keys = generate_absent_keys(0..2000, 100_000);
    assert_eq!(keys.filter(|&key| engine.lookup_key(0, key)).take(8).count(), 8);
    for key in generate_absent_keys(2000..4000, 2000) {
        let search = |_: &[u8]| {
            std::thread::sleep(std::time::Duration::from_micros(50));
            std::io::Result::Ok(None::<()>)
        };
        engine.handles[&1].lookup(&key, search).unwrap();
    }
    engine.rebalance_filters();
    assert!(engine.manager.collect_stats()[&1].probe_cost > 25.0);
    assert!(engine.get_resident_bytes(1) > 2 * engine.get_resident_bytes(0));

    // These are too few lookups and wasted probes to make a rebalance due by their number.
    let keys = generate_absent_keys(2000..4000, 100_000).skip(2000);
    assert_eq!(keys.filter(|&key| engine.lookup_key(1, key)).take(20).count(), 20);
    assert!(engine.manager.trigger().is_due());
    assert_eq!(engine.manager.collect_stats()[&1].probe_cost, 1.0);
}

#[test]
fn compaction_outputs_inherit_the_weights_of_their_key_ranges() {
    let mut engine = EngineFixture::with_run(4, 6000);
    engine.run_hot_windows(1, 8);
    let hot_arrivals = engine.manager.export_weights()[&1].range_arrivals[0];

    // The first output has a quarter of the hot file's keys, and the second has the rest.
    for (id, numbers) in [(10, 0..2500), (11, 2500..5000), (12, 5000..8000)] {
        engine.register_file(id, 1, &DataFile::new(FilterKind::Ribbon, numbers), &[0, 1, 2, 3]);
    }
    (0..4).for_each(|id| engine.retire_file(id));
    engine.load_new_filters();

    let weights = engine.manager.export_weights();
    for (id, expected_share) in [(10, 0.25), (11, 0.75), (12, 0.0)] {
        let share = weights[&id].range_arrivals[0] / hot_arrivals;
        assert!((share - expected_share).abs() < 0.01, "file {id} inherited a share of {share}");
    }
    assert!(engine.get_resident_bytes(11) > 4 * engine.get_resident_bytes(12));
}

#[test]
fn single_key_file_passes_its_weight_on() {
    let mut engine = EngineFixture::new(6000);
    engine.register_file(0, 0, &DataFile::new(FilterKind::Ribbon, 5..6), &[]);
    engine.lookup_absent_keys(0, 1000);
    for (id, numbers) in [(1, 0..6), (2, 5..6), (3, 5..10)] {
        engine.register_file(id, id, &DataFile::new(FilterKind::Ribbon, numbers), &[0]);
        let arrivals = engine.manager.export_weights()[&id].range_arrivals[0];
        assert!((990.0..=1000.0).contains(&arrivals), "file {id} inherited {arrivals} arrivals");
    }
}

#[test]
fn restored_weights_reproduce_the_sizes() {
    let kinds = [FilterKind::Auto, FilterKind::Partitioned, FilterKind::Ribbon];
    let files = (0..).zip(kinds).map(|(i, kind)| DataFile::new(kind, i * 3000..(i + 1) * 3000));
    let files: Vec<DataFile> = files.collect();
    let open_engine = || {
        let mut engine = EngineFixture::new(8000);
        (0..).zip(&files).for_each(|(id, file)| engine.register_file(id, 0, file, &[]));
        engine
    };
    let get_sizes = |engine: &mut EngineFixture| [0, 1, 2].map(|id| engine.get_resident_bytes(id));

    let mut original = open_engine();
    for _ in 0..8 {
        original.lookup_absent_keys(1, 1000);
        original.run_hot_windows(0, 1);
    }
    let weights = original.manager.export_weights();
    assert!(weights[&1].regions.is_some());
    // A change of the budget makes the next rebalance exact.
    original.manager.set_budget_bytes(8000);
    original.rebalance_filters();

    let mut restored = open_engine();
    weights.iter().for_each(|(&id, weights)| restored.manager.restore_weights(id, weights));
    restored.manager.set_prior_mix(original.manager.prior_mix());
    restored.rebalance_filters();
    assert_eq!(restored.manager.export_weights(), weights);
    assert_eq!(get_sizes(&mut restored), get_sizes(&mut original));

    let mut unweighted = open_engine();
    unweighted.rebalance_filters();
    assert!(unweighted.get_resident_bytes(0) + 1000 < restored.get_resident_bytes(0));
}
