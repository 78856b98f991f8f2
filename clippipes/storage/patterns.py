"""Glob patterns, and the folder that several paths share."""

import re
from fnmatch import fnmatchcase
from itertools import takewhile
from urllib.parse import quote, unquote

from clippipes.process import thread_pool
from clippipes.storage import urls
from clippipes.storage.listing import list_files
from clippipes.storage.store import Storage
from clippipes.storage.versions import FileInfo

_MAGIC = re.compile(r"[*?]|\[[^/]+\]")
_BRACES = re.compile(r"\{(?:([0-9]{1,9})\.\.([0-9]{1,9})|([^{}/]*,[^{}/]*))\}")


def is_pattern(url: str) -> bool:
    return any(mark.search(urls.without_query(url)) for mark in (_MAGIC, _BRACES))


def list_pattern(storage: Storage, pattern: str) -> tuple[str, dict[str, FileInfo]]:
    """The folder where the pattern begins, and the files below it that match or lie in a folder that does."""
    if _BRACES.search(urls.without_query(pattern)):
        return _list_braces(storage, pattern)
    parts = pattern.split("/")
    fixed = next(at for at, part in enumerate(parts) if _MAGIC.search(part))
    while fixed < len(parts) - 1 and "*" not in parts[fixed] and storage.exists("/".join(parts[: fixed + 1])):
        fixed = next((at for at in range(fixed + 1, len(parts)) if _MAGIC.search(parts[at])), len(parts) - 1)
    root = "/".join(parts[:fixed]) or "/"
    listing = list_files(storage, root)
    return root, {name: info for name, info in listing.items() if _matches(name.split("/"), parts[fixed:])}


def _list_braces(storage: Storage, pattern: str) -> tuple[str, dict[str, FileInfo]]:
    """Every file that is spelled out must be there, so that a missing shard is not passed over."""
    root = urls.parent(_MAGIC.split(_BRACES.split(pattern)[0])[0] + "x")

    def look(url: str) -> dict[str, FileInfo]:
        if not is_pattern(url) and not (info := storage.info(url)).is_folder:
            return {url: info}
        folder, files = list_pattern(storage, url) if is_pattern(url) else (url, list_files(storage, url))
        return {urls.join(folder, name): info for name, info in files.items()}

    with thread_pool(32, "list") as pool:
        found = [pair for files in pool.map(look, _expanded(pattern)) for pair in files.items()]
    return root, dict(sorted((relative_name(root, url), info) for url, info in found))


def _expanded(pattern: str) -> list[str]:
    """As a shell does with `{000..146}` and `{a,b}`."""
    if (braces := _BRACES.search(urls.without_query(pattern))) is None:
        return [pattern]
    first, last, words = braces.groups()
    if words is None:
        low, high = sorted((int(first), int(last)))
        choices = [str(number).zfill(len(first)) for number in range(low, high + 1)]
    else:
        choices = words.split(",")
    return [
        pattern[: braces.start()] + choice + rest
        for choice in choices
        for rest in _expanded(pattern[braces.end() :])
    ]


def _matches(name: list[str], pattern: list[str]) -> bool:
    if not pattern or not name:
        return not pattern
    if pattern[0] == "**":
        return any(_matches(name[at:], pattern[1:]) for at in range(len(name)))
    return (name[0] == pattern[0] or fnmatchcase(name[0], pattern[0])) and _matches(name[1:], pattern[1:])


def relative_name(root: str, url: str) -> str:
    """`url` as a name under `root`, where joining the two gives it back; otherwise `url` itself."""
    name = url.removeprefix(root.removesuffix("/") + "/")
    if name == url or not urls.is_http(root):
        return name
    return unquote(name) if quote(unquote(name)) == name else url


def common_root(paths: list[str]) -> str:
    """The deepest folder that holds all the paths; the first one's, where they are on different storages."""
    pairs = zip(min(paths).split("/"), max(paths).split("/"), strict=False)
    shared = [part for part, _ in takewhile(lambda pair: pair[0] == pair[1], pairs)]
    if min(paths) == max(paths) or len(shared) < (1 if urls.is_local(paths[0]) else 3):
        return urls.parent(paths[0])
    return "/".join(shared) or "/"
