"""The files in a tar or zip as videos, with the labels in the files beside them."""

import posixpath
from collections.abc import Callable, Mapping
from typing import NamedTuple

from clippipes import limits
from clippipes.containers.images import Choice, find_frames, images_entry, is_image, numbers_in
from clippipes.containers.members import METADATA, ZIP_ENTRY, Member, is_video_file, warn_of_skipped
from clippipes.containers.sidecars import SUFFIXES, check_sizes, pair_sidecars, read_sidecars
from clippipes.storage.listing import is_hidden

Test = Callable[[str], bool]
"""Of a member's name."""


class Place(NamedTuple):
    """Where a file's bytes are in its archive."""

    offset: int
    size: int
    deflated: tuple[int, ...] = ()
    """For a deflated file, its stored size and its CRC-32. For a stored one to be checked, its CRC."""

    @property
    def numbers(self) -> list[int]:
        return [self.offset, self.size, *self.deflated]


def entry_of(place: Place) -> str | None:
    """A deflated file's `Member.entry`."""
    return ZIP_ENTRY + ":".join(map(str, place.numbers)) if place.deflated else None


def member_name(name: str) -> str | None:
    """A member's name as a clean relative path; None for one that is hidden or climbs out of the archive."""
    name = posixpath.normpath(name).lstrip("/")
    return None if not name or is_hidden(name) else name.encode(errors="replace").decode()


def is_wanted(images: bool, name: str) -> bool:
    return (
        is_video_file(name)
        or (images and is_image(name))
        or name.endswith(SUFFIXES)
        or bool(METADATA.search(name))
    )


def members_of(
    archive: str,
    files: Mapping[str, Place],
    read: Callable[[list[str]], Mapping[str, bytes]],
    choice: Choice,
    *,
    trim: bool,
) -> list[Member]:
    """The videos among `files`, by name. `read` gives sidecars' bytes, and `choice` is `find_frames`'."""
    labels = {name for name in files if name.endswith(SUFFIXES)}
    videos, images = list(filter(is_video_file, files)), list(filter(is_image, files))
    described = [name for name, found in pair_sidecars(images, labels).items() if "" in found.values()]
    folders = find_frames(files, archive, described, choice) if images else {}
    paired = pair_sidecars([*videos, *folders], labels)
    large = {
        n for found in paired.values() for n in found if found[n] and files[n].size > limits.MAX_LINE_BYTES
    }
    warn_of_skipped(archive, sorted(large), "they are too large to be labels")
    warn_of_skipped(
        archive, list(filter(METADATA.search, files)), "unpack them, and pass them as annotations="
    )
    needed = sorted({name for found in paired.values() for name in found} - large)
    check_sizes(archive, ((name, files[name].size) for name in needed))
    contents, members = read(needed), []
    for name, found in paired.items():
        own = read_sidecars(archive, {n: f for n, f in found.items() if n not in large}, contents, trim=trim)
        if name in folders:
            places = [files[posixpath.join(name, frame)] for frame in folders[name]] or [files[name]]
            entry, size = images_entry([place.numbers for place in places]), sum(p.size for p in places)
            members.append(Member(name or "frames", None, size, entry, *own, numbers_in(folders[name])))
        else:
            place = files[name]
            members.append(
                Member(name, None if place.deflated else place.offset, place.size, entry_of(place), *own)
            )
    return sorted(members, key=lambda member: member.name)
