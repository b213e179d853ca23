//! Takes the place of the engine's `write/primitives.rs`, so that `shuttle` schedules each operation.

use std::ops::{Deref, DerefMut};
use std::time::Instant;

pub use shuttle::sync::atomic::{AtomicBool, AtomicU64};

pub struct Mutex<T>(shuttle::sync::Mutex<T>);

/// The guard is `None` only within [`Condvar::wait_until`].
pub struct MutexGuard<'a, T>(&'a Mutex<T>, Option<shuttle::sync::MutexGuard<'a, T>>);

impl<T> Mutex<T> {
    pub fn new(value: T) -> Self {
        Self(shuttle::sync::Mutex::new(value))
    }

    pub fn lock(&self) -> MutexGuard<'_, T> {
        MutexGuard(self, Some(self.0.lock().unwrap()))
    }
}

impl<T> Deref for MutexGuard<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.1.as_ref().unwrap()
    }
}

impl<T> DerefMut for MutexGuard<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        self.1.as_mut().unwrap()
    }
}

/// A wait with a deadline can end at any time, so it is only a scheduling point outside the lock.
pub struct Condvar;

impl Condvar {
    pub fn new() -> Self {
        Self
    }

    pub fn notify_one(&self) {}

    pub fn wait_until<T>(&self, guard: &mut MutexGuard<T>, _: Instant) {
        guard.1 = None;
        shuttle::thread::yield_now();
        *guard = guard.0.lock();
    }
}

pub struct OnceLock<T> {
    value: std::sync::OnceLock<T>,
    lock: shuttle::sync::Mutex<()>,
    was_set: shuttle::sync::Condvar,
}

impl<T> OnceLock<T> {
    pub fn new() -> Self {
        Self { value: Default::default(), lock: Default::default(), was_set: Default::default() }
    }

    pub fn set(&self, value: T) -> Result<(), T> {
        let _guard = self.lock.lock().unwrap();
        self.was_set.notify_all();
        self.value.set(value)
    }

    pub fn wait(&self) -> &T {
        drop(self.was_set.wait_while(self.lock.lock().unwrap(), |()| self.value.get().is_none()));
        self.value.get().unwrap()
    }
}
