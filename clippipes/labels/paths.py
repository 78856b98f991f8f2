"""The paths that a label file gives, as names under a dataset's root."""

import posixpath

import pyarrow as pa
import pyarrow.compute as pc

from clippipes.labels.rows import strings
from clippipes.labels.text import BLOCK_BYTES
from clippipes.storage import urls
from clippipes.storage.patterns import relative_name


def mentions(names: pa.Array, *marks: str) -> bool:
    """Whether a mark is in the names, laid end to end. One that is not needs no pass over them."""
    text = memoryview(names.buffers()[2] or b"")
    blocks = (bytes(text[at : at + BLOCK_BYTES + 4096]).lower() for at in range(0, len(text), BLOCK_BYTES))
    return any(mark.encode().lower() in block for block in blocks for mark in marks)


def tidy_paths(paths: pa.Array, folder: str, root: str) -> pa.Array:
    """Paths that a file in `folder` gives, as names under `root` where possible and else absolute."""
    prefix = root.removesuffix("/") + "/"
    if folder == root and not mentions(paths, "\\", "./", "file://", "~/", "::", prefix):
        return paths
    if mentions(paths, "\\"):
        paths = pc.replace_substring(paths, "\\", "/")
    if folder == root and mentions(paths, "./"):
        paths = pc.if_else(pc.starts_with(paths, "./"), pc.utf8_replace_slice(paths, 0, 2, ""), paths)
    if folder != root or mentions(paths, "./", "file://", "~/", "::"):
        return strings([_tidy(path, folder, root) for path in paths.to_pylist()])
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
