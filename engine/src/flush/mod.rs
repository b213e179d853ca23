//! Turns immutable memtables, or a caller's sorted entries, into new runs.

pub(crate) mod job;
pub(crate) mod queue;
#[cfg(test)]
mod tests;
