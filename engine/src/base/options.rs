//! The options of a store and of a keyspace.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
pub use tamis_filters::budget::Allocation;
use tamis_filters::{FilterKind, Models};

use super::compression::Compression;
use super::error::{Error, Result};
use super::file_system::FileSystem;
use super::hooks::{Clock, CompactionFilter, FilterPolicy, Hooks, Listener, ProbeCost};
use super::limits::{MAX_KEY_BYTES, MAX_WRITE_BUFFER_BYTES};

/// With one more entry of the maximum size, a table still stays under 4 GiB.
const MAX_TABLE_BYTES: u64 = 1 << 30;
const MAX_CACHE_BYTES: u64 = 1 << 40;
const MAX_COMPACTION_THREADS: u64 = 1024;

/// How much memory the filters of all keyspaces may take together.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FilterBudget {
    /// This many bits for each entry in a table. The budget grows with the store. Very small tables
    /// also get the bytes of their filters' headers.
    BitsPerKey(f64),
    /// A fixed number of bytes.
    Bytes(u64),
}

impl Default for FilterBudget {
    /// Ten bits a key, which is what other engines give their Bloom filters.
    fn default() -> Self {
        Self::BitsPerKey(10.0)
    }
}

impl FilterBudget {
    /// The budget in bytes when the tables hold `entries` entries.
    pub fn bytes(self, entries: u64) -> u64 {
        match self {
            Self::BitsPerKey(bits) => (bits * entries as f64 / 8.0) as u64,
            Self::Bytes(bytes) => bytes,
        }
    }

    pub(crate) fn validate(self) -> Result<()> {
        match self {
            Self::BitsPerKey(bits) if !bits.is_finite() || bits < 0.0 => {
                Err(Error::InvalidArgument(format!(
                    "filter_budget must be finite and at least 0 bits per key, got {bits}"
                )))
            }
            _ => Ok(()),
        }
    }
}

/// What a write that has returned survives.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Durability {
    /// Power loss. Concurrent writers share one sync.
    #[default]
    Sync,
    /// A crash of the process, and power loss once [`Db::sync`](crate::Db::sync) has returned.
    Buffered,
}

/// How tables and filters are read from their files.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum ReadMode {
    /// Through memory maps, which is fastest. A failed read of a map ends the process with a
    /// signal. Files beyond the system's limit on maps are read as with [`Self::Pread`].
    #[default]
    Mmap,
    /// With system calls, through a cache of verified blocks. No file is mapped, and a failed read
    /// is an [`Error`].
    Pread,
}

/// When runs are compacted.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum CompactionStyle {
    /// Keep few runs, each much larger than all newer ones. Best for reads and for disk space.
    #[default]
    Leveled,
    /// Compact only when there are about eight runs of one size. Best for writes.
    Tiered,
}

/// What the filters for scans hold: the range filters of a keyspace's tables.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum PrefixLength {
    /// Prefixes or finer ranges, chosen from a sample of empty scans. A table has no range filter until
    /// its scans have wasted more time than the build takes, and loses it when they stop.
    #[default]
    Auto,
    /// Prefixes of this many bytes, in every table.
    Fixed(usize),
    /// No range filters.
    Off,
}

/// The settings of one keyspace. They are persisted; one that is set replaces the stored one.
#[derive(Debug, Clone, Copy, Default)]
#[must_use]
pub struct KeyspaceOptions {
    pub(crate) compression: Option<Compression>,
    pub(crate) prefix_length: Option<PrefixLength>,
    pub(crate) ttl: Option<Duration>,
    pub(crate) large_value_bytes: Option<usize>,
}

impl KeyspaceOptions {
    /// How tables written from now on are compressed. Default: not at all.
    pub fn compression(self, compression: Compression) -> Self {
        Self { compression: Some(compression), ..self }
    }

    /// The prefix length of the filters for scans. Default: [`PrefixLength::Auto`].
    pub fn prefix_length(self, length: PrefixLength) -> Self {
        Self { prefix_length: Some(length), ..self }
    }

    /// The time to live of every later write that sets none itself. Entries that are already stored
    /// keep their expiry. Default: [`Duration::MAX`], which means that they never expire.
    pub fn ttl(self, ttl: Duration) -> Self {
        Self { ttl: Some(ttl), ..self }
    }

    /// The length from which a value is stored in a blob file, apart from its key. It applies to
    /// tables written from now on, and `usize::MAX` keeps all values in tables. Default: 4 KiB.
    pub fn large_value_bytes(self, bytes: usize) -> Self {
        Self { large_value_bytes: Some(bytes), ..self }
    }

    pub(crate) fn validate(&self) -> Result<()> {
        if self.ttl.is_some_and(|ttl| ttl.is_zero()) {
            return Err(Error::InvalidArgument("ttl must be greater than zero, got 0s".into()));
        }
        check_range("large_value_bytes", self.large_value_bytes.unwrap_or(1) as u64, u64::MAX)?;
        match self.prefix_length {
            Some(PrefixLength::Fixed(bytes)) => {
                check_range("prefix_length", bytes as u64, MAX_KEY_BYTES as u64)
            }
            _ => Ok(()),
        }
    }
}

