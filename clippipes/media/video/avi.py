"""A plain AVI's video chunks, walked or taken from its index, in a fraction of the demuxer's time.

This raises ValueError wherever FFmpeg might read the file in another way.
"""

import struct
from collections.abc import Iterator
from fractions import Fraction

import numpy as np

from clippipes.limits import MAX_VIDEO_PACKETS
from clippipes.media.video.table import StreamFormat
from clippipes.media.video.track import Track
from clippipes.sampling.hashing import Ints
from clippipes.storage.reader import Reader

_MPEG4_TAGS = (b"XVID", b"DX50", b"DIVX", b"FMP4", b"MP4V")
_PREDICTED_TAGS = (*_MPEG4_TAGS, b"H264", b"X264", b"AVC1", b"HEVC", b"H265")
_CHUNK = struct.Struct("<4sI")
_STREAM = struct.Struct("<4s4s12x4I8xI")
_BITMAP = struct.Struct("<4xii2xH4s20x")
_INDEX_ENTRY = np.dtype([("name", "S4"), ("flags", "<u4"), ("offset", "<u4"), ("size", "<u4")])
_UNSPECIFIED = 2
_BLOCK_BYTES = 4 << 20


class Avi:
    """`track` has the header's size, which the stream itself may contradict."""

    def __init__(self, reader: Reader) -> None:
        self._reader, head = reader, bytes(reader.read(0, 24))
        if head[:4] != b"RIFF" or head[8:16] != b"AVI LIST" or head[20:] != b"hdrl":
            raise ValueError
        self._start = 20 + int.from_bytes(head[16:20], "little")
        if self._start > min(reader.size, _BLOCK_BYTES):
            raise ValueError
        lists = (data for name, data in _chunks(bytes(reader.read(24, self._start))) if name == b"LIST")
        streams = [dict(_chunks(data[4:])) for data in lists if data[:4] == b"strl"]
        kinds = [stream.get(b"strh", b"")[:4] for stream in streams]
        [index] = (number for number, kind in enumerate(kinds) if kind != b"auds")
        try:
            kind, handler, scale, rate, start, self._length, sample_size = _STREAM.unpack_from(
                streams[index][b"strh"]
            )
            width, height, bits, tag = _BITMAP.unpack_from(bitmap := streams[index][b"strf"])
        except (KeyError, struct.error):
            raise ValueError from None
        if kind != b"vids" or tag.upper() not in _MPEG4_TAGS or start or sample_size:
            raise ValueError
        if min(scale, rate, width, height) <= 0 or max(scale, rate) >> 31 or self._length > MAX_VIDEO_PACKETS:
            raise ValueError
        if rate >= 1000 * scale:  # FFmpeg takes so fine a tick for a clock, and times the frames otherwise.
            raise ValueError
        self._names = b"%02ddc" % index, b"%02ddb" % index
        self._others = {b"JUNK", b"ix%02d" % index, b"%02dix" % index}.union(
            name % number
            for number in range(len(kinds))
            if number != index
            for name in (b"%02dwb", b"ix%02d", b"%02dix")
        )
        extradata = bitmap[_BITMAP.size :] or streams[index].get(b"strd", b"")
        tag = (handler if handler == b"XVID" else tag).decode()
        format = StreamFormat(
            index, "mpeg4", extradata, tag, width, height, "yuv420p", bits, _UNSPECIFIED, 0, 0
        )
        self.track = Track(format, Fraction(scale, rate), Fraction(rate, scale), Fraction(), len(kinds) > 1)

    def packets(self) -> Iterator[tuple[int, bytes]]:
        """The offset and content of each of the track's chunks. An empty one only passes a frame's time."""
        reader, names, others, unpack = self._reader, self._names, self._others, _CHUNK.unpack_from
        at, end = self._start, reader.size
        sizes: list[int] = []
        block, first, last, index = reader.held_from(0), 0, len(reader.held_from(0)), None
        while at + 8 <= end:
            if at + 12 > last:
                block, first = reader.read(at, min(end, at + _BLOCK_BYTES)), at
                last = first + len(block)
            name, size = unpack(block, at - first)
            at += 8
            if name in names:
                stop = at + size
                data = block[at - first : stop - first] if stop <= last else reader.read(at, min(end, stop))
                if len(data) < size or len(sizes) == self._length:
                    raise ValueError
                sizes.append(size)
                yield at, data.tobytes()
            elif name in (b"LIST", b"RIFF"):  # Those that hold packets are entered.
                size = 4 if bytes(block[at - first :][:4]) in (b"movi", b"rec ", b"AVIX") else size
            elif name == b"idx1":
                index = np.frombuffer(reader.read(at, min(end, at + size)), _INDEX_ENTRY)
            elif name not in others:
                if index is None:
                    raise ValueError
                break  # Padding after the index.
            at += size + (size & 1)
        if len(sizes) != self._length or not (index is None or self._lists(index, sizes)):
            raise ValueError

    def _lists(self, index: np.ndarray, sizes: list[int]) -> bool:
        """Whether the index tells of the same chunks. FFmpeg follows it where the tracks lie far apart."""
        own = index[(index["name"] == self._names[0]) | (index["name"] == self._names[1])]
        offsets = own["offset"][own["size"] > 0]
        return own["size"].tolist() == sizes[: len(own)] and bool((offsets[1:] > offsets[:-1]).all())


