"""Recognise the columns that bound segments, and refuse those that may mean something else."""

import re
from typing import Any

import numpy as np
import pyarrow.compute as pc

from clippipes.labels.cells import first_values
from clippipes.labels.json_records import is_records
from clippipes.labels.roles import Choices, Columns, Unsettled, shown
from clippipes.labels.rows import Notes, examples
from clippipes.labels.segments import WHOLE, Bounds, edges, in_segments, seconds, spans_in
from clippipes.labels.spelling import spelling
from clippipes.labels.table import Table

SPAN_NAMES = ("timestamp", "timestamps", "segment", "segments", "span", "spans", "relevant_windows")
TIME_NAME = re.compile(r"(?i)time|span|window|segment|interval|moment|start|begin|stop|(^|[ _])(end|ts)\b")

_EDGES, _SPANS = ("start", "end", "start_frame", "end_frame", "last_frame"), ("span", "frame_span")
_FORMS = "{}_seconds {}_sec {}_secs {}_s {}_time_s {}_time {}_timestamp time_{} {}"
_START = re.compile(r"\b(start(ing)?|begin|first frame|onset|stime|tmin)(?![a-z])")
_END = re.compile(r"\b(end(ing)?|stop|finish|last frame|etime|tmax)(?![a-z])")
_CUT_NAME = re.compile(r"_([0-9]{6})_[0-9]{6}\.\w+$")  # Kinetics' files have their uncut times.
_TAKE_WHOLE = {"each file should be used whole, as when it is already trimmed": WHOLE}


def bounding_columns(table: Table, path: str, given: Columns, notes: Notes) -> Bounds:
    """Names are recognised only for roles that are not given."""
    stated: Bounds = {role: given[role] for role in (*_EDGES, *_SPANS) if role in given}
    stated_edges = set(stated).intersection(_EDGES)
    if len(stated_edges) > 1 or stated_edges - set(WHOLE) or any(map(stated.get, _SPANS)):
        return stated
    rest = table.without(*(name for name in given.values() if isinstance(name, str) and name != path))
    start, end = _time_columns(rest, path)
    if stated_edges:
        return {"start": start, "end": end} | stated
    if start == "start_seconds" and end and not any(first_values(table.columns[n]) for n in (start, end)):
        return {"start": start, "end": end}  # As `check --manifest` marks whole files.
    if not (start and end) and not _are_uncut_times(rest, path):
        _refuse_unread(rest, start, end, notes)
    options = [{"start": start, "end": end}] if start or end else []
    timed = [] if stated else [name for name in rest.columns if TIME_NAME.search(name)]
    usual = [name for name in timed if name in map(table.find, SPAN_NAMES)]
    spans = [name for name in usual if _holds_spans(name, first_values(table.columns[name]))]
    if not options and not spans:
        _refuse_other_spans(table, timed, usual)
        return WHOLE
    options += [{"span": name} for name in spans]
    names, choices = examples(filter(None, (n for o in options for n in o.values()))), _as_seconds(options)
    if len(options) > 1:
        raise Unsettled(
            f"{table.url}: {names} may hold the start and end of segments", {**choices, **_TAKE_WHOLE}
        )
    if sign := _sign_of_frames(table.sample(2000), options[0]):
        frames = {"frame_span": spans[0]} if spans else {"start_frame": start, "end_frame": end}
        choices = {"they count frames": frames, **choices, **_TAKE_WHOLE}
        raise Unsettled(f"{table.url}: {names} may not be seconds, {sign}", choices)
    if not table.has_own_times and (link := _link_column(table, path)):
        is_list = spans and any(len(spans_in(c) or ()) > 1 for c in first_values(table.columns[spans[0]]))
        is_likely_uncut = is_list or (link == path and not _cut_start(table, path))
        raise Unsettled(
            f"{table.url}: since the table has `{link}`, {names} may be times in the uncut video",
            {**choices, **_TAKE_WHOLE} if is_likely_uncut else {**_TAKE_WHOLE, **choices},
        )
    return options[0]


def _as_seconds(options: list[Bounds]) -> Choices:
    return {f"{examples(filter(None, o.values()))} are seconds within each file": o for o in options[:3]}


def _time_columns(table: Table, path: str) -> tuple[str | None, str | None]:
    start, end = (
        table.find(*(form.format(word) for form in _FORMS.split() for word in words))
        for words in (("start", "begin"), ("end", "stop", "finish"))
    )
    return (None, None) if start and _are_uncut_times(table, path, start) else (start, end)


def _are_uncut_times(table: Table, path: str, start: str | None = None) -> bool:
    """Kinetics' times are those of the uncut video, whatever table they were copied into."""
    start = start or table.find(*(form.format("start") for form in _FORMS.split()))
    if start and (cut := _cut_start(table, path)) and seconds(table.take([0]), start)[0].as_py() == int(cut):
        return True
    return spelling(start or "") == "timestart" and table.find("youtube_id") is not None


