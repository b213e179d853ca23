//! The commit of a transaction, and the retries of [`Db::run_transaction`].

use super::comparison::{Comparison, may_have_filtered};
use super::{ReadSet, Transaction};
use crate::api::Db;
use crate::base::bounds::Bounds;
use crate::base::error::{Error, Result};
use crate::db::conditional::{Condition, Reads, WriteRetries};
use crate::write::conflicts::{KeyRead, KeyReads};
use crate::write::queue::Submission;

/// Up to this many keys are looked up under the queue's lock. More are watched, as scans are.
const MAX_UNWATCHED_KEYS: usize = 1024;
/// A commit gives up after this many comparisons that found no change, each outdated by a later write.
const MAX_COMPARISON_COUNT: u32 = 16;

impl Transaction {
    /// Applies the writes atomically. A transaction that only reads or only writes never conflicts.
    pub fn commit(self) -> Result<()> {
        match self.submit_writes(false, &mut WriteRetries::default())? {
            Submission::Committed => Ok(()),
            Submission::Rejected { .. } => Err(Error::Conflict),
        }
    }

    /// If `can_restart`, it does not wait for a pending write that changes a key which was read.
    fn submit_writes(self, can_restart: bool, retries: &mut WriteRetries) -> Result<Submission> {
        let Self { db, start, point, batch, reads, .. } = self;
        let (store, ReadSet { keys, scans, mut min_expiry }) = (&db.store, reads.into_inner());
        batch.validate()?;
        if batch.is_empty() {
            let is_confirmed = store.write_queue.confirm_reads(point);
            return Ok(if is_confirmed { Submission::Committed } else { Submission::OUTDATED });
        }
        let mut ranges: Vec<(u32, Bounds)> = Vec::new();
        for (keyspace_id, progress) in scans {
            let progress = progress.lock();
            ranges.extend(progress.list_consumed_bounds().into_iter().map(|b| (keyspace_id, b)));
            min_expiry = min_expiry.min(progress.min_expiry);
        }
        let request = store.prepare_write(&db.key, batch)?;
        if keys.is_empty() && ranges.is_empty() {
            return store.submit_write(&request, None, retries);
        }
        let keys: KeyReads = keys.iter().map(|(id, key)| KeyRead::new(*id, key)).collect();

        let count_conflict = |rejection| {
            store.activity.record_conflict();
            Ok(rejection)
        };

        let is_outdated_by_filter =
            keys.chunk_by(|a, b| a.keyspace_id == b.keyspace_id).any(|reads| {
                let (view, id) = (store.reader.load_view(), reads[0].keyspace_id);
                let states = start.state.get_keyspace(id).zip(view.keyspaces.get(id));
                states.is_none_or(|(old, new)| may_have_filtered(store, old, &new.state))
            });
        let mut rejection = Submission::OUTDATED;
        if ranges.is_empty() && keys.len() <= MAX_UNWATCHED_KEYS && !is_outdated_by_filter {
            let condition = Condition { point, reads: Reads::Keys(&keys), min_expiry };
            rejection = store.submit_write(&request, Some(&condition), retries)?;
            match rejection {
                Submission::Committed => return Ok(rejection),
                Submission::Rejected { pending_sequence: Some(_) } if can_restart => {
                    return count_conflict(rejection);
                }
                Submission::Rejected { .. } => {}
            }
        }
        let mut comparison_count = 0;
        // `start` alone is not what a speculative transaction has read.
        while !point.is_speculative && comparison_count < MAX_COMPARISON_COUNT + retries.count {
            store.check_writable()?;
            if let Submission::Rejected { pending_sequence: Some(sequence) } = rejection {
                store.write_queue.wait_for_write(sequence);
            }
            let bounds = ranges.iter().map(|(id, bounds)| (*id, (bounds.lower(), bounds.upper())));
            let watch = store.watch_reads(&keys, bounds);
            let (point, current) = (store.get_read_point(), db.snapshot());
            let comparison = Comparison { store, start: &start, current: &current };
            if min_expiry <= current.now || comparison.has_changed(&keys, &ranges, &watch)? {
                break;
            }
            drop(current);
            let condition = Condition { point, reads: Reads::Watched(&watch), min_expiry };
            rejection = store.submit_write(&request, Some(&condition), retries)?;
            comparison_count += 1;
            if rejection == Submission::Committed {
                return Ok(rejection);
            }
        }
        count_conflict(Submission::OUTDATED)
    }

    /// Begins a transaction that also sees the pending writes, so that it can share their sync.
    fn begin_after_pending(db: &Db) -> Option<Self> {
        let (mut point, pending) = db.store.list_pending_writes()?;
        let mut transaction = db.transaction();
        let Self { start, overlay, .. } = &mut transaction;
        let unpublished = pending.iter().filter(|queued| queued.sequence > start.state.sequence);
        for (keyspace_id, entry) in unpublished.flat_map(|queued| queued.write.operations()) {
            overlay.get_mut().insert_entry(start, keyspace_id, entry);
        }
        point.sequence = point.sequence.max(start.state.sequence);
        // After a failure, the snapshot and the pending writes together may be a state that never was.
        db.store.write_queue.is_current(point).then_some(Self { point, ..transaction })
    }
}

impl Db {
    /// Runs `body` in a new [`Transaction`] and commits it, repeating both until there is no conflict.
    /// If `body` returns an error, nothing is written.
    ///
    /// `body` should pass its results out only by returning them. It can run several times, and a
    /// repetition can see writes that are waiting for a sync. The call returns only after that sync.
    ///
    /// ```
    /// # let dir = tempfile::tempdir()?;
    /// # let db = tamis::Db::open(&dir, Default::default())?;
    /// db.put("inbox/1", "hello")?;
    /// let was_moved = db.run_transaction(|transaction| {
    ///     let Some(message) = transaction.get("inbox/1")? else { return Ok(false) };
    ///     transaction.delete("inbox/1");
    ///     transaction.put("archive/1", message);
    ///     Ok(true)
    /// })?;
    /// assert!(was_moved);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn run_transaction<T>(&self, body: impl FnMut(&mut Transaction) -> Result<T>) -> Result<T> {
        self.try_run_transaction(body)
    }

    /// [`Self::run_transaction`] for a `body` with an error type of its own.
    pub fn try_run_transaction<T, E: From<Error>>(
        &self,
        mut body: impl FnMut(&mut Transaction) -> Result<T, E>,
    ) -> Result<T, E> {
        let (queue, mut transaction) = (&self.store.write_queue, self.transaction());
        let retries = &mut WriteRetries::default();
        loop {
            let output = body(&mut transaction);
            let submission = match output {
                Ok(_) => transaction.submit_writes(true, retries)?,
                Err(_) if queue.confirm_reads(transaction.point) => return output,
                Err(_) => Submission::OUTDATED,
            };
            let Submission::Rejected { pending_sequence } = submission else { return output };
            let speculative = pending_sequence.and_then(|_| Transaction::begin_after_pending(self));
            transaction = speculative.unwrap_or_else(|| {
                pending_sequence.inspect(|&sequence| queue.wait_for_write(sequence));
                self.transaction()
            });
        }
    }
}
