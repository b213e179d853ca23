//! K-way merge of cursors. For a duplicate key, the newest source takes precedence.

use std::cmp::Ordering;

use bytes::Bytes;

use tamis_filters::key::word_at;

use crate::base::cursor::{Cursor, Direction};
use crate::base::entry::{Entry, EntryKind};
use crate::base::envelope::Timestamp;
use crate::base::error::Result;

/// Merges cursors that iterate in the same direction. The output includes tombstones.
///
/// The priority queue is a sorted array rather than a heap: while one source stays at the front, as
/// the largest run usually does, a step costs one comparison.
pub(crate) struct MergeCursor<C> {
    sources: Vec<C>,
    /// The sources that are not exhausted, ordered by current key and then newest first.
    queue: Vec<QueueItem>,
    direction: Direction,
}

#[derive(Clone, Copy)]
struct QueueItem {
    /// The first 16 bytes of the key, which decide most comparisons. Bitwise inverted for
    /// `Direction::Backward`.
    prefix: u128,
    source_index: usize,
    /// Whether a newer source has the same key.
    is_shadowed: bool,
    kind: EntryKind,
}

impl<C: Cursor> MergeCursor<C> {
    pub(crate) fn new(newest_first: Vec<C>, direction: Direction) -> Self {
        let queue = Vec::with_capacity(newest_first.len());
        let mut merge = Self { sources: newest_first, queue, direction };
        for source_index in (0..merge.sources.len()).rev() {
            merge.queue.insert(
                0,
                QueueItem { prefix: 0, source_index, is_shadowed: false, kind: EntryKind::Value },
            );
            merge.requeue_front();
        }
        merge
    }

    /// Whether the current entry is a tombstone or has expired at `now`. Cheaper than decoding it
    /// with [`Cursor::entry`].
    #[inline(always)]
    pub(crate) fn is_at_absent_key(&self, now: Timestamp) -> bool {
        self.queue.first().is_some_and(|front| match front.kind {
            EntryKind::Value | EntryKind::Blob => false,
            EntryKind::Tombstone => true,
            _ => self.has_expired(now),
        })
    }

    #[inline(never)]
    fn has_expired(&self, now: Timestamp) -> bool {
        self.entry().is_some_and(|entry| entry.expiry() <= now)
    }

    /// Restores the queue order after the key of the front source has changed.
    #[inline(always)]
    fn requeue_front(&mut self) {
        let queue = self.queue.as_mut_slice();
        let source_index = queue[0].source_index;
        let Some(entry) = self.sources[source_index].entry() else {
            self.queue.remove(0);
            return;
        };
        let key = entry.key;
        let is_forward = self.direction == Direction::Forward;
        let prefix = u128::from(word_at(key, 0)) << 64 | u128::from(word_at(key, 8));
        let prefix = if is_forward { prefix } else { !prefix };

        if queue.get(1).is_none_or(|second| prefix < second.prefix) {
            queue[0] = QueueItem { prefix, source_index, is_shadowed: false, kind: entry.kind };
            return;
        }

        // Binary search that starts at the second item. It compares both neighbours of the
        // insertion index, so it detects an equal key on either side.
        let mut is_shadowed = false;
        let (mut low, mut high, mut middle) = (1, queue.len(), 1);
        while low < high {
            let other = &mut queue[middle];
            let order = prefix.cmp(&other.prefix).then_with(|| {
                let order =
                    Some(key).cmp(&self.sources[other.source_index].entry().map(|entry| entry.key));
                if is_forward { order } else { order.reverse() }
            });
            if order == Ordering::Equal {
                if source_index < other.source_index {
                    other.is_shadowed = true;
                } else {
                    is_shadowed = true;
                }
            }
            if order.then(source_index.cmp(&other.source_index)).is_lt() {
                high = middle;
            } else {
                low = middle + 1;
            }
            middle = low.midpoint(high);
        }
        for queue_index in 1..low {
            queue[queue_index - 1] = queue[queue_index];
        }
        queue[low - 1] = QueueItem { prefix, source_index, is_shadowed, kind: entry.kind };
    }
}

impl<C: Cursor> Cursor for MergeCursor<C> {
    #[inline(always)]
    fn entry(&self) -> Option<Entry<'_>> {
        self.sources[self.queue.first()?.source_index].entry()
    }

    fn value_owner(&self) -> Option<&Bytes> {
        self.sources[self.queue.first()?.source_index].value_owner()
    }

    /// An error ends the merge, because continuing could expose shadowed values.
    #[inline(always)]
    fn advance(&mut self) -> Result<()> {
        while let Some(front) = self.queue.first() {
            self.sources[front.source_index].advance().inspect_err(|_| self.queue.clear())?;
            self.requeue_front();
            if !self.queue.first().is_some_and(|front| front.is_shadowed) {
                break;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::collections::{BTreeMap, VecDeque};

    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;
    use crate::base::error::Error;
    use crate::base::testing::{
        OwnedEntry, collect_entries, edge_case_entry, seeded_config, to_entry,
    };

    struct VecCursor {
        entries: VecDeque<OwnedEntry>,
        advance_fails: bool,
    }

    impl Cursor for VecCursor {
        fn entry(&self) -> Option<Entry<'_>> {
            self.entries.front().map(|(key, value)| to_entry(key, value))
        }

        fn advance(&mut self) -> Result<()> {
            self.entries.pop_front();
            if self.advance_fails { Err(Error::Closed) } else { Ok(()) }
        }
    }

    #[test]
    fn source_error_ends_merge_without_exposing_older_values() {
        let create_source = |advance_fails| VecCursor {
            entries: [(vec![1], None), (vec![2], None)].into(),
            advance_fails,
        };
        let mut merge =
            MergeCursor::new(vec![create_source(true), create_source(false)], Direction::Forward);
        assert!(merge.advance().is_err());
        assert_eq!(merge.entry(), None);
    }

    proptest! {
        #![proptest_config(seeded_config(200))]

        #[test]
        fn newest_source_takes_precedence(sources in vec(vec(edge_case_entry(), 0..30), 0..32)) {
            for direction in [Direction::Forward, Direction::Backward] {
                let to_ordered_entries = |map: BTreeMap<_, _>| match direction {
                    Direction::Forward => map.into_iter().collect::<VecDeque<_>>(),
                    Direction::Backward => map.into_iter().rev().collect(),
                };
                let cursors = sources.iter().map(|entries| VecCursor {
                    entries: to_ordered_entries(entries.iter().cloned().collect()),
                    advance_fails: false,
                });
                let oldest_first = sources.iter().rev().flatten().cloned();
                let expected = to_ordered_entries(oldest_first.collect());
                let merge = MergeCursor::new(cursors.collect(), direction);
                prop_assert_eq!(expected, collect_entries(merge));
            }
        }
    }
}
