//! Compares the probe counters with a reference count computed outside the store.

use std::collections::BTreeSet;

use rand::prelude::*;
use tamis::{Allocation, Db, FilterBudget, FilterKind, Options, Stats};
use tamis_allocator::{Cell, Curve, Policy, allocate, expected_waste};

use crate::support::{buffered_options, create_store, key, put_all};

/// `runs` is ordered oldest first, with sizes that trigger no leveled compaction.
fn create_store_with_runs(options: &Options, runs: &[BTreeSet<Vec<u8>>]) -> Db {
    let db = create_store(options);
    for run in runs {
        put_all(&db, &db, run.iter().cloned());
        db.flush().unwrap();
    }
    db.settle().unwrap();
    assert_eq!(db.stats().runs.len(), runs.len());
    db
}

fn random_runs(sizes: [usize; 4], numbers: u64) -> [BTreeSet<Vec<u8>>; 4] {
    let rng = &mut StdRng::seed_from_u64(4);
    let run = |size| rand::seq::index::sample(rng, numbers as usize, size).into_iter();
    sizes.map(run).map(|numbers| numbers.map(|number| key(2 * number as u64)).collect())
}

/// Returns, per table, the numbers of lookups that reach it with an absent and with a present key.
fn count_expected_probes(
    stats: &Stats,
    runs: &[BTreeSet<Vec<u8>>],
    lookups: &[Vec<u8>],
) -> Vec<(u64, u64)> {
    let mut unresolved: Vec<_> = lookups.iter().collect();
    let mut counts = Vec::new();
    for (run, keys) in stats.runs.iter().zip(runs.iter().rev()) {
        for table in &run.tables {
            let in_range =
                unresolved.iter().filter(|key| (&table.first_key..=&table.last_key).contains(*key));
            let useful = in_range.clone().filter(|key| keys.contains(**key)).count() as u64;
            counts.push((in_range.count() as u64 - useful, useful));
        }
        unresolved.retain(|key| !keys.contains(*key));
    }
    counts
}

#[test]
fn probe_counters_match_reference_count() {
    let runs = random_runs([6_400, 1_600, 400, 100], 10_000);
    let rng = &mut StdRng::seed_from_u64(5);
    let lookups: Vec<_> = (0..6_000).map(|_| key(rng.random_range(0..21_000))).collect();
    let budgets = [FilterBudget::BitsPerKey(4.0), FilterBudget::Bytes(0)];
    for (kind, budget) in FilterKind::ALL.iter().flat_map(|kind| budgets.map(|b| (*kind, b))) {
        let options =
            buffered_options().filter_kind(kind).filter_budget(budget).table_bytes(50_000);
        let db = create_store_with_runs(&options, &runs);
        db.put("in the memtable", "").unwrap();
        db.get("in the memtable").unwrap();
        std::thread::scope(|scope| {
            scope.spawn(|| lookups[..2_000].iter().for_each(|key| drop(db.get(key))));
            scope.spawn(|| db.multi_get(&lookups[2_000..4_000]));
            scope.spawn(|| db.snapshot().multi_get(&lookups[4_000..]));
            db.rebalance().unwrap();
        });
        let stats = db.stats();
        let expected = count_expected_probes(&stats, &runs, &lookups);
        let tables = stats.runs.iter().flat_map(|run| &run.tables);
        let counted = tables.map(|t| (t.probes_avoided + t.probes_wasted, t.probes_useful));
        assert_eq!(counted.collect::<Vec<_>>(), expected, "{kind}, {budget:?}");
        let (absent, useful) = expected.iter().fold((0, 0), |sum, n| (sum.0 + n.0, sum.1 + n.1));
        assert_eq!(stats.probes_avoided + stats.probes_wasted, absent);
        assert_eq!((stats.lookups, stats.probes_useful), (6_001, useful));
        // With a zero budget no probe is avoided.
        assert_eq!(stats.probes_avoided == 0, budget == FilterBudget::Bytes(0), "{kind}");
    }
}

#[test]
fn monkey_and_uniform_bloom_waste_matches_prediction() {
    const LOOKUPS: u64 = 200_000;
    let sizes = [128_000, 32_000, 8_000, 2_000];
    let (runs, cells) =
        (random_runs(sizes, LOOKUPS), sizes.map(|n| Cell::new(n as u64, Curve::BLOOM)));
    let policies = [(Allocation::Uniform, Policy::Uniform), (Allocation::Monkey, Policy::Optimal)];
    let [uniform, monkey] = policies.map(|(allocation, policy)| {
        let db = create_store_with_runs(
            &buffered_options().filter_kind(FilterKind::Bloom).allocation(allocation),
            &runs,
        );
        assert!((0..LOOKUPS).all(|number| db.get(key(2 * number + 1)).unwrap().is_none()));
        let measured = db.stats().probes_wasted as f64 / LOOKUPS as f64;
        let predicted = expected_waste(&cells, &allocate(&cells, 212_500, policy).unwrap());
        println!(
            "{allocation}: {:.2} wasted probes per 1,000 lookups, predicted {:.2}",
            1e3 * measured,
            1e3 * predicted
        );
        measured / predicted
    });
    // The store keeps headroom, since Bloom filters cannot shrink.
    assert!((0.9..1.4).contains(&uniform) && (0.9..1.4).contains(&monkey));
    assert!((0.8..1.25).contains(&(monkey / uniform)));
}
