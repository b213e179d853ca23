use super::FindingKind::*;
use super::*;

const MIB: u64 = 1 << 20;

/// Diagnoses a healthy store with a running writer, after `change`.
fn diagnose_after(change: fn(&mut Stats, &mut WriterStats)) -> Vec<Finding> {
    let mut writer = WriterStats { is_running: true, ..Default::default() };
    let mut stats = Stats {
        path: "/my store".into(),
        entries: 8 * MIB,
        table_bytes: 100 * MIB,
        filter_budget_bytes: 10 * MIB,
        ..Default::default()
    };
    stats.forecast.current = 30.0;
    change(&mut stats, &mut writer);
    Stats { writer: Some(writer), ..stats }.diagnose()
}

#[test]
fn each_cause_is_named_only_above_its_threshold() {
    type Case = (fn(&mut Stats, &mut WriterStats), Option<FindingKind>);
    let cases: [Case; 16] = [
        (|_, _| (), None),
        (|stats, _| stats.tombstone_count = MIB, None),
        (|stats, _| stats.tombstone_count = 2 * MIB, Some(Tombstones)),
        (|stats, _| stats.reclaimable_bytes = 20 * MIB, None),
        (|stats, _| stats.reclaimable_bytes = 30 * MIB, Some(Garbage)),
        (|stats, _| stats.filter_budget_bytes = 3 * MIB, Some(FilterMemory)),
        (|stats, _| (stats.filter_budget_bytes, stats.forecast.current) = (3 * MIB, 1.0), None),
        (
            |_, w| (w.memory_limit_bytes, w.limited_bits_per_key) = (Some(MIB), Some(2.0)),
            Some(FilterMemory),
        ),
        (|_, w| w.retained_bytes = 50 * MIB, None),
        (|_, w| (w.retained_bytes, w.snapshot_count) = (MIB, 1), None),
        (|_, w| (w.retained_bytes, w.snapshot_count) = (50 * MIB, 1), Some(OldSnapshot)),
        (|_, w| (w.retained_bytes, w.retained_micros) = (50 * MIB, 1_000_000), Some(OldSnapshot)),
        (|_, w| w.stalls.recent_share = 0.001, None),
        (|_, w| w.stalls.recent_share = 0.3, Some(WriteStalls)),
        (|_, w| w.is_disk_full = true, Some(DiskFull)),
        (|_, w| w.halt_cause = Some("cannot sync".into()), Some(Halted)),
    ];
    for (index, (change, expected)) in cases.into_iter().enumerate() {
        let kinds: Vec<_> = diagnose_after(change).iter().map(|finding| finding.kind).collect();
        assert_eq!(kinds, Vec::from_iter(expected), "case {index}");
    }
}

#[test]
fn a_compaction_stall_recommends_tiered_compaction() {
    let findings = diagnose_after(|_, w| w.stalls.current_cause = Some(StallCause::Compaction));
    assert_eq!(findings[0].command.as_deref(), Some("tamis tune '/my store' --compaction tiered"));
}
