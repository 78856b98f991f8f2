"""Columns that travel with a sample, from text cells or from JSON values."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

_INTEGER = r"^-?(0|[1-9][0-9]{0,17})$"
_DECIMAL = r"^-?((0|[1-9][0-9]{0,14})(\.[0-9]*)?|\.[0-9]+)([eE][+-][0-9]{1,3})?$"


def extras_column(columns: Mapping[str, pa.Array]) -> dict[str, pa.Array]:
    """The catalog's `extras` column by name, or nothing where there are no columns."""
    return {"extras": pa.StructArray.from_arrays(list(columns.values()), list(columns))} if columns else {}


def record_columns(records: Sequence[Mapping[str, Any]]) -> dict[str, pa.Array]:
    """A column for each key of any record. One whose values share no type is kept as text."""
    columns = {}
    for key in dict.fromkeys(key for record in records for key in record):
        values = [record.get(key) for record in records]
        name = key.encode(errors="replace").decode()
        try:
            columns[name] = pa.array(values)
        except (pa.ArrowException, OverflowError, UnicodeError, TypeError):
            columns[name] = pa.array([_as_text(value) for value in values], pa.string())
    return columns


def typed(cells: pa.Array, decimal_comma: bool) -> pa.Array:
    """Text as numbers where every cell is one. Leading zeros mark an id, which stays text."""
    pointed = pc.replace_substring(cells, ",", ".") if decimal_comma else cells
    for pattern, kind in ((_INTEGER, pa.int64()), (_DECIMAL, pa.float64())):
        if all(
            pc.all(pc.match_substring_regex(part, pattern), min_count=0).as_py()
            for part in (pointed[:100], pointed)
        ):
            return pointed.cast(kind) if cells.null_count < len(cells) else cells
    return cells


def _as_text(value: Any) -> str | None:
    if isinstance(value, str):
        return value.encode(errors="replace").decode()
    return None if value is None else json.dumps(value)
