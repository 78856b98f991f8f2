"""Labels from the folders that videos are in."""

import os
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from clippipes.errors import DatasetError, UsageError
from clippipes.labels.classes import ClassFinder
from clippipes.labels.rows import Notes, Rows, examples, is_split, split_name, strings
from clippipes.masking import redact
from clippipes.storage import urls
from clippipes.storage.listing import is_hidden


def folders_of(files: pa.Table) -> list[list[str]]:
    """The folders above each file, outside its archive and inside. The archive itself is no folder."""
    names = files["name"].to_pylist()
    archives = files["file"].to_pylist() if "file" in files.column_names else [None] * len(names)
    found = []
    for name, archive in zip(names, archives, strict=True):
        outer = [] if urls.is_absolute(name) else urls.parts(archive or name)[:-1]
        if archive and name.startswith(archive + "/"):
            outer += name[len(archive) + 1 :].split("/")[:-1]
        found.append(outer)
    return found


def in_split(root: str, folders: list[list[str]], split: str) -> list[bool]:
    """Which files are in the subfolder called `split`."""
    tops = sorted({parts[0] for parts in folders if parts})
    chosen = [split] if split in tops else [top for top in tops if split_name(top) == split_name(split)]
    if len(chosen) != 1:
        raise UsageError(
            f"split={split!r} cannot apply: {root} has no one subfolder of that name (it has "
            f"{examples(tops) or 'none'}); pass annotations= that have splits, or leave it out"
        )
    return [parts[:1] == chosen for parts in folders]


def folder_rows(
    root: str, files: pa.Table, split: str | None, classes: Sequence[str] | None, notes: Notes
) -> Rows:
    """A row for each file. Classes come from all the split folders, so that the splits agree."""
    names, folders = files["name"].combine_chunks(), folders_of(files)
    wanted = np.ones(len(folders), bool)
    if split is not None:
        wanted = np.array(in_split(root, folders, split))
        folders = [
            parts[1:] if keep or (parts and is_split(parts[0])) else []
            for parts, keep in zip(folders, wanted, strict=True)
        ]
    depth = _class_depth(
        root, [parts for parts, keep in zip(folders, wanted, strict=True) if keep], classes, notes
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
    if classes is None and found and split is None and not depth and (empty := _empty_folders(root)):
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


def _class_depth(root: str, folders: list[list[str]], classes: Sequence[str] | None, notes: Notes) -> int:
    """How many levels lie above the class folders: splits, or the one folder that an archive unpacked to."""
    known, depth = ClassFinder(classes or []), 0
    distinct = {tuple(parts) for parts in folders}
    while True:
        tops = sorted({parts[depth] for parts in distinct if len(parts) > depth})
        below = {parts[depth + 1 : depth + 2] for parts in distinct if len(parts) > depth}
        if not tops or any(top in known for top in tops):
            return depth
        if len(tops) > 1 and sum(map(is_split, tops)) >= max(2, len(tops) - 1):
            notes.add(f"{root}: the splits {examples(tops)} are listed together; pass split= to choose one")
        elif len(tops) > 1 or () in below or (len(below) == 1 and classes is None):
            return depth
        depth += 1
