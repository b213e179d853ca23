//! Query results and filter metrics of SlateDB with the policy.

use std::sync::Arc;

use slatedb::admin::Admin;
use slatedb::db_stats::{
    FILTER_KIND_POINT as POINT, FILTER_KIND_PREFIX as PREFIX,
    SST_FILTER_FALSE_POSITIVE_COUNT as FALSE_POSITIVES, SST_FILTER_NEGATIVE_COUNT as NEGATIVES,
};
use slatedb::{BloomFilterPolicy, CompactorBuilder, DbIterator, FilterPolicy, WriteBatch};
use tamis_slatedb::RibbonFilterPolicy;

use crate::store::{DB_PATH, StoreFixture, create_compactor_options};
use crate::{create_prefix_policy, format_key};

fn generate_stored_keys(count: u32) -> impl Iterator<Item = String> {
    (0..count).map(|number| format_key(2 * number))
}

/// The keys between those of [`generate_stored_keys`].
fn generate_absent_keys(count: u32) -> impl Iterator<Item = String> {
    (1..count).map(|number| format_key(2 * number - 1))
}

pub async fn count_entries(mut scan: DbIterator) -> usize {
    let mut entry_count = 0;
    while scan.next().await.unwrap().is_some() {
        entry_count += 1;
    }
    entry_count
}

const TABLE_KEYS: u32 = 100_000;

async fn create_single_table_store(policy: Arc<dyn FilterPolicy>) -> StoreFixture {
    let store = StoreFixture::create(policy.clone()).await;
    store.put_table(generate_stored_keys(TABLE_KEYS)).await;
    store.reopen(vec![policy]).await
}

fn create_bloom_policy() -> Arc<dyn FilterPolicy> {
    Arc::new(BloomFilterPolicy::new(10))
}

fn create_ribbon_policy(bits_per_key: u32) -> Arc<dyn FilterPolicy> {
    Arc::new(RibbonFilterPolicy::new(bits_per_key))
}

/// The filter bytes and false positives of one table.
async fn measure_filter(policy: Arc<dyn FilterPolicy>) -> (u64, u64) {
    let name = policy.name().to_owned();
    let store = create_single_table_store(policy).await;
    let [bytes] = store.list_filter_sizes()[..] else { panic!("expected exactly one table") };
    assert_eq!(store.count_found(generate_absent_keys(TABLE_KEYS)).await, 0);
    let wasted = store.read_counter(FALSE_POSITIVES, POINT);
    let query_count = wasted + store.read_counter(NEGATIVES, POINT);
    assert_eq!(query_count, u64::from(TABLE_KEYS - 1));
    println!("{name}: {bytes} bytes, {wasted} false positives in {query_count} absent gets");
    (bytes, wasted)
}

#[tokio::test]
async fn six_times_fewer_false_positives_than_bloom_in_the_same_bytes() {
    let (bloom_bytes, bloom_wasted) = measure_filter(create_bloom_policy()).await;
    let (bytes, wasted) = measure_filter(create_ribbon_policy(10)).await;
    assert!(bytes <= bloom_bytes && 6 * wasted <= bloom_wasted);
}

#[tokio::test]
async fn every_key_is_found_after_reopening() {
    let store = create_single_table_store(create_ribbon_policy(10)).await;
    assert_eq!(store.count_found(generate_stored_keys(TABLE_KEYS)).await, TABLE_KEYS as usize);
}

#[tokio::test]
async fn deleted_keys_stay_deleted_and_compaction_writes_ribbons() {
    let store = StoreFixture::create(create_ribbon_policy(10)).await;
    store.put_table(generate_stored_keys(3_000)).await;
    let mut deletions = WriteBatch::new();
    generate_stored_keys(1_500).for_each(|key| deletions.delete(key));
    store.write_table(deletions).await;
    assert_eq!(store.count_found(generate_stored_keys(3_000)).await, 1_500);

    // Four tables start a compaction.
    store.put_table(generate_stored_keys(3_000).skip(1_000)).await;
    store.put_table(generate_stored_keys(3_000).skip(1_000)).await;
    store.wait_for_compaction().await;
    let store = store.reopen(vec![create_ribbon_policy(10)]).await;
    assert!(store.db.manifest().l0().is_empty());
    assert_eq!(store.count_found(generate_stored_keys(3_000)).await, 2_000);
    assert_eq!(store.count_found(generate_absent_keys(3_000)).await, 0);
    assert!(store.read_counter(NEGATIVES, POINT) > 1_980);
}

