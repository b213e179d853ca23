//! Converts statistics to dictionaries through their serialized form, so that they have the fields
//! of the Rust struct.

use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyDict};
use serde::Serialize;
use serde_json::Value;

use crate::error::Error;

/// The fields that are byte strings, which serde represents as arrays of numbers.
const KEY_FIELDS: [&str; 2] = ["first_key", "last_key"];

pub fn convert_stats<'py>(py: Python<'py>, stats: &impl Serialize) -> PyResult<Bound<'py, PyAny>> {
    let value = serde_json::to_value(stats).map_err(|error| Error::new_err(error.to_string()))?;
    convert_value(py, value)
}

fn convert_value(py: Python<'_>, value: Value) -> PyResult<Bound<'_, PyAny>> {
    match value {
        Value::Null => py.None().into_bound_py_any(py),
        Value::Bool(flag) => flag.into_bound_py_any(py),
        Value::Number(number) => match number.as_i128() {
            Some(integer) => integer.into_bound_py_any(py),
            None => number.as_f64().into_bound_py_any(py),
        },
        Value::String(text) => text.into_bound_py_any(py),
        Value::Array(items) => {
            let items = items.into_iter().map(|item| convert_value(py, item));
            items.collect::<PyResult<Vec<_>>>()?.into_bound_py_any(py)
        }
        Value::Object(fields) => {
            let dict = PyDict::new(py);
            for (name, value) in fields {
                let mut value = convert_value(py, value)?;
                if KEY_FIELDS.contains(&name.as_str()) {
                    value = py.get_type::<PyBytes>().call1((value,))?;
                }
                dict.set_item(name, value)?;
            }
            Ok(dict.into_any())
        }
    }
}
