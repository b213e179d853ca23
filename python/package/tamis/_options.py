"""The types of the keyword arguments. Names and defaults are those of the Rust options."""

from datetime import timedelta
from typing import Literal, TypedDict

from tamis._native import FilterBudget


class KeyspaceOptions(TypedDict, total=False):
    """The options of `Db.create_keyspace`. One that is given replaces the stored one."""

    compression: Literal["none", "lz4"]
    large_value_bytes: int
    prefix_length: int | Literal["auto", "off"]
    ttl: float | timedelta


class Options(KeyspaceOptions, total=False):
    """The options of `Db`. Those of a keyspace apply to the default keyspace."""

    allocation: Literal["adaptive", "monkey", "uniform"]
    cache_bytes: int
    compaction: Literal["leveled", "tiered"]
    compaction_threads: int
    create_if_missing: bool
    durability: Literal["sync", "buffered"]
    filter_budget: FilterBudget
    filter_kind: Literal[
        "auto", "ribbon", "bloom", "blocked-bloom", "learned", "sandwich", "partitioned"
    ]
    keyed_hash: bool
    memory_limit_bytes: int | None
    read_mode: Literal["mmap", "pread"]
    read_only: bool
    table_bytes: int
    write_buffer_bytes: int
