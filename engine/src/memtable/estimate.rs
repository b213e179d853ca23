//! Estimates the contents of a key range of a memtable from a sample of its keys.

use std::ops::Bound;

use super::Memtable;
use super::range_tombstones::is_covered;
use crate::base::estimate::RangeEstimate;

/// The keys that are read from each sorted chunk.
const SAMPLE_KEYS: usize = 64;

impl Memtable {
    /// Counts nothing that a range tombstone with `tombstone_stamp` covers.
    pub(crate) fn estimate_range(
        &self,
        (lower, upper): (Bound<&[u8]>, Bound<&[u8]>),
        max_sequence: u64,
        tombstone_stamp: u64,
        may_block: bool,
    ) -> RangeEstimate {
        let order = self.get_key_order(may_block);
        let mut estimate = RangeEstimate::default();
        for (chunk, indexes) in
            order.chunks.iter().zip(order.find_indexes(lower, upper, &self.arena))
        {
            let sort_keys = &chunk[indexes.start as usize..indexes.end as usize];
            let groups = sort_keys.chunks(sort_keys.len().div_ceil(SAMPLE_KEYS).max(1));
            for (index, group) in groups.enumerate() {
                // The offset varies, so that deletes of every n-th key do not bias the sample.
                let record = self.find_visible_record(group[index % group.len()], max_sequence);
                if let Some(record) = record.filter(|r| !is_covered(r.address, tombstone_stamp)) {
                    estimate.add_entries(record.entry(), group.len() as f64);
                }
            }
        }
        estimate
    }
}
