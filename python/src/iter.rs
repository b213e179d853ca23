//! The iterator that scans return.

use std::collections::VecDeque;
use std::sync::{Mutex, PoisonError};

use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::types::PyBytes;
use tamis::Value;

use crate::error::Result;

/// Entries are read in chunks, so that the GIL is released once for each chunk. Chunks start at one
/// entry and double up to these limits.
const MAX_CHUNK_ENTRIES: usize = 1024;
const MAX_CHUNK_BYTES: usize = 256 << 10;

/// A key, with its value unless only keys were requested.
type Item = tamis::Result<(Value, Option<Value>)>;

/// Keys or entries in key order, as they were when the scan was created.
#[pyclass(module = "tamis._native")]
pub struct ScanIterator {
    /// `None` at the end, so that an exhausted iterator keeps no table file. The mutex only makes it
    /// `Sync`, and is never locked.
    source: Option<Mutex<Box<dyn Iterator<Item = Item> + Send>>>,
    chunk: VecDeque<Item>,
    chunk_entry_count: usize,
}

impl ScanIterator {
    pub fn new(scan: tamis::Iter, is_reversed: bool, is_keys_only: bool) -> Self {
        if is_keys_only {
            Self::from_items(scan.keys().map(|key| Ok((key?, None))), is_reversed)
        } else {
            let items = scan.map(|entry| entry.map(|(key, value)| (key, Some(value))));
            Self::from_items(items, is_reversed)
        }
    }

    fn from_items(
        items: impl DoubleEndedIterator<Item = Item> + Send + 'static,
        is_reversed: bool,
    ) -> Self {
        let source: Box<dyn Iterator<Item = Item> + Send> =
            if is_reversed { Box::new(items.rev()) } else { Box::new(items) };
        Self { source: Some(Mutex::new(source)), chunk: VecDeque::new(), chunk_entry_count: 1 }
    }

    fn read_chunk(&mut self) {
        let Some(source) = &mut self.source else { return };
        let source = source.get_mut().unwrap_or_else(PoisonError::into_inner);
        let mut byte_count = 0;
        while self.chunk.len() < self.chunk_entry_count && byte_count < MAX_CHUNK_BYTES {
            let Some(item) = source.next() else {
                self.source = None;
                return;
            };
            if let Ok((key, value)) = &item {
                byte_count += key.len() + value.as_ref().map_or(0, |value| value.len());
            }
            self.chunk.push_back(item);
        }
        self.chunk_entry_count = MAX_CHUNK_ENTRIES.min(2 * self.chunk_entry_count);
    }
}

#[pymethods]
impl ScanIterator {
    fn __iter__(this: Bound<'_, Self>) -> Bound<'_, Self> {
        this
    }

    fn __next__<'py>(&mut self, py: Python<'py>) -> Result<Option<Bound<'py, PyAny>>> {
        if self.chunk.is_empty() {
            py.detach(|| self.read_chunk());
        }
        let Some((key, value)) = self.chunk.pop_front().transpose()? else { return Ok(None) };
        let key = PyBytes::new(py, &key);
        Ok(Some(match value {
            Some(value) => (key, PyBytes::new(py, &value)).into_bound_py_any(py)?,
            None => key.into_any(),
        }))
    }
}
