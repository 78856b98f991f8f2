"""An fsspec filesystem, `faulty://`, that counts, delays and fails the reads of another."""

import time
import uuid
import weakref
from collections.abc import Mapping
from typing import Any

import fsspec

from clippipes.storage import urls
from clippipes.testing.faults import Faults

_folders: weakref.WeakValueDictionary[str, "FaultyFolder"] = weakref.WeakValueDictionary()


class FaultyFolder(Faults):
    """A read-only view of a folder that counts, delays and fails reads, for as long as the object lives.

    Every read of bytes is a request; listings are neither counted nor failed. There is no HTTP, so faults
    other than "403", "stall" and "short" all raise `ConnectionError`. The counters and faults belong to this
    process, so use `local_s3` with worker processes.

    Args:
        root: The folder's path or URL.
        storage_options: Options for fsspec.

    Attributes:
        url: The URL to read the folder through.
        log: The requests so far, each with `method`, `path`, `range` and `fault`.
        bytes_sent: The total size of the response bodies.
        latency_seconds: Set this to delay every request.
        stall_seconds: How long a "stall" fault lasts. `reset` sets it to 60.

    Example:
        >>> from clippipes.testing import FaultyFolder
        >>> folder = FaultyFolder("videos")
        >>> folder.fail_next(1, "reset")
        >>> cp.probe(f"{folder.url}/cat/video_000000.mp4").num_frames, folder.log[0].fault
        (30, 'reset')
    """

    def __init__(self, root: urls.StrPath, *, storage_options: Mapping[str, Any] | None = None) -> None:
        super().__init__()
        self._filesystem, self._root = fsspec.core.url_to_fs(urls.normalize(root), **(storage_options or {}))
        name = uuid.uuid4().hex
        _folders[name] = self
        self.url = f"faulty://{name}"

    def _read(self, path: str, start: int | None, end: int | None) -> bytes:
        whole = start is None and end is None
        fault = self._admit("GET", path, None if whole else f"bytes={start or 0}-{end - 1 if end else ''}")
        if fault == "403":
            raise PermissionError(path)
        if fault == "stall":
            time.sleep(self.stall_seconds)
            raise TimeoutError(path)
        # With no range there is no length to hold a short body against, so the transport must notice.
        if fault is not None and (fault != "short" or whole):
            raise ConnectionError(f"{path}: injected fault {fault!r}")
        data: bytes = self._filesystem.cat_file(self._root + path, start=start, end=end)
        data = data[: len(data) // 2] if fault else data
        self._count_bytes(len(data))
        return data


class _FaultyFileSystem(fsspec.AbstractFileSystem):  # type: ignore[misc]
    protocol = "faulty"

    def _resolve(self, url: str) -> tuple[FaultyFolder, str]:
        name, slash, path = self._strip_protocol(url).partition("/")
        if name not in _folders:
            raise FileNotFoundError(url)
        return _folders[name], slash + path

    def info(self, path: str, **_: Any) -> dict[str, Any]:
        folder, inner = self._resolve(path)
        return {**folder._filesystem.info(folder._root + inner), "name": self._strip_protocol(path)}

    def ls(self, path: str, detail: bool = True, **_: Any) -> list[Any]:
        folder, inner = self._resolve(path)
        entries = [
            {**entry, "name": self._strip_protocol(folder.url) + entry["name"].removeprefix(folder._root)}
            for entry in folder._filesystem.ls(folder._root + inner, detail=True)
        ]
        return entries if detail else [entry["name"] for entry in entries]

    def cat_file(self, path: str, start: int | None = None, end: int | None = None, **_: Any) -> bytes:
        folder, inner = self._resolve(path)
        return folder._read(inner, start, end)


fsspec.register_implementation("faulty", _FaultyFileSystem, clobber=True)
