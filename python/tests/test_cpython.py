"""CPython's own mapping protocol and `shelve` tests, with a store as the mapping."""

import pickle
import shelve
import tempfile
import unittest
from collections.abc import MutableMapping
from unittest import mock

from test import mapping_tests, test_shelve

import tamis


def open_temporary_db(test: unittest.TestCase) -> tamis.Db:
    directory = test.enterContext(tempfile.TemporaryDirectory())
    return test.enterContext(tamis.Db(directory, durability="buffered"))


class TestDbMapping(mapping_tests.BasicTestMappingProtocol):  # type: ignore[misc]
    def _reference(self) -> dict[bytes, bytes]:
        return {b"1": b"2", b"key1": b"value1", b"key2": b"\x00\xff"}

    def _empty_mapping(self) -> MutableMapping[bytes, bytes]:
        return open_temporary_db(self)


class TestKeyspaceMapping(TestDbMapping):
    def _empty_mapping(self) -> MutableMapping[bytes, bytes]:
        return open_temporary_db(self).create_keyspace("named")


class TestShelfMapping(test_shelve.TestShelveBase, mapping_tests.BasicTestMappingProtocol):  # type: ignore[misc]
    protocol = pickle.HIGHEST_PROTOCOL

    def _empty_mapping(self) -> object:
        return self.enterContext(shelve.Shelf(open_temporary_db(self), self.protocol))


class TestShelfMappingWithTextProtocol(TestShelfMapping):
    protocol = 0


class TestShelve(test_shelve.TestCase):  # type: ignore[misc]
    """Substitutes a store for `dbm.open` and for the suite's mapping with bytes keys.

    The tests that construct a `Shelf` over a literal `dict` cannot be redirected.
    """

    def setUp(self) -> None:
        # Keyspaces have no `close`, so the suite can inspect one after its shelf is closed.
        def create_keyspace() -> tamis.Keyspace:
            return open_temporary_db(self).create_keyspace("shelf")

        self.enterContext(mock.patch.object(test_shelve, "byteskeydict", create_keyspace))
        self.enterContext(mock.patch("dbm.open", side_effect=lambda *_: open_temporary_db(self)))
