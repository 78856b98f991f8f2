"""A folder that the processes of one machine keep within a size, least recently used out first."""

import fcntl
import os
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from clippipes.storage.local import locked

CHECKSUMS = ".crc"
"""The suffix of an entry that belongs to the file of the same name, and is in use whenever that is."""

_ENTRY = re.compile(r"[0-9a-f]{32}")
_DISK_BLOCK, _DIRECTORY_ENTRY = 4096, 128


class CappedFolder(NamedTuple):
    """Entries' names begin with a `digest`. `max_bytes` counts disk use, as `du` does."""

    path: Path
    max_bytes: int

    def load(self, name: str) -> bytes | None:
        """What `store` was given, unless that has been removed or damaged."""
        try:
            with open(path := f"{self.path}/{name}", "rb", buffering=0) as file:
                stored = file.readall()
        except OSError:
            return None
        with suppress(OSError):  # A folder that cannot be written can still be read.
            os.utime(path)
        return _verified(name, stored)

    def store(self, name: str, content: bytes) -> None:
        """Content that would fill the folder is left out."""
        if len(content) + 4 * _DISK_BLOCK <= self.max_bytes or name.endswith(CHECKSUMS):
            # The lock lets every writer use the one draft.
            with self.room_for(len(content) + 4), open(draft := f"{self.path}/.draft", "wb") as file:
                file.write(_checksum(name, content) + content)
                file.flush()
                os.replace(draft, f"{self.path}/{name}")

    @contextmanager
    def room_for(self, size: int) -> Iterator[None]:
        """Make room for a file, which the block puts there."""
        if not os.path.isdir(self.path):
            self.path.mkdir(parents=True, exist_ok=True)
        # The lock file holds the bytes in use. It is raised before each write, so a kill can only
        # overstate it, and each eviction counts afresh.
        with locked(f"{self.path}/.used") as ledger:
            block = min(os.fstatvfs(ledger).f_frsize, 64 << 10)  # NFS reports its transfer size.
            needed = -(-size // block) * block + _DIRECTORY_ENTRY
            stated = _verified(".used", os.pread(ledger, 12, 0))
            if stated is None or (used := int.from_bytes(stated)) + needed > self.max_bytes:
                used = self._evict(down_to=(self.max_bytes - needed) * 9 // 10)
            total = (used + needed).to_bytes(8)
            os.pwrite(ledger, _checksum(".used", total) + total, 0)
            yield

    def _evict(self, down_to: int) -> int:
        files = []
        with os.scandir(self.path) as entries:
            for entry in entries:
                with suppress(FileNotFoundError):
                    if _ENTRY.match(entry.name) and entry.is_file():
                        files.append((entry.stat().st_mtime_ns, _disk_use(entry.stat()), entry.path))
        used = sum(size for _, size, _ in files) + _disk_use(self.path.stat()) + _DISK_BLOCK  # The ledger.
        times = {path: time for time, _, path in files}  # Reading a file touches only its checksums.
        for _, size, path in sorted(
            (times.get(path + CHECKSUMS, time), size, path) for time, size, path in files
        ):
            if used <= down_to:
                break
            if not _is_in_use(path.removesuffix(CHECKSUMS)):
                Path(path).unlink(missing_ok=True)
                used -= size
        return used


def _disk_use(status: os.stat_result) -> int:
    return max(512 * status.st_blocks, status.st_size)  # Some file systems count blocks only later.


def _is_in_use(path: str) -> bool:
    try:
        with open(path, "rb") as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False


def _checksum(name: str, content: bytes) -> bytes:
    return zlib.crc32(content, zlib.crc32(name.encode())).to_bytes(4)


def _verified(name: str, stored: bytes) -> bytes | None:
    content = stored[4:]
    return content if stored[:4] == _checksum(name, content) else None
