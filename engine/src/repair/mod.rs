//! Finds corruption, and copies what is still readable. Nothing here changes the store that it reads.

mod blob_values;
mod inventory;
mod salvage;
mod verify;

use std::path::PathBuf;

pub use salvage::{Doubt, Salvage, salvage};
use serde::Serialize;
pub use verify::{Verification, verify};

/// A file that is missing, cannot be read, or does not hold what was written to it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Damage {
    /// The file.
    pub path: PathBuf,
    /// A complete message, with the file and where known the offset.
    pub cause: String,
}
