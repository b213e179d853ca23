//! The code of a key: a bit string that compares as a binary fraction.

use super::bits::MAX_FIELD_BITS;

/// Longer codes are truncated, which preserves their order.
pub(super) const MAX_CODE_BITS: u32 = 1024;
const WORD_COUNT: usize = (MAX_CODE_BITS / u64::BITS) as usize;

#[derive(Clone, Default)]
pub(super) struct Code {
    words: [u64; WORD_COUNT],
    bit_count: u32,
}

impl Code {
    pub fn bit_count(&self) -> u32 {
        self.bit_count
    }

    /// Whether appended bits may have been dropped.
    pub fn is_full(&self) -> bool {
        self.bit_count == MAX_CODE_BITS
    }

    /// Appends the `bit_count` highest bits of `bits`, whose other bits are zero.
    #[inline(always)]
    pub fn append(&mut self, bits: u64, bit_count: u32) {
        let (index, shift) = ((self.bit_count / u64::BITS) as usize, self.bit_count % u64::BITS);
        if let Some(word) = self.words.get_mut(index) {
            *word |= bits >> shift;
        }
        if let Some(word) = self.words.get_mut(index + 1) {
            *word = bits.unbounded_shl(u64::BITS - shift);
        }
        self.bit_count = MAX_CODE_BITS.min(self.bit_count + bit_count);
    }

    pub fn truncate(&mut self, bit_count: u32) {
        let used_words = &mut self.words[..self.bit_count.div_ceil(u64::BITS) as usize];
        if let Some([first, rest @ ..]) = used_words.get_mut((bit_count / u64::BITS) as usize..) {
            *first &= !(u64::MAX >> (bit_count % u64::BITS));
            rest.fill(0);
        }
        self.bit_count = bit_count;
    }

    /// The `bit_count` bits from `offset`. Those after [`MAX_CODE_BITS`] are zero.
    #[inline(always)]
    pub fn get_bits(&self, offset: u32, bit_count: u32) -> u64 {
        let (index, shift) = ((offset / u64::BITS) as usize, offset % u64::BITS);
        let get_word = |index| self.words.get(index).copied().unwrap_or(0_u64);
        let bits = get_word(index) << shift | get_word(index + 1).unbounded_shr(u64::BITS - shift);
        bits.unbounded_shr(u64::BITS - bit_count)
    }

    /// The length of the common prefix of the zero-padded codes. `None` if they are equal.
    pub fn count_common_bits(&self, other: &Self) -> Option<u32> {
        let index = self.words.iter().zip(&other.words).position(|(left, right)| left != right)?;
        Some(index as u32 * u64::BITS + (self.words[index] ^ other.words[index]).leading_zeros())
    }

    pub fn is_greater_than(&self, other: &Self) -> bool {
        self.words > other.words
    }

    /// Becomes the greatest code with this prefix.
    #[inline]
    pub fn pad_with_ones(&mut self) {
        if let [first, rest @ ..] = &mut self.words[(self.bit_count / u64::BITS) as usize..] {
            *first |= u64::MAX >> (self.bit_count % u64::BITS);
            rest.fill(u64::MAX);
        }
    }

    /// Becomes the smallest code after all that have this prefix. False if there is none.
    pub fn increment(&mut self) -> bool {
        self.pad_with_ones();
        self.words.iter_mut().rev().any(|word| {
            *word = word.wrapping_add(1);
            *word != 0
        })
    }

    /// Becomes the greatest code before all that have this prefix. False if there is none.
    pub fn decrement(&mut self) -> bool {
        self.words.iter_mut().rev().any(|word| {
            *word = word.wrapping_sub(1);
            *word != u64::MAX
        })
    }
}

/// Divides `bit_count` bits from `offset` into fields that a bit stream handles at once.
pub(super) fn split_into_fields(offset: u32, bit_count: u32) -> impl Iterator<Item = (u32, u32)> {
    (0..bit_count.div_ceil(MAX_FIELD_BITS)).map(move |index| {
        let start = index * MAX_FIELD_BITS;
        (offset + start, MAX_FIELD_BITS.min(bit_count - start))
    })
}
