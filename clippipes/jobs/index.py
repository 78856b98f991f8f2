"""`build_index`: scan each video once, and store its frame table."""

import os
import warnings
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from fractions import Fraction
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from clippipes.containers.archives import list_archives, open_member
from clippipes.containers.images import is_images, read_images_entry
from clippipes.errors import BAD_FILE, ClipPipesWarning, DatasetError, UsageError, cause_of
from clippipes.formats.index_file import Index
from clippipes.formats.index_rows import SCHEMA, Row, index_name, index_names, table_columns
from clippipes.jobs.journal import Journal, find_rows, unreadable
from clippipes.jobs.pool import Pool, scratch_folder
from clippipes.labels.roles import Columns
from clippipes.labels.rows import strings
from clippipes.media.source import open_location
from clippipes.media.video.scan import full_table
from clippipes.sources.videos.catalog import cells_of, location_of
from clippipes.sources.videos.finding import Found, find_files, source_url
from clippipes.sources.videos.image_streams import for_each_series
from clippipes.sources.videos.index import with_file_info
from clippipes.sources.videos.listing import ANY_SPLIT, FrameFolders, Listing
from clippipes.sources.videos.load import load_catalog
from clippipes.storage import urls
from clippipes.storage.local import digest
from clippipes.storage.reader import Location, Reader
from clippipes.storage.store import Storage
from clippipes.storage.urls import Source
from clippipes.storage.versions import FileInfo, unstamped

_HELD_BYTES = 64 << 20
_FROM_LISTING = ("origin", "file_size", "file_version", "member", "position", "offset", "entry", "sidecar")


@dataclass(frozen=True, kw_only=True)
class IndexReport:
    """The result of one call of `build_index`.

    Attributes:
        videos: The number of videos in the whole source, readable or not.
        scanned: The number that this call scanned. The others were unchanged, or belong to another rank.
        unreadable: The cause for each bad file known so far, keyed by its name under the source.
        complete: Whether the index is written. It is False on a rank that finishes before the others.
    """

    videos: int
    scanned: int
    unreadable: dict[str, str] = field(hash=False)
    complete: bool


class _Task(NamedTuple):
    location: Location
    columns: Row
    earlier: Row | None
    """The row of a file of this name."""


def build_index(
    source: Source,
    dest: urls.StrPath,
    *,
    columns: Columns | None = None,
    records: str | None = None,
    frame_folders: FrameFolders = False,
    frame_rate: float | Fraction | None = None,
    storage_options: Mapping[str, Any] | None = None,
    num_workers: int | None = None,
    rank: int | None = None,
    world_size: int | None = None,
) -> IndexReport:
    """Scan every video once and store its frame table, for `index=` in `list_videos` or a recipe.

    The index holds no labels, so one index serves every split and label file. A rerun does only what is new,
    changed or unfinished. Each rank does a share without waiting for the others, and the last to finish
    writes the file. An unreadable video is recorded, and does not stop the job.

    Args:
        source, columns, records, frame_folders, frame_rate, storage_options: As in `list_videos`.
        dest: The path or URL of the Parquet file to write.
        num_workers: The number of worker processes. None starts one for each core, and 0 works in the calling
            process. Unless workers are forked, call this under `if __name__ == "__main__":`.
        rank, world_size: Which share of the videos to do. None takes them from `torch.distributed` or the
            environment variables of a launcher such as torchrun, mpirun or srun.

    Returns:
        An `IndexReport`.

    Raises:
        UsageError: An argument is not valid, or `dest` is a folder or an HTTP URL.
        DatasetError: The source cannot be listed, or has no videos.
        StorageError: Reading or writing failed. Run the job again to resume.
        RuntimeError: A worker process died.

    Example:
        >>> cp.build_index("videos", "videos-index.parquet", num_workers=0)
        IndexReport(videos=12, scanned=12, unreadable={}, complete=True)
        >>> len(cp.list_videos("videos", index="videos-index.parquet"))
        12
    """
    storage, url, pool = (
        Storage(storage_options),
        output_url("dest", dest),
        Pool(num_workers, rank, world_size),
    )
    listing = Listing(
        split=ANY_SPLIT, columns=columns, records=records, frame_folders=frame_folders, frame_rate=frame_rate
    )
    root, files = _list_series(list(source) if isinstance(source, Iterator) else source, storage, listing)
    names = index_names(files)
    keys, origins = names.to_pylist(), origins_of(files)
    scanned = 0
    with scratch_folder() as scratch:
        with Journal(storage, url, scratch) as journal:
            done = journal.read()
            places = find_rows(origins, done.table["origin"])
            earlier, outdated = pa.array(places, mask=places < 0), places < 0
            for name in {"file_version", "sidecar", "position"}.intersection(files.column_names):
                then, now = (
                    c.cast(pa.string()).fill_null("") for c in (done.table[name].take(earlier), files[name])
                )
                outdated |= np.asarray(pc.not_equal(then, now))
            todo = [at for at in np.flatnonzero(outdated) if pool.owns(keys[at])]
            wanted = files.append_column("key", names).append_column("origin", origins)
            wanted = wanted.take(pa.array(todo, pa.int64()))
            work = partial(_index_one, storage)
            for row, fresh in pool.map(work, _tasks(root, wanted, done), len(todo), "Indexing"):
                journal.add(row)
                scanned += fresh
        done = journal.read() if todo else done
        places = find_rows(origins, done.table["origin"])
        if complete := bool((places >= 0).all()):
            journal.merge(done, places)
        bad = unreadable(done, places, files["name"].to_pylist())
    return IndexReport(videos=len(keys), scanned=scanned, unreadable=bad, complete=complete)


