"""Charades' CSV files: an example for each video with all its actions, or one for each action."""

import json
import math
import re
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from clippipes.errors import DatasetError
from clippipes.labels.class_files import classes_beside
from clippipes.labels.extras import extras_column
from clippipes.labels.readers.columns import choose_rows
from clippipes.labels.rows import Notes, Query, Rows, strings
from clippipes.labels.segments import seconds
from clippipes.labels.table import Table

_CODES = [f"c{number:03d}" for number in range(157)]
_CLASS_FILES = ("Charades_v1_classes.txt",)
_ACTION = re.compile(r"c([0-9]{3})\s+(-?[0-9]+\.?[0-9]*)\s+(-?[0-9]+\.?[0-9]*)")

Action = tuple[str, float, float]


def is_charades(table: Table) -> bool:
    actions = table.find("actions")
    if not actions or not table.find("id"):
        return False
    cells = [cell for cell in table.text(actions)[:1000].to_pylist() if cell]
    return any(map(_ACTION.search, cells)) if cells else bool(table.find("length"))


def read_charades(table: Table, query: Query, notes: Notes) -> Rows:
    actions, classes = _actions(table, query)
    key = table.need("id")
    return Rows(
        table.url,
        table.filled(key),
        strings([json.dumps([name for name, _, _ in found]) for found in actions]),
        table.where,
        extras_column(table.others(key)),
        wanted=choose_rows(table, query),
        classes=classes,
        by_id=True,
        taken={"path": key, "label": table.need("actions")},
    )


def read_charades_segments(table: Table, query: Query, notes: Notes) -> Rows:
    """Segments are cut to the video's `length`. Those with nothing left are reported and left out."""
    actions, classes = _actions(table, query)
    length = table.find("length")
    lengths = seconds(table, length).fill_null(math.inf).to_pylist() if length else [math.inf] * len(actions)
    segments = [
        (row, name, max(start, 0.0), min(end, lengths[row]))
        for row, found in enumerate(actions)
        for name, start, end in found
    ]
    if empty := [row for row, _, start, end in segments if end <= start]:
        notes.add(
            f"{len(empty)} action(s) start after their own end or the video's, and are left out "
            f"(the first is {table.where(empty[0])})"
        )
    segments = [segment for segment in segments if segment[3] > segment[2]]
    if not segments:
        raise DatasetError(f"{table.where(0)}: no row has an action; pass annotation_format='charades'")
    # A video with no segment keeps a row that is not wanted, so that its file is not reported as a stray.
    idle = sorted(set(range(len(actions))) - {segment[0] for segment in segments})
    rows, names, starts, ends = zip(*segments, *((row, None, None, None) for row in idle), strict=True)
    table, key = table.take(np.array(rows)), table.need("id")
    wanted, chosen = np.arange(len(rows)) < len(segments), choose_rows(table, query)
    times = {"start_seconds": pa.array(starts, pa.float64()), "end_seconds": pa.array(ends, pa.float64())}
    return Rows(
        table.url,
        table.filled(key),
        strings(names),
        table.where,
        times | extras_column(table.others(key, table.find("actions"))),
        wanted=wanted if chosen is None else wanted & chosen,
        classes=classes,
        by_id=True,
    )


def _actions(table: Table, query: Query) -> tuple[list[list[Action]], Sequence[str]]:
    """Each row's actions, by the names that the class list uses."""
    if query.classes and all(re.fullmatch(r"c[0-9]{3}", name) for name in query.classes):
        names: Sequence[str] = _CODES
    else:
        names = classes_beside(query.storage, table.url, _CLASS_FILES) or query.classes or _CODES
    rows = []
    for row, cell in enumerate(table.text(table.need("actions")).to_pylist()):
        found = []
        for action in filter(None, map(str.strip, (cell or "").split(";"))):
            match = _ACTION.fullmatch(action)
            if match is None or int(match[1]) >= len(names):
                raise DatasetError(
                    f"{table.where(row)}: {action[:50]!r} is not an action; write a class from c000 to "
                    f"c{len(names) - 1:03d} and two times, as in `c002 11.90 21.20`"
                )
            found.append((names[int(match[1])], float(match[2]), float(match[3])))
        rows.append(found)
    return rows, names
