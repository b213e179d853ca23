//! The value bytes of an entry that expires or is stored in a blob file.
//!
//! They are an expiry, if the kind has one, followed by the value or by a [`BlobPointer`].

use bytemuck::{Pod, Zeroable};

/// Milliseconds since the Unix epoch.
pub(crate) type Timestamp = u64;

/// The size of an encoded expiry, which reaches the year 10889.
pub(crate) const EXPIRY_BYTES: usize = 6;
/// The greatest expiry, which no clock reaches.
pub(crate) const NEVER: Timestamp = (1 << (8 * EXPIRY_BYTES)) - 1;

#[inline]
pub(crate) fn encode_expiry(expiry: Timestamp) -> [u8; EXPIRY_BYTES] {
    let [bytes @ .., _, _] = expiry.min(NEVER).to_le_bytes();
    bytes
}

#[inline]
pub(crate) fn decode_expiry(bytes: &[u8; EXPIRY_BYTES]) -> Timestamp {
    let mut padded = [0; 8];
    padded[..EXPIRY_BYTES].copy_from_slice(bytes);
    u64::from_le_bytes(padded)
}

/// The location of a value in a blob file.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct BlobPointer {
    pub file_number: u64,
    pub offset: u32,
    /// Less than `value_bytes` if the value is compressed.
    pub stored_bytes: u32,
    pub value_bytes: u32,
    /// The CRC-32 of the stored bytes.
    pub checksum: u32,
}

impl BlobPointer {
    pub const ENCODED_BYTES: usize = size_of::<Self>();

    pub fn encode(self) -> [u8; Self::ENCODED_BYTES] {
        bytemuck::cast(self.to_little_endian())
    }

    /// `bytes` must have a length of [`Self::ENCODED_BYTES`].
    #[inline]
    pub fn decode(bytes: &[u8]) -> Self {
        bytemuck::pod_read_unaligned::<Self>(bytes).to_little_endian()
    }

    #[inline]
    fn to_little_endian(self) -> Self {
        Self {
            file_number: self.file_number.to_le(),
            offset: self.offset.to_le(),
            stored_bytes: self.stored_bytes.to_le(),
            value_bytes: self.value_bytes.to_le(),
            checksum: self.checksum.to_le(),
        }
    }
}

/// A value, or its location.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Payload<V> {
    Inline(V),
    Blob(BlobPointer),
}

/// The decoded value bytes of an entry that is not a tombstone.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Envelope<V> {
    /// The first time at which the entry reads as a tombstone, or [`NEVER`].
    pub expiry: Timestamp,
    pub payload: Payload<V>,
}

impl<V: AsRef<[u8]>> Envelope<V> {
    /// The length of the value, wherever it is stored.
    #[inline]
    pub fn value_len(&self) -> usize {
        match &self.payload {
            Payload::Inline(value) => value.as_ref().len(),
            Payload::Blob(pointer) => pointer.value_bytes as usize,
        }
    }
}
