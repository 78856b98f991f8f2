"""IDX files, raw, gzip or xz, as memory-mapped arrays."""

import gzip
import hashlib
import io
import lzma
import math
import struct
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from clippipes import limits
from clippipes.errors import DatasetError, StorageError
from clippipes.masking import redact
from clippipes.storage import urls
from clippipes.storage.derived import derived_file, keep_while_alive
from clippipes.storage.reader import Location, Reader
from clippipes.storage.store import Storage

_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
_MOST_AXES = 64  # numpy's limit.
_BLOCK_BYTES = 16 << 20


@dataclass(frozen=True)
class MappedArray:
    """An array in a local file. It pickles as its path, and processes share its pages."""

    path: str
    offset: int
    dtype: np.dtype[Any]
    shape: tuple[int, ...]

    @cached_property
    def array(self) -> NDArray[Any]:
        if 0 in self.shape:
            return np.empty(self.shape, self.dtype)
        try:
            values = np.memmap(self.path, self.dtype, "r", self.offset, math.prod(self.shape))
        except (OSError, ValueError) as error:
            raise StorageError(
                f"{self.path}: cannot be mapped ({error}); was it changed or removed?"
            ) from None
        return np.asarray(values).reshape(self.shape)

    def __reduce__(self) -> tuple[Any, ...]:
        return MappedArray, (self.path, self.offset, self.dtype, self.shape)


class IdxFile:
    """An IDX file whose header has been read and checked. Its values are untouched until `mapped`."""

    def __init__(self, storage: Storage, url: str) -> None:
        self.name, self._url = redact(url), url
        info = storage.info(url)
        if info.is_folder:
            raise DatasetError(f"{self.name}: this is a folder; name an IDX file")
        if info.size is not None and info.version is not None:
            self._reader = Reader.at(storage, Location.pinned(url, info))
            self._identity: object = (url, info)
        else:  # Only its content can tell whether it has changed.
            content = storage.read_all(url)
            self._reader, self._identity = Reader.of(content), hashlib.sha256(content).hexdigest()
        self._reader.hold(0, min(self._reader.size, 64 << 10))
        head = bytes(self._reader.read(0, 6))
        self._codec = gzip if head[:2] == b"\x1f\x8b" else lzma if head == b"\xfd7zXZ\0" else None
        with self._opened(4096) as file:
            self.dtype, self.shape = self._header(file)
        self._offset, self._bytes = 4 + 4 * len(self.shape), math.prod(self.shape) * self.dtype.itemsize
        if self._codec is None:
            self._check_size(self._reader.size - self._offset)
        if math.prod(max(1, size) for size in self.shape) * self.dtype.itemsize > limits.MAX_IDX_BYTES:
            raise DatasetError(
                f"{self.name}: its header declares shape {self.shape}, past the limit of "
                f"{limits.MAX_IDX_BYTES:,} bytes; fetch it again if it is damaged, or split it"
            )

    def mapped(self) -> MappedArray:
        """A raw local file is mapped where it lies. Any other is unpacked once on this machine."""
        in_place = MappedArray(self._url, self._offset, self.dtype, self.shape)
        if self._codec is None and urls.is_local(self._url):
            return in_place
        path = derived_file(("idx", self._identity), self._unpack)
        unpacked = replace(in_place, path=str(path), offset=0)
        keep_while_alive(path, unpacked)
        return unpacked

    @contextmanager
    def _opened(self, buffer_bytes: int) -> Iterator[Any]:
        with io.BufferedReader(self._reader.open(), buffer_bytes) as file:
            try:
                yield file if self._codec is None else self._codec.open(file)
            # An xz header names the memory that its decoder takes.
            except (EOFError, MemoryError, gzip.BadGzipFile, lzma.LZMAError, zlib.error) as error:
                raise DatasetError(
                    f"{self.name}: damaged or truncated ({error or type(error).__name__}); fetch it again"
                ) from None

    def _header(self, file: Any) -> tuple[np.dtype[Any], tuple[int, ...]]:
        magic = file.read(4)
        if len(magic) < 4 or magic[:2] != b"\0\0" or magic[2] not in _TYPES or magic[3] > _MOST_AXES:
            raise DatasetError(
                f"{self.name}: not an IDX file, since its magic number is {magic.hex(' ') or 'missing'} "
                "where 00 00, a type and a rank are expected; check the name, or fetch it again"
            )
        sizes = file.read(4 * magic[3])
        if len(sizes) < 4 * magic[3]:
            raise DatasetError(f"{self.name}: truncated inside its header; fetch it again")
        return np.dtype(_TYPES[magic[2]]), struct.unpack(f">{magic[3]}I", sizes)

    def _check_size(self, found: int) -> None:
        if found != self._bytes:
            raise DatasetError(
                f"{self.name}: its header declares shape {self.shape}, which takes {self._bytes:,} bytes, "
                f"and it holds {f'only {found:,}' if found < self._bytes else 'more'}; fetch it again"
            )

    def _unpack(self, draft: Path) -> None:
        with self._opened(_BLOCK_BYTES) as file, draft.open("wb") as out:
            file.read(self._offset)
            # Asking for one byte too many finds a surplus, or reaches the codec's own checksum.
            while block := file.read(min(_BLOCK_BYTES, self._bytes + 1 - out.tell())):
                out.write(block)
            self._check_size(out.tell())


def read_idx(source: urls.StrPath, *, storage_options: Mapping[str, Any] | None = None) -> NDArray[Any]:
    """Read an IDX file, the format of MNIST, as a numpy array.

    A raw local file is memory-mapped in place. A compressed or remote file is unpacked once on each machine
    into `CLIPPIPES_CACHE_DIR` (by default `~/.cache/clippipes`), and again if it changes. gzip and xz are
    detected from the content, not the name. Decompression stops at the size that the header declares.

    Args:
        source: The file's path or URL.
        storage_options: Options for the fsspec filesystem, as in `list_videos`.

    Returns:
        An array of any rank. A uint8 or int8 array is a read-only memory map. An int16, int32, float32 or
        float64 array is copied into memory, in native byte order.

    Raises:
        DatasetError: The magic number is wrong, the compressed data is damaged, the file has more or fewer
            bytes than its header declares, or the declared size is above 64 GiB.
        StorageError: The file is missing, or cannot be fetched or unpacked to disk.

    Example:
        >>> from pathlib import Path
        >>> header = bytes([0, 0, 8, 1, 0, 0, 0, 3])  # uint8, one axis, length 3
        >>> _ = Path("three-idx1-ubyte").write_bytes(header + bytes([7, 2, 1]))
        >>> cp.read_idx("three-idx1-ubyte")
        array([7, 2, 1], dtype=uint8)
    """
    array = IdxFile(Storage(storage_options), urls.normalize(source)).mapped().array
    return array.astype(array.dtype.newbyteorder("="), copy=False)
