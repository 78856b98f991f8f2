"""An Arrow table that a machine's processes share rather than copy."""

import json
import mmap
import os
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cache
from itertools import count
from multiprocessing.reduction import DupFd
from pathlib import Path
from typing import IO, Any

import pyarrow as pa

from clippipes.process import is_spawning
from clippipes.sampling.hashing import Ints
from clippipes.storage.derived import CacheError, Key, derived_file, is_versioned
from clippipes.storage.local import temporary_room

Facts = dict[str, Any]
"""JSON values that are stored with a table."""

_MOST_SMALL_MAPS = 30_000  # Linux allows a process 65,530 maps.
_small_maps = count()


class _NotKept(Exception):
    pass


class SharedTable:
    """Forked workers share Arrow's buffers. Spawned ones map its `path`, or a nameless file, written once."""

    def __init__(self, table: pa.Table, path: Path | None = None) -> None:
        self.table, self._path = table.combine_chunks(), path
        self.schema, self.num_rows = table.schema, int(table.num_rows)
        self._file: IO[bytes] | None = None

    def rows(self, numbers: Ints) -> list[dict[str, Any]]:
        return self.table.take(pa.array(numbers, pa.int64())).to_pylist()  # type: ignore[no-any-return]

    def blocks(self, names: Sequence[str]) -> Iterator[tuple[pa.Table, str | None]]:
        """Those columns in runs of rows, each with a key for its content if that is cached."""
        yield self.table.select(names), None

    def __reduce__(self) -> tuple[Any, ...]:
        if is_spawning() and self._path is not None and self._path.exists():
            return _by_path, (self._path,)
        if not is_spawning() or self.table.nbytes < 1 << 20:
            return SharedTable, (self.table,)
        if self._file is None:
            with temporary_room():
                file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
                with pa.ipc.new_file(file, self.table.schema) as writer:
                    writer.write_table(self.table)
            self._file = file
        return _mapped, (DupFd(self._file.fileno()),)

    def __del__(self) -> None:
        if self._file is not None:
            self._file.close()


def kept_table(
    key: Key | None,
    make: Callable[[], tuple[pa.Table, Facts]],
    may_keep: Callable[[pa.Table], bool] = lambda _: True,
) -> tuple[SharedTable, Facts, bool]:
    """What `make` gives, or gave to the first process of this machine, and whether the cache has it."""
    made = cache(make)

    def write(path: Path) -> None:
        table, facts = made()
        if not may_keep(table):
            raise _NotKept
        table = table.replace_schema_metadata({"facts": json.dumps(facts)})
        with pa.ipc.new_file(str(path), table.schema) as writer:
            writer.write_table(table)

    with suppress(_NotKept, CacheError, FileNotFoundError):  # The cache may be full, or evict it at once.
        if key is not None and is_versioned(key):
            table = _mapped_path(path := derived_file(key, write))
            facts = json.loads(table.schema.metadata[b"facts"])
            return SharedTable(table.replace_schema_metadata(), path), facts, True
    return SharedTable(made()[0]), json.loads(json.dumps(made()[1])), False


def _mapped_path(path: Path) -> pa.Table:
    """It holds no descriptor, since a listing may have thousands of shards."""
    is_mapped = path.stat().st_size > 1 << 20 or next(_small_maps) < _MOST_SMALL_MAPS
    with (pa.memory_map if is_mapped else pa.OSFile)(str(path)) as file:
        return pa.ipc.open_file(file).read_all()


def _by_path(path: Path) -> SharedTable:
    return SharedTable(_mapped_path(path).replace_schema_metadata(), path)


def _mapped(handle: Any) -> SharedTable:
    with os.fdopen(handle.detach(), "rb") as file:
        buffer = pa.py_buffer(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
    return SharedTable(pa.ipc.open_file(buffer).read_all())
