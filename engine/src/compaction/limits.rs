//! The sizes of write buffers and compaction steps, which bound the disk space beyond the tables.

use crate::base::options::Options;

/// A step writes about this many tables, or one for each thread if that is more. It reads about twice
/// their size from each run at most.
pub(crate) const TABLES_PER_STEP: u64 = 4;
/// Under steady overwrites, a write buffer and a step's output are each this fraction of the store.
const OVERWRITE_SHARE_DIVISOR: u64 = 24;
/// If keys are overwritten in their original order, this leaves too few runs for a merge to be due.
const ORDERED_OVERWRITE_SHARE_DIVISOR: u64 = 6;
/// They are never less than this fraction of their options, so a tiny store is not slowed down.
const MIN_OPTION_SHARE_DIVISOR: u64 = 8;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct SizeLimits {
    pub write_buffer_bytes: usize,
    pub table_bytes: u64,
    pub tables_per_step: u64,
    /// The threads among which a step may be divided.
    pub thread_count: u64,
}

fn clamp_to_option(bytes: u64, option_bytes: u64) -> u64 {
    bytes.clamp(option_bytes.div_ceil(MIN_OPTION_SHARE_DIVISOR), option_bytes)
}

impl SizeLimits {
    pub fn new(options: &Options) -> Self {
        let Options { write_buffer_bytes, table_bytes, .. } = *options;
        Self { write_buffer_bytes, table_bytes, tables_per_step: TABLES_PER_STEP, thread_count: 1 }
    }

    /// The limits that keep logs and unfinished output small beside a store of `stored_bytes`.
    pub fn for_overwrites(options: &Options, stored_bytes: u64) -> Self {
        let share_bytes = stored_bytes / OVERWRITE_SHARE_DIVISOR;
        let limit = |bytes| clamp_to_option(share_bytes, bytes);
        let write_buffer_bytes = limit(options.write_buffer_bytes as u64) as usize;
        Self { write_buffer_bytes, table_bytes: limit(options.table_bytes), ..Self::new(options) }
            .limit_step_bytes(share_bytes)
    }

    /// The same if whole tables become garbage, so that only the logs need a bound.
    pub fn for_ordered_overwrites(options: &Options, stored_bytes: u64) -> Self {
        let share_bytes = stored_bytes / ORDERED_OVERWRITE_SHARE_DIVISOR;
        let write_buffer_bytes =
            clamp_to_option(share_bytes, options.write_buffer_bytes as u64) as usize;
        Self { write_buffer_bytes, ..Self::new(options) }
    }

    /// Lets a step use `thread_count` threads. One of the full size gets a table for each.
    pub fn with_thread_count(self, thread_count: u64) -> Self {
        let tables_per_step = match self.tables_per_step {
            TABLES_PER_STEP => TABLES_PER_STEP.max(thread_count),
            reduced => reduced,
        };
        Self { thread_count, tables_per_step, ..self }
    }

    /// Has a step write no more than `max_bytes`, or else one table.
    pub fn limit_step_bytes(self, max_bytes: u64) -> Self {
        Self {
            tables_per_step: (max_bytes / self.table_bytes).clamp(1, self.tables_per_step),
            ..self
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ordered_overwrites_limit_only_the_write_buffer() {
        let options = Options::default();
        let expected = SizeLimits { write_buffer_bytes: 20 << 20, ..SizeLimits::new(&options) };
        assert_eq!(SizeLimits::for_ordered_overwrites(&options, 120 << 20), expected);
        assert_eq!(
            SizeLimits::for_ordered_overwrites(&options, 1 << 40),
            SizeLimits::new(&options)
        );
    }

    #[test]
    fn overwrite_limits_grow_with_the_store_up_to_the_options() {
        let options = Options::default().write_buffer_bytes(64).table_bytes(64);
        let limits =
            [0, 480, 3072, 1 << 40].map(|bytes| SizeLimits::for_overwrites(&options, bytes));
        let sizes = limits.map(|l| (l.write_buffer_bytes, l.table_bytes, l.tables_per_step));
        assert_eq!(sizes, [(8, 8, 1), (20, 20, 1), (64, 64, 2), (64, 64, 4)]);
    }
}
