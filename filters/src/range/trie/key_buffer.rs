//! The truncated keys of a build, front-coded, so that a build can read them several times.

use crate::key::common_prefix_bytes;

/// Each distinct key is its shared length, its suffix length and its suffix.
pub(in crate::range) struct KeyBuffer {
    max_key_bytes: u8,
    records: Vec<u8>,
    last_key: Vec<u8>,
    key_count: usize,
    longest_key_bytes: u8,
}

impl KeyBuffer {
    pub fn new(max_key_bytes: u8) -> Self {
        Self {
            max_key_bytes,
            records: Vec::new(),
            last_key: Vec::new(),
            key_count: 0,
            longest_key_bytes: 0,
        }
    }

    /// Keys must be in ascending order.
    pub fn add_key(&mut self, key: &[u8]) {
        let key = &key[..key.len().min(self.max_key_bytes.into())];
        let shared_bytes = common_prefix_bytes(key, &self.last_key);
        let suffix = &key[shared_bytes..];
        if suffix.is_empty() && self.key_count > 0 {
            return;
        }
        self.records.extend([shared_bytes as u8, suffix.len() as u8]);
        self.records.extend_from_slice(suffix);
        key.clone_into(&mut self.last_key);
        self.key_count += 1;
        self.longest_key_bytes = self.longest_key_bytes.max(key.len() as u8);
    }

    pub fn key_count(&self) -> usize {
        self.key_count
    }

    pub fn longest_key_bytes(&self) -> u8 {
        self.longest_key_bytes
    }

    pub fn memory_bytes(&self) -> u64 {
        self.records.capacity() as u64
    }

    pub(super) fn create_cursor(&self) -> KeyCursor<'_> {
        KeyCursor { records: &self.records, key: Vec::new() }
    }
}

pub(super) struct KeyCursor<'a> {
    records: &'a [u8],
    key: Vec<u8>,
}

impl KeyCursor<'_> {
    /// Moves to the next key, and returns how many bytes it shares with the previous one.
    pub fn advance(&mut self) -> Option<usize> {
        let (&[shared_bytes, suffix_bytes], rest) = self.records.split_first_chunk()?;
        let (suffix, records) = rest.split_at(suffix_bytes.into());
        self.records = records;
        self.key.truncate(shared_bytes.into());
        self.key.extend_from_slice(suffix);
        Some(shared_bytes.into())
    }

    pub fn key(&self) -> &[u8] {
        &self.key
    }

    pub fn next_shared_bytes(&self) -> usize {
        self.records.first().map_or(0, |&bytes| bytes.into())
    }
}
