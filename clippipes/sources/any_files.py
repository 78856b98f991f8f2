"""Any files, loose or in tars and zips, as a table of places, and the item that one row becomes."""

import os
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import partial
from itertools import groupby
from typing import Any

import numpy as np
import pyarrow as pa

from clippipes.containers.contents import entry_of
from clippipes.containers.members import archive_format, compressed_error, is_compressed_tar
from clippipes.containers.tar_scan import tar_files
from clippipes.containers.zip import zip_files
from clippipes.errors import DatasetError, MissingFileError, UsageError
from clippipes.masking import redact
from clippipes.process import thread_pool
from clippipes.progress import track
from clippipes.sampling.hashing import Ints, key_of
from clippipes.sources.origin import Origin
from clippipes.sources.shared_table import Facts, SharedTable, kept_table
from clippipes.storage import urls
from clippipes.storage.listing import list_files
from clippipes.storage.local import digest
from clippipes.storage.patterns import common_root, is_pattern, list_pattern, relative_name
from clippipes.storage.reader import Location, Reader
from clippipes.storage.store import Storage
from clippipes.storage.urls import Source
from clippipes.storage.versions import FileInfo

_SCANS = {"tar": tar_files, "zip": zip_files}
_SCAN_THREADS = 8


@dataclass(frozen=True, slots=True)
class File:
    """One file from `list_files`. A `File` is frozen: change it with `dataclasses.replace`.

    Attributes:
        path: The file's path or URL, without credentials. A member of an archive is `archive/member`.
        index: The file's row in the listing.
        size: The size in bytes when the file was listed, or 0 if the server did not report one.
        data: The file's bytes. `None` before `read_ranges`, and for a bad file under `on_error="mark"`.
        label: -1, unless your `map` sets it. A stand-in has the same label as the file it replaces.
        valid: False for a copy that only pads an epoch, and for a bad file under `on_error="mark"`.
        failed: True if the planned file was unreadable, so that this one is marked or is a stand-in.
        dataset_index: After `concat` or `mix`, the index of the pipe that the file came from.
    """

    path: str
    index: int
    size: int
    location: Location = field(repr=False)
    data: bytes | None = field(default=None, repr=False)
    label: int = -1
    valid: bool = True
    failed: bool = False
    dataset_index: int | None = None
    origin: Origin = field(default=Origin(Storage(), None), repr=False, compare=False)

    @property
    def file_key(self) -> tuple[str, Hashable]:
        return self.origin.storage.token, self.location

    def stand_in_key(self, epoch: int) -> int:
        return key_of(epoch, "stand-in", self.index)


class FileTable:
    """Runs of loose files, and each archive's members, which one process of a machine scans for all."""

    def __init__(self, source: Source, storage: Storage, pattern: str) -> None:
        found = _found(source, storage)
        self.root, self.storage = common_root(list(found)), storage
        self._parts: list[tuple[Location | None, SharedTable]] = []
        hashes = []
        for is_archive, run in groupby(found.items(), lambda file: archive_format(file[0]) in _SCANS):
            files = dict(run)
            if not is_archive:
                self._parts.append((None, SharedTable(loose := _loose(self.root, files, pattern))))
                hashes.append(digest([name.partition("?")[0] for name in loose["name"].to_pylist()]))
                continue
            with thread_pool(_SCAN_THREADS, "list") as pool:
                scans = pool.map(partial(_members, storage, pattern), files, files.values())
                for url, (table, facts, _) in zip(
                    files, track(scans, "Listing archives", len(files)), strict=True
                ):
                    self._parts.append((Location(url, files[url]), table))
                    hashes.append(digest(relative_name(self.root, url).partition("?")[0], facts["hash"]))
        self._starts = np.cumsum([0, *(table.num_rows for _, table in self._parts)])
        self.fingerprint = digest(hashes)[:16]
        if not len(self):
            raise DatasetError(f"{self.root}: none of its files matches {pattern!r}; check pattern=")

    def __len__(self) -> int:
        return int(self._starts[-1])

    def files(self, rows: Ints) -> list[File]:
        owners, found = np.searchsorted(self._starts, rows, "right") - 1, {}
        for owner in np.unique(owners).tolist():
            found[owner] = iter(self._parts[owner][1].rows(rows[owners == owner] - self._starts[owner]))
        origin = Origin(self.storage, None)
        return [
            self._file(index, self._parts[owner][0], next(found[owner]), origin)
            for index, owner in zip(rows.tolist(), owners.tolist(), strict=True)
        ]

    def _file(self, index: int, archive: Location | None, row: dict[str, Any], origin: Origin) -> File:
        if archive is None:
            path = urls.join(self.root, row["name"])
            location = Location(path, FileInfo(row["size"], row["version"]))
        else:
            path = f"{urls.without_query(archive.url)}/{row['name']}"
            location = Location(archive.url, archive.file, row["offset"], row["size"], row["entry"])
        return File(redact(path), index, row["size"] or 0, location, origin=origin)


