"""Label cells to class numbers. Each distinct cell is interpreted once, so a million rows cost little."""

import json
import re
import unicodedata
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from clippipes.errors import DatasetError
from clippipes.labels.cells import FORMULA_MARKS, parsed
from clippipes.labels.classes import ClassFinder
from clippipes.labels.roles import Choices, Unsettled
from clippipes.labels.rows import Rows, examples

MAX_UNNAMED_CLASSES = 1_000_000
"""Numeric labels from here up are taken for ids in the wrong column."""

_INTEGER = re.compile(r"[+-]?[0-9]{1,30}(?:\.0*)?")
_NUMBER = re.compile(r"[+-]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?")
_THOUSANDS = re.compile(r"[1-9][0-9]?[, ][0-9]{3}")
_MISSING = {"", "-", "?", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "<NA>", "\\N"}


def label_cell(value: Any) -> str | None:
    """A label from Python, JSON, Parquet or HDF5, as the text that `Rows.labels` holds."""
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, list | tuple | set | frozenset):
        return json.dumps([cell for item in value if (cell := label_cell(item)) is not None])
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    return None if value is None else str(int(value) if isinstance(value, bool) else value)


def encode_labels(rows: Rows, classes: Sequence[str] | None) -> tuple[dict[str, pa.Array], list[str] | None]:
    """The catalog's `label` (null where a row gives none) and `labels` columns, and the class names."""
    try:
        return _encoded(rows, rows.classes if classes is None else classes)
    except Unsettled as error:
        raise rows.advise(error) from None


def _encoded(rows: Rows, known: Sequence[str] | None) -> tuple[dict[str, pa.Array], list[str] | None]:
    encoded = rows.labels.dictionary_encode()
    cells: list[str] = encoded.dictionary.to_pylist()
    first_rows: list[int] = []

    def where(cell: int) -> str:
        if not first_rows:
            first_rows.extend(pc.index_in(encoded.dictionary, rows.labels).to_pylist())
        return rows.where(first_rows[cell])

    parts, several = (
        ([[cell] for cell in cells], False) if rows.names_only else _split(cells, rows, known, where)
    )
    first_cell: dict[str, int] = {}
    for cell, names in enumerate(parts):
        for name in names:
            first_cell.setdefault(name, cell)
    numbers, known = _number(list(first_cell), known, rows, lambda name: where(first_cell[name]))
    found = [list(dict.fromkeys(numbers[name] for name in names)) for names in parts]
    if several:
        lists = pa.array([[n for n in labels if n >= 0] for labels in found] + [[]], pa.list_(pa.int64()))
        labels = lists.take(encoded.indices.fill_null(len(found)))
        return {"label": pa.array(np.full(len(labels), -1)), "labels": labels}, known
    single = pa.array([labels[0] if labels else None for labels in found], pa.int64())
    return {"label": single.take(encoded.indices)}, known


def _split(
    cells: list[str], rows: Rows, known: Sequence[str] | None, where: Callable[[int], str]
) -> tuple[list[list[str]], bool]:
    """Each cell's labels, and whether the dataset is multi-label."""
    cells = [" ".join(unicodedata.normalize("NFC", cell).split()) for cell in cells]
    cells = [cell[1:] if cell[:1] == "'" and cell[1:2] in FORMULA_MARKS else cell for cell in cells]
    grouped = [number for number, cell in enumerate(cells) if not _INTEGER.fullmatch(cell)]
    if grouped and not rows.plural and all(_THOUSANDS.fullmatch(cells[number]) for number in grouped):
        raise DatasetError(
            f"{where(grouped[0])}: {cells[grouped[0]]!r} may be one number or two labels; write it without "
            "the separator, or as [1, 200]"
        )
    if not rows.plural and all(re.fullmatch(r"-?[0-9]+,0+|", cell) for cell in cells):  # Decimal commas.
        cells = [cell.replace(",", ".") for cell in cells]
    classes = ClassFinder(known or [])
    alone = classes if known else ClassFinder([cell for cell in cells if not _NUMBER.fullmatch(cell)])
    parts, several = [], False
    for number, cell in enumerate(cells):
        if (names := _bracketed(cell)) is not None:
            several = True
        elif cell in classes and not re.fullmatch(r"[0-9\s]+", cell):
            names = [cell]
        elif all(_INTEGER.fullmatch(word) for word in re.split(r"[\s,;|]+", cell.strip(",;| "))):
            names = re.findall(r"[^\s,;|]+", cell)
        elif cell in _MISSING:
            names = []
        elif ";" in cell or "|" in cell:
            names = re.split(r"[;|]", cell)
        else:
            names = [name.strip() for name in cell.split(",")]
            seen = [name in alone for name in names]
            if len(names) > 1 and not (rows.plural or known or all(seen)):
                if any(seen) or (rows.taken and not re.search(r",\s", cell)):
                    raise _unsettled(
                        f"{where(number)}: {cell!r} may be one class or several; separate labels with `;`, "
                        "or pass classes=",
                        rows,
                        {"each value is a label": {"label": [str(rows.taken.get("label"))]}},
                    )
                names = [cell]
        parts.append([name.strip() for name in names if name.strip()])
    _refuse_tuples(cells, parts, rows, where)
    return parts, several or any(len(names) > 1 for names in parts)


