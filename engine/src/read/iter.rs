//! The iterator that scans return.

use std::fmt;
use std::iter::FusedIterator;
use std::ops::Bound;
use std::sync::Arc;

use super::reader::Reader;
use super::scan_cursor::{ScanContext, ScanCursor};
use super::view::KeyspaceState;
use crate::base::bounds::{Bounds, is_within_lower, is_within_upper};
use crate::base::cursor::{Cursor, Direction};
use crate::base::entry::{Entry, EntryKind};
use crate::base::envelope::{Payload, Timestamp};
use crate::base::error::{Error, Result};

use crate::base::value::{MAX_COPIED_BYTES, Value, ValueRef};
use crate::fs::Bytes;

/// Keys with their values in key order, from either end, as they were when it was created.
///
/// It holds no lock. Until it is dropped it keeps the memtables and table files of that time. After
/// an error it ends.
#[must_use]
pub struct Iter {
    scan: Option<ScanState>,
    /// Why there is no scan.
    error: Option<Box<Error>>,
    has_ended: bool,
}

struct ScanState {
    context: ScanContext,
    /// The bounds that it was created with, if a seek has narrowed those of `context`.
    original_bounds: Option<Box<Bounds>>,
    /// If not, a value in a blob file is returned as empty.
    reads_blobs: bool,
    /// The last value that was read from a blob file.
    blob: Option<Bytes>,
    /// Each is opened on first use, and is then positioned on the entry that it returned last.
    front: Option<ScanCursor>,
    back: Option<ScanCursor>,
}

impl Iter {
    #[inline]
    pub(crate) fn new(
        reader: Arc<Reader>,
        keyspace: Arc<KeyspaceState>,
        sequence: u64,
        now: Timestamp,
        bounds: Bounds,
    ) -> Self {
        let scan = ScanState {
            context: ScanContext { reader, keyspace, sequence, now, bounds, skipped_key_count: 0 },
            original_bounds: None,
            reads_blobs: true,
            blob: None,
            front: None,
            back: None,
        };
        Self { scan: Some(scan), error: None, has_ended: false }
    }

    pub(crate) fn from_error(error: Error) -> Self {
        Self { scan: None, error: Some(Box::new(error)), has_ended: true }
    }

    pub(crate) fn without_values(mut self) -> Self {
        self.scan.iter_mut().for_each(|scan| scan.reads_blobs = false);
        self
    }

    /// The bounds of the scan since its last seek.
    pub(crate) fn get_bounds(&self) -> Option<&Bounds> {
        Some(&self.scan.as_ref()?.context.bounds)
    }

