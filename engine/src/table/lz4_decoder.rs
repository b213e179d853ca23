//! An LZ4 block decoder that can stop early and resume, which `lz4_flex` cannot.
//!
//! The output is an array, so that one comparison for each sequence replaces most bounds checks.

const MIN_MATCH_BYTES: usize = 4;
/// As a length in a token, indicates that more bytes of the length follow.
const EXTENDED_LENGTH: usize = 15;
/// Literals and matches are copied in one of two fixed sizes, which needs no call or loop.
const SHORT_COPY_BYTES: usize = 16;
const LONG_COPY_BYTES: usize = 64;
/// The input that the fast path reads: a token, literals, an offset and two length bytes.
const SEQUENCE_BYTES: usize = LONG_COPY_BYTES + 5;
/// The longest output that can be decoded.
pub(super) const MAX_OUTPUT_BYTES: usize = 4096;

/// The fast path overwrites bytes beyond those that it has decoded.
pub(super) type Lz4Output = [u8; MAX_OUTPUT_BYTES + 2 * LONG_COPY_BYTES];

/// A position in one LZ4 block. Its methods must be passed the same output.
pub(super) struct Lz4Decoder<'a> {
    /// The remaining sequences.
    input: &'a [u8],
    decoded_bytes: usize,
}

impl<'a> Lz4Decoder<'a> {
    pub fn new(input: &'a [u8]) -> Self {
        Self { input, decoded_bytes: 0 }
    }

    /// Whether all input has been decoded, to exactly `expected_bytes`.
    pub fn has_ended_at(&self, expected_bytes: usize) -> bool {
        self.input.is_empty() && self.decoded_bytes == expected_bytes
    }

    /// Decodes whole sequences until the first `min_bytes` of `output` are valid. Returns `None` if
    /// the input is malformed or ends before that, or if `min_bytes` exceeds [`MAX_OUTPUT_BYTES`].
    pub fn decode_until(&mut self, output: &mut Lz4Output, min_bytes: usize) -> Option<()> {
        if min_bytes > MAX_OUTPUT_BYTES {
            return None;
        }
        let (mut input, mut end) = (self.input, self.decoded_bytes);
        while end < min_bytes {
            (input, end) = match decode_common_sequence(input, output, end) {
                Some(position) => position,
                None => decode_any_sequence(input, output, end)?,
            };
        }
        (self.input, self.decoded_bytes) = (input, end);
        Some(())
    }
}

/// Decodes one sequence to `output[start..]`, and returns the remaining input and the end of the
/// output. `None` unless its parts fit in one copy each, and its match does not overlap its source.
#[inline(always)]
fn decode_common_sequence<'a>(
    input: &'a [u8],
    output: &mut Lz4Output,
    start: usize,
) -> Option<(&'a [u8], usize)> {
    let sequence: &[u8; SEQUENCE_BYTES] = input.first_chunk()?;
    let token = usize::from(sequence[0]);
    let (literal_code, match_code) = (token >> 4, token & EXTENDED_LENGTH);
    let (literal_bytes, literals_end) = if literal_code < EXTENDED_LENGTH {
        output[start..][..SHORT_COPY_BYTES].copy_from_slice(&sequence[1..][..SHORT_COPY_BYTES]);
        (literal_code, 1 + literal_code)
    } else {
        let len = EXTENDED_LENGTH + usize::from(sequence[1]);
        if len > LONG_COPY_BYTES {
            return None;
        }
        output[start..][..LONG_COPY_BYTES].copy_from_slice(&sequence[2..][..LONG_COPY_BYTES]);
        (len, 2 + len)
    };
    let &[low, high, extension] = sequence[literals_end..].first_chunk()?;
    let (offset, match_start) =
        (usize::from(u16::from_le_bytes([low, high])), start + literal_bytes);
    let (mut match_bytes, source) =
        (MIN_MATCH_BYTES + match_code, match_start.checked_sub(offset)?);
    if match_bytes <= SHORT_COPY_BYTES && match_bytes <= offset {
        output.copy_within(source..source + SHORT_COPY_BYTES, match_start);
        return Some((&input[literals_end + 2..], match_start + match_bytes));
    }
    let is_extended = match_code == EXTENDED_LENGTH;
    match_bytes += usize::from(is_extended) * usize::from(extension);
    (match_bytes <= offset.min(LONG_COPY_BYTES)).then(|| {
        output.copy_within(source..source + LONG_COPY_BYTES, match_start);
        (&input[literals_end + 2 + usize::from(is_extended)..], match_start + match_bytes)
    })
}

