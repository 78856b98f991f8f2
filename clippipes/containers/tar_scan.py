"""The videos or other files in an uncompressed tar."""

import posixpath
import re
import tarfile
from collections import Counter
from collections.abc import Iterator
from functools import partial
from itertools import groupby
from typing import Any

from clippipes import limits
from clippipes.containers.contents import Place, Test, is_wanted, member_name, members_of
from clippipes.containers.images import Choice
from clippipes.containers.members import Member, compressed_error, is_video, warn_of_skipped
from clippipes.containers.sidecars import SUFFIXES, key_of
from clippipes.errors import DatasetError, StorageError
from clippipes.storage.reader import Reader

_COMPRESSED = (b"\x1f\x8b\x08", b"BZh91AY", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd")
_PADDING_BYTES = 1 << 20  # More than any usual writer puts after the end.


def scan_tar(reader: Reader, images: bool = False, choice: Choice = None) -> list[Member]:
    """Reads only headers and sidecars. A link stands for its target."""
    files, contents = _whole(reader, partial(is_wanted, images), is_video, SUFFIXES)
    return members_of(
        reader.name, files, lambda names: {n: contents[files[n]] for n in names}, choice, trim=False
    )


def tar_files(reader: Reader, is_taken: Test) -> dict[str, Place]:
    return _whole(reader, is_taken, is_taken, ())[0]


def _whole(reader: Reader, *options: Any) -> tuple[dict[str, Place], dict[Place, bytes]]:
    if bytes(reader.read(0, 8)).startswith(_COMPRESSED):
        raise compressed_error(reader.name)
    try:
        return _walk(reader, *options)
    except (DatasetError, StorageError):
        raise
    except (tarfile.TarError, ValueError, OverflowError, IndexError, RecursionError) as error:
        raise DatasetError(f"{reader.name}: not a complete tar file ({error}); copy it again") from None


def _walk(
    reader: Reader, is_taken: Test, is_example: Test, sidecars: tuple[str, ...]
) -> tuple[dict[str, Place], dict[Place, bytes]]:
    """The files that are taken, and the bytes of those with the suffixes of `sidecars`."""
    file: Any = reader.open(read_ahead=16 << 10)
    found: list[tuple[str, Place]] = []
    contents: dict[Place, bytes] = {}
    links: dict[str, str] = {}
    skipped: list[str] = []
    with tarfile.open(fileobj=file, mode="r:", encoding="utf-8") as tar:
        for info in tar:
            if info.size < 0 or tar.offset > reader.size:
                raise tarfile.ReadError(f"it ends inside {info.name!r}")
            name = member_name(info.name)
            if name is None or info.issparse():
                skipped += [info.name] * (
                    is_example(info.name) and (bool(name) or ".." in info.name.split("/"))
                )
            elif not is_taken(name):
                continue
            elif info.issym() or info.islnk():
                base = posixpath.dirname(name) if info.issym() else ""
                links[name] = member_name(posixpath.join(base, info.linkname)) or ""
            elif info.isreg():
                found.append((name, place := Place(info.offset_data, info.size)))
                if name.endswith(sidecars) and info.size <= limits.MAX_LINE_BYTES:
                    file.seek(info.offset_data)
                    contents[place] = file.read(info.size)
        # tarfile takes a cut or garbled header for the end of the archive.
        end = bytes(reader.read(tar.offset, tar.offset + 2 * tarfile.BLOCKSIZE))
        if not re.fullmatch(rb"\0{512,}", end):
            raise tarfile.ReadError(f"it is truncated or corrupt at byte {tar.offset}")
        rest = bytes(reader.read(tar.offset, min(reader.size, tar.offset + _PADDING_BYTES)))
        if b"ustar" in rest:
            raise DatasetError(
                f"{reader.name}: another tar follows its end, as after `cat`; join them with `tar -A`"
            )
        if not tar.offset and len(rest) > tarfile.RECORDSIZE:
            raise tarfile.ReadError("it begins with zeros")
    if len(files := dict(found)) < len(found):
        files = dict(_samples_apart(found) if sidecars else _all_apart(found))
    for name, target in links.items():
        for _ in range(8):
            target = links.get(target, target)
        if target in files and (files[target] in contents or not name.endswith(sidecars)):
            files[name] = files[target]
        elif is_example(name):
            skipped.append(name)
    warn_of_skipped(
        reader.name,
        skipped,
        "they are sparse or point outside the archive; pack with --dereference and without --sparse",
    )
    return files, contents


def _all_apart(found: list[tuple[str, Place]]) -> Iterator[tuple[str, Place]]:
    """A name that comes again is another file, as in WebDataset: `KEY~2.npy`."""
    names, seen = {name for name, _ in found}, Counter[str]()
    for name, place in found:
        own, key = name, key_of(name)
        seen[name] += 1
        while seen[name] > 1 and own in names:
            own = f"{key}~{seen[name]}{name[len(key) :]}"
            seen[name] += own in names
        yield own, place


def _samples_apart(found: list[tuple[str, Place]]) -> Iterator[tuple[str, Place]]:
    """A key that comes again with a video and sidecars is another sample, as in WebDataset: `KEY~2`.

    Any other name that comes again replaces the earlier file, as in `tar --update`.
    """
    seen: set[str] = set()
    repeats = Counter[str]()
    for key, group in groupby(found, lambda file: key_of(file[0])):
        files = dict(group)
        is_sample = len({name.endswith(SUFFIXES) for name in files}) == 2
        repeats[key] += (is_repeat := is_sample and not seen.isdisjoint(files))
        seen.update(files)
        for name, place in files.items():
            yield f"{key}~{repeats[key] + 1}{name[len(key) :]}" if is_repeat else name, place
