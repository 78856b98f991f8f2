"""The paths that a label file gives, as names under a dataset's root."""

import posixpath

import pyarrow as pa
import pyarrow.compute as pc

from clippipes.labels.rows import strings
from clippipes.storage import urls
from clippipes.storage.patterns import relative_name


def text_of(names: pa.Array) -> bytes:
    """All the names end to end. A mark that is not in there needs no pass over them."""
    return bytes(names.buffers()[2] or b"")


def tidy_paths(paths: pa.Array, folder: str, root: str) -> pa.Array:
    """Paths that a file in `folder` gives, as names under `root` where possible and else absolute."""
    text = text_of(paths)
    if b"\\" in text:
        paths = pc.replace_substring(paths, "\\", "/")
        text = text.replace(b"\\", b"/")
    if folder == root and b"./" in text:
        paths = pc.if_else(pc.starts_with(paths, "./"), pc.utf8_replace_slice(paths, 0, 2, ""), paths)
        text = text_of(paths)
    if folder != root or any(mark in text for mark in (b"./", b"file://", b"~/", b"::")):
        return strings([_tidy(path, folder, root) for path in paths.to_pylist()])
    prefix = root.removesuffix("/") + "/"
    if prefix.encode() not in text:
        return paths
    if urls.is_http(root):
        return strings([relative_name(root, path) for path in paths.to_pylist()])
    inside = pc.utf8_replace_slice(paths, 0, len(prefix), "")
    return pc.if_else(pc.starts_with(paths, prefix), inside, paths)


def _tidy(path: str, folder: str, root: str) -> str:
    if path.startswith(("file://", "~/")) or ("::" in path and "://" in path):
        path = urls.normalize(path)
    if "://" in path:
        return relative_name(root, path)
    head, mark, rest = urls.join(folder, path).rpartition("://")
    return relative_name(root, head + mark + posixpath.normpath(rest))
