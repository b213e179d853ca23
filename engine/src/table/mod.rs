//! Immutable sorted files with one entry per key. `docs/format-table.md` specifies the format.

mod block;
mod block_builder;
mod block_file;
mod block_reader;
mod compression;
mod cursor;
#[cfg(fuzzing)]
pub(crate) mod fuzz;
mod index;
mod index_block;
mod interpolation_index;
mod lz4_decoder;
mod open_table;
mod properties;
mod reader;
mod recovery_metadata;
mod sample;
mod sections;
mod seek;
mod span_cursor;
#[cfg(test)]
mod tests;
mod verify;
mod writer;

pub(crate) use block_file::Span;
pub(crate) use cursor::TableCursor;
pub(crate) use index::IndexDetail;
pub(crate) use open_table::Table;
pub(crate) use reader::TableReader;
pub(crate) use recovery_metadata::RecoveryMetadata;
pub(crate) use seek::TableSeek;
pub(crate) use writer::TableWriter;
