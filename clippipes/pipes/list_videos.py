"""The start of every video pipeline."""

from collections.abc import Mapping, Sequence
from typing import Any

from clippipes.catalog.catalog import Video
from clippipes.catalog.listing import Listing, Source
from clippipes.catalog.prepared import open_catalog
from clippipes.pipes.pipe import Pipe
from clippipes.pipes.sources import Videos
from clippipes.storage.cache import DiskCache
from clippipes.storage.store import Storage
from clippipes.storage.urls import StrPath


def list_videos(
    source: Source,
    *,
    annotations: StrPath | None = None,
    annotation_format: str | None = None,
    split: str | None = None,
    fold: int | None = None,
    classes: Sequence[str] | StrPath | None = None,
    strict: bool = False,
    index: StrPath | None = None,
    storage_options: Mapping[str, Any] | None = None,
    cache: DiskCache | StrPath | None = None,
) -> Pipe[Video]:
    """List a dataset now, and give its examples in a fixed order.

    `source` is a folder, glob, path list, table, archive or prepared dataset on any fsspec URL, or a
    Python list of paths or (path, label) pairs. `classes` fixes the label order. `strict` makes a row
    without a file, or a file without a row, an error. `index` is one that `build_index` wrote;
    a prepared dataset brings its own.
    """
    listing = Listing(annotations, annotation_format, split, fold, classes, strict)
    return Pipe(Videos(None, open_catalog(source, Storage(storage_options, cache), listing, index)))
