"""Make a frame table by the cheapest route that can be trusted.

1. From an MP4's header and first frame.
2. By reading every packet, where each gives one frame and the timestamps are sound.
3. By decoding everything and keeping a checksum of each frame, which any later decode must match.
"""

from __future__ import annotations

import zlib
from array import array
from dataclasses import dataclass, field, replace
from fractions import Fraction
from itertools import chain
from typing import Any

import av
import numpy as np

from clippipes.errors import VideoError
from clippipes.limits import MAX_VIDEO_PACKETS
from clippipes.storage.reader import Reader
from clippipes.video.bitstream import PacketCheck, is_clean_start
from clippipes.video.container import demux, open_container, video_stream
from clippipes.video.decoder import bare_packet, describe_stream, new_decoder
from clippipes.video.layout import inspect_layout, truncated
from clippipes.video.pixels import orientation_of, pixel_checksum
from clippipes.video.table import FrameTable, Ints, StreamFormat

_NO_PTS = -(1 << 63)
_TIMED_CONTAINERS = ("mov", "matroska", "mpegts", "flv", "ivf")
_ONE_FRAME_A_PACKET = ("h264", "hevc", "vp8", "vp9", "av1")
_FINEST_TICKS = 90_000
_NONE = np.zeros(0, np.int64)


def quick_table(reader: Reader) -> FrameTable:
    """The table for training, which reads as little as it can."""
    table = _from_packets(reader, header_only=True) if inspect_layout(reader) else None
    return table or full_table(reader)


def full_table(reader: Reader) -> FrameTable:
    """The table for an index, with a checksum of every packet."""
    inspect_layout(reader)
    if reader.remote and reader.size <= 16 << 20:  # It may be read more than once.
        reader.hold(0, reader.size)
    reader.stats["scans"] += 1
    return _from_packets(reader, header_only=False) or decoded_table(reader)


def decoded_table(reader: Reader, *, strict: bool = False) -> FrameTable:
    """The table from a start-to-end decode. `strict` also refuses damage that the decoder conceals."""
    with open_container(reader) as (container, _):
        stream = video_stream(container, reader.name)
        format = describe_stream(stream)
        log, first = _PacketLog(reader, checked=MAX_VIDEO_PACKETS), None
        decoder, tags, checksums, keys = new_decoder(format), array("q"), array("q"), array("q")
        for packet in chain(demux(container, stream), [None]):
            if packet is not None:
                log.add(packet, memoryview(packet))
                packet.pts, packet.dts = len(log.pts) - 1, None
            try:
                first = first or next(iter(stream.codec_context.decode(packet)), None)
                frames = decoder.decode(packet)
            except av.InvalidDataError:
                if tags:
                    raise VideoError(f"{reader.name}: damaged after frame {len(tags) - 1}") from None
                continue  # A stream that was cut between keyframes.
            for frame in frames:
                if strict and frame.is_corrupt:
                    raise VideoError(f"{reader.name}: damaged at frame {len(tags)}")
                tag = len(log.pts) - 1 if frame.pts is None else frame.pts
                if log.key[tag] and tag > (tags[keys[-1]] if keys else 0):
                    keys.append(len(tags))
                tags.append(tag)
                checksums.append(pixel_checksum(frame))
        if first is None or not tags:
            raise VideoError(f"{reader.name}: no frame could be decoded")
        reader.stats["frames_decoded"] += len(tags)
        packets, key_frames = np.array(tags), np.array(keys, np.int64)
        pts, time_base = np.array(log.pts)[packets], stream.time_base
        if time_base is None or pts.min() == _NO_PTS or (np.diff(pts) <= 0).any():
            pts, time_base = _even_times(stream, len(pts))
        table = log.table(stream, format, first, pts, time_base, packets, packets[key_frames], key_frames)
        return replace(table, frame_checksum=np.array(checksums))


