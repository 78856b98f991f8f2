"""Which packets of an MPEG-4 Part 2 stream (Xvid, DivX) hold a frame, from their picture headers.

AVI has no place for reordered frames, so encoders pack a B-frame into the packet of the picture that it
waits for, and keep the count with a placeholder. They also write uncoded pictures and one-byte packets, which
give no frame. This follows what FFmpeg's decoder does with each, and raises ValueError at anything else.
"""

import re
from collections.abc import Container, Iterable, Iterator
from itertools import chain
from typing import NamedTuple
from zlib import crc32

import numpy as np

from clippipes.media.video.bits import Bits
from clippipes.media.video.packet_log import PacketList
from clippipes.sampling.hashing import Ints

_START, _PICTURE = b"\0\0\1", b"\0\0\1\xb6"
_USER_DATA, _GROUP = 0xB2, 0xB3
_I, _B = 0, 2
_SIMPLE_TYPES, _STUDIO_TYPES = (1, 17), (14, 15)
_PACKED = re.compile(rb"DivX\d+(?:b|Build)\d+p")


class Pictures(NamedTuple):
    header: bytes
    """With the encoder's name, by which a decoder picks its transform and its workarounds."""
    size: tuple[int, int]
    """Width and height."""
    packets: PacketList
    """One for each picture."""
    frames: Ints
    """The pictures that are frames, in display order."""
    pts: Ints
    """The time that a plain decode gives each frame, counted in chunks."""
    key_frames: Ints


class _Layer(NamedTuple):
    ticks: int
    """In a second."""
    may_reorder: bool
    size: tuple[int, int]
    coding: tuple[int, int, str]
    """Its other fields, but for the pixels' aspect and the bit rate, which change no picture."""


def read_pictures(extradata: bytes, chunks: Iterator[tuple[int, bytes]]) -> Pictures:
    """`chunks` are the offset and content of each of an AVI's, from the first."""
    first = next(chunks, (0, b""))
    own = [unit for unit in _units(first[1][: first[1].index(_PICTURE)]) if unit[0] != _GROUP]
    known = dict.fromkeys(_units(extradata) + own)
    [layer] = {_read_layer(unit) for unit in known if unit[0] >> 4 == 2}
    split = _Split(chain([first], chunks), b" ".join(unit for unit in known if unit[0] == _USER_DATA))
    groups = _group_seconds(split.preambles, known, layer)
    kind, _, _, is_coded = headers = _read_headers(split.heads, layer)
    if split.placeholders and _read_headers(split.placeholders, layer)[3].any():
        raise ValueError
    # After a last picture that is not coded, some versions of the decoder repeat a frame.
    if kind[0] != _I or not is_coded[[0, -1, *split.carriers]].all():
        raise ValueError
    frames = _display_order(headers, groups, layer) if (kind == _B).any() else is_coded.nonzero()[0]

    offset, size, checksum, decoded_at = np.array(split.pictures).reshape(-1, 4).T.copy()
    times, opening = np.array(split.packets).reshape(-1, 2).T
    opening = opening >> 6
    if layer.may_reorder:  # The demuxer gives a reference the time at which the next one is read.
        times[opening != _B] = np.append(times[opening != _B][1:], times[-1] + 1)
    [key_frames] = (opening[decoded_at[frames]] == _I).nonzero()
    if (kind[frames[key_frames]] != _I).any():
        raise ValueError
    header, packets = b"".join(_START + unit for unit in known), PacketList(offset, size, checksum)
    return Pictures(header, layer.size, packets, frames, times[decoded_at[frames]], key_frames)


class _Split:
    """Packets cut into pictures, as the decoder cuts them. A B-frame that waits at the end is never shown."""

    def __init__(self, chunks: Iterable[tuple[int, bytes]], encoder: bytes) -> None:
        self.packets: list[int] = []
        """For each, its chunk's number, and the byte that begins with the kind of its first picture."""
        self.pictures: list[int] = []
        """For each, its offset, size and checksum, and the packet at which a decoder reaches it."""
        self.heads: list[bytes] = []
        """The start of each picture's header."""
        self.preambles: dict[int, bytes] = {}
        """The other headers that come before a picture."""
        self.carriers: list[int] = []
        """The pictures that a B-frame is packed with."""
        self.placeholders: list[bytes] = []
        is_packed, may_pad = bool(_PACKED.search(encoder)), b"DivX" in encoder or b"XviD" in encoder
        waiting: tuple[int, bytes] | None = None
        for number, (offset, data) in enumerate(chunks):
            if not data:
                continue
            if waited := waiting:
                self._add(*waited)
                waiting = None
            if len(data) == 1 and may_pad:
                opening = self.packets[-1]  # As FFmpeg's parser leaves it.
            elif waited:
                if data.rfind(_PICTURE) or len(data) < 5 or (opening := data[4]) >> 6 == _I:
                    raise ValueError
                if opening >> 6 == _B:
                    waiting = _packed(offset, data)
                else:
                    self.placeholders.append(data[4:12])
            elif is_packed and (second := data.find(_PICTURE, data.index(_PICTURE) + 4)) >= 0:
                self.carriers.append(len(self.heads))
                opening, waiting = self._add(offset, data[:second]), _packed(offset + second, data[second:])
            else:
                opening = self._add(offset, data)
            self.packets += number, opening

    def _add(self, offset: int, data: bytes) -> int:
        if at := data.index(_PICTURE):
            self.preambles[len(self.heads)] = data[:at]
        self.heads.append(head := data[at + 4 : at + 12] or b"\0")
        self.pictures += offset, len(data), crc32(data), len(self.packets) >> 1
        return head[0]


