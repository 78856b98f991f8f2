"""Examples with several files: named streams in step, or lists of separate videos.

From here on they have a row for each file, so that paths are resolved, matched, indexed and prepared as
those of any other example are. The column `place` counts an example's files from 0. An empty list has one
row with the place -1, which repeats another row's file and is never read.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from clippipes.errors import DatasetError
from clippipes.labels.cells import first_values, holds_lists, parsed, parsed_blocks
from clippipes.labels.roles import Columns, Unsettled
from clippipes.labels.rows import Rows, examples, strings
from clippipes.labels.segments import WHOLE, segments
from clippipes.labels.table import Table

Ints = NDArray[np.int64]
Flags = NDArray[np.bool_]

PLACE = "place"
_PATHS = pa.list_(pa.string())


def as_paths(table: Table, column: str, *, as_list: bool = False) -> pa.Array:
    """A column of paths as text, or as lists of text if any cell is a list."""
    values = table.columns[column]
    is_text = pa.types.is_string(values.type)
    if is_text and not as_list:
        bracketed = values.filter(pc.starts_with(values, "["))
        as_list = any(type(parsed(cell)) is list for cell in bracketed[:1000].to_pylist())
    items = [c[0] for c in first_values(values) if type(c) is list and c]
    has_lists = (as_list or holds_lists(values)) and all(isinstance(item, str) for item in items)
    if not has_lists or pa.types.is_struct(values.type) or "binary" in str(values.type):
        if pa.types.is_nested(values.type) or "binary" in str(values.type):
            raise Unsettled(
                f"{table.url}: `{column}` holds no paths. If it holds videos, pass the file as the source"
            )
        return table.filled(column)
    lists = []
    for first, cells in parsed_blocks(values):
        for row, cell in enumerate(cells, first):
            paths = cell if type(cell) is list else [] if cell in (None, "") else [str(cell)]
            if not all(isinstance(path, str) and path.strip() for path in paths):
                raise DatasetError(
                    f"{table.where(row)}: `{column}` has {examples([cell])}; give each of its videos a path"
                )
            lists.append([path.strip() for path in paths])
    return pa.array(lists, _PATHS)


def one_each(table: Table, column: str) -> pa.Array | None:
    """Each row's path, unless some rows have a list of several or none."""
    values = table.columns[column]
    if values.type != _PATHS:
        return values
    return values.flatten() if pc.all(pc.equal(pc.list_value_length(values), 1)).as_py() else None


def of_stream(given: Columns, name: str) -> Columns:
    """`given` with that stream's column for each role that has one for each stream."""
    return {role: own.get(name) if isinstance(own, Mapping) else own for role, own in given.items()}


def stream_rows(rows: Rows, table: Table, given: Columns) -> Rows:
    """`rows` are those of the first stream. A bound that is given once stays with that stream alone."""
    paths: Any = given["path"]
    apart = {role: own for role, own in given.items() if isinstance(own, Mapping) and role != "path"}
    keys: list[pa.Array] = []
    bounds: list[dict[str, pa.Array]] = []
    for name, column in paths.items():
        if (own := one_each(table, column)) is None:
            raise DatasetError(
                f"{table.url}: `{column}` has lists of videos; a stream needs exactly one video in each row"
            )
        keys.append(own)
        own_bounds = rows.columns if not bounds else segments(table, dict(of_stream(apart, name)))
        bounds.append({key: cells for key, cells in own_bounds.items() if key not in ("extras", "stated")})
    if start := next((role for role in ("start", "start_frame") if role in apart), None):
        key, kind = ("start_seconds", pa.float64()) if start == "start" else (start, pa.int64())
        for name, own_bounds in zip(paths, bounds, strict=True):
            starts = own_bounds.get(key, pa.nulls(len(table), kind))
            if (column := apart[start].get(name)) is not None and starts.null_count:
                where = table.where(pc.index(starts.is_null(), True).as_py())
                raise DatasetError(
                    f"{where}: `{column}` is empty; give the start of `{name}`, even if it is 0"
                )
            own_bounds[key] = starts.fill_null(0)
    kinds = {key: cells.type for own_bounds in bounds for key, cells in own_bounds.items()}
    example, place = np.divmod(np.arange(len(table) * len(paths)), len(paths))

    def interleaved(arrays: list[pa.Array]) -> pa.Array:
        return pa.concat_arrays(arrays).take(place * len(table) + example)

    columns = {
        key: interleaved([own.get(key, pa.nulls(len(table), kind)) for own in bounds])
        for key, kind in kinds.items()
    }
    columns["stream"] = strings(list(paths)).take(place)
    return _by_file(rows, interleaved(keys), example, place, columns)


