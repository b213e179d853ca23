//! The write path: a batch is prepared, ordered by the write queue, logged, inserted and published.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use parking_lot::MutexGuard;

use super::conditional::Condition;
use super::overwrites::EXAMINED_SHARE_DIVISOR;
use super::{Store, WriterState};
use crate::base::error::{Error, Result};
use crate::base::options::Durability;
use crate::read::view::{KeyspaceKey, View};
use crate::wal::batch::{Batch, IMPLICIT_KEYSPACE_ID};
use crate::write::queue::{Committer, QueuedWrite, Submission};
use crate::write::request::WriteRequest;

/// The write lock is handed to a waiting thread after this many bytes: about a millisecond, which
/// is long compared with waking that thread.
const FAIR_HANDOFF_BYTES: usize = 1 << 20;
/// The bounds of a group's size limit. Beyond the upper one, sharing a sync gains almost nothing.
const MIN_GROUP_BYTES: u64 = 64 << 10;
const MAX_GROUP_BYTES: u64 = 16 << 20;
/// A running flush may hold the reserve's space until it fails or removes its logs. A delete waits
/// this long for that.
const MAX_DELETE_RETRY_COUNT: u32 = 30;
const DELETE_RETRY_INTERVAL: Duration = Duration::from_millis(5);

/// The failed attempts of one call. The failure itself rejects the next attempt of a conditional write,
/// so they must be counted across its repeated reads.
#[derive(Default)]
pub(crate) struct WriteRetries {
    pub count: u32,
    /// Whether the last attempt had the reserve, and began while no flush could free more space.
    is_space_exhausted: bool,
}

impl Store {
    /// Writes a batch whose implicit keyspace is `keyspace`.
    pub fn write_batch(&self, keyspace: &KeyspaceKey, batch: Batch) -> Result<()> {
        self.submit_write(&self.prepare_write(keyspace, batch)?, None, &mut WriteRetries::default())
            .map(drop)
    }

    /// Validates `batch` and its keyspaces, and gives its entries their expiry.
    #[inline]
    pub fn prepare_write(
        &self,
        keyspace: &KeyspaceKey,
        mut batch: Batch,
    ) -> Result<Arc<WriteRequest>> {
        batch.validate()?;
        self.check_open()?;
        let view = self.reader.load_view();
        let mut has_default_ttl =
            view.get_keyspace(keyspace)?.state.version.settings.ttl_millis.is_some();
        for named in batch.keyspaces() {
            let current =
                view.keyspaces.get(named.id).filter(|_| named.instance_id == self.instance_id);
            let current = current.ok_or_else(|| Error::NoKeyspace(named.name.to_string()))?;
            has_default_ttl |= current.state.version.settings.ttl_millis.is_some();
        }
        if has_default_ttl || batch.has_ttls() {
            self.assign_expiries(keyspace.id, &mut batch, has_default_ttl.then_some(&view))?;
        }

        let is_durable = batch.durability.unwrap_or(self.options.durability) == Durability::Sync;
        Ok(Arc::new(WriteRequest { keyspace_id: keyspace.id, batch, is_durable }))
    }

    /// `defaults` is given if a keyspace of the batch has a default time to live.
    #[inline(never)]
    fn assign_expiries(
        &self,
        implicit_id: u32,
        batch: &mut Batch,
        defaults: Option<&View>,
    ) -> Result<()> {
        let now = self.reader.clock.now();
        batch.resolve_ttls(now);
        if let Some(view) = defaults {
            batch.apply_default_expiry(|id| {
                let id = if id == IMPLICIT_KEYSPACE_ID { implicit_id } else { id };
                Some(now + view.keyspaces.get(id)?.state.version.settings.ttl_millis?)
            });
        }
        batch.validate()
    }

    /// Commits `request`, unless `condition` is false by the time that it is admitted.
    #[inline]
    pub fn submit_write(
        &self,
        request: &Arc<WriteRequest>,
        condition: Option<&Condition>,
        retries: &mut WriteRetries,
    ) -> Result<Submission> {
        self.check_writable()?;
        if self.is_disk_full() && !request.is_delete_only() {
            self.wait_for_disk_space()?;
        }
        if request.batch.is_empty() {
            return Ok(Submission::Committed);
        }
        self.prepare_spare_log_if_due()?;
        let point = condition.map(|condition| condition.point);

        loop {
            let validate = |groups: &mut _| self.validate_condition(condition?, groups);
            match self.write_queue.submit_write(&self, request, point, validate) {
                Err(error) => self.prepare_retry(request, error, retries)?,
                result => return result,
            }
            retries.count += 1;
        }
    }

