"""Threads, the GIL and `multiprocessing`."""

import multiprocessing
import pickle
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from multiprocessing.synchronize import Barrier
from pathlib import Path

import pytest

import tamis

KEYS = [index.to_bytes(4) for index in range(2000)]
START_METHODS = ["fork", "spawn", "forkserver"]
THREAD_COUNT = 4


def test_atomic_calls_have_one_winner(db: tamis.Db) -> None:
    def insert_keys(_: int) -> int:
        return sum(db.insert_many_if_absent((key, b"") for key in KEYS))

    def pop_entries(_: int) -> list[bytes]:
        return [db.popitem()[0] for _ in range(len(KEYS) // THREAD_COUNT)]

    def increment_counter(_: int) -> bytes | None:
        return db.update(b"count", lambda old: b"%d" % (int(old or b"0") + 1))

    with ThreadPoolExecutor(THREAD_COUNT) as pool:
        assert sum(pool.map(insert_keys, range(THREAD_COUNT))) == len(KEYS)
        popped = pool.map(pop_entries, range(THREAD_COUNT))
        assert sorted(key for keys in popped for key in keys) == KEYS
        assert len(set(pool.map(increment_counter, range(500)))) == 500
    assert db == {b"count": b"500"}


@pytest.fixture
def _disable_thread_switching() -> Iterator[None]:
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)
    yield
    sys.setswitchinterval(interval)


SLOW_CALLS: dict[str, Callable[[tamis.Db], object]] = {
    "compact": tamis.Db.compact,
    "flush": tamis.Db.flush,
    "sync": tamis.Db.sync,
    "stats": tamis.Db.stats,
    "len": len,
    "put": lambda db: db.put(b"key", b""),
    "scan": lambda db: next(db.range()),
    "ingest": lambda db: db.ingest([(b"key", b"")]),
    "multi_get": lambda db: db.multi_get(KEYS),
    "insert_many_if_absent": lambda db: db.insert_many_if_absent([(b"key", b"")]),
    "get under pread": lambda db: db.get(b"key"),
}


@pytest.mark.usefixtures("_disable_thread_switching")
@pytest.mark.timeout(60)
@pytest.mark.parametrize("name", SLOW_CALLS)
def test_slow_call_releases_gil(store_path: Path, name: str) -> None:
    """Without forced switches, the other thread can run only if the call releases the GIL."""
    start, finished = threading.Event(), threading.Event()

    def finish_after_start() -> None:
        start.wait()
        finished.set()

    with tamis.Db(store_path, read_mode="pread") as db:
        db[b"key"] = b""
        thread = threading.Thread(target=finish_after_start)
        thread.start()
        start.set()
        while not finished.is_set():
            SLOW_CALLS[name](db)
        thread.join()


def read_key(path: Path, key: bytes) -> bytes:
    with tamis.Db(path, read_only=True) as db:
        return db[key]


def write_key(path: Path, key: bytes) -> None:
    with tamis.Db(path) as db:
        db[key] = b"child"


@pytest.mark.parametrize("start_method", START_METHODS)
def test_workers_open_store_by_path(db: tamis.Db, store_path: Path, start_method: str) -> None:
    db[b"a"] = b"parent"
    with ProcessPoolExecutor(1, multiprocessing.get_context(start_method)) as pool:
        assert pool.submit(read_key, store_path, b"a").result() == b"parent"
        with pytest.raises(tamis.LockedError):
            pool.submit(write_key, store_path, b"b").result()
        db.close()
        pool.submit(write_key, store_path, b"b").result()
    assert read_key(store_path, b"b") == b"child"


def use_inherited_handle(db: tamis.Db, barrier: Barrier) -> None:
    barrier.wait()
    assert dict(db.items()) == {b"before": b"1"}
    assert db[b"before"] == b"1"
    for call in (db.clear, db.sync, db.flush, db.compact, lambda: db.insert_if_absent(b"", b"")):
        with pytest.raises(tamis.ForkedError):
            call()
    db.close()


def test_forked_child_reads_and_leaves_store_intact(db: tamis.Db, store_path: Path) -> None:
    context = multiprocessing.get_context("fork")
    barrier = context.Barrier(2)
    db[b"before"] = b"1"
    child = context.Process(target=use_inherited_handle, args=(db, barrier))
    child.start()
    db[b"during"] = b"2"
    barrier.wait()
    child.join()
    assert child.exitcode == 0
    db[b"after"] = b"3"
    with pytest.raises(tamis.LockedError):
        tamis.Db(store_path)
    with tamis.Db(store_path, read_only=True) as reader:
        assert reader == {b"before": b"1", b"during": b"2", b"after": b"3"}


def test_handles_cannot_be_pickled(db: tamis.Db) -> None:
    with pytest.raises(TypeError, match="pass the path"):
        pickle.dumps(db)


@pytest.mark.parametrize("last_statement", ["pass", "os._exit(0)", "os.fork() and os.wait()"])
def test_exit_without_close_keeps_writes(store_path: Path, last_statement: str) -> None:
    program = (
        "import os, sys, tamis; db = tamis.Db(sys.argv[1], durability='buffered');"
        f"db[b'key'] = b'value'; keys = iter(db); {last_statement}"
    )
    command = [sys.executable, "-W", "ignore", "-c", program, str(store_path)]
    assert subprocess.run(command, check=True, capture_output=True).stderr == b""
    assert read_key(store_path, b"key") == b"value"
