"""The frame table: all that is needed to find and decode any frame of one video."""

from dataclasses import dataclass
from enum import Enum
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from clippipes.sampling.hashing import Ints


class Route(Enum):
    """How a table was made, from the cheapest way to the surest."""

    HEADER = "header"
    """From an MP4's header alone. It has no checksums."""
    PACKETS = "packets"
    """By reading every packet. It has a checksum of each."""
    DECODE = "decode"
    """By decoding everything. It also has a checksum of each frame's pixels."""


@dataclass(frozen=True, slots=True)
class StreamFormat:
    """What a decoder is set up with, so that it needs no container. Every field is a plain scalar."""

    stream_index: int
    codec: str
    extradata: bytes
    codec_tag: str
    coded_width: int
    coded_height: int
    pixel_format: str
    bits_per_sample: int
    colorspace: int
    color_range: int
    reorder_depth: int


class TableMismatch(Exception):
    """The file did not give what its table promised."""


class PacketRun(NamedTuple):
    """Packets [first, last] in decode order, which give `frames` when fed to a fresh decoder."""

    first: int
    last: int
    first_frame: int
    """Frames before this one may come out of the run, but cannot be trusted."""
    frames: list[int]


@dataclass(frozen=True, eq=False)
class FrameTable:
    """Frame i is the i-th frame of a plain start-to-end decode of the best video stream, turned upright."""

    route: Route
    format: StreamFormat
    width: int
    height: int
    """With `width`, the upright size of the first frame."""
    orientation: int
    """How a stored frame is turned upright, in order: bit 0 transposes, bit 1 flips rows, bit 2 columns."""
    time_base: Fraction
    end_pts: int
    """When the last frame stops being shown."""
    has_audio: bool
    direct: bool
    """Whether each packet is the bytes at its offset. If not, offsets are only a guide for the demuxer."""

    # One value a packet, in decode order.
    packet_offset: Ints
    packet_size: Ints
    packet_checksum: Ints

    # One value a frame, in presentation order.
    frame_pts: Ints
    frame_packet: Ints
    frame_checksum: Ints

    # One value for each place where decoding can begin. The first is packet 0 and frame 0.
    key_packet: Ints
    key_frame: Ints

    @property
    def num_frames(self) -> int:
        return len(self.frame_pts)

    @property
    def duration(self) -> Fraction:
        return (self.end_pts - int(self.frame_pts[0])) * self.time_base

    @property
    def nbytes(self) -> int:
        return 2048 + sum(value.nbytes for value in vars(self).values() if isinstance(value, np.ndarray))

    def runs(self, frames: list[int]) -> list[PacketRun]:
        """The fewest packets that decode `frames`, which are sorted and distinct."""
        numbers = np.array(frames, np.int64)
        packets = self.frame_packet[numbers]
        keys = (
            np.minimum(
                self.key_frame.searchsorted(numbers, "right"), self.key_packet.searchsorted(packets, "right")
            )
            - 1
        )
        if self.route is Route.DECODE:  # A frame coded as two fields ends in the next packet.
            packets = np.minimum(packets + 1, len(self.packet_size) - 1)
        runs: list[list[Any]] = []
        for key, packet, frame in sorted(zip(keys.tolist(), packets.tolist(), frames, strict=True)):
            first = self.key_packet.item(key)
            if runs and first <= (run := runs[-1])[1] + 1:
                run[1] = max(run[1], packet)
                run[3].append(frame)
            else:
                runs.append([first, packet, self.key_frame.item(key), [frame]])
        return [PacketRun(*run) for run in runs]
