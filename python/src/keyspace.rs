//! The reads and writes of one keyspace.

use std::sync::Arc;
use std::time::SystemTime;

use pyo3::exceptions::PyKeyError;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyList};
use tamis::{ReadMode, Value};

use crate::arguments::{Bytes, Ttl, extract_entry, extract_keys, to_bounds};
use crate::batch::Batch;
use crate::db::Db;
use crate::error::Result;
use crate::ingest::EntrySource;
use crate::iter::ScanIterator;
use crate::store::Store;

/// `__len__` checks for signals after this many keys.
const SIGNAL_CHECK_KEY_COUNT: usize = 1 << 20;

type Entry<'py> = (Bound<'py, PyBytes>, Bound<'py, PyBytes>);

/// The native base class of `tamis.Keyspace`.
#[pyclass(frozen, mapping, subclass, module = "tamis._native")]
pub struct Keyspace {
    pub inner: tamis::Keyspace,
    pub store: Arc<Store>,
}

impl Keyspace {
    /// Calls the keyspace with the GIL released.
    fn call_detached<T: Send>(
        &self,
        py: Python,
        call: impl FnOnce(&tamis::Keyspace) -> tamis::Result<T> + Send,
    ) -> Result<T> {
        Ok(py.detach(|| call(&self.inner))?)
    }

    /// Looks up one key. Under `Mmap` it keeps the GIL: a cached lookup takes under a microsecond,
    /// and reacquiring the GIL from a busy thread takes a switch interval of 5 ms.
    #[inline]
    fn look_up<T: Send>(
        &self,
        py: Python,
        key: &Bytes,
        read: impl FnOnce(&tamis::Keyspace, &[u8]) -> tamis::Result<T> + Send,
    ) -> Result<T> {
        let key = key.as_slice();
        match self.store.read_mode {
            ReadMode::Mmap => Ok(read(&self.inner, key)?),
            ReadMode::Pread => self.call_detached(py, |inner| read(inner, key)),
        }
    }

    #[inline]
    fn read_value<'py>(&self, py: Python<'py>, key: &Bytes) -> Result<Option<Bound<'py, PyBytes>>> {
        let value = self.look_up(py, key, |inner, key| inner.get(key))?;
        Ok(value.as_ref().map(|value| PyBytes::new(py, value)))
    }
}

