//! Exports statistics through the `metrics` crate.

use metrics::{Label, Unit, counter, describe_counter, describe_gauge, gauge};
use strum::VariantArray;

use super::diagnosis::FindingKind;
use super::stats::Stats;

/// Records values under the labels of one store.
struct MetricWriter(Vec<Label>);

/// The name, unit and description of a metric.
type Metric = (&'static str, Unit, &'static str);

impl MetricWriter {
    fn with_label(&self, key: &'static str, value: impl ToString) -> Self {
        Self([&self.0[..], &[Label::new(key, value.to_string())]].concat())
    }

    fn set_gauge(&self, (name, unit, description): Metric, value: u64) {
        describe_gauge!(name, unit, description);
        gauge!(name, self.0.iter()).set(value as f64);
    }

    fn set_counter(&self, (name, unit, description): Metric, value: u64) {
        describe_counter!(name, unit, description);
        counter!(name, self.0.iter()).absolute(value);
    }
}

impl Stats {
    /// Passes these statistics and their diagnosis to the current recorder of the `metrics` crate,
    /// with the label `store` set to `store_name`. Call it periodically, or before each scrape.
    ///
    /// It needs the feature `metrics`.
    pub fn record_metrics(&self, store_name: &str) {
        let store = MetricWriter(Vec::new()).with_label("store", store_name);
        self.record_sizes(&store);
        self.record_counters(&store);
        let findings = self.diagnose();
        for kind in FindingKind::VARIANTS {
            let metric = ("tamis_finding", Unit::Count, "1 while the diagnosis names this cause");
            let is_found = findings.iter().any(|finding| finding.kind == *kind);
            store.with_label("kind", kind).set_gauge(metric, is_found.into());
        }
    }

    fn record_sizes(&self, store: &MetricWriter) {
        use Unit::{Bytes, Count};
        for (kind, bytes) in self.disk.list_parts() {
            let metric = ("tamis_disk_bytes", Bytes, "The size of the store's files");
            store.with_label("kind", kind).set_gauge(metric, bytes);
        }
        for (part, bytes) in self.memory.list_parts() {
            let metric = ("tamis_memory_bytes", Bytes, "The memory that the memory limit covers");
            store.with_label("part", part).set_gauge(metric, bytes);
        }
        let retained_bytes = self.writer.as_ref().map_or(0, |writer| writer.retained_bytes);
        let gauges = [
            ("tamis_filter_budget_bytes", Bytes, "The filter budget", self.filter_budget_bytes),
            ("tamis_retained_bytes", Bytes, "Replaced tables that snapshots keep", retained_bytes),
            ("tamis_snapshots", Count, "Open snapshots and transactions", self.snapshot_count),
            ("tamis_halted", Count, "1 if writes fail until reopening", self.is_halted.into()),
        ];
        gauges
            .iter()
            .for_each(|&(name, unit, text, value)| store.set_gauge((name, unit, text), value));
        for keyspace in &self.keyspaces {
            let (writer, k) = (store.with_label("keyspace", &keyspace.name), keyspace);
            let gauges = [
                ("tamis_entries", Count, "The entries in tables", k.entries),
                ("tamis_tombstones", Count, "The tombstones in tables", k.tombstone_count),
                ("tamis_runs", Count, "The sorted runs", k.run_count as u64),
                ("tamis_keyspace_disk_bytes", Bytes, "Table, blob and filter files", k.disk_bytes),
                ("tamis_reclaimable_bytes", Bytes, "The estimated garbage", k.reclaimable_bytes),
                (
                    "tamis_pending_compaction_bytes",
                    Bytes,
                    "Runs due to be merged",
                    k.pending_compaction_bytes,
                ),
            ];
            gauges
                .iter()
                .for_each(|&(name, unit, text, value)| writer.set_gauge((name, unit, text), value));
        }
    }

    fn record_counters(&self, store: &MetricWriter) {
        use Unit::{Bytes, Count, Microseconds};
        let counters = [
            ("tamis_lookups_total", Count, "The keys that were looked up", self.lookups),
            ("tamis_written_bytes_total", Bytes, "The bytes written to files", self.bytes_written),
            ("tamis_syncs_total", Count, "The syncs of the write-ahead log", self.sync_count),
            ("tamis_conflicts_total", Count, "Transactions that conflicted", self.conflict_count),
        ];
        counters
            .iter()
            .for_each(|&(name, unit, text, value)| store.set_counter((name, unit, text), value));
        for (operation, outcome, count) in [
            ("get", "avoided", self.probes_avoided),
            ("get", "wasted", self.probes_wasted),
            ("get", "useful", self.probes_useful),
            ("scan", "avoided", self.scan_probes_avoided),
            ("scan", "wasted", self.scan_probes_wasted),
            ("scan", "useful", self.scan_probes_useful),
        ] {
            let writer = store.with_label("operation", operation).with_label("outcome", outcome);
            writer.set_counter(("tamis_probes_total", Count, "The probes of tables"), count);
        }
        let stalls = self.writer.as_ref().map(|writer| writer.stalls).unwrap_or_default();
        for (cause, micros) in
            [("flush", stalls.flush_micros), ("compaction", stalls.compaction_micros)]
        {
            let metric = (
                "tamis_write_stall_microseconds_total",
                Microseconds,
                "The time that writes waited",
            );
            store.with_label("cause", cause).set_counter(metric, micros);
        }
    }
}
