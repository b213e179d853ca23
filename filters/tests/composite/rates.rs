//! Rates are conditional on reaching a stage, and multiply as the theory says.

use std::iter::repeat_n;

use tamis_filters::{FilterKind, ProbeCounters, ProbeResult, StageCounts, StageKind};

use crate::fixtures::*;

/// Absent keys stopped at the front, accepted by the model, passed by the backup, stopped by it.
fn create_counters(counts: [usize; 4]) -> ProbeCounters {
    let outcomes = [(false, None), (true, Some(1)), (true, Some(0)), (false, Some(0))];
    (outcomes.into_iter().zip(counts))
        .flat_map(|((maybe, cell), count)| repeat_n(ProbeResult { maybe, cell }, count))
        .collect()
}

#[test]
fn a_backup_at_two_percent_gives_the_known_totals() {
    for (accepted, passed) in [(100, 298), (1000, 1180), (4000, 4120)] {
        let backup = (10_000 - accepted) / 50;
        for (stopped, reached) in [(0, 10_000), (90_000, 100_000)] {
            let counters = create_counters([stopped, accepted, backup, 49 * backup]);
            assert_eq!(counters.front(), StageCounts { reached, passed: 10_000 });
            assert_eq!(counters.routed_to(1).rate(), Some(accepted as f64 / 10_000.0));
            assert_eq!(counters.cell(0).rate(), Some(0.02));
            assert_eq!(counters.overall(), StageCounts { reached, passed });
        }
    }
}

#[test]
fn stage_rates_are_conditional_on_reaching_the_stage() {
    let counters = create_counters([900, 100, 0, 0]);
    assert_eq!(counters.front().rate(), Some(0.1));
    assert_eq!(counters.routed_to(1).rate(), Some(1.0));
    assert_eq!(counters.cell(0).rate(), None);
    assert_eq!(counters.overall().rate(), Some(0.1));
}

#[test]
fn a_sandwich_passes_the_front_rate_times_that_of_model_and_backup() {
    let (keys, absent) =
        (generate_skewed_keys(20_000, true, 1), generate_skewed_keys(200_000, false, 2));
    let accepted = absent.iter().filter(|key| key[0] >= 128).count() as f64 / 200_000.0;
    for stages in StageKind::ALL {
        let builder =
            create_builder(FilterKind::Sandwich).stages(stages).bytes(12_000).cuts(&[128]);
        let blob = builder
            .model(FIRST_BYTE.into_arc())
            .absent(&to_slices(&absent[..5000]))
            .build(&to_slices(&keys));
        let filter = load(&blob, 12_000);
        let (front, backup) = (filter.front_rate(), filter.stage(0).false_positive_rate());
        assert!(front < 0.5 && backup < 0.5);
        let expected = front * (accepted + (1.0 - accepted) * backup);
        assert_rate(measure_rate(&filter, &absent), expected, absent.len());
    }
}
