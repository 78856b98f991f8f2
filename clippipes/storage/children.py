"""What lies directly in a folder, fetched no further than it is read."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from clippipes.stats import Stats
from clippipes.storage import urls
from clippipes.storage.clients.s3 import split_url
from clippipes.storage.listing import is_hidden
from clippipes.storage.retry import with_retries
from clippipes.storage.store import Storage

_FIRST_PAGE_KEYS = 16


def children(storage: Storage, folder: str, start: str = "") -> Iterator[tuple[str, bool]]:
    """Each name in `folder` that begins with `start`, and whether it is a folder. Not for web servers."""
    scan = _local if urls.is_local(folder) else _s3 if urls.is_s3(folder) else _any
    for name, is_folder in scan(storage, folder, start):
        if name and name.startswith(start) and not is_hidden(name):
            yield name, is_folder


def _local(storage: Storage, folder: str, start: str) -> Iterator[tuple[str, bool]]:
    """A link back to an ancestor is passed over."""
    with with_retries(folder, lambda: os.scandir(folder), Stats()) as entries:
        for entry in (entry for entry in entries if entry.name.startswith(start)):
            if not (entry.is_symlink() and Path(folder).resolve().is_relative_to(os.path.realpath(entry))):
                yield entry.name, os.path.isdir(entry)


def _s3(storage: Storage, folder: str, start: str) -> Iterator[tuple[str, bool]]:
    prefix = split_url(f"{folder}/")["Key"]
    query: dict[str, Any] = {"Delimiter": "/", "MaxKeys": _FIRST_PAGE_KEYS}
    while True:
        page = storage.request(folder, lambda client: client.list_page(folder, prefix + start, **query))
        yield from ((item["Key"].removeprefix(prefix), False) for item in page.get("Contents", ()))
        for name in (item["Prefix"][len(prefix) : -1] for item in page.get("CommonPrefixes", ())):
            # A doubled slash makes no folder, so what lies behind it counts as here.
            yield from (
                [(name, True)] if name else (("/" + n, kind) for n, kind in _s3(storage, f"{folder}/", ""))
            )
        if not page["IsTruncated"]:
            return
        query.update(ContinuationToken=page["NextContinuationToken"], MaxKeys=1000)


def _any(storage: Storage, folder: str, start: str) -> Iterator[tuple[str, bool]]:
    for details in storage.request(folder, lambda client: client.entries(folder)):
        yield details["name"].rstrip("/").rpartition("/")[2], details.get("type") == "directory"
