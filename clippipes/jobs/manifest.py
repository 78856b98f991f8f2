"""Write some of a catalog's rows as a CSV file that lists them with the same labels and columns."""

import csv
import io
import json
import re
from collections.abc import Sequence
from contextlib import suppress
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from clippipes.containers.images import is_images
from clippipes.errors import DatasetError
from clippipes.labels.bounds import TIME_NAME
from clippipes.labels.cells import FORMULA_MARKS, struct_columns
from clippipes.labels.numbering import encode_labels
from clippipes.labels.rows import Rows, strings
from clippipes.labels.several import places_of
from clippipes.labels.spelling import spelling
from clippipes.sources.videos.catalog import Catalog, cells_of
from clippipes.sources.videos.video import SEGMENT_COLUMNS
from clippipes.storage import urls
from clippipes.storage.patterns import relative_name


def write_manifest(catalog: Catalog, keep: NDArray[np.bool_], url: str) -> dict[str, Any]:
    """Write the kept rows to `url`, which ends in `.csv`, and say what reading it takes.

    Labels are class names where those alone give the same numbers. Otherwise, as when a class has
    lost all its videos, they are numbers, and the names go to the file `classes`.
    Examples of several files need `columns`.
    """
    kept, classes = catalog.with_table(catalog.table.filter(keep)), catalog.classes
    folder = urls.parent(url)
    paths = [relative_name(folder, urls.join(catalog.root, name)) for name in kept.table["name"].to_pylist()]
    # A spreadsheet would take these for formulas.
    paths = [f"./{path}" if path.startswith((*FORMULA_MARKS, "\t", "\r", " ")) else path for path in paths]
    files, roles = _file_columns(kept.table, paths)
    columns = {name: cells for name, cells in files.items() if name.startswith("path")}
    table, names_url = kept.examples, None
    if classes:
        key = "labels" if "labels" in table.column_names else "label"
        columns[key] = _cells(table[key], classes)
        if not _reads_back(columns[key], table, key, classes):
            named = classes != [str(label) for label in range(len(classes))]
            # Beside a class called "1", label 1 is written 1.0, so that neither is taken for the other.
            kind = float if named and any(map(str.isdecimal, classes)) else int
            columns[key] = _cells(table[key], [kind(label) for label in range(len(classes))])
            if named:
                names_url = url[: -len(".csv")] + ".classes.json"
                catalog.storage.write(names_url, json.dumps(classes, indent=0).encode() + b"\n")
    columns |= files
    _add_other_columns(columns, table)
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows([columns, *zip(*columns.values(), strict=True)])
    catalog.storage.write(url, text.getvalue().encode())
    return {"path": url, "examples": len(kept), "classes": names_url} | ({"columns": roles} if roles else {})


def _file_columns(table: pa.Table, paths: list[str]) -> tuple[dict[str, list[Any]], dict[str, Any]]:
    """Each example's paths and bounds, and the roles of those that are written once for each stream."""
    cells = {"path": paths} | {c: table[c].to_pylist() for c in SEGMENT_COLUMNS if c in table.column_names}
    if (place := places_of(table)) is None:
        return cells, {}
    if "stream" not in table.column_names:
        lists = pairwise([*np.flatnonzero(place <= 0), len(place)])
        return {"path": [_as_text(paths[a:b] if place[a] == 0 else []) for a, b in lists]}, {"path": ["path"]}
    streams = table["stream"][: place.max() + 1].to_pylist()
    columns, roles = {}, {}
    for name, values in cells.items():
        first, *others = (values[at :: len(streams)] for at in range(len(streams)))
        is_series = all(own == first for own in others) and is_images(cells_of(table[:1], "entry")[0])
        if is_series if name == "path" else all(cell is None for own in others for cell in own):
            columns[name] = first
            continue
        own_names = {stream: f"{name}_{stream}" for stream in streams}
        columns |= zip(own_names.values(), (first, *others), strict=True)
        roles[name.removesuffix("_seconds")] = own_names
    return columns, roles and roles | {
        name.removesuffix("_seconds"): name for name in cells if name in columns
    }


def _add_other_columns(columns: dict[str, list[Any]], table: pa.Table) -> None:
    """The split and the extras. Empty columns and `extra_` keep them from roles that they did not have."""
    extras = struct_columns(table["extras"].combine_chunks() if "extras" in table.column_names else None)
    has_frames = "start_frame" in table.column_names or "end_frame" in table.column_names
    blank = ["label"] if extras and columns.keys().isdisjoint(("label", "labels")) else []
    if not has_frames and (any(map(TIME_NAME.search, extras)) or "end" in map(spelling, extras)):
        blank += [name for name in SEGMENT_COLUMNS[:2] if name not in table.column_names]
    columns |= {name: [""] * len(table) for name in blank}
    if "split" in table.column_names and "split" not in map(spelling, extras):
        columns["split"] = table["split"].to_pylist()
    for name, values in extras.items():
        if has_frames and re.match("(?i)start|begin|end|stop|finish|time", name):
            name = f"extra_{name}"
        while spelling(name) in {*map(spelling, columns), "label"}:
            name = f"extra_{name}"
        columns[_as_text(name)] = list(map(_as_text, values.to_pylist()))


def _as_text(value: object) -> str:
    if isinstance(value, list | dict):
        return json.dumps(value, ensure_ascii=False, default=str)
    is_formula = isinstance(value, str) and re.match(r"'*\s*[=+@-]", value)
    return "" if value is None else f"'{value}" if is_formula else str(value).replace("\r", "\n")


def _cells(labels: pa.ChunkedArray, names: Sequence[object]) -> list[str]:
    if pa.types.is_list(labels.type):
        return [json.dumps([names[n] for n in row or ()], ensure_ascii=False) for row in labels.to_pylist()]
    cells = [f"'{name}" if str(name).lstrip().startswith(FORMULA_MARKS) else str(name) for name in names]
    return ["" if label < 0 else cells[label] for label in labels.to_pylist()]


def _reads_back(cells: list[str], table: pa.Table, key: str, classes: list[str]) -> bool:
    rows = Rows("", table["name"], strings(cell or None for cell in cells), str, plural=key == "labels")
    with suppress(DatasetError):
        found, names = encode_labels(rows, None)
        if names == classes and ("labels" in found) == (key == "labels"):
            labels = found[key] if key == "labels" else found[key].fill_null(-1)
            return bool(labels.to_pylist() == table[key].to_pylist())
    return False
