//! Fork detection, the system's randomness and its allocator.
#![allow(unsafe_code)]

use std::path::Path;
use std::sync::Once;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use super::error::{IoContext, Result};

/// Incremented in the child of each `fork`. Reading it is far cheaper than `getpid`.
static FORK_COUNT: AtomicU32 = AtomicU32::new(0);

/// Tells a process from its forked descendants.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct ProcessToken(u32);

impl ProcessToken {
    /// The token of the calling process.
    pub fn current() -> Self {
        extern "C" fn count_fork() {
            FORK_COUNT.fetch_add(1, Relaxed);
        }
        static REGISTRATION: Once = Once::new();
        REGISTRATION.call_once(|| {
            // SAFETY: the handler only updates an atomic, which is async-signal-safe. The call
            // fails only if memory is exhausted.
            unsafe { libc::pthread_atfork(None, None, Some(count_fork)) };
        });
        Self(FORK_COUNT.load(Relaxed))
    }

    /// Whether the calling process is a forked descendant of the one that created the token.
    #[inline(always)]
    pub fn is_inherited(self) -> bool {
        self.0 != FORK_COUNT.load(Relaxed)
    }
}

/// Has the C library return its free pages to the system. glibc otherwise keeps those that lie between
/// allocations, in one arena for each thread.
pub(crate) fn trim_heap() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: the call is thread-safe, and affects only memory that has been freed.
    unsafe {
        libc::malloc_trim(0)
    };
}

/// Returns 64 bits from the system's random source, which keeps no state that a fork could copy.
/// `path` is the file that they are for.
pub(crate) fn generate_random_u64(path: &Path) -> Result<u64> {
    getrandom::u64().map_err(std::io::Error::from).with_io_context("get random bytes for", path)
}
