"""A file's size and version, by which every read is tied to the file that was listed."""

import os
import stat
from collections.abc import Mapping
from datetime import datetime
from typing import Any, NamedTuple

_VERSION_NAMES = (
    *("ETag", "etag", "generation", "blob_id", "xet_hash"),
    *("mtime", "Last-Modified", "LastModified", "modify", "created"),
)


class FileInfo(NamedTuple):
    """`version` is a time or ETag: it changes when the file does, but also when the file is copied.

    A local file's version also has a stamp, after a tab, made of its inode and ctime. `cp -p` keeps a size
    and a time, and changes the stamp. But so does a `chmod` or a new hard link, so a new stamp means only
    that the content must be looked at again.
    """

    size: int | None
    version: str | None
    is_folder: bool = False

    def contradicts(self, other: "FileInfo") -> bool:
        """Whether the two cannot be of the same bytes. What either does not know is no difference."""
        pairs = (self.size, other.size), (unstamped(self.version), unstamped(other.version))
        return any(a is not None and b is not None and a != b for a, b in pairs)


UNKNOWN = FileInfo(None, None)


class Answer(NamedTuple):
    data: bytes
    file: FileInfo
    """What the same answer told of the whole file."""


def unstamped(version: str | None) -> str | None:
    """The part of a version that a copy can keep, and so that is the same on every machine."""
    return version and version.partition("\t")[0]


def local_info(status: os.stat_result) -> FileInfo:
    version = f"{status.st_mtime_ns}\t{status.st_ino ^ status.st_ctime_ns:x}"
    return FileInfo(status.st_size, version, stat.S_ISDIR(status.st_mode))


def remote_info(details: Mapping[str, Any]) -> FileInfo:
    stamp = next((details[name] for name in _VERSION_NAMES if details.get(name)), None)
    if isinstance(stamp, datetime):
        stamp = stamp.timestamp()
    version = None if stamp is None else str(stamp).removeprefix("W/").strip('"')
    return FileInfo(details.get("size"), version, details.get("type") == "directory")
