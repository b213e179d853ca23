use std::sync::Arc;

use super::routes::{Candidate, OlderCandidates, Routes};
use super::service::RebalanceMode;
use super::testing::ComponentFixture;
use crate::base::entry::LookupResult;
use crate::base::options::{FilterBudget, Options};

fn create_fixture(budget_bytes: u64, table_bytes: u64) -> ComponentFixture {
    ComponentFixture::new(
        Options::default()
            .filter_budget(FilterBudget::Bytes(budget_bytes))
            .table_bytes(table_bytes),
    )
}

fn list_candidates<'a>(routes: &'a Routes, key: &[u8]) -> Vec<&'a Candidate> {
    let mut older = OlderCandidates::new();
    let current = routes.find_candidates(key, &mut older);
    [current].into_iter().chain(older).flatten().collect()
}

/// Returns how many of `keys` pass some filter of `routes`.
fn count_passing(routes: &Routes, keys: impl Iterator<Item = u32>) -> usize {
    let passes = |key: &[u8; 4]| {
        let candidates = list_candidates(routes, key);
        candidates.iter().any(|candidate| candidate.cell.may_contain(key))
    };
    keys.map(u32::to_be_bytes).filter(passes).count()
}

#[test]
fn a_commit_filters_its_tables_within_a_full_budget_and_a_rebalance_improves_them() {
    let mut fixture = create_fixture(40_000, 1 << 20);
    fixture.add_run((0..30_000).map(|n| 4 * n), Some(b""));
    let routes = fixture.add_run((0..3_000).map(|n| 40 * n + 1), Some(b"")).remove(0).1;
    let count_false_positives =
        |routes: &Routes| count_passing(routes, (0..30_000).map(|n| 4 * n + 2));
    assert!(count_false_positives(&routes) < 300);
    assert!(fixture.filters.set.lock().prepare_report().into_stats().0.filter_bytes <= 40_000);

    drop(routes);
    fixture.filters.rebalance_filters(RebalanceMode::Always);
    let latest = Arc::clone(&fixture.filters.set.lock().registry.keyspaces[&0].routes);
    let stats = fixture.filters.set.lock().prepare_report().into_stats().0;
    assert!(
        stats.runs[0].bits_per_key > stats.runs[1].bits_per_key + 2.0
            && stats.filter_bytes <= 40_000
    );
    assert_eq!(count_passing(&latest, (0..3_000).map(|n| 40 * n + 1)), 3_000);
}

#[test]
fn a_small_commit_reuses_the_routes_of_a_large_run_and_triggers_no_rebalance() {
    let mut fixture = create_fixture(1 << 20, 1);
    let before = fixture.add_run(0..200, Some(b"")).remove(0).1;
    fixture.filters.rebalance_filters(RebalanceMode::Always);
    let routes = [
        before,
        fixture.add_run([500], Some(b"")).remove(0).1,
        fixture.add_run([501], Some(b"")).remove(0).1,
    ];
    let find_address = |routes: &Arc<Routes>| {
        let candidates = list_candidates(routes, &7u32.to_be_bytes());
        std::ptr::from_ref(candidates[0])
    };
    assert_eq!(find_address(&routes[1]), find_address(&routes[2]));
    assert!(!fixture.filters.trigger.is_due());
}

#[test]
fn a_changed_filter_rebuilds_only_its_own_segment_of_a_large_run() {
    let mut fixture = create_fixture(1 << 20, 1);
    let before = fixture.add_run(0..400, Some(b"")).remove(0).1;
    let changed_number = fixture.get_keyspace().runs[0].tables[200].file.number;
    let mut set = fixture.filters.set.lock();
    set.registry.mark_table_stale(changed_number);
    let after = set.rebuild_stale_routes().remove(0).1;
    let find_address = |routes: &Routes, key: u32| {
        let candidates = list_candidates(routes, &key.to_be_bytes());
        assert_eq!(candidates.len(), 1);
        assert_ne!(candidates[0].table.get(&key.to_be_bytes()).unwrap(), LookupResult::NotFound);
        std::ptr::from_ref(candidates[0])
    };
    let rebuilt: Vec<u32> =
        (0..400).filter(|&key| find_address(&before, key) != find_address(&after, key)).collect();
    assert!(rebuilt.contains(&200) && rebuilt.len() < 100, "{rebuilt:?}");
}
