"""Web servers, which may ignore ranges, send less than they are asked for, or send a page instead."""

import asyncio
import re
import uuid
from contextlib import ExitStack
from pathlib import Path
from string import punctuation
from typing import Any, NamedTuple
from urllib.parse import quote, urlsplit

from clippipes.errors import warn
from clippipes.storage.clients.generic import Client
from clippipes.storage.derived import Key, derived_file, read_derived
from clippipes.storage.retry import NotTheFile
from clippipes.storage.versions import UNKNOWN, Answer, FileInfo, remote_info
from clippipes.storage.waiting import on_loop, read_body

_URL_SYNTAX = "%/:?#[]@!$&'()*+,;="
_PAGE = re.compile(rb"(?:\xef\xbb\xbf)?\s*<(?:!doctype html|html|head|body|!--|\?xml|h1|title|p>)", re.I)
_SMALL_BYTES = 64 << 10  # A whole body of this size costs about as much as a part of it.

_downloads: dict[str, tuple[Key, FileInfo]] = {}
"""The files that were fetched whole, since their server ignores ranges."""
_warned_hosts: set[str] = set()


class _WholeFile(NamedTuple):
    """An answer that ignored the range, with its body still unread."""

    response: Any
    file: FileInfo


class HttpClient(Client):
    def __init__(self, url: str, options: dict[str, Any], timeout: float) -> None:
        import aiohttp

        ours = {"timeout": aiohttp.ClientTimeout(sock_connect=5, sock_read=timeout), "trust_env": True}
        # Spelling the escapes of a URL or of a redirect anew would break its signature.
        ours |= {"requote_redirect_url": False, "middlewares": [_escaping]}
        client: dict[str, Any] = ours | (options.get("client_kwargs") or {})
        options = options | {"client_kwargs": client, "encoded": True}
        super().__init__(url, options, max(timeout, client["timeout"].sock_read or 0))

    def info(self, url: str) -> FileInfo:
        details = on_loop(self.fs.loop, self.fs._info(quote(url, safe=_URL_SYNTAX)), 4 * self.timeout)
        if details.get("mimetype") == "text/html" and not details["size"]:  # Its body will tell what it is.
            return UNKNOWN
        return remote_info(details)

    def read(self, url: str, start: int, end: int | None, expected: FileInfo, may_be_page: bool) -> Answer:
        if end is not None and (downloaded := _downloaded(url, expected, start, end)):
            return downloaded
        data, seen = b"", UNKNOWN
        while end is None or start + len(data) < end:
            at = start + len(data)
            found = on_loop(self.fs.loop, self._get(url, at, end, expected, may_be_page))
            if isinstance(found, _WholeFile):
                return self._download(url, found, start, end or 0)
            answer, is_last = found
            if seen.contradicts(answer.file):
                raise ConnectionError("the file changed between two parts of a range")
            data, seen = data + answer.data, answer.file
            if is_last:
                break
        return Answer(data, seen)

    async def _request(self, url: str, **headers: str) -> Any:
        headers = {**self.fs.kwargs.get("headers", {}), "Accept-Encoding": "identity", **headers}
        session, address = await self.fs.set_session(), self.fs.encode_url(quote(url, safe=_URL_SYNTAX))
        request = session.get(address, **self.fs.kwargs | {"headers": headers})
        return await asyncio.wait_for(request, 2 * self.timeout)

    async def _get(
        self, url: str, start: int, end: int | None, expected: FileInfo, may_be_page: bool
    ) -> tuple[Answer, bool] | _WholeFile:
        """The first of the bytes that were asked for, and whether the file has no more after them."""
        response = await self._request(url, **{} if end is None else {"Range": f"bytes={start}-{end - 1}"})
        with ExitStack() as stack:
            stack.callback(response.release)
            told = re.fullmatch(
                r"bytes (?:(\d+)-(-?\d+)|\*)/(\d+|\*)", response.headers.get("Content-Range", "")
            )
            total = int(told[3]) if told and told[3] != "*" else None
            if response.status == 416:  # The range begins past the end of the file.
                return Answer(b"", UNKNOWN), True
            response.raise_for_status()
            is_whole = response.status != 206
            if is_whole and "Content-Encoding" not in response.headers:
                total = response.content_length
            seen, is_html = _version(response.headers, expected, total), response.content_type == "text/html"
            is_large = total is None or total > max(_SMALL_BYTES, (end or 0) - start)
            if is_whole and end is not None and is_large and not is_html:
                stack.pop_all()
                return _WholeFile(response, seen._replace(version=seen.version or expected.version))
            pieces: list[bytes] = []
            await read_body(response.content.read, pieces.append, self.timeout)
        body = b"".join(pieces)
        if (
            not may_be_page
            and is_html
            and (_PAGE.match(body) or (not is_whole and seen.contradicts(expected)))
        ):
            raise NotTheFile
        if is_whole:
            if not may_be_page and "Content-Type" not in response.headers and _PAGE.match(body):
                raise NotTheFile
            return Answer(body[start:end], seen._replace(size=len(body))), True
        if (
            not told
            or not told[1]
            or not body
            or (int(told[1]), int(told[2]) + 1) != (start, start + len(body))
        ):
            raise ConnectionError(f"the body is not the range that begins at byte {start}")
        return Answer(body[: (end or 0) - start], seen), total is None or start + len(body) >= total

    def _download(self, url: str, whole: _WholeFile, start: int, end: int) -> Answer:
        """Cache a body that came whole, so that no later range costs another download."""
        unread = [whole.response]

        async def save(path: Path) -> None:
            async with unread.pop() if unread else await self._request(url) as response:
                response.raise_for_status()
                if _version(response.headers, whole.file, None).contradicts(whole.file):
                    raise ConnectionError("the file changed while it was downloaded")
                with path.open("wb") as file:
                    await read_body(response.content.read, file.write, self.timeout)

        # With no version, only this process knows that the copy is of today's file.
        key = ("download", url, whole.file if whole.file.version else uuid.uuid4())
        try:
            path = derived_file(key, lambda draft: on_loop(self.fs.loop, save(draft)))
        finally:
            self.fs.loop.call_soon_threadsafe(whole.response.release)
        _downloads[url] = key, whole.file._replace(size=path.stat().st_size)
        if (host := urlsplit(url).netloc) not in _warned_hosts:
            _warned_hosts.add(host)
            warn(
                f"the server of {url} ignores Range, so each file is downloaded whole, once, and cached in "
                "CLIPPIPES_CACHE_DIR; a server that supports Range requests sends only what a clip needs"
            )
        if (downloaded := _downloaded(url, UNKNOWN, start, end)) is None:
            raise ConnectionError("the download was evicted from the cache before it could be read")
        return downloaded


def _downloaded(url: str, expected: FileInfo, start: int, end: int) -> Answer | None:
    key, file = _downloads.get(url, ((), None))
    if file is None or file.contradicts(expected):  # Another process may have that version.
        key, file = ("download", url, expected), expected
    return None if (data := read_derived(key, start, end)) is None else Answer(data, file)


async def _escaping(request: Any, send: Any) -> Any:
    """Escape the spaces and accents that a careless server leaves in a redirect, and nothing else."""
    if not re.fullmatch("[!-~]*", path := request.url.raw_path_qs):
        escaped = quote(path, safe=punctuation, errors="surrogateescape")
        request.url = type(request.url)(f"{request.url.origin()}{escaped}", encoded=True)
    return await send(request)


def _version(headers: Any, expected: FileInfo, size: int | None) -> FileInfo:
    """A server may send an ETag with some answers and only a date with others, so like is held to like."""
    names = ["ETag", "Last-Modified"] if expected.version is None else ["ETag"]
    names = ["Last-Modified"] if str(expected.version).endswith("GMT") else names
    return remote_info({"size": size, **{name: headers.get(name) for name in names}})
