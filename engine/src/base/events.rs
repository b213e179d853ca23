//! Events, and their delivery to the listener and to `tracing`.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tamis_filters::FilterKind;

use super::error::{Error, catch_panic};
use super::hooks::{HookResult, Listener};

/// Something that the store has done or found.
#[derive(Debug, Clone)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the fields are named for what they count")]
pub enum Event {
    /// A memtable, or a bulk ingestion, became a run.
    #[non_exhaustive]
    Flush { keyspace: String, entries: u64, bytes_written: u64, duration: Duration },
    /// Runs were compacted into one.
    #[non_exhaustive]
    Compaction {
        keyspace: String,
        level: u32,
        runs_merged: usize,
        entries_read: u64,
        entries_written: u64,
        bytes_written: u64,
        tables_moved: usize,
        duration: Duration,
    },
    /// A table's filter was built again from its keys.
    #[non_exhaustive]
    Rebuild { keyspace: String, table: u64, kind: FilterKind, keys: u64, duration: Duration },
    /// Filters were resized.
    #[non_exhaustive]
    Reallocation {
        filters_resized: usize,
        filter_bytes: u64,
        filter_budget_bytes: u64,
        duration: Duration,
    },
    /// A filter file is missing or unusable. Its table is searched unfiltered until it is rebuilt.
    #[non_exhaustive]
    FilterUnusable { path: PathBuf, cause: String },
    /// Recovery dropped the torn, unsynced end of a log.
    #[non_exhaustive]
    LogEndDropped { path: PathBuf, offset: u64, bytes: u64 },
    /// A hook failed or panicked, and the store continued without its result.
    #[non_exhaustive]
    HookFailed { hook: &'static str, cause: String },
    /// The store refuses writes from now on.
    #[non_exhaustive]
    Halted { cause: Error },
}

/// Queues events until no lock of the store is held, so that a listener may call the store.
#[derive(Default)]
pub(crate) struct EventQueue {
    listener: Option<Arc<dyn Listener>>,
    pending: Mutex<Vec<Event>>,
}

impl EventQueue {
    pub fn new(listener: Option<Arc<dyn Listener>>) -> Self {
        Self { listener, pending: Mutex::default() }
    }

    pub fn record_event(&self, event: Event) {
        match event {
            Event::Halted { .. } => tracing::error!(?event),
            Event::FilterUnusable { .. } | Event::LogEndDropped { .. } => tracing::warn!(?event),
            Event::HookFailed { .. } => tracing::warn!(?event),
            Event::Reallocation { .. } => tracing::debug!(?event),
            _ => tracing::info!(?event),
        }
        if self.listener.is_some() {
            self.pending.lock().push(event);
        }
    }

    /// Calls the listener with the pending events.
    pub fn deliver_events(&self) {
        let Some(listener) = &self.listener else { return };
        let pending = std::mem::take(&mut *self.pending.lock());
        for event in pending {
            if let Err(cause) = catch_panic(|| listener.on_event(&event)) {
                tracing::warn!(event = ?Event::HookFailed { hook: "listener", cause });
            }
        }
    }

    /// Returns the result of the hook named `hook`, or records its failure and returns `None`.
    pub fn call_hook<T>(
        &self,
        hook: &'static str,
        call: impl FnOnce() -> HookResult<T>,
    ) -> Option<T> {
        let result = catch_panic(|| call().map_err(|error| error.to_string())).flatten();
        result.map_err(|cause| self.record_event(Event::HookFailed { hook, cause })).ok()
    }
}
