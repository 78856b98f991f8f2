"""Tables with a path and a label column, and optionally times, splits, folds and anything else."""

import math
import re
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from clippipes.containers.members import LABEL_NAMES, is_video
from clippipes.errors import DatasetError, UsageError
from clippipes.labels.classes import spelling
from clippipes.labels.extras import extras_column
from clippipes.labels.readers.path_list import video_rows
from clippipes.labels.rows import Notes, Query, Rows, examples, refuse_split_and_fold, split_name
from clippipes.labels.table import PATH_NAMES, Table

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
_PARTS = ("split", "fold")
_CLOCK = re.compile(r"(?:(?:([0-9]{1,4}):)?([0-9]{1,4}):)?([0-9]*[.,]?[0-9]+)\s*s?")


def read_columns(table: Table, query: Query, notes: Notes) -> Rows:
    path = video_column(table) or table.need(*PATH_NAMES)
    table.filled(path)
    if (real := video_rows(table.text(path), table.where, notes)) is not None:
        table = table.take(real)
    label = replace(table, columns={k: v for k, v in table.columns.items() if k != path}).find(*LABEL_NAMES)
    start, end = _time_columns(table, path, notes)
    others = table.others(path, label, start, end)
    if label is None and (unused := [name for name in others if spelling(name) not in _PARTS]):
        notes.add(f"{table.url}: no column is called `label` among {examples(unused)}; rename one")
    return Rows(
        table.url,
        table.text(path),
        table.text(label),
        table.where,
        _segments(table, start, end) | extras_column(others),
        wanted=choose_rows(table, query),
        plural=label is not None and label.lower().endswith(("ls", "es", "ds", "ts", "gs")),
    )


def video_column(table: Table) -> str | None:
    """The column whose first cells are mostly names of videos; of several, the likeliest by name."""
    found = {}
    for name, values in table.columns.items():
        cells = values[:9].drop_null().to_pylist() if pa.types.is_string(values.type) else []
        if cells and 2 * sum(map(is_video, cells)) >= len(cells):
            found[name] = values
    likeliest = replace(table, columns=found).find(*PATH_NAMES)
    # A column with a path's name stands even without suffixes: another may name the uncut originals.
    return likeliest or (None if not found or table.find(*PATH_NAMES[:7]) else next(iter(found)))


def choose_rows(table: Table, query: Query) -> NDArray[np.bool_] | None:
    """The rows whose `split` and `fold` columns hold what was asked for."""
    split, fold = table.find("split", "subset", "set", "partition"), table.find("fold")
    refuse_split_and_fold(table.url, None if split else query.split, None if fold else query.fold)
    wanted = None
    for name, column, value in (("split", split, query.split), ("fold", fold, query.fold)):
        if column is None or value is None:
            continue
        cells = table.filled(column)
        present = cells.unique().to_pylist()
        same = [cell for cell in present if split_name(cell.removesuffix(".0")) == split_name(str(value))]
        if not same:
            raise UsageError(f"{name}={value!r} is not in {table.url}; pass one of {examples(present, 8)}")
        if len({cell.lower() for cell in same}) > 1 and value in same:  # Both `dev` and `val`, say.
            same = [cell for cell in same if cell.lower() == str(value).lower()]
        chosen = pc.is_in(cells, pa.array(same)).to_numpy(zero_copy_only=False)
        wanted = chosen if wanted is None else wanted & chosen
    return wanted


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
                "as 75.5, or as 0:01:15.5"
            )
        else:
            values.append(
                int(match[1] or 0) * 3600 + int(match[2] or 0) * 60 + float(match[3].replace(",", "."))
            )
    return pa.array(values, pa.float64()).take(pc.index_in(cells, distinct))


def _time_columns(table: Table, path: str, notes: Notes) -> tuple[str | None, str | None]:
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
    if unread and not (start and end):
        notes.add(
            f"{table.url}: clips are not bounded by {examples(unread)}; for segments, give the columns "
            "`start_seconds` and `end_seconds`"
        )
    return start, end


def _segments(table: Table, start: str | None, end: str | None) -> dict[str, pa.Array]:
    named = {"start_seconds": start, "end_seconds": end}
    times = {
        key: seconds(table, column).to_numpy(zero_copy_only=False) for key, column in named.items() if column
    }
    first, last = np.nan_to_num(times.get("start_seconds", 0.0), posinf=-1), times.get("end_seconds", np.nan)
    if len(bad := np.flatnonzero((first < 0) | (last <= first))):
        shown = " and ".join(f"{named[key]} {values[bad[0]]:g}" for key, values in times.items())
        raise DatasetError(
            f"{table.where(int(bad[0]))}: {shown} give no segment; it must start at 0 or later, and end "
            "after that. Leave a cell empty for the video's own start or end"
        )
    return {key: pa.array(values, mask=~np.isfinite(values)) for key, values in times.items()}
