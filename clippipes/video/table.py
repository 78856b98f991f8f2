"""The frame table: all that is needed to find and decode any frame of one video."""

from dataclasses import dataclass, fields
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from clippipes.sampling.hashing import Ints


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


class Run(NamedTuple):
    """Packets [first, last] in decode order, which give `frames` when fed to a fresh decoder."""

    first: int
    last: int
    first_frame: int
    """Frames before this one may come out of the run, but cannot be trusted."""
    frames: list[int]


@dataclass(frozen=True, eq=False)
class FrameTable:
    """Frame i is the i-th frame of a plain start-to-end decode of the best video stream, turned upright."""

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
    """Empty in a table made from an MP4 header alone."""

    # One value a frame, in presentation order.
    frame_pts: Ints
    frame_packet: Ints
    frame_checksum: Ints
    """Of the pixels. Empty unless the packets were untrustworthy and the table was made by decoding."""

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
        values = (getattr(self, field.name) for field in fields(self))
        return 2048 + sum(value.nbytes for value in values if isinstance(value, np.ndarray))

    def runs(self, frames: list[int]) -> list[Run]:
        """The fewest packets that decode `frames`, which are sorted and distinct."""
        packets = self.frame_packet[frames]
        keys = np.minimum(
            np.searchsorted(self.key_frame, frames, "right"),
            np.searchsorted(self.key_packet, packets, "right"),
        )
        if len(self.frame_checksum):  # A frame coded as two fields ends in the next packet.
            packets = np.minimum(packets + 1, len(self.packet_size) - 1)
        runs: list[Run] = []
        for key, packet, frame in sorted(zip((keys - 1).tolist(), packets.tolist(), frames, strict=True)):
            first = int(self.key_packet[key])
            if runs and first <= runs[-1].last + 1:
                runs[-1].frames.append(frame)
                runs[-1] = runs[-1]._replace(last=max(runs[-1].last, packet))
            else:
                runs.append(Run(first, packet, int(self.key_frame[key]), [frame]))
        return runs
