//! Writes that depend on reads. The reads hold no lock, and the write queue validates them.

use std::ops::Bound;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use super::Store;
pub(crate) use super::write_path::WriteRetries;
use crate::base::entry::Entry;
use crate::base::envelope::{NEVER, Timestamp};
use crate::base::error::Result;
use crate::read::reader::Reader;
use crate::read::view::KeyspaceKey;
use crate::wal::batch::Batch;
use crate::write::conflicts::{ConflictDetector, KeyRead, KeyReads, is_removal};
use crate::write::queue::{Groups, Observer, QueuedWrite, ReadPoint, Submission};
use crate::write::request::WriteRequest;
use crate::write::span_set::SpanSet;

/// After this many rejections the reads are watched, in case flushes keep outdating them.
const MAX_UNWATCHED_ATTEMPTS: u32 = 3;
/// Reads copy the pending writes to see them, which is worthwhile only up to this size.
const MAX_SPECULATED_BYTES: u64 = 256 << 10;

/// What must still be true when a write is admitted.
pub(crate) struct Condition<'a> {
    pub point: ReadPoint,
    pub reads: Reads<'a>,
    /// The earliest expiry of the entries that were read.
    pub min_expiry: Timestamp,
}

pub(crate) enum Reads<'a> {
    /// They are looked up in the memtables and the pending writes. A flush can outdate them.
    Keys(&'a [KeyRead<'a>]),
    /// The watch began before the reads.
    Watched(&'a Watch),
}

/// Has every writer test its entries against some reads, so that validation takes constant time.
pub(crate) struct Watch {
    values: SpanSet,
    /// The keys that only a removal affects.
    present_keys: SpanSet,
    reader: Arc<Reader>,
    /// Of the last write that affected them.
    last_sequence: AtomicU64,
}

impl Watch {
    pub fn is_affected_by(&self, keyspace_id: u32, entry: Entry) -> bool {
        self.values.is_affected_by(keyspace_id, entry)
            || self.present_keys.is_affected_by(keyspace_id, entry)
                && is_removal(entry, &self.reader.clock)
    }
}

impl Observer<WriteRequest> for Watch {
    fn observe_write(&self, sequence: u64, write: &WriteRequest) {
        if write.operations().any(|(id, entry)| self.is_affected_by(id, entry)) {
            self.last_sequence.fetch_max(sequence, Relaxed);
        }
    }
}

/// One attempt of [`Store::write_conditionally`].
pub(crate) struct Attempt<'a, T> {
    pub point: ReadPoint,
    pub reads: KeyReads<'a>,
    pub min_expiry: Timestamp,
    pub batch: Batch,
    /// What the caller gets if the reads were valid.
    pub output: T,
}

impl<'a> Attempt<'a, ()> {
    #[inline]
    pub fn with_output<T>(self, output: T) -> Attempt<'a, T> {
        let Self { point, reads, min_expiry, batch, .. } = self;
        Attempt { point, reads, min_expiry, batch, output }
    }
}

