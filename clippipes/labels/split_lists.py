"""UCF101 and HMDB51, whose annotations are a folder of lists for three folds."""

import re
from collections.abc import Mapping, Sequence

import numpy as np

from clippipes.errors import DatasetError, UsageError
from clippipes.labels.class_files import classes_beside
from clippipes.labels.classes import ClassFinder
from clippipes.labels.path_list import read_path_list
from clippipes.labels.rows import Notes, Query, Rows, examples, strings
from clippipes.labels.splits import ALL, refuse_split_and_fold, split_name
from clippipes.labels.text import first_lines, read_content
from clippipes.storage import urls

UCF101_LIST = re.compile(r"(?:^|/)(?P<name>train|test)list0*(?P<fold>[0-9]{1,3})\.txt$", re.I)
HMDB51_LIST = re.compile(r"(?:^|/)(?P<name>[^/]+)_test_split(?P<fold>[0-9]{1,3})\.txt$", re.I)

_UCF101_LINE = re.compile(r"\w+[/\\]v_\w+_g[0-9]+_c[0-9]+\.avi(\s+[0-9]+)?")
_HMDB51_FLAGS = {"train": "1", "test": "2", "unused": "0"}

Line = tuple[str, str | None, str]
"""A path, what follows it, and where it is written."""


def is_ucf101(url: str, text: bytearray) -> bool:
    """Lists that other tools derive from UCF101's look the same, but count from 0: those are path lists."""
    lines = [line.strip() for line in first_lines(text) if line.strip()]
    named = UCF101_LIST.search(url) and all(re.search(r"[/\\]", line) for line in lines)
    official = lines and all(map(_UCF101_LINE.fullmatch, lines))
    return bool(named or official) and not re.search(rb"(?m)[ \t]0[ \t]*$", text)


def read_ucf101(origin: str, files: Sequence[str], query: Query, notes: Notes) -> Rows:
    """A video's class is its folder in the list. The number beside it, counted from 1, must agree."""
    lists = _of_fold(origin, files, UCF101_LIST, query)
    if not lists:  # One list, under a name of the user's own.
        refuse_split_and_fold(origin, query)
    chosen = _split(origin, query, [name.lower() for name in lists.values()]) if lists else ""
    lines, wanted = [], []
    for url, name in (lists or {origin: ""}).items():
        found = _lines(url, query, notes)
        lines += found
        wanted += [chosen in (name.lower(), ALL)] * len(found)
    folders = []
    for path, _, where in lines:
        if "/" not in path:
            raise DatasetError(f"{where}: {path[:200]!r} has no class folder; write `Class/video.avi`")
        folders.append(path.split("/")[-2])
    # The official order ignores case: Hammering comes before HammerThrow.
    listed = classes_beside(query.storage, files[0], ["classInd.txt"])
    classes = listed or sorted(set(folders), key=lambda name: (name.lower(), name))
    finder = ClassFinder(classes)
    for (_, number, where), folder in zip(lines, folders, strict=True):
        if number is not None and (listed or not query.classes):
            due = finder.label(folder, where) + 1
            if number.lstrip("0") != str(due):
                raise DatasetError(
                    f"{where}: {folder} is class {due} in {'classInd.txt' if listed else 'sorted order'}, "
                    f"not {number[:20]}; put the right classInd.txt beside the list, or pass "
                    "annotation_format='path_list' to take the numbers as they are"
                )
    return _rows(origin, lines, folders, wanted, classes)


def read_hmdb51(origin: str, files: Sequence[str], query: Query, notes: Notes) -> Rows:
    """A video's class is in its list's name. The number beside it is its split, not a label."""
    lists = _of_fold(origin, files, HMDB51_LIST, query)
    if not lists:
        raise DatasetError(f"{origin}: HMDB51's lists are called <class>_test_split<N>.txt; rename it")
    flags = _HMDB51_FLAGS.get(_split(origin, query, list(_HMDB51_FLAGS)), "12")
    lines, names = [], []
    for url, name in lists.items():
        found = _lines(url, query, notes)
        lines += found
        names += [name] * len(found)
    for _, found_flag, where in lines:
        if found_flag not in _HMDB51_FLAGS.values():
            raise DatasetError(
                f"{where}: the video's name must be followed by 1 (train), 2 (test) or 0 (unused)"
            )
    return _rows(origin, lines, names, [str(line[1]) in flags for line in lines], sorted(set(lists.values())))


def _of_fold(origin: str, files: Sequence[str], pattern: re.Pattern[str], query: Query) -> Mapping[str, str]:
    """The lists of the chosen fold, by default the first, each with the first part of its name."""
    found = {url: match for url in files if (match := pattern.search(url))}
    folds = sorted({int(match["fold"]) for match in found.values()})
    if found and query.fold not in (None, *folds):
        raise UsageError(f"fold={query.fold} is not in {origin}; pass one of {examples(folds, 8)}")
    fold = min(folds, default=None) if query.fold is None else query.fold
    lists = {url: match["name"] for url, match in found.items() if int(match["fold"]) == fold}
    if len(folders := sorted({urls.parent(url) for url in lists})) > 1:
        raise DatasetError(
            f"{origin}: there are split lists in {examples(folders)}; pass only one of these folders"
        )
    return lists


def _split(origin: str, query: Query, choices: list[str]) -> str:
    split = choices[0] if query.split is None and len(choices) == 1 else split_name(query.split or "")
    if split not in (*choices, ALL):
        raise UsageError(f"split={query.split!r} is not in {origin}; pass one of {examples(choices)}")
    return split


def _lines(url: str, query: Query, notes: Notes) -> list[Line]:
    rows = read_path_list(url, read_content(query.storage, url), notes)
    pairs = zip(rows.keys.to_pylist(), rows.labels.to_pylist(), strict=True)
    return [(path.replace("\\", "/"), rest, rows.where(row)) for row, (path, rest) in enumerate(pairs)]


def _rows(origin: str, lines: list[Line], labels: list[str], wanted: list[bool], classes: list[str]) -> Rows:
    return Rows(
        origin,
        strings([path.rpartition("/")[2] for path, _, _ in lines]),
        strings(labels),
        lambda row: lines[row][2],
        wanted=np.array(wanted, bool),
        classes=classes,
        names_only=True,
        by_id=True,
    )
