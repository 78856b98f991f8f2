"""Files on this machine: atomic writes, locks, and things derived once for all its processes."""

import fcntl
import hashlib
import os
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from clippipes.errors import StorageError


def digest(*parts: object) -> str:
    """A file name that stands for `parts` and reveals nothing of them."""
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:32]


@contextmanager
def replacing(path: Path, draft: Path | None = None) -> Iterator[Path]:
    """Yield a hidden draft path that becomes `path` in one step, if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = draft or path.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        yield draft
        os.replace(draft, path)
    finally:
        draft.unlink(missing_ok=True)


@contextmanager
def locked(path: Path) -> Iterator[int]:
    """Hold `path` against other threads and processes, and yield its descriptor. A kill releases it."""
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield descriptor
    finally:
        fcntl.flock(descriptor, fcntl.LOCK_UN)  # A forked child may hold a copy of the descriptor.
        os.close(descriptor)


def derived_file(key: tuple[object, ...], build: Callable[[Path], None]) -> Path:
    """The file that `build` writes for `key`, built by the first process on this machine to ask.

    These live in CLIPPIPES_CACHE_DIR, by default ~/.cache/clippipes, and can be deleted between runs.
    """
    home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "clippipes"
    path = Path(os.environ.get("CLIPPIPES_CACHE_DIR") or home).absolute() / digest(*key)
    if not path.exists():
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.with_suffix(".lock").touch()
        except OSError as error:
            raise StorageError(
                f"{path.parent}: {error.strerror}; set CLIPPIPES_CACHE_DIR to a folder that can be written"
            ) from None
        with locked(path.with_suffix(".lock")):
            if not path.exists():
                with replacing(path, path.with_suffix(".tmp")) as draft:
                    build(draft)
    return path
