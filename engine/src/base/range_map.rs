//! Overlapping range tombstones, flattened into disjoint key ranges.

use std::ops::Bound;
use std::sync::Arc;

use super::bounds::is_within_upper;
use super::cursor::Direction;
use super::key_span::KeySpan;
use super::varint;

/// The first key of a range.
pub(crate) type Boundary = Arc<[u8]>;

/// The reference counts that precede the bytes of a [`Boundary`].
const BOUNDARY_HEADER_BYTES: usize = 2 * size_of::<usize>();

/// Maps each key to the greatest stamp of the tombstones that cover it, or to 0 if none does. A
/// newer tombstone has a greater stamp.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct RangeMap {
    /// Each stamp holds from its boundary to the next, and differs from the stamp before it.
    steps: Vec<(Boundary, u64)>,
}

/// The keys that follow a position in one direction and have one stamp.
#[derive(Clone, Copy)]
pub(crate) struct Segment<'a> {
    pub stamp: u64,
    /// Where it ends: the first key after it going forward, and its own first key going backward.
    pub limit: Option<&'a Boundary>,
}

/// The bound at which the segment after `limit` begins.
pub(crate) fn get_bound_after(limit: &[u8], direction: Direction) -> Bound<&[u8]> {
    match direction {
        Direction::Forward => Bound::Included(limit),
        Direction::Backward => Bound::Excluded(limit),
    }
}

/// Whether `key` is outside a segment that ends at `limit`.
#[inline]
pub(crate) fn is_past_limit(key: &[u8], limit: &[u8], direction: Direction) -> bool {
    (key < limit) == (direction == Direction::Backward)
}

/// Returns the limit that a scan in `direction` reaches first. `None` is never reached.
pub(crate) fn select_nearer<'a>(
    a: Option<&'a Boundary>,
    b: Option<&'a Boundary>,
    direction: Direction,
) -> Option<&'a Boundary> {
    let limits = a.into_iter().chain(b);
    if direction == Direction::Forward { limits.min() } else { limits.max() }
}

impl RangeMap {
    /// The map of one tombstone. `stamp` must not be 0.
    pub fn from_span(span: KeySpan, stamp: u64) -> Self {
        let end = span.end.map(|end| (end.into(), 0));
        Self { steps: [(span.start.into(), stamp)].into_iter().chain(end).collect() }
    }

    pub fn is_empty(&self) -> bool {
        self.steps.is_empty()
    }

    pub fn max_stamp(&self) -> u64 {
        self.steps.iter().map(|&(_, stamp)| stamp).max().unwrap_or(0)
    }

    /// The size of the steps, without the boundaries, which maps share.
    pub fn step_bytes(&self) -> usize {
        self.steps.capacity() * size_of::<(Boundary, u64)>()
    }

    pub fn heap_bytes(&self) -> usize {
        let boundary_bytes = self.boundaries().map(|key| BOUNDARY_HEADER_BYTES + key.len());
        self.step_bytes() + boundary_bytes.sum::<usize>()
    }

    pub fn boundaries(&self) -> impl Iterator<Item = &[u8]> {
        self.steps.iter().map(|(boundary, _)| &**boundary)
    }

    /// The covered ranges with their stamps, in key order.
    pub fn spans(&self) -> impl Iterator<Item = (KeySpan<'_>, u64)> {
        let spans = self.steps.iter().enumerate().map(|(i, step)| (self.get_span(i), step.1));
        spans.filter(|&(_, stamp)| stamp > 0)
    }

    #[inline]
    pub fn get_stamp(&self, key: &[u8]) -> u64 {
        self.find_segment(Bound::Included(key), Direction::Forward).stamp
    }

