"""Options, statistics, maintenance and errors of a whole store."""

import errno
import math
import operator
import pickle
import typing
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pytest

import tamis


def test_options_are_applied_and_persisted(store_path: Path) -> None:
    tamis.Db(
        store_path,
        allocation="monkey",
        compaction="tiered",
        compression="lz4",
        filter_budget=tamis.FilterBudget.bytes(4096),
        filter_kind="blocked-bloom",
        keyed_hash=True,
        large_value_bytes=100,
        prefix_length=3,
        ttl=60,
    ).close()
    with tamis.Db(store_path, create_if_missing=False, read_mode="pread") as db:
        db[b"key"] = bytes(100)
        db.create_keyspace("pages", compression="lz4", prefix_length=5, ttl=7)
        db.flush()
        assert db[b"key"] == bytes(100)
        stats = db.stats()
    assert (stats["allocation"], stats["compaction"]) == ("monkey", "tiered")
    assert (stats["filter_kind"], stats["filter_budget"]) == ("blocked-bloom", {"bytes": 4096})
    assert stats["keyed_hash"]
    assert stats["blob_bytes"] > 0
    settings = [(k["compression"], k["prefix_length"], k["ttl_millis"]) for k in stats["keyspaces"]]
    assert settings == [("lz4", 3, 60_000), ("lz4", 5, 7000)]


@pytest.mark.parametrize(
    ("name", "value", "error_type"),
    [
        ("memory_limit", 1, TypeError),
        ("memory_limit_bytes", "1 GiB", TypeError),
        ("memory_limit_bytes", -1, tamis.InvalidArgumentError),
        ("write_buffer_bytes", 0, tamis.InvalidArgumentError),
        ("table_bytes", 1 << 70, tamis.InvalidArgumentError),
        ("compaction_threads", 0, tamis.InvalidArgumentError),
        ("cache_bytes", 0, tamis.InvalidArgumentError),
        ("durability", "fast", tamis.InvalidArgumentError),
        ("durability", "\ud800", tamis.InvalidArgumentError),
        ("read_mode", "direct", tamis.InvalidArgumentError),
        ("compression", "zstd", tamis.InvalidArgumentError),
        ("prefix_length", "fixed", tamis.InvalidArgumentError),
        ("filter_budget", 10, TypeError),
        ("read_only", "no", TypeError),
        ("ttl", 0, tamis.InvalidArgumentError),
        ("ttl", -1, tamis.InvalidArgumentError),
        ("ttl", math.nan, tamis.InvalidArgumentError),
    ],
)
def test_invalid_option_is_named(
    store_path: Path, name: str, value: object, error_type: type[Exception]
) -> None:
    options: dict[str, Any] = {name: value}
    with pytest.raises(error_type, match=name):
        tamis.Db(store_path, **options)
    assert not store_path.exists()


def test_memory_limit_and_filter_budget_change_while_open(store_path: Path) -> None:
    with tamis.Db(store_path, memory_limit_bytes=64 << 20, durability="buffered") as db:
        assert db.stats()["memory_limit_bytes"] == 64 << 20
        db.update((index.to_bytes(4), b"value") for index in range(1000))
        db.set_memory_limit_bytes(8 << 20)
        assert db.stats()["memory_limit_bytes"] == 8 << 20
        assert 0 < db.stats()["memory_bytes"] <= 8 << 20
        with pytest.raises(tamis.TooLargeError):
            db[b"key"] = bytes(16 << 20)
        with pytest.raises(tamis.InvalidArgumentError):
            db.set_memory_limit_bytes(1)
        db.set_memory_limit_bytes(None)
        db.set_filter_budget(tamis.FilterBudget.bits_per_key(4))
        stats = db.stats()
        assert (stats["memory_limit_bytes"], stats["filter_budget"]) == (None, {"bits_per_key": 4})


def assert_has_type(value: object, annotation: object) -> None:
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if typing.is_typeddict(annotation):
        assert isinstance(value, dict)
        for name, field_annotation in typing.get_type_hints(annotation).items():
            assert_has_type(value[name], field_annotation)
    elif origin is list:
        assert isinstance(value, list)
        for item in value:
            assert_has_type(item, arguments[0])
    elif type(None) in arguments:
        if value is not None:
            assert_has_type(value, arguments[0])
    else:
        assert type(value) is (origin or annotation)


