//! Atomic read-modify-write calls.

use std::collections::HashSet;

use bytes::Bytes;

use super::Keyspace;
use crate::base::entry::Entry;
use crate::base::envelope::{Envelope, NEVER, Timestamp};
use crate::base::error::{Error, Result};
use crate::base::limits::check_entry_size;
use crate::base::value::{Value, ValueRef};
use crate::db::conditional::Attempt;
use crate::read::resolve::{ReadOutput, ValueMetadata};
use crate::version::KeyspaceVersion;
use crate::wal::batch::Batch;
use crate::write::conflicts::{KeyRead, KeyReads, is_removal};
use crate::write::queue::ReadPoint;

/// A value that stays valid until `expiry`, unless it is written.
pub(super) struct ExpiringValue {
    pub value: Value,
    pub expiry: Timestamp,
}

impl ReadOutput for ExpiringValue {
    const READS_BLOBS: bool = true;

    #[inline]
    fn from_value(value: ValueRef) -> Self {
        Self { value: Value::from_value(value), expiry: NEVER }
    }

    #[inline]
    fn from_slice(value: &[u8], expiry: Timestamp) -> Self {
        Self { value: value.into(), expiry }
    }

    fn from_envelope(envelope: Envelope<Bytes>, version: &KeyspaceVersion) -> Result<Self> {
        Ok(Self { expiry: envelope.expiry, value: Value::from_envelope(envelope, version)? })
    }
}

impl Keyspace {
    /// Replaces the value of a key with what `compute_value` returns for it, atomically, and returns
    /// the new value. `None` means that the key is absent.
    ///
    /// `compute_value` runs with no lock held, and runs again if the key was written meanwhile, so it
    /// should have no side effects. It can be shown a value that is waiting for a sync, and the call
    /// returns only after that sync. The new value expires as that of a [`put`](Self::put) does.
    ///
    /// ```
    /// # let dir = tempfile::tempdir()?;
    /// # let db = tamis::Db::open(&dir, Default::default())?;
    /// let append_mark = |old: Option<&[u8]>| Some([old.unwrap_or_default(), b"+"].concat());
    /// db.update("visits", append_mark)?;
    /// assert_eq!(db.update("visits", append_mark)?.unwrap(), "++");
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn update(
        &self,
        key: impl AsRef<[u8]>,
        mut compute_value: impl FnMut(Option<&[u8]>) -> Option<Vec<u8>>,
    ) -> Result<Option<Value>> {
        self.try_update(key, |old| Ok(compute_value(old)))
    }

    /// [`Self::update`] with a function that can fail. Its error is returned, and nothing is written.
    ///
    /// ```
    /// # let dir = tempfile::tempdir()?;
    /// # let db = tamis::Db::open(&dir, Default::default())?;
    /// type AnyError = Box<dyn std::error::Error>;
    /// let increment = |old: Option<&[u8]>| -> Result<_, AnyError> {
    ///     let count: u64 = str::from_utf8(old.unwrap_or(b"0"))?.parse()?;
    ///     Ok(Some((count + 1).to_string().into_bytes()))
    /// };
    /// db.put("visits", "many")?;
    /// assert!(db.try_update("visits", increment).is_err());
    /// assert_eq!(db.get("visits")?.unwrap(), "many");
    /// # Ok::<(), AnyError>(())
    /// ```
    pub fn try_update<E: From<Error>>(
        &self,
        key: impl AsRef<[u8]>,
        mut compute_value: impl FnMut(Option<&[u8]>) -> Result<Option<Vec<u8>>, E>,
    ) -> Result<Option<Value>, E> {
        let read = KeyRead::new(self.key.id, key.as_ref());
        check_entry_size(Entry::tombstone(read.key))?;
        self.store.write_conditionally(&self.key, |point| {
            let (point, old) = self.read_after_pending(read, point)?;
            let output = compute_value(old.as_ref().map(|old| &*old.value));
            let new = output.as_ref().ok().map(Option::as_deref);
            let attempt = create_swap(read, point, old, new);
            Ok(attempt.with_output(output.map(|new| new.map(Value::from))))
        })?
    }

