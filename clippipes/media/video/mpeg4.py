"""Which packets of an MPEG-4 Part 2 stream (Xvid, DivX) hold a frame, from their picture headers.

AVI has no place for reordered frames, so encoders pack a B-frame into the packet of the picture that it
waits for, and keep the count with a placeholder. They also write uncoded pictures and one-byte packets, which
give no frame. This follows what FFmpeg's decoder does with each, and raises ValueError at anything else.
"""

import re
import zlib
from typing import NamedTuple

from clippipes.media.video.bits import Bits

_START, _PICTURE = b"\0\0\1", b"\0\0\1\xb6"
_USER_DATA, _GROUP = 0xB2, 0xB3
_I, _B = 0, 2
_PACKED = re.compile(rb"DivX\d+(?:b|Build)\d+p")


class Picture(NamedTuple):
    """Bytes that a decoder can take as one packet."""

    packet: int
    start: int
    size: int
    checksum: int
    decoded_at: int
    """The packet at which a plain decode reaches it, and whose time and key flag it gets."""


class Pictures:
    """Follows a stream's packets from the first."""

    def __init__(self, extradata: bytes, first: bytes) -> None:
        own = [unit for unit in _units(first[: first.index(_PICTURE)]) if unit[0] != _GROUP]
        units = list(dict.fromkeys(_units(extradata) + own))
        self.header = b"".join(_START + unit for unit in units)
        """With the encoder's name, by which a decoder picks its transform and its workarounds."""
        self._known = set(units)
        [layer] = {unit.rstrip(b"\0") for unit in units if unit[0] >> 4 == 2}
        self._ticks, self._may_reorder = _read_layer(Bits(layer[1:] + bytes(8)))
        self._tick_bits = max(1, (self._ticks - 1).bit_length())
        self._markers = 4 << self._tick_bits | 2
        names = b" ".join(unit for unit in units if unit[0] == _USER_DATA)
        self._is_packed, self._may_pad = bool(_PACKED.search(names)), b"DivX" in names or b"XviD" in names
        self.pictures: list[Picture] = []
        self.intra: set[int] = set()
        self._shown: list[int] = []
        self._waiting: tuple[int, int, bytes] | None = None
        self._packets = self._references = self._second = self._earlier_second = self._time = (
            self._earlier
        ) = 0
        self._ends_uncoded = False

    def add(self, data: bytes) -> None:
        number, waiting, self._waiting = self._packets, self._waiting, None
        self._packets += 1
        if waiting:
            self._decode(*waiting, number)
        if len(data) == 1 and self._may_pad:
            return
        at = data.index(_PICTURE)
        second = data.find(_PICTURE, at + 4) if self._is_packed else -1
        if waiting:
            kind, _, _, is_coded = self._read_picture(data, at)
            if at or second >= 0 or (kind == _B) != is_coded or kind == _I or (is_coded and len(data) < 8):
                raise ValueError
            self._waiting = (number, 0, data) if is_coded else None
        elif second < 0:
            self._decode(number, 0, data, number)
        else:
            self._decode(number, 0, data[:second], number)
            if (
                self._ends_uncoded
                or len(data) - second < 8
                or data[second + 4] >> 6 != _B
                or data.count(_PICTURE) > 2
            ):
                raise ValueError
            self._waiting = number, second, data[second:]

    def shown(self) -> list[int]:
        """The pictures that are frames, in display order. A B-frame that is still waiting is never shown."""
        if self._ends_uncoded:  # Some versions of the decoder then repeat the last frame.
            raise ValueError
        return self._shown

    def _decode(self, packet: int, start: int, data: bytes, decoded_at: int) -> None:
        if at := data.index(_PICTURE):
            self._read_headers(data[:at])
        kind, seconds, ticks, is_coded = self._read_picture(data, at)
        if not self.pictures and (kind != _I or not is_coded):
            raise ValueError
        if kind == _B:
            # The decoder drops one that does not lie between its two references.
            time = (self._earlier_second + seconds) * self._ticks + ticks
            between = self._earlier < time < self._time < self._earlier + (1 << 16)
            if not (between and is_coded and self._may_reorder and self._references > 1):
                raise ValueError
            self._shown.insert(-1, len(self.pictures))
        else:
            self._earlier_second, self._second = self._second, self._second + seconds
            self._earlier, self._time = self._time, self._second * self._ticks + ticks
            self._references += is_coded
            if is_coded:
                self._shown.append(len(self.pictures))
            if kind == _I:
                self.intra.add(len(self.pictures))
        self._ends_uncoded = not is_coded
        self.pictures.append(Picture(packet, start, len(data), zlib.crc32(data), decoded_at))

    def _read_headers(self, data: bytes) -> None:
        for unit in _units(data):
            if unit[0] == _GROUP:
                bits = Bits(unit[1:4])
                self._second = 60 * (60 * bits.take(5) + bits.take(6)) + bits.take(7) % 64
            elif unit not in self._known:
                raise ValueError

    def _read_picture(self, data: bytes, at: int) -> tuple[int, int, int, bool]:
        """Its kind, the whole seconds since the last reference, its ticks, and whether it is coded."""
        bits = int.from_bytes(data[at + 4 : at + 12].ljust(8, b"\0"))
        left = (~bits & (1 << 62) - 1).bit_length()  # Each second is a 1, and a 0 ends them.
        rest = bits >> left - self._tick_bits - 4
        if rest & self._markers != self._markers:
            raise ValueError
        return bits >> 62, 62 - left, rest >> 2 & (1 << self._tick_bits) - 1, bool(rest & 1)


def _units(data: bytes) -> list[bytes]:
    return [unit for unit in data.split(_START)[1:] if unit]


def _read_layer(bits: Bits) -> tuple[int, bool]:
    """The ticks in a second, and whether B-frames are declared. The layer must be plain and progressive."""
    is_studio, may_reorder = bits.take(9) & 255 in (14, 15), False
    bits.take(7 * bits.take(1))
    bits.take(16 * (bits.take(4) == 15))
    if bits.take(1):
        may_reorder = not bits.take(3) & 1
        bits.take(79 * bits.take(1))
    shape, ticks = bits.take(3) >> 1, bits.take(17) >> 1
    bits.take(max(1, (ticks - 1).bit_length()) * bits.take(1))
    if is_studio or shape or not ticks or bits.take(30) & 1:
        raise ValueError
    return ticks, may_reorder
