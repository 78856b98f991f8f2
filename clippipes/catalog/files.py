"""Where a dataset's videos are: a table of loose files and archive members, with no labels yet."""

import json
import posixpath
import re
from collections.abc import Callable, Mapping
from fnmatch import fnmatchcase
from itertools import takewhile
from urllib.parse import quote, unquote

import pyarrow as pa
import pyarrow.compute as pc

from clippipes.catalog.catalog import COLUMNS
from clippipes.catalog.rows import strings
from clippipes.storage import urls
from clippipes.storage.archives import list_archives
from clippipes.storage.listing import list_files
from clippipes.storage.members import Member, compressed_error, is_archive, is_compressed_tar, is_video
from clippipes.storage.store import FileInfo, Storage

KnownMembers = Callable[[str, FileInfo], list[Member] | None]
"""Answers for an archive, by its name under the root, in place of a scan; None where it cannot."""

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


def sort_out(root: str, listing: Mapping[str, FileInfo]) -> tuple[dict[str, FileInfo], dict[str, FileInfo]]:
    """A listing's videos and its archives. Compressed tars are an error where there is nothing else."""
    videos = {name: info for name, info in listing.items() if is_video(name)}
    others = [name for name in listing if name not in videos]
    archives = {name: listing[name] for name in others if is_archive(name)}
    if not videos and not archives and (packed := next(filter(is_compressed_tar, others), None)):
        raise compressed_error(urls.join(root, packed))
    return videos, archives


def file_table(
    storage: Storage,
    root: str,
    videos: Mapping[str, FileInfo],
    archives: Mapping[str, FileInfo],
    known_members: KnownMembers | None = None,
) -> pa.Table:
    """The loose videos and then each archive's members, in the form that `label_files` takes."""
    loose = pa.table(
        {
            "name": strings(list(videos)),
            "file_size": pa.array([info.size for info in videos.values()], pa.int64()),
            "file_version": strings([info.version for info in videos.values()]),
        }
    )
    known = {name: known_members and known_members(name, info) for name, info in archives.items()}
    unknown = [name for name, members in known.items() if members is None]
    scans = list_archives(storage, [(urls.join(root, name), archives[name]) for name in unknown])
    known.update(zip(unknown, scans, strict=True))
    tables = [_member_table(name, archives[name], members or []) for name, members in known.items()]
    return pa.concat_tables([loose, *tables], promote_options="default").combine_chunks()


def sidecar_cell(label: object, extras: Mapping[str, object]) -> str | None:
    """A member's own label and extras, as the `sidecar` column of a file table holds them."""
    return None if label is None and not extras else json.dumps([label, extras])


def _member_table(archive: str, info: FileInfo, members: list[Member]) -> pa.Table:
    prefix = urls.without_query(archive)
    columns = {
        "name": [f"{prefix}/{member.name}" for member in members],
        "file": [archive] * len(members),
        "file_size": [info.size] * len(members),
        "file_version": [info.version] * len(members),
        "offset": [member.offset for member in members],
        "size": [member.size for member in members],
        "entry": [member.entry for member in members],
        "sidecar": [sidecar_cell(member.label, member.extras) for member in members],
    }
    return pa.table({key: pa.array(values, COLUMNS.get(key, pa.string())) for key, values in columns.items()})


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
    if folder != root or any(mark in text for mark in (b"./", b"file://", b"~/")):
        return strings([_tidy(path, folder, root) for path in paths.to_pylist()])
    prefix = root.removesuffix("/") + "/"
    if prefix.encode() not in text:
        return paths
    if urls.is_http(root):
        return strings([relative_name(root, path) for path in paths.to_pylist()])
    inside = pc.utf8_replace_slice(paths, 0, len(prefix), "")
    return pc.if_else(pc.starts_with(paths, prefix), inside, paths)


def _tidy(path: str, folder: str, root: str) -> str:
    if path.startswith(("file://", "~/")):
        path = urls.normalize(path)
    if "://" in path:
        return relative_name(root, path)
    head, mark, rest = urls.join(folder, path).rpartition("://")
    return relative_name(root, head + mark + posixpath.normpath(rest))
