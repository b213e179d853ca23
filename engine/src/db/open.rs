//! Opening: recovery, and options that differ from the stored settings.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::{FairMutex, Mutex, RwLock};

use super::close::StoreOwner;
use super::disk_space::limit_table_bytes;
use super::keyspaces::configure_keyspace;
use super::reclaim::Reclaimer;
use super::scheduler::{Scheduler, Task};
use super::{Store, WriterState};
use crate::base::clock::StoreClock;
use crate::base::error::{Error, Result};
use crate::base::events::EventQueue;

use crate::base::options::Options;
use crate::compaction::queue::CompactionQueue;
use crate::filter::service::{FilterService, RebalanceMode};
use crate::fs::directory::Directory;

use crate::read::reader::Reader;
use crate::version::Version;
use crate::version::edit::EditOperation;
use crate::version::manifest::LogRecord;
use crate::version::manifest_file::LoadedManifest;
use crate::version::recovery::{RecoveredStore, check_logs, recover_store};
use crate::version::settings::{DEFAULT_KEYSPACE_ID, StoreSettings};
use crate::write::buffer::WriteBuffer;

use crate::write::logs::{LogSet, UnsyncedLogs};

/// A store within both bounds loads its filters and indexes before opening returns, which takes a few
/// milliseconds. A larger one loads them in the background.
const MAX_EAGER_ENTRIES: u64 = 1 << 20;
const MAX_EAGER_TABLES: u64 = 1 << 10;

static NEXT_INSTANCE_ID: AtomicU64 = AtomicU64::new(0);

impl Store {
    /// `options` must be valid.
    pub fn open(directory: &Directory, mut options: Options) -> Result<StoreOwner> {
        options.table_bytes = limit_table_bytes(directory, options.table_bytes);
        let RecoveredStore { lock, followed, tables, mut versions, logs } =
            recover_store(directory, &options)?;
        let default_settings = versions.manifest().keyspaces[0].settings;
        if let Some(operation) =
            configure_keyspace(DEFAULT_KEYSPACE_ID, default_settings, &options.default_keyspace)
        {
            versions.log_and_apply(operation.into())?;
        }
        let stored_settings = versions.current().settings;
        let settings = stored_settings.with_overrides(&options);
        let version = Version { settings, ..versions.current().clone() };

        let events = Arc::new(EventQueue::new(options.hooks.listener.clone()));
        let mut filters =
            FilterService::new(Arc::clone(&tables), &settings, &options, Arc::clone(&events));
        let (hasher, probe_context) = (filters.files.hasher, filters.set.lock().probe_context());
        let reader = Arc::new(Reader::new(
            hasher,
            StoreClock::new(options.hooks.clock.clone()),
            probe_context,
        ));
        let publisher = Arc::clone(&reader);
        filters.publish =
            Box::new(move |routes, context| publisher.publish_routes(routes, context));
        let (scheduler, unsynced_logs) =
            (Arc::<Scheduler>::default(), Arc::<UnsyncedLogs>::default());
        let buffer = WriteBuffer::new(hasher, options.write_buffer_bytes);
        let writer = WriterState {
            buffer,
            logs: LogSet::new(Arc::clone(&unsynced_logs)),
            pacer: Default::default(),
            is_review_scheduled: false,
        };
        let keyspace_ids =
            version.keyspaces.values().map(|keyspace| (Arc::clone(&keyspace.name), keyspace.id));
        let store = Arc::new(Self {
            instance_id: NEXT_INSTANCE_ID.fetch_add(1, Relaxed),
            tables,
            reader,
            activity: Default::default(),
            status: Default::default(),
            disk: Default::default(),
            events,
            write_queue: Default::default(),
            needs_spare_log: Default::default(),
            admin_lock: Default::default(),
            follower: Default::default(),
            keyspace_lock: Default::default(),
            manual_compaction_lock: Default::default(),
            compaction_jobs: Default::default(),
            reclaimer: Reclaimer::new(
                version.keyspaces.values().map(|keyspace| keyspace.id),
                &options,
            ),
            stats_estimator: Default::default(),
            log_preparation_lock: Default::default(),
            writer: Mutex::new(writer).into(),
            commit_lock: Default::default(),
            versions: FairMutex::new(versions),
            filters,
            scheduler,
            reporter: Default::default(),
            backoffs: Default::default(),
            flush_queue: Default::default(),
            flush_activity: Default::default(),
            compaction_queue: Mutex::new(CompactionQueue::new(
                version.clone(),
                options.table_bytes,
            )),
            unsynced_logs,
            keyspace_ids: RwLock::new(keyspace_ids.collect()),
            directory_lock: Mutex::new(lock),
            options,
        });
        // After a failure the store is halted, so closing it writes nothing.
        let owner = StoreOwner(Arc::clone(&store));
        let result =
            store.halt_on_failure(|| store.start(version, stored_settings, followed, logs));
        store.events.deliver_events();
        result.map(|()| owner)
    }

    fn start(
        self: &Arc<Self>,
        version: Version,
        stored: StoreSettings,
        followed: Option<LoadedManifest>,
        mut logs: Vec<(LogRecord, Vec<u8>)>,
    ) -> Result<()> {
        let settings = version.settings;
        let is_small =
            version.entry_count <= MAX_EAGER_ENTRIES && version.table_count <= MAX_EAGER_TABLES;
        self.filters.register_version(version, stored.keyed_hash == settings.keyed_hash);
        let mut set = self.filters.set.lock();
        let routes = (set.rebuild_stale_routes(), set.probe_context());
        self.reader.publish_version(set.version(), &[], routes, &[]);
        set.report_metadata_bytes();
        drop(set);
        let log_bytes = logs.iter().map(|(_, bytes)| bytes.len() as u64).sum();
        if let Some(manifest) = followed {
            self.start_following(manifest, std::mem::take(&mut logs))?;
        }
        let log_reservation = self.check_memory_at_opening(log_bytes)?;
        if is_small {
            self.filters.finish_loading(false);
        }
        if is_small && self.options.hooks.probe_cost.is_some() {
            self.rebalance_filters(RebalanceMode::Always);
        }

        if stored != settings {
            // An opening that fails for its logs must change no setting.
            check_logs(&self.tables, &logs)?;
            // The manifest takes a new kind only once the filters have it, so that an opening that is
            // interrupted here is repeated.
            if stored.filter_kind != settings.filter_kind {
                self.rebuild_filters(None)?;
            }
            self.finish_filter_maintenance()?;
            self.commit(EditOperation::SetSettings(settings).into())?;
        }
        if !self.options.read_only {
            let log_lengths = self.replay_logs(logs)?;
            self.flush_replayed_buffers(&log_lengths)?;
        }
        drop(log_reservation);
        // Recovery is no sign of a write load.
        *self.flush_activity.lock() = Default::default();
        if self.filters.is_loaded() {
            self.rebalance_filters(RebalanceMode::IfDue);
        }

        let (scheduler, store) = (Arc::clone(&self.scheduler), Arc::clone(self));
        self.filters.trigger.set_callback(move || scheduler.request_task(Task::Rebalance));
        self.scheduler.request_task(Task::Compaction);
        // It first finishes the load.
        self.scheduler.request_task(Task::FilterMaintenance);
        let halted_store = Arc::clone(self);
        self.scheduler.start_workers(
            move |task| {
                store.run_task(task);
                store.update_writer_report();
            },
            move |error| halted_store.halt(error),
        )?;
        // Processes too short to finish a compaction would otherwise add runs without end.
        if self.options.read_only {
            Ok(())
        } else {
            self.wait_for_rotation().or_else(Error::ignore_exhaustion)
        }
    }
}
