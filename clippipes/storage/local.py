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
from clippipes.process import pause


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
        _acquire(descriptor)
        yield descriptor
    finally:
        fcntl.flock(descriptor, fcntl.LOCK_UN)  # A forked child may hold a copy of the descriptor.
        os.close(descriptor)


def _acquire(descriptor: int) -> None:
    """Polls, since the holder may be stalled on a request, and a closing pool waits for its threads."""
    delay = 0.0001
    while True:
        try:
            return fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            pause(delay := min(2 * delay, 0.05))


def temporary_room() -> AbstractContextManager[None]:
    """Around work in the temporary folder."""
    return needing_room(f"the temporary folder {tempfile.gettempdir()}", "TMPDIR")
