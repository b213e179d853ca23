//! Extreme option values and keyspace counts.

use tamis::{Allocation, Batch, Db, FilterBudget, FilterKind, KeyspaceOptions, PrefixLength};
use tamis_tests::disk::Disk;

use crate::support::{
    FailureContext, STORE_PATH, buffered_options, create_store, key, put_all, with_disk,
};

#[test]
fn every_filter_kind_accepts_minimum_and_maximum_budgets() {
    use FilterBudget::{BitsPerKey, Bytes};
    use FilterKind::{Auto, BlockedBloom, Bloom, Learned, Partitioned, Ribbon, Sandwich};
    let budgets = [Bytes(0), Bytes(1), Bytes(u64::MAX), BitsPerKey(1e-300), BitsPerKey(f64::MAX)];
    let absent: Vec<_> = (0..300).map(|number| [key(number), b"absent".into()].concat()).collect();
    for kind in [Auto, Ribbon, Bloom, BlockedBloom, Learned, Sandwich, Partitioned] {
        for allocation in [Allocation::Adaptive, Allocation::Uniform] {
            for (round, budget) in budgets.into_iter().enumerate() {
                let _context = FailureContext(format!("{kind:?}, {allocation}, {budget:?}"));
                let reopen_options = with_disk(&Disk::default(), &buffered_options());
                let options = reopen_options.clone().filter_kind(kind).allocation(allocation);
                let options = options.filter_budget(budget).prefix_length(PrefixLength::Fixed(12));
                let db = Db::open(STORE_PATH, options).unwrap();
                put_all(&db, &db, (0..300).map(key));
                db.tune(&absent).unwrap();
                db.close().unwrap();

                let db = Db::open(STORE_PATH, reopen_options).unwrap();
                assert_eq!(db.stats().filter_budget, budget);
                for budget in [budget, budgets[(round + 2) % budgets.len()]] {
                    db.set_filter_budget(budget).unwrap();
                    db.settle().unwrap();
                    assert!((0..300).all(|number| db.contains_key(key(number)).unwrap()));
                    assert!(db.multi_get(&absent).unwrap().iter().all(Option::is_none));
                    let stats = db.stats();
                    assert!(stats.filter_bytes <= stats.filter_budget_bytes.min(1 << 20));
                }
            }
        }
    }
}

/// Each table uses three of the 65,530 memory mappings that Linux allows per process.
#[test]
#[ignore = "writes 10,000 tables"]
fn total_run_count_is_bounded_across_keyspaces() {
    const KEYSPACE_COUNT: usize = 1024;
    const FLUSH_COUNT: u64 = 10;
    let db = create_store(&buffered_options());
    let create =
        |number: usize| db.create_keyspace(&number.to_string(), KeyspaceOptions::default());
    let keyspaces: Vec<_> = (0..KEYSPACE_COUNT).map(|number| create(number).unwrap()).collect();
    for flush in 0..FLUSH_COUNT {
        let mut batch = Batch::new();
        keyspaces.iter().for_each(|keyspace| batch.put_in(keyspace, key(flush), ""));
        db.write(batch).unwrap();
        db.flush().unwrap();
        assert!(db.stats().runs.len() < 8192 + KEYSPACE_COUNT);
    }
    assert!(keyspaces.iter().all(|keyspace| keyspace.iter().count() as u64 == FLUSH_COUNT));
}
