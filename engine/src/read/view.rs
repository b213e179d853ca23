//! The immutable state that a read works on.

use std::sync::Arc;

use arc_swap::ArcSwapOption;
use tamis_filters::budget::ProbeContext;

use super::empty_spans::EmptySpanCache;
use crate::base::entry::Entry;
use crate::base::envelope::NEVER;
use crate::base::error::{Error, Result};

use crate::filter::routes::Routes;
use crate::memtable::Memtable;
use crate::version::KeyspaceVersion;
use crate::version::keyspace_map::KeyspaceMap;
use crate::version::settings::{DEFAULT_KEYSPACE, DEFAULT_KEYSPACE_ID};

/// The entries of one keyspace. Snapshots and iterators keep this, and so pin no filter.
#[derive(Clone)]
pub(crate) struct KeyspaceState {
    /// Newest first.
    pub memtables: Vec<Arc<Memtable>>,
    pub version: Arc<KeyspaceVersion>,
    /// The sequence of the last write to the keyspace that is in none of `memtables`, or 0.
    pub flushed_sequence: u64,
    /// The number of versions that the keyspace has had before `version`.
    pub(super) generation: u64,
    /// Shared by all states of the keyspace between two ingestions.
    pub(super) empty_spans: Arc<EmptySpanCache>,
    /// Whether the first of `memtables` holds the uncommitted writes of a transaction.
    has_private_memtable: bool,
}

impl KeyspaceState {
    pub(super) fn new(version: Arc<KeyspaceVersion>) -> Self {
        let (memtables, flushed_sequence, generation, empty_spans, has_private_memtable) =
            Default::default();
        Self { memtables, version, flushed_sequence, generation, empty_spans, has_private_memtable }
    }

    /// The state after a commit. Unless `is_flush`, a new run was ingested, and its keys may lie
    /// in any empty span.
    pub(super) fn with_version(&self, version: Arc<KeyspaceVersion>, is_flush: bool) -> Self {
        let get_newest_run = |version: &KeyspaceVersion| version.runs.first().map(|run| run.id);
        let is_ingestion = !is_flush && get_newest_run(&version) > get_newest_run(&self.version);
        let empty_spans = if is_ingestion { Arc::default() } else { Arc::clone(&self.empty_spans) };
        Self { version, generation: self.generation + 1, empty_spans, ..self.clone() }
    }

    /// The state with a transaction's own writes on top. Their sequence must be 0.
    pub fn with_private_memtable(&self, memtable: Arc<Memtable>) -> Self {
        let mut state = Self { has_private_memtable: true, ..self.clone() };
        state.memtables.insert(0, memtable);
        state
    }

    pub(super) fn get_private_memtable(&self) -> Option<&Arc<Memtable>> {
        self.memtables.first().filter(|_| self.has_private_memtable)
    }

    /// The sequence of the last write to the keyspace that this state holds, or 0.
    pub(super) fn last_sequence(&self) -> u64 {
        self.memtables
            .iter()
            .map(|memtable| memtable.last_sequence())
            .fold(self.flushed_sequence, u64::max)
    }

    /// Whether `memtables` hold every change between `earlier`, which was current at `sequence`, and
    /// this state.
    pub fn has_all_changes_in_memtables(&self, earlier: &Self, sequence: u64) -> bool {
        self.flushed_sequence <= sequence && Arc::ptr_eq(&self.empty_spans, &earlier.empty_spans)
    }

    /// Whether the range tombstones of a memtable cover a whole table.
    pub fn hides_whole_table(&self) -> bool {
        self.memtables.iter().filter(|memtable| memtable.has_range_tombstones()).any(|memtable| {
            let ranges = memtable.collect_range_tombstones(u64::MAX).map_stamps(|_, _| u64::MAX);
            let mut tables = self.version.tables().map(|(_, table)| table.clone());
            tables.any(|table| table.with_tombstones(Some(&ranges)).is_wholly_deleted())
        })
    }

    /// The memory of its flushed range tombstones and of its cache of empty spans.
    pub fn heap_bytes(&self) -> usize {
        let tombstones = self.version.range_tombstones.as_ref();
        self.empty_spans.heap_bytes() + tombstones.map_or(0, |file| file.ranges.heap_bytes())
    }

