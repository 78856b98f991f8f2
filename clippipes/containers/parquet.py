"""Parquet files that hold videos in a column, as Hugging Face's datasets do."""

import json
import re
import threading
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from itertools import accumulate
from typing import Any

import pyarrow as pa

from clippipes import limits
from clippipes.containers.members import (
    PARQUET_ENTRY,
    Member,
    check_unpacked_size,
    check_video_count,
    is_video,
)
from clippipes.errors import ClipPipesError, DatasetError, warn
from clippipes.process import Memo, PerProcess
from clippipes.storage.reader import Location, Reader
from clippipes.storage.store import Storage

_LARGE_GROUP_BYTES = 32 << 20
_VALUE_BYTES = 32  # About the least that a value takes in Python.

_footers: PerProcess[Memo[Any]] = PerProcess(lambda: Memo(256))
_groups: PerProcess[Memo[Any]] = PerProcess(lambda: Memo(128 << 20, lambda group: group.nbytes))
_videos: PerProcess[Memo[bytes]] = PerProcess(lambda: Memo(64 << 20, len))
_one_large_group = PerProcess(threading.Lock)


def parquet() -> Any:
    """pyarrow's module, loaded on use: it takes 12 MB in every process, and many runs need none."""
    import pyarrow.parquet

    return pyarrow.parquet


def class_names(schema: pa.Schema) -> dict[str, list[str]]:
    """The names that Hugging Face's metadata gives to the numbers of each column."""
    try:
        features = json.loads(schema.metadata[b"huggingface"])["info"]["features"]
        inner = {name: kind.get("feature", kind) for name, kind in features.items() if isinstance(kind, dict)}
        return {name: list(map(str, kind["names"])) for name, kind in inner.items() if "names" in kind}
    except (TypeError, KeyError, ValueError, AttributeError):
        return {}


def byte_columns(schema: pa.Schema) -> dict[str, str]:
    """The columns that hold bytes, each with the path to those."""
    found = {}
    for field in schema:
        is_pair = pa.types.is_struct(field.type) and "bytes" in field.type.names
        if is_pair or field.type in (pa.binary(), pa.large_binary()):
            found[field.name] = f"{field.name}.bytes" if is_pair else field.name
    return found


def holds_bytes(kind: pa.DataType) -> bool:
    """At any depth, as in a list of videos."""
    inner = (kind.field(at).type for at in range(kind.num_fields))
    return kind in (pa.binary(), pa.large_binary(), pa.binary_view()) or any(map(holds_bytes, inner))


def likely_videos(schema: pa.Schema, wanted: Any) -> dict[str, str]:
    """Those of the `byte_columns` that are `wanted`, or else are named for videos."""
    usual = r"(?i)(videos?|clip|mp4|webm)(_bytes|_data)?|bytes|.*video.*\.bytes"
    names = re.escape(str(wanted)) if wanted else usual
    found = byte_columns(schema).items()
    return {name: leaf for name, leaf in found if re.fullmatch(names, name) or re.fullmatch(names, leaf)}


@contextmanager
def opened(reader: Reader, footer: Any = None) -> Iterator[Any]:
    try:
        yield parquet().ParquetFile(reader.open(read_ahead=0), metadata=footer)
    except ClipPipesError:
        raise
    except (pa.ArrowException, OSError, ValueError, IndexError) as error:
        raise DatasetError(f"{reader.name}: not a complete Parquet file ({error}); write it again") from None


