//! The end of a blob file.

use std::path::Path;

use bytes::{Buf, BufMut};

use crate::base::error::{Error, Result};

const MAGIC: &[u8; 8] = b"TamisBlb";
const FORMAT_VERSION: u32 = 1;
/// The identity, the data checksum, the version, a checksum of those three, and the magic number.
pub(super) const FOOTER_BYTES: usize = 8 + 4 + 4 + 4 + 8;
const CHECKSUM_OFFSET: usize = 16;

#[derive(Debug, Clone, Copy)]
pub(super) struct BlobFooter {
    pub identity: u64,
    /// The CRC-32 of all bytes before the footer.
    pub data_checksum: u32,
}

impl BlobFooter {
    pub fn encode(self) -> Vec<u8> {
        let mut out = Vec::with_capacity(FOOTER_BYTES);
        out.put_u64_le(self.identity);
        out.put_u32_le(self.data_checksum);
        out.put_u32_le(FORMAT_VERSION);
        out.put_u32_le(crc32fast::hash(&out));
        out.put_slice(MAGIC);
        out
    }

    /// Decodes `bytes`, which were read at `offset` of the file at `path`.
    pub fn decode(bytes: &[u8], path: &Path, offset: u64) -> Result<Self> {
        if bytes.len() != FOOTER_BYTES || !bytes.ends_with(MAGIC) {
            return Err(Error::corrupt(path, offset, "missing blob footer"));
        }
        let (mut fields, mut rest) = bytes.split_at(CHECKSUM_OFFSET);
        if crc32fast::hash(fields) != rest.get_u32_le() {
            return Err(Error::corrupt(path, offset, "blob footer checksum mismatch"));
        }
        let footer = Self { identity: fields.get_u64_le(), data_checksum: fields.get_u32_le() };
        match fields.get_u32_le() {
            ..=FORMAT_VERSION => Ok(footer),
            found => {
                Err(Error::NewerFormat { path: path.to_owned(), found, supported: FORMAT_VERSION })
            }
        }
    }
}