def _found(source: Any, storage: Storage) -> dict[str, FileInfo]:
    """By URL: a folder's or a pattern's files by name, and a list's in its order."""
    is_list = isinstance(source, Iterable) and not isinstance(source, str | bytes | set | frozenset)
    places = list(source) if is_list else [source]
    if not places or not all(isinstance(place, str | os.PathLike) and os.fspath(place) for place in places):
        raise UsageError(
            f"{str(source)[:80]} is not a source: pass a path, URL or pattern, or a list of them"
        )

    def look(url: str) -> dict[str, FileInfo]:
        if is_pattern(url) and not storage.exists(url):
            root, listing = list_pattern(storage, url)
        elif (info := storage.info(url)).is_folder:
            root, listing = url, list_files(storage, url)
        else:
            return {url: info}
        if not listing:
            raise MissingFileError(f"{url}: no files there; check the path")
        return {urls.join(root, name): listing[name] for name in sorted(listing)}

    with thread_pool(16, "list") as pool:
        return {url: info for own in pool.map(look, map(urls.normalize, places)) for url, info in own.items()}


def _is_called(pattern: str, name: str) -> bool:
    return fnmatchcase(name.rpartition("/")[2], pattern)


def _loose(root: str, files: dict[str, FileInfo], pattern: str) -> pa.Table:
    for url in (url for url in files if is_compressed_tar(url) and not is_compressed_tar(pattern)):
        raise compressed_error(url)
    files = {url: info for url, info in files.items() if _is_called(pattern, urls.without_query(url))}
    columns = {
        "name": pa.array([relative_name(root, url) for url in files], pa.string()),
        "size": pa.array([info.size for info in files.values()], pa.int64()),
        "version": pa.array([info.version for info in files.values()], pa.string()),
    }
    return pa.table(columns)


def _members(storage: Storage, pattern: str, url: str, info: FileInfo) -> tuple[SharedTable, Facts, bool]:
    def scan() -> tuple[pa.Table, Facts]:
        reader = Reader.at(storage, Location.pinned(url, info))
        places = dict(sorted(_SCANS[str(archive_format(url))](reader, partial(_is_called, pattern)).items()))
        columns = {
            "name": pa.array(places, pa.string()),
            "offset": pa.array(
                [0 if place.deflated else place.offset for place in places.values()], pa.int64()
            ),
            "size": pa.array([place.size for place in places.values()], pa.int64()),
            "entry": pa.array(map(entry_of, places.values()), pa.string()),
        }
        # Shards of latents often have the same names and sizes, so some of the content counts too.
        heads = [
            bytes(reader.read(own.offset, own.offset + min(own.size, 4096))) for own in [*places.values()][:1]
        ]
        return pa.table(columns), {"hash": digest([(name, own.size) for name, own in places.items()], heads)}

    return kept_table(("files", url, info, pattern), scan)
