//! The option sets under which every script must give the same results. Add new options here.

use tamis::hooks::Verdict;
use tamis::{
    Allocation, CompactionStyle, Compression, DEFAULT_KEYSPACE, FilterBudget, FilterKind, Options,
    PrefixLength, ReadMode,
};

const ALLOCATIONS: [Allocation; 3] =
    [Allocation::Adaptive, Allocation::Monkey, Allocation::Uniform];

/// Every combination of filter kind and allocation. The other options cycle with periods coprime to
/// 3 and 7, so each value is combined with several kinds.
pub fn option_sets() -> Vec<Options> {
    use FilterBudget::{BitsPerKey, Bytes};
    let budgets = [BitsPerKey(10.0), Bytes(0), BitsPerKey(40.0), Bytes(900), BitsPerKey(2.5)];
    let prefix_lengths =
        [PrefixLength::Auto, PrefixLength::Fixed(4), PrefixLength::Off, PrefixLength::Fixed(9)];
    let build_options = |index: usize| {
        let keep_entry = |_: &str, _: &[u8], _: &[u8]| Ok(Verdict::Keep);
        // The named keyspace has its tables rewritten instead of moved. Scripts create no "unused".
        let filtered_keyspace = ["second", DEFAULT_KEYSPACE, "unused", "unused"][index % 4];
        let cache_bytes = [None, Some(32 << 20), Some(16 << 10)][index / 5 % 3];
        (cache_bytes.into_iter().fold(Options::default(), Options::cache_bytes))
            .keyspace_compaction_filter(filtered_keyspace, keep_entry)
            .filter_kind(FilterKind::ALL[index % FilterKind::ALL.len()])
            .allocation(ALLOCATIONS[index % ALLOCATIONS.len()])
            .filter_budget(budgets[index % budgets.len()])
            .prefix_length(prefix_lengths[index % prefix_lengths.len()])
            .compaction([CompactionStyle::Leveled, CompactionStyle::Tiered][index / 4 % 2])
            .compression([Compression::None, Compression::Lz4][index / 2 % 2])
            .large_value_bytes([8, 4 << 10, 100, 1, usize::MAX][index % 5])
            .read_mode(if [1, 3].contains(&(index % 5)) { ReadMode::Pread } else { ReadMode::Mmap })
            .memory_limit_bytes([u64::MAX, 128 << 20, u64::MAX, 256 << 20][index % 11 % 4])
            .keyed_hash(index % 8 == 5)
            .compaction_threads([4, 2, 4, 8, 1][index % 5])
            .write_buffer_bytes([4 << 10, 1, 64 << 10, 2 << 10, 16 << 10][index / 2 % 5])
            .table_bytes([2 << 10, 1 << 20, 600, 8 << 10][index / 3 % 4])
    };
    (0..FilterKind::ALL.len() * ALLOCATIONS.len()).map(build_options).collect()
}