def _packed(offset: int, data: bytes) -> tuple[int, bytes]:
    if len(data) < 8 or data[4] >> 6 != _B or data.rfind(_PICTURE):
        raise ValueError
    return offset, data


def _group_seconds(preambles: dict[int, bytes], known: Container[bytes], layer: _Layer) -> dict[int, int]:
    """The time that a group's header sets, by its first picture. Any other header must be a known one."""
    seconds = {}
    for picture, preamble in preambles.items():
        for unit in _units(preamble):
            if unit[0] == _GROUP:
                bits = Bits(unit[1:4])
                seconds[picture] = 60 * (60 * bits.take(5) + bits.take(6)) + bits.take(7) % 64
            elif unit not in known and (unit[0] >> 4 != 2 or _read_layer(unit) != layer):
                raise ValueError
    return seconds


def _read_headers(heads: list[bytes], layer: _Layer) -> Ints:
    """Rows of the kind, the whole seconds since the last reference, the ticks, and whether it is coded."""
    bits = (np.array(heads, "S8").view(">u8") >> 12).astype(np.int64)  # As many as a float holds.
    tick_bits = _tick_bits(layer.ticks)
    left = np.frexp(~bits & (1 << 50) - 1)[1]  # Each second is a 1, and a 0 ends them.
    rest, markers = bits >> left - tick_bits - 4, 4 << tick_bits | 2
    if left.min() < tick_bits + 4 or (rest & markers != markers).any():
        raise ValueError
    return np.array([bits >> 50, 50 - left, rest >> 2 & (1 << tick_bits) - 1, rest & 1])


def _display_order(headers: Ints, groups: dict[int, int], layer: _Layer) -> Ints:
    shown: list[int] = []
    references = second = earlier_second = time = earlier = 0
    for picture, (kind, seconds, ticks, is_coded) in enumerate(headers.T.tolist()):
        second = groups.get(picture, second)
        if kind == _B:
            # The decoder drops one that does not lie between its two references.
            is_between = (
                earlier < (earlier_second + seconds) * layer.ticks + ticks < time < earlier + (1 << 16)
            )
            if not (is_between and is_coded and layer.may_reorder and references > 1):
                raise ValueError
            shown.insert(-1, picture)
        else:
            earlier_second, second = second, second + seconds
            earlier, time = time, second * layer.ticks + ticks
            if is_coded:
                references += 1
                shown.append(picture)
    return np.array(shown)


def _units(data: bytes) -> list[bytes]:
    return [unit for unit in data.split(_START)[1:] if unit]


def _tick_bits(ticks: int) -> int:
    return max(1, (ticks - 1).bit_length())


def _read_layer(unit: bytes) -> _Layer:
    """It must be plain and progressive."""
    bits = Bits(unit[1:] + bytes(8))
    kind, may_reorder = bits.take(9) & 255, False
    version = bits.take(7 * bits.take(1))
    bits.take(16 * (bits.take(4) == 15))
    if is_controlled := bits.take(1):
        may_reorder = not bits.take(3) & 1
        bits.take(79 * bits.take(1))
    shape, ticks = bits.take(3) >> 1, bits.take(17) >> 1
    bits.take(_tick_bits(ticks) * bits.take(1))
    width, height, is_interlaced = bits.take(14) & 0x1FFF, bits.take(14) & 0x1FFF, bits.take(2) & 1
    if (
        kind in _STUDIO_TYPES
        or not (is_controlled or kind in _SIMPLE_TYPES)
        or shape
        or not ticks
        or is_interlaced
    ):
        raise ValueError
    rest = bits.rest().rstrip("0").rstrip("1")  # Without its padding.
    return _Layer(ticks, may_reorder, (width, height), (kind, version << 1 | is_controlled, rest))
