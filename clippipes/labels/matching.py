"""Pair annotation rows with the files of a listing, with no request to storage."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from clippipes.containers.members import ARCHIVE_SUFFIX, is_video_file
from clippipes.errors import DatasetError
from clippipes.labels.paths import tidy_paths
from clippipes.labels.roles import Unsettled
from clippipes.labels.rows import Notes, Rows, examples
from clippipes.labels.spelling import spelling
from clippipes.storage import urls

_IN_ARCHIVE = re.compile(rf"[^/]*{ARCHIVE_SUFFIX}/", re.I)


def match_rows(rows: Rows, root: str, names: pa.Array, notes: Notes) -> tuple[Rows, NDArray[np.int64]]:
    """The rows as they were read in the end, and each one's place in `names`, or -1.

    What is left over on either side goes into `notes`.
    """
    found = _by_id(rows, names.to_pylist()) if rows.by_id else _by_path(rows, root, names)
    if (found < 0).all() and rows.other_reading is not None:
        try:
            other = rows.other_reading()
        except Unsettled as error:
            raise rows.advise(error) from None
        if ((places := _by_path(other, root, names)) >= 0).any():
            rows, found = other, places
    wanted = np.ones(len(found), bool) if rows.wanted is None else rows.wanted
    missing = np.flatnonzero(wanted & (found < 0))
    lost = examples(rows.keys.take(missing[:4]).to_pylist())
    if len(missing) == wanted.sum():
        problem = (
            f"{rows.origin}: none of its {len(missing)} row(s) names a video in {root}: the rows have "
            f"{lost}, and the videos are {examples(names[:4].to_pylist())}; check the source and the split"
        )
        raise DatasetError(problem) if (found >= 0).any() else rows.advise(Unsettled(problem))
    if len(missing):
        notes.add(
            f"{len(missing)} of {wanted.sum()} rows have no video in {root} and are left out: {lost} "
            f"(the first is {rows.where(int(missing[0]))})"
        )
    unnamed = np.flatnonzero(np.bincount(found[found >= 0], minlength=len(names)) == 0)
    if len(unnamed):
        notes.add(
            f"{len(unnamed)} of {len(names)} videos have no row in {rows.origin} and are left out: "
            f"{examples(names.take(unnamed[:4]).to_pylist())}"
        )
    return rows, found


def names_any(root: str, names: pa.Array, rows: Rows) -> bool:
    return bool((_by_path(rows, root, names) >= 0).any())


def _by_path(rows: Rows, root: str, names: pa.Array) -> NDArray[np.int64]:
    """One reading of the paths serves the whole file, so that a missing video never borrows a namesake."""
    exact = pc.index_in(tidy_paths(rows.keys, root, root), names)
    if not exact.null_count:
        return np.asarray(exact, np.int64)
    encoded, files = rows.keys.dictionary_encode(), [_composed(name) for name in names.to_pylist()]
    keys, of_row = encoded.dictionary, encoded.indices.to_numpy()
    unpacked = [_IN_ARCHIVE.sub("", name) for name in files]  # As if each archive were unpacked where it is.
    whole = _lookup((name, _stem(name)) for name in files)
    if unpacked != files:
        whole = _lookup((name, _stem(name)) for name in unpacked) | whole
    bases = [(root, root), (urls.parent(rows.origin), root)]
    bases += [(os.path.realpath(root),) * 2] if urls.is_local(root) else []
    tried = []
    for folder, top in dict.fromkeys(bases):
        found = [whole.get(_composed(key)) for key in tidy_paths(keys, folder, top).to_pylist()]
        tried.append(_choose(rows, files, found, of_row))
        if (tried[-1] >= 0).all():
            break
    best = max(tried, key=lambda found: int((found >= 0).sum()))
    if (best >= 0).any():
        return best
    # The paths may leave out folders, or begin with the last folders of the root.
    paths = [_composed(key).removeprefix("./") for key in pc.replace_substring(keys, "\\", "/").to_pylist()]
    depths = {path.count("/") + 1 for path in paths}

    def tails(*spellings: str) -> list[str]:
        found = [
            "/".join(f"{root}/{name}".split("/")[-depth:]) for depth in depths for name in set(spellings)
        ]
        return [*found, *map(_stem, found)]

    ends = _lookup(map(tails, files, unpacked))
    return _choose(rows, files, [ends.get(path) for path in paths], of_row)


def _by_id(rows: Rows, files: list[str]) -> NDArray[np.int64]:
    stems = _lookup([_stem(_composed(name.rpartition("/")[2]))] for name in files)
    found = [stems.get(_stem(_composed(key))) for key in rows.keys.to_pylist()]
    if rows.short_keys is not None:
        claimed: dict[str, int] = {}
        for row, key in enumerate(rows.short_keys.to_pylist()):
            if found[row] is None and key in stems:
                found[row], first = stems[key], claimed.setdefault(key, row)
                if first != row and rows.keys[first] != rows.keys[row]:
                    raise DatasetError(
                        f"{rows.where(row)}: {files[stems[key][0]]} could belong to this row or to "
                        f"{rows.where(first)}; name the file {rows.keys[row]}, with its suffix"
                    )
    return _choose(rows, files, found, np.arange(len(found)))


def _lookup(spellings: Iterable[Iterable[str]]) -> dict[str, list[int]]:
    found = defaultdict(list)
    for place, keys in enumerate(spellings):
        for key in set(keys):
            found[key].append(place)
    return found


def _choose(
    rows: Rows, files: list[str], candidates: list[list[int] | None], of_row: NDArray[np.int64]
) -> NDArray[np.int64]:
    """Each row's file among `candidates[of_row[row]]`. Of namesakes, it is the one in its class's folder."""
    found = np.array([places[0] if places else -1 for places in candidates], np.int64)[of_row]
    for row in np.flatnonzero(np.array([len(places or ()) > 1 for places in candidates], bool)[of_row]):
        places, label = candidates[of_row[row]] or [], spelling(rows.labels[row].as_py() or "")
        own = [place for place in places if label in map(spelling, files[place].split("/")[:-1])]
        if len(own) != 1 and (rows.wanted is None or rows.wanted[row]):
            raise DatasetError(
                f"{rows.where(int(row))}: {rows.keys[row].as_py()!r} could be any of "
                f"{examples(files[place] for place in places)}; narrow the source, or remove a copy"
            )
        found[row] = (own or places)[0]
    return found


def _stem(name: str) -> str:
    return name.rpartition(".")[0] if is_video_file(name) else name


def _composed(name: str) -> str:
    """macOS stores an accent apart from its letter, and most other software does not."""
    return name if name.isascii() else unicodedata.normalize("NFKC", name)
