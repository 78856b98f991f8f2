"""Whatever a user names as a dataset, to a `Catalog`."""

import os
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from clippipes.containers import members
from clippipes.containers.archives import container_of
from clippipes.errors import DatasetError, MissingFileError, UsageError
from clippipes.labels.annotations import LABEL_FILE, read_annotations
from clippipes.labels.classes import resolve_classes
from clippipes.labels.numbering import label_cell
from clippipes.labels.paths import text_of, tidy_paths
from clippipes.labels.readers.path_list import all_videos
from clippipes.labels.rows import Notes, Query, Rows, is_split, refuse_split_and_fold, split_name, strings
from clippipes.labels.text import PARQUET_MAGIC, is_text
from clippipes.sources.videos.build import build_catalog, label_files
from clippipes.sources.videos.catalog import Catalog
from clippipes.sources.videos.files import KnownMembers, file_table, sort_out
from clippipes.sources.videos.listing import Listing
from clippipes.stats import Stats
from clippipes.storage import urls
from clippipes.storage.listing import is_folder_page, list_files
from clippipes.storage.patterns import common_root, is_pattern, list_pattern, relative_name
from clippipes.storage.store import Storage
from clippipes.storage.urls import Source
from clippipes.storage.versions import FileInfo


def load_catalog(
    source: Source, storage: Storage, listing: Listing, known_members: KnownMembers | None = None
) -> Catalog:
    """List and label a folder, pattern, video, archive, manifest or Python list. No video is opened.

    Listings are sorted by name; manifests, annotations and Python lists keep their order. Doubts are given
    as one warning and kept in `Catalog.notes`, or raised if `strict`.
    """
    annotations, split, fold = listing.annotations, listing.split, listing.fold
    notes, known = Notes(listing.strict), resolve_classes(listing.classes, storage)

    if not isinstance(source, str | os.PathLike):
        root, rows = _python_rows(source)
        labelled = rows.labels.null_count < len(rows.labels)
        if labelled and annotations is not None:
            raise UsageError("the source already gives labels; leave out annotations=, or list only paths")
        if annotations is None:
            refuse_split_and_fold("a Python list", split, fold)
        names = [] if labelled else rows.keys.to_pylist()
        archives = {name: storage.info(urls.join(root, name)) for name in names if members.is_archive(name)}
        _refuse_folder(storage, root, names)
        if archives:
            loose = {name: FileInfo(None, None) for name in names if name not in archives}
            files = file_table(storage, root, loose, archives, known_members)
        else:
            files = _named_files(storage, root, rows.keys, rows, known_members)
            if not listing.is_annotated:
                return build_catalog(root, files, rows, storage, known, notes)
    elif (found := find_files(storage, url := source_url(source))) is not None:
        root, videos, archives = found
        if annotations is None and split is not None:  # Spare the other splits' archives their scans.
            archives = {name: info for name, info in archives.items() if not _other_split(name, split)}
        files = file_table(storage, root, videos, archives, known_members)
    else:
        if annotations is not None:
            raise UsageError(f"{url} is itself a label file; with annotations=, name the videos' folder")
        rows = read_annotations(url, listing.annotation_format, Query(storage, split, fold, known), notes)
        if rows.by_id:
            raise UsageError(
                f"{url} does not say where its videos are; pass it as annotations=, and their "
                "folder as the source"
            )
        root = urls.parent(url)
        files = _named_files(storage, root, tidy_paths(rows.keys, root, root), rows, known_members)
        return build_catalog(root, files, rows, storage, known, notes)

    return label_files(root, files, storage, replace(listing, classes=known))


def source_url(path: Any) -> str:
    if not isinstance(path, str | os.PathLike) or not os.fspath(path) or "\0" in str(path):
        raise UsageError(
            f"{path!r} is not a path; pass a path or URL, or a list of paths or (path, label) pairs"
        )
    return urls.normalize(path)


def _other_split(name: str, split: str) -> bool:
    top = name.partition("/")[0]
    return is_split(top) and split_name(top) != split_name(split)


