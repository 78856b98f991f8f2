"""The files under a folder, on any storage."""

import errno
import os
from collections.abc import Callable, Iterator
from fnmatch import fnmatchcase
from html.parser import HTMLParser
from urllib.parse import unquote, urljoin, urlsplit

from clippipes.errors import MissingFileError, StorageError
from clippipes.stats import Stats
from clippipes.storage import urls
from clippipes.storage.clients.blobs import BLOB_SCHEMES
from clippipes.storage.clients.s3 import split_url
from clippipes.storage.retry import with_retries
from clippipes.storage.store import Storage
from clippipes.storage.versions import FileInfo, local_info, remote_info

Files = Iterator[tuple[str, FileInfo]]

_DEEPEST_WEB_FOLDER = 32


def is_hidden(name: str) -> bool:
    """Whether any part of a relative name is a dot file or macOS's archive litter."""
    return any(part.startswith(".") or part == "__MACOSX" for part in name.split("/"))


def is_folder_page(url: str, head: bytes) -> bool:
    """Whether the first bytes at `url` are the page that a web server shows for a folder."""
    return urls.is_http(url) and head.lstrip().startswith(b"<") and b"\0" not in head


def is_folder(storage: Storage, url: str) -> bool:
    if urls.is_http(url):
        return is_folder_page(url, storage.read(url, 0, 64, Stats(), may_be_page=True))
    return storage.info(url).is_folder


def list_files(storage: Storage, root: str, first: str = "*") -> dict[str, FileInfo]:
    """Every file below `root` that is not hidden, by relative name, sorted. Links are followed.

    A broken link is listed with no size, so that it is reported as missing rather than passed over.
    A folder that cannot be listed is an error: the result is never a part of the truth.
    Names whose first part does not match the pattern `first` may be left out, where that saves work.
    """
    if urls.is_local(root):
        return dict(sorted(_walk(root, "", frozenset(), first)))
    found = _matching_on_s3(storage, root, first) if urls.is_s3(root) and first.strip("*") else None
    if found is None and not (found := dict(_WALKS.get(urls.scheme(root), _walk_any)(storage, root))):
        raise MissingFileError(f"{root}: no files there; check the path")
    for folder in {name.rpartition("/")[0] for name in found}:
        while folder:  # Some tools mark a folder with an empty object of the same name.
            if folder in found and found[folder].size == 0:
                del found[folder]
            folder = folder.rpartition("/")[0]
    return dict(sorted((urls.as_relative(name), info) for name, info in found.items() if not is_hidden(name)))


def matches(part: str, pattern: str) -> bool:
    return part == pattern or fnmatchcase(part, pattern)


def _walk(folder: str, prefix: str, above: frozenset[str], first: str = "*") -> Files:
    def scan() -> list[tuple[os.DirEntry[str], FileInfo]]:
        with os.scandir(folder) as entries:
            wanted = (entry for entry in entries if first == "*" or matches(entry.name, first))
            return [(entry, _look_at(entry)) for entry in wanted if not is_hidden(entry.name)]

    real = os.path.realpath(folder)
    if real in above:  # A link back to an ancestor.
        return
    for entry, info in with_retries(folder, scan, Stats()):
        if info.is_folder:
            yield from _walk(entry.path, f"{prefix}{entry.name}/", above | {real})
        else:
            yield prefix + entry.name, info


def _look_at(entry: os.DirEntry[str]) -> FileInfo:
    try:
        return local_info(entry.stat())
    except OSError as error:
        if error.errno in (errno.ENOENT, errno.ENOTDIR, errno.ELOOP):
            return FileInfo(None, None)
        raise


def _walk_s3(storage: Storage, root: str, **query: str) -> Files:
    """Each page is retried alone: s3fs would start again, and on a poor link never reach the last."""
    key = split_url(root)["Key"]
    prefix = key.rstrip("/") + "/" if key else ""
    while True:
        page = storage.request(root, lambda client: client.list_page(root, prefix, **query))
        for item in page.get("Contents", ()):
            if not item["Key"].endswith("/"):  # Consoles and sync tools store folders as empty objects.
                yield item["Key"].removeprefix(prefix), remote_info({**item, "size": item["Size"]})
        for item in page.get("CommonPrefixes", ()):
            yield item["Prefix"].removeprefix(prefix), FileInfo(None, None, True)
        if not page.get("IsTruncated"):
            return
        query["ContinuationToken"] = page["NextContinuationToken"]


def _matching_on_s3(storage: Storage, root: str, first: str) -> dict[str, FileInfo] | None:
    """The files directly in `root`, as beside a folder of millions of videos. None if a folder matches."""
    found = {}
    for name, info in _walk_s3(storage, root, Delimiter="/"):
        if not info.is_folder:
            found[name] = info
        elif name == "/" or matches(name[:-1], first):  # A doubled slash makes no folder.
            return None
    return found


def _walk_web(storage: Storage, root: str, prefix: str = "") -> Files:
    """Follow the links of a server's index pages. fsspec's walk takes sort links for files, and loops."""
    if prefix.count("/") > _DEEPEST_WEB_FOLDER:
        raise StorageError(f"{root}: the folders are nested too deeply; does the server follow a link loop?")
    page = urls.join(root, urls.as_relative(prefix))
    links = _Links()
    links.feed(storage.read_all(page, may_be_page=True).decode(errors="replace"))
    here = urlsplit(page)
    folder, names = unquote(here.path), set()
    for link in links.targets:
        there = urlsplit(urljoin(page, link))
        if there.hostname == here.hostname and unquote(there.path).startswith(folder):
            names.add(unquote(there.path).removeprefix(folder))
    for name in sorted(names):
        if name and not is_hidden(name):
            if name.endswith("/"):
                yield from _walk_web(storage, root, prefix + name)
            else:
                yield prefix + name, FileInfo(None, None)


class _Links(HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.targets: list[str] = []

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        self.targets += [value for name, value in attrs if tag == "a" and name == "href" and value]


def _walk_blobs(storage: Storage, root: str) -> Files:
    """One listing of all the keys. A walk by folders would miss those that hold `//`."""
    for name, details in storage.request(root, lambda client: client.list_below(root)).items():
        yield name, remote_info(details)


def _walk_any(storage: Storage, root: str, prefix: str = "") -> Files:
    """fsspec's own walk passes over a subfolder that fails to list, even when told to raise."""
    folder = urls.join(root, prefix) if prefix else root
    for details in storage.request(folder, lambda client: client.entries(folder)):
        if not is_hidden(name := details["name"].rstrip("/").rpartition("/")[2]):
            if details.get("type") == "directory":
                yield from _walk_any(storage, root, f"{prefix}{name}/")
            else:
                yield prefix + name, remote_info(details)


_WALKS: dict[str, Callable[[Storage, str], Files]] = {
    **dict.fromkeys(("s3", "s3a"), _walk_s3),
    **dict.fromkeys(("http", "https"), _walk_web),
    **dict.fromkeys(BLOB_SCHEMES, _walk_blobs),
}
