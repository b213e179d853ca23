//! A linear model over n-grams and token structure, for URLs, host names, paths and other keys with
//! delimiters.

use super::token_features::{FeatureVisitor, MAX_KEY_BYTES, count_windows, visit_features};
use super::{Model, is_valid_table_len};

/// A weight is stored as a 4-bit level, from which this is subtracted.
pub(crate) const ZERO_LEVEL: u8 = 8;
/// The factor of the structural weights in a score.
pub(crate) const STRUCTURE_SCALE: i32 = 64;
/// The number of windows at which an n-gram has the same factor as a structural feature.
const REFERENCE_WINDOW_COUNT: usize = 24;

/// The factor of the n-gram weights, by number of windows. It falls with the square root, so that
/// the many n-grams of a long key do not outweigh its structure.
const NGRAM_SCALES: [u16; MAX_KEY_BYTES] = {
    let (mut scales, mut window_count) = ([0; MAX_KEY_BYTES], 1);
    while window_count < scales.len() {
        let square = STRUCTURE_SCALE.pow(2) as usize * REFERENCE_WINDOW_COUNT / window_count;
        scales[window_count] = square.isqrt() as u16;
        window_count += 1;
    }
    scales
};

/// The factor of the n-gram weights in the score of `key`.
#[inline(always)]
pub(crate) fn get_ngram_scale(key: &[u8]) -> i32 {
    NGRAM_SCALES[count_windows(key)].into()
}

/// A sum of 4-bit weights of a key's n-grams, the lengths of its tokens, the ASCII delimiters
/// between them, and its first and last bytes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TokenModel {
    /// The high half of a byte is the level of a long n-gram, and the low half that of any other
    /// feature.
    table: Box<[u8]>,
}

impl TokenModel {
    pub(crate) const NAME: &str = "token";
    pub(crate) const VERSION: u32 = 1;

    /// Each pair of `levels` is the low and the high half of one byte of the table.
    pub(crate) fn from_levels(levels: &[[u8; 2]]) -> Self {
        Self { table: levels.iter().map(|[low, high]| high << 4 | low).collect() }
    }

    pub(crate) fn from_bytes(bytes: &[u8]) -> Option<Self> {
        is_valid_table_len(bytes.len()).then(|| Self { table: bytes.into() })
    }
}

/// Adds up the levels of a key's features.
struct LevelSums<'a> {
    table: &'a [u8],
    index_mask: usize,
    ngram_levels: i32,
    structure_weights: i32,
}

impl FeatureVisitor for LevelSums<'_> {
    #[inline(always)]
    fn visit_ngrams(&mut self, short_hash: usize, long_hash: usize) {
        self.ngram_levels += i32::from(self.table[short_hash & self.index_mask]) & 0xF;
        self.ngram_levels += i32::from(self.table[long_hash & self.index_mask]) >> 4;
    }

    #[inline(always)]
    fn visit_structure(&mut self, hash: usize) {
        let level = i32::from(self.table[hash & self.index_mask]) & 0xF;
        self.structure_weights += level - i32::from(ZERO_LEVEL);
    }
}

impl Model for TokenModel {
    fn name(&self) -> &str {
        Self::NAME
    }

    fn version(&self) -> u32 {
        Self::VERSION
    }

    fn score(&self, key: &[u8]) -> Option<i32> {
        let (table, index_mask) = (&*self.table, self.table.len().checked_sub(1)?);
        let mut sums = LevelSums { table, index_mask, ngram_levels: 0, structure_weights: 0 };
        visit_features(key, &mut sums);
        let ngram_count = 2 * count_windows(key) as i32;
        let ngram_weights = sums.ngram_levels - ngram_count * i32::from(ZERO_LEVEL);
        Some(ngram_weights * get_ngram_scale(key) + sums.structure_weights * STRUCTURE_SCALE)
    }

    fn to_bytes(&self) -> Vec<u8> {
        self.table.to_vec()
    }

    fn resident_bytes(&self) -> u64 {
        (size_of::<Self>() + self.table.len()) as u64
    }
}
