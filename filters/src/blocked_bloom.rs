//! The split-block Bloom filter: a key sets one bit in each word of one 32-byte block.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::hash::{reduce, remix};
use crate::simd::{self, Kernel, LANES_BYTES, Lanes, Query, QueryFn};

pub(crate) const BLOCK_BYTES: usize = LANES_BYTES;
/// How many keys ahead a build prefetches.
const INSERT_PREFETCH_DISTANCE: usize = 32;

pub(crate) type Block = [u8; BLOCK_BYTES];
type LiveBlock = [AtomicU64; BLOCK_BYTES / 8];

/// The chance of passing a block, averaged over the Poisson number of keys in it.
pub(crate) fn false_positive_rate(keys: u64, array_bytes: u64) -> f64 {
    let mean = keys as f64 * BLOCK_BYTES as f64 / array_bytes as f64;
    // Here the rate is 1 to seven decimal places, and slightly beyond it `exp(-mean)` would
    // underflow.
    if mean > 600.0 {
        return 1.0;
    }
    let (mut rate, mut share, mut clear) = (0.0, (-mean).exp(), 1.0_f64);
    for load in 1..(mean + 10.0 * mean.sqrt()) as u32 + 20 {
        share *= mean / f64::from(load);
        clear *= 31.0 / 32.0;
        rate += share * (1.0 - clear).powi(8);
    }
    rate.min(1.0)
}

/// The high bits of the hash choose the block, the low ones the mask.
#[inline(always)]
pub(crate) fn block_contains<L: Lanes>(block: &Block, mixed: u64) -> bool {
    L::from_le_bytes(block).contains_all(L::block_mask(mixed as u32))
}

#[inline(always)]
pub(crate) fn contains<L: Lanes>(blocks: &[Block], mixed: u64) -> bool {
    let Some(block) = blocks.get(reduce(mixed, blocks.len())) else { return true };
    block_contains::<L>(block, mixed)
}

/// Adds `hashes` to `blocks`, of which there is at least one.
pub(crate) struct InsertHashes<'a> {
    pub(crate) blocks: &'a mut [Block],
    pub(crate) hashes: &'a [u64],
    pub(crate) salt: u64,
}

impl Kernel for InsertHashes<'_> {
    type Output = ();

    #[inline(always)]
    fn run<L: Lanes>(self) {
        let Self { blocks, hashes, salt } = self;
        for (index, &hash) in hashes.iter().enumerate() {
            if let Some(&later_hash) = hashes.get(index + INSERT_PREFETCH_DISTANCE) {
                let block = reduce(remix(later_hash, salt), blocks.len());
                simd::prefetch_at(blocks.as_flattened(), block * BLOCK_BYTES);
            }
            let mixed = remix(hash, salt);
            let block = &mut blocks[reduce(mixed, blocks.len())];
            *block = L::from_le_bytes(block).or(L::block_mask(mixed as u32)).to_le_bytes();
        }
    }
}

/// A hash and its block in a [`LiveBloom`]. As a kernel it inserts the hash.
struct LiveProbe<'a>(&'a LiveBlock, u64);

impl Kernel for LiveProbe<'_> {
    type Output = ();

    #[inline(always)]
    fn run<L: Lanes>(self) {
        let mask: [u64; 4] = bytemuck::cast(L::block_mask(self.1 as u32).store());
        for (word, bits) in self.0.iter().zip(mask) {
            word.store(word.load(Relaxed) | bits, Relaxed);
        }
    }
}

impl Query<LiveBlock> for LiveProbe<'_> {
    #[inline(always)]
    fn query<L: Lanes>(block: &LiveBlock, hash: u64) -> bool {
        let words = block.each_ref().map(|word| word.load(Relaxed));
        L::load(&bytemuck::cast(words)).contains_all(L::block_mask(hash as u32))
    }
}

/// A split-block Bloom filter that one thread fills while any number query it.
///
/// It uses hashes as they come, so all their 64 bits must be well mixed, as [`crate::KeyHasher`]'s
/// are. A query sees every insert that happens before it in the sense of the memory model: insert
/// first, then publish the key.
pub struct LiveBloom {
    words: Box<[AtomicU64]>,
    /// Words skipped so that no block straddles two cache lines.
    word_offset: usize,
    blocks: usize,
    query: QueryFn<LiveBlock>,
}

impl LiveBloom {
    /// An empty filter of `bytes`, rounded down to whole blocks but at least one. A large one takes
    /// up memory only as it fills.
    pub fn new(bytes: usize) -> Self {
        let blocks = (bytes / BLOCK_BYTES).max(1);
        // Aligned by hand: asked for the alignment, the allocator would write all the zeros.
        let words = simd::zeroed_atomics(blocks * 4 + 3);
        let word_offset = words.as_ptr().addr().wrapping_neg() % BLOCK_BYTES / size_of::<u64>();
        Self { words, word_offset, blocks, query: simd::select_query_fn::<_, LiveProbe<'_>>() }
    }

    #[inline(always)]
    fn block(&self, hash: u64) -> &LiveBlock {
        let offset = self.word_offset + reduce(hash, self.blocks) * 4;
        &self.words[offset..offset + 4].as_chunks().0[0]
    }

    /// Adds a hash. Calls must not overlap each other, or one may undo another's bits.
    #[inline]
    pub fn insert(&self, hash: u64) {
        simd::run(LiveProbe(self.block(hash), hash));
    }

    /// False only if `hash` was never inserted.
    #[inline]
    pub fn may_contain(&self, hash: u64) -> bool {
        (self.query)(self.block(hash), hash)
    }

    /// Starts loading the cache line that `hash` needs.
    #[inline]
    pub fn prefetch(&self, hash: u64) {
        simd::prefetch(self.block(hash));
    }

    /// The heap bytes allocated.
    pub fn resident_bytes(&self) -> u64 {
        size_of_val(&*self.words) as u64
    }
}

impl std::fmt::Debug for LiveBloom {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("LiveBloom").field("blocks", &self.blocks).finish_non_exhaustive()
    }
}
