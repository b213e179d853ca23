from collections.abc import Iterator
from pathlib import Path

import pytest

import tamis


@pytest.fixture
def store_path(tmp_path: Path) -> Path:
    return tmp_path / "store"


@pytest.fixture
def db(store_path: Path) -> Iterator[tamis.Db]:
    with tamis.Db(store_path, durability="buffered") as db:
        yield db
