"""Whatever a user names as a dataset, to a `Catalog`."""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from clippipes.containers import members
from clippipes.containers.archives import Wanted
from clippipes.containers.images import images_entry, is_image
from clippipes.errors import DatasetError, MissingFileError, UsageError
from clippipes.labels.annotations import LABEL_FILE, read_annotations
from clippipes.labels.path_list import all_videos
from clippipes.labels.paths import mentions, refuse_local_paths, tidy_paths
from clippipes.labels.rows import Notes, Query, Rows, strings
from clippipes.labels.splits import matching, refuse_split_and_fold
from clippipes.sources.videos.build import build_catalog, label_files, with_own
from clippipes.sources.videos.catalog import Catalog
from clippipes.sources.videos.files import KnownMembers, file_table
from clippipes.sources.videos.finding import Found, find_files, holds_videos, source_url
from clippipes.sources.videos.image_streams import for_each_series, joined_series, with_pairing
from clippipes.sources.videos.large_tables import large_catalog
from clippipes.sources.videos.listing import Listing
from clippipes.sources.videos.python_source import as_arrow, listed_rows, spilled, table_rows
from clippipes.sources.videos.sidecars import with_sidecars
from clippipes.sources.videos.splits import archive_splits
from clippipes.sources.videos.train_classes import TrainFinder, has_names, numbered_like
from clippipes.storage import urls
from clippipes.storage.derived import keep_while_alive
from clippipes.storage.store import Storage
from clippipes.storage.urls import Source
from clippipes.storage.versions import UNKNOWN


def load_catalog(
    source: Source, storage: Storage, listing: Listing, known_members: KnownMembers | None = None
) -> Catalog:
    """List and label a folder, pattern, video, archive, manifest or Python object. No video is opened.

    Listings are sorted by name; manifests, annotations and Python objects keep their order. Doubts are given
    as one warning and kept in `Catalog.notes`, or raised if `strict`.
    """
    notes, source = Notes(listing.strict), list(source) if isinstance(source, Iterator) else source

    def load(own: Listing) -> Catalog:
        # An index does not say which frames it chose, or how they are numbered.
        known = None if own.wanted.frames or own.wanted.streams else known_members
        return _Loading(own, own.query(storage), notes, known).source(source)

    series = for_each_series(listing, load)
    notes.messages = list(dict.fromkeys(notes.messages))
    catalog = with_pairing(series[""] if "" in series else joined_series(series, notes), listing)
    catalog.notes = notes.report()
    return catalog


