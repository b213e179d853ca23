//! Iterators over the keys alone, and over entries with their expiry.

use std::iter::FusedIterator;
use std::time::SystemTime;

use super::iter::Iter;
use crate::base::clock::to_system_time;
use crate::base::cursor::Direction;
use crate::base::error::Result;
use crate::base::value::Value;

/// The keys of an [`Iter`]. It reads no value from a blob file.
#[derive(Debug)]
#[must_use]
pub struct Keys(Iter);

/// The entries of an [`Iter`], each with the time at which it expires, if it does.
#[derive(Debug)]
#[must_use]
pub struct WithExpiry(Iter);

impl Iter {
    /// The remaining keys, without reading their values.
    pub fn keys(self) -> Keys {
        Keys(self.without_values())
    }

    /// The remaining entries as key, value and expiry.
    pub fn with_expiry(self) -> WithExpiry {
        WithExpiry(self)
    }
}

impl Keys {
    /// As [`Iter::seek`].
    pub fn seek(&mut self, key: impl AsRef<[u8]>) {
        self.0.seek(key);
    }

    /// As [`Iter::seek_back`].
    pub fn seek_back(&mut self, key: impl AsRef<[u8]>) {
        self.0.seek_back(key);
    }

    #[inline]
    fn next_key(&mut self, direction: Direction) -> Option<Result<Value>> {
        Some(self.0.advance_cursor(direction)?.map(|(key, _, _)| key.into()))
    }
}

impl Iterator for Keys {
    type Item = Result<Value>;

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        self.next_key(Direction::Forward)
    }

    fn last(mut self) -> Option<Self::Item> {
        self.next_back()
    }
}

impl DoubleEndedIterator for Keys {
    #[inline]
    fn next_back(&mut self) -> Option<Self::Item> {
        self.next_key(Direction::Backward)
    }
}

impl FusedIterator for Keys {}

impl WithExpiry {
    fn next_entry(&mut self, direction: Direction) -> Option<<Self as Iterator>::Item> {
        let entry = self.0.next_owned(direction)?;
        let expiry =
            self.0.get_current_entry(direction).and_then(|entry| to_system_time(entry.expiry()));
        Some(entry.map(|(key, value)| (key, value, expiry)))
    }
}

impl Iterator for WithExpiry {
    type Item = Result<(Value, Value, Option<SystemTime>)>;

    fn next(&mut self) -> Option<Self::Item> {
        self.next_entry(Direction::Forward)
    }

    fn last(mut self) -> Option<Self::Item> {
        self.next_back()
    }
}

impl DoubleEndedIterator for WithExpiry {
    fn next_back(&mut self) -> Option<Self::Item> {
        self.next_entry(Direction::Backward)
    }
}

impl FusedIterator for WithExpiry {}
