//! The handles that users hold.

mod atomic;
mod batch;
mod db;
mod keyspace;
mod ranges;
mod snapshot;
mod transaction;

pub use db::Db;
pub use keyspace::Keyspace;
pub use snapshot::Snapshot;
pub use transaction::{Transaction, TransactionIter};
