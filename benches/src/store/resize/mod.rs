//! Changing the budget of a live store: latency, and enforcement under concurrent load.

mod stress;
mod timing;

pub use stress::{StressResult, WritePattern, run_stress_test};
pub use timing::{ResizeTimings, time_resizing};
