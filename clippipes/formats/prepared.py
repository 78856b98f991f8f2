"""The files that describe a prepared dataset: `clippipes.json` and `labels.parquet`."""

import json
from dataclasses import dataclass
from itertools import groupby
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from clippipes import limits
from clippipes.containers.parquet import parquet
from clippipes.errors import DatasetError, MissingFileError
from clippipes.storage import urls
from clippipes.storage.store import Storage

PREPARED_VERSION = 2
"""Version 2 adds examples of several files. A dataset without any is written as version 1."""


MARKER, LABELS, INDEX = "clippipes.json", "labels.parquet", "index.parquet"
LEROBOT = "lerobot"
"""The `format` of a dataset that has LeRobot's own files in place of labels and an index."""


_LABEL_COLUMNS = {
    "name": pa.string(),
    "file": pa.string(),
    "label": pa.int64(),
    "labels": pa.list_(pa.int64()),
    "start_seconds": pa.float64(),
    "end_seconds": pa.float64(),
    "start_frame": pa.int64(),
    "end_frame": pa.int64(),
    "place": pa.int64(),
    "stream": pa.string(),
    "by_frame": pa.bool_(),
    "extras": None,  # A struct of any columns.
}


_CLASSES_KEY, _SPLITS_KEY = b"clippipes.classes", b"clippipes.splits"


@dataclass(frozen=True)
class Marker:
    """The content of `clippipes.json`."""

    settings: dict[str, Any]
    classes: list[str] | None
    version: int = 1

    def encoded(self) -> bytes:
        content = {"settings": self.settings, "classes": self.classes, "version": self.version}
        return json.dumps(content, indent=2, default=int).encode() + b"\n"


def read_marker(storage: Storage, root: str) -> Marker | None:
    url = urls.join(root, MARKER)
    try:
        content = json.loads(storage.read_all(url))
        if (version := content["version"]) <= PREPARED_VERSION:
            classes = None if content["classes"] is None else [name + "" for name in content["classes"]]
            return Marker(dict(content["settings"]), classes, version)
    except MissingFileError:
        return None
    except (ValueError, TypeError, KeyError, RecursionError):
        raise _damaged(url) from None
    raise DatasetError(
        f"{url}: this dataset has format version {version}, and this clippipes reads up to "
        f"{PREPARED_VERSION}; upgrade clippipes"
    )


def encoded_labels(table: pa.Table, classes: list[str] | None) -> bytes:
    """The content of `labels.parquet`. It repeats the classes, so that it never meets another run's.

    The splits that were prepared together are runs of `[name, rows]`, which earlier releases pass over.
    """
    splits = table["split"].to_pylist() if "split" in table.column_names else [None] * len(table)
    runs = json.dumps([[name, len(list(run))] for name, run in groupby(splits)])
    table = table.select([name for name in _LABEL_COLUMNS if name in table.column_names])
    if "extras" in table.column_names:
        extras = table["extras"].combine_chunks()
        stored = pa.StructArray.from_arrays(list(map(_storable, extras.flatten())), extras.type.names)
        table = table.set_column(table.column_names.index("extras"), "extras", stored)
    return _parquet(table.replace_schema_metadata({_CLASSES_KEY: json.dumps(classes), _SPLITS_KEY: runs}))


def _storable(values: pa.Array) -> pa.Array:
    try:
        _parquet(pa.table({"values": values[:1]}))
    except pa.ArrowException:  # Parquet has no place for an empty object.
        return pa.array([json.dumps(value, default=str) for value in values.to_pylist()], pa.string())
    return values


def _parquet(table: pa.Table) -> bytes:
    sink = pa.BufferOutputStream()
    parquet().write_table(table, sink, compression="zstd", write_page_checksum=True)
    return bytes(sink.getvalue())


def read_labels(storage: Storage, root: str, marker: Marker) -> pa.Table:
    if marker.settings.get("format") == LEROBOT:
        raise DatasetError(f"{root} is a LeRobot dataset; pass it to cp.recipes.lerobot or cp.LeRobot")
    url = urls.join(root, LABELS)
    unfinished = DatasetError(
        f"{root}: `clippipes prepare` has not finished here; run it again, and it will carry on"
    )
    try:
        content = pa.BufferReader(storage.read_all(url))
    except MissingFileError:
        raise unfinished from None
    try:
        file = parquet().ParquetFile(content, page_checksum_verification=True)
        groups = map(file.metadata.row_group, range(file.num_row_groups))
        # Numbered names can take less than a byte each.
        if sum(g.total_byte_size + 64 * g.num_rows for g in groups) > limits.max_unpacked_bytes(
            10 * content.size()
        ):
            raise ValueError("it expands too far")
        table = file.read(use_threads=False)
        table.validate(full=True)
        classes = json.loads((table.schema.metadata or {})[_CLASSES_KEY])
        runs = json.loads(table.schema.metadata.get(_SPLITS_KEY, "null"))
        columns = {
            name: table[name].cast(_LABEL_COLUMNS[name] or table[name].type) for name in table.column_names
        }
        table = pa.table({name: columns[name] for name in _LABEL_COLUMNS if name in columns}).combine_chunks()
        if runs is not None:
            splits = [pa.repeat(pa.scalar(name, pa.string()), min(rows, len(table))) for name, rows in runs]
            table = table.append_column("split", pa.concat_arrays(splits))
        sound = not (table["name"].null_count or table["label"].null_count) and table.num_rows
        sound = sound and all(-1 <= label < len(classes or ()) for label in used_labels(table))
    except (pa.ArrowException, OSError, ValueError, KeyError, TypeError, MemoryError):
        sound = False
    if not sound:
        raise _damaged(url)
    if classes != marker.classes:
        raise unfinished
    return table


def used_labels(table: pa.Table) -> list[int]:
    values = pc.list_flatten(table["labels"]) if "labels" in table.column_names else table["label"]
    return list(values.unique().to_pylist())


def _damaged(url: str) -> DatasetError:
    return DatasetError(f"{url}: damaged or changed since `clippipes prepare` wrote it; copy it again")
