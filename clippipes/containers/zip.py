"""The videos or other files in a zip. A stored member is read by range, and a deflated one whole."""

import struct
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

from clippipes import limits
from clippipes.containers.contents import Place, Test, is_wanted, member_name, members_of
from clippipes.containers.images import Choice
from clippipes.containers.members import METADATA, ZIP_ENTRY, Member, is_video, warn_of_skipped
from clippipes.containers.sidecars import SUFFIXES
from clippipes.errors import ClipPipesError, DatasetError, VideoError
from clippipes.process import Memo, PerProcess, thread_pool
from clippipes.storage.reader import Location, Reader
from clippipes.storage.store import Storage

_HEADER = struct.Struct(
    "<4s22xHH"
)  # A local header: its signature, and its name's and extra field's lengths.
_ENCRYPTED, _UTF8 = 0x1, 0x800
_THREADS = 16

_inflated: PerProcess[Memo[bytes]] = PerProcess(lambda: Memo(128 << 20, len))


def scan_zip(reader: Reader, images: bool = False, choice: Choice = None) -> list[Member]:
    """Reads only the directory, a few local headers, and sidecars."""
    with _scanning(reader) as each:
        files, refusals = _files(reader, partial(is_wanted, images), is_video, each)

        def read(names: list[str]) -> dict[str, bytes]:
            """Only sidecars that belong to a video must be readable."""
            _refuse(reader, {n: why for n, why in refusals.items() if n in names or not n.endswith(SUFFIXES)})
            return dict(zip(names, each(lambda n: read_place(reader, *files[n].numbers), names), strict=True))

        return members_of(reader.name, files, read, choice, trim=True)


def zip_files(reader: Reader, is_taken: Test) -> dict[str, Place]:
    with _scanning(reader) as each:
        files, refusals = _files(reader, is_taken, is_taken, each, checks_all=True)
    _refuse(reader, refusals)
    return files


def _refuse(reader: Reader, refusals: dict[str, str]) -> None:
    for name, why in refusals.items():
        raise DatasetError(f"{reader.name}: {name} {why}; unpack it, or pack it again with `zip -0`")


@contextmanager
def _scanning(reader: Reader) -> Iterator[Any]:
    """Gives a `map` for requests, and names the archive in any error."""
    try:
        with thread_pool(_THREADS, "list") as pool:
            yield pool.map if reader.remote else map
    except VideoError as error:
        raise DatasetError(f"{error}; copy it again") from None
    except ClipPipesError:
        raise
    except (zipfile.BadZipFile, struct.error, ValueError, OverflowError, NotImplementedError) as error:
        raise DatasetError(
            f"{reader.name}: not a complete zip file ({error}); copy it again, or if it is one of several "
            "parts, join them with `zip -s 0 NAME.zip --out whole.zip`"
        ) from None


def _files(
    reader: Reader,
    is_taken: Test,
    is_example: Test,
    each: Callable[..., Iterable[int]],
    checks_all: bool = False,
) -> tuple[dict[str, Place], dict[str, str]]:
    """The files that are wanted, and why some of them cannot be read."""
    with zipfile.ZipFile(reader.open()) as archive:
        infos, directory = sorted(archive.infolist(), key=lambda info: info.header_offset), archive.start_dir
    # The directory omits the lengths of local headers. Members with the same flags and the same room around
    # their name and data have the same extra field, which spares a remote zip a request for each member.
    kinds: dict[object, list[tuple[str, zipfile.ZipInfo, int]]] = {}
    skipped, refusals = [], {}
    for info, end in zip(infos, [*(info.header_offset for info in infos[1:]), directory], strict=False):
        stored = info.orig_filename.encode("utf-8" if info.flag_bits & _UTF8 else "cp437")
        name = member_name(given := _name(info, stored))
        if name is None or (info.external_attr >> 28) == 0o12:  # A symbolic link.
            skipped += [given] * (is_example(given) and (bool(name) or ".." in given.split("/")))
        elif not info.is_dir() and is_taken(name):
            data = info.header_offset + _HEADER.size + len(stored)
            if info.volume or info.header_offset < 0 or (room := end - data - info.compress_size) < 0:
                raise zipfile.BadZipFile(
                    f"{name} lies in another part of a split zip, or overlaps another member"
                )
            if (refusal := _refusal(info)) and (is_example(name) or not METADATA.search(name)):
                refusals[name] = refusal
            kinds.setdefault((info.flag_bits, room) if reader.remote else data, []).append((name, info, data))
    warn_of_skipped(reader.name, skipped, "they are links, or point outside the archive")

    def extra_bytes(kind: list[tuple[str, zipfile.ZipInfo, int]]) -> int:
        name, info, data = kind[0]
        signature, *lengths = _HEADER.unpack(
            reader.read(info.header_offset, info.header_offset + _HEADER.size)
        )
        if signature != b"PK\x03\x04":
            raise zipfile.BadZipFile(f"{name} is not where the zip's central directory says")
        return int(info.header_offset + _HEADER.size + sum(lengths) - data)

    places = []
    for kind, extra in zip(kinds.values(), each(extra_bytes, kinds.values()), strict=True):
        for name, info, data in kind:
            deflated = (info.compress_size, info.CRC) if info.compress_type else (info.CRC,) * checks_all
            places.append((Place(data + extra, info.file_size, deflated), name))
    return {name: place for place, name in sorted(places)}, refusals  # Of two equal names, the last counts.


def _name(info: zipfile.ZipInfo, stored: bytes) -> str:
    """Many tools write UTF-8 without its flag, and some on Windows write backslashes."""
    name = info.filename
    with suppress(UnicodeError):
        name = stored.decode()
    return name.replace("\\", "/")


def _refusal(info: zipfile.ZipInfo) -> str | None:
    if info.flag_bits & _ENCRYPTED:
        return "is encrypted"
    if info.compress_type == zipfile.ZIP_STORED:
        return (
            None
            if info.file_size == info.compress_size
            else "is stored uncompressed, but its compressed and uncompressed sizes differ"
        )
    if info.compress_type != zipfile.ZIP_DEFLATED:
        return "is neither stored nor deflated"
    most = limits.max_inflated_bytes(info.compress_size)
    return (
        f"inflates to {info.file_size:,} bytes, past the limit of {most:,}" if info.file_size > most else None
    )


def read_place(reader: Reader, offset: int, size: int, *deflated: int) -> bytes:
    """All of a file in an archive, by the `numbers` of its `Place`."""
    if not deflated:
        return bytes(reader.read(offset, offset + size))
    if len(deflated) == 1:
        if zlib.crc32(content := bytes(reader.read(offset, offset + size))) != deflated[0]:
            raise VideoError(f"{reader.name}: the member at byte {offset:,} fails its checksum")
        return content
    with suppress(zlib.error):
        if size <= limits.max_inflated_bytes(deflated[0]):
            content = zlib.decompressobj(-15).decompress(reader.read(offset, offset + deflated[0]), size + 1)
            if (len(content), zlib.crc32(content)) == (size, deflated[1]):
                return content
    raise VideoError(
        f"{reader.name}: the member at byte {offset:,} cannot be inflated, or fails its checksum"
    )


def read_entry(storage: Storage, file: Location, entry: str, start: int, end: int) -> bytes:
    """Bytes [start, end) of a deflated member."""
    numbers = map(int, entry.removeprefix(ZIP_ENTRY).split(":"))
    key = (storage.token, file, entry)
    return _inflated.get().get(key, lambda: read_place(Reader.at(storage, file), *numbers))[start:end]
