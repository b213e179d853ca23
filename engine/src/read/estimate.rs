//! Estimates the entries and bytes of a key range from indexes and samples.

use std::ops::Bound;

use super::reader::Reader;
use super::segment::ScanSegment;
use super::view::KeyspaceState;
use crate::base::bounds::Bounds;
use crate::base::cursor::Direction;
use crate::base::estimate::RangeEstimate;

impl Reader {
    /// Sums the sources of `state`, without what range deletes cover. It reads no block of a table.
    pub fn estimate_range(
        &self,
        state: &KeyspaceState,
        sequence: u64,
        mut bounds: Bounds,
    ) -> RangeEstimate {
        let (mut estimate, may_block) = (RangeEstimate::default(), !self.owner.is_inherited());
        loop {
            let segment = ScanSegment::find_first(state, sequence, &bounds, Direction::Forward);
            let (lower, upper) = segment.narrow_bounds(&bounds, Direction::Forward);
            for (memtable, stamp) in segment.memtables() {
                estimate += memtable.estimate_range((lower, upper), sequence, stamp, may_block);
            }
            for run in state.version.runs.iter().filter(|_| !segment.hides_runs()) {
                for table in &run.tables[run.find_overlapping(lower, upper)] {
                    estimate += table.estimate_range(lower, upper);
                }
            }
            let Some(limit) = segment.limit else { return estimate };
            bounds.lower = Bound::Included((*limit).into());
        }
    }
}
