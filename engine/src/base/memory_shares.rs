//! How a memory limit is divided among write buffers, table writers and the rest. Pure functions.

/// A writable store needs this much beyond its tables' metadata, and a read-only one half of it.
pub(crate) const MIN_USABLE_BYTES: u64 = 4 << 20;
/// Under a limit, one write buffer is filled while another is flushed.
pub(crate) const LIMITED_BUFFER_COUNT: u64 = 2;

/// A table writer's memory for each entry: hashes, index and the filter's 24 planes.
const WRITER_BYTES_PER_ENTRY: u64 = 20;
/// The ribbon solver's memory for each key of one key range, and the keys of a range.
const SOLVER_BYTES_PER_ENTRY: u64 = 42;
const SOLVER_MAX_ENTRIES: u64 = 32_000;
/// The planes and directories of a filter that is built one key range at a time.
const STORED_BITS_PER_ENTRY: u64 = 26;
/// A range filter or a ribbon without key ranges takes up to this much for each key of its table.
const UNSTREAMED_BYTES_PER_ENTRY: u64 = 54;
/// The memory for training or for building a filter with a model, for keys of usual length. Training
/// peaks at 17 MiB beside its examples.
pub(crate) const TRAINING_BYTES: u64 = 32 << 20;
/// A build with a model takes up to this much for each key beyond a plain build.
const MODEL_BUILD_BYTES_PER_ENTRY: u64 = 32;
/// A writer's blocks and the read buffers of its inputs.
const WRITER_FIXED_BYTES: u64 = 192 << 10;
/// The least memory that an entry takes in a memtable.
const MIN_MEMTABLE_ENTRY_BYTES: u64 = 48;
/// The size of a huge page. Linux sizes a page-cache folio by the write that fills it, and maps a
/// folio of this size with one TLB entry.
pub(crate) const MAX_CHUNK_BYTES: usize = 2 << 20;
const MIN_CHUNK_BYTES: u64 = 32 << 10;
/// Bounds the memory of a filter build, however well the keys compress.
const MAX_TABLE_ENTRIES: u64 = 1 << 22;

/// With smaller tables, their metadata would take more memory than their writer saves.
const MIN_TABLE_ENTRIES: u64 = 8192;
/// The least that a writer may hold of separators, which can be as long as keys.
const MIN_KEY_BUFFER_BYTES: u64 = 32 << 10;

/// What a table writer may buffer.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct WriterLimits {
    /// The size of each write to a table or a blob file. A power of two.
    pub chunk_bytes: usize,
    /// The most keys whose hashes it keeps.
    pub max_entry_count: u64,
    /// The entries of a table whose filter is built one key range at a time, by reading it again.
    pub max_streamed_entry_count: u64,
}

impl WriterLimits {
    pub const UNLIMITED: Self = Self {
        chunk_bytes: MAX_CHUNK_BYTES,
        max_entry_count: MAX_TABLE_ENTRIES,
        max_streamed_entry_count: 0,
    };

    /// The same limits for at most `entry_count` entries.
    pub fn with_max_entry_count(self, entry_count: u64) -> Self {
        Self {
            max_entry_count: self.max_entry_count.min(entry_count),
            max_streamed_entry_count: self.max_streamed_entry_count.min(entry_count),
            ..self
        }
    }

    /// The separators that it may hold. Growing and encoding them takes three times as much again.
    pub fn max_key_buffer_bytes(self) -> u64 {
        (self.get_build_bytes() / 6).max(MIN_KEY_BUFFER_BYTES)
    }

    /// The keys whose hashes and filter take all the memory for building it. Without `has_key_ranges`, the
    /// solver works on all of them at once.
    pub fn get_hashed_entry_count(self, has_key_ranges: bool) -> u64 {
        match has_key_ranges {
            true => self.max_entry_count,
            false => self.get_build_bytes() / estimate_build_bytes(1),
        }
    }

    /// Whether a streamed table of `entry_count` entries leaves the solver room for ranges of twice the size.
    pub fn fits_large_ranges(self, entry_count: u64) -> bool {
        estimate_streamed_build_bytes(entry_count, 2 * SOLVER_MAX_ENTRIES) <= self.get_build_bytes()
    }

    /// The part of [`Self::memory_bytes`] for building filters.
    pub fn get_build_bytes(self) -> u64 {
        estimate_build_bytes(self.max_entry_count)
    }

    pub fn memory_bytes(self) -> u64 {
        2 * self.chunk_bytes as u64 + WRITER_FIXED_BYTES + self.get_build_bytes()
    }
}

/// The memory for building a filter of `entry_count` keys without a model.
pub(crate) fn estimate_build_bytes(entry_count: u64) -> u64 {
    WRITER_BYTES_PER_ENTRY * entry_count
        + SOLVER_BYTES_PER_ENTRY * entry_count.min(SOLVER_MAX_ENTRIES)
}

/// What a build with a model takes beyond a plain build and the half of [`TRAINING_BYTES`] that the
/// examples leave free.
pub(crate) fn estimate_extra_model_bytes(entry_count: u64) -> u64 {
    (MODEL_BUILD_BYTES_PER_ENTRY * entry_count).saturating_sub(TRAINING_BYTES / 2)
}

/// [`estimate_build_bytes`] if only the hashes of `solved_entry_count` keys are in memory at a time.
pub(crate) fn estimate_streamed_build_bytes(entry_count: u64, solved_entry_count: u64) -> u64 {
    entry_count * STORED_BITS_PER_ENTRY / 8
        + (SOLVER_BYTES_PER_ENTRY + size_of::<u64>() as u64) * solved_entry_count
}

