//! Room for writes: rotation of the write buffer and its log, slowdowns and stalls. Nothing here waits
//! or does I/O under the write lock.

use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use parking_lot::MutexGuard;

use super::retry::retry_with_backoff;
use super::scheduler::Task;
use super::{Store, WriterState};
use crate::base::error::{Error, Result};
use crate::base::limits::MAX_WRITE_BUFFER_BYTES;
use crate::base::writer_stats::StallCause;
use crate::filter::service::RebalanceMode;
use crate::fs::file_name::FileName;
use crate::memtable::ImmutableMemtables;
use crate::version::edit::EditOperation;
use crate::wal::LogWriter;
use crate::write::logs::NumberedLog;
use crate::write::pacer::Pacer;

impl Store {
    /// Returns once all that was written before the call is in tables.
    pub fn flush(&self) -> Result<()> {
        self.check_writable()?;
        let mut writer = self.writer.lock();
        while writer.logs.is_active() && !self.try_rotate(&mut writer)? {
            MutexGuard::unlocked(&mut writer, || self.wait_for_rotation())?;
        }
        drop(writer);
        self.wait_for_flushes()?;
        self.rebalance_filters(RebalanceMode::IfDue);
        Ok(())
    }

    /// Waits until the write buffers that are queued now are in tables.
    pub(super) fn wait_for_flushes(&self) -> Result<()> {
        let pushed_count = self.flush_queue.lock().pushed_count();
        self.wait_for_task(Task::Flush, || self.flush_queue.lock().flushed_count() >= pushed_count)
    }

    /// Waits for the flush and then for the compaction that writers stall for.
    pub(super) fn wait_for_rotation(&self) -> Result<()> {
        self.wait_for_task(Task::Flush, || self.can_queue_buffer())?;
        self.wait_for_task(Task::Compaction, || !self.compaction_queue.lock().should_stall_writes())
    }

    /// [`Self::wait_for_rotation`] for a write, whose wait counts as a stall.
    fn stall_for_rotation(&self) -> Result<()> {
        if self.can_queue_buffer() {
            return self.run_stalled(StallCause::Compaction, || self.wait_for_rotation());
        }
        let wait = || self.wait_for_task(Task::Flush, || self.can_queue_buffer());
        self.run_stalled(StallCause::Flush, wait)
    }

    #[inline]
    pub(super) fn is_buffer_full(&self, writer: &WriterState) -> bool {
        writer.buffer.is_full() || writer.buffer.size_bytes() >= self.get_max_buffer_bytes()
    }

    /// The size at which the write buffer is full.
    #[inline]
    pub(super) fn get_buffer_capacity_bytes(&self, writer: &WriterState) -> usize {
        self.get_max_buffer_bytes().min(writer.buffer.capacity_bytes())
    }

    /// Follows a write that grew the buffer from `start_bytes`. It rotates a full buffer, so that an
    /// idle store keeps none. Returns how long the writer must sleep if the next rotation may stall.
    #[inline]
    pub(super) fn rotate_or_pace(
        &self,
        writer: &mut WriterState,
        start_bytes: usize,
    ) -> Option<Duration> {
        let (end_bytes, capacity_bytes) =
            (writer.buffer.size_bytes(), self.get_buffer_capacity_bytes(writer));
        let (step_count, is_full) = (
            Pacer::count_steps(start_bytes, end_bytes, capacity_bytes),
            self.is_buffer_full(writer),
        );
        if step_count == 0 && !is_full || self.is_disk_full() {
            None
        } else if is_full {
            // If it cannot, the next write stalls or fails.
            _ = self.try_rotate(writer);
            None
        } else if self.can_rotate() {
            writer.pacer.reset();
            None
        } else {
            writer.pacer.add_delay(
                step_count,
                capacity_bytes.saturating_sub(end_bytes),
                Instant::now(),
            )
        }
    }

    /// Sleeps for a delay of [`Self::rotate_or_pace`], which counts as a stall.
    #[cold]
    pub(super) fn delay_writer(&self, delay: Duration) {
        let cause =
            if self.can_queue_buffer() { StallCause::Compaction } else { StallCause::Flush };
        self.run_delayed(cause, || std::thread::sleep(delay));
    }

