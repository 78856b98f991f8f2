"""Glob patterns, and the folder that several paths share."""

import re
from fnmatch import fnmatchcase
from itertools import takewhile
from urllib.parse import quote, unquote

from clippipes.storage import urls
from clippipes.storage.listing import list_files
from clippipes.storage.store import Storage
from clippipes.storage.versions import FileInfo

_MAGIC = re.compile(r"[*?]|\[[^/]+\]")


def is_pattern(url: str) -> bool:
    return _MAGIC.search(urls.without_query(url)) is not None


def list_pattern(storage: Storage, pattern: str) -> tuple[str, dict[str, FileInfo]]:
    """The folder where the pattern begins, and the files below it that match or lie in a folder that does."""
    parts = pattern.split("/")
    fixed = next(at for at, part in enumerate(parts) if _MAGIC.search(part))
    while fixed < len(parts) - 1 and "*" not in parts[fixed] and storage.exists("/".join(parts[: fixed + 1])):
        fixed = next((at for at in range(fixed + 1, len(parts)) if _MAGIC.search(parts[at])), len(parts) - 1)
    root = "/".join(parts[:fixed]) or "/"
    listing = list_files(storage, root)
    return root, {name: info for name, info in listing.items() if _matches(name.split("/"), parts[fixed:])}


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
