//! A clock that only the test moves.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use parking_lot::Mutex;
use tamis::hooks::Clock;

/// Clones share the time.
#[derive(Clone)]
pub struct SimulatedClock(Arc<Mutex<SystemTime>>);

impl SimulatedClock {
    pub fn new() -> Self {
        Self(Arc::new(Mutex::new(SystemTime::UNIX_EPOCH + Duration::from_secs(1_800_000_000))))
    }

    pub fn advance(&self, duration: Duration) {
        *self.0.lock() += duration;
    }

    pub fn step_back(&self, duration: Duration) {
        *self.0.lock() -= duration;
    }
}

impl Clock for SimulatedClock {
    fn now(&self) -> SystemTime {
        *self.0.lock()
    }
}