def _from_packets(reader: Reader, *, header_only: bool) -> FrameTable | None:
    """The table that the packets' timestamps imply, or None at any sign that a decode would differ."""
    with open_container(reader, header_only=header_only) as (container, feed):
        best = None
        if header_only and len(container.streams.video) > 1:
            with open_container(reader) as (probed, _):  # FFmpeg's choice depends on its trial decoding.
                best = video_stream(probed, reader.name).index
        stream = video_stream(container, reader.name, best)
        format = describe_stream(stream)
        if not _may_be_trusted(container.format.name, stream, format):
            return None
        log, check, first = _PacketLog(reader, checked=32), PacketCheck(format), None
        for packet in demux(container, stream):
            data = memoryview(packet)
            if packet.is_corrupt or not (feed.blank or check.passes(data, packet.is_keyframe)):
                return None
            if first is None:
                first = _first_frame(stream, packet)
                if first is None or (header_only and check.unlisted):
                    return None
                feed.blank = header_only  # The rest of the timestamps come from the header.
            if packet.is_keyframe and not header_only:
                packet.is_keyframe = is_clean_start(format, data)
            log.add(packet, None if header_only else data)
        if first is None or stream.time_base is None or log.changes_format:
            return None
        if header_only and (end := max(map(int.__add__, log.offset, log.size))) > reader.size:
            raise truncated(reader, end)
        if format.codec in ("h264", "hevc", "mpeg4") and min(log.size) <= 8:  # Too small to hold a picture.
            return None
        format = replace(format, reorder_depth=stream.codec_context.reorder_depth)
        pts, shown = np.array(log.pts), ~np.array(log.discard, bool)
        order = np.argsort(pts, kind="stable")
        counts = np.array(check.counts) if len(check.counts) == len(pts) else None
        if not _timestamps_are_sound(pts, order, shown, counts, format.reorder_depth):
            return None
        packets, keys = order[shown[order]], np.flatnonzero(log.key)
        key_frames = np.searchsorted(pts[packets], pts[keys])
        return log.table(stream, format, first, pts[packets], stream.time_base, packets, keys, key_frames)


def _rate(stream: av.VideoStream) -> Fraction:
    return Fraction(stream.average_rate or stream.guessed_rate or 25)


