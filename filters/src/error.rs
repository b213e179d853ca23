//! Errors from building, parsing, loading and sizing filters.

/// The result of reading a serialized filter.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// An invalid filter or argument. A caller that cannot load a filter must treat every key as
/// possibly present.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The input is shorter than the format requires.
    #[error("truncated filter: expected {expected_bytes} bytes, got {actual_bytes}")]
    Truncated {
        /// The length that the format or the header requires.
        expected_bytes: u64,
        /// The length of the input.
        actual_bytes: u64,
    },
    /// The input does not start with a filter's magic number.
    #[error("invalid filter magic number: expected \"TMSF\" for a blob or \"TmS\" for a stage")]
    NotAFilter,
    /// The input does not start with a range filter's magic number.
    #[error("invalid range filter magic number: expected \"TMSR\"")]
    NotARangeFilter,
    /// The keys of a range filter were not added in ascending order.
    #[error(
        "range filter keys must be in ascending order: key {index} is less than its predecessor"
    )]
    UnsortedKeys {
        /// The index of the first key that is out of order.
        index: u64,
    },
    /// The format version is not one that this release reads.
    #[error("unsupported filter format version: expected 1, got {0}")]
    UnsupportedVersion(u32),
    /// The named part fails its checksum or is inconsistent with the other parts.
    #[error("corrupt filter {0}: checksum mismatch or inconsistent fields")]
    Corrupt(&'static str),
    /// The plane with this index fails its checksum, or was taken from another build.
    #[error("corrupt filter plane {0}: checksum mismatch")]
    CorruptPlane(u32),
    /// A resident stage or filter was resized from the bytes of another build.
    #[error("filter build identity mismatch: expected {expected:#x}, got {actual:#x}")]
    BuildMismatch {
        /// The identity of the resident build.
        expected: u64,
        /// The identity of the stored build.
        actual: u64,
    },
    /// A stage's identity differs from the one in the blob's header.
    #[error("filter stage identity mismatch: expected {expected:#x}, got {actual:#x}")]
    StageMismatch {
        /// The identity in the header.
        expected: u64,
        /// The identity of the stage.
        actual: u64,
    },
    /// Weights or a [`FilterSize`](crate::FilterSize) have another number of cells than the filter.
    #[error("filter cell count mismatch: expected {expected}, got {actual}")]
    CellCountMismatch {
        /// The filter's cell count.
        expected: usize,
        /// The cell count of the weights or the size.
        actual: usize,
    },
    /// `range_key_counts` does not have one count for each key range.
    #[error(
        "range_key_counts must have one count per key range: expected {expected}, got {actual}"
    )]
    RangeCountMismatch {
        /// The number of key ranges.
        expected: usize,
        /// The number of counts.
        actual: usize,
    },
    /// `range_key_counts` does not sum to the number of hashes.
    #[error("range_key_counts must sum to the number of hashes: expected {expected}, got {actual}")]
    KeyCountMismatch {
        /// The number of hashes.
        expected: u64,
        /// The sum of the counts.
        actual: u64,
    },
    /// The allocator rejected a weight or a curve.
    #[error(transparent)]
    Allocation(#[from] tamis_allocator::Error),
}
