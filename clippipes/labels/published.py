"""Tables whose datasets have rules of their own: Kinetics, Something-Something v2 and Charades."""

import json
import math
import re
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from clippipes.containers.members import LABEL_NAMES
from clippipes.errors import DatasetError
from clippipes.labels.assign import choose_rows, video_column
from clippipes.labels.cells import extras_column
from clippipes.labels.class_files import classes_beside
from clippipes.labels.rows import Notes, Query, Rows, strings
from clippipes.labels.segments import seconds
from clippipes.labels.table import Table

_CODES = [f"c{number:03d}" for number in range(157)]
_SOMETHING_CLASSES = ("labels.json", "something-something-v2-labels.json")
_ACTION = re.compile(r"c([0-9]{3})\s+(-?[0-9]+\.?[0-9]*)\s+(-?[0-9]+\.?[0-9]*)")

Action = tuple[str, float, float]


def is_kinetics(table: Table) -> bool:
    return all(map(table.find, ("youtube_id", "time_start", "time_end"))) and not video_column(table)


def read_kinetics(table: Table, query: Query, notes: Notes) -> Rows:
    """The times only name a file: they count from the start of the uncut video, so they make no segment."""
    ids = table.filled(table.need("youtube_id"))
    label = table.given("label", query.columns.get("label", table.find(*LABEL_NAMES)))
    start, end = (_stamp(table, table.need(name)) for name in ("time_start", "time_end"))
    return Rows(
        table.url,
        pc.binary_join_element_wise(ids, start, end, "_"),
        table.text(label),
        table.where,
        extras_column(table.others(label)),
        wanted=choose_rows(table, query),
        by_id=True,
        short_keys=ids,
        taken={"path": table.need("youtube_id"), "label": label},
    )


def _stamp(table: Table, column: str) -> pa.Array:
    times = seconds(table, column)
    sound = pc.and_(pc.greater_equal(times, 0), pc.less(times, 1e9)).fill_null(False)
    if (row := pc.index(sound, False).as_py()) >= 0:
        raise DatasetError(f"{table.where(row)}: `{column}` is not a time; write whole seconds")
    return pc.utf8_lpad(pc.floor(times).cast(pa.int64()).cast(pa.string()), 6, "0")


def is_something(table: Table) -> bool:
    only_ids = len(table.columns) == 1 and re.search(r"\.json(\?|$)", table.url) is not None
    return bool(table.find("id") and (table.find("template") or only_ids) and not video_column(table))


def read_something(table: Table, query: Query, notes: Notes) -> Rows:
    """The class is `template` without its brackets. `label` is a sentence, and travels as `caption`."""
    key, template, caption = table.need("id"), table.find("template"), table.find("label")
    classes = query.classes or classes_beside(query.storage, table.url, _SOMETHING_CLASSES)
    if classes is None and template is not None:
        raise DatasetError(
            f"{table.url}: there is no labels.json beside it to number the classes; pass that file, or the "
            "templates without their brackets, as classes="
        )
    others: dict[str, pa.Array] = table.others(key, template, caption)
    return Rows(
        table.url,
        table.filled(key),
        pc.replace_substring_regex(table.text(template), r"[\[\]]", ""),
        table.where,
        extras_column(others | ({"caption": table.text(caption)} if caption else {})),
        wanted=choose_rows(table, query),
        classes=classes,
        names_only=True,
        by_id=True,
        taken={"path": key, "label": template},
    )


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
        names = (
            classes_beside(query.storage, table.url, ["Charades_v1_classes.txt"]) or query.classes or _CODES
        )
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
