"""Files that are derived once for all the processes of a machine, such as unpacked indexes and scans.

They live in CLIPPIPES_CACHE_DIR, within CLIPPIPES_CACHE_BYTES, and can be deleted between runs.
"""

import fcntl
import os
import uuid
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from clippipes.errors import StorageError, UsageError, needing_room
from clippipes.storage.capped import CappedFolder
from clippipes.storage.local import digest, locked

_DEFAULT_BYTES = 20 << 30


def derived_folder() -> CappedFolder:
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    cap = os.environ.get("CLIPPIPES_CACHE_BYTES") or str(_DEFAULT_BYTES)
    if not cap.isdecimal():
        raise UsageError(f"CLIPPIPES_CACHE_BYTES={cap!r} is not valid: set it to a whole number of bytes")
    return CappedFolder(
        Path(os.environ.get("CLIPPIPES_CACHE_DIR") or f"{home}/clippipes").absolute(), int(cap)
    )


def derived_path(key: tuple[object, ...]) -> Path:
    return derived_folder().path / digest(*key)


def derived_file(key: tuple[object, ...], build: Callable[[Path], object]) -> Path:
    """The file that `build` writes for `key`, built by the first process on this machine to ask."""
    path = derived_path(key)
    if path.exists():
        with suppress(OSError):
            os.utime(path)
        return path
    _create(path.with_suffix(".lock"))
    with locked(path.with_suffix(".lock")):
        if not path.exists():
            with draft_file(path.with_suffix(".tmp")) as draft:
                build(draft)
                with derived_folder().room_for(draft.stat().st_size):
                    os.replace(draft, path)
    return path


@contextmanager
def draft_file(path: Path | None = None) -> Iterator[Path]:
    """A new, empty file in the folder, which is removed afterwards."""
    folder = derived_folder().path
    path = path or folder / f"{uuid.uuid4().hex}.tmp"
    try:
        with needing_room(folder, "CLIPPIPES_CACHE_DIR"):
            _create(path)
            yield path
    finally:
        with suppress(OSError):
            path.unlink()


def _create(path: Path) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
    except OSError as error:
        raise StorageError(
            f"{path.parent}: {error.strerror}; set CLIPPIPES_CACHE_DIR to a folder that can be written"
        ) from None


def keep_while_alive(path: Path | str, owner: object) -> None:
    """Spare a file from eviction for as long as `owner` lives, since workers open it by its name."""
    with suppress(OSError):
        descriptor = os.open(path, os.O_RDONLY)
        weakref.finalize(owner, os.close, descriptor)
        fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
