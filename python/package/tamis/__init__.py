"""An embedded LSM key-value store. Start at `Db`."""

from tamis._errors import (
    ClosedError,
    CorruptError,
    Error,
    ForkedError,
    HaltedError,
    InvalidArgumentError,
    IoError,
    LockedError,
    NewerFormatError,
    NoKeyspaceError,
    NoStoreError,
    NotAStoreError,
    ReadOnlyError,
    TooLargeError,
)
from tamis._mapping import Db, Keyspace
from tamis._native import VERSION, Batch, FilterBudget
from tamis._options import KeyspaceOptions, Options
from tamis._stats import Finding, Stats

__version__ = VERSION

__all__ = [
    "Batch",
    "ClosedError",
    "CorruptError",
    "Db",
    "Error",
    "FilterBudget",
    "Finding",
    "ForkedError",
    "HaltedError",
    "InvalidArgumentError",
    "IoError",
    "Keyspace",
    "KeyspaceOptions",
    "LockedError",
    "NewerFormatError",
    "NoKeyspaceError",
    "NoStoreError",
    "NotAStoreError",
    "Options",
    "ReadOnlyError",
    "Stats",
    "TooLargeError",
]
