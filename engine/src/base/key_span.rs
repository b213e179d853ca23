//! Half-open key ranges, and their encoding as the value bytes of a range tombstone.

use std::ops::Bound;

use super::limits::MAX_KEY_BYTES;
use super::varint;

/// Bytes of a bound beyond this length cannot change how it compares with any key.
const MAX_BOUND_BYTES: usize = MAX_KEY_BYTES + 1;

/// The keys from `start` up to and excluding `end`. It is never empty.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct KeySpan<'a> {
    pub start: &'a [u8],
    /// `None` if there is no upper bound.
    pub end: Option<&'a [u8]>,
}

impl<'a> KeySpan<'a> {
    pub fn lower(self) -> Bound<&'a [u8]> {
        Bound::Included(self.start)
    }

    pub fn upper(self) -> Bound<&'a [u8]> {
        self.end.map_or(Bound::Unbounded, Bound::Excluded)
    }

    pub fn contains(self, key: &[u8]) -> bool {
        self.start <= key && self.end.is_none_or(|end| key < end)
    }

    /// The length of `start` as a varint, `start`, then `end`, which is empty if it is `None`.
    pub fn encode(self) -> Vec<u8> {
        let end = self.end.unwrap_or_default();
        let mut bytes = Vec::with_capacity(size_of::<u32>() + self.start.len() + end.len());
        varint::put(&mut bytes, self.start.len() as u64);
        bytes.extend_from_slice(self.start);
        bytes.extend_from_slice(end);
        bytes
    }

    /// `None` if `bytes` are truncated or describe an empty span.
    pub fn decode(mut bytes: &'a [u8]) -> Option<Self> {
        let start_len = varint::take(&mut bytes)?.try_into().ok()?;
        let (start, end) = bytes.split_at_checked(start_len)?;
        let end = (!end.is_empty()).then_some(end);
        end.is_none_or(|end| start < end).then_some(Self { start, end })
    }
}

/// Encodes the span of the keys within the bounds. Returns `None` if the bounds are empty.
pub(crate) fn encode_bounds((lower, upper): (Bound<&[u8]>, Bound<&[u8]>)) -> Option<Vec<u8>> {
    let to_boundary = |key: &[u8], is_after_key: bool| {
        let suffix = is_after_key.then_some(0);
        let bytes = key.iter().copied().chain(suffix).take(MAX_BOUND_BYTES);
        bytes.collect::<smallvec::SmallVec<u8, 64>>()
    };
    let start = match lower {
        Bound::Included(key) => to_boundary(key, false),
        Bound::Excluded(key) => to_boundary(key, true),
        Bound::Unbounded => to_boundary(&[], false),
    };
    let end = match upper {
        Bound::Included(key) => Some(to_boundary(key, true)),
        Bound::Excluded(key) => Some(to_boundary(key, false)),
        Bound::Unbounded => None,
    };
    let (start, end) = (&*start, end.as_deref());
    end.is_none_or(|end| start < end).then(|| KeySpan { start, end }.encode())
}

#[cfg(test)]
mod tests {
    use std::ops::RangeBounds;

    use super::*;

    #[test]
    fn encoded_span_contains_exactly_the_keys_within_the_bounds() {
        let longest = vec![1; MAX_KEY_BYTES];
        let keys = [vec![], vec![0], vec![0, 0], vec![1], vec![255], longest.clone()];
        let oversized = [[&longest[..], &[0]].concat(), [&longest[..], &[7; 9]].concat()];
        let ends = keys.iter().chain(&oversized).map(|key| &key[..]);
        let ends = ends.flat_map(|key| [Bound::Included(key), Bound::Excluded(key)]);
        let ends: Vec<_> = ends.chain([Bound::Unbounded]).collect();
        for bounds in ends.iter().flat_map(|&lower| ends.iter().map(move |&upper| (lower, upper))) {
            let encoded = encode_bounds(bounds);
            let span = encoded.as_deref().map(|bytes| KeySpan::decode(bytes).unwrap());
            for key in &keys {
                let expected = RangeBounds::<[u8]>::contains(&bounds, &key[..]);
                assert_eq!(span.is_some_and(|span| span.contains(key)), expected);
            }
        }
    }

    #[test]
    fn truncated_or_empty_span_is_malformed() {
        assert_eq!(KeySpan::decode(b"\x01ab"), Some(KeySpan { start: b"a", end: Some(b"b") }));
        for bytes in [&b""[..], b"\x02a", b"\x01aa", b"\x01ba"] {
            assert_eq!(KeySpan::decode(bytes), None);
        }
    }
}
