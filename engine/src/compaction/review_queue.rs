//! The keyspaces whose garbage is due to be estimated. Nothing is due unless something has changed.

use std::collections::{BTreeSet, HashMap};

use super::mode::CompactionMode;
use crate::base::envelope::Timestamp;
use crate::version::KeyspaceVersion;

/// During writes, a keyspace is estimated again after it has received this fraction of its bytes or
/// entries. So the lookups of an estimate are a fixed small share of the work of writing.
const REVIEW_INTERVAL_DIVISOR: u64 = 16;

#[derive(Default)]
struct FlushTotals {
    bytes: u64,
    entry_count: u64,
}

#[derive(Default)]
pub(crate) struct ReviewQueue {
    /// By id, the keyspaces that are due once the store is idle, with what has been flushed to them.
    changed: HashMap<u32, FlushTotals>,
    /// The keyspaces that are due in every mode.
    urgent: BTreeSet<u32>,
    /// By keyspace id, when its next sampled entry expires.
    expiries: HashMap<u32, Timestamp>,
}

impl ReviewQueue {
    pub fn record_change(&mut self, keyspace_id: u32) {
        self.changed.entry(keyspace_id).or_default();
    }

    pub fn record_flush(&mut self, keyspace: &KeyspaceVersion, bytes: u64, entry_count: u64) {
        let totals = self.changed.entry(keyspace.id).or_default();
        totals.bytes += bytes;
        totals.entry_count += entry_count;

        if totals.bytes * REVIEW_INTERVAL_DIVISOR >= keyspace.stored_bytes()
            || totals.entry_count * REVIEW_INTERVAL_DIVISOR >= keyspace.entry_count()
        {
            self.urgent.insert(keyspace.id);
        }
    }

    pub fn request_review(&mut self, keyspace_id: u32) {
        self.urgent.insert(keyspace_id);
    }

    pub fn set_next_expiry(&mut self, keyspace_id: u32, expiry: Option<Timestamp>) {
        self.expiries.remove(&keyspace_id);
        self.expiries.extend(expiry.map(|expiry| (keyspace_id, expiry)));
    }

    pub fn get_next_expiry(&self) -> Option<Timestamp> {
        self.expiries.values().copied().min()
    }

    /// Removes and returns the keyspaces that are due in `mode` and for which `is_available` holds.
    pub fn take_due(
        &mut self,
        mode: CompactionMode,
        now: Timestamp,
        is_available: impl Fn(u32) -> bool,
    ) -> Vec<u32> {
        self.urgent.extend(self.expiries.extract_if(|_, expiry| *expiry <= now).map(|(id, _)| id));
        let mut due: BTreeSet<u32> = self.urgent.extract_if(.., |&id| is_available(id)).collect();
        if mode == CompactionMode::Idle {
            due.extend(self.changed.extract_if(|&id, _| is_available(id)).map(|(id, _)| id));
        } else {
            // The thresholds of an idle store are lower, so these stay due for it.
            due.iter().for_each(|&id| _ = self.changed.insert(id, FlushTotals::default()));
        }
        due.into_iter().collect()
    }
}
