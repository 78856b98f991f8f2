"""The columns of a table that bound each example within its video."""

import operator
import re
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from clippipes.errors import DatasetError
from clippipes.labels.cells import column_of, first_values, holds_lists, joined, parsed_blocks
from clippipes.labels.flatten import divided
from clippipes.labels.roles import Columns, Unsettled, shown
from clippipes.labels.rows import Notes, examples
from clippipes.labels.spelling import spelling
from clippipes.labels.table import Table

Bounds = dict[str, Any]
"""The column, or None, for some of the roles in `BOUNDS`."""

BOUNDS = ("start", "end", "start_frame", "end_frame", "last_frame", "span", "frame_span")
TIME_NAME = re.compile(
    r"(?i)time|span|window|segment|interval|moment|start|begin|stop|(^|[ _])(end|ts)(?![a-z])"
)
CLOCK = r"^(([0-9]{1,4}:)?[0-9]{1,4}:)?[0-9]*[.,]?[0-9]+\s*s?$"

_TIME_FORMS = (
    "{}_seconds",
    "{}_sec",
    "{}_secs",
    "{}_s",
    "{}_time_s",
    "{}_time",
    "{}_timestamp",
    "time_{}",
    "{}",
)
_SPAN_NAMES = ("timestamp", "timestamps", "segment", "segments", "relevant_windows", "span", "spans")
_YOUTUBE_NAMES = ("youtube_id", "ytid", "yt_id")
_NO_TIME = pa.array(["", "NA", "N/A", "NULL", "NONE", "NAN", "-"])
_WHOLE = {"start": None, "end": None}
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
    pieces, text = [], table.text(column)
    for first in range(0, len(text), _BLOCK_ROWS):
        cells = text[first : first + _BLOCK_ROWS].fill_null("")
        is_time = pc.match_substring_regex(cells, CLOCK)
        if table.delimiter != ";":  # The comma may mark thousands.
            is_time = pc.and_not(is_time, pc.match_substring_regex(cells, "^[1-9][0-9]{0,2},[0-9]{3}$"))
        if is_time.false_count:
            if (
                row := pc.index(pc.or_(is_time, pc.is_in(pc.ascii_upper(cells), _NO_TIME)), False).as_py()
            ) >= 0:
                raise Unsettled(
                    f"{table.where(first + row)}: `{column}` is {cells[row].as_py()[:50]!r}; write seconds "
                    "as 75.5, or as 0:01:15.5",
                    {"it is no time": _WHOLE},
                )
            cells = pc.if_else(is_time, cells, "nan")
        parts = pc.split_pattern(pc.replace_substring(pc.ascii_rtrim(cells, "s \t\n\f\r"), ",", "."), ":")
        numbers, offsets = parts.values.cast(pa.float64()).to_numpy(), parts.offsets.to_numpy()
        hours, minutes, rest = (
            np.where(np.diff(offsets) >= n, numbers[(offsets[1:] - n).clip(0)], 0) for n in (3, 2, 1)
        )
        pieces.append(pa.array(hours * 3600 + minutes * 60 + rest, from_pandas=True))
    return joined(pieces)


def bounding_columns(table: Table, path: str, given: Columns, notes: Notes) -> Bounds:
    """Names are recognised only for roles that are not given, and only where they can mean one thing."""
    stated: Bounds = {role: given[role] for role in BOUNDS if role in given}
    edges = [role for role in stated if "span" not in role]
    if any(role.endswith("frame") for role in edges) or len(edges) > 1 or any(map(stated.get, BOUNDS[5:])):
        return stated
    rest = table.without(*stated.values(), *([label] if isinstance(label := given.get("label"), str) else ()))
    start, end = _time_columns(rest, path, None if edges else notes)
    if edges:
        return {"start": start, "end": end} | stated
    options: list[Bounds] = [{"start": start, "end": end}] if start or end else []
    if options and all(table.columns[name].null_count == len(table) for name in (start, end) if name):
        return options[0]
    pairs = (
        []
        if stated
        else [n for n, values in rest.columns.items() if TIME_NAME.search(n) and _holds_spans(n, values)]
    )
    usual = [name for name in pairs if name in map(table.find, _SPAN_NAMES)]
    options += [{"span": name} for name in (usual if usual or options else pairs)]
    if not options:
        return {"start": None, "end": None}
    names = examples(name for option in options for name in option.values() if name)
    link = table.find(*_YOUTUBE_NAMES) or table.without(path).find("url", "video_url", "youtube_url", "link")
    choices = {f"{examples(filter(None, o.values()))} are seconds within each file": o for o in options[:3]}
    whole = {"each file is to be taken whole, as when it is cut already": _WHOLE}
    if len(options) > 1 or not (usual or start or end):
        raise Unsettled(f"{table.url}: {names} may bound segments", choices | whole)
    if usual and (sign := _sign_of_frames(table, usual[0])):
        frames = {"they count frames": {"frame_span": usual[0]}}
        raise Unsettled(f"{table.url}: {names} may not be seconds, {sign}", frames | choices | whole)
    if link and not table.is_uncut:
        is_list = usual and any(
            len(_spans_in(cell) or ()) > 1 for cell in first_values(table.columns[usual[0]])
        )
        raise Unsettled(
            f"{table.url}: beside `{link}`, {names} may be times in the uncut video",
            choices | whole if is_list or link == path else whole | choices,
        )
    return options[0]


