"""Results that are derived once for all the processes of a machine, such as unpacked indexes and scans.

They live in CLIPPIPES_CACHE_DIR, within CLIPPIPES_CACHE_BYTES. A key names what was derived, and from
what: a URL with its `FileInfo`, or a hash of the content. A file that has no version matches no later key.

Every entry is written atomically and checksummed, and a damaged one is made again. A large file is
checksummed again only when its size, times or inode have changed. If the folder is full or
cannot be written, bytes are made each time, and files go to the process's temporary folder.
"""

import errno
import fcntl
import os
import uuid
import weakref
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from multiprocessing.util import get_temp_dir
from pathlib import Path

from clippipes.errors import StorageError, UsageError, is_disk_full
from clippipes.storage.capped import CHECKSUMS, CappedFolder
from clippipes.storage.local import digest, locked
from clippipes.storage.versions import FileInfo

Key = tuple[object, ...]

_VERSION = 9
"""Raise it whenever a key may give another result: a scan, a frame table or a manifest's catalog."""

_DEFAULT_BYTES = 20 << 30
_BLOCK_BYTES = 1 << 20
_STAMP_BYTES = 32
"""A file's checksums begin with a hash of its status when they were last found to hold."""
_FOLDER_ERRORS = {
    *(errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS, errno.EACCES, errno.EPERM, errno.EIO),
    *(errno.ESTALE, errno.ENOENT, errno.ENOTDIR, errno.EISDIR, errno.EEXIST),
    *(errno.ENOLCK, errno.ENOSYS, errno.ENOTSUP),
}


class CacheError(StorageError):
    """No folder can take a derived file."""


def load_bytes(key: Key) -> bytes | None:
    return _folder().load(digest(_VERSION, *key)) if is_versioned(key) else None


def store_bytes(key: Key, content: bytes) -> None:
    if is_versioned(key):
        with suppress(OSError):
            _folder().store(digest(_VERSION, *key), content)


def derived_bytes(key: Key, build: Callable[[], bytes]) -> bytes:
    """What `build` gives, or gave to the first process on this machine to ask."""
    if (content := load_bytes(key)) is None:
        with _turn(_folder(), digest(*key)):
            if (content := load_bytes(key)) is None:
                store_bytes(key, content := build())
    return content


def derived_file(key: Key, build: Callable[[Path], object]) -> Path:
    """The same for a file that is to be mapped. `build` writes it, and may be called twice."""
    name = digest(*key) if is_versioned(key) else uuid.uuid4().hex
    for folder in _folders():
        try:
            if not _is_whole(folder, name):
                with _turn(folder, name):
                    if not _is_whole(folder, name):
                        _build(folder, name, build)
            return folder.path / name
        except OSError as error:
            if error.errno not in _FOLDER_ERRORS:  # The fault is the source's.
                raise
            problem = "is full" if is_disk_full(error) else f"cannot be written ({error.strerror})"
    raise CacheError(
        f"{_folder().path} or the temporary folder {problem}: set CLIPPIPES_CACHE_DIR to a folder with room"
    )


def read_derived(key: Key, start: int, end: int) -> bytes | None:
    """Bytes [start, end) of the `derived_file` for `key`, unless they are absent or damaged."""
    name, first, stop = digest(*key), start // _BLOCK_BYTES, -(-end // _BLOCK_BYTES)
    for folder in _folders():
        with suppress(OSError), open(folder.path / name, "rb") as file:
            if expected := (folder.load(name + CHECKSUMS) or b"")[_STAMP_BYTES:]:
                file.seek(first * _BLOCK_BYTES)
                blocks = [file.read(_BLOCK_BYTES) for _ in range(first, min(stop, len(expected) // 4))]
                if b"".join(map(_checksum, blocks)) == expected[4 * first : 4 * stop]:
                    return b"".join(blocks)[start % _BLOCK_BYTES :][: end - start]
    return None


def keep_while_alive(path: Path | str, owner: object) -> None:
    """Spare a file from eviction for as long as `owner` lives, since workers open it by its name."""
    with suppress(OSError):
        descriptor = os.open(path, os.O_RDONLY)
        weakref.finalize(owner, os.close, descriptor)
        fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)


def cache_bytes() -> int:
    return _folder().max_bytes


def _folder() -> CappedFolder:
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    cap = os.environ.get("CLIPPIPES_CACHE_BYTES") or str(_DEFAULT_BYTES)
    if not cap.isdecimal():
        raise UsageError(f"CLIPPIPES_CACHE_BYTES={cap!r} is not valid: set it to a whole number of bytes")
    return CappedFolder(
        Path(os.environ.get("CLIPPIPES_CACHE_DIR") or f"{home}/clippipes").absolute(), int(cap)
    )


def _folders() -> Iterator[CappedFolder]:
    yield (folder := _folder())
    with suppress(OSError):  # Workers inherit this folder, and its maker removes it at exit.
        yield folder._replace(path=Path(get_temp_dir(), "clippipes"))


def is_versioned(key: Key) -> bool:
    return all(part.version is not None for part in key if isinstance(part, FileInfo))


@contextmanager
def _turn(folder: CappedFolder, name: str) -> Iterator[None]:
    """Make others who want `name` wait. That only saves work, so it is left out where it fails."""
    lock = folder.path / f"{name}.lock"
    with ExitStack() as stack:
        with suppress(OSError):
            folder.path.mkdir(parents=True, exist_ok=True)
            stack.enter_context(locked(lock))
        try:
            yield
        finally:
            with suppress(OSError):
                lock.unlink()


def _build(folder: CappedFolder, name: str, build: Callable[[Path], object]) -> None:
    draft = folder.path / f"{name}.{uuid.uuid4().hex}.tmp"
    try:
        with draft.open("xb") as file:  # The lock spares it from eviction, unless a kill leaves it behind.
            fcntl.flock(file, fcntl.LOCK_SH)
            build(draft)
            if draft.stat().st_size > _BLOCK_BYTES:  # Its stamp must not outlive its content in a crash.
                with draft.open("rb") as written:
                    os.fsync(written.fileno())
            with folder.room_for(draft.stat().st_size):
                os.replace(draft, folder.path / name)
            folder.store(name + CHECKSUMS, _stamp(folder.path / name) + _checksums(folder.path / name))
    finally:
        draft.unlink(missing_ok=True)


def _is_whole(folder: CappedFolder, name: str) -> bool:
    path, stored = folder.path / name, folder.load(name + CHECKSUMS) or b""
    try:
        if any(stamp := _stamp(path)) and stored.startswith(stamp):
            return True
        if not stored or stored[_STAMP_BYTES:] != _checksums(path):
            return False
    except OSError:
        return False
    if any(stamp):
        with suppress(OSError):
            folder.store(name + CHECKSUMS, stamp + stored[_STAMP_BYTES:])
    return True


def _stamp(path: Path) -> bytes:
    if (status := path.stat()).st_size <= _BLOCK_BYTES:  # It is checksummed every time.
        return bytes(_STAMP_BYTES)
    return digest(status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino).encode()


def _checksums(path: Path) -> bytes:
    with path.open("rb") as file:
        return b"".join(map(_checksum, iter(partial(file.read, _BLOCK_BYTES), b"")))


def _checksum(block: bytes) -> bytes:
    import google_crc32c  # Far faster than zlib's, and loaded only where a file is derived.

    return int(google_crc32c.extend(_VERSION, block)).to_bytes(4)
