"""What a packet's own first bytes say, where a container's flags are not enough."""

import io
import re
from array import array
from collections.abc import Callable, Iterable, Iterator

from clippipes.media.video.bits import Data
from clippipes.media.video.order import PictureOrder
from clippipes.media.video.table import StreamFormat

_PARAMETER_SETS = {"h264": (7, 8), "hevc": (33, 34)}
_SLICE_HEADER_BYTES = 64
_HEVC_NON_REFERENCE = {0, 2, 4, 6, 8}
_MPEG4_PICTURE = re.compile(rb"\0\0\x01\xb6(.)", re.DOTALL)
_QUANTISATION, _HUFFMAN, _START_OF_SCAN = 0xDB, 0xC4, 0xDA  # JPEG's markers.
_X264_BUILD = re.compile(rb"x264 - core (\d{1,9})")


def non_reference_test(format: StreamFormat) -> Callable[[Data], bool] | None:
    """A test for packets that can be left out with no effect on other frames, if the stream has any."""
    prefix = _length_size(format)

    def h264(packet: Data) -> bool:
        if prefix and len(packet) > prefix and packet[prefix] & 31 == 1:  # It begins with its slice.
            return packet[prefix] == 1
        headers = [unit[0] for unit in nal_units(format, packet)]
        return 1 in headers and max(headers) < 32

    def hevc(packet: Data) -> bool:
        kinds = {unit[0] >> 1 for unit in nal_units(format, packet)} - {35, 39, 40}  # Delimiters and SEI.
        return bool(kinds) and kinds <= _HEVC_NON_REFERENCE

    # HEVC's "non-reference" pictures may still be referred to from a higher temporal layer.
    if not format.reorder_depth or (
        format.codec == "hevc" and not (prefix and format.extradata[21] >> 3 & 7 == 1)
    ):
        return None
    return {"h264": h264, "hevc": hevc, "mpeg4": lambda p: _mpeg4_type(p) == "B"}.get(format.codec)


def _mpeg4_type(packet: Data) -> str | None:
    found = _MPEG4_PICTURE.search(packet)
    return "IPBS"[found[1][0] >> 6] if found else None


def is_clean_start(format: StreamFormat, packet: Data) -> bool:
    """Whether decoding from this keyframe is exact at once. Other codecs are checked as they are decoded."""
    if format.codec == "mpeg4":
        return _mpeg4_type(packet) == "I"
    if format.codec == "mjpeg":
        return _QUANTISATION in _jpeg_tables(packet)
    if format.codec == "hevc":
        return any(16 <= unit[0] >> 1 <= 21 for unit in nal_units(format, packet))
    if format.codec == "h264":
        return any(
            unit[0] & 31 == 5 or (unit[0] & 31 == 6 and _recovers_at_once(bytes(unit)))
            for unit in nal_units(format, packet)
        )
    return True


def is_whole_jpeg(packet: Data) -> bool:
    """Whether it takes nothing from the picture before it: neither a table, nor the pixels after a cut."""
    return len(_jpeg_tables(packet)) == 2 and _jpeg_ends(packet)


def _jpeg_ends(packet: Data) -> bool:
    return packet[-2:] == b"\xff\xd9" or (data := bytes(packet)).rfind(b"\xff\xd9") > data.rfind(b"\xff\xda")


def _jpeg_tables(packet: Data) -> set[int]:
    """The kinds of table that it brings. One that it lacks would be taken from an earlier picture."""
    markers, at = set(), bytes(packet[:64]).find(b"\xff\xd8") + 2
    while at + 4 <= len(packet) and packet[at] == 0xFF and (marker := packet[at + 1]) != _START_OF_SCAN:
        markers.add(marker)
        at += 1 if marker == 0xFF else 2 + int.from_bytes(packet[at + 2 : at + 4])
    return markers & {_QUANTISATION, _HUFFMAN}


def may_be_lossless(format: StreamFormat) -> bool:
    """Whether it is H.264 in one of the profiles that allow lossless coding and 4:4:4."""
    return format.codec == "h264" and any(u[0] & 31 == 7 and u[1] in (44, 244) for u in _header_units(format))


def needs_first_packet(format: StreamFormat, packet: Data) -> bool:
    """Whether the first packet names an x264 whose bugs the decoder works around. A seek would skip that."""
    found = _X264_BUILD.search(packet[:4096]) if format.codec == "h264" else None
    return found is not None and int(found[1]) < (151 if may_be_lossless(format) else 44)


def without_pixels(format: StreamFormat, packet: Data) -> Data:
    """An H.264 packet cut off just after its first slice's header. Any other is returned whole.

    A decoder makes a frame of it with the right size, format and side data, in a fraction of the time.
    """
    prefix, kept = _length_size(format), b""
    if format.codec != "h264":
        return packet
    for unit in nal_units(format, packet):
        is_slice = unit[0] & 31 in (1, 5)
        unit = unit[:_SLICE_HEADER_BYTES] if is_slice else unit
        kept += (len(unit).to_bytes(prefix) if prefix else b"\0\0\1") + unit
        if is_slice:
            break
    return kept