    /// Rotates a full buffer and provides a log. It releases the write lock for anything slow.
    #[cold]
    pub(super) fn make_room(&self, writer: &mut MutexGuard<WriterState>) -> Result<()> {
        loop {
            self.check_writable()?;
            // On a full disk the buffer grows instead, since the flush may be waiting for these deletes.
            let has_room = (writer.buffer.size_bytes() as u64) < MAX_WRITE_BUFFER_BYTES;
            let may_grow = has_room && self.is_disk_full();
            if !may_grow && self.is_buffer_full(writer) && !self.try_rotate(writer)? {
                match MutexGuard::unlocked(writer, || self.stall_for_rotation()) {
                    Err(error) if error.is_out_of_space() && has_room => self.mark_disk_full(),
                    result => result?,
                }
            } else if !writer.logs.is_active() && !writer.logs.has_spare() {
                MutexGuard::unlocked(writer, || self.prepare_spare_log(false))?;
            } else {
                return Ok(());
            }
        }
    }

    pub(super) fn can_rotate(&self) -> bool {
        self.can_queue_buffer() && !self.compaction_queue.lock().should_stall_writes()
    }

    /// A memory limit has room for one buffer beside the active one.
    fn can_queue_buffer(&self) -> bool {
        let queue = self.flush_queue.lock();
        if self.filters.tracker.limit_bytes().is_some() {
            queue.is_empty()
        } else {
            !queue.is_full()
        }
    }

    /// Returns `false` if writers must stall.
    pub(super) fn try_rotate(&self, writer: &mut WriterState) -> Result<bool> {
        self.check_writable()?;
        Ok(self.can_rotate().then(|| self.rotate_buffer(writer)).is_some())
    }

    /// Queues the write buffer for flushing, if anything has been logged.
    pub(super) fn rotate_buffer(&self, writer: &mut WriterState) {
        if let Some(log_number) = writer.logs.rotate_log() {
            let memtables = writer.buffer.take_memtables();
            writer.pacer.reset();
            self.disk.buffer_bytes.store(0, Relaxed);
            self.flush_queue.lock().push(ImmutableMemtables {
                memtables,
                log_number,
                completes_log: true,
            });
            self.scheduler.request_task(Task::Flush);
        }
    }

    /// Runs before the caller joins a commit group, so that no other writer waits for it.
    #[inline]
    pub(super) fn prepare_spare_log_if_due(&self) -> Result<()> {
        let is_due =
            self.needs_spare_log.load(Relaxed) && self.needs_spare_log.swap(false, Relaxed);
        if is_due {
            self.check_writable()?;
            self.prepare_spare_log(true).or_else(Error::ignore_exhaustion)
        } else {
            Ok(())
        }
    }

    /// Creates the next log and has the manifest name it. Unless `is_early`, it does nothing if another
    /// thread has meanwhile started a log.
    #[cold]
    fn prepare_spare_log(&self, is_early: bool) -> Result<()> {
        let _guard = self.log_preparation_lock.lock();
        let writer = self.writer.lock();
        self.check_writable()?;
        if writer.logs.has_spare() || writer.logs.is_active() && !is_early {
            return Ok(());
        }
        drop(writer);
        let log = retry_with_backoff(|| self.create_log())?;
        self.writer.lock().logs.set_spare(log);
        Ok(())
    }

    fn create_log(&self) -> Result<NumberedLog> {
        let (directory, number) = (&self.tables.directory, self.tables.allocate_file_number());
        let (path, identity) =
            (directory.path(FileName::Log(number)), self.tables.identity.get_file_identity(number));
        let create = || {
            LogWriter::create(&*directory.fs, &path, identity)
                .inspect_err(|_| directory.discard_file(&path))
        };
        let writer = self.halt_unless_exhausted(|| self.tables.reserve.write_metadata(create))?;
        if let Err(error) = self.log_and_apply(EditOperation::AddLog { number }.into()) {
            // After a halt the manifest may name the log.
            self.check_not_halted().inspect(|()| directory.discard_file(&path))?;
            return Err(error);
        }
        Ok(NumberedLog { number, writer })
    }
}