def read_limited(
    file: Any, name: str, size: int, columns: Sequence[str] | None = None, groups: Sequence[int] | None = None
) -> Iterator[pa.RecordBatch]:
    """The rows of a `ParquetFile` of `size` bytes, unless they expand past the limit for that size.

    The footer tells how far compression expands, but not how often a dictionary's values are repeated. So
    rows are read in batches that would stay within the limit even if each value were as long as its chunk.
    """
    footer, unpacked = file.metadata, 0
    for group in range(file.num_row_groups) if groups is None else groups:
        rows = footer.row_group(group).num_rows
        chunks = [
            chunk
            for chunk in map(footer.row_group(group).column, range(footer.num_columns))
            if columns is None or any(f"{chunk.path_in_schema}.".startswith(f"{c}.") for c in columns)
        ]
        stated = sum(max(c.total_uncompressed_size, _VALUE_BYTES * c.num_values) for c in chunks)
        check_unpacked_size(name, size, unpacked + stated)
        repeating = [
            c for c in chunks if "BYTE" in c.physical_type and re.search("DICT|DELTA_BYTE", str(c.encodings))
        ]
        longest = sum(c.total_uncompressed_size * -(-c.num_values // max(1, rows)) for c in repeating)
        check_unpacked_size(name, size, longest)  # One row's lists, which no batch size can split.
        step = min(max(1, limits.max_unpacked_bytes(size) // max(1, 8 * longest)), 1 << 16)
        found = 0
        for batch in file.iter_batches(step, [group], columns, use_threads=False):
            check_unpacked_size(name, size, unpacked + (found := found + batch.nbytes))
            yield batch
        unpacked += max(stated, found)


def video_column(file: Any, shown: str, wanted: Any = None) -> str | None:
    """The column of videos: `wanted`, or else the one with a likely name. None in a table of paths."""
    for name in likely_videos(file.schema_arrow, wanted):
        if _has_bytes(file, name):
            return name
    for field in file.schema_arrow:
        is_named = field.name == wanted if wanted else re.search("(?i)video|clip", field.name)
        if (
            is_named
            and "list" in str(field.type)
            and holds_bytes(field.type)
            and _has_bytes(file, field.name)
        ):
            raise DatasetError(
                f"{shown}: `{field.name}` holds a list of videos in each row, but an example can have only "
                "one; write the dataset with a row for each video"
            )
    return None


def _has_bytes(file: Any, column: str) -> bool:
    """False where statistics show all of a column's bytes to be null, as when it only names files."""
    footer = file.metadata
    leaves = [at for at in range(footer.num_columns) if _is_bytes_of(footer.schema.column(at), column)]
    chunks = [footer.row_group(group).column(at) for group in range(file.num_row_groups) for at in leaves]
    counted = [c for c in chunks if c.statistics is not None and c.statistics.has_null_count]
    return bool(sum(c.statistics.null_count for c in counted) < sum(c.num_values for c in chunks))


def _is_bytes_of(leaf: Any, column: str) -> bool:
    is_bytes = leaf.physical_type == "BYTE_ARRAY" and leaf.logical_type.type == "NONE"
    return bool(is_bytes and f"{leaf.path}.".startswith(f"{column}."))


def scan_parquet(reader: Reader, wanted: Any = None) -> list[Member]:
    """A member for each row, with the other columns as its extras. No video is read, so none has a size."""
    with opened(reader) as file:
        if not file.metadata.num_rows:
            return []
        if (column := video_column(file, reader.name, wanted)) is None:
            raise DatasetError(
                f'{reader.name}: no column holds videos; name the video column, as in columns={{"path": '
                '"video"}'
            )
        schema, heavy = file.schema_arrow, byte_columns(file.schema_arrow)
        has_names = heavy[column] != column and "path" in schema.field(column).type.names
        check_video_count(reader.name, reader.size, count := _starts(file.metadata)[-1])
        light = [*(f.name for f in schema if not holds_bytes(f.type)), *[f"{column}.path"] * has_names]
        batches = list(read_limited(file, reader.name, reader.size, light)) if light else []
        # Python's copies of the columns, and their JSON, take several times the room.
        check_unpacked_size(reader.name, reader.size, 4 * sum(batch.nbytes for batch in batches))
        rows = [row for batch in batches for row in batch.to_pylist()] or [{} for _ in range(count)]
        largest = max(
            _chunk(file.metadata, g, heavy[column]).total_compressed_size for g in range(file.num_row_groups)
        )
    if largest > _LARGE_GROUP_BYTES:
        warn(
            f"{reader.name}: reading one clip fetches its whole row group, of up to {largest >> 20:,} MiB; "
            "`clippipes prepare --copy` repacks the videos so that they are read by range"
        )
    members = []
    for at, row in enumerate(rows):
        name = ((row.pop(column, None) or {}).get("path") or "").rpartition("/")[2]
        name = f"{at}-{name}" if is_video(name) else f"{at}.mp4"
        extras = json.loads(json.dumps(row, default=str))
        members.append(Member(name, None, 0, f"{PARQUET_ENTRY}{at}:{heavy[column]}", None, extras))
    return members


def read_entry(storage: Storage, file: Location, entry: str, start: int, end: int) -> bytes:
    """Bytes [start, end) of a row's video. Parquet gives no less than its column of the row group."""
    key, (row, _, leaf) = (storage.token, file), entry.removeprefix(PARQUET_ENTRY).partition(":")
    reader = Reader.at(storage, file)

    def read_footer() -> Any:
        with opened(reader) as shard:
            return shard.metadata

    def read_group(footer: Any, group: int) -> Any:
        with opened(reader, footer) as shard:
            batches = read_limited(shard, reader.name, reader.size, [leaf], [group])
            return pa.Table.from_batches(list(batches)).flatten().column(0)

    def read_video() -> bytes:
        footer = _footers.get().get(key, read_footer)
        starts = _starts(footer)
        group = bisect_right(starts, int(row)) - 1
        is_large = _chunk(footer, group, leaf).total_uncompressed_size > _LARGE_GROUP_BYTES
        with _one_large_group.get() if is_large else nullcontext():
            videos = _groups.get().get((key, leaf, group), lambda: read_group(footer, group))
            return videos[int(row) - starts[group]].as_py() or b""

    return _videos.get().get((key, entry), read_video)[start:end]


def leaf_of(entry: str) -> str:
    return entry.split(":", 2)[2]


def _starts(footer: Any) -> list[int]:
    return [0, *accumulate(footer.row_group(group).num_rows for group in range(footer.num_row_groups))]


def _chunk(footer: Any, group: int, leaf: str) -> Any:
    chunks = map(footer.row_group(group).column, range(footer.num_columns))
    return next(chunk for chunk in chunks if chunk.path_in_schema == leaf)
