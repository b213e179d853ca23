//! Bit streams, highest bit of each byte first.

use crate::key::word_at;

/// The most bits that one call reads or writes.
pub(super) const MAX_FIELD_BITS: u32 = 56;
/// Gamma-coded values are below `2^17`.
const MAX_GAMMA_ZEROS: u32 = 16;

/// The length of the Elias gamma code of `value`, which is at least 1.
pub(super) fn count_gamma_bits(value: u32) -> u32 {
    2 * value.ilog2() + 1
}

#[derive(Default)]
pub(super) struct BitWriter {
    bytes: Vec<u8>,
    /// The low `pending_count` bits follow `bytes`.
    pending: u64,
    pending_count: u32,
}

impl BitWriter {
    pub fn position(&self) -> u64 {
        8 * self.bytes.len() as u64 + u64::from(self.pending_count)
    }

    /// `value` must fit in `bit_count` bits.
    pub fn write(&mut self, value: u64, bit_count: u32) {
        self.pending = self.pending << bit_count | value;
        self.pending_count += bit_count;
        while self.pending_count >= 8 {
            self.pending_count -= 8;
            self.bytes.push((self.pending >> self.pending_count) as u8);
        }
    }

    pub fn write_gamma(&mut self, value: u32) {
        self.write(value.into(), count_gamma_bits(value));
    }

    pub fn write_zeros(&mut self, count: u64) {
        (0..count).for_each(|_| self.write(0, 1));
    }

    pub fn finish(mut self) -> Vec<u8> {
        self.write(0, 7);
        self.bytes
    }
}

/// Reads zeros past the end of its bytes.
#[derive(Clone, Copy)]
pub(super) struct BitReader<'a> {
    pub bytes: &'a [u8],
    pub position: u64,
}

impl BitReader<'_> {
    /// The next bits, in the high bits of the result. At least [`MAX_FIELD_BITS`] are valid.
    #[inline(always)]
    pub fn peek(&self) -> u64 {
        word_at(self.bytes, (self.position / 8) as usize) << (self.position % 8)
    }

    #[inline(always)]
    pub fn skip(&mut self, bit_count: impl Into<u64>) {
        self.position = self.position.saturating_add(bit_count.into());
    }

    #[inline(always)]
    pub fn read(&mut self, bit_count: u32) -> u64 {
        let value = self.peek().unbounded_shr(u64::BITS - bit_count);
        self.skip(bit_count);
        value
    }

    #[inline(always)]
    pub fn read_gamma(&mut self) -> u32 {
        self.read(2 * self.peek().leading_zeros().min(MAX_GAMMA_ZEROS) + 1) as u32
    }

    /// Moves to just after the next `count` zeros.
    #[inline(always)]
    pub fn skip_zeros(&mut self, mut count: u32) {
        let mut width = MAX_FIELD_BITS;
        while count > 0 {
            let zero_count = (!self.peek() >> (u64::BITS - width)).count_ones();
            if zero_count < count || width == 1 {
                count -= zero_count;
                self.skip(width);
            } else {
                width /= 2;
            }
        }
    }
}