    /// The entry that was last returned in `direction`, as it is stored.
    pub(crate) fn get_current_entry(&self, direction: Direction) -> Option<Entry<'_>> {
        let ScanState { front, back, .. } = self.scan.as_ref()?;
        let cursor = if direction == Direction::Forward { front } else { back };
        cursor.as_ref()?.merge.entry()
    }

    /// Restarts the scan with the entries of its range whose keys are at or above `key`.
    ///
    /// It works in both directions and after the scan has ended. The scan still shows the store as it
    /// was when it was created. Nothing is read until the next entry is.
    ///
    /// ```
    /// # let dir = tempfile::tempdir()?;
    /// # let db = tamis::Db::open(&dir, Default::default())?;
    /// db.ingest([("barley", ""), ("oat", ""), ("rye", "")])?;
    /// let mut entries = db.iter();
    /// entries.seek("millet");
    /// assert_eq!(entries.next().unwrap()?.0, "oat");
    /// entries.seek_back("millet");
    /// assert_eq!(entries.next_back().unwrap()?.0, "barley");
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn seek(&mut self, key: impl AsRef<[u8]>) {
        self.restart_at(key.as_ref(), Direction::Forward);
    }

    /// [`Self::seek`] for [`next_back`](DoubleEndedIterator::next_back): restarts the scan with the
    /// entries of its range whose keys are at or below `key`.
    pub fn seek_back(&mut self, key: impl AsRef<[u8]>) {
        self.restart_at(key.as_ref(), Direction::Backward);
    }

    fn restart_at(&mut self, key: &[u8], direction: Direction) {
        let Some(ScanState { context, original_bounds, front, back, .. }) = &mut self.scan else {
            return;
        };
        let original = original_bounds.get_or_insert_with(|| Box::new(context.bounds.clone()));
        let is_within_start = match direction {
            Direction::Forward => is_within_lower(key, original.lower()),
            Direction::Backward => is_within_upper(key, original.upper()),
        };
        let start =
            if is_within_start { Bound::Included(key) } else { original.get_start(direction) };
        context.bounds = original.with_start(start, direction);
        (*front, *back, self.has_ended) = (None, None, false);
    }

    /// What [`next`](Iterator::next) would return, borrowed until the next call instead of copied.
    ///
    /// ```
    /// # let dir = tempfile::tempdir()?;
    /// # let db = tamis::Db::open(&dir, Default::default())?;
    /// db.put("rye", "dark")?;
    /// let (mut entries, mut bytes) = (db.iter(), 0);
    /// while let Some((key, value)) = entries.next_borrowed().transpose()? {
    ///     bytes += key.len() + value.len();
    /// }
    /// assert_eq!(bytes, 7);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    #[inline]
    pub fn next_borrowed(&mut self) -> Option<Result<(&[u8], &[u8])>> {
        Some(self.advance_cursor(Direction::Forward)?.map(|(key, value, _)| (key, value)))
    }

    #[inline(always)]
    pub(super) fn next_owned(&mut self, direction: Direction) -> Option<Result<(Value, Value)>> {
        match self.advance_cursor(direction)? {
            Ok((key, value, owner)) => {
                Some(Ok((key.into(), Value::from_ref(ValueRef::borrow_or_share(value, owner)))))
            }
            Err(error) => Some(Err(error)),
        }
    }

    /// Returns the next key and value, with the buffer that a long value can share.
    pub(super) fn advance_cursor(
        &mut self,
        direction: Direction,
    ) -> Option<Result<PositionedEntry<'_>>> {
        // It stays ended unless an entry is found.
        if std::mem::replace(&mut self.has_ended, true) {
            return self.error.take().map(|error| Err(*error));
        }
        let is_forward = direction == Direction::Forward;
        let ScanState { context, reads_blobs, blob, front, back, .. } = self.scan.as_mut()?;
        let (near, far) = if is_forward { (front, back) } else { (back, front) };
        let cursor = match move_cursor(near, context, direction) {
            Ok(cursor) => &cursor.merge,
            Err(error) => return Some(Err(error)),
        };
        let far_key = far.as_ref().and_then(|far| far.merge.entry()).map(|entry| entry.key);
        let entry = cursor.entry().filter(|&Entry { key, .. }| {
            context.bounds.includes_until(key, direction)
                && far_key
                    .is_none_or(|far_key| if is_forward { key < far_key } else { key > far_key })
        })?;
        let payload = match entry.kind {
            EntryKind::Value => Payload::Inline(entry.value),
            _ => entry.envelope().payload,
        };
        let (value, owner) = match payload {
            Payload::Inline(value) if value.len() <= MAX_COPIED_BYTES => (value, None),
            Payload::Inline(value) => (value, cursor.value_owner()),
            Payload::Blob(_) if !*reads_blobs => (&[][..], None),
            Payload::Blob(pointer) => match context.keyspace.version.read_blob(pointer) {
                Ok(bytes) => {
                    let bytes = &*blob.insert(bytes);
                    (&bytes[..], Some(bytes))
                }
                Err(error) => return Some(Err(error)),
            },
        };
        self.has_ended = false;
        Some(Ok((entry.key, value, owner)))
    }
}

/// Moves `cursor` to its next key that has a value, after opening it if necessary.
#[inline(always)]
fn move_cursor<'a>(
    cursor: &'a mut Option<ScanCursor>,
    context: &mut ScanContext,
    direction: Direction,
) -> Result<&'a ScanCursor> {
    let is_new = cursor.is_none();
    let cursor = match cursor {
        Some(cursor) => cursor.merge.advance().map(|()| cursor)?,
        none => none.insert(ScanCursor::open(context, direction)?),
    };
    cursor.skip_absent_keys(context, direction, is_new)?;
    Ok(cursor)
}

type PositionedEntry<'a> = (&'a [u8], &'a [u8], Option<&'a Bytes>);

impl Iterator for Iter {
    type Item = Result<(Value, Value)>;

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        self.next_owned(Direction::Forward)
    }

    fn last(mut self) -> Option<Self::Item> {
        self.next_back()
    }
}

impl DoubleEndedIterator for Iter {
    #[inline]
    fn next_back(&mut self) -> Option<Self::Item> {
        self.next_owned(Direction::Backward)
    }
}

impl FusedIterator for Iter {}

impl fmt::Debug for Iter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Iter").finish_non_exhaustive()
    }
}
