"""The sizes and lengths of a catalog's videos, from its index or by opening each file once."""

import hashlib
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from clippipes.errors import BAD_FILE
from clippipes.media.source import open_location
from clippipes.media.video.read import VideoInfo, describe
from clippipes.process import thread_pool
from clippipes.progress import track
from clippipes.sampling.hashing import Ints
from clippipes.storage.derived import derived_bytes

if TYPE_CHECKING:
    from clippipes.sources.videos.catalog import Catalog
    from clippipes.sources.videos.video import Video

UNREADABLE = VideoInfo(num_frames=0, width=0, height=0, fps=0.0, duration=0.0, codec="", has_audio=False)
_COLUMNS = list(vars(UNREADABLE))


def info_of(video: "Video") -> VideoInfo:
    if not video.files:
        return UNREADABLE
    try:
        return describe(open_location(video.origin.storage, video.location, video.path).table)
    except BAD_FILE:
        return UNREADABLE


def measure(catalog: "Catalog") -> pa.Table:
    """The fields of `VideoInfo` for each row."""
    table, index = catalog.examples, getattr(catalog.index, "table", None)
    rows = np.full(len(table), -1) if index is None else table["index_row"].fill_null(-1).to_numpy().copy()
    parts = [] if index is None else [index.select(_COLUMNS)]
    if len(missing := np.flatnonzero(rows < 0)):
        rows[missing] = sum(map(len, parts)) + np.arange(len(missing))
        parts.append(_probed_once(catalog, missing))
    is_empty = table["place"].to_numpy() < 0 if "place" in table.column_names else None
    found = pa.concat_tables(parts).take(pa.array(rows, mask=is_empty))
    return pa.table(
        {name: found[name].fill_null(value) for name, value in vars(UNREADABLE).items()}
    ).combine_chunks()


def extents(frames: Any, fps: Any, start: Any, end: Any, first: Any, stop: Any) -> tuple[Any, Any]:
    """The frames of segments, and their microseconds. A bound is in seconds, in frames, or NaN."""
    first = np.nan_to_num(np.fmax(first, np.ceil(start * fps - 1e-3)))
    count = np.maximum(0, np.fmin(frames, np.fmin(stop, np.ceil(end * fps - 1e-3))) - first)
    return count, 1e6 * count / np.maximum(fps, 1e-9)


def _probed_once(catalog: "Catalog", rows: Ints) -> pa.Table:
    """Where the listing has every file's version, the machine's other ranks and runs get the same result."""
    files = catalog.examples.take(rows)
    files = files.select(
        [
            c
            for c in ("name", "place", "file_size", "file_version", "offset", "entry")
            if c in files.column_names
        ]
    )

    def probe() -> bytes:
        with thread_pool(16, "list") as pool:
            chunks = (catalog.videos(rows[first : first + 256]) for first in range(0, len(rows), 256))
            infos = (vars(info) for videos in chunks for info in pool.map(info_of, videos))
            return _serialized(pa.Table.from_pylist(list(track(infos, "Measuring videos", len(rows)))))

    if "file_version" not in files.column_names or files["file_version"].null_count:
        return pa.ipc.open_stream(probe()).read_all()
    key = ("sizes", catalog.root, hashlib.sha256(_serialized(files)).hexdigest())
    return pa.ipc.open_stream(derived_bytes(key, probe)).read_all()


def _serialized(table: pa.Table) -> bytes:
    with pa.ipc.new_stream(sink := pa.BufferOutputStream(), table.schema) as writer:
        writer.write_table(table)
    return bytes(sink.getvalue())
