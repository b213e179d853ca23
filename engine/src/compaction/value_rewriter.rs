//! Writes the live values of a compaction step: applies the compaction filter, and copies values out
//! of the blob files that are being collected.

use std::collections::{HashMap, HashSet};

use crate::base::entry::{Entry, EntryKind};
use crate::base::envelope::{BlobPointer, Envelope, Payload};
use crate::base::error::Result;
use crate::base::events::EventQueue;
use crate::base::hooks::{CompactionFilter, Verdict};
use crate::base::limits::check_entry_size;
use crate::blob::BlobReader;
use crate::filter::run_writer::RunWriter;
use crate::version::KeyspaceVersion;

pub(super) struct ValueRewriter<'a> {
    keyspace: &'a KeyspaceVersion,
    filter: Option<&'a dyn CompactionFilter>,
    events: &'a EventQueue,
    /// The numbers of the blob files whose values are copied.
    collected_files: &'a HashSet<u64>,
    /// The blob files and bytes that have been read since [`Self::release_pages`].
    read_files: HashMap<u64, &'a BlobReader>,
    pub read_bytes: usize,
}

impl<'a> ValueRewriter<'a> {
    pub fn new(
        keyspace: &'a KeyspaceVersion,
        filter: Option<&'a dyn CompactionFilter>,
        events: &'a EventQueue,
        collected_files: &'a HashSet<u64>,
    ) -> Self {
        Self {
            keyspace,
            filter,
            events,
            collected_files,
            read_files: HashMap::new(),
            read_bytes: 0,
        }
    }

    /// Writes `entry`, which is not a tombstone. Returns `false` if the filter drops it.
    #[inline(always)]
    pub fn write_value(&mut self, writer: &mut RunWriter, entry: Entry) -> Result<bool> {
        match (entry.kind, self.filter) {
            (EntryKind::Value | EntryKind::ExpiringValue, None) => {
                writer.add_entry(entry).map(|()| true)
            }
            _ => self.rewrite_value(writer, entry),
        }
    }

    /// Removes the pages that were read from the process's resident set.
    pub fn release_pages(&mut self) {
        self.read_files.drain().for_each(|(_, reader)| reader.file().release_pages());
        self.read_bytes = 0;
    }

    fn rewrite_value(&mut self, writer: &mut RunWriter, entry: Entry) -> Result<bool> {
        let Envelope { expiry, payload } = entry.envelope();
        match (self.call_filter(entry.key, payload)?, payload) {
            (Verdict::Drop, _) => return Ok(false),
            (Verdict::Replace(value), _) => {
                let envelope = Envelope { expiry, payload: Payload::Inline(&*value) };
                writer.add_entry(Entry::from_envelope(entry.key, envelope, &mut Vec::new()))?;
            }
            (_, Payload::Blob(pointer)) if self.collected_files.contains(&pointer.file_number) => {
                self.record_read(pointer)?;
                writer.add_separated_entry(entry)?;
            }
            _ => writer.add_entry(entry)?,
        }
        Ok(true)
    }

    /// Keeps the entry if the filter fails, panics or returns a value above the limit.
    fn call_filter(&mut self, key: &[u8], payload: Payload<&[u8]>) -> Result<Verdict> {
        let Some(filter) = self.filter else { return Ok(Verdict::Keep) };
        let value = match payload {
            Payload::Inline(value) => value,
            Payload::Blob(pointer) => &self.record_read(pointer)?.read_value(pointer)?,
        };
        let verdict = self.events.call_hook("compaction filter", || {
            let verdict = filter.judge(&self.keyspace.name, key, value)?;
            if let Verdict::Replace(value) = &verdict {
                check_entry_size(Entry::put(key, value))?;
            }
            Ok(verdict)
        });
        // A filter that always fails would otherwise be reported for every entry.
        self.filter = self.filter.filter(|_| verdict.is_some());
        Ok(verdict.unwrap_or(Verdict::Keep))
    }

    fn record_read(&mut self, pointer: BlobPointer) -> Result<&'a BlobReader> {
        let reader = self.keyspace.get_blob_reader(pointer)?;
        self.read_files.insert(pointer.file_number, reader);
        self.read_bytes += pointer.stored_bytes as usize;
        Ok(reader)
    }
}
