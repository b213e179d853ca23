"""Completes the mapping protocol on top of the native classes."""

from collections.abc import Callable, ItemsView, Iterable, Iterator, MutableMapping, ValuesView
from typing import TYPE_CHECKING, Any, NoReturn, Self, TypeVar, Unpack, overload

from tamis import _native
from tamis._options import KeyspaceOptions

if TYPE_CHECKING:
    from _typeshed import SupportsKeysAndGetItem

_T = TypeVar("_T")
_MISSING: Any = object()


class _ItemsView(ItemsView[bytes, bytes]):
    """Iterates with one scan. The base class would look up each key, and fail if it has expired."""

    _mapping: "Keyspace"

    def __iter__(self) -> Iterator[tuple[bytes, bytes]]:
        return self._mapping.range()


class _ValuesView(ValuesView[bytes]):
    """Iterates with one scan, like `_ItemsView`."""

    _mapping: "Keyspace"

    def __iter__(self) -> Iterator[bytes]:
        return (value for _, value in self._mapping.range())

    def __contains__(self, value: object) -> bool:
        return any(stored == value for stored in self)


class Keyspace(_native.Keyspace, MutableMapping[bytes, bytes]):
    """A sorted mapping from bytes to bytes within a store. Threads may share it.

    `len` scans all keys. `estimate_entry_count` and the truth test do not.
    """

    __slots__ = ("__weakref__",)

    def __iter__(self) -> Iterator[bytes]:
        return self.range(keys_only=True)

    def __reversed__(self) -> Iterator[bytes]:
        return self.range(keys_only=True, reverse=True)

    def __reduce__(self) -> NoReturn:
        raise TypeError(
            f"cannot pickle tamis.{type(self).__name__}: "
            "pass the path, and open the store in the other process"
        )

    def items(self) -> ItemsView[bytes, bytes]:
        """Return a view of the entries, in key order."""
        return _ItemsView(self)

    def values(self) -> ValuesView[bytes]:
        """Return a view of the values, in key order."""
        return _ValuesView(self)

    @overload
    def pop(self, key: bytes, /) -> bytes: ...
    @overload
    def pop(self, key: bytes, /, default: _T) -> bytes | _T: ...
    def pop(self, key: bytes, /, default: object = _MISSING) -> object:
        """Remove `key` and return its value, atomically."""
        while (value := self.get(key)) is not None:
            if self.compare_and_swap(key, value, None):
                return value
        if default is _MISSING:
            raise KeyError(key)
        return default

    def popitem(self) -> tuple[bytes, bytes]:
        """Remove and return the entry with the smallest key, atomically."""
        while (entry := self.first()) is not None:
            if self.compare_and_swap(*entry, None):
                return entry
        raise KeyError("popitem(): the keyspace is empty")

    def setdefault(self, key: bytes, default: bytes = b"", /) -> bytes:
        """Return the value of `key`, after inserting `default` atomically if it is absent."""
        while (value := self.get(key)) is None:
            if self.insert_if_absent(key, default):
                return default
        return value

    @overload
    def update(
        self,
        source: "SupportsKeysAndGetItem[bytes, bytes] | Iterable[tuple[bytes, bytes]]" = (),
        /,
    ) -> None: ...
    @overload
    def update(
        self, source: bytes, compute_value: Callable[[bytes | None], bytes | None], /
    ) -> bytes | None: ...
    def update(
        self,
        source: Any = (),
        compute_value: Any = _MISSING,
        /,
    ) -> bytes | None:
        """Store many entries, or replace one value. Both forms are atomic.

        `update(entries)` takes a mapping or pairs, as `dict.update` does, and writes one batch.

        `update(key, compute_value)` stores and returns `compute_value(old_value)`, where `None`
        means absent. The function runs again if another thread wrote the key meanwhile.
        """
        if compute_value is not _MISSING:
            return self._update_key(source, compute_value)
        batch = _native.Batch()
        for key, value in dict(source).items() if hasattr(source, "keys") else source:
            batch.put(key, value)
        self.write(batch)
        return None


class Db(_native.Db, Keyspace):
    """`Db(path, **options)` opens the store in the directory `path`, or creates it.

    It is also the mapping of the default keyspace. `Options` lists the options. The store closes
    at `close`, at the end of a `with` block, or when its last handle is deallocated.
    """

    __slots__ = ()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception_info: object) -> None:
        self.close()

    def keyspace(self, name: str) -> Keyspace:
        """Return the keyspace `name`, which must exist."""
        return Keyspace(self, name)

    def create_keyspace(self, name: str, **options: Unpack[KeyspaceOptions]) -> Keyspace:
        """Return the keyspace `name`, which is created if it does not exist."""
        self._create_keyspace(name, **options)
        return self.keyspace(name)
