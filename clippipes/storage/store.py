"""Every request that clippipes makes of local or remote storage."""

import os
import shutil
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, TypeVar

from fsspec.implementations.memory import MemoryFileSystem

from clippipes.errors import FileChangedError, MissingFileError, UsageError, check_type
from clippipes.process import PerProcess, is_spawning
from clippipes.stats import Stats
from clippipes.storage import retry, urls
from clippipes.storage.cache import DiskCache
from clippipes.storage.clients.blobs import BLOB_SCHEMES, BlobClient
from clippipes.storage.clients.generic import Client, options_in_url
from clippipes.storage.clients.hdfs import HdfsClient
from clippipes.storage.clients.http import HttpClient
from clippipes.storage.clients.hub import Commits, HubClient
from clippipes.storage.clients.s3 import S3Client
from clippipes.storage.hedging import Hedger
from clippipes.storage.local import digest, replacing
from clippipes.storage.retry import Server, with_retries
from clippipes.storage.versions import UNKNOWN, Answer, FileInfo, local_info

T = TypeVar("T")

TIMEOUT_SECONDS = 15.0

_CLIENTS: dict[str, type[Client]] = {
    **dict.fromkeys(("s3", "s3a"), S3Client),
    **dict.fromkeys(("http", "https"), HttpClient),
    **dict.fromkeys(BLOB_SCHEMES, BlobClient),
    **dict.fromkeys(("hdfs", "arrow_hdfs"), HdfsClient),
}
_CACHE_KEY_VERSION = 2  # Release 0.1.0 could store a file's blocks under the version before it.
_OUR_OPTIONS = ("retry_seconds", "timeout_seconds")


class _Connection:
    """A client that threads share. The first to need it makes it."""

    def __init__(self) -> None:
        self._client: Client | None = None
        self._lock = threading.Lock()

    def client(self, connect: Callable[[], Client]) -> Client:
        with self._lock:
            self._client = client = self._client or connect()
        return client

    def drop(self) -> None:
        self._client = None


_connections = PerProcess(lambda: lru_cache(256)(lambda key: _Connection()))
_hedgers = PerProcess(lambda: lru_cache(256)(lambda server: Hedger()))
_options_of_token: dict[str, dict[str, Any]] = {}


