"""Make sure that the folder `prepare` writes to is its own."""

import json
import os
from contextlib import suppress

from clippipes.errors import MissingFileError, UsageError
from clippipes.formats.prepared import MARKER, Marker, read_marker
from clippipes.labels.rows import examples
from clippipes.sources.videos.catalog import Catalog
from clippipes.sources.videos.finding import source_url
from clippipes.storage import urls
from clippipes.storage.listing import list_files
from clippipes.storage.patterns import is_pattern
from clippipes.storage.store import Storage
from clippipes.storage.urls import Source
from clippipes.storage.versions import FileInfo


def check_apart(source: Source, catalog: Catalog, root: str) -> None:
    """Refuse a destination that a later listing of the source would take in, or that holds any of it."""
    table = catalog.table
    files = table["file" if "file" in table.column_names else "name"].drop_null().unique().to_pylist()
    folders = {urls.parent(urls.join(catalog.root, name)) for name in files}
    _refuse_nesting(root, [(folder, root) for folder in folders])
    if isinstance(source, str | os.PathLike):
        check_outside(url := source_url(source), root)
        if is_pattern(url) and not catalog.storage.exists(url):
            _refuse_nesting(root, [(root, catalog.root)])


def check_outside(source: str, root: str) -> None:
    _refuse_nesting(root, [(source, root), (root, source)])


def _refuse_nesting(root: str, pairs: list[tuple[str, str]]) -> None:
    if any(_real(inner).startswith(_real(outer)) for inner, outer in pairs):
        raise UsageError(f"{root} overlaps the source, which is never changed; choose a folder outside it")


def _real(url: str) -> str:
    url = os.path.realpath(url) if urls.is_local(url) else url.replace("s3a://", "s3://", 1)
    return url.removesuffix("/") + "/"


def claim(storage: Storage, root: str, marker: Marker) -> None:
    """Mark an empty folder as ours, or check that it was prepared with the same settings."""
    if urls.is_local(root) and os.path.isfile(root):
        raise UsageError(f"{root} is a file; name a new or empty folder")
    present = listing_of(storage, root)  # First, since another rank writes the marker before anything else.
    earlier = read_marker(storage, root)
    if earlier is None and present:
        raise UsageError(f"{root} holds other files ({examples(present)}); name a new or empty folder")
    settings = json.loads(marker.encoded())["settings"]
    if earlier is not None and earlier.settings != settings:
        name = next(
            key for key in settings | earlier.settings if settings.get(key) != earlier.settings.get(key)
        )
        if name == "source":
            raise UsageError(
                f"{root} was prepared from other files, or the source has changed; name another folder"
            )
        raise UsageError(
            f"{root} was prepared with {name}={earlier.settings.get(name)!r}, not "
            f"{settings.get(name)!r}; pass the same settings, or name another folder"
        )
    write_if_changed(storage, urls.join(root, MARKER), marker.encoded())


def listing_of(storage: Storage, root: str) -> dict[str, FileInfo]:
    """Another rank may remove a folder of parts while this one lists it, so a miss is tried again."""
    for _ in range(2):
        with suppress(MissingFileError):
            return list_files(storage, root)
    return {}


def write_if_changed(storage: Storage, url: str, content: bytes) -> None:
    with suppress(MissingFileError):
        if storage.read_all(url) == content:
            return
    storage.write(url, content)
