//! Key ranges and the bounds of scans.

use std::ops::{
    Bound, Range, RangeBounds, RangeFrom, RangeFull, RangeInclusive, RangeTo, RangeToInclusive,
};
use std::range;

use smallvec::SmallVec;

use super::cursor::Direction;
use super::value::Value;

/// A range of keys: `a..b`, `a..=b`, `a..`, `..b`, `..=b`, `..` or a pair of [`Bound`]s, over any
/// type that is `AsRef<[u8]>`. The types of [`std::ops`] and of [`std::range`] are both accepted.
///
/// These are the standard library's [`RangeBounds`]. With that trait as the bound, `..` and
/// `b"a"..b"z"` would need a type annotation. Generic code passes
/// `(range.start_bound(), range.end_bound())`.
pub trait KeyRange {
    /// The lower and the upper bound.
    fn bounds(&self) -> (Bound<&[u8]>, Bound<&[u8]>);
}

impl KeyRange for RangeFull {
    fn bounds(&self) -> (Bound<&[u8]>, Bound<&[u8]>) {
        (Bound::Unbounded, Bound::Unbounded)
    }
}

macro_rules! key_ranges {
    ($($range:ty),*) => {$(
        impl<K: AsRef<[u8]>> KeyRange for $range {
            #[inline]
            fn bounds(&self) -> (Bound<&[u8]>, Bound<&[u8]>) {
                (self.start_bound().map(K::as_ref), self.end_bound().map(K::as_ref))
            }
        }
    )*};
}

key_ranges!(Range<K>, RangeInclusive<K>, RangeFrom<K>, RangeTo<K>, RangeToInclusive<K>);
key_ranges!(range::Range<K>, range::RangeInclusive<K>, range::RangeFrom<K>);
key_ranges!(range::RangeToInclusive<K>, (Bound<K>, Bound<K>));

/// The key of `bound`, whether it is included or not.
#[inline(always)]
pub(crate) fn get_bound_key(bound: Bound<&[u8]>) -> Option<&[u8]> {
    match bound {
        Bound::Included(key) | Bound::Excluded(key) => Some(key),
        Bound::Unbounded => None,
    }
}

/// Whether `key` satisfies the bound `lower`.
#[inline]
pub(crate) fn is_within_lower(key: &[u8], lower: Bound<&[u8]>) -> bool {
    match lower {
        Bound::Included(bound) => key >= bound,
        Bound::Excluded(bound) => key > bound,
        Bound::Unbounded => true,
    }
}

/// Whether `key` satisfies the bound `upper`.
#[inline]
pub(crate) fn is_within_upper(key: &[u8], upper: Bound<&[u8]>) -> bool {
    match upper {
        Bound::Included(bound) => key <= bound,
        Bound::Excluded(bound) => key < bound,
        Bound::Unbounded => true,
    }
}

/// The keys that a scan may return.
#[derive(Debug, Clone)]
pub(crate) struct Bounds {
    pub lower: Bound<Value>,
    pub upper: Bound<Value>,
}

impl Bounds {
    pub const ALL: Self = Self { lower: Bound::Unbounded, upper: Bound::Unbounded };

    pub fn from_range(range: impl KeyRange) -> Self {
        let (lower, upper) = range.bounds();
        Self { lower: lower.map(Value::from), upper: upper.map(Value::from) }
    }

    pub fn from_prefix(prefix: &[u8]) -> Self {
        let upper = prefix.iter().rposition(|&byte| byte < u8::MAX).map(|last| {
            let mut above = SmallVec::<u8, 64>::from(&prefix[..=last]);
            above[last] += 1;
            Bound::Excluded(Value::from(&*above))
        });
        Self { lower: Bound::Included(prefix.into()), upper: upper.unwrap_or(Bound::Unbounded) }
    }

    #[inline]
    pub fn lower(&self) -> Bound<&[u8]> {
        self.lower.as_ref().map(|key| &**key)
    }

    #[inline]
    pub fn upper(&self) -> Bound<&[u8]> {
        self.upper.as_ref().map(|key| &**key)
    }

    /// The bound at which a scan in `direction` starts.
    #[inline]
    pub fn get_start(&self, direction: Direction) -> Bound<&[u8]> {
        if direction == Direction::Forward { self.lower() } else { self.upper() }
    }

    /// The bound at which a scan in `direction` ends.
    #[inline]
    pub fn get_end(&self, direction: Direction) -> Bound<&[u8]> {
        if direction == Direction::Forward { self.upper() } else { self.lower() }
    }

    /// Returns a copy in which a scan in `direction` starts at `start`.
    #[inline]
    pub fn with_start(&self, start: Bound<&[u8]>, direction: Direction) -> Self {
        match direction {
            Direction::Forward => Self { lower: start.map(Value::from), upper: self.upper.clone() },
            Direction::Backward => {
                Self { lower: self.lower.clone(), upper: start.map(Value::from) }
            }
        }
    }

    /// Whether a scan in `direction` may continue past the position just below `boundary`.
    pub fn extends_past(&self, boundary: &[u8], direction: Direction) -> bool {
        match (direction, self.lower()) {
            (Direction::Forward, _) => is_within_upper(boundary, self.upper()),
            (_, Bound::Included(lower) | Bound::Excluded(lower)) => lower < boundary,
            (_, Bound::Unbounded) => !boundary.is_empty(),
        }
    }

    /// Whether `key` has not passed the far bound of a scan in `direction`.
    #[inline(always)]
    pub fn includes_until(&self, key: &[u8], direction: Direction) -> bool {
        match direction {
            Direction::Forward => is_within_upper(key, self.upper()),
            Direction::Backward => is_within_lower(key, self.lower()),
        }
    }
}
