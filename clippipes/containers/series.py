"""What the numbers in the names of a folder's images prove: one video, separate pictures, or neither."""

import glob
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from decimal import Decimal
from fnmatch import fnmatchcase
from itertools import chain, count, pairwise
from statistics import median_low
from typing import Any

_INTEGER = re.compile(r"[0-9]{1,24}")
_DECIMAL = re.compile(r"[0-9]{1,24}(?:\.[0-9]{1,9})?")
_FLOW = re.compile(r"(?:(?:flow_?)?[xyuv]_|flow_?[xyuv]?)[0-9]+[^0-9]*", re.I)
# As in `DSC_0042.JPG`, `DSC00042.JPG` and `P1010042.JPG`.
_CAMERA = re.compile(r"(?:[A-Z_]{3}[A-Z0-9_]|P[0-9]{3})[0-9]{4}\.(?:JPG|jpg)")
FEW = 5
"""Fewer numbers than this may be evenly spaced by chance. A series also outnumbers strays by this factor."""


def group_series(images: Iterable[str]) -> list[list[str]]:
    """The numbered images by the text around their numbers, largest group first. Flow yields to others."""
    numbered = [name for name in images if _INTEGER.search(name)]
    pictures = [name for name in numbered if not _FLOW.fullmatch(name)]
    is_mostly_flow = len(pictures) < FEW and len(numbered) > 2 * FEW * len(pictures)  # As beside a thumbnail.
    return _grouped(numbered if is_mostly_flow else pictures, _shape)


def main_series(groups: Sequence[list[str]]) -> list[str]:
    """The group beside which the others are strays, such as a thumbnail or a copy; or nothing."""
    return groups[0] if groups and len(groups[0]) >= FEW * sum(map(len, groups[1:])) else []


def evenly_numbered(series: list[str]) -> list[str]:
    """The series in order, if a counter or a steady clock numbers it; or nothing."""
    for number in (_INTEGER, _DECIMAL):
        ordered, varying = _sorted(series, number)
        if len(varying) == 1 and _is_even(varying[0]):
            return ordered
        # As in `0001_33ms.jpg`, `0002_67ms.jpg`.
        counters = [column for column in varying if set(_steps(column)) == {1}]
        counts = any(column[0] <= 1 for column in counters) or (counters and all(map(_is_even, varying)))
        if counts and len(series) >= FEW and all(min(_steps(column)) >= 0 for column in varying):
            return ordered
    return []


def in_order(names: list[str]) -> list[str]:
    """Images that are known to be frames, by their numbers; nothing unless those give exactly one order."""
    is_one_shape = len(set(map(_shape, names))) == 1
    if is_one_shape and (ordered := evenly_numbered(names)):
        return ordered
    as_integers, as_decimals = (_sorted(names, number)[0] for number in (_INTEGER, _DECIMAL))
    keys = {_numbers(name, _INTEGER)[: None if is_one_shape else 1] for name in names}
    is_one_order = len(keys) == len(names) and as_integers == as_decimals
    return as_integers if is_one_order and len(set(map(_head, names))) == 1 else []


def may_be_frames(groups: Sequence[list[str]]) -> list[str]:
    """A series that is too regular to be taken for separate pictures on trust; or nothing."""
    main = main_series(groups)
    columns = [sorted(set(column)) for column in _sorted(main, _INTEGER)[1]]
    has_counter = any(len(values) >= FEW and len(set(_steps(values))) == 1 for values in columns)
    if is_from_camera(main):
        return main if len(groups) == 1 or evenly_numbered(main) else []
    if has_one_number(main) or has_counter or (len(main) > 1 and not columns):
        return main
    groups = [group for group in groups if not is_from_camera(group)]
    for group in groups:
        clock = sorted({int("".join(_INTEGER.findall(name))) for name in group})
        if _is_regular(clock) or ((len(group) > 2 or clock[0] <= 1) and evenly_numbered(group)):
            return group
    # A counter before text that varies, as in `0001_9f2c.jpg`.
    for group in _grouped(chain(*groups), _head)[:1]:
        firsts = sorted(_numbers(name, _INTEGER)[0] for name in group)
        if len(group) >= (3 if firsts[0] <= 1 else FEW) and set(_steps(firsts)) == {1}:
            return group
    return []


