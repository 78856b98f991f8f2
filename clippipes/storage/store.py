"""Every request that clippipes makes of local or remote storage."""

import os
import re
import shutil
import stat
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple, TypeVar
from urllib.parse import quote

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

_URL_SYNTAX = "%/:?#[]@!$&'()*+,;="

_filesystems: PerProcess[Memo[Any]] = PerProcess(lambda: Memo(256))
_options_of_token: dict[str, dict[str, Any]] = {}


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
        self.token = digest(self._options, *map(os.environ.get, ("AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3")))
        """Tells apart equal URLs on different endpoints, in this process's memory."""
        _options_of_token[self.token] = self._options

    @classmethod
    def of_token(cls, token: str, cache: DiskCache | None) -> "Storage":
        """Storage with the options that gave `token` in this process, or else with none."""
        return cls(_options_of_token.get(token), cache)

    def changed(self, options: Mapping[str, Any] | None, cache: DiskCache | urls.StrPath | None) -> "Storage":
        """This storage, with whichever of `options` and `cache` are given."""
        return Storage(self._options if options is None else options, cache or self.cache)

    def __getstate__(self) -> dict[str, Any]:
        # memory:// lives in one process's heap: fork carries it over, and spawn needs this help.
        files = MemoryFileSystem.store.items() if is_spawning() else ()
        return {**vars(self), "memory": {path: file.getvalue() for path, file in files}}

    def __setstate__(self, state: dict[str, Any]) -> None:
        for path, data in state.pop("memory").items():
            MemoryFileSystem().pipe_file(path, data)
        vars(self).update(state)
        _options_of_token[self.token] = self._options

    def request(self, url: str, call: Callable[[Any, str], T], stats: Stats | None = None) -> T:
        """Run `call(filesystem, path)`, with retries and with our errors."""
        filesystem = self._filesystem(url)
        path = quote(url, safe=_URL_SYNTAX) if urls.is_http(url) else filesystem._strip_protocol(url)
        return with_retries(url, lambda: call(filesystem, path), Stats() if stats is None else stats)

    def info(self, url: str, stats: Stats | None = None) -> FileInfo:
        if urls.is_local(url):
            return local_info(with_retries(url, lambda: os.stat(url), Stats()))
        with self._blaming_bucket(url):
            return remote_info(self.request(url, lambda fs, path: fs.info(path), stats))

    def exists(self, url: str) -> bool:
        try:
            self.info(url)
        except MissingFileError:
            return False
        return True

    def check_bucket(self, url: str) -> None:
        """Raise if `url` is in an S3 bucket that is absent or closed to us: a HEAD request cannot tell."""
        if urls.is_s3(url):
            bucket, _, key = url.partition("://")[2].partition("/")
            query = {"Bucket": bucket, "Prefix": key, "MaxKeys": 1}
            self.request(url, lambda fs, _: fs.call_s3("list_objects_v2", **query, **fs.req_kw))

    def read(self, url: str, start: int, end: int, stats: Stats, info: FileInfo | None = None) -> bytes:
        """Bytes [start, end), fewer only where the file ends.

        The cache is used when `info` has a size and a version, without which a change would go unseen.
        """
        if self.cache is None or info is None or not info.size or not info.version or urls.is_local(url):
            return self._fetch(url, start, end, stats)
        key = digest(url, info.size, info.version)
        return self.cache._read(key, info.size, start, end, lambda a, b: self._fetch(url, a, b, stats), stats)

    def read_all(self, url: str) -> bytes:
        with self._blaming_bucket(url):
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

    @contextmanager
    def _blaming_bucket(self, url: str) -> Iterator[None]:
        try:
            yield
        except MissingFileError:
            self.check_bucket(url)
            raise

    def _fetch(self, url: str, start: int, end: int, stats: Stats) -> bytes:
        def fetch_local() -> bytes:
            with open(url, "rb") as file:
                length = min(end, os.fstat(file.fileno()).st_size) - start
                return file.read(length) if length > 0 and file.seek(start) == start else b""

        def fetch_remote(fs: Any, path: str) -> bytes:
            try:
                if urls.is_http(url):
                    return _fetch_http(fs, path, start, end)
                data = bytes(fs.cat_file(path, start=start, end=end))
            except Exception as error:
                if http_answer(error)[0] == 416:  # The range begins past the end of the file.
                    return b""
                raise
            # S3's client checks the length of a body itself.
            if len(data) < end - start and not urls.is_s3(url) and start + len(data) < fs.size(path):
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
        options: dict[str, Any] = {"skip_instance_cache": True, "use_listings_cache": False}
        options |= {} if protocol == "file" else self._options
        if urls.is_s3(url):
            ours = {"retries": {"total_max_attempts": 1}, "max_pool_connections": 64}
            options["config_kwargs"] = ours | (options.get("config_kwargs") or {})
        elif urls.is_http(url):
            import aiohttp

            timeout = {"timeout": aiohttp.ClientTimeout(sock_connect=5, sock_read=15)}
            options["client_kwargs"] = timeout | (options.get("client_kwargs") or {})
            options["encoded"] = True  # Spelling a URL's escapes anew would break its signature.
        try:
            filesystem = fsspec.filesystem(protocol, **options)
        except (ImportError, TypeError, ValueError) as error:
            raise StorageError(urls.redact(f"{url}: {error}; check the URL and storage_options")) from None
        if urls.is_s3(url):
            filesystem.retries = 1
        return filesystem


def _fetch_http(fs: Any, url: str, start: int, end: int) -> bytes:
    """Bytes [start, end), from a server that may ignore ranges or send less than it is asked for."""
    answers = []

    async def note(response: Any) -> None:
        answers.append(response)

    headers = {**fs.kwargs.get("headers", {}), "Accept-Encoding": "identity"}
    data = b""
    while (at := start + len(data)) < end:
        body = bytes(fs.cat_file(url, start=at, end=end, headers=headers, raise_for_status=note))
        if answers[-1].status != 206:
            return body[start:end]
        told = re.fullmatch(r"bytes (\d+)-(\d+)/(\d+|\*)", answers[-1].headers.get("Content-Range", ""))
        if not told or not body or (int(told[1]), int(told[2]) + 1) != (at, at + len(body)):
            raise ConnectionError(f"the body is not the range that begins at byte {at}")
        data += body[: end - at]
        if told[3] == "*" or start + len(data) >= int(told[3]):
            break
    return data


def local_info(status: os.stat_result) -> FileInfo:
    return FileInfo(status.st_size, str(status.st_mtime_ns), stat.S_ISDIR(status.st_mode))


def remote_info(details: Mapping[str, Any]) -> FileInfo:
    names = ("ETag", "etag", "generation", "mtime", "Last-Modified", "LastModified", "created")
    stamp = next((details[name] for name in names if details.get(name)), None)
    if isinstance(stamp, datetime):
        stamp = stamp.timestamp()
    version = None if stamp is None else str(stamp).strip('"')
    return FileInfo(details.get("size"), version, details.get("type") == "directory")
