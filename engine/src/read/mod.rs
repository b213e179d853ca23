//! The read path: memtables, routes, filter, table. It takes no lock.

mod empty_spans;
mod estimate;
mod get;
pub(crate) mod iter;
pub(crate) mod iter_adapters;
mod lookup;
mod multi_get;
pub(crate) mod reader;
pub(crate) mod resolve;
mod scan;
mod scan_cursor;
mod scan_probes;
mod segment;
pub(crate) mod view;
