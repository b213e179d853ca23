//! File system abstraction for all I/O. Tests inject errors and loss of unsynced data through it.

pub(crate) mod block_cache;
pub(crate) mod chunked_writer;
pub(crate) mod directory;
pub(crate) mod document;
pub(crate) mod file_name;
pub(crate) mod file_pool;
pub(crate) mod immutable_file;
mod map_quota;
mod os;
mod os_directory;
mod os_file;
pub(crate) mod reserve;

pub use bytes::Bytes;
pub use os::OsFileSystem;

pub use crate::base::file_system::{
    Access, DiskSpace, FileSystem, ReadableFile, Release, WritableFile,
};
