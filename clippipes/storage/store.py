"""Every request that clippipes makes of local or remote storage."""

import os
import shutil
import stat
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import fsspec
from fsspec.implementations.memory import MemoryFileSystem

from clippipes.errors import MissingFileError, StorageError
from clippipes.process import Memo, PerProcess, is_spawning
from clippipes.stats import Stats
from clippipes.storage import urls
from clippipes.storage.cache import DiskCache
from clippipes.storage.local import digest, replacing
from clippipes.storage.retry import http_answer, with_retries

T = TypeVar("T")

_filesystems: PerProcess[Memo[Any]] = PerProcess(lambda: Memo(256))


class FileInfo(NamedTuple):
    """`version` is a time or ETag: it changes when the file does, but also when the file is copied."""

    size: int | None
    version: str | None
    is_folder: bool = False


class Storage:
    """fsspec options and an optional cache. It holds no connection, so it can be forked and pickled.

    URLs are taken literally, never as patterns, and every request is retried.
    """

    def __init__(
        self, options: Mapping[str, Any] | None = None, cache: DiskCache | urls.StrPath | None = None
    ) -> None:
        self._options = dict(options or {})
        self.cache = cache if cache is None or isinstance(cache, DiskCache) else DiskCache(cache)
        self.token = digest(self._options, os.environ.get("AWS_ENDPOINT_URL"))
        """Tells apart equal URLs on different endpoints, in this process's memory."""

    def __getstate__(self) -> dict[str, Any]:
        # memory:// lives in one process's heap: fork carries it over, and spawn needs this help.
        files = MemoryFileSystem.store.items() if is_spawning() else ()
        return {**vars(self), "memory": {path: file.getvalue() for path, file in files}}

    def __setstate__(self, state: dict[str, Any]) -> None:
        for path, data in state.pop("memory").items():
            MemoryFileSystem().pipe_file(path, data)
        vars(self).update(state)

    def request(self, url: str, call: Callable[[Any, str], T], stats: Stats | None = None) -> T:
        """Run `call(filesystem, path)`, with retries and with our errors."""
        filesystem = self._filesystem(url)
        path = url if urls.is_http(url) else filesystem._strip_protocol(url)
        return with_retries(url, lambda: call(filesystem, path), Stats() if stats is None else stats)

    def info(self, url: str, stats: Stats | None = None) -> FileInfo:
        if urls.is_local(url):
            return local_info(with_retries(url, lambda: os.stat(url), Stats()))
        try:
            return remote_info(self.request(url, lambda fs, path: fs.info(path), stats))
        except MissingFileError:
            self.check_bucket(url)
            raise

    def exists(self, url: str) -> bool:
        try:
            self.info(url)
        except MissingFileError:
            return False
        return True

    def check_bucket(self, url: str) -> None:
        """Raise if `url` is in an S3 bucket that is absent or closed to us: s3fs reports no files for both."""
        if urls.scheme(url) in ("s3", "s3a"):
            bucket, _, key = url.partition("://")[2].partition("/")
            self.request(
                url, lambda fs, _: fs.call_s3("list_objects_v2", Bucket=bucket, Prefix=key, MaxKeys=1)
            )

    def read(self, url: str, start: int, end: int, stats: Stats, info: FileInfo | None = None) -> bytes:
        """Bytes [start, end), fewer only where the file ends. The cache is used when `info` is given."""
        if end <= start:
            return b""
        if self.cache is None or info is None or info.size is None or urls.is_local(url):
            return self._fetch(url, start, end, stats)
        size = info.size
        key = digest(urls.redact(url), size, info.version)
        return self.cache._read(key, start, end, lambda a, b: self._fetch(url, a, min(b, size), stats), stats)

    def read_all(self, url: str) -> bytes:
        return bytes(self.request(url, lambda fs, path: fs.cat_file(path)))

    def write(self, url: str, content: bytes | Path) -> None:
        """Store bytes, or a copy of a local file, so that readers see all of it or none."""

        def write_local(_: Any, path: str) -> None:
            with replacing(Path(path)) as draft:
                shutil.copyfile(content, draft) if isinstance(content, Path) else draft.write_bytes(content)

        def write_remote(fs: Any, path: str) -> None:
            fs.put_file(str(content), path) if isinstance(content, Path) else fs.pipe_file(path, content)

        self.request(url, write_local if urls.is_local(url) else write_remote)

    def remove(self, url: str) -> None:
        self.request(url, lambda fs, path: fs.rm_file(path))

    def _fetch(self, url: str, start: int, end: int, stats: Stats) -> bytes:
        def fetch_local() -> bytes:
            with open(url, "rb") as file:
                length = min(end, os.fstat(file.fileno()).st_size) - start
                return file.read(length) if length > 0 and file.seek(start) == start else b""

        def fetch_remote(fs: Any, path: str) -> bytes:
            try:
                data = bytes(fs.cat_file(path, start=start, end=end))
            except Exception as error:
                if http_answer(error)[0] == 416:  # The range begins past the end of the file.
                    return b""
                raise
            if len(data) != end - start:
                size = self.info(url, stats).size
                if len(data) == size or len(data) > end - start:  # The server ignores ranges.
                    return data[start:end]
                if size is None or start + len(data) < size:
                    raise ConnectionError(f"the body held {len(data)} of {end - start} bytes")
            return data

        if end <= start:
            return b""
        with stats.timing("read_seconds"):
            local = urls.is_local(url)
            data = with_retries(url, fetch_local, stats) if local else self.request(url, fetch_remote, stats)
        stats["bytes_read"] += len(data)
        return data

    def _filesystem(self, url: str) -> Any:
        protocol = urls.scheme(url)
        environment = [item for item in os.environ.items() if item[0].startswith("AWS_")]
        return _filesystems.get().get((protocol, self.token, *environment), lambda: self._connect(url))

    def _connect(self, url: str) -> Any:
        protocol = urls.scheme(url)
        options = {"skip_instance_cache": True, "use_listings_cache": False}
        options |= {} if protocol == "file" else self._options
        if protocol in ("s3", "s3a"):
            ours = {"retries": {"total_max_attempts": 1}, "max_pool_connections": 64}
            options["config_kwargs"] = ours | self._options.get("config_kwargs", {})  # type: ignore[assignment]
        elif urls.is_http(url):
            import aiohttp

            timeout = {"timeout": aiohttp.ClientTimeout(sock_connect=5, sock_read=15)}
            options["client_kwargs"] = timeout | self._options.get("client_kwargs", {})  # type: ignore[assignment]
        try:
            filesystem = fsspec.filesystem(protocol, **options)
        except (ImportError, TypeError, ValueError) as error:
            raise StorageError(urls.redact(f"{url}: {error}; check the URL and storage_options")) from None
        if protocol in ("s3", "s3a"):
            filesystem.retries = 1
        return filesystem


def local_info(status: os.stat_result) -> FileInfo:
    return FileInfo(status.st_size, str(status.st_mtime_ns), stat.S_ISDIR(status.st_mode))


def remote_info(details: Mapping[str, Any]) -> FileInfo:
    names = ("ETag", "etag", "generation", "mtime", "Last-Modified", "LastModified", "created")
    stamp = next((details[name] for name in names if details.get(name)), None)
    if hasattr(stamp, "timestamp"):
        stamp = stamp.timestamp()  # type: ignore[union-attr]
    version = None if stamp is None else str(stamp).strip('"')
    return FileInfo(details.get("size"), version, details.get("type") == "directory")
