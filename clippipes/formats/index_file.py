"""An index as it is stored, in Parquet, and as it is used, unpacked to Arrow and memory-mapped."""

import bisect
import uuid
from collections.abc import Iterable, Iterator
from contextlib import closing
from itertools import accumulate
from pathlib import Path
from typing import Any

import pyarrow as pa

from clippipes import limits
from clippipes.containers.parquet import parquet, read_limited
from clippipes.errors import ClipPipesError, DatasetError, VideoError
from clippipes.formats.index_rows import SCHEMA, Row
from clippipes.masking import redact
from clippipes.media.video.stored_table import unpack_table
from clippipes.media.video.table import FrameTable
from clippipes.process import Memo, PerProcess
from clippipes.storage.derived import keep_while_alive
from clippipes.storage.reader import Location, Reader
from clippipes.storage.store import Storage
from clippipes.storage.versions import FileInfo

INDEX_VERSION = 1
"""Raise it with any change to `SCHEMA`, or to what a frame table holds or means."""

_VERSION_KEY = b"clippipes.index_version"
_UNPACKED_BYTES = 32 << 20
_GROUP_BYTES = 16 << 20


def damaged(url: str, why: object) -> DatasetError:
    reason = ascii(str(why).partition("\n")[0][:200])[1:-1]
    return DatasetError(
        f"{url}: not a complete clippipes index ({reason}); check the path, or remove the file "
        "and run `clippipes index` again"
    )


def write_parquet(path: Path, batches: Iterable[pa.RecordBatch]) -> None:
    """The footer gets a random id, so the end of the file tells it from any other."""
    schema = SCHEMA.with_metadata({_VERSION_KEY: str(INDEX_VERSION), b"clippipes.id": uuid.uuid4().hex})
    options = {"compression": "zstd", "write_statistics": False, "write_page_checksum": True}
    with parquet().ParquetWriter(path, schema, use_dictionary=["file", "codec"], **options) as writer:
        for group in _grouped(batches):
            writer.write_table(group)


def read_parquet(storage: Storage, url: str, info: FileInfo) -> Iterator[pa.RecordBatch]:
    """The rows of the index at `url`, checked, a few megabytes at a time."""
    reader = Reader.at(storage, Location(url, info))
    if reader.size <= _GROUP_BYTES:
        reader.hold(0, reader.size)
    try:
        options = {"page_checksum_verification": True, "pre_buffer": False}
        with closing(parquet().ParquetFile(reader.open(1 << 20), **options)) as file:
            version = int((file.metadata.metadata or {}).get(_VERSION_KEY, 0))
            if version > INDEX_VERSION:
                raise DatasetError(
                    f"{url}: this index has format version {version}, and this clippipes reads "
                    f"up to {INDEX_VERSION}; upgrade clippipes"
                )
            if version != INDEX_VERSION or not file.schema_arrow.equals(SCHEMA):
                raise ValueError("its columns are not those of an index")
            if file.metadata.num_rows > limits.max_rows(reader.size, 8):  # Each row has a hash of 16 bytes.
                raise ValueError(f"it claims {file.metadata.num_rows:,} rows in {reader.size:,} bytes")
            count = unpacked = 0
            for group in range(file.num_row_groups):
                for batch in read_limited(file, reader.name, reader.size, groups=[group]):
                    batch.validate(full=True)
                    if batch["name"].null_count or batch["origin"].null_count:
                        raise ValueError("a row has no name")
                    count, unpacked = count + batch.num_rows, unpacked + batch.nbytes
                    # Copies of one video have equal tables, and the whole goes to disk, not to memory.
                    if unpacked > limits.max_unpacked_bytes(100 * reader.size):
                        raise ValueError(f"its {reader.size:,} bytes expand past {unpacked:,}")
                    yield batch.replace_schema_metadata()
            if count != file.metadata.num_rows:
                raise ValueError("rows are missing")
    except ClipPipesError:
        raise
    except (pa.ArrowException, OSError, ValueError, OverflowError, MemoryError) as error:
        raise damaged(url, error) from None


def write_unpacked(path: Path, batches: Iterable[pa.RecordBatch]) -> None:
    with pa.ipc.new_file(str(path), SCHEMA) as writer:
        for group in _grouped(batches):
            writer.write_table(group)


def _grouped(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.Table]:
    group, size = [], 0
    for batch in batches:
        group.append(batch)
        size += batch.nbytes
        if size >= _GROUP_BYTES:
            yield pa.Table.from_batches(group).combine_chunks()
            group, size = [], 0
    if size:
        yield pa.Table.from_batches(group).combine_chunks()


_tables: PerProcess[Memo[FrameTable]] = PerProcess(lambda: Memo(_UNPACKED_BYTES, lambda table: table.nbytes))


class Index:
    """An unpacked index. It is a `FrameTables`, and processes share it through the page cache."""

    def __init__(self, path: Path, url: str) -> None:
        self.path, self.url = path, redact(url)
        keep_while_alive(path, self)
        self.table = pa.ipc.open_file(pa.memory_map(str(path))).read_all()
        self.batches = self.table.to_batches()
        self._starts = [0, *accumulate(batch.num_rows for batch in self.batches)]

    def __reduce__(self) -> tuple[Any, ...]:
        return Index, (self.path, self.url)

    def cells(self, row: int, names: Iterable[str]) -> Row:
        at = bisect.bisect_right(self._starts, row) - 1
        return {name: self.batches[at][name][row - self._starts[at]].as_py() for name in names}

    def frame_table(self, row: int) -> FrameTable:
        return _tables.get().get((self.path, row), lambda: self._unpack(row))

    def _unpack(self, row: int) -> FrameTable:
        error, cell = self.cells(row, ("error", "frame_table")).values()
        if error is not None:
            raise VideoError(error)
        try:
            return unpack_table(cell)
        except ValueError as problem:
            raise damaged(self.url, f"row {row}: {problem}") from None
