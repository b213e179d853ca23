//! Tests ascending keys against the runs that are newer and older than one run.

use std::ops::Bound;
use std::sync::Arc;

use crate::base::cursor::Cursor;
use crate::base::error::Result;
use crate::version::KeyspaceVersion;
use crate::version::run::Run;
use crate::version::run_cursor::RunCursor;

/// A seek costs about as much as this many steps, so sparse keys do not read a whole run.
const MAX_STEPS_BEFORE_SEEK: usize = 32;

struct RunMatcher {
    run: Arc<Run>,
    /// At the first entry that is not below the last key. `None` before the first key.
    cursor: Option<RunCursor>,
}

impl RunMatcher {
    #[inline]
    fn contains_key(&mut self, key: &[u8]) -> Result<bool> {
        if let Some(cursor) = &mut self.cursor {
            for _ in 0..MAX_STEPS_BEFORE_SEEK {
                match cursor.entry().map(|entry| entry.key.cmp(key)) {
                    Some(std::cmp::Ordering::Less) => cursor.advance()?,
                    order => return Ok(order.is_some_and(|order| order.is_eq())),
                }
            }
        }
        let cursor = self.cursor.insert(RunCursor::seek_forward(&self.run, Bound::Included(key))?);
        Ok(cursor.entry().is_some_and(|entry| entry.key == key))
    }
}

/// The keys of successive calls must not descend.
pub(super) struct OtherRuns {
    newer: Vec<RunMatcher>,
    older: Vec<RunMatcher>,
}

impl OtherRuns {
    /// The runs of `keyspace` other than `run_id` that overlap `first_key..=last_key`.
    pub fn new(keyspace: &KeyspaceVersion, run_id: u64, first_key: &[u8], last_key: &[u8]) -> Self {
        let runs = keyspace.runs.iter().filter(|run| run.id != run_id);
        let (newer, older) = runs
            .filter(|run| !run.get_overlapping(first_key, last_key).is_empty())
            .map(|run| RunMatcher { run: Arc::clone(run), cursor: None })
            .partition(|matcher| matcher.run.id > run_id);
        Self { newer, older }
    }

    pub fn has_newer_entries(&self) -> bool {
        !self.newer.is_empty()
    }

    /// Whether a newer entry shadows `key`.
    #[inline]
    pub fn is_shadowed(&mut self, key: &[u8]) -> Result<bool> {
        contains_key(&mut self.newer, key)
    }

    /// Whether a tombstone for `key` is still needed.
    #[inline]
    pub fn has_older_entry(&mut self, key: &[u8]) -> Result<bool> {
        contains_key(&mut self.older, key)
    }
}

fn contains_key(matchers: &mut [RunMatcher], key: &[u8]) -> Result<bool> {
    for matcher in matchers {
        if matcher.contains_key(key)? {
            return Ok(true);
        }
    }
    Ok(false)
}