def find_files(storage: Storage, url: str) -> tuple[str, dict[str, FileInfo], dict[str, FileInfo]] | None:
    """The root, and the videos and archives under it; None where `url` is a manifest."""
    try:
        info = FileInfo(None, None, True) if url.endswith("://") else storage.info(url)
    except MissingFileError:
        if not is_pattern(url):
            raise
        root, listing = list_pattern(storage, url)
        if not listing:
            raise MissingFileError(f"{url}: no such file, and none matches it; check the path") from None
        videos, archives = sort_out(root, listing)
        # A suffix that is spelled out is taken at its word.
        unusual = not videos and not archives and re.search(r"\.\w+$", url) and not LABEL_FILE.search(url)
        return root, listing if unusual else videos, archives
    kind = "folder" if info.is_folder else _kind(storage, url)
    if kind == "folder":
        return url, *sort_out(url, list_files(storage, url))
    if kind == "manifest":
        return None
    root = urls.parent(url)
    alone = {relative_name(root, url): info}
    return (root, alone, {}) if kind == "video" else (root, {}, alone)


def _kind(storage: Storage, url: str) -> str:
    if members.is_compressed_tar(url):
        raise members.compressed_error(url)
    if members.is_video(url):
        return "video"
    if members.is_archive(url):
        return "archive"
    if LABEL_FILE.search(urls.without_query(url)):
        return "manifest"
    head = storage.read(url, 0, 512, Stats(), may_be_page=True)
    if container_of(head):
        return "archive"
    if head.startswith((b"PK\x03\x04", b"\x1f\x8b", b"Rar!")):
        raise DatasetError(f"{url}: a compressed file cannot be read by range; unpack it")
    if is_folder_page(url, head):
        return "folder"
    return "manifest" if head.startswith(PARQUET_MAGIC) or is_text(head) else "video"


def _python_rows(source: Any) -> tuple[str, Rows]:
    if isinstance(source, bytes | set | frozenset) or not isinstance(source, Iterable):
        raise UsageError(
            f"the source cannot be a {type(source).__name__}; pass a path or URL, or a list of paths or "
            "(path, label) pairs"
        )
    paths: list[str] = []
    labels = []
    for item in source.items() if isinstance(source, dict) else source:
        path, label = item if isinstance(item, list | tuple) and len(item) == 2 else (item, None)
        if isinstance(label, dict):
            raise UsageError(
                f"source[{len(paths)}] has a dict for a label; pass a number, a name or a list of them"
            )
        paths.append(source_url(path))
        labels.append(label_cell(label))
    if not paths:
        raise DatasetError("the source is an empty list; pass at least one video")
    root = common_root(paths)
    names = strings([relative_name(root, path) for path in paths])
    return root, Rows("the source", names, strings(labels), lambda row: f"source[{row}]")


def _refuse_folder(storage: Storage, root: str, names: list[str]) -> None:
    """Rows are taken on trust, so only the first, and only if it has no suffix, costs a request."""
    if names and "." not in names[0].rpartition("/")[2]:
        with suppress(MissingFileError):
            if storage.info(url := urls.join(root, names[0])).is_folder:
                raise UsageError(
                    f"{url} is a folder, and a list names files; pass one folder, a pattern "
                    "such as `part*/*/*.mp4`, or (path, label) pairs"
                )


def _named_files(
    storage: Storage, root: str, names: pa.Array, rows: Rows, known_members: KnownMembers | None
) -> pa.Table:
    """The files that rows name, taken on trust. Only an archive, for `shard.tar/video.mp4`, is looked at."""
    text = text_of(names).lower()
    if not re.search(rb"\.(?:tar|tgz|h5|hdf)", text):
        return pa.table({"name": names})
    paths: Sequence[str] = names.to_pylist()
    for row in () if all_videos(names) else range(len(paths)):
        if members.is_archive(paths[row]) or members.is_compressed_tar(paths[row]):
            raise DatasetError(
                f"{rows.where(row)}: this is an archive, where one video is due; name its videos as "
                "`shard.tar/video.mp4`, or pass the archives as the source"
            )
    holders = [members.archive_of(path) for path in paths]
    infos = {name: storage.info(urls.join(root, name)) for name in dict.fromkeys(holders) if name}
    archives = {name: info for name, info in infos.items() if not info.is_folder}
    inside = file_table(storage, root, {}, archives, known_members)
    places = pc.index_in(names, inside["name"].combine_chunks())
    for row, place in enumerate(places.to_pylist()):
        if place is None and holders[row] in archives:
            raise DatasetError(f"{rows.where(row)}: {holders[row] or ''} holds no such video; check the name")
    return (
        inside.select([c for c in inside.column_names if c != "sidecar"])
        .take(places)
        .set_column(0, "name", names)
    )
