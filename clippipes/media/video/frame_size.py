"""The size of a VP9 or AV1 keyframe from its header, which spares decoding it."""

from collections.abc import Iterator

from clippipes.media.video.bits import Bits, Data


def keyframe_size(codec: str, packet: Data) -> tuple[int, int] | None:
    """Width and height, or None unless the packet plainly is one shown keyframe."""
    try:
        return _vp9(packet) if codec == "vp9" else _av1(packet) if codec == "av1" else None
    except (ValueError, IndexError):
        return None


def _vp9(packet: Data) -> tuple[int, int] | None:
    bits, is_superframe = Bits(packet[:10]), packet[-1] & 0xE0 == 0xC0
    # Profile 0, a shown keyframe, the sync code, and YUV.
    if (
        is_superframe
        or bits.take(7) != 0b1000001
        or bits.take(25) & 0xFFFFFF != 0x498342
        or bits.take(4) > 13
    ):
        return None
    return bits.take(16) + 1, bits.take(16) + 1


def _av1(packet: Data) -> tuple[int, int] | None:
    [sequence], [frame] = (
        [body for kind, body in _obus(packet) if kind in kinds] for kinds in ((1,), (3, 6))
    )
    bits = Bits(sequence[:32])
    if bits.take(6) & 7:  # A still picture, or timing information.
        return None
    has_delays = bits.take(1)
    if bits.take(17):  # Layers.
        return None
    bits.take(bits.take(5) > 7)
    bits.take(4 * bits.take(has_delays))
    width_bits, height_bits = bits.take(4) + 1, bits.take(4) + 1
    size = bits.take(width_bits) + 1, bits.take(height_bits) + 1
    if bits.take(1):  # Frames have identifiers.
        return None
    bits.take(2 * (bits.take(8) & 1))
    chooses_screen = bits.take(1)
    is_screen = chooses_screen or bits.take(1)
    chooses_vectors = is_screen and bits.take(1)

    bits = Bits(frame[:2])
    if bits.take(5) >> 1 != 1:
        return None
    is_screen = bits.take(1) if chooses_screen else is_screen
    bits.take(is_screen and chooses_vectors)
    return None if bits.take(1) else size  # That bit gives the frame a size of its own.


def _obus(packet: Data) -> Iterator[tuple[int, Data]]:
    at = 0
    while at < len(packet):
        header, size, shift = packet[at], 0, 0
        if header & 6 != 2:  # It has layers, or no size.
            raise ValueError
        while shift == 0 or packet[at] & 0x80:
            at += 1
            size, shift = size | (packet[at] & 0x7F) << shift, shift + 7
        yield header >> 3, packet[at + 1 : at + 1 + size]
        at += 1 + size
