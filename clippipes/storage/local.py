"""Files on this machine: atomic writes and locks."""

import fcntl
import hashlib
import os
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

from clippipes.errors import needing_room


def digest(*parts: object) -> str:
    """A file name that stands for `parts` and reveals nothing of them."""
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:32]


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a hidden draft path that becomes `path` in one step, if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        yield draft
        os.replace(draft, path)
    finally:
        draft.unlink(missing_ok=True)


@contextmanager
def locked(path: Path | str) -> Iterator[int]:
    """Hold `path` against other threads and processes, and yield its descriptor. A kill releases it."""
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield descriptor
    finally:
        fcntl.flock(descriptor, fcntl.LOCK_UN)  # A forked child may hold a copy of the descriptor.
        os.close(descriptor)


def temporary_room() -> AbstractContextManager[None]:
    """Around work in the temporary folder."""
    return needing_room(f"the temporary folder {tempfile.gettempdir()}", "TMPDIR")