def _cut_start(table: Table, path: str) -> str | None:
    return match[1] if (match := _CUT_NAME.search(str(table.columns[path][0]))) else None


def _refuse_unread(table: Table, start: str | None, end: str | None, notes: Notes) -> None:
    """Other columns that speak of a start or an end, where no pair is recognised."""
    words = {n: re.sub(r"(?<=[a-z])(?=[A-Z])|_", " ", n).lower() for n in table.without(start, end).columns}
    starts = [name for name in words if _START.search(words[name])]
    ends = [name for name in words if _END.search(words[name]) or (starts and words[name] == "offset")]
    if not (unread := starts + ends + [n for n in words if start and words[n] in ("duration", "length")]):
        return
    first, last = start or next(iter(starts), None), end or next(iter(ends), None)
    problem = f"{table.url}: clips are not bounded by {examples(unread)}"
    # Diving48's rows all start at 0: they only describe whole files.
    if (
        not first
        or not pc.match_substring_regex(table.text(first), r"^[0:.,]*[1-9][0-9:.,]*$|^\[").true_count
    ):
        notes.add(f"{problem}; for whole videos, pass {shown(WHOLE)}, or else name the segments' columns")
        return
    in_frames = {"frame" in name.lower() for name in (first, last) if name}
    roles = ("start_frame", "last_frame" if "last" in words.get(last or "", "") else "end_frame")
    bounds = dict(zip(roles if True in in_frames else WHOLE, (first, last), strict=True))
    case = (
        "they are the start and end of segments"
        if last
        else f"each segment runs from `{first}` to its video's end"
    )
    is_unit_known = len(in_frames) == 1 and not re.search(r"\b[mun]s(ecs?)?\b|milli|micro", words[unread[0]])
    raise Unsettled(problem, ({case: bounds} if is_unit_known else {}) | _TAKE_WHOLE)


def _holds_spans(name: str, cells: list[Any]) -> bool:
    """Whether most cells are pairs of times. Two `times` alone are moments."""
    found = [(cell, spans_in(cell)) for cell in cells if cell != []]
    pairs = [own for cell, own in found if own and (own is cell or not name.lower().endswith("times"))]
    times = [str(time) for own in pairs for pair in own for time in pair if time is not None]
    numeric = [time for time in times if re.match(r"-?[0-9.:]+", time)]
    return bool(numeric) and 2 * len(numeric) >= len(times) and 2 * len(pairs) >= len(found)


def _refuse_other_spans(table: Table, timed: list[str], usual: list[str]) -> None:
    """Pairs under another name for a time, and lists of objects that each have a start and an end."""
    for name in timed:
        cells = first_values(table.columns[name])
        problem = f"{table.url}: {name!r} may hold the start and end of segments"
        if _holds_spans(name, cells):
            raise Unsettled(problem, {**_as_seconds([{"span": name}]), **_TAKE_WHOLE})
        if name in usual and any(is_records(cell) and set(WHOLE) <= set(cell[0]) for cell in cells):
            raise Unsettled(
                problem,
                {"each segment is an example": {role: f"{name}.{role}" for role in WHOLE}, **_TAKE_WHOLE},
            )


def _sign_of_frames(table: Table, bounds: Bounds) -> str | None:
    is_pairs = "span" in bounds or table.has_own_times
    rate = next(
        (n for n in table.columns if re.search(r"fps|framerate|frames$|framecount", spelling(n))), None
    )
    duration = table.find("duration", "video_duration", "length")
    if not (duration or (rate and is_pairs)):
        return None
    written = [str(cell) for name in bounds.values() if name for cell in first_values(table.columns[name])]
    table, plain = in_segments(table, bounds, Notes())
    start, end = edges(table, plain)
    are_whole = not np.nan_to_num(np.concatenate([start, end]) % 1).any() and ":" not in "".join(written)
    if rate and is_pairs and are_whole:
        return f"since they are whole numbers and the table has `{rate}`"
    try:
        length = np.asarray(seconds(table, duration)) if duration else np.nan
        length = np.where(length > 0, length, np.nan)  # Tables mark an unknown one with 0 or -1.
    except Unsettled:  # Its durations are no times.
        return None
    if not is_pairs and (abs(end - start - length) <= 1).mean() >= 0.5:  # They are the segments' own.
        return None
    is_late = (end > length + 1).any() if are_whole else (end > 1.1 * length + 1).mean() > 0.1
    return f"since they exceed `{duration}`" if is_late else None


def _link_column(table: Table, path: str) -> str | None:
    """A column that names the video from which the files may have been cut."""
    others = table.without(path)
    found = table.find("youtube_id", "ytid", "yt_id") or others.find(
        "url", "video_url", "youtube_url", "link"
    )
    linked = (n for n, values in others.columns.items() if re.match(r"\S*youtu\.?be", str(values[0])))
    return (
        found or next(linked, None) or (path if _cut_start(table, path) and table.find(*SPAN_NAMES) else None)
    )
