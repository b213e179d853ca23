"""The types of the dictionaries that `Db.stats` and `Db.diagnose` return, named as in Rust."""

from typing import TypedDict


class DiskStats(TypedDict):
    table_bytes: int
    blob_bytes: int
    filter_bytes: int
    log_bytes: int
    unreferenced_bytes: int
    reserve_bytes: int
    other_bytes: int


class MemoryStats(TypedDict):
    filter_bytes: int
    index_bytes: int
    memtable_bytes: int
    metadata_bytes: int
    sample_bytes: int
    block_cache_bytes: int
    working_bytes: int


class StallStats(TypedDict):
    count: int
    flush_micros: int
    compaction_micros: int
    recent_share: float
    current_cause: str | None


class WriterStats(TypedDict):
    process_id: int
    is_running: bool
    report_age_micros: int
    uptime_micros: int
    stalls: StallStats
    sync_count: int
    conflict_count: int
    snapshot_count: int
    retained_bytes: int
    retained_micros: int
    halt_cause: str | None
    is_disk_full: bool
    memory_limit_bytes: int | None
    limited_bits_per_key: float | None


class Forecast(TypedDict):
    half_budget: float
    current: float
    twice_budget: float


class KeyspaceStats(TypedDict):
    name: str
    entries: int
    tombstone_count: int
    run_count: int
    disk_bytes: int
    reclaimable_bytes: int
    pending_compaction_bytes: int
    filter_bytes: int
    prefix_filter_bytes: int
    prefix_length: int | None
    compression: str
    ttl_millis: int | None


class Figures(TypedDict):
    entries: int
    table_bytes: int
    filter_bytes: int
    model_bytes: int
    prefix_filter_bytes: int
    bits_per_key: float
    weight: float
    predicted_rate: float
    measured_rate: float | None
    probes_avoided: int
    probes_wasted: int
    probes_useful: int


class RangeFilterStats(TypedDict):
    max_bytes: int
    prefix_length: int | None
    weight: float
    predicted_rate: float


class TableStats(Figures):
    number: int
    first_key: bytes
    last_key: bytes
    kind: str | None
    probe_cost: float
    range_filter: RangeFilterStats | None


class RunStats(Figures):
    keyspace: str
    level: int
    tables: list[TableStats]


class Stats(TypedDict):
    lookups: int
    probes_avoided: int
    probes_wasted: int
    probes_useful: int
    probes_remembered: int
    scan_probes_avoided: int
    scan_probes_wasted: int
    scan_probes_useful: int
    scan_keys_skipped: int
    filter_bytes: int
    filter_budget_bytes: int
    remembered_bytes: int
    entries: int
    tombstone_count: int
    table_bytes: int
    blob_bytes: int
    disk_bytes: int
    disk: DiskStats
    reclaimable_bytes: int
    pending_compaction_bytes: int
    bytes_written: int
    memory_bytes: int
    memory: MemoryStats
    memory_limit_bytes: int | None
    memtable_bytes: int
    index_bytes: int
    sample_bytes: int
    filter_budget: dict[str, float]
    filter_kind: str
    allocation: str
    compaction: str
    is_halted: bool
    write_stall_micros: int
    sync_count: int
    conflict_count: int
    snapshot_count: int
    writer: WriterStats | None
    keyed_hash: bool
    forecast: Forecast
    keyspaces: list[KeyspaceStats]
    runs: list[RunStats]


class Finding(TypedDict):
    kind: str
    message: str
    remedy: str
    command: str | None
