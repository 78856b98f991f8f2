"""A run of bytes at a URL, read by range: a loose file, a tar member or an HDF5 entry alike."""

import hashlib
import io
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass
from typing import IO, Any

from clippipes.errors import DatasetError, FileChangedError, StorageError, UsageError
from clippipes.masking import redact
from clippipes.stats import Stats
from clippipes.storage import urls
from clippipes.storage.store import Storage
from clippipes.storage.versions import UNKNOWN, FileInfo

Range = tuple[int, int]

MERGE_GAP_BYTES = 1 << 20
"""Ranges this close are fetched as one: the bytes between cost less than another round trip."""

_CHUNK_BYTES = 16 << 20
_NOTHING = memoryview(b"")


@dataclass(frozen=True, slots=True, repr=False)
class Location:
    """Where an example's bytes are: all of the file at `url`, or a part of it."""

    url: str
    file: FileInfo | None = None
    """The size and version of the file at `url`, where a listing told them."""
    offset: int = 0
    size: int | None = None
    """The length of the part; None for a whole file."""
    entry: str | None = None
    """The name of a part that has no offset, which only its container can read."""
    listed_as: int | None = None
    """For a member of a local archive, a hash of its name, place and labels when it was listed."""

    @classmethod
    def pinned(cls, url: str, file: FileInfo | None) -> "Location":
        """All of one version of a file. Should that change, reading it is a `DatasetError`."""
        return cls(url, file, 0, file.size if file else None)

    def __repr__(self) -> str:
        return f"Location({redact(self.url)!r}, offset={self.offset}, size={self.size})"


ReadEntry = Callable[[Storage, Location, str, int, int], bytes]
"""Gives bytes [start, end) of a named entry of a file, for containers whose members have no offset."""


def merge_ranges(ranges: Iterable[Range], gap: int = MERGE_GAP_BYTES) -> list[Range]:
    """Sort `ranges` and join those at most `gap` apart."""
    merged: list[Range] = []
    for start, end in sorted(ranges):
        if merged and start <= merged[-1][1] + gap:
            merged[-1] = (merged[-1][0], max(merged[-1][1], end))
        else:
            merged.append((start, end))
    return merged


def changed_error(url: str) -> DatasetError:
    return DatasetError(
        f"{url} has changed since it was listed, so the byte offsets found in it may be wrong: list it "
        "again, with a new index if it has one"
    )


class _StoredFile:
    """Reads a location, and only ever one version of its file: the listed one, or else the first seen."""

    def __init__(
        self, storage: Storage, location: Location, read_entry: ReadEntry | None, verify: Callable[[], object]
    ) -> None:
        self._storage, self._location, self._read_entry, self._verify = storage, location, read_entry, verify
        self._is_part = location.size is not None
        # A whole local file is cheap to look at afresh.
        self._known = (location.file if self._is_part or not urls.is_local(location.url) else None) or UNKNOWN
        self.stats = Stats()

    def info(self) -> FileInfo:
        if self._known.size is None:
            url = self._location.url
            self._known = self._storage.info(url, self.stats)
            if self._known.size is None:  # An HTTP server that sends no length.
                self._known = self._known._replace(size=len(self._storage.read_all(url)))
            if self._known.is_folder:
                raise StorageError(f"{url}: this is a folder; name a file")
        return self._known

    def size(self) -> int:
        if self._location.size == 0 and self._location.entry is not None:  # Only reading it tells.
            return len(self.fetch(0, 1 << 62))
        return (self.info().size or 0) if self._location.size is None else self._location.size

    def identity(self) -> tuple[Hashable, ...]:
        at = self._location
        return self._storage.token, at.url, self.info(), at.offset, at.entry

    def forget(self) -> None:
        self._known = UNKNOWN

    def fetch(self, start: int, end: int) -> bytes:
        at, storage = self._location, self._storage
        if self._read_entry is not None and at.entry is not None:
            data = self._read_entry(storage, Location.pinned(at.url, self.info()), at.entry, start, end)
            self._verify()
            return data
        end, known = (
            end if at.size is None else min(end, at.size),
            self.info() if storage.cache else self._known,
        )
        try:
            data, seen = storage.read_version(
                at.url, at.offset + start, at.offset + end, self.stats, known, is_part=self._is_part
            )
        except FileChangedError:
            if not self._is_part:
                raise
            raise changed_error(at.url) from None
        if seen.version != known.version:
            self._verify()
        self._known = seen if known.size is None and seen.size is not None else known
        return data