def output_url(name: str, value: urls.StrPath) -> str:
    url = source_url(value)
    if urls.is_http(url):
        raise UsageError(f"{name}={url!r} cannot be written; pass a local path or a bucket's URL")
    return url


def origins_of(files: pa.Table, *more: list[Any]) -> pa.Array:
    """A hash for each row of a catalog or file table, which changes when its file or one of `more` does.

    It leaves out stamps, which differ between machines that each have a copy or a mount of the files.
    """
    sizes, versions, offsets = (cells_of(files, name) for name in ("file_size", "file_version", "offset"))
    names = index_names(files).to_pylist()
    return pa.array(map(digest, names, sizes, map(unstamped, versions), offsets, *more), pa.string())


def describe_video(reader: Reader, earlier: Row | None = None) -> Row:
    """The columns that come from a video's bytes: `earlier` itself, if it was made from the same ones."""
    row: Row = {}
    try:
        if reader.size <= _HELD_BYTES:
            reader.hold(0, reader.size)
        row = {"size": reader.size, "checksum": reader.checksum()}
        if earlier is not None and earlier["checksum"] == row["checksum"]:
            return earlier
        return row | table_columns(full_table(reader))
    except BAD_FILE as error:
        return row | {"error": cause_of(error, reader.name)}


def _list_series(source: Source, storage: Storage, listing: Listing) -> tuple[str, pa.Table]:
    """Rows of several series of images name no member, since they cannot stand in for an archive's scan."""
    series = for_each_series(listing, partial(_list, source, storage))
    if "" in series:
        return series[""]
    roots, tables = zip(*series.values(), strict=True)
    files = pa.concat_tables(tables, promote_options="default").drop_columns("member")
    return roots[0], files.take(np.sort(np.unique(index_names(files), return_index=True)[1]))


def _list(source: Source, storage: Storage, listing: Listing) -> tuple[str, pa.Table]:
    """Each video once, and every member of each archive, since an index stands in for its scan."""
    wanted = listing.wanted._replace(streams=False)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "scanning archives", ClipPipesWarning)  # It advises an index.
        found = (
            find_files(storage, source_url(source), wanted) if isinstance(source, str | os.PathLike) else None
        )
        entries = None
        if found is None:
            catalog = load_catalog(source, storage, listing)
            kept = {"name", "file", "file_size", "file_version", "entry"}.intersection(
                catalog.table.column_names
            )
            rows = with_file_info(
                storage, catalog.root, catalog.table.select(list(kept)), remote=False
            ).to_pylist()
            infos = [(row, FileInfo(row["file_size"], row["file_version"])) for row in rows]
            loose = {row["name"]: info for row, info in infos if not row.get("file")}
            found = Found(catalog.root, loose, {row["file"]: info for row, info in infos if row.get("file")})
            entries = {
                row["name"]: read_images_entry(row["entry"])[0]
                for row in rows
                if row.get("entry") and not row.get("file")
            }
        root, loose, archives = found[:3]
        scans = list_archives(
            storage, [(urls.join(root, name), info) for name, info in archives.items()], wanted
        )
    members = dict(zip(archives, scans, strict=True))
    files = found._replace(frames=entries or found.frames).table(
        storage, wanted, lambda name, _: members[name]
    )
    if not files.num_rows:
        raise DatasetError(
            f"{root}: no videos there; check the path. For folders of images, pass frame_folders=True"
        )
    blank = [None] * len(loose)
    positions = blank + [at for scan in members.values() for at in range(len(scan))]
    names = blank + [member.name for scan in members.values() for member in scan]
    files = files.append_column("position", pa.array(positions, pa.int64()))
    return root, with_file_info(storage, root, files.append_column("member", strings(names)), remote=True)


def _tasks(root: str, wanted: pa.Table, done: Index) -> Iterator[_Task]:
    places = iter(find_rows(wanted["key"].combine_chunks(), done.table["name"]).tolist())
    for batch in wanted.to_batches(1024):
        for file in batch.to_pylist():
            earlier = None if (place := next(places)) < 0 else done.cells(place, SCHEMA.names)
            columns = {name: file.get(name) for name in _FROM_LISTING}
            columns |= {"name": file["key"], "file": file.get("member") and index_name(file["file"])}
            yield _Task(location_of(root, file), columns, earlier)


def _index_one(storage: Storage, task: _Task) -> tuple[Row, bool]:
    """The file's row, and whether it had to be scanned."""
    if is_images(task.location.entry):
        folder = open_location(storage, task.location)
        size = task.location.size or (task.location.file and task.location.file.size)
        try:
            return table_columns(folder.table) | {"size": size} | task.columns, True
        except BAD_FILE as error:
            return {"size": size, "error": cause_of(error, folder.reader.name)} | task.columns, True
    row = describe_video(open_member(storage, task.location), task.earlier)
    return row | task.columns, row is not task.earlier
