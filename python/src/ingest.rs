//! Feeds a Python iterator to an ingestion that runs with the GIL released.

use std::collections::VecDeque;

use pyo3::prelude::*;
use pyo3::types::PyIterator;
use tamis::Value;

use crate::arguments::extract_entry;
use crate::error::Result;

/// Entries are copied in chunks of this size, so that the GIL is acquired once for each chunk.
const CHUNK_BYTES: usize = 1 << 20;

pub struct EntrySource<'a> {
    iterator: &'a Py<PyIterator>,
    chunk: VecDeque<(Value, Value)>,
}

impl<'a> EntrySource<'a> {
    pub fn new(iterator: &'a Py<PyIterator>) -> Self {
        Self { iterator, chunk: VecDeque::new() }
    }

    fn read_chunk(&mut self, py: Python) -> PyResult<()> {
        py.check_signals()?;
        let mut byte_count = 0;
        for entry in self.iterator.bind(py).clone() {
            let (key, value) = extract_entry(&entry?)?;
            let entry = (Value::from(key.as_slice()), Value::from(value.as_slice()));
            byte_count += size_of_val(&entry) + entry.0.len() + entry.1.len();
            self.chunk.push_back(entry);
            if byte_count >= CHUNK_BYTES {
                break;
            }
        }
        Ok(())
    }
}

impl Iterator for EntrySource<'_> {
    type Item = Result<(Value, Value)>;

    fn next(&mut self) -> Option<Self::Item> {
        if self.chunk.is_empty()
            && let Err(error) = Python::attach(|py| self.read_chunk(py))
        {
            return Some(Err(error.into()));
        }
        self.chunk.pop_front().map(Ok)
    }
}
