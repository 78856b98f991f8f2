"""Labels from the folders that videos are in."""

import os
from collections.abc import Sequence
from itertools import compress

import numpy as np
import pyarrow as pa

from clippipes.errors import DatasetError
from clippipes.labels.classes import ClassFinder
from clippipes.labels.rows import Notes, Query, Rows, examples, strings
from clippipes.labels.splits import is_split
from clippipes.masking import redact
from clippipes.sources.videos.splits import Folders, choose_split
from clippipes.storage import urls
from clippipes.storage.listing import is_hidden


def folder_rows(root: str, files: pa.Table, query: Query, notes: Notes) -> Rows:
    """A row for each file. Classes come from all the split folders, so that the splits agree."""
    names, classes = files["name"].combine_chunks(), query.classes
    wanted, folders, _ = choose_split(root, files, query)
    depth = _class_depth(own := set(compress(folders, wanted)), classes)
    tops = {parts[depth] for parts in own if len(parts) > depth}
    if (
        query.split
        and classes is None
        and len(tops) > 1
        and all(map(is_split, tops))
        and not is_split(query.split)
    ):
        raise DatasetError(
            f"{root}: {query.split} has the splits {examples(sorted(tops))}; list that folder, with split="
        )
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
            f"{root}: its class folders sort as text into {examples(names, 4)}. To use their numbers as "
            f"labels, pass classes=[str(n) for n in range({int(by_number[-1]) + 1})]; or pass classes= with "
            "the names in the order you want"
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
