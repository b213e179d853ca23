//! The current view, which readers load without a lock and writers replace atomically.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};

use arc_swap::{ArcSwap, Guard};
use crossbeam_utils::CachePadded;
use parking_lot::Mutex;
use tamis_filters::KeyHasher;
use tamis_filters::budget::{ProbeContext, ProbeRecorder};

use super::view::{KeyspaceState, KeyspaceView, SnapshotState, View};
use crate::base::clock::StoreClock;
use crate::base::process::ProcessToken;
use crate::filter::filter_set::RouteUpdates;
use crate::memtable::Memtable;
use crate::version::Version;

/// Its reference count gives the number of open snapshots.
#[derive(Clone, Default)]
pub(crate) struct SnapshotToken(Arc<()>);

pub(crate) struct Reader {
    pub hasher: KeyHasher,
    pub clock: StoreClock,
    /// The process that opened the store.
    pub owner: ProcessToken,
    /// Whether reads of many keys should overlap their disk reads.
    pub(super) has_cold_tables: AtomicBool,
    view: ArcSwap<View>,
    /// The sequence of the last batch that is whole in the memtables.
    sequence: CachePadded<AtomicU64>,
    update_lock: CachePadded<Mutex<()>>,
    /// The deleted and expired keys that finished scans have stepped over.
    pub skipped_key_count: CachePadded<AtomicU64>,
    /// Each public snapshot holds a clone.
    pub snapshot_token: SnapshotToken,
}

impl Reader {
    /// A reader of no keyspaces.
    pub fn new(hasher: KeyHasher, clock: StoreClock, probe_context: Arc<ProbeContext>) -> Self {
        Self {
            hasher,
            clock,
            owner: ProcessToken::current(),
            has_cold_tables: AtomicBool::new(false),
            view: ArcSwap::from_pointee(View::new(probe_context)),
            sequence: Default::default(),
            update_lock: Default::default(),
            skipped_key_count: Default::default(),
            snapshot_token: SnapshotToken::default(),
        }
    }

    #[inline(always)]
    pub fn load_view(&self) -> Guard<Arc<View>> {
        self.view.load()
    }

    #[inline(always)]
    pub fn sequence(&self) -> u64 {
        self.sequence.load(Acquire)
    }

    /// Makes all entries up to `sequence` visible.
    #[inline]
    pub fn publish_sequence(&self, sequence: u64) {
        self.sequence.store(sequence, Release);
    }

