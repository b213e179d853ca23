//! The open store that a `Db` shares with its keyspaces.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use pyo3::prelude::*;
use tamis::{Error, ReadMode};

use crate::error::Exception;

/// Closes the store, with the GIL released, when the last Python handle is deallocated.
pub struct Store {
    db: tamis::Db,
    pub read_mode: ReadMode,
    is_closed: AtomicBool,
}

impl Store {
    pub fn new(db: tamis::Db, read_mode: ReadMode) -> Self {
        Self { db, read_mode, is_closed: AtomicBool::new(false) }
    }

    pub fn get_db(&self) -> tamis::Result<&tamis::Db> {
        if self.is_closed.load(Relaxed) { Err(Error::Closed) } else { Ok(&self.db) }
    }

    /// In a forked child this releases only the child's descriptors, which is not an error: `with`
    /// blocks and finalizers run there too.
    pub fn close(&self, py: Python) -> tamis::Result<()> {
        self.is_closed.store(true, Relaxed);
        match py.detach(|| self.db.clone().close()) {
            Err(Error::Forked) => Ok(()),
            result => result,
        }
    }
}

impl Drop for Store {
    fn drop(&mut self) {
        if !*self.is_closed.get_mut() {
            // If the interpreter is finalizing, dropping `db` closes the store instead.
            Python::try_attach(|py| {
                if let Err(error) = self.close(py) {
                    // An exception may be propagating through this deallocation.
                    let pending = PyErr::take(py);
                    PyErr::from(Exception::from(error)).write_unraisable(py, None);
                    pending.into_iter().for_each(|pending| pending.restore(py));
                }
            });
        }
    }
}
