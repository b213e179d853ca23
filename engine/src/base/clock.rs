//! The time against which entries expire.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{AcqRel, Acquire};
use std::time::{Duration, SystemTime};

use super::envelope::{NEVER, Timestamp};
use super::hooks::Clock;

/// The greatest time that a clock has shown since the store was opened. It never decreases, so an
/// entry that has read as expired stays expired.
#[derive(Default)]
pub(crate) struct StoreClock {
    /// `None` for the system clock.
    source: Option<Arc<dyn Clock>>,
    latest: AtomicU64,
}

impl StoreClock {
    pub fn new(source: Option<Arc<dyn Clock>>) -> Self {
        Self { source, latest: AtomicU64::new(0) }
    }

    /// Always below [`NEVER`].
    pub fn now(&self) -> Timestamp {
        let time = self.source.as_ref().map_or_else(SystemTime::now, |clock| clock.now());
        let now = to_timestamp(time).min(NEVER - 1);
        // Loading first keeps the cache line shared between the ticks of the clock.
        match self.latest.load(Acquire) {
            latest if latest >= now => latest,
            _ => self.latest.fetch_max(now, AcqRel).max(now),
        }
    }
}

/// Rounds down, and saturates at the epoch and at [`NEVER`].
pub(crate) fn to_timestamp(time: SystemTime) -> Timestamp {
    let elapsed = time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
    elapsed.as_millis().min(NEVER.into()) as Timestamp
}

/// Returns `None` for [`NEVER`].
pub(crate) fn to_system_time(expiry: Timestamp) -> Option<SystemTime> {
    (expiry < NEVER).then(|| SystemTime::UNIX_EPOCH + Duration::from_millis(expiry))
}

/// Rounds up to whole milliseconds, and saturates at [`NEVER`].
pub(crate) fn to_ttl_millis(ttl: Duration) -> u64 {
    ttl.as_nanos().div_ceil(1_000_000).min(NEVER.into()) as u64
}
