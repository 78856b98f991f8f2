"""Give the columns of any table their roles: path, label, segment, split and fold."""

import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from clippipes.containers.members import LABEL_NAMES, is_video
from clippipes.errors import DatasetError, UsageError
from clippipes.labels.advice import advised, may_be_label
from clippipes.labels.bounds import TIME_NAME, bounding_columns
from clippipes.labels.cells import extras_column, parsed
from clippipes.labels.flatten import with_fields
from clippipes.labels.numbering import label_cell
from clippipes.labels.path_list import video_rows
from clippipes.labels.roles import (
    CAPTION_NAMES,
    FILE_NAMES,
    INFO_ROLES,
    PATH_NAMES,
    Choices,
    Columns,
    Unsettled,
    by_position,
    column_parts,
    named,
)
from clippipes.labels.rows import Notes, Query, Rows, examples, strings
from clippipes.labels.segments import in_segments, segments
from clippipes.labels.several import as_paths, list_rows, of_stream, one_each, stream_rows
from clippipes.labels.spelling import spelling
from clippipes.labels.splits import (
    ALL,
    SPLIT_COLUMNS,
    is_split,
    matching,
    refuse_mixed_splits,
    refuse_split_and_fold,
)
from clippipes.labels.stated import stated_column
from clippipes.labels.table import Table

NUMBER_NAMES = ("label_id", "class_id", "label_index", "class_index", "label_idx", "class_idx")
"""What a column of class numbers may be called, beside one of their names."""

_PARTS = {"split": SPLIT_COLUMNS, "fold": ("fold",)}
_PLURAL = re.compile(r"(?i)(?<!cl)(?<![sui])s$|\*")  # Not `cls`, `class` or `status`.
_NESTED = r"""^(\["?)?\{\\?["']|^\[\s*"?[\[(][^a-z]"""
"""An object or a list of lists, as `Table.text` has it."""

Advise = Callable[[Unsettled], DatasetError]


def adviser(table: Table, query: Query) -> Advise:
    return partial(advised, table.sample(200), query, assign_roles)


def assign_roles(table: Table, query: Query, notes: Notes) -> Rows:
    advise = (lambda error: error) if query.is_trial else adviser(table, query)
    try:
        return _assigned(table, query, notes, advise)
    except Unsettled as error:
        raise advise(error) from None


def _assigned(source: Table, query: Query, notes: Notes, advise: Advise) -> Rows:
    table, every = with_fields(source, {**query.columns, **query.implied})
    table, paths = with_paths(table, every)
    path, streams = paths[0], every["path"] if isinstance(every.get("path"), Mapping) else None
    given = of_stream(every, next(iter(streams))) if isinstance(streams, Mapping) else every
    # Lists of one path each, as in a chat, are those paths.
    keys = None if streams or isinstance(every.get("path"), list) else one_each(table, path)
    if keys is not None:
        table = replace(table, columns=table.columns | {path: keys})
        if (real := video_rows(keys, table.where, notes)) is not None:
            table = table.take(real)
    # The other streams' columns are neither extras nor candidates for a role.
    theirs = [name for name in named(every) if name not in named(given)] + paths[1:]
    theirs = [name for name in theirs if name != path]
    stated = bounding_columns(table.without(*theirs), path, given, notes)
    table, bounds = in_segments(table, stated, notes)
    parts = {role: column for role in _PARTS if (column := _part_column(table, role, given))}
    label = given.get("label", table.without(path, *bounds.values(), *parts.values()).find(*LABEL_NAMES))
    labels = [label] if isinstance(label, str) else list(map(str, label)) if isinstance(label, list) else []
    others = table.others(*paths, *theirs, *labels, *bounds.values())
    if "label" not in given and labels:
        refuse_two_numberings(table, labels[0], query)
    elif "label" not in given and not by_position(query.columns) and not query.is_trial:
        _note_no_label(table, list(others), any(stated.values()), advise, notes)
    cells, classes = label_cells(table, labels)
    times = segments(table, bounds)
    rows = Rows(
        table.url,
        table.columns[path],
        cells,
        table.where,
        times | stated_column(table, given, times, notes) | extras_column(others),
        wanted=choose_rows(table, replace(query, columns=given)),
        classes=classes,
        plural=isinstance(label, list) or bool(_PLURAL.search(str(label))),
        taken={
            "path": every.get("path") or path,
            "label": labels if len(labels) > 1 else next(iter(labels), None),
            **stated,
            **parts,
            **{role: given[role] for role in INFO_ROLES if given.get(role)},
        },
        advise=advise,
    )
    if keys is None:
        return stream_rows(rows, table, every) if streams else list_rows(rows, table, paths)
    # Files may be named by an id and not by a URL, and ActivityNet's may have `v_` before the id.
    if "path" not in given and (by_name := table.find(*PATH_NAMES)) not in (None, path):
        again = replace(query, implied={**query.implied, "path": by_name})
        return replace(rows, other_reading=lambda: assign_roles(source, again, Notes()))
    has_prefix = rows.keys[0].as_py().startswith("v_")
    respelled = partial(
        pc.replace_substring_regex, rows.keys, *(("^v_", "") if has_prefix else ("^(.)", r"v_\1"))
    )
    return replace(rows, other_reading=lambda: replace(rows, keys=respelled()))


def _note_no_label(table: Table, others: list[str], has_segments: bool, advise: Advise, notes: Notes) -> None:
    unused = [name for name in others if spelling(name) not in (*_PARTS, "subset", "captions")]
    likely = [
        name for name in unused if re.search(r"(?i)label|class|gloss", name) and may_be_label(table, name)
    ]
    if likely or (unused and not (has_segments and table.find(*CAPTION_NAMES))):
        choices = {f"`{name}` is the label": {"label": name} for name in likely}
        problem = f"{table.url}: no column is called `label` (the unused columns are {examples(unused)})"
        notes.add(str(advise(Unsettled(problem, {**choices, "there is no label": {"label": None}}))))


