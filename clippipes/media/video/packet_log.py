"""What is noted of a stream's packets while they are demuxed."""

from __future__ import annotations

import zlib
from array import array
from typing import Any, NamedTuple

import av
import numpy as np
from numpy.typing import NDArray

from clippipes.errors import VideoError
from clippipes.limits import MAX_VIDEO_PACKETS
from clippipes.sampling.hashing import Ints
from clippipes.storage.reader import Reader

NO_PTS = -(1 << 63)


class PacketList(NamedTuple):
    """A value for each packet, in decode order. `direct` is as in `FrameTable`."""

    offset: Ints
    size: Ints
    checksum: Ints = np.zeros(0, np.int64)
    direct: bool = True


class PacketTimes(NamedTuple):
    """What the container says of each packet."""

    pts: Ints
    key: NDArray[np.bool_]
    discard: NDArray[np.bool_]


def changes_format(packet: av.Packet[Any]) -> bool:
    """Whether the decoder needs something that travels beside the packet's bytes."""
    return packet.is_keyframe and (packet.has_sidedata("new_extradata") or packet.has_sidedata("palette"))


class PacketLog:
    """The packets seen so far, and whether the first `checked` of them lie in the file as they are."""

    def __init__(self, reader: Reader, checked: int) -> None:
        self._name, self._file, self._checked = reader.name, reader.open(), checked
        self._offset, self._size, self._checksum, self.pts = (array("q") for _ in range(4))
        self.key, self._discard = bytearray(), bytearray()
        self._direct, self._skip = True, 0

    def add(self, packet: av.Packet[Any]) -> None:
        if len(self.pts) == MAX_VIDEO_PACKETS:
            raise VideoError(f"{self._name}: past the limit of {MAX_VIDEO_PACKETS:,} frames")
        position, pts, data = packet.pos, packet.pts, memoryview(packet)
        if position is None or changes_format(packet):
            self._direct = False
        elif self._direct and len(self.pts) < self._checked:
            self._file.seek(position)  # Matroska's position is that of a short block header.
            found = self._file.read(len(data) + 16).find(data)
            self._direct = found >= 0 and (found == self._skip or not self.pts)
            self._skip = found
        self._offset.append(-1 if position is None else position)
        self._size.append(len(data))
        self._checksum.append(zlib.crc32(data))
        self.pts.append(NO_PTS if pts is None else pts)
        self.key.append(packet.is_keyframe)
        self._discard.append(packet.is_discard)

    def packets(self) -> PacketList:
        return PacketList(
            np.array(self._offset) + (self._skip if self._direct else 0),
            np.array(self._size),
            np.array(self._checksum),
            self._direct,
        )

    def times(self) -> PacketTimes:
        return PacketTimes(np.array(self.pts), np.array(self.key, bool), np.array(self._discard, bool))
