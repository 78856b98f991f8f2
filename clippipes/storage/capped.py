"""A folder that the processes of one machine keep within a size, least recently used out first."""

import fcntl
import os
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from clippipes.storage.local import locked


class CappedFolder(NamedTuple):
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
        content = stored[4:]
        return content if content and stored[:4] == _checksum(content) else None

    def store(self, name: str, content: bytes) -> None:
        stored = _checksum(content) + content
        if len(stored) + 8 <= self.max_bytes:
            with self.room_for(len(stored)):  # Its lock lets every writer use the one draft.
                with open(draft := f"{self.path}/.draft", "wb") as file:
                    file.write(stored)
                os.replace(draft, f"{self.path}/{name}")

    @contextmanager
    def room_for(self, size: int) -> Iterator[None]:
        """Make room for a file, which the block puts there."""
        if not os.path.isdir(self.path):
            self.path.mkdir(parents=True, exist_ok=True)
        room = max(0, self.max_bytes - size - 8)
        # The lock file holds the bytes in use. It is raised before each write, so a kill can only
        # overstate it, and each eviction counts afresh.
        with locked(f"{self.path}/.used") as ledger:
            entry = os.pread(ledger, 8, 0)
            used = int.from_bytes(entry)
            if used > room or not entry:
                used = self._evict(down_to=room * 9 // 10)
            os.pwrite(ledger, (used + size).to_bytes(8), 0)
            yield

    def _evict(self, down_to: int) -> int:
        files = []
        with os.scandir(self.path) as entries:
            for entry in entries:
                with suppress(FileNotFoundError):
                    if "." not in entry.name and entry.is_file():  # Drafts and locks have a dot.
                        files.append((entry.stat().st_mtime_ns, entry.stat().st_size, entry.path))
        used = sum(size for _, size, _ in files)
        for _, size, path in sorted(files):
            if used <= down_to:
                break
            with suppress(BlockingIOError, FileNotFoundError), open(path, "rb") as file:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)  # Fails for a file that is in use.
                os.unlink(path)
                Path(f"{path}.lock").unlink(missing_ok=True)
                used -= size
        return used


def _checksum(content: bytes) -> bytes:
    return zlib.crc32(content).to_bytes(4)
