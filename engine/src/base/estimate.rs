//! The estimated contents of a key range.

use std::ops::AddAssign;

use super::entry::Entry;

#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct RangeEstimate {
    pub value_count: f64,
    pub tombstone_count: f64,
    pub bytes: f64,
}

impl RangeEstimate {
    /// Adds `count` entries of the kind and size of `entry`.
    pub fn add_entries(&mut self, entry: Entry, count: f64) {
        match entry.is_tombstone() {
            true => self.tombstone_count += count,
            false => self.value_count += count,
        }
        self.bytes += (entry.key.len() + entry.value.len()) as f64 * count;
    }
}

impl AddAssign for RangeEstimate {
    fn add_assign(&mut self, other: Self) {
        self.value_count += other.value_count;
        self.tombstone_count += other.tombstone_count;
        self.bytes += other.bytes;
    }
}