def has_one_video(reader: Reader) -> bool:
    """Whether it is an AVI, with a header that is held and has a single video track."""
    head = reader.held_from(0)
    return (
        bytes(head[8:16]) == b"AVI LIST"
        and bytes(head[: 20 + int.from_bytes(head[16:20], "little")]).count(b"vids") == 1
    )


def is_predicted(reader: Reader) -> bool:
    """Whether an AVI begins with one of the usual codecs whose packets must be read to find their frames."""
    return any(map(bytes(reader.held_from(0)[:256]).upper().__contains__, _PREDICTED_TAGS))


def listed_chunks(reader: Reader, stream: int, length: int) -> Ints:
    """Rows of offset, size, time and key flag for a track's chunks that are not empty, from the index alone.

    The index must account for every byte of the media, and for the `length` that the header states.
    """
    at, media = 12, (0, 0)
    for _ in range(16):
        if len(head := bytes(reader.read(at, min(reader.size, at + 12)))) < 12:
            raise ValueError
        name, size = _CHUNK.unpack_from(head)
        if name == b"idx1":
            break
        end = at + 8 + size + (size & 1)
        if (name, head[8:]) == (b"LIST", b"movi"):
            media = at + 12, end
            reader.hold(min(end, reader.size), min(reader.size, end + _BLOCK_BYTES))
        at = end
    index = np.frombuffer(reader.read(at + 8, min(reader.size, at + 8 + size)), _INDEX_ENTRY)
    if name != b"idx1" or not len(index) or not 0 < length <= MAX_VIDEO_PACKETS:
        raise ValueError
    sizes, starts = index["size"].astype(np.int64), index["offset"].astype(np.int64)
    starts += media[0] - starts[0]  # Writers count from the file's start, or from the list's.
    if not np.array_equal(starts + 8 + sizes + (sizes & 1), np.append(starts[1:], media[1])):
        raise ValueError
    own = (index["name"] == b"%02ddc" % stream) | (index["name"] == b"%02ddb" % stream)
    if own.sum() != length or (index["name"].astype("S2") == b"%02d" % stream).sum() != length:
        raise ValueError
    listed = np.array([starts[own] + 8, sizes[own], np.arange(length), index["flags"][own] >> 4 & 1])
    return listed[:, listed[1] > 0]


def _chunks(data: bytes) -> Iterator[tuple[bytes, bytes]]:
    at = 0
    while at + 8 <= len(data):
        name, size = _CHUNK.unpack_from(data, at)
        yield name, data[at + 8 : at + 8 + size]
        at += 8 + size + (size & 1)
