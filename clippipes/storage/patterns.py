"""Glob patterns, and the folder that several paths share."""

import re
from collections.abc import Iterator, Sequence
from itertools import islice, takewhile
from urllib.parse import quote, unquote

from clippipes.errors import UsageError
from clippipes.limits import MAX_PATTERN_NAMES
from clippipes.process import thread_pool
from clippipes.storage import urls
from clippipes.storage.listing import list_files, matches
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
    wanted = urls.parts("/".join(parts[fixed:]))
    listing = list_files(storage, root, wanted[0])
    return root, {name: info for name, info in listing.items() if _matches(urls.parts(name), wanted)}


def _list_braces(storage: Storage, pattern: str) -> tuple[str, dict[str, FileInfo]]:
    """Every file that is spelled out must be there, so that a missing shard is not passed over."""
    _check_count(pattern)
    root = urls.parent(_MAGIC.split(_BRACES.split(pattern)[0])[0] + "x")

    def look(url: str) -> dict[str, FileInfo]:
        if not is_pattern(url) and not (info := storage.info(url)).is_folder:
            return {url: info}
        folder, files = list_pattern(storage, url) if is_pattern(url) else (url, list_files(storage, url))
        return {urls.join(folder, name): info for name, info in files.items()}

    found: dict[str, FileInfo] = {}
    spelled_out = _expanded(pattern)
    with thread_pool(32, "list") as pool:
        while some := list(islice(spelled_out, 1024)):  # `map` would queue them all before the first fails.
            for files in pool.map(look, some):
                found |= files
    return root, dict(sorted((relative_name(root, url), info) for url, info in found.items()))


def _check_count(pattern: str) -> None:
    rest, count = urls.without_query(pattern), 1
    while braces := _BRACES.search(rest):
        rest, count = _BRACES.sub("0", rest, count=1), count * len(_choices(braces))
        if count > MAX_PATTERN_NAMES:
            raise UsageError(
                f"{pattern}: its braces spell out more than {MAX_PATTERN_NAMES:,} names; check the ranges, "
                "or write * in their place"
            )


def _choices(braces: re.Match[str]) -> Sequence[int | str]:
    first, last, words = braces.groups()
    if words is not None:
        return words.split(",")
    low, high = sorted((int(first), int(last)))
    return range(low, high + 1)


def _expanded(pattern: str) -> Iterator[str]:
    """As a shell does with `{000..146}` and `{a,b}`."""
    if (braces := _BRACES.search(urls.without_query(pattern))) is None:
        yield pattern
        return
    for choice in _choices(braces):
        text = str(choice).zfill(len(braces[1] or ""))
        yield from _expanded(pattern[: braces.start()] + text + pattern[braces.end() :])


def _matches(name: list[str], pattern: list[str]) -> bool:
    if not pattern or not name:
        return not pattern
    if pattern[0] == "**":
        return any(_matches(name[at:], pattern[1:]) for at in range(len(name)))
    return matches(name[0], pattern[0]) and _matches(name[1:], pattern[1:])


def relative_name(root: str, url: str) -> str:
    """`url` as a name under `root`, where joining the two gives it back; otherwise `url` itself."""
    name = url.removeprefix(root.removesuffix("/") + "/")
    if name == url:
        return url
    if not urls.is_http(root):
        return urls.as_relative(name)
    return urls.as_relative(unquote(name)) if quote(unquote(name)) == name else url


def common_root(paths: list[str]) -> str:
    """The deepest folder that holds all the paths; the first one's, where they are on different storages."""
    pairs = zip(min(paths).split("/"), max(paths).split("/"), strict=False)
    shared = [part for part, _ in takewhile(lambda pair: pair[0] == pair[1], pairs)]
    if min(paths) == max(paths) or len(shared) < (1 if urls.is_local(paths[0]) else 3):
        return urls.parent(paths[0])
    return "/".join(shared) or "/"