#[tokio::test]
async fn prefix_scans_skip_tables_and_range_scans_return_all_keys() {
    let store = StoreFixture::create(Arc::new(create_prefix_policy())).await;
    store
        .put_table(
            generate_stored_keys(1_000).flat_map(|key| [format!("{key}/a"), format!("{key}/b")]),
        )
        .await;
    let store = store.reopen(vec![Arc::new(create_prefix_policy())]).await;
    let scan =
        async |prefix: &str| count_entries(store.db.scan_prefix(prefix, ..).await.unwrap()).await;
    for (stored, absent) in generate_stored_keys(1_000).zip(generate_absent_keys(1_000)) {
        assert_eq!((scan(&stored).await, scan(&absent).await), (2, 0));
    }
    assert!(store.read_counter(NEGATIVES, PREFIX) > 990);
    assert_eq!((scan("000001").await, scan("00000100/b").await), (100, 1));
    assert_eq!(
        count_entries(store.db.scan(format_key(11)..format_key(21)).await.unwrap()).await,
        10
    );
}

#[tokio::test]
async fn tables_written_under_another_policy_are_read() {
    let store = StoreFixture::create(create_bloom_policy()).await;
    store.put_table(generate_stored_keys(1_200)).await;
    let mut store = store.reopen(vec![create_ribbon_policy(10)]).await;
    store.put_table(generate_stored_keys(2_400).skip(1_200)).await;

    let prefixes = Arc::new(create_prefix_policy().with_whole_key_filtering(false));
    let filtered_tables = [
        (vec![create_ribbon_policy(4)], 1),
        (vec![create_bloom_policy()], 1),
        (vec![create_bloom_policy(), create_ribbon_policy(10)], 2),
        (vec![prefixes], 0),
    ];
    for (policies, tables) in filtered_tables {
        store = store.reopen(policies).await;
        assert_eq!(
            store.count_found(generate_stored_keys(2_400).chain(generate_absent_keys(2_400))).await,
            2_400
        );
        let negatives = store.read_counter(NEGATIVES, POINT);
        assert!((1_150 * tables..=1_200 * tables).contains(&negatives), "{tables}: {negatives}");
    }
}

/// Four tables, which is enough to start a compaction, and no compactor.
async fn create_uncompacted_store() -> StoreFixture {
    let store = StoreFixture::create_without_compactor(create_ribbon_policy(10)).await;
    for _ in 0..4 {
        store.put_table(generate_stored_keys(2_000)).await;
    }
    store
}

/// Reopens a compacted store, and counts the absent gets that its filter rejects under `policy`.
async fn count_negatives(
    store: StoreFixture,
    policy: Arc<dyn FilterPolicy>,
) -> (StoreFixture, u64) {
    let store = store.reopen(vec![policy]).await;
    assert!(store.db.manifest().l0().is_empty());
    assert_eq!(store.count_found(generate_absent_keys(2_000)).await, 0);
    let negatives = store.read_counter(NEGATIVES, POINT);
    (store, negatives)
}

#[tokio::test]
async fn standalone_compactor_with_the_policy_writes_ribbons() {
    let store = create_uncompacted_store().await;
    let compactor = CompactorBuilder::new(DB_PATH, store.object_store.clone())
        .with_options(create_compactor_options())
        .with_filter_policies(vec![create_ribbon_policy(10)])
        .build();
    tokio::select! {
        result = compactor.run() => panic!("the compactor exited early: {result:?}"),
        () = store.wait_for_compaction() => {}
    }
    let (_, negatives) = count_negatives(store, create_ribbon_policy(10)).await;
    assert!(negatives > 1_980, "{negatives}");
}

/// The limit that docs/slatedb.md states.
#[tokio::test]
async fn admin_compactor_writes_bloom_filters() {
    let store = create_uncompacted_store().await;
    let admin = Admin::builder(DB_PATH, store.object_store.clone()).build();
    let compactor =
        admin.run_compactor_with_options(Default::default(), create_compactor_options());
    tokio::select! {
        result = compactor => panic!("the compactor exited early: {result:?}"),
        () = store.wait_for_compaction() => {}
    }
    let (store, negatives) = count_negatives(store, create_ribbon_policy(10)).await;
    assert_eq!(negatives, 0);
    let (_, negatives) = count_negatives(store, create_bloom_policy()).await;
    assert!(negatives > 1_900, "{negatives}");
}
