//! The range tombstones of a memtable, searchable as of any sequence and without a lock.
//!
//! They form a forest of perfect binary trees in the order of insertion, which merge as the digits
//! of a binary counter do. Each node holds the flattened map of the tombstones below it. So an
//! insert takes amortized `O(log n)` time, and any sequence is covered by `O(log n)` maps.

use std::sync::Arc;

use arc_swap::ArcSwapOption;

use super::arena::ArenaAddress;
use crate::base::key_span::KeySpan;
use crate::base::range_map::RangeMap;

struct Node {
    ranges: RangeMap,
    height: u32,
    /// The sequence of its newest tombstone.
    sequence: u64,
    /// The older half, then the newer one. `None` in a leaf.
    children: Option<[Arc<Node>; 2]>,
    /// In a root, the root of the next older tree.
    previous: Option<Arc<Node>>,
}

#[derive(Default)]
pub(super) struct RangeTombstoneForest {
    newest_root: ArcSwapOption<Node>,
}

/// The stamp of a tombstone that follows the record at `last_address`, if there is one. Arena
/// addresses ascend, so they order the operations of one batch, which share a sequence.
pub(super) fn compute_stamp(last_address: Option<ArenaAddress>) -> u64 {
    last_address.map_or(1, |address| u64::from(address) + 2)
}

/// Whether the record at `address` was inserted before a tombstone with `stamp`.
#[inline(always)]
pub(super) fn is_covered(address: ArenaAddress, stamp: u64) -> bool {
    u64::from(address) + 1 < stamp
}

impl RangeTombstoneForest {
    /// Returns the bytes allocated. The caller holds the memtable's writer lock.
    pub fn insert(&self, span: KeySpan, stamp: u64, sequence: u64) -> usize {
        let (ranges, previous) = (RangeMap::from_span(span, stamp), self.newest_root.load_full());
        let mut added_bytes = size_of::<Node>() + ranges.heap_bytes();
        let mut root = Arc::new(Node { ranges, height: 0, sequence, children: None, previous });
        while let Some(older) = root.previous.clone().filter(|older| older.height == root.height) {
            let ranges = older.ranges.merge(&root.ranges);
            added_bytes += size_of::<Node>() + ranges.step_bytes();
            let (height, previous) = (root.height + 1, older.previous.clone());
            let children = Some([older, root]);
            root = Arc::new(Node { ranges, height, sequence, children, previous });
        }
        self.newest_root.store(Some(root));
        added_bytes
    }

    pub fn last_sequence(&self) -> u64 {
        self.newest_root.load().as_ref().map_or(0, |root| root.sequence)
    }

    /// Visits maps that together hold the tombstones with a sequence of at most `max_sequence`.
    #[inline]
    pub fn visit_maps(&self, max_sequence: u64, mut visit: impl FnMut(&RangeMap)) {
        let newest_root = self.newest_root.load();
        for mut node in std::iter::successors(newest_root.as_deref(), |n| n.previous.as_deref()) {
            while node.sequence > max_sequence
                && let Some([older, newer]) = &node.children
            {
                let is_older_visible = older.sequence <= max_sequence;
                if is_older_visible {
                    visit(&older.ranges);
                }
                node = if is_older_visible { newer } else { older };
            }
            if node.sequence <= max_sequence {
                visit(&node.ranges);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_sequence_sees_exactly_its_tombstones_in_few_maps() {
        let forest = RangeTombstoneForest::default();
        for index in 0..100 {
            let span = KeySpan { start: &[index], end: Some(&[index + 1]) };
            forest.insert(span, u64::from(index) + 1, u64::from(index / 3) + 1);
        }
        for sequence in 0..40 {
            let (mut stamps, mut map_count) = (Vec::new(), 0);
            forest.visit_maps(sequence, |ranges| {
                stamps.extend(ranges.spans().map(|(_, stamp)| stamp));
                map_count += 1;
            });
            stamps.sort_unstable();
            assert_eq!(stamps, (1..=(3 * sequence).min(100)).collect::<Vec<_>>());
            assert!(map_count <= 7);
        }
    }
}
