//! The framing and verification of the blocks in a table's file.

use std::ops::Range;

use bytes::Bytes;

use super::block::{self, CHECKSUM_BYTES, LENGTH_BYTES};
use crate::base::error::{Error, Result};
use crate::fs::Access;
use crate::fs::immutable_file::{ImmutableFile, choose_access};

/// The offset and length of one or more consecutive blocks.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Span {
    pub(super) offset: usize,
    pub(super) len: usize,
}

impl Span {
    #[inline]
    pub(super) fn from_offsets(start: u32, end: u32) -> Self {
        Self { offset: start as usize, len: end.wrapping_sub(start) as usize }
    }

    /// The access pattern for reading only this span.
    #[inline]
    pub(super) fn access(self) -> Access {
        choose_access(self.len)
    }

    #[inline]
    pub(super) fn end(self) -> usize {
        self.offset + self.len
    }

    #[inline]
    pub(super) fn range(self) -> Range<usize> {
        self.offset..self.end()
    }
}

/// What all readers of one table share.
pub(super) struct BlockFile {
    pub file: ImmutableFile,
    pub identity: u64,
    /// The end of the blocks of entries, where the index blocks start.
    pub data_bytes: usize,
    /// The bytes of a block before its body. Format 1 has no length there.
    pub frame_bytes: usize,
}

impl BlockFile {
    /// Returns the first block of `bytes`, which are a span's from `offset` on. Its length is
    /// verified only with the block.
    #[inline]
    pub fn find_first_block(&self, offset: usize, bytes: &[u8]) -> Result<Span> {
        let field = bytes.get(CHECKSUM_BYTES..self.frame_bytes).and_then(<[u8]>::first_chunk);
        match usize::from(field.map_or(0, |field: &[u8; LENGTH_BYTES]| u16::from_le_bytes(*field)))
        {
            0 => Ok(Span { offset, len: bytes.len() }),
            len if len <= bytes.len() => Ok(Span { offset, len }),
            len => Err(self.malformed_block_error(Span { offset, len })),
        }
    }

    /// Verifies the checksum of the block `bytes` at `offset`, and returns its body.
    #[inline(always)]
    pub fn verify_block<'a>(&self, offset: usize, bytes: &'a [u8]) -> Result<&'a [u8]> {
        let block = Span { offset, len: bytes.len() };
        let parts = bytes.split_first_chunk().zip(bytes.get(self.frame_bytes..));
        let ((expected, covered), body) = parts.ok_or_else(|| self.malformed_block_error(block))?;
        let mut hasher = block::create_hasher(self.identity, offset as u64);
        hasher.update(covered);
        match (u32::from_le_bytes(*expected), hasher.finalize()) {
            (expected, found) if found == expected => Ok(body),
            (expected, found) => Err(self.checksum_error(block, expected, found)),
        }
    }

    /// Reads `span` through the block cache, with all its blocks verified.
    pub fn read_verified_span(&self, span: Span) -> Result<Bytes> {
        self.file.read_cached_range(span.range(), |bytes| {
            let mut start = 0;
            while start < bytes.len() {
                let block = self.find_first_block(span.offset + start, &bytes[start..])?;
                self.verify_block(block.offset, &bytes[start..][..block.len])?;
                start += block.len;
            }
            Ok(())
        })
    }

    #[cold]
    pub fn malformed_block_error(&self, block: Span) -> Error {
        self.corruption_error(block, format!("malformed block of {} bytes", block.len))
    }

    #[cold]
    fn checksum_error(&self, block: Span, expected: u32, found: u32) -> Error {
        let reason = format!("block checksum mismatch: expected {expected:#x}, found {found:#x}");
        self.corruption_error(block, reason)
    }

    #[cold]
    pub fn corruption_error(&self, block: Span, reason: String) -> Error {
        Error::corrupt(self.file.path(), block.offset as u64, reason)
    }
}
