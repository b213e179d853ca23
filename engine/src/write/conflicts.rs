//! Finds the writes that affect what a conditional write has read. It uses only memory.

use std::collections::HashMap;

use smallvec::SmallVec;
use tamis_filters::KeyHasher;

use super::queue::{Group, Groups};
use super::request::WriteRequest;
use crate::base::clock::StoreClock;
use crate::base::entry::Entry;
use crate::base::envelope::NEVER;
use crate::base::key_span::KeySpan;
use crate::memtable::Memtable;

/// Beyond this many pairs of a key and a pending range delete, any such delete counts as a conflict.
const MAX_RANGE_COMPARISONS: usize = 1 << 16;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct KeyRead<'a> {
    pub keyspace_id: u32,
    pub key: &'a [u8],
    /// Whether the reader learned only that the key is stored, so that an overwrite is no conflict.
    pub is_presence_only: bool,
}

pub(crate) type KeyReads<'a> = SmallVec<KeyRead<'a>, 1>;

impl<'a> KeyRead<'a> {
    pub fn new(keyspace_id: u32, key: &'a [u8]) -> Self {
        Self { keyspace_id, key, is_presence_only: false }
    }
}

/// Whether `entry` makes its keys absent.
pub(crate) fn is_removal(entry: Entry, clock: &StoreClock) -> bool {
    entry.is_tombstone()
        || entry.deleted_span().is_some()
        || entry.expiry() < NEVER && entry.expiry() <= clock.now()
}

/// The keys of a group's writes. It is built only as far as validation needs it.
#[derive(Default)]
pub(crate) struct PendingIndex {
    indexed_count: usize,
    /// By [`ConflictDetector::compute_fingerprint`], the index of the last matching write.
    write_indexes: HashMap<u64, usize>,
    /// For each range delete, the index of its write, its keyspace id and its encoded span.
    range_deletes: Vec<(usize, u32, Vec<u8>)>,
}

pub(crate) struct ConflictDetector<'a> {
    pub hasher: &'a KeyHasher,
    pub clock: &'a StoreClock,
}

impl ConflictDetector<'_> {
    /// Whether an entry in `memtable` with a sequence above `sequence` affects `read`.
    pub fn is_written_after(&self, memtable: &Memtable, read: KeyRead, sequence: u64) -> bool {
        if memtable.last_sequence() <= sequence {
            return false;
        }
        let hash = self.hasher.hash(read.key);
        let get_entry = |sequence| memtable.get_entry(read.key, hash, sequence);
        let Some(newest) = memtable.may_contain(hash).then(|| get_entry(u64::MAX)).flatten() else {
            return false;
        };
        let is_same_record = |seen: Entry| {
            seen.is_tombstone() && newest.is_tombstone() || std::ptr::eq(seen.value, newest.value)
        };
        (!read.is_presence_only || is_removal(newest, self.clock))
            && !get_entry(sequence).is_some_and(is_same_record)
    }

    /// Returns the last pending write that may affect `reads`, as indexes of a group and of its writes.
    pub fn find_last_pending(
        &self,
        groups: &mut Groups<WriteRequest>,
        reads: &[KeyRead],
    ) -> Option<(usize, usize)> {
        groups.iter_mut().enumerate().rev().find_map(|(group_index, group)| {
            self.update_index(group);
            let PendingIndex { write_indexes, range_deletes, .. } = &group.index;
            let by_key =
                reads.iter().filter_map(|&read| write_indexes.get(&self.compute_fingerprint(read)));
            let is_too_costly = reads.len() * range_deletes.len() > MAX_RANGE_COMPARISONS;
            let by_range = range_deletes.iter().rfind(|(_, keyspace_id, span)| {
                let span = KeySpan::decode(span);
                is_too_costly
                    || reads.iter().any(|read| {
                        read.keyspace_id == *keyspace_id
                            && span.is_none_or(|s| s.contains(read.key))
                    })
            });
            Some((group_index, *by_key.chain(by_range.map(|(index, ..)| index)).max()?))
        })
    }

    fn update_index(&self, group: &mut Group<WriteRequest>) {
        let Group { writes, index, .. } = group;
        for (write_index, queued) in writes.iter().enumerate().skip(index.indexed_count) {
            for (keyspace_id, entry) in queued.write.operations() {
                if entry.deleted_span().is_some() {
                    index.range_deletes.push((write_index, keyspace_id, entry.value.to_vec()));
                    continue;
                }
                let read = KeyRead::new(keyspace_id, entry.key);
                index.write_indexes.insert(self.compute_fingerprint(read), write_index);
                if is_removal(entry, self.clock) {
                    let read = KeyRead { is_presence_only: true, ..read };
                    index.write_indexes.insert(self.compute_fingerprint(read), write_index);
                }
            }
        }
        index.indexed_count = writes.len();
    }

    /// A collision only causes a retry.
    fn compute_fingerprint(&self, read: KeyRead) -> u64 {
        let qualifier = u64::from(read.keyspace_id) << 1 | u64::from(read.is_presence_only);
        self.hasher.hash(read.key) ^ qualifier
    }
}
