//! The write queue, and the state behind the write lock: the open logs and the memtables being filled.

pub(crate) mod buffer;
pub(crate) mod conflicts;
pub(crate) mod follower;
pub(crate) mod logs;
pub(crate) mod pacer;
mod primitives;
pub(crate) mod queue;
pub(crate) mod request;
pub(crate) mod span_set;
