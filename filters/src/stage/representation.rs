//! The structures that a stage can have in memory, and their queries.

use std::sync::Arc;

use super::{StageHeader, StoredStage};
use crate::error::{Error, Result};
use crate::hash::remix;
use crate::ribbon::Ribbon;
use crate::simd::{self, AlignedBlocks, Kernel, Lanes, Query, QueryFn};
use crate::{blocked_bloom, bloom};

/// How many queries ahead a batch prefetches: enough to cover a miss to main memory.
const PREFETCH_DISTANCE: usize = 24;
/// A stage this small fits in the second-level cache, where prefetching costs more than it saves.
const MAX_CACHED_BYTES: u64 = 512 << 10;

/// Every variant has its query and its filter at the same offsets, so [`Self::may_contain`]
/// compiles to one call without reading the tag.
#[derive(Clone)]
#[repr(C)]
pub(super) enum Representation {
    Ribbon(QueryFn<Ribbon>, Ribbon),
    Bloom(QueryFn<BloomArray>, BloomArray),
    BlockedBloom(QueryFn<BlockedBloomArray>, BlockedBloomArray),
    /// The same result for every key.
    Constant(QueryFn<bool>, bool),
}

/// The bits, and how many of them a key sets.
type BloomArray = BloomStorage<(Arc<[u8]>, u8)>;
type BlockedBloomArray = BloomStorage<AlignedBlocks>;

/// A Bloom kind.
#[derive(Clone)]
pub(super) struct BloomStorage<Bits> {
    bits: Bits,
    salt: u64,
    identity: u64,
    keys: u64,
}

impl<Bits> BloomStorage<Bits> {
    fn new(bits: Bits, StageHeader { salt, identity, keys, .. }: StageHeader) -> Self {
        Self { bits, salt, identity, keys }
    }
}

struct RibbonQuery<const DEEP: bool>;

impl<const DEEP: bool> Query<Ribbon> for RibbonQuery<DEEP> {
    #[inline(always)]
    fn query<L: Lanes>(ribbon: &Ribbon, hash: u64) -> bool {
        ribbon.may_contain::<L, DEEP>(hash)
    }
}

impl Query<Self> for BloomArray {
    #[inline(always)]
    fn query<L: Lanes>(Self { bits: (bits, probes), salt, .. }: &Self, hash: u64) -> bool {
        bloom::contains(bits, *probes, remix(hash, *salt))
    }
}

impl Query<Self> for BlockedBloomArray {
    #[inline(always)]
    fn query<L: Lanes>(array: &Self, hash: u64) -> bool {
        let mixed = remix(hash, array.salt);
        blocked_bloom::block_contains::<L>(array.bits.select_block(mixed), mixed)
    }
}

impl Representation {
    pub(super) const fn constant(result: bool) -> Self {
        Self::Constant(|&result, _| result, result)
    }

    pub(super) fn ribbon(ribbon: Ribbon) -> Self {
        if ribbon.is_deep() {
            Self::Ribbon(simd::select_query_fn::<_, RibbonQuery<true>>(), ribbon)
        } else {
            Self::Ribbon(simd::select_query_fn::<_, RibbonQuery<false>>(), ribbon)
        }
    }

    pub(super) fn bloom(stored: &StoredStage<'_>) -> Result<Self> {
        let bits = (stored.plane(0)?.into(), stored.header.depth);
        Ok(Self::Bloom(
            simd::select_query_fn::<_, BloomArray>(),
            BloomStorage::new(bits, stored.header),
        ))
    }

    pub(super) fn blocked_bloom(stored: &StoredStage<'_>) -> Result<Self> {
        let blocks = AlignedBlocks::new(stored.plane(0)?.as_chunks().0);
        let array = BloomStorage::new(blocks.ok_or(Error::Corrupt("header"))?, stored.header);
        Ok(Self::BlockedBloom(simd::select_query_fn::<_, BlockedBloomArray>(), array))
    }

