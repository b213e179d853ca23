//! The memtables of a read-only store, which follow the logs of a writer.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::buffer::WriteBuffer;
use crate::base::error::Result;
use crate::base::limits::MAX_WRITE_BUFFER_BYTES;
use crate::fs::file_name::FileName;
use crate::memtable::Memtable;
use crate::version::manifest::LogRecord;
use crate::version::recovery::{check_logs, read_live_log};
use crate::version::table_store::TableStore;
use crate::wal::{FIRST_RECORD_OFFSET, LogPosition, LogTail};

/// After this many calls of [`LogFollower::start_layer`] in one log, reading the logs again costs
/// less than searching the additional memtables.
const MAX_LAYER_COUNT: u32 = 8;

/// The records that have been appended to the logs.
pub(crate) struct LogUpdate {
    /// Oldest first, with the log numbers.
    pub tails: Vec<(u64, LogTail)>,
    /// Whether they are whole logs, which replace all memtables.
    pub is_restart: bool,
}

/// No memtable holds entries of two logs, so a log that has been flushed can be dropped.
pub(crate) struct LogFollower {
    buffer: WriteBuffer,
    /// The last log from which a batch has been inserted.
    position: Option<(u64, LogPosition)>,
    /// By keyspace id, newest first, each with the number of its log.
    memtables: BTreeMap<u32, Vec<(u64, Arc<Memtable>)>>,
    layer_count: u32,
}

impl LogFollower {
    pub fn new(buffer: WriteBuffer) -> Self {
        Self { buffer, position: None, memtables: BTreeMap::new(), layer_count: 0 }
    }

    /// Whether the batches that follow the inserted ones are all in `logs`.
    pub fn is_within(&self, logs: &[LogRecord]) -> bool {
        self.position.is_some_and(|(number, _)| logs.iter().any(|log| log.number == number))
    }

    /// Reads the batches of `logs` that have not been inserted. They continue those without a gap.
    pub fn read_update(&self, tables: &TableStore, logs: &[LogRecord]) -> Result<LogUpdate> {
        let directory = &tables.directory;
        let create_reader =
            |number| move |offset, bytes| directory.read_part(FileName::Log(number), offset, bytes);
        let mut position = self.position.filter(|_| self.is_within(logs));
        let is_restart = match position {
            Some(_) if self.layer_count >= MAX_LAYER_COUNT => true,
            Some((number, position)) => !position.is_valid(create_reader(number))?,
            None => false,
        };
        position.take_if(|_| is_restart);
        let read_tail = |&LogRecord { number, .. }: &LogRecord| {
            let start = match position {
                Some((current, position)) if current == number => position,
                _ => LogPosition::at_start(
                    &create_reader(number)(0, FIRST_RECORD_OFFSET)?,
                    &directory.path(FileName::Log(number)),
                    tables.identity.get_file_identity(number),
                )?,
            };
            Ok((number, start.read_tail(create_reader(number))?))
        };
        // The newest is read first, so a log whose successor has records is complete when it is read.
        let unread =
            logs.iter().filter(|log| position.is_none_or(|(first, _)| first <= log.number));
        let mut tails = unread.rev().map(read_tail).collect::<Result<Vec<_>>>()?;
        tails.reverse();
        let gap_index = tails.array_windows().position(|[(_, tail), (_, next)]| {
            next.link.is_some_and(|link| link.final_bytes > tail.get_end_offset())
        });
        if gap_index.is_some() || tails.iter().any(|(_, tail)| tail.has_invalid_end) {
            let read_log = |&log| Ok((log, read_live_log(directory, &tables.identity, log)?));
            let mut whole_logs = logs.iter().rev().map(read_log).collect::<Result<Vec<_>>>()?;
            whole_logs.reverse();
            check_logs(tables, &whole_logs)?;
        }
        gap_index.inspect(|index| tails.truncate(index + 1));
        Ok(LogUpdate { tails, is_restart })
    }

    /// Has later batches go to new memtables, which can be published in one step with a version.
    pub fn start_layer(&mut self) {
        self.buffer.take_memtables();
        self.layer_count += 1;
    }

    /// Inserts the batch that ends at `position` of log `number`. `publish` is as in
    /// [`WriteBuffer::insert_batch`].
    pub fn insert_batch(
        &mut self,
        (number, position): (u64, LogPosition),
        (keyspace_id, payload): (u32, &[u8]),
        sequence: u64,
        publish: impl Fn(u32, &Arc<Memtable>) -> bool,
    ) {
        let is_new_log =
            self.position.replace((number, position)).is_none_or(|(old, _)| old != number);
        if is_new_log || self.buffer.size_bytes() as u64 >= MAX_WRITE_BUFFER_BYTES {
            self.buffer.take_memtables();
            self.layer_count = 0;
        }
        let memtables = std::cell::RefCell::new(&mut self.memtables);
        self.buffer.insert_batch(keyspace_id, payload, sequence, |id, memtable| {
            let is_live = publish(id, memtable);
            if is_live {
                memtables
                    .borrow_mut()
                    .entry(id)
                    .or_default()
                    .insert(0, (number, Arc::clone(memtable)));
            }
            is_live
        });
    }

    /// Drops the memtables of all logs but `logs`, and returns the ids of their keyspaces.
    pub fn retain_logs(&mut self, logs: &[LogRecord]) -> BTreeSet<u32> {
        if !self.is_within(logs) {
            self.position = None;
            self.buffer.take_memtables();
        }
        let mut changed_ids = BTreeSet::new();
        self.memtables.retain(|&id, memtables| {
            let old_count = memtables.len();
            memtables.retain(|(number, _)| logs.iter().any(|log| log.number == *number));
            changed_ids.extend((memtables.len() < old_count).then_some(id));
            !memtables.is_empty()
        });
        changed_ids
    }

    /// Newest first.
    pub fn get_memtables(&self, keyspace_id: u32) -> Vec<Arc<Memtable>> {
        let memtables = self.memtables.get(&keyspace_id).into_iter().flatten();
        memtables.map(|(_, memtable)| Arc::clone(memtable)).collect()
    }
}
