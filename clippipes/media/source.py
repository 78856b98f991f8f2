"""What the stages and jobs need of a video, whether it is a file or a folder of images."""

from collections.abc import Callable, Iterable, Iterator
from typing import Protocol, TypeVar

import av
import numpy as np
from numpy.typing import NDArray

from clippipes.containers.archives import open_member, verified
from clippipes.containers.images import is_images, read_images_entry
from clippipes.media import image_column
from clippipes.media.frame_folder import FrameFolder
from clippipes.media.video.engine import VideoFile
from clippipes.media.video.table import FrameTable
from clippipes.storage.reader import Location, Reader
from clippipes.storage.store import Storage

T = TypeVar("T")


class FrameSource(Protocol):
    """It holds nothing open, and serves one thread at a time."""

    reader: Reader
    """For its name, its statistics and its sound."""
    outdated_table: FrameTable | None
    """The index's table, once the video is found to have changed since."""

    @property
    def table(self) -> FrameTable: ...

    @property
    def numbering(self) -> NDArray[np.float64] | None:
        """The number in each frame's file name, where frames have names with one number that varies."""

    def read(self, work: Callable[[FrameTable], T], *, mend: bool = True, renumber: bool = False) -> T:
        """Run `work`, which calls `decode`."""

    def decode(
        self, frames: Iterable[int], hwaccel: str | None = None
    ) -> Iterator[tuple[int, av.VideoFrame]]:
        """Each of `frames` once, with its number."""

    def fetch(self, clips: Callable[[], Iterable[Iterable[int]]], may_hold: Callable[[int], bool]) -> None:
        """Get the bytes of those clips' frames ahead of decoding, if that many may be held."""

    def release(self) -> None:
        """Let go of them."""

    def count_by_decoding(self) -> int:
        """The frames that a start-to-end decode gives."""


def open_location(
    storage: Storage,
    location: Location,
    name: str | None = None,
    indexed: FrameTable | None = None,
    *,
    has_episodes: bool = False,
) -> FrameSource:
    """No bytes are read yet."""
    if is_images(location.entry):
        frames, rate = read_images_entry(location.entry or "")
        return FrameFolder(storage, verified(storage, location), name, indexed, frames, rate)
    if (location.entry or "").startswith(image_column.ENTRY):
        return image_column.ImageColumn(storage, location, name)
    reader, in_archive = open_member(storage, location, name), location.size is not None
    return VideoFile(reader, indexed, in_archive=in_archive, has_episodes=has_episodes)
