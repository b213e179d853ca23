//! A table's keyspace and recency, for recovery when the manifest does not list the table.

use std::sync::Arc;

use bytes::{Buf, BufMut};

#[derive(Debug, Clone, Default)]
pub(crate) struct RecoveryMetadata {
    pub keyspace_id: u32,
    pub keyspace_name: Arc<str>,
    /// If two tables contain the same key, the one with the greater recency has the newer entry.
    pub recency: u64,
}

impl RecoveryMetadata {
    pub(super) fn encode(&self) -> Vec<u8> {
        let mut out = Vec::new();
        out.put_u32_le(self.keyspace_id);
        out.put_u64_le(self.recency);
        out.put_slice(self.keyspace_name.as_bytes());
        out
    }

    pub(super) fn decode(mut bytes: &[u8]) -> Option<Self> {
        let (keyspace_id, recency) = (bytes.try_get_u32_le().ok()?, bytes.try_get_u64_le().ok()?);
        Some(Self { keyspace_id, recency, keyspace_name: str::from_utf8(bytes).ok()?.into() })
    }
}