def has_one_number(series: list[str]) -> bool:
    """Whether a single number varies. A second may count cameras, and not time."""
    return any(len(_sorted(series, number)[1]) == 1 for number in (_INTEGER, _DECIMAL))


def counter_of(series: list[str]) -> list[Any] | None:
    """The values of the one number that varies, in order."""
    columns = (_sorted(series, number)[1] for number in (_INTEGER, _DECIMAL))
    return next((list(varying[0]) for varying in columns if len(varying) == 1), None)


def flow_patterns(groups: Sequence[list[str]]) -> dict[str, str] | None:
    """Globs for the streams `flow_x` and `flow_y`, if those are the only series."""
    heads = sorted(_head(group[0]) for group in groups if _FLOW.fullmatch(group[0]))
    axes = "".join(head.lower().removeprefix("flow").strip("_") for head in heads)
    is_flow = len(groups) == 2 == len(heads) and axes in ("xy", "uv")
    return {"flow_x": f"{heads[0]}*", "flow_y": f"{heads[1]}*"} if is_flow else None


def is_from_camera(series: list[str]) -> bool:
    """Cameras number photographs as tools number frames."""
    return bool(series) and all(map(_CAMERA.fullmatch, series))


def matching(images: Iterable[str], pattern: str) -> list[str]:
    return [name for name in images if fnmatchcase(name, pattern) and _INTEGER.search(name)]


def patterns_for(series: list[str], images: list[str]) -> dict[str, int]:
    """Globs that pick the series, in one format, out of `images`, and how many frames each gives."""
    head, *_, tail = map(glob.escape, _INTEGER.split(series[0]))
    suffix = series[0][series[0].rfind(".") :]
    wanted, found = {name for name in series if name.endswith(suffix)}, {}
    columns = list(zip(*map(_INTEGER.findall, series), strict=False))
    if len(columns) > 1 and not has_one_number(series):  # As for one camera: only the counter varies.
        counter, numbers = max(range(len(columns)), key=lambda at: len(set(columns[at]))), count()
        pattern = _INTEGER.sub(lambda number: "*" if next(numbers) == counter else number[0], series[0])
        if len(frames := in_order(matching(images, pattern))) >= FEW:
            found[pattern] = len(frames)
    for pattern in (f"{head or '[0-9]'}*{suffix}", f"{head}*{tail}", f"{head}*[0-9]{tail}"):
        if set(frames := in_order(matching(images, pattern))) >= wanted:
            return found | {pattern: len(frames)}
    return found


def _shape(name: str) -> str:
    return _DECIMAL.sub("0", name.rpartition(".")[0])


def _head(name: str) -> str:
    return _INTEGER.split(name)[0]


def _grouped(names: Iterable[str], key: Callable[[str], str]) -> list[list[str]]:
    groups = defaultdict(list)
    for name in sorted(names):
        groups[key(name)].append(name)
    return sorted(groups.values(), key=len, reverse=True)


def _numbers(name: str, number: re.Pattern[str]) -> tuple[Any, ...]:
    return tuple(map(int if number is _INTEGER else Decimal, number.findall(name)))


def _sorted(series: list[str], number: re.Pattern[str]) -> tuple[list[str], list[tuple[Any, ...]]]:
    """The names by their numbers, and the values of each number that is not the same in all."""
    rows = sorted((_numbers(name, number), name) for name in series)
    columns = zip(*(numbers for numbers, _ in rows), strict=False)
    return [name for _, name in rows], [column for column in columns if len(set(column)) > 1]


def _steps(values: Sequence[Any]) -> list[Any]:
    return [b - a for a, b in pairwise(values)]


def _is_even(values: Sequence[Any]) -> bool:
    """A clock may jitter, but not by as much as a missing frame."""
    least, most = min(steps := _steps(values)), max(steps)
    if least == most:
        return bool(least > 0 and (least == 1 or len(values) > 2 or values[0] <= 1))
    return bool(len(values) >= FEW and 2 * most <= 3 * least)


def _is_regular(values: Sequence[int]) -> bool:
    """Whether most steps are about the same. Between photographs they vary far more."""
    if len(values) < FEW:
        return False
    usual = median_low(steps := _steps(values))
    jitter = usual // 8 if len(values) >= 3 * FEW else 0
    return 4 * sum(abs(step - usual) <= jitter for step in steps) >= 3 * len(steps)
