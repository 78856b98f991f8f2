"""What is at a path, URL or pattern: videos, folders of frames, archives, or only tables."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from itertools import takewhile
from typing import Any, NamedTuple

import pyarrow as pa

from clippipes.containers import members, parquet
from clippipes.containers.archives import VIDEO_FILES, Wanted, container_of
from clippipes.containers.images import find_frames, is_image
from clippipes.errors import DatasetError, MissingFileError, UsageError
from clippipes.labels.annotations import LABEL_FILE, SHARD
from clippipes.labels.text import PARQUET_MAGIC, is_text
from clippipes.sources.videos.files import KnownMembers, file_table
from clippipes.stats import Stats
from clippipes.storage import urls
from clippipes.storage.listing import is_folder_page, list_files
from clippipes.storage.patterns import is_pattern, list_pattern, relative_name
from clippipes.storage.reader import Location, Reader
from clippipes.storage.store import Storage
from clippipes.storage.versions import UNKNOWN, FileInfo


class Found(NamedTuple):
    """By their names under `root`."""

    root: str
    videos: dict[str, FileInfo]
    archives: dict[str, FileInfo]
    frames: Mapping[str, list[str] | None] = {}
    """The images of those `videos` that are no video files."""
    metadata: tuple[str, ...] = ()
    """Hugging Face's tables beside the videos."""
    left_out: Sequence[str] = ()
    """Notes on files that were passed over."""
    listed: Mapping[str, FileInfo] | None = None
    """Every file there, if it was listed."""

    def table(self, storage: Storage, wanted: Wanted, known: KnownMembers | None) -> pa.Table:
        return file_table(storage, self.root, self.videos, self.archives, known, wanted, self.frames)


def source_url(path: Any) -> str:
    if not isinstance(path, str | os.PathLike) or not os.fspath(path) or "\0" in str(path):
        raise UsageError(
            f"{path!r} is not a path; pass a path or URL, or a list of paths or (path, label) pairs"
        )
    return urls.normalize(path)


def find_files(storage: Storage, url: str, wanted: Wanted = VIDEO_FILES) -> Found | None:
    """None where `url` is a table or path list, or the shards of one."""
    try:
        info = FileInfo(None, None, True) if url.endswith("://") else storage.info(url)
    except MissingFileError:
        if not is_pattern(url):
            raise
        root, listing = list_pattern(storage, url)
        if not listing:
            raise MissingFileError(f"{url}: no such file, and none matches it; check the path") from None
        found = _sort_out(storage, root, listing, wanted)._replace(listed=None)
        if found.videos or found.archives:
            return found
        if all(map(LABEL_FILE.search, listing)):
            return None
        # A suffix that is spelled out is taken at its word.
        return found._replace(videos=listing) if re.search(r"\.\w+$", url) else found
    kind = "folder" if info.is_folder else _kind(storage, url, wanted)
    if kind == "folder":
        found = _sort_out(storage, url, listing := list_files(storage, url), wanted)
        are_shards = any(LABEL_FILE.search(name) and SHARD.search(name) for name in listing)
        is_table = are_shards and not (found.videos or found.archives or any(map(is_image, listing)))
        return None if is_table else found
    if kind == "manifest":
        return None
    root = urls.parent(url)
    alone = {relative_name(root, url): info}
    if kind == "archive":
        return Found(root, {}, alone)
    return Found(root, alone, {}, {name: [] for name in alone if wanted.frame_rate and is_image(name)})


def holds_videos(storage: Storage, files: Iterable[str], wanted: Wanted) -> bool:
    """Whether the first that is not empty is a Parquet file with the videos' bytes in a column."""
    for url in takewhile(lambda url: members.archive_format(url) == "parquet", files):
        with parquet.opened(reader := Reader.at(storage, Location(url))) as file:
            if file.metadata.num_rows:
                return parquet.video_column(file, reader.name, wanted.column) is not None
    return False


def _sort_out(storage: Storage, root: str, listing: Mapping[str, FileInfo], wanted: Wanted) -> Found:
    """Parquet shards count, and compressed tars are an error, where there is nothing else."""
    videos = {name: info for name, info in listing.items() if members.is_video_file(name)}
    others = [name for name in listing if name not in videos]
    archives = {name: listing[name] for name in others if members.is_archive(name)}
    zips = [name for name in archives if members.archive_format(name) == "zip"]  # They often hold no videos.
    left_out: list[str] = []
    if frames := find_frames(listing, root, (), wanted.frames, left_out.append) if wanted.frame_rate else {}:
        videos = {name: listing.get(name, UNKNOWN) for name in sorted([*videos, *frames])}
    if not videos and len(archives) == len(zips):
        if not zips and (packed := next(filter(members.is_compressed_tar, others), None)):
            raise members.compressed_error(urls.join(root, packed))
        shards = [
            name for name in others if members.archive_format(name) == "parquet" and "index" not in name
        ]
        if holds_videos(storage, (urls.join(root, name) for name in shards), wanted):
            archives, zips = {name: listing[name] for name in shards}, []
    metadata = tuple(filter(members.METADATA.search, others)) if videos or zips else ()
    return Found(root, videos, archives, frames, metadata, left_out, listing)


def _kind(storage: Storage, url: str, wanted: Wanted) -> str:
    if members.is_compressed_tar(url):
        raise members.compressed_error(url)
    if members.is_video_file(url) or is_image(url):
        return "video"
    if members.is_archive(url) or holds_videos(storage, [url], wanted):
        return "archive"
    if LABEL_FILE.search(urls.without_query(url)):
        return "manifest"
    head = storage.read(url, 0, 512, Stats(), may_be_page=True)
    if head.startswith(PARQUET_MAGIC):
        return "manifest"
    if container_of(head) and b"[Content_Types].xml" not in head:  # A workbook is a zip too.
        return "archive"
    if head.startswith((b"\x1f\x8b", b"Rar!")):
        raise DatasetError(f"{url}: a compressed file cannot be read by range; unpack it")
    return "folder" if is_folder_page(url, head) else "manifest" if is_text(head) else "video"
