//! Hashing a key once, and remixing that hash for each stage.

use siphasher::sip::SipHasher13;
use xxhash_rust::xxh3::xxh3_64_with_seed;

/// The function that turns a key into 64 bits.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum HashKind {
    /// XXH3-64: fast, but not resistant to adversarial collisions.
    #[default]
    Xxh3,
    /// SipHash-1-3 with the seed as its secret key, for keys from untrusted parties.
    SipHash,
}

/// A hash function with its seed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct KeyHasher {
    kind: HashKind,
    low: u64,
    high: u64,
}

impl KeyHasher {
    /// SipHash uses the whole seed. XXH3 takes 64 bits: the exclusive or of the two halves.
    pub const fn new(kind: HashKind, seed: u128) -> Self {
        Self { kind, low: seed as u64, high: (seed >> 64) as u64 }
    }

    /// The hash of `key`, the same on every machine.
    #[inline]
    pub fn hash(&self, key: &[u8]) -> u64 {
        match self.kind {
            HashKind::Xxh3 => xxh3_64_with_seed(key, self.low ^ self.high),
            HashKind::SipHash => self.sip_hash(key),
        }
    }

    /// Out of line, so that it does not increase the code size of callers that use XXH3.
    #[inline(never)]
    fn sip_hash(&self, key: &[u8]) -> u64 {
        SipHasher13::new_with_keys(self.low, self.high).hash(key)
    }

    /// The hash function.
    pub const fn kind(&self) -> HashKind {
        self.kind
    }

    /// The seed as it was given.
    pub const fn seed(&self) -> u128 {
        (self.high as u128) << 64 | self.low as u128
    }
}

/// Omits the seed, which may be a secret.
impl std::fmt::Debug for KeyHasher {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("KeyHasher").field("kind", &self.kind).finish_non_exhaustive()
    }
}

/// 2^64 divided by the golden ratio.
pub(crate) const GOLDEN_RATIO: u64 = 0x9E37_79B9_7F4A_7C15;

/// Both halves of a 128-bit product folded together, so that every bit depends on all of `value`.
#[inline(always)]
pub(crate) fn fold(value: u64, factor: u64) -> u64 {
    let product = u128::from(value) * u128::from(factor);
    product as u64 ^ (product >> 64) as u64
}

/// Derives a stage's hash from a key's hash.
#[inline(always)]
pub(crate) fn remix(hash: u64, salt: u64) -> u64 {
    fold(hash ^ salt, GOLDEN_RATIO)
}

/// Maps `hash` to `0..range` by its high bits, without a division.
#[inline(always)]
pub(crate) fn reduce(hash: u64, range: usize) -> usize {
    ((u128::from(hash) * range as u128) >> 64) as usize
}