def test_stats_have_their_declared_types(db: tamis.Db) -> None:
    db.update({b"a": b"", b"\xff": b""})
    db.compact()
    db.settle()
    db.settle_for_reads()
    db.get(b"a")
    stats = db.stats()
    assert_has_type(stats, tamis.Stats)
    table = stats["runs"][0]["tables"][0]
    assert (table["first_key"], table["last_key"], stats["lookups"]) == (b"a", b"\xff", 1)


def test_diagnosis_names_lack_of_filter_memory(db: tamis.Db) -> None:
    db.ingest((index.to_bytes(4), b"") for index in range(5000))
    assert db.diagnose() == []
    db.set_filter_budget(tamis.FilterBudget.bits_per_key(1))
    findings = db.diagnose()
    assert_has_type(findings, list[tamis.Finding])
    assert [finding["kind"] for finding in findings] == ["filter_memory"]


def test_dropped_keyspace_rejects_its_handles(db: tamis.Db) -> None:
    pages = db.create_keyspace("pages")
    assert (db.keyspaces(), pages.name()) == (["default", "pages"], "pages")
    db.drop_keyspace("pages")
    with pytest.raises(tamis.NoKeyspaceError, match="pages"):
        pages.get(b"key")
    with pytest.raises(tamis.NoKeyspaceError, match="pages"):
        db.keyspace("pages")


def test_checkpoint_opens_read_only(db: tamis.Db, tmp_path: Path) -> None:
    db[b"key"] = b"old"
    db.checkpoint(tmp_path / "backup")
    db[b"key"] = b"new"
    with tamis.Db(tmp_path / "backup", read_only=True) as backup:
        assert backup == {b"key": b"old"}
        with pytest.raises(tamis.ReadOnlyError):
            backup[b"key"] = b""


def test_refresh_shows_later_writes(db: tamis.Db, store_path: Path) -> None:
    db[b"old"] = b""
    with tamis.Db(store_path, read_only=True) as reader:
        db[b"new"] = b""
        del db[b"old"]
        db.create_keyspace("pages")[b"home"] = b"<html>"
        assert reader.multi_contains_key([b"old", b"new"]) == [True, False]
        reader.refresh()
        assert reader.multi_contains_key([b"old", b"new"]) == [False, True]
        assert reader.keyspace("pages") == {b"home": b"<html>"}


def test_opening_errors_are_typed(db: tamis.Db, store_path: Path, tmp_path: Path) -> None:
    with pytest.raises(tamis.LockedError, match=str(store_path)):
        tamis.Db(store_path)
    with pytest.raises(tamis.NoStoreError):
        tamis.Db(tmp_path / "missing", create_if_missing=False)
    with pytest.raises(tamis.NotAStoreError):
        tamis.Db(tmp_path)
    db.close()
    (store_path / "MANIFEST").write_bytes(b"corrupt")
    with pytest.raises(tamis.CorruptError, match="MANIFEST"):
        tamis.Db(store_path)


def test_io_error_keeps_errno_when_pickled(tmp_path: Path) -> None:
    with pytest.raises(OSError, match="cannot") as caught:
        tamis.Db(tmp_path / ("x" * 1000))
    copy = pickle.loads(pickle.dumps(caught.value))
    assert (type(copy), copy.errno) == (tamis.IoError, errno.ENAMETOOLONG)


@pytest.mark.parametrize(
    "call",
    [
        len,
        list,
        bool,
        tamis.Db.stats,
        tamis.Db.sync,
        operator.itemgetter(b""),
        lambda db: db.put(b"", b""),
    ],
)
def test_closed_store_rejects_calls(db: tamis.Db, call: Callable[[tamis.Db], object]) -> None:
    db.close()
    with pytest.raises(tamis.ClosedError):
        call(db)


@pytest.mark.parametrize(
    ("method", "arguments", "message"),
    [
        ("get", ("key",), "got str"),
        ("put", (b"key", 5), "got int"),
        ("put", (b"key", None), "got NoneType"),
        ("multi_get", (b"key",), "got int"),
        ("insert_many_if_absent", ([(b"a", b""), b"ab"],), "pair, got bytes"),
        ("ingest", ([(b"a", b""), [b"b", "text"]],), "got str"),
        ("update", (b"key", lambda _: "text"), "got str"),
    ],
)
def test_invalid_type_writes_nothing(
    db: tamis.Db, method: str, arguments: tuple[object, ...], message: str
) -> None:
    with pytest.raises(TypeError, match=message):
        getattr(db, method)(*arguments)
    assert not db
