"""Tables with a path and a label column, and optionally times, splits, folds and anything else."""

import re
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from clippipes.containers.members import LABEL_NAMES, is_video
from clippipes.errors import DatasetError, UsageError
from clippipes.labels.extras import extras_column
from clippipes.labels.numbering import label_cell
from clippipes.labels.readers.path_list import video_rows
from clippipes.labels.roles import ONWARDS, Columns, shown
from clippipes.labels.rows import Notes, Query, Rows, examples, refuse_split_and_fold, split_name, strings
from clippipes.labels.segments import bounding_columns, segments
from clippipes.labels.spelling import spelling
from clippipes.labels.table import PATH_NAMES, Table

_PARTS = {"split": ("split", "subset", "set", "partition"), "fold": ("fold",)}


def read_columns(table: Table, query: Query, notes: Notes) -> Rows:
    given, path = query.columns, path_column(table, query.columns)
    table.filled(path)
    if (real := video_rows(table.text(path), table.where, notes)) is not None:
        table = table.take(real)
    bounds = bounding_columns(table, path, given, notes)
    taken = [path, *bounds.values(), *(table.given(role, given.get(role)) for role in _PARTS)]
    labels = _label_columns(table.without(*taken) if "label" not in given else table, given)
    others = table.others(path, *labels, *bounds.values())
    if "label" not in given:
        _doubt_label(table, labels, [name for name in others if name not in taken], query, notes)
    cells, classes = label_cells(table, labels)
    rows = Rows(
        table.url,
        table.text(path),
        cells,
        table.where,
        segments(table, bounds) | extras_column(others),
        wanted=choose_rows(table, query),
        classes=classes,
        plural=bool(labels) and labels[0].lower().endswith(("ls", "es", "ds", "ts", "gs")),
        taken={"path": path, "label": labels if len(labels) > 1 else next(iter(labels), None), **bounds}
        | {role: column for role in _PARTS if (column := _part_column(table, role, given))},
    )
    # Files may be named by an id and not by a URL, and ActivityNet's have `v_` before the id.
    if "path" not in given and (by_name := table.find(*PATH_NAMES)) not in (None, path):
        again = replace(query, columns={**given, "path": by_name})
        return replace(rows, other_reading=lambda: read_columns(table, again, Notes()))
    return replace(
        rows, other_reading=lambda: replace(rows, keys=pc.binary_join_element_wise("v_", rows.keys, ""))
    )


def path_column(table: Table, given: Columns) -> str:
    path = table.given("path", given.get("path")) or video_column(table) or table.need(*PATH_NAMES)
    if pa.types.is_nested(kind := table.columns[path].type) or "binary" in str(kind):
        raise DatasetError(
            f"{table.url}: `{path}` holds no paths. If it holds videos, pass the file as the source; "
            f"otherwise name the paths, as in {shown(given, path='...')}"
        )
    return path


def label_cells(table: Table, columns: list[str]) -> tuple[pa.Array, list[str] | None]:
    """Each row's labels as text, and the class names where the table has them."""
    if len(columns) > 1:
        rows = zip(*(table.text(column).to_pylist() for column in columns), strict=True)
        return strings([label_cell(row) for row in rows]), None
    column = next(iter(columns), None)
    if column is not None and (names := table.class_names.get(column)) is not None:
        return strings(
            [label_cell(_named(value, names)) for value in table.columns[column].to_pylist()]
        ), names
    cells = table.text(column)
    if (row := pc.index(pc.match_substring_regex(cells, r"""^(\[")?\{\\?["']"""), True).as_py()) >= 0:
        raise DatasetError(
            f"{table.where(row)}: `{column}` is an object, where a label is a number, a name or a list of "
            f"them; pass {shown(label=None)} to get it as it is, or name another column"
        )
    return cells, None


def _named(value: Any, names: list[str]) -> Any:
    if isinstance(value, list):
        return [_named(item, names) for item in value]
    return None if value == -1 else names[value] if value in range(len(names)) else value


def _label_columns(table: Table, given: Columns) -> list[str]:
    label = given.get("label", table.find(*LABEL_NAMES))
    if isinstance(label, str) and (onwards := ONWARDS.fullmatch(label)):
        label = range(int(onwards[1]), max(len(table.columns), int(onwards[1]) + 1))
    parts = [] if label is None else [label] if isinstance(label, str | int) else label
    return [str(table.given("label", part)) for part in parts]


def _doubt_label(table: Table, labels: list[str], others: list[str], query: Query, notes: Notes) -> None:
    if not labels and (
        unused := [name for name in others if spelling(name) not in (*_PARTS, "subset", "captions")]
    ):
        likeliest = next((name for name in unused if re.search(r"(?i)label|class", name)), None)
        notes.add(
            f"{table.url}: no column is called `label` among {examples(unused)}; pass "
            f"{shown(query.columns, label=likeliest)}, or name the one that is the label"
        )
    number = table.without(*labels).find("label_id", "class_id", "label_index", "class_index", "label_idx")
    if labels and number and query.classes is None:
        pairs = pa.table({"name": table.text(labels[0]), "number": table.text(number)}).drop_null()
        stated = sorted(
            tuple(pair.values()) for pair in pairs.group_by(["name", "number"]).aggregate([]).to_pylist()
        )
        if any(text != str(at) and text != name for at, (name, text) in enumerate(stated)):
            notes.add(
                f"{table.url}: the labels come from `{labels[0]}`, and `{number}` has other numbers; "
                "choose with "
                f"{shown(query.columns, label=labels[0])} or {shown(query.columns, label=number)}"
            )


def _part_column(table: Table, role: str, given: Columns) -> str | None:
    return table.given(role, given[role]) if role in given else table.find(*_PARTS[role])


def video_column(table: Table) -> str | None:
    """The column whose first cells are mostly names of videos; of several, the likeliest by name."""
    found = {}
    for name, values in table.without(table.find("videoid") and "contentUrl").columns.items():  # WebVid's.
        cells = values[:9].drop_null().to_pylist() if pa.types.is_string(values.type) else []
        if cells and 2 * sum(map(is_video, cells)) >= len(cells):
            found[name] = values
    likeliest = replace(table, columns=found).find(*PATH_NAMES)
    # A column with a path's name stands even without suffixes: another may name the uncut originals.
    return likeliest or (None if not found or table.find(*PATH_NAMES[:7]) else next(iter(found)))


def choose_rows(table: Table, query: Query) -> NDArray[np.bool_] | None:
    """The rows whose `split` and `fold` columns hold what was asked for."""
    split, fold = (_part_column(table, role, query.columns) for role in _PARTS)
    refuse_split_and_fold(table.url, None if split else query.split, None if fold else query.fold)
    wanted = None
    for name, column, value in (("split", split, query.split), ("fold", fold, query.fold)):
        if column is None or value is None:
            continue
        cells = table.filled(column)
        present = cells.unique().to_pylist()
        same = [cell for cell in present if split_name(cell.removesuffix(".0")) == split_name(str(value))]
        if not same:
            raise UsageError(f"{name}={value!r} is not in {table.url}; pass one of {examples(present, 8)}")
        if len({cell.lower() for cell in same}) > 1 and value in same:  # Both `dev` and `val`, say.
            same = [cell for cell in same if cell.lower() == str(value).lower()]
        chosen = pc.is_in(cells, pa.array(same)).to_numpy(zero_copy_only=False)
        wanted = chosen if wanted is None else wanted & chosen
    return wanted
