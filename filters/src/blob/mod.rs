//! A filter as bytes: a preamble, the stages, and a header that binds them to one router.

mod header;
mod outline;
mod reader;
mod source;
mod stages;
mod writer;

pub(crate) use header::{
    ModelRecord, RouterRecord, TestVector, append_encoded, test_vector_stride,
};
pub use outline::FilterOutline;
pub use reader::StoredFilter;
pub(crate) use source::read_range;
pub use source::{BlobReader, LoadError};
pub(crate) use stages::{StageDirectory, StageLocation};
pub(crate) use writer::BlobWriter;
