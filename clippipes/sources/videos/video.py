"""One example of a video dataset, and its files."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np

from clippipes.media.video.read import VideoInfo, describe
from clippipes.media.video.table import FrameTable
from clippipes.sampling.hashing import key_of
from clippipes.sources.origin import Origin
from clippipes.sources.videos.measuring import extents, info_of
from clippipes.sources.videos.stated_info import StatedInfo
from clippipes.storage.reader import Location
from clippipes.storage.store import Storage

SEGMENT_COLUMNS = ("start_seconds", "end_seconds", "start_frame", "end_frame")


class ExampleFile(NamedTuple):
    """One of an example's files. Streams are in step at their starts; one with none has the first's clock."""

    path: str
    location: Location
    index_row: int | None = None
    start_seconds: float | None = None
    end_seconds: float | None = None
    start_frame: int | None = None
    end_frame: int | None = None
    by_frame: bool = False
    """Whether it follows the first stream frame for frame, and not by time."""
    num_frames: int | None = None
    """The frames between its start and its end, where the dataset states them."""
    size: tuple[int, int] | None = None
    """Its stated height and width, which only a blank clip goes by."""


@dataclass(frozen=True, slots=True)
class Video:
    """One example from `list_videos`, before any of its bytes are read.

    A `Video` is frozen: change it with `dataclasses.replace`.

    Attributes:
        path: The video's path or URL, without credentials.
        index: The example's row in the listing. Shuffling, filtering and splitting do not change it.
        label: The class number, or -1 for no label.
        labels: All the class numbers in a multi-label dataset, and otherwise `None`.
        start_seconds: The start of the segment that clips are sampled from, measured from the first frame,
            or `None`.
        end_seconds: The end of that segment, or `None`.
        start_frame: The segment's first frame, if the annotations count in frames, or `None`.
        end_frame: The frame after the segment's last, or `None`.
        extras: The annotations' other columns, by name.
        valid: False for a copy that only pads an epoch.
        dataset_index: After `concat` or `mix`, the index of the pipe that the example came from.
        streams: The files by stream name, each with a `path`, if the example has several synchronised
            streams, and otherwise `None`. The other attributes describe the first stream.
        parts: The files, each with a `path`, if the example is a list of separate videos, and otherwise
            `None`. The tuple may be empty.
        info: The file's `VideoInfo`, for use in `filter`. Its numbers are 0 if the file is unreadable. The
            first use opens every file in the listing, unless an index or `columns=` supplies the sizes.
    """

    path: str
    index: int
    label: int
    location: Location = field(repr=False)
    labels: tuple[int, ...] | None = None
    start_seconds: float | None = None
    end_seconds: float | None = None
    extras: Mapping[str, Any] = field(default_factory=dict, hash=False)
    valid: bool = True
    repeat: int = 0
    """Differs between its uses in one epoch by balancing, weighting or mixing."""
    dataset_index: int | None = None
    start_frame: int | None = None
    end_frame: int | None = None
    origin: Origin = field(default=Origin(Storage(), None), repr=False, compare=False)
    index_row: int | None = field(default=None, repr=False, compare=False)
    listed_class: str | None = field(default=None, repr=False, compare=False)
    """Its class's name in the listing, whatever became of its label. Its stand-ins have the same."""
    listed_row: int = field(default=-1, repr=False, compare=False)
    stated: StatedInfo | None = field(default=None, repr=False, compare=False)
    streams: Mapping[str, ExampleFile] | None = field(default=None, repr=False, hash=False)
    parts: tuple[ExampleFile, ...] | None = field(default=None, repr=False)

    @property
    def info(self) -> VideoInfo:
        """The file's size and length, all 0 if the file is unreadable."""
        if self.stated is not None:
            return self.stated  # type: ignore[return-value]
        catalog = self.origin.catalog
        return (
            info_of(self)
            if catalog is None
            else VideoInfo(**catalog.measured.slice(self.listed_row, 1).to_pylist()[0])
        )

    @property
    def _extent(self) -> tuple[int, ...]:
        """As `Catalog.extents` gives them."""
        info, bounds = self.info, np.array([getattr(self, name) for name in SEGMENT_COLUMNS], float)
        return *map(int, extents(info.num_frames, info.fps, *bounds)), info.height, info.width

    @property
    def _row(self) -> int:
        return self.index

    def check_row(self, table: FrameTable) -> None:
        """Raise `VideoError` if its file contradicts what `columns=` states of it."""
        if self.stated is not None:
            self.stated.check(describe(table), self.path)

    def repeated(self, times: int) -> Self:
        """This example, used `times` times before in the epoch. Nested repeats get distinct seeds."""
        return replace(self, repeat=times + 65537 * self.repeat) if times or self.repeat else self

    def stand_in_key(self, epoch: int) -> int:
        """Decides the order in which others are tried in its place."""
        return key_of(epoch, "stand-in", self.index, self.repeat)

    @property
    def files(self) -> Sequence[ExampleFile]:
        if self.streams is not None:
            return tuple(self.streams.values())
        return (ExampleFile(self.path, self.location, self.index_row),) if self.parts is None else self.parts

    @property
    def file_key(self) -> tuple[str, Hashable]:
        """Equal for examples with the same bytes. One URL may name different files on two endpoints."""
        is_single = self.streams is None and self.parts is None
        return self.origin.storage.token, self.location if is_single else self.files
