"""The sidecars of loose videos, for `sidecars=True`."""

import json
from collections.abc import Mapping

import pyarrow as pa

from clippipes import limits
from clippipes.containers.sidecars import check_sizes, own_names, read_sidecars
from clippipes.errors import MissingFileError
from clippipes.labels.rows import Notes, examples, strings
from clippipes.process import thread_pool
from clippipes.sources.videos.catalog import cells_of
from clippipes.sources.videos.files import sidecar_cell, without_sidecars
from clippipes.stats import Stats
from clippipes.storage import urls
from clippipes.storage.derived import derived_bytes
from clippipes.storage.local import digest
from clippipes.storage.store import Storage
from clippipes.storage.versions import FileInfo

_THREADS = 32


def with_sidecars(
    storage: Storage, root: str, files: pa.Table, listed: Mapping[str, FileInfo] | None, notes: Notes
) -> pa.Table:
    """`files` with the `sidecar` cells of its loose videos. Without a listing, each name is asked for."""
    names, archives, cells = (cells_of(files, column) for column in ("name", "file", "sidecar"))
    loose = [str(name) for name, archive in zip(names, archives, strict=True) if archive is None]
    wanted = {video: [n for n in own_names(video) if listed is None or n in listed] for video in loose}

    def fetch(name: str) -> bytes | None:
        try:
            return storage.read(urls.join(root, name), 0, limits.MAX_LINE_BYTES + 1, Stats())
        except MissingFileError:
            return None

    def read() -> bytes:
        asked = [name for found in wanted.values() for name in found]
        with thread_pool(_THREADS, "list") as pool:
            contents = {
                n: data for n, data in zip(asked, pool.map(fetch, asked), strict=True) if data is not None
            }
        check_sizes(root, ((name, len(data)) for name, data in contents.items()))
        own = ({name: "" for name in found if name in contents} for found in wanted.values())
        return json.dumps([sidecar_cell(*read_sidecars(root, found, contents)) for found in own]).encode()

    infos = [listed[name] for found in wanted.values() for name in found] if listed else []
    is_versioned = infos and all(info.version for info in infos)
    stored = derived_bytes(("sidecars", root, digest(wanted, infos)), read) if is_versioned else read()
    found = dict(zip(wanted, json.loads(stored), strict=True))
    if 0 < len(bare := [name for name, cell in found.items() if cell is None]) < len(found):
        notes.add(f"{len(bare)} of {len(found)} videos in {root} have no sidecar: {examples(bare)}")
    cells = strings([found.get(str(name), cell) for name, cell in zip(names, cells, strict=True)])
    return without_sidecars(files).append_column("sidecar", cells)
