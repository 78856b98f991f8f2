"""Labels and splits from the folders that videos are in."""

import os
from collections.abc import Sequence
from functools import cache
from itertools import compress, takewhile
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from clippipes.errors import DatasetError, UsageError
from clippipes.labels.classes import ClassFinder
from clippipes.labels.paths import mentions
from clippipes.labels.rows import (
    ALL,
    Notes,
    Query,
    Rows,
    examples,
    is_split,
    refuse_mixed_splits,
    split_in,
    split_name,
    strings,
)
from clippipes.masking import redact
from clippipes.storage import urls
from clippipes.storage.listing import is_hidden

Folders = tuple[str, ...]


def folders_of(files: pa.Table) -> list[Folders]:
    """The folders above each file, outside its archive and inside. The archive itself is no folder."""
    names = files["name"].to_pylist()
    archives = files["file"].to_pylist() if "file" in files.column_names else [None] * len(names)

    @cache
    def of_folder(folder: str, archive: str | None) -> Folders:
        outer = [] if urls.is_absolute(folder) else urls.parts(archive or folder + "_")[:-1]
        is_inside = archive and folder.startswith(archive + "/")
        return *outer, *(folder[len(archive or "") + 1 :].split("/")[:-1] if is_inside else ())

    return [
        of_folder(name[: name.rfind("/") + 1], archive) for name, archive in zip(names, archives, strict=True)
    ]


class Splits(NamedTuple):
    """For each file."""

    wanted: NDArray[np.bool_]
    folders: list[Folders]
    """Its folders without the split's."""


def choose_split(root: str, files: pa.Table, query: Query) -> Splits:
    """The files of the split that is asked for, by the names of folders, or else of files."""
    folders, split = folders_of(files), query.split
    distinct = set(folders)
    if split == ALL and not any(parts[:1] == (ALL,) for parts in distinct):
        split = None
    if (depth := _split_depth(distinct, split, query.classes)) is None:
        names = _file_splits(files)
    else:
        names = [parts[depth] if len(parts) > depth else None for parts in folders]
        above = len({parts[:depth] for parts in distinct if len(parts) > depth}) > 1  # As in `cat/train/`.
        folders = [parts[:depth] * above + parts[depth + 1 :] for parts in folders]
    present = sorted({name for name in names if name})
    if split is None:
        refuse_mixed_splits(root, (split_in(name + ".") and name for name in present), query)
        return Splits(np.ones(len(folders), bool), folders)
    chosen = (
        [split] if split in present else [name for name in present if split_name(name) == split_name(split)]
    )
    chosen = chosen or [name for name in present if split_in(name + ".") == split_name(split)]
    if len(chosen) != 1:
        tops = present or sorted({parts[0] for parts in distinct if parts})
        raise UsageError(
            f"split={split!r} cannot apply: {root} has no one subfolder of that name (it has "
            f"{examples(tops) or 'none'}); pass annotations= that have splits, or leave it out"
        )
    known = {*chosen, *(name for name in present if split_in(name + "."))}
    folders = [parts if name in known else () for parts, name in zip(folders, names, strict=True)]
    return Splits(np.array([name == chosen[0] for name in names]), folders)


def _file_splits(files: pa.Table) -> list[str | None]:
    """By each archive's name; or by the videos' own, where every one speaks of a split."""
    if "file" in files.column_names:
        named = {archive: split_in(archive or "") for archive in files["file"].unique().to_pylist()}
        return [named[archive] for archive in files["file"].to_pylist()]
    splits = list(takewhile(bool, (split_in(name.as_py()) for name in files["name"])))
    return splits if len(splits) == len(files) and not mentions(files["name"].combine_chunks(), "/") else []


def _split_depth(folders: set[Folders], split: str | None, classes: Sequence[str] | None) -> int | None:
    """The level of folders that are splits, as `train` and `val` are, or `train_videos` and `val_videos`."""
    known = ClassFinder(classes or [])
    for depth in range(max(map(len, folders), default=0)):
        names = {parts[depth] for parts in folders if len(parts) > depth}
        if split and not depth and split_name(split) in map(split_name, names):
            return 0
        spoken = [split_in(name + ".") for name in names]
        splits = set(spoken) if all(spoken) else {split_name(name) for name in names if is_split(name)}
        is_level = all(spoken) or 2 * sum(map(is_split, names)) >= len(names)
        if (
            is_level
            and (len(splits) > 1 or split_name(split or "") in splits)
            and not any(name in known for name in names)
        ):
            return depth
    return None


def folder_rows(root: str, files: pa.Table, query: Query, notes: Notes) -> Rows:
    """A row for each file. Classes come from all the split folders, so that the splits agree."""
    names, classes, (wanted, folders) = (
        files["name"].combine_chunks(),
        query.classes,
        choose_split(root, files, query),
    )
    depth = _class_depth(set(compress(folders, wanted)), classes)
    labels = [parts[depth] if len(parts) > depth else None for parts in folders]
    loose = wanted & np.array([label is None for label in labels])
    if 0 < loose.sum() < wanted.sum():
        wanted &= ~loose
        notes.add(
            f"{root}: {loose.sum()} video(s) outside the class folders are left out "
            f"({examples(names.filter(loose).to_pylist())}); move them into one, or pass annotations="
        )
    found = sorted({label for label in labels if label is not None})
    if classes is None:
        refuse_numbered(root, found)
    if classes is None and found and query.split is None and not depth and (empty := _empty_folders(root)):
        notes.add(f"{root}: empty folders ({examples(empty)}) hold no videos, and are left out")
    return Rows(
        root,
        names,
        strings(labels),
        lambda row: redact(urls.join(root, names[row].as_py())),
        wanted=wanted,
        names_only=True,
    )


def refuse_numbered(root: str, names: list[str]) -> None:
    """Folders `0` to `11` may be labels, or names that sort as text. Sparse numbers can only be names."""
    if not all(map(str.isdecimal, names)):
        return
    if names != (by_number := sorted(names, key=int)) and int(by_number[-1]) < 2 * len(names):
        raise DatasetError(
            f"{root}: its class folders sort as text into {examples(names, 4)}. For their numbers as labels, "
            f"pass classes=[str(n) for n in range({int(by_number[-1]) + 1})]; or pass the names in any order"
        )


def _empty_folders(root: str) -> list[str]:
    """Only a local disk has them. They get no label, so that a copy in a bucket has the same labels."""
    if not urls.is_local(root) or not os.path.isdir(root):
        return []
    with os.scandir(root) as entries:
        folders = [entry for entry in entries if entry.is_dir() and not is_hidden(entry.name)]
    return sorted(entry.name for entry in folders if all(map(is_hidden, os.listdir(entry))))


def _class_depth(folders: set[Folders], classes: Sequence[str] | None) -> int:
    """How many levels lie above the class folders, such as the one folder that an archive unpacked to."""
    known, depth = ClassFinder(classes or []), 0
    while True:
        tops = {parts[depth] for parts in folders if len(parts) > depth}
        below = {parts[depth + 1 : depth + 2] for parts in folders if len(parts) > depth}
        if len(tops) != 1 or tops.pop() in known or () in below or (len(below) == 1 and classes is None):
            return depth
        depth += 1
