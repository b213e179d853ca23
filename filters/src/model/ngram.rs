//! A linear model over hashed byte n-grams, for text and other keys with local structure.

use super::{Model, is_valid_table_len};

/// Bytes beyond this many are not read, which bounds the time of a query.
const MAX_KEY_BYTES: usize = 256;
/// Stands for the bytes before and after a key. UTF-8 never holds it.
const BOUNDARY_BYTE: u8 = 0xFF;
/// One odd multiplier for each length of n-gram: 2, 3 and 4 bytes. A multiplier is shifted left
/// so that older bytes overflow out of the product. The digits are those of XXH32's primes.
const MULTIPLIERS: [u32; 3] = [0x9E37 << 16, 0x85_EBCB << 8, 0xC2B2_AE3D];

/// The sum of one 8-bit weight for each n-gram of 2, 3 and 4 bytes in the key.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NgramModel {
    weights: Box<[i8]>,
}

impl NgramModel {
    pub(crate) const NAME: &str = "ngram";
    pub(crate) const VERSION: u32 = 1;

    /// The number of `weights` must satisfy [`is_valid_table_len`].
    pub(crate) fn new(weights: Box<[i8]>) -> Self {
        Self { weights }
    }

    pub(crate) fn from_bytes(bytes: &[u8]) -> Option<Self> {
        is_valid_table_len(bytes.len()).then(|| Self::new(bytemuck::cast_slice(bytes).into()))
    }
}

/// Calls `visit` with the slot of each n-gram of `key`, in a table of `slots`: a power of two.
#[inline(always)]
pub(crate) fn for_each_slot(key: &[u8], slots: usize, mut visit: impl FnMut(usize)) {
    let shift = u32::BITS - slots.trailing_zeros();
    let mut window = u32::MAX;
    let mut step = |byte: u8| {
        window = window << 8 | u32::from(byte);
        for multiplier in MULTIPLIERS {
            visit((window.wrapping_mul(multiplier) >> shift) as usize);
        }
    };
    key.iter().take(MAX_KEY_BYTES).for_each(|&byte| step(byte));
    step(BOUNDARY_BYTE);
}

impl Model for NgramModel {
    fn name(&self) -> &str {
        Self::NAME
    }

    fn version(&self) -> u32 {
        Self::VERSION
    }

    fn score(&self, key: &[u8]) -> Option<i32> {
        let mut sum = 0;
        // The mask changes no slot, but eliminates the bounds check.
        let mask = self.weights.len().checked_sub(1)?;
        for_each_slot(key, mask + 1, |slot| sum += i32::from(self.weights[slot & mask]));
        Some(sum)
    }

    fn to_bytes(&self) -> Vec<u8> {
        bytemuck::cast_slice(&self.weights).to_vec()
    }

    fn resident_bytes(&self) -> u64 {
        (size_of::<Self>() + self.weights.len()) as u64
    }
}