/// [`decode_common_sequence`] without its conditions. `None` if the sequence is malformed.
#[cold]
#[inline(never)]
fn decode_any_sequence<'a>(
    mut input: &'a [u8],
    output: &mut [u8],
    start: usize,
) -> Option<(&'a [u8], usize)> {
    let token = usize::from(*input.split_off_first()?);
    let literal_bytes = read_length(token >> 4, &mut input)?;
    let literals = input.split_off(..literal_bytes)?;
    let match_start = start + literal_bytes;
    output.get_mut(start..match_start)?.copy_from_slice(literals);
    if input.is_empty() {
        return Some((input, match_start));
    }
    let offset = usize::from(u16::from_le_bytes(*input.split_off(..2)?.first_chunk()?));
    let end = match_start + MIN_MATCH_BYTES + read_length(token & EXTENDED_LENGTH, &mut input)?;
    let source = match_start.checked_sub(offset).filter(|_| offset > 0 && end <= output.len())?;
    // A match that overlaps its source repeats it, so each copy can be twice as long as the last.
    let mut position = match_start;
    while position < end {
        let len = (position - source).min(end - position);
        output.copy_within(source..source + len, position);
        position += len;
    }
    Some((input, end))
}

#[inline(always)]
fn read_length(code: usize, input: &mut &[u8]) -> Option<usize> {
    let (mut length, mut is_extended) = (code, code == EXTENDED_LENGTH);
    while is_extended {
        let byte = *input.split_off_first()?;
        (length, is_extended) = (length + usize::from(byte), byte == u8::MAX);
    }
    Some(length)
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::sample::Index;
    use rand::rngs::StdRng;
    use rand::{RngExt, SeedableRng};

    use super::*;
    use crate::base::testing::seeded_config;

    /// Random bytes and repetitions, with lengths and distances on both sides of the copy sizes.
    fn generate_data(seed: u64, len: usize) -> Vec<u8> {
        let (rng, mut data) = (&mut StdRng::seed_from_u64(seed), Vec::new());
        let sample_len = |rng: &mut StdRng| {
            let max_len = [4, 20, 20, 70, 70, 600][rng.random_range(0..6)];
            rng.random_range(1..max_len)
        };
        while data.len() < len {
            (0..sample_len(rng)).for_each(|_| data.push(rng.random()));
            let distance = sample_len(rng).min(data.len());
            (0..sample_len(rng)).for_each(|_| data.push(data[data.len() - distance]));
        }
        data.truncate(len);
        data
    }

    proptest! {
        #![proptest_config(seeded_config(300))]

        #[test]
        fn every_prefix_matches_the_original(
            seed: u64,
            len in prop_oneof![1..MAX_OUTPUT_BYTES, Just(MAX_OUTPUT_BYTES)],
            step in 1..500_usize,
        ) {
            let data = generate_data(seed, len);
            let compressed = lz4_flex::block::compress(&data);
            let (mut decoder, mut output) = (Lz4Decoder::new(&compressed), [0; _]);
            for end in (0..len).step_by(step).chain([len]) {
                decoder.decode_until(&mut output, end).unwrap();
                prop_assert_eq!(&output[..end], &data[..end]);
            }
            prop_assert!(decoder.has_ended_at(len));
            prop_assert_eq!(decoder.decode_until(&mut output, len + 1), None);
        }

        #[test]
        fn modified_input_is_rejected_or_decodes_as_in_lz4_flex(
            seed: u64,
            edits in vec((any::<Index>(), any::<u8>()), 1..4),
        ) {
            let mut compressed = lz4_flex::block::compress(&generate_data(seed, 3000));
            for (index, byte) in edits {
                *index.get_mut(&mut compressed) = byte;
            }
            let (mut decoder, mut output) = (Lz4Decoder::new(&compressed), [0; _]);
            let mut expected = [0; MAX_OUTPUT_BYTES];
            match lz4_flex::block::decompress_into(&compressed, &mut expected) {
                Ok(len) => {
                    decoder.decode_until(&mut output, len).unwrap();
                    prop_assert_eq!(&output[..len], &expected[..len]);
                }
                Err(_) => prop_assert!(
                    decoder.decode_until(&mut output, 3000).is_none() || !decoder.has_ended_at(3000)
                ),
            }
        }
    }
}