/// The parts of a limit that do not depend on the lookups.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct MemoryShares {
    /// The size at which a write buffer is full.
    pub buffer_capacity_bytes: u64,
    /// The memory of a full buffer, with its unfilled segments and its sorted keys.
    pub buffer_bytes: u64,
    pub writer_limits: WriterLimits,
    /// For the writer of one flush.
    pub flush_bytes: u64,
    /// For the samples of all keyspaces.
    pub sample_bytes: u64,
    /// The block cache gets this, and whatever filters and indexes leave.
    pub min_block_cache_bytes: u64,
    /// Left free for the old copies of filters that are being resized, and for the solver.
    pub headroom_bytes: u64,
}

impl MemoryShares {
    /// `usable_bytes` is the limit without the tables' metadata. With `favors_filters`, write buffers get
    /// half as much.
    pub fn new(usable_bytes: u64, write_buffer_bytes: u64, favors_filters: bool) -> Self {
        let round_down = |bytes: u64| 1 << bytes.max(1).ilog2();
        // A memtable's segments double, so one that stops short of a power of two wastes little.
        let arena_bytes: u64 = round_down(usable_bytes / if favors_filters { 24 } else { 12 })
            .min(write_buffer_bytes.next_power_of_two());
        let chunk_bytes =
            round_down(usable_bytes / 128).clamp(MIN_CHUNK_BYTES, MAX_CHUNK_BYTES as u64);
        let build_bytes = (usable_bytes / 8).saturating_sub(2 * chunk_bytes + WRITER_FIXED_BYTES);
        let max_entry_count =
            match build_bytes.checked_sub(estimate_build_bytes(SOLVER_MAX_ENTRIES)) {
                Some(rest) => SOLVER_MAX_ENTRIES + rest / WRITER_BYTES_PER_ENTRY,
                None => build_bytes / estimate_build_bytes(1),
            };
        let writer_limits = WriterLimits {
            chunk_bytes: chunk_bytes as usize,
            max_entry_count: max_entry_count.clamp(MIN_TABLE_ENTRIES, MAX_TABLE_ENTRIES),
            max_streamed_entry_count: 0,
        };
        let flush_limits =
            writer_limits.with_max_entry_count(arena_bytes / MIN_MEMTABLE_ENTRY_BYTES);
        let mut shares = Self {
            buffer_capacity_bytes: write_buffer_bytes.min(arena_bytes - arena_bytes / 8),
            buffer_bytes: (2 * arena_bytes).max(64 << 10),
            writer_limits,
            flush_bytes: flush_limits.memory_bytes(),

            sample_bytes: usable_bytes / 64,
            min_block_cache_bytes: usable_bytes / 128,
            headroom_bytes: usable_bytes / 32 + (usable_bytes / 6).min(5 << 18),
        };
        shares.writer_limits.max_streamed_entry_count = shares.limit_streamed_entries(usable_bytes);
        shares
    }

    /// The entries of the largest table whose filter fits in a writer's memory, and that can still get a range
    /// filter, and a model if a smaller table could.
    fn limit_streamed_entries(&self, usable_bytes: u64) -> u64 {
        let limits = self.writer_limits;
        let writing_bytes =
            LIMITED_BUFFER_COUNT * self.buffer_bytes + self.flush_bytes + limits.memory_bytes();
        let free_bytes = usable_bytes.saturating_sub(writing_bytes + self.sum_fixed_bytes());
        let planes_bytes = limits
            .get_build_bytes()
            .saturating_sub(estimate_streamed_build_bytes(0, SOLVER_MAX_ENTRIES));
        let mut count = (planes_bytes * 8 / STORED_BITS_PER_ENTRY)
            .min(free_bytes / UNSTREAMED_BYTES_PER_ENTRY)
            .min(MAX_TABLE_ENTRIES);
        let fits_model = |count| {
            TRAINING_BYTES + estimate_extra_model_bytes(count) + estimate_build_bytes(count)
                <= free_bytes
        };
        while fits_model(limits.max_entry_count) && !fits_model(count) {
            count -= count / 16;
        }
        count
    }

    /// What is set aside whether or not the store is being written to.
    pub fn sum_fixed_bytes(&self) -> u64 {
        self.sample_bytes + self.min_block_cache_bytes + self.headroom_bytes
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn filters_without_key_ranges_end_a_table_sooner() {
        let limits = WriterLimits::UNLIMITED.with_max_entry_count(100_000);
        assert_eq!(limits.get_hashed_entry_count(true), 100_000);
        assert_eq!(limits.get_hashed_entry_count(false), 53_935);
    }

    #[test]
    fn every_accepted_limit_has_room_for_writing_and_for_an_ingestion() {
        let limits =
            std::iter::successors(Some(MIN_USABLE_BYTES), |bytes| Some(bytes + bytes / 50));
        for usable_bytes in limits.take_while(|&bytes| bytes < 1 << 50) {
            let shares = MemoryShares::new(usable_bytes, 8 << 30, false);
            let total_bytes = shares.sum_fixed_bytes()
                + LIMITED_BUFFER_COUNT * shares.buffer_bytes
                + shares.flush_bytes
                + 2 * shares.writer_limits.memory_bytes();
            assert!(total_bytes <= usable_bytes, "{usable_bytes}: {shares:?}");
            let (limits, count) =
                (shares.writer_limits, shares.writer_limits.max_streamed_entry_count);
            assert!(
                count == 0
                    || estimate_streamed_build_bytes(count, SOLVER_MAX_ENTRIES)
                        <= limits.get_build_bytes()
            );
            let free_bytes = usable_bytes - total_bytes + limits.memory_bytes();
            assert!(count * UNSTREAMED_BYTES_PER_ENTRY <= free_bytes, "{usable_bytes}: {shares:?}");
        }
    }
}
