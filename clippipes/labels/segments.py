"""The columns that bound each example within its video, as times and as a row for each segment."""

from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from clippipes.errors import DatasetError
from clippipes.labels.cells import column_of, holds_lists, joined, parsed_blocks
from clippipes.labels.flatten import divided
from clippipes.labels.roles import Unsettled
from clippipes.labels.rows import Notes, examples
from clippipes.labels.table import Table

Bounds = dict[str, Any]
"""The column, or None, for some of the roles that bound a segment."""

_Pairs = tuple[tuple[list[pa.Array], ...], Any, bool]
"""The starts and the ends in pieces, each row's number of pairs, and whether any cell is a list of them."""

WHOLE: Bounds = {"start": None, "end": None}
CLOCK = r"^(([0-9]{1,4}:)?[0-9]{1,4}:)?[0-9]*[.,]?[0-9]+\s*s?$"

_NO_TIME = pa.array(["", "NA", "N/A", "NULL", "NONE", "NAN", "-"])
_TAKE_WHOLE = {"each file should be used whole": WHOLE}
_PAIR = r"""\[['"]?[0-9:.]+['"]?, ?['"]?[0-9:.]+['"]?\]"""
_BLOCK_ROWS = 1 << 18


def seconds(table: Table, column: str) -> pa.Array:
    """A column of seconds or of h:mm:ss times, null where empty."""
    values = table.columns[column]
    try:
        if not pa.types.is_temporal(values.type):
            values[:1].cast(pa.float64())  # Arrow is slow to fail on a long column.
            return values.cast(pa.float64())
    except pa.ArrowException:
        pass
    pieces, text = [], table.text(column).fill_null("")
    for first in range(0, len(text), _BLOCK_ROWS):
        cells = text[first : first + _BLOCK_ROWS]
        is_time = pc.match_substring_regex(cells, CLOCK)
        if table.delimiter != ";":  # The comma may mark thousands.
            is_time = pc.and_not(is_time, pc.match_substring_regex(cells, "^[1-9][0-9]{0,2},[0-9]{3}$"))
        is_sound = pc.or_(is_time, pc.is_in(pc.ascii_upper(cells), _NO_TIME))
        if (row := pc.index(is_sound, False).as_py()) >= 0:
            problem = f"{table.where(first + row)}: `{column}` is {cells[row].as_py()[:50]!r}"
            raise Unsettled(
                f"{problem}; write seconds as 75.5, or as 0:01:15.5",
                {"the column does not hold times": WHOLE},
            )
        pieces.append(_from_clocks(pc.if_else(is_time, cells, "nan")))
    return joined(pieces)


def _from_clocks(cells: pa.Array) -> pa.Array:
    parts = pc.split_pattern(pc.replace_substring(pc.ascii_rtrim(cells, "s \t\n\f\r"), ",", "."), ":")
    numbers, ends = parts.values.cast(pa.float64()).to_numpy(), parts.offsets.to_numpy()
    hours, minutes, rest = (
        np.where(np.diff(ends) >= n, numbers[(ends[1:] - n).clip(0)], 0) for n in (3, 2, 1)
    )
    return pa.array(hours * 3600 + minutes * 60 + rest, from_pandas=True)


def spans_in(cell: Any) -> list[Any] | None:
    """The pairs in a cell of one or of a list of them; None for any other cell."""
    if type(cell) is not list:
        return None
    pairs = cell if not cell or type(cell[0]) is list else [cell]
    for pair in pairs:
        if type(pair) is not list or len(pair) != 2:
            return None
    return pairs


def in_segments(table: Table, bounds: Bounds, notes: Notes) -> tuple[Table, Bounds]:
    """A row for each segment of the cells that list them, and the plain columns that bound those."""
    names = [name for name in bounds.values() if name]
    if span := bounds.get("span") or bounds.get("frame_span"):
        table, counts = _without_spans(table, span)
        roles = ("start", "end") if bounds.get("span") else ("start_frame", "end_frame")
        bounds = {role: f"{span}.{side}" for side, role in enumerate(roles)}
    elif names and holds_lists(table.columns[names[0]]):
        cells = (cell for _, block in parsed_blocks(table.columns[names[0]]) for cell in block)
        counts = np.array([len(cell) if type(cell) is list else 1 for cell in cells])
        table = divided(table, counts, names[0], names)
    elif names and table.has_own_times:
        counts = np.ones(1)
    else:
        return table, bounds
    start, end = edges(table, bounds)
    if (empty := end <= start).all():
        raise Unsettled(f"{table.url}: `{names[0]}` has no segment that ends after its start", _TAKE_WHOLE)
    if not counts.all():
        notes.add(f"{table.url}: {(counts == 0).sum()} row(s) with an empty `{names[0]}` are left out")
    if empty.any():
        first = table.where(int(empty.argmax()))
        notes.add(f"{empty.sum()} empty or reversed segment(s) are left out (the first is in {first})")
        notes.empty_segments += int(empty.sum())
        table = table.take(np.flatnonzero(~empty))
    return table, bounds


