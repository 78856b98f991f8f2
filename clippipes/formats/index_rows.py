"""The rows of an index, in version 1."""

import re
from collections import Counter
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from clippipes.containers.images import NUMBERS
from clippipes.media.video.read import describe
from clippipes.media.video.stored_table import pack_table
from clippipes.media.video.table import FrameTable
from clippipes.storage import urls
from clippipes.storage.local import digest

SCHEMA = pa.schema(
    {
        "name": pa.string(),  # See `index_names`.
        "origin": pa.string(),  # A hash of what the row was made from, by which a job knows that it is done.
        "size": pa.int64(),
        "checksum": pa.string(),  # Of all the video's bytes.
        "error": pa.string(),  # Why it is unreadable. Then it has no frame table.
        # The file that holds the video: the video itself, or its archive.
        "file_size": pa.int64(),
        "file_version": pa.string(),
        # Only for an archive's member: what a scan of the archive would give.
        "file": pa.string(),
        "member": pa.string(),
        "position": pa.int64(),
        "offset": pa.int64(),
        "entry": pa.string(),
        "sidecar": pa.string(),
        # `VideoInfo`, for other tools to read.
        "num_frames": pa.int64(),
        "width": pa.int64(),
        "height": pa.int64(),
        "fps": pa.float64(),
        "duration": pa.float64(),
        "codec": pa.string(),
        "has_audio": pa.bool_(),
        "frame_table": pa.binary(),
    }
)

Row = dict[str, Any]

# What is left out of a name before it is hashed, so that a renewed signature finds the same row. These are a
# part of the format, and are not what masks a URL that is shown.
_USER = re.compile(r"(?:(?<=://)[^/\s@]*:|(?<=http://)|(?<=https://))[^/\s?]*@")
_SECRET = re.compile(
    r"([?&][\w.-]*(?:sig|token|key|secret|credential|password|auth)[\w.-]*=)[^&\s'\"]+", re.I
)


def index_name(name: str) -> str:
    """A file outside the dataset's root is known by a hash, so that an index tells no location or secret."""
    return digest(_SECRET.sub(r"\1***", _USER.sub("", name))) if urls.is_absolute(name) else name


def index_names(files: pa.Table) -> pa.Array:
    """What an index calls each row of a catalog or file table."""
    names = files["name"].combine_chunks()
    if pc.any(pc.or_(pc.starts_with(names, "/"), pc.match_substring(names, "://"))).as_py():
        whole = names.to_pylist()
        stored = list(map(index_name, whole))
        uses = Counter(name for name, _ in set(zip(stored, whole, strict=True)))
        # Files that differ only in such a part, as in `get?key=NAME`, are known by the hash of all of it.
        names = pa.array(
            [a if uses[a] == 1 else digest(b) for a, b in zip(stored, whole, strict=True)], pa.string()
        )
    return with_entries(files, names)


def with_entries(files: pa.Table, names: pa.Array) -> pa.Array:
    """`names` made distinct for distinct videos: rows of an HDF5 dataset may share one."""
    if "entry" in files.column_names and files["entry"].null_count < len(names):
        entries = pc.replace_substring_regex(files["entry"].combine_chunks(), NUMBERS, "")
        names = pc.binary_join_element_wise(names, entries, "#", null_handling="skip")
    return names


def table_columns(table: FrameTable) -> Row:
    """The columns that describe a readable video."""
    info = describe(table)
    return {
        "num_frames": info.num_frames,
        "width": info.width,
        "height": info.height,
        "fps": info.fps,
        "duration": info.duration,
        "codec": info.codec,
        "has_audio": info.has_audio,
        "frame_table": pack_table(table),
    }
