"""An AV1 track from an MP4's header with no demuxer, where nothing is edited, reordered or cropped.

Robotics datasets are read two frames at a time, and opening the file with FFmpeg would add a tenth to that.
"""

import struct
from fractions import Fraction

from clippipes.media.video.mp4 import Boxes, children, is_upright, sample_table, within
from clippipes.media.video.table import StreamFormat
from clippipes.media.video.track import Track
from clippipes.sampling.hashing import Ints

_TABLES = {b"stsd", b"stts", b"stss", b"stsc", b"stsz", b"stco", b"co64", b"sdtp"}
_DESCRIPTIONS = {b"av1C", b"colr", b"pasp", b"btrt", b"fiel"}
_ENTRY = struct.Struct(">24xHH46xH2x")
_UNSPECIFIED, _MATRICES = 2, (1, 2, 5, 6, 9)


def plain_av1(moov: memoryview) -> tuple[Track, Ints] | None:
    """The track and its `sample_table`, or None for any other file."""
    if b"av01" not in bytes(moov[:4096]):
        return None
    tracks = [dict(children(box)) for kind, box in children(moov) if kind == b"trak"]
    try:
        kinds = [bytes(within(track, b"mdia")[b"hdlr"][8:12]) for track in tracks]
        [index] = (number for number, kind in enumerate(kinds) if kind != b"soun")
        track, tables = tracks[index], within(tracks[index], b"mdia", b"minf", b"stbl")
        format, samples = _format(index, tables[b"stsd"]), sample_table(tables)
        movie_ticks, ticks = (
            _after_dates(dict(children(moov))[b"mvhd"]),
            _after_dates(within(track, b"mdia")[b"mdhd"]),
        )
        last = samples.item(2, -1)
        is_whole = b"edts" not in track or _edit_length(track) * ticks >= (last + 1) * movie_ticks
        is_plain = (
            kinds[index] == b"vide"
            and tables.keys() <= _TABLES
            and is_upright(moov, _after_dates(track[b"tkhd"]))
        )
    except (KeyError, ValueError, IndexError, struct.error):
        return None
    if (
        not (is_whole and is_plain and last and samples.item(3, 0))
        or (samples[0, 1:] <= samples[0, :-1]).any()
    ):
        return None
    rate = Fraction((samples.shape[1] - 1) * ticks, last)
    return Track(format, Fraction(1, ticks), rate, Fraction(), len(tracks) > 1), samples


def _format(index: int, descriptions: memoryview) -> StreamFormat:
    [(tag, entry)] = children(descriptions[8:])
    width, height, bits = _ENTRY.unpack_from(entry)
    boxes, matrix, color_range = dict(children(entry[_ENTRY.size :])), _UNSPECIFIED, 0
    if b"colr" in boxes:
        kind, matrix, flags = struct.unpack(">4s4xHB", boxes[b"colr"])
        color_range = 1 + (flags >> 7)
        if kind != b"nclx" or matrix not in _MATRICES:
            raise ValueError
    if tag != b"av01" or not boxes.keys() <= _DESCRIPTIONS:
        raise ValueError
    return StreamFormat(
        index, "av1", bytes(boxes[b"av1C"]), "av01", width, height, "", bits, matrix, color_range, 0
    )


def _edit_length(track: Boxes) -> int:
    """That of the one edit, which must play from the start at the normal rate."""
    count, length, start, rate = struct.unpack(">QIiI", within(track, b"edts")[b"elst"])
    if (count, start, rate) != (1, 0, 1 << 16):
        raise ValueError
    return int(length)


def _after_dates(header: memoryview) -> int:
    """The number that follows a header's two dates: its ticks in a second, or its track's number."""
    at = 20 if header[0] else 12
    if (number := int.from_bytes(header[at : at + 4], signed=True)) <= 0:
        raise ValueError
    return number