/// How a store is opened. Every setting is optional.
///
/// A store persists its filter settings, its compaction style and the settings of its keyspaces.
/// One that is set here replaces the stored one.
#[derive(Debug, Clone)]
#[must_use]
pub struct Options {
    pub(crate) filter_budget: Option<FilterBudget>,
    pub(crate) filter_kind: Option<FilterKind>,
    pub(crate) allocation: Option<Allocation>,
    pub(crate) keyed_hash: Option<bool>,
    pub(crate) compaction: Option<CompactionStyle>,
    pub(crate) default_keyspace: KeyspaceOptions,
    pub(crate) durability: Durability,
    pub(crate) write_buffer_bytes: usize,
    pub(crate) table_bytes: u64,
    /// `None` for the number of cores.
    pub(crate) compaction_threads: Option<usize>,
    pub(crate) create_if_missing: bool,
    pub(crate) read_only: bool,
    pub(crate) read_mode: ReadMode,
    pub(crate) cache_bytes: Option<u64>,
    pub(crate) memory_limit_bytes: Option<u64>,
    pub(crate) hooks: Hooks,
    pub(crate) models: Models,
    /// `None` for the operating system's.
    pub(crate) file_system: Option<Arc<dyn FileSystem>>,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            filter_budget: None,
            filter_kind: None,
            allocation: None,
            keyed_hash: None,
            compaction: None,
            default_keyspace: KeyspaceOptions::default(),
            durability: Durability::default(),
            write_buffer_bytes: 64 << 20,
            table_bytes: 64 << 20,
            compaction_threads: None,
            create_if_missing: true,
            read_only: false,
            read_mode: ReadMode::default(),
            cache_bytes: None,
            memory_limit_bytes: None,
            hooks: Hooks::default(),
            models: Models::default(),
            file_system: None,
        }
    }
}

impl Options {
    /// The memory that filters may take. Default: 10 bits per key.
    pub fn filter_budget(self, budget: FilterBudget) -> Self {
        Self { filter_budget: Some(budget), ..self }
    }

    /// The kind of filter that tables carry. Default: [`FilterKind::Auto`]. Changing it rebuilds
    /// every filter while the store opens.
    pub fn filter_kind(self, kind: FilterKind) -> Self {
        Self { filter_kind: Some(kind), ..self }
    }

    /// How the budget is divided. Default: [`Allocation::Adaptive`].
    pub fn allocation(self, allocation: Allocation) -> Self {
        Self { allocation: Some(allocation), ..self }
    }

    /// Hashes keys with SipHash under the store's secret seed instead of the faster XXH3, for
    /// stores that untrusted parties write or query. Changing it rebuilds every filter.
    pub fn keyed_hash(self, keyed: bool) -> Self {
        Self { keyed_hash: Some(keyed), ..self }
    }

    /// When runs are compacted. Default: [`CompactionStyle::Leveled`].
    pub fn compaction(self, style: CompactionStyle) -> Self {
        Self { compaction: Some(style), ..self }
    }

    /// [`KeyspaceOptions::compression`] for the default keyspace.
    pub fn compression(self, compression: Compression) -> Self {
        Self { default_keyspace: self.default_keyspace.compression(compression), ..self }
    }

    /// [`KeyspaceOptions::prefix_length`] for the default keyspace.
    pub fn prefix_length(self, length: PrefixLength) -> Self {
        Self { default_keyspace: self.default_keyspace.prefix_length(length), ..self }
    }

    /// [`KeyspaceOptions::ttl`] for the default keyspace.
    pub fn ttl(self, ttl: Duration) -> Self {
        Self { default_keyspace: self.default_keyspace.ttl(ttl), ..self }
    }

    /// [`KeyspaceOptions::large_value_bytes`] for the default keyspace.
    pub fn large_value_bytes(self, bytes: usize) -> Self {
        Self { default_keyspace: self.default_keyspace.large_value_bytes(bytes), ..self }
    }

    /// The time against which entries expire. Default: the system clock.
    ///
    /// If it steps back, an open store keeps the latest time that it has seen until the clock
    /// passes it. After reopening, an expired entry that is still on disk is visible again until
    /// its expiry. An older value of its key never is.
    pub fn clock(mut self, clock: impl Clock + 'static) -> Self {
        self.hooks.clock = Some(Arc::new(clock));
        self
    }

    /// What a write that has returned survives. Default: [`Durability::Sync`].
    pub fn durability(self, durability: Durability) -> Self {
        Self { durability, ..self }
    }

    /// The size at which the memtables of all keyspaces together are flushed. Writers wait when two
    /// such buffers are waiting for the disk. Default: 64 MiB.
    pub fn write_buffer_bytes(self, bytes: usize) -> Self {
        Self { write_buffer_bytes: bytes, ..self }
    }