def _time_columns(table: Table, path: str, notes: Notes | None) -> tuple[str | None, str | None]:
    start = table.find(*(form.format(word) for form in _TIME_FORMS for word in ("start", "begin")))
    end = table.find(*(form.format(word) for form in _TIME_FORMS for word in ("end", "stop")))
    # Kinetics' times are those of the uncut video, whatever table they were copied into.
    cut = re.search(r"_([0-9]{6})_[0-9]{6}\.\w+$", table.text(path)[0].as_py())
    if start and cut and seconds(table.take([0]), start)[0].as_py() == int(cut[1]):
        return None, None
    if start and spelling(start) == "timestart" and table.find("youtube_id"):
        return None, None
    others = [name for name in table.columns if name not in (start, end)]
    starts, ends = (
        [n for n in others if re.search(rf"(?i)(^|[ _])({word})(?![a-z])", n)]
        for word in ("start|begin", "end|stop")
    )
    unread = starts + ends + [name for name in others if start and spelling(name) in ("duration", "length")]
    if notes and unread and not (start and end):
        first, last = start or next(iter(starts), None), end or next(iter(ends), None)
        roles = ("start_frame", "end_frame") if "frame" in unread[0].lower() else ("start", "end")
        is_other_unit = re.search(r"(?i)ms$|milli|msec", unread[0])
        part = {} if is_other_unit else {"they bound segments": dict(zip(roles, (first, last), strict=True))}
        problem = f"{table.url}: clips are not bounded by {examples(unread)}"
        # Diving48's rows all start at 0: they only describe whole files.
        if first and pc.match_substring_regex(table.text(first), r"^[0:.,]*[1-9][0-9:.,]*$|^\[").true_count:
            raise Unsettled(problem, part | {"each file is to be taken whole": _WHOLE})
        notes.add(
            f"{problem}; for whole videos, pass {shown(_WHOLE)}, or else name the columns of the segments"
        )
    return start, end


def _spans_in(cell: Any) -> list[Any] | None:
    """The pairs in a cell of one or of a list of them; None for any other cell."""
    if type(cell) is not list:
        return None
    pairs = cell if not cell or type(cell[0]) is list else [cell]
    for pair in pairs:
        if type(pair) is not list or len(pair) != 2:
            return None
    return pairs


def _holds_spans(name: str, values: pa.Array) -> bool:
    sample = [cell for cell in first_values(values) if cell != []]
    cells = [_spans_in(cell) for cell in sample]
    if name.lower().endswith("times") and not any(map(operator.is_, cells, sample)):  # Two moments.
        return False
    times = [time for pairs in cells for pair in pairs or () for time in pair]
    are_times = all(
        isinstance(time, int | float | None) or re.match(r"[0-9.:]+", str(time)) for time in times
    )
    return bool(times) and are_times and 2 * cells.count(None) <= len(cells)


def _sign_of_frames(table: Table, column: str) -> str | None:
    """Judged by rows from all over the table."""
    table = table.sample(2000)
    cells = [_spans_in(cell) or () for _, block in parsed_blocks(table.columns[column]) for cell in block]
    times = [str(time) for pairs in cells for pair in pairs for time in pair]
    are_whole = all(re.fullmatch(r"-?[0-9]+(\.0*)?|None", time) for time in times)
    if are_whole and (
        rate := table.find("fps", "frame_rate", "num_frames", "n_frames", "total_frames", "frames")
    ):
        return f"as whole numbers beside `{rate}`"
    if not (duration := table.find("duration", "video_duration", "length")):
        return None
    table = in_segments(table, {"span": column}, Notes())[0]
    try:
        late = np.asarray(seconds(table, f"{column}.1")) > np.asarray(seconds(table, duration)) + 1
    except Unsettled:  # Its durations are no times.
        return None
    return f"as they overrun `{duration}`" if late.mean() > (0 if are_whole else 0.1) else None


