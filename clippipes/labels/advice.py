"""Messages about a table: its own columns, and the arguments that were tried on its rows and read them."""

import json
import re
from collections.abc import Callable
from dataclasses import replace
from itertools import islice, pairwise

from clippipes.containers.members import is_video
from clippipes.errors import DatasetError, StorageError, UsageError
from clippipes.labels.bounds import TIME_NAME
from clippipes.labels.cells import first_values
from clippipes.labels.json_records import is_records
from clippipes.labels.numbering import encode_labels
from clippipes.labels.roles import LIST_OF_DICTS, Choices, Columns, Unsettled, shown
from clippipes.labels.rows import Notes, Query, Rows, examples
from clippipes.labels.segments import CLOCK
from clippipes.labels.splits import is_split
from clippipes.labels.table import Table

Assign = Callable[[Table, Query, Notes], Rows]


def advised(table: Table, query: Query, assign: Assign, error: Unsettled) -> DatasetError:
    """`error` with those of its choices that work. Without any of its own, it is about the paths."""
    choices = _path_choices(table) if error.choices is None else error.choices
    query = replace(query, split=None, fold=None)
    tried = (_tried(table, query, assign, case, choice) for case, choice in choices.items())
    advice = list(islice(filter(None, tried), 3))
    cells = [
        f"`{name[:40]}` ({examples(first_values(values)[:1])[:60]})"
        for name, values in islice(table.without(str(query.implied.get("path"))).columns.items(), 8)
    ]
    listed = (
        f"The columns, with a sample of each: {', '.join(cells)}{', and more' * (len(table.columns) > 8)}."
    )
    return DatasetError(" ".join([f"{error}.", *advice, listed, *([] if advice else [LIST_OF_DICTS])]))


def _tried(
    table: Table, query: Query, assign: Assign, case: str, choice: Columns, depth: int = 3
) -> str | None:
    """The advice for a choice that reads the rows. Where it meets another doubt, it settles that too."""
    nested, columns = choice.get("records"), {**query.columns, **choice}
    columns.pop("records", None)
    try:
        asked = replace(query, columns=columns, is_trial=True)
        rows = assign(table.unnested(str(nested)) if nested else table, asked, notes := Notes())
        encode_labels(rows, query.classes)
        if ("path" in choice or nested) and not query.finds(rows):
            return None
    except Unsettled as error:
        more = [(c, m) for c, m in (error.choices or {}).items() if depth and choice.keys().isdisjoint(m)]
        found = (
            _tried(table, query, assign, f"{case}, and {c}", {**choice, **m}, depth - 1) for c, m in more
        )
        return next(filter(None, found), None)
    except (DatasetError, UsageError, StorageError):
        return None
    if 10 * notes.empty_segments > len(rows.keys):  # Such pairs are something else.
        return None
    path = ".".join(filter(None, [query.records, str(nested)]))
    arguments = [f"records={json.dumps(path)}"] * bool(nested) + [shown(columns)] * bool(columns)
    return f"If {case}, pass {' and '.join(arguments)}."


def _path_choices(table: Table) -> Choices:
    choices: dict[str, Columns] = {}
    for name, values in islice(table.columns.items(), 30):
        cell = next(iter(first_values(values)), None)
        if is_records(cell):
            choices[f"each entry of `{name}` is an example"] = {"records": name}
        fields = [f"{name}.{key}" for key in islice(cell, 10)] if isinstance(cell, dict) else []
        for field in [name] if isinstance(cell, str | int) else fields:
            choices[f"`{field}` names the videos"] = {"path": field}
    return choices


def may_be_label(table: Table, name: str) -> bool:
    """Whether a column is neither a time, by its name or its cells, nor prose."""
    cells = first_values(table.columns[name])
    return not TIME_NAME.search(name) and _kind(cells) in ("number", "name")


def _kind(values: list[object]) -> str:
    cells = list(map(str, values))
    if all(re.fullmatch(r"-?[0-9]+", cell) for cell in cells):
        return "number"
    if all(re.fullmatch(r"-?[0-9][0-9:.,]*|" + CLOCK, cell) for cell in cells):
        return "time"
    if all(map(is_split, cells)):
        return "split"
    if all(map(is_video, cells)):
        return "video"
    is_prose = any(re.search(r"##|::|\s\S+[.!?]$", cell) for cell in cells)
    return "prose" if is_prose or sum(cell.count(" ") for cell in cells) > 6 * len(cells) else "name"


def position_choices(table: Table) -> Choices:
    """Readings of a file with no header, the likeliest first."""
    kinds = {int(name.rpartition("_")[2]): _kind(first_values(v)) for name, v in table.columns.items()}
    path = next((at for at, kind in kinds.items() if kind == "video"), 0)
    numbers, times, names = (
        [at for at in kinds if kinds[at] == kind and at != path] for kind in ("number", "time", "name")
    )
    if table.delimiter == " " and (len(names) > 1 or "prose" in kinds.values()):  # Its words are no columns.
        return {}
    choices: dict[str, Columns] = {}
    if len(numbers) == len(kinds) - 1 > 1 and path == 0 and table.delimiter in (" ", "\t"):
        choices["every number is a label"] = {"path": 0, "label": "1:"}
    # In AVA's files the label follows a box's corners.
    labels = names or ([at for at in numbers if at > times[-1]] if len(times) > 3 else numbers[-1:])
    spans = (
        [times] if len(times) == 2 else [] if times else [[a, b] for a, b in pairwise(numbers) if b == a + 1]
    )
    for start, end in spans[:1] if times or names else ():
        segment = {"path": path, "start": start, "end": end} | ({"label": labels[0]} if labels else {})
        case = f"columns {start} and {end} are seconds within each file"
        choices[case + (f", and column {labels[0]} is the label" if labels else "")] = segment
    plain: dict[str, Columns] = {
        f"column {at} is the label": {"path": path, "label": at} for at in labels[:1]
    }
    plain = plain or {"each file should be used whole": {"path": path}}
    split = next(({"split": at} for at, kind in kinds.items() if kind == "split"), {})
    ordered = plain | choices if names and not times else choices | plain
    return {case: {**choice, **split} for case, choice in ordered.items()}
