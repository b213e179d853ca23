//! Writes that are applied atomically.

use pyo3::prelude::*;

use crate::arguments::{Bytes, Ttl, to_bounds};
use crate::keyspace::Keyspace;
use crate::options::parse_durability;

/// Puts and deletes that `Keyspace.write` applies atomically, in order.
///
/// The methods that end in `_in` name a keyspace. The others apply to the one that writes the batch.
#[pyclass(module = "tamis")]
pub struct Batch(pub tamis::Batch);

#[pymethods]
impl Batch {
    #[new]
    fn new() -> Self {
        Self(tamis::Batch::new())
    }

    /// Store `value` under `key`.
    fn put(&mut self, key: Bytes, value: Bytes) {
        self.0.put(key.as_slice(), value.as_slice());
    }

    /// Store `value` under `key` until `ttl` after the batch is written.
    fn put_with_ttl(&mut self, key: Bytes, value: Bytes, ttl: Ttl) {
        self.0.put_with_ttl(key.as_slice(), value.as_slice(), ttl.0);
    }

    /// Remove `key`, if it is stored.
    fn delete(&mut self, key: Bytes) {
        self.0.delete(key.as_slice());
    }

    /// Remove the keys from `start` up to but excluding `end`. `None` is unbounded.
    fn delete_range(&mut self, start: Option<Bytes>, end: Option<Bytes>) {
        self.0.delete_range(to_bounds(&start, &end));
    }

    /// `put` in `keyspace`.
    fn put_in(&mut self, keyspace: &Keyspace, key: Bytes, value: Bytes) {
        self.0.put_in(&keyspace.inner, key.as_slice(), value.as_slice());
    }

    /// `put_with_ttl` in `keyspace`.
    fn put_with_ttl_in(&mut self, keyspace: &Keyspace, key: Bytes, value: Bytes, ttl: Ttl) {
        self.0.put_with_ttl_in(&keyspace.inner, key.as_slice(), value.as_slice(), ttl.0);
    }

    /// `delete` in `keyspace`.
    fn delete_in(&mut self, keyspace: &Keyspace, key: Bytes) {
        self.0.delete_in(&keyspace.inner, key.as_slice());
    }

    /// `delete_range` in `keyspace`.
    fn delete_range_in(&mut self, keyspace: &Keyspace, start: Option<Bytes>, end: Option<Bytes>) {
        self.0.delete_range_in(&keyspace.inner, to_bounds(&start, &end));
    }

    /// Override the store's durability for this batch.
    fn set_durability(&mut self, durability: &Bound<PyAny>) -> PyResult<()> {
        self.0.set_durability(parse_durability(durability)?);
        Ok(())
    }

    /// Remove all operations.
    fn clear(&mut self) {
        self.0.clear();
    }

    /// Return the approximate write buffer usage.
    fn size_bytes(&self) -> u64 {
        self.0.size_bytes()
    }

    fn __len__(&self) -> usize {
        self.0.len()
    }
}
