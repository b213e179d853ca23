//! The expiring writes of a batch. A time to live becomes an expiry when the batch is written.

use std::time::{Duration, SystemTime};

use super::batch::{Batch, IMPLICIT_KEYSPACE_ID, decode_operations};
use crate::base::clock::{to_timestamp, to_ttl_millis};
use crate::base::entry::{Entry, EntryKind};
use crate::base::envelope::{Timestamp, decode_expiry, encode_expiry};

/// When a write expires.
#[derive(Clone, Copy)]
pub(crate) enum Lifetime {
    /// This many milliseconds after the batch is written.
    Relative(u64),
    Absolute(Timestamp),
}

impl From<Duration> for Lifetime {
    fn from(ttl: Duration) -> Self {
        Self::Relative(to_ttl_millis(ttl))
    }
}

impl From<SystemTime> for Lifetime {
    fn from(expiry: SystemTime) -> Self {
        Self::Absolute(to_timestamp(expiry))
    }
}

impl Batch {
    /// Stores `value` under `key` until `ttl` after the batch is written. That replaces the
    /// keyspace's default, and [`Duration::MAX`] means that it never expires.
    pub fn put_with_ttl(&mut self, key: impl AsRef<[u8]>, value: impl AsRef<[u8]>, ttl: Duration) {
        self.push_expiring(IMPLICIT_KEYSPACE_ID, key.as_ref(), value.as_ref(), ttl.into());
    }

    /// Stores `value` under `key` until the time `expiry`. A time in the past deletes the key.
    pub fn put_with_expiry(
        &mut self,
        key: impl AsRef<[u8]>,
        value: impl AsRef<[u8]>,
        expiry: SystemTime,
    ) {
        self.push_expiring(IMPLICIT_KEYSPACE_ID, key.as_ref(), value.as_ref(), expiry.into());
    }

    #[inline]
    pub(crate) fn push_expiring(
        &mut self,
        keyspace_id: u32,
        key: &[u8],
        value: &[u8],
        lifetime: Lifetime,
    ) {
        let (Lifetime::Relative(millis) | Lifetime::Absolute(millis)) = lifetime;
        let (kind, expiry) = (EntryKind::ExpiringValue, encode_expiry(millis));
        if self.push_parts(keyspace_id, key, kind, [&expiry, value])
            && let Lifetime::Relative(_) = lifetime
        {
            self.ttl_offsets.push(self.payload.len() - value.len() - expiry.len());
        }
    }

    /// Whether [`Self::resolve_ttls`] is needed even without a default time to live.
    #[inline]
    pub(crate) fn has_ttls(&self) -> bool {
        !self.ttl_offsets.is_empty()
    }

    /// Turns each time to live into an expiry, counted from `now`.
    pub(crate) fn resolve_ttls(&mut self, now: Timestamp) {
        for offset in self.ttl_offsets.drain(..) {
            if let Some(field) = self.payload[offset..].first_chunk_mut() {
                *field = encode_expiry(now + decode_expiry(field));
            }
        }
    }

    /// Gives each plain put the expiry that `get_expiry` returns for its keyspace id, if any.
    pub(crate) fn apply_default_expiry(&mut self, get_expiry: impl Fn(u32) -> Option<Timestamp>) {
        for (keyspace_id, entry) in decode_operations(&self.take_payload()) {
            let Entry { key, kind, value } = entry;
            match get_expiry(keyspace_id).filter(|_| kind == EntryKind::Value) {
                Some(time) => self.push_expiring(keyspace_id, key, value, Lifetime::Absolute(time)),
                None => self.push(keyspace_id, entry),
            }
        }
    }
}
