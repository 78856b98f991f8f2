"""Any fsspec filesystem."""

import math
import threading
from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path
from typing import Any, TypeVar

import fsspec
from fsspec.implementations.arrow import ArrowFSWrapper

from clippipes.errors import StorageError
from clippipes.storage import urls
from clippipes.storage.retry import http_answer
from clippipes.storage.versions import UNKNOWN, Answer, FileInfo, remote_info
from clippipes.storage.waiting import LEAST_PROGRESS_BYTES, on_thread

T = TypeVar("T")


def options_in_url(url: str) -> dict[str, Any]:
    """The host, account and the like that the URL's filesystem takes from it."""
    try:
        return dict(fsspec.get_filesystem_class(urls.scheme(url))._get_kwargs_from_urls(url))
    except (ImportError, ValueError) as error:
        raise StorageError(f"{url}: {error}; check the URL and storage_options") from None


class Client:
    def __init__(self, url: str, options: dict[str, Any], timeout: float) -> None:
        self.timeout, self._scheme = timeout, urls.scheme(url)
        try:
            self.fs = self._connect(options_in_url(url) | options)
        except (TypeError, ValueError) as error:
            raise StorageError(f"{url}: {error}; check the URL and storage_options") from None
        self._turn = threading.Lock() if self._scheme == "ftp" else nullcontext()  # It has one connection.

    def info(self, url: str) -> FileInfo:
        return remote_info(self._call(lambda path: self.fs.info(path), url, 4 * self.timeout))

    def read(self, url: str, start: int, end: int | None, expected: FileInfo, may_be_page: bool) -> Answer:
        """Bytes [start, end), fewer only where the file ends. With no `end`, the whole file."""

        def cat(path: str) -> bytes:
            if end is None:
                return bytes(self.fs.cat_file(path))
            data = self._read_range(path, start, end)
            if len(data) < end - start and start + len(data) < self.fs.size(path):
                raise ConnectionError(f"the body held {len(data)} of {end - start} bytes")
            return data

        seconds = math.inf if end is None else self.timeout * (2 + (end - start) / LEAST_PROGRESS_BYTES / 64)
        try:
            return Answer(self._call(cat, url, seconds), UNKNOWN)
        except Exception as error:
            if http_answer(error)[0] == 416:  # The range begins past the end of the file.
                return Answer(b"", UNKNOWN)
            raise

    def entries(self, url: str) -> list[dict[str, Any]]:
        """What lies directly in a folder."""
        path, found = self._call(lambda path: (path, self.fs.ls(path, detail=True)), url)
        return [details for details in found if details["name"].rstrip("/") != path.rstrip("/")]

    def write(self, url: str, content: bytes | Path) -> None:
        if isinstance(content, Path):
            self._call(lambda path: self.fs.put_file(str(content), path), url)
        else:
            self._call(lambda path: self.fs.pipe_file(path, content), url)

    def remove(self, url: str) -> None:
        self._call(lambda path: self.fs.rm_file(path), url, 4 * self.timeout)

    def _connect(self, options: dict[str, Any]) -> Any:
        options = {"skip_instance_cache": True, "use_listings_cache": False} | options
        return on_thread(lambda: self._filesystem_class()(**options), 4 * self.timeout)

    def _filesystem_class(self) -> Any:
        return fsspec.get_filesystem_class(self._scheme)

    def _path(self, url: str) -> str:
        return str(self.fs._strip_protocol(url))

    def _read_range(self, path: str, start: int, end: int) -> bytes:
        # For a range from the start, Arrow's filesystems open a stream that cannot seek, and then seek.
        options = {"seekable": True} if isinstance(self.fs, ArrowFSWrapper) else {}
        return bytes(self.fs.cat_file(path, start=start, end=end, **options))

    def _call(self, call: Callable[[str], T], url: str, seconds: float = math.inf) -> T:
        def in_turn() -> T:
            with self._turn:
                return call(self._path(url))

        return in_turn() if self._scheme == "memory" else on_thread(in_turn, seconds)
