"""A run of bytes at a URL, read by range: a loose file, a tar member or an HDF5 entry alike."""

import bisect
import io
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from typing import IO, Any

from clippipes.errors import StorageError, UsageError
from clippipes.stats import Stats
from clippipes.storage import urls
from clippipes.storage.store import FileInfo, Storage

Range = tuple[int, int]

MERGE_GAP_BYTES = 1 << 20
"""Ranges this close are fetched as one: the bytes between cost less than another round trip."""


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

    def __repr__(self) -> str:
        return f"Location({urls.redact(self.url)!r}, offset={self.offset}, size={self.size})"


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


class Reader:
    """Random access to some bytes, from the ranges that it holds or else fetched. One thread at a time."""

    def __init__(
        self,
        name: str,
        size: Callable[[], int],
        fetch: Callable[[int, int], bytes],
        *,
        identity: Callable[[], Hashable] | None = None,
        remote: bool = False,
        stats: Stats | None = None,
    ) -> None:
        self.name = urls.redact(name)
        self.remote = remote
        self.identity = identity
        """Gives a key that changes with the content, under which facts about it may be remembered."""
        self.stats = Stats() if stats is None else stats
        self._size, self._fetch = size, fetch
        self._held: list[tuple[int, bytes]] = []

    @classmethod
    def at(
        cls,
        storage: Storage,
        location: Location,
        name: str | None = None,
        read_entry: ReadEntry | None = None,
    ) -> "Reader":
        """Read `location`. No request is made until its size or its bytes are needed."""
        url, stats, local = location.url, Stats(), urls.is_local(location.url)
        known = None if local else location.file  # A local file is cheap to look at afresh.

        def info() -> FileInfo:
            nonlocal known
            if known is None or known.size is None:
                known = storage.info(url, stats)
                if known.size is None:  # An HTTP server that sends no length.
                    known = known._replace(size=len(storage.read_all(url)))
                if known.is_folder:
                    raise StorageError(f"{urls.redact(url)}: this is a folder; name a file")
            return known

        def size() -> int:
            return (info().size or 0) if location.size is None else location.size

        def fetch(start: int, end: int) -> bytes:
            if read_entry is not None and location.entry is not None:
                return read_entry(storage, Location(url, info()), location.entry, start, end)
            end = end if location.size is None else min(end, location.size)
            at = location.offset
            return storage.read(url, at + start, at + end, stats, info() if storage.cache else None)

        def identity() -> Hashable:
            return storage.token, url, info(), location.offset, location.entry

        return cls(name or url, size, fetch, identity=identity, remote=not local, stats=stats)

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
        at = bisect.bisect_right(self._held, start, key=lambda held: held[0])
        offset, data = max(self._held[:at], key=lambda held: held[0] + len(held[1]), default=(0, b""))
        return memoryview(data)[start - offset :]

    def read(self, start: int, end: int) -> memoryview:
        """Bytes [start, end), fewer only at the end of the content."""
        held = self.held_from(start)
        if len(held) >= end - start:
            return held[: max(0, end - start)]
        return memoryview(bytes(held) + self._fetch(start + len(held), end))

    def hold(self, start: int, end: int) -> None:
        """Fetch a range now, and keep it for later reads."""
        if len(held := self.held_from(start)) < end - start:
            data = bytes(held) + self._fetch(start + len(held), end)
            bisect.insort(self._held, (start, data), key=lambda piece: piece[0])

    def keep_only(self, ranges: Iterable[Range]) -> None:
        """Let go of held bytes that overlap none of `ranges`."""
        ranges = list(ranges)
        self._held = [
            (at, data) for at, data in self._held if any(a < at + len(data) and at < b for a, b in ranges)
        ]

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