def list_rows(rows: Rows, table: Table, columns: list[str]) -> Rows:
    """An example's videos are those of all the `columns`, in turn."""
    if "stated" in rows.columns:
        raise DatasetError(
            f"{table.url}: one size cannot apply to the list of videos in `{columns[0]}`; leave the size, "
            "rate and length out of columns="
        )
    if set(rows.columns) - {"extras"}:
        problem = f"{table.url}: a segment cannot apply to the list of videos in `{columns[0]}`"
        raise Unsettled(problem, {"each file should be used whole": {**WHOLE, "span": None}})
    lists = [table.columns[column] for column in columns]
    owners = np.concatenate([pc.list_parent_indices(values) for values in lists])
    if not len(owners):
        raise DatasetError(f"{table.url}: no row has a video in `{columns[0]}`; check the file")
    empty = np.setdiff1d(np.arange(len(table)), owners)
    order = np.argsort(example := np.concatenate([owners, empty]), kind="stable")
    example, is_real = example[order], order < len(owners)
    place = np.where(is_real, np.arange(len(example)) - np.searchsorted(example, example), -1)
    keys = pa.concat_arrays([values.flatten() for values in lists]).take(np.where(is_real, order, 0))
    return _by_file(rows, keys, example, place, {})


def _by_file(rows: Rows, keys: pa.Array, example: Ints, place: Ints, own: dict[str, pa.Array]) -> Rows:
    where = rows.where
    columns = {name: values.take(example) for name, values in rows.columns.items() if name not in own}
    return replace(
        rows,
        keys=keys,
        labels=rows.labels.take(example),
        where=lambda row: where(int(example[row])),
        columns=columns | own | {PLACE: pa.array(place, pa.int64())},
        wanted=None if rows.wanted is None else rows.wanted[example],
    )


def places_of(columns: pa.Table | Mapping[str, pa.Array]) -> Ints | None:
    """None where each example has one file."""
    names = columns.column_names if isinstance(columns, pa.Table) else columns
    return np.asarray(columns[PLACE]) if PLACE in names else None


def first_rows(place: Ints) -> Ints:
    """For each row, the first row of its example."""
    return np.arange(len(place)) - np.maximum(place, 0)


def whole_examples(place: Ints | None, is_sound: Flags) -> Flags:
    """The rows of the examples whose files are all sound."""
    if place is None:
        return is_sound
    first = first_rows(place)
    return ~np.isin(first, first[~is_sound & (place >= 0)])


def file_rows(place: Ints | None, keep: Flags) -> Ints:
    """The row whose file each row is to have: its own, or for an empty list one that is kept."""
    rows = np.arange(len(keep))
    return rows if place is None else np.where(place < 0, np.argmax(keep & (place >= 0)), rows)


def linked(files: Ints, place: Ints) -> Ints:
    """One of its files for each example, the same for all that share a file, even through others."""
    parents: dict[int, int] = {}

    def root(file: int) -> int:
        while (parent := parents.get(file, file)) != file:
            parents[file] = parents.get(parent, parent)
            file = parents[file]
        return file

    for first, other in zip(
        files[first_rows(place)][place > 0].tolist(), files[place > 0].tolist(), strict=True
    ):
        low, high = sorted((root(first), root(other)))
        parents[high] = low
    return np.where(place[place <= 0] < 0, 0, [*map(root, files[place <= 0].tolist())])