    #[inline(always)]
    pub(super) fn may_contain(&self, hash: u64) -> bool {
        match self {
            Self::Ribbon(query, ribbon) => query(ribbon, hash),
            Self::Bloom(query, array) => query(array, hash),
            Self::BlockedBloom(query, array) => query(array, hash),
            Self::Constant(query, result) => query(result, hash),
        }
    }

    /// The build that it holds bytes of.
    pub(super) fn identity(&self) -> Option<u64> {
        match self {
            Self::Ribbon(_, ribbon) => Some(ribbon.identity),
            Self::Bloom(_, array) => Some(array.identity),
            Self::BlockedBloom(_, array) => Some(array.identity),
            Self::Constant(..) => None,
        }
    }

    /// The length of its one allocation, if it has one.
    pub(super) fn allocated_bytes(&self) -> Option<u64> {
        Some(match self {
            Self::Ribbon(_, ribbon) => ribbon.allocation().len() as u64,
            Self::Bloom(_, array) => array.bits.0.len() as u64,
            Self::BlockedBloom(_, array) => {
                array.bits.array_bytes() + AlignedBlocks::PADDING_BYTES as u64
            }
            Self::Constant(..) => return None,
        })
    }

    pub(super) fn false_positive_rate(&self) -> f64 {
        match self {
            Self::Ribbon(_, ribbon) => ribbon.residency().false_positive_rate(),
            Self::Bloom(_, array) => {
                bloom::false_positive_rate(array.keys, array.bits.0.len() as u64)
            }
            Self::BlockedBloom(_, array) => {
                blocked_bloom::false_positive_rate(array.keys, array.bits.array_bytes())
            }
            Self::Constant(_, result) => f64::from(*result),
        }
    }

    #[inline(always)]
    pub(super) fn prefetch(&self, hash: u64) {
        match self {
            Self::Ribbon(_, ribbon) => ribbon.prefetch(hash),
            Self::Bloom(_, array) => bloom::prefetch(&array.bits.0, remix(hash, array.salt)),
            Self::BlockedBloom(_, array) => {
                simd::prefetch(array.bits.select_block(remix(hash, array.salt)));
            }
            Self::Constant(..) => {}
        }
    }
}

/// Many queries of one stage, with a result for each hash.
pub(super) struct BatchQuery<'a> {
    pub(super) representation: &'a Representation,
    pub(super) hashes: &'a [u64],
    pub(super) results: &'a mut [bool],
}

impl Kernel for BatchQuery<'_> {
    type Output = ();

    #[inline(always)]
    fn run<L: Lanes>(self) {
        let Self { representation, hashes, results } = self;
        let is_cached =
            representation.allocated_bytes().is_none_or(|bytes| bytes <= MAX_CACHED_BYTES);
        let to_prefetch = if is_cached { &[] } else { hashes };
        let (first, later) = to_prefetch.split_at(to_prefetch.len().min(PREFETCH_DISTANCE));
        first.iter().for_each(|&hash| representation.prefetch(hash));
        let prefetch_ahead = |index: usize| {
            if let Some(&hash) = later.get(index) {
                representation.prefetch(hash);
            }
        };
        match representation {
            Representation::Ribbon(_, ribbon) if ribbon.is_deep() => {
                ribbon.may_contain_many::<L, true>(hashes, results, prefetch_ahead);
            }
            Representation::Ribbon(_, ribbon) => {
                ribbon.may_contain_many::<L, false>(hashes, results, prefetch_ahead)
            }
            Representation::Bloom(_, array) => {
                query_all::<L, _>(array, hashes, results, prefetch_ahead)
            }
            Representation::BlockedBloom(_, array) => {
                query_all::<L, _>(array, hashes, results, prefetch_ahead)
            }
            Representation::Constant(_, result) => results.fill(*result),
        }
    }
}

#[inline(always)]
fn query_all<L: Lanes, F: Query<F>>(
    filter: &F,
    hashes: &[u64],
    results: &mut [bool],
    prefetch_ahead: impl Fn(usize),
) {
    for (index, (&hash, result)) in hashes.iter().zip(results).enumerate() {
        prefetch_ahead(index);
        *result = F::query::<L>(filter, hash);
    }
}
