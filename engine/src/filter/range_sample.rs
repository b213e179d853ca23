//! Encodes the bounds of empty scans as entries of a [`KeySample`], which never leaves memory.

use std::ops::Bound;

use smallvec::SmallVec;
use tamis_filters::budget::ScanSampling;
use tamis_filters::range::KeyBounds;

use super::sample::KeySample;

impl KeySample {
    /// Offers the range of a sampled scan in which a run had no key.
    pub fn offer_range(&self, sampling: ScanSampling, range: KeyBounds) {
        // The shift makes the selector independent of the bits that chose the scan.
        if self.is_selected(sampling.scan_count() << 8, 0) {
            encode_range(range).inspect(|encoded| self.insert_key(encoded));
        }
    }
}

/// Each bound is a tag byte, a length of two bytes and its key. `None` if a key is too long for that.
fn encode_range((lower, upper): KeyBounds) -> Option<SmallVec<u8, 128>> {
    let mut encoded = SmallVec::new();
    for bound in [lower, upper] {
        let (tag, key) = match bound {
            Bound::Unbounded => (0, &[][..]),
            Bound::Included(key) => (1, key),
            Bound::Excluded(key) => (2, key),
        };
        encoded.push(tag);
        encoded.extend_from_slice_copy(&u16::try_from(key.len()).ok()?.to_le_bytes());
        encoded.extend_from_slice_copy(key);
    }
    Some(encoded)
}

pub(super) fn decode_range(mut encoded: &[u8]) -> Option<KeyBounds<'_>> {
    let mut decode_bound = || {
        let &[tag, low, high] = encoded.split_off(..3)? else { return None };
        let key = encoded.split_off(..usize::from(u16::from_le_bytes([low, high])))?;
        [Bound::Unbounded, Bound::Included(key), Bound::Excluded(key)]
            .get(usize::from(tag))
            .copied()
    };
    decode_bound().zip(decode_bound())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_kind_of_bound_is_decoded_as_encoded() {
        let long_key = [7; 300];
        let bounds = [Bound::Unbounded, Bound::Included(&[][..]), Bound::Excluded(&long_key[..])];
        for range in bounds.iter().flat_map(|&lower| bounds.map(|upper| (lower, upper))) {
            assert_eq!(decode_range(&encode_range(range).unwrap()), Some(range));
        }
        assert!(encode_range((Bound::Included(&[0; 1 << 16]), Bound::Unbounded)).is_none());
    }
}
