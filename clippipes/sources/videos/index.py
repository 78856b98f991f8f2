"""Use an index: unpack it once on each machine, and pair its rows with a catalog's."""

import json
import re
from collections.abc import Iterator
from functools import cache
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from clippipes.containers.archives import open_member
from clippipes.containers.images import at_rate, is_images
from clippipes.containers.members import ZIP_ENTRY, Member
from clippipes.errors import MissingFileError, UsageError, warn
from clippipes.formats.index_file import INDEX_VERSION, Index, damaged, read_parquet, write_unpacked
from clippipes.formats.index_rows import index_name, index_names
from clippipes.labels.rows import examples
from clippipes.masking import redact
from clippipes.process import thread_pool
from clippipes.sampling.hashing import Ints
from clippipes.sources.videos.catalog import Catalog, location_of
from clippipes.sources.videos.files import KnownMembers
from clippipes.stats import Stats
from clippipes.storage import urls
from clippipes.storage.derived import derived_bytes, derived_file
from clippipes.storage.listing import list_files
from clippipes.storage.local import digest
from clippipes.storage.reader import Location
from clippipes.storage.store import Storage
from clippipes.storage.versions import UNKNOWN, FileInfo, unstamped

_FOOTER_BYTES = 16 << 10
_CHECKED_BYTES, _CHECKED_VIDEOS = 1 << 30, 4096
_MEMBER_COLUMNS = ["member", "offset", "size", "entry", "sidecar", "position", "file_size", "file_version"]


def open_index(storage: Storage, url: str) -> Index:
    """The index at `url`, unpacked by the first process on this machine that asks for it."""
    try:
        info = storage.info(url)
    except MissingFileError:
        raise MissingFileError(
            f"{url}: no such index; check the path, or let `clippipes index` finish"
        ) from None
    if info.is_folder:
        raise UsageError(f"{url} is a folder; an index is one file, such as index.parquet")
    size = len(storage.read_all(url)) if info.size is None else info.size
    footer = storage.read(url, max(0, size - _FOOTER_BYTES), size, Stats())  # It holds a random id.
    key = ("index", INDEX_VERSION, info.size, info.version, footer)
    return Index(
        derived_file(key, lambda draft: write_unpacked(draft, read_parquet(storage, url, info))), url
    )


def known_members(index: Index) -> KnownMembers:
    """Answers for the archives that are as they were indexed.

    An upload gives a file a new version, so one that was indexed on a disk, and is now elsewhere, is known by
    its size alone. Its videos are still checked as they are read.
    """

    @cache
    def archives() -> tuple[pa.Table, dict[str, tuple[int, int]]]:
        rows = index.table.select(["file", *_MEMBER_COLUMNS]).filter(pc.is_valid(index.table["file"]))
        rows = rows.sort_by([("file", "ascending"), ("position", "ascending")])
        runs = pc.run_end_encode(rows["file"].combine_chunks())
        ends = runs.run_ends.to_pylist()
        return rows, dict(zip(runs.values.to_pylist(), zip([0, *ends], ends, strict=False), strict=True))

    def members(name: str, info: FileInfo) -> list[Member] | None:
        rows, spans = archives()
        start, end = spans.get(index_name(name), (0, 0))
        found = rows.slice(start, end - start).to_pylist()
        if not found or found[0]["file_size"] != info.size:
            return None
        then, now = found[0]["file_version"] or "", info.version or ""
        # A disk's version is a count of nanoseconds, with a stamp if the index is not an old one.
        uploaded = str(unstamped(then)).isdecimal() and now == unstamped(now)
        if then != now and not uploaded:
            return None
        try:
            return [_member(row) for row in found]
        except (ValueError, TypeError, RecursionError) as error:
            raise damaged(index.url, error) from None

    return members


def _member(row: dict[str, object]) -> Member:
    name, offset, size, entry, sidecar = (row[column] for column in _MEMBER_COLUMNS[:5])
    label, extras = (None, {}) if sidecar is None else json.loads(str(sidecar))
    if not (isinstance(name, str) and isinstance(size, int) and isinstance(offset, int | None)):
        raise ValueError("a member has no name or size")
    if min(size, offset or 0) < 0 or (offset is None) == (entry is None):
        raise ValueError(f"{name} has no valid location in its archive")
    if is_images(str(entry)) and '"' in str(entry):  # Names, in place of spans of bytes, could be any path.
        raise ValueError(f"the images of {name} lie outside its archive")
    if str(entry).startswith(ZIP_ENTRY) and not re.fullmatch(r"\w+(:[0-9]{1,19}){4}", str(entry)):
        raise ValueError(f"{name} has no valid location in its archive")
    entry = None if entry is None else at_rate(str(entry), None) if is_images(str(entry)) else str(entry)
    return Member(name, offset, size, entry, label, dict(extras))


