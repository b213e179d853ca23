"""Reads and writes of one keyspace."""

import gc
import math
import random
import shelve
import time
from collections.abc import Iterator, MutableMapping
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

import tamis


def test_random_operations_match_dict(db: tamis.Db) -> None:
    rng = random.Random(1)
    model: dict[bytes, bytes] = {}

    def generate_key() -> bytes:
        return bytes(rng.choices(b"\x00ab\xff", k=rng.randrange(4)))

    for step in range(2000):
        key, value = generate_key(), rng.randbytes(rng.choice([0, 5, 200, 5000]))
        start, end = sorted([generate_key(), generate_key()])
        match rng.randrange(9):
            case 0:
                db[key] = model[key] = value
            case 1:
                assert db.pop(key, None) == model.pop(key, None)
            case 2:
                assert db.setdefault(key, value) == model.setdefault(key, value)
            case 3:
                entries = [(generate_key(), rng.randbytes(8)) for _ in range(6)]
                expected = []
                for key, value in entries:
                    expected.append(key not in model)
                    model.setdefault(key, value)
                assert db.insert_many_if_absent(iter(entries)) == expected
            case 4:
                assert db.multi_get([start, end, key]) == [model.get(k) for k in (start, end, key)]
            case 5:
                in_range = sorted(entry for entry in model.items() if start <= entry[0] < end)
                assert list(db.range(start, end)) == in_range
                assert list(db.range(start, end, reverse=True)) == in_range[::-1]
            case 6:
                keys = sorted(k for k in model if k.startswith(key))
                assert list(db.prefix(key, keys_only=True)) == keys
            case 7:
                db.delete_range(start, end)
                model = {k: v for k, v in model.items() if not start <= k < end}
            case 8:
                db.delete(key)
                model.pop(key, None)
        if step % 250 == 0:
            db.flush()
        assert (len(db), bool(db), key in db) == (len(model), bool(model), key in model)
        assert db.first() == min(model.items(), default=None)
        assert db.last() == max(model.items(), default=None)
    assert isinstance(db, MutableMapping)
    assert dict(db) == model
    assert list(reversed(db)) == sorted(model, reverse=True)


def test_iterators_cross_chunks_and_ignore_later_writes(db: tamis.Db) -> None:
    entries = [(index.to_bytes(4), b"v" * (index % 700)) for index in range(5000)]
    db.ingest(entries)
    keys, values, items = iter(db), iter(db.values()), iter(db.items())
    db.clear()
    assert list(zip(keys, values, strict=True)) == list(items) == entries
    assert next(items, None) is None


def test_mutable_buffers_are_copied(db: tamis.Db) -> None:
    buffer = bytearray(b"a")

    def generate_entries() -> Iterator[tuple[bytearray, memoryview]]:
        for buffer[0] in b"xyz":
            yield buffer, memoryview(buffer)

    assert db.insert_many_if_absent(generate_entries()) == [True] * 3
    assert dict(db) == {b"x": b"x", b"y": b"y", b"z": b"z"}


def test_missing_key_raises_key_error(db: tamis.Db) -> None:
    for call in (db.__getitem__, db.__delitem__, db.pop):
        with pytest.raises(KeyError) as caught:
            call(b"missing")
        assert caught.value.args == (b"missing",)


def test_batch_spans_keyspaces_and_is_reusable(db: tamis.Db) -> None:
    pages = db.create_keyspace("pages")
    pages.update({b"a": b"", b"b": b"", b"c": b""})
    batch = tamis.Batch()
    batch.put(b"x", b"1")
    batch.put(b"y", b"1")
    batch.put(b"z", b"1")
    batch.delete(b"x")
    batch.delete_range(b"z", None)
    batch.delete_in(pages, b"c")
    batch.delete_range_in(pages, None, b"b")
    batch.put_in(pages, b"d", b"2")
    batch.set_durability("sync")
    for _ in range(2):
        db.clear()
        db.write(batch)
        assert (dict(db), dict(pages)) == ({b"y": b"1"}, {b"b": b"", b"d": b"2"})
    assert len(batch) == 8
    batch.clear()
    assert (len(batch), batch.size_bytes()) == (0, 0)


