"""A dataset that is given as Python objects: a list of paths, pairs or dicts, or a table of any library."""

import hashlib
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import pyarrow as pa

from clippipes.containers.members import archive_of
from clippipes.containers.parquet import likely_videos, parquet
from clippipes.errors import DatasetError, UsageError
from clippipes.labels.assign import assign_roles
from clippipes.labels.cells import record_columns
from clippipes.labels.numbering import label_cell
from clippipes.labels.rows import Notes, Query, Rows, strings
from clippipes.labels.table import from_arrow
from clippipes.sources.videos.finding import source_url
from clippipes.storage.derived import derived_file
from clippipes.storage.patterns import common_root, relative_name


def as_arrow(source: Any) -> pa.Table | None:
    """None for a list of paths or pairs. No library is imported: each is known by what it can do."""
    if hasattr(source, "with_format") and hasattr(source, "column_names"):
        if isinstance(source, Mapping) or not hasattr(source, "__len__"):
            raise UsageError(
                "pass one split of a dataset that is not streamed, or the URL of its Parquet files"
            )
        table = source.with_format("arrow")[:]
        return table.replace_schema_metadata(source.features.arrow_schema.metadata)
    if hasattr(source, "columns") and hasattr(source, "__arrow_c_stream__"):
        try:
            return pa.table(source)
        except pa.ArrowException:  # As for `Path` objects.
            source = source.to_dict("records")
    if isinstance(source, list | tuple) and source and all(isinstance(item, Mapping) for item in source):
        plain = [{k: str(v) if isinstance(v, Path) else v for k, v in item.items()} for item in source]
        return pa.table(record_columns(plain))
    return None


def spilled(table: pa.Table, query: Query) -> Path | None:
    """A table that holds the videos themselves, as a Parquet file that workers can read a row at a time."""
    leaves = likely_videos(table.schema, query.columns.get("path")).values()
    if all(table.flatten()[leaf].null_count == len(table) for leaf in leaves):
        return None
    content = hashlib.sha256(table.schema.serialize())
    for batch in table.to_batches(16):
        content.update(batch.serialize())
    options = {"row_group_size": 1, "compression": "none", "use_dictionary": False}
    return derived_file(
        ("table", content.hexdigest()), lambda path: parquet().write_table(table, path, **options)
    )


def table_rows(table: pa.Table, query: Query, notes: Notes) -> tuple[str, Rows]:
    if not len(table):
        raise DatasetError("the source has no rows; pass at least one video")
    rows = assign_roles(from_arrow("the source", table, first_row=0).unnested(query.records), query, notes)
    root, names = _under_root([source_url(path) for path in rows.keys.to_pylist()])
    return root, replace(rows, keys=names)


def listed_rows(source: Any) -> tuple[str, Rows]:
    if isinstance(source, bytes | set | frozenset) or not isinstance(source, Iterable):
        raise UsageError(
            f"the source cannot be a {type(source).__name__}; pass a path or URL, or a list of paths or "
            "(path, label) pairs"
        )
    paths: list[str] = []
    labels = []
    for item in source.items() if isinstance(source, dict) else source:
        path, label = item if isinstance(item, list | tuple) and len(item) == 2 else (item, None)
        if isinstance(label, dict):
            raise UsageError(
                f"source[{len(paths)}] has a dict for a label; pass a number, a name or a list of them"
            )
        paths.append(source_url(path))
        labels.append(label_cell(label))
    if not paths:
        raise DatasetError("the source is an empty list; pass at least one video")
    root, names = _under_root(paths)
    return root, Rows("the source", names, strings(labels), lambda row: f"source[{row}]")


def _under_root(paths: list[str]) -> tuple[str, pa.Array]:
    # An archive is no folder, so its members' names begin with its own.
    root = common_root([archive_of(path) or path for path in paths])
    return root, strings([relative_name(root, path) for path in paths])
