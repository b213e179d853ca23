//! Scans within a transaction, which record how much of their range they have consumed.

use std::iter::FusedIterator;
use std::ops::Bound;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::base::bounds::Bounds;
use crate::base::cursor::Direction;
use crate::base::envelope::{NEVER, Timestamp};
use crate::base::error::Result;
use crate::base::value::Value;
use crate::read::iter::Iter;

/// How much of a scan has been consumed.
pub(super) struct ScanProgress {
    /// What was consumed before the last seek.
    earlier_bounds: Vec<Bounds>,
    /// `None` if the scan could not start.
    bounds: Option<Bounds>,
    /// The last key that each end returned.
    front: Option<Value>,
    back: Option<Value>,
    has_ended: bool,
    /// The earliest expiry of the entries that it returned.
    pub min_expiry: Timestamp,
}

impl ScanProgress {
    pub fn list_consumed_bounds(&self) -> Vec<Bounds> {
        self.earlier_bounds.iter().cloned().chain(self.list_bounds_since_seek()).collect()
    }

    fn list_bounds_since_seek(&self) -> Vec<Bounds> {
        let Self { bounds: Some(bounds), front, back, has_ended, .. } = self else { return vec![] };
        if *has_ended {
            return vec![bounds.clone()];
        }
        let front =
            front.clone().map(|key| Bounds { upper: Bound::Included(key), ..bounds.clone() });
        let back = back.clone().map(|key| Bounds { lower: Bound::Included(key), ..bounds.clone() });
        front.into_iter().chain(back).collect()
    }
}

/// An [`Iter`] within a [`Transaction`](super::Transaction). It may or may not see writes made after
/// it was created.
#[must_use]
pub struct TransactionIter {
    entries: Iter,
    pub(super) progress: Arc<Mutex<ScanProgress>>,
}

impl TransactionIter {
    pub(super) fn new(entries: Iter) -> Self {
        let progress = ScanProgress {
            earlier_bounds: Vec::new(),
            bounds: entries.get_bounds().cloned(),
            front: None,
            back: None,
            has_ended: false,
            min_expiry: NEVER,
        };
        Self { entries, progress: Arc::new(Mutex::new(progress)) }
    }

    /// As [`Iter::keys`].
    pub fn keys(self) -> impl DoubleEndedIterator<Item = Result<Value>> {
        let entries = self.entries.without_values();
        Self { entries, ..self }.map(|entry| entry.map(|(key, _)| key))
    }

    /// As [`Iter::seek`]. The keys that it skips do not count as read.
    pub fn seek(&mut self, key: impl AsRef<[u8]>) {
        self.entries.seek(key);
        self.record_seek();
    }

    /// As [`Iter::seek_back`]. The keys that it skips do not count as read.
    pub fn seek_back(&mut self, key: impl AsRef<[u8]>) {
        self.entries.seek_back(key);
        self.record_seek();
    }

    fn record_seek(&self) {
        let progress = &mut *self.progress.lock();
        let consumed = progress.list_bounds_since_seek();
        progress.earlier_bounds.extend(consumed);
        progress.bounds = self.entries.get_bounds().cloned();
        (progress.front, progress.back, progress.has_ended) = (None, None, false);
    }

    fn record_item(&self, item: &Option<Result<(Value, Value)>>, direction: Direction) {
        let progress = &mut *self.progress.lock();
        let Some(Ok((key, _))) = item else { return progress.has_ended = true };
        match direction {
            Direction::Forward => progress.front = Some(key.clone()),
            Direction::Backward => progress.back = Some(key.clone()),
        }
        let expiry = self.entries.get_current_entry(direction).map_or(NEVER, |e| e.expiry());
        progress.min_expiry = progress.min_expiry.min(expiry);
    }
}

impl Iterator for TransactionIter {
    type Item = Result<(Value, Value)>;

    fn next(&mut self) -> Option<Self::Item> {
        let item = self.entries.next();
        self.record_item(&item, Direction::Forward);
        item
    }

    fn last(mut self) -> Option<Self::Item> {
        self.next_back()
    }
}

impl DoubleEndedIterator for TransactionIter {
    fn next_back(&mut self) -> Option<Self::Item> {
        let item = self.entries.next_back();
        self.record_item(&item, Direction::Backward);
        item
    }
}

impl FusedIterator for TransactionIter {}
