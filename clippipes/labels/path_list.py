"""Path lists: `<path> <label>` on each line, where the path may hold spaces and the label may be missing."""

import csv
import re
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from clippipes.containers.members import ARCHIVE_SUFFIX, VIDEO_SUFFIX, is_video
from clippipes.labels.cells import joined
from clippipes.labels.roles import Unsettled, shown
from clippipes.labels.rows import Notes, Rows, at_lines, strings
from clippipes.labels.text import blocks_of, numbered_lines

_PATH = rf"(?:https?://[^\s,;]*\?\S*|.*(?:{VIDEO_SUFFIX}|{ARCHIVE_SUFFIX}))"
_LINE = re.compile(
    rf"""(?:"(?P<quoted>[^"]+)"|'(?P<single>{_PATH})'|(?P<path>{_PATH}))(?:(?P<gap>[\s,;|])(?P<label>.*))?""",
    re.I,
)
_COUNTED = re.compile(r"(.+?)\s+([0-9]{1,9})\s+(-?[0-9]+(?:\s+-?[0-9]+)*)")


def read_path_list(url: str, text: bytearray, notes: Notes, *, is_source: bool = False) -> Rows:
    """It may empty `text`."""
    if (clean := _clean(url, text)) is not None:
        return clean
    lines = {number: line for number, line in numbered_lines(text) if not _is_comment(line)}
    rows = _rows(url, lines, notes)
    counted = [
        match for line in lines.values() if not _LINE.fullmatch(line) and (match := _COUNTED.fullmatch(line))
    ]
    if not counted or len(counted) < len(lines):
        return rows

    def with_counts() -> Rows:
        """TSN's and mmaction2's `<folder> <frames> <label>`."""
        paths, counts, labels = zip(*(match.groups() for match in counted), strict=True)
        for row, label in enumerate(labels):
            if len(label.split()) > 1:
                raise Unsettled(
                    f"{rows.where(row)}: {label[:50]!r} may be several labels, or a label and other columns",
                    {"a count of frames is followed by several labels": {"path": 0, "label": "2:"}},
                )
        return replace(
            rows, keys=strings(paths), labels=strings(labels), frame_counts=pa.array(map(int, counts))
        )

    return with_counts() if is_source else replace(rows, other_reading=with_counts)


def _rows(url: str, lines: dict[int, str], notes: Notes) -> Rows:
    numbers = np.array(list(lines), np.int64)
    where, bare = at_lines(url, numbers), [line for line in lines.values() if not _LINE.fullmatch(line)]
    mark = next((mark for mark in "\t;," if all(mark in line.rstrip(mark) for line in bare)), None)
    found = [_split(line, mark, where(row)) for row, line in enumerate(lines.values())]
    paths, labels = (strings([pair[side] for pair in found]) for side in (0, 1))
    if (real := video_rows(paths, at_lines(url, numbers), notes)) is not None:
        paths, labels, numbers = paths.take(real), labels.take(real), numbers[real]
    return Rows(url, paths, labels, at_lines(url, numbers))


def video_rows(paths: pa.Array, where: Callable[[int], str], notes: Notes) -> NDArray[np.int64] | None:
    """The rows to keep, where a few among names of videos have no suffix: titles, totals and the like."""
    if all_videos(paths):
        return None
    videos = pc.match_substring_regex(paths, VIDEO_SUFFIX + "$", ignore_case=True)
    files = pc.match_substring_regex(
        paths, rf"\.[a-z0-9]*[a-z][a-z0-9]*$|^\S+\.$|://|{ARCHIVE_SUFFIX}/", ignore_case=True
    )
    real = pc.or_(videos, files).to_numpy(zero_copy_only=False)
    if real.all() or 2 * videos.true_count < len(paths):
        return None
    first = int(np.argmin(real))
    notes.add(
        f"{where(first)}: {paths[first].as_py()[:100]!r} is not a video's name, and is left out, as are "
        f"{(~real).sum() - 1} more such row(s); if it is a header, name its columns, as in "
        f"{shown(path=paths[first].as_py()[:50])}"
    )
    return np.flatnonzero(real)


