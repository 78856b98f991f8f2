"""Path lists: `<path> <label>` on each line, where the path may hold spaces and the label may be missing."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from clippipes.catalog.rows import Rows, at_lines, strings
from clippipes.errors import DatasetError
from clippipes.storage.members import ARCHIVE_SUFFIX, VIDEO_SUFFIX, is_video

_PATH = rf"(?:https?://[^\s,;]*\?\S*|.*(?:{VIDEO_SUFFIX}|{ARCHIVE_SUFFIX}))"
_LINE = re.compile(
    rf"""(?:"(?P<quoted>[^"]+)"|'(?P<single>{_PATH})'|(?P<path>{_PATH}))(?:(?P<gap>[\s,;|])(?P<label>.*))?""",
    re.I,
)


def read_path_list(url: str, text: bytes) -> Rows:
    lines = pc.utf8_trim_whitespace(pc.split_pattern(pa.array([text], pa.large_string()), "\n").flatten())
    filled = pc.greater(pc.binary_length(lines), 0)
    where = at_lines(url, np.flatnonzero(filled.to_numpy(zero_copy_only=False)) + 1)
    lines = lines.filter(filled).cast(pa.string())
    if (clean := _clean(lines, text)) is not None:
        return Rows(url, *clean, where)
    numbers, paths, labels = [], [], []
    for row, line in enumerate(lines.to_pylist()):
        if not line.strip(",;| \t") or (
            line[0] == "#" and (line[1:2].isspace() or not _LINE.fullmatch(line))
        ):
            continue
        path, label = _split(line, where(row))
        numbers.append(row)
        paths.append(path)
        labels.append(label)
    return Rows(url, strings(paths), strings(labels), lambda row: where(numbers[row]))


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