class Reader:
    """Random access to some bytes, from the ranges that it holds or else fetched. One thread at a time."""

    def __init__(
        self,
        name: str,
        size: Callable[[], int],
        fetch: Callable[[int, int], bytes],
        *,
        identity: Callable[[], tuple[Hashable, ...]] | None = None,
        stats: Stats | None = None,
    ) -> None:
        self.name = redact(name)
        self.remote = False
        self.identity = identity
        """Gives a key that changes with the content. Its first part holds only within this process."""
        self.stats = Stats() if stats is None else stats
        self._size, self._fetch = size, fetch
        self._forget: Callable[[], None] = lambda: None
        self._held: list[tuple[int, bytes]] = []

    @classmethod
    def at(
        cls,
        storage: Storage,
        location: Location,
        name: str | None = None,
        read_entry: ReadEntry | None = None,
        verify: Callable[[], object] = lambda: None,
    ) -> "Reader":
        """Read `location`. No request is made until its size or its bytes are needed.

        `verify` is called after a read that may have met a file with another stamp.
        """
        file = _StoredFile(storage, location, read_entry, verify)
        reader = cls(name or location.url, file.size, file.fetch, identity=file.identity, stats=file.stats)
        reader.remote, reader._forget = not urls.is_local(location.url), file.forget
        return reader

    @classmethod
    def of(cls, content: bytes | bytearray | memoryview | IO[bytes]) -> "Reader":
        """Read bytes in memory, or a binary file from its start. A file that cannot seek is read whole."""
        if isinstance(content, io.TextIOBase):
            raise UsageError(f"{getattr(content, 'name', content)}: this is open as text; open it with 'rb'")
        if not isinstance(content, bytes | bytearray | memoryview) and not content.seekable():
            content = content.read()
        file = io.BytesIO(content) if isinstance(content, bytes | bytearray | memoryview) else content

        def fetch(start: int, end: int) -> bytes:
            file.seek(start)
            data = file.read(end - start)
            while len(data) < end - start and (more := file.read(end - start - len(data))):
                data += more
            return data

        file.seek(0, io.SEEK_END)
        size = file.tell()
        return cls(str(getattr(file, "name", "<bytes>")), lambda: size, fetch)

    @property
    def size(self) -> int:
        return self._size()

    @property
    def held_bytes(self) -> int:
        return sum(len(data) for _, data in self._held)

    def held_from(self, start: int) -> memoryview:
        """The held bytes that begin at `start`, which may be none."""
        longest = _NOTHING
        for offset, data in self._held:
            if offset <= start < offset + len(data) - len(longest):
                longest = memoryview(data)[start - offset :]
        return longest

    def read(self, start: int, end: int) -> memoryview:
        """Bytes [start, end), fewer only at the end of the content."""
        held = self.held_from(start)
        if len(held) >= end - start:
            return held[: max(0, end - start)]
        return memoryview(bytes(held) + self._fetch(start + len(held), end))

    def chunks(self) -> Iterator[memoryview]:
        size = self.size
        return (self.read(at, min(at + _CHUNK_BYTES, size)) for at in range(0, size, _CHUNK_BYTES))

    def checksum(self) -> str:
        """Of all the bytes, as an index stores it."""
        checksum = hashlib.sha256()
        for chunk in self.chunks():
            checksum.update(chunk)
        return checksum.hexdigest()[:32]

    def hold(self, start: int, end: int) -> None:
        """Fetch a range now, and keep it for later reads."""
        if len(held := self.held_from(start)) < end - start:
            data = bytes(held) + self._fetch(start + len(held), end)
            self._held.append((start, data))

    def keep_only(self, ranges: Iterable[Range]) -> None:
        """Let go of held bytes that overlap none of `ranges`."""
        ranges = list(ranges)
        self._held = [
            (at, data) for at, data in self._held if any(a < at + len(data) and at < b for a, b in ranges)
        ]

    def refresh(self) -> None:
        """Let go of all that is known of a file that has changed, so that its new version is read."""
        self._held = []
        self._forget()

    def open(self, read_ahead: int = 64 << 10) -> "ReaderFile":
        return ReaderFile(self, read_ahead)


class ReaderFile(io.RawIOBase):
    """A `Reader` as a seekable file. Its read-ahead doubles, to 4 MiB, while reading is sequential."""

    def __init__(self, reader: Reader, read_ahead: int) -> None:
        self._reader, self._first_read_ahead, self._read_ahead = reader, read_ahead, read_ahead
        self._position = self._block_start = 0
        self._block = memoryview(b"")

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        base = self._reader.size if whence == io.SEEK_END else self._position if whence == io.SEEK_CUR else 0
        self._position = max(0, base + offset)
        return self._position

    def read(self, size: int | None = -1) -> bytes:
        left = max(0, self._reader.size - self._position)
        size = left if size is None or size < 0 else min(size, left)
        pieces = []
        while size and (piece := self.read_some(size)):
            pieces.append(piece)
            size -= len(piece)
        return b"".join(pieces)

    def readinto(self, buffer: Any) -> int:
        view = memoryview(buffer).cast("B")
        data = self.read(len(view))
        view[: len(data)] = data
        return len(data)

    def read_some(self, size: int) -> bytes:
        """Up to `size` bytes, with no request if even one is at hand."""
        at, block_end = self._position, self._block_start + len(self._block)
        if not self._block_start <= at < block_end:
            sequential = at == block_end > 0
            self._read_ahead = min(2 * self._read_ahead, 4 << 20) if sequential else self._first_read_ahead
            block = self._reader.held_from(at)
            if not block and at < self._reader.size:
                block = self._reader.read(at, min(at + max(size, self._read_ahead), self._reader.size))
            self._block_start, self._block = at, block
        data = bytes(self._block[at - self._block_start :][:size])
        self._position += len(data)
        return data
