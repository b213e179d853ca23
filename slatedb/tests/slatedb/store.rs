//! SlateDB on a temporary directory, with its counters.

use std::sync::Arc;
use std::time::Duration;

use slatedb::config::{CompactorOptions, FlushOptions, FlushType};
use slatedb::db_stats::FILTER_KIND_LABEL;
use slatedb::object_store::local::LocalFileSystem;
use slatedb::{Db, FilterPolicy, Settings, WriteBatch};
use slatedb_common::metrics::{DefaultMetricsRecorder, MetricValue};
use tempfile::TempDir;

use crate::cache::UnboundedCache;

pub const POLL_INTERVAL: Duration = Duration::from_millis(50);
pub const DB_PATH: &str = "db";

pub fn create_compactor_options() -> CompactorOptions {
    let mut options = CompactorOptions {
        poll_interval: POLL_INTERVAL,
        commit_compacted_interval: POLL_INTERVAL,
        ..CompactorOptions::default()
    };
    let worker = options.worker.as_mut().unwrap();
    worker.compactions_poll_interval = POLL_INTERVAL;
    worker.min_filter_keys = 1;
    options
}

pub struct StoreFixture {
    pub db: Db,
    pub cache: Arc<UnboundedCache>,
    metrics: Arc<DefaultMetricsRecorder>,
    pub object_store: Arc<LocalFileSystem>,
    compactor_options: Option<CompactorOptions>,
    directory: TempDir,
}

impl StoreFixture {
    pub async fn create(policy: Arc<dyn FilterPolicy>) -> Self {
        Self::open(TempDir::new().unwrap(), vec![policy], Some(create_compactor_options())).await
    }

    /// A store without an embedded compactor.
    pub async fn create_without_compactor(policy: Arc<dyn FilterPolicy>) -> Self {
        Self::open(TempDir::new().unwrap(), vec![policy], None).await
    }

    /// Closes the store and opens it with an empty cache and fresh counters.
    pub async fn reopen(self, policies: Vec<Arc<dyn FilterPolicy>>) -> Self {
        self.db.close().await.unwrap();
        Self::open(self.directory, policies, self.compactor_options).await
    }

    async fn open(
        directory: TempDir,
        policies: Vec<Arc<dyn FilterPolicy>>,
        compactor_options: Option<CompactorOptions>,
    ) -> Self {
        let object_store = Arc::new(LocalFileSystem::new_with_prefix(directory.path()).unwrap());
        let metrics = Arc::new(DefaultMetricsRecorder::new());
        let cache = Arc::new(UnboundedCache::default());
        let settings = Settings {
            min_filter_keys: 1,
            manifest_poll_interval: POLL_INTERVAL,
            compactor_options: compactor_options.clone(),
            ..Settings::default()
        };
        let builder = Db::builder(DB_PATH, object_store.clone())
            .with_settings(settings)
            .with_filter_policies(policies)
            .with_db_cache(cache.clone(), 0)
            .with_metrics_recorder(metrics.clone());
        Self {
            db: builder.build().await.unwrap(),
            cache,
            metrics,
            object_store,
            compactor_options,
            directory,
        }
    }

    /// Writes one table, in which each key is its own value.
    pub async fn put_table(&self, keys: impl Iterator<Item = String>) {
        let mut batch = WriteBatch::new();
        keys.for_each(|key| batch.put(&key, &key));
        self.write_table(batch).await;
    }

    pub async fn write_table(&self, batch: WriteBatch) {
        self.db.write(batch).await.unwrap();
        self.db.flush_with_options(FlushOptions { flush_type: FlushType::MemTable }).await.unwrap();
    }

    pub async fn wait_for_compaction(&self) {
        let compacted = async {
            while self.db.manifest().compacted().is_empty() {
                tokio::time::sleep(POLL_INTERVAL).await;
            }
        };
        tokio::time::timeout(2_000 * POLL_INTERVAL, compacted).await.unwrap();
    }

    /// How many of `keys` are stored.
    pub async fn count_found(&self, keys: impl Iterator<Item = String>) -> usize {
        let mut found = 0;
        for key in keys {
            if let Some(value) = self.db.get(&key).await.unwrap() {
                assert_eq!(value, key);
                found += 1;
            }
        }
        found
    }

    /// The length of each table's filter block.
    pub fn list_filter_sizes(&self) -> Vec<u64> {
        self.db.manifest().all_sst_views().map(|view| view.sst.info.filter_len).collect()
    }

    pub fn read_counter(&self, name: &str, query_kind: &str) -> u64 {
        let metrics = self.metrics.snapshot();
        match metrics.by_name_and_labels(name, &[(FILTER_KIND_LABEL, query_kind)]).unwrap().value {
            MetricValue::Counter(count) => count,
            _ => panic!("{name} is not a counter"),
        }
    }
}