def _refuse_tuples(cells: list[str], parts: list[list[str]], rows: Rows, where: Callable[[int], str]) -> None:
    """Lists of numbers that all have one length may be a class with its times, or a flag for each class."""
    column, lists = rows.taken.get("label"), [names for names in parts if names]
    if not isinstance(column, str) or len({len(names) for names in lists}) != 1 or len(lists[0]) < 2:
        return
    if not all(_NUMBER.fullmatch(name) for names in lists for name in names):
        return
    shown = f"{where(at := parts.index(lists[0]))}: `{column}` has {cells[at][:50]!r}"
    if len(lists[0]) > 2 and {float(name) for names in lists for name in names} <= {0, 1}:
        raise _unsettled(f"{shown}, a flag for each class; list the numbers of the classes instead", rows)
    if not rows.plural and not re.search("[;|]", cells[at]):
        choices: Choices = {
            "the first number is the label": {"label": f"{column}.0"},
            "each value is a label": {"label": [column]},
        }
        raise _unsettled(
            f"{shown}, which may be several labels, or one label followed by other numbers", rows, choices
        )


def _unsettled(problem: str, rows: Rows, choices: Choices | None = None) -> Unsettled:
    label = rows.taken.get("label")
    return Unsettled(
        problem, {**(choices or {}), f"`{label}` is not the label": {"label": None}} if label else {}
    )


def _bracketed(cell: str) -> list[str] | None:
    """The items of a list as JSON, Python or numpy print it, or of one with no quotes."""
    if not (cell.startswith("[") and cell.endswith("]")):
        return None
    if isinstance(items := parsed(cell), list) and not any(isinstance(item, list | dict) for item in items):
        return [str(item) for item in items if item is not None]
    if "[" in cell[1:]:
        return None
    return [name.strip(" '\"") for name in re.split(r"[,;]", cell[1:-1])]


def _number(
    names: list[str], known: Sequence[str] | None, rows: Rows, where: Callable[[str], str]
) -> tuple[dict[str, int], list[str] | None]:
    if not names:
        return {}, None if known is None else list(known)
    numeric = [] if rows.names_only else [name for name in names if _NUMBER.fullmatch(name)]
    if len(numeric) == len(names):
        try:
            return _integers(names, known, where)
        except DatasetError as error:
            raise _unsettled(str(error), rows) from None
    if known is None:
        if 2 * len(numeric) >= len(names):
            word = next(name for name in names if not _NUMBER.fullmatch(name))
            raise _unsettled(
                f"{where(word)}: the label {word[:200]!r} is a name, but others, such as {numeric[0]}, are "
                "numbers; correct it, or pass classes= to take them all as names",
                rows,
            )
        known = sorted(names)
        for alike in ClassFinder(known).lookalikes()[:1]:
            raise _unsettled(
                f"{where(max(alike, key=names.index))}: the classes {examples(alike)} differ only in "
                "spelling; make them agree, or pass classes= with one spelling to merge them, or with every "
                "spelling to keep them separate",
                rows,
            )
    finder = ClassFinder(known)
    return {name: finder.label(name, where(name)) for name in names}, list(known)


def _integers(
    names: list[str], known: Sequence[str] | None, where: Callable[[str], str]
) -> tuple[dict[str, int], list[str] | None]:
    if known is not None and set(names) <= set(known):  # The class names are themselves numbers.
        by_name = {name: label for label, name in enumerate(known)}
        moved = next((name for name in names if float(name) != by_name[name]), None)
        if moved is not None and all(float(name) in range(len(known)) for name in names):
            raise DatasetError(
                f"{where(moved)}: {moved} may be label {moved}, or the class of that name, which is label "
                f"{by_name[moved]}; leave out classes=, or give the classes names that are not numbers"
            )
        return by_name, list(known)
    numbers = {}
    for name in names:
        value = float(name)
        if not value.is_integer() or value < -1:
            raise DatasetError(
                f"{where(name)}: the label {name[:50]} is not a class number; use whole numbers from 0, "
                "and -1 for none"
            )
        if known is not None and value >= len(known):
            raise DatasetError(
                f"{where(name)}: the label {name[:50]} is past the last of the {len(known)} classes; "
                "labels count from 0"
            )
        if known is None and value >= MAX_UNNAMED_CLASSES:
            raise DatasetError(
                f"{where(name)}: the label {name[:50]} is too large for a class number; if it is a class's "
                "name, pass classes="
            )
        numbers[name] = int(value)
    unnamed = [str(label) for label in range(max(numbers.values()) + 1)] or None
    return numbers, unnamed if known is None else list(known)