impl Store {
    /// Repeats `read` until its batch is written with its reads still valid. `read` gets the point of
    /// the published writes.
    pub fn write_conditionally<'a, T>(
        &self,
        keyspace: &KeyspaceKey,
        mut read: impl FnMut(ReadPoint) -> Result<Attempt<'a, T>>,
    ) -> Result<T> {
        let (mut previous_reads, mut attempt_count) = (KeyReads::new(), 0u32);
        let retries = &mut WriteRetries::default();
        loop {
            self.check_writable()?;
            attempt_count = attempt_count.saturating_add(1);
            let watch = (attempt_count > MAX_UNWATCHED_ATTEMPTS)
                .then(|| self.watch_reads(&previous_reads, std::iter::empty()));
            let Attempt { point, reads, min_expiry, batch, output } = read(self.get_read_point())?;
            if batch.is_empty() {
                if self.write_queue.confirm_reads(point) {
                    return Ok(output);
                }
                continue;
            }
            let watch = watch.as_deref().filter(|_| reads == previous_reads);
            let condition = Condition {
                point,
                reads: watch.map_or(Reads::Keys(&reads), Reads::Watched),
                min_expiry,
            };
            match self.submit_write(
                &self.prepare_write(keyspace, batch)?,
                Some(&condition),
                retries,
            )? {
                Submission::Committed => return Ok(output),
                Submission::Rejected { pending_sequence: Some(sequence) }
                    if !point.is_speculative =>
                {
                    self.write_queue.wait_for_write(sequence)
                }
                Submission::Rejected { .. } => {}
            }
            previous_reads = reads;
        }
    }

    /// The point of reads that follow this call.
    #[inline]
    pub fn get_read_point(&self) -> ReadPoint {
        self.write_queue.get_read_point(&self)
    }

    /// Watches `keys` and `ranges` until the result is dropped. Each range has its keyspace id.
    pub fn watch_reads<'a>(
        &self,
        keys: &[KeyRead<'a>],
        ranges: impl Iterator<Item = (u32, (Bound<&'a [u8]>, Bound<&'a [u8]>))>,
    ) -> Arc<Watch> {
        let select_keys = |is_presence_only| {
            let keys = keys.iter().filter(move |read| read.is_presence_only == is_presence_only);
            keys.map(|read| {
                (read.keyspace_id, (Bound::Included(read.key), Bound::Included(read.key)))
            })
        };
        let watch = Arc::new(Watch {
            values: SpanSet::new(select_keys(false).chain(ranges)),
            present_keys: SpanSet::new(select_keys(true)),
            reader: Arc::clone(&self.reader),
            last_sequence: AtomicU64::new(0),
        });
        self.write_queue.add_observer(&watch);
        watch
    }

    /// Returns the point after the pending writes, with the last of them that may write `read`.
    pub fn find_pending_write(
        &self,
        read: KeyRead,
    ) -> Option<(ReadPoint, Option<Arc<WriteRequest>>)> {
        self.write_queue.read_pending(|groups| {
            let (group_index, write_index) =
                self.get_conflict_detector().find_last_pending(groups, &[read])?;
            Some(Arc::clone(&groups[group_index].writes[write_index].write))
        })
    }

    /// Returns the point after the pending writes, and those writes, unless they are large.
    pub fn list_pending_writes(&self) -> Option<(ReadPoint, Vec<QueuedWrite<WriteRequest>>)> {
        let (point, writes) = self.write_queue.read_pending(|groups| {
            let size_bytes: u64 = groups.iter().map(|group| group.size_bytes).sum();
            let writes = groups.iter().flat_map(|group| &group.writes);

            (size_bytes <= MAX_SPECULATED_BYTES).then(|| writes.cloned().collect())
        })?;
        Some((point, writes?))
    }

    pub fn get_conflict_detector(&self) -> ConflictDetector<'_> {
        ConflictDetector { hasher: &self.reader.hasher, clock: &self.reader.clock }
    }

    /// Returns the rejection if `condition` may be false. It runs under the queue's lock.
    pub(super) fn validate_condition(
        &self,
        &Condition { point, ref reads, min_expiry }: &Condition,
        groups: &mut Groups<WriteRequest>,
    ) -> Option<Submission> {
        let detector = self.get_conflict_detector();
        let last_sequence = match *reads {
            Reads::Watched(watch) => watch.last_sequence.load(Relaxed),
            Reads::Keys(keys) => (detector.find_last_pending(groups, keys))
                .map_or(0, |(group, write)| groups[group].writes[write].sequence),
        };
        if last_sequence > point.sequence {
            return Some(Submission::Rejected { pending_sequence: Some(last_sequence) });
        }
        let is_outdated = min_expiry < NEVER && min_expiry <= self.reader.clock.now()
            || matches!(*reads, Reads::Keys(keys) if self.may_have_published(keys, point.sequence));
        is_outdated.then_some(Submission::OUTDATED)
    }

    /// Returns `false` only if no published write with a sequence above `sequence` affects `reads`.
    fn may_have_published(&self, reads: &[KeyRead], sequence: u64) -> bool {
        if self.reader.sequence() <= sequence {
            return false;
        }
        let (view, detector) = (self.reader.load_view(), self.get_conflict_detector());
        reads.iter().any(|&read| {
            view.keyspaces.get(read.keyspace_id).is_none_or(|keyspace| {
                let mut memtables = keyspace.state.memtables.iter();
                keyspace.state.flushed_sequence > sequence
                    || memtables.any(|memtable| detector.is_written_after(memtable, read, sequence))
            })
        })
    }
}
