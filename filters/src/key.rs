//! Comparing keys a word at a time.

/// The eight bytes of `key` from `offset`, padded with zeros, as a number that orders as they do.
///
/// Equal words do not mean equal bytes: padding looks like zeros in the key.
#[inline]
pub fn word_at(key: &[u8], offset: usize) -> u64 {
    let rest = key.get(offset..).unwrap_or_default();
    if let Some(word) = rest.first_chunk() {
        return u64::from_be_bytes(*word);
    }
    // Overlapping loads, since a copy of variable length would be a call.
    let padding_bits = 8 * (8 - rest.len() as u32);
    if let Some(last) = key.last_chunk() {
        u64::from_be_bytes(*last).unbounded_shl(padding_bits)
    } else if let (Some(first), Some(last)) = (rest.first_chunk(), rest.last_chunk()) {
        u64::from(u32::from_be_bytes(*first)) << 32
            | u64::from(u32::from_be_bytes(*last)) << padding_bits
    } else {
        rest.iter().fold(0, |word, &byte| word << 8 | u64::from(byte)).unbounded_shl(padding_bits)
    }
}

/// How many leading bytes two keys have in common.
#[inline]
pub fn common_prefix_bytes(a: &[u8], b: &[u8]) -> usize {
    let limit = a.len().min(b.len());
    let mut offset = 0;
    while offset < limit {
        let difference = word_at(a, offset) ^ word_at(b, offset);
        if difference != 0 {
            return limit.min(offset + difference.leading_zeros() as usize / 8);
        }
        offset += 8;
    }
    limit
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn words_are_the_padded_bytes() {
        let bytes: Vec<u8> = (0xe0..0xf4).collect();
        for key in (0..=bytes.len()).map(|len| &bytes[..len]) {
            let padded = [key, &[0; 32]].concat();
            for offset in 0..24 {
                assert_eq!(word_at(key, offset).to_be_bytes(), padded[offset..][..8]);
            }
        }
    }

    #[test]
    fn a_common_prefix_ends_at_a_difference_or_with_the_shorter_key() {
        for len in 0..20 {
            let mut other = [0; 24];
            assert_eq!(common_prefix_bytes(&other[..len], &other), len);
            other[len] = 0x80;
            assert_eq!(common_prefix_bytes(&[0; 20], &other), len);
        }
    }
}
