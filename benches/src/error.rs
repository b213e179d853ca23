//! Error type shared by all experiments.

/// The result of an experiment.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// An error that aborts an experiment.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A setting is out of range, or the input is empty.
    #[error("{0}")]
    InvalidSettings(String),
    /// The allocator rejected a cell.
    #[error(transparent)]
    Allocator(#[from] tamis_allocator::Error),
    /// A filter could not be loaded.
    #[error(transparent)]
    Filter(#[from] tamis_filters::Error),
    /// A range filter could not be loaded.
    #[error(transparent)]
    FilterLoad(#[from] tamis_filters::LoadError),
    /// A store operation failed.
    #[error(transparent)]
    Store(#[from] tamis::Error),
    /// I/O on a temporary file or directory failed.
    #[error("I/O error on a temporary file")]
    Io(#[from] std::io::Error),
}

/// Joins `thread` and returns its result, propagating a panic to the caller.
pub(crate) fn join_thread<T>(thread: std::thread::ScopedJoinHandle<T>) -> T {
    thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}
