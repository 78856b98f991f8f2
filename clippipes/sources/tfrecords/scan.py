"""The framing of one TFRecord file: where each record's bytes are, and their checksum."""

import io
import struct
from collections.abc import Callable, Iterator
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from clippipes import limits
from clippipes.errors import DatasetError
from clippipes.storage.derived import derived_bytes
from clippipes.storage.reader import Location, Reader
from clippipes.storage.store import Storage

FRAME = np.dtype([("offset", "<i8"), ("size", "<i8"), ("checksum", "<u4")])

_HEADER, _FOOTER = struct.Struct("<QI"), struct.Struct("<I")


def checksum(data: bytes) -> int:
    """The masked CRC32C that the format stores."""
    import google_crc32c  # Only those who read records pay for loading it.

    crc = int(google_crc32c.value(data))
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


def verify(data: bytes, expected: int, name: str, offset: int) -> None:
    if checksum(data) != expected:
        raise DatasetError(
            f"{name}: the record at byte {offset - _HEADER.size} fails its checksum; the file is damaged, or "
            "has changed since it was listed. Fetch or write it again"
        )


def scan(storage: Storage, file: Location, visit: Callable[[bytes], None] | None = None) -> NDArray[Any]:
    """A `FRAME` for each record. `visit`, if given, is shown each one's verified bytes.

    A remote file is read in large blocks, and its frames are kept on this machine for the next listing.
    """
    reader = Reader.at(storage, Location.pinned(file.url, file.file))

    def frames() -> NDArray[Any]:
        with io.BufferedReader(reader.open(), 16 << 20 if reader.remote else 64 << 10) as stream:
            return np.fromiter(_frames(stream, reader.size, reader.name, visit), FRAME)

    if visit is not None or not reader.remote or file.file is None:
        return frames()
    return np.frombuffer(derived_bytes(("tfrecord", file.url, file.file), lambda: frames().tobytes()), FRAME)


def _frames(
    stream: IO[bytes], end: int, name: str, visit: Callable[[bytes], None] | None
) -> Iterator[tuple[int, int, int]]:
    at = 0

    def cut_short() -> DatasetError:
        return DatasetError(f"{name}: truncated inside the record at byte {at}; fetch or write it again")

    def read(size: int) -> bytes:
        if len(data := stream.read(size)) < size:
            raise cut_short()
        return data

    while at < end:
        header, offset = read(_HEADER.size), at + _HEADER.size
        size, expected = _HEADER.unpack(header)
        if checksum(header[:8]) != expected:
            raise DatasetError(f"{name}: {_bad_header(header, at)}")
        if size > limits.MAX_RECORD_BYTES:
            raise DatasetError(
                f"{name}: the record at byte {at} declares {size:,} bytes, past the limit of "
                f"{limits.MAX_RECORD_BYTES:,}; write smaller records"
            )
        if offset + size + _FOOTER.size > end:
            raise cut_short()
        if visit is None:
            stream.seek(offset + size)
        data = b"" if visit is None else read(size)
        [expected] = _FOOTER.unpack(read(_FOOTER.size))
        if visit is not None:
            verify(data, expected, name, offset)
            visit(data)
        yield offset, size, expected
        at = offset + size + _FOOTER.size


def _bad_header(header: bytes, at: int) -> str:
    if at:
        return f"the length of the record at byte {at} fails its checksum; fetch or write the file again"
    if header[:2] in (b"\x1f\x8b", b"\x78\x01", b"\x78\x5e", b"\x78\x9c", b"\x78\xda"):
        return (
            "a compressed TFRecord file cannot be read by range; unpack it, as with `gzip -dc` or `pigz -dzc`"
        )
    return "not a TFRecord file, since its first length fails its checksum; leave it out of the source"
