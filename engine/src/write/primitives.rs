//! The synchronization types of the write queue. Its model check substitutes instrumented ones.

pub(super) use std::sync::OnceLock;
pub(super) use std::sync::atomic::{AtomicBool, AtomicU64};

pub(super) use parking_lot::{Condvar, Mutex};
