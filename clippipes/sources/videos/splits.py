"""Which split each video of a listing is in, by the names of its folders or of its archive."""

import re
from collections.abc import Collection
from functools import cache
from itertools import takewhile
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from clippipes.labels.classes import ClassFinder
from clippipes.labels.paths import mentions
from clippipes.labels.rows import Query
from clippipes.labels.splits import chosen_splits, is_split, matching, split_of, split_word
from clippipes.sources.videos.catalog import cells_of
from clippipes.storage import urls

Folders = tuple[str, ...]


def folders_of(files: pa.Table) -> list[Folders]:
    """The folders above each file, outside its archive and inside. The archive itself is no folder."""
    names, archives = files["name"].to_pylist(), cells_of(files, "file")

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
    """A level of folders with several splits counts first, then files' names, then one folder's."""
    folders, split = folders_of(files), query.split
    distinct = set(folders)
    depth = _level_of_splits(distinct, ClassFinder(query.classes or []))
    if (
        split
        and depth is not None
        and not _has_split(distinct, depth, split)
        and _has_split(distinct, 0, split)
    ):
        depth = 0
    splits = _file_splits(files, split) if depth is None else []
    if depth is None and split and not (matching(splits, split) and _are_named_themselves(files)):
        depths = range(max(map(len, distinct), default=0))
        depth = next((at for at in depths if _is_one_split(distinct, at, split)), None)
    if depth is not None:
        splits, folders = _by_level(folders, depth, split)
    elif split or len(set(splits) - {None}) > 1:  # A split's files may all lie in a folder of its name.
        tops = {(name, parts[:1]) for name, parts in zip(splits, folders, strict=True)}
        wrapped = {name for name, _ in tops if all(t and t[0].lower() == name for n, t in tops if n == name)}
        folders = [parts[name in wrapped :] for name, parts in zip(splits, folders, strict=True)]
    if (chosen := chosen_splits(root, list(set(splits)), query)) is None:
        return Splits(np.ones(len(folders), bool), folders, splits)
    folders = [parts if name else () for parts, name in zip(folders, splits, strict=True)]
    return Splits(np.array([name in chosen for name in splits]), folders, splits)


def _names_at(folders: set[Folders], depth: int) -> set[str]:
    return {parts[depth] for parts in folders if len(parts) > depth}


def _level_of_splits(folders: set[Folders], classes: ClassFinder) -> int | None:
    """Where `train` is beside `val`, or `train_videos` beside `val_videos`, and they are no classes."""
    is_within = False  # Within a split, a name such as `test drive` is a class.
    for depth in range(max(map(len, folders), default=0)):
        names = _names_at(folders, depth)
        spoken, exact = (
            set(filter(is_split if is_within else split_word, names)),
            set(filter(is_split, names)),
        )
        is_within = is_within or bool(exact) or spoken == names
        leaves = {parts[depth] for parts in folders if len(parts) == depth + 1}
        if spoken == names or (2 * len(spoken) >= len(names) and leaves.isdisjoint(spoken)):
            found = spoken
        else:
            found = exact if 2 * len(exact) >= len(names) or leaves.isdisjoint(exact) else set()
        if len(set(map(split_word, found))) > 1 and not all(name in classes for name in found):
            return depth
    return None


def _has_split(folders: set[Folders], depth: int, split: str) -> bool:
    names = _names_at(folders, depth)
    return bool(matching([*names, *map(split_word, names)], split))


def _is_one_split(folders: set[Folders], depth: int, split: str) -> bool:
    """Any name serves at the top. Further down, the folder must stand nearly alone."""
    names = _names_at(folders, depth)
    if matching(names, split):
        return not depth or len(names) <= 2
    return all(map(split_word, names)) and _has_split(folders, depth, split)


def _by_level(
    folders: list[Folders], depth: int, split: str | None
) -> tuple[list[str | None], list[Folders]]:
    """Each file's split, and its other folders. The classes may lie above the splits, as in `cat/train/`."""
    distinct = {parts for parts in folders if len(parts) > depth}
    names = _names_at(distinct, depth)
    is_exact = bool(split and matching(names, split))
    words = {
        n: n.lower() if is_split(n) or n == split else None if is_exact else split_word(n) for n in names
    }
    pairs = {(parts[:depth], parts[depth + 1]) for parts in distinct if len(parts) > depth + 1}
    are_shared_below = len({below for _, below in pairs}) < len(pairs)  # As in `rgb/train/cat/`.
    are_several_above = len({parts[:depth] for parts in folders if parts}) > 1
    kept = depth if are_several_above and not are_shared_below else 0
    splits = [words[parts[depth]] if len(parts) > depth else None for parts in folders]
    return splits, [parts[:kept] + parts[depth + 1 :] for parts in folders]


def _are_named_themselves(files: pa.Table) -> bool:
    """Whether no archive lies in a split's folder."""
    archives = files["file"].drop_null().unique().to_pylist() if "file" in files.column_names else []
    return not any(split_word(folder) for archive in archives for folder in archive.split("/")[:-1])


def archive_splits(archives: Collection[str], split: str | None) -> dict[str, str | None]:
    """A mere word in a name, as in the archive of a class `training dog`, counts only if most have one.

    Nor does it count beside an archive or folder that is called just that.
    """
    found = {name: split_of(name, split) for name in archives}
    family = {name: re.sub(r"[-_]?[0-9][^/]*$|\.\w+$", "", name.lower()) for name in archives}
    is_plain = {name: found[name] in family[name].split("/") for name in archives}
    plain = {found[name] for name in archives if is_plain[name]}
    named = {family[name] for name in archives if found[name]}
    is_unusual = any(word and not is_split(word) for word in found.values())
    if 2 * len(named) < len(set(family.values())) and len(plain) < 2 and not is_unusual:
        return dict.fromkeys(found)
    return {name: word if is_plain[name] or word not in plain else None for name, word in found.items()}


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
