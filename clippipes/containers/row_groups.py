"""Random access to the rows of Parquet files, which give no less than a column of a row group."""

from bisect import bisect_right
from collections.abc import Sequence
from itertools import accumulate
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa

from clippipes.containers.parquet import opened, read_limited
from clippipes.process import Memo, PerProcess
from clippipes.storage.derived import derived_file
from clippipes.storage.reader import Location, Reader, merge_ranges
from clippipes.storage.store import Storage

_LARGE_BYTES = 1 << 20
_GAP_BYTES = 64 << 10


class _Footer(NamedTuple):
    metadata: Any
    starts: list[int]


_footers: PerProcess[Memo[_Footer]] = PerProcess(
    lambda: Memo(64 << 20, lambda footer: 4096 + footer.metadata.serialized_size)
)
_mapped: PerProcess[Memo[pa.Table]] = PerProcess(lambda: Memo(4096))
_small: PerProcess[Memo[pa.Table]] = PerProcess(lambda: Memo(32 << 20, lambda table: 4096 + table.nbytes))


def read_rows(storage: Storage, file: Location, columns: Sequence[str], first: int, stop: int) -> pa.Table:
    """Rows [first, stop), fewer where the file ends. `file` has its size and version.

    A large row group is unpacked once on each machine and mapped, or every row would cost all of it.
    """
    key = storage.token, file, *columns
    reader = Reader.at(storage, file)

    def read_footer() -> _Footer:
        with opened(reader) as shard:
            groups = map(shard.metadata.row_group, range(shard.num_row_groups))
            return _Footer(shard.metadata, [0, *accumulate(group.num_rows for group in groups)])

    def group(number: int) -> pa.Table:
        if (known := _small.get().peek((key, number)) or _mapped.get().peek((key, number))) is not None:
            return known
        chunks = _chunks(footer.metadata, number, columns)
        if sum(chunk.total_uncompressed_size for chunk in chunks) < _LARGE_BYTES:
            return _small.get().get((key, number), lambda: read(number, chunks))
        return _mapped.get().get((key, number), lambda: unpacked(number, chunks))

    def read(number: int, chunks: list[Any]) -> pa.Table:
        starts = (c.dictionary_page_offset or c.data_page_offset for c in chunks)
        spans = ((at, at + c.total_compressed_size) for at, c in zip(starts, chunks, strict=True))
        for start, end in merge_ranges(spans, _GAP_BYTES):
            reader.hold(start, end)
        with opened(reader, footer.metadata) as shard:
            return pa.Table.from_batches(read_limited(shard, reader.name, reader.size, columns, [number]))

    def unpacked(number: int, chunks: list[Any]) -> pa.Table:
        def write(draft: Path) -> None:
            table = read(number, chunks)
            with pa.ipc.new_file(str(draft), table.schema) as writer:
                writer.write(table)

        path = derived_file(("row group", file.url, file.file, number, *columns), write)
        with pa.memory_map(str(path)) as content:
            return pa.ipc.open_file(content).read_all()

    footer = _footers.get().get(key[:2], read_footer)
    starts, parts = footer.starts, []
    while first < min(stop, starts[-1]):
        number = bisect_right(starts, first) - 1
        parts.append(group(number).slice(first - starts[number], stop - first))
        first = starts[number + 1]
    return pa.concat_tables(parts) if parts else pa.table({})


def _chunks(metadata: Any, group: int, columns: Sequence[str]) -> list[Any]:
    prefixes, chunks = tuple(f"{name}." for name in columns), metadata.row_group(group).column
    return [
        c for c in map(chunks, range(metadata.num_columns)) if f"{c.path_in_schema}.".startswith(prefixes)
    ]
