//! The block compression setting.

use serde::{Deserialize, Serialize};

/// The block compression of new tables. Existing tables are readable under either setting.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Compression {
    /// Small uncompressed blocks that are read without copying, for the fastest lookups.
    #[default]
    None,
    /// Larger blocks compressed with LZ4. Each lookup decompresses one.
    Lz4,
}
