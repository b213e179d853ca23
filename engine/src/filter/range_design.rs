//! Selects the design of a run's range filters from sampled empty scans and the keys around them.

use std::collections::HashSet;

use tamis_filters::range::{KeyBounds, RangeDesign};

use super::range_sample::decode_range;
use super::trainer::sort_and_deduplicate;
use crate::base::bounds::is_within_upper;
use crate::base::cursor::{Cursor, Direction};
use crate::base::error::Result;
use crate::table::TableCursor;
use crate::version::run::Run;
use crate::version::table_file::TableFile;

const MAX_DESIGN_RANGES: usize = 256;
/// The keys that are read on each side of a range, from which the design learns their density.
const WINDOW_KEYS: usize = 128;
/// The memory that a key takes beside its bytes, in the window and in the selection.
const KEY_OVERHEAD_BYTES: u64 = 128;
/// The selection's memory beside that.
const SELECTION_BYTES: u64 = 600 << 10;
/// Enough for all windows of short keys.
pub(super) const MAX_DESIGN_BYTES: u64 = 10 << 20;

/// Returns the design for `run` at `bits_per_key`, from the latest of the encoded ranges in `sample`
/// that its tables have no key in. It takes about `max_bytes`. `None` if there is no such range.
pub(super) fn select_range_design(
    run: &Run,
    sample: &[Vec<u8>],
    bits_per_key: f64,
    max_bytes: u64,
) -> Option<RangeDesign> {
    let (mut windows, mut ranges) = (
        KeyWindows { keys: Vec::new(), free_bytes: max_bytes.saturating_sub(SELECTION_BYTES) },
        Vec::new(),
    );
    let mut visited = HashSet::new();
    let distinct = sample.iter().rev().filter(|&encoded| visited.insert(encoded));
    for range in distinct.filter_map(|encoded| decode_range(encoded)) {
        if ranges.len() == MAX_DESIGN_RANGES || windows.free_bytes == 0 {
            break;
        }
        // A corrupt block is reported to those who read it. Here it is only one range less.
        if let [table] = &run.tables[run.find_overlapping(range.0, range.1)]
            && windows.add_empty_range(&table.file, range).unwrap_or(false)
        {
            ranges.push(range);
        }
    }
    let keys = sort_and_deduplicate(windows.keys);
    let keys: Vec<&[u8]> = keys.iter().map(Vec::as_slice).collect();
    (!ranges.is_empty()).then(|| RangeDesign::select(&keys, &ranges, bits_per_key))
}

/// Runs of consecutive stored keys.
struct KeyWindows {
    keys: Vec<Vec<u8>>,
    free_bytes: u64,
}

impl KeyWindows {
    /// Adds the keys on both sides of `range`, unless `table` has a key within it. Returns whether it did.
    fn add_empty_range(&mut self, table: &TableFile, range: KeyBounds) -> Result<bool> {
        let (lower, upper) = range;
        let mut above = TableCursor::new(table.reader(), lower, Direction::Forward)?;
        if above.entry().is_some_and(|entry| is_within_upper(entry.key, upper)) {
            return Ok(false);
        }
        let mut below = TableCursor::new(table.reader(), upper, Direction::Backward)?;
        for _ in 0..WINDOW_KEYS {
            for cursor in [&mut above, &mut below] {
                let Some(entry) = cursor.entry() else { continue };
                self.keys.push(entry.key.to_vec());
                self.free_bytes =
                    self.free_bytes.saturating_sub(entry.key.len() as u64 + KEY_OVERHEAD_BYTES);
                cursor.advance()?;
            }
            if self.free_bytes == 0 {
                break;
            }
        }
        Ok(true)
    }
}