fn convert_entry(py: Python<'_>, (key, value): (Value, Value)) -> Entry<'_> {
    (PyBytes::new(py, &key), PyBytes::new(py, &value))
}

#[pymethods]
impl Keyspace {
    #[new]
    fn open(py: Python, db: &Db, name: &str) -> Result<Self> {
        let inner = py.detach(|| db.store.get_db()?.keyspace(name))?;
        Ok(Self { inner, store: Arc::clone(&db.store) })
    }

    /// Return the name of the keyspace.
    fn name(&self) -> &str {
        self.inner.name()
    }

    /// Return the value of `key`, or `default` if it is absent.
    #[pyo3(signature = (key, default = None))]
    fn get<'py>(
        &self,
        py: Python<'py>,
        key: Bytes,
        default: Option<Bound<'py, PyAny>>,
    ) -> Result<Option<Bound<'py, PyAny>>> {
        Ok(self.read_value(py, &key)?.map(Bound::into_any).or(default))
    }

    /// Return whether `key` is stored, without reading a large value.
    fn contains_key(&self, py: Python, key: Bytes) -> Result<bool> {
        self.look_up(py, &key, |inner, key| inner.contains_key(key))
    }

    /// Return the length of the value of `key` without reading it, or `None` if it is absent.
    fn get_value_len(&self, py: Python, key: Bytes) -> Result<Option<usize>> {
        self.look_up(py, &key, |inner, key| inner.get_value_len(key))
    }

    /// Return the time at which `key` expires, in UTC, or `None` if it is absent or never expires.
    fn get_expiry(&self, py: Python, key: Bytes) -> Result<Option<SystemTime>> {
        self.look_up(py, &key, |inner, key| inner.get_expiry(key))
    }

    /// Return the value or `None` for each of `keys`, all as of one moment.
    fn multi_get<'py>(&self, keys: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyList>> {
        let (py, keys) = (keys.py(), extract_keys(keys)?);
        let keys: Vec<_> = keys.iter().map(Bytes::as_slice).collect();
        let values = self.call_detached(py, |inner| inner.multi_get(&keys))?;
        PyList::new(py, values.iter().map(|value| value.as_ref().map(|v| PyBytes::new(py, v))))
    }

    /// Return whether each of `keys` is stored, without reading large values.
    fn multi_contains_key(&self, py: Python, keys: &Bound<PyAny>) -> Result<Vec<bool>> {
        let keys = extract_keys(keys)?;
        let keys: Vec<_> = keys.iter().map(Bytes::as_slice).collect();
        self.call_detached(py, |inner| inner.multi_contains_key(&keys))
    }

    /// Store `value` under `key`.
    fn put(&self, py: Python, key: Bytes, value: Bytes) -> Result<()> {
        let (key, value) = (key.as_slice(), value.as_slice());
        self.call_detached(py, |inner| inner.put(key, value))
    }

    /// Store `value` under `key` until `ttl` has passed: a `timedelta` or a number of seconds.
    fn put_with_ttl(&self, py: Python, key: Bytes, value: Bytes, ttl: Ttl) -> Result<()> {
        let (key, value) = (key.as_slice(), value.as_slice());
        self.call_detached(py, |inner| inner.put_with_ttl(key, value, ttl.0))
    }

    /// Remove `key`, if it is stored.
    fn delete(&self, py: Python, key: Bytes) -> Result<()> {
        let key = key.as_slice();
        self.call_detached(py, |inner| inner.delete(key))
    }

    /// Apply `batch` atomically. The batch is not changed.
    fn write(&self, batch: &Bound<Batch>) -> Result<()> {
        let copy = batch.try_borrow().map_err(PyErr::from)?.0.clone();
        self.call_detached(batch.py(), |inner| inner.write(copy))
    }

    /// Store `value` unless `key` is stored, atomically, and return whether it was inserted.
    fn insert_if_absent(&self, py: Python, key: Bytes, value: Bytes) -> Result<bool> {
        let (key, value) = (key.as_slice(), value.as_slice());
        self.call_detached(py, |inner| inner.insert_if_absent(key, value))
    }

    /// `insert_if_absent` for each `(key, value)` of `entries`, in one atomic write.
    ///
    /// Of equal keys, only the first can be inserted.
    fn insert_many_if_absent(&self, py: Python, entries: &Bound<PyAny>) -> Result<Vec<bool>> {
        let entries: Vec<_> =
            entries.try_iter()?.map(|entry| extract_entry(&entry?)).collect::<PyResult<_>>()?;
        let entries: Vec<_> =
            entries.iter().map(|(key, value)| (key.as_slice(), value.as_slice())).collect();
        self.call_detached(py, |inner| inner.insert_many_if_absent(&entries))
    }

    /// Set `key` to `new` if its value is `expected`, atomically, and return whether it was.
    ///
    /// `None` means that the key is absent.
    fn compare_and_swap(
        &self,
        py: Python,
        key: Bytes,
        expected: Option<Bytes>,
        new: Option<Bytes>,
    ) -> Result<bool> {
        let key = key.as_slice();
        let [expected, new] = [&expected, &new].map(|value| value.as_ref().map(Bytes::as_slice));
        self.call_detached(py, |inner| inner.compare_and_swap(key, expected, new))
    }

    fn _update_key<'py>(
        &self,
        py: Python<'py>,
        key: Bytes,
        compute_value: Py<PyAny>,
    ) -> Result<Option<Bound<'py, PyBytes>>> {
        let compute_value = |old: Option<&[u8]>| -> Result<_> {
            Python::attach(|py| {
                let new: Option<Bytes> = compute_value.bind(py).call1((old,))?.extract()?;
                Ok(new.map(|new| new.as_slice().to_vec()))
            })
        };
        let key = key.as_slice();
        let value = py.detach(|| self.inner.try_update(key, compute_value))?;
        Ok(value.map(|value| PyBytes::new(py, &value)))
    }

    /// Write `(key, value)` pairs with strictly ascending keys directly to tables, atomically.
    ///
    /// `entries` is consumed as a stream. If it raises an exception, nothing is stored.
    fn ingest(&self, py: Python, entries: &Bound<PyAny>) -> Result<()> {
        let iterator = entries.try_iter()?.unbind();
        py.detach(|| self.inner.try_ingest(EntrySource::new(&iterator)))
    }

    /// Iterate over the entries from `start` up to but excluding `end`. `None` is unbounded.
    #[pyo3(signature = (start = None, end = None, *, reverse = false, keys_only = false))]
    fn range(
        &self,
        start: Option<Bytes>,
        end: Option<Bytes>,
        reverse: bool,
        keys_only: bool,
    ) -> ScanIterator {
        ScanIterator::new(self.inner.range(to_bounds(&start, &end)), reverse, keys_only)
    }

    /// Iterate over the entries whose keys begin with `prefix`.
    #[pyo3(signature = (prefix, *, reverse = false, keys_only = false))]
    fn prefix(&self, prefix: Bytes, reverse: bool, keys_only: bool) -> ScanIterator {
        ScanIterator::new(self.inner.prefix(prefix.as_slice()), reverse, keys_only)
    }

    /// Return the entry with the smallest key, or `None` if the keyspace is empty.
    fn first<'py>(&self, py: Python<'py>) -> Result<Option<Entry<'py>>> {
        Ok(self.call_detached(py, tamis::Keyspace::first)?.map(|entry| convert_entry(py, entry)))
    }

    /// Return the entry with the largest key, or `None` if the keyspace is empty.
    fn last<'py>(&self, py: Python<'py>) -> Result<Option<Entry<'py>>> {
        Ok(self.call_detached(py, tamis::Keyspace::last)?.map(|entry| convert_entry(py, entry)))
    }

    /// Return whether no key is stored.
    fn is_empty(&self, py: Python) -> Result<bool> {
        self.call_detached(py, tamis::Keyspace::is_empty)
    }

    /// Remove the keys from `start` up to but excluding `end` with one write. `None` is unbounded.
    fn delete_range(&self, py: Python, start: Option<Bytes>, end: Option<Bytes>) -> Result<()> {
        let bounds = to_bounds(&start, &end);
        self.call_detached(py, |inner| inner.delete_range(bounds))
    }

    /// Remove the keys that begin with `prefix` with one write.
    fn delete_prefix(&self, py: Python, prefix: Bytes) -> Result<()> {
        let prefix = prefix.as_slice();
        self.call_detached(py, |inner| inner.delete_prefix(prefix))
    }

    /// Remove all keys of this keyspace with one write.
    fn clear(&self, py: Python) -> Result<()> {
        self.call_detached(py, tamis::Keyspace::clear)
    }

    /// Free the disk space of the deleted, overwritten and expired entries in a range now.
    #[pyo3(signature = (start = None, end = None))]
    fn compact_range(&self, py: Python, start: Option<Bytes>, end: Option<Bytes>) -> Result<()> {
        let bounds = to_bounds(&start, &end);
        self.call_detached(py, |inner| inner.compact_range(bounds))
    }

    /// Estimate the number of keys in a range without scanning it. Up to 256 keys it is exact.
    #[pyo3(signature = (start = None, end = None))]
    fn estimate_entry_count(
        &self,
        py: Python,
        start: Option<Bytes>,
        end: Option<Bytes>,
    ) -> Result<u64> {
        let bounds = to_bounds(&start, &end);
        self.call_detached(py, |inner| inner.estimate_entry_count(bounds))
    }

    /// Estimate the bytes that the entries in a range take on disk.
    #[pyo3(signature = (start = None, end = None))]
    fn estimate_disk_bytes(
        &self,
        py: Python,
        start: Option<Bytes>,
        end: Option<Bytes>,
    ) -> Result<u64> {
        let bounds = to_bounds(&start, &end);
        self.call_detached(py, |inner| inner.estimate_disk_bytes(bounds))
    }

    fn __getitem__<'py>(&self, key: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyBytes>> {
        let value = self.read_value(key.py(), &key.extract()?)?;
        value.ok_or_else(|| PyKeyError::new_err(key.clone().unbind()))
    }

    fn __setitem__(&self, py: Python, key: Bytes, value: Bytes) -> Result<()> {
        self.put(py, key, value)
    }

    fn __delitem__(&self, key: &Bound<PyAny>) -> Result<()> {
        if !self.contains_key(key.py(), key.extract()?)? {
            return Err(PyKeyError::new_err(key.clone().unbind()).into());
        }
        self.delete(key.py(), key.extract()?)
    }

    fn __contains__(&self, py: Python, key: Bytes) -> Result<bool> {
        self.contains_key(py, key)
    }

    fn __bool__(&self, py: Python) -> Result<bool> {
        Ok(!self.is_empty(py)?)
    }

    fn __len__(&self, py: Python) -> Result<usize> {
        let (mut keys, mut key_count) = (self.inner.iter().keys(), 0);
        loop {
            let mut chunk = keys.by_ref().take(SIGNAL_CHECK_KEY_COUNT);
            let count = py.detach(|| chunk.try_fold(0, |count, key| key.map(|_| count + 1)))?;
            key_count += count;
            if count < SIGNAL_CHECK_KEY_COUNT {
                return Ok(key_count);
            }
            py.check_signals()?;
        }
    }
}