    /// `from` is a lower bound going forward, and an upper bound going backward.
    #[inline]
    pub fn find_segment(&self, from: Bound<&[u8]>, direction: Direction) -> Segment<'_> {
        let is_forward = direction == Direction::Forward;
        let upper = match from {
            Bound::Unbounded if is_forward => Bound::Included(&[][..]),
            Bound::Excluded(key) if is_forward => Bound::Included(key),
            _ => from,
        };
        let count = self.steps.partition_point(|(boundary, _)| is_within_upper(boundary, upper));
        let step = self.steps[..count].last();
        let limit = if is_forward { self.steps.get(count) } else { step };
        Segment { stamp: step.map_or(0, |step| step.1), limit: limit.map(|step| &step.0) }
    }

    /// Returns the map of the tombstones of both.
    pub fn merge(&self, other: &Self) -> Self {
        let mut merged = Self { steps: Vec::with_capacity(self.steps.len() + other.steps.len()) };
        let (mut remaining, mut stamps) = ([&self.steps[..], &other.steps[..]], [0; 2]);
        while let Some(boundary) = remaining.iter().filter_map(|s| Some(&s.first()?.0)).min() {
            for (steps, stamp) in remaining.iter_mut().zip(&mut stamps) {
                if steps.first().is_some_and(|step| step.0 == *boundary) {
                    (*stamp, *steps) = (steps[0].1, &steps[1..]);
                }
            }
            merged.push_step(boundary, stamps[0].max(stamps[1]));
        }
        merged.steps.shrink_to_fit();
        merged
    }

    /// Returns a copy in which each covered range has the stamp that `get_stamp` gives it.
    pub fn map_stamps(&self, mut get_stamp: impl FnMut(KeySpan, u64) -> u64) -> Self {
        let mut mapped = Self::default();
        for (index, &(ref boundary, stamp)) in self.steps.iter().enumerate() {
            let stamp = if stamp == 0 { 0 } else { get_stamp(self.get_span(index), stamp) };
            mapped.push_step(boundary, stamp);
        }
        mapped
    }

    /// Returns a copy in which `stamp` also covers the bounded gaps next to it that `should_fill`.
    pub fn fill_gaps(&self, stamp: u64, mut should_fill: impl FnMut(KeySpan) -> bool) -> Self {
        let mut filled = Self::default();
        for (index, &(ref boundary, own_stamp)) in self.steps.iter().enumerate() {
            // The first step is never a gap.
            let is_candidate = |next: &(_, u64)| {
                own_stamp == 0 && [next.1, self.steps[index - 1].1].contains(&stamp)
            };
            let is_filled = self.steps.get(index + 1).is_some_and(is_candidate)
                && should_fill(self.get_span(index));
            filled.push_step(boundary, if is_filled { stamp } else { own_stamp });
        }
        filled
    }

    /// Returns the ranges with a stamp above `stamp`, coalesced under the stamp 1. The result is
    /// valid for the keys in `first_key..=last_key`, and empty if none of them is in such a range.
    pub fn select_newer(&self, stamp: u64, first_key: &[u8], last_key: &[u8]) -> Self {
        let count_steps =
            |key: &[u8]| self.steps.partition_point(|(boundary, _)| **boundary <= *key);
        let (start, end) = (count_steps(first_key).saturating_sub(1), count_steps(last_key));
        let mut selected = Self::default();
        for (boundary, other_stamp) in self.steps.get(start..end).unwrap_or_default() {
            selected.push_step(boundary, u64::from(*other_stamp > stamp));
        }
        selected
    }

    /// Appends, for each step, its stamp and the length of its boundary as varints, then the boundary.
    pub fn encode(&self, out: &mut Vec<u8>) {
        for (boundary, stamp) in &self.steps {
            varint::put(out, *stamp);
            varint::put(out, boundary.len() as u64);
            out.extend_from_slice(boundary);
        }
    }

    /// `None` if `bytes` are truncated, the boundaries do not ascend or a stamp does not change.
    pub fn decode(mut bytes: &[u8]) -> Option<Self> {
        let mut steps: Vec<(Boundary, u64)> = Vec::new();
        while !bytes.is_empty() {
            let (stamp, len) = (varint::take(&mut bytes)?, varint::take(&mut bytes)?);
            let boundary = bytes.split_off(..usize::try_from(len).ok()?)?;
            let is_valid =
                steps.last().map_or(stamp > 0, |last| *last.0 < *boundary && last.1 != stamp);
            steps.push(is_valid.then(|| (boundary.into(), stamp))?);
        }
        Some(Self { steps })
    }

    fn get_span(&self, index: usize) -> KeySpan<'_> {
        KeySpan { start: &self.steps[index].0, end: self.steps.get(index + 1).map(|step| &*step.0) }
    }

    fn push_step(&mut self, boundary: &Boundary, stamp: u64) {
        if stamp != self.steps.last().map_or(0, |step| step.1) {
            self.steps.push((Arc::clone(boundary), stamp));
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;
    use crate::base::testing::seeded_config;

    proptest! {
        #![proptest_config(seeded_config(200))]

        #[test]
        fn map_gives_each_key_its_greatest_stamp(
            tombstones in vec((0..12u8, proptest::option::of(1..6u8), 1..5u64), 0..8),
            (first, last, min_stamp) in (0..9u8, 9..18u8, 0..5u64),
        ) {
            let (mut map, mut expected) = (RangeMap::default(), [0; 18]);
            for (start, len, stamp) in tombstones {
                let end = len.map(|len| [start + len]);
                let span = KeySpan { start: &[start], end: end.as_ref().map(|end| &end[..]) };
                map = map.merge(&RangeMap::from_span(span, stamp));
                for key in (0..18).filter(|&key| span.contains(&[key])) {
                    expected[usize::from(key)] = stamp.max(expected[usize::from(key)]);
                }
            }
            let newer = map.select_newer(min_stamp, &[first], &[last]);
            for (key, stamp) in (0..).zip(expected) {
                prop_assert_eq!(map.get_stamp(&[key]), stamp);
                let below = map.find_segment(Bound::Excluded(&[key + 1]), Direction::Backward);
                prop_assert_eq!(below.stamp, stamp);
                if (first..=last).contains(&key) {
                    prop_assert_eq!(newer.get_stamp(&[key]) > 0, stamp > min_stamp);
                }
            }
            let mut bytes = Vec::new();
            map.encode(&mut bytes);
            prop_assert_eq!(RangeMap::decode(&bytes), Some(map));
        }
    }

    #[test]
    fn truncated_or_unordered_steps_are_malformed() {
        assert!(RangeMap::decode(b"\x05\x01a\x00\x01b").is_some());
        for bytes in [&b"\x05\x02a"[..], b"\x00\x01a", b"\x05\x01b\x00\x01a", b"\x05\x01a\x05\x01b"]
        {
            assert_eq!(RangeMap::decode(bytes), None);
        }
    }
}
