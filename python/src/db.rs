//! The calls on a whole store.

use std::path::PathBuf;
use std::sync::Arc;

use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::arguments::ByteCount;
use crate::error::Result;
use crate::keyspace::Keyspace;
use crate::options::{FilterBudget, parse_keyspace_options, parse_options};
use crate::stats::convert_stats;
use crate::store::Store;

/// The native base class of `tamis.Db`.
#[pyclass(extends = Keyspace, frozen, subclass, module = "tamis._native")]
pub struct Db {
    pub store: Arc<Store>,
}

impl Db {
    /// Calls the store with the GIL released.
    fn call_detached<T: Send>(
        &self,
        py: Python,
        call: impl FnOnce(&tamis::Db) -> tamis::Result<T> + Send,
    ) -> Result<T> {
        Ok(py.detach(|| call(self.store.get_db()?))?)
    }
}

#[pymethods]
impl Db {
    #[new]
    #[pyo3(signature = (path, **options))]
    fn open(
        py: Python,
        path: PathBuf,
        options: Option<&Bound<PyDict>>,
    ) -> Result<PyClassInitializer<Self>> {
        let (options, read_mode) = parse_options(options)?;
        let db = py.detach(|| tamis::Db::open(path, options))?;
        let keyspace = tamis::Keyspace::clone(&db);
        let store = Arc::new(Store::new(db, read_mode));
        let base = Keyspace { inner: keyspace, store: Arc::clone(&store) };
        Ok(PyClassInitializer::from(base).add_subclass(Self { store }))
    }

    #[pyo3(signature = (name, **options))]
    fn _create_keyspace(
        &self,
        py: Python,
        name: &str,
        options: Option<&Bound<PyDict>>,
    ) -> Result<()> {
        let options = parse_keyspace_options(options)?;
        self.call_detached(py, |db| db.create_keyspace(name, options).map(drop))
    }

    /// Delete a keyspace with all its entries. Its handles raise `NoKeyspaceError` afterwards.
    fn drop_keyspace(&self, py: Python, name: &str) -> Result<()> {
        self.call_detached(py, |db| db.drop_keyspace(name))
    }

    /// Return the names of all keyspaces, in the order of their creation.
    fn keyspaces(&self, py: Python) -> Result<Vec<String>> {
        self.call_detached(py, |db| Ok(db.keyspaces()))
    }

    /// Make all writes so far survive power loss. Does nothing on a read-only store.
    fn sync(&self, py: Python) -> Result<()> {
        // `shelve.Shelf.close` calls this whether or not anything was written.
        self.call_detached(py, |db| match db.sync() {
            Err(tamis::Error::ReadOnly) => Ok(()),
            result => result,
        })
    }

    /// Catch a read-only store up with its writer. Does nothing in the writer itself.
    fn refresh(&self, py: Python) -> Result<()> {
        self.call_detached(py, tamis::Db::refresh)
    }

    /// Write the memtables of all keyspaces to tables.
    fn flush(&self, py: Python) -> Result<()> {
        self.call_detached(py, tamis::Db::flush)
    }

    /// Wait for the flushes, compactions and filter builds that are due.
    fn settle(&self, py: Python) -> Result<()> {
        self.call_detached(py, tamis::Db::settle)
    }

    /// `settle`, and also do the compactions that are deferred until the store is read.
    fn settle_for_reads(&self, py: Python) -> Result<()> {
        self.call_detached(py, tamis::Db::settle_for_reads)
    }

    /// Rewrite each keyspace as one run with no tombstones or overwritten values.
    fn compact(&self, py: Python) -> Result<()> {
        self.call_detached(py, tamis::Db::compact)
    }

    /// Copy the current entries to a new store in `path`, which must be missing or empty.
    fn checkpoint(&self, py: Python, path: PathBuf) -> Result<()> {
        self.call_detached(py, |db| db.checkpoint(path))
    }

    /// Change and persist the filter budget. It is in force when this returns.
    fn set_filter_budget(&self, py: Python, budget: &FilterBudget) -> Result<()> {
        self.call_detached(py, |db| db.set_filter_budget(budget.0))
    }

    /// Change the memory limit, or remove it with `None`. It is in force when this returns.
    fn set_memory_limit_bytes(&self, py: Python, byte_count: Option<ByteCount>) -> Result<()> {
        let limit = byte_count.map_or(u64::MAX, |byte_count| byte_count.0);
        self.call_detached(py, |db| db.set_memory_limit_bytes(limit))
    }

    /// Return counters, sizes and rates as a dictionary.
    fn stats<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        convert_stats(py, &self.call_detached(py, |db| Ok(db.stats()))?)
    }

    /// Return the reasons why the store is large or slow, each with a remedy.
    fn diagnose<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        convert_stats(py, &self.call_detached(py, |db| Ok(db.stats().diagnose()))?)
    }

    /// Make all writes durable and release the lock. It may be called more than once.
    fn close(&self, py: Python) -> Result<()> {
        Ok(self.store.close(py)?)
    }
}
