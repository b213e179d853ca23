//! No model may cause a false negative.

use std::sync::atomic::{AtomicI32, Ordering};

use tamis_filters::{FilterKind, FilterSize, Models, StageKind, StoredFilter};

use crate::fixtures::*;

static CALLS: AtomicI32 = AtomicI32::new(0);

#[test]
fn no_false_negatives_and_exact_sizes_for_any_model_threshold_and_budget() {
    let (keys, absent) = (generate_skewed_keys(600, true, 1), generate_skewed_keys(600, false, 2));
    let (key_slices, absent) = (to_slices(&keys), to_slices(&absent));
    let constant = FunctionModel(|_| Some(100));
    let random = FunctionModel(|key| Some(HASHER.hash(key) as i32));
    let inverted = FunctionModel(|key| Some(255 - i32::from(key[0])));
    let extreme = FunctionModel(|key| Some(if key[0] < 128 { i32::MIN } else { i32::MAX }));
    for model in [FIRST_BYTE, constant, random, inverted, extreme] {
        for (kind, stages) in LEARNED_KINDS.iter().flat_map(|k| StageKind::ALL.map(|s| (*k, s))) {
            for cut in [None, Some(i32::MIN), Some(100), Some(200), Some(i32::MAX)] {
                for bytes in [0, 150, 1500, 100_000] {
                    let builder =
                        create_builder(kind).stages(stages).bytes(bytes).model(model.into_arc());
                    let builder = cut.map_or(builder.clone(), |cut| builder.cuts(&[cut]));
                    let blob = builder.absent(&absent).build(&key_slices);
                    let stored = StoredFilter::parse(&blob, &model.registry()).unwrap();
                    let layout = stored.layout();
                    assert_eq!(layout.kind(), kind);
                    for size in [layout.sized(bytes), layout.sized_with_model(bytes)] {
                        let filter = stored.load(&size).unwrap();
                        assert_no_false_negatives(&filter, &keys);
                        let cells =
                            (0..layout.cell_count()).map(|c| filter.stage(c).resident_bytes());
                        let parts = size.front_bytes() + size.router_bytes() + cells.sum::<u64>();
                        assert_eq!((filter.resident_bytes(), size.bytes()), (parts, parts));
                        assert!(parts <= bytes);
                    }
                }
            }
        }
    }
}

#[test]
fn failing_panicking_or_nondeterministic_model_falls_back_to_ribbon() {
    let (mut keys, absent) =
        (generate_skewed_keys(500, true, 1), generate_skewed_keys(500, false, 2));
    keys.push(Vec::new());
    let panicking = FunctionModel(|key| Some(i32::from(key[0])));
    let nondeterministic = FunctionModel(|_| Some(CALLS.fetch_add(1, Ordering::Relaxed)));
    for model in [FIRST_BYTE, panicking, nondeterministic] {
        for kind in LEARNED_KINDS {
            let blob = create_builder(kind)
                .model(model.into_arc())
                .absent(&to_slices(&absent))
                .build(&to_slices(&keys));
            assert_eq!(parse(&blob).layout().kind(), FilterKind::Ribbon);
            assert_no_false_negatives(&load(&blob, 1000), &keys);
        }
    }
}

#[test]
fn model_failure_or_panic_on_a_query_returns_maybe() {
    let (keys, absent) = (generate_skewed_keys(500, true, 1), generate_skewed_keys(500, false, 2));
    for model in [FIRST_BYTE, FunctionModel(|key| Some(i32::from(key[0])))] {
        let builder = create_builder(FilterKind::Learned).model(model.into_arc());
        let blob = builder.absent(&to_slices(&absent)).build(&to_slices(&keys));
        let stored = StoredFilter::parse(&blob, &model.registry()).unwrap();
        let filter = stored.load(&FilterSize::full(&stored.layout())).unwrap();
        assert!(!filter.may_contain(b"\0"));
        let probe = filter.probe(b"", HASHER.hash(b""));
        assert_eq!((probe.maybe, probe.cell), (true, None));
    }
}

#[test]
fn an_unknown_or_changed_model_leaves_only_the_front() {
    let (keys, absent) =
        (generate_skewed_keys(4000, true, 1), generate_skewed_keys(4000, false, 2));
    let registries = [
        Models::default(),
        Models::default().with("scorer", 2, |_| Some(FIRST_BYTE)),
        Models::default().with("scorer", 1, |_| None::<FunctionModel>),
        Models::default().with("scorer", 1, |bytes| (bytes[0] > 0).then_some(FIRST_BYTE)),
        FunctionModel(|key| Some(255 - i32::from(key[0]))).registry(),
    ];
    for kind in LEARNED_KINDS {
        let builder = create_builder(kind).model(FIRST_BYTE.into_arc());
        let blob = builder.absent(&to_slices(&absent)).build(&to_slices(&keys));
        let size_with_model = FilterSize::full(&parse(&blob).layout());
        for models in &registries {
            let stored = StoredFilter::parse(&blob, models).unwrap();
            assert!(stored.layout().model_is_unusable() && stored.tuning().is_none());
            assert_no_false_negatives(&stored.load(&size_with_model).unwrap(), &keys);
            let filter = stored.load(&stored.layout().sized(3000)).unwrap();
            assert_no_false_negatives(&filter, &keys);
            let rate = measure_rate(&filter, &absent);
            assert!(if kind == FilterKind::Learned { rate == 1.0 } else { rate < 0.04 });
        }
    }
}

#[test]
fn the_backup_holds_exactly_the_rejected_keys_and_grows_with_the_threshold() {
    let (keys, absent) =
        (generate_skewed_keys(2000, true, 1), generate_skewed_keys(2000, false, 2));
    let (mut last_backup, mut last_accepted) = (0, 1.0);
    for threshold in (0..=256).step_by(32) {
        let builder =
            create_builder(FilterKind::Learned).model(FIRST_BYTE.into_arc()).cuts(&[threshold]);
        let blob = builder.absent(&to_slices(&absent)).build(&to_slices(&keys));
        let stored = parse(&blob);
        let filter = stored.load(&FilterSize::full(&stored.layout())).unwrap();
        for key in &keys {
            // With 24 planes, a key that the backup does not hold passes once in 16 million.
            assert_eq!(
                filter.stage(0).may_contain(HASHER.hash(key)),
                i32::from(key[0]) < threshold
            );
        }
        let backup = stored.layout().cell_keys().next().unwrap();
        let accepted = count_probes(&filter, &absent).routed_to(1).rate().unwrap();
        assert!(backup >= last_backup && accepted <= last_accepted);
        (last_backup, last_accepted) = (backup, accepted);
    }
    assert_eq!((last_backup, last_accepted), (2000, 0.0));
}
