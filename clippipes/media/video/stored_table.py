"""A frame table as bytes, in version 1: a checksum, JSON, and then its arrays, about 12 bytes a frame.

The stored names are spelled out here, so that renaming a field in the code cannot change the format.
"""

import json
import struct
import zlib
from fractions import Fraction
from functools import partial

import numpy as np

from clippipes.media.video.table import FrameTable, Route, StreamFormat
from clippipes.sampling.hashing import Ints

_HEAD = struct.Struct("<II")  # The checksum of all that follows it, and the length of the JSON.


def pack_table(table: FrameTable, *, small: bool = True) -> bytes:
    """Unless it must be `small`, it takes three times the room and a third of the time, and can be mapped."""
    body, stream = bytearray(), table.format
    array = partial(_pack_array if small else _copy_array, body=body)
    fields = {
        "format": {
            "stream_index": stream.stream_index,
            "codec": stream.codec,
            "extradata": stream.extradata.hex(),
            "codec_tag": stream.codec_tag,
            "coded_width": stream.coded_width,
            "coded_height": stream.coded_height,
            "pixel_format": stream.pixel_format,
            "bits_per_sample": stream.bits_per_sample,
            "colorspace": stream.colorspace,
            "color_range": stream.color_range,
            "reorder_depth": stream.reorder_depth,
        },
        "width": table.width,
        "height": table.height,
        "orientation": table.orientation,
        "time_base": [table.time_base.numerator, table.time_base.denominator],
        "end_pts": table.end_pts,
        "has_audio": table.has_audio,
        "direct": table.direct,
        "packet_offset": array(table.packet_offset),
        "packet_size": array(table.packet_size),
        "packet_checksum": array(table.packet_checksum),
        "frame_pts": array(table.frame_pts),
        "frame_packet": array(table.frame_packet),
        "frame_checksum": array(table.frame_checksum),
        "key_packet": array(table.key_packet),
        "key_frame": array(table.key_frame),
    }
    text = json.dumps(fields, separators=(",", ":"), default=np.generic.item).encode()
    text += b"" if small else b" " * (-len(text) % 8)
    content = len(text).to_bytes(4, "little") + text + body
    return zlib.crc32(content).to_bytes(4, "little") + content


def unpack_table(cell: bytes | memoryview, *, may_lack_checksums: bool = False) -> FrameTable:
    """The table that `pack_table` was given. Raises `ValueError` for anything else."""
    try:
        checksum, length = _HEAD.unpack_from(cell)
        if checksum != zlib.crc32(memoryview(cell)[4:]):
            raise ValueError("its checksum is wrong")
        table = _version_1(
            bytes(cell[_HEAD.size : _HEAD.size + length]), memoryview(cell)[_HEAD.size + length :]
        )
        if not _is_sound(table) or (table.route is Route.HEADER and not may_lack_checksums):
            raise ValueError("its parts disagree")
    except (struct.error, TypeError, KeyError, AttributeError, ArithmeticError, RecursionError) as error:
        raise ValueError(repr(error)) from None
    return table


def _version_1(text: bytes, body: memoryview) -> FrameTable:
    fields = json.loads(text)
    stream = fields["format"]

    def array(name: str) -> Ints:
        return _unpack_array(body, *fields[name])

    # The format has no field for the route, which the checksums tell.
    of_frames, of_packets = array("frame_checksum"), array("packet_checksum")
    return FrameTable(
        route=Route.DECODE if len(of_frames) else Route.PACKETS if len(of_packets) else Route.HEADER,
        format=StreamFormat(
            stream_index=int(stream["stream_index"]),
            codec=str(stream["codec"]),
            extradata=bytes.fromhex(stream["extradata"]),
            codec_tag=str(stream["codec_tag"]),
            coded_width=int(stream["coded_width"]),
            coded_height=int(stream["coded_height"]),
            pixel_format=str(stream["pixel_format"]),
            bits_per_sample=int(stream["bits_per_sample"]),
            colorspace=int(stream["colorspace"]),
            color_range=int(stream["color_range"]),
            reorder_depth=int(stream["reorder_depth"]),
        ),
        width=int(fields["width"]),
        height=int(fields["height"]),
        orientation=int(fields["orientation"]),
        time_base=Fraction(*fields["time_base"]),
        end_pts=int(fields["end_pts"]),
        has_audio=bool(fields["has_audio"]),
        direct=bool(fields["direct"]),
        packet_offset=array("packet_offset"),
        packet_size=array("packet_size"),
        packet_checksum=of_packets,
        frame_pts=array("frame_pts"),
        frame_packet=array("frame_packet"),
        frame_checksum=of_frames,
        key_packet=array("key_packet"),
        key_frame=array("key_frame"),
    )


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


def _copy_array(values: Ints, body: bytearray) -> list[int | None]:
    at = len(body)
    body += values.astype("<i8", copy=False).tobytes()
    return [at, len(values), 8, 0, None]


def _unpack_array(body: memoryview, at: int, count: int, width: int, least: int, first: int | None) -> Ints:
    if (width, least, first) == (8, 0, None):
        return np.require(np.frombuffer(body, "<i8", count, at), np.int64, "A")
    series = np.frombuffer(body, f"<u{width}", count, at).astype(np.int64) + least
    return series if first is None else np.concatenate(([first], series)).cumsum()


def _is_sound(table: FrameTable) -> bool:
    packets, frames = len(table.packet_size), table.num_frames
    return bool(
        len(table.packet_offset) == packets > 0
        and len(table.packet_checksum) == (0 if table.route is Route.HEADER else packets)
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
