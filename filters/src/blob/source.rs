//! Random access to a serialized filter.

use std::io;
use std::ops::Range;

use crate::Error;

/// A serialized filter that is read in parts. Anything that holds its bytes implements it.
pub trait BlobReader {
    /// The length of the blob.
    fn blob_bytes(&self) -> u64;

    /// Fills `buffer` with the bytes from `offset` on.
    ///
    /// # Errors
    /// If they cannot be read.
    fn read_exact_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()>;
}

impl<T: AsRef<[u8]> + ?Sized> BlobReader for T {
    fn blob_bytes(&self) -> u64 {
        self.as_ref().len() as u64
    }

    fn read_exact_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        io::Read::read_exact(&mut self.as_ref().get(offset as usize..).unwrap_or_default(), buffer)
    }
}

pub(crate) fn read_range(
    blob: &(impl BlobReader + ?Sized),
    range: Range<u64>,
) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; (range.end - range.start) as usize];
    blob.read_exact_at(&mut bytes, range.start).map(|()| bytes)
}

/// Why a filter could not be read.
#[derive(Debug, thiserror::Error)]
pub enum LoadError {
    /// The source failed. A manager unloads the filter, and tries again at its next rebalance.
    #[error(transparent)]
    Read(#[from] io::Error),
    /// The blob is corrupt or is not the registered one. A manager keeps the filter unloaded until it
    /// is replaced.
    #[error(transparent)]
    Corrupt(#[from] Error),
}
