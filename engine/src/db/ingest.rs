//! Bulk ingestion: sorted entries become the newest run without passing through a log.

use std::sync::Arc;
use std::time::Instant;

use parking_lot::MutexGuard;

use super::Store;
use super::scheduler::Task;
use crate::base::entry::Entry;
use crate::base::envelope::{Envelope, NEVER, Payload};
use crate::base::error::{Error, Result};
use crate::filter::run_writer::WrittenTables;
use crate::filter::service::RebalanceMode;
use crate::flush::job::{Ingestion, finish_ingestion};
use crate::memtable::ImmutableMemtables;
use crate::read::view::KeyspaceKey;
use crate::version::KeyspaceVersion;
use crate::version::edit::{EditOperation, VersionEdit};

impl Store {
    /// Ingests nothing if an item is an error.
    pub fn ingest<K: AsRef<[u8]>, V: AsRef<[u8]>, E: From<Error>>(
        &self,
        keyspace: &KeyspaceKey,
        entries: impl IntoIterator<Item = Result<(K, V), E>>,
    ) -> Result<(), E> {
        self.check_writable()?;
        self.wait_for_task(Task::Flush, || !self.is_disk_full())?;
        let start_time = Instant::now();
        // A long ingestion must not keep the keyspace's current tables on disk.
        let version = self.get_keyspace_version(keyspace)?;
        let empty_version = KeyspaceVersion {
            name: Arc::clone(&version.name),
            runs: Vec::new(),
            range_tombstones: None,
            ..*version
        };
        drop(version);
        let writer_bytes = self.filters.tracker.get_writer_limits().memory_bytes();
        let _reservation = self.filters.reserve_memory_for("an ingestion", writer_bytes)?;
        // The manifest must know the number first, or after a crash it would look outdated.
        let recency = self.tables.allocate_file_number();
        self.log_and_apply(VersionEdit::default())?;

        let mut ingestion =
            Ingestion::new(&self.filters, &empty_version, recency, self.options.table_bytes);
        let ttl_millis = empty_version.settings.ttl_millis;
        let expiry = ttl_millis.map_or(NEVER, |millis| self.reader.clock.now() + millis);
        let mut buffer = Vec::new();
        for entry in entries {
            let (key, value) = entry?;
            self.check_open()?;
            let envelope = Envelope { expiry, payload: Payload::Inline(value.as_ref()) };
            let entry = Entry::from_envelope(key.as_ref(), envelope, &mut buffer);
            self.halt_on_io_error(ingestion.add_entry(entry))?;
        }
        let written = self.halt_on_io_error(ingestion.finish())?;
        self.commit_ingestion(keyspace, written, start_time)?;
        self.rebalance_filters(RebalanceMode::IfDue);
        Ok(())
    }

    /// Earlier writes must lie beneath the new run, and none may come in between.
    fn commit_ingestion(
        &self,
        keyspace: &KeyspaceKey,
        written: WrittenTables,
        start_time: Instant,
    ) -> Result<()> {
        // Most of the waiting happens here, while other writers can continue.
        self.flush()?;
        let _preparation_guard = self.log_preparation_lock.lock();
        let mut writer = self.writer.lock();
        self.check_writable()?;
        self.rotate_buffer(&mut writer);
        self.wait_for_flushes()?;
        self.wait_for_rotation()?;

        let version = self.get_keyspace_version(keyspace)?;
        let mut output = self.halt_unless_exhausted(|| {
            finish_ingestion(&self.filters, &version, written, start_time)
        })?;
        drop(version);
        // A log's number is the recency of its entries, so later writes need a later log.
        let retired_log =
            writer.logs.get_spare_number().map(|number| EditOperation::RetireLogs { number });
        output.edit.operations.extend(retired_log);
        self.write_queue
            .run_unordered(|| self.commit_flush(output, &ImmutableMemtables::default()))?;
        // After a failed commit it must stay the next log, or replay would take it for a gap.
        writer.logs.discard_spare();
        MutexGuard::unlock_fair(writer);
        Ok(())
    }

    fn get_keyspace_version(&self, keyspace: &KeyspaceKey) -> Result<Arc<KeyspaceVersion>> {
        Ok(Arc::clone(&self.reader.load_view().get_keyspace(keyspace)?.state.version))
    }

    #[inline]
    fn halt_on_io_error<T>(&self, result: Result<T>) -> Result<T> {
        result.inspect_err(|error| {
            if matches!(error, Error::Io { .. }) && !error.is_resource_exhaustion() {
                self.halt(error);
            }
        })
    }
}
