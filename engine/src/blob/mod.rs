//! Blob files, which hold large values apart from their keys. `docs/format-blob.md` specifies the
//! format.
//!
//! A file is the stored values back to back, and a footer. A value's length and checksum are in the
//! table entry that points to it.

mod footer;
#[cfg(fuzzing)]
pub(crate) mod fuzz;
mod reader;
#[cfg(test)]
mod tests;
mod writer;

pub(crate) use reader::{BlobReader, get_cached_read_time};
pub(crate) use writer::BlobWriter;
