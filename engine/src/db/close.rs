//! Closing: the last flush, the end of the workers, and the release of the directory.

use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::Ordering::Release;

use super::Store;
use super::scheduler::Task;
use crate::base::error::{Error, Result};
use crate::compaction::queue::CompactionQueue;
use crate::version::Version;
use crate::version::edit::EditOperation;
use crate::write::logs::LogSet;

/// Closes the store when it is dropped.
pub(crate) struct StoreOwner(pub(super) Arc<Store>);

impl Deref for StoreOwner {
    type Target = Store;

    #[inline(always)]
    fn deref(&self) -> &Store {
        &self.0
    }
}

impl Drop for StoreOwner {
    fn drop(&mut self) {
        match self.check_open() {
            Ok(()) => {
                _ = self.close().inspect_err(|error| tracing::error!(%error, "closing failed"))
            }
            Err(Error::Forked) => _ = self.close(),
            Err(_) => {}
        }
    }
}

impl StoreOwner {
    /// Makes all writes durable and abandons the compaction or rebuild under way. A second call waits for
    /// the first, unless the first is waiting for it.
    pub fn close(&self) -> Result<()> {
        if self.reader.owner.is_inherited() {
            // This closes the child's descriptors, so that the lock ends with the parent.
            self.directory_lock.try_lock().map(|mut lock| lock.take());
            return Err(Error::Forked);
        }
        if !self.is_entered() {
            return self.close_and_wait();
        }
        // The caller is a hook, and closing waits for its thread.
        if self.check_open().is_ok() {
            let store = Arc::clone(&self.0);
            let closer = std::thread::Builder::new().spawn(move || store.close_and_wait());
            closer.map_err(|error| Error::Background(error.to_string()))?;
        }
        Ok(())
    }
}

impl Store {
    fn close_and_wait(&self) -> Result<()> {
        if self.is_disk_full() {
            // A process that only deletes and exits must free the space too.
            _ = self.wait_for_disk_space();
        }
        self.status.is_closing.store(true, Release);
        self.filters.cancel_loading();
        self.scheduler.notify_progress();
        self.write_queue.close();

        let admin_guard = self.admin_lock.write();
        let preparation_guard = self.log_preparation_lock.lock();
        let mut writer = self.writer.lock();
        self.rotate_buffer(&mut writer);
        let spare_log_number = writer.logs.discard_spare();
        writer.logs = LogSet::new(Arc::clone(&self.unsynced_logs));
        drop((writer, preparation_guard));
        self.reset_backoff(Task::Flush);
        self.scheduler.stop_workers();

        let directory_lock = self.directory_lock.lock().take();
        let mut result = self.check_not_halted();
        if result.is_ok() && !self.flush_queue.lock().is_empty() {
            // The flush lacked space or descriptors, so the next opening replays the logs.
            result = self.writer.lock().logs.sync_all();
        } else if result.is_ok() && directory_lock.is_some() {
            let retire_spare = |number| self.commit(EditOperation::RetireLogs { number }.into());
            result = spare_log_number
                .map_or(Ok(()), retire_spare)
                .or_else(Error::ignore_exhaustion)
                .and_then(|()| self.filters.save_weights());
        }
        let is_clean = result.is_ok();
        result = result.and(self.versions.lock().close(is_clean));
        self.release_memory();
        self.tables.deleter.delete_all_obsolete();
        directory_lock.as_ref().inspect(|_| self.close_writer_report());
        drop((directory_lock, admin_guard));
        self.events.deliver_events();
        result
    }

    /// Frees the filters, and all tables and memtables that no snapshot holds.
    fn release_memory(&self) {
        self.unsynced_logs.close_logs_through(u64::MAX);
        *self.follower.lock() = None;
        *self.flush_queue.lock() = Default::default();
        *self.compaction_queue.lock() =
            CompactionQueue::new(Version::default(), self.options.table_bytes);
        let mut set = self.filters.set.lock();
        set.close();
        self.reader.close(set.probe_context());
    }
}
