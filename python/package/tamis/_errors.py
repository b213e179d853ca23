"""The exceptions of the store. Each is named after a variant of the Rust `Error`."""


class Error(Exception):
    """The base class of all errors that the store reports."""


class IoError(Error, OSError):
    """The file system refused or failed an operation. `errno` has the cause."""


class CorruptError(Error):
    """A file is missing or does not hold what was written to it."""


class NewerFormatError(Error):
    """The store was written by a later release."""


class LockedError(Error):
    """Another writer has the store open."""


class NoStoreError(Error):
    """There is no store at the path, and none was to be created."""


class NotAStoreError(Error):
    """The directory holds files that are not a store's."""


class InvalidArgumentError(Error, ValueError):
    """An option or argument is outside its valid range."""


class TooLargeError(Error, ValueError):
    """A key, value or batch is above its size limit. Nothing was written."""


class NoKeyspaceError(Error, LookupError):
    """The keyspace does not exist, or was dropped."""


class ReadOnlyError(Error):
    """The store was opened with `read_only=True`."""


class ClosedError(Error, ValueError):
    """The store is closed."""


class ForkedError(Error):
    """The handle was inherited across `fork`, so it can only read."""


class HaltedError(Error):
    """The store refuses writes until it is reopened, because a write to disk failed."""
