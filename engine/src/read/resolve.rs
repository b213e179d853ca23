//! Turns the newest entry of a key into the result of a read: applies its expiry, and reads its
//! value from a blob file if the caller needs it.

use std::cell::{Cell, OnceCell};

use bytes::Bytes;

use super::view::KeyspaceState;
use crate::base::clock::StoreClock;
use crate::base::entry::{Entry, LookupResult};
use crate::base::envelope::{BlobPointer, Envelope, NEVER, Payload, Timestamp};
use crate::base::error::Result;
use crate::base::value::{Value, ValueRef};
use crate::blob::BlobReader;
use crate::version::KeyspaceVersion;

/// What a point read returns for a stored key.
pub(crate) trait ReadOutput: Sized {
    /// Whether [`Self::from_envelope`] reads a blob file.
    const READS_BLOBS: bool = false;

    fn from_value(value: ValueRef) -> Self;
    fn from_slice(value: &[u8], expiry: Timestamp) -> Self;
    fn from_envelope(envelope: Envelope<Bytes>, version: &KeyspaceVersion) -> Result<Self>;
}

impl ReadOutput for Value {
    const READS_BLOBS: bool = true;

    #[inline(always)]
    fn from_value(value: ValueRef) -> Self {
        Self::from_ref(value)
    }

    #[inline(always)]
    fn from_slice(value: &[u8], _: Timestamp) -> Self {
        value.into()
    }

    fn from_envelope(envelope: Envelope<Bytes>, version: &KeyspaceVersion) -> Result<Self> {
        match envelope.payload {
            Payload::Inline(value) => Ok(value.into()),
            Payload::Blob(pointer) => {
                version.get_blob_reader(pointer)?.get_value(pointer).map(Value::from)
            }
        }
    }
}

/// What is known of a value without reading a blob file.
#[derive(Clone, Copy)]
pub(crate) struct ValueMetadata {
    pub len: usize,
    pub expiry: Timestamp,
}

impl ReadOutput for ValueMetadata {
    #[inline(always)]
    fn from_value(value: ValueRef) -> Self {
        Self { len: value.len(), expiry: NEVER }
    }

    #[inline(always)]
    fn from_slice(value: &[u8], expiry: Timestamp) -> Self {
        Self { len: value.len(), expiry }
    }

    fn from_envelope(envelope: Envelope<Bytes>, _: &KeyspaceVersion) -> Result<Self> {
        Ok(Self { len: envelope.value_len(), expiry: envelope.expiry })
    }
}

/// Resolves all results of one read at the same time.
pub(super) struct Resolver<'a> {
    state: &'a KeyspaceState,
    clock: &'a StoreClock,
    now: OnceCell<Timestamp>,
    blob_bytes: Cell<u64>,
}

impl<'a> Resolver<'a> {
    /// Without `fixed_time`, it reads `clock` at the first entry that has an expiry.
    #[inline(always)]
    pub fn new(
        state: &'a KeyspaceState,
        clock: &'a StoreClock,
        fixed_time: Option<Timestamp>,
    ) -> Self {
        Self {
            state,
            clock,
            now: fixed_time.map_or_else(OnceCell::new, OnceCell::from),
            blob_bytes: Cell::new(0),
        }
    }

    #[inline(always)]
    pub fn resolve<T: ReadOutput>(&self, result: LookupResult) -> Result<Option<T>> {
        match result {
            LookupResult::Found(value) => Ok(Some(T::from_value(value))),
            LookupResult::NotFound | LookupResult::Deleted => Ok(None),
            LookupResult::Enveloped(envelope) => self.resolve_envelope(envelope),
        }
    }

    /// It copies the value only if `T` holds it.
    #[inline(always)]
    pub fn resolve_memtable_entry<T: ReadOutput>(&self, entry: Entry) -> Option<T> {
        let (value, expiry) = (&entry.value[entry.kind.expiry_bytes()..], entry.expiry());
        (!entry.is_tombstone() && !self.has_expired(expiry)).then(|| T::from_slice(value, expiry))
    }

    /// The value in a blob file that [`Self::resolve`] would read for `result`.
    pub fn find_blob<T: ReadOutput>(
        &self,
        result: &LookupResult,
    ) -> Option<(&BlobReader, BlobPointer)> {
        match *result {
            LookupResult::Enveloped(Envelope { payload: Payload::Blob(pointer), expiry })
                if T::READS_BLOBS && !self.has_expired(expiry) =>
            {
                Some((self.state.version.get_blob_reader(pointer).ok()?, pointer))
            }
            _ => None,
        }
    }

    /// Returns the length of the values read from blob files since the last call.
    pub fn take_blob_bytes(&self) -> u64 {
        self.blob_bytes.take()
    }

    #[inline(always)]
    fn has_expired(&self, expiry: Timestamp) -> bool {
        expiry < NEVER && expiry <= *self.now.get_or_init(|| self.clock.now())
    }

    #[inline(never)]
    fn resolve_envelope<T: ReadOutput>(&self, envelope: Envelope<Bytes>) -> Result<Option<T>> {
        if self.has_expired(envelope.expiry) {
            return Ok(None);
        }
        if T::READS_BLOBS
            && let Payload::Blob(pointer) = envelope.payload
        {
            self.blob_bytes.update(|bytes| bytes + u64::from(pointer.value_bytes));
        }
        T::from_envelope(envelope, &self.state.version).map(Some)
    }
}
