"""The columns of a table that bound each example within its video."""

import math
import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from clippipes.errors import DatasetError
from clippipes.labels.roles import Columns, shown
from clippipes.labels.rows import Notes, examples
from clippipes.labels.spelling import spelling
from clippipes.labels.table import Table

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
_CLOCK = re.compile(r"(?:(?:([0-9]{1,4}):)?([0-9]{1,4}):)?([0-9]*[.,]?[0-9]+)\s*s?")
_PAST_ZERO = r"^[0:.,]*[1-9][0-9:.,]*$"
BOUNDS = ("start", "end", "start_frame", "end_frame", "last_frame")


def seconds(table: Table, column: str) -> pa.Array:
    """A column of seconds or of h:mm:ss times, null where empty."""
    try:
        if not pa.types.is_temporal(table.columns[column].type):
            return table.columns[column].cast(pa.float64())
    except pa.ArrowException:
        pass
    cells = table.text(column)
    distinct = cells.drop_null().unique()
    values = []
    for cell in distinct.to_pylist():
        match = _CLOCK.fullmatch(cell)
        thousands = table.delimiter != ";" and re.fullmatch(r"[1-9][0-9]{0,2},[0-9]{3}", cell)
        if cell.upper() in ("", "NA", "N/A", "NULL", "NONE", "NAN", "-"):
            values.append(math.nan)
        elif match is None or thousands:
            raise DatasetError(
                f"{table.where(pc.index(cells, cell).as_py())}: `{column}` is {cell[:50]!r}; write seconds "
                f"as 75.5, or as 0:01:15.5. If it is no time, pass {shown(start=None, end=None)}"
            )
        else:
            values.append(
                int(match[1] or 0) * 3600 + int(match[2] or 0) * 60 + float(match[3].replace(",", "."))
            )
    return pa.array(values, pa.float64()).take(pc.index_in(cells, distinct))


def bounding_columns(table: Table, path: str, given: Columns, notes: Notes) -> dict[str, str | None]:
    """The column for each of `BOUNDS` that has one. Names are recognised only where none is given."""
    stated = {role: table.given(role, given[role]) for role in BOUNDS if role in given}
    if any(role.endswith("frame") for role in stated) or {"start", "end"} <= set(stated):
        return stated
    start, end = _time_columns(table.without(*stated.values()), path, None if stated else notes)
    found = {"start": start, "end": end} | stated
    links = table.without(path).find("url", "video_url", "youtube_url", "youtube_id", "ytid", "yt_id")
    if (start or end) and links and not stated:
        notes.add(
            f"{table.url}: beside `{links}`, the times may be those of the uncut video, and they are taken "
            "as "
            f"segments. If the files are cut already, pass {shown(given, start=None, end=None)}; if not, "
            f"{shown(given, start=start, end=end)}"
        )
    return found


def _time_columns(table: Table, path: str, notes: Notes | None) -> tuple[str | None, str | None]:
    start = table.find(*(form.format(word) for form in _TIME_FORMS for word in ("start", "begin")))
    end = table.find(*(form.format(word) for form in _TIME_FORMS for word in ("end", "stop")))
    # Kinetics' times are those of the uncut video, whatever table they were copied into.
    cut = re.search(r"_([0-9]{6})_[0-9]{6}\.\w+$", table.text(path)[0].as_py())
    if start and cut and seconds(table, start)[0].as_py() == int(cut[1]):
        return None, None
    if start and spelling(start) == "timestart" and table.find("youtube_id"):
        return None, None
    others = [name for name in table.columns if name not in (start, end)]
    unread = [name for name in others if re.search(r"(?i)(^|[ _])(start|begin|end|stop)(?![a-z])", name)]
    unread += [name for name in others if start and spelling(name) in ("duration", "length")]
    if notes and unread and not (start and end):
        roles = ("start_frame", "end_frame") if "frame" in unread[0].lower() else ("start", "end")
        guess = dict(zip(roles, unread, strict=False)) if len(unread) > 1 else {"start": start, "end": end}
        message = (
            f"{table.url}: clips are not bounded by {examples(unread)}; for segments, name the columns, as "
            f"in {shown(guess)}. For whole videos, pass {shown(start=None, end=None)}"
        )
        # Diving48's rows all start at 0: they only describe whole files.
        starts = [start] if start else [name for name in unread if re.search(r"(?i)start|begin", name)]
        if any(pc.match_substring_regex(table.text(name), _PAST_ZERO).true_count for name in starts):
            raise DatasetError(message)
        notes.add(message)
    return start, end


def segments(table: Table, bounds: dict[str, str | None]) -> dict[str, pa.Array]:
    """The catalog's columns for them."""
    end_frame = bounds.get("end_frame") or bounds.get("last_frame")
    times = _spans(table, "seconds", bounds.get("start"), bounds.get("end"), 0)
    frames = _spans(table, "frame", bounds.get("start_frame"), end_frame, bool(bounds.get("last_frame")))
    for values in frames.values():
        if (row := pc.index(pc.equal(pc.floor(values), values), False).as_py()) >= 0:
            raise DatasetError(f"{table.where(row)}: {values[row]} is no frame's number; are these seconds?")
    return times | {key: values.cast(pa.int64()) for key, values in frames.items()}


def _spans(table: Table, unit: str, start: str | None, end: str | None, past_end: int) -> dict[str, pa.Array]:
    named = {f"start_{unit}": start, f"end_{unit}": end}
    times = {
        key: seconds(table, column).to_numpy(zero_copy_only=False) for key, column in named.items() if column
    }
    if end and past_end:
        times[f"end_{unit}"] = times[f"end_{unit}"] + past_end
    first, last = np.nan_to_num(times.get(f"start_{unit}", 0.0), posinf=-1), times.get(f"end_{unit}", np.nan)
    if len(bad := np.flatnonzero((first < 0) | (last <= first))):
        values = " and ".join(f"{named[key]} {values[bad[0]]:g}" for key, values in times.items())
        raise DatasetError(
            f"{table.where(int(bad[0]))}: {values} give no segment; it must start at 0 or later, and end "
            "after that. Leave a cell empty for the video's own start or end, or pass "
            f"{shown(start=None, end=None)}"
        )
    return {key: pa.array(values, mask=~np.isfinite(values)) for key, values in times.items()}
