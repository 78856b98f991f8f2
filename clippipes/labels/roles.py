"""`columns=`: which column of a table plays which role."""

import ast
import json
import re
from collections.abc import Mapping, Sequence
from typing import Any

from clippipes.errors import DatasetError, UsageError

Column = str | int | Sequence[str | int] | Mapping[str, str | int] | None
Columns = Mapping[str, Column]

Choices = Mapping[str, Columns]
"""For each thing that may be true of a table, the roles that say so. The likeliest comes first."""

INFO_ROLES = ("width", "height", "fps", "num_frames", "duration")
ROLES = (
    *("path", "label", "start", "end", "span", "start_frame", "end_frame", "last_frame", "frame_span"),
    *("split", "fold", *INFO_ROLES),
)
_BY_STREAM = ("path", "start", "end", "start_frame", "end_frame", "last_frame")
FILE_NAMES = ("path", "video_path", "file_path", "clip_path", "relative_path", "file", "file_name")
VIDEO_NAMES = (
    *(*FILE_NAMES, "video_file", "video", "clip", "video_name", "clip_name", "vid_name"),
    *("video_id", "clip_id", "vid", "videos"),
)
PATH_NAMES = (*VIDEO_NAMES, "id", "name", "url", "uri", "video_url", "youtube_id", "ytid")
"""What a column of paths may be called, the likeliest first. The last ones may also describe a dataset."""
CAPTION_NAMES = (
    *("caption", "captions", "text", "txt", "sentence", "description"),
    *("sentences", "query", "prompt"),
)
LIST_OF_DICTS = (
    "For an unsupported format, parse it yourself and pass a list of dicts: "
    'cp.list_videos([{"path": "videos/a.mp4", "start": 0.5, "end": 2.0, "caption": "A kite."}, ...]).'
)
ONWARDS = re.compile(r"([0-9]+):")
"""As the label, such as "1:", a position and all that follow it."""


class Unsettled(DatasetError):
    """A table that `columns=` may settle. `advice.advised` tries the choices, and words those that work."""

    def __init__(self, message: str = "", choices: Choices | None = None) -> None:
        super().__init__(message)
        self.choices = choices


def check_columns(columns: Any) -> None:
    if not isinstance(columns, Mapping):
        raise UsageError(f"columns={columns!r} is not valid: pass a dict, such as {shown(label='verb')}")
    for role, column in columns.items():
        if role not in ROLES:
            raise UsageError(f"columns= has no role {role!r}: the roles are {', '.join(ROLES)}")
        is_list = role in ("label", "path") and isinstance(column, list | tuple) and column
        parts = column if is_list else [column]
        if isinstance(column, Mapping) and role in _BY_STREAM:
            _check_streams(role, column, columns.get("path"))
            parts = column.values()
        is_valid = all(isinstance(part, str) or (type(part) is int and part >= 0) for part in parts)
        if not is_valid and (column is not None or role == "path"):
            raise UsageError(
                f"columns={{{role!r}: {column!r}}} is not valid: pass a column's name, or its position from 0"
            )
    stated = {role for role, column in columns.items() if column is not None}
    info = stated.intersection(INFO_ROLES)
    if info and not ({"width", "height"} <= info and ("fps" in info or {"num_frames", "duration"} <= info)):
        raise UsageError(
            f"{shown(columns)} is not valid: name `width` and `height`, and two of `fps`, `num_frames` and "
            "`duration`"
        )
    forms = ({"start", "end"}, {"start_frame", "end_frame", "last_frame"}, {"span"}, {"frame_span"})
    if {"end_frame", "last_frame"} <= stated or sum(bool(stated & form) for form in forms) > 1:
        raise UsageError(f"{shown(columns)} is not valid: give a segment one start and one end, in one unit")


def _check_streams(role: str, column: Mapping[Any, Any], paths: Any) -> None:
    if not column or not all(isinstance(name, str) and name for name in column):
        raise UsageError(f"columns={{{role!r}: {column!r}}} is not valid: give each stream a name")
    if unknown := [name for name in column if not isinstance(paths, Mapping) or name not in paths]:
        raise UsageError(f"columns= gives a `{role}` to the stream {unknown[0]!r}: give it a `path` too")


def column_parts(columns: Columns) -> list[str | int]:
    """Every name and position that is given."""
    values = (list(value.values()) if isinstance(value, Mapping) else value for value in columns.values())
    return [part for value in values for part in ([value] if isinstance(value, str | int) else value or ())]


def named(columns: Columns) -> list[str]:
    """The columns that are given by name."""
    return [part for part in column_parts(columns) if isinstance(part, str) and not ONWARDS.fullmatch(part)]


def by_position(columns: Columns) -> bool:
    return bool(column_parts(columns)) and not named(columns)


def shown(given: Columns | None = None, /, **columns: Column) -> str:
    """The argument as a user would write it."""
    pairs = {**(given or {}), **columns}.items()
    values = (f'"{role}": {"None" if c is None else json.dumps(c, ensure_ascii=False)}' for role, c in pairs)
    return f"columns={{{', '.join(values)}}}"


def parse_columns(items: Sequence[str]) -> dict[str, Column]:
    """From a command line: ROLE=COLUMN or ROLE.STREAM=COLUMN pairs, or a dict as a message shows it."""
    columns: dict[str, Any] = {}
    for item in items:
        try:
            if item.lstrip().startswith("{"):
                columns |= ast.literal_eval(re.sub(r":\s*null\b", ": None", item.strip()))
                continue
            for role, value in (pair.split("=", 1) for pair in item.split(",")):
                is_off = value.lower() in ("", "none", "null")
                column = None if is_off else int(value) if value.isdecimal() else value
                role, _, stream = role.strip().partition(".")
                columns[role] = {**columns.get(role, {}), stream: column} if stream else column
        except (ValueError, SyntaxError, TypeError):
            raise UsageError(
                f"--columns {item} is not valid: write it as path=0,label=verb,end=none"
            ) from None
    return columns