def picture_order(format: StreamFormat) -> PictureOrder | None:
    """A follower of the display order, for the codecs whose slice headers tell it."""
    return PictureOrder(format.codec, _header_units(format)) if format.codec in _PARAMETER_SETS else None


class PacketCheck:
    """Follows a stream, to see that each packet gives one frame and that the parameters never change."""

    def __init__(self, format: StreamFormat) -> None:
        self._format, self._order = format, picture_order(format)
        self._known = parameter_sets(format, _header_units(format)) if self._order else set()
        # Parameter sets that the first packet has and the header lacks. Every keyframe must repeat them.
        self._unlisted: set[bytes] = set()
        self._tables: set[int] = set()
        self.begins_plainly = True
        """False if the first packet has such sets, or shows a cut at an open GOP: more cuts may follow."""
        self.counts = array("q")
        """For H.264 and HEVC, a number for each packet that sorts them into display order."""

    def passes(self, packet: Data, is_keyframe: bool) -> bool:
        codec = self._format.codec
        if codec == "vp8":
            return bool(packet[0] & 0x10)
        if codec == "vp9":  # A superframe, a frame shown again, or a new frame that is shown.
            flags = packet[0] << (packet[0] & 0x30 == 0x30)
            return packet[-1] & 0xE0 == 0xC0 or bool(flags & 0x0A)
        if codec == "mjpeg":
            tables = _jpeg_tables(packet)
            self._tables |= tables
            self.begins_plainly = _HUFFMAN in tables  # If not, a later packet with none may inherit some.
            return _QUANTISATION in tables and tables == self._tables and _jpeg_ends(packet)
        if self._order is None:
            return True
        units = nal_units(self._format, packet)
        if codec == "h264":
            pictures = sum(unit[0] & 31 in (1, 5) and unit[1] >= 0x80 for unit in units)
        elif any(unit[0] >> 1 in (16, 17, 18, 36, 37) for unit in units):
            return False  # A splice, after which leading pictures are dropped.
        else:
            pictures = sum(unit[0] >> 1 < 32 and unit[2] >= 0x80 for unit in units)
        if codec == "h264" and (is_keyframe or not self.counts) and needs_first_packet(self._format, packet):
            return False
        own, count = parameter_sets(self._format, units), self._order.count(units)
        if not self.counts:
            self._unlisted = own - self._known
            self.begins_plainly = self._order.is_idr and not self._unlisted
            self._known |= own
        self.counts.append(count or 0)
        steady = own <= self._known and (self._unlisted <= own or not is_keyframe)
        return steady and pictures == 1 and count is not None


def parameter_sets(format: StreamFormat, units: Iterable[Data]) -> set[bytes]:
    kinds, h264 = _PARAMETER_SETS.get(format.codec, ()), format.codec == "h264"
    return {bytes(unit).rstrip(b"\0") for unit in units if (unit[0] & 31 if h264 else unit[0] >> 1) in kinds}


def changes_parameters(format: StreamFormat, units: list[Data]) -> bool:
    """Whether a packet brings parameters that the header lacks, as where two streams were joined."""
    own = parameter_sets(format, units)
    return bool(own) and not own <= parameter_sets(format, _header_units(format))


def _header_units(format: StreamFormat) -> Iterator[Data]:
    """The NAL units of the extradata, which lists them in groups unless it uses start codes."""
    if not _length_size(format):
        yield from nal_units(format, format.extradata)
        return
    h264 = format.codec == "h264"
    file = io.BytesIO(format.extradata[5 if h264 else 22 :])
    for _ in range(2 if h264 else int.from_bytes(file.read(1))):
        count = int.from_bytes(file.read(1)) & 31 if h264 else int.from_bytes(file.read(3)[1:])
        for _ in range(count):
            if len(unit := file.read(int.from_bytes(file.read(2)))) < 3:
                return
            yield unit


def _length_size(format: StreamFormat) -> int:
    """The bytes in each NAL unit's length prefix, or 0 where start codes separate the units."""
    at = 4 if format.codec == "h264" else 21
    return (format.extradata[at] & 3) + 1 if len(format.extradata) > at and format.extradata[0] == 1 else 0


def nal_units(format: StreamFormat, packet: Data) -> list[Data]:
    """The packet's NAL units, padded to at least three bytes."""
    prefix, at, size = _length_size(format), 0, len(packet)
    if not prefix:
        return [unit.ljust(3, b"\0") for unit in bytes(packet).split(b"\0\0\1")[1:]]
    units = []
    while (start := at + prefix) < size:
        at = start + int.from_bytes(packet[at:start])
        unit = packet[start:at]
        units.append(unit if len(unit) >= 3 else bytes(unit).ljust(3, b"\0"))
    return units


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


def in_band_header(format: StreamFormat) -> tuple[bytes, bytes] | None:
    """How a stream's units are framed, and its parameter sets as they would stand in a packet.

    None unless those are all that a decoder needs. H.264's also crops to a container's smaller size.
    """
    if (order := picture_order(format)) is None or not (prefix := _length_size(format)):
        return None
    if format.codec == "h264" and order.size != (format.coded_width, format.coded_height):
        return None
    return bytes([prefix]), b"".join(len(unit).to_bytes(prefix) + unit for unit in _header_units(format))
