//! Conversions of keys, values, entries, ranges and durations from Python objects.

use std::ops;
use std::time::Duration;

use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{PyByteArray, PyBytes, PyDelta, PyList, PyMemoryView, PyTuple};

use crate::error::InvalidArgumentError;

/// A key or a value. A mutable buffer is copied, so the slice stays valid without the GIL.
pub struct Bytes<'py>(Bound<'py, PyBytes>);

impl<'py> Bytes<'py> {
    #[inline]
    pub fn new(object: Bound<'py, PyAny>) -> PyResult<Self> {
        object.cast_into().map(Self).or_else(|error| Self::copy_buffer(&error.into_inner()))
    }

    #[cold]
    fn copy_buffer(object: &Bound<'py, PyAny>) -> PyResult<Self> {
        if object.is_instance_of::<PyByteArray>() || object.is_instance_of::<PyMemoryView>() {
            return Ok(Self(object.py().get_type::<PyBytes>().call1((object,))?.cast_into()?));
        }
        Err(PyTypeError::new_err(format!(
            "keys and values must be bytes, bytearray or memoryview, got {}",
            object.get_type().name()?
        )))
    }

    #[inline]
    pub fn as_slice(&self) -> &[u8] {
        self.0.as_bytes()
    }
}

impl<'py> FromPyObject<'_, 'py> for Bytes<'py> {
    type Error = PyErr;

    #[inline]
    fn extract(object: Borrowed<'_, 'py, PyAny>) -> PyResult<Self> {
        Self::new(object.to_owned())
    }
}

/// Extracts a key and a value from a tuple or a list.
#[inline]
pub fn extract_entry<'py>(entry: &Bound<'py, PyAny>) -> PyResult<(Bytes<'py>, Bytes<'py>)> {
    match entry.cast::<PyTuple>() {
        Ok(pair) if pair.len() == 2 => {
            Ok((Bytes::new(pair.get_item(0)?)?, Bytes::new(pair.get_item(1)?)?))
        }
        Ok(tuple) => Err(PyValueError::new_err(format!(
            "an entry must be a (key, value) pair, got {} items",
            tuple.len()
        ))),
        Err(_) => match entry.cast::<PyList>() {
            Ok(list) => extract_entry(&list.to_tuple()),
            Err(_) => Err(PyTypeError::new_err(format!(
                "an entry must be a (key, value) pair, got {}",
                entry.get_type().name()?
            ))),
        },
    }
}

/// Extracts all keys of an iterable.
pub fn extract_keys<'py>(keys: &Bound<'py, PyAny>) -> PyResult<Vec<Bytes<'py>>> {
    keys.try_iter()?.map(|key| Bytes::new(key?)).collect()
}

pub type KeyBounds<'a> = (ops::Bound<&'a [u8]>, ops::Bound<&'a [u8]>);

/// The half-open range `start..end`, where `None` is unbounded.
pub fn to_bounds<'a>(start: &'a Option<Bytes>, end: &'a Option<Bytes>) -> KeyBounds<'a> {
    use ops::Bound::{Excluded, Included, Unbounded};
    (
        start.as_ref().map_or(Unbounded, |key| Included(key.as_slice())),
        end.as_ref().map_or(Unbounded, |key| Excluded(key.as_slice())),
    )
}

/// A time to live, from a `timedelta` or a number of seconds. `math.inf` never expires.
pub struct Ttl(pub Duration);

impl FromPyObject<'_, '_> for Ttl {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        let seconds: f64 = match object.is_instance_of::<PyDelta>() {
            true => object.call_method0("total_seconds")?.extract()?,
            false => object.extract()?,
        };
        if seconds.is_nan() || seconds < 0.0 {
            let message = format!("ttl must be at least 0 seconds, got {seconds}");
            return Err(InvalidArgumentError::new_err(message));
        }
        Ok(Self(Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX)))
    }
}

/// A number of bytes.
pub struct ByteCount(pub u64);

impl ByteCount {
    pub fn to_usize(&self) -> usize {
        self.0.try_into().unwrap_or(usize::MAX)
    }
}

impl FromPyObject<'_, '_> for ByteCount {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        object.extract().map(Self).map_err(|error: PyErr| {
            if error.is_instance_of::<PyTypeError>(object.py()) {
                return error;
            }
            let message = format!("a size in bytes must be in range(2**64), got {}", *object);
            InvalidArgumentError::new_err(message)
        })
    }
}
