//! A stage: one filter over 64-bit hashes, as it is built, stored, planned for and queried.

mod build;
mod header;
mod representation;
mod resident;
mod shape;
mod stored;

pub(crate) use build::build_ribbon_stage;
pub use build::build_stage;
pub(crate) use header::HEADER_BYTES;
pub use header::StageHeader;
pub use resident::Stage;
pub use shape::StageShape;
pub(crate) use shape::heap_bytes;
pub use stored::StoredStage;

/// The structure behind a stage.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum StageKind {
    /// A bumped ribbon: close to the space lower bound, and it resizes without its keys.
    Ribbon = 0,
    /// The classic Bloom filter with the best whole number of hashes.
    Bloom = 1,
    /// A split-block Bloom filter: one cache line a query, at a higher rate.
    BlockedBloom = 2,
}

impl StageKind {
    /// Every kind.
    pub const ALL: [Self; 3] = [Self::Ribbon, Self::Bloom, Self::BlockedBloom];
}
