//! Hook arguments, the effect of hook results, and isolation of hook failures.

#![allow(clippy::unwrap_used, reason = "a panic in a helper fails the test")]

use std::sync::Arc;

use parking_lot::Mutex;
use tamis::hooks::{
    BuildCause, Event, FilterChoice, FilterRequest, HookResult, TableInfo, Verdict,
};
use tamis::{Db, FilterBudget, FilterKind, Options};
use tamis_bench::store::StoreFixture;
use tamis_bench::workload::KeyGenerator;

/// Creates a store and returns the list to which its listener appends events.
fn create_store_with_listener(options: Options) -> (StoreFixture, Arc<Mutex<Vec<Event>>>) {
    let events = Arc::new(Mutex::new(Vec::new()));
    let recorded = events.clone();
    let options = options.listener(move |event: &Event| recorded.lock().push(event.clone()));
    (StoreFixture::empty(options).unwrap(), events)
}

fn flush_keys(db: &Db, numbers: std::ops::Range<u32>, value: &str) {
    numbers.for_each(|number| db.put(format!("key{number:05}"), value).unwrap());
    db.flush().unwrap();
}

#[test]
fn listener_receives_each_event_type_with_metrics() {
    let (store, events) = create_store_with_listener(Options::default());
    flush_keys(&store, 0..1000, "old");
    flush_keys(&store, 0..100, "new");
    store.compact().unwrap();
    store.rebuild_filters().unwrap();
    store.set_filter_budget(FilterBudget::Bytes(700)).unwrap();
    Db::clone(&store).close().unwrap();
    let count_events =
        |predicate: fn(&Event) -> bool| events.lock().iter().filter(|e| predicate(e)).count();
    assert_eq!(
        count_events(|e| matches!(e, Event::Flush { entries: 1000 | 100, bytes_written: 1.., .. })),
        2
    );
    assert_eq!(
        count_events(|e| matches!(
            e,
            Event::Compaction { entries_written: 1000, runs_merged: 2, .. }
        )),
        1
    );
    assert_eq!(count_events(|e| matches!(e, Event::Rebuild { keys: 1000, .. })), 1);
    assert_eq!(
        count_events(|e| matches!(e, Event::Reallocation { filter_budget_bytes: 700, .. })),
        1
    );
}

#[test]
fn filter_policy_is_called_for_each_table_and_applied() {
    let requests = Arc::new(Mutex::new(Vec::new()));
    let recorded = requests.clone();
    let policy = move |FilterRequest { table, cause, absent_sample, .. }: &FilterRequest| {
        assert_eq!((table.first_key, table.last_key), (&b"key00000"[..], &b"key00999"[..]));
        recorded.lock().push((*cause, table.level, table.keys, absent_sample.concat()));
        let is_flush = *cause == BuildCause::Flush;
        Ok(if is_flush { FilterKind::BlockedBloom } else { FilterKind::Ribbon }.into())
    };
    let store = StoreFixture::empty(Options::default().filter_policy(policy)).unwrap();
    let kind = || store.stats().runs[0].tables[0].kind.unwrap();
    flush_keys(&store, 0..1000, "");
    assert_eq!(kind(), FilterKind::BlockedBloom);
    store.replay_lookups(["key00500 absent", "outside the table", "key00001"]).unwrap();
    store.compact().unwrap();
    assert_eq!(kind(), FilterKind::Ribbon);
    store.rebuild_filters().unwrap();

    let requests = requests.lock();
    let sample = b"key00500 absent".to_vec();
    assert!(requests.contains(&(BuildCause::Flush, 0, 1000, Vec::new())));
    assert!(requests.contains(&(BuildCause::Compaction, 1, 1000, sample.clone())));
    assert!(requests.contains(&(BuildCause::Rebuild, 1, 1000, sample)));
}

#[test]
fn dropped_entry_still_shadows_older_values() {
    let compaction_filter = |_: &str, _: &[u8], value: &[u8]| match value {
        b"expired" => Ok(Verdict::Drop),
        b"long" => Ok(Verdict::Replace(b"short".into())),
        _ => Ok(Verdict::Keep),
    };
    let store =
        StoreFixture::empty(Options::default().compaction_filter(compaction_filter)).unwrap();
    flush_keys(&store, 0..20_000, "old");
    flush_keys(&store, 0..100, "expired");
    flush_keys(&store, 50..150, "long");
    store.settle().unwrap();
    assert_eq!(store.stats().runs.len(), 2, "the compaction must exclude the oldest run");
    for _ in 0..2 {
        let values = store.multi_get(&["key00000", "key00050", "key00150"]).unwrap();
        let values: Vec<_> = values.iter().map(Option::as_deref).collect();
        assert_eq!(values, [None, Some(&b"short"[..]), Some(b"old")]);
        assert_eq!(store.iter().count(), 19_950);
        store.compact().unwrap();
    }
}

