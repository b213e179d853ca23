//! Point reads: one key, many keys, and keys as of a snapshot.

use std::sync::Arc;

use tamis_filters::budget::ProbeRecorder;

use super::lookup::{Lookup, prefetch_candidates};
use super::multi_get::MultiGet;
use super::reader::Reader;
use super::resolve::{ReadOutput, Resolver};
use super::view::{KeyspaceKey, KeyspaceState, KeyspaceView, View};
use crate::base::entry::LookupResult;
use crate::base::envelope::Timestamp;
use crate::base::error::Result;
use crate::filter::routes::{Candidates, OlderCandidates, Routes};

impl Reader {
    pub fn get<const IS_COUNTED: bool, T: ReadOutput>(
        &self,
        keyspace: &KeyspaceKey,
        key: &[u8],
    ) -> Result<Option<T>> {
        let (hash, view) = (self.hasher.hash(key), self.load_view());
        let keyspace = view.get_keyspace(keyspace)?;
        keyspace.state.prefetch_memtables(hash);
        match keyspace.routes.find_contiguous_candidates(key) {
            Some(current) => self.get_among::<IS_COUNTED, T>(
                &view,
                keyspace,
                key,
                hash,
                Candidates { current, older: &[] },
            ),
            None => self.get_in_large_keyspace::<IS_COUNTED, T>(&view, keyspace, key, hash),
        }
    }

    /// Out of line, because its list would slow every absent get by several percent.
    #[inline(never)]
    fn get_in_large_keyspace<const IS_COUNTED: bool, T: ReadOutput>(
        &self,
        view: &View,
        keyspace: &KeyspaceView,
        key: &[u8],
        hash: u64,
    ) -> Result<Option<T>> {
        let mut older = OlderCandidates::new();
        let current = keyspace.routes.find_candidates(key, &mut older);
        self.get_among::<IS_COUNTED, T>(
            view,
            keyspace,
            key,
            hash,
            Candidates { current, older: &older },
        )
    }

    /// Searches the memtables, then `candidates`.
    #[inline(always)]
    fn get_among<const IS_COUNTED: bool, T: ReadOutput>(
        &self,
        view: &View,
        keyspace: &KeyspaceView,
        key: &[u8],
        hash: u64,
        candidates: Candidates,
    ) -> Result<Option<T>> {
        let oldest_block = prefetch_candidates(candidates, key, hash);
        let lookup = Lookup::start(self.create_recorder(view, IS_COUNTED), key, hash);
        let resolver = Resolver::new(&keyspace.state, &self.clock, None);
        if let Some(entry) = keyspace.state.search_memtables(key, hash, || self.sequence()) {
            return Ok(resolver.resolve_memtable_entry(entry));
        }
        resolver.resolve(
            lookup.finish(&keyspace.routes, lookup.search_candidates(candidates, oldest_block)?),
        )
    }

    pub fn multi_get<K: AsRef<[u8]>, T: ReadOutput>(
        &self,
        keyspace: &KeyspaceKey,
        keys: &[K],
    ) -> Result<Vec<Option<T>>> {
        let view = self.load_view();
        let (keyspace, recorder) =
            (view.get_keyspace(keyspace)?, self.create_recorder(&view, true));
        self.get_in_groups(recorder, &keyspace.routes, &keyspace.state, self.sequence(), None, keys)
    }

    /// Reads a `state` that was current at `sequence`, through the current filters.
    pub fn multi_get_at<K: AsRef<[u8]>, T: ReadOutput>(
        &self,
        state: &KeyspaceState,
        sequence: u64,
        now: Timestamp,
        keys: &[K],
    ) -> Result<Vec<Option<T>>> {
        let view = self.load_view();
        match view.keyspaces.get(state.version.id) {
            Some(current) if Arc::ptr_eq(&current.state.version, &state.version) => self
                .get_in_groups(
                    self.create_recorder(&view, true),
                    &current.routes,
                    state,
                    sequence,
                    Some(now),
                    keys,
                ),
            _ => keys.iter().map(|key| self.get_at(state, sequence, now, key.as_ref())).collect(),
        }
    }

    /// As [`Self::multi_get_at`]. A table that has been retired is searched without a filter.
    pub fn get_at<T: ReadOutput>(
        &self,
        state: &KeyspaceState,
        sequence: u64,
        now: Timestamp,
        key: &[u8],
    ) -> Result<Option<T>> {
        let (hash, view) = (self.hasher.hash(key), self.load_view());
        let routes = view.keyspaces.get(state.version.id).map(|keyspace| &*keyspace.routes);
        let mut older = OlderCandidates::new();
        let current = routes.map(|routes| routes.find_candidates(key, &mut older));
        let candidates = Candidates { current: current.unwrap_or_default(), older: &older };
        candidates.prefetch_filters(hash);
        let lookup = Lookup::start(self.create_recorder(&view, true), key, hash);
        let resolver = Resolver::new(state, &self.clock, Some(now));
        if let Some(entry) = state.search_memtables(key, hash, || sequence) {
            return Ok(resolver.resolve_memtable_entry(entry));
        }
        let mut result = LookupResult::NotFound;
        let mut tables = state.version.runs.iter().filter_map(|run| run.find_table(key));
        while let LookupResult::NotFound = result
            && let Some(table) = tables.next()
        {
            result = match { candidates }.find(|c| table.file.has_reader(&c.table)) {
                Some(candidate) => {
                    let current = std::slice::from_ref(candidate);
                    lookup.search_candidates(Candidates { current, older: &[] }, None)?
                }
                None => table.file.get(key)?,
            };
        }
        resolver.resolve(match routes {
            Some(routes) => lookup.finish(routes, result),
            None => result,
        })
    }

    fn get_in_groups<K: AsRef<[u8]>, T: ReadOutput>(
        &self,
        recorder: ProbeRecorder,
        routes: &Routes,
        state: &KeyspaceState,
        sequence: u64,
        fixed_time: Option<Timestamp>,
        keys: &[K],
    ) -> Result<Vec<Option<T>>> {
        let (hasher, is_cold) = (&self.hasher, &self.has_cold_tables);
        let resolver = Resolver::new(state, &self.clock, fixed_time);
        MultiGet { hasher, recorder, routes, state, sequence, resolver, is_cold }.get_values(keys)
    }
}
