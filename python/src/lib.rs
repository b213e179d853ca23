//! The extension module `tamis._native`. It converts arguments, results and errors, and releases the
//! GIL around calls that can block. `package/tamis/` adds the mapping protocol and the types.

mod arguments;
mod batch;
mod db;
mod error;
mod ingest;
mod iter;
mod keyspace;
mod options;
mod stats;
mod store;

#[pyo3::pymodule]
mod _native {
    #[pymodule_export]
    use crate::{batch::Batch, db::Db, keyspace::Keyspace, options::FilterBudget};

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");
}