def _is_comment(line: str) -> bool:
    """Some of HMDB51's names begin with #, so the mark alone makes no comment."""
    return not line.strip(",;| \t") or (line[0] == "#" and (line[1:2].isspace() or not _LINE.fullmatch(line)))


def all_videos(paths: pa.Array) -> bool:
    """Whether every path ends in a video's suffix."""
    tails = pc.binary_slice(paths.cast(pa.binary()), -6).unique().to_pylist()
    return all(tail is not None and is_video(tail.decode(errors="ignore")) for tail in tails)


def _clean(url: str, text: bytearray) -> Rows | None:
    """The rows without a Python loop, where every line has the same plain form."""
    if text[:1024].lstrip().startswith(b"#") or b"\n# " in text or b'"' in text:
        return None
    paths, labels, filled = [], [], []
    for block in blocks_of(text):
        whole = pa.array([block.removesuffix(b"\n")], pa.string())
        lines = pc.utf8_trim_whitespace(pc.split_pattern(whole, "\n").flatten())
        filled.append(pc.not_equal(lines, "").to_numpy(zero_copy_only=False))
        if filled[-1].any():
            if (pair := _plain(lines.filter(filled[-1]))) is None:
                return None
            paths.append(pair[0])
            labels.append(pair[1])
    if not paths:
        return None
    text.clear()
    is_filled = np.concatenate(filled)
    numbers = range(1, len(is_filled) + 1) if is_filled.all() else np.flatnonzero(is_filled) + 1
    return Rows(url, joined(paths), joined(labels), at_lines(url, numbers))


def _plain(lines: pa.Array) -> tuple[pa.Array, pa.Array] | None:
    if all_videos(lines[:100]) and all_videos(lines):
        return lines, pa.nulls(len(lines), pa.string())
    pairs = pc.ascii_split_whitespace(lines, max_splits=1, reverse=True)
    if len(pairs.flatten()) != 2 * len(lines):
        return None
    paths, labels = pc.list_element(pairs, 0), pc.list_element(pairs, 1)
    plain = all_videos(paths) and not any(map(is_video, labels.unique().to_pylist()))
    return (paths, labels) if plain else None


def _split(line: str, mark: str | None, where: str) -> tuple[str, str | None]:
    """`mark` is the delimiter that all the lines with no video's suffix have, if there is one."""
    match = _LINE.fullmatch(line)
    if match is None and re.search(rf"(?i){VIDEO_SUFFIX}(:|##)|\s[0-9.]+##", line):
        raise Unsettled(f"{where}: this is not `<path> <label>`, or any other known format", {})
    if match is None and mark is not None and not re.search(r"/.*\s-?[0-9]+$", line.replace("\t", "")):
        path, *cells = (cell.strip() for cell in next(csv.reader([line.rstrip(mark)], delimiter=mark)))
        if len(cells) > 1:
            raise _several_columns(where)
        return path, cells[0] if cells else None
    if match is None:  # An id, or a path with an unusual suffix.
        words = line.rsplit(None, 1) if re.search(r"\s", line) else line.rsplit(",", 1)
        return words[0].rstrip(",;"), words[1] if len(words) == 2 else None
    label = (match["label"] or "").strip(",;| \t")
    if len(label) > 1 and label[0] == label[-1] == '"' and '"' not in label[1:-1]:
        label = label[1:-1]
    elif not label.startswith("[") and (
        re.fullmatch(r"(.*\s)?-?[0-9][0-9.:]*\s+-?[0-9][0-9.:]*|-?[0-9.]+\s+[0-9.]+\s.*", label)
        or (match["gap"] != " " and (match["gap"] or " ") in label)
    ):
        raise _several_columns(where)
    return match["quoted"] or match["single"] or match["path"], label or None


def _several_columns(where: str) -> Unsettled:
    return Unsettled(
        f"{where}: this may be several labels, or a label and other columns, and the file has no header to "
        "say which"
    )
