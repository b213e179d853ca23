//! Whether the store accepts calls: it can be closed, halted, read-only or inherited across a fork.

use std::cell::Cell;
use std::sync::OnceLock;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Acquire;

use super::Store;
use super::scheduler::Task;
use crate::base::error::{Error, Result, catch_panic};
use crate::base::events::Event;

thread_local! {
    /// The instance id of the store whose task or administrative call this thread is running.
    static ENTERED_STORE: Cell<Option<u64>> = const { Cell::new(None) };
}

#[derive(Default)]
pub(super) struct StoreStatus {
    halt_cause: OnceLock<Error>,
    pub is_closing: AtomicBool,
}

/// Restores [`ENTERED_STORE`] when it is dropped.
pub(super) struct EnteredGuard(Option<u64>);

impl Drop for EnteredGuard {
    fn drop(&mut self) {
        ENTERED_STORE.set(self.0);
    }
}

impl Store {
    #[inline]
    pub(super) fn check_open(&self) -> Result<()> {
        if self.reader.owner.is_inherited() {
            return Err(Error::Forked);
        }
        if self.status.is_closing.load(Acquire) { Err(Error::Closed) } else { Ok(()) }
    }

    #[inline]
    pub(super) fn check_not_halted(&self) -> Result<()> {
        self.status
            .halt_cause
            .get()
            .map_or(Ok(()), |cause| Err(Error::Halted(Box::new(cause.clone()))))
    }

    pub(super) fn get_halt_cause(&self) -> Option<&Error> {
        self.status.halt_cause.get()
    }

    #[inline]
    pub fn check_writable(&self) -> Result<()> {
        self.check_open()?;
        if self.options.read_only { Err(Error::ReadOnly) } else { self.check_not_halted() }
    }

    /// Runs `operation` and halts the store if it fails or panics: what it left on disk or in the
    /// memtables is unknown until the store is opened again.
    #[inline]
    pub(super) fn halt_on_failure<T>(&self, operation: impl FnOnce() -> Result<T>) -> Result<T> {
        catch_panic(operation)
            .map_err(Error::Background)
            .flatten()
            .inspect_err(|error| self.halt(error))
    }

    /// [`Self::halt_on_failure`] for an operation that leaves nothing behind if it runs out of space or
    /// descriptors. Such an error is only returned.
    pub(super) fn halt_unless_exhausted<T>(
        &self,
        operation: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        let result = self.halt_on_failure(|| match operation() {
            Err(error) if !error.is_resource_exhaustion() => Err(error),
            result => Ok(result),
        });
        result.flatten()
    }

    #[cold]
    pub(super) fn halt(&self, error: &Error) {
        if !matches!(error, Error::Closed) && self.status.halt_cause.set(error.clone()).is_ok() {
            self.events.record_event(Event::Halted { cause: error.clone() });
            // Any task delivers the event, which the caller may hold locks against.
            self.scheduler.request_task(Task::Flush);
            self.scheduler.notify_progress();
        }
    }

    /// Marks the calling thread as one that closing waits for.
    pub(super) fn enter(&self) -> EnteredGuard {
        EnteredGuard(ENTERED_STORE.replace(Some(self.instance_id)))
    }

    pub(super) fn is_entered(&self) -> bool {
        ENTERED_STORE.get() == Some(self.instance_id)
    }

    /// Runs a call that may change files or filters, then delivers its events.
    pub fn run_admin_operation<T, E: From<Error>>(
        &self,
        operation: impl FnOnce() -> Result<T, E>,
    ) -> Result<T, E> {
        self.check_open()?;
        // It must not wait for a close, which may itself be waiting for the hook that calls this.
        let admin_guard = self.admin_lock.try_read().ok_or(Error::Closed)?;
        self.check_open()?;
        let entered = self.enter();
        let result = operation();
        drop((entered, admin_guard));
        self.schedule_memory_release();
        self.update_writer_report();
        self.events.deliver_events();
        result
    }
}
