//! The bounds of a query, and the key lengths that determine which keys can be adjacent to a bound.

use std::ops::Bound;

use serde::{Deserialize, Serialize};

/// The lower and the upper bound of a range of keys.
pub type KeyBounds<'a> = (Bound<&'a [u8]>, Bound<&'a [u8]>);

/// How the upper key of a [`RangeQuery`] limits it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum UpperKind {
    Included,
    Excluded,
    /// Every key that starts with the upper key is included.
    Prefix,
}

/// A range with a key at each end. No lower bound is the empty key, and no upper bound is the empty
/// prefix.
#[derive(Clone, Copy)]
pub(super) struct RangeQuery<'a> {
    pub lower: &'a [u8],
    pub is_lower_excluded: bool,
    pub upper: &'a [u8],
    pub upper_kind: UpperKind,
}

impl<'a> RangeQuery<'a> {
    #[inline(always)]
    pub fn from_bounds((lower, upper): KeyBounds<'a>) -> Self {
        let (lower, is_lower_excluded) = match lower {
            Bound::Included(key) => (key, false),
            Bound::Excluded(key) => (key, true),
            Bound::Unbounded => (&[][..], false),
        };
        let (upper, upper_kind) = match upper {
            Bound::Included(key) => (key, UpperKind::Included),
            Bound::Excluded(key) => (key, UpperKind::Excluded),
            Bound::Unbounded => (&[][..], UpperKind::Prefix),
        };
        Self { lower, is_lower_excluded, upper, upper_kind }
    }

    pub fn from_prefix(prefix: &'a [u8]) -> Self {
        Self {
            lower: prefix,
            is_lower_excluded: false,
            upper: prefix,
            upper_kind: UpperKind::Prefix,
        }
    }

    pub fn starts_after(&self, key: &[u8]) -> bool {
        if self.is_lower_excluded { key <= self.lower } else { key < self.lower }
    }

    pub fn ends_before(&self, key: &[u8]) -> bool {
        match self.upper_kind {
            UpperKind::Included => key > self.upper,
            UpperKind::Excluded => key >= self.upper,
            UpperKind::Prefix => key > self.upper && !key.starts_with(self.upper),
        }
    }

    /// Whether the bounds are reversed, or are equal with one of them excluded.
    pub fn is_empty(&self) -> bool {
        self.ends_before(self.lower)
            || self.upper_kind == UpperKind::Included && self.starts_after(self.upper)
    }
}

/// The lengths of the shortest and the longest stored key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct KeyLengths {
    pub min_bytes: u64,
    pub max_bytes: u64,
}

impl KeyLengths {
    pub const NO_KEYS: Self = Self { min_bytes: u64::MAX, max_bytes: 0 };

    pub fn including(self, key: &[u8]) -> Self {
        let key_bytes = key.len() as u64;
        Self { min_bytes: self.min_bytes.min(key_bytes), max_bytes: self.max_bytes.max(key_bytes) }
    }
}
