"""The videos in an uncompressed tar, with the labels in the files beside them."""

import json
import posixpath
import re
import tarfile
from collections.abc import Callable, Mapping
from typing import Any

from clippipes import limits
from clippipes.containers.images import find_frames, images_entry, is_image
from clippipes.containers.members import (
    LABEL_KEY,
    LABEL_NAMES,
    Member,
    compressed_error,
    is_video,
    warn_of_skipped,
)
from clippipes.errors import DatasetError, StorageError
from clippipes.storage.encoding import to_text
from clippipes.storage.listing import is_hidden
from clippipes.storage.reader import Reader

SIDECAR_SUFFIXES = (".json", ".cls")
_ALL_SIDECARS = (*SIDECAR_SUFFIXES, ".txt")

_COMPRESSED = (b"\x1f\x8b\x08", b"BZh91AY", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd")


def member_name(name: str) -> str | None:
    """A member's name as a clean relative path; None for one that is hidden or climbs out of the archive."""
    name = posixpath.normpath(name).lstrip("/")
    return None if not name or is_hidden(name) else name.encode(errors="replace").decode()


def sidecar_names(video: str, suffixes: tuple[str, ...] = SIDECAR_SUFFIXES) -> list[str]:
    """The members that may describe `video`. WebDataset ends a key at the first dot, others at the last."""
    folder, slash, base = video.rpartition("/")
    keys = dict.fromkeys((base, base.rpartition(".")[0], base.partition(".")[0]))
    return [f"{folder}{slash}{key}{suffix}" for key in keys for suffix in suffixes]


def read_sidecars(video: str, sidecars: Mapping[str, bytes], archive: str) -> tuple[Any, dict[str, Any]]:
    """The label and extras of the member `video`, given the archive's sidecars by name."""
    found = [name for name in sidecar_names(video) if name in sidecars]
    label, extras = None, {}
    for name in (name for name in found if name[: name.rfind(".")] == found[0][: found[0].rfind(".")]):
        try:
            if name.endswith(".cls"):
                label = sidecars[name].decode("utf-8-sig").strip() or label
            elif isinstance(content := json.loads(sidecars[name]), dict):
                keys = {key.lower(): key for key in content}
                key = next((keys[key] for key in LABEL_NAMES if key in keys), None)
                label = None if key is None else content.pop(key)
                extras = content | ({} if key in (None, "label") else {LABEL_KEY: key})
            else:
                label = content
        except (ValueError, RecursionError) as error:
            raise DatasetError(f"{archive}: {name} cannot be read ({error}); mend or remove it") from None
    if caption := next((name for name in sidecar_names(video, (".txt",)) if name in sidecars), None):
        extras["txt"] = to_text(sidecars[caption]) or sidecars[caption].decode(errors="replace")
    return label, extras


def scan_tar(reader: Reader, images: bool = False, choice: str | None = None) -> list[Member]:
    """Reads only headers and sidecars. A link stands for its target; of two equal names, the last counts."""
    if bytes(reader.read(0, 8)).startswith(_COMPRESSED):
        raise compressed_error(reader.name)
    try:
        files, sidecars = _walk(reader, lambda name: is_video(name) or (images and is_image(name)))
    except (DatasetError, StorageError):
        raise
    except (tarfile.TarError, ValueError, OverflowError, IndexError, RecursionError) as error:
        raise DatasetError(f"{reader.name}: not a whole tar file ({error}); copy it again") from None
    members = []
    for name in sorted(files):
        if is_video(name):
            label, extras = read_sidecars(name, sidecars, reader.name)
            members.append(Member(name, files[name].offset_data, files[name].size, None, label, extras))
    described = [
        n for n in files if is_image(n) and any(s in sidecars for s in sidecar_names(n, _ALL_SIDECARS))
    ]
    for name, frames in find_frames(files, reader.name, described, choice).items():
        infos = [files[posixpath.join(name, frame)] for frame in frames] or [files[name]]
        entry = images_entry([(info.offset_data, info.size) for info in infos])
        size = sum(info.size for info in infos)
        members.append(
            Member(name or "frames", None, size, entry, *read_sidecars(name, sidecars, reader.name))
        )
    return sorted(members, key=lambda member: member.name)


def _walk(
    reader: Reader, is_wanted: Callable[[str], bool]
) -> tuple[dict[str, tarfile.TarInfo], dict[str, bytes]]:
    file: Any = reader.open(read_ahead=16 << 10)
    files: dict[str, tarfile.TarInfo] = {}
    sidecars: dict[str, bytes] = {}
    links: dict[str, str] = {}
    skipped: list[str] = []
    with tarfile.open(fileobj=file, mode="r:", encoding="utf-8") as tar:
        for info in tar:
            if info.size < 0 or tar.offset > reader.size:
                raise tarfile.ReadError(f"it ends inside {info.name!r}")
            name = member_name(info.name)
            if name is None or info.issparse():
                skipped += [info.name] * (
                    is_video(info.name) and (bool(name) or ".." in info.name.split("/"))
                )
            elif not (is_wanted(name) or name.endswith(_ALL_SIDECARS)):
                continue
            elif info.issym() or info.islnk():
                base = posixpath.dirname(name) if info.issym() else ""
                links[name] = member_name(posixpath.join(base, info.linkname)) or ""
            elif info.isreg():
                files[name] = info
                if not is_wanted(name) and info.size <= limits.MAX_LINE_BYTES:
                    file.seek(info.offset_data)
                    sidecars[name] = file.read(info.size)
        # tarfile takes a cut or garbled header for the end of the archive.
        end = bytes(reader.read(tar.offset, tar.offset + 2 * tarfile.BLOCKSIZE))
        if not re.fullmatch(rb"\0{512,}", end):
            raise tarfile.ReadError(f"it is cut or garbled at byte {tar.offset}")
    for name, target in links.items():
        for _ in range(8):
            target = links.get(target, target)
        if target in files:
            files[name] = files[target]
            if target in sidecars:
                sidecars[name] = sidecars[target]
        elif is_video(name):
            skipped.append(name)
    warn_of_skipped(
        reader.name,
        skipped,
        "they are sparse or lead outside it; pack with --dereference and without --sparse",
    )
    for name, info in files.items():
        if is_video(name) and (
            big := [n for n in sidecar_names(name, _ALL_SIDECARS) if n in files and n not in sidecars]
        ):
            raise DatasetError(
                f"{reader.name}: {big[0]} is over the limit of {limits.MAX_LINE_BYTES} bytes for a "
                f"label file beside {info.name}; shorten or rename it"
            )
    return files, sidecars
