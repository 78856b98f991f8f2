"""Nested fields and list cells to plain columns and rows."""

from collections.abc import Collection, Mapping
from dataclasses import replace

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from clippipes.containers.expansion import check_expansion
from clippipes.errors import DatasetError
from clippipes.labels.cells import column_of, field_of, holds_lists, joined, parsed_blocks, struct_columns
from clippipes.labels.roles import CAPTION_NAMES, ONWARDS, Column, Columns, named
from clippipes.labels.table import Table


def with_fields(table: Table, given: Columns) -> tuple[Table, Columns]:
    """`table` with a column for each dotted name in `given`, and `given` with names for its positions."""
    label = given.get("label")
    if isinstance(label, str) and (onwards := ONWARDS.fullmatch(label)):
        given = {**given, "label": range(int(onwards[1]), max(len(table.columns), int(onwards[1]) + 1))}
    fields: dict[str, pa.Array] = {}
    for name in named(given):
        steps = name.split(".")
        for length in range(0 if table.find(name) else len(steps) - 1, 0, -1):
            if column := table.find(".".join(steps[:length])):
                blocks = parsed_blocks(table.columns[column])
                values = joined([column_of([field_of(c, steps[length:]) for c in b]) for _, b in blocks])
                fields |= {name: values} if values.null_count < len(values) else {}
                break
    table = replace(table, columns=table.columns | fields)

    def by_name(role: str, column: Column) -> Column:
        if isinstance(column, str | int | None):
            return table.given(role, column)
        if isinstance(column, Mapping):
            return {stream: str(table.given(role, part)) for stream, part in column.items()}
        return [str(table.given(role, part)) for part in column]

    return table, {role: by_name(role, column) for role, column in given.items()}


def divided(table: Table, counts: NDArray[np.int64], by: str, needed: Collection[str] = ()) -> Table:
    """`table` with `counts[row]` rows for each row. Lists of those lengths give one element to each.

    Other cells are repeated. The `needed` columns must be such lists, and so must a list of captions.
    """
    captions = [name for name in map(table.find, CAPTION_NAMES) if name and holds_lists(table.columns[name])]
    strict = {*needed, *(captions if counts.max() > 1 else ())}
    found = {name: _divided_cells(table, name, counts, by, name in strict) for name in table.columns}
    split = {name: values for name, values in found.items() if values is not None}
    repeated = table.without(*split)
    size = sum(values.nbytes for values in repeated.columns.values())
    check_expansion(table.url, sum(v.nbytes for v in table.columns.values()), size * int(counts.max()))
    repeated = repeated.take(np.repeat(np.arange(len(counts)), counts))
    return replace(repeated, columns={name: (repeated.columns | split)[name] for name in table.columns})


def _divided_cells(
    table: Table, name: str, counts: NDArray[np.int64], by: str, strict: bool
) -> pa.Array | None:
    """None for a column that has no such lists, itself or in its fields."""
    values = table.columns[name]
    if not pa.types.is_struct(values.type):
        return _elements(table, name, counts, by, strict) if strict or holds_lists(values) else None
    fields = struct_columns(values)
    inner = divided(replace(table, columns=fields), counts, by) if fields else None
    return inner and pa.StructArray.from_arrays(list(inner.columns.values()), list(fields))


def _elements(table: Table, name: str, counts: NDArray[np.int64], by: str, strict: bool) -> pa.Array | None:
    """None where the lists' lengths have nothing to do with `counts`."""
    pieces = []
    for first, cells in parsed_blocks(table.columns[name]):
        elements, wrong, own = [], [], counts[first : first + len(cells)].tolist()
        for row, (cell, count) in enumerate(zip(cells, own, strict=True)):
            if type(cell) is list and len(cell) == count:
                elements += cell
            elif cell is None or not count or (count == 1 and type(cell) is not list):
                elements += [cell] * count
            else:
                wrong.append(row)
        if wrong:
            has_one_length = len({len(cell) for cell in cells if type(cell) is list}) < 2  # Such as a size.
            if not (strict or first) and (has_one_length or 2 * len(wrong) >= len(cells)):
                return None
            raise DatasetError(
                f"{table.where(first + wrong[0])}: `{by}` has {own[wrong[0]]} segment(s), and `{name}` is "
                "not a list of the same length; correct the row, or remove it"
            )
        pieces.append(column_of(elements))
    return joined(pieces)
