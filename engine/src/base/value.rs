//! The owned byte string that reads return.

use std::borrow::Borrow;
use std::cmp::Ordering;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::ops::Deref;

use bytes::Bytes;

const MAX_INLINE_BYTES: usize = 128;

/// Values up to this size are copied. Copying is cheaper than updating a reference count that all
/// readers of a table share, and it does not keep the file mapped.
pub(crate) const MAX_COPIED_BYTES: usize = 4096;

/// An owned key or value. It compares, hashes and dereferences as a byte slice.
///
/// Up to 128 bytes are stored inline, with no allocation. A value above 4 KiB may reference the
/// memory map of its table, whose disk space is then freed only after the value is dropped.
///
/// ```
/// let value = tamis::Value::from(&b"flour"[..]);
/// assert_eq!(value, "flour");
/// assert_eq!(value.len(), 5);
/// ```
#[derive(Clone)]
pub struct Value(Repr);

#[derive(Clone)]
enum Repr {
    Inline { len: u8, bytes: InlineBytes },
    Shared(Bytes),
}

/// Aligned, so that each move of a value loads the same words that the previous one stored.
/// Otherwise every move waits for the stores to retire.
#[derive(Clone)]
#[repr(align(8))]
struct InlineBytes([u8; MAX_INLINE_BYTES]);

/// A value that a lookup has found. It is much smaller than a [`Value`], which is built once from it.
#[derive(Debug, Clone)]
pub(crate) enum ValueRef<'a> {
    Borrowed(&'a [u8]),
    Owned(Bytes),
}

impl<'a> ValueRef<'a> {
    /// Borrows `bytes`, or shares `owner`, which contains them, if they exceed [`MAX_COPIED_BYTES`].
    #[inline(always)]
    pub fn borrow_or_share(bytes: &'a [u8], owner: Option<&Bytes>) -> Self {
        match owner.filter(|_| bytes.len() > MAX_COPIED_BYTES) {
            Some(owner) => Self::Owned(owner.slice_ref(bytes)),
            None => Self::Borrowed(bytes),
        }
    }

    /// Copies borrowed bytes.
    #[inline]
    pub fn into_bytes(self) -> Bytes {
        match self {
            Self::Borrowed(bytes) => Bytes::copy_from_slice(bytes),
            Self::Owned(bytes) => bytes,
        }
    }
}

impl<'a> From<&'a [u8]> for ValueRef<'a> {
    fn from(bytes: &'a [u8]) -> Self {
        Self::Borrowed(bytes)
    }
}

impl Deref for ValueRef<'_> {
    type Target = [u8];

    #[inline(always)]
    fn deref(&self) -> &[u8] {
        match self {
            Self::Borrowed(bytes) => bytes,
            Self::Owned(bytes) => bytes,
        }
    }
}

impl PartialEq for ValueRef<'_> {
    fn eq(&self, other: &Self) -> bool {
        **self == **other
    }
}

impl Value {
    #[inline(always)]
    pub(crate) fn from_ref(value: ValueRef) -> Self {
        match value {
            ValueRef::Borrowed(bytes) => bytes.into(),
            ValueRef::Owned(bytes) => bytes.into(),
        }
    }
}

impl From<&[u8]> for Value {
    #[inline(always)]
    fn from(source: &[u8]) -> Self {
        if source.len() > MAX_INLINE_BYTES {
            return Self(Repr::Shared(Bytes::copy_from_slice(source)));
        }
        let mut bytes = InlineBytes([0; MAX_INLINE_BYTES]);
        bytes.0[..source.len()].copy_from_slice(source);
        Self(Repr::Inline { len: source.len() as u8, bytes })
    }
}

impl From<&str> for Value {
    fn from(text: &str) -> Self {
        text.as_bytes().into()
    }
}

impl From<Vec<u8>> for Value {
    fn from(bytes: Vec<u8>) -> Self {
        Bytes::from(bytes).into()
    }
}

impl From<Bytes> for Value {
    #[inline]
    fn from(bytes: Bytes) -> Self {
        Self(Repr::Shared(bytes))
    }
}

impl From<Value> for Vec<u8> {
    fn from(value: Value) -> Self {
        match value.0 {
            Repr::Inline { .. } => value.to_vec(),
            Repr::Shared(bytes) => bytes.into(),
        }
    }
}

impl Deref for Value {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        match &self.0 {
            Repr::Inline { len, bytes } => &bytes.0[..usize::from(*len)],
            Repr::Shared(bytes) => bytes,
        }
    }
}

impl AsRef<[u8]> for Value {
    #[inline]
    fn as_ref(&self) -> &[u8] {
        self
    }
}

impl Borrow<[u8]> for Value {
    #[inline]
    fn borrow(&self) -> &[u8] {
        self
    }
}

impl fmt::Debug for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "b\"{}\"", self.escape_ascii())
    }
}

impl<T: AsRef<[u8]> + ?Sized> PartialEq<T> for Value {
    #[inline]
    fn eq(&self, other: &T) -> bool {
        **self == *other.as_ref()
    }
}

impl Eq for Value {}

impl PartialOrd for Value {
    #[inline]
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Ord for Value {
    #[inline]
    fn cmp(&self, other: &Self) -> Ordering {
        (**self).cmp(other)
    }
}

impl Hash for Value {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (**self).hash(state);
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn inline_and_shared_values_behave_as_byte_slices() {
        assert_eq!(size_of::<Value>(), 136);
        for len in [0, 1, MAX_INLINE_BYTES, MAX_INLINE_BYTES + 1, 5000] {
            let bytes: Vec<u8> = (0..len).map(|i| i as u8).collect();
            let value = Value::from(&bytes[..]);
            assert_eq!(value, bytes);
            assert_eq!(value, Value::from(Bytes::from(bytes.clone())));
            assert!(value.cmp(&Value::from(&[1][..])).is_lt());
            assert!(HashSet::from([value.clone()]).contains(&bytes[..]));
            assert_eq!(Vec::from(value), bytes);
        }
        assert_eq!(format!("{:?}", Value::from(&b"a\n\xff"[..])), r#"b"a\n\xff""#);
    }
}
