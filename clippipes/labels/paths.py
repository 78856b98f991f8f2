"""The paths that a label file gives, as names under a dataset's root."""

import posixpath
import re

import pyarrow as pa
import pyarrow.compute as pc

from clippipes.errors import DatasetError
from clippipes.labels.rows import strings
from clippipes.storage import urls
from clippipes.storage.patterns import relative_name


def mentions(names: pa.Array, *marks: str) -> bool:
    """Whether a mark is in the names, laid end to end. One that is not needs no pass over them."""
    text = names.buffers()[2] or pa.py_buffer(b"")
    whole = pa.Array.from_buffers(pa.large_binary(), 1, [None, pa.array([0, text.size]).buffers()[1], text])
    return bool(pc.match_substring_regex(whole, "|".join(map(re.escape, marks)), ignore_case=True)[0].as_py())


def tidy_paths(paths: pa.Array, folder: str, root: str) -> pa.Array:
    """Paths that a file in `folder` gives, as names under `root` where possible and else absolute."""
    prefix = root.removesuffix("/") + "/"
    if folder == root and not mentions(paths, "\\", "./", "file://", "~/", "::", prefix):
        return paths
    if mentions(paths, "\\"):
        paths = pc.replace_substring(paths, "\\", "/")
    if folder == root and mentions(paths, "./"):  # Not where the rest would pass for an absolute path.
        paths = pc.replace_substring_regex(paths, r"^\./([^/:]+(?:/|$))", r"\1")
    if folder != root or mentions(paths, "./", "file://", "~/", "::"):
        return strings([_tidy(path, folder, root) for path in paths.to_pylist()])
    inside = pc.utf8_replace_slice(paths, 0, len(prefix), "")
    names = pc.if_else(pc.starts_with(paths, prefix), inside, paths)
    if urls.is_http(root) or mentions(paths, prefix + "/") or mentions(names, "://"):
        return strings([relative_name(root, path) for path in paths.to_pylist()])
    return names


def refuse_local_paths(names: pa.Array, url: str) -> None:
    """Raise if the file at `url` is remote, and one of its tidied paths is a file on this machine."""
    if urls.is_local(url):
        return
    local = names.filter(pc.match_substring_regex(names, "^(/|(file|local)://)", ignore_case=True))
    if len(local):
        raise DatasetError(
            f"{url}: it names the local file {local[0]}, which is not allowed in a remote list; give paths "
            "relative to the list, or URLs. For local videos, pass their folder as the source, and the list "
            "as annotations="
        )


def _tidy(path: str, folder: str, root: str) -> str:
    if path.startswith(("file://", "~/")) or ("::" in path and "://" in path):
        path = urls.normalize(path)
    url = urls.join(folder, path)
    if urls.is_local(url):
        url = posixpath.normpath(url)
    elif not urls.is_absolute(path):
        url = _without_dots(url)
    return relative_name(root, url)


def _without_dots(url: str) -> str:
    """`url` with `.` and `..` resolved. Unlike `normpath` it keeps `//`, which is a part of a key."""
    address = urls.without_query(url)
    parts = address.rstrip("/").split("/")
    resolved = parts[:3]
    for part in parts[3:]:
        if part == "..":
            resolved = resolved[: max(3, len(resolved) - 1)]
        elif part != ".":
            resolved.append(part)
    return "/".join(resolved) + url[len(address) :]