def _without_spans(table: Table, span: str) -> tuple[Table, Any]:
    """`table` with the columns `SPAN.0` and `SPAN.1` in place of `span`, and each row's number of pairs."""
    values = table.columns[span]
    is_plain = pa.types.is_string(values.type) and not values.null_count
    is_plain = is_plain and pc.all(pc.match_substring_regex(values, rf"^\[{_PAIR}(, ?{_PAIR})*\]$")).as_py()
    sides, counts, is_list = _split_pairs(values) if is_plain else _parsed_pairs(table, span)
    table = divided(table.without(span), counts, span) if is_list else table.without(span)
    for side, pieces in enumerate(sides):
        times = seconds(replace(table, columns={span: joined(pieces)}), span)
        table = replace(table, columns=table.columns | {f"{span}.{side}": times})
    return table, counts


def _split_pairs(values: pa.Array) -> _Pairs:
    """At Arrow's speed, where every cell is a plain list of pairs."""
    sides: tuple[list[pa.Array], ...] = ([], [])
    for first in range(0, len(values), _BLOCK_ROWS):
        times = pc.ascii_trim(pc.split_pattern(values[first : first + _BLOCK_ROWS], ",").flatten(), " []'\"")
        for side, pieces in enumerate(sides):
            pieces.append(times[side::2])
    return sides, np.asarray(pc.count_substring(values, "["), np.int64) - 1, True


def _parsed_pairs(table: Table, span: str) -> _Pairs:
    counts, is_list = [], False
    sides: tuple[list[pa.Array], ...] = ([], [])
    for first, cells in parsed_blocks(table.columns[span]):
        found = [[[None, None]] if cell is None else spans_in(cell) for cell in cells]
        if None in found:
            row = found.index(None)
            problem = f"{table.where(first + row)}: `{span}` has {examples([cells[row]])}"
            raise Unsettled(f"{problem}, where [start, end] or a list of such pairs is expected", _TAKE_WHOLE)
        is_list = is_list or any(pairs is cell for pairs, cell in zip(found, cells, strict=True))
        counts += [len(pairs or ()) for pairs in found]
        for side, pieces in enumerate(sides):
            pieces.append(column_of([pair[side] for pairs in found for pair in pairs or ()]))
    return sides, np.array(counts), is_list


def _edge_columns(bounds: Bounds) -> tuple[str | None, str | None]:
    start = bounds.get("start") or bounds.get("start_frame")
    return start, bounds.get("end") or bounds.get("end_frame") or bounds.get("last_frame")


def edges(table: Table, bounds: Bounds) -> tuple[Any, Any]:
    """Each row's start, and its end, which is not included. NaN where it has none."""
    none = np.full(len(table), np.nan)
    start, end = (np.asarray(seconds(table, name)) if name else none for name in _edge_columns(bounds))
    return start, end + bool(bounds.get("last_frame"))


def segments(table: Table, bounds: Bounds) -> dict[str, pa.Array]:
    """The catalog's columns for them."""
    if not any(bounds.values()):
        return {}
    unit = "seconds" if bounds.get("start") or bounds.get("end") else "frame"
    names = dict(zip((f"start_{unit}", f"end_{unit}"), _edge_columns(bounds), strict=True))
    start, end = edges(table, bounds)
    times = {key: values for key, values in zip(names, (start, end), strict=True) if names[key]}
    first = np.nan_to_num(start, posinf=-1)
    if len(bad := np.flatnonzero((first < 0) | (end <= first))):
        values = " and ".join(f"{names[key]} {values[bad[0]]:g}" for key, values in times.items())
        raise Unsettled(
            f"{table.where(int(bad[0]))}: {values} are not a valid segment; it must start at 0 or later, "
            "and end after its start. Leave a cell empty for the video's own start or end",
            {"each file should be used whole": dict.fromkeys(bounds) | WHOLE},
        )
    for values in times.values() if unit == "frame" else ():
        if len(bad := np.flatnonzero(np.isfinite(values) & ((np.floor(values) != values) | (values > 1e15)))):
            raise DatasetError(
                f"{table.where(bad[0])}: {values[bad[0]]} is not a frame number; are these seconds?"
            )
    kind = pa.int64() if unit == "frame" else pa.float64()
    return {key: pa.array(values, mask=~np.isfinite(values)).cast(kind) for key, values in times.items()}