    /// A forked child counts nothing, since that can wait for a lock that no thread there releases.
    #[inline(always)]
    pub(super) fn create_recorder<'a>(
        &self,
        view: &'a View,
        is_counted: bool,
    ) -> ProbeRecorder<'a> {
        match is_counted && !self.owner.is_inherited() {
            true => view.probe_context.recorder(),
            false => view.probe_context.disabled_recorder(),
        }
    }

    pub fn count_snapshots(&self) -> u64 {
        Arc::strong_count(&self.snapshot_token.0) as u64 - 1
    }

    pub fn take_snapshot(&self) -> SnapshotState {
        loop {
            let (view, sequence) = (self.load_view(), self.sequence());
            // A batch that became visible meanwhile may be partly in a memtable that `view` lacks.
            if Arc::ptr_eq(&view, &self.load_view()) {
                return SnapshotState { keyspaces: view.list_states(), sequence };
            }
        }
    }

    /// Adds the newest memtable of a keyspace. Returns `false` if the keyspace has been dropped.
    pub fn publish_memtable(&self, keyspace_id: u32, memtable: &Arc<Memtable>) -> bool {
        self.update_view(|view| {
            view.update_keyspace(keyspace_id, |keyspace| {
                Arc::make_mut(&mut keyspace.state).memtables.insert(0, Arc::clone(memtable));
            })
        })
    }

    /// Replaces the routes of keyspaces whose runs have not changed.
    pub fn publish_routes(&self, routes: RouteUpdates, probe_context: Option<Arc<ProbeContext>>) {
        let probe_context =
            probe_context.filter(|new| !Arc::ptr_eq(new, &self.load_view().probe_context));
        if routes.is_empty() && probe_context.is_none() {
            return;
        }
        self.update_view(|view| {
            for (id, routes) in routes {
                view.update_keyspace(id, |keyspace| keyspace.routes = routes);
            }
            probe_context.into_iter().for_each(|context| view.probe_context = context);
        });
    }

    /// Switches to `version` in one step. `routes` covers every keyspace of it that differs from the
    /// view, `changed_ids` includes the dropped ones, and `flushed` are the memtables that it holds.
    pub fn publish_version(
        &self,
        version: &Version,
        changed_ids: &[u32],
        (routes, probe_context): (RouteUpdates, Arc<ProbeContext>),
        flushed: &[(u32, Arc<Memtable>)],
    ) {
        for (id, memtable) in flushed {
            if let Some(KeyspaceView { state, .. }) = self.load_view().keyspaces.get(*id) {
                state.empty_spans.apply_flush(memtable, state.flushed_sequence);
            }
        }
        self.update_view(|view| {
            view.switch_version(version, changed_ids, routes, flushed);
            for (id, memtable) in flushed {
                view.update_keyspace(*id, |keyspace| {
                    let state = Arc::make_mut(&mut keyspace.state);
                    state.memtables.retain(|other| !Arc::ptr_eq(other, memtable));
                    state.flushed_sequence = memtable.last_sequence();
                });
            }
            view.probe_context = probe_context;
        });
    }

    /// [`Self::publish_version`] for a read-only store, whose new tables can hold any writes.
    /// `memtables` are all memtables of each keyspace that has changed in any way.
    pub fn publish_refresh(
        &self,
        version: &Version,
        changed_ids: &[u32],
        (routes, probe_context): (RouteUpdates, Arc<ProbeContext>),
        memtables: impl Iterator<Item = (u32, Vec<Arc<Memtable>>)>,
    ) {
        self.update_view(|view| {
            view.switch_version(version, changed_ids, routes, &[]);
            for (id, memtables) in memtables {
                view.update_keyspace(id, |keyspace| {
                    let mut state = KeyspaceState::new(Arc::clone(&keyspace.state.version));
                    state.memtables = memtables;
                    keyspace.state = Arc::new(state);
                });
            }
            view.probe_context = probe_context;
        });
    }

    /// Releases all keyspaces, so that later reads fail.
    pub fn close(&self, probe_context: Arc<ProbeContext>) {
        self.update_view(|view| *view = View::new(probe_context));
    }

    fn update_view<T>(&self, update: impl FnOnce(&mut View) -> T) -> T {
        let guard = self.update_lock.lock();
        let mut view = View::clone(&self.view.load());
        let result = update(&mut view);
        let old_view = self.view.swap(Arc::new(view));
        // Freeing the old view can unmap large files, which other updates need not wait for.
        drop(guard);
        drop(old_view);
        result
    }
}

impl View {
    /// Replaces the versions and routes of the keyspaces, and keeps their memtables.
    fn switch_version(
        &mut self,
        version: &Version,
        changed_ids: &[u32],
        routes: RouteUpdates,
        flushed: &[(u32, Arc<Memtable>)],
    ) {
        for &id in changed_ids.iter().filter(|&&id| version.keyspaces.get(id).is_none()) {
            self.keyspaces.set(id, None);
        }
        for (id, routes) in routes {
            let is_flush = flushed.binary_search_by_key(&id, |&(id, _)| id).is_ok();
            let state =
                version.keyspaces.get(id).cloned().map(|version| match self.keyspaces.get(id) {
                    Some(old) => old.state.with_version(version, is_flush),
                    None => KeyspaceState::new(version),
                });
            self.keyspaces
                .set(id, state.map(|state| KeyspaceView { state: Arc::new(state), routes }));
        }
    }
}
