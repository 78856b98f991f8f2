"""Path lists: `<path> <label>` on each line, where the path may hold spaces and the label may be missing."""

import re
from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from clippipes.containers.members import ARCHIVE_SUFFIX, VIDEO_SUFFIX, is_video
from clippipes.errors import DatasetError
from clippipes.labels.rows import Notes, Rows, at_lines, strings

_PATH = rf"(?:https?://[^\s,;]*\?\S*|.*(?:{VIDEO_SUFFIX}|{ARCHIVE_SUFFIX}))"
_LINE = re.compile(
    rf"""(?:"(?P<quoted>[^"]+)"|'(?P<single>{_PATH})'|(?P<path>{_PATH}))(?:(?P<gap>[\s,;|])(?P<label>.*))?""",
    re.I,
)


def read_path_list(url: str, text: bytes, notes: Notes) -> Rows:
    lines = pc.utf8_trim_whitespace(pc.split_pattern(pa.array([text], pa.large_string()), "\n").flatten())
    filled = pc.greater(pc.binary_length(lines), 0)
    numbers = np.flatnonzero(filled.to_numpy(zero_copy_only=False)) + 1
    lines = lines.filter(filled).cast(pa.string())
    if (clean := _clean(lines, text)) is not None:
        return Rows(url, *clean, at_lines(url, numbers))
    where = at_lines(url, numbers)
    found = {
        row: _split(line, where(row)) for row, line in enumerate(lines.to_pylist()) if not _is_comment(line)
    }
    numbers = numbers[list(found)]
    paths, labels = (strings([pair[side] for pair in found.values()]) for side in (0, 1))
    if (real := video_rows(paths, at_lines(url, numbers), notes)) is not None:
        paths, labels, numbers = paths.take(real), labels.take(real), numbers[real]
    return Rows(url, paths, labels, at_lines(url, numbers))


def video_rows(paths: pa.Array, where: Callable[[int], str], notes: Notes) -> NDArray[np.int64] | None:
    """The rows to keep, where a few among names of videos have no suffix: titles, totals and the like."""
    if all_videos(paths):
        return None
    videos = pc.match_substring_regex(paths, VIDEO_SUFFIX + "$", ignore_case=True)
    files = pc.match_substring_regex(
        paths, rf"\.[a-z0-9]*[a-z][a-z0-9]*$|://|{ARCHIVE_SUFFIX}/", ignore_case=True
    )
    real = pc.or_(videos, files).to_numpy(zero_copy_only=False)
    if real.all() or 2 * videos.true_count < len(paths):
        return None
    first = int(np.argmin(real))
    notes.add(
        f"{where(first)}: {paths[first].as_py()[:100]!r} is no video's name, and is left out, as are "
        f"{(~real).sum() - 1} more such row(s); a header must call its columns `path` and `label`"
    )
    return np.flatnonzero(real)


def _is_comment(line: str) -> bool:
    """Some of HMDB51's names begin with #, so the mark alone makes no comment."""
    return not line.strip(",;| \t") or (line[0] == "#" and (line[1:2].isspace() or not _LINE.fullmatch(line)))


def all_videos(paths: pa.Array) -> bool:
    """Whether every path ends in a video's suffix."""
    tails = pc.binary_slice(paths.cast(pa.binary()), -6).unique().to_pylist()
    return all(tail is not None and is_video(tail.decode(errors="ignore")) for tail in tails)


def _clean(lines: pa.Array, text: bytes) -> tuple[pa.Array, pa.Array] | None:
    """Paths and labels without a Python loop, where every line has the same plain form."""
    if text.lstrip().startswith(b"#") or b"\n# " in text or b'"' in text:
        return None
    if all_videos(lines[:100]) and all_videos(lines):
        return lines, pa.nulls(len(lines), pa.string())
    pairs = pc.ascii_split_whitespace(lines, max_splits=1, reverse=True)
    if len(pairs.flatten()) != 2 * len(lines):
        return None
    paths, labels = pc.list_element(pairs, 0), pc.list_element(pairs, 1)
    plain = all_videos(paths) and not any(map(is_video, labels.unique().to_pylist()))
    return (paths, labels) if plain else None


def _split(line: str, where: str) -> tuple[str, str | None]:
    match = _LINE.fullmatch(line)
    if match is None:  # An id, or a path with an unusual suffix.
        words = line.rsplit(None, 1) if re.search(r"\s", line) else line.rsplit(",", 1)
        return words[0].rstrip(",;"), words[1] if len(words) == 2 else None
    label = (match["label"] or "").strip(",;| \t")
    if len(label) > 1 and label[0] == label[-1] == '"' and '"' not in label[1:-1]:
        label = label[1:-1]
    elif not label.startswith("[") and (
        re.fullmatch(r"-?[0-9.]+(\s+-?[0-9.]+)+", label)
        or (match["gap"] != " " and (match["gap"] or " ") in label)
    ):
        raise DatasetError(
            f"{where}: {label[:50]!r} may be several labels, or a label and other columns; write several "
            "labels as [1, 2], or add a header that names the columns, such as `path,label,start,end`"
        )
    return match["quoted"] or match["single"] or match["path"], label or None