@dataclass(frozen=True)
class _Loading:
    listing: Listing
    query: Query
    notes: Notes
    known_members: KnownMembers | None
    alone: bool = False
    """Whether to number the classes without looking for a training split."""

    def source(self, source: Any) -> Catalog:
        if isinstance(source, str | os.PathLike):
            return self.url(source_url(source))
        return self.objects(source)

    def finder(self, source: list[str]) -> TrainFinder | None:
        def load(train: Any, listing: Listing) -> Catalog:
            known = self.known_members if listing.split else None  # An index names archives under one root.
            return _Loading(listing, listing.query(storage), Notes(), known, alone=True).source(train)

        storage, is_settled = self.query.storage, self.alone or self.query.classes is not None
        return None if is_settled else TrainFinder(storage, self.listing, source, load)

    def like_train(self, catalog: Catalog, tables: list[str]) -> Catalog:
        """It follows the cache of catalogs, so that a change of the training split is seen."""
        if (finder := self.finder(tables)) is None or not has_names(catalog):
            return catalog
        return numbered_like(finder.of_tables(tables), catalog, tables[0])

    def url(self, url: str) -> Catalog:
        if (found := find_files(self.query.storage, url, self.listing.wanted)) is not None:
            return self.files(found, [url])
        return self.like_train(self.manifest(url), [url])

    def files(self, found: Found, source: list[str]) -> Catalog:
        query, archives = self.query, found.archives
        for message in found.left_out:
            self.notes.add(message)
        if self.listing.annotations is None and not found.metadata and query.split:
            splits = archive_splits(archives, query.split)
            if chosen := matching(splits.values(), query.split):  # Spare the others' archives their scans.
                # A tar with any name may hold split folders.
                kept = [
                    n for n in archives if splits[n] in chosen or (not splits[n] and members.is_archive(n))
                ]
                found = found._replace(archives={name: archives[name] for name in kept})
        files = _without_unpacked(found.table(query.storage, self.listing.wanted, self.known_members), found)
        if self.listing.sidecars:
            files = with_sidecars(query.storage, found.root, files, found.listed, self.notes)
        return label_files(
            found.root, files, self.listing, query, self.notes, self.finder(source), found.metadata
        )

    def manifest(self, source: str | list[str]) -> Catalog:
        shown = source if isinstance(source, str) else source[0]
        if self.listing.annotations is not None:
            raise UsageError(f"{shown} is itself a label file; with annotations=, name the videos' folder")
        query = replace(self.query, is_source=True, finds=partial(_is_there, self.query.storage, None))
        if not self.listing.sidecars:  # They may change while the table does not.
            large = large_catalog(source, self.listing, query, self.notes, self._unlabelled)
            if large is not None:
                return large
        rows = read_annotations(source, self.listing.annotation_format, query, self.notes)
        if rows.by_id:
            raise UsageError(
                f"{shown} does not say where its videos are; pass it as annotations=, and their folder as "
                "the source"
            )
        root = urls.parent(rows.origin)
        refuse_local_paths(names := tidy_paths(rows.keys, root, root), rows.origin)
        return self.named(root, replace(rows, keys=names))

    def _unlabelled(self, root: str, rows: Rows, notes: Notes) -> Catalog:
        return replace(self, notes=notes).named(root, rows)

    def named(self, root: str, rows: Rows) -> Catalog:
        files = _named_files(self.query.storage, root, rows, self.listing.wanted, self.known_members)
        if self.listing.sidecars:
            files = with_sidecars(self.query.storage, root, files, None, self.notes)
        if self.listing.annotations is not None:
            return label_files(root, files, self.listing, self.query, self.notes, self.finder([root]))
        if self.listing.sidecars:
            rows = with_own(rows, files, np.arange(len(files)), self.query)
        return build_catalog(root, files, rows, self.query, self.notes)

    def objects(self, source: Any) -> Catalog:
        storage, listing = self.query.storage, self.listing
        if (table := as_arrow(source)) is not None:
            if (path := spilled(table, self.query)) is None:
                return self.named(
                    *table_rows(
                        table, replace(self.query, finds=partial(_is_there, storage, os.getcwd())), self.notes
                    )
                )
            shard = {path.name: storage.info(str(path))._replace(version=None)}
            catalog = replace(self, alone=True).files(Found(str(path.parent), {}, shard), [str(path)])
            keep_while_alive(path, catalog)
            return catalog
        root, rows = listed_rows(source)
        if rows.has_labels and listing.annotations is not None:
            raise UsageError("the source already gives labels; leave out annotations=, or list only paths")
        names = [] if rows.has_labels else rows.keys.to_pylist()
        are_tables = bool(names) and all(LABEL_FILE.search(urls.without_query(name)) for name in names)
        if are_tables and not holds_videos(storage, (urls.join(root, n) for n in names), listing.wanted):
            tables = [urls.join(root, name) for name in names]
            return self.like_train(self.manifest(tables), tables)
        archives = {n: storage.info(urls.join(root, n)) for n in names if are_tables or members.is_archive(n)}
        if listing.annotations is None and not archives:
            refuse_split_and_fold("a Python list", self.query)
        if not listing.frame_folders:
            _refuse_folder(storage, root, names)
        if archives:
            loose = {name: UNKNOWN for name in names if name not in archives}
            return self.files(Found(root, loose, archives), [urls.join(root, name) for name in archives])
        has_roles = any(column is not None for column in self.query.columns.values())
        if listing.annotations is None and (listing.annotation_format or listing.records or has_roles):
            raise UsageError(
                "annotation_format=, records= and columns= cannot apply without annotations=; leave them out"
            )
        if "label" in self.query.columns:
            rows = replace(rows, labels=pa.nulls(len(rows.keys), pa.string()))
        return self.named(root, rows)