def _even_times(stream: av.VideoStream, count: int) -> tuple[Ints, Fraction]:
    """Timestamps at the stream's rate, and their unit. They begin when it does, so sound stays in step."""
    period, start = 1 / _rate(stream), (stream.start_time or 0) * (stream.time_base or 0)
    ticks = period.denominator * -(-_FINEST_TICKS // period.denominator)
    return round(start * ticks) + int(period * ticks) * np.arange(count), Fraction(1, ticks)


def _may_be_trusted(container: str, stream: av.VideoStream, format: StreamFormat) -> bool:
    # Other MPEG-4 encoders pack B-frames, skip frames, or name their own IDCT in the first packet only.
    plain_mpeg4 = format.codec == "mpeg4" and b"Lavc" in format.extradata
    known = format.codec in _ONE_FRAME_A_PACKET or plain_mpeg4 or stream.codec_context.codec.intra_only
    return known and container.split(",")[0] in _TIMED_CONTAINERS


def _first_frame(stream: av.VideoStream, packet: av.Packet[Any]) -> av.VideoFrame | None:
    """The first packet's frame, unless it shows a stream that is cut, coded as fields, or 4:4:4 H.264.

    The decoder reads old 4:4:4 files rightly only if it has seen the encoder's name in the first packet.
    """
    context = stream.codec_context
    context.thread_count = 1
    context.reorder_depth = 0  # Learn the bitstream's own depth, not the container's guess.
    context.options = {key: value for key, value in context.options.items() if key == "max_pixels"}
    try:
        frames = context.decode(bare_packet(memoryview(packet))) + context.decode(None)
    except av.FFmpegError:
        return None
    if len(frames) != 1 or frames[0].interlaced_frame or not packet.is_keyframe:
        return None
    return None if context.name == "h264" and "42" not in frames[0].format.name else frames[0]


def _timestamps_are_sound(
    pts: Ints, order: Ints, shown: Any, counts: Ints | None, reorder_depth: int
) -> bool:
    """Whether sorting by timestamp gives the order in which the decoder shows the frames.

    `counts`, where every packet was read, is that order in the stream's own words.
    """
    visible = np.flatnonzero(shown[order])
    if pts.min() == _NO_PTS or (np.diff(pts[order]) == 0).any() or not len(visible):
        return False
    if visible[-1] - visible[0] + 1 != len(visible):  # An edit list that cuts out the middle.
        return False
    if pts[order[visible[0]]] < pts[0]:  # Cut at an open GOP: these frames lack their references.
        return False
    depth = int((order - np.arange(len(order))).max())
    if counts is not None:
        return depth <= reorder_depth and bool((np.diff(counts[order]) > 0).all())
    # A stream that may reorder, with timestamps that never do, was remuxed from a container without them.
    return depth <= reorder_depth and (depth > 0 or reorder_depth == 0)


@dataclass
class _PacketLog:
    """The packets seen so far, and whether the first `checked` of them lie in the file as they are."""

    reader: Reader
    checked: int
    offset: array[int] = field(default_factory=lambda: array("q"))
    size: array[int] = field(default_factory=lambda: array("q"))
    checksum: array[int] = field(default_factory=lambda: array("q"))
    pts: array[int] = field(default_factory=lambda: array("q"))
    key: bytearray = field(default_factory=bytearray)
    discard: bytearray = field(default_factory=bytearray)
    direct: bool = True
    changes_format: bool = False

    def __post_init__(self) -> None:
        self._file, self._skip = self.reader.open(), 0

    def add(self, packet: av.Packet[Any], data: memoryview | None) -> None:
        if len(self.pts) == MAX_VIDEO_PACKETS:
            raise VideoError(f"{self.reader.name}: past the limit of {MAX_VIDEO_PACKETS:,} frames")
        position, pts = packet.pos, packet.pts
        if packet.is_keyframe and (packet.has_sidedata("new_extradata") or packet.has_sidedata("palette")):
            self.changes_format, self.direct = True, False
        if position is None:
            self.direct = False
        if data is not None:
            self.checksum.append(zlib.crc32(data))
            if self.direct and position is not None and len(self.pts) < self.checked:
                self._file.seek(position)  # Matroska's position is that of a short block header.
                found = self._file.read(len(data) + 16).find(data)
                self.direct = found >= 0 and (found == self._skip or not self.pts)
                self._skip = max(found, 0)
        self.offset.append(-1 if position is None else position)
        self.size.append(packet.size)
        self.pts.append(_NO_PTS if pts is None else pts)
        self.key.append(packet.is_keyframe)
        self.discard.append(packet.is_discard)

    def table(
        self,
        stream: av.VideoStream,
        format: StreamFormat,
        first: av.VideoFrame,
        pts: Ints,
        time_base: Fraction,
        packets: Ints,
        key_packets: Ints,
        key_frames: Ints,
    ) -> FrameTable:
        orientation = orientation_of(first)
        width, height = (first.height, first.width) if orientation & 1 else (first.width, first.height)
        usable = (key_packets > 0) & (key_frames == np.maximum.accumulate(key_frames))
        last = int(np.median(np.diff(pts[-16:]))) if len(pts) > 1 else round(1 / (_rate(stream) * time_base))
        return FrameTable(
            format=format,
            width=width,
            height=height,
            orientation=orientation,
            time_base=Fraction(time_base.numerator, time_base.denominator),
            end_pts=int(pts[-1]) + max(1, last),
            has_audio=bool(stream.container.streams.audio),
            direct=self.direct,
            packet_offset=np.array(self.offset) + (self._skip if self.direct else 0),
            packet_size=np.array(self.size),
            packet_checksum=np.array(self.checksum, np.int64),
            frame_pts=pts,
            frame_packet=packets,
            frame_checksum=_NONE,
            key_packet=np.append(0, key_packets[usable]),
            key_frame=np.append(0, key_frames[usable]),
        )
