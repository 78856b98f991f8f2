"""A size-capped disk cache of remote bytes, shared by the processes of one machine."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

from clippipes.errors import check_int, check_type, warn
from clippipes.stats import Stats
from clippipes.storage.capped import CappedFolder
from clippipes.storage.urls import StrPath

BLOCK_BYTES = 256 << 10


@dataclass(frozen=True)
class DiskCache:
    """A size-capped cache of remote bytes on a local disk, to pass as `cache=`.

    Passing a path as `cache=` is short for `DiskCache(path)`. Bytes are cached in 256 KiB blocks, which are
    checksummed and written atomically, so a killed process or a power cut costs only another fetch. Blocks
    are keyed by the file's URL, size, and ETag or modification time. A file for which the server reports
    neither an ETag nor a time is not cached.

    Args:
        folder: A local folder. All the ranks and workers on a machine can share it.
        max_bytes: The cap on the cache's size. The least recently used blocks are evicted first. The default
            is 50 GiB.

    Raises:
        UsageError: `folder` is not a path, or `max_bytes` is not a positive integer.

    Example:
        >>> cache = cp.DiskCache("block-cache", max_bytes=10 * 2**30)
        >>> len(cp.list_videos("videos", cache=cache))  # Only a remote source fills the cache.
        12
    """

    folder: StrPath
    max_bytes: int = 50 << 30

    def __post_init__(self) -> None:
        check_type("folder", self.folder, str | os.PathLike, "a local folder")
        check_int("max_bytes", self.max_bytes)
        object.__setattr__(self, "folder", os.path.abspath(os.path.expanduser(self.folder)))

    def _read(
        self, key: str, size: int, start: int, end: int, fetch: Callable[[int, int], bytes], stats: Stats
    ) -> bytes:
        """Bytes [start, end) of the `size` bytes called `key`. A run of absent blocks costs one `fetch`."""
        if min(end, size) <= start:
            return b""
        numbers = range(start // BLOCK_BYTES, (min(end, size) - 1) // BLOCK_BYTES + 1)
        found = {number: self._blocks.load(f"{key}-{number}") for number in numbers}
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
            pieces.append(data)
            for number, at in zip(run, range(0, len(data), BLOCK_BYTES), strict=True):
                self._store(f"{key}-{number}", data[at : at + BLOCK_BYTES])
        skip = start % BLOCK_BYTES
        return b"".join(pieces)[skip : skip + end - start]

    @property
    def _blocks(self) -> CappedFolder:
        return CappedFolder(Path(self.folder, "blocks-v1"), self.max_bytes)

    def _store(self, name: str, block: bytes) -> None:
        try:
            self._blocks.store(name, block)
        except OSError as error:
            warn(
                f"cannot write to the cache in {self.folder} ({error.strerror}); continuing without it. "
                "Free some room there, lower its max_bytes, or pass another folder"
            )
