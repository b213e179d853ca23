//! The export through the `metrics` crate.

#![allow(clippy::unwrap_used, reason = "a panic in a helper fails the test")]

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use metrics::{Counter, Gauge, Histogram, Key, KeyName, Metadata, Recorder, SharedString, Unit};
use parking_lot::Mutex;
use tamis::{Db, FilterBudget, KeyspaceOptions, Options};

/// The value of each metric, by its name and label values with spaces between them.
#[derive(Default)]
struct TestRecorder(Mutex<BTreeMap<String, Arc<AtomicU64>>>);

impl TestRecorder {
    fn register_key(&self, key: &Key) -> Arc<AtomicU64> {
        let words = [key.name()].into_iter().chain(key.labels().map(|label| label.value()));
        self.0.lock().entry(Vec::from_iter(words).join(" ")).or_default().clone()
    }
}

impl Recorder for TestRecorder {
    fn describe_counter(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
    fn describe_gauge(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
    fn describe_histogram(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}

    fn register_counter(&self, key: &Key, _: &Metadata) -> Counter {
        Counter::from_arc(self.register_key(key))
    }

    fn register_gauge(&self, key: &Key, _: &Metadata) -> Gauge {
        Gauge::from_arc(self.register_key(key))
    }

    fn register_histogram(&self, _: &Key, _: &Metadata) -> Histogram {
        Histogram::noop()
    }
}

#[test]
fn metrics_equal_the_statistics_and_are_documented() {
    let directory = tempfile::tempdir().unwrap();
    let options = Options::default().filter_budget(FilterBudget::Bytes(0));
    let db = Db::open(&directory, options).unwrap();
    let keyspace = db.create_keyspace("a\"}", KeyspaceOptions::default()).unwrap();
    keyspace.ingest((0..1000u32).map(|number| (number.to_be_bytes(), ""))).unwrap();
    db.put("key", "").unwrap();
    let (stats, recorder) = (db.stats(), TestRecorder::default());
    metrics::with_local_recorder(&recorder, || (0..2).for_each(|_| stats.record_metrics("main")));

    let values = recorder.0.lock();
    let get_gauge = |name: &str| f64::from_bits(values[name].load(Relaxed)) as u64;
    assert_eq!(get_gauge("tamis_entries main a\"}"), 1000);
    assert_eq!(get_gauge("tamis_disk_bytes main table"), stats.table_bytes);
    assert_eq!(get_gauge("tamis_finding main filter_memory"), 1);
    assert_eq!(get_gauge("tamis_finding main halted"), 0);
    assert_eq!(values["tamis_written_bytes_total main"].load(Relaxed), stats.bytes_written);
    let manual = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/statistics.md");
    let manual = std::fs::read_to_string(manual).unwrap();
    for name in values.keys().filter_map(|key| key.split(' ').next()) {
        assert!(manual.contains(&format!("`{name}`")), "{name} is not documented");
    }
}
