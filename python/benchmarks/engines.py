"""The stores that `deduplicate.py` compares, each with its fastest calls and settings.

Durability is equal: a batch survives a crash of the process once it has returned, and all batches
survive power loss after `sync`. No store compresses, and each may cache all of its data.
"""

from collections.abc import Callable
from itertools import compress, repeat
from pathlib import Path
from typing import Protocol

import tamis

CACHE_BYTES = 1 << 30
FILTER_BITS_PER_KEY = 10


class Engine(Protocol):
    def insert_new_keys(self, keys: list[bytes]) -> int:
        """Determine which of `keys` are new, store those atomically, and return their count."""

    def sync(self) -> None:
        """Make all batches survive power loss."""

    def prepare_gets(self) -> Callable[[bytes], object]:
        """Bring the store into its best state for reads, and return its native `get`."""

    def close(self) -> None: ...


class TamisEngine:
    def __init__(self, path: Path) -> None:
        self.db = tamis.Db(path, durability="buffered")

    def insert_new_keys(self, keys: list[bytes]) -> int:
        return self.db.insert_many_if_absent(zip(keys, repeat(b""))).count(True)

    def sync(self) -> None:
        self.db.sync()

    def prepare_gets(self) -> Callable[[bytes], object]:
        self.db.compact()
        return self.db.get

    def close(self) -> None:
        self.db.close()


class LmdbEngine:
    """Uses `put(overwrite=False)`, because `putmulti` does not say which keys were new."""

    def __init__(self, path: Path, *, sorts_batches: bool) -> None:
        import lmdb

        self.sorts_batches = sorts_batches
        self.environment = lmdb.open(
            str(path), map_size=16 << 30, writemap=True, sync=False, metasync=False, meminit=False
        )

    def insert_new_keys(self, keys: list[bytes]) -> int:
        with self.environment.begin(write=True) as transaction:
            put = transaction.cursor().put
            keys = sorted(keys) if self.sorts_batches else keys
            # The positional arguments are key, value, dupdata and overwrite.
            return list(map(put, keys, repeat(b""), repeat(True), repeat(False))).count(True)

    def sync(self) -> None:
        self.environment.sync(True)

    def prepare_gets(self) -> Callable[[bytes], object]:
        # All gets share one read transaction.
        get: Callable[[bytes], object] = self.environment.begin().get
        return get

    def close(self) -> None:
        self.environment.close()


class RocksdictEngine:
    def __init__(self, path: Path, *, write_buffer_bytes: int) -> None:
        import rocksdict

        table_options = rocksdict.BlockBasedOptions()
        table_options.set_bloom_filter(FILTER_BITS_PER_KEY, False)
        table_options.set_block_cache(rocksdict.Cache.new_hyper_clock_cache(CACHE_BYTES, 4096))
        table_options.set_data_block_index_type(rocksdict.DataBlockIndexType.binary_and_hash())
        options = rocksdict.Options(raw_mode=True)
        options.set_block_based_table_factory(table_options)
        options.set_compression_type(rocksdict.DBCompressionType.none())
        options.set_write_buffer_size(write_buffer_bytes)
        options.set_max_write_buffer_number(4)
        options.set_max_bytes_for_level_base(4 * write_buffer_bytes)
        options.set_memtable_prefix_bloom_ratio(0.05)
        options.set_memtable_whole_key_filtering(True)
        options.set_allow_concurrent_memtable_write(False)
        self.db = rocksdict.Rdict(str(path), options)
        self.batch_type = rocksdict.WriteBatch

    def insert_new_keys(self, keys: list[bytes]) -> int:
        # Sorted keys make the skip list's insertions cheaper.
        keys = sorted(set(keys))
        new_keys = list(compress(keys, [value is None for value in self.db.get(keys)]))
        batch = self.batch_type(raw_mode=True)
        put = batch.put
        for key in new_keys:
            put(key, b"")
        self.db.write(batch)
        return len(new_keys)

    def sync(self) -> None:
        self.db.flush_wal(True)

    def prepare_gets(self) -> Callable[[bytes], object]:
        self.db.compact_range(None, None)
        get: Callable[[bytes], object] = self.db.get
        return get

    def close(self) -> None:
        self.db.close()


class PlyvelEngine:
    def __init__(self, path: Path, *, write_buffer_bytes: int) -> None:
        import plyvel

        self.db = plyvel.DB(
            str(path),
            create_if_missing=True,
            bloom_filter_bits=FILTER_BITS_PER_KEY,
            compression=None,
            lru_cache_size=CACHE_BYTES,
            max_file_size=64 << 20,
            write_buffer_size=write_buffer_bytes,
        )

    def insert_new_keys(self, keys: list[bytes]) -> int:
        # LevelDB has no batched lookup. Sorted keys make its skip list and indexes cheaper.
        get = self.db.get
        new_keys = [key for key in sorted(set(keys)) if get(key) is None]
        with self.db.write_batch() as batch:
            put = batch.put
            for key in new_keys:
                put(key, b"")
        return len(new_keys)

    def sync(self) -> None:
        self.db.write_batch(sync=True).write()

    def prepare_gets(self) -> Callable[[bytes], object]:
        self.db.compact_range()
        get: Callable[[bytes], object] = self.db.get
        return get

    def close(self) -> None:
        self.db.close()


ENGINES: dict[str, Callable[[Path], Engine]] = {
    "tamis": TamisEngine,
    "lmdb": lambda path: LmdbEngine(path, sorts_batches=False),
    "lmdb-sorted": lambda path: LmdbEngine(path, sorts_batches=True),
    "rocksdict-16m": lambda path: RocksdictEngine(path, write_buffer_bytes=16 << 20),
    "rocksdict-64m": lambda path: RocksdictEngine(path, write_buffer_bytes=64 << 20),
    "plyvel-16m": lambda path: PlyvelEngine(path, write_buffer_bytes=16 << 20),
    "plyvel-64m": lambda path: PlyvelEngine(path, write_buffer_bytes=64 << 20),
}
