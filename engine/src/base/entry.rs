//! Entries, and the result of a point lookup in one memtable or table.

use bytes::Bytes;

use crate::base::envelope::{
    BlobPointer, EXPIRY_BYTES, Envelope, NEVER, Payload, Timestamp, decode_expiry, encode_expiry,
};
use crate::base::key_span::KeySpan;
use crate::base::value::ValueRef;

/// What an entry records about its key. The discriminants are the codes in logs and tables.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[repr(u8)]
pub(crate) enum EntryKind {
    /// The key has a value.
    Value = 0,
    /// The key was deleted.
    Tombstone = 1,
    /// The value bytes are an expiry and the value.
    ExpiringValue = 2,
    /// The value bytes are a [`BlobPointer`]. Only tables have this kind and the next.
    Blob = 3,
    /// The value bytes are an expiry and a [`BlobPointer`].
    ExpiringBlob = 4,
    /// The key is empty, and the value bytes are the encoded [`KeySpan`] that was deleted. Only
    /// batches have this kind.
    RangeTombstone = 5,
}

impl EntryKind {
    /// The kind with `code` whose value bytes are an envelope, if `value_len` is valid for it.
    #[inline]
    pub(crate) fn decode_enveloped(code: u8, value_len: usize) -> Option<Self> {
        let kinds = [Self::ExpiringValue, Self::Blob, Self::ExpiringBlob];
        let kind = kinds.into_iter().find(|&kind| kind as u8 == code)?;
        let payload_len = value_len.checked_sub(kind.expiry_bytes())?;
        (!kind.is_blob() || payload_len == BlobPointer::ENCODED_BYTES).then_some(kind)
    }

    /// Whether the value bytes are more than the plain value.
    #[inline(always)]
    pub(crate) fn has_envelope(self) -> bool {
        !matches!(self, Self::Value | Self::Tombstone | Self::RangeTombstone)
    }

    #[inline(always)]
    pub(crate) fn is_blob(self) -> bool {
        matches!(self, Self::Blob | Self::ExpiringBlob)
    }

    /// The size of the expiry at the start of the value bytes, or 0.
    #[inline(always)]
    pub(crate) fn expiry_bytes(self) -> usize {
        if matches!(self, Self::ExpiringValue | Self::ExpiringBlob) { EXPIRY_BYTES } else { 0 }
    }
}

/// A borrowed key with its kind and value.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Entry<'a> {
    pub key: &'a [u8],
    pub kind: EntryKind,
    /// Empty for a tombstone. See [`Self::envelope`] for the kinds that have one.
    pub value: &'a [u8],
}

impl<'a> Entry<'a> {
    #[inline(always)]
    pub(crate) fn put(key: &'a [u8], value: &'a [u8]) -> Self {
        Self { key, kind: EntryKind::Value, value }
    }

    #[inline(always)]
    pub(crate) fn tombstone(key: &'a [u8]) -> Self {
        Self { key, kind: EntryKind::Tombstone, value: &[] }
    }

    pub(crate) fn range_tombstone(encoded_span: &'a [u8]) -> Self {
        Self { key: &[], kind: EntryKind::RangeTombstone, value: encoded_span }
    }

    /// The keys that a range tombstone deletes. `None` for every other kind.
    #[inline(always)]
    pub(crate) fn deleted_span(&self) -> Option<KeySpan<'a>> {
        if self.kind == EntryKind::RangeTombstone { KeySpan::decode(self.value) } else { None }
    }

    #[inline(always)]
    pub(crate) fn is_tombstone(&self) -> bool {
        self.kind == EntryKind::Tombstone
    }

    /// Encodes `envelope` in the smallest kind that holds it. The entry may borrow `buffer`.
    #[inline]
    pub(crate) fn from_envelope(
        key: &'a [u8],
        Envelope { expiry, payload }: Envelope<&'a [u8]>,
        buffer: &'a mut Vec<u8>,
    ) -> Self {
        let kind = match (payload, expiry < NEVER) {
            (Payload::Inline(value), false) => return Self::put(key, value),
            (Payload::Inline(_), true) => EntryKind::ExpiringValue,
            (Payload::Blob(_), false) => EntryKind::Blob,
            (Payload::Blob(_), true) => EntryKind::ExpiringBlob,
        };
        buffer.clear();
        buffer.extend_from_slice(&encode_expiry(expiry)[..kind.expiry_bytes()]);
        match payload {
            Payload::Inline(value) => buffer.extend_from_slice(value),
            Payload::Blob(pointer) => buffer.extend_from_slice(&pointer.encode()),
        }
        Self { key, kind, value: buffer }
    }

    /// The time from which the entry reads as a tombstone, or [`NEVER`].
    #[inline(always)]
    pub(crate) fn expiry(&self) -> Timestamp {
        let bytes = self.value.first_chunk().filter(|_| self.kind.expiry_bytes() > 0);
        bytes.map_or(NEVER, decode_expiry)
    }

    /// Decodes the value bytes. A tombstone gives an empty value that never expires.
    #[inline]
    pub(crate) fn envelope(&self) -> Envelope<&'a [u8]> {
        let bytes = &self.value[self.kind.expiry_bytes()..];
        let payload = match self.kind.is_blob() {
            true => Payload::Blob(BlobPointer::decode(bytes)),
            false => Payload::Inline(bytes),
        };
        Envelope { expiry: self.expiry(), payload }
    }

    /// The bytes that the entry occupies in a blob file, or 0.
    #[inline]
    pub(crate) fn blob_bytes(&self) -> u64 {
        match self.envelope().payload {
            Payload::Blob(pointer) => pointer.stored_bytes.into(),
            Payload::Inline(_) => 0,
        }
    }
}

/// The result of looking up a key in one memtable or table.
#[derive(Debug, Clone, PartialEq)]
pub(crate) enum LookupResult<'a> {
    /// The source has no entry for the key. An older source may have one.
    NotFound,
    /// The source has a tombstone, which shadows all older sources.
    Deleted,
    Found(ValueRef<'a>),
    /// The entry shadows all older sources, but may have expired or be in a blob file.
    Enveloped(Envelope<Bytes>),
}

impl<'a> LookupResult<'a> {
    /// The result for a stored entry. `owner` is passed to [`ValueRef::borrow_or_share`].
    #[inline(always)]
    pub(crate) fn from_entry(entry: Entry<'a>, owner: Option<&Bytes>) -> Self {
        match entry.kind {
            EntryKind::Value => Self::Found(ValueRef::borrow_or_share(entry.value, owner)),
            EntryKind::Tombstone => Self::Deleted,
            _ => Self::from_enveloped_entry(entry, owner),
        }
    }

    #[inline(never)]
    fn from_enveloped_entry(entry: Entry, owner: Option<&Bytes>) -> Self {
        let Envelope { expiry, payload } = entry.envelope();
        let payload = match payload {
            Payload::Inline(value) => {
                Payload::Inline(ValueRef::borrow_or_share(value, owner).into_bytes())
            }
            Payload::Blob(pointer) => Payload::Blob(pointer),
        };
        Self::Enveloped(Envelope { expiry, payload })
    }

    /// Copies a borrowed value.
    #[inline]
    pub(crate) fn into_owned(self) -> LookupResult<'static> {
        match self {
            Self::NotFound => LookupResult::NotFound,
            Self::Deleted => LookupResult::Deleted,
            Self::Found(value) => LookupResult::Found(ValueRef::Owned(value.into_bytes())),
            Self::Enveloped(envelope) => LookupResult::Enveloped(envelope),
        }
    }
}
