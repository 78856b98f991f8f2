"""Use an index: unpack it once on each machine, and pair its rows with a catalog's."""

import json
from collections.abc import Iterator
from functools import cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from clippipes.containers.members import Member
from clippipes.errors import MissingFileError, UsageError, warn
from clippipes.formats.index_file import INDEX_VERSION, Index, damaged, read_parquet, write_unpacked
from clippipes.formats.index_rows import index_name, index_names
from clippipes.labels.rows import examples
from clippipes.masking import redact
from clippipes.process import thread_pool
from clippipes.sources.videos.catalog import Catalog
from clippipes.sources.videos.files import KnownMembers
from clippipes.stats import Stats
from clippipes.storage import urls
from clippipes.storage.derived import derived_file
from clippipes.storage.store import Storage
from clippipes.storage.versions import FileInfo

_FOOTER_BYTES = 16 << 10
_MEMBER_COLUMNS = ["member", "offset", "size", "entry", "sidecar", "position", "file_size", "file_version"]


def open_index(storage: Storage, url: str) -> Index:
    """The index at `url`, unpacked by the first process on this machine that asks for it."""
    try:
        info = storage.info(url)
    except MissingFileError:
        raise MissingFileError(
            f"{url}: no such index; check the path, or run `clippipes index` to its end"
        ) from None
    if info.is_folder:
        raise UsageError(f"{url} is a folder; an index is one file, such as index.parquet")
    size = len(storage.read_all(url)) if info.size is None else info.size
    key = ("index", INDEX_VERSION, info, storage.read(url, max(0, size - _FOOTER_BYTES), size, Stats()))

    def unpacked() -> Index:
        path = derived_file(key, lambda draft: write_unpacked(draft, read_parquet(storage, url, info)))
        try:
            index = Index(path, url)
            index.table.drop_columns("frame_table").validate(full=True)
        except (pa.ArrowException, OSError):
            path.unlink(missing_ok=True)
            raise pa.ArrowInvalid from None
        return index

    try:
        return unpacked()
    except pa.ArrowInvalid:  # The unpacked copy was cut short by a power failure.
        return unpacked()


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
        uploaded = then.isdecimal() and not now.isdecimal()  # A disk's version is a count of nanoseconds.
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
        raise ValueError(f"{name} has no place")
    return Member(name, offset, size, None if entry is None else str(entry), label, dict(extras))


def attach_index(catalog: Catalog, index: Index) -> Catalog:
    """`catalog` with each video's row in `index`. New and resized files get none, and one warning."""
    table, stored = catalog.table, index.table.select(["name", "size", "error", "file_version"])
    places = _places(index_names(table), stored["name"].combine_chunks(), catalog.root)
    files, rows = with_file_info(catalog.storage, catalog.root, table, remote=False), stored.take(places)
    sizes = video_sizes(files)
    current = pc.and_(pc.is_valid(places), pc.fill_null(pc.equal(sizes, rows["size"]), True))
    # A file that was unreadable has no checksums to show that it was mended, so its version must match.
    untouched = pc.fill_null(pc.equal(files["file_version"], rows["file_version"]), False)
    usable = pc.and_(current, pc.or_(pc.is_null(rows["error"]), untouched))
    notes, stale = catalog.notes, table["name"].filter(pc.invert(current)).unique()
    if len(stale):
        note = (
            f"{len(stale)} video(s) in {redact(catalog.root)} are new or have changed since {index.url} "
            f"was written ({examples(stale[:4].to_pylist())}), and are read without it; "
            "run `clippipes index` again"
        )
        warn(note, stacklevel=3)
        notes = [*notes, note]
    table = table.append_column("index_row", pc.if_else(usable, places.cast(pa.int64()), None))
    return Catalog(
        catalog.root, table, catalog.classes, catalog.storage, index=index, notes=notes, taken=catalog.taken
    )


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


def video_sizes(files: pa.Table) -> pa.ChunkedArray:
    return (
        pc.coalesce(files["size"], files["file_size"]) if "size" in files.column_names else files["file_size"]
    )


def with_file_info(storage: Storage, root: str, files: pa.Table, *, remote: bool) -> pa.Table:
    """`files` with the sizes and versions that no listing gave: of local files, and if `remote` of all."""
    for column, kind in (("file_size", pa.int64()), ("file_version", pa.string())):
        if column not in files.column_names:
            files = files.append_column(column, pa.nulls(files.num_rows, kind))
    unknown = pc.is_null(video_sizes(files))
    names = files["name"].filter(unknown).unique()
    if not len(names):
        return files

    def look(name: str) -> FileInfo:
        url = urls.join(root, name)
        try:
            info = storage.info(url) if remote or urls.is_local(url) else FileInfo(None, None)
        except MissingFileError:
            return FileInfo(None, None)
        return FileInfo(None, None) if info.is_folder else info

    with thread_pool(32, "list") as pool:
        infos = list((pool.map if remote and not urls.is_local(root) else map)(look, names.to_pylist()))
    places = pc.index_in(files["name"], names)
    for column, values in zip(("file_size", "file_version"), np.array(infos, object).T, strict=False):
        found = pc.coalesce(pa.array(values, files[column].type).take(places), files[column])
        files = files.set_column(files.column_names.index(column), column, found)
    return files
