//! The error type of the store.

use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::held_locks::describe_holder;

/// The result of every fallible call of the store.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call failed.
#[derive(Debug, Clone, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant's message explains its fields")]
pub enum Error {
    /// The file system refused or failed an operation.
    #[error("cannot {action} {}: {cause}", path.display())]
    Io { action: &'static str, path: PathBuf, cause: Arc<io::Error> },
    /// A file does not hold what was written to it.
    #[error("{} is corrupt at offset {offset}: {reason}", path.display())]
    Corrupt { path: PathBuf, offset: u64, reason: String },
    /// A file was written by a later release.
    #[error("{} has format version {found}, newer than this release's {supported}: upgrade Tamis", path.display())]
    NewerFormat { path: PathBuf, found: u32, supported: u32 },
    /// Another writer has the store open. The message says if that writer is in this process.
    #[error("{} is locked by {}", path.display(), describe_holder(path))]
    Locked { path: PathBuf },
    /// There is no store at the path, and none was to be created.
    #[error("there is no store at {}", path.display())]
    NoStore { path: PathBuf },
    /// The directory holds files that are not a store's.
    #[error("{} is not a Tamis store and is not empty: it holds {found:?}", path.display())]
    NotAStore { path: PathBuf, found: String },
    /// The directory holds a store's data but not the manifest that accounts for it.
    #[error("{} holds tables or logs but no manifest: restore it, or salvage the store", path.display())]
    MissingManifest { path: PathBuf },
    /// A key, value or batch is above its limit. Nothing was written.
    #[error("the {what} has {bytes} bytes, above the limit of {limit}")]
    TooLarge { what: &'static str, bytes: u64, limit: u64 },
    /// An option or argument cannot be used.
    #[error("{0}")]
    InvalidArgument(String),
    /// The keyspace does not exist, or was dropped.
    #[error("there is no keyspace named {0:?}")]
    NoKeyspace(String),
    /// Something that a transaction read was changed before it committed. Nothing was written.
    #[error("the transaction conflicts with a later write: retry it")]
    Conflict,
    /// The store was opened read-only.
    #[error("the store is open read-only")]
    ReadOnly,
    /// The store was closed through another handle.
    #[error("the store is closed")]
    Closed,
    /// The handle was inherited across `fork`. It can only read in the child process.
    #[error("the store was opened by a parent process: open it again after the fork")]
    Forked,
    /// An earlier sync failed, or a write, flush or compaction did for a reason other than a lack of
    /// space or of file descriptors. Reads still work.
    #[error("the store refuses writes until it is reopened, because: {0}")]
    Halted(Box<Error>),
    /// A background thread could not start, or a write or a background task panicked.
    #[error("background work failed: {0}")]
    Background(String),
}

impl Error {
    pub(crate) fn corrupt(path: &Path, offset: u64, reason: impl Into<String>) -> Self {
        Self::Corrupt { path: path.to_owned(), offset, reason: reason.into() }
    }

    pub(crate) fn is_missing_file(&self) -> bool {
        self.io_kind() == Some(io::ErrorKind::NotFound)
    }

    /// The cause of a failed operation that can be retried, which a sync cannot.
    fn get_retryable_cause(&self) -> Option<&io::Error> {
        match self {
            Self::Io { action, cause, .. } if *action != "sync" => Some(cause),
            _ => None,
        }
    }

    pub(crate) fn is_out_of_space(&self) -> bool {
        use io::ErrorKind::{QuotaExceeded, StorageFull};
        self.get_retryable_cause()
            .is_some_and(|cause| matches!(cause.kind(), StorageFull | QuotaExceeded))
    }

    /// Whether an operation lacked disk space or a file descriptor, so that it may succeed later.
    pub(crate) fn is_resource_exhaustion(&self) -> bool {
        let code = self.get_retryable_cause().and_then(io::Error::raw_os_error);
        self.is_out_of_space() || matches!(code, Some(libc::EMFILE | libc::ENFILE))
    }

    /// For optional work: turns [`Self::is_resource_exhaustion`] into success.
    pub(crate) fn ignore_exhaustion(self) -> Result<()> {
        if self.is_resource_exhaustion() { Ok(()) } else { Err(self) }
    }

    /// The kind of the file system's error, if this is one.
    pub fn io_kind(&self) -> Option<io::ErrorKind> {
        match self {
            Self::Io { cause, .. } => Some(cause.kind()),
            Self::Halted(cause) => cause.io_kind(),
            _ => None,
        }
    }
}

/// Turns a "file not found" error into `None`.
pub(crate) fn ignore_missing<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if error.is_missing_file() => Ok(None),
        other => other.map(Some),
    }
}

/// Runs `code` and converts a panic into its message.
pub(crate) fn catch_panic<T>(code: impl FnOnce() -> T) -> Result<T, String> {
    catch_unwind(AssertUnwindSafe(code)).map_err(|panic| {
        let message = panic.downcast_ref::<String>().map(String::as_str);
        let message = message.or(panic.downcast_ref::<&str>().copied());
        format!("panicked: {}", message.unwrap_or("no message"))
    })
}

/// Names the action and the file of a failed I/O call.
pub(crate) trait IoContext<T> {
    fn with_io_context(self, action: &'static str, path: &Path) -> Result<T>;
}

impl<T> IoContext<T> for io::Result<T> {
    #[inline]
    fn with_io_context(self, action: &'static str, path: &Path) -> Result<T> {
        self.map_err(|cause| Error::Io { action, path: path.to_owned(), cause: Arc::new(cause) })
    }
}
