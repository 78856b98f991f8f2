"""The order in which an H.264 or HEVC decoder shows pictures, read from their slice headers.

Timestamps are only the container's opinion of that order. The picture order count is what the decoder obeys.
"""

from collections.abc import Iterable
from functools import lru_cache

from clippipes.media.video.bits import Bits, Data

# Counts begin again at each IDR picture, so each one lifts them by more than they can span.
_PERIOD = 1 << 36
_HIGH_PROFILES = (44, 83, 86, 100, 110, 118, 122, 128, 134, 135, 138, 139, 244)


class PictureOrder:
    """Follows packets in decode order, from a keyframe."""

    def __init__(self, codec: str, parameter_sets: Iterable[Data]) -> None:
        self._is_h264 = codec == "h264"
        self._count_bits: int | None = None
        self._number_bits = self._extra_bits = self._plane_bits = self._field_bits = self._output_bits = 0
        self._base = self._anchor = 0
        self._number: int | None = None
        self.is_idr = False
        """Whether the last picture began the count again."""
        self.size: tuple[int, int] | None = None
        """The width and height that H.264's last sequence header states."""
        self.count(parameter_sets)

    def count(self, units: Iterable[Data]) -> int | None:
        """A number that sorts a packet's picture into display order.

        None means that no such number can be vouched for: the picture is hidden, is a single field,
        follows a lost reference or has a header that is not understood.
        """
        try:
            for unit in units:
                if (count := self._read_h264(unit) if self._is_h264 else self._read_hevc(unit)) is not None:
                    return count
        except ValueError:
            pass
        return None

    def _read_h264(self, unit: Data) -> int | None:
        kind, is_reference = unit[0] & 31, bool(unit[0] & 0x60)
        if kind == 7:
            self._read_h264_sequence(_bits(unit[1:1024]))
        if kind not in (1, 5):
            return None
        widths = self._plane_bits, self._number_bits, self._field_bits, self._count_bits or 0
        try:  # These few bytes recur, and nearly always hold all that is needed.
            number, is_field, low = _h264_slice(bytes(unit[1:4]), kind == 5, *widths)
        except ValueError:
            number, is_field, low = _h264_slice(bytes(unit[1:20]), kind == 5, *widths)
        step = 0 if kind == 5 or self._number is None else (number - self._number) % (1 << self._number_bits)
        if is_reference:
            self._number = number
        if step > 1 or is_field:  # A reference was lost, or it is half a frame.
            raise ValueError
        return self._unwrap(low, kind == 5, is_reference)

    def _read_h264_sequence(self, bits: Bits) -> None:
        self._count_bits, self._plane_bits = None, 0
        profile, chroma = bits.take(24) >> 16, 1
        bits.number()
        if profile in _HIGH_PROFILES:
            full_chroma = (chroma := bits.number()) == 3
            self._plane_bits = 2 * bits.take(full_chroma)
            bits.skip_numbers(2)
            if bits.take(2) & 1:
                for matrix in range(12 if full_chroma else 8):
                    _skip_scaling_list(bits, bits.take(1) * (16 if matrix < 6 else 64))
        self._number_bits, kind = min(bits.number(), 12) + 4, bits.number()
        count_bits = min(bits.number(), 12) + 4 if kind == 0 else 0
        if kind in (0, 2):
            bits.number()
            bits.take(1)
            columns, rows = bits.number() + 1, bits.number() + 1
            self._field_bits, self._count_bits = 1 - bits.take(1), count_bits
            is_cropped = bits.take(self._field_bits + 2) & 1
            across, down = (bits.number() + bits.number() if is_cropped else 0 for _ in range(2))
            height = 16 * rows - (down << (chroma == 1)) << self._field_bits
            self.size = 16 * columns - (across << (chroma in (1, 2))), height

    def _read_hevc(self, unit: Data) -> int | None:
        kind, layer = unit[0] >> 1, (unit[1] & 7) - 1
        if kind == 33:
            self._read_hevc_sequence(_bits(unit[2:1024]))
        elif kind == 34:
            bits = _bits(unit[2:20])
            bits.skip_numbers(2)
            self._output_bits, self._extra_bits = bits.take(2) & 1, bits.take(3)
        if kind >= 32:
            return None
        bits = _bits(unit[2:20])
        bits.take(2 if kind >= 16 else 1)
        bits.number()
        bits.take(self._extra_bits)
        bits.number()
        if bits.take(self._output_bits) < self._output_bits:
            raise ValueError
        bits.take(self._plane_bits)
        is_idr = kind in (19, 20)
        low = 0 if is_idr else bits.take(self._count_bits or 0)
        return self._unwrap(low, is_idr, not layer and kind in (1, 3, 5, 21))

    def _read_hevc_sequence(self, bits: Bits) -> None:
        self._count_bits = None
        layers = bits.take(8) >> 1 & 7
        bits.take(96)
        described = [bits.take(2) for _ in range(8 if layers else 0)][:layers]
        bits.take(sum(88 * (flags >> 1) + 8 * (flags & 1) for flags in described))
        bits.number()
        self._plane_bits = 2 * bits.take(bits.number() == 3)
        bits.skip_numbers(2)
        bits.skip_numbers(4 * bits.take(1) + 2)
        self._count_bits = min(bits.number(), 12) + 4

    def _unwrap(self, low: int, is_idr: bool, is_anchor: bool) -> int:
        """Headers hold only the count's `low` bits."""
        if self._count_bits is None:
            raise ValueError
        self.is_idr = is_idr
        if is_idr:
            self._base, self._anchor = self._base + _PERIOD, 0
        if not self._count_bits:  # This stream is shown in decode order.
            self._anchor += 2
            return self._base + self._anchor
        half = 1 << self._count_bits - 1
        count = self._anchor + half - (self._anchor + half - low) % (2 * half)
        if is_anchor:
            self._anchor = count
        return self._base + count


@lru_cache(8192)
def _h264_slice(
    head: bytes, is_idr: bool, plane_bits: int, number_bits: int, field_bits: int, count_bits: int
) -> tuple[int, int, int]:
    """Its frame's number, whether it is a field, and the low bits of its count."""
    bits = _bits(head)
    bits.skip_numbers(3)
    number, is_field = bits.take(plane_bits + number_bits) % (1 << number_bits), bits.take(field_bits)
    if is_idr:
        bits.number()
    return number, is_field, bits.take(count_bits)


def _skip_scaling_list(bits: Bits, length: int) -> None:
    scale = 8
    for _ in range(length):
        code = bits.number()
        scale = (scale + ((code + 1) // 2 if code & 1 else -code // 2)) % 256
        if not scale:
            return


def _bits(data: Data) -> Bits:
    return Bits(bytes(data).replace(b"\0\0\3", b"\0\0"))
