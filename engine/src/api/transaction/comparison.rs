//! Compares what a transaction has read with a later snapshot. It holds no lock.

use std::collections::BTreeSet;
use std::sync::Arc;

use bytes::Bytes;

use crate::api::Snapshot;
use crate::base::bounds::Bounds;
use crate::base::cursor::Direction;
use crate::base::envelope::{Envelope, Payload, Timestamp};
use crate::base::error::{Error, Result};
use crate::base::value::{Value, ValueRef};
use crate::db::Store;
use crate::db::conditional::Watch;
use crate::read::resolve::ReadOutput;
use crate::read::view::KeyspaceState;
use crate::version::KeyspaceVersion;
use crate::write::conflicts::KeyRead;

/// A value, or its location in a blob file.
impl ReadOutput for Payload<Value> {
    fn from_value(value: ValueRef) -> Self {
        Self::Inline(Value::from_value(value))
    }

    fn from_slice(value: &[u8], _: Timestamp) -> Self {
        Self::Inline(value.into())
    }

    fn from_envelope(envelope: Envelope<Bytes>, _: &KeyspaceVersion) -> Result<Self> {
        Ok(match envelope.payload {
            Payload::Inline(value) => Self::Inline(value.into()),
            Payload::Blob(pointer) => Self::Blob(pointer),
        })
    }
}

pub(super) struct Comparison<'a> {
    pub store: &'a Store,
    pub start: &'a Snapshot,
    pub current: &'a Snapshot,
}

impl Comparison<'_> {
    /// Whether the entries differ in `keys` or `ranges`, which `watch` covers. `keys` are sorted by keyspace.
    pub fn has_changed(
        &self,
        keys: &[KeyRead],
        ranges: &[(u32, Bounds)],
        watch: &Watch,
    ) -> Result<bool> {
        let ids = keys.iter().map(|read| read.keyspace_id).chain(ranges.iter().map(|(id, _)| *id));
        for id in BTreeSet::from_iter(ids) {
            let keys = keys[keys.partition_point(|read| read.keyspace_id < id)..].iter();
            let keys = keys.take_while(|read| read.keyspace_id == id);
            let ranges = ranges.iter().filter(|(other, _)| *other == id).map(|(_, bounds)| bounds);
            if self.has_keyspace_changed(id, keys.copied(), ranges, watch)? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn has_keyspace_changed<'a>(
        &self,
        id: u32,
        keys: impl Iterator<Item = KeyRead<'a>>,
        ranges: impl Iterator<Item = &'a Bounds>,
        watch: &Watch,
    ) -> Result<bool> {
        let Some(old_state) = self.start.state.get_keyspace(id) else { return Ok(false) };
        self.current.get_keyspace()?;
        let new_state = (self.current.state.get_keyspace(id))
            .ok_or_else(|| Error::NoKeyspace(old_state.version.name.to_string()))?;
        let old = &self.start.with_keyspace(old_state.clone());
        let new = &self.current.with_keyspace(new_state.clone());
        let (sequence, memtables) = (self.start.state.sequence, &new_state.memtables);
        let are_memtables_complete = new_state.has_all_changes_in_memtables(old_state, sequence)
            && !may_have_filtered(self.store, old_state, new_state);

        let detector = self.store.get_conflict_detector();
        for read in keys {
            let is_written = |memtable| detector.is_written_after(memtable, read, sequence);
            if (!are_memtables_complete || memtables.iter().map(|m| &**m).any(is_written))
                && has_value_changed(old, new, read.key)?
            {
                return Ok(true);
            }
        }
        let mut ranges = ranges.peekable();
        if !are_memtables_complete || memtables.iter().any(|m| m.last_range_sequence() > sequence) {
            for bounds in ranges {
                if has_range_changed(old, new, bounds)? {
                    return Ok(true);
                }
            }
        } else if ranges.peek().is_some() {
            for (_, entry) in memtables.iter().flat_map(|memtable| memtable.entries_after(sequence))
            {
                if watch.is_affected_by(id, entry) && has_value_changed(old, new, entry.key)? {
                    return Ok(true);
                }
            }
        }
        Ok(false)
    }
}

/// A compaction filter changes entries with no write, which only a comparison of all reads finds.
pub(super) fn may_have_filtered(store: &Store, old: &KeyspaceState, new: &KeyspaceState) -> bool {
    !Arc::ptr_eq(&old.version, &new.version)
        && store.options.hooks.get_compaction_filter(&old.version.name).is_some()
}

/// It reads a large value only if one of the same length is now in another blob file.
fn has_value_changed(old: &Snapshot, new: &Snapshot, key: &[u8]) -> Result<bool> {
    let get_len = |payload: &Payload<Value>| match payload {
        Payload::Inline(value) => value.len(),
        Payload::Blob(pointer) => pointer.value_bytes as usize,
    };
    Ok(match (old.read_key(key)?, new.read_key(key)?) {
        (Some(before), Some(after @ Payload::Blob(_)))
            if before != after && get_len(&before) == get_len(&after) =>
        {
            old.get(key)? != new.get(key)?
        }
        // A value leaves its blob file for a memtable only by being written.
        (before, after) => before != after,
    })
}

fn has_range_changed(old: &Snapshot, new: &Snapshot, bounds: &Bounds) -> Result<bool> {
    let [mut before, mut after] = [old, new].map(|side| side.scan(bounds.clone()).without_values());
    loop {
        let has_entries = [&mut before, &mut after]
            .map(|side| side.next_borrowed().transpose().map(|e| e.is_some()));
        let [has_before, has_after] = has_entries;
        let (has_before, has_after) = (has_before?, has_after?);
        let entries = [&before, &after].map(|side| side.get_current_entry(Direction::Forward));
        let ([Some(old_entry), Some(new_entry)], true) = (entries, has_before && has_after) else {
            return Ok(has_before != has_after);
        };
        if old_entry.key != new_entry.key
            || old_entry != new_entry && has_value_changed(old, new, old_entry.key)?
        {
            return Ok(true);
        }
    }
}
