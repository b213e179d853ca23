//! Which tables and logs make up the store: in memory as a [`Version`], on disk as the manifest.

pub(crate) mod blob_file;
mod catch_up;
pub(crate) mod edit;
pub(crate) mod keyspace_map;
pub(crate) mod manifest;
pub(crate) mod manifest_file;
pub(crate) mod obsolete_files;
pub(crate) mod range_tombstones;
pub(crate) mod recovery;
pub(crate) mod run;
pub(crate) mod run_cursor;
pub(crate) mod settings;
pub(crate) mod state;
pub(crate) mod table_file;
mod table_ranges;
pub(crate) mod table_store;
pub(crate) mod value_separator;
pub(crate) mod version_set;

pub(crate) use state::{KeyspaceVersion, Version};
