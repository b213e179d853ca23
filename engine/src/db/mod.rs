//! Owns the components and sequences them. It is the only layer that knows them all.

mod background;
mod checkpoint;
mod close;
mod commit;
mod compact;
pub(crate) mod conditional;
mod disk_space;
mod ingest;
mod keyspaces;
mod memory;
mod open;
mod overwrites;
mod reclaim;
mod refresh;
mod replay;
mod retry;
mod rotation;
mod scheduler;
mod stats;
mod status;
mod write_path;
mod writer_report;

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use crossbeam_utils::CachePadded;
use parking_lot::{FairMutex, Mutex, RecursiveRwLock, RwLock};

pub(crate) use self::close::StoreOwner;
use self::disk_space::DiskState;
pub use self::keyspaces::MAX_KEYSPACE_NAME_BYTES;
use self::reclaim::Reclaimer;
use self::refresh::Follower;
use self::retry::TaskBackoffs;
use self::scheduler::Scheduler;
use self::status::StoreStatus;
use self::writer_report::WriterReporter;
use crate::base::activity::ActivityCounters;
use crate::base::events::EventQueue;
use crate::base::options::Options;
use crate::compaction::garbage::GarbageEstimator;
use crate::compaction::job_stack::JobStack;
use crate::compaction::mode::FlushActivity;
use crate::compaction::queue::CompactionQueue;
use crate::filter::service::FilterService;
use crate::flush::queue::FlushQueue;
use crate::fs::directory::DirectoryLock;
use crate::read::reader::Reader;
use crate::version::table_store::TableStore;
use crate::version::version_set::VersionSet;
use crate::write::buffer::WriteBuffer;
use crate::write::logs::{LogSet, UnsyncedLogs};
use crate::write::pacer::Pacer;
use crate::write::queue::WriteQueue;
use crate::write::request::WriteRequest;

/// What the write lock guards.
struct WriterState {
    buffer: WriteBuffer,
    logs: LogSet,
    pacer: Pacer,
    /// Whether the garbage of `buffer` will be estimated with no further write.
    is_review_scheduled: bool,
}

/// An open store. Locks are taken in the order of the fields, and readers take none.
pub(crate) struct Store {
    pub options: Options,
    /// Tells this opening from every other in the process.
    pub instance_id: u64,
    pub tables: Arc<TableStore>,
    pub reader: Arc<Reader>,
    pub activity: ActivityCounters,
    status: StoreStatus,
    disk: DiskState,
    events: Arc<EventQueue>,
    /// Set when the write buffer is nearly full and the next log has not been prepared.
    needs_spare_log: AtomicBool,

    /// Held for reading by calls that change files, so that closing can wait for them.
    admin_lock: RecursiveRwLock<()>,
    /// Held through a refresh. `None` unless the store is read-only.
    follower: FairMutex<Option<Follower>>,
    /// Serializes the creation and drop of keyspaces.
    keyspace_lock: FairMutex<()>,
    /// Serializes calls of `compact` and `compact_range`.
    manual_compaction_lock: FairMutex<()>,
    /// Held through a compaction step. Locks that are held for long are fair, or a thread that takes
    /// one in a loop would starve the others.
    compaction_jobs: FairMutex<JobStack>,
    reclaimer: Reclaimer,
    /// Held while tables are sampled for the statistics.
    stats_estimator: Mutex<GarbageEstimator>,
    /// Held while the next log is created, and by whatever must not see one appear.
    log_preparation_lock: Mutex<()>,
    writer: CachePadded<Mutex<WriterState>>,
    pub write_queue: CachePadded<WriteQueue<WriteRequest>>,
    /// Held from an edit's write until its version is published.
    commit_lock: FairMutex<()>,
    versions: FairMutex<VersionSet>,
    filters: FilterService,
    reporter: WriterReporter,
    scheduler: Arc<Scheduler>,

    // No other lock is taken while one of these is held.
    backoffs: TaskBackoffs,
    flush_queue: Mutex<FlushQueue>,
    flush_activity: Mutex<FlushActivity>,
    compaction_queue: Mutex<CompactionQueue>,
    unsynced_logs: Arc<UnsyncedLogs>,
    keyspace_ids: RwLock<HashMap<Arc<str>, u32>>,
    directory_lock: Mutex<Option<DirectoryLock>>,
}
