//! Observes a running workload: process CPU time, and the maximum of a polled value.

use std::io;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use crate::Result;
use crate::error::join_thread;

const POLL_INTERVAL: Duration = Duration::from_millis(1);

/// Returns the user and system CPU time that all threads of the process use during `workload`.
pub(crate) fn measure_cpu_time(workload: impl FnOnce() -> Result<()>) -> Result<Duration> {
    let before = read_process_cpu_time()?;
    workload()?;
    Ok(read_process_cpu_time()? - before)
}

/// Calls `poll` on another thread every [`POLL_INTERVAL`] during `workload`, at least once, and
/// returns its maximum.
pub(crate) fn poll_maximum<T: Ord + Send>(
    mut poll: impl FnMut() -> Result<T> + Send,
    workload: impl FnOnce() -> Result<()>,
) -> Result<T> {
    thread::scope(|scope| {
        // Dropping the sender stops the poller, also if `workload` panics.
        let (stop_sender, stop_receiver) = mpsc::channel::<()>();
        let poller = scope.spawn(move || {
            let mut maximum = poll()?;
            while stop_receiver.recv_timeout(POLL_INTERVAL) == Err(RecvTimeoutError::Timeout) {
                maximum = maximum.max(poll()?);
            }
            Ok(maximum)
        });
        let result = workload();
        drop(stop_sender);
        result.and(join_thread(poller))
    })
}

#[cfg(target_os = "linux")]
fn read_process_cpu_time() -> io::Result<Duration> {
    use rustix::time::{ClockId, clock_gettime};
    clock_gettime(ClockId::ProcessCPUTime).try_into().map_err(io::Error::other)
}

#[cfg(not(target_os = "linux"))]
fn read_process_cpu_time() -> io::Result<Duration> {
    Err(io::Error::new(io::ErrorKind::Unsupported, "measuring process CPU time requires Linux"))
}
