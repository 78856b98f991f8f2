"""The catalog of a large manifest, made by one process of a machine and mapped by all."""

import json
from collections.abc import Callable
from pathlib import Path

import pyarrow as pa

from clippipes.errors import StorageError
from clippipes.labels.paths import mentions
from clippipes.labels.rows import Notes
from clippipes.sources.videos.catalog import Catalog
from clippipes.storage import urls
from clippipes.storage.derived import derived_file
from clippipes.storage.store import Storage
from clippipes.storage.versions import UNKNOWN

LARGE_BYTES = 16 << 20


class _NotKept(Exception):
    pass


def kept_catalog(
    storage: Storage, url: str, options: object, notes: Notes, load: Callable[[], Catalog]
) -> Catalog:
    """What `load` gives, with its warnings left in `notes`."""
    info = storage.info(url) if storage.exists(url) else UNKNOWN
    if info.is_folder or info.version is None or (info.size or 0) < LARGE_BYTES:
        return load()
    made: list[Catalog] = []

    def write(path: Path) -> None:
        catalog = made[0] if made else load()
        made[:] = [catalog]
        if "file" in catalog.table.column_names or mentions(catalog.table["name"].chunk(0), "?", "@"):
            raise _NotKept  # Archives may change, and URLs may hold credentials.
        facts = json.dumps([catalog.classes, notes.messages, catalog.taken])
        table = catalog.table.replace_schema_metadata({"facts": facts})
        with pa.ipc.new_file(str(path), table.schema) as writer:
            writer.write_table(table)

    try:
        path = derived_file(("catalog", url, info, options), write)
        table = pa.ipc.open_file(pa.memory_map(str(path))).read_all()
    except (_NotKept, StorageError, FileNotFoundError):  # It may have been evicted at once.
        return made[0] if made else load()
    classes, notes.messages, taken = json.loads(table.schema.metadata[b"facts"])
    made.clear()
    pa.default_memory_pool().release_unused()
    return Catalog(urls.parent(url), table.replace_schema_metadata(), classes, storage, taken=taken)
