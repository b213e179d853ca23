//! Blocks a store's threads at chosen points, and turns a deadlock into a test failure.

use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};

/// An operation that exceeds this timeout is considered deadlocked.
pub const TIMEOUT: Duration = Duration::from_secs(20);

/// Polls `condition`, and panics with `description` if it is still false after [`TIMEOUT`].
#[track_caller]
pub fn wait_until(description: &str, mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + TIMEOUT;
    while !condition() {
        assert!(Instant::now() < deadline, "timed out after {TIMEOUT:?} waiting for {description}");
        thread::sleep(Duration::from_millis(1));
    }
}

/// Runs `operation` on a new thread, and panics if it has not returned after [`TIMEOUT`].
#[track_caller]
pub fn run_with_timeout<T: Send + 'static>(
    description: &str,
    operation: impl FnOnce() -> T + Send + 'static,
) -> T {
    let thread = thread::spawn(operation);
    wait_until(description, || thread.is_finished());
    thread.join().unwrap()
}

/// A point at which threads block while it is closed. It is initially open. Clones share state.
#[derive(Clone, Default)]
pub struct Gate(Arc<(Mutex<GateState>, Condvar)>);

#[derive(Default)]
struct GateState {
    is_closed: bool,
    blocked_count: usize,
}

/// Opens its gate when dropped. Declare it after the `Db`, so that a failed test can close that.
pub struct GateGuard(Gate);

impl Gate {
    #[must_use]
    pub fn close(&self) -> GateGuard {
        self.0.0.lock().is_closed = true;
        GateGuard(self.clone())
    }

    /// Blocks while the gate is closed.
    pub fn wait_until_open(&self) {
        let (state, changed) = &*self.0;
        let mut state = state.lock();
        state.blocked_count += 1;
        changed.notify_all();
        changed.wait_while(&mut state, |state| state.is_closed);
        state.blocked_count -= 1;
    }

    /// Returns whether a thread is blocked at the gate, waiting up to `timeout` for one.
    pub fn wait_for_blocked_thread(&self, timeout: Duration) -> bool {
        let (state, changed) = &*self.0;
        let mut state = state.lock();
        changed.wait_while_for(&mut state, |state| state.blocked_count == 0, timeout);
        state.blocked_count > 0
    }
}

impl Drop for GateGuard {
    fn drop(&mut self) {
        let (state, changed) = &*self.0.0;
        state.lock().is_closed = false;
        changed.notify_all();
    }
}
