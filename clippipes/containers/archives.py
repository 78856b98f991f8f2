"""The videos in a tar, zip, HDF5 or Parquet file, found by a scan that each machine makes once."""

import json
import threading
from collections.abc import Callable, Sequence
from dataclasses import fields, replace
from fractions import Fraction
from operator import attrgetter
from typing import Any, NamedTuple

from clippipes.containers import hdf5, parquet
from clippipes.containers import zip as zips
from clippipes.containers.hdf5_scan import scan_hdf5
from clippipes.containers.images import Choice, is_images
from clippipes.containers.members import PARQUET_ENTRY, ZIP_ENTRY, Member, archive_format, archive_of
from clippipes.containers.tar_scan import scan_tar
from clippipes.errors import DatasetError, MissingFileError, warn
from clippipes.process import Memo, PerProcess, thread_pool
from clippipes.storage import urls
from clippipes.storage.derived import derived_bytes
from clippipes.storage.reader import Location, Reader, changed_error
from clippipes.storage.store import Storage
from clippipes.storage.versions import FileInfo

SCAN_THREADS = 8

_checksums: PerProcess[Memo[set[int]]] = PerProcess(lambda: Memo(1 << 20, len))


class Wanted(NamedTuple):
    """What a scan looks for, besides video files."""

    frame_rate: Fraction | None = None
    """Set where images are wanted, as frames."""
    column: Any = None
    """The Parquet column that holds the videos, where it is named."""
    frames: Choice = None
    """Which images are frames, where that is stated: `find_frames`' choice."""
    streams: bool = False
    """Whether frames will be paired with others, which needs the numbers in their names."""


VIDEO_FILES = Wanted()


class Container(NamedTuple):
    magic: bytes
    magic_offset: int
    scan: Callable[[Reader, Wanted], list[Member]]


CONTAINERS = {
    "tar": Container(b"ustar", 257, lambda reader, w: scan_tar(reader, bool(w.frame_rate), w.frames)),
    "zip": Container(b"PK\x03\x04", 0, lambda reader, w: zips.scan_zip(reader, bool(w.frame_rate), w.frames)),
    "hdf5": Container(b"\x89HDF\r\n\x1a\n", 0, lambda reader, _: scan_hdf5(reader)),
    "parquet": Container(b"PAR1", 0, lambda reader, w: parquet.scan_parquet(reader, w.column)),
}
_READ_WHOLE = {PARQUET_ENTRY: parquet.read_entry, ZIP_ENTRY: zips.read_entry}


def container_of(head: bytes) -> Container | None:
    """The kind of archive that begins with these bytes."""
    return next(
        (kind for kind in CONTAINERS.values() if head.startswith(kind.magic, kind.magic_offset)), None
    )


def open_member(storage: Storage, location: Location, name: str | None = None) -> Reader:
    """A reader of one video's bytes, whether it is a loose file or an archive's member."""
    whole = next(
        (read for mark, read in _READ_WHOLE.items() if (location.entry or "").startswith(mark)), None
    )
    reader = Reader.at(
        storage,
        verified(storage, location),
        name,
        whole or hdf5.read_entry,
        lambda: verified(storage, location),
    )
    reader.remote |= bool(whole)  # It is as costly to reach, so its bytes are fetched once and held.
    return reader


def verified(storage: Storage, location: Location) -> Location:
    """A member's location in its archive as that is now, unless the member is no longer what was listed.

    A new stamp may come from `cp -p` or from a mere `chmod`. Only another scan can tell which.
    """
    url, listed, entry = location.url, location.file, location.entry or ""
    if location.listed_as is None or listed is None or (now := storage.info(url)) == listed:
        return location
    column = parquet.leaf_of(entry) if entry.startswith(PARQUET_ENTRY) else None
    wanted = Wanted(Fraction(1) if is_images(entry) else None, column)

    def scan() -> set[int]:
        try:
            return {member.checksum() for member in list_archives(storage, [(url, now)], wanted)[0]}
        except DatasetError:  # It is damaged, or its frames were chosen by a pattern that is not known here.
            return set()

    if now.contradicts(listed) or location.listed_as not in _checksums.get().get((url, now, wanted), scan):
        raise changed_error(url)
    return replace(location, file=now)


def locate(storage: Storage, url: str) -> Location:
    """Where a file's bytes are, or those of a member that is named as `shard.tar/video.mp4`."""
    archive = archive_of(url)
    if archive is None or (info := storage.info(archive)).is_folder:
        return Location(url)
    for member in list_archives(storage, [(archive, info)])[0]:
        if f"{archive}/{member.name}" == url:
            return Location(archive, info, member.offset or 0, member.size, member.entry)
    raise MissingFileError(f"{url}: the archive holds no such video; check the name")


def list_archives(
    storage: Storage, archives: Sequence[tuple[str, FileInfo]], wanted: Wanted = VIDEO_FILES
) -> list[list[Member]]:
    """Each archive's videos, by name or in the order of their rows. Remote scans run side by side."""
    warned = threading.Lock()
    if all(urls.is_local(url) for url, _ in archives):
        return [_members(storage, url, info, wanted, warned) for url, info in archives]
    with thread_pool(SCAN_THREADS, "list") as pool:
        return list(
            pool.map(
                lambda url, info: _members(storage, url, info, wanted, warned), *zip(*archives, strict=True)
            )
        )


def _members(
    storage: Storage, url: str, info: FileInfo, wanted: Wanted, warned: threading.Lock
) -> list[Member]:
    def scan() -> list[Member]:
        if urls.scheme(url) not in ("file", "memory") and warned.acquire(blocking=False):
            warn(
                f"scanning archives in {urls.parent(url)} for their videos, once on this machine; to skip "
                "the scan, run `clippipes index` and pass the result as index="
            )
        reader = Reader.at(storage, Location.pinned(url, info))
        kind = CONTAINERS.get(archive_format(url) or "") or container_of(bytes(reader.read(0, 512)))
        return (kind or CONTAINERS["tar"]).scan(reader, wanted)

    return scanned_once(url, info, scan, bool(wanted.frame_rate), wanted.column, wanted.frames)


def scanned_once(
    url: str, info: FileInfo, scan: Callable[[], list[Member]], *options: object
) -> list[Member]:
    """What `scan` gives, or gave earlier on this machine for the same file."""
    cells = attrgetter(*(field.name for field in fields(Member)))
    stored = derived_bytes(
        ("members", url, info, *options), lambda: json.dumps([*map(cells, scan())]).encode()
    )
    return [Member(*row) for row in json.loads(stored)]