class Storage:
    """fsspec options and an optional cache. It holds no connection, so it can be forked and pickled.

    URLs are taken literally, never as patterns, and every request is retried.
    """

    def __init__(
        self,
        options: Mapping[str, Any] | None = None,
        cache: DiskCache | urls.StrPath | None = None,
        commits: Commits | None = None,
    ) -> None:
        if not isinstance(options, Mapping | None):  # Not quoted, since it may hold a secret.
            raise UsageError(
                f"storage_options is a {type(options).__name__}: pass a dict, such as {{'anon': True}}"
            )
        check_type("cache", cache, DiskCache | str | os.PathLike | None, "a local folder, or a DiskCache")
        self._options = dict(options or {})
        self._retry_seconds, self._timeout = (
            _seconds(name, self._options.get(name)) for name in _OUR_OPTIONS
        )
        self.cache = cache if cache is None or isinstance(cache, DiskCache) else DiskCache(cache)
        self.token = digest(self._options, *map(os.environ.get, ("AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3")))
        """Tells apart equal URLs on different endpoints, in this process's memory."""
        _options_of_token[self.token] = self._options
        self.commits = {} if commits is None else commits
        """The commit at which it reads each Hugging Face repository that it has met."""
        self._hub: Client | None = None

    @classmethod
    def of_token(cls, token: str, cache: DiskCache | None, commits: Commits | None) -> "Storage":
        """Storage with the options that gave `token` in this process, or else with none."""
        return cls(_options_of_token.get(token), cache, commits)

    def changed(self, options: Mapping[str, Any] | None, cache: DiskCache | urls.StrPath | None) -> "Storage":
        """This storage, with whichever of `options` and `cache` are given."""
        return Storage(self._options if options is None else options, cache or self.cache, self.commits)

    def __getstate__(self) -> dict[str, Any]:
        # memory:// lives in one process's heap: fork carries it over, and spawn needs this help.
        files = MemoryFileSystem.store.items() if is_spawning() else ()
        memory = {path: file.getvalue() for path, file in files}
        return {**vars(self), "memory": memory, "answered": sorted(retry.answered)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        for path, data in state.pop("memory").items():
            MemoryFileSystem().pipe_file(path, data)
        retry.answered.update(state.pop("answered"))  # So that a spawned rank waits out an outage too.
        vars(self).update(state)
        _options_of_token[self.token] = self._options

    def request(
        self, url: str, call: Callable[[Any], T], stats: Stats | None = None, size: int | None = None
    ) -> T:
        """Run `call` on the client for a remote `url`, with retries and with our errors.

        A read that tells its `size` is sent again if it is slow.
        """
        scheme = urls.scheme(url)
        kind = _CLIENTS.get(scheme, Client)
        account = "" if kind in (S3Client, HttpClient) else repr(options_in_url(url))
        environment = [(name, os.environ[name]) for name in os.environ if name.startswith("AWS_")]
        connection = _connections.get()((scheme, self.token, account, *environment))

        counts = Stats() if stats is None else stats

        def attempt() -> T:
            if scheme == "hf":
                client = self._hub = self._hub or self._connect(HubClient, url, self.commits)
            else:
                client = connection.client(lambda: self._connect(kind, url))
            if size is None:
                return call(client)
            return _hedgers.get()(server.key).read(partial(call, client), size, counts)

        host = url.split("/", 3)[2] if kind is HttpClient else account
        patience = retry.RETRY_SECONDS if self._retry_seconds is None else self._retry_seconds
        server = Server(digest(scheme, self.token, host), patience, connection.drop)
        return with_retries(url, attempt, counts, server)

    def _connect(self, kind: type[Client], url: str, *more: Any) -> Client:
        options = {name: value for name, value in self._options.items() if name not in _OUR_OPTIONS}
        return kind(url, options, self._timeout or TIMEOUT_SECONDS, *more)

    def info(self, url: str, stats: Stats | None = None) -> FileInfo:
        if urls.is_local(url):
            return local_info(with_retries(url, lambda: os.stat(url), Stats()))
        return self.request(url, lambda client: client.info(url), stats, 0)  # type: ignore[no-any-return]

    def exists(self, url: str) -> bool:
        try:
            self.info(url)
        except MissingFileError:
            return False
        return True

    def read(self, url: str, start: int, end: int, stats: Stats, *, may_be_page: bool = False) -> bytes:
        """Bytes [start, end) of whatever is at `url` now, fewer only where it ends."""
        return self._fetch(url, start, end, stats, UNKNOWN, may_be_page=may_be_page).data

    def read_all(self, url: str, *, may_be_page: bool = False, stats: Stats | None = None) -> bytes:
        """Give `stats` for what training waits on, such as a frame. It is taken to be small."""
        return self._fetch(url, 0, None, stats, UNKNOWN, may_be_page=may_be_page).data

    def read_version(
        self, url: str, start: int, end: int, stats: Stats, file: FileInfo, *, is_part: bool
    ) -> Answer:
        """Bytes [start, end) of the version `file`, or else `FileChangedError`.

        The cache is used when `file` has a size and a version, without which a change would go unseen.
        Where answers tell no version, it is looked up if a change would give the wrong bytes for good: for
        a part of a file, such as an archive's member, and for the cache.
        """
        cache = self.cache if file.size and file.version and not urls.is_local(url) else None

        def fetch(first: int, last: int) -> Answer:
            answer = self._fetch(url, first, last, stats, file)
            is_silent = not (urls.is_local(url) or urls.is_s3(url) or urls.is_http(url))
            if is_silent and file.version and (is_part or cache or urls.scheme(url) == "memory"):
                answer = answer._replace(file=self.info(url))
            if answer.file.contradicts(file) or first + len(answer.data) < min(last, file.size or 0) > first:
                raise FileChangedError(f"{url} has changed since it was listed; list it again")
            return answer

        if cache is None:
            return fetch(start, end)
        key = digest(_CACHE_KEY_VERSION, url, file.size, file.version)
        return Answer(
            cache._read(key, file.size or 0, start, end, lambda a, b: fetch(a, b).data, stats), file
        )

    def write(self, url: str, content: bytes | Path) -> None:
        """Store bytes, or a copy of a local file, so that readers see all of it or none."""

        def write_local() -> None:
            with replacing(Path(url)) as draft:
                shutil.copyfile(content, draft) if isinstance(content, Path) else draft.write_bytes(content)

        if urls.is_local(url):
            with_retries(url, write_local, Stats())
        else:
            self.request(url, lambda client: client.write(url, content))

    def remove(self, url: str) -> None:
        if urls.is_local(url):
            with_retries(url, lambda: os.remove(url), Stats())
        else:
            self.request(url, lambda client: client.remove(url))

    def _fetch(
        self,
        url: str,
        start: int,
        end: int | None,
        stats: Stats | None,
        file: FileInfo,
        *,
        may_be_page: bool = False,
    ) -> Answer:
        if end is not None and end <= start:
            return Answer(b"", UNKNOWN)
        size, stats = (
            (None, Stats()) if stats is None else (min(end or 0, file.size or end or 0) - start, stats)
        )
        with stats.timing("read_seconds"):
            if urls.is_local(url):
                answer = with_retries(url, lambda: _read_local(url, start, end), stats)
            else:
                answer = self.request(
                    url,
                    lambda client: client.read(url, start, end, file, may_be_page),
                    stats,
                    size and max(0, size),
                )
        stats["bytes_read"] += len(answer.data)
        return answer


def _read_local(path: str, start: int, end: int | None) -> Answer:
    file, pieces = os.open(path, os.O_RDONLY), []
    try:
        end = min(1 << 62 if end is None else end, os.fstat(file).st_size)
        while start < end and (piece := os.pread(file, min(end - start, 1 << 30), start)):
            pieces.append(piece)
            start += len(piece)
        return Answer(b"".join(pieces), local_info(os.fstat(file)))  # Afterwards, to see a write meanwhile.
    finally:
        os.close(file)


def _seconds(name: str, value: Any) -> float | None:
    """A command line gives the number as text."""
    with suppress(TypeError, ValueError):
        if value is None or (not isinstance(value, bool) and float(value) >= 0):
            return None if value is None else float(value)
    raise UsageError(f"storage_options has {name}={value!r}: pass a number of seconds")
