//! Maps the store's errors to the exceptions of `tamis._errors`.

use pyo3::{PyErr, import_exception};

import_exception!(tamis._errors, ClosedError);
import_exception!(tamis._errors, CorruptError);
import_exception!(tamis._errors, Error);
import_exception!(tamis._errors, ForkedError);
import_exception!(tamis._errors, HaltedError);
import_exception!(tamis._errors, InvalidArgumentError);
import_exception!(tamis._errors, IoError);
import_exception!(tamis._errors, LockedError);
import_exception!(tamis._errors, NewerFormatError);
import_exception!(tamis._errors, NoKeyspaceError);
import_exception!(tamis._errors, NoStoreError);
import_exception!(tamis._errors, NotAStoreError);
import_exception!(tamis._errors, ReadOnlyError);
import_exception!(tamis._errors, TooLargeError);

pub type Result<T> = std::result::Result<T, Exception>;

/// A Python exception. `?` converts both a store error and a [`PyErr`] to it, without the GIL.
pub struct Exception(PyErr);

impl From<Exception> for PyErr {
    fn from(exception: Exception) -> Self {
        exception.0
    }
}

impl From<PyErr> for Exception {
    fn from(error: PyErr) -> Self {
        Self(error)
    }
}

impl From<tamis::Error> for Exception {
    fn from(error: tamis::Error) -> Self {
        use tamis::Error as E;
        let message = error.to_string();
        Self(match error {
            E::Io { cause, .. } => match cause.raw_os_error() {
                Some(errno) => IoError::new_err((errno, message)),
                None => IoError::new_err(message),
            },
            E::Corrupt { .. } | E::MissingManifest { .. } => CorruptError::new_err(message),
            E::NewerFormat { .. } => NewerFormatError::new_err(message),
            E::Locked { .. } => LockedError::new_err(message),
            E::NoStore { .. } => NoStoreError::new_err(message),
            E::NotAStore { .. } => NotAStoreError::new_err(message),
            E::TooLarge { .. } => TooLargeError::new_err(message),
            E::InvalidArgument(_) => InvalidArgumentError::new_err(message),
            E::NoKeyspace(_) => NoKeyspaceError::new_err(message),
            E::ReadOnly => ReadOnlyError::new_err(message),
            E::Closed => ClosedError::new_err(message),
            E::Forked => ForkedError::new_err(message),
            E::Halted(_) => HaltedError::new_err(message),
            _ => Error::new_err(message),
        })
    }
}