#[test]
fn higher_probe_cost_gets_more_bits() {
    let get_run_bits = |options: Options| {
        let store =
            StoreFixture::with_entries(options, &KeyGenerator::new(1).generate_stored(50_000), &[])
                .unwrap();
        store.stats().runs[2].bits_per_key
    };
    let is_expensive = |table: &TableInfo| (5000..10_000).contains(&table.keys);
    let cost = move |table: &TableInfo| Ok(if is_expensive(table) { 64.0 } else { 1.0 });
    // A cost of 64 gives 6 more bits per key than the other runs, which hold 5/6 of the keys.
    let gain = get_run_bits(Options::default().probe_cost(cost)) - get_run_bits(Options::default());
    assert!((4.0..6.0).contains(&gain), "{gain}");
}

#[test]
fn probe_cost_unit_does_not_change_the_size_of_new_prefix_filters() {
    let get_prefix_filter_bytes = |cost: f64| {
        let options = Options::default().probe_cost(move |_: &TableInfo| Ok(cost));
        let store = StoreFixture::empty(options).unwrap();
        flush_keys(&store, 0..20_000, "");
        store.settle().unwrap();
        let settings =
            tamis::KeyspaceOptions::default().prefix_length(tamis::PrefixLength::Fixed(7));
        store.create_keyspace("default", settings).unwrap();
        store.settle().unwrap();
        store.stats().keyspaces[0].prefix_filter_bytes
    };
    let (expected, actual) = (get_prefix_filter_bytes(1.0), get_prefix_filter_bytes(1e5));
    assert!(expected > 1000 && actual.abs_diff(expected) < expected / 10, "{expected} {actual}");
}

#[test]
fn hook_errors_and_panics_are_reported_without_data_loss() {
    fn fail_hook<T>(panics: bool) -> HookResult<T> {
        assert!(!panics, "injected failure");
        Err("injected failure".into())
    }
    for panics in [false, true] {
        let options = Options::default()
            .filter_policy(move |_: &FilterRequest| fail_hook::<FilterChoice>(panics))
            .compaction_filter(move |_: &str, _: &[u8], _: &[u8]| fail_hook(panics))
            .probe_cost(move |_: &TableInfo| fail_hook(panics));
        let (store, events) = create_store_with_listener(options);
        flush_keys(&store, 0..1000, "old");
        flush_keys(&store, 500..1500, "new");
        store.compact().unwrap();
        store.rebuild_filters().unwrap();
        assert!(store.stats().runs[0].bits_per_key > 9.0);
        Db::clone(&store).close().unwrap();
        assert_eq!(Db::open(store.path(), Options::default()).unwrap().iter().count(), 1500);
        for name in ["filter policy", "compaction filter", "probe cost"] {
            let is_hook_failure = |event: &Event| matches!(event, Event::HookFailed { hook, cause, .. } if *hook == name && cause.contains("injected failure"));
            assert!(events.lock().iter().any(is_hook_failure), "{name}");
        }
    }
}

#[test]
fn listener_panic_does_not_halt_store() {
    let store =
        StoreFixture::empty(Options::default().listener(|_: &Event| panic!("injected panic")))
            .unwrap();
    flush_keys(&store, 0..100, "first");
    flush_keys(&store, 50..150, "second");
    store.compact().unwrap();
    assert_eq!(store.iter().count(), 150);
}

#[test]
fn non_finite_or_non_positive_probe_cost_is_rejected() {
    for cost in [f64::NAN, f64::INFINITY, 0.0, -1.0] {
        let (store, events) = create_store_with_listener(
            Options::default().probe_cost(move |_: &TableInfo| Ok(cost)),
        );
        flush_keys(&store, 0..1000, "");
        assert_eq!(store.stats().runs[0].tables[0].probe_cost, 1.0);
        assert!(events.lock().iter().any(|event| matches!(event, Event::HookFailed { .. })));
    }
}