def in_segments(table: Table, bounds: Bounds, notes: Notes) -> tuple[Table, Bounds]:
    """A row for each segment of the cells that list them, and the plain columns that bound those."""
    edges = [name for name in bounds.values() if name]
    if span := bounds.get("span") or bounds.get("frame_span"):
        table, counts = _without_spans(table, span)
        roles = ("start", "end") if bounds.get("span") else ("start_frame", "end_frame")
        bounds = {role: f"{span}.{side}" for side, role in enumerate(roles)}
    elif edges and holds_lists(table.columns[edges[0]]):
        cells = (cell for _, block in parsed_blocks(table.columns[edges[0]]) for cell in block)
        counts = np.array([len(cell) if type(cell) is list else 1 for cell in cells])
        table = divided(table, counts, edges[0], edges)
    else:
        return table, bounds
    start, end = _edges(table, bounds)
    kept = np.flatnonzero(~(end <= start))
    if not len(kept):
        raise Unsettled(
            f"{table.url}: `{edges[0]}` has no segment that ends after its start",
            {"files are to be taken whole": _WHOLE},
        )
    if idle := int((counts == 0).sum()):
        notes.add(f"{table.url}: {idle} row(s) with an empty `{edges[0]}` are left out")
    if len(kept) < len(table):
        first = table.where(int(np.argmax(end <= start)))
        notes.add(
            f"{len(table) - len(kept)} empty or reversed segment(s) are left out (the first is in {first})"
        )
    return table.take(kept) if len(kept) < len(table) else table, bounds


def _without_spans(table: Table, span: str) -> tuple[Table, Any]:
    """`table` with the columns `SPAN.0` and `SPAN.1` in place of `span`, and each row's number of pairs."""
    counts, is_list = [], False
    sides: tuple[list[pa.Array], ...] = ([], [])
    for first, cells in parsed_blocks(table.columns[span]):
        found = [[[None, None]] if cell is None else _spans_in(cell) for cell in cells]
        if None in found:
            row = found.index(None)
            raise Unsettled(
                f"{table.where(first + row)}: `{span}` has {examples([cells[row]])}, "
                "where [start, end] or a list of such pairs is due",
                {"files are to be taken whole": _WHOLE},
            )
        is_list = is_list or any(pairs is cell for pairs, cell in zip(found, cells, strict=True))
        counts += [len(pairs or ()) for pairs in found]
        for side, pieces in enumerate(sides):
            pieces.append(column_of([pair[side] for pairs in found for pair in pairs or ()]))
    table = divided(table.without(span), np.array(counts), span) if is_list else table.without(span)
    for side, pieces in enumerate(sides):
        times = seconds(replace(table, columns={span: joined(pieces)}), span)
        table = replace(table, columns=table.columns | {f"{span}.{side}": times})
    return table, np.array(counts)


def _edges(table: Table, bounds: Bounds) -> tuple[Any, Any]:
    """Each row's start and end, NaN where it has none."""
    names = bounds.get("start") or bounds.get("start_frame"), _end_column(bounds)
    start, end = (np.asarray(seconds(table, name)) if name else np.full(len(table), np.nan) for name in names)
    return start, end + bool(bounds.get("last_frame"))


def _end_column(bounds: Bounds) -> Any:
    return bounds.get("end") or bounds.get("end_frame") or bounds.get("last_frame")


def segments(table: Table, bounds: Bounds) -> dict[str, pa.Array]:
    """The catalog's columns for them."""
    if not any(bounds.values()):
        return {}
    unit = "seconds" if bounds.get("start") or bounds.get("end") else "frame"
    names = {
        f"start_{unit}": bounds.get("start") or bounds.get("start_frame"),
        f"end_{unit}": _end_column(bounds),
    }
    start, end = _edges(table, bounds)
    times = {key: values for key, values in zip(names, (start, end), strict=True) if names[key]}
    first = np.nan_to_num(start, posinf=-1)
    if len(bad := np.flatnonzero((first < 0) | (end <= first))):
        values = " and ".join(f"{names[key]} {values[bad[0]]:g}" for key, values in times.items())
        raise Unsettled(
            f"{table.where(int(bad[0]))}: {values} give no segment; it must start at 0 or later, and end "
            "after that. Leave a cell empty for the video's own start or end",
            {"files are to be taken whole": dict.fromkeys(bounds) | _WHOLE},
        )
    for values in times.values() if unit == "frame" else ():
        if len(bad := np.flatnonzero(np.isfinite(values) & ((np.floor(values) != values) | (values > 1e15)))):
            raise DatasetError(
                f"{table.where(bad[0])}: {values[bad[0]]} is no frame's number; are these seconds?"
            )
    kind = pa.int64() if unit == "frame" else pa.float64()
    return {key: pa.array(values, mask=~np.isfinite(values)).cast(kind) for key, values in times.items()}