    /// Reads a key as the pending writes will leave it, so that a write of it can share their sync.
    /// If that is unknown, it reads the published value, which is valid at `published`.
    fn read_after_pending(
        &self,
        read: KeyRead,
        published: ReadPoint,
    ) -> Result<(ReadPoint, Option<ExpiringValue>)> {
        let reader = &self.store.reader;
        let point = match self.store.find_pending_write(read) {
            Some((point, Some(ref write)))
                if let Some(entry) = write.find_entry(read.keyspace_id, read.key) =>
            {
                let value = &entry.value[entry.kind.expiry_bytes()..];
                let is_live = !is_removal(entry, &reader.clock);
                return Ok((
                    point,
                    is_live.then(|| ExpiringValue::from_slice(value, entry.expiry())),
                ));
            }
            Some((point, None)) => point,
            _ => published,
        };
        Ok((point, reader.get::<true, _>(&self.key, read.key)?))
    }

    /// Sets a key to `new` if its value is `expected`, atomically, and returns whether it was. `None`
    /// means that the key is absent.
    ///
    /// ```
    /// # let dir = tempfile::tempdir()?;
    /// # let db = tamis::Db::open(&dir, Default::default())?;
    /// assert!(db.compare_and_swap("owner", None, Some(b"ada"))?);
    /// assert!(!db.compare_and_swap("owner", Some(b"bob"), None)?);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn compare_and_swap(
        &self,
        key: impl AsRef<[u8]>,
        expected: Option<&[u8]>,
        new: Option<&[u8]>,
    ) -> Result<bool> {
        let read = KeyRead::new(self.key.id, key.as_ref());
        check_entry_size(Entry::put(read.key, new.unwrap_or_default()))?;
        self.store.write_conditionally(&self.key, |point| {
            let old: Option<ExpiringValue> =
                self.store.reader.get::<true, _>(&self.key, read.key)?;
            let is_match = old.as_ref().map(|old| &*old.value) == expected;
            Ok(create_swap(read, point, old, is_match.then_some(new)).with_output(is_match))
        })
    }

    /// Stores a value unless the key is stored, atomically, and returns whether it did.
    pub fn insert_if_absent(&self, key: impl AsRef<[u8]>, value: impl AsRef<[u8]>) -> Result<bool> {
        let (read, value) = (KeyRead::new(self.key.id, key.as_ref()), value.as_ref());
        check_entry_size(Entry::put(read.key, value))?;
        self.store.write_conditionally(&self.key, |point| {
            let is_new = !self.contains_key(read.key)?;
            Ok(create_swap(read, point, None, is_new.then_some(Some(value))).with_output(is_new))
        })
    }

    /// [`Self::insert_if_absent`] for many entries in one atomic write. Of equal keys among them,
    /// only the first can be new.
    pub fn insert_many_if_absent<K: AsRef<[u8]>, V: AsRef<[u8]>>(
        &self,
        entries: &[(K, V)],
    ) -> Result<Vec<bool>> {
        let keys: Vec<&[u8]> = entries.iter().map(|(key, _)| key.as_ref()).collect();
        entries.iter().try_for_each(|(key, value)| {
            check_entry_size(Entry::put(key.as_ref(), value.as_ref()))
        })?;
        self.store.write_conditionally(&self.key, |point| {
            let stored = self.store.reader.multi_get::<_, ValueMetadata>(&self.key, &keys)?;
            let (mut batch, mut added) = (Batch::new(), HashSet::with_capacity(keys.len()));
            let (mut reads, mut output) =
                (KeyReads::with_capacity(keys.len()), Vec::with_capacity(keys.len()));
            for ((key, value), stored) in entries.iter().zip(stored) {
                let is_new = stored.is_none() && added.insert(key.as_ref());
                if is_new {
                    batch.put(key, value);
                }
                let (keyspace_id, key) = (self.key.id, key.as_ref());
                reads.push(KeyRead { keyspace_id, key, is_presence_only: stored.is_some() });
                output.push(is_new);
            }
            Ok(Attempt { point, reads, min_expiry: NEVER, batch, output })
        })
    }
}

/// Replaces `old`, which was read at `point`, with `new`. The outer `None` writes nothing.
#[inline]
fn create_swap<'a>(
    read: KeyRead<'a>,
    point: ReadPoint,
    old: Option<ExpiringValue>,
    new: Option<Option<&[u8]>>,
) -> Attempt<'a, ()> {
    let mut batch = Batch::new();
    match new {
        Some(Some(value)) => batch.put(read.key, value),
        Some(None) if old.is_some() => batch.delete(read.key),
        _ => {}
    }
    let min_expiry = old.map_or(NEVER, |old| old.expiry);
    Attempt { point, reads: [read].into(), min_expiry, batch, output: () }
}
