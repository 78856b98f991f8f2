"""Compressed tars as a source for `prepare`. They are read twice from start to end: for names, then bytes."""

import bz2
import gzip
import lzma
import os
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import pyarrow as pa

from clippipes.containers.archives import scanned_once
from clippipes.containers.members import Member, is_archive, is_compressed_tar, is_video
from clippipes.containers.tar_scan import scan_tar
from clippipes.errors import ClipPipesError, DatasetError
from clippipes.process import thread_pool, usable_cores
from clippipes.progress import track
from clippipes.sources.videos.files import file_table
from clippipes.sources.videos.finding import source_url
from clippipes.storage import urls
from clippipes.storage.listing import list_files
from clippipes.storage.patterns import common_root, is_pattern, list_pattern, relative_name
from clippipes.storage.reader import Location, Reader
from clippipes.storage.store import Storage
from clippipes.storage.urls import Source
from clippipes.storage.versions import FileInfo

_OPENERS: dict[bytes, Any] = {b"\x1f\x8b": gzip.open, b"BZ": bz2.open, b"\xfd7": lzma.open}
_BLOCK_BYTES = 1 << 20


def compressed_files(source: Source, storage: Storage) -> tuple[str, pa.Table] | None:
    """The root and file table of a source that holds only compressed tars; None for any other.

    The members' offsets count in the uncompressed stream.
    """
    if not isinstance(source, str | os.PathLike):
        paths = [source_url(path) for path in source if isinstance(path, str | os.PathLike)]
        if not paths or not all(map(is_compressed_tar, paths)):
            return None
        root = common_root(paths)
        listing = {relative_name(root, path): storage.info(path) for path in paths}
    elif is_pattern(url := source_url(source)) and not storage.exists(url):
        root, listing = list_pattern(storage, url)
    elif is_compressed_tar(url):
        root, listing = urls.parent(url), {relative_name(urls.parent(url), url): storage.info(url)}
    else:
        root, listing = url, list_files(storage, url) if storage.info(url).is_folder else {}
    archives = {name: info for name, info in listing.items() if is_compressed_tar(name)}
    if not archives or any(is_video(name) or is_archive(name) for name in listing):
        return None
    with thread_pool(usable_cores(), "list") as threads:
        scans = threads.map(lambda name: _members(storage, urls.join(root, name), archives[name]), archives)
        members = dict(zip(archives, list(track(scans, "Listing archives", len(archives))), strict=True))
    return root, file_table(storage, root, {}, archives, lambda name, _: members[name])


@contextmanager
def uncompressed(storage: Storage, url: str, info: FileInfo | None) -> Iterator[IO[bytes]]:
    """The content of a compressed file. A seek backwards begins the decompression again."""
    reader = Reader.at(storage, Location.pinned(url, info))
    opener = _OPENERS.get(bytes(reader.read(0, 2)))
    if opener is None:
        raise DatasetError(f"{reader.name}: not compressed with gzip, bzip2 or xz; unpack it")
    try:
        with opener(reader.open(_BLOCK_BYTES)) as stream:
            yield stream
    except ClipPipesError:
        raise
    except (gzip.BadGzipFile, EOFError, zlib.error, lzma.LZMAError, OSError) as error:
        if getattr(error, "errno", None):
            raise
        raise DatasetError(f"{reader.name}: not a complete archive ({error}); copy it again") from None


def extract(stream: IO[bytes], offset: int, size: int, path: Path) -> None:
    stream.seek(offset)
    with path.open("wb") as file:
        while size and (block := stream.read(min(size, _BLOCK_BYTES))):
            size -= file.write(block)


def _members(storage: Storage, url: str, info: FileInfo) -> list[Member]:
    def scan() -> list[Member]:
        with uncompressed(storage, url, info) as stream:
            members = scan_tar(Reader(url, lambda: 1 << 62, _Window(stream).read))
            while stream.read(_BLOCK_BYTES):  # The checksum is at the end.
                pass
        return members

    return scanned_once(url, info, scan)


class _Window:
    """Keeps the last bytes read, since a scan looks back a little and the stream cannot."""

    def __init__(self, stream: IO[bytes]) -> None:
        self._stream, self._start, self._kept = stream, 0, b""

    def read(self, start: int, end: int) -> bytes:
        if not self._start <= start <= self._start + len(self._kept):
            self._stream.seek(start)
            self._start, self._kept = start, b""
        first = max(self._start, start - 4096)
        self._start, self._kept = first, self._kept[first - self._start :]
        self._kept += self._stream.read(max(0, end - first - len(self._kept)))
        return self._kept[start - first : end - first]
