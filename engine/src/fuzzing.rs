//! Entry points for the fuzz targets in `tests/fuzz`. Each builds a file with valid checksums, so
//! that the fuzzer's input reaches the decoders behind checksum verification.

pub use crate::base::fuzz::{Edit, apply};
pub use crate::blob::fuzz::read_forged_blob_file;
pub use crate::table::fuzz::read_forged_table;
pub use crate::version::range_tombstones::read_forged_range_tombstones;
pub use crate::wal::fuzz::{read_forged_batch, read_forged_log};
