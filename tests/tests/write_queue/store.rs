//! A store of one counter behind the real queue. It asserts the queue's guarantees as it commits.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use crate::base::error::{Error, Result};
use crate::primitives::{AtomicBool, AtomicU64, Mutex, MutexGuard};
use crate::queue::{Committer, Groups, Observer, QueuedWrite, Submission, Write, WriteQueue};

const MAX_GROUP_WRITES: u64 = 2;

/// Sets the counter to `new`. That is valid only on top of `old`.
pub struct Swap {
    old: u64,
    new: u64,
    is_durable: bool,
}

impl Write for Swap {
    type GroupIndex = ();

    fn size_bytes(&self) -> u64 {
        1
    }

    fn is_durable(&self) -> bool {
        self.is_durable
    }
}

/// The sequence of the last write that it was shown.
struct Watch(AtomicU64);

impl Observer<Swap> for Watch {
    fn observe_write(&self, sequence: u64, _: &Swap) {
        self.0.fetch_max(sequence, SeqCst);
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Increment {
    Buffered,
    Durable,
    /// It reads the pending writes.
    Speculative,
    /// An observer validates it.
    Watched,
}

/// What the write lock guards.
#[derive(Default)]
pub struct Log {
    commit_count: u64,
    pub max_group_len: usize,
    is_closed: bool,
}

pub struct Store {
    queue: WriteQueue<Swap>,
    pub log: Mutex<Log>,
    /// Every value that the counter has had. Each is unique.
    history: Mutex<Vec<u64>>,
    sequence: AtomicU64,
    synced_sequence: AtomicU64,
    next_value: AtomicU64,
    is_closing: AtomicBool,
    /// This commit fails and is rolled back.
    failing_commit: u64,
}

impl Store {
    pub fn new(failing_commit: u64) -> Self {
        Self {
            queue: WriteQueue::default(),
            log: Mutex::new(Log::default()),
            history: Mutex::new(vec![0]),
            sequence: AtomicU64::new(0),
            synced_sequence: AtomicU64::new(0),
            next_value: AtomicU64::new(1),
            is_closing: AtomicBool::new(false),
            failing_commit,
        }
    }

    pub fn count_changes(&self) -> usize {
        self.history.lock().len() - 1
    }

    fn get_value(&self) -> u64 {
        *self.history.lock().last().unwrap()
    }

    fn has_had_value(&self, value: u64) -> bool {
        self.history.lock().contains(&value)
    }

    /// The loop of the engine's `write_conditionally`.
    pub fn increment(&self, kind: Increment) -> Result<()> {
        loop {
            let watch = Arc::new(Watch(AtomicU64::new(0)));
            if kind == Increment::Watched {
                self.queue.add_observer(&watch);
            }
            let read_pending =
                || self.queue.read_pending(|groups| get_last(groups).unwrap().write.new);
            let pending = (kind == Increment::Speculative).then(read_pending).flatten();
            let (point, old) =
                pending.unwrap_or_else(|| (self.queue.get_read_point(&self), self.get_value()));
            let (new, is_durable) =
                (self.next_value.fetch_add(1, SeqCst), kind != Increment::Buffered);
            let validate = |groups: &mut Groups<Swap>| {
                let last_sequence = match kind {
                    Increment::Watched => watch.0.load(SeqCst),
                    _ => get_last(groups).map_or(self.sequence.load(SeqCst), |last| last.sequence),
                };
                (last_sequence > point.sequence)
                    .then_some(Submission::Rejected { pending_sequence: Some(last_sequence) })
            };
            let write = Arc::new(Swap { old, new, is_durable });
            let start_sequence = self.sequence.load(SeqCst);
            let result = self.queue.submit_write(&self, &write, Some(point), validate);
            assert_eq!(self.has_had_value(new), result == Ok(Submission::Committed));
            match result? {
                Submission::Committed => {
                    assert!(!is_durable || self.synced_sequence.load(SeqCst) > start_sequence);
                    return Ok(());
                }
                Submission::Rejected { pending_sequence: Some(sequence) }
                    if !point.is_speculative =>
                {
                    self.queue.wait_for_write(sequence)
                }
                // The scheduler must let other threads end what rejected it.
                Submission::Rejected { .. } => shuttle::thread::yield_now(),
            }
        }
    }

    /// Reads the pending writes, as a transaction does that then writes nothing.
    pub fn read_speculatively(&self) {
        let pending = self.queue.read_pending(|groups| get_last(groups).unwrap().write.new);
        if let Some((point, value)) = pending {
            assert!(!self.queue.confirm_reads(point) || self.has_had_value(value));
        }
    }

    /// Changes the counter with no write, as an ingestion does.
    pub fn ingest(&self) -> Result<()> {
        let _lock = self.lock_writer()?;
        let value = self.next_value.fetch_add(1, SeqCst);
        self.queue.run_unordered(|| self.history.lock().push(value));
        Ok(())
    }

    /// The order of the engine's `close`. Returns the number of changes that it made durable.
    pub fn close(&self) -> usize {
        self.is_closing.store(true, SeqCst);
        self.queue.close();
        assert!(self.queue.read_pending(|_| ()).is_none(), "a write is pending after the close");
        self.log.lock().is_closed = true;
        self.count_changes()
    }
}

fn get_last(groups: &Groups<Swap>) -> Option<&QueuedWrite<Swap>> {
    groups.back()?.writes.last()
}

impl<'a> Committer<Swap> for &'a Store {
    type WriteLock = MutexGuard<'a, Log>;

    fn lock_writer(&self) -> Result<Self::WriteLock> {
        let log = self.log.lock();
        if self.is_closing.load(SeqCst) { Err(Error::Closed) } else { Ok(log) }
    }

    fn commit_writes(&self, log: &mut Self::WriteLock, writes: &[QueuedWrite<Swap>]) -> Result<()> {
        assert!(!log.is_closed && writes.len() as u64 <= MAX_GROUP_WRITES);
        log.max_group_len = log.max_group_len.max(writes.len());
        log.commit_count += 1;
        if log.commit_count == self.failing_commit {
            return Err(Error::DiskFull);
        }
        if writes.iter().any(|queued| queued.write.is_durable) {
            self.synced_sequence.store(writes[writes.len() - 1].sequence, SeqCst);
        }
        for QueuedWrite { sequence, write, .. } in writes {
            assert_eq!(self.get_value(), write.old, "a write was committed on an outdated read");
            self.history.lock().push(write.new);
            assert!(self.sequence.swap(*sequence, SeqCst) < *sequence);
        }
        Ok(())
    }

    fn unlock_writer(&self, _: Self::WriteLock) {}

    fn get_published_sequence(&self) -> u64 {
        self.sequence.load(SeqCst)
    }

    fn get_max_group_bytes(&self) -> u64 {
        MAX_GROUP_WRITES
    }
}
