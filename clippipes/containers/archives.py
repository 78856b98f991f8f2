"""The videos in a tar, HDF5 or Parquet file, found by a scan that each machine makes once."""

import json
import threading
from collections.abc import Callable, Sequence
from dataclasses import asdict
from fractions import Fraction
from pathlib import Path
from typing import Any, NamedTuple

from clippipes.containers import parquet
from clippipes.containers.hdf5 import read_entry
from clippipes.containers.hdf5_scan import scan_hdf5
from clippipes.containers.members import Member, archive_of
from clippipes.containers.tar_scan import scan_tar
from clippipes.errors import MissingFileError, warn
from clippipes.process import thread_pool
from clippipes.storage import urls
from clippipes.storage.derived import derived_file
from clippipes.storage.reader import Location, Reader
from clippipes.storage.store import Storage
from clippipes.storage.versions import FileInfo

SCAN_VERSION = 3
"""Part of the cache key, so that no release reads another's scans."""

SCAN_THREADS = 8


class Wanted(NamedTuple):
    """What a scan looks for, besides video files."""

    frame_rate: Fraction | None = None
    """Set where images are wanted, as frames."""
    column: Any = None
    """The Parquet column that holds the videos, where it is named."""


VIDEO_FILES = Wanted()


class Container(NamedTuple):
    suffixes: tuple[str, ...]
    magic: bytes
    magic_offset: int
    scan: Callable[[Reader, Wanted], list[Member]]


CONTAINERS = (
    Container((".tar",), b"ustar", 257, lambda reader, wanted: scan_tar(reader, bool(wanted.frame_rate))),
    Container((".h5", ".hdf5", ".hdf"), b"\x89HDF\r\n\x1a\n", 0, lambda reader, _: scan_hdf5(reader)),
    Container((".parquet",), b"PAR1", 0, lambda reader, wanted: parquet.scan_parquet(reader, wanted.column)),
)


def container_of(head: bytes) -> Container | None:
    """The kind of archive that begins with these bytes."""
    return next((kind for kind in CONTAINERS if head.startswith(kind.magic, kind.magic_offset)), None)


def list_members(storage: Storage, url: str, info: FileInfo) -> list[Member]:
    """The archive's videos, sorted by name; the rows of one HDF5 dataset keep their order.

    The scan is remembered under the file's URL, size and version. A remote scan gives a warning.
    """
    return list_archives(storage, [(url, info)])[0]


def open_member(storage: Storage, location: Location, name: str | None = None) -> Reader:
    """A reader of one video's bytes, whether it is a loose file or an archive's member."""
    is_row = (location.entry or "").startswith(parquet.ENTRY)
    reader = Reader.at(storage, location, name, parquet.read_entry if is_row else read_entry)
    reader.remote |= is_row  # It is as costly to reach, so its bytes are fetched once and held.
    return reader


def locate(storage: Storage, url: str) -> Location:
    """Where a file's bytes are, or those of a member that is named as `shard.tar/video.mp4`."""
    archive = archive_of(url)
    if archive is None or (info := storage.info(archive)).is_folder:
        return Location(url)
    for member in list_members(storage, archive, info):
        if f"{archive}/{member.name}" == url:
            return Location(archive, info, member.offset or 0, member.size, member.entry)
    raise MissingFileError(f"{url}: the archive holds no such video; check the name")


def list_archives(
    storage: Storage, archives: Sequence[tuple[str, FileInfo]], wanted: Wanted = VIDEO_FILES
) -> list[list[Member]]:
    """`list_members` of each archive, with remote ones scanned side by side under a single warning."""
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
                f"scanning archives in {urls.parent(url)} for their videos, once on this "
                "machine; an index from `clippipes index`, passed as index=, makes that unnecessary"
            )
        reader = Reader.at(storage, Location.pinned(url, info))
        suffix = "." + urls.without_query(url).lower().rpartition(".")[2]
        kind = next((kind for kind in CONTAINERS if suffix in kind.suffixes), None)
        return (kind or container_of(bytes(reader.read(0, 512))) or CONTAINERS[0]).scan(reader, wanted)

    return scanned_once(url, info, scan, bool(wanted.frame_rate), wanted.column)


def scanned_once(
    url: str, info: FileInfo, scan: Callable[[], list[Member]], *options: object
) -> list[Member]:
    """What `scan` gives, or gave earlier on this machine for the same file."""

    def build(path: Path) -> None:
        path.write_text(json.dumps([asdict(member) for member in scan()]))

    if info.version is None:  # Nothing would tell a later file from this one.
        return scan()
    key = ("members", SCAN_VERSION, url, info.size, info.version, *options)
    path = derived_file(key, build)
    try:
        return [Member(**fields) for fields in json.loads(path.read_bytes())]
    except (ValueError, TypeError, FileNotFoundError):  # Cut short by a power failure, or just evicted.
        path.unlink(missing_ok=True)
        return scan()