    /// Whether the result of a read can depend on the time.
    #[inline]
    pub fn has_expiring_entries(&self) -> bool {
        self.memtables.iter().any(|memtable| memtable.min_expiry() < NEVER)
            || self.version.runs.iter().any(|run| run.min_expiry < NEVER)
    }

    #[inline(always)]
    pub(super) fn prefetch_memtables(&self, hash: u64) {
        self.memtables.iter().for_each(|memtable| memtable.prefetch(hash));
    }

    /// `get_sequence` is called only if needed, because every write changes its cache line.
    #[inline(always)]
    pub(super) fn search_memtables(
        &self,
        key: &[u8],
        hash: u64,
        get_sequence: impl Fn() -> u64,
    ) -> Option<Entry<'_>> {
        for memtable in self.memtables.iter().filter(|memtable| memtable.may_contain(hash)) {
            if let Some(entry) = memtable.get_entry(key, hash, get_sequence()) {
                return Some(entry);
            }
        }
        None
    }
}

#[derive(Clone)]
pub(crate) struct KeyspaceView {
    pub state: Arc<KeyspaceState>,
    /// For the runs of `state`.
    pub routes: Arc<Routes>,
}

#[derive(Clone)]
pub(crate) struct View {
    /// Empty once the store is closed.
    pub keyspaces: KeyspaceMap<KeyspaceView>,
    pub probe_context: Arc<ProbeContext>,
    pub(super) states: StateCache,
}

/// The states of a view's keyspaces, which its snapshots share. A clone is empty.
#[derive(Default)]
pub(super) struct StateCache(ArcSwapOption<Vec<Arc<KeyspaceState>>>);

impl Clone for StateCache {
    fn clone(&self) -> Self {
        Self::default()
    }
}

/// Identifies a keyspace to a read or a write. The name is for errors.
#[derive(Clone)]
pub(crate) struct KeyspaceKey {
    pub id: u32,
    pub name: Arc<str>,
}

impl Default for KeyspaceKey {
    fn default() -> Self {
        Self { id: DEFAULT_KEYSPACE_ID, name: DEFAULT_KEYSPACE.into() }
    }
}

impl View {
    /// A view of no keyspaces.
    pub(super) fn new(probe_context: Arc<ProbeContext>) -> Self {
        Self { keyspaces: Default::default(), probe_context, states: Default::default() }
    }

    /// Only its first call takes time for each keyspace.
    pub(super) fn list_states(&self) -> Arc<Vec<Arc<KeyspaceState>>> {
        self.states.0.load_full().unwrap_or_else(|| {
            let states = self.keyspaces.values().map(|keyspace| Arc::clone(&keyspace.state));
            let states = Arc::new(states.collect());
            self.states.0.store(Some(Arc::clone(&states)));
            states
        })
    }

    #[inline(always)]
    pub fn get_keyspace(&self, key: &KeyspaceKey) -> Result<&KeyspaceView> {
        self.keyspaces.get(key.id).ok_or_else(|| self.create_missing_error(key))
    }

    #[cold]
    fn create_missing_error(&self, key: &KeyspaceKey) -> Error {
        match self.keyspaces.values().next() {
            Some(_) => Error::NoKeyspace(key.name.to_string()),
            None => Error::Closed,
        }
    }

    /// Replaces keyspace `id` with an updated copy. Returns `false` if it has been dropped.
    pub fn update_keyspace(&mut self, id: u32, update: impl FnOnce(&mut KeyspaceView)) -> bool {
        let Some(mut keyspace) = self.keyspaces.get(id).cloned() else { return false };
        update(&mut keyspace);
        self.keyspaces.set(id, Some(keyspace));
        true
    }
}

/// The entries of all keyspaces as of one sequence.
pub(crate) struct SnapshotState {
    /// In the order of their ids.
    pub keyspaces: Arc<Vec<Arc<KeyspaceState>>>,
    pub sequence: u64,
}

impl SnapshotState {
    pub fn get_keyspace(&self, id: u32) -> Option<&Arc<KeyspaceState>> {
        let index = self.keyspaces.binary_search_by_key(&id, |state| state.version.id);
        Some(&self.keyspaces[index.ok()?])
    }
}
