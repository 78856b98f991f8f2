"""The files under a folder, on any storage."""

import os
from collections.abc import Iterator
from urllib.parse import unquote

from clippipes.errors import MissingFileError
from clippipes.stats import Stats
from clippipes.storage import urls
from clippipes.storage.retry import with_retries
from clippipes.storage.store import FileInfo, Storage, local_info, remote_info


def is_hidden(name: str) -> bool:
    """Whether any part of a relative name is a dot file or macOS's archive litter."""
    return any(part.startswith(".") or part == "__MACOSX" for part in name.split("/"))


def list_files(storage: Storage, root: str) -> dict[str, FileInfo]:
    """Every file below `root` that is not hidden, by relative name, sorted. Links are followed.

    A broken link is listed with no size, so that it is reported as missing rather than passed over.
    """
    if urls.is_local(root):
        return dict(sorted(with_retries(root, lambda: list(_walk(root, "", frozenset())), Stats())))
    found = dict(storage.request(root, lambda fs, path: list(_walk_remote(fs, path, urls.is_http(root)))))
    if not found:
        storage.check_bucket(root)
        raise MissingFileError(f"{urls.redact(root)}: no files there; check the path")
    return {name: found[name] for name in sorted(found) if not is_hidden(name)}


def _walk(folder: str, prefix: str, above: frozenset[str]) -> Iterator[tuple[str, FileInfo]]:
    real = os.path.realpath(folder)
    if real in above:  # A link back to an ancestor.
        return
    with os.scandir(folder) as scan:
        entries = [entry for entry in scan if not is_hidden(entry.name)]
    for entry in entries:
        try:
            info = local_info(entry.stat())
        except OSError:
            info = FileInfo(None, None)
        if info.is_folder:
            yield from _walk(entry.path, f"{prefix}{entry.name}/", above | {real})
        else:
            yield prefix + entry.name, info


def _walk_remote(fs: object, path: str, http: bool) -> Iterator[tuple[str, FileInfo]]:
    prefix = path.rstrip("/") + "/"
    # By default fsspec passes over a folder that fails to list, which would silently lose its files.
    for name, details in fs.find(prefix if http else path, detail=True, **_strict(fs)).items():  # type: ignore[attr-defined]
        if name.startswith(prefix) and not name.endswith("/") and details.get("type") != "directory":
            relative = name.removeprefix(prefix)
            yield unquote(relative) if http else relative, remote_info(details)


def _strict(fs: object) -> dict[str, str]:
    return {} if "s3" in getattr(fs, "protocol", ()) else {"on_error": "raise"}
