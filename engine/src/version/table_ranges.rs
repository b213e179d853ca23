//! The parts of a table that a slice bound and range tombstones leave visible.

use std::ops::Bound;
use std::sync::Arc;

use super::table_file::TableRef;
use crate::base::bounds::{is_within_lower, is_within_upper};
use crate::base::cursor::Direction;
use crate::base::estimate::RangeEstimate;
use crate::base::range_map::{Boundary, RangeMap, get_bound_after, select_nearer};

impl TableRef {
    /// Range tombstones of up to this recency do not apply to it.
    pub fn applied_recency(&self) -> u64 {
        self.recency().max(self.applied_deletes.unwrap_or(0))
    }

    /// Returns it with the ranges that `tombstones` delete from it.
    pub fn with_tombstones(self, tombstones: Option<&RangeMap>) -> Self {
        let select = |tombstones: &RangeMap| {
            tombstones.select_newer(self.applied_recency(), self.min_key(), self.max_key())
        };
        let deleted_ranges =
            tombstones.map(select).filter(|ranges| !ranges.is_empty()).map(Arc::new);
        Self { deleted_ranges, ..self }
    }

    pub fn has_deleted_ranges(&self) -> bool {
        self.deleted_ranges.is_some()
    }

    /// Whether a range tombstone covers `key`, which must be within the table's key range.
    #[inline]
    pub fn is_key_deleted(&self, key: &[u8]) -> bool {
        self.deleted_ranges.as_ref().is_some_and(|ranges| ranges.get_stamp(key) > 0)
    }

    /// Whether range tombstones cover its whole key range.
    pub fn is_wholly_deleted(&self) -> bool {
        self.find_visible_part(Bound::Unbounded, Direction::Forward).is_none()
    }

    /// Assumes that all entries of the table have one size.
    pub fn estimate_range(&self, lower: Bound<&[u8]>, upper: Bound<&[u8]>) -> RangeEstimate {
        let (mut bytes, mut next) = (0, Some(lower));
        while let Some((from, limit)) =
            next.and_then(|from| self.find_visible_part(from, Direction::Forward))
        {
            let limit = limit.map(|limit| &**limit).filter(|limit| is_within_upper(limit, upper));
            bytes += self.measure_bytes(from, limit.map_or(upper, Bound::Excluded));
            next = limit.map(Bound::Included);
        }
        let (file, share) = (&self.file, bytes as f64 / self.file.file_bytes() as f64);
        RangeEstimate {
            value_count: share * (file.entry_count() - file.tombstone_count()) as f64,
            tombstone_count: share * file.tombstone_count() as f64,
            bytes: bytes as f64 + share * file.value_summary().blob_bytes() as f64,
        }
    }

    /// Finds the first consecutive visible keys that follow `from`. Returns the bound at which they
    /// begin, and the boundary at which they end unless they reach the end of the file.
    #[inline]
    pub(super) fn find_visible_part<'a>(
        &'a self,
        mut from: Bound<&'a [u8]>,
        direction: Direction,
    ) -> Option<(Bound<&'a [u8]>, Option<&'a Boundary>)> {
        if self.lower_bound.is_none() && self.deleted_ranges.is_none() {
            return Some((from, None));
        }
        let is_forward = direction == Direction::Forward;
        if is_forward && is_within_lower(self.min_key(), from) {
            from = Bound::Included(self.min_key());
        }
        let mut limit = None;
        if let Some(ranges) = self.deleted_ranges.as_deref() {
            (from, limit) = skip_deleted_range(ranges, from, direction)?;
        }
        if is_forward {
            return Some((from, limit));
        }
        let limit = select_nearer(limit, self.lower_bound.as_ref(), direction);
        is_within_upper(self.min_key(), from).then_some((from, limit))
    }

    /// The file bytes between the bounds, to the precision of the index.
    fn measure_bytes(&self, lower: Bound<&[u8]>, upper: Bound<&[u8]>) -> u64 {
        let start = match lower {
            Bound::Included(key) | Bound::Excluded(key) if key > self.min_key() => {
                self.file.block_offset(key)
            }
            _ => self.lower_bound.as_ref().map_or(0, |key| self.file.block_offset(key)),
        };
        let end = match upper {
            Bound::Included(key) | Bound::Excluded(key)
                if !is_within_upper(self.max_key(), upper) =>
            {
                self.file.block_offset(key)
            }
            _ => self.file.file_bytes(),
        };
        end.saturating_sub(start)
    }
}

/// Deleted and visible ranges alternate, so one step suffices.
fn skip_deleted_range<'a>(
    ranges: &'a RangeMap,
    from: Bound<&'a [u8]>,
    direction: Direction,
) -> Option<(Bound<&'a [u8]>, Option<&'a Boundary>)> {
    let segment = ranges.find_segment(from, direction);
    if segment.stamp == 0 {
        return Some((from, segment.limit));
    }
    let from = get_bound_after(segment.limit?, direction);
    Some((from, ranges.find_segment(from, direction).limit))
}