    /// Makes the disk space or memory available that `request` lacked, or returns `error`.
    #[cold]
    fn prepare_retry(
        &self,
        request: &WriteRequest,
        error: Error,
        retries: &mut WriteRetries,
    ) -> Result<()> {
        if matches!(error, Error::TooLarge { .. }) && retries.count == 0 {
            return self.wait_for_flushes();
        }
        if !error.is_out_of_space() || !request.is_delete_only() || retries.is_space_exhausted {
            return Err(error);
        }
        if retries.count > 0 {
            std::thread::sleep(DELETE_RETRY_INTERVAL);
        }
        self.release_reserve();
        retries.is_space_exhausted =
            retries.count >= MAX_DELETE_RETRY_COUNT || self.flush_queue.lock().is_empty();
        Ok(())
    }

    /// Makes all writes so far durable.
    pub fn sync(&self) -> Result<()> {
        self.check_writable()?;
        let mut writer = self.writer.lock();
        let result =
            self.check_writable().and_then(|()| self.halt_on_failure(|| writer.logs.sync_all()));
        result.iter().for_each(|()| self.activity.record_sync());
        MutexGuard::unlock_fair(writer);
        result
    }

    /// Inserts a logged batch into the memtables, then makes all of it visible at once.
    pub(super) fn apply_batch(
        &self,
        writer: &mut WriterState,
        sequence: u64,
        keyspace_id: u32,
        payload: &[u8],
    ) {
        writer.buffer.insert_batch(keyspace_id, payload, sequence, |id, memtable| {
            self.reader.publish_memtable(id, memtable)
        });
        self.reader.publish_sequence(sequence);
    }
}

/// The write lock, with room in the write buffer and a log to append to.
pub(crate) struct WriteLock<'a> {
    writer: MutexGuard<'a, WriterState>,
    /// The size of the write buffer when it was taken.
    start_bytes: usize,
    has_synced: bool,
}

impl<'a> Committer<WriteRequest> for &'a Store {
    type WriteLock = WriteLock<'a>;

    #[inline]
    fn lock_writer(&self) -> Result<WriteLock<'a>> {
        let mut writer = self.writer.lock();
        self.check_writable()?;
        if self.is_buffer_full(&writer) || !writer.logs.is_active() {
            self.make_room(&mut writer)?;
        }
        Ok(WriteLock { start_bytes: writer.buffer.size_bytes(), writer, has_synced: false })
    }

    #[inline]
    fn commit_writes(
        &self,
        lock: &mut WriteLock,
        writes: &[QueuedWrite<WriteRequest>],
    ) -> Result<()> {
        let (writer, requests) = (&mut *lock.writer, writes.iter().map(|queued| &*queued.write));
        if self.filters.tracker.limit_bytes().is_some() {
            self.reserve_write_memory(writer, requests.clone().map(|request| &request.batch))?;
        }
        let appended = self.halt_on_failure(|| writer.logs.append_batches(requests.clone()))?;
        self.tables.add_written_bytes(appended.inspect_err(|_| self.mark_disk_full())?);
        self.halt_on_failure(|| {
            if requests.clone().any(|request| request.is_durable) {
                writer.logs.sync_all()?;
                self.activity.record_sync();
                lock.has_synced = true;
            }
            for QueuedWrite { sequence, write, .. } in writes {
                self.apply_batch(writer, *sequence, write.keyspace_id, write.batch.payload());
            }
            Ok(())
        })
    }

    #[inline]
    fn unlock_writer(&self, WriteLock { mut writer, start_bytes, has_synced }: WriteLock) {
        // After a failed write no flush would end it, so it would outlast a change of the memory limit.
        writer.buffer.release_unused_reservation();
        if !writer.is_review_scheduled {
            self.schedule_buffer_review(&mut writer);
        }
        let end_bytes = writer.buffer.size_bytes();
        let spare_threshold = self.get_buffer_capacity_bytes(&writer) / 4 * 3;
        if start_bytes < spare_threshold && spare_threshold <= end_bytes {
            self.needs_spare_log.store(true, Relaxed);
        }
        let examined_bytes =
            (self.options.write_buffer_bytes / EXAMINED_SHARE_DIVISOR).min(spare_threshold);
        if start_bytes < examined_bytes && examined_bytes <= end_bytes {
            self.request_overwrite_examination();
        }
        let is_disk_check_due = self.record_buffer_size(end_bytes as u64);
        let delay = self.rotate_or_pace(&mut writer, start_bytes);
        if has_synced || start_bytes / FAIR_HANDOFF_BYTES != end_bytes / FAIR_HANDOFF_BYTES {
            MutexGuard::unlock_fair(writer);
        } else {
            drop(writer);
        }
        if is_disk_check_due {
            self.check_disk_space();
        }
        delay.inspect(|&delay| self.delay_writer(delay));
    }

    #[inline]
    fn get_published_sequence(&self) -> u64 {
        self.reader.sequence()
    }

    fn get_max_group_bytes(&self) -> u64 {
        let max_bytes = self.get_max_batch_bytes().min(self.options.write_buffer_bytes as u64);
        max_bytes.clamp(MIN_GROUP_BYTES, MAX_GROUP_BYTES)
    }
}
