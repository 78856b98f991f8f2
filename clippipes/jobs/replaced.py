"""Which of `prepare`'s local sources were replaced by files of the same size and time, as by `cp -p`.

A row's origin is followed by its source's version and checksum. The checksum decides where the version has
another stamp, so a `chmod`, or a rerun on another machine's copy, redoes nothing.
"""

from functools import partial

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from clippipes.containers.archives import open_member
from clippipes.containers.images import is_images
from clippipes.containers.members import is_compressed_tar
from clippipes.errors import BAD_FILE
from clippipes.formats.index_file import Index
from clippipes.jobs.pool import Pool
from clippipes.sampling.hashing import Ints
from clippipes.sources.videos.catalog import Catalog, location_of
from clippipes.storage import urls
from clippipes.storage.derived import derived_bytes
from clippipes.storage.listing import list_files
from clippipes.storage.local import digest
from clippipes.storage.reader import Location, Reader
from clippipes.storage.store import Storage
from clippipes.storage.versions import unstamped


def stamp_of(storage: Storage, source: Location, version: str | None) -> str:
    """What follows the origin of a row that is made from `source`."""
    return "" if version == unstamped(version) else f"\t{version}\t{_checksum(storage, source)}"


def replaced_among(
    catalog: Catalog, videos: pa.Table, asked: NDArray[np.bool_], done: Index, places: Ints, pool: Pool
) -> list[int]:
    """Those of the `asked` videos whose rows, at their `places`, were made from other bytes."""
    found = np.flatnonzero(asked & (places >= 0))
    versions, origins = videos["file_version"].take(found), done.table["origin"].take(places[found])
    suspects = {
        at: origin.rpartition("\t")[2]
        for at, now, origin in zip(found.tolist(), versions.to_pylist(), origins.to_pylist(), strict=True)
        if now != unstamped(now) and f"\t{now}\t" not in origin
    }
    files = videos.take(pa.array(suspects, pa.int64())).to_batches(1024)
    sources = [location_of(catalog.root, file) for batch in files for file in batch.to_pylist()]
    distinct = list(dict.fromkeys(sources))  # Segments share one.
    found_sums = pool.map(partial(_checksum, catalog.storage), distinct, len(distinct), "Comparing")
    checksums = dict(zip(distinct, found_sums, strict=True))
    return [at for at, source in zip(suspects, sources, strict=True) if checksums[source] != suspects[at]]


def _checksum(storage: Storage, source: Location) -> str:
    def of_file(url: str) -> str:
        return Reader.at(storage, Location(url)).checksum()

    url = source.url
    try:
        if not is_images(source.entry) and not is_compressed_tar(url):
            return open_member(storage, source).checksum()
        if source.file is None:
            return digest([of_file(urls.join(url, name)) for name in list_files(storage, url)])
        return derived_bytes(("checksum", url, source.file), lambda: of_file(url).encode()).decode()
    except BAD_FILE:
        return "missing"