    /// The size at which a table is ended. Default: 64 MiB.
    pub fn table_bytes(self, bytes: u64) -> Self {
        Self { table_bytes: bytes, ..self }
    }

    /// The threads that a compaction may use. It takes half of them beside readers, and two fewer
    /// beside writers. Default: the number of cores, up to 8.
    pub fn compaction_threads(self, count: usize) -> Self {
        Self { compaction_threads: Some(count), ..self }
    }

    /// Whether a missing or empty directory becomes a new store. Default: yes.
    pub fn create_if_missing(self, create: bool) -> Self {
        Self { create_if_missing: create, ..self }
    }

    /// Opens the store as it is now, without a lock and without changing any file, even beside a
    /// running writer. Filters still adapt, in memory.
    pub fn read_only(self, read_only: bool) -> Self {
        Self { read_only, ..self }
    }

    /// One limit on the memory that the store allocates: write buffers, filters, indexes, routes,
    /// samples, caches and the scratch memory of flushes and compactions. It is not persisted.
    /// Default: none.
    ///
    /// A [`filter_budget`](Self::filter_budget) and [`write_buffer_bytes`](Self::write_buffer_bytes) are
    /// caps within it. The page cache, and the values, batches and iterators that the caller holds,
    /// are outside it. Opening fails with the minimum if it is too small for the store.
    pub fn memory_limit_bytes(self, bytes: u64) -> Self {
        Self { memory_limit_bytes: Some(bytes), ..self }
    }

    /// The size of the cache of verified data, up to 1 TiB. It is not persisted, and is a cap within a
    /// [`memory_limit_bytes`](Self::memory_limit_bytes).
    ///
    /// If it is set, the cache also holds copies of [large values](Self::large_value_bytes), so that
    /// repeated reads of one verify and decompress it only once. Otherwise it holds only the blocks
    /// of [`ReadMode::Pread`], and takes 32 MiB or what a memory limit leaves.
    pub fn cache_bytes(self, bytes: u64) -> Self {
        Self { cache_bytes: Some(bytes), ..self }
    }

    /// How files are read. Default: [`ReadMode::Mmap`].
    pub fn read_mode(self, read_mode: ReadMode) -> Self {
        Self { read_mode, ..self }
    }

    /// Chooses the filter of each table instead of [`filter_kind`](Self::filter_kind).
    pub fn filter_policy(mut self, policy: impl FilterPolicy + 'static) -> Self {
        self.hooks.policy = Some(Arc::new(policy));
        self
    }

    /// Receives events for flushes, compactions, rebuilds, reallocations and failures.
    pub fn listener(mut self, listener: impl Listener + 'static) -> Self {
        self.hooks.listener = Some(Arc::new(listener));
        self
    }

    /// Drops or changes entries of all keyspaces as compactions pass over them.
    pub fn compaction_filter(mut self, filter: impl CompactionFilter + 'static) -> Self {
        self.hooks.compaction_filter = Some(Arc::new(filter));
        self
    }

    /// A compaction filter for the keyspace `name` alone, which need not exist yet. It replaces
    /// [`compaction_filter`](Self::compaction_filter) there. Keyspaces without a filter still move
    /// tables instead of rewriting them.
    pub fn keyspace_compaction_filter(
        mut self,
        name: impl Into<String>,
        filter: impl CompactionFilter + 'static,
    ) -> Self {
        self.hooks.keyspace_compaction_filters.insert(name.into(), Arc::new(filter));
        self
    }

    /// Supplies the cost of a probe of each table, instead of the store measuring it.
    pub fn probe_cost(mut self, cost: impl ProbeCost + 'static) -> Self {
        self.hooks.probe_cost = Some(Arc::new(cost));
        self
    }

    /// The models that stored filters may name. Default: the built-in ones.
    pub fn models(self, models: Models) -> Self {
        Self { models, ..self }
    }

    /// The file system. Default: the operating system's.
    pub fn file_system(self, fs: Arc<dyn FileSystem>) -> Self {
        Self { file_system: Some(fs), ..self }
    }

    pub(crate) fn validate(&self) -> Result<()> {
        check_range("write_buffer_bytes", self.write_buffer_bytes as u64, MAX_WRITE_BUFFER_BYTES)?;
        check_range("table_bytes", self.table_bytes, MAX_TABLE_BYTES)?;
        check_range("cache_bytes", self.cache_bytes.unwrap_or(1), MAX_CACHE_BYTES)?;
        let thread_count = self.compaction_threads.unwrap_or(1) as u64;
        check_range("compaction_threads", thread_count, MAX_COMPACTION_THREADS)?;
        self.filter_budget.unwrap_or_default().validate()?;
        self.default_keyspace.validate()
    }
}

/// Returns [`Error::InvalidArgument`] unless `value` is in `1..=max`.
pub(crate) fn check_range(parameter: &str, value: u64, max: u64) -> Result<()> {
    if (1..=max).contains(&value) {
        return Ok(());
    }
    Err(Error::InvalidArgument(format!("{parameter} must be in 1..={max}, got {value}")))
}
