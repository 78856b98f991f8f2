"""The start of every TFRecord pipeline."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from clippipes.catalog.classes import resolve_classes
from clippipes.catalog.listing import Source
from clippipes.catalog.tfrecords import Record, load_records
from clippipes.pipes.pipe import Pipe
from clippipes.pipes.records import Records
from clippipes.storage.cache import DiskCache
from clippipes.storage.store import Storage
from clippipes.storage.urls import StrPath


def list_tfrecords(
    source: Source,
    *,
    label: Callable[[bytes], Any] | None = None,
    classes: Sequence[str] | StrPath | None = None,
    storage_options: Mapping[str, Any] | None = None,
    cache: DiskCache | StrPath | None = None,
) -> Pipe[Record]:
    """List the records of TFRecord files now, as byte ranges, and give them in file order.

    `source` is a file, folder or glob on any URL, or a list of those or of (path, label) pairs. Each file
    is a class, unless the pairs say otherwise, or `label` turns a record's bytes into a number or name.
    `classes` fixes the label order.
    """
    storage = Storage(storage_options, cache)
    return Pipe(Records(None, load_records(source, storage, label, resolve_classes(classes, storage))))
