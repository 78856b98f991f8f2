"""What a packet's own first bytes say, where a container's flags are not enough."""

from collections.abc import Iterator

from clippipes.video.table import StreamFormat

Data = bytes | memoryview


def can_skip_frames(format: StreamFormat) -> bool:
    """Whether skipping unwanted non-reference frames is proven to leave the others as they are.

    HEVC's "non-reference" pictures may still be referred to from a higher temporal layer.
    """
    if format.codec == "hevc":
        return _length_size(format) > 0 and format.extradata[21] >> 3 & 7 == 1
    return format.codec == "h264"


def is_clean_start(format: StreamFormat, packet: Data) -> bool:
    """Whether decoding from this keyframe is exact at once. Decoders of other codecs refuse a false start."""
    if format.codec == "hevc":
        return any(16 <= unit[0] >> 1 <= 21 for unit in _units(format, packet))
    if format.codec == "h264":
        return any(
            unit[0] & 31 == 5 or (unit[0] & 31 == 6 and _recovers_at_once(bytes(unit)))
            for unit in _units(format, packet)
        )
    return True


class PacketCheck:
    """Follows a stream, to see that each packet gives one frame and that the parameters never change."""

    def __init__(self, format: StreamFormat) -> None:
        self._format = format
        self._parameters: dict[int, bytes] = {}

    def passes(self, packet: Data) -> bool:
        codec = self._format.codec
        if codec == "vp8":
            return bool(packet[0] & 0x10)
        if codec == "vp9":  # A superframe, a frame shown again, or a new frame that is shown.
            flags = packet[0] << (packet[0] & 0x30 == 0x30)
            return packet[-1] & 0xE0 == 0xC0 or bool(flags & 0x0A)
        if codec not in ("h264", "hevc"):
            return True
        pictures = 0
        for unit in _units(self._format, packet):
            if codec == "h264":
                kind = unit[0] & 31
                pictures += kind in (1, 5) and unit[1] >= 0x80
                parameters = kind in (7, 8)
            else:
                kind = unit[0] >> 1
                pictures += kind < 32 and unit[2] >= 0x80
                parameters = kind in (33, 34)
                if kind in (16, 17, 18, 36, 37):  # A splice, after which leading pictures are dropped.
                    return False
            if parameters:
                content = bytes(unit).rstrip(b"\0")
                if self._parameters.setdefault(kind, content) != content:
                    return False
        return pictures == 1


def _length_size(format: StreamFormat) -> int:
    """The bytes in each NAL unit's length prefix, or 0 where start codes separate the units."""
    at = 4 if format.codec == "h264" else 21
    return (format.extradata[at] & 3) + 1 if len(format.extradata) > at and format.extradata[0] == 1 else 0


def _units(format: StreamFormat, packet: Data) -> Iterator[Data]:
    """The packet's NAL units, padded to at least three bytes."""
    prefix, at = _length_size(format), 0
    if not prefix:
        yield from (unit.ljust(3, b"\0") for unit in bytes(packet).split(b"\0\0\1")[1:])
    while prefix and at + prefix < len(packet):
        end = at + prefix + int.from_bytes(packet[at : at + prefix])
        unit = packet[at + prefix : end]
        yield unit if len(unit) >= 3 else bytes(unit).ljust(3, b"\0")
        at = end


def _recovers_at_once(sei: bytes) -> bool:
    """Whether an H.264 SEI unit holds a recovery point with a count of zero and an exact match."""
    data = iter(sei[1:].replace(b"\0\0\3", b"\0\0"))

    def number() -> int:
        total = 0
        while (byte := next(data, 0)) == 255:
            total += 255
        return total + byte

    for _ in range(16):
        kind, size = number(), number()
        payload = [byte for _, byte in zip(range(size), data, strict=False)]
        if kind == 6:
            return bool(payload) and payload[0] >= 0xC0
    return False