def _is_there(storage: Storage, folder: str | None, rows: Rows) -> bool:
    """Whether one of the first rows names a file. Another host is not asked."""
    folder = folder or urls.parent(rows.origin)
    for name in tidy_paths(rows.keys[:5], folder, folder).to_pylist():
        with suppress(OSError, ValueError):
            url = urls.join(folder, members.archive_of(name) or name)
            if members.is_video(name) if "://" in name else storage.exists(url):
                return True
    return False


def _without_unpacked(files: pa.Table, found: Found) -> pa.Table:
    """A zip that was unpacked where it lies would give each of its videos twice."""
    if not found.videos or not any(members.archive_format(name) == "zip" for name in found.archives):
        return files

    def is_unpacked(name: str, archive: str | None, size: int) -> bool:
        if not archive or members.archive_format(archive) != "zip":
            return False
        folders = archive[: archive.rfind("/") + 1], archive.rpartition(".")[0] + "/"
        copies = (found.videos.get(folder + name[len(archive) + 1 :]) for folder in folders)
        return any(copy is not None and copy.size in (size, None) for copy in copies)

    columns = (files[name].to_pylist() for name in ("name", "file", "size"))
    return files.filter(~np.array(list(map(is_unpacked, *columns))))


def _refuse_folder(storage: Storage, root: str, names: list[str]) -> None:
    """Rows are taken on trust, so only the first, and only if it has no suffix, costs a request."""
    if names and "." not in names[0].rpartition("/")[2]:
        with suppress(MissingFileError):
            if storage.info(url := urls.join(root, names[0])).is_folder:
                raise UsageError(
                    f"{url} is a folder, and a list names files; pass one folder, a pattern "
                    "such as `part*/*/*.mp4`, or (path, label) pairs; for folders of images, pass "
                    "frame_folders=True"
                )


def _named_files(
    storage: Storage, root: str, rows: Rows, wanted: Wanted, known_members: KnownMembers | None
) -> pa.Table:
    """The files that rows name, taken on trust. Only an archive, for `shard.tar/video.mp4`, is looked at."""
    names = rows.keys
    if not mentions(names, *members.ARCHIVE_SUFFIXES, ".tgz"):
        if not wanted.frame_rate:
            return pa.table({"name": names})
        return pa.table({"name": names, "entry": _folder_entries(names.to_pylist(), rows, wanted)})
    paths: Sequence[str] = names.to_pylist()
    for row in () if all_videos(names) else range(len(paths)):
        if members.is_archive(paths[row]) or members.is_compressed_tar(paths[row]):
            raise DatasetError(
                f"{rows.where(row)}: this is an archive, where one video is expected; name its videos as "
                "`shard.tar/video.mp4`, or pass the archives as the source"
            )
    holders = [members.archive_of(path) for path in paths]
    infos = {name: storage.info(urls.join(root, name)) for name in dict.fromkeys(holders) if name}
    archives = {name: info for name, info in infos.items() if not info.is_folder}
    inside = file_table(storage, root, {}, archives, known_members, wanted)
    places = pc.index_in(names, inside["name"].combine_chunks())
    for row, place in enumerate(places.to_pylist()):
        if place is None and holders[row] in archives:
            raise DatasetError(f"{rows.where(row)}: {holders[row] or ''} holds no such video; check the name")
    files = inside.take(places).set_column(0, "name", names)
    if wanted.frame_rate and "entry" in files.column_names:
        loose = [None if holder in archives else path for path, holder in zip(paths, holders, strict=True)]
        entries = pc.coalesce(files["entry"], _folder_entries(loose, rows, wanted))
        files = files.set_column(files.column_names.index("entry"), "entry", entries)
    return files


def _folder_entries(names: Sequence[str | None], rows: Rows, wanted: Wanted) -> pa.Array:
    """What is no video file is a lone image, or a folder that is listed when it is read."""
    others = [name if name and not members.is_video(name) else None for name in names]
    if wanted.frames and not all(map(is_image, filter(None, others))):
        raise UsageError(
            f"frame_folders={wanted.frames!r} cannot apply to the folders that {rows.origin} names, since "
            "they are not scanned at listing; to use that list, pass it as annotations=, and the folders' "
            "parent as the source"
        )
    return strings(
        [name and images_entry([] if is_image(name) else None, wanted.frame_rate) for name in others]
    )