def test_update_with_invalid_entry_writes_nothing(db: tamis.Db) -> None:
    with pytest.raises(tamis.TooLargeError):
        db.update({b"a": b"", b"k" * 65_536: b""})
    assert not db


def test_update_and_compare_and_swap_treat_none_as_absent(db: tamis.Db) -> None:
    assert db.update(b"key", lambda old: b"new" if old is None else None) == b"new"
    assert not db.compare_and_swap(b"key", None, b"other")
    assert db.compare_and_swap(b"key", b"new", b"")
    assert db.update(b"key", lambda old: None if old == b"" else old) is None
    assert not db


def test_failing_update_function_keeps_value_and_expiry(db: tamis.Db) -> None:
    db.put_with_ttl(b"key", b"text", 3600)
    expiry = db.get_expiry(b"key")
    with pytest.raises(ValueError, match="invalid literal"):
        db.update(b"key", lambda old: b"%d" % int(old or b"0"))
    assert (db[b"key"], db.get_expiry(b"key")) == (b"text", expiry)


def test_failing_ingestion_source_stores_nothing(db: tamis.Db) -> None:
    def generate_entries() -> Iterator[tuple[bytes, bytes]]:
        yield from ((index.to_bytes(4), bytes(1000)) for index in range(3000))
        raise EOFError

    with pytest.raises(EOFError):
        db.ingest(generate_entries())
    assert not db


@pytest.mark.parametrize("ttl", [3600, 3600.0, timedelta(hours=1)])
def test_ttl_sets_expiry(db: tamis.Db, ttl: float | timedelta) -> None:
    earliest = datetime.now(UTC) + timedelta(hours=1, seconds=-1)
    seen = db.create_keyspace("seen", ttl=ttl)
    seen.insert_if_absent(b"default", b"")
    seen.put_with_ttl(b"permanent", b"", math.inf)
    db.put_with_ttl(b"single", b"", ttl)
    batch = tamis.Batch()
    batch.put_with_ttl(b"batched", b"", ttl)
    batch.put_with_ttl_in(db, b"named", b"", ttl)
    db.write(batch)
    latest = datetime.now(UTC) + timedelta(hours=1, seconds=1)
    for expiry in [seen.get_expiry(b"default"), *map(db.get_expiry, db)]:
        assert expiry is not None
        assert earliest < expiry < latest
    assert (len(db), seen.get_expiry(b"permanent")) == (3, None)


def test_expired_key_is_absent(db: tamis.Db) -> None:
    db.put_with_ttl(b"key", b"old", 0.001)
    time.sleep(0.01)
    assert (b"key" in db, list(db.items())) == (False, [])
    assert db.insert_if_absent(b"key", b"new")


def test_range_maintenance_affects_only_its_range(db: tamis.Db) -> None:
    db.ingest((b"%d/%03d" % (group, n), bytes(100)) for group in range(3) for n in range(200))
    assert db.estimate_entry_count(b"1", b"2") == 200
    assert 0 < db.estimate_disk_bytes(b"1", b"2") < db.estimate_disk_bytes()
    db.delete_prefix(b"1/")
    db.compact_range(b"1", b"2")
    assert db.stats()["entries"] == len(db) == 400
    assert (db.get_value_len(b"2/000"), db.get_value_len(b"1/000")) == (100, None)


def test_shelf_persists_and_closes_read_only(store_path: Path) -> None:
    with tamis.Db(store_path) as db, shelve.Shelf[list[int]](db, writeback=True) as shelf:
        shelf["é"] = [1]
        shelf["é"].append(2)
    with shelve.Shelf[list[int]](tamis.Db(store_path, read_only=True)) as shelf:
        assert dict(shelf) == {"é": [1, 2]}


def test_last_handle_closes_store(store_path: Path) -> None:
    keyspace = tamis.Db(store_path).create_keyspace("pages")
    gc.collect()
    keyspace[b"key"] = b"value"
    del keyspace
    with tamis.Db(store_path) as db:
        assert db.keyspace("pages") == {b"key": b"value"}