def attach_index(catalog: Catalog, index: Index) -> Catalog:
    """`catalog` with each video's row in `index`. New and changed files get none, and one warning."""
    table, stored = catalog.table, index.table.select(["name", "size", "error", "file_version", "checksum"])
    places = _places(index_names(table), stored["name"].combine_chunks(), catalog.root)
    files, rows = with_file_info(catalog.storage, catalog.root, table, remote=False), stored.take(places)
    sizes = _video_sizes(files)
    if "entry" in files.column_names:  # A scan gives a Parquet row no size.
        sizes = pc.if_else(pc.and_(pc.is_valid(files["entry"]), pc.equal(sizes, 0)), None, sizes)
    current = np.asarray(pc.and_(pc.is_valid(places), pc.fill_null(pc.equal(sizes, rows["size"]), True)))
    same_version, readable = pc.equal(files["file_version"], rows["file_version"]), pc.is_null(rows["error"])
    untouched = np.asarray(same_version.fill_null(False))
    touched = np.flatnonzero(current & np.asarray(pc.and_not(readable, same_version.fill_null(True))))
    current = current.copy()
    current[touched] = _still_match(
        catalog, files, rows.append_column("place", places), touched, is_copy=not untouched.any()
    )
    # A file that was unreadable has no checksums to show that it was fixed, so its version must match.
    usable = current & (np.asarray(readable) | untouched)
    notes, stale = catalog.notes, table["name"].filter(~current).unique()
    if len(stale):
        note = (
            f"{len(stale)} video(s) in {redact(catalog.root)} are new or have changed since it was indexed "
            f"in {index.url} ({examples(stale[:4].to_pylist())}), and are read without the index; run "
            "`clippipes index` again"
        )
        warn(note, stacklevel=3)
        notes = [*notes, note]
    table = table.append_column("index_row", pc.if_else(usable, places.cast(pa.int64()), None))
    return catalog.with_index(table, index, notes)


def _still_match(catalog: Catalog, files: pa.Table, rows: pa.Table, touched: Ints, is_copy: bool) -> Any:
    """Whether the videos that have their indexed size, but another version, have their indexed bytes.

    A few are checksummed, once on each machine. Of many, none is trusted, unless every version is new, as in
    a copy of the dataset. Then, as for a copy in a bucket, each packet is checked when it is read.
    """
    if not len(touched) or (is_copy and not urls.is_local(catalog.root)):
        return True
    _, firsts, of_row = np.unique(rows["place"].to_numpy()[touched], return_index=True, return_inverse=True)
    if len(firsts) > _CHECKED_VIDEOS:
        return is_copy
    indexed = rows.take(touched[firsts]).to_pylist()
    if sum(row["size"] or 0 for row in indexed) > _CHECKED_BYTES:
        return is_copy
    located = [location_of(catalog.root, file) for file in files.take(touched[firsts]).to_pylist()]

    def checksum(location: Location) -> str | None:
        """An index has none for frames in images."""
        return None if is_images(location.entry) else open_member(catalog.storage, location).checksum()

    key = ("checksums", *((at.url, at.file, at.offset, at.entry) for at in located))
    found = json.loads(derived_bytes(key, lambda: json.dumps([*map(checksum, located)]).encode()))
    matches = [
        now == row["checksum"] and (is_copy or bool(now)) for now, row in zip(found, indexed, strict=True)
    ]
    return np.array(matches)[of_row]


def _places(names: pa.Array, stored: pa.Array, root: str) -> pa.Array:
    """Each name's row. The index may also be that of a folder above the root, or of one just below it."""

    def readings() -> Iterator[pa.Array]:
        yield names
        folders = root.partition("://")[2 if "://" in root else 0].split("/")
        for depth in range(1, min(len(folders), 4) + 1):
            yield pc.binary_join_element_wise("/".join(folders[-depth:]), names, "/")
        yield pc.replace_substring_regex(names, "^[^/]*/(.*)", r"\1")

    for reading in readings():
        if (places := pc.index_in(reading, stored)).null_count < len(names):
            break
    return places


def _video_sizes(files: pa.Table) -> pa.ChunkedArray:
    return (
        pc.coalesce(files["size"], files["file_size"]) if "size" in files.column_names else files["file_size"]
    )


def with_file_info(storage: Storage, root: str, files: pa.Table, *, remote: bool) -> pa.Table:
    """`files` with the sizes and versions that no listing gave: of local files, and if `remote` of all."""
    for column, kind in (("file_size", pa.int64()), ("file_version", pa.string())):
        if column not in files.column_names:
            files = files.append_column(column, pa.nulls(files.num_rows, kind))
    unknown = pc.is_null(_video_sizes(files))
    names = files["name"].filter(unknown).unique()
    if not len(names):
        return files

    def look(name: str) -> FileInfo:
        url = urls.join(root, name)
        try:
            info = storage.info(url) if remote or urls.is_local(url) else UNKNOWN
            if info.is_folder:
                return FileInfo(None, _folder_version(list_files(storage, url)) if remote else None)
        except MissingFileError:
            return UNKNOWN
        return info

    with thread_pool(32, "list") as pool:
        infos = list((pool.map if remote and not urls.is_local(root) else map)(look, names.to_pylist()))
    places = pc.index_in(files["name"], names)
    for column, values in zip(("file_size", "file_version"), np.array(infos, object).T, strict=False):
        found = pc.coalesce(pa.array(values, files[column].type).take(places), files[column])
        files = files.set_column(files.column_names.index(column), column, found)
    return files


def _folder_version(images: dict[str, FileInfo]) -> str:
    """It changes when an image does, and has a stamp if they have."""
    plain = {name: info._replace(version=unstamped(info.version)) for name, info in images.items()}
    return digest(plain) if plain == images else f"{digest(plain)}\t{digest(images)}"
