//! Callbacks into the embedder's code from the store's background work.
//!
//! Closures of the right shape implement each trait. A hook that fails or panics is reported as
//! [`Event::HookFailed`] and the store continues as if it were not set. Hooks may read the store and
//! call [`Db::stats`](crate::Db::stats), but must not write to it or wait for its background work,
//! because that work is waiting for them.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;
use std::time::SystemTime;

use tamis_filters::{FilterKind, Model};

pub use super::events::Event;

/// What a hook returns. Any error type converts with `?`.
pub type HookResult<T> = Result<T, Box<dyn std::error::Error + Send + Sync>>;

/// A table, as hooks see it.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub struct TableInfo<'a> {
    /// The name of its keyspace.
    pub keyspace: &'a str,
    /// The number in its file name.
    pub number: u64,
    /// 0 for the output of a flush; one more for each fourfold in the size of a compacted run.
    pub level: u32,
    /// Its keys, tombstones included.
    pub keys: u64,
    /// Its smallest key.
    pub first_key: &'a [u8],
    /// Its largest key.
    pub last_key: &'a [u8],
}

/// Why a filter is being built.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum BuildCause {
    /// A flush or a bulk ingestion wrote the table.
    Flush,
    /// A compaction wrote the table.
    Compaction,
    /// The table stays and its filter is replaced.
    Rebuild,
}

/// The input of a [`FilterPolicy`].
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub struct FilterRequest<'a> {
    /// The table that needs a filter.
    pub table: TableInfo<'a>,
    /// Why it needs one.
    pub cause: BuildCause,
    /// Keys in the table's range that were looked up and not found. May be empty.
    pub absent_sample: &'a [&'a [u8]],
}

/// The result of a [`FilterPolicy`]. A [`FilterKind`] converts into it.
#[derive(Clone)]
pub struct FilterChoice {
    pub(crate) kind: FilterKind,
    pub(crate) model: Option<Arc<dyn Model>>,
}

impl FilterChoice {
    /// A filter of this kind around the caller's model. For the filter to load again, the model's
    /// decoder must be in [`Options::models`](crate::Options::models).
    pub fn with_model(kind: FilterKind, model: Arc<dyn Model>) -> Self {
        Self { kind, model: Some(model) }
    }
}

impl From<FilterKind> for FilterChoice {
    fn from(kind: FilterKind) -> Self {
        Self { kind, model: None }
    }
}

/// Chooses the filter of each table that is written or rebuilt.
pub trait FilterPolicy: Send + Sync {
    /// The filter to build.
    fn choose(&self, request: &FilterRequest<'_>) -> HookResult<FilterChoice>;
}

/// The policy behind [`Options::filter_kind`](crate::Options::filter_kind): always this kind.
impl FilterPolicy for FilterKind {
    fn choose(&self, _: &FilterRequest<'_>) -> HookResult<FilterChoice> {
        Ok((*self).into())
    }
}

impl<F: Fn(&FilterRequest<'_>) -> HookResult<FilterChoice> + Send + Sync> FilterPolicy for F {
    fn choose(&self, request: &FilterRequest<'_>) -> HookResult<FilterChoice> {
        self(request)
    }
}

/// Receives the store's events.
pub trait Listener: Send + Sync {
    /// Called after the fact, on one of the store's threads or on the caller's.
    fn on_event(&self, event: &Event);
}

impl<F: Fn(&Event) + Send + Sync> Listener for F {
    fn on_event(&self, event: &Event) {
        self(event);
    }
}

/// What happens to an entry in a compaction.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Verdict {
    /// It stays as it is.
    Keep,
    /// It is deleted. No older value of the key comes back.
    Drop,
    /// It gets this value.
    Replace(Vec<u8>),
}

/// Drops or changes entries as compactions pass over them. An entry may be seen many times.
pub trait CompactionFilter: Send + Sync {
    /// Decides what happens to one entry.
    fn judge(&self, keyspace: &str, key: &[u8], value: &[u8]) -> HookResult<Verdict>;
}

impl<F: Fn(&str, &[u8], &[u8]) -> HookResult<Verdict> + Send + Sync> CompactionFilter for F {
    fn judge(&self, keyspace: &str, key: &[u8], value: &[u8]) -> HookResult<Verdict> {
        self(keyspace, key, value)
    }
}

/// Supplies the cost of probes, for [`Allocation::Adaptive`](crate::Allocation::Adaptive).
pub trait ProbeCost: Send + Sync {
    /// The cost of searching this table once, in any unit that is the same for all tables. It must
    /// be finite and above zero. Called again at each rebalance, so it should be quick.
    fn cost(&self, table: &TableInfo<'_>) -> HookResult<f64>;
}

impl<F: Fn(&TableInfo<'_>) -> HookResult<f64> + Send + Sync> ProbeCost for F {
    fn cost(&self, table: &TableInfo<'_>) -> HookResult<f64> {
        self(table)
    }
}

/// Supplies the time against which entries expire. Reads and writes call it on the caller's thread,
/// so it must be quick and must not use the store. A panic in it is not caught for the caller.
pub trait Clock: Send + Sync {
    /// The current time.
    fn now(&self) -> SystemTime;
}

impl<F: Fn() -> SystemTime + Send + Sync> Clock for F {
    fn now(&self) -> SystemTime {
        self()
    }
}

#[derive(Clone, Default)]
pub(crate) struct Hooks {
    pub clock: Option<Arc<dyn Clock>>,
    pub policy: Option<Arc<dyn FilterPolicy>>,
    pub listener: Option<Arc<dyn Listener>>,
    pub compaction_filter: Option<Arc<dyn CompactionFilter>>,
    /// By keyspace name. Each replaces `compaction_filter` for its keyspace.
    pub keyspace_compaction_filters: HashMap<String, Arc<dyn CompactionFilter>>,
    pub probe_cost: Option<Arc<dyn ProbeCost>>,
}

impl Hooks {
    pub fn get_compaction_filter(&self, keyspace_name: &str) -> Option<&dyn CompactionFilter> {
        let filter = self.keyspace_compaction_filters.get(keyspace_name);
        filter.or(self.compaction_filter.as_ref()).map(|filter| &**filter)
    }
}

impl fmt::Debug for Hooks {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Hooks").finish_non_exhaustive()
    }
}
