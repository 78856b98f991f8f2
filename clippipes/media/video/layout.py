"""The outermost structure of a file: where an MP4's header is, and whether the file is cut short.

FFmpeg reads a truncated Matroska, AVI or MPEG-TS file to its end without complaint, so their
lengths are checked here.
"""

from clippipes.errors import VideoError
from clippipes.storage.reader import Range, Reader

WHOLE_FILE_BYTES = 2 << 20
"""A file this small is cheaper to fetch in one request than in up to three for its parts."""

_FIRST_READ_BYTES = 128 << 10
_LONGEST_HEADER_BYTES = 256 << 20
_TS_PACKET_BYTES = 188
_MATROSKA, _SEGMENT = b"\x1a\x45\xdf\xa3", b"\x18\x53\x80\x67"
_TRACKS, _CLUSTER = b"\x16\x54\xae\x6b", b"\x1f\x43\xb6\x75"
_FIRST_BOXES = (b"ftyp", b"moov", b"mdat", b"free", b"wide", b"skip", b"pnot")


def first_read(reader: Reader) -> Range:
    size = reader.size
    return 0, size if reader.remote and size <= WHOLE_FILE_BYTES else min(size, _FIRST_READ_BYTES)


def webm_tracks(reader: Reader) -> bytes:
    """The content of a Matroska file's list of tracks, if that is near its start."""
    head = bytes(reader.held_from(0)[:4096]).partition(_CLUSTER)[0]
    if not head.startswith(_MATROSKA) or not 4 <= (at := head.rfind(_TRACKS) + 4) < len(head):
        return b""
    start, length = _matroska_length(head, at)
    return head[start : start + length] if length is not None and start + length <= len(head) else b""


def _matroska_length(head: bytes, at: int) -> tuple[int, int | None]:
    """Where an element's content starts, and its length if that is stated."""
    width = 9 - head[at].bit_length()
    unknown = (1 << 7 * width) - 1
    length = int.from_bytes(head[at : at + width]) & unknown
    return at + width, None if length == unknown else length


def inspect_layout(reader: Reader) -> memoryview | None:
    """Fetch the start and any MP4 header in as few requests as can be, and refuse a truncated file.

    Returns the content of the `moov` box, for an MP4 or MOV that lists all its packets there.
    """
    size = reader.size
    reader.hold(*first_read(reader))
    head = bytes(reader.read(0, min(size, 256)))
    if head[4:8] in _FIRST_BOXES:
        return _inspect_boxes(reader)
    if head[:4] == b"RIFF" and head[4:8] != b"\xff\xff\xff\xff":
        _require(reader, int.from_bytes(head[4:8], "little"))
    elif head[:4] == _MATROSKA and 4 < (at := head.find(_SEGMENT) + 4) < len(head) - 8:
        start, length = _matroska_length(head, at)
        _require(reader, start + (length or 0))
    elif head[:1] == head[_TS_PACKET_BYTES:][:1] == b"G" and head[:3] != b"GIF":
        _require(reader, size + -size % _TS_PACKET_BYTES)
    return None


def _inspect_boxes(reader: Reader) -> memoryview | None:
    at, size = 0, reader.size
    for _ in range(64):
        if at + 8 > size:
            break
        if len(reader.held_from(at)) < min(16, size - at):
            # What follows the media is nearly always just the header, so take it all at once.
            reader.hold(at, size if size - at <= 16 << 20 else at + _FIRST_READ_BYTES)
        box = bytes(reader.read(at, min(size, at + 16)))
        length, kind = int.from_bytes(box[:4]), box[4:8]
        length = int.from_bytes(box[8:]) if length == 1 else length or size - at
        if length < 8:
            break
        if kind in (b"moov", b"mdat"):
            _require(reader, at + length)
        if kind == b"moov" and length <= _LONGEST_HEADER_BYTES:
            if len(reader.held_from(at)) < length:  # With what follows, which may be the first frame.
                reader.hold(at, min(size, at + length + _FIRST_READ_BYTES))
            moov = reader.read(at + 8, at + length)
            return None if b"mvex" in bytes(moov) else moov
        at += length
    return None


def _require(reader: Reader, length: int) -> None:
    if length > reader.size:
        raise truncated(reader, length)


def truncated(reader: Reader, length: int) -> VideoError:
    return VideoError(
        f"{reader.name}: truncated: it has {reader.size:,} bytes, but should have at least {length:,}"
    )
