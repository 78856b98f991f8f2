"""The rows of an index, and a frame table as the bytes of one cell."""

import json
import struct
import zlib
from dataclasses import asdict, fields
from fractions import Fraction
from typing import Any, get_type_hints

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from clippipes.catalog.rows import strings
from clippipes.sampling.hashing import Ints
from clippipes.storage import urls
from clippipes.storage.local import digest
from clippipes.video.read import describe
from clippipes.video.table import FrameTable, StreamFormat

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

_HEAD = struct.Struct("<II")  # The checksum of all that follows it, and the length of the JSON.
_FORMAT_TYPES, _TABLE_TYPES = get_type_hints(StreamFormat), get_type_hints(FrameTable)


def index_name(name: str) -> str:
    """A file outside the dataset's root is known by a hash, so that an index tells no location or secret."""
    return digest(urls.redact(name)) if urls.is_absolute(name) else name


def index_names(files: pa.Table) -> pa.Array:
    """What an index calls each row of a catalog or file table."""
    names = files["name"].combine_chunks()
    if pc.any(pc.or_(pc.starts_with(names, "/"), pc.match_substring(names, "://"))).as_py():
        names = strings(list(map(index_name, names.to_pylist())))
    return with_entries(files, names)


def with_entries(files: pa.Table, names: pa.Array) -> pa.Array:
    """`names` made distinct for distinct videos: rows of an HDF5 dataset may share one."""
    if "entry" in files.column_names and files["entry"].null_count < len(names):
        names = pc.binary_join_element_wise(names, files["entry"].combine_chunks(), "#", null_handling="skip")
    return names


def table_columns(table: FrameTable) -> Row:
    """The columns that describe a readable video."""
    return asdict(describe(table)) | {"frame_table": pack_table(table)}


def pack_table(table: FrameTable) -> bytes:
    """JSON for the fields, and then the bytes of its arrays, about 12 for each frame."""
    body = bytearray()

    def stored(value: Any) -> Any:
        if isinstance(value, StreamFormat | FrameTable):
            return {field.name: stored(getattr(value, field.name)) for field in fields(value)}
        if isinstance(value, np.ndarray):
            return _pack_array(value, body)
        if isinstance(value, Fraction):
            return [value.numerator, value.denominator]
        if isinstance(value, bytes):
            return value.hex()
        return value.item() if isinstance(value, np.generic) else value

    text = json.dumps(stored(table), separators=(",", ":")).encode()
    content = len(text).to_bytes(4, "little") + text + body
    return zlib.crc32(content).to_bytes(4, "little") + content


def unpack_table(cell: bytes) -> FrameTable:
    """The table that `pack_table` was given. Raises `ValueError` for anything else."""

    def restored(value: Any, kind: Any) -> Any:
        if kind in (int, bool, str, float):
            return kind(value)
        if kind in (StreamFormat, FrameTable):
            types = _FORMAT_TYPES if kind is StreamFormat else _TABLE_TYPES
            return kind(**{name: restored(item, types[name]) for name, item in value.items()})
        if kind == Ints:
            return _unpack_array(body, *value)
        return Fraction(*value) if kind is Fraction else bytes.fromhex(value) if kind is bytes else value

    try:
        checksum, length = _HEAD.unpack_from(cell)
        if checksum != zlib.crc32(memoryview(cell)[4:]):
            raise ValueError("its checksum is wrong")
        body = memoryview(cell)[_HEAD.size + length :]
        table: FrameTable = restored(json.loads(cell[_HEAD.size : _HEAD.size + length]), FrameTable)
        if not _is_sound(table):
            raise ValueError("its parts disagree")
    except (struct.error, TypeError, KeyError, AttributeError, ArithmeticError, RecursionError) as error:
        raise ValueError(repr(error)) from None
    return table


def _pack_array(values: Ints, body: bytearray) -> list[int | None]:
    """Append the values, or their differences if those are narrower, less the least of them."""
    choices: list[tuple[Ints, int | None]] = [(values, None)]
    if len(values) > 1:
        choices.append((np.diff(values), int(values[0])))
    series, first = min(choices, key=lambda choice: int(np.ptp(choice[0])) if len(values) else 0)
    least = int(series.min()) if len(series) else 0
    series = (series - least).astype(np.uint64)
    width, at = np.min_scalar_type(series.max(initial=0)).itemsize, len(body)
    body += series.astype(f"<u{width}").tobytes()
    return [at, len(series), width, least, first]


def _unpack_array(body: memoryview, at: int, count: int, width: int, least: int, first: int | None) -> Ints:
    series = np.frombuffer(body, f"<u{width}", count, at).astype(np.int64) + least
    return series if first is None else np.concatenate(([first], series)).cumsum()


def _is_sound(table: FrameTable) -> bool:
    packets, frames = len(table.packet_size), table.num_frames
    return bool(
        len(table.packet_offset) == len(table.packet_checksum) == packets > 0
        and len(table.frame_packet) == frames > 0
        and len(table.frame_checksum) in (0, frames)
        and len(table.key_packet) == len(table.key_frame) > 0
        and table.key_packet[0] == table.key_frame[0] == 0
        and 0 <= table.frame_packet.min() <= table.frame_packet.max() < packets
        and 0 <= table.key_packet.min() <= table.key_packet.max() < packets
        and table.packet_size.min() > 0
        and table.packet_offset.min() >= (0 if table.direct else -1)
        and min(table.width, table.height, table.time_base.numerator) > 0
        and table.end_pts > table.frame_pts[-1]
    )
