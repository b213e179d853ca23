//! Divides a scan at the boundaries of the memtables' range tombstones.

use std::ops::Bound;
use std::sync::Arc;

use super::view::KeyspaceState;
use crate::base::bounds::Bounds;
use crate::base::cursor::Direction;
use crate::base::range_map::Boundary;
use crate::memtable::Memtable;

/// Consecutive keys for which the same sources must be read.
pub(super) struct ScanSegment<'a> {
    /// The memtables that no newer one hides. Only the last can have a range tombstone here.
    memtables: &'a [Arc<Memtable>],
    /// The stamp of that tombstone, or 0.
    tombstone_stamp: u64,
    /// Where it ends, if that is within the bounds of the scan.
    pub limit: Option<Boundary>,
}

impl<'a> ScanSegment<'a> {
    /// The segment at the end of `bounds` where a scan in `direction` starts.
    #[inline]
    pub fn find_first(
        state: &'a KeyspaceState,
        sequence: u64,
        bounds: &Bounds,
        direction: Direction,
    ) -> Self {
        let mut segment = Self { memtables: &state.memtables, tombstone_stamp: 0, limit: None };
        for (index, memtable) in state.memtables.iter().enumerate() {
            if memtable.has_range_tombstones() {
                let (from, limit) = (bounds.get_start(direction), &mut segment.limit);
                segment.tombstone_stamp =
                    memtable.find_tombstone_stamp(from, direction, sequence, limit);
                if segment.tombstone_stamp > 0 {
                    segment.memtables = &state.memtables[..=index];
                    break;
                }
            }
        }
        segment.limit.take_if(|limit| !bounds.extends_past(limit, direction));
        segment
    }

    /// The memtables that can have a value in it, each with the stamp of its range tombstone or 0.
    #[inline]
    pub fn memtables(&self) -> impl Iterator<Item = (&'a Arc<Memtable>, u64)> {
        self.memtables.iter().enumerate().filter_map(|(index, memtable)| {
            let is_last = index + 1 == self.memtables.len();
            let stamp = if is_last { self.tombstone_stamp } else { 0 };
            let is_hidden = memtable.has_range_tombstones() && memtable.is_older_than(stamp);
            (!is_hidden).then_some((memtable, stamp))
        })
    }

    #[inline]
    pub fn hides_runs(&self) -> bool {
        self.tombstone_stamp > 0
    }

    /// Its lower and upper bound, given those of the scan.
    #[inline]
    pub fn narrow_bounds<'b>(
        &'b self,
        bounds: &'b Bounds,
        direction: Direction,
    ) -> (Bound<&'b [u8]>, Bound<&'b [u8]>) {
        match (self.limit.as_deref(), direction) {
            (None, _) => (bounds.lower(), bounds.upper()),
            (Some(limit), Direction::Forward) => (bounds.lower(), Bound::Excluded(limit)),
            (Some(limit), Direction::Backward) => (Bound::Included(limit), bounds.upper()),
        }
    }
}
