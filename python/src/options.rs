//! Converts keyword arguments to the options of a store and of a keyspace.

use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyString};
use serde::de::value::{Error as NameError, StrDeserializer};
use serde::de::{DeserializeOwned, Error as _};
use tamis::{Durability, KeyspaceOptions, Options, PrefixLength, ReadMode};

use crate::arguments::{ByteCount, Ttl};
use crate::error::InvalidArgumentError;

/// The memory that the filters of all keyspaces may take together.
#[pyclass(frozen, module = "tamis")]
pub struct FilterBudget(pub tamis::FilterBudget);

#[pymethods]
impl FilterBudget {
    /// A budget that grows with the store.
    #[staticmethod]
    fn bits_per_key(bits: f64) -> Self {
        Self(tamis::FilterBudget::BitsPerKey(bits))
    }

    /// A fixed budget.
    #[staticmethod]
    fn bytes(byte_count: ByteCount) -> Self {
        Self(tamis::FilterBudget::Bytes(byte_count.0))
    }

    fn __repr__(&self) -> String {
        match self.0 {
            tamis::FilterBudget::BitsPerKey(bits) => format!("FilterBudget.bits_per_key({bits})"),
            tamis::FilterBudget::Bytes(bytes) => format!("FilterBudget.bytes({bytes})"),
        }
    }
}

/// The options of a store, with the read mode, which [`Options`] does not expose.
pub fn parse_options(keywords: Option<&Bound<PyDict>>) -> PyResult<(Options, ReadMode)> {
    let mut read_mode = ReadMode::default();
    let options = apply_keywords(keywords, |options: Options, name, value| {
        let extract_bytes = || value.extract::<ByteCount>();
        Ok(Some(match name {
            "allocation" => options.allocation(parse_variant(value)?),
            "cache_bytes" => options.cache_bytes(extract_bytes()?.0),
            "compaction" => options.compaction(parse_variant(value)?),
            "compaction_threads" => options.compaction_threads(value.extract()?),
            "compression" => options.compression(parse_variant(value)?),
            "create_if_missing" => options.create_if_missing(value.extract()?),
            "durability" => options.durability(parse_durability(value)?),
            "filter_budget" => options.filter_budget(value.cast::<FilterBudget>()?.get().0),
            "filter_kind" => options.filter_kind(parse_variant(value)?),
            "keyed_hash" => options.keyed_hash(value.extract()?),
            "large_value_bytes" => options.large_value_bytes(extract_bytes()?.to_usize()),
            "memory_limit_bytes" if value.is_none() => options,
            "memory_limit_bytes" => options.memory_limit_bytes(extract_bytes()?.0),
            "prefix_length" => options.prefix_length(parse_prefix_length(value)?),
            "read_mode" => {
                read_mode = parse_read_mode(value)?;
                options.read_mode(read_mode)
            }
            "read_only" => options.read_only(value.extract()?),
            "table_bytes" => options.table_bytes(extract_bytes()?.0),
            "ttl" => options.ttl(value.extract::<Ttl>()?.0),
            "write_buffer_bytes" => options.write_buffer_bytes(extract_bytes()?.to_usize()),
            _ => return Ok(None),
        }))
    })?;
    Ok((options, read_mode))
}

pub fn parse_keyspace_options(keywords: Option<&Bound<PyDict>>) -> PyResult<KeyspaceOptions> {
    apply_keywords(keywords, |options: KeyspaceOptions, name, value| {
        Ok(Some(match name {
            "compression" => options.compression(parse_variant(value)?),
            "large_value_bytes" => {
                options.large_value_bytes(value.extract::<ByteCount>()?.to_usize())
            }
            "prefix_length" => options.prefix_length(parse_prefix_length(value)?),
            "ttl" => options.ttl(value.extract::<Ttl>()?.0),
            _ => return Ok(None),
        }))
    })
}

/// Folds `keywords` into the default options, and prefixes an error with the option's name.
/// `set_option` returns `None` for an unknown name.
fn apply_keywords<T: Default>(
    keywords: Option<&Bound<PyDict>>,
    mut set_option: impl FnMut(T, &str, &Bound<PyAny>) -> PyResult<Option<T>>,
) -> PyResult<T> {
    keywords.into_iter().flatten().try_fold(T::default(), |options, (name, value)| {
        let (py, name) = (value.py(), name.extract::<&str>()?);
        let add_name = |error: PyErr| {
            let message = format!("{name}: {}", error.value(py));
            match error.is_instance_of::<PyTypeError>(py) {
                true => PyTypeError::new_err(message),
                false => InvalidArgumentError::new_err(message),
            }
        };
        set_option(options, name, &value)
            .map_err(add_name)?
            .ok_or_else(|| PyTypeError::new_err(format!("unknown option {name:?}")))
    })
}

/// Parses the name that `stats` reports for a variant.
fn parse_variant<T: DeserializeOwned>(value: &Bound<PyAny>) -> PyResult<T> {
    T::deserialize(StrDeserializer::new(value.extract()?)).map_err(to_invalid_argument)
}

fn to_invalid_argument(error: NameError) -> PyErr {
    InvalidArgumentError::new_err(error.to_string())
}

pub fn parse_durability(value: &Bound<PyAny>) -> PyResult<Durability> {
    match value.extract()? {
        "sync" => Ok(Durability::Sync),
        "buffered" => Ok(Durability::Buffered),
        name => Err(to_invalid_argument(NameError::unknown_variant(name, &["sync", "buffered"]))),
    }
}

fn parse_read_mode(value: &Bound<PyAny>) -> PyResult<ReadMode> {
    match value.extract()? {
        "mmap" => Ok(ReadMode::Mmap),
        "pread" => Ok(ReadMode::Pread),
        name => Err(to_invalid_argument(NameError::unknown_variant(name, &["mmap", "pread"]))),
    }
}

fn parse_prefix_length(value: &Bound<PyAny>) -> PyResult<PrefixLength> {
    if !value.is_instance_of::<PyString>() {
        return Ok(PrefixLength::Fixed(value.extract::<ByteCount>()?.to_usize()));
    }
    match value.extract()? {
        "auto" => Ok(PrefixLength::Auto),
        "off" => Ok(PrefixLength::Off),
        name => Err(to_invalid_argument(NameError::unknown_variant(name, &["auto", "off"]))),
    }
}
