//! A set of key ranges in any keyspaces, which a write can be tested against.

use std::ops::Bound;

use crate::base::entry::Entry;
use crate::base::key_span::{KeySpan, encode_bounds};

/// A keyspace id and a key. The end of a keyspace is the start of the next.
type Position<K> = (u64, K);

fn to_positions(keyspace_id: u32, span: KeySpan<'_>) -> [Position<&[u8]>; 2] {
    let id = u64::from(keyspace_id);
    [(id, span.start), span.end.map_or((id + 1, &[]), |end| (id, end))]
}

fn borrow_position((id, key): &Position<Vec<u8>>) -> Position<&[u8]> {
    (*id, key)
}

/// Half-open ranges, sorted and disjoint.
pub(crate) struct SpanSet(Vec<[Position<Vec<u8>>; 2]>);

impl SpanSet {
    /// Each range comes with the id of its keyspace.
    pub fn new<'a>(
        ranges: impl Iterator<Item = (u32, (Bound<&'a [u8]>, Bound<&'a [u8]>))>,
    ) -> Self {
        let spans = ranges.filter_map(|(keyspace_id, bounds)| {
            let encoded = encode_bounds(bounds)?;
            let positions = to_positions(keyspace_id, KeySpan::decode(&encoded)?);
            Some(positions.map(|(id, key)| (id, key.to_vec())))
        });
        let mut spans: Vec<_> = spans.collect();
        spans.sort_unstable();
        spans.dedup_by(|[start, end], [_, previous_end]| {
            let is_overlapping = start <= previous_end;
            if is_overlapping && end > previous_end {
                std::mem::swap(end, previous_end);
            }
            is_overlapping
        });
        Self(spans)
    }

    /// Whether `entry` writes or deletes any key of the set.
    pub fn is_affected_by(&self, keyspace_id: u32, entry: Entry) -> bool {
        let deleted = entry.deleted_span().map(|span| to_positions(keyspace_id, span));
        let first = deleted.map_or((keyspace_id.into(), entry.key), |[start, _]| start);
        let index = self.0.partition_point(|[_, end]| borrow_position(end) <= first);
        self.0.get(index).is_some_and(|[start, _]| match deleted {
            Some([_, end]) => borrow_position(start) < end,
            None => borrow_position(start) <= first,
        })
    }
}

#[cfg(test)]
mod tests {
    use std::ops::RangeBounds;

    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;
    use crate::base::testing::seeded_config;

    type OwnedRange = (u32, (Bound<[u8; 1]>, Bound<[u8; 1]>));

    fn generate_range() -> impl Strategy<Value = OwnedRange> {
        let bound = || {
            let key = || (0..8u8).prop_map(|byte| [byte]);
            prop_oneof![
                3 => key().prop_map(Bound::Included),
                3 => key().prop_map(Bound::Excluded),
                1 => Just(Bound::Unbounded),
            ]
        };
        (0..3u32, (bound(), bound()))
    }

    fn borrow_bounds((_, (lower, upper)): &OwnedRange) -> (Bound<&[u8]>, Bound<&[u8]>) {
        (lower.as_ref().map(|key| &key[..]), upper.as_ref().map(|key| &key[..]))
    }

    proptest! {
        #![proptest_config(seeded_config(500))]

        #[test]
        fn set_is_affected_by_exactly_the_writes_within_its_ranges(
            ranges in vec(generate_range(), 0..6),
            deleted in generate_range(),
        ) {
            let set = SpanSet::new(ranges.iter().map(|range| (range.0, borrow_bounds(range))));
            let contains = |range: &OwnedRange, key: &[u8]| {
                range.0 == deleted.0 && RangeBounds::<[u8]>::contains(&borrow_bounds(range), key)
            };
            let mut is_overlapping = false;
            for key in (0..8u8).flat_map(|byte| [vec![byte], vec![byte, 0]]).chain([vec![]]) {
                let expected = ranges.iter().any(|range| contains(range, &key));
                prop_assert_eq!(set.is_affected_by(deleted.0, Entry::tombstone(&key)), expected);
                is_overlapping |= expected && contains(&deleted, &key);
            }
            if let Some(span) = encode_bounds(borrow_bounds(&deleted)) {
                let entry = Entry::range_tombstone(&span);
                prop_assert_eq!(set.is_affected_by(deleted.0, entry), is_overlapping);
            }
        }
    }
}
