"""What a container says of its video track, and the frame table that this and a scan's findings make."""

from __future__ import annotations

from fractions import Fraction
from statistics import median_low
from typing import NamedTuple

import av
import numpy as np

from clippipes.media.pixels import orientation_of
from clippipes.media.video.packet_log import NO_PTS, PacketList
from clippipes.media.video.table import FrameTable, Route, StreamFormat
from clippipes.sampling.hashing import Ints

_RAW_STREAMS = ("h264", "hevc", "m4v", "mpegvideo", "obu")
_FINEST_TICKS = 90_000
_NONE = np.zeros(0, np.int64)


class Shape(NamedTuple):
    """The first frame's stored size, and how it is turned upright."""

    width: int
    height: int
    orientation: int

    @classmethod
    def of(cls, frame: av.VideoFrame) -> Shape:
        return cls(frame.width, frame.height, orientation_of(frame))


class Track(NamedTuple):
    format: StreamFormat
    time_base: Fraction | None
    """None where the container keeps no time."""
    rate: Fraction
    start_seconds: Fraction
    has_audio: bool
    has_slots: bool = False
    """Whether its times are slots in the order of storage, which the frames fill in the order of display."""

    @classmethod
    def of(cls, stream: av.VideoStream, format: StreamFormat) -> Track:
        # A raw stream's "average" rate is the demuxer's default of 25.
        is_raw, unit = stream.container.format.name in _RAW_STREAMS, stream.time_base
        rate = (is_raw and stream.codec_context.framerate) or stream.average_rate or stream.guessed_rate or 25
        return cls(
            format,
            None if is_raw or unit is None else Fraction(unit.numerator, unit.denominator),
            Fraction(rate),
            Fraction((stream.start_time or 0) * (unit or 0)),
            bool(stream.container.streams.audio),
            stream.container.format.name == "avi" and format.codec in ("h264", "hevc"),
        )

    def table(
        self,
        first: Shape,
        packets: PacketList,
        frame_packets: Ints,
        pts: Ints,
        key_packets: Ints,
        key_frames: Ints,
    ) -> FrameTable:
        """`frame_packets` and `pts` have a value for each frame."""
        pts, time_base = self._times(pts)
        width, height = (first.height, first.width) if first.orientation & 1 else (first.width, first.height)
        usable = (key_packets > 0) & (key_frames == np.maximum.accumulate(key_frames))
        gaps = (pts[1:][-15:] - pts[:-1][-15:]).tolist()
        last = median_low(gaps) if gaps else round(1 / (self.rate * time_base))
        return FrameTable(
            route=Route.PACKETS if len(packets.checksum) else Route.HEADER,
            format=self.format,
            width=width,
            height=height,
            orientation=first.orientation,
            time_base=time_base,
            end_pts=int(pts[-1]) + max(1, last),
            has_audio=self.has_audio,
            direct=packets.direct,
            packet_offset=packets.offset,
            packet_size=packets.size,
            packet_checksum=packets.checksum,
            frame_pts=pts,
            frame_packet=frame_packets,
            frame_checksum=_NONE,
            key_packet=np.concatenate(([0], key_packets[usable])),
            key_frame=np.concatenate(([0], key_frames[usable])),
        )

    def _times(self, pts: Ints) -> tuple[Ints, Fraction]:
        """The frames' timestamps and their unit. Unsound ones give way to the rate, from the start."""
        if self.time_base is not None and pts[0] != NO_PTS and (pts[1:] > pts[:-1]).all():
            return pts, self.time_base
        if self.time_base is not None and self.has_slots and (slots := np.sort(pts))[0] != NO_PTS:
            gaps = np.diff(slots)
            if 0 < gaps.min() < gaps.max():  # Frames were dropped, which the rate would hide.
                return slots - slots[0] + round(self.start_seconds / self.time_base), self.time_base
        period = 1 / self.rate
        ticks = period.denominator * -(-_FINEST_TICKS // period.denominator)
        return round(self.start_seconds * ticks) + int(period * ticks) * np.arange(len(pts)), Fraction(
            1, ticks
        )
