"""A size-capped disk cache of remote bytes, shared by the processes of one machine."""

import os
import warnings
import zlib
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

from clippipes.errors import ClipPipesWarning, check_int
from clippipes.stats import Stats
from clippipes.storage.local import locked, replacing
from clippipes.storage.urls import StrPath

BLOCK_BYTES = 256 << 10


@dataclass(frozen=True)
class DiskCache:
    """Keeps what is read from remote storage on a local disk.

    Blocks are checksummed and written atomically, so a kill or a power cut costs only a new fetch.

    Args:
        folder: A local folder, which a machine's ranks and workers can share.
        max_bytes: The cap. The least recently used blocks go first.
    """

    folder: StrPath
    max_bytes: int = 50 << 30

    def __post_init__(self) -> None:
        check_int("max_bytes", self.max_bytes)
        object.__setattr__(self, "folder", os.path.abspath(os.path.expanduser(self.folder)))

    def _read(
        self, key: str, size: int, start: int, end: int, fetch: Callable[[int, int], bytes], stats: Stats
    ) -> bytes:
        """Bytes [start, end) of the `size` bytes called `key`. A run of absent blocks costs one `fetch`."""
        if min(end, size) <= start:
            return b""
        numbers = range(start // BLOCK_BYTES, (min(end, size) - 1) // BLOCK_BYTES + 1)
        found = {number: self._load(f"{key}-{number}") for number in numbers}
        pieces = []
        for absent, group in groupby(numbers, lambda number: found[number] is None):
            run = list(group)
            if not absent:
                stats["cache_hits"] += len(run)
                pieces += [found[number] or b"" for number in run]
                continue
            stats["cache_misses"] += len(run)
            first, last = run[0] * BLOCK_BYTES, min((run[-1] + 1) * BLOCK_BYTES, size)
            data = fetch(first, last)
            if len(data) < last - first:  # The file has shrunk, so `key` no longer describes it.
                return fetch(start, end)
            pieces.append(data)
            for number, at in zip(run, range(0, len(data), BLOCK_BYTES), strict=True):
                self._store(f"{key}-{number}", data[at : at + BLOCK_BYTES])
        skip = start % BLOCK_BYTES
        return b"".join(pieces)[skip : skip + end - start]

    @property
    def _blocks(self) -> Path:
        return Path(self.folder, "blocks-v1")

    def _load(self, name: str) -> bytes | None:
        try:
            stored = (self._blocks / name).read_bytes()
        except OSError:
            return None
        with suppress(OSError):  # A cache that cannot be written can still be read.
            os.utime(self._blocks / name)
        block = stored[4:]
        return block if block and stored[:4] == _checksum(block) else None

    def _store(self, name: str, block: bytes) -> None:
        stored = _checksum(block) + block
        room = self.max_bytes - len(stored) - 8
        if room < 0:
            return
        try:
            self._blocks.mkdir(parents=True, exist_ok=True)
            # The lock file holds the bytes in use. It is raised before each write, so a kill can only
            # overstate it, and each eviction counts afresh.
            with locked(self._blocks / ".used") as ledger:
                entry = os.pread(ledger, 8, 0)
                used = int.from_bytes(entry)
                if used > room or not entry:
                    used = self._evict(down_to=room * 9 // 10)
                os.pwrite(ledger, (used + len(stored)).to_bytes(8), 0)
                with replacing(self._blocks / name, self._blocks / ".draft") as draft:
                    draft.write_bytes(stored)
        except OSError as error:
            message = f"cannot write to the cache in {self.folder} ({error.strerror}); reading on without it"
            warnings.warn(message, ClipPipesWarning, stacklevel=1)

    def _evict(self, down_to: int) -> int:
        blocks = []
        with os.scandir(self._blocks) as entries:
            for entry in entries:
                if not entry.name.startswith("."):
                    with suppress(FileNotFoundError):
                        blocks.append((entry.stat().st_mtime_ns, entry.stat().st_size, entry.path))
        used = sum(size for _, size, _ in blocks)
        for _, size, path in sorted(blocks):
            if used <= down_to:
                break
            Path(path).unlink(missing_ok=True)
            used -= size
        return used


def _checksum(block: bytes) -> bytes:
    return zlib.crc32(block).to_bytes(4)
