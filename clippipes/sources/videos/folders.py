"""Labels and splits from the folders that videos are in."""

import os
from collections.abc import Collection, Sequence
from functools import cache
from itertools import compress, takewhile
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from clippipes.errors import DatasetError
from clippipes.labels.classes import ClassFinder
from clippipes.labels.paths import mentions
from clippipes.labels.rows import Notes, Query, Rows, examples, strings
from clippipes.labels.splits import (
    chosen_splits,
    is_split,
    matching,
    split_of,
    split_word,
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
    splits: list[str | None]


def choose_split(root: str, files: pa.Table, query: Query) -> Splits:
    """The files of the split that is asked for, by the names of folders, or else of files."""
    folders, split = folders_of(files), query.split
    distinct = set(folders)
    if (depth := _split_depth(distinct, split, query.classes)) is None:
        if any(splits := _file_splits(files, split)):
            folders = [parts[1:] if parts and is_split(parts[0]) else parts for parts in folders]
    else:
        names = {parts[depth] for parts in distinct if len(parts) > depth}
        is_exact = split is not None and bool(matching(names, split))
        words = {
            n: n.lower() if is_split(n) or n == split else None if is_exact else split_word(n) for n in names
        }
        splits = [words[parts[depth]] if len(parts) > depth else None for parts in folders]
        has_classes_above = len({parts[:depth] for parts in distinct if len(parts) > depth}) > 1
        folders = [(*(parts[:depth] if has_classes_above else ()), *parts[depth + 1 :]) for parts in folders]
    if (chosen := chosen_splits(root, list(set(splits)), query)) is None:
        return Splits(np.ones(len(folders), bool), folders, splits)
    folders = [parts if name else () for parts, name in zip(folders, splits, strict=True)]
    return Splits(np.array([name in chosen for name in splits]), folders, splits)


def archive_splits(archives: Collection[str], split: str | None) -> dict[str, str | None]:
    """None for all where only a few speak of one, as the archive of a class `training dog` does."""
    found = {name: split_of(name, split) for name in archives}
    named = list(filter(None, found.values()))
    return found if 2 * len(named) >= len(found) or not all(map(is_split, named)) else dict.fromkeys(found)


def _file_splits(files: pa.Table, split: str | None) -> list[str | None]:
    """By archives' names and the folders beside them; or by a flat folder's videos, if each names one."""
    if "file" in files.column_names:
        named = archive_splits(files["file"].drop_null().unique().to_pylist(), split)
        pairs = zip(files["file"].to_pylist(), files["name"].to_pylist(), strict=True)
        tops = ((named[archive] if archive else name.partition("/")[0].lower()) for archive, name in pairs)
        return [top if top and (is_split(top) or top == (split or "").lower()) else None for top in tops]
    splits = list(takewhile(bool, (split_of(name.as_py()) for name in files["name"])))
    is_flat = len(splits) == len(files) and not mentions(files["name"].combine_chunks(), "/")
    return splits if is_flat else [None] * len(files)


def _split_depth(folders: set[Folders], split: str | None, classes: Sequence[str] | None) -> int | None:
    """The level of folders that are splits, as `train` and `val` are, or `train_videos` and `val_videos`."""
    known = ClassFinder(classes or [])
    for depth in range(max(map(len, folders), default=0)):
        names = {parts[depth] for parts in folders if len(parts) > depth}
        if split and not depth and matching(names, split):
            return 0
        words = {split_word(name) for name in names}
        exact = {name for name in names if is_split(name)}
        have_classes = all(len(parts) > depth + 1 for parts in folders if exact & {*parts[depth : depth + 1]})
        if None in words:  # Among other folders, they may be classes.
            words = {name.lower() for name in exact if have_classes or 2 * len(exact) >= len(names)}
        if (len(words) > 1 or matching(words, split or "")) and not any(name in known for name in names):
            return depth
    return None


def folder_rows(root: str, files: pa.Table, query: Query, notes: Notes) -> Rows:
    """A row for each file. Classes come from all the split folders, so that the splits agree."""
    names, classes = files["name"].combine_chunks(), query.classes
    wanted, folders, _ = choose_split(root, files, query)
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