def with_paths(table: Table, given: Columns) -> tuple[Table, list[str]]:
    """The columns of paths, and `table` with each as text, or as lists of it."""
    paths = [str(part) for part in column_parts({"path": given.get("path")})] or [_path_column(table)]
    columns = {path: as_paths(table, path, as_list=isinstance(given.get("path"), list)) for path in paths}
    return replace(table, columns=table.columns | columns), paths


def _path_column(table: Table) -> str:
    path = video_column(table) or table.find(*PATH_NAMES)
    if path is None:
        raise Unsettled(f"{table.url}: no column is called `path`, and no column holds video file names")
    inner = next((name for name in table.columns if name.endswith(f".{path}")), None)
    if inner and names_videos(table, inner):
        choices = {f"the examples are those of `{name}`": {"path": name} for name in (inner, path)}
        raise Unsettled(f"{table.url}: both `{inner}` and `{path}` name videos", choices)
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
    if (row := pc.index(pc.match_substring_regex(cells, _NESTED), True).as_py()) >= 0:
        cell = parsed(table.columns[str(column)][row].as_py())
        item = cell[0] if isinstance(cell, list) and cell else cell
        raise Unsettled(
            f"{table.where(row)}: `{column}` holds {'an object' if isinstance(item, dict) else 'lists'}, "
            "where a label is a number, a name or a list of them",
            {
                **_labels_within(str(column), item),
                "the column should be passed through unchanged": {"label": None},
            },
        )
    return cells, None


def _labels_within(column: str, item: Any) -> Choices:
    if isinstance(item, dict):
        keys = [key for key in map(str, item) if not TIME_NAME.search(key)]
        return {f"`{key}` is the label": {"label": f"{column}.{key}"} for key in keys[:2]}
    roles = {role: f"{column}.*.{at}" for at, role in enumerate(("label", "start", "end"))}
    return {"each list is a class, a start and an end in seconds": roles}


def _named(value: Any, names: list[str]) -> Any:
    if isinstance(value, list):
        return [_named(item, names) for item in value]
    return None if value == -1 else names[value] if value in range(len(names)) else value


def refuse_two_numberings(table: Table, label: str, query: Query) -> None:
    number = table.without(label).find(*NUMBER_NAMES)
    if number and query.classes is None and not query.is_shard:
        pairs = pa.table({"name": table.text(label), "number": table.text(number)}).drop_null()
        stated = sorted(
            tuple(pair.values()) for pair in pairs.group_by(["name", "number"]).aggregate([]).to_pylist()
        )
        if any(text.removesuffix(".0") not in (str(at), name) for at, (name, text) in enumerate(stated)):
            raise Unsettled(
                f"{table.url}: `{label}` and `{number}` number the classes differently",
                {f"the labels should come from `{name}`": {"label": name} for name in (label, number)},
            )


def _part_column(table: Table, role: str, given: Columns) -> str | None:
    return table.given(role, given[role]) if role in given else table.find(*_PARTS[role])


def video_column(table: Table) -> str | None:
    """The column whose first cells are mostly names of videos; of several, the likeliest by name."""
    found = {}
    for name, values in table.without(table.find("videoid") and "contentUrl").columns.items():  # WebVid's.
        if pa.types.is_nested(values.type) and spelling(name) not in map(spelling, PATH_NAMES):
            continue
        cells = [
            c[0] if type(c) is list and c else c for c in map(parsed, values[:9].drop_null().to_pylist())
        ]
        if cells and 2 * sum(isinstance(cell, str) and is_video(cell) for cell in cells) >= len(cells):
            found[name] = values
    likeliest = replace(table, columns=found).find(*PATH_NAMES)
    # A column with a path's name stands even without suffixes: another may name the uncut originals.
    return likeliest or (None if not found or table.find(*FILE_NAMES) else next(iter(found)))


def names_videos(table: Table, column: str) -> bool:
    return bool(video_column(replace(table, columns={column: table.columns[column]})))


def is_split_by_column(table: Table, query: Query) -> bool:
    """Whether a column answers `split`, and not the names of files and folders."""
    return query.split is not None and bool(table.find(*SPLIT_COLUMNS) or query.columns.get("split"))


def choose_rows(table: Table, query: Query) -> NDArray[np.bool_] | None:
    """The rows whose `split` and `fold` columns hold what was asked for."""
    split, fold = (_part_column(table, role, query.columns) for role in _PARTS)
    refuse_split_and_fold(
        table.url, replace(query, split=None if split else query.split, fold=None if fold else query.fold)
    )
    if split and query.needs_one_split:
        refuse_mixed_splits(table.url, table.text(split).unique().to_pylist(), query)
    wanted = None
    for name, column, value in (("split", split, query.split), ("fold", fold, query.fold)):
        if column is None or value is None:
            continue
        present = table.text(column).drop_null().unique().to_pylist()
        same = matching(present, str(value)) or set(present) & {f"{value}.0"}
        is_settled = name == "split" and query.is_split_named and not any(map(is_split, present))
        if not same and (value == ALL or is_settled):
            continue
        cells = table.filled(column)
        if not same:
            raise UsageError(f"{name}={value!r} is not in {table.url}; pass one of {examples(present, 8)}")
        chosen = pc.is_in(cells, pa.array([*same])).to_numpy(zero_copy_only=False)
        wanted = chosen if wanted is None else wanted & chosen
    return wanted
