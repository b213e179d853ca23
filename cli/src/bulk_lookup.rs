//! Looks up the keys of a file in a store.

use std::cell::RefCell;
use std::mem::{self, ManuallyDrop};
use std::sync::mpsc::{self, SyncSender};
use std::thread;

use anyhow::Result;
use tamis::{Db, Keyspace};

use crate::input::Input;
use crate::progress;
use crate::settings::FilterArgs;
use crate::store::{Access, KeyspaceArgs};

/// Enough keys for `multi_get` to overlap its cache misses.
const BATCH_KEYS: usize = 256;
/// Amortizes the wakeup of the worker thread, and fits in the CPU cache.
const CHUNK_KEYS: usize = 16 * BATCH_KEYS;
/// With `MAX_QUEUED_CHUNKS`, bounds the queue's memory for any key length.
const CHUNK_BYTES: usize = 256 << 10;
const MAX_QUEUED_CHUNKS: usize = 16;

/// A store that is open for reading, with the filter settings applied in memory.
///
/// It is never closed: there is nothing to save, and closing would wait for a model in training.
pub struct ReadOnlyStore {
    pub db: ManuallyDrop<Db>,
    keyspace: Keyspace,
}

impl ReadOnlyStore {
    /// Opens `target` read-only, and waits until its filters match `filters`.
    pub fn open(target: &KeyspaceArgs, filters: &FilterArgs) -> Result<Self> {
        let (db, keyspace) = target.open(Access::Read, filters.to_options())?;
        progress::run_with_spinner("Preparing filters", || db.settle())?;
        Ok(Self { db: ManuallyDrop::new(db), keyspace })
    }

    /// Calls `visit` with each chunk of keys, in order, and with whether each key is stored. Parsing a
    /// key costs nearly as much as a negative lookup, so one thread reads while another looks up.
    pub fn lookup_chunks(
        &self,
        input: Input,
        should_settle: bool,
        mut visit: impl FnMut(&[&[u8]], &[bool]) -> Result<()> + Send,
    ) -> Result<()> {
        let (sender, chunks) = mpsc::sync_channel::<KeyChunk>(MAX_QUEUED_CHUNKS);
        thread::scope(|scope| {
            let worker = scope.spawn(move || {
                chunks.into_iter().try_for_each(|chunk| {
                    let (keys, mut are_found) = (chunk.split_keys(), Vec::new());
                    for batch in keys.chunks(BATCH_KEYS) {
                        are_found.extend(self.keyspace.multi_contains_key(batch)?);
                    }
                    visit(&keys, &are_found)?;
                    should_settle.then(|| self.db.settle()).transpose()?;
                    anyhow::Ok(())
                })
            });
            let read_result = send_chunks(input, sender);
            // The worker's error takes precedence, since it is the cause of the send error.
            worker.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)).and(read_result)
        })
    }

    /// Returns how many keys were found.
    pub fn count_found(&self, input: Input, should_settle: bool) -> Result<u64> {
        let mut found_count = 0;
        self.lookup_chunks(input, should_settle, |_, are_found| {
            found_count += are_found.iter().filter(|&&is_found| is_found).count() as u64;
            Ok(())
        })?;
        Ok(found_count)
    }
}

/// Concatenated keys and their end offsets, sent from the parser to the worker thread.
#[derive(Default)]
struct KeyChunk {
    bytes: Vec<u8>,
    end_offsets: Vec<usize>,
}

impl KeyChunk {
    fn split_keys(&self) -> Vec<&[u8]> {
        let mut start = 0;
        self.end_offsets
            .iter()
            .map(|&end| &self.bytes[mem::replace(&mut start, end)..end])
            .collect()
    }

    /// Returns its keys, and leaves it with room for as many.
    fn take_keys(&mut self) -> Self {
        let bytes = Vec::with_capacity(self.bytes.len());
        mem::replace(self, Self { bytes, end_offsets: Vec::with_capacity(self.end_offsets.len()) })
    }
}

/// After an error, the keys before it have been sent.
fn send_chunks(input: Input, sender: SyncSender<KeyChunk>) -> Result<()> {
    let chunk = RefCell::new(KeyChunk::default());
    // During a pause even an empty chunk is sent, which fails once the worker has ended.
    let send_chunk = || Ok(sender.send(chunk.borrow_mut().take_keys())?);
    let result = input.with_pause_handler(send_chunk).for_each_key(|key| {
        let mut current = chunk.borrow_mut();
        let KeyChunk { bytes, end_offsets } = &mut *current;
        bytes.extend_from_slice(key);
        end_offsets.push(bytes.len());
        if end_offsets.len() == CHUNK_KEYS || bytes.len() >= CHUNK_BYTES {
            sender.send(current.take_keys())?;
        }
        Ok(())
    });
    result.and(send_chunk())
}
